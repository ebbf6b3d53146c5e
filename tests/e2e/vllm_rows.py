"""What vLLM logged: on real cards, in the rows of engines/vllm.csv, and on virtual ones."""

import csv
import json

from harness import DATA, ROOT

# What the real engine logged under `exec`. tests/stack/test_vllm.py repeats them.
STARTS = json.loads((ROOT / "tests" / "fixtures" / "vllm-starts.json").read_text())
GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 128, "desc_act": True, "sym": True}
# Without this list, vLLM looks in the safetensors for what is quantised, and there are none.
GPTQ["modules_in_block_to_quantize"] = [
    [f"self_attn.{name}_proj" for name in "qkvo"],
    [f"mlp.{name}_proj" for name in ("gate", "up", "down")],
]
LIMITS = "max_model_len", "gpu_memory_utilization", "max_num_seqs", "max_num_batched_tokens"

SMALL = {"hidden_size": 1024, "intermediate_size": 2048, "num_hidden_layers": 2}
SMALL |= {"num_attention_heads": 8, "num_key_value_heads": 4, "vocab_size": 32000}
SMALL |= {"torch_dtype": "bfloat16"}
GEMMA = SMALL | {"model_type": "gemma2", "architectures": ["Gemma2ForCausalLM"]}
LLAMA = SMALL | {"model_type": "llama", "architectures": ["LlamaForCausalLM"]}
# Each config, and whether the real engine starts with it above a virtual T4.
HEADS_ON_A_T4 = {
    "128 in FP32": (GEMMA | {"head_dim": 128}, True),
    "256 in FP32": (GEMMA | {"head_dim": 256}, False),
    "256 in FP16": (LLAMA | {"head_dim": 256}, True),
    "512 in FP16": (LLAMA | {"head_dim": 512}, False),
}


def rows_of_0_19():
    with (DATA / "engines" / "vllm.csv").open() as file:
        return [row for row in csv.DictReader(file) if row["vllm_version"] == "0.19.0"]


def config_of(row):
    """The rows name a sibling's config, which is not quantised as they were."""
    config = json.loads((DATA / "configs" / row["config"]).read_text())
    config.pop("auto_map", None)
    if row["quantization"] == "gptq_marlin":
        config["quantization_config"] = GPTQ
    elif row["quantization"] == "compressed-tensors":
        kind = "float" if "fp8" in row["model"].lower() else "int"
        weights = {"num_bits": 8, "type": kind, "strategy": "channel", "symmetric": True}
        config["quantization_config"] = {
            "quant_method": "compressed-tensors",
            "format": f"{kind}-quantized",
            "config_groups": {"group_0": {"targets": ["Linear"], "weights": weights}},
            "ignore": ["lm_head"],
        }
    elif not row["quantization"]:
        config.pop("quantization_config", None)
    return config


def flags_of(row, *names):
    return [f"--{name.replace('_', '-')} {row[name]}" for name in (*names, *LIMITS) if row[name]]
