"""The processor time of large programs under `exec`."""

import json
import os
import socket
import subprocess
import tempfile
from pathlib import Path

TESTS = Path(__file__).resolve().parents[1] / "tests"
PROGRAMS = TESTS / "e2e" / "programs"
SMALL_LLAMA = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "hidden_size": 1024,
    "intermediate_size": 4096,
    "num_attention_heads": 8,
    "num_hidden_layers": 4,
}


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def commands(torch: Path, vllm: Path) -> dict[str, str]:
    """The arguments of `exec`, given the bin folders of both stacks."""
    port = free_port()
    ranks = f"-m torch.distributed.run --nproc-per-node 2 --master-port {port}"
    return {
        "TRL": f"-- {torch}/python {TESTS}/stack/workloads.py sft",
        "torch.compile": f"-- {torch}/python {PROGRAMS}/stack.py compiled",
        "FSDP": f"--gpu-count 2 -- {torch}/python {ranks} {PROGRAMS}/ranks.py sharded",
        "vLLM": f"--until-healthy http://127.0.0.1:{port}/health -- {vllm}/vllm serve . "
        f"--load-format dummy --skip-tokenizer-init --host 127.0.0.1 --port {port}",
    }


def processor_seconds(memprof: Path, arguments: str, flags: list[str]) -> float:
    """Of memprof and every process under it."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(SMALL_LLAMA))
        settings = {"TMPDIR": folder, "HF_HUB_OFFLINE": "1", "VLLM_NO_USAGE_STATS": "1"}
        settings |= {"VLLM_HOST_IP": "127.0.0.1", "USE_HUB_KERNELS": "0"}
        # Compiling every import again would hide the cost.
        settings |= {"PYTHONDONTWRITEBYTECODE": ""}
        before = os.times()
        subprocess.run(
            [str(memprof), "exec", "--gpu", "l40s", *flags, *arguments.split()],
            cwd=folder,
            env=os.environ | settings,
            capture_output=True,
            check=True,
        )
        return sum(os.times()[2:4]) - sum(before[2:4])
