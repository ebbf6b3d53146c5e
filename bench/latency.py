"""./dev bench latency [--fit]: predicted times against public measurements on real cards.

Exits 1 when a target is missed. --fit also writes analysis/hosts.json, from every chip's rows.
"""

import itertools
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import served
from accuracy import DATA
from scipy.optimize import least_squares
from timed_cards import FORMATS, ROOT, SOURCES, Pricer, cards, chip_of, table

Host = dict[str, float]
MEDIAN, LOW, HIGH, FLOOR, GPU = range(5)
RANGE = (0.075, 0.925)
HOSTS = SOURCES / "analysis" / "hosts.json"
WITH_GRAPHS = ("llm-inference-bench", "trtllm-docs", "gpt-fast", "aic-silicon")


@dataclass
class Row:
    fields: dict[str, str]
    # Its number with the pricer.
    case: int

    @property
    def chip(self) -> str:
        return chip_of(self.fields["gpu"])

    @property
    def ms(self) -> float:
        metric, value = self.fields["metric"], float(self.fields["value"])
        if metric == "tokens_per_s":
            return 1e3 * int(self.fields["batch"]) * int(self.fields["new_tokens"]) / value
        return 1e3 * value if metric == "total_s" else value

    def predicted(self, phases: Any) -> Any:
        prefill, decode = np.array(phases)
        metric = self.fields["metric"]
        if metric in ("decode_ms_per_token", "tpot_ms"):
            return decode / max(1, int(self.fields["new_tokens"]) - 1)
        return prefill if metric == "prefill_ms" else prefill + decode


def load(fields: dict[str, str], price: Pricer) -> Row:
    config = json.loads((DATA / "configs" / fields["config"]).read_text())
    config.pop("quantization_config", None)
    dtype = fields["dtype"].removesuffix("-wo")
    if dtype in FORMATS:
        config["quantization_config"], dtype = FORMATS[dtype], "stored"
    # Prefill gives the first of the new tokens.
    steps = max(1, int(fields["new_tokens"]) - 1)
    workload = {
        "dtype": dtype,
        "batch": int(fields["batch"]),
        "context": int(fields["prompt_tokens"]) + steps,
        "new_tokens": steps,
        "tp": int(fields["gpu_count"]),
        "runtime": "server",
        "kv_dtype": "fp8" if fields["kv_dtype"] == "fp8" else "auto",
    }
    if "2023" in fields["engine_version"]:
        workload["enforce_eager"] = True
    if fields["engine"] == "transformers":
        # Transformers 4 repeats the KV heads for SDPA, and until 4.45 made every position's logits.
        attention = {"eager": "eager", "sdpa": "repeat-kv"}.get(fields["attention"], "fused")
        logits = "all" if fields["engine_version"] < "4.45" else "last"
        workload |= {"runtime": "transformers", "attention": attention, "logits": logits}
    return Row(fields, price(card=cards()[fields["gpu"]], config=config, workload=workload))


def ratios(rows: list[Row], host: Host, price: Pricer) -> Any:
    """For each row, the median, low, high, floor and GPU's time over what was measured."""
    answers = price(host=host, cases=[row.case for row in rows])
    return np.array([row.predicted(a) / row.ms for row, a in zip(rows, answers, strict=True)])


def fit_host(rows: list[Row], loops: list[tuple[served.Row, Any]], price: Pricer) -> Host:
    """`loops` have their token_planes. Each source counts alike, however many rows it has."""
    names = ("call_ms", "step_ms", "sequence_ms")
    unit = {"gpu_low": 1.0, "gpu_high": 1.0}
    sources = [(row.fields["source"], row.fields["engine"]) for row in rows]
    sources += [(row.table, row.engine) for row, _ in loops]
    planes = np.array([plane for _, plane in loops])
    weights = np.array([1 / sources.count(source) for source in sources])

    def errors(x: Any) -> Any:
        host = unit | dict(zip(names, np.exp(x), strict=True))
        tokens = planes @ [1, host["step_ms"], host["sequence_ms"]]
        logs = np.log(np.concatenate([ratios(rows, host, price)[:, MEDIAN], tokens]))
        return np.sign(logs) * np.sqrt(weights * (np.hypot(logs, 0.05) - 0.05))

    best = least_squares(errors, np.log([0.01, 1, 0.01]), diff_step=1e-3, ftol=1e-4).x
    host = dict(zip(names, np.exp(best), strict=True))
    # The range is meant to hold 85% of the batches that the GPU's clock decides.
    found = ratios(rows, unit | host, price)
    decided = found[:, GPU] > 0.8 * found[:, MEDIAN]
    host["gpu_low"], host["gpu_high"] = np.quantile(
        1 / found[decided, MEDIAN],
        RANGE,
        weights=weights[: len(rows)][decided],
        method="inverted_cdf",
    )
    tokens = planes @ [1, host["step_ms"], host["sequence_ms"]]
    host["served_low"], host["served_high"] = np.quantile(1 / tokens, RANGE)
    return {name: float(f"{value:.3g}") for name, value in host.items()}


