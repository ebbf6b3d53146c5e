"""Makes seeded random changes to the files here, and prints all that it sees.

usage: shuffle_files.py SEED STEPS
"""

import errno
import glob
import os
import random
import shutil
import stat
import sys

draw = random.Random(int(sys.argv[1]))
HOME = os.getcwd()


def path():
    names = draw.choices("abcde", k=draw.choice((1, 1, 2, 2, 3)))
    return draw.choice(("", "", "", HOME + "/", "./")) + "/".join(names)


def write(name, mode):
    with open(name, mode) as file:
        file.write(str(draw.random()))


def read(name):
    with open(name) as file:
        return file.read()


def describe(name, follow):
    status = os.stat(name, follow_symlinks=follow)
    return stat.filemode(status.st_mode), stat.S_ISREG(status.st_mode) and status.st_size


def inside(folder, action):
    os.chdir(folder)
    try:
        return os.path.relpath(os.getcwd(), HOME), action()
    finally:
        os.chdir(HOME)


def through_descriptor(folder, action):
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        return action(descriptor)
    finally:
        os.close(descriptor)


def rename_open_folder(descriptor):
    os.rename(path(), path())
    return sorted(os.listdir(descriptor)), sorted(os.listdir(descriptor))


def change_mode(target):
    if stat.S_ISREG(os.stat(target).st_mode):
        os.chmod(target, draw.choice((0o600, 0o644, 0o755)))


def name():
    return draw.choice("abcde")


ACTIONS = {
    "write": lambda: write(path(), draw.choice(("w", "a", "x", "r+"))),
    "read": lambda: read(path()),
    "stat": lambda: describe(path(), draw.random() < 0.5),
    "list": lambda: sorted(os.listdir(path())),
    "mkdir": lambda: os.mkdir(path() + draw.choice(("", "/"))),
    "makedirs": lambda: os.makedirs(path(), exist_ok=True),
    "rmdir": lambda: os.rmdir(path()),
    "unlink": lambda: os.unlink(path()),
    "rmtree": lambda: draw.random() < 0.2 and shutil.rmtree(path()),
    "rename": lambda: os.rename(path(), path()),
    "symlink": lambda: os.symlink(path(), path()),
    "readlink": lambda: os.readlink(path()).replace(HOME, ""),
    "truncate": lambda: os.truncate(path(), 2),
    "chmod": lambda: change_mode(path()),
    "fchmod": lambda: through_descriptor(path(), change_mode),
    "chdir": lambda: inside(path(), lambda: (write(name(), "a"), sorted(os.listdir()))),
    "unlinkat": lambda: through_descriptor(path(), lambda at: os.unlink(name(), dir_fd=at)),
    "held": lambda: through_descriptor(path(), rename_open_folder),
}


def show(title, action, *arguments):
    try:
        print(title, action(*arguments))
    except OSError as error:
        print(title, errno.errorcode.get(error.errno))


FIRST_FILES = sorted(glob.glob(f"{HOME}/**", recursive=True))

for _ in range(int(sys.argv[2])):
    action = draw.choice(list(ACTIONS))
    show(action, ACTIONS[action])
    for file in FIRST_FILES:
        show(file.removeprefix(HOME), describe, file, False)
        show(file.removeprefix(HOME), read, file)
for folder, folders, files in os.walk("."):
    folders.sort()
    print(folder, [(f, describe(f"{folder}/{f}", False)) for f in sorted(files)])
