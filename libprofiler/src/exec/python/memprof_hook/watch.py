"""Divides a program into phases, gives each its part of the history, and saves the run."""

import _thread
import contextlib
import gc
import math
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch

from . import leave_note
from .events import (
    ACTIVATIONS,
    END_PHASE,
    GRADIENTS,
    IDLE,
    KV_CACHE,
    LOGITS,
    OPTIMIZER_TEMPORARIES,
    OTHER,
    UPDATE,
    WEIGHTS,
    Events,
    Roles,
    forget_events,
)
from .facts import Facts
from .history import History, clear_history, stop_history
from .requests import Requests
from .roles import ModuleRoles, all_parameters, find_cache
from .shadows import tensors_in
from .stacks import Stacks
from .timing.recorder import EVALUATION

_SAVE_SECONDS = 0.5
# Of the program's time, where a save takes long.
_MOST_SAVING_SHARE = 0.03
# More new memory than this between two calls, and a module may have gained tensors.
_NOTICEABLE_BYTES = 1 << 20


def _token_ids(args: Any, kwargs: Any) -> Any:
    for value in (kwargs.get("input_ids"), *args[:1]):
        if isinstance(value, torch.Tensor) and value.dim() == 2 and not value.is_floating_point():
            return value
    return None


class Watch:
    def __init__(
        self, folder: str | None, devices: range, facts: Facts, stacks: Stacks | None = None
    ) -> None:
        """Without a folder, it saves only when `end` is called."""
        self._stacks = stacks
        # Of the modules of the latest call, by their ids.
        self.module_names: dict[int, str] = {}
        self._folder = folder or ""
        self._stem = os.path.join(self._folder, str(os.getpid()))
        self._pid = os.getpid()
        self._devices = devices
        self._lock = threading.RLock()
        self._next_save = 0.0 if folder else math.inf
        self.recording = False
        self._calls_open = 0
        # The role of what is allocated outside any call.
        self._between_calls = OTHER
        self.in_backward = False
        # Whether the calls inside a call are of interest, as they are in training.
        self.follows_parts = False
        # From a head's call until the backward pass has come through it again.
        self._past_head = False
        self._finished = False
        self._forget(facts)

    def _forget(self, facts: Facts) -> None:
        self._facts = facts
        self._history = History(self._devices, facts, self._stacks)
        self._modules: weakref.WeakKeyDictionary[Any, ModuleRoles] = weakref.WeakKeyDictionary()
        self._requests = Requests()
        self._sought_parameters = False

    def begin_again(self, facts: Facts) -> None:
        """Another run, on an allocator that has been emptied."""
        forget_events()
        self._forget(facts)
        clear_history(self._stacks is not None)
        self.recording = True

    def live(self, device: int) -> list[int]:
        with self._guard():
            self._history.read()
        return self._history.events.get(device, Events(device)).live()

    def end(self, device: int, path: str) -> None:
        with self._guard():
            self._read_the_rest()
        self.recording = False
        stop_history()
        self._save_device(device, path)

    def start(self) -> None:
        """When CUDA is initialised, which may be in a forked child."""
        self._pid = os.getpid()
        self._stem = os.path.join(self._folder, str(self._pid))
        with self._guard():
            if not self._facts.no_split:
                clear_history(self._stacks is not None)
                torch._C._cuda_attach_out_of_memory_observer(self._find_weights)
                self.recording = True
            if os.environ.get("MEMPROF_EXEC_MAY_END"):
                open(self._stem + ".watched", "w").close()
                _thread.start_new_thread(self._finish_when_asked, ())

    def _finish_when_asked(self) -> None:
        while not os.path.exists(os.path.join(self._folder, "ending")):
            time.sleep(0.1)
        self.finish()

    def _watched(self) -> list[int]:
        return [device for device in self._devices if device < torch._C._cuda_getDeviceCount()]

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

    def mark(self, find: Callable[[], Roles]) -> None:
        """For tensors that will be gone before the history is next read."""
        with self._guard():
            if self.recording:
                self._history.cut(find())

    def _switch(self, role: int, tags: Roles | None = None) -> int:
        """Returns the role so far."""
        before = self._history.role
        with self._guard():
            if self.recording:
                self._history.cut(tags)
            self._history.role = role
        return before

    @contextlib.contextmanager
    def allocating(self, role: int, tags: Roles | None = None) -> Iterator[None]:
        """`tags` are for what exists already."""
        before = self._switch(role, tags)
        try:
            yield
        finally:
            self._switch(before)

    @contextlib.contextmanager
    def _between(self, role: int, phase: str = "") -> Iterator[None]:
        """For work that is no call of a module, though it may make some."""
        with self._guard():
            if self.recording:
                self._history.read()
            before, self._between_calls = self._between_calls, role
            self._resume()
            if phase:
                self._facts.begin_phase(True)
        try:
            yield
        finally:
            with self._guard():
                if phase:
                    self._facts.end_phase(phase)
                if self.recording:
                    self._history.read(phase)
                if self.recording and phase:
                    self._history.add_roles(self._facts.training.roles())
                    self._history.add(END_PHASE)
                    self._requests.end_pass()
                    if role == OPTIMIZER_TEMPORARIES:
                        self._history.add(UPDATE)
                self._between_calls = before
                self._past_head = False
                self._resume()

    def _resume(self) -> None:
        outside = LOGITS if self._past_head else self._between_calls
        self._history.role = ACTIVATIONS if self._calls_open else outside

    def loading_weights(self) -> Any:
        return self._between(WEIGHTS)

    def stepping(self) -> Any:
        if self.in_backward or self._calls_open:
            return self.allocating(OPTIMIZER_TEMPORARIES)
        self._past_head = False
        return self._between(OPTIMIZER_TEMPORARIES, "optimizer")

    @contextlib.contextmanager
    def going_backward(self) -> Iterator[None]:
        # Checkpointing runs one backward pass inside another, and some losses one inside a call.
        if self.in_backward or self._calls_open:
            yield
            return
        self.in_backward = True
        try:
            with self._between(ACTIVATIONS, "backward"):
                self._history.backward_from = self._stacks.current() if self._stacks else 0
                yield
        finally:
            self._history.backward_from = 0
            self.in_backward = False
        self.end_step_if_taken()

    def end_step_if_taken(self) -> None:
        if not self.in_backward and not self._calls_open:
            with self._guard():
                self._facts.end_step_if_taken()

    def enter_part(self, module: Any, args: Any) -> None:
        training = self._facts.training
        head_size = training.ends.get(module)
        if self.in_backward:
            training.facts["checkpointing"] = True
        elif head_size is not None and args and torch.is_grad_enabled():
            with self._guard():
                if head_size == 0:
                    training.note_input(args[0])
                    return
                self._switch(LOGITS)
                self._past_head = True
                if args[0].requires_grad:
                    args[0].register_hook(lambda _: self._leave_head(head_size))

    def _leave_head(self, head_size: int) -> None:
        """The way back through the head leaves the gradients of its weights and of its input."""

        def settle(role: int, size: int, _: int) -> int:
            if role != LOGITS:
                return role
            return GRADIENTS if size in (2 * head_size, 4 * head_size) else ACTIVATIONS

        with self._guard():
            if self.recording and self.in_backward and self._history.role == LOGITS:
                self._history.cut(settle=settle)
                self._history.role = ACTIVATIONS

    def _learns(self, module: Any) -> bool:
        return torch.is_grad_enabled() and (self._facts.training.active or module.training)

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
            history, training = self._history, self._facts.training
            self._calls_open += 1
            growth, lost_weights = history.read()
            if lost_weights or growth > _NOTICEABLE_BYTES:
                self._modules.clear()
            # The program may call the parts of a model, and never the whole.
            if not self._sought_parameters:
                history.add_roles(all_parameters())
                self._sought_parameters = True
            history.add_roles(self._roles(module, args, kwargs))
            self.module_names = self._modules[module].names
            # A module with no weights that follows a head is its loss.
            self._past_head = self._past_head and not self._modules[module].weights
            history.role = LOGITS if self._past_head else ACTIVATIONS
            if self._learns(module):
                self.follows_parts = True
                training.note_model(module, (kwargs.get("input_ids"), args, kwargs))
                history.add_roles(training.roles())
            self._facts.pipelines.note_call(module, args)
            self._facts.begin_phase(training.active and torch.is_grad_enabled())

    def leave_module(self, module: Any, args: Any, kwargs: Any, output: Any) -> None:
        with self._guard():
            history, training = self._history, self._facts.training
            self._calls_open -= 1
            learns = self._learns(module)
            # In training, what a cache holds is saved for the backward pass.
            held = () if learns and training.active else (args, kwargs, output)
            roles = self._roles(module, *held)
            ids = _token_ids(args, kwargs)
            phase = "forward"
            caches = any(role == KV_CACHE for role, _ in roles.values())
            awaits_backward = learns and training.active and module.training
            if ids is not None and caches and kwargs.get("labels") is None and not awaits_backward:
                phase = "decode" if ids.shape[1] == 1 else "prefill"
            phase = (not learns and self._facts.pipelines.phase_of(module)) or phase
            self._facts.end_phase(EVALUATION if training.is_evaluating(module, phase) else phase)
            batch, length = (0, 0) if ids is None else ids.shape
            begins = self._requests.begins(module, phase, length, awaits_backward)
            if begins and self._calls_open == 0:
                history.add(IDLE)
            outputs = list(tensors_in(output))
            has_graph = (learns and training.active) or any(t.grad_fn is not None for t in outputs)
            kept = training.kept_by(module, outputs) if has_graph else None
            if self._stacks:
                self._stacks.note_live(outputs)
            _, lost_weights = history.read(phase, batch * length, kept)
            if lost_weights:
                self._modules.clear()
                roles = self._roles(module, *held)
            history.add_roles(roles)
            history.add(END_PHASE)
            self._resume()
            # A save asks the driver for its free memory, which a graph's capture may not allow.
            if time.monotonic() > self._next_save and not torch.cuda.is_current_stream_capturing():
                self._save()

    def _find_weights(self, *_: int) -> None:
        """When memory runs out: a model that is half built will not outlive the error."""
        with self._guard():
            if self.recording and self._calls_open == 0:
                if self._stacks:
                    self._stacks.note_all_live()
                self._history.cut(all_parameters() | self._facts.training.roles())

    def note_peaks(self) -> None:
        with self._guard():
            for device in self._watched():
                self._facts.note_peaks(device)

    def finish(self) -> None:
        if os.getpid() != self._pid or not torch.cuda.is_initialized():
            return
        with self._lock:
            if not self._finished:
                self._finished = True
                self._save_the_last()
                self.recording = False

    def _save_the_last(self) -> None:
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
        if self._stacks:
            self._stacks.note_all_live()
        self._history.read()
        self._history.add_roles(all_parameters() | self._facts.training.roles())
        self._history.find_workspaces()

    def _save_device(self, device: int, path: str) -> None:
        self._facts.note_peaks(device)
        self._history.events.get(device, Events(device)).save(self._facts.describe(device), path)

    def _save(self) -> None:
        began = time.monotonic()
        for device in filter(self._facts.was_used, self._watched()):
            self._save_device(device, f"{self._stem}.{device}.json")
        self._next_save = began + max(
            _SAVE_SECONDS, (time.monotonic() - began) / _MOST_SAVING_SHARE
        )
