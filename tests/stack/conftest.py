import os
import sys
from pathlib import Path

import pytest

sys.path += [str(Path(__file__).parents[1] / folder) for folder in ("e2e", "conform")]
# The stacks are installed without bytecode, and compiling it at each start would triple that.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


@pytest.fixture
def memprof(tmp_path):
    from harness import Memprof

    memprof = Memprof(tmp_path)
    memprof.environment["HF_HUB_OFFLINE"] = "1"
    return memprof
