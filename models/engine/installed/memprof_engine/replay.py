"""Repeats a module's requests to the allocator, without its operators.

Modules that are alike, and make one tensor of another, ask for the same sizes in the same order.
On a virtual GPU nothing else comes of them, and Python is most of their time.
"""

import collections
import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from memprof_hook.values import Values

# Taping a call takes as long as dozens of them.
_LEAST_ALIKE = 4
_MOST_TAPES = 8
_SETTINGS = {bool, int, float, str, torch.dtype, type(None), type(abs), type(inspect.signature)}
_allocate = torch._C._cuda_cudaCachingAllocator_raw_alloc
_release = torch._C._cuda_cudaCachingAllocator_raw_delete


class _Tape(NamedTuple):
    # A block's number and its bytes, which are 0 for its release.
    steps: list[tuple[int, int]]
    stream: int
    output_block: int
    shape: Any
    dtype: Any
    # What it launched.
    work: Any


def _setting(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return type(value), value.shape, value.dtype
    if type(value) in (list, tuple):
        return tuple(map(_setting, value))
    return value if type(value) in _SETTINGS else type(value)


def _kind_of(module: Any) -> Any:
    return tuple(
        (name, type(part), key, _setting(value))
        for name, part in module.named_modules()
        for key, value in (vars(part) | part._parameters | part._buffers).items()
    )


@functools.cache
def _takes_one_input(forward: Any) -> bool:
    return len(inspect.signature(forward).parameters) == 2


def _trace() -> Any:
    """Since the hook last read it."""
    return torch.cuda.memory._snapshot()["device_traces"][torch.cuda.current_device()]


def _tape_of(trace: list[dict[str, Any]], output: Any, work: Any) -> _Tape | None:
    """None unless all that it left is its output."""
    stream = torch.cuda.current_stream().cuda_stream
    steps: list[tuple[int, int]] = []
    live: dict[int, int] = {}
    for entry in trace:
        if entry["action"] == "alloc" and entry["stream"] == stream:
            live[entry["addr"]] = len(steps)
            steps.append((len(steps), entry["size"]))
        elif entry["action"] == "free_completed" and entry["addr"] in live:
            steps.append((live.pop(entry["addr"]), 0))
        elif entry["action"] in ("alloc", "free_completed"):
            return None
    if type(output) is not torch.Tensor or list(live) != [output.data_ptr()]:
        return None
    block = live[output.data_ptr()]
    # The hook follows the values of integers.
    if not (output.is_floating_point() and output.is_contiguous()):
        return None
    is_whole = output.nbytes == steps[block][1]
    return _Tape(steps, stream, block, output.shape, output.dtype, work) if is_whole else None


def _play(tape: _Tape) -> Any:
    steps, stream, output_block, shape, dtype, _ = tape
    addresses, output = {}, None
    try:
        for block, size in steps:
            if block == output_block:
                output = torch.empty(shape, dtype=dtype, device="cuda")
            elif size:
                addresses[block] = _allocate(size, stream)
            else:
                _release(addresses.pop(block))
    finally:
        for address in addresses.values():
            _release(address)
    return output


def _replaying(forward: Any, tapes: dict[Any, _Tape | None], values: Values) -> Callable[..., Any]:
    has_run = False

    def record(form: Any, x: Any) -> Any:
        start, unanswered = len(_trace()), values.unanswered()
        with values.recorder.taping() as work:
            output = forward(x)
        with torch._C.DisableTorchFunction():
            is_sound = values.unanswered() == unanswered
            tapes[form] = _tape_of(_trace()[start:], output, work) if is_sound else None
        return output

    @functools.wraps(forward)
    def call(*args: Any, **kwargs: Any) -> Any:
        nonlocal has_run
        # A module's first call may set it up.
        if not has_run or kwargs or len(args) != 1 or type(x := args[0]) is not torch.Tensor:
            has_run = True
            return forward(*args, **kwargs)
        with torch._C.DisableTorchFunction():
            form = x.shape, x.stride(), x.storage_offset(), x.dtype, x.is_cuda
            if tape := tapes.get(form):
                values.recorder.repeat(tape.work)
                return _play(tape)
            is_new = x.is_floating_point() and form not in tapes and len(tapes) < _MOST_TAPES
        return record(form, x) if is_new else forward(x)

    return call


def replay_alike(model: Any, values: Values) -> None:
    """From now on, and only while the hook keeps the allocator's history."""
    kinds = collections.defaultdict(list)
    with torch._C.DisableTorchFunction():
        for module in model.modules():
            if _takes_one_input(type(module).forward):
                kinds[_kind_of(module)].append(module)
    for alike in kinds.values():
        tapes: dict[Any, _Tape | None] = {}
        for module in alike if len(alike) >= _LEAST_ALIKE else ():
            module.forward = _replaying(module.forward, tapes, values)
