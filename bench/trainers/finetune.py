"""The fine-tunes that engines/training.csv describes. Prints each rank's figures, in bytes.

usage: finetune.py FOLDER CASE, where CASE is JSON from training.py
"""

import json
import os
import sys
from types import SimpleNamespace
from typing import Any

import peft
import torch
import transformers
from torch.distributed import fsdp

case = SimpleNamespace(**json.loads(sys.argv[2]))
rank = int(os.environ.get("LOCAL_RANK", 0))


def load() -> tuple[Any, Any]:
    """The model, and its layers."""
    model = transformers.AutoModelForCausalLM.from_pretrained(sys.argv[1], dtype=torch.bfloat16)
    layers = model.model.layers
    if case.checkpointing:
        model.gradient_checkpointing_enable({"use_reentrant": case.reentrant})
        model.enable_input_require_grads()
    if case.lora_rank:
        targets = "all-linear"
        if case.narrow_adapters:
            targets = r".*\.(q|k|v|up|down|gate)_proj"
        lora = peft.LoraConfig(r=case.lora_rank, target_modules=targets, lora_dropout=case.dropout)
        model = peft.get_peft_model(model, lora, autocast_adapter_dtype=not case.narrow_adapters)
    return model.train(), layers


def place(model: Any, layers: Any) -> Any:
    if case.sharding == "FSDP2":
        model.cuda()
        for part in (*layers, model):
            fsdp.fully_shard(part, reshard_after_forward=True)
        return model
    if not case.sharding:
        return model.cuda()

    # A flat parameter cannot mix what trains with what does not.
    def is_unit(module: Any) -> bool:
        is_adapter = case.lora_rank and type(module) is torch.nn.Linear
        return type(module) is type(layers[0]) or bool(is_adapter and module.weight.requires_grad)

    prefetch = fsdp.BackwardPrefetch.BACKWARD_PRE if case.prefetch else None
    return fsdp.FullyShardedDataParallel(
        model,
        auto_wrap_policy=fsdp.wrap.CustomPolicy(is_unit),
        device_id=rank,
        backward_prefetch=prefetch,
    )


torch.cuda.set_device(rank)
if case.sharding:
    torch.distributed.init_process_group("nccl")
model = place(*load())
trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]
optimizer = torch.optim.AdamW(trainable, foreach=case.foreach)
tokens = torch.randint(1000, (case.batch, case.length)).cuda()
# The published figures leave out loading.
torch.cuda.reset_peak_memory_stats()
for _ in range(case.steps):
    for _ in range(case.accumulation):
        output = None
        output = model(input_ids=tokens, labels=tokens, use_cache=False)
        (output.loss / case.accumulation).backward()
    optimizer.step()
    optimizer.zero_grad()
peaks = torch.cuda.max_memory_allocated(), torch.cuda.max_memory_reserved()
print(json.dumps(dict(zip(("peak allocated", "peak reserved"), peaks, strict=True))), flush=True)
if case.sharding:
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()
