"""The decoder's tensors live as long as Transformers', so its peak predicts theirs."""

import csv
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from checkpoints import make_config
from harness import A100, DATA, T4, above_virtual_gpu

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
    "gpt_oss": WINDOW | {"head_dim": 64},
    "qwen3_5_text": HYBRID | {"linear_num_key_heads": 8, "linear_num_value_heads": 8},
    "qwen3_next": HYBRID | EXPERTS,
    "deepseek_v2": LATENT,
    "deepseek_v3": LATENT,
}
WORKLOAD = {"batch": 4, "context": 1027, "new_tokens": 3}


@pytest.mark.parametrize(
    ("gpu", "attention", "cache"),
    [
        ("a100-80gb", "fused", "dynamic"),
        ("a100-80gb", "fused", "static"),
        ("t4", "fused", "dynamic"),
        ("t4", "eager", "dynamic"),
    ],
)
def test_peaks_match_transformers_on_the_same_card(gpu, attention, cache, memprof, tmp_path):
    for variant, settings in FAMILIES.items():
        make_config(variant, **SHAPES | settings).save_pretrained(tmp_path / variant)
    their_name = "sdpa" if attention == "fused" else attention
    cases = [
        WORKLOAD
        | {"folder": str(tmp_path / v), "attention": their_name, "static": cache == "static"}
        for v in FAMILIES
    ]
    output = subprocess.check_output(
        [sys.executable, Path(__file__).with_name("transformers_peaks.py")],
        input=json.dumps(cases),
        env=os.environ | above_virtual_gpu(T4 if gpu == "t4" else A100),
        text=True,
    )
    flags = (
        f"--gpu {gpu} --attention {attention} --kv-cache {cache}"
        " --dtype fp16 --batch 4 --context 1027 --new-tokens 3"
    )
    ours = {
        v: memprof.runs("--model", tmp_path / v, flags)[0]["memory"]["peak_bytes"] for v in FAMILIES
    }
    theirs = dict(zip(FAMILIES, map(int, output.split()), strict=True))
    assert ours == pytest.approx(theirs, rel=0.002)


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
        "--gpu a100-80gb --gpu-memory 400000MiB --dtype fp16",
        f"--batch {row['batch'] or 1} --context {row['context'] or 64}",
        f"--new-tokens {row['new_tokens'] or 2}",
    )
    memory = profile["runs"][0]["memory"]
    assert profile["model"]["parameters"] == int(row["parameters"])
    # DeepSeek-V3's 58 routers each have an FP32 bias for 256 experts, which is not a parameter.
    buffers = 58 * 256 * 4 if row["model_type"] == "deepseek_v3" else 0
    assert memory["weights_bytes"] == 2 * int(row["parameters"]) + buffers
    if row["kv_cache_bytes"]:
        assert memory["kv_cache_bytes"] == int(row["kv_cache_bytes"])
        assert memory["peak_allocated_bytes"] == pytest.approx(
            int(row["peak_allocated_bytes"]), rel=0.01
        )


def test_every_other_config_gives_a_profile_or_a_named_refusal(data, memprof):
    listed = (data / "configs" / "expected.csv").read_text()
    for path in sorted((data / "configs").glob("*.json")):
        if path.name in listed:
            continue
        result = memprof(
            "run --gpu h200 --context 64 --new-tokens 1 --no-advice --model", path, status=None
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
        assert "memprof exec" in result.stderr
        cause = json.loads(path.read_text())["model_type"]
        assert f'model_type "{cause}"' in result.stderr
