"""What the tests of the sandbox share: a user's folder, and running programs in it."""

import os
import sys
from pathlib import Path

from harness import Memprof
from unprivileged import as_nobody

EXEC = "exec --gpu t4 --"


def shell(script):
    return "sh -c", Word(script)


def python(code):
    return Path(sys.executable), "-c", Word(code)


class Word:
    """An argument that is neither split nor tidied as a path."""

    def __init__(self, text):
        self.text = text

    def __str__(self):
        return self.text


def contents(folder):
    """All that a change could show in, but for memprof's own profiles."""

    def describe(path):
        status = path.lstat()
        if path.is_symlink():
            return os.readlink(path)
        return status.st_mode, status.st_mtime_ns, path.is_file() and path.read_bytes()

    paths = (path for path in folder.rglob("*") if not path.name.startswith("profile.json"))
    return {path.relative_to(folder): describe(path) for path in paths}


class User(Memprof):
    def __init__(self, folder, is_unprivileged):
        super().__init__(folder / "project")
        self.home, self.is_unprivileged = folder, is_unprivileged
        (self.folder / "out").mkdir(parents=True)
        (folder / "tmp").mkdir()
        for name in ("notes", "out/kept"):
            (self.folder / name).write_text("old\n")
        self.environment |= {"TMPDIR": str(folder / "tmp"), "HOME": str(folder)}
        self.environment["USE_HUB_KERNELS"] = "0"
        self.take_over()

    def take_over(self):
        """Gives the user the files that the test has put in the folder."""
        self.launcher = as_nobody(self.home) if self.is_unprivileged else []

    def untouched(self, *arguments, **options):
        """Runs memprof, and checks that no file has changed."""
        before = contents(self.folder)
        result = self(*arguments, **options)
        assert contents(self.folder) == before
        return result
