"""What a stretch of a program launched."""

import collections
from typing import Any

from .operators import Call, Operator, Shape, operator_of, short_name


def whole_name_of(func: Any) -> str:
    name = getattr(func, "_name", getattr(func, "_qualified_op_name", None))
    return str(name or "aten::" + getattr(func, "__name__", ""))


class Work:
    def __init__(self, is_traced: bool = False) -> None:
        # Whether the profiler lists its operators.
        self.is_traced = is_traced
        # As Recorder.note words them, which is quick.
        self.calls: collections.Counter[Any] = collections.Counter()
        # By name, operator and launches. None is one that has no curve.
        self.operators: collections.Counter[tuple[str, Operator | None, int]]
        self.operators = collections.Counter()
        self.replays: collections.Counter[Work] = collections.Counter()
        # As virtual_gpu::QueueEntry.
        self.queue: list[int] = []
        self.launches = 0
        self.stretches = 0
        self.tokens = 0
        # For a graph: whether it holds an optimiser's step.
        self.ends_step = False

    def add(self, other: "Work") -> None:
        self.calls.update(other.calls)
        self.operators.update(other.operators)
        self.replays.update(other.replays)
        self.queue += other.queue
        self.launches += other.launches
        self.stretches += other.stretches
        self.tokens += other.tokens
        self.is_traced |= other.is_traced

    def _name_calls(self) -> None:
        for (launches, func, flags, *described), times in self.calls.items():
            *inputs, out = (Shape(*shape) for shape in described)
            name = whole_name_of(func)
            operator = operator_of(Call(name, flags, tuple(inputs), out, launches))
            self.operators[short_name(name), operator, launches] += times
        self.calls.clear()

    def describe(self, is_complete: bool = False) -> dict[str, Any]:
        """Where its calls are complete, a launch that none explains is a small kernel of one."""
        self._name_calls()
        calls, unexplained, unknown = [], self.launches, 0
        for (name, operator, launches), times in self.operators.items():
            if operator is None:
                unknown += times * launches
                continue
            call = {"name": name, "times": times, "launches": launches}
            calls.append(call | {type(operator).__name__.lower(): operator._asdict()})
            unexplained -= times * launches
        return {
            "stretches": self.stretches,
            "tokens": self.tokens,
            "launches": self.launches,
            "calls": calls,
            "unexplained": unexplained,
            "most_unpriced": unknown if is_complete or self.is_traced else self.launches,
            "queue": self.queue,
            "replays": [graph.describe() | {"times": n} for graph, n in self.replays.items()],
        }
