"""The host's memory under `memprof exec`: its peak, `--ram`, and the gate."""

import subprocess
import sys
from pathlib import Path

import pytest
from harness import BUILD, GIB, MIB, ROOT

PYTHON = Path(sys.executable)
# Python, PyTorch and the hook.
OVERHEAD = 600 * MIB
OFFLOADED = """
import resource, torch
pinned = torch.empty(48 << 30, dtype=torch.uint8, pin_memory=True)
state = torch.zeros(10 << 30)
state[: 1 << 30].copy_(torch.ones(1 << 30, device="cuda"))
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10)
"""


def execute(memprof, code, flags="", **options):
    result = memprof("exec --gpu t4", flags, "--", PYTHON, "-c", Path(code), **options)
    return result, memprof.saved()["runs"][0]


def test_pinned_and_pageable_memory_both_count(memprof):
    code = """import torch
pinned = torch.empty(2 << 30, dtype=torch.uint8, pin_memory=True)
pageable = torch.ones(1 << 30, dtype=torch.uint8)
pageable.cuda()"""
    result, run = execute(memprof, code)
    assert run["memory"]["host_pinned_bytes"] == 2 * GIB
    assert 0 < run["memory"]["host_peak_bytes"] - 3 * GIB < OVERHEAD
    assert "2.00 GiB of it pinned" in result.stderr


def test_a_job_that_is_larger_than_this_machine_is_held_to_ram(memprof):
    result, run = execute(memprof, OFFLOADED, "--ram 64GB", status=1)
    assert int(result.stdout) < 2 * GIB
    # PyTorch rounds a pinned block up to a power of two.
    assert run["memory"]["host_pinned_bytes"] == 64 * GIB
    assert 0 < run["memory"]["host_peak_bytes"] - (64 + 40) * GIB < OVERHEAD
    assert (run["status"], run["verdict"]) == ("out_of_memory", "does_not_fit")
    assert "in the host's RAM" in result.stderr

    _, run = execute(memprof, OFFLOADED, "--ram 128G")
    assert run["verdict"] == "fits"
    memprof("compare profile.json profile.json --ram 128G")
    assert "more RAM" in memprof("compare profile.json profile.json --ram 96G", status=1).stdout


def test_memory_that_is_pinned_after_its_use_counts_once(memprof):
    code = """import time, torch
used = torch.ones(1 << 30, dtype=torch.uint8)
time.sleep(1)
torch.cuda.cudart().cudaHostRegister(used.data_ptr(), 1 << 30, 0)
time.sleep(1)"""
    _, run = execute(memprof, code)
    assert run["memory"]["host_pinned_bytes"] == GIB
    assert 0 < run["memory"]["host_peak_bytes"] - GIB < OVERHEAD


def test_processes_add_up_and_the_pages_that_they_share_count_once(memprof):
    code = """import os, time
shared = b"x" * (512 << 20)
child = os.fork()
own = b"y" * (256 << 20)
time.sleep(2)
child and os.wait()"""
    _, run = execute(memprof, code)
    assert run["memory"]["host_peak_bytes"] == pytest.approx(GIB, abs=64 * MIB)


def test_the_gate_minds_its_growth_only_when_asked(memprof):
    memprof("exec --gpu t4 --", BUILD / "tests" / "cuda_calls", "plain")
    profile = memprof.saved()
    assert profile["runs"][0]["memory"]["host_peak_bytes"] > 0
    profile["runs"][0]["memory"]["host_peak_bytes"] *= 2
    memprof.write("grown.json", profile)
    memprof("compare profile.json grown.json")
    memprof("compare profile.json grown.json --max-host-growth 10%", status=1)


def test_sparing_zeros_changes_no_value(memprof):
    program = PYTHON, ROOT / "tests" / "e2e" / "programs" / "host_zeros.py"
    alone = subprocess.check_output(program, text=True)
    assert memprof("exec --gpu t4 --", *program).stdout == alone
