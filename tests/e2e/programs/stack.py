"""A small program for each library that the virtual GPU stands in for. It prints its own peak.

usage: stack.py NAME
"""

import sys

import torch
from torch import nn


def mlp():
    layers = [nn.Linear(1024, 4096), nn.GELU(), nn.Linear(4096, 1024), nn.LayerNorm(1024)]
    return nn.Sequential(*layers).cuda()


def train(model, batch, steps=3):
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad])
    for _ in range(steps):
        loss = model(batch).float().square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        print(f"loss {loss.item():.3f}", file=sys.stderr)


@torch.no_grad()
def graph():
    model, x = mlp(), torch.ones(2048, 1024, device="cuda")
    side, captured = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    with torch.cuda.stream(side):
        model(x)
    torch.cuda.synchronize()
    with torch.cuda.graph(captured):
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            assert torch.cuda.is_current_stream_capturing()
            branch = x.repeat(8, 1).exp()
        output = model(x)
        torch.cuda.current_stream().wait_stream(side)
        output += branch[:2048]
        del branch
    with torch.cuda.stream(side):
        assert not torch.cuda.is_current_stream_capturing()
        # The graph's pool is not this stream's, so nothing in it serves this.
        x.repeat(8, 1)
    captured.replay()


def compiled():
    train(torch.compile(mlp()), torch.ones(4096, 1024, device="cuda"))


@torch.no_grad()
def compiled_graph():
    model = torch.compile(mlp(), mode="reduce-overhead")
    for _ in range(4):
        model(torch.ones(4096, 1024, device="cuda"))


class Bottleneck(nn.Module):
    def __init__(self, channels, width, stride):
        super().__init__()
        self.body = nn.Sequential(
            *normed(channels, width, 1, 1),
            nn.ReLU(True),
            *normed(width, width, 3, stride),
            nn.ReLU(True),
            *normed(width, 4 * width, 1, 1),
        )
        same = channels == 4 * width
        self.skip = (
            nn.Identity() if same else nn.Sequential(*normed(channels, 4 * width, 1, stride))
        )

    def forward(self, x):
        return self.body(x).add_(self.skip(x)).relu_()


def normed(channels, width, size, stride):
    return nn.Conv2d(channels, width, size, stride, size // 2, bias=False), nn.BatchNorm2d(width)


def resnet50():
    layers, channels = [*normed(3, 64, 7, 2), nn.ReLU(True), nn.MaxPool2d(3, 2, 1)], 64
    for width, blocks in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for block in range(blocks):
            layers.append(Bottleneck(channels, width, 2 if block == 0 and width > 64 else 1))
            channels = 4 * width
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 1000)
    return nn.Sequential(*layers, *head).cuda(), torch.ones(64, 3, 224, 224, device="cuda")


def resnet():
    train(*resnet50())


def resnet_half():
    model, images = (x.to(memory_format=torch.channels_last) for x in resnet50())
    train(model.half(), images.half())


@torch.no_grad()
def resnet_inference():
    model, images = resnet50()
    model.half().eval()(images.half())


class Adapted(nn.Module):
    def __init__(self, frozen):
        super().__init__()
        self.frozen = frozen
        self.lora = nn.Sequential(nn.Linear(1024, 16, False), nn.Linear(16, 1024, False))

    def forward(self, x):
        return self.frozen(x) + self.lora(x)


def lora():
    layers = [nn.TransformerEncoderLayer(1024, 8, dropout=0, batch_first=True) for _ in range(4)]
    model = nn.Sequential(*(Adapted(layer.requires_grad_(False)) for layer in layers))
    train(model.cuda().bfloat16(), torch.ones(8, 1024, 1024, device="cuda").bfloat16())


globals()[sys.argv[1]]()
print(torch.cuda.max_memory_allocated())
