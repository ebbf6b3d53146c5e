"""Records what a program launches, by phase. Of one that trains, it keeps a few whole steps."""

import collections
import contextlib
import threading
from collections.abc import Iterator
from typing import Any

import torch

from ..native import take_queue
from .operators import PRODUCTS, Operator, Pass, short_name
from .tracer import start_tracing, stop_tracing
from .work import Work, whole_name_of

Tensor = torch.Tensor

_NUMBERS = {int, float, bool, type(None)}
# No more steps are timed after so many, or after so many backward passes.
_MOST_STEPS = 8
_MOST_PASSES = 16
_BETWEEN_PHASES = "other"
_REPLAY = "replay"
EVALUATION = "evaluation"


def _flags_of(args: Any, kwargs: Any) -> tuple[bool, ...]:
    if "is_causal" in kwargs:
        return (kwargs["is_causal"] is True,) * 2
    last = args[-1] if args and type(args[-1]) is list else ()
    return tuple(each for each in (*args, *last) if type(each) is bool)


class Recorder:
    def __init__(self, counters: Any) -> None:
        """`counters` begins with the virtual GPU's launches."""
        self._counters = counters
        # Is told of each result, for its shape.
        self.stacks: Any = None
        self._refusal = ""
        self.forget()

    def forget(self) -> None:
        self.products_outside = 0
        self._settled = self._counters[0]
        # Innermost last. The first is what runs outside every phase.
        self._open = [Work()]
        self._traced: Work | None = None
        self._graphs: list[Work] = []
        # Whether it has compiled or captured since the phase or the step began.
        self._is_warming = False
        self._has_warmed = False
        self._unsent: dict[str, Work] = collections.defaultdict(Work)
        self._trains = False
        # A model that is set not to train may be a teacher: then it runs in every step.
        self._has_evaluated = False
        self._always_evaluates = True
        # The step under way, if it is to be timed.
        self._step: dict[str, Work] | None = None
        self._forget_steps()

    def _forget_steps(self) -> None:
        self._timed: dict[str, Work] = collections.defaultdict(Work)
        self._timed_steps = 0
        self._are_steps_sent = False

    def note(self, func: Any, args: Any, kwargs: Any, result: Any, launches: int) -> None:
        """This runs for every launch, so it only counts."""
        if self.stacks and type(result) is Tensor:
            self.stacks.note_result(result)
        work = self._open[-1]
        # A call such as `backward` holds a whole phase.
        if work is self._traced or self._counters[0] - launches < self._settled:
            return
        if self._step is None and len(self._open) == 1:
            self.products_outside += short_name(whole_name_of(func)) in PRODUCTS
            return
        key = [launches, func, _flags_of(args, kwargs) if kwargs or len(args) > 3 else ()]
        if args and type(args[0]) in (list, tuple):
            args = args[0]
        if not isinstance(result, Tensor):
            result = result[0] if isinstance(result, tuple) and result else args and args[0]
        if isinstance(result, Tensor):
            for value in (*args, *kwargs.values(), result) if kwargs else (*args, result):
                # A failing isinstance is slow for a class with a metaclass.
                if type(value) not in _NUMBERS and isinstance(value, Tensor):
                    key.append((value.shape, value.dtype, value.is_contiguous(), value.is_cuda))
            work.calls[tuple(key)] += 1

    def note_kernel(self, name: str, operator: Operator | None) -> None:
        """One that is no operator of PyTorch's."""
        if self._step is not None or len(self._open) > 1:
            self._open[-1].operators[name, operator, 1] += 1

    def note_warming(self) -> None:
        self._is_warming = self._has_warmed = True

    def stand_down(self, reason: str) -> None:
        """For good, as when the program wants the profiler for itself."""
        self._refusal = reason
        self._step = None
        self._retrace()

    def _settle(self) -> None:
        work = self._open[-1]
        work.launches += self._counters[0] - self._settled
        work.queue += take_queue()
        self._settled = self._counters[0]

    def _retrace(self) -> None:
        """The profiler follows the innermost work. Autograd inherits it from the main thread."""
        if threading.current_thread() is not threading.main_thread():
            return
        work = self._open[-1]
        if self._traced is not None and (self._traced is not work or self._refusal):
            traced, self._traced = self._traced, None
            found = stop_tracing()
            try:
                traced.operators.update((name, operator, 1) for name, operator in found)
            except Exception as error:
                self.stand_down(f"the hook could not read PyTorch's operators ({error!r})")
        if work.is_traced and self._traced is None and not self._refusal:
            if torch.autograd._profiler_enabled():
                return self.stand_down("the program runs PyTorch's profiler itself")
            start_tracing()
            self._traced = work

    def begin(self, learns: bool = False) -> None:
        """A phase, which may be inside another. One that `learns` has to do with gradients."""
        self._settle()
        # Until it has learnt, a model that will is not told from one that only infers.
        self._has_evaluated |= not (self._trains or learns)
        is_timed = self._step is not None or bool(self._graphs)
        is_main = threading.current_thread() is threading.main_thread()
        self._open.append(Work(learns and is_timed and is_main))
        self._retrace()

    def end(self, phase: str, tokens: int = 0) -> None:
        if len(self._open) == 1:
            return
        self._settle()
        work = self._open.pop()
        self._retrace()
        work.stretches, work.tokens = 1, tokens
        self._has_evaluated |= phase == EVALUATION
        if self._graphs:
            self._open[-1].add(work)
        elif self._step is not None:
            self._step[phase].add(work)
        elif not self._trains:
            if not self._is_warming:
                self._unsent[phase].add(work)
            self._is_warming = False
            self._open[0] = Work()

    def end_step(self, is_first: bool) -> None:
        """The first makes the optimiser's state, and so is not timed."""
        self._trains = True
        self._always_evaluates &= self._has_evaluated
        self._has_evaluated = False
        if self._graphs:
            self._graphs[-1].ends_step = True
            return self._forget_steps()
        self._settle()
        between, self._open[0] = self._open[0], Work()
        if self._step is not None and not (is_first or self._is_warming):
            self._step[_BETWEEN_PHASES].add(between)
            for phase, work in self._step.items():
                self._timed[phase].add(work)
            self._timed_steps += 1
            self._are_steps_sent = False
        passes = self._timed["backward"].stretches if "backward" in self._timed else 0
        is_enough = self._timed_steps >= _MOST_STEPS or passes >= _MOST_PASSES
        self._step = None if is_enough or self._refusal else collections.defaultdict(Work)
        self._is_warming = False

    @contextlib.contextmanager
    def differentiating(self, *_: Any, **__: Any) -> Iterator[None]:
        """For a backward pass that is no phase, as that of a penalty on gradients."""
        is_outside = self._step is not None and len(self._open) == 1
        if is_outside:
            self.begin(True)
        try:
            yield
        finally:
            if is_outside:
                self.end(_BETWEEN_PHASES)

    @contextlib.contextmanager
    def taping(self) -> Iterator[Work]:
        """A part of a phase, for `repeat`."""
        self._settle()
        self._open.append(Work())
        try:
            yield self._open[-1]
        finally:
            self._settle()
            work = self._open.pop()
            self._open[-1].add(work)

    def repeat(self, work: Work) -> None:
        """As if it had been launched again."""
        self._settle()
        self._open[-1].add(work)

    def begin_capture(self) -> Work:
        self._settle()
        self._graphs.append(Work())
        self._open.append(self._graphs[-1])
        return self._graphs[-1]

    def end_capture(self) -> None:
        if not self._graphs or self._open[-1] is not self._graphs[-1]:
            return
        self._settle()
        self._open.pop()
        if self._graphs.pop().ends_step:
            self._step, self._is_warming = None, False
        elif self._trains or len(self._open) > 1:
            self.note_warming()

    @contextlib.contextmanager
    def replaying(self, graph: Work) -> Iterator[None]:
        is_phase = len(self._open) == 1
        if is_phase and graph.ends_step and self._step is None and not self._timed_steps:
            self._step, self._open[0] = collections.defaultdict(Work), Work()
        if is_phase:
            self.begin()
        try:
            yield
        finally:
            self._open[-1].replays[graph] += 1
            self.note_kernel(_REPLAY, Pass())
            if is_phase:
                self.end(_REPLAY, graph.tokens)
            else:
                self._open[-1].tokens += graph.tokens
            if graph.ends_step:
                self.end_step(False)

    def why_untimed(self, trains: bool) -> str:
        """Holds only where there is no time."""
        if not trains:
            return "each call compiled or captured, and so needs a later one" * self._has_warmed
        if self._refusal:
            return self._refusal
        if self._has_warmed:
            return "each of its steps was the first, or compiled or captured; take more --steps"
        return "the first step is not timed, and no second one ended"

    def take(self) -> dict[str, Any]:
        """The phases since the last time, and all of the timed steps if there is a new one."""
        unsent, self._unsent = self._unsent, collections.defaultdict(Work)
        news: dict[str, Any] = {"phases": [w.describe() | {"phase": p} for p, w in unsent.items()]}
        if not self._always_evaluates and EVALUATION in self._timed:
            del self._timed[EVALUATION]
            self._are_steps_sent = False
        if not self._are_steps_sent:
            news["steps"] = self._timed_steps
            news["parts"] = [
                work.describe(phase == _BETWEEN_PHASES) | {"phase": phase}
                for phase, work in self._timed.items()
            ]
        self._are_steps_sent = True
        return news
