"""CUDA programs without LibTorch under `memprof exec`: static runtimes, pools, NVTX and CUPTI."""

import subprocess
import sys
from pathlib import Path

import pytest
from harness import BUILD, GIB, MIB, ROOT, SHARED, above_virtual_gpu, phase

TESTS = BUILD / "tests"
PROGRAMS = SHARED / "cases" / "programs"
EXEC = "exec --gpu t4 --"
T4_CONTEXT = 133 * MIB
FIGURES = "peak_bytes", "peak_allocated_bytes", "peak_reserved_bytes"


def through_cupti(**variables):
    return above_virtual_gpu(folders=[TESTS], preload=["libcallbacks_double.so"]) | variables


def only_run(memprof):
    [run] = memprof.saved()["runs"]
    return run


def holder(run, of):
    """The innermost frame of the program's own, in the largest such stack."""
    frames = [run["stacks"]["frames"][place] for place in run["stacks"][of][0]["frames"]]
    return [frame for frame in frames if frame["own"]][-1]


# Beyond the program's first 64 MiB. Pages have 2 MiB, and a pool grows by 32.
@pytest.mark.parametrize(
    ("mode", "requested", "needed", "reserved"),
    [
        ("plain", 10 * MIB, 10, 10),
        ("managed", 10 * MIB, 0, 0),
        ("small", 10_000 * 1000, 10, 10),
        ("pitched", 4096 * 4096, 16, 16),
        ("pool", 100 * MIB, 128, 128),
        ("kept-pool", 100 * MIB, 128, 128 + 40),
        ("mapped", 40 * MIB, 40, 40),
        ("reset", 16 * MIB, 16, 16),
    ],
)
@pytest.mark.parametrize("source", ["virtual", "cupti"])
def test_figures_are_the_arithmetic(source, mode, requested, needed, reserved, memprof):
    if source == "virtual":
        memprof(EXEC, TESTS / "cuda_calls", mode)
    else:
        memprof("exec --device cuda --", TESTS / "shared_cuda_calls", mode, env=through_cupti())
    memory = only_run(memprof)["memory"]
    beyond = [memory[name] - 64 * MIB for name in FIGURES]
    assert beyond == [requested, needed * MIB, reserved * MIB]
    assert memory["outside_allocator_bytes"] == T4_CONTEXT
    assert memory.get("managed_bytes") == (10 * MIB if mode == "managed" else None)


def test_nvtx_ranges_are_phases_and_hide_no_leak(memprof):
    memprof(EXEC, TESTS / "cuda_calls", "requests")
    run = only_run(memprof)
    assert [phase(run, name)["repetitions"] for name in ("serve", "request *")] == [1, 50]
    assert (run["memory"]["peak_phase"], run["memory"]["at_peak"]) == ("request *", None)
    assert (run["leak"]["bytes"], run["leak"]["bytes_per_step"]) == (100 * MIB, 2 * MIB)
    source = (ROOT / "tests" / "support" / "cuda_calls.cpp").read_text().splitlines()
    assert source[holder(run, "leaking")["line"] - 1].endswith("// leaks")
    memprof("compare profile.json profile.json --no-leaks", status=1)


@pytest.mark.parametrize("mode", ["load-ranges", "early-ranges"])
def test_ranges_that_load_a_model_are_no_leak(mode, memprof):
    memprof(EXEC, TESTS / "cuda_calls", mode)
    run = only_run(memprof)
    assert (run["memory"]["peak_bytes"], run.get("leak")) == ((64 + 32 * 8) * MIB, None)


def test_the_heap_of_kernels_counts(memprof):
    memprof(EXEC, TESTS / "cuda_calls", "heap")
    assert only_run(memprof)["memory"]["peak_bytes"] == (64 + 10 + 512) * MIB


def test_a_failure_has_a_post_mortem_and_a_rerun(memprof):
    memprof("exec --gpu t4 --rerun --", TESTS / "cuda_calls", "too-much", status=2)
    run = only_run(memprof)
    assert (run["status"], run["out_of_memory"]["request_bytes"]) == ("out_of_memory", 100 * GIB)
    assert run["memory"]["peak_allocated_bytes"] == 100 * GIB + 64 * MIB


def test_a_call_with_no_stand_in_is_named(memprof):
    message = memprof.refusal(EXEC, TESTS / "cuda_calls", "texture", status=125)
    assert "cudaMallocArray in cuda_calls" in message


