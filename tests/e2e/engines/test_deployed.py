"""Caches and shards of models as serving engines hold them, on the virtual GPU."""

import json

import pytest
from checkpoints import make_config
from harness import phase

SERVER = "--gpu h100 --runtime server --new-tokens 1"


@pytest.mark.parametrize("ranks", [2, 4, 8, 16])
def test_the_ranks_add_up_to_the_model_and_what_is_replicated(ranks, memprof):
    profile = memprof.profile(SERVER, f"--model llama-3.1-70b --context 64 --tp {ranks}")
    [run] = profile["runs"]
    norms = (2 * 80 + 1) * 8192
    # Past 8 ranks, each of the 8 KV heads is on more than one.
    spare_heads = max(0, ranks - 8)
    replicated = (ranks - 1) * norms + spare_heads * 80 * 2 * 128 * 8192
    memory = run["memory"]
    assert ranks * memory["weights_bytes"] == 2 * (profile["model"]["parameters"] + replicated)
    assert ranks * memory["kv_cache_bytes"] == (8 + spare_heads) * 80 * 2 * 128 * 64 * 2
    assert f"one of {ranks} GPUs" in run["warnings"][0]
    assert "Each GPU at peak" in memprof.report()


def test_a_degree_that_does_not_divide_is_refused_with_those_that_do(memprof):
    message = memprof.refusal("run --model llama-3.1-70b --gpu h100 --tp 3")
    assert "64 attention heads; this model takes --tp 1, 2, 4, 8, 16, 32, 64" in message


def test_a_server_caches_the_latent_whole_on_every_rank(memprof):
    flags = "--model deepseek-v2-lite --context 4k --batch 2"
    latent = 27 * 2 * 4096 * (512 + 64)
    for more, expected in [("", 2 * latent), ("--tp 4", 2 * latent), ("--kv-dtype fp8", latent)]:
        [run] = memprof.runs(SERVER, flags, more)
        assert run["memory"]["kv_cache_bytes"] == expected
        assert [p["attention_kernels"] for p in run["phases"]] == [["efficient"]] * 2


def test_recurrent_state_is_its_own_line_and_does_not_grow(memprof):
    short, long = memprof.runs(SERVER, "--model qwen3.5-0.8b --context 1k,4k --batch 3")
    # 18 layers: FP32 matrices, as the config asks, and the convolution's last three inputs.
    state = 3 * 18 * (16 * 128 * 128 * 4 + 3 * 6144 * 2)
    for run in (short, long):
        keys_values = 3 * 6 * 2 * 2 * 256 * 2 * run["workload"]["context"]
        assert run["memory"]["recurrent_state_bytes"] == state
        assert run["memory"]["kv_cache_bytes"] == state + keys_values
    report = memprof.report()
    assert "recurrent state 55.9" in report
    assert "12.0 KiB a token, and 18.6 MiB of recurrent state a sequence" in report


def test_sinks_are_eager_in_transformers_and_fused_in_a_server(memprof):
    flags = "--model gpt-oss-20b --gpu l4 --context 8k --new-tokens 1"
    [eager] = memprof.runs(flags)
    assert eager["status"] == "out_of_memory"
    assert "no SDPA for attention sinks" in memprof.report()
    [fused] = memprof.runs(flags, "--runtime server")
    assert fused["status"] == "ok"
    assert phase(fused, "prefill")["attention_kernels"] == ["efficient", "flash"]
    assert fused["memory"]["kv_cache_bytes"] == 12 * (8192 + 128) * 2 * 8 * 64 * 2


@pytest.mark.parametrize("variant", ["gpt_oss", "qwen3_next", "deepseek_v3"])
@pytest.mark.parametrize(
    "options",
    [
        "--runtime server --kv-dtype int8 --tp 2",
        "--runtime server --attention eager --kv-cache dynamic --kv-dtype fp8",
        "--kv-cache static --attention repeat-kv --prefill-chunk 20 --allocator expandable",
    ],
)
def test_each_kind_of_layer_runs_with_each_option(variant, options, memprof, tmp_path):
    config = make_config(variant, hidden_size=64, intermediate_size=128).to_dict()
    stored = {"quant_method": "mxfp4" if variant == "gpt_oss" else "fp8"}
    (tmp_path / "config.json").write_text(json.dumps(config | {"quantization_config": stored}))
    flags = "--gpu l4 --dtype auto,fp32,bf16,int4,fp8 --context 60 --batch 2 --new-tokens 2"
    runs = memprof.runs("--model config.json", flags, options)
    assert [run["error"] for run in runs] == [None] * 5
    weights = [run["memory"]["weights_bytes"] for run in runs]
    assert weights[0] < weights[2] < weights[1]
