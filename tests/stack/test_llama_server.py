"""The sizes that llama.cpp's library gives us, against real CUDA llama-servers on virtual cards."""

import json
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from gguf_models import MODELS, with_mtp, write_adapter, write_model, write_projector
from gguf_published import PUBLISHED
from harness import MIB, free_port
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
    pytest.param(
        "llama-3.2-1b",
        "rtx3090+rtx3090",
        "-c 8192 -ts 1,3",
        marks=pytest.mark.xfail(
            strict=True, reason="124.5 MiB for 108.5, as in the server's own rehearsal for --fit"
        ),
    ),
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
    kind = "Q8_0" if m.hidden % 256 or m.experts else "Q4_K"
    write_model(memprof.folder / "m.gguf", m, lambda _: kind, has_tokenizer=True)
    write_adapter(memprof.folder / "a.gguf", MODELS["llama-3.2-1b"], 16)
    write_projector(memprof.folder / "p.gguf", m)


@pytest.mark.parametrize(("name", "machine", "flags"), CASES)
def test_the_pinned_release_logs_the_same_buffers(name, machine, flags, memprof):
    write(memprof, name)
    ours, real = (
        buffers(memprof, machine, pinned_llama_server(), flags, engine)
        for engine in ("builtin", "installed")
    )
    print(name, flags, ours, real, sep="\n")
    for our, their in zip(ours, real, strict=True):
        # A rotation that no graph uses stays with our cache.
        for place in our, their:
            place["kv_cache"] = place.get("kv_cache", 0) + place.get("rotation", 0)
        for buffer in ("model", "kv_cache", "recurrent_state", "compute"):
            assert our.get(buffer, 0) == pytest.approx(their.get(buffer, 0), rel=0.001, abs=0.02)


SERVE_A_PROMPT = """
import json, subprocess, sys, time, urllib.request
server = subprocess.Popen([*sys.argv[2:], "--port", sys.argv[1]])
asked = json.dumps({"prompt": [300] * 8000, "n_predict": 4}).encode()
while server.poll() is None:
    try:
        urllib.request.urlopen(f"http://127.0.0.1:{sys.argv[1]}/completion", asked).read()
        server.terminate()
        sys.exit(server.wait())
    except OSError:
        time.sleep(0.2)
sys.exit(1)
"""


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        *((name, "-ub 2048") for name in [*SOME, "hybrid"]),
        ("llama-3.2-1b", "-ctk q8_0 -ctv q8_0"),
        ("llama-3.2-1b", "-fa off"),
        ("llama-3.2-1b", "-md m.gguf --spec-type draft-simple"),
        ("qwen3-30b", "-cmoe -ub 2048"),
        ("gemma-3-4b", "--mmproj p.gguf"),
        ("hybrid", "--spec-type draft-mtp"),
    ],
)
def test_the_pinned_release_takes_as_much_once_it_has_served_a_prompt(name, flags, memprof):
    """That includes its pool of scratch memory, which no log shows."""
    write(memprof, name)
    server = pinned_llama_server(), f"-m m.gguf -c 8192 {flags}"
    [ours] = json.loads(memprof("check --json --gpu rtx3090 --", *server).stdout)["runs"]
    script = memprof.folder / "serve.py"
    script.write_text(SERVE_A_PROMPT)
    memprof("exec --gpu rtx3090 --", Path(sys.executable), script, str(free_port()), *server)
    [real] = memprof.saved()["runs"]
    peaks = [run["memory"]["peak_bytes"] / MIB for run in (ours, real)]
    print("peaks", name, flags, peaks, ours["memory"]["at_peak"]["workspace"] / MIB)
    # A third of what makes a verdict too close to call.
    assert peaks[0] == pytest.approx(peaks[1], abs=48)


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
