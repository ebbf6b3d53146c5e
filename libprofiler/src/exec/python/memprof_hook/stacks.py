"""Numbers the Python stacks of the allocator's history, and learns the shapes of their tensors."""

import contextlib
import gc
import itertools
import operator
import os
import re
import sys
import threading
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
import torch.fx.traceback

# A file, a line and a function.
Frame = tuple[str, int, str]
# Outermost first.
Stack = tuple[Frame, ...]
# Shapes by address and size, and then by the file and line that made them, or None.
Sightings = dict[tuple[int, int], dict[tuple[str, int] | None, str]]

# As memprof::module_file and memprof::most_stacks.
MODULE_FILE = "nn.Module"
_MOST_STACKS = 1 << 16
# Smaller tensors get no shape.
LARGE_BYTES = 1 << 20
_FEWEST_ELEMENTS = LARGE_BYTES // 8
_MOST_SHAPES = 1 << 14
_SHAPES_OF_A_SIZE = 2

_OWN_FOLDER = os.path.dirname(__file__) + os.sep
# Of the frame at the root of a thread, whose function is its memprof::ThreadId.
_THREAD_FILE = _OWN_FOLDER + "thread"
_MOST_THREADS = 254
# Ours, and the mode behind `with torch.device(...)`.
_PASSED_OVER = _OWN_FOLDER, os.path.join(os.path.dirname(torch.__file__), "utils", "_device.py")
_PLUMBING = {"_call_impl", "_wrapped_call_impl", "handle_torch_function", "decorate_context"}
_BACKWARD: Frame = ("/torch/autograd", 0, "backward pass")
_OUR_TRACEBACK = "memprof's stack "
_TRACEBACK_LINE = re.compile(r'\s*File "(.*)", line (\d+), in (.*)')
_frame_of = operator.itemgetter("filename", "line", "name")
_PLAIN_TENSORS = (torch.Tensor, torch.nn.Parameter)


def _without_plumbing(innermost_first: Iterable[Frame]) -> Stack:
    frames = (f for f in innermost_first if not f[0].startswith(_PASSED_OVER))
    return tuple(frame for frame in frames if frame[2] not in _PLUMBING)[::-1]


def _pass_on(call: Any, module: Any, args: Any, kwargs: Any) -> Any:
    return call(module, *args, **kwargs)


def _caller(file: str, name: str) -> Callable[..., Any]:
    """A function through which to make a call, so that the stack has a frame of that name."""
    return types.FunctionType(_pass_on.__code__.replace(co_filename=file, co_name=name), {})


def number_threads() -> None:
    """The history does not say which thread allocated, so its stack must. The main one is 1."""
    start, count = threading.Thread._bootstrap_inner, itertools.count()  # type: ignore[attr-defined]

    def numbered(thread: threading.Thread) -> None:
        _caller(_THREAD_FILE, str(2 + next(count) % _MOST_THREADS))(start, thread, (), {})

    threading.Thread._bootstrap_inner = numbered  # type: ignore[attr-defined]


def _thread_of(frames: Iterable[Frame]) -> int:
    return next((int(name) for file, _, name in frames if file == _THREAD_FILE), 1)


