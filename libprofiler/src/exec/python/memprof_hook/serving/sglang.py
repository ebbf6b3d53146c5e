"""The adapter for SGLang."""

import contextlib
import inspect
import itertools
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch

from ..events import KV_CACHE, WORKSPACE
from ..facts import Facts
from ..patching import after_import, around, replace
from ..values import Values
from ..watch import Watch

# Takes the pool's tokens, the context, the requests that run at once, and the replica.
LeavePool = Callable[[float, int, int, int], None]

_OTHER_EXPERTS = (
    "FlashInfer's kernels for experts need a download or hours to build, so SGLang ran Triton's. "
    "On a real card the padding of the weights and the largest step may differ, and the pool too."
)
_NO_FULL_STEP = "SGLang ran no full prefill step, so one may need more than this peak."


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


def _prefill_once(scheduler: Any, facts: Facts) -> None:
    """A server with no weights gets no request, and only prefill graphs would run a full step."""
    runner, given = scheduler.tp_worker.model_runner, scheduler.server_args
    eager = getattr(runner, "eager_runner", None)
    if given.load_format != "dummy" or eager is None:
        return
    if runner.prefill_cuda_graph_runner is not eager:
        return
    extend = sys.modules["sglang.srt.model_executor.forward_batch_info"].ForwardMode.EXTEND
    context = scheduler.model_config.context_len
    tokens = scheduler.chunked_prefill_size or max(scheduler.max_prefill_tokens, context)
    requests = min(-(-tokens // context), scheduler.max_running_requests)
    each = min(tokens // requests, context)
    try:
        buffers = eager._alloc_dummy_decode_buffers(
            requests, num_tokens_per_req=each, allocate_logits_buffer=False
        )
        with torch.inference_mode(), eager.model_context():
            eager._dummy_run(
                requests, None, extend, buffers=buffers, extend_num_tokens_per_req=each
            )
    except Exception as error:
        # A request would meet these too. Any other is of SGLang's stand-in for one.
        if isinstance(error, torch.OutOfMemoryError) or type(error).__module__.startswith("triton"):
            raise
        print(f"memprof: no full prefill step was tried: {error!r}", file=sys.stderr)
        facts.server_notes.append(_NO_FULL_STEP)


def _leave_flashinfers_experts(facts: Facts) -> None:
    replaced: list[str] = []

    def resolve(usual: Any, name: Any) -> Any:
        if not str(name).startswith("flashinfer"):
            return usual(name)
        replaced.append(name)
        return usual("triton_kernel" if name == "flashinfer_mxfp4" else "triton")

    @contextlib.contextmanager
    def making(*_: Any, **__: Any) -> Iterator[None]:
        if replaced:
            facts.other_experts = _OTHER_EXPERTS
        yield

    after_import(
        "sglang.srt.layers.moe.utils", lambda m: replace(m, "resolve_moe_runner_backend", resolve)
    )
    after_import(
        "sglang.srt.layers.moe.fused_moe_triton.layer",
        lambda module: around(module.FusedMoE, "__init__", making),
    )


def _stand_in() -> None:
    # SGLang adds up its lengths on the card, so FlashInfer plans for none, and would object.
    def run(usual: Any, wrapper: Any, q: Any, *args: Any, **kwargs: Any) -> Any:
        wrapper._qo_indptr_last = q.size(0)
        return usual(wrapper, q, *args, **kwargs)

    def forgive_lengths(module: Any) -> None:
        for kind, name in itertools.product(("Ragged", "Paged"), ("run", "run_return_lse")):
            replace(getattr(module, f"BatchPrefillWith{kind}KVCacheWrapper"), name, run)

    # Without nvidia-smi it would ask CUDA, and so hold a context in one more process.
    def capacity_mib(_: Any) -> int:
        return int(torch.cuda.get_device_properties(0).total_memory >> 20)

    # That module is the one that imports PyTorch, so it is not yet whole when this runs.
    after_import(
        "sglang.srt.server_args",
        lambda _: replace(
            sys.modules["sglang.srt.utils.common"], "get_nvgpu_memory_capacity", capacity_mib
        ),
    )
    after_import("flashinfer.prefill", forgive_lengths)

    # Its corpus of n-grams is on the host, and must be built.
    def load_jit(usual: Any, *args: Any, **kwargs: Any) -> Any:
        return inspect.unwrap(usual)(*args, **kwargs)

    after_import(
        "sglang.kernels.ops.speculative.ngram_corpus", lambda m: replace(m, "load_jit", load_jit)
    )

    # It asks cuda-python, whose runtime is linked statically and would bypass the virtual GPU.
    def is_capturing(_: Any, stream: Any) -> bool:
        with torch.cuda.stream(stream):
            return bool(torch.cuda.is_current_stream_capturing())

    after_import(
        "sglang.srt.model_executor.runner_backend_utils.breakable_cuda_graph.breakable_cuda_graph",
        lambda module: replace(module, "_is_stream_capturing", is_capturing),
    )

    # It compares the cache's scales on the card, where they are neither above 0 nor up to it.
    def unit_scales(_usual: Any, _method: Any, layer: Any) -> None:
        layer.k_scale_float = layer.v_scale_float = 1.0

    after_import(
        "sglang.srt.layers.quantization.kv_cache",
        lambda m: replace(m.BaseKVCacheMethod, "process_weights_after_loading", unit_scales),
    )
    # It would launch a product for each of 16,384 sizes, in memory that it then frees.
    after_import(
        "sglang.srt.layers.deep_gemm_wrapper.compile_utils",
        lambda module: replace(module, "_maybe_compile_deep_gemm_one_type_all", lambda *_: None),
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
        with capturing():
            _prefill_once(scheduler, facts)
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
        _leave_flashinfers_experts(facts)
