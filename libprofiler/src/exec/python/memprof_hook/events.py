"""Words the allocator's history as memprof's events. Its C++ library adds them up."""

import array
import ctypes
import json
import os
from collections.abc import Callable
from typing import Any

from .stacks import LARGE_BYTES, Sightings, Stacks

# As memprof::Role and memprof::Event::Kind.
WEIGHTS, KV_CACHE, ACTIVATIONS, WORKSPACE, OTHER = range(5)
TRAINABLE_WEIGHTS, SAVED_ACTIVATIONS, LOGITS, WEIGHT_COPIES, GRADIENTS = range(5, 10)
OPTIMIZER_STATE, OPTIMIZER_TEMPORARIES, COMMUNICATION = range(10, 13)
ALLOCATE, FREE, RESERVE, RELEASE, OUT_OF_MEMORY, TAG, BEGIN_PHASE, END_PHASE = range(8)
IDLE, FOUND, RESUME, UPDATE = range(8, 12)
_KINDS = {
    "alloc": ALLOCATE,
    "free_completed": FREE,
    "segment_alloc": RESERVE,
    "segment_map": RESERVE,
    "segment_free": RELEASE,
    "segment_unmap": RELEASE,
}

# The role of each live block that has a known one, and its module, by address and bits.
Roles = dict[tuple[int, int], tuple[int, str]]
# Gives the role of a block that has lasted, from the one that it was born with, its size and
# its address.
Settle = Callable[[int, int, int], int]

_library = ctypes.CDLL(os.path.join(os.path.dirname(__file__), "..", "libmemprof_hook.so"))
_library.memprof_hook_record.argtypes = ctypes.c_int, ctypes.c_char_p, ctypes.c_size_t
_library.memprof_hook_record.restype = _library.memprof_hook_save.restype = ctypes.c_char_p
_library.memprof_hook_add_stacks.restype = ctypes.c_char_p


def _check(problem: bytes | None) -> None:
    if problem is not None:
        raise RuntimeError(problem.decode(errors="replace"))


def _encoded(value: Any) -> bytes:
    """A path that is not UTF-8 holds lone surrogates, which JSON cannot."""
    return json.dumps(value, ensure_ascii=False).encode(errors="replace")


def forget_events() -> None:
    _library.memprof_hook_forget()


class Events:
    """Of one device."""

    def __init__(self, device: int, stacks: Stacks | None = None) -> None:
        self._stacks = stacks
        # The stack and the size of the latest large block at each address.
        self._large: dict[int, tuple[int, int]] = {}
        self._device = device
        self._names = {"": 0}
        self._unsent = array.array("q")
        # The role and the size of live blocks that no tag has named, while they are followed.
        self._untagged: dict[int, tuple[int, int]] | None = None

    def add(
        self, kind: int, address: int = 0, size: int = 0, role: int = OTHER, name: str = ""
    ) -> None:
        number = self._names.setdefault(name, len(self._names))
        self._unsent.extend((kind, address, size, 0, role, number, 0, 0, 0, 0))

    def add_trace(
        self,
        trace: list[dict[str, Any]],
        role: int,
        limit: int,
        backward_from: int,
        seen: Sightings,
    ) -> None:
        """New blocks get `role`, until a tag says better."""
        extend, stacks = self._unsent.extend, self._stacks
        number_of = stacks.reader(backward_from) if stacks else None
        for entry in trace:
            if (kind := _KINDS.get(entry["action"])) is not None:
                address, size = entry["addr"], entry["size"]
                stack, thread = number_of(entry) if number_of and kind == ALLOCATE else (0, 0)
                extend((kind, address, size, entry["time_us"], role, 0, stack, thread, 0, 0))
                if stacks and size >= LARGE_BYTES and kind == ALLOCATE:
                    self._large[address] = stack, size
                    if sighting := seen.get((address, size)):
                        stacks.learn_shape(stack, size, sighting, live=False)
            elif entry["action"] == "oom":
                size = min(entry["size"], 1 << 62)
                extend((OUT_OF_MEMORY, 0, size, 0, role, 0, 0, 0, entry["device_free"], limit))
        for (address, size), sighting in seen.items():
            stack, allocated = self._large.get(address, (0, 0))
            if stacks and allocated == size:
                stacks.learn_shape(stack, size, sighting, live=True)
        if self._untagged is not None:
            for entry in trace:
                if entry["action"] == "alloc":
                    self._untagged[entry["addr"]] = role, entry["size"]
                elif entry["action"] == "free_completed":
                    self._untagged.pop(entry["addr"], None)

    def follow_blocks(self, wanted: bool) -> None:
        """Those that are allocated from now on."""
        self._untagged = {} if wanted else None

    def settle_blocks(self, settle: Settle) -> None:
        followed = self._untagged or {}
        born = {at: (role, settle(role, size, at)) for at, (role, size) in followed.items()}
        self.add_roles({(at, -1): (new, "") for at, (old, new) in born.items() if new != old})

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
        for (address, bits), (role, module) in roles.items():
            self.add(TAG, address, bits, role=role, name=module)
            if self._untagged:
                self._untagged.pop(address, None)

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
        if self._stacks:
            _check(_library.memprof_hook_add_stacks(_encoded(self._stacks.take_news())))
        text = _encoded(facts | {"names": list(self._names)})
        _check(_library.memprof_hook_save(text, os.fsencode(path)))
