"""Small models of every family, as Transformers makes and saves them."""

import copy

import torch
import transformers

SMALL = {
    "vocab_size": 211,
    "hidden_size": 48,
    "intermediate_size": 136,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 64,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
WINDOW = {"sliding_window": 7}
QWEN_WINDOW = WINDOW | {"use_sliding_window": True, "max_window_layers": 1}
EXPERTS = {"num_experts": 5, "num_experts_per_tok": 2, "moe_intermediate_size": 24}
LONGROPE = {
    "type": "longrope",
    "short_factor": [1.0, 1.1, 1.3],
    "long_factor": [1.5, 3.0, 9.0],
}
LLAMA3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 16}
GEMMA3 = WINDOW | {
    "head_dim": 16,
    "sliding_window_pattern": 3,
    "query_pre_attn_scalar": 20,
    "rope_scaling": {"rope_type": "linear", "factor": 8.0},
}
VISION = {
    "hidden_size": 8,
    "intermediate_size": 8,
    "num_hidden_layers": 1,
    "num_attention_heads": 1,
    "image_size": 28,
    "patch_size": 14,
}
QWEN_VISION = {
    "depth": 1,
    "hidden_size": 8,
    "intermediate_size": 8,
    "num_heads": 1,
    "out_hidden_size": 48,
}
HYBRID = {
    "head_dim": 16,
    "layer_types": ["linear_attention", "full_attention", "linear_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 12,
}
SHARED_EXPERT = EXPERTS | {"shared_expert_intermediate_size": 40}
LATENT = {
    "num_key_value_heads": 4,
    "kv_lora_rank": 24,
    "qk_nope_head_dim": 12,
    "qk_rope_head_dim": 8,
    "v_head_dim": 16,
    "first_k_dense_replace": 1,
    "n_routed_experts": 12,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 24,
    "routed_scaling_factor": 1.5,
    "rms_norm_eps": 1e-3,
    "rope_scaling": YARN | {"mscale": 0.9, "mscale_all_dim": 0.7},
}
GROUPS = {"n_group": 4, "topk_group": 2, "q_lora_rank": 20}

GEMMA4 = WINDOW | {
    "head_dim": 8,
    "global_head_dim": 16,
    "hidden_size_per_layer_input": 0,
    "final_logit_softcapping": 5.0,
}
GEMMA4_EXPERTS = {
    "attention_k_eq_v": True,
    "num_global_key_value_heads": 1,
    "enable_moe_block": True,
    "num_experts": 5,
    "top_k_experts": 2,
    "moe_intermediate_size": 24,
}
GRANITE = {
    "embedding_multiplier": 3.0,
    "attention_multiplier": 0.1,
    "residual_multiplier": 0.4,
    "logits_scaling": 2.0,
}

# name: (model_type, settings over SMALL)
VARIANTS = {
    "gpt2": ("gpt2", {"scale_attn_by_inverse_layer_idx": True}),
    "llama": ("llama", {"attention_bias": True, "mlp_bias": True}),
    "llama3-rope": ("llama", {"rope_scaling": LLAMA3, "tie_word_embeddings": True, "head_dim": 20}),
    "phi3": ("phi3", WINDOW),
    "phi3-longrope": (
        "phi3",
        {
            "rope_scaling": LONGROPE,
            "original_max_position_embeddings": 8,
            "partial_rotary_factor": 0.5,
        },
    ),
    "mistral": ("mistral", WINDOW),
    "qwen2": ("qwen2", QWEN_WINDOW | {"rope_scaling": YARN}),
    "qwen3": ("qwen3", QWEN_WINDOW | {"head_dim": 16}),
    "gemma": ("gemma", {"head_dim": 16, "num_key_value_heads": 1}),
    "gemma2": (
        "gemma2",
        WINDOW
        | {
            "head_dim": 16,
            "query_pre_attn_scalar": 20,
            "attn_logit_softcapping": 2.0,
            "final_logit_softcapping": 5.0,
        },
    ),
    "gemma3_text": ("gemma3_text", GEMMA3),
    "gemma3": ("gemma3", GEMMA3),
    "mixtral": ("mixtral", WINDOW | {"num_local_experts": 4}),
    "qwen2_moe": (
        "qwen2_moe",
        QWEN_WINDOW | EXPERTS | {"shared_expert_intermediate_size": 40, "mlp_only_layers": [1]},
    ),
    "qwen3_moe": ("qwen3_moe", QWEN_WINDOW | EXPERTS | {"norm_topk_prob": True, "head_dim": 16}),
    "gpt_oss": (
        "gpt_oss",
        WINDOW
        | {
            "head_dim": 16,
            "num_local_experts": 5,
            "num_experts_per_tok": 2,
            "rope_scaling": YARN | {"truncate": False},
        },
    ),
    "qwen3_5_text": ("qwen3_5_text", HYBRID | {"linear_num_value_heads": 2}),
    "qwen3_5": ("qwen3_5", HYBRID),
    "qwen3_5_moe_text": ("qwen3_5_moe_text", HYBRID | SHARED_EXPERT),
    "qwen3_5_moe": ("qwen3_5_moe", HYBRID | SHARED_EXPERT),
    "qwen3_next": ("qwen3_next", HYBRID | SHARED_EXPERT | {"mlp_only_layers": [1]}),
    "deepseek_v2": ("deepseek_v2", LATENT | {"q_lora_rank": None}),
    "deepseek_v2-groups": (
        "deepseek_v2",
        LATENT | GROUPS | {"topk_method": "group_limited_greedy"},
    ),
    "deepseek_v3": ("deepseek_v3", LATENT | GROUPS | {"attention_bias": True}),
    "gemma4_text": ("gemma4_text", GEMMA4),
    "gemma4": ("gemma4", GEMMA4 | GEMMA4_EXPERTS),
    "granite": ("granite", GRANITE),
    "mistral3": ("mistral3", {"sliding_window": None}),
    "qwen2_5_vl": ("qwen2_5_vl", {}),
    "qwen3_vl": ("qwen3_vl", {"head_dim": 16}),
    "qwen3_vl_moe": ("qwen3_vl_moe", EXPERTS | {"head_dim": 16}),
}
WITH_QWEN_VISION = ("qwen3_5", "qwen3_5_moe", "qwen2_5_vl", "qwen3_vl", "qwen3_vl_moe")


def make_config(variant, **overrides):
    model_type, settings = VARIANTS[variant]
    settings = copy.deepcopy(SMALL | settings | overrides)
    if model_type == "gpt2":
        settings["n_inner"] = settings.pop("intermediate_size")
        del settings["num_key_value_heads"]
    if model_type == "gemma3":
        settings = {"text_config": settings, "vision_config": VISION, "mm_tokens_per_image": 4}
    if model_type in ("gemma4", "mistral3"):
        settings = {"text_config": settings, "vision_config": VISION.copy()}
    if "_vl" in model_type:
        pairs = settings.get("head_dim", settings["hidden_size"] // 4) // 2
        settings["rope_scaling"] = {"rope_type": "default", "mrope_section": [pairs - 4, 2, 2]}
    if model_type in WITH_QWEN_VISION:
        settings = {"text_config": settings, "vision_config": QWEN_VISION}
    return transformers.AutoConfig.for_model(model_type, **settings)


def save_random(variant, folder, overrides=None, **save_options):
    """Every parameter is random, biases and norms too, so that leaving one out shows."""
    torch.manual_seed(0)
    auto = transformers.AutoModelForCausalLM
    if variant in (*WITH_QWEN_VISION, "mistral3"):
        # With each layer's experts in one tensor, as Qwen publishes them.
        auto, save_options["save_original_format"] = transformers.AutoModelForImageTextToText, False
    model = auto.from_config(make_config(variant, **overrides or {})).eval()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(torch.randn_like(parameter) * 0.15)
        for module in model.modules():
            if hasattr(module, "e_score_correction_bias"):
                module.e_score_correction_bias.normal_(0, 0.15)
            if hasattr(module, "layer_scalar"):
                module.layer_scalar.normal_(1, 0.15)
    model.save_pretrained(folder, **save_options)
    return model
