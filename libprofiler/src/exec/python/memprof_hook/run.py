"""Words what the hook has seen as a profile, which `memprof exec` completes."""

from typing import Any

import torch

from .context import measure_context
from .ledger import (
    ACTIVATIONS,
    CATEGORIES,
    KV_CACHE,
    OTHER,
    WEIGHTS,
    Ledger,
    groups_of,
    named,
    split_of,
)
from .values import Values

_SPLIT_FIELDS = ("at_peak", "weights_bytes", "kv_cache_bytes", "activations_bytes")


class Totals:
    """PyTorch's own peaks, across any resets that the program makes, and the phases."""

    def __init__(self, device: int) -> None:
        self.device = device
        self.peaks = {"requested": 0, "allocated": 0, "reserved": 0}
        self.phases: dict[str, dict[str, Any]] = {}
        # The most of each category when a module call ended.
        self.held = [0] * len(CATEGORIES)
        self.no_split = ""
        self.trains = False

    def note_peaks(self) -> None:
        stats = torch.cuda.memory_stats(self.device)
        for name, peak in self.peaks.items():
            self.peaks[name] = max(peak, stats.get(f"{name}_bytes.all.peak", 0))

    def add_phase(self, name: str, tokens: int, peak: int, allocations: int) -> None:
        phase = self.phases.setdefault(
            name, {"name": name, "tokens": 0, "peak_bytes": 0, "repetitions": 0, "allocations": 0}
        )
        phase["tokens"] += tokens
        phase["repetitions"] += 1
        phase["allocations"] += allocations
        phase["peak_bytes"] = max(phase["peak_bytes"], peak)


def _describe_split(ledger: Ledger, totals: Totals) -> dict[str, Any]:
    return {
        "weights_bytes": totals.held[WEIGHTS],
        "kv_cache_bytes": totals.held[KV_CACHE],
        "activations_bytes": ledger.most_activations.split[ACTIVATIONS],
        "at_peak": named(split_of(ledger.at_peak)),
        "peak_phase": ledger.peak_phase or None,
        "groups_at_peak": groups_of(ledger.at_peak),
    }


def _with_cause(failure: dict[str, Any], device: int, warnings: list[str]) -> dict[str, Any]:
    """What lies beyond the program's own memory fraction was not free for it."""
    fraction = getattr(torch.cuda, "get_per_process_memory_fraction", lambda _: 1)(device)
    allowed = int(fraction * torch.cuda.get_device_properties(device).total_memory)
    cached = failure["cached_free_bytes"]
    room = max(0, allowed - cached - sum(failure["live"].values()))
    free = min(failure["device_free_bytes"], room)
    if free < failure["device_free_bytes"]:
        warnings.append(f"The program's own memory fraction allowed it {fraction:.0%} of the card.")
    cause = "demand" if failure["request_bytes"] > cached + free else "fragmentation"
    return failure | {"device_free_bytes": free, "cause": cause}


def _describe_run(ledger: Ledger, totals: Totals, values: Values | None) -> dict[str, Any]:
    card = torch.cuda.get_device_properties(totals.device)
    outside, warnings = measure_context(totals.device, is_virtual=values is not None)
    memory = {
        "peak_bytes": totals.peaks["requested"],
        "peak_allocated_bytes": totals.peaks["allocated"],
        "peak_reserved_bytes": totals.peaks["reserved"],
        "outside_allocator_bytes": outside,
    }
    unavailable = dict.fromkeys(
        ("time", "bound", "trace", "sensors", "quality"), "exec measures memory alone"
    )
    no_split = totals.no_split
    if not no_split and ledger.peak != totals.peaks["requested"]:
        no_split = "the peak is not in the part of the allocator's history that was read"
    if no_split:
        unavailable.update(dict.fromkeys(_SPLIT_FIELDS, no_split))
    else:
        memory.update(_describe_split(ledger, totals))
    failure = ledger.failure and _with_cause(ledger.failure, totals.device, warnings)
    if failure is None and torch.cuda.memory_stats(totals.device).get("num_ooms"):
        warnings.append("The program ran out of memory at least once.")
    return {
        "id": "",
        "device": {
            "kind": "cuda" if values is None else "virtual",
            "name": card.name,
            "capacity_bytes": card.total_memory,
            "compute_capability": card.major * 10 + card.minor,
            "multiprocessors": card.multi_processor_count,
        },
        "status": "ok",
        "memory": memory,
        "phases": list(totals.phases.values()),
        "out_of_memory": failure,
        "timeline": [
            {
                "time_ms": point.time_ms,
                "peak": named(point.split),
                "phase": point.phase,
                "reserved_bytes": point.reserved,
            }
            for point in ledger.timeline
        ],
        "unanswered_reads": [
            {"place": p, "count": n} for p, n in (values.reads if values else {}).items()
        ],
        "warnings": warnings,
        "unavailable": unavailable,
    }


def describe_profile(ledger: Ledger, totals: Totals, values: Values | None) -> dict[str, Any]:
    notes = []
    if values is not None and values.tokens.picked is not None:
        notes.append(
            f"Every token picked is id {values.tokens.picked}, so no generation stopped early."
        )
    if totals.trains:
        notes.append(
            'The program trains. Gradients, the backward pass and the optimiser are in "other", '
            "and the advice is for inference."
        )
    elif set(totals.phases) == {"forward"} and not totals.held[KV_CACHE]:
        notes.append("No KV cache was recognised; if there is one, it is in another category.")
    much_other = 4 * split_of(ledger.at_peak)[OTHER] > ledger.peak
    if much_other and totals.phases and not (totals.no_split or totals.trains):
        notes.append('Much of the peak is "other": it was allocated outside any call of a module.')
    return {
        "format": "memprof.profile",
        "version": 1,
        "producer": "exec",
        "environment": {
            "libtorch": torch.__version__.partition("+")[0],
            "cuda": torch.version.cuda,
        },
        "notes": notes,
        "runs": [_describe_run(ledger, totals, values)],
    }
