"""./dev test-install: installs memprof in each way that users do, and uses it.

usage: check_install.py CACHE WAY...
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from light_wheel import check_light_wheel
from workshop import ROOT, Workshop

PINS = (ROOT / "cmake" / "requirements" / "build.txt").read_text().splitlines()


def pip_install(shop: Workshop, *packages: object, pins: tuple[str, ...]) -> None:
    pinned = [pin for pin in PINS if pin.startswith(pins)]
    shop.run("pip", "install", "--no-cache-dir", "--no-compile", *packages, *pinned)


def use(shop: Workshop, name: str, memprof: Path, *cmake_options: str) -> None:
    """Builds the examples as an outside project, then runs one and the headline command."""
    build = shop.folder / f"build-{name}"
    shop.run("cmake", "-S", "examples", "-B", build, "-G", "Ninja", *cmake_options)
    shop.run("cmake", "--build", build)
    shop.run(build / "decode_loop", "cpu")
    shop.check_saved("kv_cache_bytes", 2 * 128 * 256 * 4)
    shop.run(memprof, "run", "--model", "phi3", "--dtype", "fp16,int8", "--engine", "builtin")
    shop.check_saved("weights_bytes", 7_642_159_104)
    print(f"passed: {name}, {shop.run(memprof, '--version')}", flush=True)


def check_with_libtorch(shop: Workshop, ways: list[str]) -> None:
    shop.copy(ROOT / "docs" / "examples")
    packages = next(shop.folder.glob("env/lib/python3*/site-packages"))
    torch = f"-DLibTorch_ROOT={packages / 'torch'}"
    print("installing torch (about 2.7 GB)", flush=True)
    if "wheel" in ways:
        wheel = shop.copy(next((ROOT / "dist").glob("memprof-*.whl")))
        pip_install(shop, wheel, pins=("cmake", "ninja"))
        prefix = shop.run("python", "-c", "import memprof; print(memprof.cmake_prefix_path)")
        use(shop, "wheel", shop.bin / "memprof", f"-DCMAKE_PREFIX_PATH={prefix}")
        shop.run("pip", "uninstall", "-y", "memprof")
    else:
        pip_install(shop, pins=("cmake", "ninja", "torch"))

    # Where ./dev could not use apt, these two link conda-forge's libraries.
    shop.kept.append(shop.cache / "conda")
    if "tree" in ways:
        install = ["cmake", "--install", str(ROOT / "build"), "--prefix", f"{shop.folder}/first"]
        subprocess.run(install, check=True, stdout=subprocess.DEVNULL)
        moved = (shop.folder / "first").rename(shop.folder / "moved")
        shop.hand_over()
        shop.environment["LD_LIBRARY_PATH"] = f"{packages}/torch/lib:{packages}/nvidia/cu13/lib"
        use(shop, "tree", moved / "bin" / "memprof", f"-DCMAKE_PREFIX_PATH={moved}", torch)
        del shop.environment["LD_LIBRARY_PATH"]

    if "git" in ways:
        print("building the last commit from its git URL", flush=True)
        repository = shop.folder / "memprof.git"
        subprocess.check_call(["git", "init", "-q", "--bare", "-b", "main", repository])
        subprocess.check_call(
            ["git", "-C", repository, "fetch", "-q", "--update-shallow", ROOT, "HEAD:main"]
        )
        shop.hand_over()
        pip_install(shop, pins=("nvidia",))
        fetched = shop.folder / "build-git" / "_deps" / "memprof-build" / "bin" / "memprof"
        use(shop, "git", fetched, f"-DMEMPROF_GIT_URL=file://{repository}", torch)


def main(cache: Path, ways: list[str]) -> None:
    with tempfile.TemporaryDirectory(dir=cache) as scratch:
        if "lite" in ways:
            check_light_wheel(Workshop(Path(scratch) / "light", cache))
        if set(ways) != {"lite"}:
            check_with_libtorch(Workshop(Path(scratch) / "full", cache), ways)
    print(f"{len(set(ways))} passed, 0 failed")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
