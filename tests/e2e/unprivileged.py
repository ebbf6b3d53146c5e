"""Runs a command as in a container: as a user who is not root, with user namespaces denied.

As a program, it denies the system calls that its first argument lists, and runs the rest.
"""

import ctypes
import errno
import json
import os
import struct
import subprocess
import sys
from pathlib import Path

NOBODY = 65534
CLONE, PTRACE, UNSHARE, CLONE3 = 56, 101, 272, 435
CLONE_NEWUSER = 0x10000000
LOAD, IF_EQUAL, IF_BITS, RETURN = 0x20, 0x15, 0x45, 0x06
ALLOW, FAIL_WITH = 0x7FFF0000, 0x50000
PR_SET_SECCOMP, PR_SET_NO_NEW_PRIVS, FILTER_MODE = 22, 38, 2


def denying(*calls):
    return [sys.executable, __file__, json.dumps([UNSHARE, *calls])]


def as_nobody(*own_folders):
    """The words that start such a command. It gets those folders, and sees our programs."""
    if os.geteuid() != 0:
        return denying()
    from harness import BUILD, ROOT

    subprocess.check_call(["chown", "-hR", f"{NOBODY}:{NOBODY}", *own_folders])
    kept = [*own_folders, ROOT, BUILD, Path(sys.prefix), Path(sys.base_prefix)]
    closed = {p for path in kept for p in path.parents if not p.stat().st_mode & 0o001}
    setting = {"uid": NOBODY, "gid": NOBODY, "from_root": True, "hidden": sorted(closed)}
    setting["kept"] = [path for path in kept if closed & set(path.parents)]
    as_user = ROOT / "tests" / "install" / "as_user.py"
    return [
        "unshare",
        "--mount",
        sys.executable,
        as_user,
        json.dumps(setting, default=str),
        *denying(),
    ]


def deny(calls):
    """As Docker's default filter does."""
    rules = [(LOAD, 0, 0, 0), (IF_EQUAL, 0, 1, CLONE3), (RETURN, 0, 0, FAIL_WITH | errno.ENOSYS)]
    for call in calls:
        rules += [(IF_EQUAL, 0, 1, call), (RETURN, 0, 0, FAIL_WITH | errno.EPERM)]
    rules += [(IF_EQUAL, 0, 3, CLONE), (LOAD, 0, 0, 16), (IF_BITS, 0, 1, CLONE_NEWUSER)]
    rules += [(RETURN, 0, 0, FAIL_WITH | errno.EPERM), (RETURN, 0, 0, ALLOW)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
    program = struct.pack("HP", len(rules), ctypes.addressof(code))
    libc = ctypes.CDLL(None)
    assert libc.prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0
    assert libc.prctl(PR_SET_SECCOMP, FILTER_MODE, program) == 0


if __name__ == "__main__":
    deny(json.loads(sys.argv[1]))
    os.execvp(sys.argv[2], sys.argv[2:])
