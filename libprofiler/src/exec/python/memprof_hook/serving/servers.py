"""Adapters for the engines that serve from a pool: vLLM and SGLang."""

import contextlib
import gc
import json
import multiprocessing
import os
import re
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch

from ..facts import Facts
from ..patching import after_import, around, replace
from ..values import Values
from ..watch import Watch
from .sglang import watch_sglang

_OTHER_EXPERTS = (
    "FlashInfer's CUTLASS and TRT-LLM kernels for experts need hours to build or a download, so "
    "the engine took its next choice. Where a real start takes those, the padding of the weights "
    "and the largest step's workspace may differ, and the pool with them."
)
_FIRST_START = (
    "These are the figures of a first start, which compiles. Where vLLM takes that peak out of its "
    "pool, a later start's is larger, by up to the size of the embedding."
)
# These read a scale as it is loaded, or the few tokens of a warm-up. Neither sizes a large tensor.
_IDLE_READS = re.compile(r"vllm/.*(/quantization/|lora_kernel_metadata|gdn_linear_attn)")
_inspection: list[Callable[[], Any]] = []


def _leave_pool(tokens: float, context: int, sequences: int, replica: int) -> None:
    """For `memprof exec`, since the process that knows this may not be one that has a card."""
    pool = {"tokens": round(tokens), "context": context, "sequences": sequences, "replica": replica}
    path = Path(os.environ["MEMPROF_EXEC_FOLDER"], f"{os.getpid()}.pool")
    path.with_suffix(".draft").write_text(json.dumps(pool))
    path.with_suffix(".draft").replace(path)


def _log_users(model: Any, users: Callable[[], float]) -> None:
    """At each power of two below the server's context, and at that, for the installed engine."""
    longest, pairs = model.max_model_len, []
    try:
        for context in [*(2**power for power in range(8, (longest - 1).bit_length())), longest]:
            model.max_model_len = context
            pairs.append([context, users()])
    finally:
        model.max_model_len = longest
    print("memprof: users by context", json.dumps(pairs), flush=True)


def _inspect() -> Any:
    return _inspection[-1]()


def _in_a_fork(_: Any, inspection: Callable[[], Any]) -> Any:
    """vLLM reads a model's class in a new interpreter, which imports everything again."""
    _inspection.append(inspection)
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(_inspect).result()


def _stand_in_for_downloads(flashinfer: Any, facts: Facts) -> None:
    """A real server has the cubins of TRT-LLM's attention, or fetches them."""

    def absent(_: Any) -> bool:
        facts.other_experts = _OTHER_EXPERTS
        return False

    replace(flashinfer, "has_nvidia_artifactory", lambda _: True)
    for name in ("has_flashinfer_trtllm_fused_moe", "has_flashinfer_cutlass_fused_moe"):
        replace(flashinfer, name, absent)


def _step_bytes(pool: Any) -> int:
    """What vLLM keeps free beside a pool that it maps."""
    return int(getattr(pool, "reserved_headroom_bytes", 0))


def _keep_to_first_starts(memory: Any, facts: Facts) -> None:
    """Until it had this class, vLLM also counted the peak of compiling ahead of time."""
    if not hasattr(memory, "PeakTracker"):
        os.environ["VLLM_CACHE_ROOT"] = os.path.join(os.environ["MEMPROF_EXEC_FOLDER"], "vllm")
        facts.server_notes.append(_FIRST_START)


def _compile_as_at_first(usual: Any, manager: Any, *args: Any, **kwargs: Any) -> Any:
    """Repeats the peak that compiling had, where our cache spares vLLM the work."""
    held, peak = torch.cuda.memory_allocated(), torch.cuda.max_memory_allocated()
    compiled = usual(manager, *args, **kwargs)
    record = Path(manager.cache_dir, "memprof-peak")
    known = int(record.read_text() or 0) if record.exists() else 0
    new_peak = torch.cuda.max_memory_allocated()
    if new_peak > peak and new_peak - held > known:
        record.write_text(str(new_peak - held))
    elif new_peak < held + known:
        torch.empty(known, dtype=torch.uint8, device="cuda")
    return compiled


