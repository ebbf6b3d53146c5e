"""`--runtime vllm`: its rules against vLLM's logs, and what it says of a failed start."""

import json
import re
import sys

import pytest
from harness import DATA, GIB
from vllm_rows import HEADS_ON_A_T4, STARTS, config_of, flags_of, rows_of_0_19

needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="the public test data is absent")
LLAMA = "--model llama-3.1-8b --runtime vllm"


def users_of(run):
    return run["memory"]["kv_pool_tokens"] / run["workload"]["context"]


def fit(memprof, *flags):
    return json.loads(memprof("fit", *flags, "--json").stdout)["results"]


@needs_data
def test_0_19_has_the_pools_that_real_cards_logged(memprof):
    errors = []
    for row in rows_of_0_19():
        if "Llama-4" in row["model"]:
            continue
        memprof.write("config.json", config_of(row))
        dtype = {"fp8": "fp8", "": row["dtype"]}.get(row["quantization"], "auto")
        gpu = "h100" if "H100" in row["gpu"] else "a100-80gb"
        flags = f"--runtime vllm@0.19 --gpu {gpu} --dtype {dtype} --tp {row['tp']}"
        [run] = memprof.runs("--model config.json", flags, *flags_of(row, "kv_cache_dtype"))
        pool, logged = run["memory"]["kv_pool_bytes"] / GIB, float(row["available_kv_gib"])
        assert pool == pytest.approx(logged, abs=0.35), row["model"]
        errors.append(abs(pool / logged - 1))
        if row["max_concurrency"]:
            assert users_of(run) == pytest.approx(float(row["max_concurrency"]), rel=0.03)
        assert run["status"] == "ok"
        if row["outcome"].startswith("oom") or float(row["gpu_memory_utilization"]) <= 0.9:
            warned = run["verdict"] == "too_close"
            assert warned == row["outcome"].startswith("oom"), row["model"]
    print(f"{len(errors)} rows, mean error {sum(errors) / len(errors):.2%}, most {max(errors):.2%}")
    assert len(errors) > 30
    assert sum(errors) / len(errors) < 0.01


@needs_data
@pytest.mark.parametrize("start", STARTS, ids=lambda start: start["name"])
def test_the_rules_have_the_pool_of_the_real_engine(memprof, start):
    [run] = memprof.runs("--model", DATA / "configs" / start["config"], start["flags"])
    assert run["memory"]["kv_pool_bytes"] / GIB == pytest.approx(
        start["pool_gib"], rel=0.01, abs=0.15
    )
    assert users_of(run) == pytest.approx(start["users"], rel=0.015)


@pytest.mark.parametrize(
    ("flags", "flag"),
    [
        ("--runtime vllm --gpu l4", "--max-model-len"),
        ("--runtime vllm@0.19 --gpu h100 --gpu-memory-utilization 1", "--gpu-memory-utilization"),
        ("--runtime vllm@0.19 --gpu h100 --gpu-memory-utilization .2", "--gpu-memory-utilization"),
    ],
)
def test_a_server_that_would_not_start_does_with_the_value_that_is_named(memprof, flags, flag):
    [run] = memprof.runs("--model llama-3.1-8b", flags)
    assert run["status"] == "out_of_memory"
    assert "would not start" in memprof.report()
    value = re.search(f"{flag} to ([0-9.]*[0-9])", run["error"])[1]
    others = re.sub(f"{flag} \\S+", "", flags)
    assert memprof.runs("--model llama-3.1-8b", others, flag, value)[0]["status"] == "ok"


@needs_data
@pytest.mark.parametrize(
    ("model", "gpu", "part"),
    [
        ("Qwen--Qwen3-30B-A3B", "b200", "experts on this card"),
        ("google--gemma-3-4b-it", "l4", "this model's trial image"),
        ("Qwen--Qwen3-30B-A3B", "h100", None),
    ],
)
def test_rules_that_no_real_start_confirms_are_warned_of(memprof, model, gpu, part):
    config = DATA / "configs" / f"{model}.json"
    [run] = memprof.runs("--model", config, f"--runtime vllm --gpu {gpu} --context 8k")
    assert any(f"The rules for {part or ''}" in text for text in run["warnings"]) == bool(part)


