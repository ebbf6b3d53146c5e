"""Adapters for the engines that serve from a pool: vLLM and SGLang."""

import contextlib
import json
import multiprocessing
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch

from .facts import Facts
from .patching import after_import, around, replace
from .sglang import watch_sglang
from .values import Values
from .watch import Watch

_OTHER_EXPERTS = (
    "FlashInfer's CUTLASS and TRT-LLM kernels for experts need hours to build or a download, so "
    "the engine took its next choice. Where a real start takes those, the padding of the weights "
    "and the largest step's workspace may differ, and the pool with them."
)
_FIRST_START = (
    "This is a first start. In this vLLM a later one, with its compilation cached, can have a pool "
    "that is larger by the size of the embedding."
)
_inspection: list[Callable[[], Any]] = []


def _leave_pool(tokens: float, context: int, sequences: int, replica: int) -> None:
    """For `memprof exec`, since the process that knows this may not be one that has a card."""
    pool = {"tokens": round(tokens), "context": context, "sequences": sequences, "replica": replica}
    path = Path(os.environ["MEMPROF_EXEC_FOLDER"], f"{os.getpid()}.pool")
    path.with_suffix(".draft").write_text(json.dumps(pool))
    path.with_suffix(".draft").replace(path)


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
    """Until it had this class, vLLM took the peak of compiling out of its pool."""
    if not hasattr(memory, "PeakTracker"):
        os.environ["VLLM_CACHE_ROOT"] = os.path.join(os.environ["MEMPROF_EXEC_FOLDER"], "vllm")
        facts.server_notes.append(_FIRST_START)


def _watch_vllm(watch: Watch, facts: Facts, is_virtual: bool) -> None:
    @contextlib.contextmanager
    def growing(pool: Any, *_: Any, **__: Any) -> Iterator[None]:
        yield
        facts.note_pool(torch.cuda.current_device(), pool.physical_bytes, _step_bytes(pool))

    # Some of its kernels keep their weights in objects of their own.
    def loading(*_: Any, **__: Any) -> Any:
        facts.server = "vllm"
        return watch.loading_weights()

    def concurrency(usual: Any, config: Any, *args: Any) -> Any:
        users = usual(config, *args)
        context = config.model_config.max_model_len
        _leave_pool(users * context, context, config.scheduler_config.max_num_seqs, os.getpid())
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
    if is_virtual:
        after_import("vllm.utils.mem_utils", lambda m: _keep_to_first_starts(m, facts))
        after_import("vllm.utils.flashinfer", lambda m: _stand_in_for_downloads(m, facts))
        after_import(
            "vllm.model_executor.models.registry",
            lambda module: replace(module, "_run_in_subprocess", _in_a_fork),
        )


def watch_servers(watch: Watch, facts: Facts, values: Values | None) -> None:
    _watch_vllm(watch, facts, values is not None)
    watch_sglang(watch, facts, values, _leave_pool)
