"""Gives a program on the virtual GPU the true values of its masks, positions and stop flags.

Every call runs on the device as it would have. One that yields or reads small integer or Boolean
tensors runs again on their host copies, if all of its inputs have one. A read that this cannot
answer gets zeros, and is counted under the line that made it, unless floats.py can follow it.
"""

import collections
import contextlib
import functools
import os
import threading
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch

from . import calling_line
from .floats import Floats
from .numbers import known_scalars, without_reads
from .patching import after_import, around
from .shadows import MOST_ELEMENTS, TRACKED, Shadows, UnknownError, is_tracked, rebuilt, tensors_in
from .timing.recorder import Recorder
from .tokens import Tokens

Tensor = torch.Tensor
_OPERATORS = torch._ops.OpOverload, torch._ops.OpOverloadPacket
_RANDOM = {"randint", "randint_like", "randperm", "random_", "bernoulli", "bernoulli_"}
# No float that was never computed is taken to have overflowed.
_SOUND = {"isnan": False, "isinf": False, "isposinf": False, "isneginf": False, "isfinite": True}
# LLM.int8 reads whether any column is an outlier. The few that are take next to no memory.
_FINDS_OUTLIERS = {"int8_vectorwise_quant", "int8_double_quant"}
_OVERWRITES = {"fill_", "zero_", "copy_", "random_"}
_IN_PLACE = {"__setitem__", "__setstate__"} | {
    f"__i{name}__"
    for name in (
        "add",
        "sub",
        "mul",
        "floordiv",
        "mod",
        "pow",
        "and",
        "or",
        "xor",
        "lshift",
        "rshift",
    )
}


def _name_of(func: Any) -> str:
    return str(getattr(func, "__name__", "")).partition(".")[0]


def _written(func: Any, args: Any, kwargs: dict[str, Any]) -> list[Any]:
    """The tensors that a call may have changed."""
    name = _name_of(func)
    if isinstance(func, _OPERATORS):
        schema = getattr(func, "_schema", None)
        if schema is None or schema.is_mutable:
            return list(tensors_in((args, kwargs)))
    first = args[:1] or list(kwargs.values())[:1]
    in_place = name in _IN_PLACE or (name.endswith("_") and not name.endswith("__"))
    return list(tensors_in((first if in_place or kwargs.get("inplace") else (), kwargs.get("out"))))


@functools.lru_cache(maxsize=4096)
def _is_distributed(func: Any) -> bool:
    return str(getattr(func, "__module__", "")).startswith("torch.distributed")


def _set_modes(modes: list[Any]) -> None:
    for _ in range(torch._C._len_torch_function_stack()):
        torch._C._pop_torch_function_stack()
    for mode in modes:
        torch._C._push_on_torch_function_stack(mode)


