"""Joins Python's native calls to the virtual GPU, where there is one."""

import functools
from typing import Any

from . import calling_line
from .patching import after_import

# cuda.bindings has a runtime of its own, linked statically. These take integers, and give so many.
_BOUND = {
    "cudaDeviceGetAttribute": 1,
    "cudaDeviceSynchronize": 0,
    "cudaDriverGetVersion": 1,
    "cudaGetDevice": 1,
    "cudaGetDeviceCount": 1,
    "cudaMemcpyAsync": 0,
    "cudaRuntimeGetVersion": 1,
    "cudaSetDevice": 0,
}
_callbacks = []


def lead_to_stand_ins(ctypes: Any) -> None:
    process = ctypes.CDLL(None)
    if not hasattr(process, "memprof_virtual_gpu_on_stop"):
        return

    def forward(runtime: Any, name: str, results: int) -> None:
        def word(argument: Any) -> Any:
            return ctypes.c_void_p(int(argument))

        def call(*arguments: Any) -> tuple[Any, ...]:
            places = [ctypes.c_int() for _ in range(results)]
            status = process[name](*map(ctypes.byref, places), *map(word, arguments))
            return runtime.cudaError_t(status), *(place.value for place in places)

        setattr(runtime, name, call)

    def forward_all(runtime: Any) -> None:
        for name, results in _BOUND.items():
            forward(runtime, name, results)

    after_import("cuda.bindings.runtime", forward_all)

    def give_line(place: int, room: int) -> None:
        line = calling_line().encode(errors="replace")[-room:]
        ctypes.memmove(place, line, len(line))

    _callbacks.append(ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_size_t)(give_line))
    process.memprof_virtual_gpu_on_stop(_callbacks[-1])


@functools.cache
def _queue_taker() -> Any:
    import ctypes

    take, first = (
        ctypes.PyDLL(None).memprof_virtual_gpu_take_queue,
        ctypes.POINTER(ctypes.c_int64)(),
    )
    return functools.partial(take, ctypes.byref(first)), first


def take_queue() -> list[int]:
    """The virtual GPU's entries since the last call, of four integers each."""
    take, first = _queue_taker()
    entries = take()
    return list(first[: 4 * entries])


def virtual_counters() -> Any:
    """Its launches and read-backs, as they change. None on a real card."""
    import ctypes

    tally = getattr(ctypes.CDLL(None), "memprof_virtual_gpu_tally", None)
    if tally is None:
        return None
    tally.restype = ctypes.c_void_p
    return memoryview((ctypes.c_char * 16).from_address(tally())).cast("B").cast("q")
