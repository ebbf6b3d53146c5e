"""Joins Python's native calls to the virtual GPU, where there is one."""

from typing import Any

from . import calling_line

# The libraries that programs open by name, and the virtual GPU stands in for.
_STOOD_IN = ("libcudart", "libcublas", "libcudnn", "libnccl")
_callbacks = []


def lead_to_stand_ins(ctypes: Any) -> None:
    """A function that is taken from a library's own handle would pass over the preloaded one."""
    process = ctypes.CDLL(None)
    if not hasattr(process, "memprof_virtual_gpu_on_stop"):
        return
    look_up = ctypes.CDLL.__getitem__

    def prefer_stand_in(library: Any, name: Any) -> Any:
        if str(library._name).rpartition("/")[2].startswith(_STOOD_IN):
            try:
                return look_up(process, name)
            except AttributeError:
                pass
        return look_up(library, name)

    ctypes.CDLL.__getitem__ = prefer_stand_in

    def give_line(place: int, room: int) -> None:
        line = calling_line().encode(errors="replace")[-room:]
        ctypes.memmove(place, line, len(line))

    _callbacks.append(ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_size_t)(give_line))
    process.memprof_virtual_gpu_on_stop(_callbacks[-1])


def virtual_counters() -> Any:
    """Its launches and read-backs, as they change. None on a real card."""
    import ctypes

    tally = getattr(ctypes.CDLL(None), "memprof_virtual_gpu_tally", None)
    if tally is None:
        return None
    tally.restype = ctypes.c_void_p
    return memoryview((ctypes.c_char * 16).from_address(tally())).cast("B").cast("q")
