"""Follows the floats that a program reads from the virtual GPU, which are zeros.

Most are only logged. One raises the alarm when the program decides something by it, or takes it
where it cannot be followed.
"""

import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch

from .shadows import rebuilt, tensors_in

# What these read goes into a file, or says that no gradient overflowed or no draw is out of range.
_HARMLESS = ("torch/serialization.py", "safetensors/torch.py", "grad_scaler.py", "torch/nn/init.py")
# These read where each expert's rows begin, to write into an output that is made already.
_GROUPED = {"grouped_mm", "_grouped_mm"}
_DECIDING = {"__bool__", "__int__", "__index__", "__contains__", "is_nonzero", "equal", "allclose"}
_LEAVING = {"__float__", "__complex__", "numpy", "__array__", "__dlpack__"}
_COPYING = {"item", "tolist", "cpu", "to", "copy_", "type", "type_as", "__setitem__"} | _LEAVING
_TEXT = {"__repr__", "__format__"}


def is_harmless_here() -> bool:
    frame: FrameType | None = sys._getframe()
    while frame is not None and not frame.f_code.co_filename.endswith(_HARMLESS):
        frame = frame.f_back
    return frame is not None


def _unknown_float(alarm: Callable[[], None]) -> type:
    class Unknown(float):
        __hash__ = float.__hash__

        def __reduce__(self) -> Any:
            return float, (float(self),)

    def method(name: str, decides: bool) -> Any:
        def call(self: float, *others: Any) -> Any:
            result = getattr(float, name)(self, *others)
            if type(result) is float:
                return Unknown(result)
            if result is not NotImplemented and (decides or type(result) is int):
                alarm()
            return result

        return call

    binary = "add", "sub", "mul", "truediv", "floordiv", "mod", "pow"
    for name in (*binary, *(f"r{each}" for each in binary), "neg", "pos", "abs", "round"):
        setattr(Unknown, f"__{name}__", method(f"__{name}__", False))
    for name in ("lt", "le", "gt", "ge", "eq", "ne", "bool", "int", "floor", "ceil", "trunc"):
        setattr(Unknown, f"__{name}__", method(f"__{name}__", True))
    return Unknown


def _is_marked(tensor: Any) -> bool:
    plain = type(tensor) is torch.Tensor and tensor.layout is torch.strided
    return plain and hasattr(tensor.untyped_storage(), "memprof_unknown")


class Floats:
    """Its methods must be called with torch functions disabled."""

    def __init__(self, alarm: Callable[[], None]) -> None:
        self._alarm: Callable[[], None] = lambda: None if is_harmless_here() else alarm()
        self._unknown = _unknown_float(self._alarm)
        self.trains = False
        self.were_read = False
        self.on_host = False

    def can_follow(self, name: str, args: Any) -> bool:
        """Whether a call that read from the device did no more than bring floats to the host."""
        sources = [tensor for tensor in tensors_in(args) if tensor.is_cuda]
        floats = all(tensor.is_floating_point() for tensor in sources)
        return name in _TEXT | _GROUPED or (name in _COPYING and floats) or is_harmless_here()

    def has_unknown(self, args: Any, kwargs: Any) -> bool:
        return any(_is_marked(t) for t in tensors_in((args, kwargs)) if not t.is_cuda)

    def follow(self, name: str, args: Any, result: Any) -> Any:
        """`result` was made of unknown floats. Returns it, marked."""
        if name in _GROUPED or is_harmless_here():
            return result
        self.were_read = True
        # A loss: at the most, it ends the training early.
        is_loss = self.trains and name in _LEAVING and args[0].numel() == 1
        if name in _DECIDING or (name in _LEAVING and not is_loss):
            self._alarm()
        for tensor in tensors_in(args[0] if name == "__setitem__" else result):
            if tensor.is_cuda:
                continue
            if tensor.is_floating_point() and tensor.layout is torch.strided:
                tensor.untyped_storage().memprof_unknown = self.on_host = True
            else:
                self._alarm()
        if name in ("item", "tolist"):
            return rebuilt(result, lambda x: self._unknown(x) if type(x) is float else x)
        return result
