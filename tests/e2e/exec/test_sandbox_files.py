"""Under `exec`, a program sees its own changes to files, and the user's stay as they were."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from harness import BUILD, above_virtual_gpu, has_ended, torchrun, wait_until
from sandboxed import EXEC, contents, python, shell
from unprivileged import PTRACE, denying

PROGRAMS = Path(__file__).parents[1] / "programs"


def plant_tree(folder):
    for name in ("a/a/a", "a/b/c", "b/d", "c"):
        (folder / name).mkdir(parents=True)
    for name in ("a/c", "a/a/b", "a/b/a", "b/a", "b/d/e", "d"):
        (folder / name).write_text(name)
    (folder / "e").symlink_to("a/b")


@pytest.mark.parametrize("seed", range(8))
def test_random_changes_look_as_they_would_on_real_files(seed, memprof, tmp_path):
    program = sys.executable, PROGRAMS / "shuffle_files.py", str(seed), "500"
    real, kept = tmp_path / "real", tmp_path / "kept"
    for folder in (real, kept):
        plant_tree(folder)
    before = contents(kept)
    expected = subprocess.check_output(program, cwd=real, text=True)
    memprof.folder = kept
    assert memprof(EXEC, *map(Path, program)).stdout.splitlines() == expected.splitlines()
    assert contents(kept) == before != contents(real)


WRITERS = {
    "shell": shell("echo new > out/kept; cat out/kept"),
    "rename over": shell("echo new > draft && mv draft out/kept && cat out/kept"),
    "sed": shell("sed -i s/old/new/ out/kept && cat out/kept"),
    "dd": shell("echo new | dd of=out/kept conv=notrunc status=none && cat out/kept"),
    "hard link": shell("ln out/kept twin && echo new > twin && cat out/kept"),
    "symbolic link": shell("ln -s out/kept alias && echo new > alias && cat out/kept"),
    "descriptor": shell("exec 3< out/kept; echo new > /proc/self/fd/3; cat out/kept"),
    "own folder in /proc": shell("echo new > /proc/self/cwd/out/kept; cat out/kept"),
    "no environment": shell("env -i /bin/sh -c 'echo new > out/kept'; cat out/kept"),
    "replaced folder": shell("mkdir n; echo new > n/kept; rm -r out; mv n out; cat out/kept"),
    "moved folder": shell("mv out o; echo new > o/kept; mv o out; cat out/kept"),
    "tar": shell("mkdir -p s/out; echo new > s/out/kept; tar cC s out | tar x; cat out/kept"),
    "own script": shell("echo 'echo new > out/kept' > s; chmod +x s; ./s; cat out/kept"),
    "daemon": shell("setsid -w sh -c 'echo new > out/kept'; cat out/kept"),
    "attributes": shell("chmod 700 out/kept out && touch -d 2001-01-01 out/kept out && echo new"),
    "core dump": python(
        "import os, resource as r\n"
        "r.setrlimit(r.RLIMIT_CORE, (r.getrlimit(r.RLIMIT_CORE)[1],) * 2)\n"
        "os.fork() or os.abort(); os.wait(); print('new')"
    ),
    "descriptor of the shortcut": python(
        "import os; path = os.path.abspath('out/kept')\n"
        "os.write(os.open(path, os.O_WRONLY, dir_fd=-0x6d70), b'new')\n"
        "print(open(path).read(), end='')"
    ),
    "static program": (BUILD / "tests" / "static_writer", "out/kept"),
    "mapping": python(
        "import mmap; f = open('out/kept', 'r+b'); mmap.mmap(f.fileno(), 0)[:3] = b'new'\n"
        "print(open('out/kept').read(), end='')"
    ),
    "unnamed file": python(
        "import os; f = os.open('out', os.O_TMPFILE | os.O_WRONLY); os.write(f, b'new\\n')\n"
        "os.unlink('out/kept'); folder = os.open('.', os.O_RDONLY)\n"
        "os.link(f'/proc/self/fd/{f}', 'out/kept', dst_dir_fd=folder)\n"
        "print(open('out/kept').read(), end='')"
    ),
    "sqlite": python(
        "import sqlite3; sqlite3.connect('out/runs.db').executescript("
        "'pragma journal_mode=wal; create table t(x); insert into t values(\"new\")')\n"
        "print(*sqlite3.connect('out/runs.db').execute('select x from t').fetchone())"
    ),
    "new module": python(
        "import importlib.util, os, sys; sys.path.insert(0, os.path.abspath('out'))\n"
        "importlib.util.find_spec('m')\n"
        "open('out/m.py', 'w').write('print(\"new\")'); import m"
    ),
}


@pytest.mark.parametrize("way", WRITERS)
def test_no_way_of_writing_reaches_the_users_file(way, user):
    assert user.untouched(EXEC, *WRITERS[way]).stdout == "new\n"


def test_the_report_says_what_was_withheld_and_where_it_is(user):
    result = user.untouched(EXEC, *shell("echo new > out/kept; echo 0 > loss; rm notes"))
    withheld = user.saved()["runs"][0]["withheld"]
    assert (withheld["files_written"], withheld["paths_removed"]) == (2, 1)
    assert withheld["paths"] == ["notes", "out/", "loss"]
    assert Path(withheld["folder"], "out/kept").read_text() == "new\n"
    assert withheld["folder"] in result.stderr
    assert "--allow-writes" in result.stderr


def test_a_program_that_changes_nothing_leaves_nothing(user):
    result = user.untouched(EXEC, *shell("cat notes; rm $(mktemp); true >> notes"))
    assert "Withheld" not in result.stderr
    assert not list(Path(user.environment["TMPDIR"]).iterdir())


def test_allowed_paths_are_written_and_no_others(user):
    script = "echo new > t; mv t out/kept; mkdir -p a/b; echo new > a/b/log; echo new > notes"
    escapes = "ln -s ../notes out/way; echo new > out/way; ln notes out/twin || true"
    user("exec --gpu t4 --allow-writes out/ --allow-writes a/b --", *shell(f"{script}; {escapes}"))
    written = {name: (user.folder / name).read_text() for name in ("out/kept", "a/b/log", "notes")}
    assert written == {"out/kept": "new\n", "a/b/log": "new\n", "notes": "old\n"}
    assert not (user.folder / "out" / "twin").exists()


def test_a_folder_is_renamed_into_an_allowed_path(user):
    program = "import os; os.rename('out', 'new/kept'); print(*os.listdir('new'))"
    (user.folder / "new").mkdir()
    user.take_over()
    result = user("exec --gpu t4 --allow-writes=~/project/new --", *python(program))
    assert result.stdout == "kept\n"
    for name in ("out/kept", "new/kept/kept"):
        assert (user.folder / name).read_text() == "old\n"


def test_an_allowed_path_shows_in_a_folder_that_was_made_again(user):
    script = "mv out old; mkdir out; echo new > out/log; ls out"
    assert user("exec --gpu t4 --allow-writes out/log --", *shell(script)).stdout == "log\n"


def test_a_folder_that_the_program_makes_writable_is_so(user):
    (user.folder / "out").chmod(0o555)
    assert user.untouched(EXEC, *shell("chmod u+w out; echo new > out/a; cat out/a")).stdout


def test_the_users_named_pipe_takes_nothing(user):
    os.mkfifo(user.folder / "pipe")
    user.take_over()
    result = user.untouched(EXEC, *shell("echo new 1<> pipe"), status=2)
    assert "refused a write to" in result.stderr


@pytest.mark.parametrize("what", ["$TMPDIR/*", "$TMPDIR"])
def test_a_program_that_clears_its_temporary_files_is_still_profiled(what, user):
    user.untouched(EXEC, *shell(f"rm -rf {what}; {BUILD}/tests/plain_cuda"))
    assert user.saved()["runs"][0]["memory"]["peak_bytes"] > 0


def test_a_scratch_layer_with_no_room_is_named(user):
    with open(user.folder / "huge", "wb") as file:
        file.truncate(2 * shutil.disk_usage(user.folder).free)
    user.take_over()
    result = user(EXEC, *shell("echo 0 >> huge"), status=2)
    assert "No space left on device; TMPDIR" in result.stderr
    missing = {"TMPDIR": str(user.home / "missing")}
    assert "TMPDIR" in user.refusal(EXEC, "true", status=125, env=missing)


def test_only_the_users_own_packages_get_their_bytecode(user):
    packages = user.folder / "site-packages"
    packages.mkdir()
    for name in ("mine", "patched"):
        (packages / f"{name}.py").write_text("")
    user.take_over()
    install = "cd site-packages; echo 0 > patched.py; mkdir new; touch new/__init__.py"
    use = f"env -u PYTHONDONTWRITEBYTECODE {sys.executable} -c 'import mine, patched, new'"
    user(EXEC, *shell(f"{install}; {use}"))
    assert {str(name) for name in contents(packages)} == {
        "mine.py",
        "patched.py",
        "__pycache__",
        f"__pycache__/mine.{sys.implementation.cache_tag}.pyc",
    }


def test_a_file_that_the_user_may_not_write_is_refused_as_ever(user):
    if not user.launcher:
        pytest.skip("root may write anything")
    (user.folder / "notes").chmod(0o444)
    assert "denied" in user.untouched(EXEC, *shell("echo new > notes"), status=2).stderr


def test_what_the_scratch_layer_cannot_hold_is_refused_with_the_reason(user):
    call = "import ctypes, sys; sys.exit(ctypes.CDLL(None).syscall({}) == -1)"
    assert (
        "refused chroot" in user.untouched(EXEC, *python(call.format("161, b'.'")), status=1).stderr
    )
    ring = "425, 1, ctypes.create_string_buffer(120)"
    assert "refused io_uring" in user.untouched(EXEC, *python(call.format(ring)), status=1).stderr


def test_without_ptrace_nothing_runs_unless_all_is_allowed(memprof, tmp_path):
    memprof.launcher = denying(PTRACE)
    assert "ptrace" in memprof.refusal(EXEC, "touch made", status=125)
    assert not (tmp_path / "made").exists()
    memprof("exec --gpu t4 --allow-writes / --allow-network -- touch made")
    assert (tmp_path / "made").exists()


def test_a_real_card_with_real_weights_writes_and_with_synthetic_ones_does_not(memprof, tmp_path):
    memprof("exec --device cuda --weights synthetic -- touch zeros", env=above_virtual_gpu())
    memprof("exec --device cuda -- touch real", env=above_virtual_gpu())
    assert [(tmp_path / name).exists() for name in ("zeros", "real")] == [False, True]


def test_each_run_of_a_search_starts_from_the_users_files(user):
    program = shell("cat notes; echo {n} > notes; " + str(BUILD / "tests" / "plain_cuda"))
    result = user.untouched("exec --gpu t4 --search n=1..4 --", *program)
    assert set(result.stdout.split()) == {"old"}
    assert len(list(Path(user.environment["TMPDIR"]).iterdir())) == 1


def test_a_profile_that_the_program_saves_reaches_its_path(user):
    user(
        "exec --gpu t4 -o exec.json --",
        *shell(f"mkdir new; cd new; {BUILD}/tests/decode_loop cuda"),
    )
    assert user.saved("new/profile.json")["producer"] == "library"
    assert "withheld" not in user.saved("exec.json")["runs"][0]


TRAINER = """
import os, sys, torch, transformers as t
model = t.AutoModelForCausalLM.from_pretrained("base")
ids = torch.arange(8)
arguments = t.TrainingArguments("out", max_steps=int(sys.argv[1]), save_steps=1, save_total_limit=2,
                                disable_tqdm=True, dataloader_pin_memory=False)
