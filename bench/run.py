"""./dev bench: each target as a ratio within one run. Exits 1 when one is missed."""

import json
import os
import runpy
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import accuracy
import engine_start
import exec_cost
import fit_curves
import gguf_speed
import latency
import llama_cpp_peer
import top as top_monitor
import training
from kernel_rates import kernel_rates
from lines import T4, ask, start
from overhead import heap_bytes, recorder_costs, torch_profiler_ns_per_event
from timed_cards import Pricer, cards
from trainers import speed as training_speed

HERE = Path(__file__).resolve().parent
BUILD, CACHE = Path(sys.argv[1]), Path(sys.argv[2])
THREADS = len(os.sched_getaffinity(0))
PROMPT, NEW_TOKENS, TURNS = 256, 32, 3
AVX2_ONLY = dict.fromkeys(("MKL_ENABLE_INSTRUCTIONS", "ONEDNN_MAX_CPU_ISA"), "AVX2")
AVX2_ONLY |= {"ATEN_CPU_CAPABILITY": "avx2"}


@dataclass
class Row:
    name: str
    ratio: float
    detail: str
    least: float | None = None
    most: float | None = None

    @property
    def missed(self) -> bool:
        too_low = self.least is not None and self.ratio < self.least
        return too_low or (self.most is not None and self.ratio > self.most)

    def __str__(self) -> str:
        verdict = "MISSED" if self.missed else "met"
        bound = self.least or self.most
        target = f"  target {'>=' if self.least else '<='} {bound:.2f}: {verdict}" if bound else ""
        return f"  {self.name:<42}{self.ratio:7.3f}  ({self.detail}){target}"


def preset(key: str) -> dict[str, Any]:
    presets = json.loads((HERE.parent / "models" / "architecture" / "presets.json").read_text())
    return dict(next(row["config"] for row in presets if row["key"] == key))


def virtual() -> Iterator[Row]:
    """Phi-3 FP16 decode above the virtual GPU"""
    config, new_tokens = json.dumps(preset("phi3")), 64
    banner = subprocess.check_output([BUILD / "bin" / "memprof", "--version"], text=True)
    workload = {"dtype": "fp16", "batch": 1, "context": 12 + new_tokens, "new_tokens": new_tokens}
    script = [sys.executable, HERE / "transformers_decode.py", config]
    their_ms, our_ms = [], []
    with start([BUILD / "bin" / "memprof-worker"], None) as worker, start(script, BUILD) as peer:
        ask(worker, {"version": banner.split()[1], "device": "virtual", "card": T4}, "ready")
        # In turns, because a machine's speed drifts. Our time is that of a whole run in a worker
        # that has started: loading, prefill and the Profiler count against us.
        for _ in range(9):
            their_ms.append(ask(peer, {"tokens": new_tokens}, "result")["ms"] / new_tokens)
            began = time.perf_counter()
            if error := ask(worker, {"config": config, "workload": workload}, "run")["error"]:
                sys.exit(f"the run failed: {error}")
            our_ms.append(1e3 * (time.perf_counter() - began) / new_tokens)
    theirs, ours = median(their_ms), median(our_ms)
    yield Row(
        "Transformers' time over memprof's",
        theirs / ours,
        f"{theirs:.1f} and {ours:.2f} ms a token",
        4,
    )


def overhead() -> Iterator[Row]:
    """The cost of recording Phi-3 decode above the virtual GPU"""
    costs = recorder_costs(BUILD)
    ours = costs["memprof"]
    names = {
        "memprof": "the Profiler, stacks off",
        "stacks": "the Profiler, stacks on",
        "hook": "an empty hook",
        "history": "_record_memory_history",
    }
    for key, name in names.items():
        cost, most = costs[key], 1.07 if key == "memprof" else None
        yield Row(
            f"with {name} over without",
            cost.slowdown,
            f"{cost.ns_per_event:.0f} ns an event",
            most=most,
        )
    share = costs["stacks"].ns_per_event / costs["history"].ns_per_event
    yield Row("cost with stacks over that history's", share, "both with C++ stacks", most=0.5)
    theirs = torch_profiler_ns_per_event(BUILD, json.dumps(preset("phi3")))
    yield Row(
        "cost an event over torch.profiler's",
        ours.ns_per_event / theirs,
        f"its {theirs:.0f} ns",
        most=0.05,
    )
    early, late = heap_bytes(BUILD, [10**6, 10**7])
    yield Row(
        "heap after 10^7 events over 10^6", late / early, f"{late - early:+} bytes", most=1.01
    )


