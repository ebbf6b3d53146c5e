"""Starts vLLM under `exec` as a row of engines/vllm.csv was started, and reads its log."""

import csv
import json
import os
import re
from pathlib import Path

from harness import DATA, free_port
from stacks import programs_of

FIGURES = {
    "weights_gib": r"Model loading took ([\d.]+) GiB",
    "activation_peak_gib": r"torch peak memory increase: ([\d.]+)GiB",
    "non_torch_gib": r"non-torch forward increase memory: ([\d.]+)GiB",
    "available_kv_gib": r"Available KV cache memory: ([\d.]+) GiB",
    "cudagraph_gib": r"Graph capturing finished in \d+ secs, took ([\d.]+) GiB",
    "cudagraph_estimate_gib": r"Estimated CUDA graph memory: ([\d.]+) GiB",
    "free_at_start_gib": r"worker init memory snapshot: .*?free_memory=([\d.]+)GiB",
}
GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 128, "desc_act": True, "sym": True}
# Without this list, vLLM looks in the safetensors for what is quantised, and there are none.
GPTQ["modules_in_block_to_quantize"] = [
    *(f"self_attn.{name}_proj" for name in "qkvo"),
    *(f"mlp.{name}_proj" for name in ("gate", "up", "down")),
]


def row_of(model, **columns):
    with (DATA / "engines" / "vllm.csv").open() as file:
        wanted = {"vllm_version": "0.19.0", "tp": "1", "kv_cache_dtype": "auto"}
        wanted |= {"max_model_len": "8192"} | {k: str(v) for k, v in columns.items()}
        rows = (row for row in csv.DictReader(file) if model in row["model"])
        return next(row for row in rows if wanted.items() <= row.items())


def arguments_of(row, folder):
    config = json.loads((DATA / "configs" / row["config"]).read_text())
    # The rows name a sibling's config, which is not quantised as they were.
    if row["quantization"] == "gptq_marlin":
        config["quantization_config"] = GPTQ
    elif not row["quantization"]:
        config.pop("quantization_config", None)
    config.pop("auto_map", None)
    (folder / "config.json").write_text(json.dumps(config))
    flags = "dtype", "kv_cache_dtype", "max_model_len", "gpu_memory_utilization", "max_num_seqs"
    arguments = [f"--{f.replace('_', '-')} {row[f]}" for f in (*flags, "max_num_batched_tokens")]
    if row["quantization"] == "fp8":
        arguments.append("--quantization fp8")
    return [*arguments, "--no-enable-prefix-caching"]


def serve(memprof, stack, cards, *arguments):
    """Serves the config.json in memprof's folder. Returns the figures of vLLM's log."""
    port = free_port()
    programs = programs_of(stack)
    environment = {
        "PATH": f"{programs}:{os.environ['PATH']}",
        "VLLM_NO_USAGE_STATS": "1",
        "VLLM_HOST_IP": "127.0.0.1",
        "VLLM_LOGGING_LEVEL": "DEBUG",
        "VLLM_ENGINE_READY_TIMEOUT_S": "3000",
    }
    log = memprof.folder / "vllm.log"
    with log.open("w") as output:
        memprof.start(
            f"exec --gpu h100 --gpu-count {cards}",
            f"--until-healthy http://127.0.0.1:{port}/health --",
            Path(programs / "vllm"),
            "serve",
            memprof.folder,
            f"-tp {cards} --load-format dummy --skip-tokenizer-init --host 127.0.0.1 --port {port}",
            *arguments,
            env=environment,
            stdout=output,
            stderr=output,
        ).wait(3600)
    found = {name: re.search(pattern, log.read_text()) for name, pattern in FIGURES.items()}
    return {name: float(match[1]) for name, match in found.items() if match}
