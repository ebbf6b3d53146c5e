"""The GGUF files that people published measurements of, rebuilt at full size from their shapes."""

import re
from pathlib import Path

from gguf_models import (
    LATENT,
    PER_LAYER,
    WINDOW,
    Model,
    delta_net,
    experts,
    tensors_of,
    write_model,
)


def qwen35(layers, hidden, heads, kv_heads, width, value_heads, tied=False, count=0) -> Model:
    """With a `count` of experts, `width` is that of each."""
    settings = delta_net(value_heads) | (experts(8, width) if count else {})
    shapes = layers, hidden, heads, kv_heads, 256, 0 if count else width, 248320
    return Model("qwen35moe" if count else "qwen35", *shapes, tied, count, settings)


def gemma4(layers, hidden, heads, kv_heads, width, more=None, period=6, count=0) -> Model:
    """`kv_heads` are those of a layer with a window, then those of a layer without."""
    windowed = [(layer + 1) % period > 0 for layer in range(layers)]
    settings = {
        WINDOW: 1024,
        f"{WINDOW}_pattern": windowed,
        "attention.head_count_kv": [kv_heads[0 if w else 1] for w in windowed],
        "attention.key_length_swa": 256,
        "attention.value_length_swa": 256,
    }
    shapes = layers, hidden, heads, kv_heads[0], 512, width, 262144
    return Model("gemma4", *shapes, True, count, settings | (more or {}))


SHARED = "attention.shared_kv_layers"
EDGE = {"context_length": 131072, WINDOW: 512, PER_LAYER: 256}
E2B = EDGE | {SHARED: 20, "feed_forward_length": [6144] * 15 + [12288] * 20}
LLAMA = {"context_length": 8192}
NEXT = delta_net(32) | experts(10, 512)
OSS = experts(4, 2880) | {"context_length": 131072, WINDOW: 128}
GLM = (LATENT | experts(4, 1536)) | {
    "context_length": 202752,
    "attention.q_lora_rank": 768,
    "attention.key_length_mla": 256,
    "attention.value_length_mla": 256,
    "expert_shared_count": 1,
}

PUBLISHED: dict[str, Model] = {
    "llama-3-8b": Model("llama", 32, 4096, 32, 8, 128, 14336, 128256, settings=LLAMA),
    "llama-3-70b": Model("llama", 80, 8192, 64, 8, 128, 28672, 128256, settings=LLAMA),
    "qwen3.5-0.8b": qwen35(24, 1024, 8, 2, 3584, 16, tied=True),
    "qwen3.5-2b": qwen35(24, 2048, 8, 2, 6144, 16, tied=True),
    "qwen3.5-4b": qwen35(32, 2560, 16, 4, 9216, 32, tied=True),
    "qwen3.5-9b": qwen35(32, 4096, 16, 4, 12288, 32),
    "qwen3.5-122b-a10b": qwen35(48, 3072, 32, 2, 1024, 64, count=256),
    "qwen3.6-27b": qwen35(64, 5120, 24, 4, 17408, 48),
    "qwen3.6-35b-a3b": qwen35(40, 2048, 16, 2, 512, 32, count=256),
    "qwen3-30b-a3b": Model(
        "qwen3moe", 48, 2048, 32, 4, 128, 6144, 151936, False, 128, experts(8, 768)
    ),
    "qwen3-coder-next": Model("qwen3next", 48, 2048, 16, 2, 256, 5120, 151936, False, 512, NEXT),
    "ministral-3-3b": Model("mistral3", 26, 3072, 32, 8, 128, 9216, 131072, tied=True),
    "ministral-3-8b": Model("mistral3", 34, 4096, 32, 8, 128, 14336, 131072),
    "ministral-3-14b": Model("mistral3", 40, 5120, 32, 8, 128, 16384, 131072),
    "gemma-4-e2b": gemma4(35, 1536, 8, (1, 1), 6144, E2B, period=5),
    "gemma-4-e4b": gemma4(42, 2560, 8, (2, 2), 10240, EDGE | {SHARED: 18}),
    "gemma-4-12b": gemma4(48, 3840, 16, (8, 1), 15360),
    "gemma-4-26b-a4b": gemma4(30, 2816, 16, (8, 2), 2112, experts(8, 704), count=128),
    "gemma-4-31b": gemma4(60, 5376, 32, (16, 4), 21504),
    "gpt-oss-20b": Model("gpt-oss", 24, 2880, 64, 8, 64, 2880, 201088, False, 32, OSS),
    "gpt-oss-120b": Model("gpt-oss", 36, 2880, 64, 8, 64, 2880, 201088, False, 128, OSS),
    "glm-4.7-flash": Model("deepseek2", 47, 2048, 20, 1, 256, 10240, 154880, False, 64, GLM),
}
ALIASES = {"ggml-model": "llama-3-8b", "qwen3-coder-30b-a3b": "qwen3-30b-a3b"}

