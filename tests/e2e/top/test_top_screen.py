"""memprof top in a real terminal."""

import os
import re
import shlex
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest
from harness import MEMPROF
from top_harness import Top, fleet, wait_until

pytestmark = pytest.mark.skipif(not shutil.which("tmux"), reason="tmux is not installed")


class Tmux:
    """A tmux server of its own, with one pane."""

    def __init__(self, folder, socket):
        self.folder = folder
        self.socket = socket

    def __call__(self, *arguments):
        command = ["tmux", "-u", "-S", self.socket, "-f", "/dev/null", *arguments]
        environment = Top(self.folder).environment | {"SHELL": "/bin/sh"}
        return subprocess.check_output(command, text=True, env=environment)

    def start(self, flags, **variables):
        settings = {"LC_ALL": "C.UTF-8", "NO_COLOR": ""} | variables
        program = ["env", *(f"{k}={v}" for k, v in settings.items()), str(MEMPROF), "top"]
        (self.folder / "top.sh").write_text(f"echo $$ >pid; exec {shlex.join(program)} {flags}")
        script = (
            "trap : INT; ulimit -c 0; stty -g >before; sh top.sh; status=$?; stty -g >after;"
            'echo "ended with $status."; sleep 600'
        )
        self("new-session", "-d", "-x", "80", "-y", "24", "-c", self.folder, script)

    def see(self, pattern):
        """The screen, once it has `pattern`, after any keys sent before."""

        def probe():
            screen = self("capture-pane", "-p")
            return re.search(pattern, screen, re.DOTALL) and screen

        return wait_until(probe, lambda: f"no {pattern} in\n{self('capture-pane', '-p')}")

    def press(self, keys, pattern):
        self("send-keys", *keys.split())
        return self.see(pattern)

    def check_restored(self, status):
        self.see(rf"ended with {status}\.")
        assert self("display", "-p", "#{alternate_on} #{cursor_flag}").split() == ["0", "1"]
        assert (self.folder / "before").read_text() == (self.folder / "after").read_text()


@pytest.fixture
def tmux(tmp_path):
    # A socket's path must be short.
    with tempfile.TemporaryDirectory() as folder:
        terminal = Tmux(tmp_path, Path(folder) / "tmux")
        yield terminal
        terminal("kill-server")


def test_every_key_and_a_resize(tmux):
    tmux.start("--demo")
    tmux.see("SIMULATED.*GPU 0.*█.*GPU 2.*System.*Xorg.*q quit")
    assert re.search(r"\x1b\[3[1-6]m", tmux("capture-pane", "-p", "-e"))
    tmux.press("g", r"GPU 0.*llm 60.21 GiB.*Decoder.*TB/s.*Bottleneck: memory bandwidth \(DRAM")
    tmux.press("n", "GPU 1 NVIDIA A100.*Bottleneck: compute.*8841 train.py")
    assert "TB/s" not in tmux.press("Right", "GPU 2 Tesla T4.*SM +N/A.*Bottleneck hint.*Xorg")
    tmux.press("p Left", "GPU 0 NVIDIA H100")
    tmux.press("c", "GPU util: .*100%.*-60 s +now")
    tmux.press("c", "Mem active: ")
    tmux.press("b", "Workload: memory-bound.*speculative decoding")
    tmux.press("Escape", "by VRAM")
    tmux.press("s", "by GPU%")
    tmux.press("Enter", "Whole process +60.21 GiB +GPU +measured.*Weights.*load log.*estimate")
    tmux.press("?", "GPU util: Share of time.*more below")
    tmux.press("NPage NPage NPage NPage", "CRIT: ")
    tmux("resize-window", "-x", "30", "-y", "8")
    tmux.see("Needs 40x10")
    tmux("resize-window", "-x", "150", "-y", "45")
    tmux.press("g", r"GPU 0[^\n]*GPU 1[^\n]*GPU 2")
    tmux("send-keys", "q")
    tmux.check_restored(0)


def test_without_utf8_or_colour(tmux):
    tmux.start("--demo --devices 0 --no-system", LC_ALL="C", NO_COLOR="1")
    screen = tmux.see(r"VRAM L+M+\.+ .*L llm.*M ml.*embed.py.*q quit")
    assert screen.isascii()
    assert "System" not in screen
    assert not re.search(r"\x1b\[3[1-6]m", tmux("capture-pane", "-p", "-e"))


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGSEGV"])
def test_a_signal_restores_the_terminal(tmux, tmp_path, name):
    tmux.start("--demo")
    tmux.see("GPU 2")
    os.kill(int((tmp_path / "pid").read_text()), signal.Signals[name])
    tmux.check_restored(128 + signal.Signals[name])


def test_an_error_restores_the_terminal_and_stays_on_it(tmux, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    tmux.start("--source pipe")
    tmux.see("waiting for the source")
    (tmp_path / "pipe").write_text("1 %, 2 MiB\n")
    tmux.check_restored(2)
    tmux.see("has no header")


def test_keys_work_while_the_driver_hangs(tmux, tmp_path):
    tmux.start("--interval 200ms", **fleet(8, faults=tmp_path))
    tmux.see("GPU 7")
    (tmp_path / "hang").touch()
    tmux.see("STALE.*nvml has not answered")
    tmux.press("g n", "GPU 1 Tesla T4.*Temp +N/A")
    tmux("send-keys", "q")
    tmux.check_restored(0)


def test_a_log_stays_on_screen_at_its_end(tmux, tmp_path):
    (tmp_path / "log.csv").write_text("index, temperature.gpu\n0, 41\n0, 42\n0, 97\n")
    tmux.start("--source log.csv --interval 10ms")
    tmux.see("END OF LOG.*HOT.*Temp +97 C")
