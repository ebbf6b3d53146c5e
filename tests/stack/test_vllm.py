"""Unchanged vLLM under `exec`, against its logs on real H100s. Each rank takes minutes."""

import os
import re
import shutil

import pytest
from deployments import config_of as config_of_cut
from harness import DATA, GIB
from stacks import programs_of
from top_harness import Top
from vllm_rows import HEADS_ON_A_T4, SMALL, STARTS
from vllm_server import arguments_of, row_of, serve

pytestmark = pytest.mark.skipif(not DATA.is_dir(), reason="the public test data is absent")

TOLERANCES = {"weights_gib": 0.02, "activation_peak_gib": 0.02, "available_kv_gib": 0.1}
LLAMA = "meta-llama/Llama-3.1-8B-Instruct"
# No figure of driver_costs.json comes from these.
HELD_OUT = {
    "llama": (LLAMA, {}),
    "llama-fp32": (LLAMA, {"dtype": "float32"}),
    "llama-fp8": (LLAMA, {"quantization": "fp8"}),
    "llama-gptq": ("Llama-3.1-8B", {"quantization": "gptq_marlin"}),
    "llama-tp2": (LLAMA, {"tp": 2}),
    "llama-tp4": (LLAMA, {"tp": 4}),
    "gemma-7b": ("gemma-7b", {}),
    "qwen3-moe": ("Qwen3-30B-A3B", {}),
    "gpt-oss": ("gpt-oss-20b", {}),
}


@pytest.mark.parametrize("name", HELD_OUT)
def test_0_19_logs_what_it_did_on_real_cards(name, memprof):
    model, columns = HELD_OUT[name]
    row = row_of(model, **columns)
    logged = serve(memprof, "vllm-0.19", int(row["tp"]), *arguments_of(row, memprof.folder))
    print(name, {figure: (float(row[figure]), value) for figure, value in logged.items()})
    for figure, tolerance in TOLERANCES.items():
        assert logged[figure] == pytest.approx(float(row[figure]), abs=tolerance + 1e-9)
    runs = memprof.saved()["runs"]
    assert len(runs) == int(row["tp"])
    for run in runs:
        assert not run.get("unanswered_reads")
        pool = run["memory"]["kv_cache_bytes"] / GIB
        assert pool == pytest.approx(logged["available_kv_gib"], abs=0.05)
        if row["outcome"] == "started":
            assert run["status"] == "ok"
        else:
            codes = [finding["code"] for finding in run["findings"]]
            assert run["status"] == "out_of_memory" or "thin_margin" in codes


def test_0_36_starts_on_two_cards_with_its_defaults(memprof):
    arguments_of(row_of("Qwen/Qwen2.5-7B-Instruct"), memprof.folder)
    serve(memprof, "vllm-0.36", 2)
    runs = memprof.saved()["runs"]
    assert [run["status"] for run in runs] == ["ok", "ok"]
    for run in runs:
        assert not run.get("unanswered_reads")
        assert run["memory"]["weights_bytes"] / GIB == pytest.approx(7.12, abs=0.1)
        assert run["memory"]["kv_cache_bytes"] > 55 * GIB


@pytest.mark.parametrize("stack", ["vllm-0.19", "vllm-0.36"])
def test_top_reads_in_the_log_what_the_allocator_held(memprof, stack):
    shutil.copy(DATA / "configs" / "Qwen--Qwen2.5-0.5B.json", memprof.folder / "config.json")
    serve(memprof, stack, 1, "--max-model-len 2048 --enforce-eager")
    held = memprof.saved()["runs"][0]["memory"]
    log = memprof.folder / "vllm.log"
    earlier = "Extended KV cache to 9 blocks (1.00 GiB)\nGraph capturing finished, took 9 GiB\n"
    log.write_text(earlier + log.read_text())
    (process,) = Top(memprof.folder).once("--pid", os.getpid(), "--load-log", log)["processes"]
    logged = {figure["bucket"]: figure["bytes"] for figure in process["llm"]["figures"]}
    print(stack, logged, held)
    expected = {"weights": held["weights_bytes"], "kv_cache": held["kv_cache_bytes"], "compute": 0}
    assert logged == pytest.approx(expected, abs=0.05 * GIB)


@pytest.mark.parametrize("start", STARTS, ids=lambda start: start["name"])
def test_the_installed_engine_gives_the_pools_that_the_rules_are_held_to(memprof, start):
    python = programs_of("vllm-" + re.search(r"vllm@(\S+)", start["flags"])[1]) / "python"
    model = "--model", DATA / "configs" / start["config"]
    process = memprof.start("run", *model, start["flags"], "--engine installed --python", python)
    _, errors = process.communicate(timeout=3600)
    assert process.returncode == 0, errors
    [run] = memprof.saved()["runs"]
    assert run["engine"]["name"] == "vllm"
    assert run["memory"]["kv_pool_bytes"] / GIB == pytest.approx(start["pool_gib"], rel=0.003)
    users = run["memory"]["kv_pool_tokens"] / run["workload"]["context"]
    assert users == pytest.approx(start["users"], rel=0.003)


