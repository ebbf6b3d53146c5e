"""`memprof run` on the virtual GPU: its figures, its options and its report."""

import json
import os
import subprocess
import sys

import pytest
from harness import BUILD, GIB, MEMPROF, MIB, check_profile, phase

PHI3 = "--model phi3 --gpu t4"


def memory_of(memprof, *arguments):
    [run] = memprof.runs(*arguments)
    assert run["status"] == "ok"
    return run["memory"]


def test_the_headline_command(memprof):
    result = memprof("run --model phi3 --dtype fp16,int8", env={"CUDA_VISIBLE_DEVICES": ""})
    profile = memprof.saved()
    runs = {(r["workload"]["dtype"], r["workload"]["context"]): r for r in profile["runs"]}
    assert len(runs) == 12
    assert profile["model"]["parameters"] == 3_821_079_552
    assert runs["fp16", 1024]["memory"]["weights_bytes"] == 7_642_159_104
    assert runs["int8", 1024]["memory"]["weights_bytes"] == pytest.approx(4.024e9, rel=0.001)
    assert runs["fp16", 1024]["memory"]["kv_cache_bytes"] == 402_653_184
    assert runs["fp16", 4096]["memory"]["kv_cache_bytes"] == 2047 * 393_216
    longest = runs["fp16", 4096]
    assert [p["bound"] for p in longest["phases"]] == ["compute", "memory"]
    assert {p["time"]["source"] for p in longest["phases"]} == {"estimated"}
    temporaries = [g for g in longest["memory"]["groups_at_peak"] if g["category"] == "activations"]
    assert temporaries[0]["module"] == "layers.*.mlp"

    assert result.stdout == memprof("report profile.json").stdout
    assert max(map(len, result.stdout.splitlines())) <= 80
    assert "\x1b" not in result.stdout + result.stderr
    assert "[12/12]" in result.stderr
    report = memprof.report()
    for text in ["VIRTUAL Tesla T4", "No usable GPU", "FITS: fp16", "384 KiB a token", "caps it"]:
        assert text in report
    assert "7.64" in memprof("report profile.json --si").stdout


def test_phi3_reproduces_a_real_t4(memprof):
    memory = memory_of(memprof, PHI3, "--dtype fp16 --context 512 --new-tokens 500")
    assert memory["peak_allocated_bytes"] == pytest.approx(7.857e9, rel=0.002)


@pytest.mark.parametrize("options", ["", "--allocator expandable --runtime server"])
def test_a_run_gives_the_same_bytes_alone_as_in_a_sweep(options, memprof):
    flags = f"{PHI3} --new-tokens 4 {options}"
    sweep = memprof.runs(flags, "--dtype fp32,fp16,int8 --context 600,3k --batch 16,2")
    assert {run["status"] for run in sweep} == {"ok", "out_of_memory"}
    assert sweep[-1]["memory"] == memory_of(memprof, flags, "--dtype int8 --context 3k --batch 2")


def test_out_of_memory_says_where_and_by_how_much(memprof):
    flags = f"{PHI3} --dtype fp32,fp16 --context 512,4k --batch 8 --new-tokens 2"
    runs = memprof.runs(flags)
    assert [r.get("out_of_memory", {}).get("phase") for r in runs] == [
        "prefill",
        "prefill",
        None,
        "prefill",
    ]
    failed = runs[-1]
    assert failed["out_of_memory"]["request_bytes"] > MIB
    assert failed["out_of_memory"]["cause"] == "demand"
    assert phase(failed, "decode")["time"] is None
    short = -failed["memory"]["headroom_bytes"]
    assert (
        f"DOES NOT FIT: fp16 at batch 8, context 4k, by at least {short / GIB:.2f} GiB"
        in memprof.report()
    )
    assert "It fits at batch 8, context 512" in memprof.report()

    roomy = memprof.runs(flags, "--gpu-memory 100GiB")[-1]
    assert roomy["memory"]["at_peak"] == failed["memory"]["at_peak"]
    assert (
        roomy["memory"]["headroom_bytes"] == 100 * GIB - failed["device"]["capacity_bytes"] - short
    )


def test_fragmentation_is_told_from_demand(memprof):
    flags = f"{PHI3} --dtype fp16 --context 4k --new-tokens 2"
    memory = memory_of(memprof, flags)
    just_enough = memory["peak_allocated_bytes"] + memory["outside_allocator_bytes"] + MIB
    [run] = memprof.runs(flags, f"--gpu-memory {just_enough}B")
    assert run["out_of_memory"]["cause"] == "fragmentation"
    assert "through fragmentation" in memprof.report()


def test_a_model_that_fits_only_as_int8_loads(memprof):
    fp16, int8 = memprof.runs("--model llama-3.1-8b --gpu t4 --dtype fp16,int8 --context 128")
    assert fp16["out_of_memory"]["phase"] == "load"
    assert int8["status"] == "ok"


