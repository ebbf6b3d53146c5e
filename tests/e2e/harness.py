"""Paths, and running memprof as a user does."""

import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import jsonschema

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("MEMPROF_BUILD", ROOT / "build"))
MEMPROF = BUILD / "bin" / "memprof"
VIRTUAL_GPU = BUILD / "lib" / "memprof" / "virtual-gpu"
DATA = Path(os.environ.get("MEMPROF_TEST_DATA", ROOT.parent / "shared" / "data")).resolve()
SHARED = DATA.parent
MIB = 1 << 20
GIB = 1 << 30

SCHEMA = jsonschema.Draft202012Validator(
    json.loads((ROOT / "docs" / "profile.schema.json").read_text())
)

T4 = "7.5,40,15637086208,139460608,Tesla T4"
A100 = "8.0,108,85094825984,573571072,NVIDIA A100-SXM4-80GB"


def above_virtual_gpu(card=T4, folders=(), preload=()):
    """The environment in which a program takes the virtual GPU for a real one."""
    return {
        "LD_LIBRARY_PATH": ":".join(map(str, [*folders, VIRTUAL_GPU])),
        "LD_PRELOAD": ":".join([*preload, "libmemprof_virtual_gpu.so"]),
        "MEMPROF_VIRTUAL_GPU": card,
    }


def words(arguments):
    """Strings are split at spaces; paths are kept whole."""
    return [w for a in arguments for w in (a.split() if isinstance(a, str) else [str(a)])]


def check_profile(profile):
    """What holds for every profile."""
    SCHEMA.validate(profile)
    for run in profile["runs"]:
        memory = run["memory"]
        for field, value in memory.items():
            assert value is not None or field in run["unavailable"], field
        if memory["at_peak"] is not None:
            assert sum(memory["at_peak"].values()) == memory["peak_bytes"]
            if "roles_at_peak" in memory:
                assert sum(memory["roles_at_peak"].values()) == memory["peak_bytes"]
        if stacks := run.get("stacks"):
            assert sum(stack["bytes"] for stack in stacks["at_peak"]) == memory["peak_bytes"]
            leaking = sum(stack["bytes"] for stack in stacks.get("leaking", ()))
            assert leaking == run.get("leak", {"bytes": 0})["bytes"]
            assert not [frame for frame in stacks["frames"] if frame["file"].startswith("/")]
        for phase in run["phases"]:
            for field in ("time", "bound", "trace"):
                assert phase[field] is not None or field in run["unavailable"], field
        if "findings" in run:
            assert [finding["text"] for finding in run["findings"]] == run["warnings"]
        if not run.get("unanswered_reads"):
            assert not [
                w for w in run["warnings"] if "may be wrong" in w or "differs from the" in w
            ]
    return profile


class Memprof:
    def __init__(self, folder):
        self.folder = folder
        self.environment = os.environ | {"MEMPROF_PYTHON": sys.executable}
        # The words that go before memprof's own.
        self.launcher = []

    def start(self, *arguments, env=None, **options):
        return subprocess.Popen(
            [*self.launcher, MEMPROF, *words(arguments)],
            cwd=self.folder,
            env=self.environment | (env or {}),
            text=True,
            **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options,
        )

    def __call__(self, *arguments, status=0, **options):
        process = self.start(*arguments, **options)
        out, err = process.communicate(timeout=600)
        assert status is None or process.returncode == status, err + out
        return subprocess.CompletedProcess(process.args, process.returncode, out, err)

    def saved(self, name="profile.json"):
        return check_profile(json.loads((self.folder / name).read_text()))

    def profile(self, *arguments, advice=False, **options):
        self("run", *arguments, "" if advice else "--no-advice", **options)
        return self.saved()

    def runs(self, *arguments, **options):
        return self.profile(*arguments, **options)["runs"]

    def write(self, name, profile):
        (self.folder / name).write_text(json.dumps(profile))

    def report(self):
        """The whole report on the last profile, as one line."""
        return " ".join(self("report --details profile.json").stdout.split())

    def refusal(self, *arguments, status=2, **options):
        """The one-line message with which it refuses."""
        result = self(*arguments, status=status, **options)
        assert result.stdout == ""
        message = result.stderr.splitlines()[-1]
        assert message.startswith("memprof: "), result.stderr
        return message


def phase(run, name):
    return next(p for p in run["phases"] if p["name"] == name)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def torchrun(python, ranks, *program):
    flags = f"--nproc-per-node {ranks} --master-addr 127.0.0.1 --master-port {free_port()}"
    return python, "-m torch.distributed.run", flags, *program


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("Z")
    except OSError:
        return True


def children_of(pid):
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    return [int(word) for path in lists for word in path.read_text().split()]
