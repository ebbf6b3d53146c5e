"""The installed engine: this Python's own Transformers behind `run` and `fit`."""

import json
import random
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import transformers
from checkpoints import make_config
from harness import BUILD, MIB, above_virtual_gpu, phase
from test_transformers_peak import FAMILIES, SHAPES

SMALL = {"hidden_size": 256, "intermediate_size": 1024, "num_hidden_layers": 2, "vocab_size": 512}
SMALL |= {"num_attention_heads": 4, "num_key_value_heads": 4, "max_position_embeddings": 4096}
SMALL |= {"pad_token_id": 0, "eos_token_id": 1, "dtype": "float16"}


@pytest.fixture
def olmo(memprof):
    """Of a family that the built-in decoder lacks."""
    memprof.write("olmo.json", SMALL | {"model_type": "olmo2"})
    return "--model olmo.json"


def ask_worker(tasks, card="8.0,108,85094825984,573571072,NVIDIA A100-SXM4-80GB;2039", **engine):
    """One process for all, where the command would start one for each model."""
    version = subprocess.check_output([BUILD / "bin" / "memprof", "--version"], text=True).split()[
        1
    ]
    lines = [{"version": version, "device": "virtual", "card": card} | engine, *tasks]
    text = "".join(json.dumps(line) + "\n" for line in lines)
    output = subprocess.check_output([BUILD / "bin" / "memprof-worker"], input=text, text=True)
    replies = map(json.loads, output.splitlines())
    return [
        reply.get("run") or reply["refused"] for reply in replies if {"run", "refused"} & set(reply)
    ]


def test_the_two_engines_agree_on_every_built_in_family(memprof):
    workload = {"dtype": "fp16", "batch": 4, "context": 1027, "new_tokens": 3}
    workload |= {"runtime_version": "5.27"}
    tasks = [
        {"config": make_config(variant, **SHAPES | settings).to_json_string(), "workload": workload}
        | {"repeats": 0}
        for variant, settings in FAMILIES.items()
    ]
    recorded = ask_worker(tasks, python=sys.executable)
    flags = "--model . --gpu a100-80gb --dtype fp16 --batch 4 --context 1027 --new-tokens 3"
    for variant, task, theirs in zip(FAMILIES, tasks, recorded, strict=True):
        assert (variant, theirs["status"], theirs["unanswered_reads"]) == (variant, "ok", [])
        (memprof.folder / "config.json").write_text(task["config"])
        [ours] = memprof.runs(flags)
        for name, tolerance in (("prefill", 0.35), ("decode", 0.15)):
            listed, seen = (phase(run, name)["operators"] for run in (ours, theirs))
            assert seen["unpriced_launches"] == 0, variant
            assert listed["gpu_ms"] == pytest.approx(seen["gpu_ms"], rel=tolerance), variant
            assert listed["host_calls"] == pytest.approx(seen["host_calls"], rel=0.16), variant
        ours, theirs = ours["memory"], theirs["memory"]
        assert ours["kv_cache_bytes"] == theirs["kv_cache_bytes"], variant
        assert ours["peak_bytes"] == pytest.approx(theirs["peak_bytes"], rel=0.005), variant


def test_replayed_modules_give_every_byte_and_launch_of_the_full_run():
    draw, tasks = random.Random(5), []
    for variant in ("gpt2", "phi3", "gemma3_text", "qwen2_moe", "qwen3_next", "deepseek_v3"):
        settings = SHAPES | FAMILIES[variant] | {"num_hidden_layers": 6}
        if variant == "qwen3_next":
            settings["layer_types"] = ["linear_attention", "full_attention"] * 3
        config = make_config(variant, **settings)
        has_experts = variant in ("qwen2_moe", "qwen3_next", "deepseek_v3")
        for dtype in ("bf16", "fp16") if has_experts else ("fp32", "int8", "int4"):
            workload = {
                "dtype": dtype,
                "batch": draw.choice((1, 3)),
                "context": draw.choice((9, 700)),
                "new_tokens": 3,
                "prefill_chunk": draw.choice((500, 4096)),
                "allocator": draw.choice(("default", "expandable")),
                "runtime_version": "installed",
            }
            tasks.append({"config": config.to_json_string(), "workload": workload, "repeats": 0})
    runs = ask_worker(
        [task | {"replays_modules": replays} for task in tasks for replays in (False, True)],
        python=sys.executable,
    )
    for run in runs:
        assert run["status"] == "ok", run["error"]
        for point in run["timeline"]:
            del point["time_ms"]
    for task, full, replayed in zip(tasks, runs[::2], runs[1::2], strict=True):
        assert replayed == full, task["workload"]


def test_auto_takes_it_for_a_sweep_with_advice_and_says_so(memprof, olmo):
    profile = memprof.profile(olmo, "--gpu l4 --context 512,2k --new-tokens 2", advice=True)
    with torch.device("meta"):
        model = transformers.Olmo2ForCausalLM(transformers.Olmo2Config(**SMALL))
    assert profile["model"]["parameters"] == model.num_parameters()
    for run, context in zip(profile["runs"], (512, 2048), strict=True):
        assert run["engine"] == {"name": "transformers", "version": transformers.__version__}
        assert (run["warnings"], run["memory"]["kv_cache_bytes"]) == ([], context * 2 * 2 * 256 * 2)
        assert phase(run, "decode")["repetitions"] == 2
    assert ["--prefill-chunk", "512"] in [advice["flags"] for advice in profile["recommendations"]]
    assert "Your own Transformers ran this model" in memprof.report()
    memprof("compare profile.json profile.json")


