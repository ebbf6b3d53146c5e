"""Stable Diffusion 1.5's shapes, loaded from a folder that has no weights.

usage: pipeline.py SIDE IMAGES [SETTINGS], where SETTINGS are as advice words them.
"""

import json
import sys
from pathlib import Path

import diffusers
import torch
import transformers

MODELS = {
    "unet": ("UNet2DConditionModel", {"sample_size": 64, "cross_attention_dim": 768}),
    "vae": (
        "AutoencoderKL",
        {
            "sample_size": 512,
            "layers_per_block": 2,
            "block_out_channels": [128, 256, 512, 512],
            "down_block_types": ["DownEncoderBlock2D"] * 4,
            "up_block_types": ["UpDecoderBlock2D"] * 4,
        },
    ),
}


def write_configs(folder):
    index = {"_class_name": "StableDiffusionPipeline", "requires_safety_checker": False}
    index |= dict.fromkeys(("safety_checker", "feature_extractor"), (None, None))
    for name, (kind, config) in MODELS.items():
        (folder / name).mkdir(parents=True, exist_ok=True)
        (folder / name / "config.json").write_text(json.dumps(config | {"_class_name": kind}))
        index[name] = "diffusers", kind
    text = {"hidden_size": 768, "intermediate_size": 3072, "num_attention_heads": 12}
    words = {"<|startoftext|>": 0, "<|endoftext|>": 1}
    others = {
        "text_encoder": transformers.CLIPTextConfig(**text),
        "tokenizer": transformers.CLIPTokenizer(words, [], model_max_length=77),
        "scheduler": diffusers.EulerDiscreteScheduler(steps_offset=1),
    }
    for name, part in others.items():
        part.save_pretrained(folder / name)
    index["text_encoder"] = "transformers", "CLIPTextModel"
    index["tokenizer"] = "transformers", "CLIPTokenizer"
    index["scheduler"] = "diffusers", "EulerDiscreteScheduler"
    (folder / "model_index.json").write_text(json.dumps(index))


side, images = map(int, sys.argv[1:3])
settings = "".join(sys.argv[3:])
write_configs(Path("diffusion"))
pipe = diffusers.DiffusionPipeline.from_pretrained("diffusion", dtype=torch.float16, variant="fp16")
if "offload" not in settings:
    pipe.to("cuda")
for setting in filter(None, settings.split("; ")):
    eval(setting.partition(", in place")[0])
pipe(["a cat"] * images, height=side, width=side, num_inference_steps=3)
