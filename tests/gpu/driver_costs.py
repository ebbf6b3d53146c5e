"""Measures what the driver holds on an idle card, and cuDNN's workspaces. It prints JSON.

usage: driver_costs.py NAME, each in a new process
"""

import ctypes
import json
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

MIB = 1 << 20
# cudaMemPoolAttrReleaseThreshold
RELEASE_THRESHOLD = 4


def outside() -> int:
    torch.cuda.synchronize()
    free, total = torch.cuda.mem_get_info()
    return int(total - free - torch.cuda.memory_reserved())


def growth(steps: dict[str, Callable[[], object]]) -> dict[str, int]:
    added = {"context": outside()}
    for name, step in steps.items():
        step()
        added[name] = outside() - sum(added.values())
    return added


def ones(*shape: int, dtype: Any = torch.bfloat16) -> Any:
    return torch.ones(shape, device="cuda", dtype=dtype)


def new_handle(library: str, create: str) -> None:
    getattr(ctypes.CDLL(library), create)(ctypes.byref(ctypes.c_void_p()))


def libraries() -> dict[str, int]:
    def attend(backend: Any) -> None:
        with torch.nn.attention.sdpa_kernel(backend):
            functional.scaled_dot_product_attention(*[ones(1, 8, 256, 128)] * 3)

    def communicate() -> None:
        torch.distributed.init_process_group(
            "nccl", store=torch.distributed.HashStore(), rank=0, world_size=1
        )
        torch.distributed.all_reduce(ones(8))

    backends = torch.nn.attention.SDPBackend
    return growth(
        {
            "allocation": lambda: torch.empty(8, device="cuda"),
            "first kernel": lambda: ones(8),
            "elementwise": lambda: (ones(8) * 2 + ones(8)).float().rsqrt().exp().cos(),
            "random": lambda: ones(8).normal_().uniform_().exponential_(),
            "streams": lambda: [torch.cuda.Stream(priority=p) for p in (0, -1)],
            "cublas handle": torch.cuda.current_blas_handle,
            "product": lambda: ones(512, 4096) @ ones(4096, 4096),
            "biased product": lambda: functional.linear(ones(9, 512), ones(512, 512), ones(512)),
            "more products": lambda: [ones(1 << n, 4096) @ ones(14336, 4096).T for n in range(14)],
            "unaligned product": lambda: ones(1024, 4096) @ ones(49159, 4096).T,
            "fp32 product": lambda: ones(512, 512).float() @ ones(512, 512).float(),
            "second cublas handle": lambda: new_handle("libcublas.so.13", "cublasCreate_v2"),
            "cublaslt handle": lambda: new_handle("libcublasLt.so.13", "cublasLtCreate"),
            "reductions": lambda: ones(64, 128256).float().softmax(-1).cumsum(-1).argmax(-1),
            "sort": lambda: ones(64, 128256).float().sort(),
            "sort of 49k": lambda: ones(1024, 49159).float().sort(),
            "top-k": lambda: ones(64, 128256).float().topk(50),
            "indexing": lambda: ones(64, 64)[ones(4, dtype=torch.long)],
            "flash attention": lambda: attend(backends.FLASH_ATTENTION),
            "efficient attention": lambda: attend(backends.EFFICIENT_ATTENTION),
            "cudnn handle": lambda: new_handle("libcudnn.so.9", "cudnnCreate"),
            "convolution": lambda: torch.conv2d(ones(8, 64, 56, 56), ones(64, 64, 3, 3)),
            "cudnn attention": lambda: attend(backends.CUDNN_ATTENTION),
            "backward": lambda: (ones(64, 64).requires_grad_() @ ones(64, 64)).sum().backward(),
            "triton": lambda: torch.compile(lambda x: x.sin() + 1)(ones(8)),
            "communicator of one": communicate,
        }
    )


def graphs() -> list[dict[str, Any]]:
    x, square = ones(64, 1024), ones(1024, 1024)
    heads = x.view(1, 8, 64, 128)
    kernels: dict[str, Callable[[], object]] = {
        "add": lambda: x.add_(1),
        "product": lambda: x @ square,
        "flash": lambda: torch.ops.aten._scaled_dot_product_flash_attention(heads, heads, heads),
        "copy": lambda: square[:64].copy_(x),
    }
    stream, pool, kept, rows = torch.cuda.Stream(), torch.cuda.graph_pool_handle(), [], []
    with torch.cuda.stream(stream):
        for name, kernel in kernels.items():
            kernel()
            for count, nodes in (
                (1, 1),
                (2000, 1),
                (1000, 4),
                (1000, 10),
                (300, 40),
                (50, 400),
                (5, 4000),
            ):
                before = outside()
                for _ in range(count):
                    kept.append(torch.cuda.CUDAGraph())
                    kept[-1].capture_begin(pool)
                    for _ in range(nodes):
                        kernel()
                    kept[-1].capture_end()
                made = outside() - before
                for graph in kept[-count:]:
                    graph.replay()
                row = {"kernel": name, "graphs": count, "nodes": nodes, "bytes": made}
                rows.append(row | {"bytes_once_launched": outside() - before})
    before = outside()
    kept.clear()
    return [*rows, {"bytes_once_destroyed": outside() - before}]


