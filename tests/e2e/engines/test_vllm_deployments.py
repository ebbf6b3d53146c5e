"""vLLM's rules against starts that people logged on real cards, in deployments/vllm.csv."""

import csv
import json
import re

import pytest
from harness import DATA, GIB

TABLE = DATA / "deployments" / "vllm.csv"
pytestmark = pytest.mark.skipif(not TABLE.is_file(), reason="the public test data is absent")

TOLERANCE_GIB = 0.35
AWQ = {"quant_method": "awq", "bits": 4, "group_size": 128}
GPTQ8 = {"quant_method": "gptq", "bits": 8, "group_size": 128, "desc_act": False, "sym": True}
LLAMA = "configs/meta-llama--Llama-3.1-8B-Instruct.json"
QWEN = "configs/Qwen--Qwen2.5-7B-Instruct.json"
# Each model whose config can be had, by the end of its name, with its format if that is apart.
CONFIGS = {
    "gpt-oss-120b": ("configs/openai--gpt-oss-120b.json", None),
    "Qwen3-30B-A3B-Instruct-2507": ("deployments/Qwen--Qwen3-30B-A3B-Instruct-2507.json", None),
    "minimax-m2.5-nvfp4": ("configs-2026/nvidia--MiniMax-M2.5-NVFP4/config.json", None),
    "kimi-k25-nvfp4": ("configs-2026/nvidia--Kimi-K2.5-NVFP4/config.json", None),
    "Qwen3-VL-8B-Instruct": ("configs/Qwen--Qwen3-VL-8B-Instruct.json", None),
    "Llama-3.1-8B-Instruct": (LLAMA, None),
    "Llama-3.1-8B": (LLAMA, None),
    "Meta-Llama-3.1-8B-Instruct-AWQ-INT4": (LLAMA, AWQ),
    "Qwen2.5-7B-Instruct-GPTQ-Int8": (QWEN, GPTQ8),
    "Qwen2.5-7B-Instruct-AWQ": (QWEN, AWQ),
    "Qwen3-8B": ("configs/Qwen--Qwen3-8B.json", None),
    "Qwen2.5-1.5B-Instruct": ("configs/Qwen--Qwen2.5-1.5B.json", None),
}
# A GB300 reports 276.5 GiB, and the catalogue's B300 less.
CARDS = {
    "H200": "h200",
    "H100 80GB HBM3": "h100",
    "GB300": "b300 --gpu-memory 276.5GiB",
    "A100-SXM4-40GB": "a100-40gb",
    "A100-SXM4-80GB": "a100-80gb",
    "Tesla T4": "t4",
    "RTX 4090": "rtx4090",
    "RTX 4050 Laptop 6 GB": "rtx4060ti --gpu-memory 6GiB",
}
# Each row that misses, by its place in the table, and why.
MISSES = {
    12: "0.8 GiB over, on four GB300s, whose communicators' sizes are an H100's",
    16: "the same",
    18: "1.6 GiB over, on those cards too, and with a compilation config that is left out",
    65: "0.7 GiB under: the graphs with adapters are priced as on an H100",
    66: "the same",
}


def unpatched_rows():
    if not TABLE.is_file():
        return {}
    with TABLE.open() as file:
        rows = dict(enumerate(csv.DictReader(file)))
    return {
        index: row
        for index, row in rows.items()
        if re.fullmatch(r"[\d.]+", row["version"]) and row["model"].split("/")[-1] in CONFIGS
    }


def command_of(row, memprof):
    path, quantisation = CONFIGS[row["model"].split("/")[-1]]
    config = json.loads((DATA / path).read_text())
    (memprof.folder / "model").mkdir(exist_ok=True)
    stored = {"quantization_config": quantisation} if quantisation else {}
    memprof.write("model/config.json", config | stored)
    words = [
        "vllm serve model",
        f"--dtype {row['dtype']} -tp {row['tp'] or 1} -pp {row['pp'] or 1}",
    ]
    names = "max_model_len gpu_memory_utilization max_num_seqs max_num_batched_tokens"
    words += [f"--{name} {row[name]}" for name in [*names.split(), "kv_cache_dtype"] if row[name]]
    words += ["-ep"] * (row["ep"] == "true") + ["-q fp8"] * (row["quantization"] == "fp8")
    words += ["--enforce-eager"] * (row["enforce_eager"] == "True")
    if "max_cudagraph_capture_size" in row["other_args"]:
        words.append(f"--max-cudagraph-capture-size {row['max_cudagraph_size']}")
    if slots := re.match(r"max_loras (\d+)", row["lora"]):
        words.append(f"--enable-lora --max-loras {slots[1]}")
    if "eagle3" in row["speculative"]:
        (memprof.folder / "draft").mkdir(exist_ok=True)
        memprof.write(
            "draft/config.json", config | {"num_hidden_layers": 1, "draft_vocab_size": 32000}
        )
        words.append("-sc.method eagle3 -sc.model draft -sc.num_speculative_tokens 5")
    return words


def pool_gib_of(row, run):
    """The logged pool, and ours for a first start or a later one, as the row was."""
    memory = run["memory"]
    ours = memory["kv_pool_bytes"] / GIB
    later = re.search(r"later start.* ([\d.]+) GiB", " ".join(run.get("notes", [])))
    if row["compile_cache"] == "warm" and later:
        ours = float(later[1])
    # What it calls available is one stage's, and from 0.34 on only a first guess.
    if row["available_kv_gib"] and row["pp"] in ("", "1") and row["version"] < "0.34":
        return float(row["available_kv_gib"]), ours
    return int(row["kv_tokens"]) * memory["kv_pool_bytes"] / memory["kv_pool_tokens"] / GIB, ours


def check(row, memprof):
    flags = f"check --runtime vllm@{row['version']} --gpu {CARDS[row['gpu']]} -o profile.json --"
    result = memprof(flags, *command_of(row, memprof), status=None)
    assert result.returncode in (0, 1), result.stderr
    return memprof.saved()["runs"][0]


@pytest.mark.parametrize(
    "row",
    [
        pytest.param(
            row,
            id=str(index),
            marks=[pytest.mark.xfail(strict=True, reason=MISSES[index])] if index in MISSES else [],
        )
        for index, row in unpatched_rows().items()
    ],
)
def test_the_pool_is_that_of_the_real_card(row, memprof):
    run = check(row, memprof)
    logged, ours = pool_gib_of(row, run)
    weights = run["memory"]["weights_bytes"] / GIB
    print(f"{row['model']}: pool {ours - logged:+.2f}, weights {weights:.2f} {row['weights_gib']}")
    assert ours == pytest.approx(logged, abs=TOLERANCE_GIB)


def test_a_first_start_that_fails_is_told_from_the_later_ones_that_work(memprof):
    row = next(row for row in unpatched_rows().values() if row["outcome"].startswith("failed"))
    run = check(row, memprof)
    assert run["verdict"] == "does_not_fit"
    [figures] = [found["figures"] for found in run["findings"] if found["code"] == "first_start"]
    assert figures["first_bytes"] / GIB == pytest.approx(4.01, abs=TOLERANCE_GIB)
    assert figures["later_bytes"] / GIB == pytest.approx(5.01, abs=TOLERANCE_GIB)
