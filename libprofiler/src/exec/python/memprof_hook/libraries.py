"""Gives the Python lines of a program that uses CUDA through CuPy or ONNX Runtime.

The library that watches CUDA's own calls cannot ask for them: it would need Python's lock, while
the caller may hold a lock that another Python thread waits for.
"""

import contextlib
import ctypes
import functools
import sys
import threading
from collections.abc import Iterator
from typing import Any

from .native import virtual_counters
from .patching import around

_thread = threading.local()


@functools.cache
def _watcher() -> Any:
    """None in a process that is left to the hook for PyTorch."""
    find = ctypes.CDLL(None).memprof_cuda_agent
    find.restype = ctypes.c_void_p
    handle = find()
    return ctypes.CDLL("", handle=handle) if handle else None


def _stack() -> bytes:
    lines = []
    frame: Any = sys._getframe()
    while frame is not None:
        code = frame.f_code
        if code.co_filename != contextlib.__file__:
            lines.append(f"{frame.f_lineno or 0}\t{code.co_name}\t{code.co_filename}")
        frame = frame.f_back
    return "\n".join(reversed(lines)).encode(errors="replace")


def _set_stack(stack: bytes | None) -> None:
    if watcher := _watcher():
        watcher.memprof_python_set_stack(stack)
        _thread.stack = stack


@contextlib.contextmanager
def _in_onnx_runtime(*_: Any, **__: Any) -> Iterator[None]:
    outer = getattr(_thread, "stack", None)
    _set_stack(_stack())
    if watcher := _watcher():
        watcher.memprof_python_note_growing_arena()
    try:
        yield
    finally:
        _set_stack(outer)


def follow_onnx_runtime(module: Any) -> None:
    """Its arena has no hooks, so its buffers count whole, under the call that made it grow."""
    for name in ("__init__", "run", "run_with_iobinding", "run_with_ort_values"):
        around(module.InferenceSession, name, _in_onnx_runtime)
    if virtual_counters() is not None:
        # Where CUDA fails it, it would go on with the processor, and so seem to fit.
        module.InferenceSession._enable_fallback = property(lambda _: False, lambda *_: None)


def follow_cupy(cupy: Any) -> None:
    """Its pool is an arena. CuPy's hooks are those of one thread, here the one that imported it."""

    class Blocks(cupy.cuda.MemoryHook):  # type: ignore[misc]
        name = "memprof"

        def malloc_preprocess(self, **_: int) -> None:
            _set_stack(_stack())

        def malloc_postprocess(self, *, size: int, mem_ptr: int, **_: int) -> None:
            if mem_ptr and (watcher := _watcher()):
                watcher.memprof_python_allocate(ctypes.c_void_p(mem_ptr), ctypes.c_size_t(size))
            _set_stack(None)

        # Python empties this module as it exits, before it frees the last arrays.
        def free_preprocess(
            self, *, mem_ptr: int, find: Any = _watcher, word: Any = ctypes.c_void_p, **_: int
        ) -> None:
            if watcher := find():
                watcher.memprof_python_free(word(mem_ptr))

    Blocks().__enter__()
