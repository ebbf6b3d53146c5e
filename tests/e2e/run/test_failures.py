"""Bad input names its cause, and an interrupted job loses nothing."""

import json
import os
import resource
import signal

import pytest
from harness import GIB, children_of, has_ended, wait_until

QUICK = "run --model gpt2 --gpu t4 --context 64"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("run --model phi-3", "did you mean phi3"),
        ("run --model ./nothing/here", "no file or folder"),
        ("run --model phi3 --gpu a100", "a100-40gb or a100-80gb"),
        ("run --model phi3 --dtype fp61", "fp16"),
        ("run --model phi3 --dtype fp16,", 'unknown dtype ""'),
        ("run --model phi3 --context 8k", "past the limit of Phi-3-mini-4k, which is 4096"),
        ("run --model phi3 --context 32", "leaves no prompt"),
        ("run --model phi3 --context 0", "--context is 0"),
        ("run --model phi3 --batch 1,024", "without a comma"),
        ("run --model phi3 --batch 0", "--batch is 0"),
        ("run --model phi3 --batch 99999999", "from 1 to 65536"),
        ("run --model phi3 --new-tokens 99999999999999999999", "too large"),
        ("run --model phi3 --prefill-chunk 0", "--prefill-chunk is 0"),
        ("run --model phi3 --gpu-memory 12", "with a unit"),
        ("run --model phi3 --gpu-memory 1MiB", "CUDA context"),
        ("run --model phi3 --gpu t4 --device cpu", "leave out --device"),
        ("run --model phi3 --device tpu", "unknown device"),
        ("run --model phi3 --device cuda:63", "cannot use cuda:63"),
        ("run --model phi3 --weights real", "microsoft/Phi-3-mini-4k-instruct"),
        ("run --model phi3 --contxt 1k", "did you mean --context"),
        ("run --model phi3 --format xml", "text, json"),
        ("run --model phi3 -o missing/profile.json", "No such file or directory"),
        ("run --model phi3 -o .", "Is a directory"),
        ("run --model phi3 -o /proc/profile.json", "cannot write"),
        ("run --model llama-3.1-70b --device cpu --dtype fp32", "of RAM available"),
        ("run", "--model is required"),
        ("runn", "did you mean run"),
        ("report nothing.json", "No such file"),
        ("run --model phi3 --jobs 0", "from 1 to 256"),
        ("fit --model phi3 --batch 2 --context 1k", "give --batch to find the context"),
        ("fit --model phi3 --margin 5", "not a percentage"),
        ("fit --model phi3 --margin 80%", "from 0% to 50%"),
        ("fit --model phi3 --format trace", "no trace format"),
        ("compare a b --max-growth 2", "needs a unit"),
        ("report a --llm-url http://127.0.0.1:1", "both --llm-url and --llm-model"),
        ("serve --port 70000", "from 0 to 65535"),
        ("list gpu", "did you mean gpus"),
    ],
)
def test_bad_usage(arguments, cause, memprof, tmp_path):
    assert cause in memprof.refusal(arguments)
    assert not list(tmp_path.iterdir())


def limit(which, value):
    return lambda: resource.setrlimit(which, (value, value))


def test_a_low_address_space_limit_is_named(memprof):
    assert "ulimit -v" in memprof.refusal(QUICK, preexec_fn=limit(resource.RLIMIT_AS, 2 * GIB))


def test_the_virtual_card_takes_no_address_space(memprof):
    [run] = memprof.runs(
        "--model llama-3.1-70b --gpu b200 --context 64",
        preexec_fn=limit(resource.RLIMIT_AS, 4 * GIB),
    )
    assert run["status"] == "ok"


def test_the_last_profile_is_kept(memprof, tmp_path):
    (tmp_path / "profile.json").write_text("the last one")
    memprof("run --model gpt2 --gpu t4 --context 64,128")
    assert (tmp_path / "profile.json.old").read_text() == "the last one"
    memprof(QUICK, "-o other.json")
    assert sorted(p.name for p in tmp_path.iterdir()) == [
        "other.json",
        "profile.json",
        "profile.json.old",
    ]


def test_a_failed_write_keeps_the_old_file_and_still_reports(memprof, tmp_path):
    (tmp_path / "out.json").write_text("old")
    result = memprof(QUICK, "-o out.json", status=3, preexec_fn=limit(resource.RLIMIT_FSIZE, 100))
    assert "FITS" in result.stdout
    assert "cannot write" in result.stderr
    assert (tmp_path / "out.json").exists()
    assert {path.read_text() for path in tmp_path.iterdir()} == {"old"}


def test_a_disk_that_is_full_from_the_start_is_no_fault_of_usage(memprof):
    full = limit(resource.RLIMIT_FSIZE, 0)
    assert "cannot write" in memprof.refusal(QUICK, status=3, preexec_fn=full)


def test_the_profile_never_overwrites_the_config(memprof, tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "gpt2"}')
    assert "overwrite" in memprof.refusal("run --model . -o config.json")


@pytest.fixture
def midway(memprof, tmp_path):
    """A job that has finished its first run, and its worker's pid. The second run is long."""
    job = memprof.start(
        "run --model gpt2 --gpu t4 --context 2,1k --new-tokens 1 --batch 1,2 --prefill-chunk 1",
        "--no-advice",
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    wait_until((tmp_path / "profile.json").exists)
    [worker] = children_of(job.pid)
    os.kill(worker, signal.SIGSTOP)
    yield job, worker
    job.kill()
    job.communicate()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_job_keeps_its_finished_runs(number, midway, memprof, tmp_path):
    job, worker = midway
    job.send_signal(number)
    assert job.wait() == -number
    wait_until(lambda: has_ended(worker))
    profile = memprof.saved()
    assert {run["status"] for run in profile["runs"]} == {"ok"}
    assert len(profile["runs"]) + profile["missing_runs"] == 4
    assert "INCOMPLETE" in memprof.report()


def test_a_killed_worker_costs_one_run(midway, memprof):
    job, worker = midway
    os.kill(worker, signal.SIGKILL)
    assert job.wait() == 3
    runs = memprof.saved()["runs"]
    assert sorted(run["status"] for run in runs) == ["failed", "ok", "ok", "ok"]
    assert "killed by signal 9" in memprof.report()


def test_a_profile_reads_alike_in_any_encoding(memprof, tmp_path):
    report = memprof(QUICK).stdout
    text = json.dumps(memprof.saved() | {"from_a_later_release": 1}, sort_keys=True, indent=1)
    for encoding in ["utf-8-sig", "utf-16"]:
        (tmp_path / "copy.json").write_text(text, encoding=encoding, newline="\r\n")
        assert memprof("report copy.json").stdout == report
