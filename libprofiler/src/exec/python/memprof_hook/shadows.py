"""Host copies of small integer and Boolean tensors that are on the virtual GPU.

A copy hangs on its tensor's storage, so views share it and it ends with the storage.
"""

from collections.abc import Iterator
from typing import Any

import torch

MOST_ELEMENTS = 1 << 22
TRACKED = {torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64}


class UnknownError(Exception):
    """A tensor's values are not known."""


def tensors_in(value: Any) -> Iterator[Any]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, (list, tuple)):
        for item in value:
            if not isinstance(item, (int, float)):
                yield from tensors_in(item)
    elif isinstance(value, dict):
        yield from tensors_in(list(value.values()))
    elif isinstance(value, slice):
        yield from tensors_in((value.start, value.stop, value.step))


def rebuilt(value: Any, convert: Any) -> Any:
    """`value` with `convert` applied to everything but its containers."""
    if type(value) in (list, tuple):
        return type(value)(rebuilt(item, convert) for item in value)
    if type(value) is dict:
        return {key: rebuilt(item, convert) for key, item in value.items()}
    if type(value) is slice:
        return slice(*rebuilt((value.start, value.stop, value.step), convert))
    return convert(value)


def is_tracked(tensor: Any) -> bool:
    return bool(
        type(tensor) in (torch.Tensor, torch.nn.Parameter)
        and tensor.dtype in TRACKED
        and tensor.is_cuda
        and tensor.layout is torch.strided
        # Inside vmap, as in FlexAttention's masks, it has no storage.
        and not torch._C._functorch.is_functorch_wrapped_tensor(tensor)
    )


class Shadows:
    """Its methods must be called with torch functions disabled."""

    def __init__(self) -> None:
        self._epoch = 0
        self._doubts = 0

    def forget_changed(self) -> None:
        """After work that PyTorch itself did, and so counted in its tensors' versions."""
        self._doubts += 1

    def forget_all(self) -> None:
        self._epoch += 1

    def forget(self, tensor: Any) -> None:
        if is_tracked(tensor):
            tensor.untyped_storage().memprof_shadow = (-1, None)

    def of(self, tensor: Any) -> Any:
        """A view of the copy, through which a write changes it. Raises UnknownError."""
        if tensor.is_cuda and tensor.numel() == 0:
            return torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu")
        if not is_tracked(tensor) or tensor.numel() > MOST_ELEMENTS:
            raise UnknownError
        storage = tensor.untyped_storage()
        epoch, host = getattr(storage, "memprof_shadow", (-1, None))
        if host is None or epoch != self._epoch or host.nbytes() != storage.nbytes():
            raise UnknownError
        version = None if tensor.is_inference() else tensor._version
        doubts, before = getattr(storage, "memprof_version", (self._doubts, None))
        if doubts != self._doubts and (version is None or version != before):
            raise UnknownError
        storage.memprof_version = self._doubts, version
        view = torch.empty(0, dtype=tensor.dtype, device="cpu")
        return view.set_(host, tensor.storage_offset(), tensor.shape, tensor.stride())

    def knows(self, tensor: Any) -> bool:
        try:
            self.of(tensor)
        except UnknownError:
            return False
        return True

    def _start(self, storage: Any) -> None:
        storage.memprof_shadow = self._epoch, torch.UntypedStorage(storage.nbytes())
        storage.memprof_version = self._doubts, None

    def assign(self, tensor: Any, values: Any) -> None:
        """Gives values to a tensor that fills its storage. Any other stays unknown."""
        if not is_tracked(tensor):
            return
        storage = tensor.untyped_storage()
        count = tensor.numel()
        if 0 < count <= MOST_ELEMENTS and count * tensor.element_size() == storage.nbytes():
            self._start(storage)
            try:
                self.of(tensor).copy_(values)
            except RuntimeError:
                self.forget(tensor)

    def write(self, tensors: list[Any], values: list[Any]) -> None:
        """For tensors that are parts of a known storage, or that fill theirs between them."""
        for tensor, new in zip(tensors, values, strict=True):
            storage = tensor.untyped_storage()
            covered = sum(t.nbytes for t in tensors if t.untyped_storage() is storage)
            if covered == storage.nbytes() and not self.knows(tensor):
                self._start(storage)
            self.of(tensor).copy_(new)

    def follow_resize(self, tensor: Any) -> None:
        """What the storage gained is undefined, on a card too."""
        storage = tensor.untyped_storage()
        epoch, host = getattr(storage, "memprof_shadow", (-1, None))
        if host is None or epoch != self._epoch or tensor.numel() > MOST_ELEMENTS:
            raise UnknownError
        host.resize_(storage.nbytes())
