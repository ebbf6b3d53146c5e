"""`--weights synthetic`: Transformers and Diffusers load zeros, in the shapes of a checkpoint.

The zeros are pages that nobody has touched, so they take no memory, and no file is written.
"""

import contextlib
import functools
import importlib.util
import inspect
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from .facts import Facts
from .offload.pages import untouched
from .patching import after_import, replace
from .roles import whole_shape

_FLOATS = {"BF16": torch.bfloat16, "F16": torch.float16, "F32": torch.float32}
_BNB_BLOCK, _BNB_NESTED_BLOCK = 64, 256
_NO_FILE = "synthetic"
_CHECKPOINTS = ["*.safetensors", "*.bin", "*.index*.json"]


class _NoFiles(list[str]):
    """Takes the place of a checkpoint's files, from where they are found to where they are read."""

    def __init__(self, source: str, options: dict[str, Any]) -> None:
        # A quantiser opens any file whose name ends as a checkpoint's does.
        super().__init__([_NO_FILE])
        self.source, self.options = source, options

    def stored_dtype(self) -> Any:
        """From the real checkpoint's header, or None if that cannot be had."""
        with contextlib.suppress(Exception):
            if os.path.isdir(self.source):
                from safetensors import safe_open

                folder = Path(self.source, self.options.get("subfolder") or "")
                with safe_open(min(folder.glob("*.safetensors")), "pt") as file:
                    kinds = [file.get_slice(key).get_dtype() for key in file.keys()]  # noqa: SIM118
            else:
                from huggingface_hub import get_safetensors_metadata

                asked = {key: self.options.get(key) for key in ("revision", "token")}
                counts = get_safetensors_metadata(self.source, **asked).parameter_count
                kinds = sorted(counts, key=counts.get, reverse=True)
            return next(_FLOATS[kind] for kind in kinds if kind in _FLOATS)
        return None


