"""./dev gpu-check: packs the check into one archive, and runs it from there.

usage: pack.py BUILD DIST
"""

import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
NAME = "memprof-gpu-check"
LIMIT_BYTES = 40 << 20
SCRIPTS = (
    "bench/kernel_rates.py",
    "tests/e2e/programs/stack.py",
    "tests/e2e/programs/train.py",
    "tests/gpu/check.py",
    "tests/gpu/driver_costs.py",
    "tests/gpu/operator_times.py",
)
GLIBC = re.compile(r"lib(c|m|dl|rt|pthread|resolv|util)\.so")


def system_libraries(program: Path, build: Path) -> set[Path]:
    """What it loads, less the C library, the wheels' libraries and our own."""
    listing = subprocess.check_output(["ldd", str(program)], text=True)
    paths = {Path(path) for path in re.findall(r"=> (/.*) \(0x", listing)}
    return {
        path
        for path in paths
        if not GLIBC.match(path.name)
        and "site-packages" not in path.parts
        and not path.is_relative_to(build)
    }


def gather(build: Path, stage: Path) -> None:
    for folder in ("bin", "lib"):
        shutil.copytree(build / folder, stage / folder)
    for name in ("tests/torch_tests", "tests/cuda_calls", "bench/kernel_bench"):
        shutil.copy(build / name, stage / "bin")
    for program in [*(stage / "bin").iterdir(), stage / "lib" / "memprof" / "memprof-engine"]:
        for library in system_libraries(program, build):
            shutil.copy(library, stage / "lib")
    for script in SCRIPTS:
        shutil.copy(HERE.parents[1] / script, stage)


def main(build: Path, dist: Path, options: list[str]) -> int:
    dist.mkdir(exist_ok=True)
    archive = dist / f"{NAME}.tar.gz"
    with tempfile.TemporaryDirectory() as folder:
        stage = Path(folder) / NAME
        gather(build, stage)
        with tarfile.open(archive, "w:gz", compresslevel=6) as tar:
            tar.add(stage, NAME)
        size = archive.stat().st_size
        print(f"Packed {archive} ({size / (1 << 20):.1f} MiB). On a machine with a GPU:")
        print(f"  pip install torch==2.11.0 && tar xf {archive.name} && python {NAME}/check.py")
        if size >= LIMIT_BYTES:
            print(f"FAILED: the archive must stay under {LIMIT_BYTES >> 20} MiB")
            return 1
        sys.stdout.flush()
        return subprocess.call([sys.executable, str(stage / "check.py"), *options], cwd=dist)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:]))
