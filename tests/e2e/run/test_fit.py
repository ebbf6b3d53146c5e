"""`memprof fit` gives a value that runs, whose next step does not."""

import json

import pytest


@pytest.mark.parametrize(
    ("flags", "given", "axis", "step"),
    [
        (
            "--model tinyllama-1.1b --gpu t4 --dtype int8 --attention repeat-kv",
            "--batch 128",
            "context",
            256,
        ),
        ("--model phi3 --gpu l4 --dtype fp16", "--context 1k", "batch", 1),
        (
            "--model gpt2 --gpu t4 --dtype fp16 --runtime server --new-tokens 2",
            "--context 64",
            "batch",
            1,
        ),
    ],
)
def test_the_answer_is_confirmed(flags, given, axis, step, memprof):
    [result] = json.loads(memprof("fit", flags, given, "--json").stdout)["results"]
    assert result["confirmed"]
    assert result["runs"] <= 12
    value = result[axis]
    runs = memprof.runs(
        flags, given, f"--{axis} {value},{value + step} --gpu-memory {result['capacity_bytes']}B"
    )
    assert [run["status"] for run in runs] == ["ok", "out_of_memory"]
    assert result["headroom_bytes"] > runs[0]["memory"]["headroom_bytes"]


def test_the_limits_at_both_ends(memprof):
    flags = "fit --model phi3 --gpu-memory 7GiB --dtype fp16,int4"
    none, whole = json.loads(memprof(flags, "--json").stdout)["results"]
    assert (none["context"], none["headroom_bytes"], none["runs"]) == (None, None, 1)
    assert (whole["context"], whole["too_large"], whole["confirmed"]) == (4096, None, True)
    text = memprof(flags).stdout
    assert "none" in text
    assert "model's limit" in text


def test_without_a_gpu_it_covers_the_usual_cards(memprof):
    rows = memprof("fit --model gpt2 --new-tokens 1 --format csv").stdout.splitlines()
    cards = json.loads(memprof("list gpus --json").stdout)["gpus"]
    assert len(rows) == 1 + 3 * sum(card["usual"] for card in cards)


def test_several_gpus_answer_in_users(memprof):
    flags = (
        "fit --model llama-3.1-70b --gpu h100 --tp 1,2 --context 1k --new-tokens 1 --runtime server"
    )
    one, two = json.loads(memprof(flags, "--json").stdout)["results"]
    assert (one["batch"], two["tp"], two["cache_tokens"]) == (None, 2, 1024 * two["batch"])
    assert "concurrent users" in memprof(flags.replace("1,2", "1")).stdout
