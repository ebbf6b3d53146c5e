"""The large packages that run under `exec` here, each in an environment of its own."""

import fcntl
import importlib
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from harness import VIRTUAL_GPU

PIN = Path(__file__).parents[2] / "cmake" / "requirements" / "llama_cpp.txt"
PINS = {
    "vllm-0.19": "vllm==0.19.0 transformers==4.57.6",
    "vllm-0.35": "vllm==0.35.0 transformers==5.25.1",
    "vllm-0.36": "vllm==0.36.0 transformers==5.27.1",
    "sglang-0.5": "--pre sglang==0.5.23",
    "torch-2.8": "torch==2.8.0 numpy==2.4.6",
    "torch-2.16": "torch==2.16.0 torchvision==0.29.2 transformers==5.27.1 trl==1.20.0 "
    "accelerate==1.16.0 bitsandbytes==0.51.0 datasets==5.2.0 peft==0.22.0 liger-kernel==0.8.7 "
    "torchao==0.18.0 deepspeed==0.20.4 diffusers==0.44.0",
    "cuda-libraries": "onnx==1.24.0 onnxruntime-gpu[cuda,cudnn]==1.32.0 cupy-cuda13x[ctk]==14.2.0",
    "llama.cpp": "llama.cpp=7880=cuda129*",
}


def programs_of(name):
    """Its bin folder, in the cache that ./dev names. It is installed on first use."""
    folder = Path(os.environ["MEMPROF_CACHE"]) / "stack" / name
    mark = folder / "installed"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with (folder.parent / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if mark.exists() and mark.read_text() == PINS[name]:
            return folder / "bin"
        if name == "llama.cpp":
            create = ["micromamba", "create", "-qyp", folder, "--override-channels", "-c"]
            environment = os.environ | {"CONDA_OVERRIDE_CUDA": "13.0"}
            subprocess.check_call([*create, "conda-forge", PINS[name]], env=environment)
        else:
            subprocess.check_call([sys.executable, "-m", "venv", "--without-pip", folder])
            pip = [sys.executable, "-m", "pip", "--python", folder / "bin" / "python"]
            pip += ["install", "-q", "--no-cache-dir", "--no-compile"]
            subprocess.check_call([*pip, *PINS[name].split()])
        mark.write_text(PINS[name])
    return folder / "bin"


def pinned_llama_server():
    """A CUDA build of the llama.cpp that memprof links. Its kernels are only parsed, since none
    runs on a virtual card; that takes 20 CPU-minutes, in place of hours."""
    cache = Path(os.environ["MEMPROF_CACHE"])
    version = re.search(r"# llama.cpp (\S+)", PIN.read_text())[1]
    folder = cache / "stack" / f"llama.cpp-{version}"
    server = folder / "bin" / "llama-server"
    if server.exists():
        return server
    # CMake wants a toolkit's layout, with names that the wheels leave out.
    toolkit = folder / "cuda"
    parts = Path(importlib.import_module("nvidia.cu13").__path__[0])
    shutil.rmtree(toolkit, ignore_errors=True)
    shutil.copytree(parts, toolkit, copy_function=os.symlink)
    for name in ("cudart", "cublas", "cublasLt"):
        (toolkit / "lib" / f"lib{name}.so").symlink_to(f"lib{name}.so.13")
    (toolkit / "lib" / "libcuda.so").symlink_to(VIRTUAL_GPU / "libcuda.so.1")
    (toolkit / "lib64").symlink_to("lib")
    shutil.rmtree(toolkit / "bin")
    shutil.copytree(parts / "bin", toolkit / "bin")
    options = [f"-DCMAKE_CUDA_COMPILER={toolkit}/bin/nvcc", f"-DCUDAToolkit_ROOT={toolkit}"]
    options += [
        "-DGGML_CUDA=ON",
        "-DCMAKE_CUDA_ARCHITECTURES=86-virtual",
        "-DCMAKE_BUILD_TYPE=None",
    ]
    # The virtual GPU has the driver's functions.
    options.append("-DCMAKE_EXE_LINKER_FLAGS=-Wl,--allow-shlib-undefined")
    off = "GGML_CUDA_NCCL GGML_NATIVE GGML_CCACHE LLAMA_OPENSSL LLAMA_USE_PREBUILT_UI"
    options += [f"-D{name}=OFF" for name in off.split()]
    source = cache / f"llama.cpp-{version}" / "source"
    subprocess.check_call(["cmake", "-GNinja", "-S", source, "-B", folder, *options])
    # Not at first, when CMake tries the compiler out.
    subprocess.check_call(["cmake", folder, "-DCMAKE_CUDA_FLAGS=-fdevice-syntax-only"])
    subprocess.check_call(["cmake", "--build", folder, "--target", "llama-server"])
    return server
