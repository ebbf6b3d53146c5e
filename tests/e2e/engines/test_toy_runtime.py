"""A runtime of one folder, tests/support/toy, and one line of CMake gets every question."""

import json
import subprocess

from harness import BUILD

# Llama-3.1-8B in 16 bits.
WEIGHTS = 2 * 8_029_995_008
TOKEN = 32 * 8 * 128 * 2 * 2


def ask(memprof, line, status=0):
    command = [BUILD / "tests" / "memprof_with_toy", *line.split()]
    result = subprocess.run(command, cwd=memprof.folder, capture_output=True, text=True)
    assert result.returncode == status, result.stderr
    return result.stdout or result.stderr


def test_run_sweeps_and_resumes_and_another_memprof_reads_its_profile(memprof):
    line = "run --model llama-3.1-8b --runtime toy --gpu l4"
    ask(memprof, f"{line} --context 8k")
    assert "DOES NOT FIT: bf16 at context 64k, in Toy" in ask(
        memprof, f"{line} --context 8k,64k --resume"
    )
    runs = memprof.saved()["runs"]
    assert [run["memory"]["peak_bytes"] for run in runs] == [
        WEIGHTS + n * TOKEN for n in (8192, 65536)
    ]
    assert "in toy" in memprof.report()


def test_fit_finds_the_context_and_the_batch(memprof):
    line = "fit --json --gpu-memory 20GiB --margin 0 --model llama-3.1-8b --runtime toy"
    tokens = ((20 << 30) - WEIGHTS) // TOKEN
    assert json.loads(ask(memprof, line))["results"][0]["context"] == tokens // 256 * 256
    assert json.loads(ask(memprof, f"{line} --context 1k"))["results"][0]["batch"] == tokens // 1024


def test_check_corrects_its_command_with_its_own_advice(memprof):
    command = "toy-serve llama-3.1-8b --port 1 --tokens 65536"
    advice = json.loads(ask(memprof, f"check --json --gpu l4 -- {command}", 1))["recommendations"]
    assert advice[0]["command"] == f"{command} --cache narrow"
    assert advice[0]["saves"]["allocated_bytes"] == 65536 * TOKEN // 2
    assert "FITS" in ask(memprof, f"check --gpu l4 -- {advice[0]['command']}")


def test_it_gets_no_other_runtimes_flags(memprof):
    line = "run --model phi3 --runtime toy --max-num-seqs 4"
    assert "it is for --runtime vllm" in ask(memprof, line, 2)
    assert "does not model --draft" in ask(memprof, "check --gpu l4 -- toy-serve phi3 --draft x", 2)
