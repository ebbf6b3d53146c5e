"""From a config to a model on the meta device, which has shapes and no memory."""

import copy
import json
import math
from typing import Any

import torch
import transformers

from .refusal import RefusalError, first_line

FLOATS = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}


def read_config(text: str) -> Any:
    """Without its quantisation, which is ours to apply. It runs no code that the config names."""
    settings = json.loads(text)
    for part in (settings, settings.get("text_config") or {}):
        part.pop("quantization_config", None)
        part.pop("compression_config", None)
        part.pop("auto_map", None)
    if settings["model_type"] == "kimi_k2":
        settings["model_type"] = "deepseek_v3"
    if settings["model_type"] == "mistral3":
        # Its checkpoints that do not say have a head of their own, as from_pretrained finds.
        tied = (settings.get("text_config") or {}).get("tie_word_embeddings", False)
        settings.setdefault("tie_word_embeddings", tied)
    kind, library = settings["model_type"], f"Transformers {transformers.__version__}"
    if kind not in transformers.CONFIG_MAPPING:
        raise RefusalError(
            f"neither memprof nor {library} has the model_type {json.dumps(kind)}. "
            "Upgrade Transformers; or if the model brings its own code, which memprof never "
            "runs, use `memprof exec`"
        )
    try:
        return transformers.CONFIG_MAPPING[kind].from_dict(_with_infinities(settings))
    except Exception as error:
        raise RefusalError(f"{library} cannot read this config ({first_line(error)})") from None


def _with_infinities(value: Any) -> Any:
    """JSON has none, so configs write {"__float__": "Infinity"}, "Infinity" or 1e308."""
    if isinstance(value, list):
        return [_with_infinities(item) for item in value]
    if isinstance(value, dict):
        items = {key: _with_infinities(item) for key, item in value.items()}
        return float(value["__float__"]) if "__float__" in value else items
    endless = value == "Infinity" or (isinstance(value, float) and value > 1e300)
    return math.inf if endless else value


def draw(config: Any, dtype: Any, eager: bool = False) -> Any:
    """The class that generates text, with a vision tower only where there is no other."""
    kinds = transformers.AutoModelForCausalLM, transformers.AutoModelForImageTextToText
    kind = next((k for k in kinds if type(config) in k._model_mapping), None)
    if kind is None or config.is_encoder_decoder:
        raise RefusalError(
            f"{config.model_type!r} is no decoder that generates text; use `memprof exec` for it"
        )
    return _build(kind, config, dtype, **({"attn_implementation": "eager"} if eager else {}))


def _build(kind: Any, config: Any, dtype: Any, **options: Any) -> Any:
    try:
        with torch.device("meta"):
            return kind.from_config(copy.deepcopy(config), dtype=dtype, **options).eval()
    except Exception as error:
        library = f"Transformers {transformers.__version__}"
        raise RefusalError(f"{library} cannot build this model ({first_line(error)})") from None


def text_parts(model: Any) -> list[Any]:
    return [m for m in (model.get_decoder(), model.get_output_embeddings()) if m is not None]


def holds_experts(module: Any, parameter_name: str) -> bool:
    """All of a layer's, in one tensor."""
    return ".experts." in parameter_name and type(module) is not torch.nn.Linear


def _count(*modules: Any) -> int:
    distinct = {id(p): p for module in modules for p in module.parameters()}
    return sum(parameter.numel() for parameter in distinct.values())


def has_towers(model: Any) -> bool:
    return _count(model) > _count(*text_parts(model))


def count_parameters(config: Any, model: Any) -> dict[str, int]:
    whole, multimodal = model, transformers.AutoModelForImageTextToText
    if type(config) not in multimodal._model_mapping:
        return {"parameters": _count(model)}
    if type(model) is not multimodal._model_mapping[type(config)]:
        whole = _build(multimodal, config, torch.bfloat16)
    text = _count(*text_parts(model))
    return {"parameters": text, "vision_parameters": _count(whole) - text}
