"""A training loop with a common leak: it keeps each step's logits, for a score at the end."""

import torch
from torch import nn

VOCABULARY, WIDTH = 32_000, 1024

with torch.device("cuda"):
    model = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.GELU(), nn.Linear(WIDTH, VOCABULARY))
optimizer = torch.optim.AdamW(model.parameters())

predictions = []
for _ in range(1000):
    inputs = torch.randn(512, WIDTH, device="cuda")
    targets = torch.randint(VOCABULARY, (512,), device="cuda")
    logits = model(inputs)
    nn.functional.cross_entropy(logits, targets).backward()
    optimizer.step()
    optimizer.zero_grad()
    predictions.append(logits.detach())