@pytest.mark.parametrize("stack", ["vllm-0.19", "vllm-0.36"])
@pytest.mark.parametrize(("config", "starts"), HEADS_ON_A_T4.values(), ids=HEADS_ON_A_T4)
def test_wide_heads_stop_it_on_a_t4_as_the_rules_say(memprof, stack, config, starts):
    memprof.write("config.json", config)
    flags = "run --model config.json --runtime vllm --gpu t4 --context 2k --engine installed"
    memprof.start(flags, "--python", programs_of(stack) / "python").communicate(timeout=3600)
    [run] = memprof.saved()["runs"]
    assert run["status"] == "ok" if starts else "shared memory" in run["error"]


def test_it_tries_its_image_on_a_t4(memprof):
    memprof.write(
        "config.json", config_of_cut({"config": "configs/Qwen--Qwen3.5-35B-A3B.json", "layers": 4})
    )
    flags = "run --model config.json --runtime vllm --gpu t4 --context 4k --engine installed"
    memprof.start(flags, "--python", programs_of("vllm-0.36") / "python").communicate(timeout=3600)
    [run] = memprof.saved()["runs"]
    assert run["status"] == "ok", run["error"]
    assert any(group["module"].startswith("visual") for group in run["memory"]["groups_at_peak"])


MOE_FP8 = "Qwen--Qwen3-30B-A3B-FP8"
MTP = "-sc.method mtp -sc.num_speculative_tokens 1"
EAGER = "--enforce-eager --max-num-seqs 8"
# Each cut to a few layers: its config, its layers, the card, how many, and its flags.
UNCHANGED = {
    "pipeline": ("Qwen--Qwen3-8B", 2, "h100", 2, "-pp 2"),
    "experts": ("Qwen--Qwen3-30B-A3B", 2, "h200", 2, "-tp 2 -ep"),
    "replicas": (MOE_FP8, 2, "h200", 2, "-dp 2 -ep"),
    "blackwell": (MOE_FP8, 2, "b200", 1, ""),
    "recurrent": ("Qwen--Qwen3.5-35B-A3B", 4, "h100", 1, f"--language-model-only {MTP}"),
    "adapters": ("Qwen--Qwen3-8B", 2, "l4", 1, "--enable-lora"),
}


@pytest.mark.parametrize("name", UNCHANGED)
def test_a_report_has_the_split_and_the_pool_of_the_log_with_no_false_alarm(memprof, name):
    config, layers, gpu, cards, flags = UNCHANGED[name]
    memprof.write(
        "config.json", config_of_cut({"config": f"configs/{config}.json", "layers": layers})
    )
    serve(memprof, "vllm-0.36", cards, "--max-model-len 8192", flags, gpu=gpu)
    log = (memprof.folder / "vllm.log").read_text()
    tokens = int(re.findall(r"KV cache size: ([\d,]+) tokens", log)[-1].replace(",", ""))
    pool = float(re.findall(r"Extended KV cache to .*\(([\d.]+) GiB", log)[-1])
    runs = memprof.saved()["runs"]
    assert len(runs) == cards
    for run in runs:
        memory = run["memory"]
        assert run["verdict"] == "fits"
        assert {found["code"] for found in run.get("findings", [])} <= {"other_kernels"}
        assert memory["at_peak"]["kv_cache"] / GIB == pytest.approx(pool, abs=0.02)
        assert memory["kv_pool_tokens"] == pytest.approx(tokens, abs=1)
        assert memory["footprint_bytes"] <= run["device"]["capacity_bytes"]


def test_a_repeated_start_has_the_pool_of_the_first(memprof):
    llama = {"config": "configs/meta-llama--Llama-3.1-8B-Instruct.json", "layers": 2}
    memprof.write("config.json", config_of_cut(llama))
    memprof.environment["MEMPROF_CACHE"] = str(memprof.folder / "cache")
    pools = []
    for _ in range(2):
        serve(memprof, "vllm-0.36", 1, "--max-model-len 2048 --max-num-seqs 4", gpu="l4")
        pools.append(memprof.saved()["runs"][0]["memory"]["kv_pool_bytes"] / GIB)
    assert pools[1] == pytest.approx(pools[0], abs=0.03)


def test_one_start_of_an_unknown_model_answers_for_other_contexts_and_cards(memprof):
    memprof.write(
        "config.json", SMALL | {"model_type": "olmo2", "architectures": ["Olmo2ForCausalLM"]}
    )
    memprof.environment["MEMPROF_CACHE"] = str(memprof.folder / "cache")
    python = programs_of("vllm-0.36") / "python"

    def run(flags):
        process = memprof.start(
            "run --model config.json --runtime vllm", EAGER, flags, "--python", python
        )
        assert process.wait(3600) == 0
        return memprof.saved()["runs"][0]

    assert run("--gpu l4 --context 2k")["engine"]["name"] == "vllm"
    recalled = run("--gpu l40s --context 1k")
    real = run("--gpu l40s --context 1k --engine installed")
    assert (recalled["engine"]["name"], real["engine"]["name"]) == ("rules", "vllm")
    tokens = [one["memory"]["kv_pool_tokens"] for one in (recalled, real)]
    assert tokens[0] == pytest.approx(tokens[1], rel=0.01)
