"""`--runtime sglang`: its command lines, its advice, and its rules against real starts."""

import csv
import json
import re
import shlex
import sys
from collections import UserString as Whole

import pytest
from harness import DATA, GIB, ROOT, check_profile

sys.path.append(str(ROOT / "tests" / "conform"))
from deployments import judge

needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="the public test data is absent")

QWEN = "sglang serve --model-path Qwen/Qwen3-8B"
EXPERTS = "sglang serve --model-path Qwen/Qwen3-30B-A3B --context-length 8192"


def check(memprof, flags, command, status=0):
    words = map(Whole, shlex.split(command))
    printed = memprof("check --json", flags, "--", *words, status=status).stdout
    return check_profile(json.loads(printed))


def corrections(profile):
    return [
        one["command"] for one in profile["recommendations"] if one["fits"] and "command" in one
    ]


@pytest.mark.parametrize(
    "command",
    [
        "python3 -m sglang.launch_server --model Qwen/Qwen3-8B --tp 2 --context-length 8192",
        "sglang serve Qwen/Qwen3-8B --tensor-parallel-size=2 --context-length 8K --port 1",
        "docker run --gpus 2 lmsysorg/sglang:latest python3 -m sglang.launch_server "
        "--model-path Qwen/Qwen3-8B --tp-size 2 --context-length 8192",
    ],
)
def test_a_command_gives_what_our_flags_do(memprof, command):
    [run] = check(memprof, "--gpu l4", command)["runs"]
    [ours] = memprof.runs("--model qwen3-8b --runtime sglang --gpu l4 --context 8k --tp 2")
    assert (run["memory"], run["verdict"]) == (ours["memory"], "fits")


def test_its_config_file_is_read(memprof):
    (memprof.folder / "c.yaml").write_text("model-path: Qwen/Qwen3-8B\ntp-size: 2\n")
    assert "SGLang" in memprof("check --gpu h100 c.yaml").stdout


def test_an_images_tag_is_its_version(memprof):
    command = f"docker run lmsysorg/sglang:v0.5.12-cu130 {QWEN}"
    [run] = check(memprof, "--gpu h100", command)["runs"]
    assert run["workload"]["runtime_version"] == "0.5.12"


def test_a_flag_that_1_0_removed_means_an_earlier_release(memprof):
    command = f"{QWEN} --disable-cuda-graph"
    [run] = check(memprof, "--gpu h100", command)["runs"]
    assert run["workload"]["runtime_version"] == "0.5.23"
    assert "has no flag" in memprof.refusal("check --gpu h100 --runtime sglang@1.0.1 --", command)


@pytest.mark.parametrize(
    ("flags", "layout"),
    [
        ("--tp 4", (4, 1, False)),
        ("--tp 4 --ep 4", (4, 1, True)),
        ("--tp 4 --dp 2", (4, 2, False)),
        ("--tp 4 --dp 2 --enable-dp-attention", (2, 2, False)),
        ("--tp 4 --attn-dp-size 4 --ep 4 --nnodes 2", (1, 4, True)),
    ],
)
def test_tp_size_counts_every_replica_of_attention(memprof, flags, layout):
    [run] = check(memprof, "--gpu h100", f"{EXPERTS} {flags}")["runs"]
    options = run["workload"]
    assert (options["tp"], options.get("dp", 1), options.get("ep", False)) == layout


def test_plain_replicas_are_whole_and_those_of_attention_share_the_experts(memprof):
    one, plain, shared = (
        check(memprof, "--gpu h200", f"{EXPERTS} {flags}")["runs"][0]["memory"]
        for flags in ("", "--dp 2", "--tp 2 --attn-dp-size 2")
    )
    assert plain["weights_bytes"] == one["weights_bytes"]
    assert plain["pool_users"] == 2 * one["pool_users"]
    assert shared["weights_bytes"] < 0.55 * one["weights_bytes"]


@pytest.mark.parametrize(
    ("fraction", "cause"), [(0.995, "largest prefill step"), (0.15, "leave no KV cache")]
)
def test_a_wrong_fraction_does_not_fit_and_the_advice_does(memprof, fraction, cause):
    profile = check(memprof, "--gpu h100", f"{QWEN} --mem-fraction-static {fraction}", status=1)
    assert profile["runs"][0]["verdict"] == "does_not_fit"
    assert cause in profile["runs"][0]["error"]
    command = corrections(profile)[0]
    assert command.count("--mem-fraction-static") == 1
    assert check(memprof, "--gpu h100", command)["runs"][0]["verdict"] == "fits"


@pytest.mark.parametrize(
    ("version", "words"),
    [("1.0", "--attn-dp-size 2"), ("0.5.12", "--dp-size 2 --enable-dp-attention")],
)
def test_a_written_command_has_that_versions_words(memprof, version, words):
    flags = f"--model qwen3-30b-a3b --runtime sglang@{version} --gpu h100 --context 8k --dp 2 --ep"
    profile = memprof.profile(flags, "--gpu-memory-utilization 0.3", advice=True, status=None)
    assert f"--tp-size 2 {words} --ep-size 2" in corrections(profile)[0]


