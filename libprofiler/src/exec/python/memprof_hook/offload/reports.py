"""What only the program can tell of the host's memory. memprof reads the rest from the kernel."""

import contextlib
import os
import weakref
from typing import Any

import torch

from ..patching import after_import, replace


def _leave(extension: str, size: int) -> None:
    path = os.path.join(os.environ["MEMPROF_EXEC_FOLDER"], f"{os.getpid()}.{extension}")
    with contextlib.suppress(OSError):
        with open(path + "~", "w") as file:
            file.write(str(size))
        os.replace(path + "~", path)


def leave_pinned_peak() -> None:
    """For a real card. The virtual one counts what it is asked for."""
    stats: dict[str, int] = getattr(torch.cuda, "host_memory_stats", dict)()
    # PyTorch 2.8 has the allocator's own under the first name.
    peak = stats.get("reserved_bytes.peak", stats.get("allocated_bytes.peak"))
    if peak is not None and "MEMPROF_EXEC_FOLDER" in os.environ:
        _leave("pinned", peak)


class MappedWeights:
    """Transformers leaves weights on the host in their checkpoint's pages, or in synthetic ones.

    The kernel counts neither. Those that pass through to a card need no RAM, so they count only
    once a module is called while they are still here.
    """

    def __init__(self) -> None:
        self.loaded: list[weakref.ref[Any]] = []
        self._bytes = 0
        self._pid = 0

        def patch(module: Any) -> None:
            replace(module.PreTrainedModel, "tie_weights", self._note)

        after_import("transformers.modeling_utils", patch)

    def _note(self, tie_weights: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
        """That follows the load, and comes before Accelerate takes any weights out of the model."""
        result = tie_weights(model, *args, **kwargs)
        with torch._C.DisableTorchFunction():
            plain = [p for p in model.parameters() if type(p) is torch.nn.Parameter and p.is_cpu]
            storages = [p.untyped_storage() for p in plain if p.layout is torch.strided]
        self.loaded += [weakref.ref(storage) for storage in storages if not storage.resizable()]
        return result

    def count(self) -> None:
        loaded, self.loaded = self.loaded, []
        self._pid = os.getpid()
        for storage in (ref() for ref in loaded):
            if storage is not None and not hasattr(storage, "memprof_mapped"):
                storage.memprof_mapped = True
                self._bytes += storage.nbytes()
                finalizer: Any = weakref.finalize(storage, self._drop, storage.nbytes())
                finalizer.atexit = False
        _leave("mapped", self._bytes)

    def _drop(self, size: int) -> None:
        self._bytes -= size
        if os.getpid() == self._pid:
            _leave("mapped", self._bytes)
