"""ONNX Runtime and CuPy, which use CUDA with no PyTorch."""

from pathlib import Path

import pytest
from harness import MIB, SHARED
from stacks import programs_of

PROGRAMS = SHARED / "cases" / "programs"


def profile(memprof, *arguments):
    result = memprof("exec --gpu t4 --", programs_of("cuda-libraries") / "python", *arguments)
    [run] = memprof.saved()["runs"]
    assert run["status"] == "ok"
    return result, run


def own_lines(run, of):
    lines = {}
    for stack in run["stacks"][of]:
        frames = [run["stacks"]["frames"][place] for place in stack["frames"]]
        line = [frame["line"] for frame in frames if frame["own"]][-1]
        lines[line] = lines.get(line, 0) + stack["bytes"]
    return lines


@pytest.mark.skipif(not PROGRAMS.exists(), reason="it needs the shared cases")
def test_onnx_runtime(memprof):
    result, run = profile(memprof, PROGRAMS / "ort_infer.py")
    assert "['CUDAExecutionProvider'" in result.stdout
    lines = own_lines(run, "at_peak")
    # The session has 256 MiB of weights, and a run needs two activations of 32 MiB.
    assert (lines[10], sum(lines.values())) == (256 * MIB, run["memory"]["peak_bytes"])
    assert lines[12] >= 64 * MIB


def test_onnx_runtimes_convolutions_and_reductions(memprof):
    _, run = profile(memprof, Path(__file__).with_name("onnx_layers.py"))
    # Batch normalisation reads one feature map and writes another.
    feature_map = 4 * 8 * 64 * 224 * 224
    assert 2 * feature_map < run["memory"]["peak_bytes"] < 4 * feature_map


def test_onnx_runtime_does_not_seem_to_fit_by_leaving_the_card(memprof):
    code = """import onnxruntime as ort, onnxruntime.datasets as examples
ort.preload_dlls()
second_card = "CUDAExecutionProvider", {"device_id": 1}
ort.InferenceSession(examples.get_example("sigmoid.onnx"), providers=[second_card])
"""
    python = programs_of("cuda-libraries") / "python"
    result = memprof("exec --gpu t4 --", python, "-c", Path(code), status=1)
    assert "Invalid device ID" in result.stderr
    assert memprof.saved()["runs"][0]["status"] == "failed"


@pytest.mark.skipif(not PROGRAMS.exists(), reason="it needs the shared cases")
def test_cupy(memprof):
    result, run = profile(memprof, PROGRAMS / "cupy_job.py")
    assert run["memory"]["peak_reserved_bytes"] == float(result.stdout) * MIB
    assert own_lines(run, "at_peak") == {2: 3 * 256 * MIB}


def test_a_leak_inside_cupys_pool(memprof):
    code = """import cupy
cupy.empty(2**30, "u1")
kept = []
for _ in range(50):
    scratch = cupy.empty(2**24, "u1")
    kept.append(cupy.empty(2**22, "u1"))
"""
    _, run = profile(memprof, "-c", Path(code))
    assert run["memory"]["peak_reserved_bytes"] == 1024 * MIB
    assert own_lines(run, "leaking") == {6: 200 * MIB}


def test_what_cupys_pool_would_free_is_no_need(memprof):
    code = """import cupy
for gib in (6, 7, 8):
    cupy.empty(gib << 30, "u1")
"""
    _, run = profile(memprof, "-c", Path(code))
    assert (run["verdict"], run.get("out_of_memory")) == ("fits", None)
    assert run["memory"]["peak_allocated_bytes"] == 8192 * MIB


def test_cusolver_is_refused_by_name(memprof):
    code = "import cupy; cupy.linalg.inv(cupy.eye(64))"
    python = programs_of("cuda-libraries") / "python"
    assert "cuSOLVER" in memprof("exec --gpu t4 --", python, "-c", Path(code), status=125).stderr
