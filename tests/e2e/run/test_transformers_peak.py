"""The decoder's tensors live as long as Transformers', so its peak predicts theirs."""

import csv
import json
import sys
from pathlib import Path

import pytest
import torch
import transformers
from checkpoints import make_config
from harness import DATA, ROOT

# Small weights and long prompts, so that the peak is mostly activations.
SHAPES = {"hidden_size": 256, "intermediate_size": 1024, "max_position_embeddings": 2048}
WINDOW = {"sliding_window": 300}
HYBRID = {"head_dim": 128, "linear_key_head_dim": 64, "linear_value_head_dim": 64}
EXPERTS = {"moe_intermediate_size": 256}
LATENT = EXPERTS | {"qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128}
FAMILIES = {
    "gpt2": {},
    "llama": {},
    "phi3": WINDOW,
    "mistral": WINDOW,
    "qwen2": WINDOW,
    "qwen3": WINDOW | {"head_dim": 128},
    "gemma": {"head_dim": 128},
    "gemma2": WINDOW | {"head_dim": 128},
    "gemma3_text": WINDOW | {"head_dim": 128},
    "mixtral": WINDOW,
    "qwen2_moe": WINDOW | EXPERTS,
    "qwen3_moe": WINDOW | EXPERTS | {"head_dim": 128},
    "qwen3_5_moe_text": HYBRID | EXPERTS,
    "gpt_oss": WINDOW | {"head_dim": 64},
    "qwen3_5_text": HYBRID | {"linear_num_key_heads": 8, "linear_num_value_heads": 8},
    "qwen3_next": HYBRID | EXPERTS,
    "deepseek_v2": LATENT,
    "deepseek_v3": LATENT,
    "gemma4_text": WINDOW | {"head_dim": 128, "global_head_dim": 512},
    "gemma4": WINDOW | EXPERTS | {"head_dim": 128, "global_head_dim": 512},
    "granite": {},
    "mistral3": {},
    "qwen2_5_vl": {},
    "qwen3_vl": {"head_dim": 128},
    "qwen3_vl_moe": EXPERTS | {"head_dim": 128},
}
WORKLOAD = {"batch": 4, "context": 1027, "new_tokens": 3}


def run_there(memprof, gpu, program, cases):
    """What the real Transformers makes of each case, on the same virtual card."""
    (memprof.folder / "cases.json").write_text(json.dumps(cases))
    with open(memprof.folder / "cases.json") as given:
        script = Path(__file__).with_name(program)
        result = memprof(
            f"exec --gpu {gpu} --no-split --", Path(sys.executable), script, stdin=given
        )
    return [json.loads(line) for line in result.stdout.splitlines()]


@pytest.mark.parametrize(
    ("gpu", "dtype", "attention", "cache", "workload"),
    [
        ("a100-80gb", "fp16", "fused", "dynamic", WORKLOAD),
        ("a100-80gb", "fp16", "fused", "static", WORKLOAD),
        ("t4", "fp16", "fused", "dynamic", WORKLOAD),
        ("t4", "fp16", "eager", "dynamic", WORKLOAD),
        # So few tokens that the peak is in decode, or where experts are copied.
        ("h100", "bf16", "fused", "dynamic", {"batch": 16, "context": 12, "new_tokens": 4}),
    ],
    ids=lambda value: value if isinstance(value, str) else str(value["context"]),
)
def test_peak_and_cache_match_transformers(
    gpu, dtype, attention, cache, workload, memprof, tmp_path
):
    for variant, settings in FAMILIES.items():
        make_config(variant, **SHAPES | settings).save_pretrained(tmp_path / variant)
    model = {"dtype": {"fp16": "float16", "bf16": "bfloat16"}[dtype]}
    model |= {"attn_implementation": "eager"} if attention == "eager" else {}
    generate = workload | ({"cache_implementation": "static"} if cache == "static" else {})
    cases = [{"model": model | {"folder": variant}, "generate": generate} for variant in FAMILIES]
    flags = f"--gpu {gpu} --dtype {dtype} --attention {attention} --kv-cache {cache}"
    flags += "".join(f" --{name.replace('_', '-')} {value}" for name, value in workload.items())
    ours, theirs = {}, {}
    for variant, real in zip(
        FAMILIES, run_there(memprof, gpu, "transformers_peaks.py", cases), strict=True
    ):
        [run] = memprof.runs("--model", tmp_path / variant, flags)
        for figure in ("peak_bytes", "kv_cache_bytes"):
            ours[variant, figure], theirs[variant, figure] = run["memory"][figure], real[figure]
    errors = {key: ours[key] / theirs[key] - 1 for key in ours}
    assert not [f"{key}: {error:+.2%}" for key, error in errors.items() if abs(error) > 0.005]


def is_decoded(families, name):
    family = families[name]
    if "footprint_only" in family:
        return not family["footprint_only"]
    return "like" not in family or is_decoded(families, family["like"])


def test_every_family_is_held_to_transformers():
    families = json.loads((ROOT / "models" / "architecture" / "families.json").read_text())
    # Kimi K2 is DeepSeek-V3 under another name, which Transformers does not have.
    held = {*FAMILIES, "kimi_k2", *(f"{name}_text" for name in FAMILIES)}
    # test_footprints.py has the others, which the decoder never runs.
    assert {name for name in families if is_decoded(families, name)} <= held


@pytest.mark.parametrize("family", FAMILIES)
def test_a_config_that_gives_nothing_has_transformers_defaults(family, memprof, tmp_path):
    given = {"num_hidden_layers": 4} | ({"num_experts_per_tok": 2} if "deepseek" in family else {})
    if family == "gpt2":
        given = {}
    if family.startswith("gemma4"):
        given["hidden_size_per_layer_input"] = 0
    if family in ("gemma4", "mistral3") or "_vl" in family:
        given = {"text_config": given, "vision_config": {}, "tie_word_embeddings": False}
    (tmp_path / "config.json").write_text(json.dumps({"model_type": family} | given))
    with torch.device("meta"):
        auto = "AutoModelForImageTextToText" if "text_config" in given else "AutoModelForCausalLM"
        config = transformers.AutoConfig.from_pretrained(tmp_path)
        model = getattr(transformers, auto).from_config(config)
    profile = memprof.profile(
        "--gpu h200 --dtype fp16 --context 2 --new-tokens 1 --model config.json"
    )
    counted = profile["model"]["parameters"] + profile["model"].get("vision_parameters", 0)
    assert counted == model.num_parameters()


def expected_rows():
    path = DATA / "configs" / "expected.csv"
    if not path.exists():
        return [pytest.param(None, marks=pytest.mark.skip("the public test data is absent"))]
    rows = csv.DictReader(path.read_text().splitlines())
    return [pytest.param(row, id=row["config"]) for row in rows]


@pytest.mark.parametrize("row", expected_rows())
def test_published_configs(row, memprof):
    profile = memprof.profile(
        "--model",
        DATA / "configs" / row["config"],
        "--gpu a100-80gb --gpu-memory 400000MiB --dtype fp16 --runtime transformers@5.9",
        f"--batch {row['batch'] or 1} --context {row['context'] or 64}",
        f"--new-tokens {row['new_tokens'] or 2}",
    )
    memory = profile["runs"][0]["memory"]
    assert profile["model"]["parameters"] == int(row["parameters"])
    # DeepSeek-V3's 58 routers each have an FP32 bias for 256 experts, which is not a parameter.
    buffers = 58 * 256 * 4 if row["model_type"] == "deepseek_v3" else 0
    # Transformers has no class for Gemma 3's text alone.
    tower = 2 * profile["model"]["vision_parameters"] if row["model_type"] == "gemma3" else 0
    assert memory["weights_bytes"] == 2 * int(row["parameters"]) + buffers + tower
    if row["kv_cache_bytes"]:
        assert memory["kv_cache_bytes"] == int(row["kv_cache_bytes"])
        assert memory["peak_allocated_bytes"] - tower == pytest.approx(
            int(row["peak_allocated_bytes"]), rel=0.01
        )


def test_every_other_config_gives_a_profile_or_a_named_refusal(data, memprof):
    listed = (data / "configs" / "expected.csv").read_text()
    for path in sorted((data / "configs").glob("*.json")):
        if path.name in listed:
            continue
        result = memprof(
            "run --gpu h200 --context 64 --new-tokens 1 --no-advice --engine builtin --model",
            path,
            status=None,
        )
        if result.returncode == 0:
            profile = memprof.saved()
            [run] = profile["runs"]
            memory, parameters = run["memory"], profile["model"]["parameters"]
            assert run["status"] in ("ok", "out_of_memory"), path.name
            # From 4 bits a weight to 32.
            assert parameters / 2 <= memory["weights_bytes"] <= 4.01 * parameters, path.name
            assert 0 < memory["kv_cache_bytes"] < memory["weights_bytes"], path.name
            assert memory["peak_bytes"] > memory["weights_bytes"], path.name
            assert (run["status"] == "ok") == (memory["headroom_bytes"] > 0), path.name
            continue
        assert result.returncode == 2
        assert "--engine installed" in result.stderr
        cause = json.loads(path.read_text())["model_type"]
        assert f'model_type "{cause}"' in result.stderr
