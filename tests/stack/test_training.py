"""Fine-tunes with Trainer, PEFT and bitsandbytes: the example, and whether advice holds."""

import json
import re
from pathlib import Path

import pytest
from harness import GIB, ROOT, torchrun
from stacks import programs_of

TRAINER = Path(__file__).with_name("trainer.py")
LLAMA = {"model_type": "llama", "num_key_value_heads": 8, "dtype": "bfloat16"}
SMALL = LLAMA | {"hidden_size": 2048, "intermediate_size": 8192, "num_attention_heads": 16}
SMALL |= {"num_hidden_layers": 12, "vocab_size": 64000}
LLAMA_8B = LLAMA | {"hidden_size": 4096, "intermediate_size": 14336, "num_attention_heads": 32}
LLAMA_8B |= {"num_hidden_layers": 32, "vocab_size": 128256}
LORA = 'get_peft_model(model, LoraConfig(r=16, target_modules="all-linear"))'


def execute(memprof, config, flags, *program, **options):
    (memprof.folder / "model").mkdir(exist_ok=True)
    (memprof.folder / "model" / "config.json").write_text(json.dumps(config))
    return memprof("exec --weights synthetic", flags, "--", *program, **options)


def peaks(memprof, config, baseline, *changes, ranks=1):
    python = programs_of("torch-2.16") / "python"
    launch = torchrun(python, ranks) if ranks > 1 else [python]
    words = TRAINER, "model", *map(Path, (baseline, *changes))
    result = execute(memprof, config, f"--gpu h200 --gpu-count {ranks}", *launch, *words)
    return [int(peak) for peak in re.findall(r"peak (\d+)", result.stdout)]


@pytest.mark.parametrize(
    ("dtype", "baseline", "expected"),
    [
        (
            "bfloat16",
            'length=256, per_device_train_batch_size=1, optim="adamw_torch"',
            ["fused", "8-bit", "LoRA of", "QLoRA", "sharding"],
        ),
        ("float32", "length=512, per_device_train_batch_size=2", ["8-bit", "QLoRA", "sharding"]),
        (
            "bfloat16",
            "length=2048, per_device_train_batch_size=8",
            ["checkpointing", "chunked", "micro-batch"],
        ),
        (
            "bfloat16",
            f"length=1024, per_device_train_batch_size=4; {LORA}",
            ["checkpointing", "chunked", "micro-batch", "QLoRA"],
        ),
    ],
    ids=["state", "mixed", "activations", "lora"],
)
def test_each_setting_saves_what_was_estimated(dtype, baseline, expected, memprof):
    config = SMALL | {"dtype": dtype}
    [before] = peaks(memprof, config, baseline)
    advice = memprof.saved()["recommendations"]
    settings = [one["settings"]["trainer"] for one in advice]
    alone = [setting for setting in settings if "fsdp" not in setting]
    after = dict(zip(alone, peaks(memprof, config, baseline, *alone), strict=True))
    for setting in set(settings) - set(alone):
        after[setting] = max(peaks(memprof, config, baseline, setting, ranks=int(setting[-1])))
    ratios = {
        one["action"]: (before - after[setting]) / one["saves"]["allocated_bytes"]
        for one, setting in zip(advice, settings, strict=True)
    }
    print(before, [(one["saves"]["allocated_bytes"], ratios[one["action"]]) for one in advice])
    print(ratios)
    assert ratios == pytest.approx(dict.fromkeys(ratios, 1), abs=0.25)
    assert [word for word in expected if not any(word in action for action in ratios)] == []


def test_the_changes_that_should_make_it_fit_do(memprof):
    python = programs_of("torch-2.16") / "python"
    program = python, TRAINER, "model", Path("length=2048, per_device_train_batch_size=2")
    execute(memprof, LLAMA_8B, "--gpu rtx4090 --rerun", *program, status=1)
    profile = memprof.saved()
    assert profile["runs"][0]["memory"]["peak_bytes"] > 60 * GIB
    together = profile["recommendations"][0]
    assert together["goal"] == "fit"
    execute(memprof, LLAMA_8B, "--gpu rtx4090", *program, Path(together["settings"]["trainer"]))
    assert memprof.saved()["runs"][0]["status"] == "ok"


@pytest.mark.parametrize("stored_in_4_bits", [False, True])
def test_the_example_with_qlora(stored_in_4_bits, memprof):
    stored = {"quant_method": "bitsandbytes", "load_in_4bit": True, "bnb_4bit_quant_type": "nf4"}
    stored |= {"bnb_4bit_use_double_quant": True, "bnb_4bit_compute_dtype": "bfloat16"}
    config = LLAMA_8B | ({"quantization_config": stored} if stored_in_4_bits else {})
    program = programs_of("torch-2.16") / "python", ROOT / "docs" / "examples" / "finetune.py"
    execute(memprof, config, "--gpu rtx4090 --steps 2", *program, "model --qlora")
    [run] = memprof.saved()["runs"]
    assert (run["status"], run["warnings"]) == ("ok", [])
    memory, adapters = run["memory"], 4 * 41_943_040
    assert memory["trainable_weights_bytes"] == memory["gradients_bytes"] == adapters
    # The fused optimiser counts its steps on the GPU, for each of the 448 tensors.
    assert memory["optimizer_state_bytes"] == 2 * adapters + 4 * 448
    assert memory["weights_bytes"] == pytest.approx(7.33 * GIB, rel=0.01)


def test_synthetic_weights_can_be_quantised_by_torchao(memprof):
    code = """import torchao.quantization as ao, transformers as t
settings = {"device_map": "cuda", "quantization_config": t.TorchAoConfig(ao.Int8WeightOnlyConfig())}
model = t.AutoModelForCausalLM.from_pretrained("model", **settings)
model(model.dummy_inputs["input_ids"].cuda())"""
    execute(memprof, SMALL, "--gpu l4", programs_of("torch-2.16") / "python", "-c", Path(code))
    layers, tables = 12 * 2048 * (3 * 2048 + 3 * 8192), 2 * 64000 * 2048
    weights = memprof.saved()["runs"][0]["memory"]["weights_bytes"]
    assert weights == pytest.approx(layers + 2 * tables, rel=0.01)