# A mix gives a tensor the type of the first pattern in its name. Tied embeddings are also named
# "head", as the output is, and tensors of layers that llama-quantize favours end in "+".
Q4_K_M = {r"head|(attn_v|attn_qkv|ffn_down\w*)\.weight\+": "Q6_K", "": "Q4_K"}
DYNAMIC_EXPERTS = {"down_exps": "Q5_K", "_exps": "Q4_K", "": "Q8_0"}
DELTA_NET = {"ssm_(alpha|beta)": "Q8_0", "ssm_out|attn_qkv": "Q5_K"}
PER_LAYER_F32 = {r"\.(inp_gate|proj)\.": "F32"}
# By the first pattern in the file's name. Unsloth's own mixes are approximations, from their
# sizes and from the counts of types in logs. That of the 122B model is exact.
MIXES = {
    "f16": {"": "F16"},
    "q8_0": PER_LAYER_F32 | {"": "Q8_0"},
    "q6_k": {"": "Q6_K"},
    "mxfp4": {"_exps": "MXFP4", "": "Q8_0"},
    "qat": {"": "Q4_0"},
    "122b|35b-a3b-ud": {"head": "Q6_K"} | DYNAMIC_EXPERTS,
    "26b-a4b-ud|next-ud": DYNAMIC_EXPERTS,
    "flash-ud": {"head|_shexp": "Q6_K", "attn_(k|v)": "Q8_0", "": "Q4_K"},
    r"qwen3\.5.*-ud": {"ssm_out": "Q8_0", "attn_gate": "Q5_K"} | DELTA_NET | Q4_K_M,
    r"qwen3\.[56]": DELTA_NET | Q4_K_M,
    "e[24]b-ud": PER_LAYER_F32 | {"token_embd": "Q5_K"} | Q4_K_M,
    "unsloth/gemma.*q4_k_m": PER_LAYER_F32 | {"head": "Q4_K", "layer_token": "Q5_K"} | Q4_K_M,
    "70b": {r"attn_v\.weight$": "Q5_K"} | Q4_K_M,
    "q4_k": Q4_K_M,
}
# llama-quantize counts layers in the order of the file. The logs of Llama 3 8B imply this one.
LLAMA_8B_ORDER = [*range(9), *range(10, 20), 9, *range(20, 32)]
# For rows that are no whole number of K blocks.
FALLBACKS = {"Q4_K": "Q5_0", "Q5_K": "Q5_1", "Q6_K": "Q8_0"}


def first_match(table: dict, text: str):
    for pattern, value in table.items():
        if re.search(pattern, text):
            return value
    raise KeyError(text)


def write_published(path: Path, name: str) -> Path:
    """`name` is as in the `model` column of the measurements."""
    name = name.lower().replace(" ", "-")
    m = first_match(PUBLISHED | {alias: PUBLISHED[key] for alias, key in ALIASES.items()}, name)
    mix, shapes = first_match(MIXES, name), tensors_of(m)
    head = "token_embd.weight" if m.tied else "output.weight"
    order = LLAMA_8B_ORDER if m is PUBLISHED["llama-3-8b"] else range(m.layers)

    def type_of(tensor: str) -> str:
        if tensor == "per_layer_model_proj.weight":
            return "BF16"
        label = f"head {tensor}" if tensor == head else tensor
        if tensor.startswith("blk."):
            place, eighth = order.index(int(tensor.split(".")[1])), m.layers // 8
            if not eighth <= place < 7 * m.layers // 8 or (place - eighth) % 3 == 2:
                label += "+"
        kind = first_match(mix, label)
        return FALLBACKS.get(kind, kind) if shapes[tensor][-1] % 256 else kind

    return write_model(path, m, type_of)
