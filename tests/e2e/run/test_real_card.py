"""The virtual H200 against profiles that memprof measured on a real one.

Only the allocator's bytes are a reference: in some of them, other processes shared the card.
"""

import json
import sys
from pathlib import Path

import pytest
from harness import MIB, ROOT, check_profile

MEASURED = ROOT / "tests" / "fixtures" / "h200"
# Each is named PRESET[_VARIANT], or exec_PROGRAM.
PROFILES = sorted(path.stem for path in MEASURED.glob("*.json"))
EXACT = ["weights_bytes", "kv_cache_bytes", "activations_bytes", "at_peak", "peak_allocated_bytes"]


def measured_runs(name):
    runs = check_profile(json.loads((MEASURED / f"{name}.json").read_text()))["runs"]
    assert {run["device"]["kind"] for run in runs} == {"cuda"}
    return runs


def assert_twins(real, virtual):
    assert virtual["status"] == real["status"]
    assert virtual["device"]["capacity_bytes"] == real["device"]["capacity_bytes"]
    ours, theirs = virtual["memory"], real["memory"]
    assert {field: ours[field] for field in EXACT} == {field: theirs[field] for field in EXACT}
    assert ours["peak_reserved_bytes"] == pytest.approx(theirs["peak_reserved_bytes"], abs=2 * MIB)


@pytest.mark.parametrize("name", [name for name in PROFILES if not name.startswith("exec_")])
def test_run(name, memprof):
    runs = measured_runs(name)
    flags = ""
    for option in runs[0]["workload"]:
        values = dict.fromkeys(str(run["workload"][option]) for run in runs)
        flags += f" --{option.replace('_', '-')} {','.join(values)}"
    flags = flags.replace("--runtime transformers", "--runtime transformers@5.9")
    twins = memprof.runs("--gpu h200 --model", name.partition("_")[0], flags)
    for real, virtual in zip(runs, twins, strict=True):
        assert_twins(real, virtual)


@pytest.mark.parametrize("name", [name for name in PROFILES if name.startswith("exec_")])
def test_exec(name, memprof):
    program = Path(__file__).parents[1] / "programs" / f"{name.removeprefix('exec_')}.py"
    memprof("exec --gpu h200 --", Path(sys.executable), program)
    runs = *measured_runs(name), *memprof.saved()["runs"]
    # The card's profile has the backward pass's temporaries under "other".
    for run in runs if name == "exec_train" else ():
        split = run["memory"]["at_peak"]
        split["other"] += split.pop("activations")
        run["memory"]["activations_bytes"] = None
    assert_twins(*runs)
