"""Builds against the oldest and the newest LibTorch, as someone who has one does, and uses that."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from harness import MIB, ROOT, T4
from stacks import programs_of

# vLLM's has torch 2.10 from PyPI, which is for CUDA 12.
STACKS = {"2.10.0": "vllm-0.19", "2.16.0": "torch-2.16"}
CUDA = {"2.10.0": "12.8", "2.16.0": "13.2"}
SAVE_A_MODEL = """
import torch
model = torch.nn.Sequential(torch.nn.Embedding(100, 32), torch.nn.Linear(32, 64))
torch.jit.script(model).save("model.pt")
"""


def packages_in(prefix):
    return next(Path(prefix).glob("lib/python3*/site-packages"))


def built(version, *targets):
    """Its build folder, which is kept for the next time."""
    build = ROOT / f"build-stack-{version}"
    if not (build / "build.ninja").exists():
        torch = packages_in(programs_of(STACKS[version]).parent) / "torch"
        roots = [f"-DLibTorch_ROOT={torch}", f"-DCudaParts_ROOT={packages_in(sys.prefix)}"]
        subprocess.check_call(
            ["cmake", "-S", ROOT, "-B", build, "-GNinja", "-DMEMPROF_BUILD_TESTS=ON", *roots]
        )
    subprocess.check_call(["cmake", "--build", build, "--target", *targets])
    return build


@pytest.mark.parametrize("version", STACKS)
def test_the_capture_tests_pass(version):
    build = built(version, "library_tests")
    ctest = ["ctest", "--test-dir", build / "tests", "-V", "-R", "torch_on_virtual|released_api"]
    result = subprocess.run(ctest, capture_output=True, text=True)
    # The program for the released API needs the engine, so with 2.10 it is only compiled.
    count = 1 if version == "2.10.0" else 2
    assert f" 0 tests failed out of {count}" in result.stdout, result.stdout[-8000:]
    assert "SKIPPED" not in result.stdout
    assert ("OK ] Runner." in result.stdout) == (version != "2.10.0")


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("version", STACKS)
def test_both_examples_run(version, device, memprof):
    build = built(version, "library_tests")
    virtual = {
        "LD_LIBRARY_PATH": str(build / "lib" / "memprof" / "virtual-gpu"),
        "LD_PRELOAD": "libmemprof_virtual_gpu.so",
        "MEMPROF_VIRTUAL_GPU": T4,
    }

    def memory_of(example, *arguments):
        command = [build / "tests" / example, *arguments, device]
        subprocess.check_call(command, cwd=memprof.folder, env=os.environ | virtual)
        profile = memprof.saved()
        versions = profile["environment"]["libtorch"], profile["environment"]["cuda"]
        assert versions == (version, CUDA[version])
        return profile["runs"][0]["memory"]

    memory = memory_of("decode_loop")
    assert (memory["weights_bytes"], memory["kv_cache_bytes"]) == (256 * 768 * 4, 2 * 128 * 256 * 4)
    assert (memory["at_peak"]["workspace"] > 8 * MIB) == (device == "cuda")
    assert memory["activations_bytes"] < 2 * MIB
    # 2.16 still loads TorchScript, but its Python no longer makes any.
    subprocess.check_call([sys.executable, "-c", SAVE_A_MODEL], cwd=memprof.folder)
    assert memory_of("torchscript", "model.pt")["weights_bytes"] == 4 * (100 * 32 + 33 * 64)


@pytest.mark.parametrize("gpu", ["t4", "h100"])
def test_the_engine_on_the_newest_agrees_with_the_default(gpu, memprof):
    build = built("2.16.0", "library_tests", "memprof-engine", "memprof-worker")
    flags = f"--model phi3 --gpu {gpu} --dtype fp16,int8 --context 2k"
    default = memprof.runs(flags)
    newest = memprof.profile(flags, env={"MEMPROF_WORKER": str(build / "bin" / "memprof-worker")})
    assert newest["environment"]["libtorch"] == "2.16.0"
    for old, new in zip(default, newest["runs"], strict=True):
        for field in ("weights_bytes", "kv_cache_bytes", "activations_bytes"):
            assert new["memory"][field] == old["memory"][field], field
        assert new["warnings"] == old["warnings"]


def test_the_oldest_says_that_it_has_no_engine(memprof):
    worker = built("2.10.0", "memprof-worker") / "bin" / "memprof-worker"
    refusal = memprof.refusal("run --model phi3 --gpu t4", env={"MEMPROF_WORKER": str(worker)})
    assert "LibTorch 2.11 or later for CUDA 13" in refusal
