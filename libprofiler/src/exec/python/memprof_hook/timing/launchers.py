"""Tells the recorder of what launches outside the mode: Triton, compiled code and CUDA graphs."""

import contextlib
import math
import re
from collections.abc import Iterator
from typing import Any

import torch

from ..patching import after_import, around, before
from .operators import Operator, Pass, Shape, attention, product
from .recorder import Recorder
from .work import Work

# Inductor numbers each kernel, and lists all that it has fused.
_INDUCTORS_NAME = re.compile(r"triton_(poi|red|per|tem|for)_fused.*")


def _operator_of(arguments: dict[str, Any]) -> Operator | None:
    """A kernel is a pass over its tensors, but for Inductor's templates."""
    with torch._C.DisableTorchFunction():
        shapes = {
            name: Shape(tuple(value.shape), value.dtype, True, value.is_cuda)
            for name, value in arguments.items()
            if isinstance(value, torch.Tensor)
        }
    if {"arg_Q", "arg_K", "arg_V"} <= shapes.keys():
        inputs = shapes["arg_Q"], shapes["arg_K"], shapes["arg_V"]
        # Its mask was never computed.
        causal = inputs[0].sizes[-2:-1] == inputs[1].sizes[-2:-1]
        return attention(inputs, causal, False, "arg_DO" in shapes)  # type: ignore[no-any-return]
    if {"arg_A", "arg_B"} <= shapes.keys():
        left, right = shapes["arg_A"], shapes["arg_B"]
        depth = left.sizes[-1]
        outputs = right.elements // depth // (right.sizes[0] if len(right.sizes) > 2 else 1)
        right = right._replace(sizes=(*right.sizes[:-2], depth, outputs))
        return product("mm", (left, right), left._replace(sizes=(*left.sizes[:-1], outputs)))
    # Inductor gives the extent of its loops, and a kernel may read only a slice of a tensor.
    loops = [value for name, value in arguments.items() if name.endswith("numel")]
    most = math.prod(loops) if loops else math.inf
    moved = sum(
        min(most, shape.elements) * shape.dtype.itemsize * (2 if "in_out" in name else 1)
        for name, shape in shapes.items()
    )
    return Pass(0, moved)


class _Calls(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """For the calls that compiled code makes to PyTorch's own kernels."""

    def __init__(self, recorder: Recorder, counters: Any) -> None:
        super().__init__()
        self._recorder, self._counters = recorder, counters

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        launches = self._counters[0]
        result = func(*args, **(kwargs or {}))
        if launches := self._counters[0] - launches:
            with torch._C.DisableTorchFunction():
                self._recorder.note(func, args, kwargs or {}, result, launches)
        return result


def _follow_graphs(recorder: Recorder) -> None:
    @contextlib.contextmanager
    def beginning(graph: Any, *_: Any, **__: Any) -> Iterator[None]:
        yield
        graph.memprof_work = recorder.begin_capture()

    def replaying(graph: Any) -> Any:
        return recorder.replaying(getattr(graph, "memprof_work", None) or Work())

    around(torch.cuda.CUDAGraph, "capture_begin", beginning)
    before(torch.cuda.CUDAGraph, "capture_end", recorder.end_capture)
    around(torch.cuda.CUDAGraph, "replay", replaying)


def follow_launchers(recorder: Recorder, counters: Any) -> None:
    @contextlib.contextmanager
    def launching(name: str, arguments: dict[str, Any]) -> Iterator[None]:
        launches, operator = counters[0], _operator_of(arguments)
        # Holding on to a tensor would change when it is freed.
        arguments.clear()
        yield
        if _INDUCTORS_NAME.match(name):
            name = "compiled " + (
                "kernels" if isinstance(operator, Pass) else type(operator).__name__.lower()
            )
        if counters[0] != launches:
            recorder.note_kernel(name, operator)

    def own_kernel(kernel: Any, *args: Any, **kwargs: Any) -> Any:
        return launching(kernel.__name__, dict(zip(kernel.arg_names, args, strict=False)) | kwargs)

    def compiled_kernel(kernel: Any, *args: Any, **_: Any) -> Any:
        arguments = dict(zip(kernel.triton_meta["signature"], args, strict=False))
        return launching(kernel.inductor_meta.get("kernel_name", "compiled kernels"), arguments)

    def calls(*_: Any) -> Any:
        return _Calls(recorder, counters)

    def profiling(profiler: Any) -> Any:
        recorder.stand_down("the program runs PyTorch's profiler itself")
        # There is no kernel to trace, and recent CUPTIs crash without the real driver.
        kinds = torch.profiler.ProfilerActivity
        profiler.kineto_activities = (profiler.kineto_activities - {kinds.CUDA}) or {kinds.CPU}
        return contextlib.nullcontext()

    after_import("triton.runtime.jit", lambda m: around(m.JITFunction, "run", own_kernel))
    after_import(
        "torch._inductor.runtime.triton_heuristics",
        lambda m: around(m.CachingAutotuner, "run", compiled_kernel),
    )
    after_import(
        "torch._inductor.output_code", lambda m: around(m.CompiledFxGraph, "__call__", calls)
    )
    after_import(
        "torch._dynamo.callback",
        lambda m: before(
            m.CompilationCallbackHandler, "run_start_callbacks", recorder.note_warming
        ),
    )
    around(torch.autograd.profiler.profile, "_prepare_trace", profiling)
    around(torch.autograd, "grad", recorder.differentiating)
    _follow_graphs(recorder)
