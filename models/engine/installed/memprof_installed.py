"""The installed engine: a worker that runs models with this Python's own Transformers.

memprof-worker starts it with a device and memprof's version. It speaks models/job/protocol.hpp.
"""

import gc
import importlib.util
import json
import os
import select
import shlex
import subprocess
import sys
import threading
from pathlib import Path
from typing import Any

DEVICE, VERSION = sys.argv[1:]
# Whatever a library prints must not land among the replies.
REPLIES = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)


def reply(**message: Any) -> None:
    print(
        json.dumps({"memprof": VERSION} | message, separators=(",", ":")), file=REPLIES, flush=True
    )


def exit_when_unheard() -> None:
    """Through ssh no signal comes when the job ends; the connection just closes."""
    closing = select.poll()
    closing.register(REPLIES, 0)
    closing.poll()
    os._exit(3)


def missing_packages() -> list[str]:
    importlib.invalidate_caches()
    return [name for name in ("torch", "transformers") if importlib.util.find_spec(name) is None]


def prepare_environment() -> None:
    # Nothing is downloaded, and so no code from a repository runs.
    os.environ.update(HF_HUB_OFFLINE="1", USE_HUB_KERNELS="0", TRANSFORMERS_VERBOSITY="error")
    if DEVICE == "virtual":
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        os.environ.update(
            TORCH_CUDNN_SDPA_DEPRIORITIZED="1",
            TRITON_LIBCUDA_PATH=str(Path(__file__).parents[1] / "virtual-gpu"),
            # What is tuned above the virtual GPU must not reach the user's own cache.
            TRITON_CACHE_DIR=str(cache / "memprof" / "virtual-triton"),
        )


def main() -> None:
    threading.Thread(target=exit_when_unheard, daemon=True).start()
    if missing_packages() and (installer := os.environ.get("MEMPROF_INSTALL_TRANSFORMERS")):
        subprocess.call([installer, "install-transformers"], stdin=subprocess.DEVNULL)
    if missing := missing_packages():
        command = shlex.join([sys.executable, "-m", "pip", "install", *missing])
        problem = f"this needs the installed engine, whose Python lacks {' and '.join(missing)}"
        return reply(refused=f"{problem}; run: {command}", bad_input=True)
    prepare_environment()
    # Until the first run: the imports make many objects, and next to no garbage.
    gc.disable()

    from memprof_engine.refusal import RefusalError
    from memprof_engine.runner import Runner, why_unusable

    try:
        if reason := why_unusable(DEVICE):
            return reply(refused=reason)
        runner = Runner(DEVICE, lambda step: reply(step=step))
    except RefusalError as refusal:
        return reply(refused=str(refusal), bad_input=True)
    reply(ready=runner.ready())
    for line in sys.stdin:
        try:
            reply(**runner.answer(json.loads(line)))
        except RefusalError as refusal:
            reply(refused=str(refusal), bad_input=True)


if __name__ == "__main__":
    main()
