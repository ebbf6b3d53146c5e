"""What `memprof top` costs with 8 GPUs and 100 processes from the NVML double or a DRM tree."""

import fcntl
import json
import os
import pty
import struct
import subprocess
import sys
import tempfile
import termios
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from drm_tree import Tree

GPUS = 8
PROCESSES = 100
ALL_PROCESSES = 1000
OPEN_FILES = 20


@dataclass
class Monitor:
    process: "subprocess.Popen[bytes]"
    tally: Path

    def skip(self, samples: int) -> None:
        end = self.tally.stat().st_size + samples
        while self.tally.stat().st_size < end:
            if self.process.poll() is not None:
                sys.exit("memprof top has stopped")
            time.sleep(0.1)

    def cpu_s(self) -> float:
        threads = Path(f"/proc/{self.process.pid}/task").glob("*/stat")
        fields = [path.read_text().rpartition(")")[2].split() for path in threads]
        return sum(int(row[11]) + int(row[12]) for row in fields) / os.sysconf("SC_CLK_TCK")

    def resident_bytes(self) -> int:
        pages = Path(f"/proc/{self.process.pid}/statm").read_text().split()[1]
        return int(pages) * os.sysconf("SC_PAGE_SIZE")


def drain(terminal: int) -> None:
    # Reading fails once the other side has closed.
    with suppress(OSError):
        while os.read(terminal, 1 << 16):
            pass


@contextmanager
def monitoring(build: Path, interval: str) -> Iterator[Monitor]:
    """It draws 160x50 cells. One more process comes and goes at every sample."""
    double = build / "tests" / "nvml-fleet"
    with ExitStack() as stack:

        def keep(process: "subprocess.Popen[bytes]") -> "subprocess.Popen[bytes]":
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        on_gpu = os.environ | {"LD_PRELOAD": str(double / "libnvidia-ml.so.1")}
        pids = [keep(subprocess.Popen(["sleep", "3600"], env=on_gpu)).pid for _ in range(PROCESSES)]
        ours, theirs = pty.openpty()
        stack.callback(os.close, ours)
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 50, 160, 0, 0))
        tally = Path(stack.enter_context(tempfile.NamedTemporaryFile()).name)
        environment = os.environ | {
            "LD_LIBRARY_PATH": str(double),
            "NVML_FLEET_GPUS": str(GPUS),
            "NVML_FLEET_PIDS": ",".join(map(str, pids)),
            "NVML_FLEET_CHURN": str(tally),
            "TERM": "xterm",
            "LC_ALL": "C.UTF-8",
        }
        command = [str(build / "bin" / "memprof"), "top", "--devices=all", f"--interval={interval}"]
        process = keep(subprocess.Popen(command, env=environment, stdin=theirs, stdout=theirs))
        os.close(theirs)
        threading.Thread(target=drain, args=[ours], daemon=True).start()
        yield Monitor(process, tally)


def core_share(build: Path, samples: int = 30) -> float:
    """Processor time over elapsed time at 1 Hz, its start included."""
    with monitoring(build, "1") as monitor:
        began = time.monotonic()
        monitor.skip(samples)
        return monitor.cpu_s() / (time.monotonic() - began)


def drm_core_share(build: Path, samples: int = 40) -> float:
    """The same for AMD cards in a tree, with each sample recorded. Every process has 20 files open,
    and those on a card have two clients as well."""
    with tempfile.TemporaryDirectory() as folder:
        tree = Tree(Path(folder))
        for card in range(GPUS):
            tree.add_card(card, "amdgpu")
        for pid in range(1, ALL_PROCESSES + 1):
            tree.add_process(pid, "job", files=OPEN_FILES)
        kinds = ("total", "shared", "resident", "purgeable", "active", "memory")
        keys: dict[str, object] = {
            f"{kind}-{region}": "4096 KiB" for kind in kinds for region in ("vram", "gtt", "cpu")
        }
        keys |= {"driver": "amdgpu", "engine-gfx": "1000 ns", "engine-compute": "1000 ns"}
        for client in range(2 * PROCESSES):
            pid = 1 + client // 2
            tree.add_client(pid, 3 + client % 2, pid % GPUS, keys | {"client-id": client})
        recording = tree.root / "run.jsonl"
        command = [str(build / "bin" / "memprof"), "top", "--source", folder, "--devices=all"]
        began = time.monotonic()
        process = subprocess.Popen([*command, f"--record={recording}", f"--duration={samples}"])
        usage = os.wait4(process.pid, 0)[2]
        elapsed = time.monotonic() - began
        if len(json.loads(recording.read_text().splitlines()[-1])["processes"]) != PROCESSES:
            sys.exit("memprof top has missed processes")
        return (usage.ru_utime + usage.ru_stime) / elapsed


def resident_bytes(build: Path, samples: int = 100_000) -> tuple[int, int]:
    """Before and after that many samples, taken as fast as they come once the charts have their
    minute of history."""
    with monitoring(build, "0") as monitor:
        time.sleep(62)
        before = monitor.resident_bytes()
        monitor.skip(samples)
        return before, monitor.resident_bytes()
