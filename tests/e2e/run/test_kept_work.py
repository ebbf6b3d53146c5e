"""Nothing that `-o` or `--resume` touches is lost, or passed off as something else."""

import json
import signal
import subprocess

import pytest
from harness import wait_until

QUICK = "run --model gpt2 --context 40 --new-tokens 1"


def test_two_that_resume_at_once_keep_all_their_runs(memprof, tmp_path):
    both = [
        memprof.start(QUICK, "--no-advice -o two.json --resume --gpu", gpu) for gpu in ("t4", "l4")
    ]
    for process in both:
        process.communicate()
        assert process.returncode == 0
    assert {run["device"]["gpu"] for run in memprof.saved("two.json")["runs"]} == {"t4", "l4"}
    assert [path.name for path in tmp_path.iterdir()] == ["two.json"]


def test_a_changed_config_is_not_resumed(memprof, tmp_path):
    def run(bits, indent=None, **options):
        scheme = {"quant_method": "gptq", "bits": bits, "group_size": 128}
        config = {"model_type": "llama", "num_hidden_layers": 1, "quantization_config": scheme}
        (tmp_path / "config.json").write_text(json.dumps(config, indent=indent))
        return memprof(
            "run --model config.json --gpu t4 --context 40 --no-advice --resume", **options
        )

    run(4)
    run(4, indent=2)
    assert "another model" in run(8, status=2).stderr


def test_what_is_not_a_profile_is_kept(memprof, tmp_path):
    for content, kept in ((b"\0first", "w.safetensors.old"), (b"{}", "w.safetensors.old.2")):
        (tmp_path / "w.safetensors").write_bytes(content)
        assert (
            f"the earlier one is {kept}"
            in memprof(QUICK, "--gpu t4 --no-advice -o w.safetensors").stderr
        )
        assert (tmp_path / kept).read_bytes() == content
    memprof(QUICK, "--gpu t4 --no-advice -o w.safetensors")
    assert (tmp_path / "w.safetensors.old").read_bytes() == b"\0first"


@pytest.mark.parametrize(
    "command", [QUICK + " --gpu l4 --no-advice -o good.json", "exec -o good.json -- false"]
)
def test_an_earlier_profile_is_kept_and_named(command, user, headline):
    user.write("good.json", headline)
    user.take_over()
    assert "good.json.old" in user(command, status=None).stderr
    assert user.saved("good.json.old") == headline


def test_a_second_writer_of_one_file_is_refused(user):
    first = user.start("exec --gpu t4 -o one.json -- cat", stdin=subprocess.PIPE)
    first.stdin.write("running\n")
    first.stdin.flush()
    first.stdout.readline()
    assert "another memprof" in user.refusal(QUICK, "--gpu t4 -o ./one.json")
    first.communicate()
    assert user.saved("one.json")["producer"] == "exec"


def test_a_profile_is_not_passed_off_as_a_page(memprof):
    result = memprof(QUICK, "--gpu t4 --no-advice --format html -o report.html")
    assert "memprof report report.html --format html >" in result.stderr
    assert "Saved report.html" not in result.stderr


def test_interrupted_advice_leaves_a_note(memprof, tmp_path):
    process = memprof.start(
        "run --model llama-3.1-8b --gpu h100 --context 4k --new-tokens 64",
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    wait_until((tmp_path / "profile.json").exists)
    process.send_signal(signal.SIGINT)
    assert "the advice was not finished" in process.communicate()[0]


def test_resuming_without_advice_leaves_none_that_is_stale(memprof):
    assert memprof.profile("--model gpt2 --gpu t4 --context 40", advice=True)["recommendations"]
    assert not memprof.profile("--model gpt2 --gpu t4 --context 1k --resume")["recommendations"]
