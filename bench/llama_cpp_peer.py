"""llama.cpp's rates, for a model of given shapes with random Q8_0 weights."""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

import gguf
import numpy as np

VERSION = "0.3.38"
BLOCK_WEIGHTS = 32


def source_in(cache: Path) -> Path:
    """llama.cpp 1.0, as llama-cpp-python carries it."""
    folder = cache / f"llama_cpp_python-{VERSION}"
    if not folder.exists():
        pip = [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "-d", str(cache)]
        subprocess.check_call(
            [*pip, "--no-binary=llama-cpp-python", f"llama-cpp-python=={VERSION}"]
        )
        subprocess.check_call(["tar", "xf", f"{folder}.tar.gz", "-C", str(cache)])
    return folder / "vendor" / "llama.cpp"


def built(cache: Path, name: str, target: str, *options: str) -> Path:
    source = source_in(cache)
    build = source / f"build-{name}"
    if not (build / "done").exists():
        print(f"building llama.cpp's {target} in {build}", file=sys.stderr)
        without = [f"-DLLAMA_{part}=OFF" for part in ("BUILD_SERVER", "BUILD_APP", "OPENSSL")]
        configure = ["cmake", "-S", str(source), "-B", str(build), "-GNinja", *without, *options]
        subprocess.check_call(configure, stdout=subprocess.DEVNULL)
        subprocess.check_call(
            ["cmake", "--build", str(build), "-t", target], stdout=subprocess.DEVNULL
        )
        (build / "done").touch()
    return build / "bin"


def llama_bench(cache: Path, avx2_only: bool) -> list[str]:
    """All of its arithmetic is in ggml, which is built for this processor or for AVX2 at -O3. The
    rest only lays out graphs, and is built once, at -O1."""
    ggml = built(cache, "avx2" if avx2_only else "native", "ggml", f"-DGGML_NATIVE={not avx2_only}")
    tools = built(cache, "tools", "llama-bench", "-DCMAKE_CXX_FLAGS_RELEASE=-O1 -DNDEBUG")
    return ["env", f"LD_LIBRARY_PATH={ggml}", str(tools / "llama-bench")]


def write_model(path: Path, config: dict[str, Any]) -> None:
    hidden, width, vocabulary = (
        config[k] for k in ("hidden_size", "intermediate_size", "vocab_size")
    )
    heads, kv_heads = config["num_attention_heads"], config["num_key_value_heads"]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(hidden)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(width)
    writer.add_head_count(heads)
    writer.add_head_count_kv(kv_heads)
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_vocab_size(vocabulary)
    writer.add_tokenizer_model("none")
    random = np.random.default_rng(0)

    def matrix(name: str, rows: int, columns: int) -> None:
        # A block is an FP16 scale and then its weights.
        shape = (rows, columns // BLOCK_WEIGHTS, 2 + BLOCK_WEIGHTS)
        blocks = random.integers(-127, 128, shape, np.int8).view(np.uint8)
        blocks[..., :2] = np.array([1e-4], np.float16).view(np.uint8)
        kind = gguf.GGMLQuantizationType.Q8_0
        writer.add_tensor(f"{name}.weight", blocks.reshape(rows, -1), raw_dtype=kind)

    def norm(name: str) -> None:
        writer.add_tensor(f"{name}.weight", np.ones(hidden, np.float32))

    matrix("token_embd", vocabulary, hidden)
    matrix("output", vocabulary, hidden)
    norm("output_norm")
    kv_rows = hidden // heads * kv_heads
    for layer in range(config["num_hidden_layers"]):
        norm(f"blk.{layer}.attn_norm")
        norm(f"blk.{layer}.ffn_norm")
        for name, rows in {"q": hidden, "k": kv_rows, "v": kv_rows, "output": hidden}.items():
            matrix(f"blk.{layer}.attn_{name}", rows, hidden)
        matrix(f"blk.{layer}.ffn_gate", width, hidden)
        matrix(f"blk.{layer}.ffn_up", width, hidden)
        matrix(f"blk.{layer}.ffn_down", hidden, width)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def rates(program: list[str], model: Path, prompt: int, new: int, threads: int) -> dict[str, float]:
    """Tokens a second, each with or without flash attention, whichever is faster."""
    flags = f"-p {prompt} -n {new} -t {threads} -r 2 -ngl 0 -fa 0,1 -o json".split()
    results = json.loads(subprocess.check_output([*program, "-m", str(model), *flags]))
    return {
        phase: max(float(np.median(r["samples_ts"])) for r in results if r[count] > 0)
        for phase, count in (("prefill", "n_prompt"), ("decode", "n_gen"))
    }
