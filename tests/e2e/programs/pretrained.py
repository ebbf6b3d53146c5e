"""Loads each model that it is given, and prints what that allocated."""

import json
import sys

import torch
import transformers

for name in sys.argv[1:]:
    torch.cuda.reset_peak_memory_stats()
    model = transformers.AutoModelForCausalLM.from_pretrained(name, device_map=0)
    print(json.dumps([torch.cuda.memory_allocated(), torch.cuda.max_memory_allocated()]))
    del model
    torch.cuda.empty_cache()
