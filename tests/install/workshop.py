"""A folder in which commands run as a user who is not root, and cannot see the checkout or ./dev's
downloads, so that nothing can lean on either. That needs root or user namespaces."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
NOBODY = 65534


def expect(condition: object, failure: object) -> None:
    if not condition:
        sys.exit(f"FAILED: {failure}")


class Workshop:
    def __init__(self, folder: Path, cache: Path) -> None:
        self.folder, self.cache = folder, cache
        self.bin = folder / "env" / "bin"
        self.from_root = os.geteuid() == 0
        self.uid, self.gid = (NOBODY, NOBODY) if self.from_root else (os.getuid(), os.getgid())
        #: What shows through, though it may lie in a hidden folder.
        self.kept = [folder, Path(sys.base_prefix)]
        self.environment = os.environ | {
            "PATH": f"{self.bin}:{os.environ['PATH']}",
            "CUDA_VISIBLE_DEVICES": "",
        }
        if self.from_root:
            self.environment["HOME"] = str(folder)
        folder.mkdir()
        self.hand_over()
        self.run(Path(sys.executable).resolve(), "-m", "venv", "env")
        expect(self.run("id", "-u") == str(self.uid) != "0", "the commands run as root")

    def hand_over(self) -> None:
        """Gives the user what was put in the folder from outside."""
        subprocess.check_call(["chown", "-hR", f"{self.uid}:{self.gid}", self.folder])

    def copy(self, path: Path) -> Path:
        copy = self.folder / path.name
        (shutil.copytree if path.is_dir() else shutil.copy)(path, copy)
        self.hand_over()
        return copy

    def run(self, *command: object, status: int = 0, **variables: object) -> str:
        """Returns the output, or with another status than 0, the errors."""
        setting = {
            "uid": self.uid,
            "gid": self.gid,
            "from_root": self.from_root,
            "hidden": [ROOT, self.cache, *([Path.home()] if self.from_root else [])],
            "kept": [path for path in self.kept if path.exists()],
        }
        unshare = ["unshare", "--mount", *([] if self.from_root else ["--map-root-user"])]
        as_user = [sys.executable, Path(__file__).with_name("as_user.py")]
        result = subprocess.run(
            [
                str(word)
                for word in [*unshare, *as_user, json.dumps(setting, default=str), *command]
            ],
            cwd=self.folder,
            env=self.environment | {name: str(value) for name, value in variables.items()},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        printed = (result.stdout + result.stderr)[-4000:]
        expect(result.returncode == status, f"{' '.join(map(str, command))}\n{printed}")
        return (result.stderr if status else result.stdout).strip()

    def take_run(self) -> Any:
        """The first run of the profile that the last command saved."""
        path = self.folder / "profile.json"
        run = json.loads(path.read_text())["runs"][0]
        path.unlink()
        return run

    def check_saved(self, field: str, expected: int) -> None:
        found = self.take_run()["memory"][field]
        expect(found == expected, f"{field} is {found}, not {expected}")
