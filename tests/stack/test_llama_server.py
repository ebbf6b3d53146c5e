"""The sizes that llama.cpp's library gives us, against real CUDA llama-servers on virtual cards."""

import json
from dataclasses import replace

import pytest
from gguf_models import MODELS, with_mtp, write_adapter, write_model
from gguf_published import PUBLISHED
from harness import MIB
from stacks import pinned_llama_server, programs_of

HYBRID = with_mtp(replace(PUBLISHED["qwen3.6-35b-a3b"], layers=8))
SOME = ["llama-3.2-1b", "qwen3-30b", "gemma-3-4b", "gpt-oss-20b", "deepseek-v2-lite", "phi-3-mini"]
SETTINGS = [
    "-c 8192",
    "-c 65536 -np 2 -ctk q8_0 -ctv q8_0 -ub 2048",
    "-c 8192 -fa off -ngl 3",
    "-c 16384 -ncmoe 2 -ub 1024 -nkvo",
]
CASES = [(name, "rtx3090", flags) for name in [*SOME, "hybrid"] for flags in SETTINGS]
CASES += [
    ("llama-3.2-1b", "rtx3090+rtx3090", "-c 8192 -ts 1,3"),
    ("qwen3-30b", "rtx3090+rtx3090", "-c 8192 -ot exps=CPU"),
    ("llama-3.2-1b", "rtx3090", "-c 8192 --lora a.gguf -ctk q5_1"),
    ("llama-3.2-1b", "rtx4060", ""),
]


def buffers(memprof, machine, server, flags, engine):
    asked = f"check --json --gpu {machine} --engine {engine} --"
    done = memprof(asked, server, f"-m m.gguf {flags}", status=None)
    assert done.stdout, done.stderr
    [run] = json.loads(done.stdout)["runs"]
    places = [card["buffers"] for card in run["placement"]["cards"]]
    places.append(run["memory"]["host_buffers"])
    return [{name: round(size / MIB, 2) for name, size in place.items()} for place in places]


def write(memprof, name):
    m = HYBRID if name == "hybrid" else MODELS[name]
    write_model(
        memprof.folder / "m.gguf", m, lambda _: "Q8_0" if m.hidden % 256 or m.experts else "Q4_K"
    )
    write_adapter(memprof.folder / "a.gguf", MODELS["llama-3.2-1b"], 16)


@pytest.mark.parametrize(("name", "machine", "flags"), CASES)
def test_the_pinned_release_logs_the_same_buffers(name, machine, flags, memprof):
    write(memprof, name)
    ours, real = (
        buffers(memprof, machine, pinned_llama_server(), flags, engine)
        for engine in ("builtin", "installed")
    )
    print(name, flags, ours, real, sep="\n")
    for our, their in zip(ours, real, strict=True):
        for buffer in ("model", "kv_cache", "recurrent_state", "rotation", "compute"):
            assert our.get(buffer, 0) == pytest.approx(their.get(buffer, 0), rel=0.001, abs=0.02)


@pytest.mark.parametrize("name", SOME)
def test_an_older_build_differs_only_in_its_compute_buffer(name, memprof):
    write(memprof, name)
    server = programs_of("llama.cpp") / "llama-server"
    ours, real = (
        buffers(memprof, "t4", server, "-c 8192", engine)[0] for engine in ("builtin", "installed")
    )
    print(name, ours, real, sep="\n")
    for buffer in ("model", "kv_cache"):
        assert ours[buffer] == pytest.approx(real[buffer], rel=0.001)
    # It keeps logits for each token of a ubatch.
    logits = 512 * MODELS[name].vocabulary * 4 / MIB
    assert real["compute"] > logits


def test_an_installed_server_that_runs_out_of_memory_does_not_fit(memprof):
    write(memprof, "llama-3.2-1b")
    server = programs_of("llama.cpp") / "llama-server"
    asked = "check --gpu t4 --gpu-memory 1G --engine installed --", server, "-m m.gguf -ngl 99"
    assert "ran out of memory" in memprof(*asked, status=1).stdout
