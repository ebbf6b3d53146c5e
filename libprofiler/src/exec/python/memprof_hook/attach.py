"""Puts the hook's parts into PyTorch, once the program has imported it."""

import atexit
import contextlib
import functools
import os
import threading
from collections.abc import Iterator
from typing import Any

import torch

from . import give_up
from .collectives import carry_values
from .facts import Facts
from .hollow import leave_kernels_unbuilt
from .kernels import follow_kernels
from .native import virtual_counters
from .offload.deepspeed import watch_deepspeed
from .offload.reports import MappedWeights
from .offload.zeros import spare_zeros
from .patching import around_compiled, before
from .serving.servers import watch_servers
from .stacks import Stacks, number_threads
from .steps import watch_steps
from .synthetic import load_zeros
from .values import follow_values
from .watch import Watch


def watch_calls(
    watch: Watch, stacks: Stacks | None = None, mapped: MappedWeights | None = None
) -> None:
    """The outermost call of a module, or of a compiled function, which may hide any number."""
    call = torch.nn.Module.__call__
    inside = threading.local()

    @contextlib.contextmanager
    def outermost(module: Any, args: Any, kwargs: Any) -> Iterator[list[Any]]:
        outputs: list[Any] = []
        inside.call = True
        try:
            watch.enter_module(module, args, kwargs)
            yield outputs
        finally:
            watch.leave_module(module, args, kwargs, outputs.pop() if outputs else None)
            del inside.call

    @functools.wraps(call)
    def watched_call(module: Any, /, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():
            return call(module, *args, **kwargs)
        if mapped and mapped.loaded:
            mapped.count()
        if not watch.recording:
            return call(module, *args, **kwargs)
        if vars(inside) or watch.in_backward:
            if watch.follows_parts:
                watch.enter_part(module, args)
            if stacks and not stacks.is_compiled and (name := watch.module_names.get(id(module))):
                return stacks.call_module(name, call, module, args, kwargs)
            return call(module, *args, **kwargs)
        with outermost(module, args, kwargs) as outputs:
            if stacks and not stacks.is_compiled and (name := watch.module_names.get(id(module))):
                with stacks.marking_nodes():
                    outputs.append(stacks.call_module(name, call, module, args, kwargs))
            else:
                outputs.append(call(module, *args, **kwargs))
            return outputs[0]

    torch.nn.Module.__call__ = watched_call
    compiled = torch.nn.Module()

    def compiled_call() -> Any:
        if stacks:
            stacks.is_compiled = True
        is_outermost = watch.recording and not vars(inside) and not watch.in_backward
        return outermost(compiled, (), {}) if is_outermost else contextlib.nullcontext()

    around_compiled(compiled_call)


def attach() -> None:
    if torch.version.cuda is None:
        give_up("its PyTorch has no CUDA")
        return
    counters = virtual_counters()
    values = None if counters is None else follow_values(counters)
    facts = Facts(values)
    first = int(os.environ["MEMPROF_EXEC_DEVICE"])
    devices = range(first, first + int(os.environ["MEMPROF_EXEC_COUNT"]))
    is_bare = os.environ.get("MEMPROF_EXEC_NO_STACKS") or os.environ.get("MEMPROF_EXEC_NO_SPLIT")
    stacks = None if is_bare else Stacks()
    if stacks:
        number_threads()
    watch = Watch(os.environ["MEMPROF_EXEC_FOLDER"], devices, facts, stacks)
    if os.environ.get("MEMPROF_EXEC_NO_SPLIT"):
        watch.give_up_split("--no-split was given")
    if values is not None:
        follow_kernels(values)
        leave_kernels_unbuilt(values)
        carry_values(values)
        spare_zeros(values.stand_ins)
        values.recorder.stacks = stacks
    watch_calls(watch, stacks, MappedWeights())
    watch_deepspeed(watch, facts, values, watch_steps(watch, facts, values))
    watch_servers(watch, facts, values)
    facts.pipelines.watch(values)
    if os.environ.get("MEMPROF_EXEC_SYNTHETIC"):
        load_zeros(facts)
    for reset in ("_cuda_resetPeakMemoryStats", "_accelerator_resetPeakStats"):
        before(torch._C, reset, watch.note_peaks)
    before(
        torch.cuda.memory,
        "_record_memory_history",
        lambda: watch.give_up_split("the program records PyTorch's memory history itself"),
    )
    before(os, "_exit", watch.finish)
    torch.cuda._lazy_call(watch.start)
    atexit.register(watch.finish)