def calibrated_pairs(
    rows: list[Row], hosts: dict[str, Host], price: Pricer, metric: str
) -> Iterator[Any]:
    """From every generation that shows its host's speed, each other row of that machine."""
    for timed in rows:
        if timed.fields["metric"] != "total_s":
            continue
        host = hosts[timed.chip]
        prefill_ms = price(host=host, cases=[timed.case])[0][0][MEDIAN]
        host = price(host=host, case=timed.case, decode_ms=timed.ms - prefill_ms)
        alike = (timed.fields["host_cpu"], metric)
        others = [row for row in rows if (row.fields["host_cpu"], row.fields["metric"]) == alike]
        if host is not None:
            yield from ratios([row for row in others if row is not timed], host, price)


def h200_ratios(price: Pricer) -> Iterator[Any]:
    presets = json.loads((ROOT / "models" / "architecture" / "presets.json").read_text())
    configs = {preset["key"]: preset["config"] for preset in presets}
    host = json.loads(HOSTS.read_text())
    for path in sorted((ROOT / "tests" / "fixtures" / "h200").glob("*.json")):
        for run in json.loads(path.read_text())["runs"]:
            if all(phase.get("trace") for phase in run["phases"]):
                shape = {"config": configs[path.stem], "workload": run["workload"]}
                case = price(card=cards()["h200"], builtin=True, **shape)
                phases = price(host=host, cases=[case])[0]
                for phase, times in zip(run["phases"], phases, strict=True):
                    ratio = np.array(times) / phase["trace"]["busy_ms"]
                    yield [ratio[GPU], np.nan, np.nan, ratio[FLOOR]]


def show(name: str, found: Any, target: tuple[float, float] | None = None) -> bool:
    """Prints a line, and says whether it misses its target."""
    found = np.array(list(found))
    ours, floor = (np.percentile(abs(found[:, i] - 1), [50, 90]) for i in (MEDIAN, FLOOR))
    held = np.mean((found[:, LOW] <= 1) & (found[:, HIGH] >= 1))
    line = f"{name:<40}{len(found):6}{ours[0]:7.1%}{ours[1]:7.1%}{floor[0]:7.0%}{floor[1]:5.0%}"
    line += "       " if np.isnan(found[0, LOW]) else f"{held:7.0%}"
    missed = target is not None and bool((ours > target).any())
    if target:
        line += f"  {target[0]:.0%} and {target[1]:.0%}: {'MISSED' if missed else 'met'}"
    print(line, flush=True)
    return missed


def main(build: Path, arguments: list[str]) -> int:
    price = Pricer(build)
    rows = [load(fields, price) for fields in table("end_to_end") if fields["load"] == "static"]

    def where(test: Callable[[dict[str, str]], bool]) -> list[Row]:
        return [row for row in rows if test(row.fields)]

    graphs = where(lambda f: f["source"] in WITH_GRAPHS)
    eager = where(lambda f: f["engine"] == "transformers" and f["dtype"] == "fp16")
    fitted_on = graphs + eager
    servers = served.all_rows(price)
    planes = served.token_planes(servers, json.loads(HOSTS.read_text()), price)
    loops = [(row, plane) for row, plane in zip(servers, planes, strict=True) if plane[0] > 0]
    hosts = {
        chip: fit_host(
            [row for row in fitted_on if row.chip != chip],
            [loop for loop in loops if chip_of(loop[0].gpu) != chip],
            price,
        )
        for chip in {row.chip for row in rows} | {chip_of(row.gpu) for row in servers}
    }
    if arguments == ["--fit"]:
        HOSTS.write_text(json.dumps(fit_host(fitted_on, loops, price), indent=2) + "\n")

    def left_out(some: list[Row]) -> Any:
        by_chip = itertools.groupby(some, lambda row: row.chip)
        return np.vstack([ratios(list(group), hosts[chip], price) for chip, group in by_chip])

    by_engine = {
        engine: [row for row in graphs if row.fields["engine"] == engine]
        for engine in ("vllm", "trtllm", "gpt-fast")
    }
    generations = list(calibrated_pairs(eager, hosts, price, "total_s"))
    prefills = list(calibrated_pairs(eager, hosts, price, "prefill_ms"))
    print("Errors of predicted times, each chip's from a fit without its rows")
    print(f"{'':<42}rows median   90th    the floor  range  target")
    missed = [
        show("engines with graphs, one batch", left_out(graphs), (0.10, 0.25)),
        *(show(f"  {name}", left_out(some)) for name, some in by_engine.items()),
        show("Transformers, default host", left_out(eager), (0.20, 0.35)),
        show(
            "  generations alone", left_out([r for r in eager if r.fields["metric"] == "total_s"])
        ),
        show("Transformers, calibrated (pairs)", generations + prefills, (0.10, 0.25)),
        show("  generations alone", generations),
        show("GPU busy time of the H200 fixtures", h200_ratios(price), (0.10, 0.20)),
    ]
    quantised = where(lambda f: f["engine"] == "transformers" and f["dtype"] != "fp16")
    show("Transformers, 4-bit kernels of 2023", left_out(quantised))
    show("servers of 2023 without graphs", left_out(where(lambda f: "2023" in f["engine_version"])))
    everything = left_out(rows)
    held = np.mean((everything[:, LOW] <= 1) & (everything[:, HIGH] >= 1))
    missed.append(not 0.8 <= held <= 0.95)
    verdict = "MISSED" if missed[-1] else "met"
    print(f"The range holds {held:.0%} of all {len(rows)} rows; target 80% to 95%: {verdict}")
    missed.append(served.report(servers, hosts, price))
    return int(any(missed))
