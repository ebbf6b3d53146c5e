"""llama.cpp's buffers against its logs on real cards. Models are rebuilt from shapes."""

import csv
import json
import re
import shlex
from collections import Counter
from pathlib import Path

import gguf
import pytest
from gguf_models import WINDOW, Model, buffers_of, delta_net, experts, write_model
from gguf_published import write_published
from harness import DATA, MIB

LOGS = DATA / "engines" / "llama_cpp.csv"
ROWS = list(csv.DictReader(LOGS.read_text().splitlines())) if LOGS.exists() else []

SPREAD = DATA / "deployments" / "llama_cpp_buffers.csv"
SPREAD_ROWS = list(csv.DictReader(SPREAD.read_text().splitlines())) if SPREAD.exists() else []
# The others are of a fork, with types of its own.
SPREAD_ROWS = [row for row in SPREAD_ROWS if row["runtime"] == "llama.cpp"]

GEMMA4_WINDOWS = [layer % 6 < 5 for layer in range(30)]
# What the logs leave out, by architecture and layers.
SETTINGS = {
    ("qwen35", 32): delta_net(32),
    ("qwen35", 64): delta_net(48),
    ("qwen35moe", 40): delta_net(32) | experts(8, 512),
    ("gpt-oss", 24): experts(4, 2880),
    ("gemma4", 30): experts(8, 704)
    | {
        f"{WINDOW}_pattern": GEMMA4_WINDOWS,
        "attention.head_count_kv": [8 if windowed else 2 for windowed in GEMMA4_WINDOWS],
        "attention.key_length_swa": 256,
        "attention.value_length_swa": 256,
    },
}


def model_of(row):
    names = "layer", "embd", "head", "head_kv", "ff", "vocab", "expert", "swa"
    layers, hidden, heads, kv_heads, width, vocabulary, count, window = (
        int(row[f"n_{name}"] or 0) for name in names
    )
    settings = SETTINGS.get((row["arch"], layers), {}) | ({WINDOW: window} if window else {})
    tied = row["arch"] == "gemma4" or "3.2 1B" in row["model"]
    shapes = layers, hidden, heads, kv_heads, int(row["head_dim"]), width, vocabulary
    return Model(row["arch"], *shapes, tied, count, settings)


def type_of(name, quant, m):
    """As llama-quantize chooses for these models. Other recipes get Q8_0 throughout."""
    layer = int(name.split(".")[1]) if name.startswith("blk.") else 0
    eighth = m.layers // 8
    favoured = layer < eighth or layer >= 7 * m.layers // 8 or (layer - eighth) % 3 == 2
    is_output, is_values = name == "output.weight", "attn_v" in name
    more_bits = is_output or (favoured and (is_values or "ffn_down" in name))
    if m.architecture == "gpt-oss":
        if "_exps" in name or quant == "F16":
            return "MXFP4" if "_exps" in name else "F16"
        # Rows of 2880 are no whole number of K blocks.
        return "Q5_K" if "attn_output" in name else "Q8_0" if more_bits else "Q5_1"
    if quant == "Q4_K - Medium" and not m.experts:
        return "Q6_K" if more_bits else "Q5_K" if is_values and m.layers == 80 else "Q4_K"
    if quant.startswith("IQ4_XS"):
        return "Q6_K" if is_output else "Q5_K" if is_values else "IQ4_XS"
    return "Q8_0"


def has_logged_types(path, row):
    logged = {kind.upper(): int(n) for kind, n in re.findall(r"(\w+):(\d+)", row["tensor_types"])}
    made = Counter(tensor.tensor_type.name for tensor in gguf.GGUFReader(path).tensors)
    return logged | {"F32": 0} == dict(made) | {"F32": 0}


def started(memprof, machine, flags):
    # As a Path, each word is kept whole.
    command = f"check --json --gpu {machine} -- llama-server -m m.gguf", *map(Path, flags)
    done = memprof(*command, status=None)
    assert done.stdout, done.stderr
    return json.loads(done.stdout)["runs"][0]


@pytest.mark.parametrize("row", ROWS, ids=[f"{i}-{row['arch']}" for i, row in enumerate(ROWS)])
def test_the_buffers_are_those_that_a_real_card_had(row, memprof):
    m = model_of(row)
    path = write_model(memprof.folder / "m.gguf", m, lambda name: type_of(name, row["quant"], m))
    flags = f"-c {row['n_ctx']} -ub {row['n_ubatch']} -ngl 999 -np {row['parallel'] or 1}"
    flags += " -kvu" if row["kv_unified"] == "true" else ""
    flags += " -fa off" if row["flash_attn"] == "off" else ""
    flags += " -ctk q8_0 -ctv q8_0" if row["type_k"] == "q8_0" else ""
    found = buffers_of(started(memprof, "h100", flags.split()))
    names = ["cuda0_kv", "cuda0_rs"]
    names += ["cuda0_model", "host_model"] if has_logged_types(path, row) else []
    logged = {name: float(row[f"{name}_mib"] or 0) for name in names}
    assert {name: found[name] for name in names} == pytest.approx(logged, rel=0.001)


@pytest.mark.parametrize("row", SPREAD_ROWS, ids=range(len(SPREAD_ROWS)))
def test_each_of_several_cards_holds_what_it_did(row, memprof):
    write_published(memprof.folder / "m.gguf", row["model"])
    flags = f"{row['flags']} -c {row['n_ctx']} -ub {row['n_ubatch']} -np 1"
    flags += f" -ctk {row['type_k']} -ctv {row['type_v']}"
    machine = row["gpus"].replace(" ", "").replace(";", "+")
    cards = started(memprof, machine, shlex.split(flags))["placement"]["cards"]
    for buffer, column in ("model", "model"), ("kv_cache", "kv"), ("recurrent_state", "rs"):
        logged = [float(size) for size in row[f"{column}_mib"].split(";") if size]
        found = [card["buffers"][buffer] / MIB for card in cards if buffer in card["buffers"]]
        assert found == pytest.approx(logged, rel=0.001), buffer
