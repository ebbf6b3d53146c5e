"""The public timings of real cards, and the program that prices the same work."""

import csv
import json
from functools import cache
from pathlib import Path
from typing import Any

from accuracy import DATA
from lines import ask, start

ROOT = Path(__file__).resolve().parents[1]
SOURCES = ROOT / "libprofiler" / "src"
FIGURES = (
    "key name compute_capability multiprocessors bandwidth_gb_per_s fp16_tflops fp32_tflops".split()  # noqa: SIM905
)
FORMATS = {
    "fp8": {"quant_method": "fp8", "activation_scheme": "dynamic"},
    "fp8_block": {"quant_method": "fp8", "weight_block_size": [128, 128]},
    "mxfp4": {"quant_method": "mxfp4", "modules_to_not_convert": ["model.layers.*.self_attn"]},
    "nvfp4": {"quant_method": "modelopt", "quant_algo": "NVFP4"},
    "awq-int4": {"quant_method": "awq", "bits": 4, "group_size": 128},
    "gptq-int4": {"quant_method": "gptq", "bits": 4, "group_size": 128},
    "bnb-4bit": {"quant_method": "bitsandbytes", "load_in_4bit": True},
}


def chip_of(gpu: str) -> str:
    return {"h200": "h100", "gb200": "b200", "b300": "b200"}.get(gpu, gpu.split("-")[0])


def table(name: str) -> list[dict[str, str]]:
    with (DATA / "latency" / f"{name}.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@cache
def cards() -> dict[str, dict[str, Any]]:
    listed = json.loads((SOURCES / "hardware" / "gpus.json").read_text())["gpus"]
    return {card["key"]: {key: card[key] for key in FIGURES} for card in listed}


class Pricer:
    """bench/latency_bench.cpp"""

    def __init__(self, build: Path) -> None:
        self._process = start([build / "bench" / "latency_bench"], None)

    def __call__(self, **request: Any) -> Any:
        return ask(self._process, request, "answer")
