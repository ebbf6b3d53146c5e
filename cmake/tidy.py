"""Runs clang-tidy on every unit of the build that has changed since it last passed.

usage: tidy.py BUILD JOBS
"""

import hashlib
import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUILD = Path(sys.argv[1])
PASSED = BUILD / "tidy-passed"
INCLUDE_FOLDERS = [
    ROOT / f for f in (".", "libprofiler/src", "libprofiler/include", "models/include")
]
SETTINGS = [ROOT / f for f in (".clang-tidy", "tests/.clang-tidy", "cmake/requirements/lint.txt")]


def add_with_includes(path: Path, found: set[Path]) -> None:
    found.add(path)
    for name in re.findall(r'^#include ["<](.+?)[">]', path.read_text(), re.MULTILINE):
        for header in ((folder / name).resolve() for folder in INCLUDE_FOLDERS):
            if header.is_file() and header not in found:
                add_with_includes(header, found)


def passes(unit: Path, command: str) -> bool:
    inputs = set(SETTINGS)
    add_with_includes(unit, inputs)
    content = command.encode() + b"".join(path.read_bytes() for path in sorted(inputs))
    mark = PASSED / hashlib.sha256(content).hexdigest()
    if mark.exists():
        return True
    # A folder's unit lies in the build tree, where clang-tidy would find no settings.
    settings = SETTINGS[1 if "tests" in unit.relative_to(ROOT).parts else 0]
    result = subprocess.run(
        ["clang-tidy", "--quiet", f"--config-file={settings}", "-p", str(PASSED), str(unit)],
        capture_output=True,
        text=True,
    )
    if result.returncode == 0:
        mark.touch()
    else:
        print(result.stdout or result.stderr, flush=True)
    return result.returncode == 0


def main() -> int:
    # A file that two targets compile is checked once.
    entries = {
        e["file"]: e
        for e in json.loads((BUILD / "compile_commands.json").read_text())
        if "memprof_precompiled.dir" not in e["output"]
    }
    PASSED.mkdir(exist_ok=True)
    for entry in entries.values():
        # The clang-tidy wheel has no omp.h, which only LibTorch's own headers need.
        entry["command"] = entry["command"].replace(" -fopenmp", "")
        entry["command"] = re.sub(r" --param=\S+| -include \S+", "", entry["command"])
    (PASSED / "compile_commands.json").write_text(json.dumps(list(entries.values())))
    with ThreadPoolExecutor(int(sys.argv[2])) as pool:
        results = list(pool.map(lambda e: passes(Path(e["file"]), e["command"]), entries.values()))
    print(f"clang-tidy: {sum(results)} of {len(results)} units are clean")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
