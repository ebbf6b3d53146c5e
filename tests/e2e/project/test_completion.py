"""Completion, in the real shells, at a terminal."""

import os
import pty
import re
import select
import shutil

import pytest
from harness import MEMPROF

SHELLS = {
    "bash": (["--norc"], 'eval "$(memprof completion bash)"'),
    "zsh": (["-f"], 'autoload -U compinit; compinit -Du; eval "$(memprof completion zsh)"'),
}
TYPED = {
    "memprof pl": "memprof plan",
    "memprof run --kv-d": "memprof run --kv-dtype",
    "memprof run --gpu t4,rtx409": "memprof run --gpu t4,rtx4090",
    "memprof fit --runtime=vl": "memprof fit --runtime=vllm",
    "memprof run --attention rep": "memprof run --attention repeat-kv",
    "memprof run --json --model phi": "memprof run --json --model phi3",
    "memprof report --format mark": "memprof report --format markdown",
    "memprof report my": "memprof report my profile.json",
    "memprof list g": "memprof list gpus",
    "memprof run --batch my": "memprof run --batch my",
    "memprof exec -- ls my": "memprof exec -- ls my profile.json",
}


def read_until(terminal, pattern):
    seen = ""
    while not (found := re.search(pattern, seen)):
        assert select.select([terminal], [], [], 60)[0], seen
        seen += os.read(terminal, 4096).decode()
    return found


@pytest.mark.parametrize("shell", SHELLS)
def test_a_tab_completes(shell, tmp_path):
    if not (program := shutil.which(shell)):
        pytest.skip(f"{shell} is not installed (./dev test-peers)")
    (tmp_path / "my profile.json").touch()
    flags, start = SHELLS[shell]
    child, terminal = pty.fork()
    if child == 0:
        os.chdir(tmp_path)
        path = f"{MEMPROF.parent}:{os.environ['PATH']}"
        os.execve(program, [shell, *flags, "-i"], {"PATH": path, "TERM": "xterm", "HOME": "."})
    # From here on, the command only shows the words that it got.
    os.write(terminal, f'{start}; memprof() {{ echo "GOT""<memprof $*>"; }}; memprof\n'.encode())
    read_until(terminal, "GOT<.*>")
    completed = {}
    for typed in TYPED:
        os.write(terminal, f"{typed}\t\n".encode())
        completed[typed] = read_until(terminal, "GOT<(.*)>")[1]
    os.close(terminal)
    os.waitpid(child, 0)
    assert completed == TYPED


def test_another_shell_is_refused(memprof):
    assert "bash, zsh" in memprof.refusal("completion powershell")