def test_without_cupti_the_report_says_why(memprof):
    program = TESTS / "shared_cuda_calls", "plain"
    result = memprof("exec --device cuda --", *program, env=through_cupti(CUPTI_DOUBLE="taken"))
    assert "another tool has that" in " ".join(result.stderr.split())


def test_the_example_hands_over_its_profile(memprof):
    memprof(EXEC, TESTS / "cuda_engine")
    run, [own] = only_run(memprof), memprof.saved("engine.json")["runs"]
    assert run["warnings"] == []
    assert run["memory"]["at_peak"] == own["memory"]["at_peak"]
    split = [run["memory"]["at_peak"][name] for name in ("weights", "kv_cache", "activations")]
    assert split == [2048 * MIB, 512 * MIB, 3 * 256 * MIB // 4]
    assert run["memory"]["peak_allocated_bytes"] == (2048 + 512 + 256) * MIB


def test_pytorch_takes_over_when_it_is_imported_later(memprof):
    code = """
import ctypes
ctypes.CDLL("libcuda.so.1").cuMemAlloc_v2(ctypes.byref(ctypes.c_void_p()), 32 << 20)
import torch
torch.nn.Linear(1024, 1024, bias=False).cuda()(torch.ones(1, 1024, device="cuda"))
"""
    memprof(EXEC, Path(sys.executable), "-c", Path(code))
    memory = only_run(memprof)["memory"]
    assert (memory["weights_bytes"], memory["outside_parts"]["direct"]) == (4 * MIB, 32 * MIB)


def built_by_default(source, folder):
    if not PROGRAMS.exists():
        pytest.skip("it needs the shared cases")
    cuda = Path(pytest.importorskip("nvidia.cu13").__path__[0])
    program = folder / Path(source).stem
    libraries = [f"-L{cuda}/lib", "-l:libcublas.so.13", "-l:libcublasLt.so.13"]
    # In place of a toolkit's stub of the driver.
    linker = f"-Xlinker=-rpath={cuda}/lib,--export-dynamic,--unresolved-symbols=ignore-all"
    nvcc = [cuda / "bin" / "nvcc", "-g", PROGRAMS / source, "-o", program]
    subprocess.check_call([*nvcc, *libraries, linker])
    return program


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    return built_by_default("engine.cu", tmp_path_factory.mktemp("engine"))


def test_a_device_array_counts(memprof):
    source = "__device__ char table[96 << 20]; __global__ void k() { table[0] = 1; }\n"
    (memprof.folder / "table.cu").write_text(source + "int main() { k<<<1, 1>>>(); }")
    memprof(EXEC, built_by_default(memprof.folder / "table.cu", memprof.folder))
    assert only_run(memprof)["memory"]["peak_bytes"] == 96 * MIB


def test_small_buffers_share_pages(memprof):
    memprof(EXEC, built_by_default("small_malloc.cpp", memprof.folder))
    assert only_run(memprof)["memory"]["footprint_bytes"] == T4_CONTEXT + 10 * MIB


# In MiB, beyond its 2 GiB of weights.
@pytest.mark.parametrize(
    ("mode", "requested", "needed"),
    [
        ("malloc", 1024 + 256, 1024 + 256),
        ("leak", 200 * 4 + 256, 200 * 4 + 256),
        ("small", 10_000 / 1024, 10),
        ("odd", 1000 * (2 + 1 / 256), 1000 * 4),
        ("oom", 10240, 10240),
        ("async", 512, 512),
        ("pool", 512, 512),
        ("vmm", 8 * 128, 8 * 128),
        ("pitch", 256, 256),
        ("managed", 4096, 0),
        ("token", 8, 8),
        *((mode, 0, 0) for mode in ("cublas", "gemmex", "lt", "pinned", "graph")),
    ],
)
def test_a_plain_nvcc_build(mode, requested, needed, engine, memprof):
    memprof(EXEC, engine, mode, status=int(mode == "oom"))
    run = only_run(memprof)
    assert [run["memory"][name] / MIB - 2048 for name in FIGURES[:2]] == [requested, needed]
    assert (run.get("leak") is not None) == (mode == "leak")
    if mode == "leak":
        assert (holder(run, "leaking")["line"], run["leak"]["bytes"]) == (15, 800 * MIB)
