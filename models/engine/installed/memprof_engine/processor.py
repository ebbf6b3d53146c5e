"""Gives a multimodal model the files with which a server makes its trial image."""

import json
import shutil
from pathlib import Path
from typing import Any

_OWN_FILES = ("*token*", "*processor*", "vocab.*", "merges.txt", "chat_template.*")
# With Transformers' default ids for Qwen3-VL, and for Qwen3.5.
_QWEN_TOKENS = {
    "image_token_id": ("<|image_pad|>", 151655, 248056),
    "video_token_id": ("<|video_pad|>", 151656, 248057),
    "vision_start_token_id": ("<|vision_start|>", 151652, 248053),
    "vision_end_token_id": ("<|vision_end|>", 151653, 248054),
}
# The limits in pixels that Qwen3-VL's and Qwen3.5's repositories have.
_QWEN_IMAGE = {"shortest_edge": 256 * 256, "longest_edge": 4096 * 4096}
_QWEN_VIDEO = {"shortest_edge": 64 * 64, "longest_edge": 24 * 1024 * 1024}


def _qwen_files(config: dict[str, Any]) -> dict[str, Any]:
    tower = config["vision_config"]
    is_later = config["model_type"].startswith("qwen3_5")
    special = {
        text: config.get(key, later if is_later else earlier)
        for key, (text, earlier, later) in _QWEN_TOKENS.items()
    }
    vocabulary = {f"t{i}": i for i in range(max(special.values())) if i not in special.values()}
    plain = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    shared = {
        "processor_class": "Qwen3VLProcessor",
        "patch_size": tower.get("patch_size", 16),
        "temporal_patch_size": tower.get("temporal_patch_size", 2),
        "merge_size": tower.get("spatial_merge_size", 2),
    }
    return {
        "tokenizer.json": {
            "version": "1.0",
            "added_tokens": [
                {"id": i, "content": text, "special": True} | plain for text, i in special.items()
            ],
            "pre_tokenizer": {"type": "Whitespace"},
            "model": {"type": "WordLevel", "vocab": vocabulary | special, "unk_token": "t0"},
        },
        "tokenizer_config.json": {"tokenizer_class": "PreTrainedTokenizerFast", "pad_token": "t0"},
        "preprocessor_config.json": shared
        | {"image_processor_type": "Qwen2VLImageProcessor", "size": _QWEN_IMAGE},
        "video_preprocessor_config.json": shared
        | {"video_processor_type": "Qwen3VLVideoProcessor", "size": _QWEN_VIDEO},
    }


def supply_processor(folder: Path, checkpoint: str) -> bool | None:
    """Whether it could: from the checkpoint's folder, or with stand-ins. None for a text model."""
    config = json.loads((folder / "config.json").read_text())
    if not any(config.get(key) for key in ("vision_config", "audio_config")):
        return None
    if checkpoint and any(Path(checkpoint).glob("*processor*")):
        for pattern in _OWN_FILES:
            for file in filter(Path.is_file, Path(checkpoint).glob(pattern)):
                shutil.copyfile(file, folder / file.name)
        return True
    if not config["model_type"].startswith(("qwen3_vl", "qwen3_5")):
        return False
    for name, content in _qwen_files(config).items():
        (folder / name).write_text(json.dumps(content))
    return True
