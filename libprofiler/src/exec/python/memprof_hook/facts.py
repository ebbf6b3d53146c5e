"""What only PyTorch can tell of a run, for the library that words the profile."""

import sys
from typing import Any

import torch

from .values import Values


class Facts:
    def __init__(self, device: int, values: Values | None) -> None:
        self._device = device
        self._values = values
        # PyTorch's own peaks, across any resets that the program makes.
        self._peaks = {"requested": 0, "allocated": 0, "reserved": 0}
        self.no_split: str | None = None
        self.trains = False
        self.expandable: bool | None = None

    def note_peaks(self) -> None:
        stats = torch.cuda.memory_stats(self._device)
        for name, peak in self._peaks.items():
            self._peaks[name] = max(peak, stats.get(f"{name}_bytes.all.peak", 0))

    def allowed_bytes(self) -> int:
        """What lies beyond the program's own memory fraction is not free for it."""
        fraction = getattr(torch.cuda, "get_per_process_memory_fraction", lambda _: 1)(self._device)
        return int(fraction * torch.cuda.get_device_properties(self._device).total_memory)

    def describe(self) -> dict[str, Any]:
        self.note_peaks()
        values = self._values
        card = torch.cuda.get_device_properties(self._device)
        free, capacity = torch.cuda.mem_get_info(self._device)
        run: dict[str, Any] = {
            "id": "",
            "status": "ok",
            "device": {
                "kind": "cuda" if values is None else "virtual",
                "name": card.name,
                "capacity_bytes": card.total_memory,
                "compute_capability": card.major * 10 + card.minor,
                "multiprocessors": card.multi_processor_count,
            },
            "memory": {
                "peak_bytes": self._peaks["requested"],
                "peak_allocated_bytes": self._peaks["allocated"],
                "peak_reserved_bytes": self._peaks["reserved"],
                "expandable_segments": self.expandable,
            },
            "unanswered_reads": [
                {"place": p, "count": n} for p, n in (values.reads if values else {}).items()
            ],
        }
        if version := getattr(sys.modules.get("transformers"), "__version__", None):
            run["engine"] = {"name": "transformers", "version": str(version)}
        return {
            "run": run,
            "libtorch": torch.__version__.partition("+")[0],
            "cuda": torch.version.cuda,
            "uuid": f"GPU-{getattr(card, 'uuid', '')}",
            "used_bytes": capacity - free,
            "reserved_bytes": torch.cuda.memory_reserved(self._device),
            "failed_requests": torch.cuda.memory_stats(self._device).get("num_ooms", 0),
            "no_split": self.no_split,
            "trains": self.trains,
            "picked_token": values.tokens.picked if values else None,
        }
