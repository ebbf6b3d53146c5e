"""The pretraining of GPT-2 124M that engines/training.csv describes. Prints its figures, in bytes.

usage: pretrain.py STAGE, the number of the source's speed-ups that are applied
"""

import json
import math
import sys
from typing import Any

import torch
from torch import nn
from torch.nn import functional

STAGE = int(sys.argv[1])
BATCH, LENGTH, WIDTH, HEADS, LAYERS, WORDS, DROPOUT = 8, 1024, 768, 12, 12, 50257, 0.1
STORED_MASK, FUSED, BF16, NATIVE, FLASH = STAGE < 1, STAGE >= 3, STAGE >= 5, STAGE >= 6, STAGE >= 7


class Norm(nn.LayerNorm):  # type: ignore[misc]
    def forward(self, x: Any) -> Any:
        if NATIVE:
            return super().forward(x)
        centre, spread = x.mean(-1, True), x.var(-1, False, True)
        unit = (x - centre) / (spread + self.eps).sqrt()
        return self.weight * unit + self.bias


class Gelu(nn.Module):  # type: ignore[misc]
    def forward(self, x: Any) -> Any:
        if NATIVE:
            return functional.gelu(x, approximate="tanh")
        return 0.5 * x * (1 + (math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)).tanh())


def future() -> Any:
    return torch.ones(LENGTH, LENGTH).triu(1)


class Attention(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        widths = [3 * WIDTH] if FLASH else [WIDTH] * 3
        self.inputs = nn.ModuleList(nn.Linear(WIDTH, width, bias=False) for width in widths)
        self.output = nn.Linear(WIDTH, WIDTH)
        self.mask = nn.Buffer(future()) if STORED_MASK else None

    def forward(self, x: Any) -> Any:
        length = x.shape[1]
        parts = self.inputs[0](x).chunk(3, -1) if FLASH else [each(x) for each in self.inputs]
        k, q, v = (part.unflatten(-1, (HEADS, -1)).transpose(1, 2) for part in parts)
        dropout = DROPOUT * self.training
        if FLASH:
            mixed = functional.scaled_dot_product_attention(q, k, v, None, dropout, True)
        else:
            scores = q @ k.mT
            mask = future().bool().cuda() if self.mask is None else self.mask.bool()
            scores.masked_fill_(mask[:length, :length], -math.inf)
            shares = (scores / math.sqrt(WIDTH // HEADS)).softmax(-1)
            shares = functional.dropout(shares, dropout)
            mixed = shares @ v
        return self.output(mixed.transpose(1, 2).flatten(2))


class Residual(nn.Sequential):  # type: ignore[misc]
    def forward(self, x: Any) -> Any:
        return super().forward(x) + x


class Model(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.words, self.places = nn.Embedding(WORDS, WIDTH), nn.Embedding(LENGTH, WIDTH)
        self.layers = nn.Sequential()
        for _ in range(LAYERS):
            wide = nn.Sequential(nn.Linear(WIDTH, 4 * WIDTH), Gelu(), nn.Linear(4 * WIDTH, WIDTH))
            self.layers.extend(
                Residual(Norm(WIDTH), part, nn.Dropout(DROPOUT)) for part in (Attention(), wide)
            )
        self.norm, self.head = Norm(WIDTH), nn.Linear(WIDTH, WORDS, bias=False)

    def forward(self, tokens: Any) -> Any:
        words = self.words(tokens)
        x = words + self.places(torch.arange(tokens.shape[1], device="cuda"))
        x = functional.dropout(x, DROPOUT, self.training)
        x = self.layers(x)
        x = self.norm(x)
        return self.head(x)


def loss_of_a_batch() -> Any:
    tokens, labels = torch.randint(WORDS, (2, BATCH, LENGTH))
    tokens, labels = tokens.cuda(), labels.cuda()
    return functional.cross_entropy(model(tokens).flatten(0, 1), labels.flatten())


model = Model().to("cuda", torch.bfloat16 if BF16 else torch.float32)
optimizer = torch.optim.AdamW(model.parameters(), fused=FUSED or None)
for step in range(4):
    optimizer.zero_grad()
    loss = loss_of_a_batch()
    loss.backward()
    optimizer.step()
    if step % 2 == 0:
        with torch.no_grad():
            model.eval()
            kept = [loss_of_a_batch().item() for _ in range(2)]
            model.train()
ends = torch.cuda.memory_allocated(), torch.cuda.memory_reserved()
print(json.dumps(dict(zip(("allocated at the end", "reserved at the end"), ends, strict=True))))
