"""Verdicts that depend on the runtime's version, and what each says that it assumes."""

import json
import re

import pytest
from harness import GIB, ROOT, phase


@pytest.mark.parametrize(
    ("flags", "verdict", "figure", "now", "released"),
    [
        (
            "gemma-2-2b --gpu l4 --dtype fp16 --batch 4 --context 8k --new-tokens 2",
            "DOES NOT FIT",
            "peak_bytes",
            26,
            10.45,
        ),
        (
            "deepseek-v2-lite --gpu a100-40gb --context 32k --new-tokens 2",
            "FITS",
            "kv_cache_bytes",
            0.95,
            8.44,
        ),
    ],
)
def test_each_version_has_its_own_verdict(flags, verdict, figure, now, released, memprof):
    for runtime, expected in (("transformers", now), ("transformers@5.9", released)):
        result = memprof("run --no-advice --model", flags, "--runtime", runtime)
        assert memprof.saved()["runs"][0]["memory"][figure] / GIB == pytest.approx(
            expected, rel=0.02
        )
        line = re.search(
            r"(FITS|DOES NOT FIT): .*? in Transformers (\S+)", " ".join(result.stdout.split())
        )
        assert (line[1] == verdict) == (runtime == "transformers")
        assert line[2] == (runtime.partition("@")[2] or "5.27")


def test_a_released_baseline_pairs_with_a_new_run(memprof):
    released = ROOT / "tests" / "fixtures" / "profile-v1-run.json"
    memprof.profile(
        "--model gpt2 --gpu-memory 1GiB --dtype fp16 --batch 4 --context 1k",
        "--new-tokens 2 --logits all",
    )
    result = json.loads(memprof("compare", released, "profile.json --json", status=None).stdout)
    assert result["runs"][0]["totals"]
    assert any("transformers 5.9 in the baseline, 5.27 now" in note for note in result["notes"])


def test_a_servers_memory_does_not_grow_with_its_past(memprof):
    short, long = memprof.runs(
        "--model llama-3.2-1b --gpu h200 --runtime server --context 32k,128k --new-tokens 2"
    )
    assert long["memory"]["activations_bytes"] == pytest.approx(
        short["memory"]["activations_bytes"], rel=0.02
    )
    assert long["memory"]["peak_reserved_bytes"] < 1.1 * long["memory"]["peak_allocated_bytes"]


def test_a_batchs_first_token_is_told_from_one_prompts(memprof):
    [run] = memprof.runs(
        "--model gpt2 --gpu t4 --runtime server --batch 50 --context 1k --new-tokens 2"
    )
    whole = phase(run, "prefill")["time"]["median_ms"]
    report = memprof.report()
    assert f"first token, all 50 prompts {whole:.0f} ms" in report
    assert f"one prompt's share {whole / 50:.1f} ms" in report


@pytest.mark.parametrize(("gpu", "speedup"), [("h100", 2), ("a100-80gb", 1)])
def test_an_fp8_checkpoints_floor_is_at_the_fp8_rate(gpu, speedup, memprof, tmp_path):
    config = {
        "model_type": "llama",
        "num_hidden_layers": 1,
        "quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]},
    }
    (tmp_path / "fp8.json").write_text(json.dumps(config))
    stored, wide = memprof.runs("--model fp8.json --dtype stored,bf16 --context 40 --gpu", gpu)
    assert stored["ceilings"]["flops_per_s"] == speedup * wide["ceilings"]["flops_per_s"]


@pytest.mark.parametrize(("gpu", "name"), [("", "Tesla T4"), ("--gpu rtx3090", "RTX 3090")])
def test_a_resized_card_says_whose_speed_it_has(gpu, name, memprof):
    for command in ("run --no-advice", "fit"):
        text = memprof(
            command, "--model gpt2 --context 1k --new-tokens 1 --gpu-memory 2GiB", gpu
        ).stdout
        assert f"{name}, with only its memory changed" in " ".join(text.split())


def test_a_checkpoint_that_transformers_expands_is_sized_in_floats(memprof, data):
    model = "--model", data / "configs" / "Qwen--Qwen3-32B-FP8.json"
    expanded, kept = memprof.runs(*model, "--gpu a100-40gb,l40s --context 2k --new-tokens 1")
    assert (expanded["verdict"], kept["verdict"]) == ("does_not_fit", "fits")
    assert expanded["memory"]["headroom_bytes"] / GIB == pytest.approx(-22.94, abs=0.02)
    assert "expands" in memprof.report()


def test_only_transformers_expands_compressed_tensors(memprof, data):
    model = "--model", data / "configs" / "ibm-granite--granite-3.3-8b-instruct-FP8.json"
    flags = "--gpu h100 --context 64 --new-tokens 1"
    stored, wide = memprof.runs(*model, flags, "--dtype stored,bf16")
    [served] = memprof.runs(*model, flags, "--runtime server")
    assert stored["memory"]["weights_bytes"] == wide["memory"]["weights_bytes"]
    assert served["memory"]["weights_bytes"] < 0.6 * wide["memory"]["weights_bytes"]


def test_several_gpus_pay_for_their_communication(memprof):
    flags = "--model llama-3.2-1b --gpu h100 --context 64 --new-tokens 1 --tp"
    one, two = (memprof.runs(flags, tp)[0]["memory"]["outside_allocator_bytes"] for tp in "12")
    assert (two - one) / GIB == pytest.approx(1.4, abs=0.1)


@pytest.mark.parametrize(
    ("model", "gpu", "measured"),
    [
        # By bitsandbytes' own benchmarks, and by HANKSOONG/qwen-quantization-benchmark.
        ("Qwen--Qwen2.5-3B", "t4", [25.7, 5.98, 16.5]),
        ("Qwen--Qwen2.5-7B", "rtx-a6000", [39.7, 10.3, 23.0]),
    ],
)
def test_quantised_speed_is_what_transformers_users_measured(model, gpu, measured, memprof, data):
    config = data / "configs" / f"{model}.json"
    runs = memprof.runs("--model", config, f"--gpu {gpu} --dtype fp16,int8,int4 --context 256")
    decodes = [phase(run, "decode") for run in runs]
    for decode, tokens_a_second in zip(decodes, measured, strict=True):
        milliseconds = 1e3 * decode["tokens"] / tokens_a_second
        assert decode["time"]["low_ms"] < milliseconds < decode["time"]["high_ms"]
    assert decodes[1]["weight_only_time"]["median_ms"] < decodes[1]["time"]["median_ms"] / 2
    assert "with load_in_8bit=True" in memprof.report()


def test_fp16_is_never_advised_as_giving_the_same_output(memprof):
    flags = "--gpu l4 --dtype fp32 --context 64 --new-tokens 1"
    for model, overflows in (("gpt2", False), ("gemma-2-2b", True)):
        advice = memprof.profile("--model", model, flags, advice=True)["recommendations"]
        [fp16] = [one for one in advice if " ".join(one["flags"]) == "--dtype fp16"]
        assert fp16["lossy"]
        assert ("overflows" in fp16["action"]) == overflows
