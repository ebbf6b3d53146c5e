"""GGUF files with the shapes of real models. Their tensors are a hole, so they take no disk."""

import math
import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

import gguf
import numpy as np
from gguf_files import add_tokenizer

Tensors = dict[str, tuple[int, ...]]


@dataclass
class Model:
    architecture: str
    layers: int
    hidden: int
    heads: int
    kv_heads: int
    head: int
    width: int
    vocabulary: int
    tied: bool = False
    experts: int = 0
    # Under the architecture's name, as "attention.sliding_window".
    settings: dict[str, int | list[int] | list[bool]] = field(default_factory=dict)


def experts(used: int, width: int) -> dict[str, int]:
    return {"expert_used_count": used, "expert_feed_forward_length": width}


def delta_net(value_heads: int) -> dict[str, int]:
    return {
        "ssm.conv_kernel": 4,
        "ssm.state_size": 128,
        "ssm.group_count": 16,
        "ssm.time_step_rank": value_heads,
        "ssm.inner_size": 128 * value_heads,
    }


LATENT = {
    "attention.key_length": 576,
    "attention.value_length": 512,
    "attention.key_length_mla": 192,
    "attention.value_length_mla": 128,
    "attention.kv_lora_rank": 512,
    "rope.dimension_count": 64,
    "leading_dense_block_count": 1,
    "expert_shared_count": 2,
}
RANKED = LATENT | {"attention.q_lora_rank": 1536}
WINDOW = "attention.sliding_window"
PER_LAYER = "embedding_length_per_layer_input"
MTP = "nextn_predict_layers"
QWEN_ROPE = {"rope.dimension_count": 64, "rope.dimension_sections": [11, 11, 10, 0]}
DEFAULTS = {
    "qwen35": QWEN_ROPE,
    "qwen35moe": QWEN_ROPE,
    "qwen3next": {"rope.dimension_count": 64},
    "gemma4": {PER_LAYER: 0},
}

# Fewer layers than the real ones have, so that llama.cpp loads them quickly.
MODELS = {
    "llama-3.2-1b": Model("llama", 16, 2048, 32, 8, 64, 8192, 128256, tied=True),
    "llama-3.1-8b": Model("llama", 6, 4096, 32, 8, 128, 14336, 128256),
    "mistral-7b": Model("llama", 6, 4096, 32, 8, 128, 14336, 32768),
    "mixtral": Model(
        "llama", 3, 4096, 32, 8, 128, 14336, 32000, experts=8, settings=experts(2, 14336)
    ),
    "qwen2.5-7b": Model("qwen2", 6, 3584, 28, 4, 128, 18944, 152064),
    "qwen3-4b": Model("qwen3", 6, 2560, 32, 8, 128, 9728, 151936, tied=True),
    "qwen3-30b": Model(
        "qwen3moe", 4, 2048, 32, 4, 128, 6144, 151936, experts=128, settings=experts(8, 768)
    ),
    "phi-3-mini": Model("phi3", 6, 3072, 32, 32, 96, 8192, 32064),
    "glm-4-9b": Model("glm4", 6, 4096, 32, 2, 128, 13696, 151552),
    "gemma-2-9b": Model("gemma2", 6, 3584, 16, 8, 256, 14336, 256000, True, 0, {WINDOW: 4096}),
    "gemma-3-4b": Model("gemma3", 12, 2560, 8, 4, 256, 10240, 262208, True, 0, {WINDOW: 1024}),
    "gpt-oss-20b": Model(
        "gpt-oss", 4, 2880, 64, 8, 64, 2880, 201088, False, 32, experts(4, 2880) | {WINDOW: 128}
    ),
    "deepseek-v2-lite": Model(
        "deepseek2", 27, 2048, 16, 1, 192, 10944, 102400, False, 8, experts(6, 1408) | LATENT
    ),
    "deepseek-v3": Model(
        "deepseek2", 4, 7168, 128, 1, 192, 18432, 129280, False, 16, experts(8, 2048) | RANKED
    ),
}


def with_mtp(m: Model) -> Model:
    """A Qwen3.5 model with one more layer, which `--spec-type draft-mtp` drafts with."""
    return replace(m, settings=m.settings | {MTP: 1})


