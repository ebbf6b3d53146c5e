"""./dev bench accuracy [FILE]: memprof against measurements on real cards.

Exits 1 when a target is missed, and 2 on bad input.
"""

import csv
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
DATA = Path(os.environ.get("MEMPROF_TEST_DATA", HERE.parents[1] / "shared" / "data"))
MIB = 1 << 20
GPT2 = {"model_type": "gpt2", "vocab_size": 50257, "n_positions": 1024}
CONFIGS = {
    "gpt2": GPT2 | {"n_layer": 12, "n_embd": 768, "n_head": 12},
    "gpt2-xl": GPT2 | {"n_layer": 48, "n_embd": 1600, "n_head": 25},
    "tinyllama-1.1b-chat": {
        "model_type": "llama",
        "num_hidden_layers": 22,
        "hidden_size": 2048,
        "num_attention_heads": 32,
        "num_key_value_heads": 4,
        "intermediate_size": 5632,
        "vocab_size": 32000,
        "max_position_embeddings": 2048,
    },
    "qwen2.5-1.5b-instruct": {
        "model_type": "qwen2",
        "num_hidden_layers": 28,
        "hidden_size": 1536,
        "num_attention_heads": 12,
        "num_key_value_heads": 2,
        "intermediate_size": 8960,
        "vocab_size": 151936,
        "tie_word_embeddings": True,
        "max_position_embeddings": 32768,
        "eos_token_id": 151645,
    },
}


class BadInputError(Exception):
    pass


@dataclass
class Peaks:
    """In MiB."""

    allocated: float
    reserved: float


@dataclass
class Row:
    gpu: str
    model: str
    batch: int
    prompt: int
    new: int
    # Each is None for a run that was out of memory.
    real: Peaks | None
    executed: Peaks | None = None
    built_in: Peaks | None = None
    # Whether exec said that a real card may reserve another amount.
    warned: bool = False

    @property
    def is_gpt2(self) -> bool:
        return self.model.startswith("gpt2")

    def error(self, ours: Peaks | None) -> float:
        return ours.allocated / self.real.allocated - 1 if ours and self.real else float("inf")

    def reserves_alike(self) -> bool:
        if not self.real or not self.executed:
            return False
        return abs(self.executed.reserved - self.real.reserved) <= max(
            100, 0.01 * self.real.reserved
        )

    def __str__(self) -> str:
        name = f"{self.gpu:<8}{self.model:<22}{self.batch:>4}{self.prompt:>5}{self.new:>5}"
        if self.real and self.executed:
            reserved = self.executed.reserved - self.real.reserved
            figures = f"{self.real.allocated:9.1f}{self.error(self.executed):+8.2%}"
            figures += f"{self.real.reserved:9.0f}{reserved:+7.0f}"
            return (
                name
                + figures
                + (f"{self.error(self.built_in):+8.1%}" if self.built_in else "     OOM")
            )
        words = ("fits" if peaks else "OOM" for peaks in (self.real, self.executed, self.built_in))
        return name + "  real {}, exec {}, run {}".format(*words)


def read_rows(path: Path) -> list[Row]:
    rows = []
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            for line in csv.DictReader(file):
                if line["model"] not in CONFIGS or line["dtype"] != "float16":
                    raise BadInputError(
                        f"{path} has {line['model']} in {line['dtype']}; "
                        f"it knows {', '.join(CONFIGS)} in float16"
                    )
                real = None
                if line["status"] != "out_of_memory":
                    real = Peaks(
                        float(line["peak_allocated_mib"]), float(line["peak_reserved_mib"])
                    )
                sizes = (int(line[key]) for key in ("batch", "prompt_tokens", "new_tokens"))
                gpu = line["gpu"].lower().replace(" ", "").replace("_", "")
                rows.append(Row(gpu, line["model"], next(sizes), next(sizes), next(sizes), real))
    except (OSError, KeyError, TypeError, ValueError) as error:
        raise BadInputError(f"cannot read {path} as a table of measurements: {error!r}") from None
    if not rows:
        raise BadInputError(f"{path} has no rows")
    return rows


def pinned_packages(cache: Path, name: str) -> Path:
    """A folder with the versions of some measurements, to go ahead of the environment's."""
    folder, pins = cache / f"pinned-{name}", HERE.parent / "cmake" / "requirements" / f"{name}.txt"
    mark = folder / "installed.txt"
    if not mark.exists() or mark.read_text() != pins.read_text():
        print(f"installing the packages of {pins.name} into {folder}", file=sys.stderr)
        options = [
            "-q",
            "--disable-pip-version-check",
            "--no-deps",
            "--upgrade",
            "--target",
            str(folder),
        ]
        subprocess.run([sys.executable, "-m", "pip", "install", *options, "-r", pins], check=True)
        mark.write_text(pins.read_text())
    return folder


