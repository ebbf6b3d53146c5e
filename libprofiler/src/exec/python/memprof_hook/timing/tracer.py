"""Lists PyTorch's operators with its profiler, which sees a backward pass and changes no memory."""

import functools
import re
from collections.abc import Iterator
from typing import Any

import torch
from torch._C import _autograd, _profiler

from .operators import (
    ATTENTION,
    CONVOLUTION,
    Call,
    Operator,
    Pass,
    Shape,
    is_product,
    operator_of,
    short_name,
)

# A name, and its operator where it has one.
Found = tuple[str, Operator | None]

_ACTIVITIES = {_profiler.ProfilerActivity.CPU}
# These have a function for CUDA, and launch nothing themselves.
_LAUNCHES_NOTHING = re.compile(
    r"empty.*|view.*|as_strided|reshape_alias|unfold|resize.*|set|zero|record_stream|is_.*|"
    r"local_scalar_dense|pin_memory|fused_sdp_choice|efficientzerotensor"
)
# A subclass or a mode has run in its place.
_PYTHON = ("PythonSubclass", "PythonDispatchMode")
_REDUCES = re.compile(r"(foreach_|linalg_vector_)?(sum|mean|norm|var.*|a?(arg)?m(ax|in)|any|all)")
_OVERWRITES = re.compile(r"(foreach_)?(copy|fill|zero)")
_FLOAT_BITS = {"dequantize_4bit": 4, "dequantize_blockwise": 8}


@functools.cache
def _has_kernel(whole_name: str) -> bool:
    namespace, _, name = whole_name.partition("::")
    if _LAUNCHES_NOTHING.fullmatch(name.strip("_")):
        return False
    if name in ("copy_", "convolution", "convolution_backward"):
        return True
    packet = getattr(getattr(torch.ops, namespace), name, None) if name else None
    keys = ["CUDA"] if namespace == "aten" else ["CUDA", "CompositeExplicitAutograd"]
    return packet is not None and any(
        torch._C._dispatch_has_kernel_for_dispatch_key(f"{whole_name}.{overload}".rstrip("."), key)
        for overload in packet._overload_names
        if torch._C._dispatch_has_kernel(f"{whole_name}.{overload}".rstrip("."))
        for key in keys
    )


def _shape_of(tensor: Any, whole: bool) -> Shape:
    """Unless it is wanted `whole`, an expanded tensor is only what lies in memory."""
    sizes, strides = tensor.sizes, tensor.strides
    if not whole and 0 in strides:
        sizes = [size if stride else 1 for size, stride in zip(sizes, strides, strict=True)]
    reach = 1 + sum((size - 1) * stride for size, stride in zip(sizes, strides, strict=False))
    shape = Shape(tuple(sizes), tensor.dtype, True, tensor.device.type == "cuda")
    return shape._replace(contiguous=reach == shape.elements)


def _tensors_in(arguments: list[Any]) -> list[Any]:
    flat = (each for one in arguments for each in (one if isinstance(one, list) else [one]))
    return [t for t in flat if isinstance(t, _profiler._TensorMetadata) and t.dtype is not None]


def _joined(shapes: list[Shape]) -> Shape:
    return shapes[0]._replace(sizes=(sum(shape.elements for shape in shapes),))


def _convolved(image: Shape, weight: Shape, arguments: list[Any]) -> Shape:
    tensors = (torch.empty(shape.sizes, device="meta") for shape in (image, weight))
    return image._replace(sizes=tuple(torch.convolution(*tensors, None, *arguments[3:]).shape))


