"""Random work on large tensors of the host, most of them zeros. It prints what each then holds."""

import random

import torch

SIZE = 1 << 19
draw = random.Random(35)
pool = [torch.zeros(SIZE) for _ in range(4)]
WORK = [
    lambda a, b: torch.zeros_like(a),
    lambda a, b: torch.full((SIZE,), draw.choice([0, -0.0, 2]), dtype=torch.float32),
    lambda a, b: a.zero_(),
    lambda a, b: a.fill_(draw.choice([0, 0.0, -0.0, 1])),
    lambda a, b: a.copy_(b),
    lambda a, b: a.clone(),
    lambda a, b: a.to(draw.choice([torch.float16, torch.float32, torch.float64])),
    lambda a, b: a.bfloat16().float(),
    lambda a, b: torch.cat([a, b.to(a.dtype)])[7 : SIZE + 7],
    lambda a, b: a.mul_(draw.choice([2, -1, float("inf"), torch.tensor(0.5)])),
    lambda a, b: a.div_(draw.choice([2, 0])),
    lambda a, b: a[5:-5].zero_()._base[:SIZE],
    lambda a, b: a.index_fill_(0, torch.tensor(draw.randrange(SIZE)), 3),
    lambda a, b: a.numpy().__setitem__(draw.randrange(SIZE), 5) or a,
]
for _ in range(400):
    pool[draw.randrange(4)] = draw.choice(WORK)(*draw.choices(pool, k=2))
    print([(t.dtype, int(t.view(torch.uint8).sum())) for t in pool])

for fused in (False, True):
    weights = [torch.zeros(SIZE, requires_grad=True), torch.ones(SIZE, requires_grad=True)]
    adam = torch.optim.AdamW(weights, foreach=False, fused=fused)
    for gradient in (0, 1, 0):
        for tensor in weights:
            tensor.grad = torch.full((SIZE,), gradient, dtype=torch.float32)
        adam.step()
        print([(t[0].item(), adam.state[t]["step"].item()) for t in weights])
