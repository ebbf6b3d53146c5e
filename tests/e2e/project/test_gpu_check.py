"""The archive for people who have a GPU, unpacked elsewhere and run without one."""

import os
import subprocess
import sys

import pytest
from harness import BUILD, MIB, ROOT, above_virtual_gpu


@pytest.fixture(scope="module")
def packed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    output = subprocess.check_output(
        [sys.executable, ROOT / "tests" / "gpu" / "pack.py", BUILD, folder],
        env=os.environ | {"CUDA_VISIBLE_DEVICES": ""},
        text=True,
    )
    return folder, output


def test_without_a_gpu_everything_is_skipped(packed):
    folder, output = packed
    assert (folder / "memprof-gpu-check.tar.gz").stat().st_size < 40 * MIB
    assert output.endswith("0 passed, 0 failed, 18 skipped\n")


def test_a_rehearsal_runs_every_check_that_needs_no_hardware(packed):
    folder, _ = packed
    subprocess.run(["tar", "xf", "memprof-gpu-check.tar.gz"], cwd=folder, check=True)
    tests = BUILD / "tests"
    doubles = above_virtual_gpu(folders=[tests / "nvml", tests], preload=["libcupti_double.so"])
    result = subprocess.run(
        [sys.executable, "memprof-gpu-check/check.py", "--rehearse"],
        cwd=folder,
        env=os.environ | doubles,
        capture_output=True,
        text=True,
    )
    assert result.stdout.startswith("REHEARSAL, on no hardware")
    for check in [
        "ledger",
        "profiles",
        "CUPTI",
        "card against",
        "exec against",
        "CUDA's own calls",
        "a model that",
        "LoRA",
    ]:
        assert f"PASSED  {check}" in result.stdout, result.stdout + result.stderr
    assert "SKIPPED kernels" in result.stdout
    assert (folder / "gpu-check-results" / "phi3.json").exists()
