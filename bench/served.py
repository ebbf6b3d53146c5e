"""Simulated servers against public benchmarks, in which a number of users never pause.

Part of `./dev bench latency`. With --fit it also writes serving_host.json, from every chip's rows.
"""

import csv
import json
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from accuracy import DATA
from timed_cards import FORMATS, ROOT, Pricer, chip_of, table

Host = dict[str, float]
HOST = ROOT / "models" / "runtimes" / "timing" / "serving_host.json"
FIRST_GUESS = {
    "step_ms": 0.7,
    "sequence_ms": 0.01,
    "layer_ms": 0.8,
    "request_ms": 20,
    "prompt_token_ms": 0.003,
}
TOKEN, FIRST = range(2)
# As both sources' scripts: each user sends so many requests. InferenceX draws lengths from this
# share of the stated ones, up to all of them.
ROUNDS, INFERENCEX_LEAST_SHARE = 10, 0.8
# TensorRT-LLM mixes prompts into its steps of decode as vLLM does, and stands under its rules.
RUNTIMES = {"vllm": "vllm", "trtllm": "vllm", "sglang": "sglang"}
CONFIGS = {
    "nvidia/DeepSeek-R1-NVFP4": "deepseek-ai/DeepSeek-R1",
    "nvidia/DeepSeek-V3.1-NVFP4": "deepseek-ai/DeepSeek-R1",
}
# The median and the 90th percentile.
TARGETS = {"closed loop": (0.10, 0.30), "experts": (0.20, np.inf), "first": (0.30, np.inf)}


@dataclass
class Row:
    table: str
    engine: str
    gpu: str
    # A token's time and the first's.
    ms: tuple[float, float]
    # Its number with the pricer, or why the rules do not start it.
    loop: int | str


def serve(price: Pricer, config: Path, weights: str, workload: dict[str, Any], **more: Any) -> Any:
    whole = json.loads(config.read_text())
    whole.get("text_config", {}).pop("quantization_config", None)
    whole.pop("quantization_config", None)
    if weights in FORMATS:
        whole["quantization_config"], weights = FORMATS[weights], "stored"
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        json.dump(whole, file)
        file.flush()
        return price(serve=file.name, workload=workload | {"dtype": weights}, rounds=ROUNDS, **more)


def lengths(prompt: str, reply: str) -> dict[str, int]:
    return {"context": int(prompt) + int(reply), "new_tokens": int(reply)}


def closed_loop_row(f: dict[str, str], price: Pricer) -> Row:
    workload: dict[str, Any] = lengths(f["prompt_tokens"], f["new_tokens"]) | {
        "batch": int(f["batch"]),
        "tp": int(f["gpu_count"]),
        "runtime": RUNTIMES[f["engine"]],
        "kv_dtype": "fp8" if f["kv_dtype"] == "fp8" else "auto",
    }
    config = DATA / "configs" / f["config"]
    loop = serve(price, config, f["dtype"], workload, gpu=f["gpu"], least_share=1)
    ms = float(f["value"]), float(f["note"].partition("ttft_ms=")[2].split(";")[0])
    return Row("closed loop", f["engine"], f["gpu"], ms, loop)