class Stacks:
    def __init__(self) -> None:
        self._numbers: dict[Stack, int] = {(): 0}
        self._all: list[Stack] = [()]
        self._sent = 1
        self._by_code: dict[tuple[int, ...], int] = {}
        # So that no other code takes the id of one in those keys.
        self._codes: set[Any] = set()
        # The stacks of the open calls of modules, by their frames' ids, so that a walk ends there.
        self._open: dict[int, int] = {}
        self._by_entry: dict[tuple[Any, ...], tuple[int, int]] = {}
        self._callers: dict[str, Callable[..., Any]] = {}
        self._seen: Sightings = {}
        self._shapes: dict[tuple[int, int], list[str]] = {}
        self._unsent_shapes: list[dict[str, Any]] = []
        # torch.compile would trace our frames, and has its own use for autograd's tracebacks.
        self.is_compiled = False
        self._has_backward = False
        self._marks_nodes = False
        self._format_stack = torch.fx.traceback.format_stack
        torch.fx.traceback.format_stack = self._traceback

    def _number(self, stack: Stack) -> int:
        if stack not in self._numbers and len(self._all) < _MOST_STACKS:
            self._numbers[stack] = len(self._all)
            self._all.append(stack)
        return self._numbers.get(stack, 0)

    def current(self) -> int:
        frames = []
        frame: Any = sys._getframe(1)
        while frame is not None and id(frame) not in self._open:
            frames.append(frame)
            frame = frame.f_back
        outer = self._open.get(id(frame), 0)
        key = outer, *[id(f.f_code) for f in frames], *[f.f_lasti for f in frames]
        if (number := self._by_code.get(key)) is None:
            stack = ((f.f_code.co_filename, f.f_lineno or 0, f.f_code.co_name) for f in frames)
            number = self._number(self._all[outer] + _without_plumbing(stack))
            if len(self._by_code) < _MOST_STACKS:
                self._by_code[key] = number
                self._codes.update(f.f_code for f in frames)
        return number

    def reader(self, backward_from: int) -> Callable[[dict[str, Any]], tuple[int, int]]:
        """Gives each entry of one snapshot its stack and its thread. `backward_from` is the stack
        that began a backward pass."""
        known: dict[tuple[Any, ...], tuple[int, int]] = {}

        def number(entry: dict[str, Any]) -> tuple[int, int]:
            # A snapshot has one object for each different frame.
            key: tuple[Any, ...] = tuple(map(id, entry["frames"]))
            key = key or tuple(entry.get("forward_frames", ()))
            if key not in known:
                frames = tuple(map(_frame_of, entry["frames"]))
                known[key] = self._read(frames, () if frames else key, backward_from)
            return known[key]

        return number

    def _read(self, frames: Stack, forward: tuple[str, ...], backward_from: int) -> tuple[int, int]:
        key = frames, forward, backward_from
        if (found := self._by_entry.get(key)) is None:
            stack, caller = _without_plumbing(frames), self._all[backward_from]
            # Only autograd's thread has no frames at all.
            self._has_backward |= not frames
            if forward:
                stack = *self._forward_stack(forward), _BACKWARD
            elif caller and stack[:1] != caller[:1]:
                # The backward pass has a thread of its own, which does not lead to the program.
                stack = *caller, _BACKWARD, *stack
            found = self._number(stack), _thread_of(frames)
            if len(self._by_entry) < _MOST_STACKS:
                self._by_entry[key] = found
        return found

    def _forward_stack(self, lines: tuple[str, ...]) -> Stack:
        if lines[0].startswith(_OUR_TRACEBACK):
            return self._all[int(lines[0].removeprefix(_OUR_TRACEBACK).partition(",")[0])]
        found = filter(None, map(_TRACEBACK_LINE.match, reversed(lines)))
        return _without_plumbing((each[1], int(each[2]), each[3]) for each in found)

    def _traceback(self) -> list[str]:
        """PyTorch prints it too, if a backward pass fails during a forward one."""
        if not self._marks_nodes or self.is_compiled:
            return list(self._format_stack())
        number = self.current()
        file, line, _ = (self._all[number] or (_BACKWARD,))[-1]
        return [f"{_OUR_TRACEBACK}{number}, which ends at {file}:{line}\n"]

    @contextlib.contextmanager
    def marking_nodes(self) -> Iterator[None]:
        """In anomaly mode each node of the graph keeps a traceback, and PyTorch gives that to what
        the node allocates later. Only a forward pass is in that mode, and it checks nothing."""
        # The mode is the whole process's, so two threads must not take turns at it.
        is_main = threading.current_thread() is threading.main_thread()
        if not is_main or torch.is_anomaly_enabled() or not torch.is_grad_enabled():
            yield
            return
        checked = torch.is_anomaly_check_nan_enabled()
        torch.set_anomaly_enabled(True, False)
        self._marks_nodes = True
        try:
            yield
        finally:
            self._marks_nodes = False
            if not torch.is_anomaly_check_nan_enabled():
                torch.set_anomaly_enabled(False, checked)

    def call_module(self, name: str, call: Any, module: Any, args: Any, kwargs: Any) -> Any:
        """With its name as a frame of the stack."""
        if name not in self._callers:
            self._callers[name] = _caller(MODULE_FILE, name)
        if not self._marks_nodes:
            return self._callers[name](call, module, args, kwargs)
        here = id(sys._getframe())
        self._open[here] = self.current()
        try:
            return self._callers[name](call, module, args, kwargs)
        finally:
            del self._open[here]

    def note_result(self, tensor: Any) -> None:
        """Of the operator that the program has just called."""
        if torch._C._is_tracing() or tensor.numel() < _FEWEST_ELEMENTS:
            return
        frame: Any = sys._getframe(1)
        while frame.f_back is not None and (
            frame.f_code.co_filename.startswith(_PASSED_OVER) or frame.f_code.co_name in _PLUMBING
        ):
            frame = frame.f_back
        self.note_live([tensor], (frame.f_code.co_filename, frame.f_lineno))

    def note_live(self, tensors: Iterable[Any], line: tuple[str, int] | None = None) -> None:
        for tensor in () if torch._C._is_tracing() else tensors:
            # Sparse and wrapped tensors have no storage.
            with contextlib.suppress(RuntimeError):
                if type(tensor) in _PLAIN_TENSORS and (size := tensor.nbytes) >= LARGE_BYTES:
                    shape = f"{str(tensor.dtype).removeprefix('torch.')}{list(tensor.shape)}"
                    self._seen.setdefault((tensor.data_ptr(), size), {}).setdefault(line, shape)

    def note_all_live(self) -> None:
        """This looks at every object, so it is slow."""
        self.note_live(each for each in gc.get_objects() if type(each) in _PLAIN_TENSORS)

    def take_sightings(self) -> Sightings:
        seen, self._seen = self._seen, {}
        return seen

    def learn_shape(self, stack: int, size: int, sighting: dict[Any, str], live: bool) -> None:
        """A block's address is used again, so a sighting counts only from a line of its stack, or
        when the block is the one that was live at the end of the stretch."""
        lines = [None] if live else [frame[:2] for frame in reversed(self._all[stack])]
        shape = next((sighting[line] for line in lines if line in sighting), None)
        if shape is None or len(self._shapes) >= _MOST_SHAPES:
            return
        known = self._shapes.setdefault((stack, size), [])
        if shape not in known and len(known) < _SHAPES_OF_A_SIZE and not (live and known):
            known.append(shape)
            self._unsent_shapes.append({"stack": stack, "bytes": size, "shape": shape})

    def take_news(self) -> dict[str, Any]:
        """The stacks and the shapes that the library has not been told of."""
        stacks, self._sent = self._all[self._sent :], len(self._all)
        # The line with which multiprocessing starts a child is nobody's code.
        if "--multiprocessing-fork" in sys.orig_argv:
            stacks = [tuple(f for f in stack if f[0] != "<string>") for stack in stacks]
        shapes, self._unsent_shapes = self._unsent_shapes, []
        return {"stacks": stacks, "shapes": shapes, "has_backward": self._has_backward}