def test_the_math_kernel_is_recorded_warned_about_and_avoidable(memprof):
    flags = "--model qwen2.5-0.5b --context 4k --new-tokens 1"
    t4, a100 = memprof.runs(flags, "--gpu t4,a100-40gb --dtype fp16")
    assert phase(t4, "prefill")["attention_kernels"] == ["math"]
    assert phase(a100, "prefill")["attention_kernels"] == ["flash"]
    assert memprof.report().count("WARNING: Attention fell back") == 1
    for cure in ["--attention repeat-kv", "--runtime server"]:
        assert cure in t4["warnings"][0]
        [run] = memprof.runs(flags, "--gpu t4 --dtype fp16", cure)
        assert [p["attention_kernels"] for p in run["phases"]] == [["efficient"]] * 2
        assert run["memory"]["activations_bytes"] < t4["memory"]["activations_bytes"] / 5
    assert "--dtype fp16" in memprof.runs(flags, "--gpu t4 --dtype bf16")[0]["warnings"][0]


def test_each_option_has_its_effect(memprof):
    flags = "--model llama-2-7b --gpu a100-80gb --dtype fp16 --batch 4 --context 2k --new-tokens 8"
    base = memory_of(memprof, flags)
    assert (
        memory_of(memprof, flags, "--kv-dtype int8")["kv_cache_bytes"]
        == base["kv_cache_bytes"] * 130 // 256
    )
    assert (
        memory_of(memprof, flags, "--kv-cache static")["kv_cache_bytes"] == base["kv_cache_bytes"]
    )
    assert (
        memory_of(memprof, flags, "--prefill-chunk 512")["activations_bytes"]
        < base["activations_bytes"] / 4
    )
    assert memory_of(memprof, flags, "--attention eager")["activations_bytes"] > 4 * GIB
    assert (
        memory_of(memprof, flags, "--allocator expandable")["peak_reserved_bytes"]
        < base["peak_reserved_bytes"]
    )
    logits = memory_of(memprof, "--model gpt2 --gpu t4 --context 1k --logits all")
    assert logits["activations_bytes"] > 992 * 50257 * 4


def test_quantised_scratch_is_bounded(memprof):
    fp16, int8, int4 = memprof.runs(
        "--model llama-3.1-70b --gpu b200 --dtype fp16,int8,int4 --context 256 --new-tokens 1"
    )
    for run in (int8, int4):
        assert run["memory"]["activations_bytes"] <= fp16["memory"]["activations_bytes"] + 32 * MIB
    assert int4["memory"]["weights_bytes"] < 0.56 * int8["memory"]["weights_bytes"]


def test_every_catalogue_gpu_runs(memprof):
    cards = json.loads(memprof("list gpus --json").stdout)["gpus"]
    keys = [gpu["key"] for gpu in cards if gpu["compute_capability"] >= 75]
    runs = memprof.runs(
        "--model qwen3-0.6b --dtype fp16,int4 --context 256 --new-tokens 1 --gpu", ",".join(keys)
    )
    assert [(r["device"]["gpu"], r["status"]) for r in runs[::2]] == [(key, "ok") for key in keys]


def test_experts_say_that_routing_is_unseen(memprof):
    [run] = memprof.runs(
        "--model mixtral-8x7b --gpu h100 --dtype int8 --context 256 --new-tokens 2"
    )
    assert "spread evenly" in run["warnings"][0]


def test_generate_copies_each_tokens_experts_and_a_server_does_not(memprof):
    flags = "--model mixtral-8x7b --gpu b200 --batch 8 --context 16 --new-tokens 1"
    one_expert = 3 * 4096 * 14336 * 2
    assert memory_of(memprof, flags, "--runtime transformers@5.9")[
        "activations_bytes"
    ] == pytest.approx(8 * 2 * one_expert, rel=0.01)
    # Experts this large are not worth copying, by 5.27's estimate.
    assert memory_of(memprof, flags)["activations_bytes"] < one_expert
    assert memory_of(memprof, flags, "--runtime server")["activations_bytes"] < one_expert


def test_a_70b_model_needs_under_a_gib_of_host_memory(tmp_path):
    measure = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=-3);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    command = [MEMPROF, "run", "--model", "llama-3.1-70b", "--gpu", "b200", "--context", "8k"]
    peak_kib = int(subprocess.check_output([sys.executable, "-c", measure, *command], cwd=tmp_path))
    assert 100 * MIB < peak_kib * 1024 < GIB


def test_allocator_variables_do_not_change_the_bytes(memprof):
    flags = "--model gpt2 --gpu t4 --context 256"
    plain = memory_of(memprof, flags)
    profile = memprof.profile(flags, env={"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"})
    assert profile["runs"][0]["memory"] == plain
    assert "PYTORCH_CUDA_ALLOC_CONF is set, and is ignored" in memprof.report()


def test_the_job_runs_from_the_core_library():
    profile = check_profile(
        json.loads(subprocess.check_output([BUILD / "tests" / "job_from_core"]))
    )
    assert profile["runs"][0]["memory"]["kv_cache_bytes"] == 402_653_184


def test_a_models_name_stays_text(memprof, tmp_path):
    folder = tmp_path / os.fsdecode(b"a\x1b[2Jb\xff")
    folder.mkdir()
    (folder / "config.json").write_text('{"model_type": "gpt2"}')
    result = memprof("run --gpu t4 --context 64 --model", folder)
    assert result.stdout.startswith("a\\x1b[2Jb")
    assert "\x1b" not in result.stdout + result.stderr + (tmp_path / "profile.json").read_text()


def test_lists(memprof):
    models = json.loads(memprof("list models --json").stdout)["models"]
    assert {"smollm2-135m", "phi3", "llama-3.1-70b"} <= {model["key"] for model in models}
    for what in ("models", "gpus"):
        assert max(map(len, memprof("list", what).stdout.splitlines())) <= 80