def at_layer(m: Model, setting: str, layer: int, otherwise: int) -> int:
    return m.settings[setting][layer] if setting in m.settings else otherwise


def attention(m: Model, layer: int) -> Tensors:
    windowed = m.architecture == "gemma4" and m.settings[f"{WINDOW}_pattern"][layer]
    head = m.settings["attention.key_length_swa"] if windowed else m.head
    kv_heads = at_layer(m, "attention.head_count_kv", layer, m.kv_heads)
    queries, keys = m.heads * head, kv_heads * head
    if m.architecture == "deepseek2":
        projection: Tensors = {"attn_q": (queries, m.hidden)}
        if rank := m.settings.get("attention.q_lora_rank"):
            projection = {
                "attn_q_a": (rank, m.hidden),
                "attn_q_a_norm": (rank,),
                "attn_q_b": (queries, rank),
            }
        value = m.settings["attention.value_length_mla"]
        return projection | {
            "attn_kv_a_mqa": (576, m.hidden),
            "attn_kv_a_norm": (512,),
            "attn_k_b": (m.heads, 512, head - 64),
            "attn_v_b": (m.heads, value, 512),
            "attn_output": (m.hidden, m.heads * value),
        }
    tensors: Tensors = {"attn_output": (m.hidden, queries)}
    if m.architecture == "phi3":
        return tensors | {"attn_qkv": (queries + 2 * keys, m.hidden)}
    gates = queries if "ssm.state_size" in m.settings else 0
    for name, rows in {"attn_q": queries + gates, "attn_k": keys, "attn_v": keys}.items():
        tensors[name] = rows, m.hidden
        if m.architecture in ("qwen2", "gpt-oss"):
            tensors[f"{name}.bias"] = (rows,)
    if m.architecture.startswith(("qwen3", "gemma3", "gemma4")):
        tensors |= {"attn_q_norm": (head,), "attn_k_norm": (head,)}
    if m.architecture == "gpt-oss":
        tensors |= {"attn_output.bias": (m.hidden,), "attn_sinks": (m.heads,)}
    if m.architecture == "gemma4" and not windowed and not m.settings.get(PER_LAYER):
        del tensors["attn_v"]  # The keys serve as values.
    return tensors


def linear_attention(m: Model) -> Tensors:
    heads = m.settings["ssm.time_step_rank"]
    values = 128 * heads
    mixed = values + 2 * 16 * 128
    tensors: Tensors = {
        "attn_qkv": (mixed, m.hidden),
        "attn_gate": (values, m.hidden),
        "ssm_conv1d": (mixed, 4),
        "ssm_dt.bias": (heads,),
        "ssm_a": (heads,),
        "ssm_norm": (128,),
        "ssm_out": (m.hidden, values),
    }
    if m.architecture == "qwen3next":
        return tensors | {"ssm_ba": (2 * heads, m.hidden)}
    return tensors | {"ssm_alpha": (heads, m.hidden), "ssm_beta": (heads, m.hidden)}


def feed_forward(m: Model, layer: int) -> Tensors:
    def matrices(ending: str, width: int, *count: int) -> Tensors:
        up, down = (*count, width, m.hidden), (*count, m.hidden, width)
        return {f"ffn_gate{ending}": up, f"ffn_up{ending}": up, f"ffn_down{ending}": down}

    if m.architecture in ("phi3", "glm4"):
        return {"ffn_up": (2 * m.width, m.hidden), "ffn_down": (m.hidden, m.width)}
    if not m.experts or layer < m.settings.get("leading_dense_block_count", 0):
        return matrices("", at_layer(m, "feed_forward_length", layer, m.width))
    width = m.settings["expert_feed_forward_length"]
    tensors = {"ffn_gate_inp": (m.experts, m.hidden)} | matrices("_exps", width, m.experts)
    if m.architecture == "gpt-oss":
        tensors |= {f"{name}.bias": shape[:-1] for name, shape in tensors.items()}
    if m.architecture == "gemma4":
        del tensors["ffn_gate_exps"], tensors["ffn_up_exps"]
        vectors = "pre_ffw_norm_2", "post_ffw_norm_1", "post_ffw_norm_2", "ffn_gate_inp.scale"
        tensors |= matrices("", m.width) | dict.fromkeys(vectors, (m.hidden,))
        tensors["ffn_gate_up_exps"] = m.experts, 2 * width, m.hidden
        tensors["ffn_down_exps.scale"] = (m.experts,)
    if shared := m.settings.get("expert_shared_count"):
        tensors |= matrices("_shexp", shared * width)
    if "ssm.state_size" in m.settings:
        tensors |= matrices("_shexp", width) | {"ffn_gate_inp_shexp": (m.hidden,)}
    return tensors