def _packed_4bit(layer: Any, dtype: Any) -> dict[str, Any]:
    """What bitsandbytes saves of a matrix, by the end of each name."""
    weight, count = layer.weight, layer.in_features * layer.out_features
    blocks = -(-count // _BNB_BLOCK)
    state = {"quant_type": weight.quant_type, "blocksize": _BNB_BLOCK}
    state |= {"dtype": str(dtype)[6:], "shape": [layer.out_features, layer.in_features]}
    tensors = {
        "": untouched((-(-count // (2 * weight.quant_storage.itemsize)), 1), weight.quant_storage),
        ".absmax": untouched(
            (blocks,), torch.uint8 if weight.compress_statistics else torch.float32
        ),
        ".quant_map": untouched((16,), torch.float32),
    }
    if weight.compress_statistics:
        state |= {"nested_blocksize": _BNB_NESTED_BLOCK, "nested_dtype": "float32"}
        state |= {"nested_offset": 0.0}
        tensors[".nested_absmax"] = untouched((-(-blocks // _BNB_NESTED_BLOCK),), torch.float32)
        tensors[".nested_quant_map"] = untouched((256,), torch.float32)
    text = torch.tensor(list(json.dumps(state).encode()), dtype=torch.uint8, device="cpu")
    return tensors | {f".quant_state.bitsandbytes__{weight.quant_type}": text}


def _checkpoint_of(model: Any, dtype: Any, quantizer: Any, device_map: Any) -> dict[str, Any]:
    """The model is still on the meta device, with any quantised layers in place."""
    is_stored = getattr(quantizer, "pre_quantized", False)
    tied = getattr(model, "all_tied_weights_keys", ())
    drawn = {}
    packed: dict[str, Any] = {}
    for name, tensor in (*model.named_parameters(), *_saved_buffers(model)):
        layer = model.get_submodule(name.rpartition(".")[0])
        kind = type(tensor).__name__
        if is_stored and kind == "Params4bit":
            packed |= {name + end: part for end, part in _packed_4bit(layer, dtype).items()}
        elif name not in tied:
            # A layer that quantises as it loads has been drawn in 32 bits.
            is_wide = kind in ("Params4bit", "Int8Params") and not is_stored
            stored = dtype if is_wide else tensor.dtype
            drawn[name] = torch.empty(whole_shape(tensor), dtype=stored, device="meta")
            if is_stored and kind == "Int8Params":
                packed[name.removesuffix("weight") + "SCB"] = untouched(
                    tensor.shape[:1], torch.float32
                )
                packed[name + "_format"] = untouched((), torch.uint8)
    # Checkpoints hold experts one by one. To stack them takes memory where they are loaded to.
    if device_map and not is_stored and any(tensor.dim() == 3 for tensor in drawn.values()):
        with contextlib.suppress(ImportError):
            from transformers.core_model_loading import revert_weight_conversion

            drawn = revert_weight_conversion(model, drawn)
    return packed | {name: untouched(tensor.shape, tensor.dtype) for name, tensor in drawn.items()}


def _saved_buffers(model: Any) -> list[tuple[str, Any]]:
    return [
        (f"{path}.{name}".lstrip("."), buffer)
        for path, module in model.named_modules()
        for name, buffer in module.named_buffers(recurse=False)
        if name not in module._non_persistent_buffers_set
    ]


def _with_arguments(function: Any, call: Callable[[dict[str, Any], Any], Any]) -> Any:
    """`call` gets the arguments by name, which it may change, and what calls `function`."""

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        bound = inspect.signature(function).bind(*args, **kwargs)
        return call(bound.arguments, lambda: function(*bound.args, **bound.kwargs))

    return wrapper


def _note_load(facts: Facts, source: Any, quantizer: Any) -> None:
    facts.findings.pop("not_synthetic", None)
    facts.notes.append(f"The weights of {source} are synthetic: zeros, from its config.")
    if getattr(quantizer, "pre_quantized", False) and "bnb" not in type(quantizer).__name__.lower():
        facts.findings["synthetic_quantised"] = (
            f"{source} is stored quantised. Its synthetic weights have the loaded "
            "model's layout, so any conversion during the real load is not covered."
        )


def _wrap_loader(model_class: Any, load: Callable[[dict[str, Any], Any], Any]) -> None:
    method = vars(model_class)["_load_pretrained_model"]
    model_class._load_pretrained_model = type(method)(_with_arguments(method.__func__, load))


def _in_diffusers(facts: Facts) -> None:
    def load(given: dict[str, Any], really: Any) -> Any:
        quantizer = given.get("hf_quantizer")
        dtype = given.get("dtype") or torch.get_default_dtype()
        given["state_dict"] = _checkpoint_of(given["model"], dtype, quantizer, None)
        given["loaded_keys"] = list(given["state_dict"])
        _note_load(facts, type(given["model"]).__name__, quantizer)
        return really()

    def patch_models(module: Any) -> None:
        for name in ("_fetch_index_file", "_fetch_index_file_legacy"):
            replace(module, name, lambda *_, **__: None)
        replace(module, "_get_model_file", lambda *_, **__: _NO_FILE)
        replace(module, "load_state_dict", lambda *_, **__: {})
        _wrap_loader(module.ModelMixin, load)

    def download(really: Any, *args: Any, ignore_patterns: Any = None, **kwargs: Any) -> Any:
        return really(*args, ignore_patterns=[*(ignore_patterns or ()), *_CHECKPOINTS], **kwargs)

    def patch_pipelines(module: Any) -> None:
        replace(module, "snapshot_download", download)
        # It looks for the files of a variant, such as fp16.
        replace(module, "_identify_model_variants", lambda *_, **__: {"": None})

    after_import("diffusers.models.modeling_utils", patch_models)
    after_import("diffusers.pipelines.pipeline_utils", patch_pipelines)


def _in_transformers(facts: Facts) -> None:
    def find(given: dict[str, Any], really: Any) -> Any:
        source = given["pretrained_model_name_or_path"]
        if source is None or given.get("gguf_file"):
            return really()
        return _NoFiles(str(source), given.get("download_kwargs") or given), None

    def choose_dtype(given: dict[str, Any], really: Any) -> Any:
        files = given["checkpoint_files"]
        if isinstance(files, _NoFiles) and given["dtype"] == "auto" and not given["config"].dtype:
            stored = files.stored_dtype()
            given["dtype"] = stored or torch.float32
            if stored is None:
                facts.findings["unknown_dtype"] = (
                    f"Neither the config of {files.source} nor the program names a dtype, so its "
                    "weights are taken to be 32-bit. A 16-bit checkpoint would need half as much."
                )
        return really()

    def load(given: dict[str, Any], really: Any) -> Any:
        files = given["checkpoint_files"]
        if not isinstance(files, _NoFiles):
            return really()
        # Transformers 4 passes one by one what 5 has in an object.
        options = vars(given["load_config"]) if "load_config" in given else given
        quantizer = options.get("hf_quantizer")
        dtype = options.get("dtype") or torch.get_default_dtype()
        given["checkpoint_files"] = None
        given["state_dict"] = _checkpoint_of(
            given["model"], dtype, quantizer, options.get("device_map")
        )
        _note_load(facts, files.source, quantizer)
        if os.environ.get("USE_HUB_KERNELS") == "0" and importlib.util.find_spec("kernels"):
            facts.notes.append(
                "Transformers took no kernels from the hub (USE_HUB_KERNELS=0). With them, "
                "activations may be smaller."
            )
        return really()

    def patch(module: Any) -> None:
        if not hasattr(module, "_get_dtype"):
            return
        module._get_resolved_checkpoint_files = _with_arguments(
            module._get_resolved_checkpoint_files, find
        )
        module._get_dtype = _with_arguments(module._get_dtype, choose_dtype)
        _wrap_loader(module.PreTrainedModel, load)

    after_import("transformers.modeling_utils", patch)


def load_zeros(facts: Facts) -> None:
    facts.findings["not_synthetic"] = (
        "--weights synthetic had no effect: it stands in only for from_pretrained of Diffusers and "
        "of Transformers 4.56 or later, and not for GGUF or single files."
    )
    _in_transformers(facts)
    _in_diffusers(facts)
