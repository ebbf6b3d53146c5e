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
    flags = (
        "plan --model qwen3-30b-a3b --gpu h100 --context 8k --users 8 --dtype bf16 --tp 1 --json"
    )
    one, four = (
        json.loads(memprof(flags, layout).stdout)["results"][0]
        for layout in ("", "--pp 2 --dp 2 --ep")
    )
    assert (four["gpus"], four["users"]) == (4, 8)
    assert four["cost_per_hour"] > 3 * one["cost_per_hour"]
    assert memprof("check --gpu h100 --users 8 --", four["command"]).returncode == 0


def test_a_plan_on_several_machines_is_priced_and_its_command_says_so(memprof):
    flags = "plan --model qwen3-30b-a3b --gpu h100 --context 8k --users 64 --dtype bf16 --ep --json"
    one, two = (json.loads(memprof(flags, f"--dp {n}").stdout)["results"][0] for n in (8, 16))
    assert two["cost_per_hour"] == pytest.approx(2 * one["cost_per_hour"])
    assert "--nnodes 2" in two["command"]
    assert "several machines" in two["caveat"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--enable-lora --max-lora-rank 48", "is one of 1, 8, 16"),
        ("--enable-lora --max-loras 8 --max-cpu-loras 2", "--max-cpu-loras"),
        ("--enable-lora --lora-target-modules o_proj", "does not model"),
        ("--enable-tower-connector-lora", "does not model"),
        ("-tp 2 --nnodes 3", "must divide"),
        ("-dp 2 -dpl 4", "--data-parallel-size-local"),
        ("--limit-mm-per-prompt.image " + "[" * 20000 + "]" * 20000, "nested"),
    ],
    ids=range(7),
)
def test_what_vllm_refuses_or_the_rules_do_not_count_is_refused(memprof, flags, cause):
    assert cause in memprof.refusal("check --gpu h100 --", LLAMA, flags)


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
    shape |= {"model_type": "llama", "torch_dtype": "bfloat16", "max_position_embeddings": 8192}
    speculating = LLAMA + " -sc.model small -sc.num_speculative_tokens 3"
    for change, cause in [("vocab_size", "vocabulary"), ("max_position_embeddings", "up to 4096")]:
        memprof.write("small/config.json", shape | {change: 4096})
        assert cause in " ".join(
            memprof("check --gpu h100 --", speculating, status=1).stdout.split()
        )
    memprof.write("small/config.json", shape)
    plain = checked(memprof, LLAMA)
    drafted = checked(memprof, speculating)
    assert drafted["weights_bytes"] - plain["weights_bytes"] > 2 * GIB
    assert drafted["kv_pool_bytes"] == drafted["kv_pool_tokens"] * (32 + 16) * 8 * 128 * 2 * 2


def test_no_images_and_no_videos_is_text_alone(memprof):
    command = "vllm serve qwen3.5-0.8b --max-model-len 8192 --max-num-seqs 8"
    with_images = checked(memprof, command)
    text = checked(memprof, command + " --language-model-only")
    limits = " --limit-mm-per-prompt.image 0 --limit-mm-per-prompt.video 0"
    assert checked(memprof, command + limits) == text
    # vLLM drops an object for any key that is given by itself.
    mixed = ' --limit-mm-per-prompt {"image":0} --limit-mm-per-prompt.video 0'
    assert checked(memprof, command + mixed) == with_images
    assert text["weights_bytes"] < with_images["weights_bytes"]
    assert text["activations_bytes"] < with_images["activations_bytes"]
