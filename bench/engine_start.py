"""The processor time of an unchanged `vllm serve` under `exec`, until it is healthy."""

import json
import os
import socket
import subprocess
import tempfile
from pathlib import Path
from typing import Any

# The last release that compiled every kernel, and kept none.
RELEASE = "ac856ec"
ROOT = Path(__file__).resolve().parents[1]


def released_memprof(cache: Path) -> Path:
    """Built on first use, with no LibTorch."""
    source = cache / f"memprof-{RELEASE}"
    program = source / "build-none" / "bin" / "memprof"
    if not program.exists():
        source.mkdir(exist_ok=True)
        archive = subprocess.check_output(["git", "archive", RELEASE], cwd=ROOT)
        subprocess.run(["tar", "-xC", source], input=archive, check=True)
        environment = os.environ | {"MEMPROF_TORCH": "none", "MEMPROF_CACHE": str(cache)}
        subprocess.check_output([source / "dev", "list", "gpus"], env=environment)
    return program


def start_seconds(memprof: Path, programs: Path, config: dict[str, Any], cache: Path) -> float:
    """`cache` is for memprof's kernels, and holds the model too."""
    (cache / "config.json").write_text(json.dumps(config))
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [str(memprof), "exec", "--gpu", "h100", "--until-healthy"]
    command += [
        f"http://127.0.0.1:{port}/health",
        "--",
        str(programs / "vllm"),
        "serve",
        str(cache),
    ]
    command += f"--load-format dummy --skip-tokenizer-init --host 127.0.0.1 --port {port}".split()
    environment = os.environ | {"PATH": f"{programs}:{os.environ['PATH']}", "HF_HUB_OFFLINE": "1"}
    environment |= {"MEMPROF_CACHE": str(cache), "VLLM_HOST_IP": "127.0.0.1"}
    environment |= {"VLLM_NO_USAGE_STATS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    before = os.times()
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(command, cwd=folder, env=environment, capture_output=True, check=True)
    return sum(os.times()[2:4]) - sum(before[2:4])
