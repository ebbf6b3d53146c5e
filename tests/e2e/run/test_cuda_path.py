"""`--device cuda` end to end, above the virtual GPU, with doubles for CUPTI and NVML."""

import subprocess
from pathlib import Path

import pytest
import torch
from harness import BUILD, MIB, VIRTUAL_GPU, above_virtual_gpu, phase

TESTS = BUILD / "tests"
DOUBLES = above_virtual_gpu(folders=[TESTS / "nvml", TESTS], preload=["libcupti_double.so"])
FLAGS = "--model smollm2-135m --dtype fp16 --context 256 --new-tokens 4"


def test_traces_and_sensors_reach_the_profile(memprof):
    # Enough passes to last the second that NVML needs, on any machine.
    [run] = memprof.runs(FLAGS, "--device cuda --repeats 500", env=DOUBLES)
    assert run["device"]["kind"] == "virtual"
    assert run["trace"] == {
        "dropped_records": 0,
        "incomplete_records": 0,
        "unattributed_records": 0,
        "outside_libtorch_bytes": 3 * MIB,
    }
    decode = phase(run, "decode")
    gemm, other = decode["trace"]["top_kernels"]
    assert (gemm["name"], gemm["module"]) == ("gemm", "layers.*.attention")
    assert gemm["launches"] == 4 * (30 * 7 + 1)
    assert other["name"] == "elementwise(float*)"
    assert decode["trace"]["launches"] == gemm["launches"] + other["launches"]
    assert decode["trace"]["busy_share"] == pytest.approx(
        decode["trace"]["busy_ms"] / decode["time"]["median_ms"]
    )
    # The double says that the GPU is 97% utilised, and the verdict ignores that.
    assert decode["bound"] == "launch"

    sensors = run["sensors"]
    assert (sensors["gpu_utilization"], sensors["memory_utilization"]) == pytest.approx(
        (0.97, 0.12)
    )
    assert sensors["power_watts"] == pytest.approx(100)
    timed_s = sum(sum(p["time"]["samples_ms"]) for p in run["phases"]) / 1e3
    assert sensors["joules_per_token"] >= 0.99 * 100 * timed_s / (500 * 4)
    assert run["memory"]["outside_allocator_bytes"] == (133 + 10) * MIB

    report = memprof.report()
    for text in ["VIRTUAL", "say nothing about any hardware", "Top kernels", "for reference only"]:
        assert text in report


def test_memory_equals_the_virtual_twins(memprof):
    [twin] = memprof.runs(FLAGS, "--gpu t4")
    [run] = memprof.runs(FLAGS, "--repeats 2", env=above_virtual_gpu())
    assert run["id"].startswith("cuda:0")
    assert run["memory"] == twin["memory"]


def test_lost_records_throttling_and_sharing_are_warned_about(memprof):
    modes = {"CUPTI_DOUBLE": "lossy", "NVML_DOUBLE": "busy"}
    [run] = memprof.runs(FLAGS, "--device cuda --repeats 1", env=DOUBLES | modes)
    assert (run["trace"]["dropped_records"], run["trace"]["incomplete_records"]) == (7, 1)
    for text in ["CUPTI lost 8 records", "throttled by heat", "shared with another process"]:
        assert text in memprof.report()


def test_the_run_goes_on_when_cupti_is_taken(memprof):
    modes = {"CUPTI_DOUBLE": "taken", "NVML_DOUBLE": "container"}
    [run] = memprof.runs(FLAGS, "--device cuda --repeats 1", env=DOUBLES | modes)
    assert (run["status"], run["trace"]) == ("ok", None)
    assert run["sensors"]["process_bytes"] > run["memory"]["peak_reserved_bytes"]
    assert "CUPTI is taken by Nsight Systems" in memprof.report()


def test_the_run_goes_on_without_cupti_or_nvml(memprof):
    [run] = memprof.runs(FLAGS, "--device cuda --repeats 1", env=above_virtual_gpu())
    assert (run["status"], run["trace"], run["sensors"]) == ("ok", None, None)
    assert "CUPTI" in run["unavailable"]["trace"]
    assert "NVML" in run["unavailable"]["sensors"]


def test_out_of_memory_on_a_card_is_explained_by_its_virtual_twin(memprof):
    flags = "--model llama-2-7b --dtype fp16 --context 4k --batch 4 --new-tokens 1"
    [twin] = memprof.runs(flags, "--gpu t4")
    [run] = memprof.runs(flags, "--device cuda", env=above_virtual_gpu())
    assert run["memory"]["headroom_bytes"] == twin["memory"]["headroom_bytes"] < 0


def symbols(which, *libraries):
    output = subprocess.check_output(["nm", "-D", which, *libraries], text=True)
    return {line.split()[-1].partition("@")[0] for line in output.splitlines() if " " in line}


def test_the_virtual_gpu_covers_every_imported_call():
    users = [
        *(Path(torch.__file__).parent / "lib").glob("*.so"),
        BUILD / "lib" / "libmemprof_profiler.so",
        BUILD / "lib" / "memprof" / "memprof-engine",
    ]
    imported = {
        name
        for name in symbols("--undefined-only", *users)
        if name.startswith(("cuda", "__cuda", "cublas"))
        or (name.startswith("cu") and name[2].isupper() and not name.startswith("cuFile"))
    }
    assert len(imported) > 200
    assert imported - symbols("--defined-only", VIRTUAL_GPU / "libmemprof_virtual_gpu.so") == set()
