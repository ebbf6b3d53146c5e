"""Gives a model that was drawn on the meta device its memory, on the GPU alone."""

import importlib.util
import re
import shlex
import sys
from types import SimpleNamespace
from typing import Any

import torch
import transformers

from .refusal import RefusalError

# The lowest address of the virtual GPU, where no allocation ever lies.
_NOWHERE = 1 << 47


def with_bitsandbytes(model: Any, bits: int) -> None:
    """As from_pretrained would."""
    if importlib.util.find_spec("bitsandbytes") is None:
        command = shlex.join([sys.executable, "-m", "pip", "install", "bitsandbytes", "accelerate"])
        raise RefusalError(f"--dtype int{bits} needs bitsandbytes in Transformers; run: {command}")
    setting = transformers.BitsAndBytesConfig(
        load_in_8bit=bits == 8,
        load_in_4bit=bits == 4,
        bnb_4bit_quant_type="nf4",
        bnb_4bit_compute_dtype=torch.float16,
    )
    kept = transformers.quantizers.HfQuantizer.get_modules_to_not_convert(
        model, None, model._keep_in_fp32_modules
    )
    transformers.integrations.replace_with_bnb_linear(model, kept, setting)


def _weightless(like: Any) -> Any:
    """A shape for the kernels of a virtual GPU, which read nothing. It takes no memory."""
    interface = {"shape": (like.nbytes,), "typestr": "|u1", "data": (_NOWHERE, False), "version": 2}
    place = torch.as_tensor(SimpleNamespace(__cuda_array_interface__=interface), device="cuda")
    return place.view(like.dtype).view(like.shape)


def _parameter_like(drawn: Any, dtype: Any) -> Any:
    if type(drawn) is torch.nn.Parameter:
        return torch.nn.Parameter(torch.empty_like(drawn, dtype=dtype, device="cuda"), False)
    # One of bitsandbytes'.
    values = torch.empty(drawn.shape, dtype=torch.float16, device="cuda").normal_(std=0.02)
    return type(drawn)(values, requires_grad=False, **vars(drawn))._quantize(values.device)


def fill(model: Any, stored: dict[str, int], has_values: bool) -> None:
    """`stored` has the bytes of the parameters that a checkpoint holds in fewer."""
    in_fp32: dict[str, Any] = getattr(model, "_get_dtype_plan", lambda _: {})(model.dtype)
    made: dict[int, Any] = {}
    drawn = list(model.named_parameters(remove_duplicate=False))
    for name, parameter in drawn:
        path, _, attribute = name.rpartition(".")
        module = model.get_submodule(path)
        if id(parameter) in made:
            pass
        elif name in stored:
            made[id(parameter)] = torch.nn.Parameter(_weightless(parameter), False)
            held = torch.empty(stored[name], dtype=torch.uint8, device="cuda")
            module.register_buffer(f"stored_{attribute}", held, persistent=False)
        else:
            upcast = any(re.search(pattern, name) for pattern in in_fp32)
            made[id(parameter)] = _parameter_like(parameter, torch.float32 if upcast else None)
        setattr(module, attribute, made[id(parameter)])
        # Transformers' initialisers pass over these.
        made[id(parameter)]._is_hf_initialized = not (
            has_values and made[id(parameter)].is_floating_point()
        )
    for module in model.modules():
        for attribute, buffer in list(module.named_buffers(recurse=False)):
            if buffer.is_meta:
                setattr(module, attribute, torch.zeros_like(buffer, device="cuda"))
        module._is_hf_initialized = False
    if has_values:
        with torch.device("cuda"):
            model.initialize_weights()
