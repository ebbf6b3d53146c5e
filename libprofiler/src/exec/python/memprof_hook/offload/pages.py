"""Large tensors of zeros on the host, which count in full and take no memory here.

Their pages are private and untouched, so they read as zeros and can be written as any others.
Whether a tensor still holds only zeros is asked of its pages each time, so no value can go stale.
These functions must be called with torch functions disabled, or from inside the mode.
"""

import ctypes
import functools
import mmap
from collections.abc import Callable
from typing import Any

import torch

LEAST_BYTES = 1 << 20
_NO_RESERVE = 0x4000
# Those whose 0 has no bit set.
_DTYPES = {torch.float32, torch.bfloat16, torch.float16, torch.float64, torch.uint8, torch.int8}


@functools.cache
def _native(name: str) -> Any:
    function = ctypes.PyDLL(None)[f"memprof_host_{name}"]
    function.argtypes, function.restype = (ctypes.c_void_p, ctypes.c_size_t), ctypes.c_bool
    return function


class _Declaration:
    """Hangs on a storage, and so ends with it."""

    def __init__(self, storage: Any) -> None:
        self._forget = functools.partial(_native("forget"), storage.data_ptr(), storage.nbytes())
        _native("declare")(storage.data_ptr(), storage.nbytes())

    def __del__(self) -> None:
        self._forget()


def undeclare(storage: Any) -> None:
    """Before its bytes move elsewhere."""
    vars(storage).pop("memprof_declaration", None)


def untouched(shape: Any, dtype: Any) -> Any:
    """Zeros that may be larger than this machine's RAM. They do not count."""
    size = torch.Size(shape).numel() * dtype.itemsize
    if size == 0:
        return torch.zeros(shape, dtype=dtype, device="cpu")
    pages = mmap.mmap(-1, size, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _NO_RESERVE)
    tensor = torch.frombuffer(pages, dtype=dtype).view(shape).detach()
    tensor.untyped_storage().memprof_private = True
    return tensor


def allocate(empty: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Calls one of the `empty` functions, also for more than Linux would promise."""
    try:
        return empty(*args, **kwargs)
    except RuntimeError as error:
        if "DefaultCPUAllocator" not in str(error):
            raise
        like = empty(*args, **kwargs | {"device": "meta"})
        try:
            return untouched(like.shape, like.dtype).requires_grad_(like.requires_grad)
        except (OSError, OverflowError):
            raise error from None


def is_large(tensor: Any) -> bool:
    """And plain, on any device, with nothing for autograd to record."""
    return bool(
        type(tensor) in (torch.Tensor, torch.nn.Parameter)
        and tensor.layout is torch.strided
        and not (tensor.is_nested or torch._C._len_torch_dispatch_stack())
        and tensor.nbytes >= LEAST_BYTES
        and tensor.dtype in _DTYPES
        and tensor.is_contiguous()
        and not (tensor.requires_grad and torch.is_grad_enabled())
        and not torch._C._are_functorch_transforms_active()
    )


def _is_private(tensor: Any) -> bool:
    """Only PyTorch's own allocators can resize a storage."""
    if not (is_large(tensor) and tensor.is_cpu):
        return False
    storage = tensor.untyped_storage()
    is_ours = storage.resizable() or hasattr(storage, "memprof_private")
    return is_ours and storage.nbytes() > 0 and not storage.is_shared()


def is_zeros(tensor: Any) -> bool:
    """False for any but a large tensor on the host."""
    return _is_private(tensor) and bool(_native("is_zeros")(tensor.data_ptr(), tensor.nbytes))


def make_zeros(tensor: Any) -> bool:
    """As `zero_()`, without touching it. False, and nothing is done, where that cannot be."""
    if not _is_private(tensor):
        return False
    start, size = tensor.data_ptr(), tensor.nbytes
    if not _native("is_declared")(start, size):
        storage = tensor.untyped_storage()
        # A real run might never touch the rest.
        if size != storage.nbytes():
            return False
        undeclare(storage)
        storage.memprof_declaration = _Declaration(storage)
    _native("zero")(start, size)
    if not tensor.is_inference():
        torch.autograd.graph.increment_version(tensor)
    return True


def new_zeros(shape: Any, dtype: Any, is_pinned: bool = False) -> Any:
    tensor = allocate(torch.empty, shape, dtype=dtype, device="cpu", pin_memory=is_pinned)
    return tensor if make_zeros(tensor) else tensor.zero_()
