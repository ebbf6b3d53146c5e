"""The bytes in which a quantised checkpoint holds each of a model's parameters."""

import ctypes
import json
import re
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.pytorch_utils import Conv1D

from . import blueprint
from .refusal import RefusalError

_library = ctypes.CDLL(str(Path(__file__).parents[1] / "libmemprof_stored.so"))
_library.memprof_hook_stored.restype = ctypes.c_char_p
# What stands before "layers" differs between a checkpoint and the class that loads it.
_PREFIXES = "", "model.", "model.language_model.", "language_model.model.", "backbone."
_LINEAR = torch.nn.Linear, Conv1D


def _ask(config: str, matrices: list[dict[str, Any]]) -> Any:
    answer = json.loads(
        _library.memprof_hook_stored(config.encode(), json.dumps(matrices).encode())
    )
    if "refused" in answer:
        raise RefusalError(answer["refused"])
    return answer


def floats_of(config: str) -> str:
    """The dtype of what the checkpoint leaves unquantised."""
    return str(_ask(config, [])["floats"])


def _as_saved(model: Any, name: str, tensor: Any) -> dict[str, Any]:
    """Transformers renames and fuses a checkpoint's tensors as it loads them."""
    try:
        return dict(transformers.core_model_loading.revert_weight_conversion(model, {name: tensor}))
    except Exception:
        return {name: tensor}


def _spellings(*names: str) -> list[str]:
    modules = [name.removesuffix(".weight") for name in names]
    for module in modules[:]:
        if found := re.search(r"\b(layers\.\d|lm_head).*", module):
            modules += [prefix + found[0] for prefix in (*_PREFIXES, "language_model.")]
    return list(dict.fromkeys(modules))


def stored_sizes(config: str, model: Any) -> dict[str, int]:
    """By name, for the parameters that are quantised."""
    matrices: list[dict[str, Any]] = []
    # Towers count unquantised, as in the built-in decoder.
    of_text = {id(p) for part in blueprint.text_parts(model) for p in part.parameters()}
    for name, parameter in model.named_parameters():
        module = model.get_submodule(name.rpartition(".")[0])
        is_stack = parameter.dim() == 3 and "experts" in name
        if (
            id(parameter) not in of_text
            or "bias" in name
            or (parameter.dim() != 2 and not is_stack)
        ):
            continue
        kind = "linear" if isinstance(module, _LINEAR) else "other"
        if blueprint.holds_experts(module, name):
            kind = "expert"
        elif module is model.get_output_embeddings():
            kind = "head"
        # The first expert stands for all.
        for saved, part in _as_saved(model, name, parameter[:1] if is_stack else parameter).items():
            rows, columns = part.shape[-2:]
            matrices.append(
                {"names": _spellings(saved, name), "rows": rows, "columns": columns, "kind": kind}
                | {"of": name, "copies": len(parameter) if is_stack else 1}
            )
    parts: dict[str, list[int | None]] = {}
    for matrix, size in zip(matrices, _ask(config, matrices)["bytes"], strict=True):
        parts.setdefault(matrix["of"], []).append(size and size * matrix["copies"])
    for name, sizes in parts.items():
        if any(sizes) and not all(sizes):
            raise RefusalError(f"the checkpoint quantises only a part of Transformers' {name}")
    quantised = {name: sum(filter(None, sizes)) for name, sizes in parts.items() if any(sizes)}
    if not quantised:
        raise RefusalError(
            "quantization_config names no matrix of the model that Transformers builds"
        )
    return quantised
