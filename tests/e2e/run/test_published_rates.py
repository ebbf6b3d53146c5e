"""Predicted tokens a second, against those that other people published.

The figures are from Qwen's speed benchmarks (Qwen2.5 on an A100 and Qwen3 on an H20), from
HANKSOONG/qwen-quantization-benchmark (RTX A6000), and from bitsandbytes' own benchmarks (T4).
"""

import json

import pytest
from harness import phase

TOLERANCE = 0.3
FORMATS = {
    "awq": {"quant_method": "awq", "bits": 4, "group_size": 128},
    "gptq": {"quant_method": "gptq", "bits": 4, "group_size": 128},
}


def missed(*row, why):
    return pytest.param(*row, marks=pytest.mark.xfail(reason=why, strict=True))


@pytest.mark.parametrize(
    ("model", "gpu", "runtime", "dtype", "rate"),
    [
        ("Qwen2.5-7B", "rtx-a6000", "transformers", "bf16", 39.7),
        ("Qwen2.5-7B", "rtx-a6000", "transformers", "int8", 10.3),
        ("Qwen2.5-7B", "rtx-a6000", "transformers", "int4", 23.0),
        ("Qwen2.5-3B", "t4", "transformers", "fp16", 25.7),
        ("Qwen2.5-3B", "t4", "transformers", "int8", 5.98),
        ("Qwen2.5-3B", "t4", "transformers", "int4", 16.5),
        ("Qwen2.5-7B", "a100-80gb", "transformers", "bf16", 40.38),
        ("Qwen2.5-7B", "a100-80gb", "transformers", "gptq", 43.10),
        ("Qwen2.5-7B", "a100-80gb", "transformers", "awq", 32.03),
        ("Qwen3-8B", "h20", "transformers", "bf16", 45.32),
        ("Qwen3-8B", "h20", "transformers", "awq", 51.33),
        ("Qwen3-14B", "h20", "transformers", "bf16", 40.66),
        ("Qwen3-14B", "h20", "transformers", "fp8", 13.02),
        ("Qwen2.5-0.5B", "a100-80gb", "server", "bf16", 311.55),
        ("Qwen2.5-1.5B", "a100-80gb", "server", "bf16", 183.33),
        ("Qwen2.5-7B", "a100-80gb", "server", "bf16", 84.28),
        missed("Qwen2.5-7B", "a100-80gb", "server", "gptq", 154.05, why="1.32 times too fast"),
        missed("Qwen3-8B", "h20", "server", "bf16", 81.73, why="1.77 times too fast"),
    ],
)
def test_a_published_rate_is_predicted(model, gpu, runtime, dtype, rate, memprof, data):
    config = json.loads((data / "configs" / f"Qwen--{model}.json").read_text())
    if dtype in FORMATS:
        config["quantization_config"], dtype = FORMATS[dtype], "stored"
    memprof.write("config.json", config)
    flags = f"--gpu {gpu} --runtime {runtime} --dtype {dtype} --context 1024 --new-tokens 4"
    decode = phase(memprof.runs("--model config.json", flags)[0], "decode")
    time, real_ms = decode["time"], 1e3 * decode["tokens"] / rate
    assert real_ms / time["median_ms"] == pytest.approx(1, abs=TOLERANCE)
    assert time["low_ms"] <= real_ms <= time["high_ms"]


@pytest.mark.parametrize("model", ["llama-3.2-1b", "qwen3-8b"])
def test_a_server_is_never_faster_without_graphs(model, memprof):
    flags = f"--model {model} --gpu h100 --runtime vllm --context 2k"
    usual, eager = (
        phase(memprof.runs(flags, more)[0], "decode")["time"] for more in ("", "--enforce-eager")
    )
    assert eager["median_ms"] >= usual["median_ms"]
    assert eager["host_ms"] > 2 * usual["host_ms"]
