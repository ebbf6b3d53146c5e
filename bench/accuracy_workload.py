"""The workload that was measured on real cards, as an ordinary Transformers program.

usage: accuracy_workload.py FOLDER                      write zeros as the checkpoint for its config
       accuracy_workload.py FOLDER BATCH PROMPT NEW     print the peaks of the fourth generation
"""

import json
import sys
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM

GENERATIONS = 4


def write_checkpoint(folder: Path) -> None:
    config = AutoConfig.from_pretrained(folder)
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(config)
    kind, width = ("F32", 4) if config.model_type == "gpt2" else ("BF16", 2)
    header: dict[str, Any] = {"__metadata__": {"format": "pt"}}
    end = 0
    for name, tensor in model.named_parameters():
        start, end = end, end + tensor.numel() * width
        header[name] = {"dtype": kind, "shape": list(tensor.shape), "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with (folder / "model.safetensors").open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.truncate(8 + len(text) + end)


def allocator_state() -> list[Any]:
    return [
        (segment["address"], [(block["size"], block["state"]) for block in segment["blocks"]])
        for segment in torch.cuda.memory_snapshot()
    ]


def generate(folder: Path, batch: int, prompt: int, new: int) -> None:
    model = AutoModelForCausalLM.from_pretrained(
        folder, torch_dtype=torch.float16, device_map={"": "cuda:0"}, attn_implementation="sdpa"
    )
    ids = torch.full((batch, prompt), 100)
    with torch.inference_mode():
        before = None
        for _ in range(GENERATIONS):
            # From the same state of the allocator, a generation would only repeat the last one.
            if (state := allocator_state()) == before:
                break
            before = state
            torch.cuda.reset_peak_memory_stats()
            shape = model.generate(
                ids.cuda(),
                attention_mask=torch.ones_like(ids).cuda(),
                do_sample=False,
                min_new_tokens=new,
                max_new_tokens=new,
                pad_token_id=model.config.eos_token_id,
            ).shape
            if shape[1] != prompt + new:
                sys.exit(f"it generated {shape[1] - prompt} tokens, not {new}")
    print(json.dumps([torch.cuda.max_memory_allocated(), torch.cuda.max_memory_reserved()]))


if __name__ == "__main__":
    if len(sys.argv) == 2:
        write_checkpoint(Path(sys.argv[1]))
    else:
        generate(Path(sys.argv[1]), *map(int, sys.argv[2:]))