class Replayer:
    def __init__(self, memprof: Path, folder: Path, packages: Path) -> None:
        self._memprof, self._folder = memprof, folder
        self._environment = os.environ | {"PYTHONPATH": str(packages), "OMP_NUM_THREADS": "1"}

    def write_checkpoint(self, model: str) -> None:
        folder = self._folder / model
        folder.mkdir()
        (folder / "config.json").write_text(json.dumps(CONFIGS[model]))
        subprocess.run(
            [sys.executable, HERE / "accuracy_workload.py", folder],
            env=self._environment,
            check=True,
        )

    def profile(self, command: str, arguments: Sequence[object]) -> tuple[Any, str]:
        """The run, and what the command printed."""
        with tempfile.NamedTemporaryFile(dir=self._folder) as file:
            words = [str(word) for word in (self._memprof, command, "-o", file.name, *arguments)]
            result = subprocess.run(words, env=self._environment, capture_output=True, text=True)
            text = Path(file.name).read_text()
        run = json.loads(text)["runs"][0] if text else {"status": "failed"}
        if run["status"] == "failed" or run.get("unanswered_reads"):
            raise RuntimeError(f"{' '.join(words)} failed:\n{result.stderr}")
        return run, result.stdout

    def replay(self, row: Row) -> Row:
        folder = self._folder / row.model
        program = [
            sys.executable,
            HERE / "accuracy_workload.py",
            folder,
            row.batch,
            row.prompt,
            row.new,
        ]
        run, printed = self.profile("exec", ["--gpu", row.gpu, "--no-split", "--", *program])
        if run["status"] == "ok":
            row.executed = Peaks(*(size / MIB for size in json.loads(printed)))
            row.warned = any("reserved memory is slack" in text for text in run["warnings"])
        # The first new token comes from the prefill, and the last is never fed back.
        steps = max(1, row.new - 1)
        flags = f"--gpu {row.gpu} --dtype fp16 --batch {row.batch}"
        flags += f" --context {row.prompt + steps} --new-tokens {steps}"
        flags += " --no-advice --attention repeat-kv" + (" --logits all" if row.is_gpt2 else "")
        run, _ = self.profile(
            "run", ["--model", folder / "config.json", "--runtime=transformers@5.9", *flags.split()]
        )
        if run["status"] == "ok":
            row.built_in = Peaks(
                run["memory"]["peak_allocated_bytes"] / MIB,
                run["memory"]["peak_reserved_bytes"] / MIB,
            )
        return row


def check(name: str, passed: int, total: int, share: float) -> bool:
    met = passed >= share * total
    print(f"  {name}: {passed} of {total}, target {share:.0%}: {'met' if met else 'MISSED'}")
    return met


def error_range(rows: list[Row], field: str) -> str:
    errors = [row.error(getattr(row, field)) for row in rows if getattr(row, field)]
    return f"{min(errors):+.2%} to {max(errors):+.2%}" if errors else "no rows"


def summarise(rows: list[Row]) -> list[bool]:
    fitted = [row for row in rows if row.real]
    modern = [row for row in fitted if not row.is_gpt2]
    print(f"Through exec (allocated {error_range(fitted, 'executed')})")
    results = [
        check(
            "allocated within 0.5%",
            sum(abs(r.error(r.executed)) <= 0.005 for r in fitted),
            len(fitted),
            0.95,
        ),
        check(
            "reserved within 100 MiB or 1%", sum(map(Row.reserves_alike, fitted)), len(fitted), 0.95
        ),
        check("verdicts right", sum(bool(r.real) == bool(r.executed) for r in rows), len(rows), 1),
    ]
    missed = [row for row in fitted if not row.reserves_alike()]
    print(
        f"  warned about reserved memory: {sum(row.warned for row in missed)} of the {len(missed)} "
        f"misses, and {sum(row.warned for row in fitted)} rows in all"
    )
    print(
        f"Through run (Llama and Qwen2 {error_range(modern, 'built_in')}; GPT-2, with no target, "
        f"{error_range([row for row in fitted if row.is_gpt2], 'built_in')})"
    )
    close = sum(abs(row.error(row.built_in)) <= 0.05 for row in modern)
    return [*results, check("allocated within 5%", close, len(modern), 1)]


def replay_snapshots(replayer: Replayer) -> list[bool]:
    print("Snapshots' requests, replayed on a virtual L40S")
    results = []
    for path in sorted(DATA.glob("snapshots/*_from_empty*")):
        program = [sys.executable, HERE / "replay_snapshot.py", path]
        real, ours = json.loads(replayer.profile("exec", ["--gpu", "l40s", "--", *program])[1])
        results.append(abs(ours / real - 1) <= 0.02)
        print(
            f"  {path.name}: reserved {ours / real - 1:+.2%} of {real / MIB:.0f} MiB, "
            f"target 2%: {'met' if results[-1] else 'MISSED'}"
        )
    if not results:
        print(f"  skipped: {DATA} has none")
    return results


def main(build: Path, cache: Path, arguments: list[str]) -> int:
    try:
        if len(arguments) > 1:
            raise BadInputError("it takes one file")
        rows = read_rows(Path(arguments[0]) if arguments else DATA / "real-gpu-runs.csv")
    except BadInputError as error:
        print(f"bench accuracy: {error}", file=sys.stderr)
        return 2
    jobs = int(os.environ.get("MEMPROF_JOBS", min(8, len(os.sched_getaffinity(0)))))
    with tempfile.TemporaryDirectory(dir=cache) as folder, ThreadPoolExecutor(jobs) as pool:
        replayer = Replayer(
            build / "bin" / "memprof", Path(folder), pinned_packages(cache, "accuracy")
        )
        list(pool.map(replayer.write_checkpoint, {row.model for row in rows}))
        print(
            f"{'real MiB, and our error':<29}batch   in  out   alloc.    exec  reserv.   exec"
            "     run"
        )
        for row in pool.map(replayer.replay, rows):
            print(row, flush=True)
        return int(not all(summarise(rows) + replay_snapshots(replayer)))
