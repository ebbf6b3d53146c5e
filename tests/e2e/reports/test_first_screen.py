"""What a reader sees before scrolling."""

import json
import re

from harness import ROOT

LINES = 24


def first_screen(text):
    return " ".join(" ".join(text.splitlines()[:LINES]).split())


def test_it_has_the_four_answers(headline, memprof):
    memprof.write("profile.json", headline)
    screen = first_screen(memprof("report profile.json").stdout)
    run, advice = headline["runs"][1], headline["recommendations"][0]
    needed = run["memory"]["peak_allocated_bytes"] + run["memory"]["outside_allocator_bytes"]
    assert "FITS: fp16 at context 512" in screen
    assert f"Needs {needed / 2**30:.2f} GiB in fp16" in screen
    assert f"weights, {run['memory']['weights_bytes'] / needed:.0%} in fp16" in screen
    assert re.search(
        r"Speed [\d.]+ tokens a second in fp16; [\d.]+ in int8 with load_in_8bit", screen
    )
    saved, slower = advice["saves"]["allocated_bytes"] / 2**30, advice["time"]["decode"]
    assert f"INT8 weights: saves {saved:.2f} GiB, decode {slower:.1f}x slower" in screen


def test_details_only_add(headline, memprof):
    memprof.write("profile.json", headline)
    *brief, _, hint = memprof("report profile.json").stdout.splitlines()
    full = memprof("report profile.json --details").stdout
    assert hint.startswith("--details")
    assert [line for line in brief if line not in full.splitlines()] == []
    assert "load_in_8bit" in full


def test_several_cards_open_with_one_table_and_keep_their_own_notes(memprof):
    text = memprof("run --model phi3 --gpu rtx3060,t4 --dtype fp32,fp16 --context 64 --no-advice")
    opening, small, large = text.stdout.split("\n== ")
    assert re.findall(r"(?m)^  (\w+, fp\d+) +(FITS|DOES NOT FIT|TOO CLOSE)", opening) == [
        ("rtx3060, fp32", "DOES NOT FIT"),
        ("rtx3060, fp16", "FITS"),
        ("t4, fp32", "TOO CLOSE"),
        ("t4, fp16", "FITS"),
    ]
    assert "2 OF 4 FIT" in opening
    assert ["is derived" in part for part in (opening, small, large)] == [False, True, False]
    assert text.stdout.count("Assumes") == 1


def test_fit_says_what_its_margin_costs(memprof):
    flags = "fit --model gpt2 --gpu-memory 8GiB --context 1k --runtime server --new-tokens 1"
    found = re.search(r"up to (\d+) users(?s:.*)about (\d+) more users", memprof(flags).stdout)
    [whole] = json.loads(memprof(flags, "--margin 0 --json").stdout)["results"]
    assert abs(int(found[1]) + int(found[2]) - whole["batch"]) <= 1


def test_a_released_profile_gets_the_same_opening(memprof):
    for path in (ROOT / "tests" / "fixtures" / "h200").glob("*.json"):
        assert re.search("FITS?.* (Needs|needs)", first_screen(memprof("report", path).stdout))
