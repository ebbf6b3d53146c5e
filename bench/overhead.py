"""What recording costs on Phi-3 decode above the virtual GPU, where kernels take no time."""

import os
import sys
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from lines import ask, start

STARTS = 8
ROUNDS = 20
TOKENS = 8


@dataclass
class Cost:
    slowdown: float
    ns_per_event: float


def recorder_costs(build: Path) -> dict[str, Cost]:
    """Each has its own process, since a hook cannot be detached. They take many short turns on one
    core, because a machine's speed drifts; and they start afresh several times, because a process's
    layout in memory shifts its speed."""
    recorders = "none", "hook", "memprof", "stacks", "history"
    times: dict[str, list[float]] = {name: [] for name in recorders}
    for _ in range(STARTS):
        with ExitStack() as stack:
            bench = build / "bench" / "overhead_bench"
            programs = {name: stack.enter_context(start([bench, name], build)) for name in times}
            for program in programs.values():
                ask(program, TOKENS, "ns_per_event")
                os.sched_setaffinity(program.pid, {max(os.sched_getaffinity(0))})
            for _ in range(ROUNDS):
                for name, program in programs.items():
                    times[name].append(ask(program, TOKENS, "ns_per_event"))
    bare = times.pop("none")
    ratios = {
        name: median(a / b for a, b in zip(t, bare, strict=True)) for name, t in times.items()
    }
    return {name: Cost(ratio, (ratio - 1) * median(bare)) for name, ratio in ratios.items()}


def torch_profiler_ns_per_event(build: Path, config: str) -> float:
    """With what it needs to put tensors in categories, and without the time that then takes."""
    with start(
        [sys.executable, Path(__file__).with_name("transformers_decode.py"), config], build
    ) as peer:
        extra = []
        for _ in range(5):
            bare = ask(peer, {"tokens": TOKENS}, "result")
            profiled = ask(peer, {"tokens": TOKENS, "profile": True}, "result")
            extra.append(1e6 * (profiled["ms"] - bare["ms"]) / profiled["events"])
    return float(median(extra))


def heap_bytes(build: Path, event_counts: list[int]) -> list[int]:
    with start([build / "bench" / "overhead_bench", "memory"], build) as program:
        return [ask(program, count, "heap_bytes") for count in event_counts]
