"""TOO CLOSE TO CALL: for a margin inside our measured error, and for no other."""

import csv
import sys
from pathlib import Path

import pytest
from harness import DATA, MIB

SMALL = "--model gpt2 --gpu t4 --context 1k --new-tokens 1 --allocator expandable"


def verdict_on(memprof, *flags):
    [run] = memprof.runs(*flags)
    return run["verdict"]


def test_the_verdict_turns_through_too_close_as_the_card_shrinks(memprof):
    [run] = memprof.runs(SMALL)
    needed = run["device"]["capacity_bytes"] - run["memory"]["headroom_bytes"]
    verdicts = {
        spare: verdict_on(memprof, SMALL, f"--gpu-memory {needed + spare * MIB}")
        for spare in (400, -200, -20, 5)
    }
    assert verdicts == {400: "fits", -200: "does_not_fit", -20: "too_close", 5: "too_close"}
    assert "TOO CLOSE TO CALL" in memprof.report()
    assert "would settle it" in memprof.report()
    [row] = csv.DictReader(memprof("report profile.json --format csv").stdout.splitlines())
    assert row["verdict"] == "too_close"


@pytest.mark.parametrize(("live_gib", "verdict"), [(13, "too_close"), (8, "fits")])
def test_a_cache_that_fills_the_card_is_too_close_if_little_is_spare(live_gib, verdict, memprof):
    """As a QLoRA run with 10% spare that a real T4 could not hold."""
    allocate = "torch.empty({} << 20, dtype=torch.uint8, device='cuda')\n".format
    # The second request is too large for the block that the first has left in the cache.
    code = "import torch\n" + allocate(14700 - live_gib * 1024) + allocate(live_gib * 1024)
    memprof("exec --gpu t4 --", Path(sys.executable), "-c", Path(code))
    assert memprof.saved()["runs"][0]["verdict"] == verdict


@pytest.mark.skipif(not DATA.is_dir(), reason="the public test data is absent")
def test_it_is_rare(memprof):
    verdicts = [
        run["verdict"]
        for model in ("Qwen--Qwen3-8B", "Qwen--Qwen3-14B", "mistralai--Mistral-7B-v0.1")
        for run in memprof.runs(
            "--model",
            DATA / "configs" / f"{model}.json",
            "--runtime vllm --gpu l4,rtx4090,l40s,a100-80gb,h100",
            "--context 2k,8k,28k,32k --batch 1,8",
        )
    ]
    assert 0 < verdicts.count("too_close") < len(verdicts) / 10
