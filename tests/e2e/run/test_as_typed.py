"""Values as people type them give what clean ones give, or a message that names the doubt."""

import shutil
from pathlib import Path

import pytest

QUICK = "--model gpt2 --new-tokens 1"


@pytest.mark.parametrize(
    ("typed", "clean"),
    [
        (["--dtype", "float16,half,bfloat16,torch.float32"], ["--dtype", "fp16,bf16,fp32"]),
        (
            ["--gpu", "RTX 4090,Tesla T4,NVIDIA H100 80GB HBM3,A100 80GB"],
            ["--gpu", "rtx4090,t4,h100,a100-80gb"],
        ),
        (["--gpu-memory", "24G"], ["--gpu-memory", "24GiB"]),
        (["--gpu-memory", "25769803776"], ["--gpu-memory", "24GiB"]),
    ],
)
def test_spellings(typed, clean, memprof):
    def runs(flags):
        made = memprof.runs(
            QUICK, "--context 8", *map(Path, flags), "" if "--gpu" in flags else "--gpu t4"
        )
        return [(run["id"], run["device"], run["memory"]) for run in made]

    assert runs(typed) == runs(clean)


@pytest.mark.parametrize(
    "context", ["262,144", "8,192", "131,072", "2,500", "100,200", "65,535", "4k,16,384"]
)
def test_thousands_are_not_taken_for_a_list(context, memprof):
    assert "is ambiguous" in memprof.refusal("run", QUICK, "--context", context)


@pytest.mark.parametrize("command", ["run --context 128.000", "plan --context 64 --users 1.000"])
def test_thousands_are_not_taken_for_a_fraction(command, memprof):
    assert "is ambiguous" in memprof.refusal(command, "--model gpt2")


@pytest.mark.parametrize("context", ["128,256", "64,512", "100, 200", "96, 256"])
def test_a_list_stays_a_list(context, memprof):
    runs = memprof.runs(QUICK, "--gpu t4 --context", Path(context))
    assert [run["workload"]["context"] for run in runs] == [int(n) for n in context.split(",")]


def test_a_million_tokens(memprof):
    assert "1048576" in memprof.refusal("run", QUICK, "--context 1M")


@pytest.mark.parametrize(("gpu", "reason"), [("v100", "CUDA 13"), ("MI300X", "NVIDIA's cards")])
def test_an_unsupported_card_is_not_taken_for_a_typo(gpu, reason, memprof):
    message = memprof.refusal("run", QUICK, "--gpu", gpu)
    assert "is not supported" in message
    assert reason in message
    assert "h100" not in message


def test_a_home_folder_that_the_shell_left_alone(memprof, tiny_llama, tmp_path):
    shutil.copytree(tiny_llama, tmp_path / "home" / "tiny")
    profile = memprof.profile(
        "--model=~/tiny --gpu t4 --context 40", env={"HOME": str(tmp_path / "home")}
    )
    assert profile["model"]["name"] == "tiny"


def test_the_closing_hint_keeps_the_question(memprof):
    flags = "--gpu l4 --gpu-memory 12GiB --dtype int8 --context 64 --new-tokens 1 --tp 2"
    hint = memprof("run --model tinyllama-1.1b --no-advice", flags).stderr
    assert f"memprof fit --model tinyllama-1.1b {flags} --runtime vllm" in hint
