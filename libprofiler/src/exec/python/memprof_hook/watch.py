"""Reads the allocator's history around each outermost module call, and saves the run."""

import atexit
import contextlib
import ctypes
import functools
import gc
import inspect
import os
import threading
import time
import weakref
from collections.abc import Iterator
from typing import Any

import torch

from . import leave_note
from .events import (
    ACTIVATIONS,
    BEGIN_PHASE,
    END_PHASE,
    IDLE,
    KV_CACHE,
    OTHER,
    TAG,
    WEIGHTS,
    WORKSPACE,
    Events,
    Roles,
)
from .facts import Facts
from .requests import Requests
from .roles import ModuleRoles, all_parameters, find_cache
from .values import Values, follow_values

# Between two module calls. If there are more, the peak among them has no split.
_MOST_EVENTS = 1_000_000
_SAVE_SECONDS = 0.5
_record_history = torch.cuda.memory._record_memory_history
_CAN_CLEAR = "clear_history" in inspect.signature(_record_history).parameters
# More new memory than this between two calls, and a module may have gained tensors.
_NOTICEABLE_BYTES = 1 << 20


def _token_ids(args: Any, kwargs: Any) -> Any:
    for value in (kwargs.get("input_ids"), *args[:1]):
        if isinstance(value, torch.Tensor) and value.dim() == 2 and not value.is_floating_point():
            return value
    return None


class Watch:
    def __init__(self, folder: str, device: int, values: Values | None) -> None:
        self._stem = os.path.join(folder, str(os.getpid()))
        self._folder = folder
        self._pid = os.getpid()
        self._device = device
        self._lock = threading.RLock()
        self._events = Events()
        self._facts = Facts(device, values)
        self._modules: weakref.WeakKeyDictionary[Any, ModuleRoles] = weakref.WeakKeyDictionary()
        self._requests = Requests()
        self._next_save = 0.0
        self.recording = False
        self._calls_open = 0
        self._sought_parameters = False

    def start(self) -> None:
        """When CUDA is initialised, which may be in a forked child."""
        self._pid = os.getpid()
        self._stem = os.path.join(self._folder, str(self._pid))
        with self._guard():
            if not self._facts.no_split:
                self._clear_history()
                torch._C._cuda_attach_out_of_memory_observer(self._find_weights)
                self.recording = True

    def give_up_split(self, reason: str) -> None:
        self.recording = False
        self._facts.no_split = self._facts.no_split or reason

    @contextlib.contextmanager
    def _guard(self) -> Iterator[None]:
        """Our own work must not fail the program, nor change when its garbage is collected."""
        collecting = gc.isenabled()
        gc.disable()
        try:
            with self._lock, torch._C.DisableTorchFunction():
                yield
        except Exception as error:
            self.give_up_split(f"the hook failed ({error!r})")
        finally:
            if collecting:
                gc.enable()

    def _clear_history(self) -> None:
        if _CAN_CLEAR:
            _record_history("all", context=None, max_entries=_MOST_EVENTS, clear_history=True)
        else:
            _record_history(None)
            _record_history("all", context=None, max_entries=_MOST_EVENTS)

    def _take_history(self) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
        """The trace since the last time, and the segments now."""
        snapshot = torch.cuda.memory._snapshot()
        self._clear_history()
        self._facts.expandable = snapshot.get("allocator_settings", {}).get("expandable_segments")
        segments = [s for s in snapshot["segments"] if s["device"] == self._device]
        return snapshot["device_traces"][self._device], segments

    def _read(self, category: int) -> tuple[int, bool]:
        """Returns by how much the live bytes grew, and whether any weights were freed."""
        trace, segments = self._take_history()
        before = self._events.live()
        if len(trace) < _MOST_EVENTS:
            self._events.add_trace(trace, category, self._facts.allowed_bytes())
        else:
            self._events.add_state(segments)
        after = self._events.live()
        return sum(after) - sum(before), after[WEIGHTS] < before[WEIGHTS]

    def _roles(self, module: Any, *values: Any) -> Roles:
        roles: Roles = {}
        tree = self._modules.get(module)
        if tree is None or not tree.weights:
            tree = self._modules[module] = ModuleRoles(module)
            roles = tree.weights.copy()
        tree.add_cache(roles)
        for value in values:
            find_cache(value, roles)
        return roles

    def enter_module(self, module: Any, args: Any, kwargs: Any) -> None:
        with self._guard():
            self._calls_open += 1
            growth, lost_weights = self._read(ACTIVATIONS if self._calls_open > 1 else OTHER)
            if lost_weights or growth > _NOTICEABLE_BYTES:
                self._modules.clear()
            # The program may call the parts of a model, and never the whole.
            if not self._sought_parameters:
                self._events.add_roles(all_parameters())
                self._sought_parameters = True
            self._events.add_roles(self._roles(module, args, kwargs))

    def leave_module(self, module: Any, args: Any, kwargs: Any, output: Any) -> None:
        with self._guard():
            self._calls_open -= 1
            roles = self._roles(module, args, kwargs, output)
            ids = _token_ids(args, kwargs)
            phase = "forward"
            caches = any(category == KV_CACHE for category, _ in roles.values())
            if ids is not None and caches and kwargs.get("labels") is None:
                phase = "decode" if ids.shape[1] == 1 else "prefill"
            batch, length = (0, 0) if ids is None else ids.shape
            if self._requests.begins(module, phase, length) and self._calls_open == 0:
                self._events.add(IDLE)
            self._events.add(BEGIN_PHASE, size=batch * length, name=phase)
            _, lost_weights = self._read(ACTIVATIONS)
            if lost_weights:
                self._modules.clear()
                roles = self._roles(module, args, kwargs, output)
            self._events.add_roles(roles)
            self._events.add(END_PHASE)
            # A save asks the driver for its free memory, which a graph's capture may not allow.
            if time.monotonic() > self._next_save and not torch.cuda.is_current_stream_capturing():
                self._save()

    def _find_weights(self, *_: int) -> None:
        """When memory runs out: a model that is half built will not outlive the error."""
        with self._guard():
            if self.recording and self._calls_open == 0:
                self._read(OTHER)
                self._events.add_roles(all_parameters())

    def note_training(self) -> None:
        self._facts.trains = True

    def note_peaks(self) -> None:
        with self._guard():
            self._facts.note_peaks()

    def finish(self) -> None:
        if os.getpid() != self._pid or not torch.cuda.is_initialized():
            return
        with self._guard():
            if self.recording:
                self._read_the_rest()
        with self._guard():
            try:
                self._save()
                open(self._stem + ".done", "w").close()
            except Exception as error:
                leave_note(f"the hook could not save its figures ({error!r})")

    def _read_the_rest(self) -> None:
        self._read(OTHER)
        self._events.add_roles(all_parameters())
        # cuBLAS's workspaces are the blocks that this frees.
        torch._C._cuda_clearCublasWorkspaces()
        for entry in self._take_history()[0]:
            if entry["action"] == "free_completed":
                self._events.add(TAG, entry["addr"], category=WORKSPACE)

    def _save(self) -> None:
        self._events.save(self._facts.describe(), self._stem + ".0.json")
        self._next_save = time.monotonic() + _SAVE_SECONDS


