"""Draws a deployment of SGLang."""

from deployments import GIB, size
from draw import draw_basics
from draw_vllm import EAGLE3


def draw_layout(random, model):
    layouts = [["--tp-size", "2"], ["--pp-size", "2"], ["--dp-size", "2"]]
    if model.has_experts:
        layouts += [["--tp-size", "2", "--ep-size", "2"]]
        layouts += [["--tp-size", "2", "--dp-size", "2", "--enable-dp-attention"]]
    return random.choice(layouts) if random.random() < 0.25 else []


def draw_speculation(random, model, deployment):
    steps = random.randint(1, 4)
    chain = ["--speculative-num-steps", str(steps), "--speculative-eagle-topk", "1"]
    chain += ["--speculative-num-draft-tokens", str(steps + 1)]
    if model.has_mtp:
        named = ["--speculative-draft-model-path", "model"] if random.random() < 0.5 else []
        return ["--speculative-algorithm", "NEXTN", *named, *chain]
    if "Llama-3.1" in model.config:
        deployment["draft"] = {"config": model.config, "layers": 1, "changes": EAGLE3}
        named = ["--speculative-draft-model-path", "draft"]
        return ["--speculative-algorithm", "EAGLE3", *named, *chain]
    return [] if model.period > 1 else ["--speculative-algorithm", "NGRAM"]


def near_a_limit(random, deployment):
    """A fraction that leaves, by rule, a pool of -1.5 to 4 GiB; or 0.3 to 4 GiB for the rest."""
    run = size(deployment)
    if isinstance(run, str):
        return []
    capacity = run["device"]["capacity_bytes"]
    if random.random() < 0.5:
        fraction = (run["memory"]["weights_bytes"] + random.uniform(-1.5, 4) * GIB) / capacity
    else:
        fraction = 1 - random.uniform(0.3, 4) * GIB / capacity
    return ["--mem-fraction-static", f"{max(0.01, fraction):.3f}"]


def draw(random):
    deployment, model, context = draw_basics(random, "sglang")
    flags = deployment["flags"]

    def sometimes(share, *words):
        if random.random() < share:
            flags.extend(map(str, words))

    flags += ["--context-length", str(context), *draw_layout(random, model)]
    sometimes(0.5, "--max-running-requests", random.choice([8, 32, 64, 128]))
    sometimes(0.3, "--chunked-prefill-size", random.choice([2048, 4096, 16384]))
    sometimes(0.15, "--disable-cuda-graph")
    sometimes(0.2, "--disable-radix-cache")
    sometimes(0.2, "--kv-cache-dtype", "fp8_e4m3")
    if not model.is_quantised:
        sometimes(0.15, "--quantization", "fp8")
    if not (model.has_experts or model.takes_images):
        adapters = ["--max-lora-rank", random.choice([16, 64]), "--lora-target-modules"]
        adapters += random.choice([["all"], ["q_proj", "v_proj"]])
        sometimes(0.15, "--enable-lora", "--max-loras-per-batch", 4, *adapters)
    can_speculate = not {"--pp-size", "--enable-dp-attention", "--enable-lora"} & set(flags)
    if can_speculate and random.random() < 0.3:
        flags += draw_speculation(random, model, deployment)
    if random.random() < 0.25:
        flags += near_a_limit(random, deployment)
    else:
        sometimes(0.4, "--mem-fraction-static", random.choice([0.7, 0.8, 0.9]))
    return deployment