def test_a_batch_fits_as_far_as_the_pool_and_the_scheduler_take_it(memprof):
    [found] = fit(memprof, LLAMA, "--gpu l40s --context 8k")
    users = found["batch"]
    assert users == found["cache_tokens"] // 8192
    assert found["kv_pool_bytes"] == found["cache_tokens"] * 32 * 8 * 128 * 2 * 2
    held, full = memprof.runs(LLAMA, f"--gpu l40s --context 8k --batch {users},{users + 1}")
    assert (held["status"], full["status"]) == ("ok", "out_of_memory")
    assert f"holds only {users} users" in full["error"]
    assert held["phases"][1]["time"]["source"] == "estimated"
    [few] = fit(memprof, LLAMA, "--gpu l40s --context 8k --max-num-seqs 4")
    assert few["batch"] == 4
    assert "--max-num-seqs" in few["warnings"][0]


def test_the_longest_context_fits_and_the_next_does_not(memprof):
    small, found = fit(memprof, LLAMA, "--gpu t4,l4 --batch 2")
    assert small["context"] is None
    assert "leave no KV cache" in small["refusal"]
    runs = memprof.runs(
        LLAMA, f"--gpu l4 --batch 2 --context {found['context']},{found['too_large']}"
    )
    assert [run["status"] for run in runs] == ["ok", "out_of_memory"]


def test_a_card_without_bf16_gets_fp16_or_fp32_where_that_overflows(memprof):
    [run] = memprof.runs("--model llama-3.2-1b --runtime vllm --gpu t4 --context 2k")
    assert run["status"] == "ok"
    assert "in FP16" in memprof.report()
    gemma = {"model_type": "gemma2", "torch_dtype": "bfloat16", "num_hidden_layers": 8}
    memprof.write("config.json", gemma | {"head_dim": 128})
    narrow, wide = memprof.runs("--model config.json --runtime vllm --gpu l4,t4")
    assert wide["verdict"] == "fits"
    assert wide["memory"]["weights_bytes"] == pytest.approx(
        2 * narrow["memory"]["weights_bytes"], rel=0.01
    )
    assert "in FP32" in memprof.report()


@pytest.mark.parametrize(("config", "starts"), HEADS_ON_A_T4.values(), ids=HEADS_ON_A_T4)
def test_wide_heads_outgrow_the_shared_memory_of_a_t4(config, starts, memprof):
    memprof.write("config.json", config)
    later, turing = memprof.runs("--model config.json --runtime vllm --gpu l4,t4 --context 2k")
    assert later["verdict"] == "fits"
    assert turing["verdict"] == ("fits" if starts else "does_not_fit")
    assert starts or "shared memory" in turing["error"]


@pytest.mark.parametrize("version", ["0.24", "0.36"])
@pytest.mark.parametrize(("model", "share"), [("hybrid-27b", "0.92"), ("hybrid-27b-fp8", "0.95")])
def test_a_hybrid_model_starts_only_with_a_block_for_each_sequence(model, share, version, memprof):
    if not (folder := DATA.parent / "cases" / "engines" / model).is_dir():
        pytest.skip("the public test data is absent")
    flags = "--model", folder, f"--runtime vllm@{version} --gpu h100 --max-model-len 40960"
    flags += ("--gpu-memory-utilization", share)
    [run] = memprof.runs(*flags)
    assert run["verdict"] == "does_not_fit"
    sequences = re.search(r"its 1024 sequences .* --max-num-seqs to (\d+)", run["error"])[1]
    # The blocks that the real servers had.
    blocks = {"hybrid-27b": 345, "hybrid-27b-fp8": 856}[model]
    assert int(sequences) <= blocks
    if version == "0.24":
        assert int(re.search(r"the pool has (\d+)", run["error"])[1]) == pytest.approx(blocks, 0.03)
    assert memprof.runs(*flags, "--max-num-seqs", sequences)[0]["status"] == "ok"


def quantised(memprof, **settings):
    """The flags for Qwen2.5-7B in that format."""
    config = json.loads((DATA / "configs" / "Qwen--Qwen2.5-7B-Instruct.json").read_text())
    memprof.write("config.json", config | {"quantization_config": settings})
    return "--model config.json --runtime vllm --max-model-len 4096"


def awq_on_a_t4(memprof):
    model = quantised(memprof, quant_method="awq", bits=4, group_size=128)
    flags = "--gpu t4 --dtype half --gpu-memory-utilization 0.85 --enforce-eager"
    return memprof.runs(model, flags)[0]


@needs_data
def test_dtype_never_undoes_a_format(memprof):
    run = awq_on_a_t4(memprof)
    assert run["verdict"] == "fits"
    assert run["memory"]["weights_bytes"] / GIB == pytest.approx(5.29, rel=0.025)


