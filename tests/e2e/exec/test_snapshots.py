"""PyTorch's memory snapshots, as `report` and `compare` read them."""

import json
import pickle

import pytest
from harness import MIB, check_profile


def load(memprof, path):
    return check_profile(json.loads(memprof("report", path, "--json").stdout))


@pytest.mark.parametrize(
    ("name", "reserved", "requested", "warning"),
    [
        ("opt_from_empty", 1_897_922_560, 1_783_664_516, ""),
        ("small_from_empty", 3_781_165_056, 3_249_143_816, ""),
        ("inference_warm_cache", 3_204_448_256, None, "starts midway"),
        ("segments_only_oom", 11_844_714_496, None, "no trace"),
    ],
)
def test_real_snapshots(name, reserved, requested, warning, data, memprof):
    [path] = (data / "snapshots").glob(name + "*")
    [run] = load(memprof, path)["runs"]
    assert run["memory"]["peak_reserved_bytes"] == reserved
    assert requested in (None, run["memory"]["peak_bytes"])
    assert [warning in text for text in run["warnings"]] == [True] * bool(warning)
    assert "PASSED" in memprof("compare", path, path).stdout


def frames(line):
    return [
        {"filename": "/env/torch/nn/linear.py", "line": 1, "name": "forward"},
        {"filename": "/app/a.py", "line": line, "name": "f"},
    ]


def segment(device, used):
    blocks = [
        {
            "size": used,
            "requested_size": used - 8,
            "state": "active_allocated",
            "frames": frames(7),
        },
        {"size": 20 * MIB - used, "requested_size": 0, "state": "inactive"},
    ]
    return {"device": device, "address": 1 << 40, "total_size": 20 * MIB, "blocks": blocks}


def entry(action, size, offset=0):
    return {"action": action, "addr": (1 << 40) + offset, "size": size, "frames": frames(9)}


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_expandable_segments_on_one_of_two_devices(protocol, memprof, tmp_path):
    trace = [
        entry("segment_map", 40 * MIB, 20 * MIB),
        entry("alloc", 30 * MIB, 20 * MIB),
        entry("free_requested", 30 * MIB, 20 * MIB),
        entry("free_completed", 30 * MIB, 20 * MIB),
        entry("segment_unmap", 40 * MIB, 20 * MIB),
    ]
    snapshot = {"segments": [segment(0, MIB), segment(1, 2 * MIB)], "device_traces": [[], trace]}
    (tmp_path / "s.pickle").write_bytes(pickle.dumps(snapshot, protocol))
    first, second = (run["memory"] for run in load(memprof, "s.pickle")["runs"])
    assert (first["peak_allocated_bytes"], second["peak_bytes"], second["peak_reserved_bytes"]) == (
        MIB,
        32 * MIB - 8,
        60 * MIB,
    )
    assert [group["module"] for group in second["groups_at_peak"]] == ["a.py:9 f", "a.py:7 f"]


def test_the_old_bare_list_and_a_comparison(memprof, tmp_path):
    for name, used in [("a", MIB), ("b", 4 * MIB)]:
        (tmp_path / name).write_bytes(pickle.dumps([segment(0, used)]))
    assert "19.0 MiB was free inside" in " ".join(memprof("report a").stdout.split())
    assert "a.py:7" in memprof("compare a b", status=1).stdout


class Program:
    def __reduce__(self):
        return open, ("ran", "w")


def looped():
    segments = []
    segments.append(segments)
    return segments


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (pickle.dumps({"segments": [Program()]}), "more than plain data"),
        (pickle.dumps([segment(0, MIB)])[:-20], "cut short"),
        (pickle.dumps({"weights": 1}), "no segments"),
        (pickle.dumps(looped()), "total_size is missing"),
        (pickle.dumps([segment(0, -5)]), "is no size"),
        (
            pickle.dumps(
                [segment(0, MIB) | {"blocks": [{"size": 1, "state": "inactive"}] * 9999}] * 9999
            ),
            "far more often",
        ),
        (b"PK\x03\x04", "torch.save"),
    ],
    ids=range(7),
)
def test_what_is_refused(content, cause, memprof, tmp_path):
    (tmp_path / "s.pickle").write_bytes(content)
    assert cause in memprof.refusal("report s.pickle")
    assert not (tmp_path / "ran").exists()


def test_a_memory_fraction_is_not_fragmentation(memprof, tmp_path):
    failure = {"action": "oom", "size": 100 * MIB, "device_free": 8000 * MIB}
    snapshot = {"segments": [segment(0, MIB)], "device_traces": [[failure]]}
    (tmp_path / "s.pickle").write_bytes(pickle.dumps(snapshot))
    assert load(memprof, "s.pickle")["runs"][0]["out_of_memory"]["cause"] == "demand"
    assert "under the program's memory fraction" in memprof("report s.pickle").stdout


def test_expandable_segments_are_not_advised_where_they_are_on(data, memprof):
    text = memprof("report", data / "cases" / "expandable-on.pickle").stdout
    assert "expandable" not in text.replace("expandable-on", "")
    assert text.count("When the snapshot was taken") == 3