def test_plan_writes_its_command_and_rents_vllm_unless_asked(memprof):
    flags = "plan --model qwen3-8b --context 8k --users 8"
    assert "sglang serve --model-path Qwen/Qwen3-8B" in memprof(flags, "--runtime sglang").stdout
    assert "vllm serve" in memprof(flags).stdout


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--cpu-offload-gb 4", "does not model --cpu-offload-gb"),
        ("--moe-a2a-backend deepep", "does not model --moe-a2a-backend"),
        ("--speculative-algorithm DFLASH", "does not model --speculative-algorithm"),
        ("--tp 4 --attn-dp-size 3", "must divide --tp-size 4"),
        ("--tp 2 --attn-dp-size 2", "without experts"),
        ("--lora-paths a=b", "needs --max-lora-rank"),
        ("--page-size 0", "--page-size"),
        ("--mamba-full-memory-ratio x", "--mamba-full-memory-ratio"),
        ("--max-model-len 4096", "has no flag"),
    ],
)
def test_what_it_cannot_size_is_refused(memprof, flags, words):
    assert words in memprof.refusal("check --gpu h100 --", QWEN, flags)


def test_a_key_is_not_kept(memprof):
    profile = check(memprof, "--gpu l4", f"{QWEN} --api-key sk-1 --admin-api-key sk-1", status=1)
    assert "sk-1" not in json.dumps(profile)


def saved_starts():
    for path in sorted((ROOT / "tests" / "conform" / "results").glob("sglang-*.json")):
        for index, case in enumerate(json.loads(path.read_text())):
            marks = [pytest.mark.xfail(strict=True)] if case["misses"] else []
            if "real" in case:
                yield pytest.param(case, id=f"{path.stem}-{index}", marks=marks)


@needs_data
@pytest.mark.parametrize("case", list(saved_starts()))
def test_the_rules_hold_to_each_saved_start(case):
    assert judge(case)[1] == []


CONFIGS = {
    "Qwen3-VL-8B": "configs/Qwen--Qwen3-VL-8B-Instruct.json",
    "Qwen3-8B": "configs/Qwen--Qwen3-8B.json",
    "Qwen2.5-3B": "configs/Qwen--Qwen2.5-3B.json",
    "kimi-k25-nvfp4": "configs-2026/nvidia--Kimi-K2.5-NVFP4",
    "minimax-m2.5-nvfp4": "configs-2026/nvidia--MiniMax-M2.5-NVFP4",
}
COLUMNS = "tp_size context_length mem_fraction_static chunked_prefill_size max_running_requests"
COLUMNS += " kv_cache_dtype page_size"
# card_memory.csv has 275.83 GiB free in a new process, to which this adds the derived context.
GB300 = {"name": "GB300", "compute_capability": 10.3, "multiprocessors": 152}
GB300 |= {"capacity_bytes": round(275.83 * GIB + 152 * 3.8 * 2**20), "bandwidth_gb_per_s": 8000}
GB300 |= {"fp16_tflops": 2500, "fp32_tflops": 80}
MISSED = {
    "disagg_sglang_1p1d/prefill.log",
    "disagg_sglang_2p2d_noep/prefill.log",
    "caseA/A0_baseline_rep1.json",
    "caseB/B1_chunk512_rep1.json",
    "results/agg_local.jsonl",
}


def public_starts():
    if not DATA.is_dir():
        return
    with (DATA / "deployments" / "sglang.csv").open() as table:
        for row in csv.DictReader(table):
            config = next((path for name, path in CONFIGS.items() if name in row["model"]), None)
            name = "/".join(row["path"].split("/")[-2:])
            marks = [pytest.mark.xfail(strict=True)] if name in MISSED else []
            if config:
                yield pytest.param(row, config, id=name, marks=marks)


@pytest.mark.parametrize(("row", "config"), list(public_starts()))
def test_the_pool_is_that_of_a_real_card(memprof, row, config):
    memprof.write("gb300.json", GB300)
    gpu = row["gpu"].lower() if row["gpu"] in ("H200", "GH200") else "gb300.json"
    # A row that names no release has the one of its date.
    release = {"0.5": row["version"], "0.0": "0.5.10", "": "0.5.12"}[row["version"][:3]]
    flags = [f"--{key.replace('_', '-')} {row[key]}" for key in COLUMNS.split() if row[key]]
    flags += ["--disable-cuda-graph"] * (row["disable_cuda_graph"] == "True")
    command = f"sglang serve {DATA / config} {' '.join(flags)}"
    ours = f"--gpu {gpu} --context 4k --runtime sglang@{release}"
    [run] = check(memprof, ours, command, status=None)["runs"]
    logged = sum(map(float, re.findall(r"size: ([\d.]+)", row["kv_pools"])))
    print(f"{run['memory']['kv_pool_bytes'] / GIB - logged:+.2f} GiB of {logged:.2f}")
    assert run["verdict"] != "does_not_fit"
    assert run["memory"]["kv_pool_bytes"] / GIB == pytest.approx(logged, abs=0.35)
