"""memprof-lite beside the newest PyTorch, and beside vLLM."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from harness import GIB, MIB, ROOT, check_profile
from stacks import programs_of

LAYER = "import torch; layer = torch.nn.Linear(1024, 1024, bias=False).cuda(); layer(layer.weight)"
VLLM = """
from vllm import LLM
LLM(".", load_format="dummy", skip_tokenizer_init=True, enforce_eager=True, max_num_seqs=8)
"""
# 2 x 1,024 x 512 for the embeddings, 2 x 7 x 512 x 512 for the layers, and 5 x 512 for the norms.
TINY_LLAMA = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "dtype": "float16",
    "vocab_size": 1024,
    "hidden_size": 512,
    "intermediate_size": 512,
    "num_hidden_layers": 2,
    "num_attention_heads": 8,
    "max_position_embeddings": 512,
}


@pytest.fixture(scope="module")
def wheel():
    subprocess.check_call([ROOT / "dev", "package", "lite"])
    return next((ROOT / "dist").glob("memprof_lite-*.whl"))


def install_beside(stack, wheel, folder):
    """In an environment that has all of the stack's packages, which other tests share."""
    subprocess.check_call([sys.executable, "-m", "venv", "--without-pip", folder])
    theirs = next(programs_of(stack).parent.glob("lib/python3*/site-packages"))
    own = next(folder.glob("lib/python3*/site-packages"))
    (own / "stack.pth").write_text(f"import site; site.addsitedir({str(theirs)!r})\n")
    pip = [sys.executable, "-m", "pip", "--python", folder / "bin" / "python"]

    def listed():
        return set(subprocess.check_output([*pip, "list", "--format=freeze"], text=True).split())

    before = listed()
    assert any(package.startswith("torch==") for package in before)
    subprocess.check_call([*pip, "install", wheel])
    assert [package.split("==")[0].replace("_", "-") for package in before ^ listed()] == [
        "memprof-lite"
    ]


def memory_under_exec(folder, code, **variables):
    path = f"{folder}/env/bin:{os.environ['PATH']}"
    subprocess.check_call(
        ["memprof", "exec", "--gpu", "a100-80gb", "--", "python", "-c", code],
        cwd=folder,
        env=os.environ | variables | {"PATH": path},
    )
    [run] = check_profile(json.loads(Path(folder, "profile.json").read_text()))["runs"]
    assert run["status"] == "ok"
    return run["memory"]


def test_beside_the_newest_torch(wheel, tmp_path):
    install_beside("torch-2.16", wheel, tmp_path / "env")
    assert memory_under_exec(tmp_path, LAYER)["weights_bytes"] == 4 * MIB


@pytest.mark.parametrize("stack", ["vllm-0.19", "vllm-0.36"])
def test_beside_vllm(stack, wheel, tmp_path):
    install_beside(stack, wheel, tmp_path / "env")
    (tmp_path / "config.json").write_text(json.dumps(TINY_LLAMA))
    quiet = {"VLLM_NO_USAGE_STATS": "1", "VLLM_HOST_IP": "127.0.0.1", "HF_HUB_OFFLINE": "1"}
    memory = memory_under_exec(tmp_path, VLLM, **quiet)
    assert memory["weights_bytes"] == pytest.approx(2 * 512 * (2048 + 14 * 512 + 5), rel=0.02)
    assert memory["kv_cache_bytes"] > 60 * GIB