def hook() -> Iterator[Row]:
    """Transformers' Phi-3 decode above the virtual GPU"""
    script = [sys.executable, HERE / "transformers_decode.py", json.dumps(preset("phi3"))]
    with tempfile.TemporaryDirectory() as folder:
        under_exec = [BUILD / "bin" / "memprof", "exec", "--gpu", "t4", "-o", f"{folder}/p", "--"]
        with start(script, BUILD) as bare, start([*under_exec, *script], None) as hooked:
            mode = {"mode": True}
            cases: tuple[tuple[Any, dict[str, bool]], ...]
            cases = (bare, {}), (hooked, {}), (bare, mode), (bare, mode | {"history": True})
            turns = [
                [
                    ask(program, {"tokens": 16} | options, "result")["ms"] / 16
                    for program, options in cases
                ]
                for _ in range(9)
            ]
    plain, ours, empty, least = (median(times) for times in zip(*turns, strict=True))
    yield Row("with the hook over without", ours / plain, f"{ours:.1f} and {plain:.1f} ms", most=2)
    yield Row("with an empty TorchFunctionMode", empty / plain, f"{empty:.1f} ms")
    yield Row("with that and the allocator's history", least / plain, f"{least:.1f} ms")


def kernels() -> Iterator[Row]:
    """CPU matrix-vector products: bytes of weights a second over read bandwidth"""
    rates = kernel_rates(BUILD / "bench" / "kernel_bench", "cpu")
    ceiling = rates.pop("bandwidth")
    for name, rate in rates.items():
        detail = f"{rate / 1e9:.1f} of {ceiling / 1e9:.1f} GB/s"
        yield Row(name, rate / ceiling, detail, 0.8 if name == "memprof int8" else None)
    print("  GPU row: see ./dev gpu-check")


def our_phases(dtype: str, prompt: int, new: int, variables: dict[str, str]) -> dict[str, Any]:
    flags = f"--model tinyllama-1.1b --device cpu --dtype {dtype} --repeats 2 --no-advice --json"
    flags += f" --context {prompt + new} --new-tokens {new}"
    with tempfile.TemporaryDirectory() as folder:
        output = subprocess.run(
            [BUILD / "bin" / "memprof", "run", *flags.split()],
            cwd=folder,
            env=os.environ | variables | {"OMP_NUM_THREADS": str(THREADS)},
            capture_output=True,
            check=True,
        ).stdout
    return {phase["name"]: phase for phase in json.loads(output)["runs"][0]["phases"]}


def against_llama_cpp(avx2_only: bool) -> Iterator[Row]:
    program = llama_cpp_peer.llama_bench(CACHE, avx2_only)
    variables = AVX2_ONLY if avx2_only else {}
    seen: dict[str, list[float]] = defaultdict(list)
    with tempfile.TemporaryDirectory(dir=CACHE) as folder:
        model = Path(folder) / "model.gguf"
        llama_cpp_peer.write_model(model, preset("tinyllama-1.1b"))
        for _ in range(TURNS):
            theirs = llama_cpp_peer.rates(program, model, PROMPT, NEW_TOKENS, THREADS)
            for name, rate in theirs.items():
                seen[f"Q8_0 {name}"].append(rate)
            for case in ("int8 decode", "int4 decode", "int8 prefill", "fp16 prefill"):
                dtype, name = case.split()
                # Like llama-bench's, decode starts from an empty cache.
                tokens = (1, NEW_TOKENS) if name == "decode" else (PROMPT, 1)
                phase = our_phases(dtype, *tokens, variables)[name]
                seen[case].append(1e3 * phase["tokens"] / phase["time"]["median_ms"])
                seen[f"{case} share"].append(phase["roofline"]["bandwidth_share"])

    def over(first: str, second: str, **bound: float) -> Row:
        worst = max if "most" in bound else min
        ratio = worst(a / b for a, b in zip(seen[first], seen[second], strict=True))
        detail = f"{median(seen[first]):.1f} and {median(seen[second]):.1f} tok/s"
        return Row(f"{first} over {second}", ratio, detail, **bound)

    yield over("int8 decode", "Q8_0 decode", least=1.2)
    yield over("int8 prefill", "Q8_0 prefill", least=1.2)
    share = min(seen["int8 decode share"])
    yield Row("int8 decode over read bandwidth", share, "the whole step", 0.85)
    yield over("int4 decode", "int8 decode", least=1.6)
    yield over("int8 prefill", "fp16 prefill", most=1.3)


