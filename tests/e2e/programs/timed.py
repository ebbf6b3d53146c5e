"""Training whose time can be worked out from a data sheet.

usage: timed.py [OPTION...]
"""

import os
import sys

import torch
from torch import distributed, nn
from torch.utils.checkpoint import checkpoint

WIDTH, LAYERS, WORDS, TOKENS = 4096, 4, 1024, 8192
options = set(sys.argv[1:])


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(WORDS, WIDTH)
        activations = [nn.GELU()] * 4 if "activate" in options else [nn.ReLU()]
        self.layers = nn.ModuleList(
            nn.Sequential(nn.Linear(WIDTH, WIDTH, bias=False), *activations) for _ in range(LAYERS)
        )

    def forward(self, tokens):
        x = self.words(tokens)
        for layer in self.layers:
            x = checkpoint(layer, x, use_reentrant=True) if "recompute" in options else layer(x)
            if "reduce" in options:
                distributed.all_reduce(x.detach())
        return x.sum()


if "LOCAL_RANK" in os.environ:
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    distributed.init_process_group("nccl")
with torch.device("cuda"):
    model = Model().bfloat16()
if "replicate" in options:
    model = nn.parallel.DistributedDataParallel(model)
if "compile" in options:
    model = torch.compile(model)
optimizer = torch.optim.AdamW(model.parameters(), fused=True, capturable="graph" in options)
is_large = "adapt" in options and torch.cuda.mem_get_info()[1] > 1 << 35
tokens = torch.zeros(64 if is_large else 8, TOKENS // 8, dtype=torch.long, device="cuda")


def evaluate():
    with torch.no_grad():
        model.eval()(tokens)
    model.train()


def passes():
    for part in tokens.chunk(2 if "accumulate" in options else 1):
        model(part).backward()


def step():
    if "teach" in options:
        evaluate()
    if "closure" in options:
        optimizer.step(passes)
    else:
        passes()
        optimizer.step()
    optimizer.zero_grad()
    if "evaluate" in options:
        evaluate()


if "profile" in options:
    with torch.profiler.profile() as profiler:
        for _ in range(3):
            step()
    print(sum(event.name == "aten::mm" for event in profiler.events()))
    sys.exit()
for _ in range(3):
    step()
if "graph" in options:
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        step()
    for _ in range(3):
        graph.replay()
