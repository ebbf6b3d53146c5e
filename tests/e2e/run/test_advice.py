"""Every recommendation is what a rerun shows."""

import json

import pytest


def with_flags(base, flags):
    words = base.split()
    merged = dict(zip(words[::2], words[1::2], strict=True)) | dict(
        zip(flags[::2], flags[1::2], strict=True)
    )
    return " ".join(f"{name} {value}" for name, value in merged.items())


def test_a_rerun_saves_exactly_what_the_advice_says(headline, memprof):
    advice = headline["recommendations"]
    assert [one["flags"] for one in advice[:2]] == [["--dtype", "int8"], ["--dtype", "int4"]]
    [before] = [run["memory"] for run in headline["runs"] if run["id"] == "t4/fp16/b1/c512"]
    for one in advice:
        assert one["baseline_run"] == "t4/fp16/b1/c512"
        [run] = memprof.runs(
            with_flags("--model phi3 --gpu t4 --dtype fp16 --context 512", one["flags"])
        )
        saved = {
            f"{k}_bytes": before[f"peak_{k}_bytes"] - run["memory"][f"peak_{k}_bytes"]
            for k in ("allocated", "reserved")
        }
        assert one["saves"] == saved
        assert max(saved.values()) >= 0.01 * before["peak_allocated_bytes"]
        assert (one["time"]["source"], one["quality"], one["smallest_gpu"]) == (
            "estimated",
            None,
            "rtx4060" if "--dtype" in one["flags"] else "rtx3080",
        )
    assert [a["phase"] for a in headline["speed_advice"]] == ["prefill", "decode"]


def test_swollen_reserved_memory_is_put_first(memprof):
    flags = "--model llama-2-7b --gpu a100-80gb --batch 16 --context 768 --new-tokens 512"
    first = memprof.profile(flags, advice=True)["recommendations"][0]
    assert first["flags"] in (["--kv-cache", "static"], ["--allocator", "expandable"])


def test_the_way_out_of_the_math_kernel_is_offered(memprof):
    advice = memprof.profile(
        "--model tinyllama-1.1b --gpu t4 --dtype bf16 --context 2k --batch 4", advice=True
    )["recommendations"]
    assert advice[0]["flags"] == ["--attention", "repeat-kv", "--dtype", "fp16"]


@pytest.mark.parametrize(
    ("base", "lossy"),
    [
        (
            "--model gpt2 --gpu-memory 2GiB --dtype fp16 --context 1024 --batch 16 "
            "--new-tokens 2 --logits all",
            False,
        ),
        (
            "--model phi3 --gpu-memory 6GiB --dtype fp16 --context 512 --batch 2 --new-tokens 2",
            True,
        ),
    ],
)
def test_a_run_that_does_not_fit_leads_with_what_would(base, lossy, memprof):
    advice = memprof.profile(base, advice=True)["recommendations"]
    assert "To make fp16" in memprof.report()
    assert (advice[0]["goal"], advice[0]["lossy"]) == ("fit", lossy)
    leading = [one["flags"] for one in advice if one["goal"] == "fit"]
    assert [flags[0] for flags in leading] == (
        ["--dtype"] if lossy else ["--logits", "--batch", "--context"]
    )
    for flags in leading:
        assert memprof.runs(with_flags(base, flags))[0]["status"] == "ok"


def test_a_profile_without_a_workload_gets_estimates(headline, memprof):
    run = headline["runs"][1] | {"workload": None}
    run["memory"] = run["memory"] | {"weight_bits": 16}
    memprof.write(
        "profile.json", headline | {"producer": "library", "runs": [run], "recommendations": []}
    )
    first = json.loads(memprof("report profile.json --json").stdout)["recommendations"][0]
    assert (first["rerun"], first["saves"]["allocated_bytes"]) == (
        False,
        run["memory"]["weights_bytes"] // 2,
    )
    assert "ESTIMATED" in memprof.report()


def test_more_gpus_are_offered_when_nothing_else_fits(memprof):
    base = "--model llama-3.1-8b --gpu-memory 5GiB --dtype fp16 --context 64 --new-tokens 1"
    first = memprof.profile(base, advice=True)["recommendations"][0]
    assert (first["flags"], first["fits"], first["lossy"]) == (["--tp", "4"], True, False)
