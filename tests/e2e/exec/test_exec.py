"""`memprof exec`: what passes through, C++ programs, and what stops a run."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest
from harness import BUILD, MIB, above_virtual_gpu, phase

TESTS = BUILD / "tests"
EXEC = "exec --gpu t4 --"


def test_arguments_streams_and_status_pass_through(memprof):
    script = Path('cat; printf "%s|" "$@"; echo own >&2; exit 7')
    job = memprof.start(EXEC, "sh -c", script, "sh --help -o", Path("a b"), stdin=subprocess.PIPE)
    out, err = job.communicate("in:")
    assert (job.returncode, out) == (7, "in:--help|-o|a b|")
    assert err.startswith("own\n")
    assert memprof.saved()["runs"][0]["memory"]["peak_bytes"] is None


def test_signals_pass_both_ways(memprof):
    job = memprof.start(
        EXEC, "sh -c", Path("trap 'exit 9' TERM; echo; while :; do sleep 0.05; done")
    )
    job.stdout.readline()
    job.terminate()
    assert job.wait(60) == 9
    memprof(EXEC, "sh -c", Path("kill -USR1 $$"), status=-signal.SIGUSR1)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--gpu t4", "needs a program"),
        ("--gpu t4 python", "follows --"),
        ("--gpu t5 -- true", "unknown GPU"),
        ("--gpu t4,l4 --search n=1..2 -- echo {n}", "one card"),
        ("--device cuda:63 -- true", "cannot use cuda:63"),
        ("--gpu t4 --gpu-count 0 -- true", "--gpu-count"),
        ("--gpu t4 --gpu-count 17 -- true", "--gpu-count"),
        ("--gpu t4 --until-healthy http://example.invalid/health -- true", "on this machine"),
        ("--gpu t4 -- no-such-program", "No such file"),
    ],
)
def test_its_own_failures_are_125(arguments, cause, memprof, tmp_path):
    assert cause in memprof.refusal("exec", arguments, status=125)
    assert not list(tmp_path.iterdir())


def test_a_program_with_the_library_hands_over_its_profile(memprof):
    memprof("exec --gpu t4 --label mine -o exec.json --", TESTS / "decode_loop", "cuda")
    [own], [run] = memprof.saved()["runs"], memprof.saved("exec.json")["runs"]
    assert (run["label"], run["warnings"]) == ("mine", [])
    assert {k: v for k, v in run["memory"].items() if not k.startswith("host_")} == own["memory"]
    assert phase(run, "decode")["repetitions"] == 28


def test_a_cxx_program_that_dies_out_of_memory(memprof):
    memprof(
        "exec --gpu-memory 560MiB --",
        TESTS / "toy_server",
        "oom-holes cuda",
        status=-signal.SIGABRT,
    )
    [run] = memprof.saved()["runs"]
    assert run["out_of_memory"]["cause"] == "fragmentation"


def test_libtorch_with_kernels_of_its_own(memprof):
    memprof(EXEC, TESTS / "plain_libtorch")
    [run] = memprof.saved()["runs"]
    memory = run["memory"]
    assert (memory["peak_allocated_bytes"], memory["at_peak"]) == (64 * MIB, None)
    assert memory["outside_allocator_bytes"] == (133 + 10) * MIB
    assert memprof.report().startswith("THIS RESULT MAY BE WRONG")
    assert run["unanswered_reads"][0]["place"].startswith("plain_libtorch+0x")


def test_cuda_without_libtorch(memprof):
    memprof(EXEC, TESTS / "plain_cuda")
    assert memprof.saved()["runs"][0]["memory"]["peak_bytes"] == 10 * MIB


def python(code):
    return Path(sys.executable), "-c", Path("import torch\n" + code)


@pytest.mark.parametrize(
    ("program", "cause"),
    [
        ((TESTS / "stripped_cuda",), "use a build that is not stripped"),
        (python("torch.fft.fft(torch.ones(8, device='cuda'))"), "at <string>:2, the virtual GPU"),
        (python("torch.nn.LSTM(8, 8).cuda()(torch.ones(1, 8).cuda())"), "(cuDNN)"),
        (python("import ctypes; ctypes.CDLL('libcuda.so.1').cuLinkComplete()"), "cuLinkComplete"),
    ],
)
def test_what_it_cannot_stand_in_for_stops_the_run(program, cause, memprof, tmp_path):
    assert cause in memprof.refusal(EXEC, *program, status=125)
    assert not (tmp_path / "profile.json").exists()


def test_another_cuda_major_version_stops_the_run(memprof, tmp_path):
    (tmp_path / "libcudart.so.11").write_bytes((TESTS / "libnvtx_double.so").read_bytes())
    message = memprof.refusal(
        EXEC,
        TESTS / "plain_cuda",
        status=125,
        env={"LD_PRELOAD": str(tmp_path / "libcudart.so.11")},
    )
    assert "loaded CUDA 11" in message


@pytest.mark.parametrize(
    "program", [python("torch.ones(1).cuda()"), (TESTS / "decode_loop", "cuda")]
)
def test_a_shared_card_gives_this_process_its_own_context_or_warns(program, memprof):
    def run(mode):
        nvml = above_virtual_gpu(folders=[TESTS / "nvml"]) | {"NVML_DOUBLE": mode}
        memprof("exec --device cuda -o exec.json --", *program, env=nvml)
        return memprof.saved("exec.json")["runs"][0]

    # Only NVML's figure for the process has the double's 10 MiB.
    assert run("busy")["memory"]["outside_allocator_bytes"] == (133 + 10) * MIB
    [warning] = run("busy,container")["warnings"]
    assert "other processes" in warning


def test_device_cuda_takes_the_same_path(memprof):
    code = "torch.nn.Linear(1024, 1024, bias=False).cuda()(torch.ones(1, 1024, device='cuda'))"
    memprof("exec --device cuda --", *python(code), env=above_virtual_gpu())
    [run] = memprof.saved()["runs"]
    assert (run["device"]["kind"], run["memory"]["weights_bytes"]) == ("virtual", 4 * MIB)