def cuda(name: str, *arguments: object) -> None:
    """Calls the runtime itself, past PyTorch's allocator."""
    if status := getattr(ctypes.CDLL("libcudart.so.13"), name)(*arguments):
        raise RuntimeError(f"{name} returned {status}")


def allocate(name: str, size: int, *stream: object) -> ctypes.c_void_p:
    address = ctypes.c_void_p()
    cuda(name, ctypes.byref(address), ctypes.c_size_t(size), *stream)
    return address


def buffers() -> list[dict[str, int]]:
    """How the driver packs plain cudaMallocs of one size."""
    rows = []
    sizes = 1, 512, 513, 1024, 5000, 100_000, 600_000, MIB, MIB + 1, 2 * MIB + 4096, 5 * MIB
    for size in sizes:
        count, before = (10_000 if size < 10_000 else 200), outside()
        held = [allocate("cudaMalloc", size) for _ in range(count)]
        row = {"size": size, "count": count, "bytes": outside() - before}
        row["first_stride"] = (held[1].value or 0) - (held[0].value or 0)
        for address in held:
            cuda("cudaFree", address)
        rows.append(row | {"bytes_once_freed": outside() - before})
    return rows


def pools() -> list[dict[str, int]]:
    """What the default pool of cudaMallocAsync holds, before and after a synchronisation."""
    pool, rows, start = ctypes.c_void_p(), [], outside()
    cuda("cudaDeviceGetDefaultMemPool", ctypes.byref(pool), 0)
    for threshold in (0, 64 * MIB, 1 << 40):
        limit = ctypes.c_uint64(threshold)
        cuda("cudaMemPoolSetAttribute", pool, RELEASE_THRESHOLD, ctypes.byref(limit))
        for size, count in ((1024, 1), (1024, 10_000), (33 * MIB, 1), (33 * MIB, 10)):
            held = [allocate("cudaMallocAsync", size, None) for _ in range(count)]
            row = {"threshold": threshold, "size": size, "count": count, "bytes": outside() - start}
            for address in held:
                cuda("cudaFreeAsync", address, None)
            rows.append(row | {"bytes_once_freed": outside() - start})
            cuda("cudaMemPoolTrimTo", pool, ctypes.c_size_t(0))
    return rows


def convolutions() -> list[dict[str, Any]]:
    def workspace(call: Callable[..., object], *arguments: object) -> int:
        torch.cuda.reset_peak_memory_stats()
        kept = call(*arguments)
        stats = torch.cuda.memory_stats()
        del kept
        return int(stats["requested_bytes.all.peak"] - stats["requested_bytes.all.current"])

    # Batch, channels in and out, height, width, filter, stride, groups.
    shapes = [
        (64, 3, 64, 224, 224, 7, 2, 1), (64, 64, 64, 56, 56, 3, 1, 1),
        (64, 64, 256, 56, 56, 1, 1, 1), (64, 256, 512, 56, 56, 1, 2, 1),
        (64, 256, 256, 28, 28, 3, 2, 1), (64, 512, 512, 7, 7, 3, 1, 1),
        (1, 256, 256, 14, 14, 3, 1, 1), (32, 3, 768, 224, 224, 16, 16, 1),
        (8, 80, 768, 1, 3000, 3, 1, 1), (8, 768, 768, 1, 3000, 3, 2, 1),
        (2, 320, 320, 64, 64, 3, 1, 1), (1, 128, 128, 512, 512, 3, 1, 1),
        (32, 96, 96, 56, 56, 7, 1, 96), (32, 256, 256, 56, 56, 3, 1, 32),
    ]  # fmt: skip
    rows = []
    for batch, channels, filters, height, width, size, stride, groups in shapes:
        for dtype in (torch.float32, torch.float16):
            for layout in (torch.contiguous_format, torch.channels_last):
                tall = min(size, height)
                x = ones(batch, channels, height, width, dtype=dtype).to(memory_format=layout)
                w = ones(filters, channels // groups, tall, size, dtype=dtype)
                w = w.to(memory_format=layout)
                steps = (stride,) * 2, ((tall - 1) // 2, (size - 1) // 2), (1, 1)
                y = torch.conv2d(x, w, None, *steps, groups)
                row = {"input": x.shape, "filter": w.shape, "output": y.shape}
                row |= {"bits": 8 * x.element_size(), "nhwc": layout is torch.channels_last}
                row["forward"] = workspace(torch.conv2d, x, w, None, *steps, groups)
                for name, wanted in (("data", (True, False)), ("weights", (False, True))):
                    arguments = y, x, w, None, *steps, False, (0, 0), groups, (*wanted, False)
                    row[name] = workspace(torch.ops.aten.convolution_backward, *arguments)
                scale = ones(filters, dtype=torch.float32)
                norm = y, scale, scale, None, None, True, 0.1, 1e-5
                row["norm"] = workspace(torch.cudnn_batch_norm, *norm)
                row["norm_reserve"] = torch.cudnn_batch_norm(*norm)[3].nbytes
                rows.append(row)
    return rows


def attributes() -> dict[int, int]:
    driver, value = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
    driver.cuInit(0)
    ask = driver.cuDeviceGetAttribute
    return {n: value.value for n in range(1, 200) if ask(ctypes.byref(value), n, 0) == 0}


MEASURES = {f.__name__: f for f in (libraries, graphs, buffers, pools, convolutions, attributes)}

if __name__ == "__main__":
    print(json.dumps(MEASURES[sys.argv[1]]()))
