"""Takes the allocator's history in stretches, each with the role of what was allocated in it."""

import inspect
from typing import Any, NamedTuple

import torch

from .events import BEGIN_PHASE, OTHER, TAG, WEIGHTS, WORKSPACE, Events, Roles, Settle
from .facts import Facts
from .stacks import Sightings, Stacks

# In one stretch. If there are more, the peak among them has no split.
_MOST_EVENTS = 1_000_000
_record = torch.cuda.memory._record_memory_history
_CAN_CLEAR = "clear_history" in inspect.signature(_record).parameters


class _Stretch(NamedTuple):
    snapshot: dict[str, Any]
    role: int
    # What was learnt at its end.
    tags: Roles
    settle: Settle | None
    seen: Sightings
    backward_from: int


def stop_history() -> None:
    _record(None)


def clear_history(with_stacks: bool) -> None:
    settings = {"context": "alloc" if with_stacks else None, "max_entries": _MOST_EVENTS}
    if _CAN_CLEAR:
        _record("all", stacks="python", clear_history=True, **settings)
    else:
        _record(None)
        _record("all", stacks="python", **settings)


class History:
    def __init__(self, devices: range, facts: Facts, stacks: Stacks | None) -> None:
        self._stacks = stacks
        self._devices = devices
        self._facts = facts
        # Of the devices that have been used.
        self.events: dict[int, Events] = {}
        self._unread: list[_Stretch] = []
        # Of the stretch that is under way.
        self.role = OTHER
        # The stack that began the backward pass, during one.
        self.backward_from = 0

    def cut(self, tags: Roles | None = None, settle: Settle | None = None) -> None:
        """Ends the stretch. `settle` is asked about each untagged block since the last `read`."""
        # In PyTorch 2.8 this imports torch._dynamo, whose import needs its own mode to work.
        with torch._C._EnableTorchFunction():
            snapshot = torch.cuda.memory._snapshot()
        clear_history(self._stacks is not None)
        self._facts.expandable = snapshot.get("allocator_settings", {}).get("expandable_segments")
        traces = snapshot["device_traces"]
        for device in self._devices:
            # Recent versions note each snapshot in every device's trace.
            trace = traces[device] if device < len(traces) else ()
            if device not in self.events and any(e["action"] != "snapshot" for e in trace):
                self.events[device] = Events(device, self._stacks)
        if all(len(trace) < _MOST_EVENTS for trace in traces):
            del snapshot["segments"]
        seen = self._stacks.take_sightings() if self._stacks else {}
        self._unread.append(
            _Stretch(snapshot, self.role, tags or {}, settle, seen, self.backward_from)
        )

    def read(
        self, phase: str = "", tokens: int = 0, settle: Settle | None = None
    ) -> tuple[int, bool]:
        """Returns by how much the live bytes grew, and whether any weights were freed."""
        self.cut(settle=settle)
        unread, self._unread = self._unread, []
        growth, lost_weights = 0, False
        for device, events in self.events.items():
            if phase:
                events.add(BEGIN_PHASE, size=tokens, name=phase)
            before = events.live()
            events.follow_blocks(any(stretch.settle for stretch in unread))
            for snapshot, role, tags, settle_then, seen, backward_from in unread:
                if len(trace := snapshot["device_traces"][device]) < _MOST_EVENTS:
                    limit = self._facts.allowed_bytes(device)
                    events.add_trace(trace, role, limit, backward_from, seen)
                else:
                    events.add_state([s for s in snapshot["segments"] if s["device"] == device])
                events.add_roles(tags)
                if settle_then:
                    events.settle_blocks(settle_then)
            after = events.live()
            growth += sum(after) - sum(before)
            lost_weights |= after[WEIGHTS] < before[WEIGHTS]
        return growth, lost_weights

    def add(self, kind: int) -> None:
        for events in self.events.values():
            events.add(kind)

    def add_roles(self, roles: Roles) -> None:
        for events in self.events.values():
            events.add_roles(roles)

    def find_workspaces(self) -> None:
        """At the very end: cuBLAS's workspaces are the blocks that this frees."""
        torch._C._cuda_clearCublasWorkspaces()
        self.cut()
        traces = self._unread.pop().snapshot["device_traces"]
        for device, events in self.events.items():
            for entry in traces[device]:
                if entry["action"] == "free_completed":
                    events.add(TAG, entry["addr"], role=WORKSPACE)
