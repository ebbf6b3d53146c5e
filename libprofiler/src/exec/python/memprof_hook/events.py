"""Words the allocator's history as memprof's events. Its C++ library adds them up."""

import array
import ctypes
import json
import os
from typing import Any

# As memprof::Category and memprof::Event::Kind.
WEIGHTS, KV_CACHE, ACTIVATIONS, WORKSPACE, OTHER = range(5)
ALLOCATE, FREE, RESERVE, RELEASE, OUT_OF_MEMORY, TAG, BEGIN_PHASE, END_PHASE = range(8)
IDLE, FOUND, RESUME = range(8, 11)
_KINDS = {
    "alloc": ALLOCATE,
    "free_completed": FREE,
    "segment_alloc": RESERVE,
    "segment_map": RESERVE,
    "segment_free": RELEASE,
    "segment_unmap": RELEASE,
}

# The category of each live block that has a known role, and its module, by address and bits.
Roles = dict[tuple[int, int], tuple[int, str]]

_library = ctypes.CDLL(os.path.join(os.path.dirname(__file__), "..", "libmemprof_hook.so"))
_library.memprof_hook_record.argtypes = ctypes.c_int, ctypes.c_char_p, ctypes.c_size_t
_library.memprof_hook_record.restype = _library.memprof_hook_save.restype = ctypes.c_char_p


def _check(problem: bytes | None) -> None:
    if problem is not None:
        raise RuntimeError(problem.decode(errors="replace"))


def forget_events() -> None:
    _library.memprof_hook_forget()


class Events:
    """Of one device."""

    def __init__(self, device: int) -> None:
        self._device = device
        self._names = {"": 0}
        self._unsent = array.array("q")

    def add(
        self, kind: int, address: int = 0, size: int = 0, category: int = OTHER, name: str = ""
    ) -> None:
        number = self._names.setdefault(name, len(self._names))
        self._unsent.extend((kind, address, size, 0, category, number, 0, 0))

    def add_trace(self, trace: list[dict[str, Any]], category: int, limit: int) -> None:
        """New blocks get `category`, until a tag says better."""
        extend = self._unsent.extend
        for entry in trace:
            if (kind := _KINDS.get(entry["action"])) is not None:
                extend((kind, entry["addr"], entry["size"], entry["time_us"], category, 0, 0, 0))
            elif entry["action"] == "oom":
                size = min(entry["size"], 1 << 62)
                extend((OUT_OF_MEMORY, 0, size, 0, category, 0, entry["device_free"], limit))

    def add_state(self, segments: list[dict[str, Any]]) -> None:
        """For where the trace that led to it is not whole."""
        for segment in segments:
            address = segment["address"]
            for block in segment["blocks"]:
                if block["state"] != "inactive":
                    self.add(FOUND, address, block["requested_size"])
                address += block["size"]
        self.add(RESUME, size=sum(segment["total_size"] for segment in segments))

    def add_roles(self, roles: Roles) -> None:
        for (address, bits), (category, module) in roles.items():
            self.add(TAG, address, bits, category=category, name=module)

    def _send(self) -> None:
        events, self._unsent = self._unsent.tobytes(), array.array("q")
        _check(_library.memprof_hook_record(self._device, events, len(events)))

    def live(self) -> list[int]:
        """The bytes of each category now."""
        self._send()
        split = (ctypes.c_int64 * 5)()
        _library.memprof_hook_live(self._device, split)
        return list(split)

    def save(self, facts: dict[str, Any], path: str) -> None:
        self._send()
        # A path that is not UTF-8 holds lone surrogates, which JSON cannot.
        text = json.dumps(facts | {"names": list(self._names)}, ensure_ascii=False)
        _check(_library.memprof_hook_save(text.encode(errors="replace"), os.fsencode(path)))
