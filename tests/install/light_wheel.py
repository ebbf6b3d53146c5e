"""memprof-lite: alone in a new environment, on glibc 2.28, and beside someone else's torch."""

import json
import re
import subprocess
import sys
from pathlib import Path

from workshop import ROOT, Workshop, expect

LARGEST_BYTES = 15_000_000
# What manylinux_2_28 allows.
NEWEST_SYMBOLS = {"GCC": (7, 0, 0), "GLIBCXX": (3, 4, 24), "CXXABI": (1, 3, 11)}
WRITE_GGUF = """
import pathlib, sys, gguf_models
gguf_models.write_model(pathlib.Path(sys.argv[1]), gguf_models.MODELS["llama-3.2-1b"])
"""
# Sends q once the screen is drawn, and prints what the terminal was sent.
ON_A_TERMINAL = """
import os, pty
child, terminal = pty.fork()
if child == 0:
    os.execvp("memprof", ["memprof", "top", "--demo"])
print(os.read(terminal, 4096))
os.write(terminal, b"q")
try:
    while os.read(terminal, 4096): pass
except OSError:
    raise SystemExit(os.waitstatus_to_exitcode(os.wait()[1]))
"""


def check_on_glibc_2_28(shop: Workshop, package: Path) -> None:
    """Has that version's own loader bind every symbol of every file, and run a command."""
    portable = shop.cache / "portable"
    glibc = portable / "x86_64-conda-linux-gnu" / "sysroot" / "lib64"
    # This system's own need a later glibc, so these stand in, and their versions are checked below.
    others = shop.folder / "gcc"
    others.mkdir()
    for name in ("libgcc_s.so.1", "libstdc++.so.6"):
        (others / name).symlink_to(portable / "lib" / name)
    folders = f"{glibc}:{others}:{package}/lib/memprof/virtual-gpu"
    loader = [str(glibc / "ld-2.28.so"), "--inhibit-cache", "--library-path", folders]
    binding = {"LD_TRACE_LOADED_OBJECTS": "1", "LD_BIND_NOW": "1", "LD_WARN": "1"}
    for file in [*package.glob("bin/*"), *package.rglob("*.so*")]:
        trace = subprocess.check_output(
            [*loader, file], env=binding, text=True, stderr=subprocess.STDOUT
        )
        expect("not found" not in trace and "undefined" not in trace, f"{file}:\n{trace}")
        for found in re.findall(r"=> (/\S+)", trace):
            expect(found.startswith((str(glibc), str(shop.folder))), f"{file} loads {found}")
        needs = subprocess.check_output(["readelf", "-V", file], text=True)
        for family, version in re.findall(r"Name: (GCC|GLIBCXX|CXXABI)_([\d.]+)", needs):
            allowed = tuple(map(int, version.split("."))) <= NEWEST_SYMBOLS[family]
            expect(allowed, f"{file} needs {family}_{version}")
    flags = "--demo", "--once", "--json"
    sample = subprocess.check_output([*loader, package / "bin/memprof", "top", *flags])
    expect(json.loads(sample)["gpus"], "top shows no GPU on glibc 2.28")


