"""Runs in vLLM's environment. Drives its scheduler as its engine does, with no model, and writes
each step's requests, tokens and pre-emptions."""

import json
import sys

import torch
import vllm.platforms
from vllm.platforms.cpu import CpuPlatform

# Its config asks for a device, whose own changes to the scheduler's settings are not wanted.
CpuPlatform.check_and_update_config = lambda *_: None
vllm.platforms._current_platform = CpuPlatform()

from vllm.config import CacheConfig, ModelConfig, SchedulerConfig, VllmConfig  # noqa: E402
from vllm.sampling_params import SamplingParams  # noqa: E402
from vllm.utils.hashing import sha256  # noqa: E402
from vllm.v1 import kv_cache_interface as caches  # noqa: E402
from vllm.v1.core.kv_cache_utils import get_request_block_hasher, init_none_hash  # noqa: E402
from vllm.v1.core.sched.async_scheduler import AsyncScheduler  # noqa: E402
from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager  # noqa: E402
from vllm.v1.outputs import ModelRunnerOutput  # noqa: E402
from vllm.v1.request import Request  # noqa: E402
from vllm.v1.structured_output import StructuredOutputManager  # noqa: E402

MODEL = ModelConfig(model=sys.argv[1], skip_tokenizer_init=True, max_model_len=4096)
init_none_hash(sha256)


def scheduler_for(case):
    limits = {"max_num_seqs": case["sequences"], "max_num_batched_tokens": case["step_tokens"]}
    config = VllmConfig(
        model_config=MODEL,
        scheduler_config=SchedulerConfig(
            max_model_len=4096, is_encoder_decoder=False, async_scheduling=True, **limits
        ),
        cache_config=CacheConfig(block_size=case["block"], enable_prefix_caching=case["caches"]),
    )
    # One is its null block.
    blocks = config.cache_config.num_gpu_blocks = case["blocks"] + 1
    layer = caches.AttentionSpec(
        block_size=case["block"], num_kv_heads=1, head_size=1, dtype=torch.float16
    )
    manager = caches.ManagerConfig(FullAttentionManager, FullAttentionManager.Params())
    group = caches.KVCacheGroup({"layer": layer}, manager, case["block"])
    pool = caches.KVCacheConfig(blocks, [], [group])
    return AsyncScheduler(config, pool, StructuredOutputManager(config), case["block"])


def steps_of(case):
    scheduler = scheduler_for(case)
    hasher = get_request_block_hasher(case["block"], sha256) if case["caches"] else None
    coming, steps, running = list(enumerate(case["requests"])), [], None
    while coming or scheduler.get_num_unfinished_requests():
        while coming and coming[0][1][0] == len(steps):
            number, (_, prompt, reply) = coming.pop(0)
            shared = case["prefix"] if prompt > case["prefix"] else 0
            tokens = [0] * shared + [number + 1] * (prompt - shared)
            params = SamplingParams(max_tokens=reply, ignore_eos=True)
            scheduler.add_request(Request(str(number), tokens, params, None, block_hasher=hasher))
        batch = scheduler.schedule()
        counts = batch.num_scheduled_tokens
        sampled = [[] if scheduler.requests[one].is_prefill_chunk else [7] for one in counts]
        steps.append([len(counts), sum(counts.values()), len(batch.preempted_req_ids or ())])
        if running:
            scheduler.update_from_output(*running)
        running = batch, ModelRunnerOutput(req_ids=list(counts), sampled_token_ids=sampled)
    return steps


with open(sys.argv[2], "w") as answer:
    json.dump([steps_of(case) for case in json.load(sys.stdin)], answer)
