"""The large packages that `./dev test-stack` runs under `exec`, each in an environment of its own."""

import os
import subprocess
import sys
from pathlib import Path

CACHE = Path(os.environ.get("MEMPROF_CACHE", Path.home() / ".cache" / "memprof")) / "stack"
PINS = {}


def programs_of(name):
    """The environment's bin folder. It is installed on first use."""
    folder = CACHE / name
    return folder / "bin"
