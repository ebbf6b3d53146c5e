"""Follows a training step through PyTorch, and ends the program after `--steps` of them."""

import contextlib
import functools
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch

from .events import COMMUNICATION, GRADIENTS
from .facts import Facts
from .patching import after_import, around
from .roles import GATHERED, as_role, as_weights
from .training import Steps, parameters_of
from .values import Values
from .watch import Watch

# An optimiser that has not stepped by then is taken to be unused.
_PATIENCE = 10
_RANKS_SECONDS = 120


def _wait_for_ranks() -> None:
    """The others may still be in their last step."""
    if not (torch.distributed.is_available() and torch.distributed.is_initialized()):
        return
    with contextlib.suppress(RuntimeError):
        store = torch.distributed.distributed_c10d._get_default_store()
        store.add("memprof/ended", 1)
        deadline = time.monotonic() + _RANKS_SECONDS
        while time.monotonic() < deadline:
            if store.add("memprof/ended", 0) >= torch.distributed.get_world_size():
                return
            time.sleep(0.05)


def _end_program(watch: Watch, facts: Facts, steps: int) -> None:
    """memprof kills it, with any script around it: an exit would tell that one to go on."""
    facts.notes.append(
        f"The program was ended after {steps} step{'s' * (steps > 1)} of its optimiser, so any "
        "later evaluation or saving is not covered."
    )
    if len(sizes := facts.training.sizes) > 1:
        facts.findings["uneven_batches"] = (
            f"Its batches had {min(sizes)} to {max(sizes)} tokens, and a later one may be longer. "
            "To see the worst case, pad them to the longest that you allow, or put those first."
        )
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError, OSError, ValueError):
            stream.flush()
    watch.finish()
    _wait_for_ranks()
    open(os.path.join(os.environ["MEMPROF_EXEC_FOLDER"], "stepped"), "w").close()
    while True:
        signal.pause()


def _with_gradients(optimizer: Any) -> list[Any]:
    with torch._C.DisableTorchFunction():
        return [p for p in parameters_of(optimizer) if p.grad is not None]


class Stepper:
    def __init__(self, watch: Watch, facts: Facts) -> None:
        self._watch, self._facts = watch, facts
        self._wanted = int(os.environ.get("MEMPROF_EXEC_STEPS") or 0)
        self._is_stepping = False

    def step(
        self, optimizer: Any, take: Callable[[], Any], stepped: list[Any] | None = None
    ) -> Any:
        """`stepped` are the parameters that it updates, if not the ones with gradients."""
        if self._is_stepping:
            return take()
        training = self._facts.training
        stepped = stepped or _with_gradients(optimizer)
        may_end = self._wanted and not self._watch.in_backward
        if may_end and training.steps_of(optimizer).of_any(stepped) >= self._wanted:
            self._end_if_enough(Steps.most)
        self._is_stepping = True
        try:
            with self._watch.stepping():
                result = take()
        finally:
            self._is_stepping = False
        # A closure makes the gradients inside the step.
        training.note_optimizer(optimizer, stepped or _with_gradients(optimizer))
        self._watch.end_step_if_taken()
        if may_end:
            self._end_if_enough(Steps.whole)
        return result

    def _end_if_enough(self, count: Callable[[Steps], int]) -> None:
        taken = [count(steps) for steps in self._facts.training.optimizers.values()]
        if taken and (min(taken) >= self._wanted or max(taken) >= _PATIENCE * self._wanted):
            _end_program(self._watch, self._facts, max(taken))


def _watch_optimizers(stepper: Stepper, facts: Facts) -> None:
    hooked = torch.optim.Optimizer.profile_hook_step

    def watched(step: Any) -> Any:
        step = hooked(step)

        @functools.wraps(step)
        def watched_step(optimizer: Any, /, *args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_compiling():
                return step(optimizer, *args, **kwargs)
            return stepper.step(optimizer, functools.partial(step, optimizer, *args, **kwargs))

        return watched_step

    @contextlib.contextmanager
    def made(optimizer: Any, *_: Any, **__: Any) -> Iterator[None]:
        yield
        facts.training.note_optimizer(optimizer)

    torch.optim.Optimizer.profile_hook_step = staticmethod(watched)
    around(torch.optim.Optimizer, "__init__", made)


def _watch_ranks(watch: Watch, facts: Facts) -> None:
    """FSDP gathers a layer's weights into blocks that are gone again when the call ends."""

    def communicating(*_: Any, **__: Any) -> Any:
        return watch.allocating(COMMUNICATION)

    def reducing(parameters: list[Any], role: int) -> Any:
        gradients = [getattr(parameter, "grad", None) for parameter in parameters]
        tags = as_role((each for each in gradients if each is not None), role)
        return watch.allocating(COMMUNICATION, tags)

    def gathered(tensors: list[Any]) -> None:
        facts.training.facts["sharded"] = True
        watch.mark(lambda: as_weights(tensors, GATHERED))

    @contextlib.contextmanager
    def group(self: Any) -> Iterator[None]:
        yield
        gathered([t for shard in self.fsdp_params for t in shard.all_gather_outputs])

    @contextlib.contextmanager
    def flat(self: Any) -> Iterator[None]:
        yield
        if self.uses_sharded_strategy:
            gathered([self.flat_param])

    def fully_shard(module: Any) -> None:
        def reducing_group(self: Any, *_: Any) -> Any:
            return reducing(
                [getattr(p, "_unsharded_param", None) for p in self.fsdp_params], GRADIENTS
            )

        around(module.FSDPParamGroup, "unshard", communicating)
        around(module.FSDPParamGroup, "wait_for_unshard", group)
        around(module.FSDPParamGroup, "post_backward", reducing_group)

    def replicate(module: Any) -> None:
        around(module.DistributedDataParallel, "__init__", communicating)
        around(getattr(torch.distributed, "Reducer", None), "_rebuild_buckets", communicating)

    after_import("torch.distributed.fsdp._fully_shard._fsdp_param_group", fully_shard)
    after_import(
        "torch.distributed.fsdp._flat_param", lambda m: around(m.FlatParamHandle, "unshard", flat)
    )
    # Here the whole gradient is itself what is sent.
    after_import(
        "torch.distributed.fsdp._runtime_utils",
        lambda m: around(
            m, "_reduce_grad", lambda _, handle: reducing([handle.flat_param], COMMUNICATION)
        ),
    )
    after_import("torch.nn.parallel.distributed", replicate)


def watch_steps(watch: Watch, facts: Facts, values: Values | None) -> Stepper:
    def note_losses(losses: Any) -> None:
        facts.training.active = True
        if values is not None:
            values.floats.note_losses(losses)
            values.answer_masks_in_backward()

    def backward(losses: Any = (), *_: Any, **__: Any) -> Any:
        note_losses(losses)
        return watch.going_backward()

    def scale(_: Any, *losses: Any, **__: Any) -> Any:
        note_losses(losses)
        return contextlib.nullcontext()

    def train(trainer: Any, *_: Any, **__: Any) -> Any:
        facts.training.note_trainer(trainer)
        return contextlib.nullcontext()

    after_import("transformers.trainer", lambda module: around(module.Trainer, "train", train))
    around(torch.autograd, "backward", backward)
    around(torch.amp.GradScaler, "scale", scale)
    stepper = Stepper(watch, facts)
    _watch_optimizers(stepper, facts)
    _watch_ranks(watch, facts)
    return stepper
