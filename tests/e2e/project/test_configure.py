"""What CMake and ./dev make of the LibTorch that they are given. Nothing is compiled here."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from harness import ROOT

PACKAGES = next(Path(sys.prefix).glob("lib/python3*/site-packages"))


def libtorch(folder, version):
    """Our own, with another number."""
    root = folder / "torch"
    (root / "include" / "torch" / "headeronly").mkdir(parents=True)
    (root / "include/torch/headeronly/version.h").write_text(f'#define TORCH_VERSION "{version}"')
    for part in ("torch/lib", "torch/include/c10", "torch/include/torch/csrc", "nvidia"):
        (folder / part).symlink_to(PACKAGES / part)
    return f"-DLibTorch_ROOT={root}"


def configure(folder, *options):
    """The status, what was printed, and which of three parts would be built."""
    prefix = Path(sys.prefix).with_name("conda")
    command = [
        "cmake",
        "-S",
        ROOT,
        "-B",
        folder / "build",
        "-GNinja",
        f"-DCMAKE_PREFIX_PATH={prefix}",
    ]
    result = subprocess.run([*command, *options], capture_output=True, text=True)
    rules = (folder / "build" / "build.ninja").read_text() if result.returncode == 0 else ""
    parts = [
        p for p in ("memprof_hook", "memprof_profiler", "memprof-engine") if f"build {p}:" in rules
    ]
    return result.returncode, " ".join(result.stderr.split()), parts


def test_without_libtorch_the_rest_is_built(tmp_path):
    options = "-DCMAKE_DISABLE_FIND_PACKAGE_LibTorch=ON", f"-DCudaParts_ROOT={PACKAGES}"
    assert configure(tmp_path, *options) == (0, "", ["memprof_hook"])


def test_2_10_has_the_library_and_no_engine(tmp_path):
    parts = ["memprof_hook", "memprof_profiler"]
    assert configure(tmp_path, libtorch(tmp_path, "2.10.0")) == (0, "", parts)


def test_a_newer_version_builds_with_a_warning(tmp_path):
    status, printed, parts = configure(tmp_path, libtorch(tmp_path, "2.99.0"))
    assert (status, len(parts)) == (0, 3)
    assert "LibTorch 2.99.0 is newer than" in printed


def test_an_older_version_and_a_wrong_folder_are_refused(tmp_path):
    status, printed, _ = configure(tmp_path, libtorch(tmp_path, "2.9.1"))
    assert (status, "needs LibTorch 2.10 or later" in printed) == (1, True)
    status, printed, _ = configure(tmp_path, "--fresh", f"-DLibTorch_ROOT={tmp_path}/build")
    assert (status, "holds no CUDA build of LibTorch" in printed) == (1, True)


@pytest.mark.parametrize(
    ("version", "command", "cause"),
    [
        ("2.9.1", "build", "from 2.10 on"),
        ("../x", "top", "from 2.10 on"),
        ("2.16", "package", "unset MEMPROF_TORCH"),
        ("none", "test", "needs a LibTorch"),
    ],
)
def test_dev_refuses_before_it_downloads(version, command, cause, tmp_path):
    setting = {"MEMPROF_TORCH": version, "MEMPROF_CACHE": str(tmp_path)}
    result = subprocess.run(
        [ROOT / "dev", command], env=os.environ | setting, capture_output=True, text=True
    )
    assert (result.returncode, list(tmp_path.iterdir())) == (3, [])
    assert cause in result.stderr
