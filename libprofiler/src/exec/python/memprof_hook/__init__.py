"""Watches a Python program under `memprof exec`, through PyTorch's Python API alone."""

import importlib
import os
import sys
from collections.abc import Callable

from .patching import after_import

_OWN_FOLDER = os.path.dirname(__file__) + os.sep


def leave_note(reason: str) -> None:
    """Tells `memprof exec` why this process has no figures of its own."""
    path = os.path.join(os.environ.get("MEMPROF_EXEC_FOLDER", ""), f"{os.getpid()}.note")
    with open(path, "w", encoding="utf-8", errors="replace") as note:
        note.write(reason)


def give_up(reason: str) -> None:
    """Left to itself, the program might download a checkpoint, or train for days."""
    leave_note(reason)
    if os.environ.get("MEMPROF_EXEC_STEPS") or os.environ.get("MEMPROF_EXEC_SYNTHETIC"):
        print(f"memprof: --steps and --weights cannot apply: {reason}", file=sys.stderr, flush=True)
        os._exit(125)


def calling_line() -> str:
    """The nearest line that is neither ours nor PyTorch's."""
    skipped = (
        _OWN_FOLDER,
        *(path + os.sep for path in getattr(sys.modules.get("torch"), "__path__", ())),
    )
    frame = sys._getframe()
    while frame.f_back is not None and frame.f_code.co_filename.startswith(skipped):
        frame = frame.f_back
    if frame.f_code.co_filename.startswith(_OWN_FOLDER):
        return "a thread of PyTorch's, as in a backward pass"
    file = frame.f_code.co_filename.rpartition("-packages/")[2]
    return f"{file.removeprefix(os.getcwd() + os.sep)}:{frame.f_lineno}"


def _attach(_: object) -> None:
    try:
        from .attach import attach

        attach()
    except Exception as error:
        give_up(f"the hook does not work with this PyTorch ({error!r})")


def _call(module: str, function: str) -> Callable[[object], None]:
    """Imports our `module` only then."""
    return lambda theirs: getattr(importlib.import_module(module, __name__), function)(theirs)


def wait_for_torch() -> None:
    """So that no other program pays for the hook."""
    if os.environ.get("MEMPROF_EXEC_FOLDER"):
        after_import("ctypes", _call(".native", "lead_to_stand_ins"))
        after_import("cupy", _call(".libraries", "follow_cupy"))
        after_import("onnxruntime", _call(".libraries", "follow_onnx_runtime"))
        after_import("torch", _attach)
