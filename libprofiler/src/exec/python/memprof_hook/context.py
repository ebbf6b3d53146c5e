"""What this process holds on a card outside PyTorch's allocator."""

import ctypes
import functools
import os

import torch

_NOTICEABLE_BYTES = 256 << 20
_MOST_PROCESSES = 1024


class _ProcessInfo(ctypes.Structure):
    """NVML's nvmlProcessInfo_t. Its size of all ones, for "not available", reads as -1."""

    _fields_ = (
        ("pid", ctypes.c_uint),
        ("bytes", ctypes.c_longlong),
        ("instances", ctypes.c_uint * 2),
    )


@functools.cache
def _open_card(device: int) -> tuple[ctypes.CDLL, ctypes.c_void_p] | None:
    nvml, card = ctypes.CDLL("libnvidia-ml.so.1"), ctypes.c_void_p()
    uuid = f"GPU-{torch.cuda.get_device_properties(device).uuid}".encode()
    failed = nvml.nvmlInit_v2() or nvml.nvmlDeviceGetHandleByUUID(uuid, ctypes.byref(card))
    return None if failed else (nvml, card)


def _processes(device: int) -> list[_ProcessInfo]:
    """Empty where NVML is absent or does not list them."""
    found, count = (_ProcessInfo * _MOST_PROCESSES)(), ctypes.c_uint(_MOST_PROCESSES)
    try:
        if (opened := _open_card(device)) is None:
            return []
        nvml, card = opened
        failed = nvml.nvmlDeviceGetComputeRunningProcesses_v3(card, ctypes.byref(count), found)
    except (OSError, AttributeError):
        return []
    return [] if failed else found[: count.value]


def measure_context(device: int, is_virtual: bool) -> tuple[int, list[str]]:
    """Its bytes, and any warnings about other processes."""
    free, capacity = torch.cuda.mem_get_info(device)
    used, reserved = capacity - free, torch.cuda.memory_reserved(device)
    processes = _processes(device)
    # In a container NVML may give the host's pids. A lone process can then only be this one.
    own = next((p.bytes for p in processes if p.pid == os.getpid() or len(processes) == 1), 0)
    warnings = []
    if own <= 0:
        own = used
        if len(processes) > 1 or not is_virtual:
            warnings.append(
                "NVML has no figure for this process, so its CUDA context includes whatever "
                "other processes hold on this card."
            )
    elif used - own > _NOTICEABLE_BYTES:
        warnings.append(
            f"Other processes hold {(used - own) / (1 << 30):.2f} GiB of this card. The headroom "
            "is that of an empty card."
        )
    return max(0, own - reserved), warnings
