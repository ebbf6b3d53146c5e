"""A fine-tune under DeepSpeed, through Trainer or, with `loop=True`, deepspeed.initialize.

usage: zero.py FOLDER SETTINGS, where SETTINGS are as advice words them, with `;` between them.
At its end, each rank prints what it measured itself.
"""

import json
import re
import sys
from pathlib import Path

import deepspeed
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, Trainer, TrainingArguments

zero, arguments, calls = {}, {"per_device_train_batch_size": 1}, []
for setting in filter(None, sys.argv[2].split("; ")):
    if setting.startswith('"'):
        zero |= json.loads("{" + re.split(" in zero_optimization|, under", setting)[0] + "}")
    elif setting.startswith("get_peft_model"):
        calls.append(setting)
    else:
        arguments |= eval("dict(" + re.sub(r"with (\d+) times the (\w+)", r"\2=\1", setting) + ")")
text = torch.randint(1000, (arguments.pop("length", 256),))
config = {"zero_optimization": zero} | arguments.pop("config", {})
config["fp16" if arguments.get("fp16") else "bf16"] = {"enabled": True}


def load():
    model = AutoModelForCausalLM.from_pretrained(sys.argv[1])
    for call in calls:
        model = eval(call, {"get_peft_model": get_peft_model, "LoraConfig": LoraConfig}, locals())
    return model


if arguments.get("loop"):
    config |= {"train_micro_batch_size_per_gpu": 1, "optimizer": {"type": "AdamW"}}
    model = load()
    engine, *_ = deepspeed.initialize(
        model=model, model_parameters=model.parameters(), config=config
    )
    batch = text[None].to(engine.device)
    for _ in range(3):
        engine.backward(engine(input_ids=batch, labels=batch).loss)
        engine.step()
else:
    config |= dict.fromkeys(("train_micro_batch_size_per_gpu", "gradient_clipping"), "auto")
    config["gradient_accumulation_steps"] = "auto"
    arguments = {"max_steps": 3, "bf16": "bf16" in config, "save_strategy": "no"} | arguments
    options = TrainingArguments("trained", deepspeed=config, disable_tqdm=True, **arguments)
    trainer = Trainer(load(), options, train_dataset=[{"input_ids": text, "labels": text}] * 256)
    trainer.train()
    engine = trainer.model_wrapped

status = dict(re.findall(r"(\w+):\s+(\d+) kB", Path("/proc/self/status").read_text()))
measured = {"host": 1024 * (int(status["VmHWM"]) - int(status["RssFile"]))}
measured["peak"] = torch.cuda.max_memory_allocated()
if zero["stage"] == 3:
    masters = engine.optimizer.fp32_partitioned_groups_flat
    moments = [t for p in masters for t in engine.optimizer.state[p].values() if torch.is_tensor(t)]
    measured["state"] = sum(t.nbytes for t in masters + moments if t.is_cuda)
    measured["gradients"] = engine.optimizer.grad_partitions_flat_buffer.nbytes
print("measured", json.dumps(measured), flush=True)
torch.distributed.destroy_process_group()