trainer = t.Trainer(model, arguments, train_dataset=[{"input_ids": ids, "labels": ids}] * 64)
trainer.train(resume_from_checkpoint=os.path.isdir("out/checkpoint-2") or None)
print(sorted(os.listdir("out")), file=sys.stderr)
model.save_pretrained("base")
"""


def test_trainer_resumes_saves_and_prunes_and_real_checkpoints_stay(user, tiny_llama):
    shutil.copytree(tiny_llama, user.folder / "base")
    (user.folder / "train.py").write_text(TRAINER)
    subprocess.run([sys.executable, "train.py", "2"], cwd=user.folder, check=True)
    user.take_over()
    for weights in ("real", "synthetic"):
        result = user.untouched(
            "exec --gpu t4 --weights", weights, "--", sys.executable, "train.py 4"
        )
        assert "['checkpoint-3', 'checkpoint-4', 'kept']" in result.stderr
        assert user.saved()["runs"][0]["status"] == "ok"


SLOW_RANK = "import os, time; print(os.getpid(), flush=True); time.sleep(60); open('notes', 'w')"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize("wrapper", ["shell", "torchrun"])
def test_the_whole_tree_ends_with_memprof(wrapper, number, user):
    (user.folder / "rank.py").write_text(SLOW_RANK)
    before = contents(user.folder)
    program = shell(f"echo new > out/kept; setsid {sys.executable} rank.py; echo new > notes")
    job = user.start(
        EXEC, *(program if wrapper == "shell" else torchrun(sys.executable, 1, "rank.py"))
    )
    rank = int(job.stdout.readline())
    job.send_signal(number)
    job.communicate(timeout=40)
    wait_until(lambda: has_ended(rank))
    assert contents(user.folder) == before


STEPPING = """
import torch
layer = torch.nn.Linear(8, 8).cuda()
optimizer = torch.optim.SGD(layer.parameters(), 0.1)
while True:
    layer(torch.ones(1, 8).cuda()).sum().backward()
    optimizer.step()
