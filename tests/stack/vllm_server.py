"""Starts vLLM under `exec` as a row of engines/vllm.csv was started, and reads its log."""

import json
import os
import re
from pathlib import Path

from harness import free_port
from stacks import programs_of
from vllm_rows import config_of, flags_of, rows_of_0_19

FIGURES = {
    "weights_gib": r"Model loading took ([\d.]+) GiB",
    "activation_peak_gib": r"torch peak memory increase: ([\d.]+)GiB",
    "non_torch_gib": r"non-torch forward increase memory: ([\d.]+)GiB",
    "available_kv_gib": r"Available KV cache memory: ([\d.]+) GiB",
    "cudagraph_gib": r"Graph capturing finished in \d+ secs, took ([\d.]+) GiB",
    "cudagraph_estimate_gib": r"Estimated CUDA graph memory: ([\d.]+) GiB",
    "free_at_start_gib": r"worker init memory snapshot: .*?free_memory=([\d.]+)GiB",
}


def row_of(model, **columns):
    wanted = {"tp": "1", "kv_cache_dtype": "auto", "max_model_len": "8192"}
    wanted |= {name: str(value) for name, value in columns.items()}
    rows = (row for row in rows_of_0_19() if model in row["model"])
    return next(row for row in rows if wanted.items() <= row.items())


def arguments_of(row, folder):
    (folder / "config.json").write_text(json.dumps(config_of(row)))
    arguments = flags_of(row, "dtype", "kv_cache_dtype")
    if row["quantization"] == "fp8":
        arguments.append("--quantization fp8")
    return [*arguments, "--no-enable-prefix-caching"]


def serve(memprof, stack, cards, *arguments, gpu="h100"):
    """Serves the config.json in memprof's folder. Returns the figures of vLLM's log."""
    port = free_port()
    programs = programs_of(stack)
    environment = {
        "PATH": f"{programs}:{os.environ['PATH']}",
        "VLLM_NO_USAGE_STATS": "1",
        "VLLM_HOST_IP": "127.0.0.1",
        "GLOO_SOCKET_IFNAME": "lo",
        "VLLM_LOGGING_LEVEL": "DEBUG",
        "VLLM_ENGINE_READY_TIMEOUT_S": "3000",
    }
    log = memprof.folder / "vllm.log"
    with log.open("w") as output:
        memprof.start(
            f"exec --gpu {gpu} --gpu-count {cards}",
            f"--until-healthy http://127.0.0.1:{port}/health --",
            Path(programs / "vllm"),
            "serve",
            memprof.folder,
            "" if re.search("-[tpd]p ", " ".join(arguments)) else f"-tp {cards}",
            f"--load-format dummy --skip-tokenizer-init --host 127.0.0.1 --port {port}",
            *arguments,
            env=environment,
            stdout=output,
            stderr=output,
        ).wait(3600)
    found = {name: re.search(pattern, log.read_text()) for name, pattern in FIGURES.items()}
    return {name: float(match[1]) for name, match in found.items() if match}
