"""libprofiler inside other programs: the examples, and a server with one fault at a time."""

import json
import os
import pickle
import re
import signal
import subprocess
import time

import pytest
import torch
from harness import BUILD, MIB, above_virtual_gpu, phase

TESTS = BUILD / "tests"
CUDA = above_virtual_gpu()
# Room for a hundred tensors of 4 MiB, and 20 MiB more.
SMALL_CARD = above_virtual_gpu(f"7.5,40,{420 * MIB},0,small")


def run(folder, program, *arguments, env=CUDA):
    command = [TESTS / program, *arguments]
    return subprocess.run(command, cwd=folder, env=os.environ | env, capture_output=True, text=True)


def report(memprof, name):
    return " ".join(memprof("report", name).stdout.split())


class Tiny(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = torch.nn.Embedding(100, 32)
        self.linear = torch.nn.Linear(32, 64)

    def forward(self, tokens):
        return self.linear(self.embedding(tokens)).relu()


TINY_PARAMETERS = 100 * 32 + 33 * 64


@pytest.fixture
def script(tmp_path):
    with pytest.warns(DeprecationWarning, match="torch.jit"):
        torch.jit.script(Tiny()).save(tmp_path / "model.pt")
    return "model.pt"


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_the_decode_loop_example(device, memprof, tmp_path):
    assert run(tmp_path, "decode_loop", device).returncode == 0
    [result] = memprof.saved()["runs"]
    assert result["memory"]["weights_bytes"] == 256 * 768 * 4
    assert result["memory"]["kv_cache_bytes"] == 2 * 128 * 256 * 4
    decode = phase(result, "decode")
    assert (decode["tokens"], decode["repetitions"]) == (28, 28)
    assert (decode["time"] is None) == (device == "cuda")
    assert ("VIRTUAL" in memprof.report()) == (device == "cuda")
    assert "LEAK" not in memprof.report()


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_the_torchscript_example(device, script, memprof, tmp_path):
    assert run(tmp_path, "torchscript", script, device).returncode == 0
    assert memprof.saved()["runs"][0]["memory"]["weights_bytes"] == 4 * TINY_PARAMETERS


@pytest.mark.parametrize("device", ["--device cpu", "--gpu t4"])
def test_run_takes_a_torchscript_model(device, script, memprof):
    profile = memprof.profile("--model", script, "--input-shape 8x512:int64 --repeats 3", device)
    [result] = profile["runs"]
    assert profile["model"]["parameters"] == TINY_PARAMETERS
    assert result["memory"]["weights_bytes"] == 4 * TINY_PARAMETERS
    assert result["memory"]["activations_bytes"] == 2 * 8 * 512 * 64 * 4
    assert (phase(result, "forward")["time"] is None) == ("gpu" in device)
    assert "FITS: 8x512:int64" in memprof.report()


def test_a_torchscript_model_that_does_not_fit_says_by_how_much(script, memprof):
    [result] = memprof.runs("--model", script, "--input-shape 64kx1k:int64 --gpu t4")
    assert result["out_of_memory"]["phase"] == "forward"
    assert result["memory"]["headroom_bytes"] < 0


def test_torchscript_mistakes_are_named(script, memprof, tmp_path):
    torch.save({"weight": torch.zeros(1)}, tmp_path / "state.pt")
    for arguments, cause in [
        ("model.pt", "needs --input-shape"),
        ("model.pt --input-shape 8x512", "failed on --input-shape 8x512"),
        ("model.pt --input-shape 8:int64 --input-shape 8:int64", "at most 2 argument"),
        ("model.pt --input-shape 8x0:int64", "size of 0"),
        ("model.pt --input-shape 8:int46", "int64"),
        ("model.pt --input-shape 8:int64 --dtype int8", "as it was saved"),
        ("state.pt --input-shape 8", "not a TorchScript model"),
    ]:
        assert cause in memprof.refusal("run --gpu t4 --model", arguments)


@pytest.mark.parametrize(
    ("scenario", "device", "cause"),
    [("oom", "cuda", "demand"), ("oom-holes", "cuda", "fragmentation"), ("oom", "cpu", "demand")],
)
def test_a_post_mortem_is_saved_before_the_program_dies(scenario, device, cause, memprof, tmp_path):
    died = run(tmp_path, "toy_server", scenario, device, env=SMALL_CARD)
    assert died.returncode == -signal.SIGABRT
    assert "memprof report memprof-oom.json" in died.stderr
    failure = memprof.saved("memprof-oom.json")["runs"][0]["out_of_memory"]
    assert (failure["phase"], failure["cause"]) == ("prefill", cause)
    assert failure["live"]["kv_cache"] == (200 if scenario == "oom-holes" else 400) * MIB
    assert failure["largest_tensors"][0] == {
        "module": "cache",
        "category": "kv_cache",
        "bytes": 4 * MIB,
        "tensors": 1,
    }
    assert f"Cause: {cause}" in report(memprof, "memprof-oom.json")


@pytest.mark.parametrize(
    ("scenario", "finding"),
    [
        ("steady", "STEADY"),
        ("leak", "LEAK"),
        ("load", "LOAD"),
        ("cache", "CACHE GROWTH"),
        ("fragmentation", "FRAGMENTATION"),
    ],
)
def test_the_report_tells_why_memory_grows(scenario, finding, memprof, tmp_path):
    assert (
        run(tmp_path, "toy_server", scenario, "cpu" if scenario == "load" else "cuda").returncode
        == 0
    )
    memprof.saved("server.json")
    text = report(memprof, "server.json")
    assert re.findall("(STEADY|LEAK|LOAD|CACHE GROWTH|FRAGMENTATION):", text) == [finding]
    if scenario == "leak":
        assert re.search(r"at [0-9.]+ \w+ a step. The likely source is in logging", text)
    same = "compare server.json server.json"
    assert ("LEAK" in memprof(same).stdout) == (scenario == "leak")
    memprof(same, "--no-leaks", status=int(scenario == "leak"))


def test_a_periodic_save_survives_sigkill(memprof, tmp_path):
    with subprocess.Popen(
        [TESTS / "toy_server", "forever", "cuda"], cwd=tmp_path, env=os.environ | CUDA
    ) as server:
        seen = set()
        while len(seen) < 3 and server.poll() is None:
            if (tmp_path / "server.json").exists():
                seen.add((tmp_path / "server.json").read_text())
            time.sleep(0.01)
        server.kill()
    assert server.returncode == -signal.SIGKILL
    assert phase(memprof.saved("server.json")["runs"][0], "request")["repetitions"] > 0


def test_the_chrome_trace_has_the_peak_and_balanced_phases(memprof):
    [result] = memprof.runs("--model gpt2 --gpu t4 --context 256")
    events = json.loads(memprof("report profile.json --format trace").stdout)["traceEvents"]
    assert all({"ph", "name", "pid", "tid", "ts"} <= set(event) for event in events)
    assert [event["ts"] for event in events] == sorted(event["ts"] for event in events)
    assert (
        max(e["args"]["bytes"] for e in events if e["name"] == "total")
        == result["memory"]["peak_bytes"]
    )
    assert [e["ph"] + e["name"] for e in events if e["ph"] in "BE"] == [
        "Bprefill",
        "Eprefill",
        "Bdecode",
        "Edecode",
    ]


def test_memory_viz_reads_the_snapshot(tmp_path):
    from torch.cuda import _memory_viz

    assert run(tmp_path, "toy_server", "snapshot", "cuda").returncode == 0
    snapshot = pickle.loads((tmp_path / "snapshot.pickle").read_bytes())
    assert [e["action"] for e in snapshot["device_traces"][0]].count("alloc") == 400
    assert "total_reserved: 20.0MiB" in _memory_viz.segsum(snapshot)


def test_phases_are_nvtx_ranges(tmp_path):
    tool = {"NVTX_INJECTION64_PATH": str(TESTS / "libnvtx_double.so")}
    lines = run(tmp_path, "decode_loop", "cpu", env=tool).stderr.splitlines()
    assert lines == ["push prefill", "pop", *["push decode", "pop"] * 28]


@pytest.mark.parametrize(
    ("variable", "value", "cause"),
    [
        (
            "PYTORCH_CUDA_ALLOC_CONF",
            "backend:cudaMallocAsync",
            "cudaMallocAsync allocator has no hooks",
        ),
        ("PYTORCH_NO_CUDA_MEMORY_CACHING", "1", "calls no hooks"),
    ],
)
def test_an_allocator_without_hooks_is_refused_by_name(variable, value, cause, tmp_path):
    result = run(tmp_path, "decode_loop", "cuda", env=CUDA | {variable: value})
    assert result.returncode == 1
    assert cause in result.stderr


def test_another_libtorch_gets_a_message(memprof, tmp_path):
    other = tmp_path / "torch"
    (other / "lib").mkdir(parents=True)
    (other / "lib" / "libc10.so").symlink_to(
        os.path.join(os.path.dirname(torch.__file__), "lib", "libc10.so")
    )
    (other / "version.py").write_text("__version__ = '2.12.0+cu130'\n")
    env = {"LD_LIBRARY_PATH": str(other / "lib")}
    assert "is 2.12.0+cu130; install torch==2.11.0" in memprof.refusal(
        "run --model gpt2 --gpu t4", env=env
    )
    assert "built with LibTorch 2.11.0" in run(tmp_path, "decode_loop", "cpu", env=env).stderr


def test_only_the_public_api_is_exported():
    public = r"memprof::(Profiler|Profile|Scope|Region|Phase|InputError|RunError|profile_model"
    public += r"|internal::(Tape|Labeller|raise_peaks|record_withheld)"
    public += r"|without_libtorch::(Profiler|arena_allocate|arena_free))\b"
    # What `exec` calls inside a program.
    public += r"|memprof_(start_agent|end_agent|take_nvtx|python_\w+)$"
    for library in (BUILD / "lib").glob("*.so"):
        listing = subprocess.check_output(["nm", "-DC", "--defined-only", library], text=True)
        names = [line.split(maxsplit=2)[2] for line in listing.splitlines()]
        assert names
        assert [
            n for n in names if not re.match(rf"(\w+ (name )?for )?({public})", n) or "Impl" in n
        ] == []
        assert "curl" not in subprocess.check_output(["readelf", "-d", library], text=True)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_frozen_models_constants_are_weights(memprof, tmp_path):
    torch.jit.freeze(torch.jit.script(Tiny().eval())).save(tmp_path / "frozen.pt")
    [result] = memprof.runs("--model frozen.pt --input-shape 2x4:int64 --device cpu --repeats 0")
    assert result["memory"]["weights_bytes"] == 4 * TINY_PARAMETERS
