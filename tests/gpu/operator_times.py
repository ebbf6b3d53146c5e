"""Times operators that public tables cover poorly, and Transformers' decode. It prints JSON."""

import json
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any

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


def generate(model: Any, batch: int, prompt: int) -> dict[str, float]:
    ids = torch.ones(batch, prompt, dtype=torch.long, device="cuda")

    def wall_ms(tokens: int) -> float:
        start = time.perf_counter()
        model.generate(ids, min_new_tokens=tokens, max_new_tokens=tokens, pad_token_id=0)
        torch.cuda.synchronize()
        return 1e3 * (time.perf_counter() - start)

    def traced(tokens: int) -> tuple[int, float]:
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as trace:
            wall_ms(tokens)
        events = [e for e in trace.events() if e.device_type.name == "CUDA"]
        return len(events), sum(e.device_time for e in events) / 1e3

    wall_ms(17)
    first = min(wall_ms(1) for _ in range(2))
    step = (min(wall_ms(17) for _ in range(2)) - first) / 16
    (launches, busy), (launches_after, busy_after) = traced(1), traced(2)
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


def generations() -> Iterator[dict[str, Any]]:
    for name, (hidden, mlp, layers, heads, kv_heads, vocabulary) in LLAMAS.items():
        config = transformers.LlamaConfig(
            hidden_size=hidden,
            intermediate_size=mlp,
            num_hidden_layers=layers,
            num_attention_heads=heads,
            num_key_value_heads=kv_heads,
            vocab_size=vocabulary,
        )
        with torch.device("cuda"):
            model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float16)
        for batch, prompt in ((1, 128), (1, 2000), (32, 1000)):
            yield {"model": name} | generate(model.eval(), batch, prompt)


if __name__ == "__main__":
    shapes = (1, 1, 512), (1, 1, 8192), (32, 1, 2048), (1, 512, 512), (1, 8192, 8192)
    with torch.inference_mode():
        results = {
            "transformers": transformers.__version__,
            "rows_of_4096": {rows: on_rows(rows) for rows in (1, 64, 1024, 8192, 65536)},
            "attention": [attention(*shape) for shape in shapes],
            "generate": list(generations()),
        }
    print(json.dumps(results))
