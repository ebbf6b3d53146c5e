"""Follows the floats that a program reads from the virtual GPU, which are zeros.

Most are only logged. One raises the alarm when the program decides something by it, or takes it
where it cannot be followed. A loss never does: at the most, it ends the training early.
"""

import collections
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch

from . import calling_line
from .shadows import rebuilt, tensors_in

_HARMLESS = (
    # What these read goes into a file, an image, a metric, a scale or a server's answer.
    "diffusers/image_processor.py",
    "stable_diffusion/safety_checker.py",
    "torch/serialization.py",
    "safetensors/torch.py",
    "transformers/trainer_pt_utils.py",
    "vllm/model_executor/layers/quantization/kv_cache.py",
    "vllm/v1/outputs.py",
    "vllm/v1/worker/gpu/async_utils.py",
    # Zeros tell these that no gradient overflowed, and that no draw is out of range.
    "grad_scaler.py",
    "deepspeed/runtime/zero/stage_1_and_2.py",
    "deepspeed/runtime/zero/stage3.py",
    "deepspeed/runtime/bf16_optimizer.py",
    "deepspeed/runtime/fp16/fused_optimizer.py",
    "deepspeed/runtime/fp16/unfused_optimizer.py",
    "torch/nn/init.py",
)
# These read where each expert's rows begin, to write into an output that is made already.
_GROUPED = {"grouped_mm", "_grouped_mm", "grouped_mm_fallback"}
_DECIDING = {"__bool__", "__int__", "__index__", "__contains__", "is_nonzero", "equal", "allclose"}
_LEAVING = {"__float__", "__complex__", "numpy", "__array__", "__dlpack__"}
_COPYING = {"item", "tolist", "cpu", "to", "copy_", "type", "type_as", "__setitem__"} | _LEAVING
_FROM_NUMBERS = {"tensor", "as_tensor", "asarray"}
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
            return float, (float.__float__(self),)

    def method(name: str, decides: bool) -> Any:
        def call(self: float, *others: Any) -> Any:
            result = getattr(float, name)(self, *others)
            if type(result) is float and not decides:
                return Unknown(result)
            if result is not NotImplemented:
                alarm()
            return result

        return call

    binary = "add", "sub", "mul", "truediv", "floordiv", "mod", "divmod", "pow"
    for name in (*binary, *(f"r{each}" for each in binary), "neg", "pos", "abs", "round"):
        setattr(Unknown, f"__{name}__", method(f"__{name}__", False))
    for name in (
        "lt",
        "le",
        "gt",
        "ge",
        "eq",
        "ne",
        "bool",
        "int",
        "float",
        "floor",
        "ceil",
        "trunc",
    ):
        setattr(Unknown, f"__{name}__", method(f"__{name}__", True))
    return Unknown


def _has(mark: str, tensor: Any) -> bool:
    plain = type(tensor) is torch.Tensor and tensor.layout is torch.strided
    return plain and hasattr(tensor.untyped_storage(), mark)


class Floats:
    """Its methods must be called with torch functions disabled."""

    def __init__(self) -> None:
        self.decisions: collections.Counter[str] = collections.Counter()
        self._unknown = _unknown_float(self._alarm)
        self.were_read = False

    def _alarm(self) -> None:
        if not is_harmless_here():
            self.decisions[calling_line()] += 1

    def note_losses(self, losses: Any) -> None:
        """A program may have read one already, before its backward pass showed what it was."""
        with torch._C.DisableTorchFunction():
            for loss in tensors_in(losses):
                if type(loss) is torch.Tensor and loss.numel() == 1:
                    storage = loss.untyped_storage()
                    self.decisions -= getattr(storage, "memprof_decisions", collections.Counter())
                    storage.memprof_decisions = collections.Counter()
                    storage.memprof_loss = True

    def can_follow(self, name: str, args: Any) -> bool:
        """Whether a call that read from the device did no more than bring floats to the host."""
        sources = [tensor for tensor in tensors_in(args) if tensor.is_cuda]
        floats = all(tensor.is_floating_point() for tensor in sources)
        return name in _TEXT | _GROUPED or (name in _COPYING and floats) or is_harmless_here()

    def has_unknown(self, name: str, args: Any, kwargs: Any) -> bool:
        if name in _FROM_NUMBERS and args and _first_number(args[0]) is self._unknown:
            return True
        return any(_has("memprof_unknown", t) for t in tensors_in((args, kwargs)) if not t.is_cuda)

    def follow(self, name: str, args: Any, result: Any) -> Any:
        """`result` was made of unknown floats. Returns it, marked."""
        if name in _GROUPED or is_harmless_here():
            return result
        self.were_read = True
        if (
            name in _COPYING
            and name not in ("copy_", "__setitem__")
            and _has("memprof_loss", args[0])
        ):
            return result
        if name in _DECIDING | _LEAVING:
            self._alarm()
            if type(args[0]) is torch.Tensor and args[0].layout is torch.strided:
                kept = vars(args[0].untyped_storage())
                kept.setdefault("memprof_decisions", collections.Counter())[calling_line()] += 1
        for tensor in tensors_in(args[0] if name == "__setitem__" else result):
            if tensor.is_cuda and name not in _FROM_NUMBERS:
                continue
            if tensor.is_floating_point() and tensor.layout is torch.strided:
                tensor.untyped_storage().memprof_unknown = True
            else:
                self._alarm()
        if name in ("item", "tolist"):
            return rebuilt(result, lambda x: self._unknown(x) if type(x) is float else x)
        return result


def _first_number(data: Any) -> type:
    """Its type."""
    while isinstance(data, (list, tuple)) and data:
        data = data[0]
    return type(data)
