"""What only PyTorch can tell of a run, for the library that words the profile."""

import collections
import re
import sys
from typing import Any

import torch

from .offload.reports import leave_pinned_peak
from .pipelines import Pipelines
from .training import Training
from .values import Values


def describe_device(device: int, is_virtual: bool) -> dict[str, Any]:
    card = torch.cuda.get_device_properties(device)
    return {
        "kind": "virtual" if is_virtual else "cuda",
        "name": card.name,
        # The properties are read once, and a virtual card may have been resized since.
        "capacity_bytes": torch.cuda.mem_get_info(device)[1],
        "compute_capability": card.major * 10 + card.minor,
        "multiprocessors": card.multi_processor_count,
    }


class Facts:
    def __init__(self, values: Values | None) -> None:
        self._values = values
        # PyTorch's own peaks, across any resets that the program makes.
        self._peaks: collections.Counter[tuple[int, str]] = collections.Counter()
        self.notes: list[str] = []
        self.no_split: str | None = None
        # The texts of warnings, by their codes.
        self.findings: dict[str, str] = {}
        self.training = Training()
        self.pipelines = Pipelines()
        # The package's name, once it has begun to load a model. Libraries import it without that.
        self.server = ""
        self.server_notes: list[str] = []
        self.other_experts = ""
        self.idle_reads: re.Pattern[str] | None = None
        self.expandable: bool | None = None

    def begin_phase(self, learns: bool) -> None:
        if self._values is not None:
            self._values.recorder.begin(learns)

    def end_phase(self, name: str) -> None:
        if self._values is not None:
            self._values.recorder.end(name, self.training.take_tokens())

    def end_step_if_taken(self) -> None:
        if self.training.has_new_step() and self._values is not None:
            self._values.recorder.end_step(self.training.facts["steps"] == 1)

    def note_peaks(self, device: int) -> None:
        stats = torch.cuda.memory_stats(device)
        for name in ("requested", "allocated", "reserved"):
            peak = stats.get(f"{name}_bytes.all.peak", 0)
            self._peaks[device, name] = max(self._peaks[device, name], peak)

    def note_pool(self, device: int, size: int, step_bytes: int) -> None:
        """A KV cache that the program maps for itself, outside PyTorch's allocator."""
        self._peaks[device, "pool"], self._peaks[device, "step"] = size, step_bytes

    def was_used(self, device: int) -> bool:
        self.note_peaks(device)
        return bool(
            self._peaks[device, "reserved"] or torch.cuda.memory_stats(device).get("num_ooms")
        )

    def allowed_bytes(self, device: int) -> int:
        """What lies beyond the program's own memory fraction is not free for it."""
        fraction = getattr(torch.cuda, "get_per_process_memory_fraction", lambda _: 1)(device)
        total = torch.cuda.get_device_properties(device).total_memory
        return int(fraction * total) if fraction < 1 else 0

    def describe(self, device: int) -> dict[str, Any]:
        values = self._values
        if values is None:
            leave_pinned_peak()
        reads = values.reads + values.floats.decisions if values else {}
        for place in [p for p in reads if self.idle_reads and self.idle_reads.match(p)]:
            reads[""] = reads.get("", 0) + reads.pop(place)
        notes, findings = list(dict.fromkeys(self.notes)), self.findings.copy()
        if values and values.floats.were_read:
            notes.append(
                "Every float read from the GPU, such as a loss, was 0, and none NaN or infinite."
            )
        card = torch.cuda.get_device_properties(device)
        free, capacity = torch.cuda.mem_get_info(device)
        failures = torch.cuda.memory_stats(device).get("num_ooms", 0)
        run: dict[str, Any] = {
            "id": "",
            "status": "ok",
            "device": describe_device(device, values is not None) | {"index": device},
            "memory": {
                # The cudaMallocAsync back end rounds nothing, and counts only what is allocated.
                "peak_bytes": self._peaks[device, "requested"] or self._peaks[device, "allocated"],
                "peak_allocated_bytes": self._peaks[device, "allocated"],
                "peak_reserved_bytes": self._peaks[device, "reserved"],
                "expandable_segments": self.expandable,
            },
            "unanswered_reads": [{"place": p, "count": n} for p, n in reads.items()],
        }
        if version := getattr(sys.modules.get("transformers"), "__version__", None):
            run["engine"] = {"name": "transformers", "version": str(version)}
            self.training.facts["transformers"] = str(version)
        if self.server:
            version = str(sys.modules[self.server].__version__)
            run["engine"] = {"name": self.server, "version": version, "fills_card": True}
            notes += self.server_notes
            if self.other_experts:
                findings["other_kernels"] = self.other_experts
        if pipeline := self.pipelines.describe():
            run["pipeline"] = pipeline
        if self.training.active:
            run["training"] = self.training.facts
            if self.training.facts["steps"] == 1 and not failures:
                findings["one_step"] = (
                    "The optimiser took only one step, which is where it makes its state. Later "
                    "steps hold that state throughout, and may need more."
                )
        return {
            "run": run,
            "libtorch": torch.__version__.partition("+")[0],
            "cuda": torch.version.cuda,
            "uuid": f"GPU-{getattr(card, 'uuid', '')}",
            "used_bytes": capacity - free,
            "reserved_bytes": torch.cuda.memory_reserved(device),
            "failed_requests": failures,
            "no_split": self.no_split,
            "notes": notes,
            "pool_bytes": self._peaks[device, "pool"],
            "step_bytes": self._peaks[device, "step"],
            "calls": values.recorder.take() if values else None,
            "why_untimed": values.recorder.why_untimed(self.training.active) if values else "",
            "products_outside": values.recorder.products_outside if values else 0,
            "findings": [{"code": code, "text": text} for code, text in findings.items()],
            "picked_token": values.tokens.picked if values else None,
        }
