"""The library, Python's hook and a snapshot are three sources for one ledger."""

import json
import os
import random
import subprocess
import sys
from pathlib import Path

import pytest
from harness import BUILD, MIB, above_virtual_gpu, check_profile

FOLLOW = """
import sys, torch
if sys.argv[2:]: torch.cuda.memory._record_memory_history()
kept = []
try:
    for step in map(int, sys.argv[1].split()):
        if step > 0: kept.append(torch.empty(step, dtype=torch.uint8, device="cuda"))
        else: kept[-step - 1] = None
finally:
    if sys.argv[2:]: torch.cuda.memory._dump_snapshot(sys.argv[2])
"""


def make_plan():
    """A size takes a tensor, and -N frees the Nth that was taken. Also the peak that follows."""
    dice, steps, live, taken, peak = random.Random(5), [], {}, 0, 0
    for _ in range(400):
        if live and dice.random() < 0.45:
            steps.append(-dice.choice(list(live)))
            del live[-steps[-1]]
        else:
            taken += 1
            live[taken] = dice.randrange(1, 2 ** dice.randrange(8, 28))
            steps.append(live[taken])
            peak = max(peak, sum(live.values()))
    return " ".join(map(str, steps)), peak


@pytest.mark.parametrize("fails", [False, True])
def test_the_same_allocations_give_the_same_figures(fails, memprof, tmp_path):
    plan, peak = make_plan()
    plan += f" {15000 * MIB}" * fails
    virtual = {"cwd": tmp_path, "env": os.environ | above_virtual_gpu(), "capture_output": True}
    subprocess.run([BUILD / "tests" / "toy_server", f"plan {plan}", "cuda"], **virtual)
    subprocess.run([sys.executable, "-c", FOLLOW, plan, "s.pickle"], **virtual)
    memprof("exec --gpu t4 --", Path(sys.executable), "-c", Path(FOLLOW), Path(plan), status=fails)
    snapshot = check_profile(json.loads(memprof("report s.pickle --json").stdout))

    def figures(profile):
        [run] = profile["runs"]
        failure = run.get("out_of_memory", {})
        return {
            "peak": run["memory"]["peak_bytes"],
            "reserved": run["memory"]["peak_reserved_bytes"],
            "timeline": [(point["peak"], point["reserved_bytes"]) for point in run["timeline"]],
            "status": (run["status"], run["error"]),
            "failure": [failure.get(key) for key in ("request_bytes", "cause", "live")],
            "largest": [tensor["bytes"] for tensor in failure.get("largest_tensors", [])],
        }

    library = figures(memprof.saved("server.json"))
    assert (library["peak"], library["failure"][1]) == (peak, "demand" if fails else None)
    assert figures(memprof.saved()) == library
    assert figures(snapshot) == library
