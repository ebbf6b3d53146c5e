"""Simulated servers against public benchmarks, in which a number of users never pause.

Part of `./dev bench latency`.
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
from timed_cards import FORMATS, Pricer, chip_of, table

Host = dict[str, float]
TOKEN, FIRST = range(2)
# As both sources' scripts: each user sends so many requests. InferenceX draws lengths from this
# share of the stated ones, up to all of them.
ROUNDS, INFERENCEX_LEAST_SHARE = 10, 0.8
# The rows do not state a step's tokens. AIConfigurator 0.12 starts the engines that it benchmarks
# with a token for each user, one prompt, and so many more (generator/rule_plugin/benchmark).
NVIDIAS_SPARE_TOKENS = 1500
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


def workload_of(engine: str, users: int, prompt: str, reply: str, by_nvidia: bool) -> Any:
    workload: dict[str, Any] = {"runtime": RUNTIMES[engine], "batch": users}
    workload |= {"context": int(prompt) + int(reply), "new_tokens": int(reply)}
    if by_nvidia:
        workload["prefill_chunk"] = users + int(prompt) + NVIDIAS_SPARE_TOKENS
    return workload


def closed_loop_row(f: dict[str, str], price: Pricer) -> Row:
    workload = workload_of(f["engine"], int(f["batch"]), f["prompt_tokens"], f["new_tokens"], True)
    workload |= {"tp": int(f["gpu_count"]), "kv_dtype": "fp8" if f["kv_dtype"] == "fp8" else "auto"}
    if f["engine"] == "vllm":
        workload["runtime_version"] = f["engine_version"]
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
    replicas = min(gpus, users // batch)
    # And vLLM's repeat the degree of TP as that of DP.
    if f["tp_size"] == f["attention_dp_size"]:
        gpus, replicas = int(f["tp_size"]), 1
    by_nvidia = "epnone" in f["id"]
    workload = workload_of(f["backend"], users, f["isl"], f["osl"], by_nvidia)
    # InferenceX's recipes have an FP8 cache.
    workload |= {"tp": gpus // replicas, "dp": replicas, "ep": True, "kv_dtype": "fp8"}
    if f["backend"] == "vllm":
        workload["settings"] = {"language-model-only": "true"}
    name = CONFIGS.get(f["model_path"], f["model_path"]).replace("/", "--")
    config = DATA / "configs" / f"{name}.json"
    if not config.exists():
        config = DATA / "configs-2026" / name / "config.json"
    weights = "mxfp4" if "gpt-oss" in name else {"fp8": "fp8_block", "fp4": "nvfp4"}[f["precision"]]
    gpu = f["system"].removesuffix("_sxm")
    share = 1 if by_nvidia else INFERENCEX_LEAST_SHARE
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
    found[started] = price(host=host, loops=loops)
    return found / [row.ms for row in rows]


def token_planes(rows: list[Row], host: Host, price: Pricer) -> Any:
    """For a fit: each token's ratio with no time between steps, and what a millisecond of step_ms
    and one of sequence_ms add to it. It is nearly linear in both."""
    bare = host | {"step_ms": 0, "sequence_ms": 0}
    base = ratios(rows, bare, price)[:, TOKEN]
    slopes = [
        (ratios(rows, bare | {name: host[name]}, price)[:, TOKEN] - base) / host[name]
        for name in ("step_ms", "sequence_ms")
    ]
    return np.column_stack([base, *slopes])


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


def report(rows: list[Row], hosts: dict[str, Host], price: Pricer) -> bool:
    """With each chip's host from the other chips' rows. Returns whether a target is missed."""
    found = np.zeros((len(rows), 2))
    for chip in {chip_of(row.gpu) for row in rows}:
        own = [chip_of(row.gpu) == chip for row in rows]
        found[own] = ratios([row for row in rows if chip_of(row.gpu) == chip], hosts[chip], price)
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
