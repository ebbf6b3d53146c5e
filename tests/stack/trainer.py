"""Trainer with some settings, and then again with each of the changes that advice has named.

usage: trainer.py FOLDER BASELINE [SETTING...]; it prints the peak of each run.
"""

import os
import re
import subprocess
import sys

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, BitsAndBytesConfig, Trainer, TrainingArguments

NAMES = {"BitsAndBytesConfig": BitsAndBytesConfig, "LoraConfig": LoraConfig}
NAMES |= {"get_peft_model": get_peft_model}


def train(settings):
    loading, calls = {}, []
    arguments = {"max_steps": 2, "save_strategy": "no", "disable_tqdm": True, "bf16": True}
    for setting in re.split("; |, then ", settings):
        if setting.startswith("from_pretrained"):
            loading |= eval(setting.replace("from_pretrained(..., ", "dict("), NAMES)
        elif setting.startswith("get_peft_model"):
            calls.append(setting)
        else:
            setting = re.sub(r"with (\d+) times the (\w+)", r"\2=\1", setting)
            arguments |= eval(f"dict({setting.partition(', under')[0]})")
    length = arguments.pop("length")
    options = TrainingArguments("trained", **arguments)
    if not options.fsdp:
        loading["device_map"] = int(os.environ.get("LOCAL_RANK", 0))
    model = AutoModelForCausalLM.from_pretrained(sys.argv[1], **loading)
    for call in calls:
        model = eval(call, NAMES | {"model": model})
    text = torch.randint(1000, (length,))
    Trainer(model, options, train_dataset=[{"input_ids": text, "labels": text}] * 256).train()
    print("peak", torch.cuda.max_memory_allocated(), flush=True)


if len(sys.argv) <= 4:
    train("; ".join(sys.argv[2:]))
else:
    for change in sys.argv[3:]:
        subprocess.check_call([sys.executable, *sys.argv[:3], change])