def _virtual_counters() -> Any:
    """None on a real card."""
    tally = getattr(ctypes.CDLL(None), "memprof_virtual_gpu_tally", None)
    if tally is None:
        return None
    tally.restype = ctypes.c_void_p
    return memoryview((ctypes.c_char * 16).from_address(tally())).cast("B").cast("q")


@functools.cache
def _refuse_compiling() -> None:
    """Under our mode Dynamo would quietly give up, and the peak would be that of eager code."""
    from torch._dynamo.callback import on_compile_start

    reason = (
        b"the virtual GPU cannot stand in for torch.compile and its Triton kernels; use --device "
        b"cuda, or profile the uncompiled program with TORCHDYNAMO_DISABLE=1"
    )
    on_compile_start(lambda *_: ctypes.CDLL(None).memprof_virtual_gpu_stop(reason))


def _before(owner: Any, name: str, action: Any) -> None:
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        action()
        return original(*args, **kwargs)

    setattr(owner, name, wrapper)


def attach(folder: str, device: int) -> None:
    if torch.version.cuda is None:
        leave_note("its PyTorch has no CUDA")
        return
    counters = _virtual_counters()
    watch = Watch(folder, device, None if counters is None else follow_values(counters))
    if os.environ.get("MEMPROF_EXEC_NO_SPLIT"):
        watch.give_up_split("--no-split was given")
    if counters is not None:
        _before(torch, "compile", _refuse_compiling)
    call = torch.nn.Module.__call__
    inside = threading.local()

    @functools.wraps(call)
    def watched_call(module: Any, /, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling() or not watch.recording or vars(inside):
            return call(module, *args, **kwargs)
        output = None
        inside.call = True
        try:
            watch.enter_module(module, args, kwargs)
            output = call(module, *args, **kwargs)
        finally:
            watch.leave_module(module, args, kwargs, output)
            del inside.call
        return output

    torch.nn.Module.__call__ = watched_call
    _before(torch._C, "_cuda_resetPeakMemoryStats", watch.note_peaks)
    _before(
        torch.cuda.memory,
        "_record_memory_history",
        lambda: watch.give_up_split("the program records PyTorch's memory history itself"),
    )
    _before(torch.autograd, "backward", watch.note_training)
    _before(os, "_exit", watch.finish)
    torch.cuda._lazy_call(watch.start)
    atexit.register(watch.finish)
