"""Real measurements, on the CPU."""

import json
import statistics

import pytest
import torch
from checkpoints import save_random
from harness import phase

SHORT = "--device cpu --context 24 --new-tokens 4"


def test_distilgpt2_is_measured(distilgpt2, memprof):
    profile = memprof.profile(
        "--model", distilgpt2, SHORT, "--weights real --dtype fp32,fp16,int8 --repeats 3"
    )
    fp32, fp16, int8 = profile["runs"]
    assert fp32["memory"]["weights_bytes"] == 4 * 81_912_576
    assert fp16["memory"]["kv_cache_bytes"] == 6 * 2 * 768 * 24 * 2
    for run in profile["runs"]:
        assert run["ceilings"]["source"] == "measured"
        for step in run["phases"]:
            time = step["time"]
            assert (time["source"], len(time["samples_ms"])) == ("measured", 3)
            assert time["median_ms"] == statistics.median(time["samples_ms"]) > 0
            assert step["bound"] is not None
    assert 0 < int8["quality"]["kl_divergence"] < 0.05
    assert int8["quality"]["top1_agreement"] > 0.85
    assert "Times: measured" in memprof.report()


def test_a_run_gives_the_same_bytes_alone_as_in_a_sweep(tiny_llama, memprof):
    flags = ["--model", tiny_llama, SHORT, "--repeats 0 --dtype"]
    swept = memprof.runs(*flags, "fp32,bf16,int8,fp16")[-1]
    [alone] = memprof.runs(*flags, "fp16")
    for field in ("peak_bytes", "at_peak", "groups_at_peak"):
        assert swept["memory"][field] == alone["memory"][field]
    assert phase(alone, "decode")["time"] is None


def test_running_out_of_ram_is_a_result(memprof):
    flags = "--model smollm2-135m --device cpu --repeats 0 --kv-cache static --dtype fp32"
    [run] = memprof.runs(flags, "--batch 65536 --context 8k")
    assert run["status"] == "out_of_memory"


def test_fp8_rounds_as_pytorch_does(memprof, tmp_path):
    model = save_random("llama", tmp_path / "model").requires_grad_(False)
    tokens = torch.arange(5, 60)[None]
    (tmp_path / "ids.json").write_text(json.dumps(tokens.tolist()))
    flags = f"--model model {SHORT} --repeats 0 --weights real --tokens ids.json"
    fp8, int8 = memprof.runs(flags, "--dtype fp8,int8")
    assert fp8["memory"]["weights_bytes"] == int8["memory"]["weights_bytes"]

    reference = model(tokens).logits.log_softmax(-1)
    for name, weight in model.named_parameters():
        if name.endswith("proj.weight"):
            scale = weight.abs().amax(1, keepdim=True) / 448
            weight.copy_((weight / scale).to(torch.float8_e4m3fn).float() * scale)
    divergence = (reference.exp() * (reference - model(tokens).logits.log_softmax(-1))).sum(-1)
    assert fp8["quality"]["kl_divergence"] == pytest.approx(divergence.mean().item(), rel=0.03)


def test_quality_is_repeatable_and_ranks_the_dtypes(tiny_llama, memprof):
    flags = ["--model", tiny_llama, SHORT, "--repeats 0 --dtype int8,int4"]
    int8, int4 = (run["quality"] for run in memprof.runs(*flags, "--weights real"))
    assert 0 < 10 * int8["kl_divergence"] < int4["kl_divergence"]
    assert int8["top1_agreement"] > int4["top1_agreement"]
    assert memprof.runs(*flags, "--weights real")[0]["quality"] == int8
    assert "not measured" in memprof.runs(*flags)[0]["unavailable"]["quality"]


@torch.no_grad()
def test_quality_over_given_tokens_matches_a_reference(memprof, tmp_path):
    model = save_random("llama", tmp_path / "model")
    tokens = torch.arange(5, 60)[None]
    (tmp_path / "ids.json").write_text(json.dumps(tokens.tolist()))
    flags = f"--model model {SHORT} --repeats 0 --weights real --dtype int4 --tokens ids.json"
    quality = memprof.runs(flags)[0]["quality"]

    reference = model(tokens).logits.log_softmax(-1)
    for name, weight in model.named_parameters():
        if name.endswith("proj.weight"):
            for group in weight.split(128, dim=1):
                scale = group.gather(1, group.abs().argmax(1, keepdim=True)) / -8
                group.copy_((group / scale).round().clamp(-8, 7) * scale)
    quantized = model(tokens).logits.log_softmax(-1)
    divergence = (reference.exp() * (reference - quantized)).sum(-1).mean()
    agreement = (reference.argmax(-1) == quantized.argmax(-1)).float().mean()
    assert quality["kl_divergence"] == pytest.approx(divergence.item(), rel=0.02)
    assert quality["top1_agreement"] == pytest.approx(agreement.item(), abs=0.04)
    assert (quality["tokens"], quality["token_source"]) == (55, "file")

    for content, cause in [("Once upon", "not a token id"), ("1 211", "from 0 to 210")]:
        (tmp_path / "ids.json").write_text(content)
        assert cause in memprof.refusal("run", flags)
