"""Draws a deployment of vLLM."""

import json

from deployments import size
from draw import draw_basics

EAGLE3 = {"architectures": ["LlamaForCausalLMEagle3"], "draft_vocab_size": 32000}


def draw_layout(random, model):
    layouts = [["-tp", "2"], ["-pp", "2"]]
    if model.has_experts:
        layouts += [["-tp", "2", "-ep"], ["-dp", "2", "-ep"]]
    return random.choice(layouts) if random.random() < 0.25 else []


def draw_speculation(random, model, deployment):
    config = {"num_speculative_tokens": random.randint(1, 4)}
    if model.has_mtp:
        config["method"] = "mtp"
    elif "Llama-3.1" in model.config:
        config |= {"method": "eagle3", "model": "draft"}
        deployment["draft"] = {"config": model.config, "layers": 1, "changes": EAGLE3}
    else:
        return []
    return ["--speculative-config", json.dumps(config)]


def tightened(random, deployment):
    """A share of the card that leaves, by rule, a pool of between -1.5 and 4 GiB."""
    run = size(deployment)
    if isinstance(run, str) or not run["memory"].get("kv_pool_bytes"):
        return []
    capacity, memory = run["device"]["capacity_bytes"], run["memory"]
    rest = memory["peak_bytes"] - memory["kv_cache_bytes"] + random.uniform(-1.5, 4) * 2**30
    return ["--gpu-memory-utilization", f"{min(0.95, max(0.02, rest / capacity)):.3f}"]


def draw(random):
    deployment, model, context = draw_basics(random, "vllm")
    flags = deployment["flags"]

    def sometimes(share, *words):
        if random.random() < share:
            flags.extend(map(str, words))

    flags += ["--max-model-len", str(context), *draw_layout(random, model)]
    sometimes(0.5, "--max-num-seqs", random.choice([8, 32, 64, 128]))
    sometimes(0.3, "--max-num-batched-tokens", random.choice([2048, 4096, 16384]))
    sometimes(0.15, "--enforce-eager")
    sometimes(0.2, "--kv-cache-dtype", "fp8")
    if not model.is_quantised:
        sometimes(0.15, "--quantization", "fp8")
    if model.takes_images:
        sometimes(0.5, "--language-model-only")
    elif not model.has_experts:
        rank = random.choice([16, 64])
        sometimes(0.15, "--enable-lora", "--max-loras", 4, "--max-lora-rank", rank)
    if "-pp" not in flags and random.random() < 0.3:
        flags += draw_speculation(random, model, deployment)
    if random.random() < 0.25:
        flags += tightened(random, deployment)
    else:
        sometimes(0.4, "--gpu-memory-utilization", random.choice([0.8, 0.9, 0.95]))
    return deployment
