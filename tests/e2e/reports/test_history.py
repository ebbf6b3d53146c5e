"""A profile's commit, and `memprof history`."""

import copy
import json
import subprocess

import pytest

SMALL = "--model gpt2 --gpu t4 --context 64"


def test_a_profile_records_its_commit_and_that_commits_date(memprof, tmp_path):
    def git(arguments):
        environment = memprof.environment | {"GIT_COMMITTER_DATE": "2026-03-01T14:00:00+02:00"}
        command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
        return subprocess.check_output(
            command + arguments.split(), cwd=tmp_path, env=environment, text=True
        )

    git("init -q")
    git("commit -qm Start --allow-empty")
    assert memprof.profile(SMALL)["source"] == {
        "commit": git("rev-parse HEAD").strip(),
        "date": "2026-03-01T12:00:00Z",
        "modified": False,
    }
    (tmp_path / "edit").touch()
    git("add edit")
    assert memprof.profile(SMALL)["source"]["modified"]


@pytest.fixture
def history(memprof, headline):
    def write(peaks):
        for day, peak in enumerate(peaks):
            profile = copy.deepcopy(headline) | {"recommendations": [], "speed_advice": []}
            profile["runs"] = profile["runs"][:1]
            profile["runs"][0]["memory"]["peak_bytes"] = round(peak)
            profile["source"] = {"commit": f"c{day:02}" * 13, "date": f"2026-01-01T00:{day:02}:00Z"}
            memprof.write(f"{day}.json", profile)
        return " ".join(f"{day}.json" for day in reversed(range(len(peaks))))

    return write


def moves(memprof, files):
    [run] = json.loads(memprof("history --json", files).stdout)["runs"]
    return [(move["kind"], move["from"], move["to"]) for move in run["moves"]]


def test_steps_and_creep_are_named_in_the_order_of_dates(memprof, history):
    files = history([1e9, 1e9, 1.3e9, 1.3e9, *(1.3e9 * 1.015**i for i in range(1, 31)), 1e9])
    assert moves(memprof, files) == [("step", 1, 2), ("creep", 3, 33), ("step", 33, 34)]
    report = " ".join(memprof("history", files).stdout.split())
    assert "GREW at c02c02c0: +286 MiB (+30.0%)" in report
    assert "CREEP over 30 profiles, from c04c04c0 to c33c33c3" in report
    assert "(+56.3%)" in report
    assert "<svg" in memprof("history --format html", files).stdout


def test_commits_of_one_second_follow_their_parents(memprof, history, tmp_path):
    files = history([1e9, 2e9, 3e9])
    for day in range(3):
        profile = json.loads((tmp_path / f"{day}.json").read_text())
        profile["source"] = {"commit": f"c{day}", "parent": f"c{day - 1}", "date": "2026"}
        memprof.write(f"{day}.json", profile)
    assert "SHRANK" not in memprof("history", files).stdout


def test_noise_is_steady(memprof, history):
    files = history([1e9, 1.01e9, 1e9, 1.005e9])
    assert "STEADY" in memprof("history", files).stdout
    assert len(moves(memprof, files + " --min-change 0.7%")) == 2


def test_what_is_no_history_is_refused(memprof, history, headline):
    assert "two profiles" in memprof.refusal("history", history([1e9]))
    memprof.write("other.json", headline | {"runs": headline["runs"][1:], "recommendations": []})
    assert "same workload or label" in memprof.refusal("history 0.json other.json")
