"""Measures one run after another with the hook of `memprof exec`."""

import ctypes
import gc
import json
import os
import tempfile
from typing import Any

import torch
from memprof_hook.attach import watch_calls
from memprof_hook.events import KV_CACHE, Roles
from memprof_hook.facts import Facts
from memprof_hook.kernels import follow_kernels
from memprof_hook.native import virtual_counters
from memprof_hook.roles import STATE, find_cache
from memprof_hook.values import follow_values
from memprof_hook.watch import Watch

from .replay import replay_alike


class _Control(ctypes.Structure):
    """The start of virtual_gpu::Control."""

    _fields_ = (("set_capacity", ctypes.CFUNCTYPE(None, ctypes.c_int64)),)


def _state_bytes(output: Any) -> int:
    roles: Roles = {}
    find_cache(output, roles)
    states = {address for (address, _), (_, module) in roles.items() if module == STATE}
    total = 0
    for segment in torch.cuda.memory_snapshot() if states else ():
        address = segment["address"]
        for block in segment["blocks"]:
            total += block["requested_size"] if address in states else 0
            address += block["size"]
    return total


class Meter:
    def __init__(self, device: int) -> None:
        counters = virtual_counters()
        self._values = None if counters is None else follow_values(counters)
        self.is_virtual = self._values is not None
        if self._values is not None:
            follow_kernels(self._values)
        self._device = device
        self.watch = Watch(None, range(device, device + 1), Facts(self._values))
        watch_calls(self.watch)
        torch.cuda.set_device(device)
        self.watch.start()

    def begin(self, capacity: int | None, expandable: bool) -> None:
        """On an empty card."""
        gc.collect()
        gc.enable()
        torch._C._cuda_clearCublasWorkspaces()
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
        torch.cuda.reset_accumulated_memory_stats()
        torch.cuda.memory._set_allocator_settings(f"expandable_segments:{expandable}")
        if capacity is not None:
            _Control.in_dll(ctypes.CDLL(None), "memprof_virtual_gpu_control").set_capacity(capacity)
        if self._values is not None:
            self._values.forget_reads()
        self.watch.begin_again(Facts(self._values))

    def replay_modules(self, model: Any) -> None:
        """Only a virtual GPU does."""
        if self._values is not None:
            replay_alike(model, self._values)

    def finish(self, output: Any) -> dict[str, Any]:
        """The run, with the cache as it is now in `output`."""
        state_bytes = _state_bytes(output)
        cache_bytes = self.watch.live(self._device)[KV_CACHE]
        with tempfile.TemporaryDirectory() as folder:
            path = os.path.join(folder, "profile.json")
            self.watch.end(self._device, path)
            with open(path, encoding="utf-8") as file:
                run: dict[str, Any] = json.load(file)["runs"][0]
        if run["memory"]["kv_cache_bytes"] is not None:
            run["memory"]["kv_cache_bytes"] = cache_bytes
            if state_bytes:
                run["memory"]["recurrent_state_bytes"] = state_bytes
        reads = self._values.unanswered() if self._values is not None else {}
        run["unanswered_reads"] = [{"place": p, "count": n} for p, n in reads.items()]
        del run["device"]["index"]
        return run
