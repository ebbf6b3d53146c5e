"""vLLM's pipeline, data and expert parallelism, and what it loads beside its model."""

import json

import pytest
from harness import GIB

MOE = "--model qwen3-30b-a3b --runtime vllm --gpu h100 --context 8k"
# In BF16: 48 layers of 128 experts, each with three matrices.
EXPERT_BYTES = 48 * 128 * 3 * 2048 * 768 * 2
LLAMA = "vllm serve meta-llama/Llama-3.1-8B --max-model-len 8192"


def memory_of(memprof, *flags):
    return memprof.runs(*flags)[0]["memory"]


def checked(memprof, command):
    memprof("check --gpu h100 -o profile.json --", command)
    return memprof.saved()["runs"][0]["memory"]


@pytest.mark.parametrize("layout", ["--dp 4", "--dp 4 --ep"])
def test_replicas_share_the_experts_and_each_has_the_rest(memprof, layout):
    alone, spread = memory_of(memprof, MOE), memory_of(memprof, MOE, layout)
    saved = alone["weights_bytes"] - spread["weights_bytes"]
    assert saved == pytest.approx(EXPERT_BYTES * 3 / 4, rel=0.001)
    assert spread["pool_users"] == 4 * (spread["kv_pool_tokens"] // 8192)
    assert "on 4 GPUs (DP 4" in memprof.report()


def test_the_batch_is_that_of_all_replicas(memprof):
    users = memory_of(memprof, MOE, "--dp 2 --ep")["pool_users"]
    runs = [memprof.runs(MOE, f"--dp 2 --ep --batch {users + more}")[0] for more in (0, 1)]
    assert [run["status"] for run in runs] == ["ok", "out_of_memory"]


def test_the_stage_with_the_most_layers_limits_a_pipeline(memprof):
    # 32 layers in three stages are 11, 11 and 10.
    memory = checked(memprof, LLAMA + " -pp 3")
    assert memory["kv_pool_bytes"] == memory["kv_pool_tokens"] * 11 * 8 * 128 * 2 * 2


def test_a_plan_pays_for_every_gpu_of_its_layout(memprof):
    flags = "plan --model qwen3-30b-a3b --gpu h100 --context 8k --users 8 --dtype bf16 --tp 1 --json"
    one, four = (
        json.loads(memprof(flags, layout).stdout)["results"][0]
        for layout in ("", "--pp 2 --dp 2 --ep")
    )
    assert (four["gpus"], four["users"]) == (4, 8)
    assert four["cost_per_hour"] > 3 * one["cost_per_hour"]
    assert memprof("check --gpu h100 --users 8 --", four["command"]).returncode == 0


def test_adapters_take_their_slots_at_full_rank(memprof):
    # The inputs and outputs of a layer's seven projections.
    sides = 2 * (4096 + 4096) + 2 * (4096 + 1024) + 3 * (4096 + 14336)
    plain = checked(memprof, LLAMA)
    adapted = checked(memprof, LLAMA + " --enable-lora --max-loras 8 --max-lora-rank 64")
    assert adapted["weights_bytes"] - plain["weights_bytes"] == 8 * 64 * 32 * sides * 2


def test_a_draft_model_adds_its_weights_and_its_cache(memprof):
    (memprof.folder / "small").mkdir()
    shape = {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16}
    shape |= {"num_key_value_heads": 8, "head_dim": 128, "vocab_size": 128256}
    memprof.write("small/config.json", {"model_type": "llama", "torch_dtype": "bfloat16"} | shape)
    plain = checked(memprof, LLAMA)
    drafted = checked(memprof, LLAMA + " -sc.model small -sc.num_speculative_tokens 3")
    assert drafted["weights_bytes"] - plain["weights_bytes"] > 2 * GIB
    assert drafted["kv_pool_bytes"] == drafted["kv_pool_tokens"] * (32 + 16) * 8 * 128 * 2 * 2


def test_no_images_and_no_videos_is_text_alone(memprof):
    command = "vllm serve qwen3.5-0.8b --max-model-len 8192 --max-num-seqs 8"
    with_images = checked(memprof, command)
    text = checked(memprof, command + " --language-model-only")
    limits = " --limit-mm-per-prompt.image 0 --limit-mm-per-prompt.video 0"
    assert checked(memprof, command + limits) == text
    assert text["weights_bytes"] < with_images["weights_bytes"]
    assert text["activations_bytes"] < with_images["activations_bytes"]
