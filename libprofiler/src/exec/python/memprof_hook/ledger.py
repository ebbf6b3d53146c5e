"""Adds up the allocator's trace, one stretch at a time, once its tensors' roles are known."""

from dataclasses import dataclass
from typing import Any

CATEGORIES = ("weights", "kv_cache", "activations", "workspace", "other")
WEIGHTS, KV_CACHE, ACTIVATIONS, WORKSPACE, OTHER = range(5)
_MOST_POINTS = 128


@dataclass(slots=True)
class Block:
    size: int
    category: int
    born: int
    module: str = ""


@dataclass(slots=True)
class Moment:
    """The highest total of a run of events."""

    event: int
    split: list[int]
    phase: str
    time_ms: float
    reserved: int


# The category of each live address that has a known role, and its module.
Roles = dict[int, tuple[int, str]]


class Ledger:
    def __init__(self) -> None:
        self.live: dict[int, Block] = {}
        self.at_peak: list[Block] = []
        self.peak = 0
        self.peak_phase = ""
        self.timeline: list[Moment] = []
        self.most_activations = Moment(0, [0] * 5, "", 0, 0)
        self.failure: dict[str, Any] | None = None
        self.lost_weights = False
        self._events = 0
        self._reserved = 0
        self._point_length = 1
        self._point_end = 0
        self._steps: list[tuple[Block, int, int]] = []
        self._failed: tuple[int, dict[str, Any], list[Block]] | None = None

    def split(self) -> list[int]:
        return split_of(self.live.values())

    def restart(self, segments: list[dict[str, Any]]) -> None:
        """Takes the allocator's present state, where the trace that led to it is not whole."""
        before, self.live = self.live, {}
        self._reserved = sum(segment["total_size"] for segment in segments)
        for segment in segments:
            address = segment["address"]
            for block in segment["blocks"]:
                size = block["requested_size"]
                if block["state"] != "inactive":
                    same = address in before and before[address].size == size
                    self.live[address] = (
                        before[address] if same else Block(size, OTHER, self._events)
                    )
                address += block["size"]

    def read(self, trace: list[dict[str, Any]], category: int) -> None:
        """New blocks get `category`, until `close` is told better."""
        live, steps, reserved = self.live, self._steps, self._reserved
        for entry in trace:
            action = entry["action"]
            if action == "alloc":
                size = entry["size"]
                block = live[entry["addr"]] = Block(size, category, self._events + len(steps))
                steps.append((block, size, reserved))
            elif action == "free_completed":
                if freed := live.pop(entry["addr"], None):
                    steps.append((freed, -freed.size, reserved))
                    self.lost_weights |= freed.category == WEIGHTS
            elif action in ("segment_alloc", "segment_map"):
                reserved += entry["size"]
            elif action in ("segment_free", "segment_unmap"):
                reserved -= entry["size"]
            elif action == "oom":
                self._failed = reserved, entry, list(live.values())
        self._reserved = reserved

    def close(self, roles: Roles, phase: str, from_ms: float, to_ms: float) -> tuple[int, int]:
        """Returns the highest total and the number of allocations in what was read."""
        for address, (category, module) in roles.items():
            if block := self.live.get(address):
                block.category, block.module = category, module
        steps, self._steps = self._steps, []
        split = self.split()
        for block, change, _ in steps:
            split[block.category] -= change
        total = highest = sum(split)
        top, allocations = -1, 0
        point_total = sum(self.timeline[-1].split) if self.timeline else -1
        most_activations = self.most_activations.split[ACTIVATIONS]
        for index, (block, change, reserved) in enumerate(steps):
            split[block.category] += change
            total += change
            if change < 0:
                continue
            allocations += 1
            event = self._events + index
            if total > highest:
                highest, top = total, index
            begins = event >= self._point_end
            if begins or total > point_total or split[ACTIVATIONS] > most_activations:
                time_ms = from_ms + (to_ms - from_ms) * index / len(steps)
                moment = Moment(event, split.copy(), phase, time_ms, reserved)
                if split[ACTIVATIONS] > most_activations:
                    most_activations, self.most_activations = split[ACTIVATIONS], moment
                if begins or total > point_total:
                    self._add_moment(moment, begins)
                    point_total = total
        self._events += len(steps)
        if highest > self.peak:
            later = {id(block) for block, change, _ in steps[top + 1 :] if change > 0}
            gone = [block for block, change, _ in steps[top + 1 :] if change < 0]
            self.at_peak = [b for b in (*self.live.values(), *gone) if id(b) not in later]
            self.peak, self.peak_phase = highest, phase
        self._explain_failure(phase)
        return highest, allocations

    def _add_moment(self, moment: Moment, begins: bool) -> None:
        points = self.timeline
        if not begins:
            points[-1] = _merged(points[-1], moment)
            return
        if len(points) == _MOST_POINTS:
            points[:] = map(_merged, points[::2], points[1::2])
            self._point_length *= 2
        points.append(moment)
        self._point_end = moment.event + self._point_length

    def _explain_failure(self, phase: str) -> None:
        if self._failed is None:
            return
        (reserved, entry, blocks), self._failed = self._failed, None
        split = split_of(blocks)
        cached = max(0, reserved - sum(split))
        largest = sorted(blocks, key=lambda block: -block.size)[:8]
        self.failure = {
            "phase": phase,
            "request_bytes": entry["size"],
            "live": named(split),
            "largest_tensors": [group for block in largest for group in groups_of([block])],
            "cached_free_bytes": cached,
            "device_free_bytes": entry["device_free"],
        }

    def mark_workspace(self, block: Block) -> None:
        """Moves a block that has been live since its birth, in the past too."""
        moments = {id(moment.split): moment for moment in (*self.timeline, self.most_activations)}
        for moment in moments.values():
            if moment.event >= block.born and moment.split[block.category] >= block.size:
                moment.split[block.category] -= block.size
                moment.split[WORKSPACE] += block.size
        block.category = WORKSPACE


def _merged(first: Moment, second: Moment) -> Moment:
    high = second if sum(second.split) > sum(first.split) else first
    return Moment(
        high.event, high.split, high.phase, first.time_ms, max(first.reserved, second.reserved)
    )


def split_of(blocks: Any) -> list[int]:
    split = [0] * len(CATEGORIES)
    for block in blocks:
        split[block.category] += block.size
    return split


def named(split: list[int]) -> dict[str, int]:
    return dict(zip(CATEGORIES, split, strict=True))


def groups_of(blocks: list[Block]) -> list[dict[str, Any]]:
    """The largest first, as a profile lists them."""
    sizes: dict[tuple[str, int], list[int]] = {}
    for block in blocks:
        sizes.setdefault((block.module, block.category), []).append(block.size)
    return [
        {
            "module": module,
            "category": CATEGORIES[category],
            "bytes": sum(group),
            "tensors": len(group),
        }
        for (module, category), group in sorted(sizes.items(), key=lambda item: -sum(item[1]))[:32]
    ]