def llama_cpp() -> Iterator[Row]:
    """TinyLlama-1.1B's shapes on the CPU, against llama.cpp built for it: the worst of three"""
    return against_llama_cpp(avx2_only=False)


def avx2() -> Iterator[Row]:
    """The same, with both held to AVX2"""
    return against_llama_cpp(avx2_only=True)


def timed(arguments: str, folder: str) -> float:
    began = time.perf_counter()
    command = [str(BUILD / "bin" / "memprof"), *arguments.split()]
    subprocess.run(command, cwd=folder, capture_output=True, check=True)
    return time.perf_counter() - began


def in_turns(name: str, longer: str, shorter: str, folder: str, most: float) -> Row:
    pairs = [(timed(longer, folder), timed(shorter, folder)) for _ in range(5)]
    first, second = (median(times) for times in zip(*pairs, strict=True))
    return Row(name, first / second, f"{first:.2f} and {second:.2f} s", most=most)


def answers() -> Iterator[Row]:
    """Processor time, over that of the smallest run"""
    files = tempfile.TemporaryDirectory()
    experts = gguf_speed.write_published(Path(files.name, "m.gguf"), "Qwen3.6-35B-A3B UD-Q4_K_M")
    long = "run --model llama-3.1-8b --gpu h100 --context 8k --new-tokens 4096"
    first = "run --model phi3 --dtype fp16,int8"
    commands = {
        "the README's first command": (first, 3),
        "the same with the light wheel's engine": (first + " --engine installed", 60),
        "4,096 new tokens": (long + " --no-advice", 4),
        "the same with advice": (long, 16),
        "fit, over 1,000 users": (
            "fit --model llama-3.2-1b --gpu h100 --context 2k --runtime server --dtype bf16",
            5,
        ),
        "a GGUF model": (f"run --model {experts} --gpu rtx4090 --context 8k --no-advice", 1.4),
        "its placement on two cards": (
            f"fit --model {experts} --gpu rtx3060+rtx4060 --context 32k",
            14,
        ),
    }

    def seconds(command: str) -> float:
        before = os.times()
        with tempfile.TemporaryDirectory() as folder:
            timed(command, folder)
        return sum(os.times()[2:4]) - sum(before[2:4])

    smallest = "run --model gpt2 --gpu t4 --context 8 --new-tokens 1 --no-advice"
    for name, (command, most) in commands.items():
        pairs = [(seconds(command), seconds(smallest)) for _ in range(3)]
        ours, unit = (median(times) for times in zip(*pairs, strict=True))
        yield Row(name, ours / unit, f"{ours:.2f} and {unit:.2f} s", most=most)


