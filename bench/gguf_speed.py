"""Predicted rates of llama.cpp against real cards', each card predicted without its own rows.

A prediction is a sum of causes, each a nominal time times a factor from costs.json. Those factors
are taken out, and fitted again on the other cards' rows. --fit saves the ones that all rows give.
"""

import csv
import json
import re
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy.optimize import minimize

ROOT = Path(__file__).resolve().parents[1]
sys.path.append(str(ROOT / "tests" / "e2e"))
from gguf_published import write_published as write_published  # noqa: E402

CAUSES = [
    "the card's memory",
    "the card's arithmetic",
    "the host's memory",
    "starting kernels",
    "passing between devices",
    "copying to the card",
    "the host's arithmetic",
]
# The peak GB/s of the hosts whose processors the rows name. Others get memprof's default.
RAM_RATES = {"Xeon Gold 6138": 128, "i9-10900X": 102}
COSTS = ROOT / "models" / "runtimes" / "llama_cpp" / "costs.json"
# In logarithms: how far a factor is expected to lie from 1, and a card from its prediction.
FACTOR_SPREAD = 0.7
CARD_SPREAD = 0.1


@dataclass
class Case:
    row: dict[str, str]
    card: str
    is_prompt: bool
    has_host_experts: bool
    # Nominal, for a token, by cause.
    ms: Any
    real_ms: float


def command_of(row: dict[str, str], context: int) -> list[str]:
    """Those of the row's flags that llama-server has. A placement by --fit is made again."""
    flags = re.findall(r"-(?:b|ub|ctk|ctv) \w+", row["flags"])
    flags.append("-fa off" if "no flash" in row["flags"] else "-fa on")
    if fitted := re.search(r"for ctx (\d+)(k?), margin (\d+)", row["note"]):
        context = int(fitted[1]) * (1000 if fitted[2] else 1)
        flags.append(f"-fitt {fitted[3]}")
    if not fitted or "patterns" not in row["offload"]:
        flags.append(f"-ngl {row['ngl']} {row['offload']}")
    return shlex.split(f"-np 1 -c {context} " + " ".join(flags))


def predict(memprof: Path, model: Path, row: dict[str, str]) -> Case:
    test = row["test"]
    is_prompt = test.startswith("pp")
    numbers = [int(number) for number in re.findall(r"\d+", test)] or [256]
    length, depth = numbers[0], numbers[1] if len(numbers) > 1 else 0
    card = re.sub(r" at \d+ W| \(.*", "", row["gpu"])
    rate = [f"--ram-bandwidth={gb}" for cpu, gb in RAM_RATES.items() if cpu in row["cpu"]]

    def phase(context: int) -> dict[str, Any]:
        machine = "+".join([card] * int(row["n_gpus"]))
        # The size of the card matters only to --fit; other rows are not to fail on it.
        roomy = [] if "margin" in row["note"] and row["offload"] else ["--gpu-memory=200GiB"]
        server = ["llama-server", "-m", str(model), *command_of(row, depth + length + 256)]
        check = ["check", "--json", "--gpu", machine, f"--context={context}", *rate, *roomy]
        done = subprocess.run([memprof, *check, "--", *server], capture_output=True, text=True)
        if not done.stdout:
            sys.exit(f"{row['model']}: {done.stderr}")
        run = json.loads(done.stdout)["runs"][0]
        found = {one["name"]: one for one in run["phases"]}["prefill" if is_prompt else "decode"]
        times = {part["name"]: part["total_ms"] for part in found["operators"]["top"]}
        saved = json.loads(COSTS.read_text())["prompt" if is_prompt else "generation"]
        return {
            "ms": np.array([times.get(cause, 0) / saved.get(cause, 1) for cause in CAUSES]),
            "tokens": found["tokens"],
            "experts": run["placement"]["host_expert_bytes"] > 0,
        }

    whole = phase(depth + (length if is_prompt else length // 2))
    before = phase(depth) if is_prompt and depth else {"ms": 0, "tokens": 0}
    ms = (whole["ms"] - before["ms"]) / (whole["tokens"] - before["tokens"])
    return Case(row, card, is_prompt, whole["experts"], ms, 1e3 / float(row["tokens_per_s"]))


def fitted_factors(cases: list[Case]) -> Any:
    work = np.array([case.ms / case.real_ms for case in cases])

    # One card's rows share its host and its build, so each card counts once.
    weights = np.array([1 / sum(c.card == case.card for c in cases) for case in cases])

    def loss(logs: Any) -> float:
        errors = np.hypot(np.log(work @ np.exp(logs)) / CARD_SPREAD, 1)
        return float(weights @ errors + np.sum((logs / FACTOR_SPREAD) ** 2) / 2)

    return np.exp(minimize(loss, np.zeros(len(CAUSES))).x)


def report(title: str, errors: list[float]) -> None:
    median, high = np.percentile(np.abs(errors), [50, 90])
    print(f"  {title:42} {len(errors):3} rows: median {median:4.0%}, 90th percentile {high:4.0%}")


def main(memprof: Path, table: Path, saves: bool) -> int:
    if not table.is_file():
        print(f"there is no {table}; set MEMPROF_TEST_DATA", file=sys.stderr)
        return 2
    rows = [row for row in csv.DictReader(table.read_text().splitlines()) if row["gpu"]]
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(2) as pool:
        names = sorted({row["model"] for row in rows})
        files = {
            name: write_published(Path(folder, f"{i}.gguf"), name) for i, name in enumerate(names)
        }
        cases = list(pool.map(lambda row: predict(memprof, files[row["model"]], row), rows))
    costs = {}
    for is_prompt in False, True:
        some = [case for case in cases if case.is_prompt == is_prompt]
        cards = sorted({case.card for case in some})
        factors = {card: fitted_factors([c for c in some if c.card != card]) for card in cards}
        errors = [(c, c.real_ms / float(c.ms @ factors[c.card]) - 1) for c in some]
        print("Prompts" if is_prompt else "Generation", "(tokens a second, predicted over real)")
        report("all", [error for _, error in errors])
        report("experts on the host", [error for c, error in errors if c.has_host_experts])
        for card in cards:
            own = [error for c, error in errors if c.card == card]
            report(f"{card}, {np.median(own):+.0%}", own)
        overall = fitted_factors(some)
        report("all, fitted on all", [c.real_ms / float(c.ms @ overall) - 1 for c in some])
        named = dict(zip(CAUSES, overall.round(2).tolist(), strict=True))
        costs["prompt" if is_prompt else "generation"] = named
    if saves:
        COSTS.write_text(json.dumps(costs, indent=2) + "\n")
    return 0