def experts_row(f: dict[str, str], price: Pricer) -> Row:
    batch = int(f["batch_size"])
    named = re.search(r"_c(\d+)_", f["id"])
    users = int(named[1]) if named else batch * int(f["attention_dp_size"] or 1)
    # Some rows multiply TP by EP, or by DP; their duplicates under other ids show the real count.
    gpus = min(8, int(f["tp_size"]) * int(f["attention_dp_size"] or 1))
    if f["tp_size"] == f["attention_dp_size"]:
        gpus = int(f["tp_size"])
    replicas = min(gpus, users // batch)
    workload: dict[str, Any] = lengths(f["isl"], f["osl"]) | {
        "batch": users,
        "tp": gpus // replicas,
        "dp": replicas,
        "ep": True,
        "runtime": RUNTIMES[f["backend"]],
        # InferenceX's recipes have it.
        "kv_dtype": "fp8",
    }
    name = CONFIGS.get(f["model_path"], f["model_path"]).replace("/", "--")
    config = DATA / "configs" / f"{name}.json"
    if not config.exists():
        config = DATA / "configs-2026" / name / "config.json"
    weights = "mxfp4" if "gpt-oss" in name else {"fp8": "fp8_block", "fp4": "nvfp4"}[f["precision"]]
    gpu = f["system"].removesuffix("_sxm")
    share = 1 if "epnone" in f["id"] else INFERENCEX_LEAST_SHARE
    loop = serve(price, config, weights, workload, gpu=gpu, least_share=share)
    ms = float(f["silicon_tpot_ms"]), float(f["silicon_ttft_ms"])
    return Row("experts", f["backend"], gpu, ms, loop)


def all_rows(price: Pricer) -> list[Row]:
    with (DATA / "deployments" / "serving_ep.csv").open(newline="", encoding="utf-8") as file:
        experts = [experts_row(fields, price) for fields in csv.DictReader(file)]
    closed = (fields for fields in table("end_to_end") if fields["load"] == "closed_loop")
    return [closed_loop_row(fields, price) for fields in closed] + experts


def ratios(rows: list[Row], host: Host, price: Pricer) -> Any:
    """Each predicted time over the measured one. A row that does not start has 0."""
    started = [isinstance(row.loop, int) for row in rows]
    loops = [row.loop for row in rows if isinstance(row.loop, int)]
    found = np.zeros((len(rows), 2))
    found[started] = price(host={"low": 1, "high": 1} | host, loops=loops)
    return found / [row.ms for row in rows]


def fit_host(rows: list[Row], price: Pricer) -> Host:
    """Each engine on each card counts alike, however many rows it has."""
    from scipy.optimize import least_squares

    rows = [row for row in rows if isinstance(row.loop, int)]
    sources = [(row.table, row.engine, row.gpu) for row in rows]
    weights = np.array([sources.count(source) ** -0.5 for source in sources])

    def errors(x: Any) -> Any:
        logs = np.log(ratios(rows, dict(zip(FIRST_GUESS, np.exp(x), strict=True)), price))
        return (np.sign(logs) * np.sqrt(weights[:, None] * (np.hypot(logs, 0.05) - 0.05))).ravel()

    first = np.log(list(FIRST_GUESS.values()))
    # Steps from 1, since a step is a share of its value.
    best = least_squares(
        lambda x: errors(first + x - 1), np.ones(len(first)), diff_step=0.05, ftol=1e-3, max_nfev=8
    ).x
    host = dict(zip(FIRST_GUESS, np.exp(first + best - 1), strict=True))
    # The range is meant to hold 85% of the tokens' times.
    host["low"], host["high"] = np.quantile(1 / ratios(rows, host, price)[:, TOKEN], [0.075, 0.925])
    return {name: float(f"{value:.3g}") for name, value in host.items()}


def errors_by_line(rows: list[Row], found: Any) -> dict[str, Any]:
    """The absolute errors of each line that has a target."""
    errors = abs(found - 1)
    lines = {name: errors[[row.table == name for row in rows], TOKEN] for name in TARGETS}
    return lines | {"first": errors[:, FIRST]}


def show(name: str, errors: Any, target: tuple[float, float] | None = None) -> bool:
    """Prints a line, and says whether it misses its target."""
    figures = np.percentile(errors, [50, 90])
    line = f"{name:<40}{len(errors):6}{figures[0]:7.1%}{figures[1]:7.1%}{errors.mean():7.1%}"
    missed = target is not None and bool((figures > target).any())
    if target:
        wanted = " and ".join(f"{bound:.0%}" for bound in target if bound < np.inf)
        line += f"  {wanted}: {'MISSED' if missed else 'met'}"
    print(line, flush=True)
    return missed


def main(price: Pricer, writes_host: bool) -> bool:
    """Whether a target is missed."""
    rows = all_rows(price)
    if writes_host:
        HOST.write_text(json.dumps(fit_host(rows, price), indent=2) + "\n")
    found = np.zeros((len(rows), 2))
    for chip in {chip_of(row.gpu) for row in rows}:
        host = fit_host([row for row in rows if chip_of(row.gpu) != chip], price)
        own = [chip_of(row.gpu) == chip for row in rows]
        found[own] = ratios([row for row in rows if chip_of(row.gpu) == chip], host, price)
    lines = errors_by_line(rows, found)
    print(f"\n{'Simulated servers, likewise':<42}rows median   90th   mean  target")
    missed = []
    for name, time, title in (
        ("closed loop", TOKEN, "a token, closed loop"),
        ("experts", TOKEN, "a token, experts on several cards"),
        ("first", FIRST, "the first token, both"),
    ):
        missed.append(show(title, lines[name], TARGETS[name]))
        groups = [(row.table, row.engine) for row in rows]
        for group in sorted({group for group in groups if name in (group[0], "first")}):
            show(f"  {group[1]}, {group[0]}", abs(found - 1)[[g == group for g in groups], time])
    token, first = abs(found - 1).mean(axis=0)
    print(f"Means of all: {token:.0%} a token and {first:.0%} to the first.", end=" ")
    print("AISimulate publishes 29% and 49%, on other rows.")
    unstarted = sum(isinstance(row.loop, str) for row in rows)
    print(f"{unstarted} rows do not start by the rules, and count as 100% off.")
    return any(missed)