def test_a_run_that_does_not_fit_is_rerun_and_a_sweep_resumes_through_a_launcher(memprof, olmo):
    flags = olmo, "--gpu t4 --gpu-memory 256MiB --batch 32 --new-tokens 1 --launcher env"
    [fits] = memprof.runs(*flags, "--context 64")
    again, fails = memprof.runs(*flags, "--context 64,4k --resume")
    assert (again, fails["status"]) == (fits, "out_of_memory")
    assert fails["out_of_memory"]["rerun_uncapped"]
    assert fails["memory"]["headroom_bytes"] < -200 * MIB


def test_fit_finds_the_edge(memprof, olmo):
    flags = olmo, "--gpu t4 --gpu-memory 256MiB --new-tokens 1 --context 1k"
    [found] = json.loads(memprof("fit", *flags, "--margin 0% --json").stdout)["results"]
    edge = memprof.runs(*flags, f"--batch {found['batch']},{found['batch'] + 1}")
    assert [run["status"] for run in edge] == ["ok", "out_of_memory"]
    assert "Transformers" in memprof("fit", *flags).stdout


def test_a_recurrent_state_does_not_count_as_growing(memprof):
    memprof.write(
        "config.json", {"model_type": "mamba2", "num_hidden_layers": 2, "dtype": "bfloat16"}
    )
    [run] = memprof.runs("--model . --gpu h200 --context 64 --new-tokens 1")
    assert run["memory"]["recurrent_state_bytes"] == run["memory"]["kv_cache_bytes"] > 0


def test_a_format_under_another_key_is_never_taken_for_unquantised(memprof):
    memprof.write("config.json", SMALL | {"model_type": "llama", "quantization": {"bits": 4}})
    assert "MLX" in memprof.refusal("run --model . --gpu t4")
    older = {"compression_config": {"quant_method": "fp8"}}
    memprof.write("config.json", SMALL | {"model_type": "olmo2"} | older)
    [run] = memprof.runs("--model . --gpu l4 --context 64 --new-tokens 1")
    assert run["workload"]["dtype"] == "stored"


def test_dtypes_are_the_librarys(memprof, olmo):
    runs = memprof.runs(olmo, "--gpu l4 --context 64 --new-tokens 1 --dtype fp16,int8,int4,fp8")
    full, *others = (run["memory"]["weights_bytes"] for run in runs)
    in_layers = 2 * (4 * 256 * 256 + 3 * 256 * 1024)
    saved = [(full - weights) / in_layers for weights in others]
    assert saved == pytest.approx([1, 1.44, 1], abs=0.02)
    assert not [run for run in runs if run.get("unanswered_reads")]
    fp16, int8 = (phase(run, "decode")["time"]["median_ms"] for run in runs[:2])
    assert int8 > 2 * fp16


def test_it_times_what_it_takes_for_a_real_card(memprof, olmo):
    flags = olmo, "--device cuda --context 64 --new-tokens 2 --repeats 2"
    [run] = memprof.runs(*flags, env=above_virtual_gpu())
    assert [len(phase(run, name)["time"]["samples_ms"]) for name in ("prefill", "decode")] == [2, 2]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--gpu t4 --engine builtin", "the built-in decoder cannot run"),
        ("--gpu t4 --engine mine", "unknown engine"),
        ("--gpu t4 --tp 2", "does not take --tp"),
        ("--gpu t4 --kv-dtype int8", "does not take --kv-dtype int8"),
        ("--gpu t4 --runtime server", "does not take --runtime server"),
        ("--gpu t4 --runtime transformers@5.9", "asks for Transformers 5.9"),
        ("--device cpu", "does not take --device cpu"),
        ("--gpu t4 --python no-such-python", "cannot run"),
    ],
)
def test_what_it_cannot_honour_is_refused_by_name(flags, cause, memprof, olmo):
    assert cause in memprof.refusal("run", olmo, flags)


def test_a_config_of_endless_layers_is_refused_before_it_is_built(memprof):
    memprof.write("config.json", {"model_type": "olmo", "num_hidden_layers": 100_000})
    flags = "--model config.json --gpu t4 --engine installed"
    assert "num_hidden_layers" in memprof.refusal("run", flags)


def test_without_transformers_the_refusal_gives_the_command(memprof, olmo, tmp_path):
    subprocess.check_call([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"])
    message = memprof.refusal("run", olmo, "--gpu t4 --python bare/bin/python")
    assert message.endswith("bare/bin/python -m pip install torch transformers")


def test_a_repositorys_own_code_never_runs(memprof, tmp_path):
    (tmp_path / "own.py").write_text("open('ran', 'w')")
    memprof.write("config.json", {"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}})
    assert "memprof never runs" in memprof.refusal("run --gpu t4 --model", Path("."))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("name", "is_kept"),
    [
        ("configs/Qwen--Qwen3-8B-FP8.json", True),
        ("cases/qwen3.5-122b-gptq-int4", True),
        ("configs-2026/nvidia--Gemma-4-26B-A4B-NVFP4", False),
    ],
)
def test_both_engines_size_a_quantised_checkpoint_alike(name, is_kept, memprof, data):
    flags = "--gpu h200 --context 8 --new-tokens 1 --model", data / name
    ours, theirs = (memprof.profile(*flags, "--engine", e) for e in ("builtin", "installed"))
    assert ours["model"].get("vision_parameters") == theirs["model"].get("vision_parameters")
    weights = [profile["runs"][0]["memory"]["weights_bytes"] for profile in (ours, theirs)]
    assert weights[0] == pytest.approx(weights[1], rel=1e-4)
    assert (weights[0] < 1.3 * ours["model"]["parameters"]) == is_kept
