"""memprof's commands, libraries, headers and CMake files. There is no Python API."""

import os
import signal
import sys
from pathlib import Path

_PREFIX = Path(__file__).resolve().parent

#: For CMAKE_PREFIX_PATH, so that find_package(memprof) finds this installation.
cmake_prefix_path = str(_PREFIX)


def _become(name: str) -> None:
    # Python ignores SIGPIPE, and a program that it becomes would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.environ.setdefault("MEMPROF_PYTHON", sys.executable)
    os.execv(_PREFIX / "bin" / name, [name, *sys.argv[1:]])


def _main() -> None:
    _become("memprof")


def _worker() -> None:
    _become("memprof-worker")
