"""Spares the host the calls that make large zeros, or that turn zeros into zeros.

All that comes from a virtual card is zeros, so this is most of what an offloaded job does there.
Each stand-in gives the call's true result, and allocates what the call would have.
"""

import contextlib
import functools
import math
from collections.abc import Callable
from typing import Any

import torch

from ..patching import after_import, around, replace
from .pages import allocate, is_large, is_zeros, make_zeros, new_zeros, undeclare

Tensor = torch.Tensor
_CASTS = {Tensor.float: torch.float32, Tensor.half: torch.float16, Tensor.bfloat16: torch.bfloat16}


def _is_zero(value: Any) -> bool:
    return type(value) in (int, float) and value == 0 and math.copysign(1, value) > 0


def _zeros(empty: Any, real: Any, *args: Any, **kwargs: Any) -> Any:
    like = args[0] if args and isinstance(args[0], Tensor) else None
    device = kwargs.get("device")
    if device is None:
        is_for_host = like is None or like.is_cpu
    else:
        is_for_host = torch.device(device).type == "cpu"
    is_plain = kwargs.keys().isdisjoint(("out", "layout")) and (like is None or is_large(like))
    if not (is_for_host and is_plain) or torch._C._len_torch_dispatch_stack():
        return real(*args, **kwargs)
    tensor = allocate(empty, *args, **kwargs)
    if tensor.is_cpu and tensor.requires_grad:
        return tensor if make_zeros(tensor.data) else real(*args, **kwargs)
    if make_zeros(tensor):
        return tensor
    del tensor
    return real(*args, **kwargs)


def _full(real: Any, *args: Any, **kwargs: Any) -> Any:
    options = dict(kwargs)
    value = args[1] if len(args) == 2 else options.pop("fill_value", None)
    if args and _is_zero(value) and options.get("dtype") is not None:
        return _zeros(torch.empty, lambda *_, **__: real(*args, **kwargs), args[0], **options)
    return real(*args, **kwargs)


def _fill(real: Any, tensor: Any, *value: Any, **kwargs: Any) -> Any:
    is_spared = not kwargs and all(map(_is_zero, value)) and make_zeros(tensor)
    return tensor if is_spared else real(tensor, *value, **kwargs)


def _copy(real: Any, target: Any, *args: Any, **kwargs: Any) -> Any:
    source: Any = args[0] if args else None
    crosses_host = isinstance(source, Tensor) and (target.is_cpu or source.is_cpu)
    if not (crosses_host and is_large(target) and is_large(source)) or target.shape != source.shape:
        return real(target, *args, **kwargs)
    # A copy that blocks converts on the host, through a tensor of the card's dtype.
    blocks = not (args[1] if len(args) > 1 else kwargs.get("non_blocking"))
    converts = blocks and target.dtype != source.dtype
    if source.is_cuda and make_zeros(target) and converts:
        real(new_zeros(source.shape, source.dtype), source)
        return target
    if target.is_cuda and converts and is_zeros(source):
        return real(target, new_zeros(target.shape, target.dtype))
    if target.is_cpu and is_zeros(source) and make_zeros(target):
        return target
    return real(target, *args, **kwargs)


def _moved(source: Any, device: Any, dtype: Any, non_blocking: bool = False) -> Any:
    """None unless it is a large tensor's way to, from or within the host, and holds only zeros."""
    to_host = device.type == "cpu"
    if to_host and (source.is_cuda or is_zeros(source)):
        target = new_zeros(source.shape, dtype, is_pinned=source.is_cuda and non_blocking)
    elif device.type == "cuda" and dtype != source.dtype and is_zeros(source):
        target = torch.empty(source.shape, dtype=dtype, device=device)
    else:
        return None
    return _copy(Tensor.copy_, target, source, non_blocking)


def _to(real: Any, source: Any, *args: Any, **kwargs: Any) -> Any:
    stays_on_card = source.is_cuda and not kwargs and args and isinstance(args[0], torch.dtype)
    if stays_on_card or not is_large(source) or "copy" in kwargs or len(args) > 3:
        return real(source, *args, **kwargs)
    moved = None
    with contextlib.suppress(TypeError):
        device, dtype, non_blocking, layout = torch._C._nn._parse_to(*args, **kwargs)
        device, dtype = device or source.device, dtype or source.dtype
        changes = device.type != source.device.type or dtype != source.dtype
        if changes and layout is None and not any(each is True for each in args):
            moved = _moved(source, device, dtype, non_blocking)
    return real(source, *args, **kwargs) if moved is None else moved


def _as_to(where: Any, real: Any, source: Any, *args: Any, **kwargs: Any) -> Any:
    if args or kwargs or not (source.is_cpu or where == "cpu"):
        return real(source, *args, **kwargs)
    return _to(lambda *_: real(source), source, where)


def _clone(real: Any, *args: Any, **kwargs: Any) -> Any:
    if len(args) == 1 and not kwargs and is_zeros(args[0]):
        return new_zeros(args[0].shape, args[0].dtype)
    return real(*args, **kwargs)


