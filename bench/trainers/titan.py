"""torchtitan's Llama 3.1 8B under FSDP, on random tokens.

usage: titan.py CASE, where CASE is JSON from speed.py
"""

import json
import os
import sys
from types import SimpleNamespace

import torch
from torch.distributed.device_mesh import init_device_mesh
from torchao import float8
from torchtitan.components.loss import cross_entropy_loss
from torchtitan.distributed.utils import clip_grad_norm_
from torchtitan.models.llama3 import Transformer, llama3_configs
from torchtitan.models.llama3.infra import parallelize

VOCABULARY = 128256
case = SimpleNamespace(**json.loads(sys.argv[1]))
torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
torch.distributed.init_process_group("nccl")
mesh = init_device_mesh("cuda", (torch.distributed.get_world_size(),))

shape = llama3_configs["8B"]
shape.vocab_size, shape.max_seq_len = VOCABULARY, case.length
with torch.device("meta"):
    model = Transformer(shape)
if case.float8:
    float8.convert_to_float8_training(
        model,
        config=float8.Float8LinearConfig(enable_fsdp_float8_all_gather=True),
        module_filter_fn=lambda _, name: name != "output",
    )
parallelize.apply_ac(model, SimpleNamespace(mode=case.checkpointing, selective_ac_option="op"))
if case.compiled:
    parallelize.apply_compile(model)
parallelize.apply_fsdp(model, mesh, torch.bfloat16, torch.float32, pp_enabled=False)
model.to_empty(device="cuda")
loss_of = torch.compile(cross_entropy_loss) if case.compiled else cross_entropy_loss
optimizer = torch.optim.AdamW(model.parameters(), fused=True)

for _ in range(2):
    optimizer.zero_grad()
    tokens = torch.randint(1000, (case.batch, case.length)).cuda()
    loss_of(model(tokens), tokens).backward()
    clip_grad_norm_(list(model.parameters()), 1.0, foreach=True)
    optimizer.step()
    if case.float8:
        float8.precompute_float8_dynamic_scale_for_fsdp(model)
torch.distributed.barrier()
torch.distributed.destroy_process_group()
