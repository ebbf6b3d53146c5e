"""./dev bench training-speed [FILE] [WORD...]: `exec`'s time of a step, against real cards'.

Each row's program is rebuilt from its description and its trainer's own configs, and nothing is
fitted to any. Words keep the rows whose lines have them all. Exits 1 when the median error is over
20%, and 2 on bad input.
"""

import csv
import json
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from statistics import median
from typing import Any

from accuracy import DATA, HERE, pinned_packages
from training import launcher

TARGET = 0.2
MOST_RANKS = 8
# torchtune does not say which A100, and torchtitan's H100 is no catalogue's.
CARDS = {"4090": "rtx4090", "A6000": "rtx-a6000", "A100": "a100-80gb"}
TITANS_H100 = {
    "name": "NVIDIA H100 96GB HBM2e",
    "compute_capability": 9.0,
    "multiprocessors": 132,
    "capacity_bytes": 95 << 30,
    "bandwidth_gb_per_s": 2400,
    "fp16_tflops": 989.5,
    "fp32_tflops": 67,
}
TITANS_LENGTH = 8192
# torchtune's table of the 3B, in which each setting is added to those before it.
LADDER = ("Compile", "Chunked", "Fuse optimizer", "Offloading", "8-bit", "; LoRA", "QLoRA")
Row = dict[str, str]


def why_left_out(row: Row) -> str:
    if int(row["n_gpus"]) > MOST_RANKS:
        return "it takes more than one machine"
    if "Baseline" in row["settings"]:
        return "its shapes depend on a data set"
    if re.search("CP [2-9]", row["parallelism"]):
        return "no script here rebuilds context parallelism"
    is_distributed = row["framework"] == "torchtune" and row["n_gpus"] != "1"
    return "no script here rebuilds torchtune's distributed recipes" if is_distributed else ""


def titans_case(row: Row) -> dict[str, Any]:
    words = f"{row['parallelism']} {row['settings']}"
    return {
        "length": int(row["seq_len"] or TITANS_LENGTH),
        "compiled": "torch.compile" in words,
        "float8": "Float8" in words,
        "checkpointing": "full" if "Full activation" in words else "selective",
    }


def tunes_case(row: Row) -> dict[str, Any]:
    is_full, is_small = "LoRA" not in row["method"], "3B" in row["model"]
    case = {
        "length": int(row["seq_len"]),
        "builder": "llama3_2_3b" if is_small else "llama3_1_8b",
        "lora_rank": 0 if is_full else 64 if is_small else 8,
        "quantised": row["method"] == "QLoRA",
        "chunked": True,
        "checkpointing": True,
        "in_backward": is_full,
        "offloading": False,
        "optimizer": "PagedAdamW8bit" if is_full else "AdamW",
    }
    if not is_small:
        return case
    rung = next(i for i, word in enumerate(LADDER) if word in row["settings"])
    return case | {
        "chunked": rung >= 1,
        "checkpointing": rung >= 2,
        "in_backward": is_full and rung >= 2,
        "offloading": rung >= 3,
        "optimizer": "AdamW8bit" if is_full and rung >= 4 else "AdamW",
    }


def step_of(memprof: Path, row: Row, folder: Path) -> dict[str, Any]:
    """The slowest rank's."""
    is_titan, ranks = row["framework"] == "torchtitan", int(row["n_gpus"])
    (folder / "h100.json").write_text(json.dumps(TITANS_H100))
    case = (titans_case if is_titan else tunes_case)(row) | {"batch": int(row["local_batch"])}
    script = HERE / "trainers" / ("titan.py" if is_titan else "tune.py")
    flags = (
        f"--gpu {'h100.json' if is_titan else CARDS[row['gpu']]} --gpu-count {ranks} --no-stacks"
    )
    command = [str(memprof), "exec", *flags.split(), "--", sys.executable, *launcher(ranks)]
    command += [str(script), json.dumps(case)]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    runs = [] if result.returncode else json.loads((folder / "profile.json").read_text())["runs"]
    if not runs or not all(run.get("step", {}).get("time") for run in runs):
        raise RuntimeError(f"{' '.join(command)} gave no time:\n{result.stderr}")
    return dict(max((run["step"] for run in runs), key=lambda step: step["time"]["median_ms"]))


def name_of(row: Row) -> str:
    what = row["parallelism"] or row["settings"].rpartition("; ")[2]
    return ", ".join((row["gpu"].split()[0], row["n_gpus"], row["model"], row["method"], what))


def main(build: Path, cache: Path, arguments: list[str]) -> int:
    given = [word for word in arguments if word.endswith(".csv")]
    path = Path(given[0]) if given else DATA / "deployments" / "training_speed.csv"
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            rows = list(csv.DictReader(file))
        rows = [r for r in rows if all(word in name_of(r) for word in set(arguments) - set(given))]
        left_out = Counter(filter(None, map(why_left_out, rows)))
    except (OSError, KeyError, ValueError) as problem:
        print(f"bench training-speed: cannot read {path}: {problem!r}", file=sys.stderr)
        return 2
    os.environ["PYTHONPATH"] = str(pinned_packages(cache, "training_speed"))
    os.environ |= {"HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}
    errors, held = [], 0
    print(f"{'card, GPUs, model, method, settings':<82}{'real s':>7}{'error':>8}")
    for row in (row for row in rows if not why_left_out(row)):
        with tempfile.TemporaryDirectory() as folder:
            step = step_of(build / "bin" / "memprof", row, Path(folder))
        time, real_ms = step["time"], 1e3 * step["tokens"] / float(row["tokens_per_s"])
        errors.append(time["median_ms"] / real_ms - 1)
        held += time["low_ms"] <= real_ms <= time["high_ms"]
        print(f"{name_of(row):<82}{real_ms / 1e3:7.2f}{errors[-1]:+8.1%}", flush=True)
    for reason, count in left_out.items():
        print(f"  left out, {count} rows: {reason}")
    if not errors:
        return 2
    error = median(map(abs, errors))
    print(f"median error {error:.1%} over {len(errors)} rows; the range holds {held} of them")
    return int(error > TARGET)