def plans() -> Iterator[Row]:
    """What a plan takes, over what it is allowed"""

    def usage(arguments: str) -> Any:
        command = [str(BUILD / "bin" / "memprof"), "plan", *arguments.split()]
        child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, status, used = os.wait4(child.pid, 0)
        if status:
            raise subprocess.CalledProcessError(status, command)
        return used

    deepseek = accuracy.DATA / "configs" / "deepseek-ai--DeepSeek-V3.json"
    for name, load in {
        "200 users": "--users 200 --context 8k",
        "20 requests a second": "--requests-per-second 20 --prompt-tokens 200-4k",
    }.items():
        used = usage(f"--model {deepseek} {load} --token-time 50ms")
        seconds = used.ru_utime + used.ru_stime
        yield Row(f"DeepSeek-V3, {name}", seconds / 15, f"{seconds:.1f} CPU-s", most=1)
    with tempfile.NamedTemporaryFile("w") as trace:
        for i in range(10**6):
            lengths = {"input_length": 100 + i * 7919 % 4000, "output_length": 1 + i * 613 % 500}
            print(json.dumps({"timestamp": 50 * i, "hash_ids": [i] * 20} | lengths), file=trace)
        trace.flush()
        gib = usage(f"--model llama-3.1-8b --gpu h100 --trace {trace.name}").ru_maxrss / 2**20
    yield Row("a trace of a million requests", gib, "GiB at the peak", most=1)


def prediction() -> Iterator[Row]:
    """What predicting times adds to a run of Phi-3"""
    config, price = preset("phi3"), Pricer(BUILD)
    workload = {"dtype": "fp16", "batch": 1, "context": 4096, "new_tokens": 32}
    host = json.loads(latency.HOSTS.read_text())
    began = time.perf_counter()
    price(host=host, cases=[price(card=cards()["t4"], config=config, workload=workload)])
    ours = time.perf_counter() - began
    with tempfile.TemporaryDirectory() as folder:
        whole = timed("run --model phi3 --gpu t4 --dtype fp16 --context 4k --no-advice", folder)
        program = [sys.executable, str(HERE / "hook_prediction.py"), json.dumps(config)]
        command = [str(BUILD / "bin" / "memprof"), "exec", "--gpu", "t4", "--", *program]
        output = subprocess.run(command, cwd=folder, capture_output=True, check=True).stdout
    yield Row("built in: with over without", whole / (whole - ours), f"{ours:.3f} s", most=1.25)
    recorded, bare = json.loads(output)
    yield Row("the hook: with over without", recorded / bare, f"{bare:.2f} s without", most=1.25)


def exec_costs(flags: list[str], most: float, more: dict[str, str]) -> Iterator[Row]:
    """Each program's processor time under `exec`, over that with `flags`."""
    os.environ["MEMPROF_CACHE"] = str(CACHE)
    programs_of = runpy.run_path(str(exec_cost.TESTS / "stack" / "stacks.py"))["programs_of"]
    commands = exec_cost.commands(programs_of("torch-2.16"), programs_of("vllm-0.35"))
    for name, arguments in (more | commands).items():
        seconds = partial(exec_cost.processor_seconds, BUILD / "bin" / "memprof", arguments)
        # The first start compiles Python's bytecode.
        seconds([])
        pairs = [(seconds([]), seconds(flags)) for _ in range(TURNS)]
        ours, bare = (median(times) for times in zip(*pairs, strict=True))
        yield Row(name, ours / bare, f"{ours:.1f} and {bare:.1f} s", most=most)


def sandbox() -> Iterator[Row]:
    """Processor time under `exec`, with its sandbox over without"""
    return exec_costs(["--allow-writes", "/", "--allow-network"], 1.1, {})


def stacks() -> Iterator[Row]:
    """Processor time under `exec`, with stacks over without"""
    program = f"-- {sys.executable} {HERE}/many_steps.py"
    long_runs = {"200 new tokens": f"{program} generate", "40 training steps": f"{program} train"}
    return exec_costs(["--no-stacks"], 1.25, long_runs)


def compare() -> Iterator[Row]:
    """memprof compare, on copies of a run without its timeline"""
    with tempfile.TemporaryDirectory() as folder:
        timed("run --model phi3 --gpu t4 --dtype fp16 --context 512 --no-advice", folder)
        profile = json.loads(Path(folder, "profile.json").read_text())
        run = profile["runs"][0] | {"timeline": []}
        for count in (1000, 10000):
            runs = [
                run | {"id": str(i), "workload": run["workload"] | {"batch": i + 1}}
                for i in range(count)
            ]
            Path(folder, f"a{count}").write_text(json.dumps(profile | {"runs": runs}))
            Path(folder, f"b{count}").write_text(json.dumps(profile | {"runs": runs[::-1]}))
        yield in_turns(
            "10,000 runs over 1,000", "compare a10000 b10000", "compare a1000 b1000", folder, 12
        )


