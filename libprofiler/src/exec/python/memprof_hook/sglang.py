"""The adapter for SGLang."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch

from .events import KV_CACHE, WORKSPACE
from .facts import Facts
from .patching import after_import, around, replace
from .values import Values
from .watch import Watch

# Takes the pool's tokens, the context, the requests that run at once, and the replica.
LeavePool = Callable[[float, int, int, int], None]


def _users_of_states(scheduler: Any, runner: Any) -> float:
    states = getattr(scheduler.req_to_token_pool, "mamba_pool", None)
    owner = getattr(runner, "kv_cache_configurator", runner)
    if states is None or not hasattr(owner, "_calculate_mamba_ratio"):
        return float("inf")
    return float(states.size / owner._calculate_mamba_ratio())


def _users_of_windows(runner: Any, context: int) -> float:
    tokens = getattr(runner, "swa_max_total_num_tokens", None)
    window = getattr(runner, "sliding_window_size", None)
    return float(tokens / min(context, window + 1)) if tokens and window else float("inf")


def _note_pool(scheduler: Any, leave_pool: LeavePool) -> None:
    """Of its several pools, the one that holds the fewest users counts."""
    context = scheduler.model_config.context_len
    runner = scheduler.tp_worker.model_runner
    users = min(_users_of_states(scheduler, runner), _users_of_windows(runner, context))
    tokens = min(scheduler.max_total_num_tokens, users * context)
    # Where it keeps its ranks, from the newest release back.
    ranks = getattr(sys.modules[type(scheduler).__module__], "get_parallel", lambda: None)()
    owners = (ranks, getattr(scheduler, "ps", None), scheduler)
    replica = max(getattr(owner, "dp_rank", None) or 0 for owner in owners)
    leave_pool(tokens, context, scheduler.max_running_requests, replica)


def _stand_in() -> None:
    # Without nvidia-smi it would ask CUDA, and so hold a context in one more process.
    def capacity_mib(_: Any) -> int:
        return int(torch.cuda.get_device_properties(0).total_memory >> 20)

    after_import(
        "sglang.srt.utils.common",
        lambda module: replace(module, "get_nvgpu_memory_capacity", capacity_mib),
    )


def watch_sglang(watch: Watch, facts: Facts, values: Values | None, leave_pool: LeavePool) -> None:
    def loading(*_: Any, **__: Any) -> Any:
        facts.server = "sglang"
        return watch.loading_weights()

    def allocating(role: int) -> Callable[..., Any]:
        return lambda *_, **__: watch.allocating(role)

    # A graph must hold for any lengths, so those that its capture reads size nothing.
    @contextlib.contextmanager
    def capturing(*_: Any, **__: Any) -> Iterator[None]:
        before = set(values.reads) if values else set()
        yield
        if values:
            for place in set(values.reads) - before - {""}:
                values.reads[""] += values.reads.pop(place)

    def runner(module: Any) -> None:
        around(module.ModelRunner, "load_model", loading)
        around(module.ModelRunner, "init_lora_manager", loading)
        around(module.ModelRunner, "init_cuda_graphs", capturing)
        # Its name from 0.5.13 on, and before.
        for name in ("alloc_memory_pool", "init_memory_pool"):
            around(module.ModelRunner, name, allocating(KV_CACHE))

    @contextlib.contextmanager
    def starting(scheduler: Any, *_: Any, **__: Any) -> Iterator[None]:
        yield
        _note_pool(scheduler, leave_pool)

    after_import("sglang.srt.model_executor.model_runner", runner)
    after_import(
        "sglang.srt.managers.scheduler", lambda m: around(m.Scheduler, "__init__", starting)
    )
    # Its table of each request's tokens, and its list of free ones, come on top of the pool.
    after_import(
        "sglang.srt.mem_cache.memory_pool",
        lambda module: around(module.ReqToTokenPool, "__init__", allocating(WORKSPACE)),
    )
    after_import(
        "sglang.srt.mem_cache.kv_cache_configurator",
        lambda module: around(
            module.KVCacheConfigurator, "_build_token_to_kv_pool_allocator", allocating(WORKSPACE)
        ),
    )
    if values:
        _stand_in()
