"""The engines' own parsers examine our tables of flags."""

import json
import re
import subprocess
from pathlib import Path

import pytest
from harness import BUILD, ROOT, above_virtual_gpu
from stacks import programs_of

TYPED = [
    "vllm serve m --max_model_len=32k -tp 2 --dtype half",
    "vllm serve --dtype float --max-model 25.6k -tp=4 --tensor-parallel 2 --model m",
    "vllm serve m --max-model-len -1 --gpu-memory-utilization .85 -qawq  -O2",
    "vllm serve m --enforce-eager --no-enforce-eager --max-model-len 1M",
    "vllm serve m --served-model-name a b --max-num-batched-tokens 8K ",
    "vllm serve m --kv-cache-dtype fp8_e4m3",
]
MISTYPED = [
    "vllm serve m --max-model-len 1.5K",
    "vllm serve m --max-num-seqs 1k",
    "vllm serve m --max-num 4",
    "vllm serve m --dtype fp16",
    "vllm serve m --enforce-eager true",
    "vllm serve m --enforce-eager=true",
    "vllm serve m --swap-space 4",
]
DTYPES = {"half": "fp16", "float16": "fp16", "bfloat16": "bf16", "float": "fp32", "float32": "fp32"}


def our_readings(runtime, lines, count):
    command = [BUILD / "tests" / "random_commands", runtime, str(count)]
    printed = subprocess.check_output(
        command, input="".join(f"{line}\n" for line in lines), text=True
    )
    return [json.loads(line) for line in printed.splitlines()]


def table_of(folder):
    """Each spelling, with the rest of its row."""
    table = json.loads((ROOT / "models" / "runtimes" / folder / "flags.json").read_text())
    rows = (
        [row["flag"] for row in table["modelled"]]
        + table["harmless"]
        + table["secret"]
        + table["refused"]
    )
    return {name.lstrip("!"): row.split()[1:] for row in rows for name in row.split()[0].split(",")}


def in_our_words(theirs):
    def text(value):
        return None if value is None else str(value).lower()

    length = theirs["max_model_len"]
    return {
        "model": theirs["model_tag"],
        "revision": theirs["revision"],
        "tp": theirs["tensor_parallel_size"],
        "max_num_seqs": theirs["max_num_seqs"],
        "prefill_chunk": theirs["max_num_batched_tokens"],
        "kv_dtype": theirs["kv_cache_dtype"].partition("_")[0],
        "enforce_eager": theirs["enforce_eager"],
        "dtype": DTYPES.get(theirs["dtype"]),
        "quantization": theirs["quantization"],
        "max-model-len": {None: "model", -1: "auto"}.get(length, str(length)),
        "block-size": text(theirs["block_size"]),
        "enable-prefix-caching": text(theirs["enable_prefix_caching"]),
        "language-model-only": text(theirs["language_model_only"]),
    }


@pytest.mark.parametrize("version", ["0.19", "0.36"])
def test_vllm_reads_each_line_as_we_do_and_has_no_flag_that_we_lack(version, tmp_path):
    ours = our_readings(f"vllm@{version}", TYPED + MISTYPED, 300)
    program = [
        programs_of(f"vllm-{version}") / "python",
        Path(__file__).with_name("vllm_parser.py"),
    ]
    lines = "".join(f"{entry['line']}\n" for entry in ours)
    subprocess.run([*program, tmp_path / "answer.json"], input=lines, text=True, check=True)
    answer = json.loads((tmp_path / "answer.json").read_text())

    table = table_of("vllm")
    for names, count in answer["flags"]:
        for name in names:
            values = [part for part in table[name] if "X" in part and part[0] in "X["]
            assert values == {0: [], None: ["X"], "?": ["[X]"], "+": ["X..."]}[count], name
    for entry, theirs in zip(ours, answer["read"], strict=True):
        assert (theirs is None) == bool(entry["problems"]) == (entry["line"] in MISTYPED), entry
        if theirs is None:
            continue
        read = (
            {"enforce_eager": False, "language-model-only": "false"}
            | entry
            | {"dtype": None}
            | entry["settings"]
        )
        expected = in_our_words(theirs)
        assert {key: read.get(key) for key in expected} == expected
        if "gpu_memory_utilization" in read:
            assert read["gpu_memory_utilization"] == theirs["gpu_memory_utilization"]


def test_llama_server_has_no_flag_or_variable_that_we_lack():
    command = [programs_of("llama.cpp") / "llama-server", "--help"]
    text = subprocess.check_output(command, text=True, env=above_virtual_gpu())
    flags = re.findall(r"^((?:--?[a-zA-Z][\w.-]*,? *)+)", text, re.MULTILINE)
    names = {
        *" ".join(flags).replace(",", " ").split(),
        *(f"${name}" for name in re.findall(r"\(env: (\w+)", text)),
    }
    start_nothing = (
        "-h --help --usage --version --license -cl --cache-list --completion-bash --list-devices"
    )
    assert names - table_of("llama_cpp").keys() == set(start_nothing.split())