def check_alone(shop: Workshop) -> None:
    def memprof(arguments: str, status: int = 0) -> str:
        return shop.run("memprof", *arguments.split(), status=status)

    expect("no LibTorch" in memprof("--version"), "--version names a LibTorch")
    screen = shop.run("python", "-c", ON_A_TERMINAL, TERM="xterm")
    expect(r"\x1b[?1049h" in screen, f"top drew no screen: {screen}")
    profile = shop.copy(ROOT / "tests" / "fixtures" / "profile-v1-run.json").name
    expect("DOES NOT FIT" in memprof(f"report {profile}"), "the report has no verdict")
    expect(json.loads(memprof(f"compare {profile} {profile} --json"))["passed"], "compare fails")
    plan = memprof("plan --model llama-3.1-8b --gpu h100 --users 8 --context 4k --json")
    expect(json.loads(plan)["results"][0]["replicas"] == 1, plan)
    write = [sys.executable, "-c", WRITE_GGUF, str(shop.folder / "model.gguf")]
    subprocess.check_call(write, cwd=ROOT / "tests" / "e2e")
    memprof("run --model model.gguf --gpu t4")
    expect(shop.take_run()["memory"]["weights_bytes"] > 0, "the GGUF model has no weights")
    for flags, remedy in [
        ("", "-m pip install torch transformers"),
        ("--runtime server", "install the full wheel"),
        ("--engine builtin", "install the full wheel"),
        (f"--input-shape 8 --model {profile}", "install the full wheel"),
    ]:
        model = "" if "--model" in flags else "--model phi3"
        refusal = memprof(f"run {model} --gpu t4 {flags}", status=2)
        expect(remedy in refusal, refusal)


def check_cuda_library(shop: Workshop) -> None:
    """Builds the plain CUDA example as an outside project, where no torch can be seen."""
    tools = shop.cache / "env-none"
    shop.kept.append(tools)
    cuda = next(tools.glob("lib/*/site-packages/nvidia/cu13"))
    prefix = shop.run("python", "-c", "import memprof_lite; print(memprof_lite.cmake_prefix_path)")
    source = shop.copy(ROOT / "docs" / "examples" / "cuda")
    cmake = tools / "bin" / "cmake"
    shop.run(cmake, "-S", source, "-B", "built", f"-DCMAKE_PREFIX_PATH={prefix};{cuda}")
    shop.run(cmake, "--build", "built")
    shop.run("memprof", "exec", "--gpu", "t4", "--", "built/cuda_engine")
    shop.check_saved("kv_cache_bytes", 512 << 20)


def check_with_torch(shop: Workshop) -> None:
    shop.kept.append(shop.cache / "env")
    python = shop.cache / "env" / "bin" / "python"
    code = (
        "import torch; layer = torch.nn.Linear(1024, 1024, bias=False).cuda(); layer(layer.weight)"
    )
    shop.run("memprof", "exec", "--gpu", "t4", "--", python, "-c", code)
    shop.check_saved("weights_bytes", 4 * 1024 * 1024)
    flags = "--model gpt2 --gpu t4 --dtype fp16 --context 64 --new-tokens 2 --no-advice"
    report = shop.run("memprof", "run", *flags.split(), "--python", python)
    expect("has no built-in engine" in " ".join(report.split()), report)
    shop.check_saved("weights_bytes", 2 * 124_439_808)


def check_as_the_action_installs_it(shop: Workshop, wheel: Path) -> None:
    (shop.folder / "memprof-wheel").mkdir()
    wheel.rename(shop.folder / "memprof-wheel" / wheel.name)
    paths = shop.folder / "paths"
    shop.run(shop.copy(ROOT / "action") / "install", RUNNER_TEMP=shop.folder, GITHUB_PATH=paths)
    version = shop.run(Path(paths.read_text().strip()) / "memprof", "--version")
    expect("no LibTorch" in version, version)


def check_light_wheel(shop: Workshop) -> None:
    wheel = shop.copy(next((ROOT / "dist").glob("memprof_lite-*-manylinux_2_28_x86_64.whl")))
    size = wheel.stat().st_size
    expect(size < LARGEST_BYTES, f"the light wheel has {size} bytes")
    shop.run("pip", "install", "--isolated", "--no-index", wheel)
    packages = shop.run("pip", "freeze").splitlines()
    expect(len(packages) == 1, f"the light wheel brings others: {packages}")
    check_alone(shop)
    check_on_glibc_2_28(shop, next(shop.folder.glob("env/lib/*/site-packages/memprof_lite")))
    check_cuda_library(shop)
    check_with_torch(shop)
    check_as_the_action_installs_it(shop, wheel)
    print(f"passed: lite, {size / 1e6:.1f} MB, {shop.run('memprof', '--version')}", flush=True)
