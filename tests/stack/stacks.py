"""The large packages that run under `exec` here, each in an environment of its own."""

import os
import subprocess
import sys
from pathlib import Path

PINS = {
    "vllm-0.19": "vllm==0.19.0 transformers==4.57.6",
    "vllm-0.35": "vllm==0.35.0 transformers==5.25.1",
    "torch-2.8": "torch==2.8.0 numpy==2.4.6",
    "torch-2.16": "torch==2.16.0 torchvision==0.29.2 transformers==5.27.1 trl==1.20.0 "
    "accelerate==1.16.0 bitsandbytes==0.51.0 datasets==5.2.0 peft==0.22.0 liger-kernel==0.8.7 "
    "torchao==0.18.0",
    "llama.cpp": "llama.cpp=7880=cuda129*",
}


def programs_of(name):
    """Its bin folder, in the cache that ./dev names. It is installed on first use."""
    folder = Path(os.environ["MEMPROF_CACHE"]) / "stack" / name
    mark = folder / "installed"
    if not (mark.exists() and mark.read_text() == PINS[name]):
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
