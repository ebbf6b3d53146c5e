"""Running memprof top, and the processes that it looks at."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import jsonschema
from harness import BUILD, ROOT, Memprof

FLEET = BUILD / "tests" / "nvml-fleet"
# A process must have the driver mapped to be taken for the one that NVML means.
ON_GPU = {"LD_PRELOAD": str(FLEET / "libnvidia-ml.so.1")}
DOUBLES = {"PATH": f"{ROOT / 'tests' / 'top' / 'bin'}:/usr/bin:/bin"}
SCHEMA = jsonschema.Draft202012Validator(
    json.loads((ROOT / "docs" / "snapshot.schema.json").read_text())
)


def fleet(gpus=2, pids=(), faults=""):
    """The environment in which the NVML double has that many cards; with 0 it does not start."""
    return {
        "LD_LIBRARY_PATH": str(FLEET),
        "NVML_FLEET_GPUS": str(gpus),
        "NVML_FLEET_PIDS": ",".join(map(str, pids)),
        "NVML_FLEET_FAULTS": str(faults),
    }


def checked(text):
    snapshot = json.loads(text)
    SCHEMA.validate(snapshot)
    for gpu in snapshot["gpus"]:
        assert list(gpu) == list(SCHEMA.schema["$defs"]["gpu"]["properties"])
    return snapshot


class Top(Memprof):
    """It sees none of the GPUs, job or time zone of the machine that runs the tests."""

    has_other_cards = bool(shutil.which("npu-smi")) or any(
        link.resolve().name in ("amdgpu", "i915", "xe")
        for link in Path("/sys/class/drm").glob("card*/device/driver")
    )

    def __init__(self, folder):
        super().__init__(folder)
        for name in (
            "WSL_DISTRO_NAME",
            "CUDA_VISIBLE_DEVICES",
            "SLURM_STEP_GPUS",
            "SLURM_JOB_GPUS",
        ):
            self.environment.pop(name, None)
        self.environment |= fleet(0) | {"TZ": "UTC"}

    def start(self, *arguments, **options):
        flags = " ".join(map(str, arguments))
        if self.has_other_cards and not re.search("--(backend|source|demo|pid)", flags):
            arguments = (*arguments, "--backend nvml")
        return super().start("top", *arguments, **options)

    def once(self, *arguments, **options):
        return checked(self("--once --json", *arguments, **options).stdout)

    def replay(self, path):
        return [json.loads(line) for line in self("--json --source", path).stdout.splitlines()]

    @contextmanager
    def watching(self, *arguments, **options):
        """Gives a function that reads snapshots until one passes a test."""
        with self.start("--json --interval 100ms --duration 60", *arguments, **options) as process:
            try:
                yield lambda test: next(filter(test, map(checked, process.stdout)))
            finally:
                process.kill()


@contextmanager
def running(command, **options):
    with subprocess.Popen([str(word) for word in command], **options) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_until(probe, describe=lambda: "it never happened"):
    deadline = time.monotonic() + 60
    while not (result := probe()):
        assert time.monotonic() < deadline, describe()
        time.sleep(0.05)
    return result


class FakeServer:
    """fake_server.py, run under a program's name."""

    def __init__(self, folder, name, answers):
        self.script = folder / name
        self.script.write_text((ROOT / "tests" / "e2e" / "fake_server.py").read_text())
        self.answers = folder / "answers.json"
        self.answer(answers)

    def answer(self, answers):
        draft = self.answers.with_suffix(".draft")
        draft.write_text(json.dumps(answers))
        draft.replace(self.answers)

    def requests(self):
        log = self.answers.with_suffix(".requests")
        return log.read_text().splitlines() if log.exists() else []

    @contextmanager
    def running(self, *arguments, env=None, stderr=subprocess.DEVNULL):
        environment = os.environ | {"ANSWERS": str(self.answers)} | (env or {})
        command = [sys.executable, self.script, *arguments]
        with running(command, env=environment, stdout=subprocess.PIPE, stderr=stderr) as process:
            self.pid, self.port = map(int, process.stdout.readline().split())
            yield self
