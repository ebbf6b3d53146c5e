"""Generates or trains for so long that the steps outweigh the imports.

usage: many_steps.py generate|train
"""

import sys

import torch
from transformers import LlamaConfig, LlamaForCausalLM

config = LlamaConfig(hidden_size=2048, intermediate_size=8192, num_hidden_layers=16)
with torch.device("cuda"):
    model = LlamaForCausalLM(config)
    tokens = torch.ones(2, 512, dtype=torch.long)

if sys.argv[1] == "generate":
    model.eval().generate(tokens, min_new_tokens=200, max_new_tokens=200)
else:
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    for _ in range(40):
        model(tokens, labels=tokens).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