def _pin(real: Any, tensor: Any, *args: Any, **kwargs: Any) -> Any:
    if is_zeros(tensor) and not tensor.is_pinned():
        return new_zeros(tensor.shape, tensor.dtype, is_pinned=True)
    return real(tensor, *args, **kwargs)


def _cat(real: Any, *args: Any, **kwargs: Any) -> Any:
    parts: Any = args[0] if len(args) == 1 and not kwargs else ()
    is_flat = bool(parts) and all(
        type(part) is Tensor and part.is_cpu and part.dim() == 1 and part.dtype == parts[0].dtype
        for part in parts
    )
    if is_flat and any(map(is_large, parts)) and all(map(holds_only_zeros, parts)):
        return new_zeros((sum(map(len, parts)),), parts[0].dtype)
    return real(*args, **kwargs)


def _scale(real: Any, tensor: Any, *args: Any, **kwargs: Any) -> Any:
    if tensor.is_cpu and len(args) == 1 and not kwargs and tensor.is_floating_point():
        factor = args[0]
        if type(factor) is Tensor and factor.is_cpu and factor.dim() == 0:
            factor = None if factor.requires_grad else factor.item()
        is_sound = isinstance(factor, (int, float)) and 0 < factor < torch.finfo(tensor.dtype).max
        if is_sound and is_zeros(tensor) and make_zeros(tensor):
            return tensor
    return real(tensor, *args, **kwargs)


def holds_only_zeros(tensor: Any) -> bool:
    """For a tensor of any size on the host."""
    has_graph = tensor.requires_grad and torch.is_grad_enabled()
    return not has_graph and (is_zeros(tensor) or not (is_large(tensor) or tensor.any()))


def _without_zeros(lists: Any) -> tuple[list[list[Any]], list[int]]:
    """Takes Adam's parameters, gradients, three moments and steps. Returns the lists less the
    parameters that it would leave at zero, and their places."""
    idle = [
        place
        for place, parameter in enumerate(lists[0])
        if parameter.is_cpu
        and all(is_zeros(each[place]) and make_zeros(each[place]) for each in lists[:5] if each)
    ]
    return [[t for place, t in enumerate(each) if place not in idle] for each in lists], idle


def _fused_adam(real: Any, *lists: Any, **kwargs: Any) -> Any:
    if len(lists) != 6 or not kwargs.get("eps"):
        return real(*lists, **kwargs)
    rest, _ = _without_zeros(lists)
    return real(*rest, **kwargs) if rest[0] else None


def _plain_adam(real: Any, *args: Any, **kwargs: Any) -> Any:
    """Its denominators are not zeros, so it is passed over whole."""
    if torch.compiler.is_compiling() or len(args) < 6 or not kwargs.get("eps"):
        return real(*args, **kwargs)
    with torch._C.DisableTorchFunction():
        rest, idle = _without_zeros(args[:6])
        temporaries: list[Any] = []
        for place in idle:
            args[5][place] += 1
            # The last denominator, a square root, and its quotient.
            parameter = args[0][place]
            del temporaries[:-1]
            temporaries += [new_zeros(parameter.shape, parameter.dtype) for _ in range(2)]
        del temporaries
    return real(*rest, *args[6:], **kwargs)


def stand_ins() -> dict[Any, Callable[..., Any]]:
    """By PyTorch's functions."""
    partial = functools.partial
    table: dict[Any, Any] = {
        torch.empty: allocate,
        torch.empty_like: allocate,
        torch.zeros: partial(_zeros, torch.empty),
        torch.zeros_like: partial(_zeros, torch.empty_like),
        torch.full: _full,
        Tensor.zero_: _fill,
        Tensor.fill_: _fill,
        Tensor.copy_: _copy,
        Tensor.to: _to,
        Tensor.cpu: partial(_as_to, "cpu"),
        torch.clone: _clone,
        Tensor.clone: _clone,
        Tensor.pin_memory: _pin,
        torch.cat: _cat,
        Tensor.mul_: _scale,
        Tensor.div_: _scale,
        torch._fused_adam_: _fused_adam,
        torch._fused_adamw_: _fused_adam,
    }
    table |= {cast: partial(_as_to, dtype) for cast, dtype in _CASTS.items()}
    return {real: partial(stand_in, real) for real, stand_in in table.items()}


def spare_zeros(calls: dict[Any, Callable[..., Any]]) -> None:
    """Adds to the `calls` that the mode makes in place of PyTorch's."""

    def moving(storage: Any, *_: Any, **__: Any) -> Any:
        undeclare(storage)
        return contextlib.nullcontext()

    calls.update(stand_ins())
    for name in ("resize_", "_share_fd_cpu_", "_share_filename_cpu_"):
        around(torch.UntypedStorage, name, moving)
    after_import("torch.optim.adam", lambda m: replace(m, "_single_tensor_adam", _plain_adam))