def _result(name: str, arguments: list[Any], inputs: list[Shape]) -> Shape:
    """The profiler keeps no results, so this is one as large."""
    first = inputs[0]
    if is_product(name):
        left, right = inputs[1:3] if name in ("addmm", "baddbmm") else inputs[:2]
        return left._replace(sizes=(*left.sizes[:-1], right.sizes[-1]))
    if name == "convolution":
        return _convolved(first, inputs[1], arguments)
    if name == "gather":
        return first._replace(sizes=inputs[1].sizes)
    if name == "index_select":
        share = inputs[1].elements / max(1, first.sizes[arguments[1]] if first.sizes else 1)
        return first._replace(sizes=(round(first.elements * share),))
    if name in _FLOAT_BITS:
        return Shape((8 * first.bytes // _FLOAT_BITS[name],), torch.float16, True, True)
    if name.endswith("_4bit") or (name.startswith("int8_") and name.endswith("_mm")):
        weight = max(inputs[1:], key=lambda shape: shape.bytes)
        outputs = weight.bytes * (2 if "4bit" in name else 1) // first.sizes[-1]
        return first._replace(sizes=(*first.sizes[:-1], outputs))
    if _REDUCES.fullmatch(name):
        return first._replace(sizes=())
    lists = [
        _joined([_shape_of(t, True) for t in a])
        for a in arguments
        if isinstance(a, list) and a and _tensors_in(a)
    ]
    if name.startswith("fused_") and lists:
        # An optimiser writes all but the gradients.
        return _joined([lists[0], *lists[2:]])
    if lists and name != "index_put_impl":
        return lists[0]
    whole = [_shape_of(tensor, True) for tensor in _tensors_in(arguments)]
    return max(whole, key=lambda shape: (shape.elements, shape.bytes))


def _call_of(whole_name: str, arguments: list[Any]) -> Call | None:
    """None for one that ran on the host."""
    name = short_name(whole_name)
    whole = is_product(name) or bool(ATTENTION.fullmatch(name) or CONVOLUTION.fullmatch(name))
    inputs = [_shape_of(tensor, whole) for tensor in _tensors_in(arguments)]
    if not any(shape.on_gpu for shape in inputs):
        return None
    flat = (each for one in arguments for each in (one if isinstance(one, list) else [one]))
    flags = tuple(flag for flag in flat if isinstance(flag, bool))
    out = _result(name, arguments, inputs)
    if _OVERWRITES.fullmatch(name):
        written = len(_tensors_in(arguments[:1]))
        out, inputs = _joined(inputs[:written]), inputs[written:]
    return Call(whole_name, flags, tuple(inputs), out)


class _Trace:
    def __init__(self, result: Any) -> None:
        self._result = result

    @functools.cached_property
    def _lists(self) -> dict[int, list[Any]]:
        """The tree lacks the arguments that are lists of numbers."""
        events = self._result.events()
        return {e.correlation_id(): e.concrete_inputs() for e in events if "conv" in e.name()}

    def _arguments(self, event: Any) -> list[Any]:
        arguments = list(event.extra_fields.inputs)
        if "convolution" not in event.name:
            return arguments
        lists = self._lists[event.correlation_id]
        return [a if a is not None else other for a, other in zip(arguments, lists, strict=True)]

    def under(self, events: list[Any]) -> Iterator[Found]:
        for event in events:
            whole_name, children = event.name, event.children
            if not _has_kernel(whole_name) or any(child.name in _PYTHON for child in children):
                yield from self.under(children)
                continue
            call = _call_of(whole_name, self._arguments(event))
            name, own = short_name(whole_name), call and operator_of(call)
            if own is not None and (not isinstance(own, Pass) or CONVOLUTION.fullmatch(name)):
                yield name, own
                continue
            inner = list(self.under(children))
            yield from inner
            # One that hands its work on to others has no kernel of its own.
            passed_on = sum(op.bytes if isinstance(op, Pass) else 1e30 for _, op in inner if op)
            if call is not None and (own is None or not inner or 2 * passed_on < own.bytes):
                yield name, own


def start_tracing() -> None:
    experimental = _profiler._ExperimentalConfig()
    # Only the shapes are wanted.
    config = _profiler.ProfilerConfig(
        _profiler.ProfilerState.KINETO, True, False, False, False, False, experimental
    )
    _autograd._prepare_profiler(config, _ACTIVITIES)
    scopes = {_profiler.RecordScope.FUNCTION}
    _autograd._enable_profiler(config, _ACTIVITIES, scopes)  # type: ignore[call-arg]


def stop_tracing() -> Iterator[Found]:
    """On the thread that started it."""
    result = _autograd._disable_profiler()
    return _Trace(result).under(result.experimental_event_tree())
