"""memprof report on a recording of top."""

import json
import re

import pytest
from harness import GIB, MIB, ROOT

START = 1_750_000_000
NAME = "<script>alert(1)</script>|*a*"


def sample(second):
    """Two seconds apart. The card idles for 20 s, is hot for 4 s and is stale for the last 10 s."""
    gpu = {"index": 0, "name": "Tesla T4", "stale_reason": "lost"}
    if second < 90:
        gpu = {
            "index": 0,
            "name": "Tesla T4",
            "memory_used_bytes": 12 * GIB if second == 42 else 2 * GIB,
            "memory_total_bytes": 16 * GIB,
            "gpu_util_pct": 0 if second < 20 else 90,
            "memory_activity_pct": 0 if second < 20 else 80,
            "temperature_c": 95 if second in (30, 32) else 50,
        }

    def process(pid, name, size, started=START):
        uses = [{"index": 0, "memory_bytes": size}]
        return {"pid": pid, "name": name, "start_time_unix_s": started, "gpus": uses}

    processes = [
        process(1, "leaks", GIB + second * MIB),
        process(2, NAME, 0 if second == 0 else 512 * MIB),
        process(3, "restarts", MIB * (1 if second < 50 else 9), START + second // 50 * 50),
    ]
    head = {"format": "memprof.snapshot", "version": 1, "backend": "nvml"}
    return head | {"time_unix_s": START + second, "gpus": [gpu], "processes": processes}


def write(memprof, samples):
    (memprof.folder / "run.jsonl").write_text("".join(json.dumps(one) + "\n" for one in samples))


def summary_of(memprof, samples):
    write(memprof, samples)
    return json.loads(memprof("report run.jsonl --json").stdout)


@pytest.fixture
def samples():
    return [sample(second) for second in range(0, 100, 2)]


def test_peaks_states_and_growth(memprof, samples):
    summary = summary_of(memprof, samples)
    assert (summary["samples"], summary["recorded_s"], summary["gaps"]) == (50, 100, 0)
    (gpu,) = summary["gpus"]
    memory = gpu["readings"]["memory_used_bytes"]
    assert (memory["peak"], memory["peak_time_unix_s"]) == (12 * GIB, START + 42)
    assert gpu["readings"]["gpu_util_pct"]["mean"] == 70
    assert "power_w" not in gpu["readings"]
    times = {state: at["time_s"] for topic in gpu["states"].values() for state, at in topic.items()}
    assert times == {"idle": 20, "memory-active": 70, "memory": 70, "OK": 86, "HOT": 4, "STALE": 10}
    courses = [(p["pid"], p["seen_s"], p["gpu_memory_bytes"]) for p in summary["processes"]]
    assert [(pid, s, c["growth"], c["second_half_growth"]) for pid, s, c in courses] == [
        (1, 100, 98 * MIB, 48 * MIB),
        (2, 100, 512 * MIB, 0),
        (3, 50, 0, 0),
        (3, 50, 0, 0),
    ]


def test_a_pause_is_not_counted_and_no_times_are_made_up(memprof, samples):
    for late in samples[10:]:
        late["time_unix_s"] += 3600
    summary = summary_of(memprof, samples)
    assert (summary["recorded_s"], summary["gaps"]) == (100, 1)
    assert "1 gap" in memprof("report run.jsonl").stdout
    summary = summary_of(memprof, [one | {"time_unix_s": None} for one in samples])
    assert summary["recorded_s"] is None
    assert summary["gpus"][0]["states"]["workload"]["idle"] == {"time_s": None, "share": 0.2}


def test_text_and_charts(memprof, samples):
    write(memprof, samples)
    text = memprof("report run.jsonl").stdout
    assert re.search(r"1 leaks +100 s +1.00 GiB +1.10 GiB +\+98.0 MiB +\+48.0 MiB", text)
    assert re.search(r"HOT +4.00 s +4%", text)
    page = memprof("report run.jsonl --format html").stdout
    assert page.count("<svg") == 4
    assert "VRAM: 12.00 GiB at 2025-06-15 15:07:22" in page
    assert "<script" not in page
    assert not re.search(r"(?<!\\)<script", memprof("report run.jsonl --format markdown").stdout)


def test_damage_is_reported_and_other_uses_are_refused(memprof, samples):
    write(memprof, samples)
    path = memprof.folder / "run.jsonl"
    path.write_text(path.read_text()[:-30])
    assert "cut short" in memprof("report run.jsonl").stdout
    assert "--format csv" in memprof.refusal("report run.jsonl --format csv")
    assert "alone" in memprof.refusal("report run.jsonl run.jsonl")


def test_the_releases_recording_and_a_single_snapshot(memprof):
    text = memprof("report", ROOT / "tests" / "e2e" / "released" / "recording.jsonl").stdout
    assert "SIMULATED" in text
    assert "4100 llama-server" in text
    snapshot = json.loads(memprof("top --demo --once --json").stdout)
    assert summary_of(memprof, [dict(reversed(snapshot.items()))] * 2)["samples"] == 2
    (memprof.folder / "one.json").write_text(memprof("top --demo --once --json").stdout)
    assert "1 sample." in memprof("report one.json").stdout