"""


@pytest.mark.parametrize("card", ["--gpu t4", "--device cuda"])
def test_steps_end_the_script_around_the_training_too(card, user):
    (user.folder / "train.py").write_text(STEPPING)
    script = shell(f"trap 'echo trapped' EXIT TERM; {sys.executable} train.py; echo promoted")
    real = above_virtual_gpu() if "device" in card else {}
    assert user("exec --steps 2", card, "--", *script, env=real).stdout == ""
    [run] = user.saved()["runs"]
    assert (run["label"], run["status"], run["training"]["steps"]) == ("train.py", "ok", 2)


def test_a_stopped_program_stays_stopped_until_it_is_continued(memprof):
    job = memprof.start(EXEC, *shell("echo $$; kill -STOP $$; echo on"))
    pid = int(job.stdout.readline())
    with pytest.raises(subprocess.TimeoutExpired):
        job.wait(0.5)
    os.kill(pid, signal.SIGCONT)
    assert job.communicate(timeout=60)[0] == "on\n"


def test_ctrl_c_does_not_wait_for_a_job_that_ignores_it(memprof):
    program = shell("(sleep 1; echo up; sleep 10; echo late) & exec sleep 60")
    job = memprof.start(
        EXEC, *program, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    )
    job.stdout.readline()
    job.send_signal(signal.SIGINT)
    assert job.communicate(timeout=60)[0] == ""


def test_no_secret_of_the_command_is_saved_or_shown(memprof):
    result = memprof(EXEC, *shell("HF_TOKEN=hf_x true train.py --key=hf_x/y"))
    assert memprof.saved()["runs"][0]["label"] == "train.py"
    refusal = memprof.refusal(EXEC, "HF_TOKEN=hf_x true", status=125)
    launcher = memprof("run --model gpt2 --gpu t4 --launcher", Path("env T=hf_x false"), status=3)
    assert "hf_x" not in result.stderr + json.dumps(memprof.saved()) + refusal + launcher.stderr