@needs_data
def test_the_pool_of_that_real_t4(memprof):
    assert awq_on_a_t4(memprof)["memory"]["kv_pool_bytes"] / GIB == pytest.approx(5.73, abs=0.35)


@needs_data
@pytest.mark.parametrize(
    ("settings", "gpu", "cause"),
    [
        ({"quant_method": "bitsandbytes", "load_in_4bit": True}, "h100", "does not load"),
        ({"quant_method": "modelopt", "quant_algo": "FP8"}, "t4", "compute capability"),
    ],
)
def test_a_format_that_vllm_refuses_does_not_start(settings, gpu, cause, memprof):
    [run] = memprof.runs(quantised(memprof, **settings), "--gpu", gpu)
    assert run["verdict"] == "does_not_fit"
    assert cause in run["error"]


@needs_data
@pytest.mark.parametrize(
    ("model", "without", "with_one"),
    [
        ("Qwen--Qwen2.5-3B", "t4", "a100-80gb"),
        ("openai--gpt-oss-20b", "a100-80gb", "h100"),
        ("deepseek-ai--DeepSeek-V2-Lite", "a100-80gb", "h100"),
    ],
)
def test_an_fp8_cache_that_vllm_lacks_is_neither_accepted_nor_advised(
    model, without, with_one, memprof
):
    flags = "--model", DATA / "configs" / f"{model}.json", "--runtime vllm --context 32k --gpu"
    refused, started = memprof.runs(*flags, f"{without},{with_one} --kv-dtype fp8")
    assert "no FP8 KV cache" in refused["error"]
    assert started["verdict"] == "fits"
    assert "--kv-dtype" not in memprof.runs(*flags, without, "--batch 250")[0]["error"]
    assert "--kv-dtype" not in memprof("fit", *flags, without).stdout


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--runtime vllm@newest", "has no version"),
        ("--runtime vllm --pp 13", "--pp"),
        ("--runtime vllm --ep", "this model has none"),
        ("--runtime vllm --device cpu", "does not take --device"),
        ("--runtime vllm --kv-dtype int8", "it takes fp8"),
        ("--runtime vllm --max-num-seqs 0", "must be from 1"),
        ("--max-num-seqs 8", "is for --runtime vllm"),
    ],
)
def test_what_vllm_has_no_setting_for_is_refused(memprof, flags, cause):
    assert cause in memprof.refusal("run --model gpt2", flags)


@pytest.mark.parametrize(("asked", "rules"), [("0.21.1", "0.20"), ("1.0", "0.36"), ("0.9", "0.19")])
def test_any_version_is_accepted_and_its_rules_are_named(memprof, asked, rules):
    [run] = memprof.runs(f"--model llama-3.1-8b --runtime vllm@{asked} --gpu h100 --context 4k")
    assert run["workload"]["runtime_version"] == asked
    assert f"The rules of vLLM {rules} stand for vLLM {asked}" in memprof.report()


@pytest.mark.parametrize(
    ("version", "verdict"), [("0.11.2", "does_not_fit"), ("0.17", "fits")], ids=str
)
def test_a_version_from_before_a_family_does_not_start(memprof, version, verdict):
    [run] = memprof.runs(f"--model qwen3.5-0.8b --runtime vllm@{version} --gpu h100 --context 4k")
    assert run["verdict"] == verdict


def test_a_python_without_vllm_is_named(memprof):
    message = memprof.refusal("run", LLAMA, "--gpu h100 --engine installed")
    assert f"{sys.executable} has no vLLM" in message


def test_the_weights_limit_one_short_request_however_large_the_pool(memprof):
    memprof("run", LLAMA, "--gpu h100 --context 512")
    assert "Reading the weights" in memprof.report()
    memprof("run", LLAMA, "--gpu h100 --context 8k --batch 40")
    assert "Reading the KV cache" in memprof.report()


def test_sixteen_cards_are_two_machines_and_are_not_timed_over_nvlink(memprof):
    flags = "--model llama-3.1-70b --runtime vllm --gpu h100 --context 512 --tp"
    [one], [two] = memprof.runs(flags, "8"), memprof.runs(flags, "16")
    assert "on 16 GPUs in 2 machines" in memprof.report()
    assert (one["time_basis"]["link"], "network" in two["time_basis"]["link"]) == ("NVLink", True)


def test_a_sweep_resumes(memprof):
    first = memprof.runs(LLAMA, "--gpu h100 --context 4k")
    assert memprof.runs(LLAMA, "--gpu h100 --context 4k,8k --resume")[0] == first[0]