@contextlib.contextmanager
def _with_scales(_: Any, layer: Any) -> Iterator[None]:
    """It checks that the scales of an FP8 cache are above 0, and then drops these tensors."""
    for name in ("q_scale", "k_scale", "v_scale", "prob_scale"):
        if isinstance(scale := getattr(layer, name, None), torch.Tensor):
            scale.data = torch.ones_like(scale, device="cpu")
    yield


def _fork_workers(_: Any) -> None:
    """The library's own default. Its command would spawn, and import everything again."""
    os.environ.setdefault("VLLM_WORKER_MULTIPROC_METHOD", "fork")


def _freeze_imports(_: Any) -> None:
    """vLLM often collects garbage as it starts, and would walk every module each time."""
    if not torch.cuda.is_initialized():
        gc.freeze()


def _answer_lengths(backend: Any) -> None:
    """With a draft, a kernel works the lengths out. The host has a bound that they may reach."""

    def build(usual: Any, *args: Any, **kwargs: Any) -> Any:
        for step in (*args, *kwargs.values()):
            if (bound := getattr(step, "seq_lens_cpu_upper_bound", None)) is not None:
                step.seq_lens = bound[: len(step.seq_lens)].to(step.seq_lens)
        return usual(*args, **kwargs)

    replace(backend.FlashInferMetadataBuilder, "build", build)


def _show_image_lengths(wrappers: Any) -> None:
    """Before Ampere a tower's attention reads them in a custom op, where no value is tracked."""

    def attend(usual: Any, *args: Any, **kwargs: Any) -> Any:
        call = usual if torch.compiler.is_compiling() else wrappers.torch_sdpa_wrapper
        return call(*args, **kwargs)

    replace(wrappers, "vit_torch_sdpa_wrapper", attend)


def _watch_vllm(watch: Watch, facts: Facts, values: Values | None) -> None:
    @contextlib.contextmanager
    def growing(pool: Any, *_: Any, **__: Any) -> Iterator[None]:
        yield
        facts.note_pool(torch.cuda.current_device(), pool.physical_bytes, _step_bytes(pool))

    # Some of its kernels keep their weights in objects of their own.
    def loading(*_: Any, **__: Any) -> Any:
        facts.server, facts.idle_reads = "vllm", _IDLE_READS
        return watch.loading_weights()

    def concurrency(usual: Any, config: Any, *args: Any) -> Any:
        users = usual(config, *args)
        context = config.model_config.max_model_len
        _leave_pool(users * context, context, config.scheduler_config.max_num_seqs, os.getpid())
        if os.environ.get("MEMPROF_LOG_USERS"):
            _log_users(config.model_config, lambda: usual(config, *args))
        return users

    after_import(
        "vllm.model_executor.model_loader.base_loader",
        lambda module: around(module.BaseModelLoader, "load_model", loading),
    )
    after_import(
        "vllm.v1.worker.extensible_kv_cache",
        lambda module: around(module.ExtensibleKVCache, "commit", growing),
    )
    after_import(
        "vllm.v1.core.kv_cache_utils",
        lambda module: replace(module, "get_max_concurrency_for_kv_cache_config", concurrency),
    )
    if values:
        after_import("vllm", _fork_workers)
        after_import("vllm.v1.attention.backends.flashinfer", _answer_lengths)
        after_import("vllm.v1.attention.ops.vit_attn_wrappers", _show_image_lengths)
        after_import(
            "vllm.model_executor.layers.quantization.kv_cache",
            lambda m: around(m.BaseKVCacheMethod, "process_weights_after_loading", _with_scales),
        )
        after_import("vllm.v1.worker.gpu_worker", _freeze_imports)
        after_import("vllm.utils.mem_utils", lambda m: _keep_to_first_starts(m, facts))
        after_import(
            "vllm.compilation.backends",
            lambda module: replace(module.CompilerManager, "compile", _compile_as_at_first),
        )
        after_import("vllm.utils.flashinfer", lambda m: _stand_in_for_downloads(m, facts))
        after_import(
            "vllm.model_executor.models.registry",
            lambda module: replace(module, "_run_in_subprocess", _in_a_fork),
        )


def watch_servers(watch: Watch, facts: Facts, values: Values | None) -> None:
    _watch_vllm(watch, facts, values)
    watch_sglang(watch, facts, values, _leave_pool)
