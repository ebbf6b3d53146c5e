"""Programs for torchrun.

usage: ranks.py NAME
"""

import os
import sys
import time
from pathlib import Path

import torch
from torch import distributed, nn
from torch.distributed import fsdp


def train(model):
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(2):
        loss = model(torch.ones(64, 2048, device="cuda")).sum()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        distributed.all_reduce(loss.detach())
        print(f"loss {loss.item()}")


def layers():
    return nn.Sequential(*(nn.Linear(2048, 2048, bias=False) for _ in range(8)))


def shards():
    model = layers()
    for part in (*model, model):
        fsdp.fully_shard(part)
    return model


def sharded():
    train(shards())


@torch.no_grad()
def sharded_inference():
    shards()(torch.ones(4096, 2048, device="cuda"))


def sharded_flat():
    policy = fsdp.wrap.ModuleWrapPolicy([nn.Linear])
    train(fsdp.FullyShardedDataParallel(layers(), auto_wrap_policy=policy, device_id=rank))


def replicated():
    train(nn.parallel.DistributedDataParallel(layers().cuda()))


def agree():
    size = torch.tensor([30 - 10 * rank], device="cuda")
    distributed.all_reduce(size, distributed.ReduceOp.MIN)
    names = [None, None]
    distributed.all_gather_object(names, "r" * (rank + 1))
    shared = [rank, "text"]
    distributed.broadcast_object_list(shared, 1)
    mine = [None]
    distributed.scatter_object_list(mine, names)
    assert mine == [names[rank]]
    sent = torch.tensor([rank + 7], device="cuda")
    (distributed.recv if rank else distributed.send)(sent, 1 - rank)
    assert (names, shared, sent.item()) == (["r", "rr"], [1, "text"], 7)
    if rank == 0:
        time.sleep(0.5)
        Path("prepared").touch()
    distributed.barrier()
    assert Path("prepared").exists()
    torch.empty((rank + 1) * size.item() << 20, dtype=torch.uint8, device="cuda")


def guess():
    size = torch.ones(1, device="cuda").long() if rank else torch.tensor([5], device="cuda")
    distributed.all_reduce(size, distributed.ReduceOp.MAX)
    torch.empty(size.item(), device="cuda")
    counts = torch.zeros(2, dtype=torch.int64, device="cuda")
    distributed.all_to_all_single(counts, counts + 8)
    torch.empty(counts.sum().item(), device="cuda")


rank = int(os.environ["LOCAL_RANK"])
torch.cuda.set_device(rank)
distributed.init_process_group("nccl")
globals()[sys.argv[1]]()
distributed.destroy_process_group()
