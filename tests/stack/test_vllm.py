"""Unchanged vLLM under `exec`, against its logs on real H100s. Each rank takes minutes."""

import os
import re
import shutil

import pytest
from harness import DATA, GIB
from stacks import programs_of
from top_harness import Top
from vllm_rows import HEADS_ON_A_T4, STARTS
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


def test_0_35_starts_on_two_cards_with_its_defaults(memprof):
    arguments_of(row_of("Qwen/Qwen2.5-7B-Instruct"), memprof.folder)
    serve(memprof, "vllm-0.35", 2)
    runs = memprof.saved()["runs"]
    assert [run["status"] for run in runs] == ["ok", "ok"]
    for run in runs:
        assert not run.get("unanswered_reads")
        assert run["memory"]["weights_bytes"] / GIB == pytest.approx(7.12, abs=0.1)
        assert run["memory"]["kv_cache_bytes"] > 55 * GIB


@pytest.mark.parametrize("stack", ["vllm-0.19", "vllm-0.35"])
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


@pytest.mark.parametrize("stack", ["vllm-0.19", "vllm-0.35"])
@pytest.mark.parametrize(("config", "starts"), HEADS_ON_A_T4.values(), ids=HEADS_ON_A_T4)
def test_wide_heads_stop_it_on_a_t4_as_the_rules_say(memprof, stack, config, starts):
    memprof.write("config.json", config)
    flags = "run --model config.json --runtime vllm --gpu t4 --context 2k --engine installed"
    memprof.start(flags, "--python", programs_of(stack) / "python").communicate(timeout=3600)
    [run] = memprof.saved()["runs"]
    assert run["status"] == "ok" if starts else "shared memory" in run["error"]
