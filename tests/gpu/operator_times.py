"""Times operators that public tables cover poorly, Transformers' decode and a training step.

It prints JSON.
"""

import functools
import json
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any

import peft
import torch
import transformers
from torch.nn import functional

LLAMAS = {
    # Hidden, MLP, layers, heads, KV heads, vocabulary.
    "tinyllama-1.1b": (2048, 5632, 22, 32, 4, 32000),
    "llama-3.1-8b": (4096, 14336, 32, 32, 8, 128256),
}


def ones(*shape: int) -> Any:
    return torch.randn(shape, device="cuda", dtype=torch.float16)


def graph_ms(call: Callable[[], object], repeats: int = 10) -> float:
    """In a graph, so without the host's time."""
    call()
    graph, times = torch.cuda.CUDAGraph(), []
    with torch.cuda.graph(graph):
        for _ in range(repeats):
            call()
    for _ in range(5):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) / repeats)
    return round(float(statistics.median(times)), 5)


def on_rows(rows: int) -> dict[str, float]:
    x, y, scale = ones(rows, 4096), ones(rows, 4096), ones(4096)
    wide = x.float()
    calls = {
        "copy": lambda: y.copy_(x),
        "add": lambda: x + y,
        "broadcast": lambda: x * scale,
        "silu": lambda: functional.silu(x),
        "widen": x.float,
        "narrow": wide.half,
        "mean": lambda: wide.mean(-1),
        "softmax": lambda: wide.softmax(-1),
        "layer_norm": lambda: functional.layer_norm(x, (4096,), scale, scale),
        "cat": lambda: torch.cat([x.view(8, -1, 128), y.view(8, -1, 128)[:, :1]], 1),
        "transpose": lambda: (
            x.view(rows, 32, 128).transpose(0, 1).clone(memory_format=torch.contiguous_format)
        ),
    }
    return {name: graph_ms(call) for name, call in calls.items()}


def attention(batch: int, queries: int, keys: int) -> dict[str, float]:
    q, k = ones(batch, 32, queries, 128), ones(batch, 8, keys, 128)
    backends, times = torch.nn.attention.SDPBackend, {}
    for backend in (backends.FLASH_ATTENTION, backends.CUDNN_ATTENTION):
        with torch.nn.attention.sdpa_kernel(backend):
            times[backend.name] = graph_ms(
                lambda: functional.scaled_dot_product_attention(
                    q, k, k, is_causal=queries > 1, enable_gqa=True
                )
            )
    return {"batch": batch, "queries": queries, "keys": keys} | times


def wall_ms(call: Callable[[], object], repeats: int = 3) -> float:
    """The quickest of a few, with the host's time."""
    times = []
    for _ in range(repeats):
        torch.cuda.synchronize()
        start = time.perf_counter()
        call()
        torch.cuda.synchronize()
        times.append(1e3 * (time.perf_counter() - start))
    return round(min(times), 5)


def traced(call: Callable[[], object]) -> tuple[int, float]:
    """Its launches, and the milliseconds for which they kept the GPU busy."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as trace:
        wall_ms(call, 1)
    events = [e for e in trace.events() if e.device_type.name == "CUDA"]
    return len(events), sum(e.device_time for e in events) / 1e3


def host_copies(size: int) -> dict[str, float]:
    card, times = torch.empty(size, dtype=torch.uint8, device="cuda"), {}
    for name, pinned in (("pageable", False), ("pinned", True)):
        host = torch.ones(size, dtype=torch.uint8, pin_memory=pinned)
        times[f"from_{name}"] = wall_ms(functools.partial(card.copy_, host))
        times[f"to_{name}"] = wall_ms(functools.partial(host.copy_, card))
    return times


def training_step(model: Any, batch: int, length: int) -> dict[str, Any]:
    ids = torch.randint(1000, (batch, length), device="cuda")
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], fused=True)
    losses: list[Any] = []
    phases: dict[str, Callable[[], object]] = {
        "forward": lambda: losses.append(model(ids, labels=ids, use_cache=False).loss),
        "backward": lambda: losses.pop().backward(),
        "optimizer": lambda: (optimizer.step(), optimizer.zero_grad()),
    }
    steps = [{name: wall_ms(phase, 1) for name, phase in phases.items()} for _ in range(4)]
    row: dict[str, Any] = {"batch": batch, "length": length}
    for name, phase in phases.items():
        launches, busy_ms = traced(phase)
        row[name] = {"ms": min(s[name] for s in steps), "launches": launches, "busy_ms": busy_ms}
    return row


def generate(model: Any, batch: int, prompt: int) -> dict[str, float]:
    ids = torch.ones(batch, prompt, dtype=torch.long, device="cuda")

    def making(tokens: int) -> Callable[[], object]:
        return lambda: model.generate(
            ids, min_new_tokens=tokens, max_new_tokens=tokens, pad_token_id=0
        )

    whole, first = wall_ms(making(17)), wall_ms(making(1))
    step = (whole - first) / 16
    (launches, busy), (launches_after, busy_after) = traced(making(1)), traced(making(2))
    return {
        "batch": batch,
        "prompt": prompt,
        "prefill_ms": first,
        "prefill_launches": launches,
        "prefill_busy_ms": busy,
        "step_ms": step,
        "step_launches": launches_after - launches,
        "step_busy_ms": busy_after - busy,
    }


def llama(name: str, dtype: Any) -> Any:
    hidden, mlp, layers, heads, kv_heads, vocabulary = LLAMAS[name]
    config = transformers.LlamaConfig(
        hidden_size=hidden,
        intermediate_size=mlp,
        num_hidden_layers=layers,
        num_attention_heads=heads,
        num_key_value_heads=kv_heads,
        vocab_size=vocabulary,
    )
    with torch.device("cuda"):
        return transformers.AutoModelForCausalLM.from_config(config, dtype=dtype)


def generations() -> Iterator[dict[str, Any]]:
    for name in LLAMAS:
        model = llama(name, torch.float16).eval()
        for batch, prompt in ((1, 128), (1, 2000), (32, 1000)):
            with torch.inference_mode():
                row = generate(model, batch, prompt)
            yield {"model": name} | row


def trainings() -> Iterator[dict[str, Any]]:
    for name, has_lora in (
        ("tinyllama-1.1b", False),
        ("tinyllama-1.1b", True),
        ("llama-3.1-8b", True),
    ):
        model = llama(name, torch.bfloat16)
        if has_lora:
            model = peft.get_peft_model(model, peft.LoraConfig(r=16, target_modules="all-linear"))
        for batch, length in ((1, 256), (2, 1024)):
            yield {"model": name, "lora": has_lora} | training_step(model.train(), batch, length)


if __name__ == "__main__":
    shapes = (1, 1, 512), (1, 1, 8192), (32, 1, 2048), (1, 512, 512), (1, 8192, 8192)
    results = {
        "torch": torch.__version__,
        "transformers": transformers.__version__,
        "peft": peft.__version__,
        "rows_of_4096": {rows: on_rows(rows) for rows in (1, 64, 1024, 8192, 65536)},
        "attention": [attention(*shape) for shape in shapes],
        "host_copies": {size: host_copies(size) for size in (1 << 12, 1 << 20, 1 << 28)},
        "generate": list(generations()),
        "train": list(trainings()),
    }
    print(json.dumps(results))
