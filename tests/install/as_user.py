"""Runs a command as a user who is not root, with empty folders mounted over some paths.

It is started by unshare, as root of a new mount namespace.

usage: as_user.py '{"uid": N, "gid": N, "from_root": B, "hidden": [...], "kept": [...]}' COMMAND...
"""

import json
import os
import subprocess
import sys


def main() -> None:
    setting, command = json.loads(sys.argv[1]), sys.argv[2:]
    folder = os.getcwd()
    kept = {path: os.open(path, os.O_PATH) for path in setting["kept"]}
    for path in filter(os.path.exists, setting["hidden"]):
        subprocess.check_call(["mount", "-t", "tmpfs", "-o", "mode=755", "none", path])
    os.umask(0o022)
    for path, handle in kept.items():
        os.makedirs(path, exist_ok=True)
        bind = ["mount", "--no-canonicalize", "--rbind", f"/proc/self/fd/{handle}", path]
        subprocess.check_call(bind, pass_fds=[handle])
    os.chdir(folder)
    uid, gid = setting["uid"], setting["gid"]
    if setting["from_root"]:
        become = ["setpriv", f"--reuid={uid}", f"--regid={gid}", "--clear-groups"]
    else:
        become = ["unshare", f"--map-user={uid}", f"--map-group={gid}"]
    os.execvp(become[0], [*become, *command])


if __name__ == "__main__":
    main()
