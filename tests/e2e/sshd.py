"""A real sshd on loopback, with keys of its own, which can let in only the user who started it."""

import contextlib
import getpass
import os
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import pytest
from harness import children_of, free_port, wait_until

# Root's sshd wants an account and a folder that the machine may lack. So in namespaces of its own,
# root goes by the name of an ordinary user.
AS_A_USER = 'mount --bind "$0" /etc/passwd && exec unshare --map-user=4242 --map-group=4242 "$@"'


class Sshd:
    def __init__(self, folder):
        program = shutil.which("sshd", path=os.environ["PATH"] + ":/usr/sbin")
        if program is None:
            pytest.skip("sshd is not installed (./dev test-peers)")
        self.folder, port, user = folder, free_port(), getpass.getuser()
        command = [program, "-Def", folder / "server"]
        if os.geteuid() == 0:
            if subprocess.run(["unshare", "--mount", "--user", "true"]).returncode != 0:
                pytest.skip("root cannot make namespaces here")
            user = "tester"
            (folder / "passwd").write_text(f"{user}:*:4242:4242::{folder}:/bin/sh\n")
            command = ["unshare", "--mount", "sh", "-c", AS_A_USER, folder / "passwd", *command]
        for key in ("host", "user"):
            subprocess.check_call(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", folder / key])
        (folder / "known").write_text(f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}")
        (folder / "banner").write_text("Authorised use only.\n")
        (folder / "server").write_text(
            f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host\nPidFile none\n"
            f"AuthorizedKeysFile {folder}/user.pub\nStrictModes no\nBanner {folder}/banner\n"
            "AuthenticationMethods publickey\nDisableForwarding yes\n"
            f"ForceCommand sh {folder}/login\n"
        )
        (folder / "client").write_text(
            f"Host box\nHostName 127.0.0.1\nPort {port}\nUser {user}\nIdentityFile {folder}/user\n"
            f"IdentitiesOnly yes\nUserKnownHostsFile {folder}/known\nBatchMode yes\n"
        )
        self.launcher = Path(f"--launcher=ssh -F {folder}/client box")
        self.on_login('exec "$@"')
        self.process = subprocess.Popen(command)

        def answers():
            assert self.process.poll() is None
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        wait_until(answers)

    def on_login(self, script):
        """What the far end does with the command that it is sent, "$@"."""
        start = f"cd {self.folder}; set -- $SSH_ORIGINAL_COMMAND"
        (self.folder / "login").write_text(f"{start}\n{script}\n")

    def processes(self, name, below=None):
        """Those at the far end whose name starts so."""
        found = []
        for child in children_of(below or self.process.pid):
            if Path(f"/proc/{child}/comm").read_text().startswith(name):
                found.append(child)
            found += self.processes(name, child)
        return found

    def fail(self):
        """Drops every connection, and takes no more. What the connections started is left."""
        if self.process.poll() is not None:
            return
        sessions = self.processes("sshd")
        self.process.kill()
        self.process.wait()
        for session in sessions:
            with contextlib.suppress(ProcessLookupError):
                os.kill(session, signal.SIGKILL)