class Values(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, counters: Any) -> None:
        """`counters` are the virtual GPU's launches and read-backs, as they change."""
        super().__init__()
        self._counters = counters
        self._launches = counters[0]
        self._shadows = Shadows()
        self._aside = False
        self.tokens = Tokens(self._shadows)
        # Those that got their true answer are under the empty place.
        self.reads: collections.Counter[str] = collections.Counter()
        self._counted = 0
        self.floats = Floats()
        # What runs in place of some of PyTorch's functions, to the same effect.
        self.stand_ins: dict[Any, Callable[..., Any]] = {}
        self.recorder = Recorder(counters)
        # The counters are the whole process's, so one call runs at a time.
        self._lock = threading.RLock()
        os.register_at_fork(after_in_child=lambda: setattr(self, "_lock", threading.RLock()))

    def _uncounted(self) -> int:
        return int(self._counters[1] - self._counted)

    def _count(self, place: str, reads: int) -> None:
        self.reads[place] += reads
        self._counted += reads

    def forget_reads(self) -> None:
        self._counted = self._counters[1]
        self.reads.clear()
        self.floats.decisions.clear()
        self.recorder.forget()

    def unanswered(self) -> dict[str, int]:
        """By place, the most frequent first."""
        all_reads = (
            self.reads
            + self.floats.decisions
            + collections.Counter({"native code": self._uncounted()})
        )
        return {place: count for place, count in all_reads.most_common() if place}

    def _catch_up(self) -> None:
        if self._counters[0] != self._launches:
            # Work that no call explains, as TorchScript's, may have written anything.
            is_torch = self._aside or torch._C._current_graph_task_id() != -1
            (self._shadows.forget_changed if is_torch else self._shadows.forget_all)()
            self._launches = self._counters[0]

    def known(self, tensor: Any) -> Any:
        """Its values now. Raises UnknownError."""
        self._catch_up()
        return self._shadows.of(tensor)

    def overwrite(self, tensors: list[Any], truth: Callable[[], list[Any]]) -> None:
        with torch._C.DisableTorchFunction():
            try:
                self._shadows.write(tensors, truth())
            except UnknownError:
                for tensor in tensors:
                    self._shadows.forget(tensor)

    @contextlib.contextmanager
    def explaining(self, written: list[Any]) -> Iterator[None]:
        """For work that the mode does not see, and that changes no other tensors than these."""
        self._catch_up()
        with torch._C.DisableTorchFunction():
            # Holding on to one would change when it is freed.
            while written:
                self._shadows.forget(written.pop())
        yield
        self._launches = self._counters[0]

    @contextlib.contextmanager
    def harmless(self, *_: Any, **__: Any) -> Iterator[None]:
        """For reads that the mode does not see, and that decide nothing."""
        before = self._uncounted()
        yield
        self._count("", self._uncounted() - before)

    @contextlib.contextmanager
    def stepping_aside(self) -> Iterator[None]:
        modes = torch.overrides._get_current_function_mode_stack()
        if self not in modes:
            yield
            return
        self._catch_up()
        self._aside = True
        _set_modes([mode for mode in modes if mode is not self])
        try:
            yield
        finally:
            self._catch_up()
            self._aside = False
            others = torch.overrides._get_current_function_mode_stack()
            others.insert(modes.index(self), self)
            _set_modes(others)

    def present(self, *_: Any, **__: Any) -> Any:
        entered = self in torch.overrides._get_current_function_mode_stack()
        return contextlib.nullcontext() if entered else self

    @contextlib.contextmanager
    def recomputing(self, *_: Any, **__: Any) -> Iterator[None]:
        """For checkpointing's second forward pass, which must read what the first did.

        It runs on autograd's thread, while the one that called `backward` waits with the lock.
        """
        held, self._lock = self._lock, threading.RLock()
        try:
            with self.present():
                yield
        finally:
            self._lock = held

    @contextlib.contextmanager
    def waiting(self, *_: Any, **__: Any) -> Iterator[None]:
        """An operator may wait for threads that make calls too, as some do to compile kernels."""
        lock: Any = self._lock
        held = lock._release_save() if lock._is_owned() else None
        try:
            yield
        finally:
            if held:
                lock._acquire_restore(held)

    @contextlib.contextmanager
    def following_floats(self, *_: Any, **__: Any) -> Iterator[None]:
        """For a moment's work on a few numbers."""
        floats = {torch.float16, torch.bfloat16, torch.float32, torch.float64} - TRACKED
        TRACKED.update(floats)
        try:
            with self.present():
                yield
        finally:
            TRACKED.difference_update(floats)

    @functools.cache  # noqa: B019
    def answer_masks_in_backward(self) -> Any:
        """No mode sees a backward pass, where the count of a mask sizes a gradient."""

        def nonzero(mask: Any) -> Any:
            with torch._C.DisableTorchFunction():
                places = torch.empty(0, dtype=torch.long, device=mask.device)
                if torch._C._current_graph_task_id() != -1 and self._shadows.knows(mask):
                    return places.resize_(int(self._shadows.of(mask).count_nonzero()), mask.dim())
                return torch.nonzero(mask, out=places)

        library = torch.library.Library("aten", "IMPL")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            library.impl("nonzero", nonzero, "CUDA")
        return library

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _DESCRIBING and not kwargs:
            return func(*args)
        if _is_distributed(func):
            # collectives.py explains those that it can.
            return func(*args, **(kwargs or {}))
        counters = self._counters
        with self._lock:
            if counters[0] != self._launches:
                self._catch_up()
            try:
                if func in _INDEXING:
                    # With 0 for a scalar, the first try would reach other elements.
                    args = (args[0], known_scalars(args[1], self._shadows), *args[2:])
                return self._call(func, args, kwargs or {}, True)
            finally:
                self._launches = counters[0]

    def _call(self, func: Any, args: Any, kwargs: dict[str, Any], may_retry: bool) -> Any:
        # Every operator passes here, so the way to the first return calls as little as it can.
        counters = self._counters
        reads, launches = counters[1] - self._counted, counters[0]
        try:
            result = self.stand_ins.get(func, func)(*args, **kwargs)
            if launches := counters[0] - launches:
                with torch._C.DisableTorchFunction():
                    self.recorder.note(func, args, kwargs, result, launches)
        except Exception as error:
            if self._uncounted() == reads or isinstance(error, torch.cuda.OutOfMemoryError):
                with torch._C.DisableTorchFunction():
                    for tensor in _written(func, args, kwargs):
                        self._shadows.forget(tensor)
                raise
            result = error
        reads = counters[1] - self._counted - reads
        if not reads and self.floats.were_read:
            with torch._C.DisableTorchFunction():
                if self.floats.has_unknown(_name_of(func), args, kwargs):
                    result = self.floats.follow(_name_of(func), args, result)
        if not reads and func is not _embedding and not isinstance(func, _OPERATORS):
            kind = type(result)
            if kind in _PLAIN or (func in _SPLITTING and args[0].dtype not in TRACKED):
                return result
            if kind is Tensor and result.dtype not in TRACKED and result.is_cuda:
                if func is _view and args[0].dtype in TRACKED:
                    self._shadows.forget(args[0])
                return result
        if reads and may_retry:
            with torch._C.DisableTorchFunction():
                again = without_reads(func, _name_of(func), args, kwargs, self._shadows)
            if again is not None:
                self._count("", reads)
                # A function that takes no number there is called again as it was.
                with contextlib.suppress(TypeError):
                    return self._call(*again, False)
                return self._call(func, args, kwargs, False)
        with torch._C.DisableTorchFunction():
            return self._follow(func, args, kwargs, result, reads)

    def _follow(self, func: Any, args: Any, kwargs: dict[str, Any], result: Any, reads: int) -> Any:
        if func is _embedding and len(args) > 1:
            self.tokens.vocabularies.add(args[1].shape[0])
        written = [tensor for tensor in _written(func, args, kwargs) if is_tracked(tensor)]
        made = [tensor for tensor in tensors_in(result) if is_tracked(tensor)]
        if not (reads or written or made):
            return result
        place = ""
        try:
            if not reads and any(tensor.numel() > MOST_ELEMENTS for tensor in made):
                raise UnknownError
            counted = self._counted
            with self.harmless():
                truth = self._on_host(func, args, kwargs)
            # Then an argument that is no tensor led to the device.
            if self._counted != counted:
                raise UnknownError
            if reads and args and self.tokens.are_tallied(_name_of(func), args[0]):
                place = calling_line()
            if reads and not written:
                result = self._in_place_of(result, truth)
            if not written:
                self._keep(result, truth, (args, kwargs))
        except Exception:
            for tensor in written:
                self._shadows.forget(tensor)
            if reads and self.floats.can_follow(_name_of(func), args):
                result = self.floats.follow(_name_of(func), args, result)
            elif reads and _name_of(func) not in _FINDS_OUTLIERS:
                place = calling_line()
            elif made and args:
                self.tokens.pick(_name_of(func), args[0], made[0])
        if reads:
            self._count(place, reads)
        if isinstance(result, Exception):
            raise result
        return result

    def _to_host(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            return self._shadows.of(value) if value.is_cuda else value
        if isinstance(value, (torch.device, str)) and str(value).startswith("cuda"):
            return "cpu"
        return None if isinstance(value, torch.Generator) else value

    def _on_host(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """The call's true result. Raises if it cannot be had."""
        name = _name_of(func)
        if name == "resize_":
            return self._shadows.follow_resize(args[0])
        if "empty" in name or name in ("new", "resize_as_", "set_", "backward", "grad"):
            raise UnknownError
        # Another library's operator may need a card, or its peers.
        if not getattr(func, "_qualified_op_name", getattr(func, "_name", "aten::")).startswith(
            "aten::"
        ):
            raise UnknownError
        if name in _SOUND and args[0].is_floating_point():
            self.floats.were_read = True
            return torch.tensor(_SOUND[name], device="cpu").expand(args[0].shape)
        if name in ("to", "cuda") and not args[0].is_cuda:
            return args[0]
        if name == "cuda" or (name == "to" and type(args[1:2] and args[1]) is int):
            return self._shadows.of(args[0])
        if name in _OVERWRITES and not self._shadows.knows(args[0]):
            # All of it is about to be written, provided that the sources are known.
            rebuilt((args[1:], kwargs), self._to_host)
            self._shadows.assign(args[0], torch.zeros((), device="cpu"))
        elif (
            args
            and isinstance(args[0], Tensor)
            and (name.endswith("_like") or name.startswith("new_"))
        ):
            args = (
                torch.zeros((), dtype=args[0].dtype, device="cpu").expand(args[0].shape),
                *args[1:],
            )
        host_args, host_kwargs = rebuilt((args, kwargs), self._to_host)
        if "device" in host_kwargs:
            host_kwargs["device"] = "cpu"
        # The draw is one that the card could have made, and leaves the host's generator as it was.
        with torch.random.fork_rng(devices=[]) if name in _RANDOM else contextlib.nullcontext():
            if name in _RANDOM:
                torch.default_generator.manual_seed(self._counters[0])
            return func(*host_args, **host_kwargs)

    def _keep(self, result: Any, truth: Any, inputs: Any) -> None:
        """Gives each new tensor of a result its values. A view has its base's."""
        old = {t.untyped_storage().data_ptr() for t in tensors_in(inputs) if is_tracked(t)}
        for tensor, values in zip(tensors_in(result), tensors_in(truth), strict=True):
            if is_tracked(tensor) and tensor.untyped_storage().data_ptr() not in old:
                self._shadows.assign(tensor, values)

    def _in_place_of(self, result: Any, truth: Any) -> Any:
        """What the device would have returned, had its reads been true."""
        if isinstance(result, str):
            # A tensor's text names its device.
            return truth[:-1] + ", device='cuda:0')" if "device='cuda" in result else truth
        devices = [tensor.device for tensor in tensors_in(result)]
        if isinstance(result, Exception):
            devices = [torch.device("cuda")]
        if not devices:
            return truth
        if isinstance(result, Tensor) and not result.is_cuda:
            return result.copy_(truth)
        return rebuilt(truth, lambda t: t.to(devices[0]) if isinstance(t, Tensor) else t)


_embedding = torch.nn.functional.embedding
_view = Tensor.view
_INDEXING = {Tensor.__getitem__, Tensor.__setitem__}
# These come too often to be looked at closely.
_DESCRIBING = {Tensor.size, Tensor.dim, Tensor.numel} | {
    getattr(Tensor, name).__get__ for name in ("shape", "dtype", "device", "ndim", "is_cuda")
}
_SPLITTING = {Tensor.split, Tensor.chunk, Tensor.unbind}
# Results that, when nothing was read back, say nothing about a tensor's values.
_PLAIN = {torch.Size, torch.dtype, torch.device, int, bool, float}


def _follow_recomputation(values: Values, checkpoint: Any) -> None:
    @contextlib.contextmanager
    def made(frame: Any, *_: Any, **__: Any) -> Iterator[None]:
        yield
        around(frame, "recompute_fn", values.recomputing)

    around(checkpoint._CheckpointFrame, "__init__", made)
    around(checkpoint.CheckpointFunction, "backward", values.recomputing)


def follow_values(counters: Any) -> Values:
    """Enters the mode for good, on this thread and on each that starts later."""
    values = Values(counters)
    values.__enter__()
    for name in ("_save", "_legacy_save"):
        around(torch.serialization, name, values.harmless)
    after_import("torch.utils.checkpoint", functools.partial(_follow_recomputation, values))
    # Its checks read the probabilities back.
    torch.distributions.Distribution.set_default_validate_args(False)
    around(threading.Condition, "wait", values.waiting)
    around(threading.Thread, "join", values.waiting)
    bootstrap = threading.Thread._bootstrap_inner  # type: ignore[attr-defined]

    def bootstrap_in_mode(thread: threading.Thread) -> None:
        with values:
            bootstrap(thread)

    threading.Thread._bootstrap_inner = bootstrap_in_mode  # type: ignore[attr-defined]
    has_torch_function = torch.overrides.has_torch_function

    # torch.nn's fused attention paths step aside for any mode, and would then allocate otherwise.
    def has_other_torch_function(arguments: Any) -> bool:
        if torch.overrides._get_current_function_mode_stack() != [values]:
            return bool(has_torch_function(arguments))
        return any(type(t) not in (Tensor, torch.nn.Parameter) for t in tensors_in(arguments))

    torch.overrides.has_torch_function = has_other_torch_function
    return values
