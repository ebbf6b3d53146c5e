"""Workers behind ssh, Slurm and other commands, several at once, and resuming."""

import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from harness import MEMPROF, ROOT, Memprof, has_ended, wait_until
from sshd import Sshd

MATRIX = "--model gpt2 --gpu t4,l4 --dtype fp16,int8 --context 128"


def launcher(folder, script):
    path = folder / "my launcher"
    path.write_text(f"#!/bin/bash\n{script}\n")
    path.chmod(0o755)
    return Path(f"--launcher='{path}'")


def heed_ctrl_c():
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def bytes_of(profile):
    return [(run["id"], run["memory"]) for run in profile["runs"]]


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    return Memprof(tmp_path_factory.mktemp("local")).profile(MATRIX)


@pytest.fixture
def box(tmp_path_factory):
    sshd = Sshd(tmp_path_factory.mktemp("box"))
    yield sshd
    sshd.fail()


def test_ssh_with_banners_and_several_jobs_changes_no_byte(local, memprof, box):
    box.on_login("""printf 'Welcome!\\n{"motd": 1}\\nno line end'; exec "$@" """)
    result = memprof("run", MATRIX, box.launcher, "--jobs 3 --no-advice")
    assert 'Ignored the launcher\'s output: "Welcome!"' in result.stderr
    assert bytes_of(memprof.saved()) == bytes_of(local)


def test_its_words_meet_no_shell(memprof, tmp_path):
    memprof(
        "run --model gpt2 --gpu t4 --context 64 --no-advice",
        Path("--launcher=env 'A=$(touch x)' B=;touch"),
    )
    assert [path.name for path in tmp_path.iterdir()] == ["profile.json"]
    assert "not closed" in memprof.refusal("run --model gpt2", Path("--launcher=ssh 'box"))
    assert "cannot run" in memprof.refusal("run --model gpt2 --launcher no-such-launcher", status=3)


def test_another_version_at_the_far_end_is_named(memprof, tmp_path):
    other = launcher(tmp_path, """read; echo '{"memprof":"0.0.1"}'""")
    assert "the worker is memprof 0.0.1" in memprof.refusal("run", MATRIX, other)


def start_until_the_second_run(memprof, box, **options):
    """The far end takes the greeting and one task, and holds the next back."""
    box.on_login('{ sed -u 2q; read -r task; touch held; cat 3>&1 >/dev/null; } | "$@"')
    job = memprof.start("run --no-advice", MATRIX, box.launcher, **options)
    wait_until((box.folder / "held").exists)
    [worker] = box.processes("memprof-engine")
    return job, worker


def test_ctrl_c_ends_the_worker_behind_ssh(memprof, box):
    job, worker = start_until_the_second_run(memprof, box, preexec_fn=heed_ctrl_c)
    job.send_signal(signal.SIGINT)
    job.communicate(timeout=60)
    wait_until(lambda: has_ended(worker))
    assert [run["status"] for run in memprof.saved()["runs"]] == ["ok"]


def test_a_lost_connection_keeps_finished_runs_and_resume_does_the_rest(local, memprof, box):
    job, worker = start_until_the_second_run(memprof, box)
    box.fail()
    report = " ".join(job.communicate(timeout=60)[0].split())
    assert job.returncode == 3
    assert "connection was lost" in report
    assert "Connection refused" in report
    wait_until(lambda: has_ended(worker))
    partial = memprof.saved()
    assert ([run["status"] for run in partial["runs"]], partial["missing_runs"]) == (
        ["ok", "failed"],
        2,
    )

    partial["runs"][0]["warnings"].append("kept")
    memprof.write("profile.json", partial)
    resumed = memprof.profile(MATRIX, "--resume")
    assert (bytes_of(resumed), resumed["notes"]) == (bytes_of(local), local["notes"])
    assert "kept" in resumed["runs"][0]["warnings"]
    # With nothing to do, no worker starts.
    again = memprof.profile(MATRIX, box.launcher, "--resume")
    # Each is dated to the second.
    assert again == resumed | {"source": again["source"]}
    assert "other flags" in memprof.refusal("run", MATRIX, "--resume --logits all")
    assert "another model" in memprof.refusal("run --model phi3 --gpu t4 --resume")
    assert memprof.saved() == again


def test_timed_runs_never_share_a_device(memprof, tmp_path):
    logging = launcher(tmp_path, 'exec "$@" < <(tee tasks.$$)')
    memprof(
        "run --model smollm2-135m --device cpu --context 3,4,5 --new-tokens 1",
        "--repeats 1 --jobs 2 --no-advice",
        logging,
    )
    assert [
        n for path in tmp_path.glob("tasks.*") if (n := path.read_text().count("workload"))
    ] == [3]


def test_ctrl_c_cancels_jobs_that_are_still_queued(memprof, tmp_path):
    queued = launcher(
        tmp_path, "trap 'touch cancelled.$$; exit' TERM; touch queued.$$; sleep 600 & wait"
    )
    job = memprof.start("run", MATRIX, queued, "--jobs 2", preexec_fn=heed_ctrl_c)
    wait_until(lambda: len(list(tmp_path.glob("queued.*"))) == 2)
    job.send_signal(signal.SIGINT)
    job.communicate(timeout=60)
    assert len(list(tmp_path.glob("cancelled.*"))) == 2


def test_profiles_side_by_side(local, memprof):
    memprof.write("a.json", local | {"runs": local["runs"][:1]})
    memprof.write("b.json", local | {"runs": local["runs"][3:]})
    lines = [line.split() for line in memprof("report a.json b.json").stdout.splitlines()]
    rows = [line[:2] for line in lines[:8] if line and line[0].endswith(".json,")]
    assert rows == [["a.json,", "t4,"], ["b.json,", "l4,"]]


def test_slurm_gives_the_same_bytes(local, tmp_path):
    if not shutil.which("slurmctld", path=os.environ["PATH"] + ":/usr/sbin"):
        pytest.skip("Slurm is not installed (./dev test-peers)")
    command = [
        MEMPROF,
        "run",
        *MATRIX.split(),
        "--no-advice",
        "--launcher",
        "srun -n1",
        "--jobs",
        "2",
    ]
    result = subprocess.run(
        [ROOT / "tests" / "slurm" / "with_slurm", *command],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=600,
    )
    if result.returncode == 77:
        pytest.skip(result.stderr.strip())
    assert result.returncode == 0, result.stderr
    assert bytes_of(json.loads((tmp_path / "profile.json").read_text())) == bytes_of(local)
    assert "JobState=COMPLETED" in result.stderr


def test_a_launcher_that_starts_two_workers_is_refused(memprof):
    """As under srun where SLURM_NTASKS is 2, every answer comes twice."""
    launcher = "--launcher", Path("""sh -c '"$0" | sed -u p'""")
    result = memprof("run --model gpt2 --gpu t4 --context 64,1k", *launcher, status=None)
    assert result.returncode != 0
    assert "srun -n1" in result.stderr
    assert "FITS" not in result.stdout
