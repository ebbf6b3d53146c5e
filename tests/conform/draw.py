"""What every engine's deployments are drawn from."""

from typing import NamedTuple

SMALL_CARDS = ["t4", "l4", "a10g", "rtx3090", "rtx4090", "rtx4060ti"]
LARGE_CARDS = ["l40s", "rtx5090", "a100-80gb", "h100", "h100", "h200", "b200"]


class Model(NamedTuple):
    config: str
    # The layers after which its pattern repeats.
    period: int = 1
    has_experts: bool = False
    # Too large for a card of 24 GB, even when cut.
    is_large: bool = False
    is_quantised: bool = False
    has_mtp: bool = False
    takes_images: bool = False
    longest: int = 32768


MODELS = [
    Model("configs/meta-llama--Llama-3.1-8B-Instruct.json", longest=131072),
    Model("configs/meta-llama--Llama-3.2-1B-Instruct.json", longest=131072),
    Model("configs/Qwen--Qwen2.5-14B.json"),
    Model("configs/Qwen--Qwen3-8B.json"),
    Model("configs/Qwen--Qwen3-32B.json"),
    Model("configs/Qwen--Qwen3-8B-FP8.json", is_quantised=True),
    Model("configs/mistralai--Mistral-7B-v0.1.json"),
    Model("configs/google--gemma-3-1b-it.json", period=6),
    Model("configs/Qwen--Qwen3-30B-A3B.json", has_experts=True),
    Model("configs/Qwen--Qwen3-30B-A3B-FP8.json", has_experts=True, is_quantised=True),
    Model("configs/openai--gpt-oss-20b.json", 2, has_experts=True, is_quantised=True),
    Model("configs/deepseek-ai--DeepSeek-V2-Lite.json", 2, has_experts=True),
    Model("configs/Qwen--Qwen3-VL-8B-Instruct.json", 4, takes_images=True),
    Model("configs/Qwen--Qwen3.5-35B-A3B.json", 4, True, has_mtp=True, takes_images=True),
    Model("configs-2026/Qwen--Qwen3.5-27B/config.json", 4, has_mtp=True, takes_images=True),
]


def draw_basics(random, engine):
    """Returns a deployment with no flags, its model, and its longest context."""
    model = random.choice(MODELS)
    small = random.random() < 0.5 and not model.is_large
    layers = max(model.period, random.randint(2, 4) // model.period * model.period)
    deployment = {
        "engine": engine,
        "model": {"config": model.config, "layers": layers},
        "gpu": random.choice(SMALL_CARDS if small else LARGE_CARDS),
        "flags": [],
    }
    contexts = [size for size in (4096, 8192, 16384, 32768, 131072) if size <= model.longest]
    return deployment, model, random.choice(contexts)


def draw_users(random, real):
    """Half are within a quarter of what the real engine serves, on either side."""
    if not real["starts"]:
        return 1
    spread = (0.75, 1.25) if random.random() < 0.5 else (0.2, 2)
    return min(65536, max(1, round(real["served"] * random.uniform(*spread))))
