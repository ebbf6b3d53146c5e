"""A small language model's training. It prints the bytes that its own tensors have.

usage: optimise.py KIND [BATCH [STEPS]]
"""

import json
import os
import sys

import torch
from torch import nn

kind, batch, steps = sys.argv[1], *map(int, (*sys.argv[2:], *(8, 2)[len(sys.argv) - 2 :]))


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(30000, 256)
        self.layers = nn.ModuleList(nn.Linear(256, 256) for _ in range(4))
        self.head = nn.Linear(256, 30000, bias=False)
        self.adapter = nn.Sequential(nn.Linear(256, 8), nn.Linear(8, 256))

    def forward(self, tokens):
        x = self.words(tokens)
        x = x + self.adapter(x)
        for layer in self.layers:
            x = layer(x).tanh()
        return self.head(x)


def size(tensors):
    local = (getattr(tensor, "_local_tensor", tensor) for tensor in tensors)
    on_gpu = (tensor for tensor in local if torch.is_tensor(tensor) and tensor.is_cuda)
    return sum(
        {t.untyped_storage().data_ptr(): t.untyped_storage().nbytes() for t in on_gpu}.values()
    )


torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))
model = Model().cuda()
if kind == "adapter":
    model.requires_grad_(False).adapter.requires_grad_()
if kind in ("fsdp", "fsdp2", "ddp"):
    from torch.distributed import fsdp

    torch.distributed.init_process_group("nccl")
    wrap = {"fsdp": fsdp.FullyShardedDataParallel, "fsdp2": fsdp.fully_shard}
    model = wrap.get(kind, nn.parallel.DistributedDataParallel)(model)
trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]
if kind == "8bit":
    import bitsandbytes

    optimizer = bitsandbytes.optim.AdamW8bit(trainable)
else:
    optimizer = torch.optim.AdamW(trainable, fused=kind == "fused" or None)
tokens = torch.randint(30000, (batch, 128), device="cuda")
try:
    for _ in range(steps):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten()).backward()
        optimizer.step()
finally:
    if kind == "saving":
        torch.save(model.layers.state_dict(), "layers.pt")
sizes = {
    "trainable_weights_bytes": size(trainable),
    "gradients_bytes": size(parameter.grad for parameter in trainable),
    "optimizer_state_bytes": size(t for state in optimizer.state.values() for t in state.values()),
}
os.write(1, json.dumps(sizes).encode() + b"\n")