def gemma4_extras(m: Model) -> Tensors:
    tensors: Tensors = {"rope_freqs": (m.head // 2,)}
    own: Tensors = {"layer_output_scale": (1,)}
    if width := m.settings.get(PER_LAYER):
        tensors |= {
            "per_layer_token_embd": (m.vocabulary, m.layers * width),
            "per_layer_model_proj": (m.layers * width, m.hidden),
            "per_layer_proj_norm": (width,),
        }
        own |= {"inp_gate": (width, m.hidden), "proj": (m.hidden, width), "post_norm": (m.hidden,)}
    return tensors | {f"blk.{i}.{name}": s for i in range(m.layers) for name, s in own.items()}


def tensors_of(m: Model) -> Tensors:
    """Shapes as NumPy has them, by the names in the file."""
    hybrid = "ssm.state_size" in m.settings
    norms = ["attn_norm", "ffn_norm"]
    if hybrid or m.architecture == "gpt-oss":
        norms = ["attn_norm", "post_attention_norm"]
    elif m.architecture.startswith(("gemma", "glm4")):
        norms += ["post_attention_norm", "post_ffw_norm"]
    tensors: Tensors = {} if m.tied else {"output": (m.vocabulary, m.hidden)}
    tensors |= {"output_norm": (m.hidden,), "token_embd": (m.vocabulary, m.hidden)}
    for layer in range(m.layers + m.settings.get(MTP, 0)):
        linear = hybrid and layer % 4 < 3 and layer < m.layers
        mixer = linear_attention(m) if linear else attention(m, layer)
        own = dict.fromkeys(norms, (m.hidden,)) | mixer | feed_forward(m, layer)
        if layer >= m.layers:
            own["nextn.eh_proj"] = m.hidden, 2 * m.hidden
            own |= {f"nextn.{name}norm": (m.hidden,) for name in ("e", "h", "shared_head_")}
        tensors |= {f"blk.{layer}.{name}": shape for name, shape in own.items()}
    if m.architecture == "gemma4":
        tensors |= gemma4_extras(m)
    bare = ".bias", ".scale", ".ssm_a"
    return {name + ("" if name.endswith(bare) else ".weight"): s for name, s in tensors.items()}


def write_model(
    path: Path,
    m: Model,
    matrix_type: Callable[[str], str] = lambda name: "Q4_0",
    more: Tensors | None = None,
    has_tokenizer: bool = False,
) -> Path:
    """A real server needs the tokenizer, which takes a second to write."""
    writer = gguf.GGUFWriter(path, m.architecture)
    add_tokenizer(writer, m.vocabulary) if has_tokenizer else writer.add_tokenizer_model("none")
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_expert_weights_scale(1.0)
    settings = {
        "context_length": 262144,
        "block_count": m.layers + m.settings.get(MTP, 0),
        "embedding_length": m.hidden,
        "feed_forward_length": m.width,
        "vocab_size": m.vocabulary,
        "expert_count": m.experts,
        "attention.head_count": m.heads,
        "attention.head_count_kv": m.kv_heads,
        "attention.key_length": m.head,
        "attention.value_length": m.head,
    }
    if m.experts and "ssm.state_size" in m.settings:
        settings["expert_shared_feed_forward_length"] = m.settings["expert_feed_forward_length"]
    for name, value in (settings | DEFAULTS.get(m.architecture, {}) | m.settings).items():
        add = writer.add_array if isinstance(value, list) else writer.add_uint32
        add(f"{m.architecture}.{name}", value)
    return write_tensors(writer, path, tensors_of(m) | (more or {}), matrix_type)


def write_projector(path: Path, m: Model) -> Path:
    """Gemma 3's SigLIP encoder in F16, projecting to the width of `m`."""
    layers, hidden, width, image, patch = 27, 1152, 4304, 896, 14
    writer = gguf.GGUFWriter(path, "clip")
    writer.add_string("clip.projector_type", "gemma3")
    writer.add_bool("clip.has_vision_encoder", True)
    writer.add_bool("clip.use_gelu", True)
    writer.add_float32("clip.vision.attention.layer_norm_epsilon", 1e-6)
    for name in "image_mean", "image_std":
        writer.add_array(f"clip.vision.{name}", [0.5] * 3)
    for name, value in {
        "image_size": image,
        "patch_size": patch,
        "block_count": layers,
        "embedding_length": hidden,
        "feed_forward_length": width,
        "projection_dim": m.hidden,
        "attention.head_count": 16,
    }.items():
        writer.add_uint32(f"clip.vision.{name}", value)
    own: Tensors = {f"attn_{name}": (hidden, hidden) for name in ("q", "k", "v", "out")}
    own |= {"ffn_up": (width, hidden), "ffn_down": (hidden, width)}
    own |= {"ln1": (hidden,), "ln2": (hidden,)}
    biased = {f"v.blk.{i}.{name}": shape for i in range(layers) for name, shape in own.items()}
    biased |= {"v.patch_embd": (hidden, 3, patch, patch), "v.post_ln": (hidden,)}
    tensors: Tensors = {
        "v.position_embd.weight": ((image // patch) ** 2, hidden),
        "mm.soft_emb_norm.weight": (hidden,),
        "mm.input_projection.weight": (hidden, m.hidden),
    }
    for name, shape in biased.items():
        tensors |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    return write_tensors(writer, path, tensors, lambda name: "F32" if "_embd" in name else "F16")


def write_adapter(path: Path, m: Model, rank: int) -> Path:
    """A LoRA in F16 on the queries and values of `m`."""
    writer = gguf.GGUFWriter(path, m.architecture)
    writer.add_type("adapter")
    writer.add_string("adapter.type", "lora")
    writer.add_float32("adapter.lora.alpha", rank)
    tensors: Tensors = {}
    for name, shape in tensors_of(m).items():
        if name.endswith(("attn_q.weight", "attn_v.weight")):
            tensors |= {f"{name}.lora_a": (rank, shape[1]), f"{name}.lora_b": (shape[0], rank)}
    return write_tensors(writer, path, tensors, lambda name: "F16")


def write_tensors(
    writer: gguf.GGUFWriter, path: Path, tensors: Tensors, matrix_type: Callable[[str], str]
) -> Path:
    data_bytes = 0
    for name, shape in tensors.items():
        plain = len(shape) == 1 or any(part in name for part in (".bias", "gate_inp", "conv1d"))
        kind = gguf.GGMLQuantizationType["F32" if plain else matrix_type(name)]
        elements, block_bytes = gguf.GGML_QUANT_SIZES[kind]
        size = math.prod(shape) // elements * block_bytes
        writer.add_tensor_info(name, shape, np.dtype(np.float32), size, raw_dtype=kind)
        data_bytes += writer.ggml_pad(size, 32)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    os.truncate(path, writer.ggml_pad(path.stat().st_size, 32) + data_bytes)
    return path


def buffers_of(run: dict) -> dict[str, float]:
    """In MiB, as llama.cpp logs them."""
    memory = run["memory"]
    state = memory.get("recurrent_state_bytes", 0)
    host = memory["host_buffers"]
    sizes = {
        "cuda0_model": memory["weights_bytes"],
        "cuda0_kv": memory["kv_cache_bytes"] - state,
        "cuda0_rs": state,
        "cuda0_compute": memory["activations_bytes"],
        "host_model": host["model"],
        "host_kv": host["kv_cache"],
        "host_rs": host["recurrent_state"],
        "host_compute": host["compute"],
        "host_output": host["output"],
    }
    return {name: size / (1 << 20) for name, size in sizes.items()}