def top() -> Iterator[Row]:
    """memprof top with 8 GPUs and 100 processes from an NVML double, and from a DRM tree"""
    share = top_monitor.core_share(BUILD)
    yield Row("processor over elapsed time at 1 Hz", share, "KempnerPulse states 0.08", most=0.02)
    share = top_monitor.drm_core_share(BUILD)
    yield Row("the same for DRM, among 1,000 processes", share, "", most=0.02)
    before, after = top_monitor.resident_bytes(BUILD)
    yield Row(
        "memory after 10^5 samples over before",
        after / before,
        f"{after - before:+} bytes",
        most=1.02,
    )


def engine_starts() -> Iterator[Row]:
    """Processor time of Llama-3.1-8B's start in vLLM, over that under an earlier memprof"""
    os.environ["MEMPROF_CACHE"] = str(CACHE)
    sys.path.append(str(HERE.parent / "tests" / "e2e"))
    stacks = runpy.run_path(str(HERE.parent / "tests" / "stack" / "stacks.py"))
    programs = stacks["programs_of"]("vllm-0.36")
    config = preset("llama-3.1-8b") | {"architectures": ["LlamaForCausalLM"]}
    with tempfile.TemporaryDirectory() as cache:
        theirs, first, repeated = (
            engine_start.start_seconds(memprof, programs, config, Path(cache))
            for memprof in (engine_start.released_memprof(CACHE), *[BUILD / "bin" / "memprof"] * 2)
        )
    yield Row("a first start", first / theirs, f"{first:.0f} and {theirs:.0f} s", most=1 / 2)
    yield Row("a repeated one", repeated / theirs, f"{repeated:.0f} s", most=1 / 3)


BENCHMARKS: dict[str, Callable[[], Iterator[Row]]] = {
    "virtual": virtual,
    "overhead": overhead,
    "hook": hook,
    "kernels": kernels,
    "llama-cpp": llama_cpp,
    "avx2": avx2,
    "answers": answers,
    "plans": plans,
    "prediction": prediction,
    "sandbox": sandbox,
    "stacks": stacks,
    "compare": compare,
    "top": top,
    "start": engine_starts,
}


def main(names: list[str]) -> int:
    if names[:1] == ["accuracy"]:
        return accuracy.main(BUILD, CACHE, names[1:])
    if names[:1] == ["training"]:
        return training.main(BUILD, CACHE, names[1:])
    if names[:1] == ["training-speed"]:
        return training_speed.main(BUILD, CACHE, names[1:])
    if names[:1] == ["gguf-speed"]:
        rows = accuracy.DATA / "deployments" / "llama_cpp_speed.csv"
        table = next((Path(name) for name in names[1:] if name != "--fit"), rows)
        return gguf_speed.main(BUILD / "bin" / "memprof", table, "--fit" in names)
    if names[:1] in (["latency"], ["curves"]):
        if not (accuracy.DATA / "latency").is_dir():
            print(f"{accuracy.DATA} has no folder latency; set MEMPROF_TEST_DATA", file=sys.stderr)
            return 2
        return latency.main(BUILD, names[1:]) if names[0] == "latency" else fit_curves.main(BUILD)
    if unknown := set(names) - set(BENCHMARKS):
        print(
            f"unknown benchmark {min(unknown)}; choose from {', '.join(BENCHMARKS)}, "
            "accuracy, training, training-speed, latency, curves, gguf-speed",
            file=sys.stderr,
        )
        return 2
    missed = False
    for name in names or BENCHMARKS:
        print(BENCHMARKS[name].__doc__, flush=True)
        for row in BENCHMARKS[name]():
            print(row, flush=True)
            missed = missed or row.missed
    return int(missed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[3:]))
