"""Checks memprof on a real GPU. It needs only a driver and the torch==2.11.0 wheel.

usage: check.py [--rehearse] [STEP...]

Profiles are saved in ./gpu-check-results. A STEP is a method of Checks; the default is all of them.
With --rehearse it accepts the virtual GPU as its card, which tests this script and nothing else.
"""

import importlib.metadata
import importlib.util
import json
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from kernel_rates import kernel_rates

HERE = Path(__file__).resolve().parent
MEMPROF = HERE / "bin" / "memprof"
RESULTS = Path("gpu-check-results")
REHEARSAL = "--rehearse" in sys.argv
MODELS = ("tinyllama-1.1b", "phi3")
FAMILIES = ("gpt2", "gemma-2-2b", "gemma-3-1b", "qwen3.5-0.8b", "deepseek-v2-lite", "gpt-oss-20b")
ONE_PASS = "--device cuda --context 1k --batch 2 --new-tokens 8 --repeats 0 --no-advice"
CHUNKED_SERVER = "--runtime server --prefill-chunk 256"
SWEEP = "--device cuda --dtype fp16,int8 --context 512,2k --new-tokens 64"
TOO_LARGE = "--model phi3 --device cuda --context 4k --batch 512 --repeats 0 --no-advice"
STACK_PROGRAMS = [
    "graph",
    "lora",
    "resnet",
    "resnet_half",
    "resnet_inference",
    "compiled",
    "compiled_graph",
]
CUDA_CALLS = ("plain", "managed", "small", "pitched", "pool", "kept-pool", "mapped", "reset")
TWIN_TOLERANCES = {"peak_bytes": 0, "peak_allocated_bytes": 0.005, "peak_reserved_bytes": 0.03}
RANDOM_MODEL = """
import transformers as t
sizes = {"vocab_size": 1000, "hidden_size": 256, "intermediate_size": 512}
config = t.LlamaConfig(**sizes, num_hidden_layers=2, num_attention_heads=4)
t.LlamaForCausalLM(config).half().save_pretrained("random-model")
"""
UNTOUCHED = """
import glob, os, sys, torch
torch.ones(8, 8, device="cuda").mm(torch.ones(8, 8, device="cuda"))
opened = [os.path.realpath(path) for path in glob.glob("/proc/self/fd/*")]
sys.exit(", ".join(f"it opened {path}" for path in opened if "/dev/nvidia" in path) or 0)
"""
WITH_HISTORY = """
import runpy, sys, torch
_, snapshot, *sys.argv = sys.argv
torch.cuda.memory._record_memory_history(stacks="python")
runpy.run_path(sys.argv[0])
torch.cuda.memory._dump_snapshot(snapshot)
"""

Run = dict[str, Any]


class CheckFailed(Exception):
    pass


class CheckSkipped(Exception):
    pass


def require(condition: object, problem: str) -> None:
    if not condition:
        raise CheckFailed(problem)


def need_transformers() -> None:
    if importlib.util.find_spec("transformers") is None:
        raise CheckSkipped("it needs Transformers")


def use_the_wheel() -> None:
    try:
        torch = importlib.metadata.distribution("torch")
    except importlib.metadata.PackageNotFoundError:
        sys.exit("torch is not installed: pip install torch==2.11.0")
    if torch.version not in ("2.11.0", "2.11.0+cu130"):
        sys.exit(f"torch is {torch.version}; this needs 2.11.0 for CUDA 13.0")
    folders = [HERE / "lib", torch.locate_file("torch/lib"), torch.locate_file("nvidia/cu13/lib")]
    inherited = filter(None, [os.environ.get("LD_LIBRARY_PATH")])
    os.environ["LD_LIBRARY_PATH"] = ":".join([*map(str, folders), *inherited])


def profile(name: str, flags: str, extra_environment: dict[str, str] | None = None) -> list[Run]:
    command = [str(MEMPROF), "run", *flags.split(), "--json", "-o", name]
    environment = os.environ | (extra_environment or {})
    result = subprocess.run(command, cwd=RESULTS, env=environment, capture_output=True, text=True)
    require(result.stdout, result.stderr.strip().rpartition("\n")[2])
    runs: list[Run] = json.loads(result.stdout)["runs"]
    require(result.returncode == 0, "; ".join(run["error"] or "ok" for run in runs))
    return runs


def execute(
    name: str,
    flags: str,
    *arguments: str,
    above: dict[str, str] | None = None,
    program: str = sys.executable,
) -> Run:
    command = [str(MEMPROF), "exec", *flags.split(), "-o", name, "--", program, *arguments]
    environment = os.environ | (above or {})
    result = subprocess.run(command, cwd=RESULTS, env=environment, capture_output=True, text=True)
    require(result.returncode == 0, result.stderr[-2000:])
    run: Run = json.loads((RESULTS / name).read_text())["runs"][0]
    return run


def compare_twins(pairs: list[tuple[Run, Run]]) -> str:
    require(all(real["status"] == twin["status"] for real, twin in pairs), "the verdicts differ")
    worst = {
        field: max(abs(twin["memory"][field] / real["memory"][field] - 1) for real, twin in pairs)
        for field in TWIN_TOLERANCES
    }
    summary = ", ".join(f"{field} {error:.3%}" for field, error in worst.items())
    require(all(worst[field] <= TWIN_TOLERANCES[field] for field in worst), summary)
    return summary


def run_tests(pattern: str) -> str:
    command = [str(HERE / "bin" / "torch_tests"), f"--gtest_filter={pattern}", "--gtest_brief=1"]
    result = subprocess.run(command, capture_output=True, text=True)
    require(result.returncode == 0, (result.stdout + result.stderr)[-2000:])
    if "SKIPPED" in result.stdout:
        raise CheckSkipped("its tests need hardware")
    return result.stdout.strip().rpartition("] ")[2]


class Checks:
    def __init__(self, device: dict[str, Any]) -> None:
        self.device = device
        self.runs: dict[str, list[Run]] = {}

    def finished_runs(self) -> list[Run]:
        runs = [run for runs in self.runs.values() for run in runs if run["status"] == "ok"]
        require(runs, "no run finished")
        return runs

    def kernels(self) -> str:
        return run_tests("RealGpu.*")

    def candidate(self) -> str:
        return run_tests("CandidateOnRealGpu.*")

    def ledger(self) -> str:
        return run_tests("Profiler/*:Runner.*")

    def profiles(self) -> str:
        for model in MODELS:
            self.runs[model] = profile(f"{model}.json", f"--model {model} {SWEEP} --repeats 4")
        return f"{len(self.finished_runs())} runs, in {RESULTS}"

    def cupti(self) -> str:
        for run in self.finished_runs():
            require("trace" not in run["unavailable"], run["unavailable"].get("trace", ""))
            lost = {k: v for k, v in run["trace"].items() if k.endswith("_records") and v}
            require(not lost, f"{run['id']}: {lost}")
            for phase in run["phases"]:
                busy_ms, timed_ms = phase["trace"]["busy_ms"], phase["time"]["median_ms"]
                require(0 < busy_ms < 1.25 * timed_ms, f"busy {busy_ms} ms of {timed_ms} ms")
        return "every launch was tied to a phase"

    def nvml(self) -> str:
        runs = self.finished_runs()
        for run in runs:
            require(run["sensors"], run["unavailable"].get("sensors", ""))
            held = run["sensors"]["process_bytes"]
            require(held is None or held > run["memory"]["weights_bytes"], f"it holds {held} bytes")
        require(any(run["sensors"]["power_watts"] for run in runs), "no run has a figure for power")
        return f"{runs[-1]['memory']['outside_allocator_bytes'] >> 20} MiB outside the allocator"

    def above_twin(self) -> dict[str, str]:
        """The environment in which a virtual copy of the card stands in for it."""
        device, outside = self.device, self.finished_runs()[0]["memory"]["outside_allocator_bytes"]
        major, minor = divmod(device["compute_capability"], 10)
        card = [
            f"{major}.{minor}",
            device["multiprocessors"],
            device["capacity_bytes"],
            outside,
            "twin",
        ]
        return {
            "LD_LIBRARY_PATH": f"{HERE}/lib/memprof/virtual-gpu:{os.environ['LD_LIBRARY_PATH']}",
            "LD_PRELOAD": "libmemprof_virtual_gpu.so",
            "MEMPROF_VIRTUAL_GPU": ",".join(map(str, card)),
        }

    def twin(self) -> str:
        above = self.above_twin()
        pairs: list[tuple[Run, Run]] = []
        for model, runs in self.runs.items():
            twins = profile(f"{model}-twin.json", f"--model {model} {SWEEP} --repeats 0", above)
            pairs += zip(runs, twins, strict=True)
        return compare_twins(pairs)

    def families(self) -> str:
        asked = {model: f"--model {model}" for model in FAMILIES}
        asked[f"{MODELS[0]}_server"] = f"--model {MODELS[0]} {CHUNKED_SERVER}"
        pairs: list[tuple[Run, Run]] = []
        for name, model in list(asked.items())[: 1 if REHEARSAL else None]:
            runs = profile(f"{name}.json", f"{model} {ONE_PASS}")
            twins = profile(f"{name}-twin.json", f"{model} {ONE_PASS}", self.above_twin())
            pairs += zip(runs, twins, strict=True)
        return compare_twins(pairs)

    def own_program(self) -> str:
        program = str(HERE / "train.py")
        real = execute("train.json", "--device cuda", program)
        twin = execute("train-twin.json", "--device cuda", program, above=self.above_twin())
        require(real["memory"]["weights_bytes"], "the hook found no weights")
        execute("untouched.json", "--gpu t4", "-c", UNTOUCHED)
        return compare_twins([(real, twin)]) + "; --gpu left the card alone"

    def cuda_calls(self) -> str:
        """A rehearsal has no CUPTI, so there the virtual card records both runs."""
        program = str(HERE / "bin" / "cuda_calls")
        alone = {"LD_PRELOAD": "libmemprof_virtual_gpu.so"} if REHEARSAL else None
        pairs: list[tuple[Run, Run]] = []
        for mode in CUDA_CALLS:
            real = execute(f"{mode}.json", "--device cuda", mode, above=alone, program=program)
            require(real["memory"]["peak_bytes"], f"CUPTI gave no events: {real['warnings']}")
            card = self.catalogue_card()
            twin = execute(f"{mode}-twin.json", card, mode, above=alone, program=program)
            pairs.append((real, twin))
        return compare_twins(pairs)

    def catalogue_card(self) -> str:
        """The flags for the catalogue's virtual card of this kind."""
        return f"--gpu {self.device['name'].replace(' ', '')}"

    def too_large(self) -> str:
        command = [str(MEMPROF), "run", *TOO_LARGE.split(), "-o", "too-large.json"]
        subprocess.run(command, cwd=RESULTS, capture_output=True, check=False)
        run = json.loads((RESULTS / "too-large.json").read_text())["runs"][0]
        require(run["status"] == "out_of_memory", f"its status is {run['status']}")
        return str(run["error"])

    def quality(self) -> str:
        if REHEARSAL:
            raise CheckSkipped("a virtual GPU computes nothing")
        need_transformers()
        subprocess.check_call([sys.executable, "-c", RANDOM_MODEL], cwd=RESULTS)
        flags = "--model random-model --weights real --tokens tokens.txt --device cuda"
        (RESULTS / "tokens.txt").write_text(" ".join(str(n * 7 % 1000) for n in range(512)))
        run = profile("quality.json", f"{flags} --dtype fp16,int8 --context 256")[-1]
        require(run["quality"], run["unavailable"].get("quality", ""))
        return json.dumps(run["quality"])

    def stack(self) -> str:
        lines, missed = [], []
        for name in STACK_PROGRAMS[:1] if REHEARSAL else STACK_PROGRAMS:
            program = str(HERE / "stack.py"), name
            real = execute(f"{name}.json", "--device cuda", *program)
            twin = execute(f"{name}-twin.json", self.catalogue_card(), *program)
            codes = [finding["code"] for finding in real.get("findings", [])]
            unconfirmed = " (NVML had no figure for it)" * ("context_unconfirmed" in codes)
            peaks = [run["memory"]["peak_allocated_bytes"] for run in (real, twin)]
            outside = [run["memory"]["outside_allocator_bytes"] >> 20 for run in (real, twin)]
            error = peaks[1] / peaks[0] - 1
            lines.append(f"\n    {name:<18}peak {error:+.2%}, outside {outside} MiB{unconfirmed}")
            # cuDNN's workspace is assumed.
            if abs(error) > (0.25 if name.startswith("resnet") else 0.005):
                missed.append(name)
        require(not missed, "".join(lines))
        return "".join(lines)

    def lines(self) -> str:
        """The source lines that hold the peak of a LoRA step, by PyTorch's own snapshot."""
        found = []
        for name, card in (("lines", "--device cuda"), ("lines-twin", self.catalogue_card())):
            snapshot = (RESULTS / f"{name}.pickle").resolve()
            program = "-c", WITH_HISTORY, str(snapshot), str(HERE / "stack.py"), "lora"
            execute(f"{name}.json", f"{card} --allow-writes {snapshot.name}", *program)
            text = subprocess.check_output([MEMPROF, "report", snapshot, "--json"], text=True)
            (RESULTS / f"{name}.json").write_text(text)
            found.append(json.loads(text)["runs"][0]["memory"]["groups_at_peak"])
        require(found[0] == found[1], f"the card has {found[0]}, and its twin {found[1]}")
        return f"{len(found[0])} lines hold the same bytes"

    def measure(self, script: str, *names: str) -> str:
        """Saves what a script prints, for the catalogue."""
        if REHEARSAL:
            raise CheckSkipped("it measures a card")
        for name in names:
            command = [sys.executable, str(HERE / script), name]
            (RESULTS / f"{name}.json").write_text(subprocess.check_output(command, text=True))
        return ", ".join(f"{name}.json" for name in names)

    def driver(self) -> str:
        names = "libraries", "graphs", "buffers", "pools", "convolutions", "attributes"
        return self.measure("driver_costs.py", *names)

    def operators(self) -> str:
        need_transformers()
        return self.measure("operator_times.py", "operator-times")

    def monitor(self) -> str:
        if REHEARSAL:
            raise CheckSkipped("it needs a driver")
        text = subprocess.check_output([MEMPROF, "top", "--once", "--json"], text=True)
        (RESULTS / "top.json").write_text(text)
        gpus = [gpu for gpu in json.loads(text)["gpus"] if gpu["name"] == self.device["name"]]
        require(gpus and not gpus[0]["stale"], "it has no readings of the card")
        usable = gpus[0]["memory_total_bytes"] - (gpus[0]["memory_reserved_bytes"] or 0)
        capacity = self.device["capacity_bytes"]
        require(abs(usable / capacity - 1) < 0.01, f"NVML has {usable} bytes, and CUDA {capacity}")
        return f"{sum(value is not None for value in gpus[0].values())} of {len(gpus[0])} fields"

    def benchmark(self) -> str:
        if REHEARSAL:
            raise CheckSkipped("a virtual GPU has no speed")
        rates = kernel_rates(HERE / "bin" / "kernel_bench", "cuda")
        (RESULTS / "kernel-rates.json").write_text(json.dumps(rates, indent=2))
        ceiling = rates["bandwidth"]
        table = "".join(
            f"\n    {n:<24}{r / 1e9:8.0f} GB/s{r / ceiling:6.0%}" for n, r in rates.items()
        )
        require(
            rates["memprof int8"] >= 0.8 * ceiling, "int8 is under 80% of the bandwidth" + table
        )
        return table


STEPS: list[tuple[str, Callable[[Checks], str]]] = [
    ("kernels against the reference", Checks.kernels),
    ("the candidate kernel against it", Checks.candidate),
    ("ledger against LibTorch", Checks.ledger),
    ("profiles", Checks.profiles),
    ("CUPTI", Checks.cupti),
    ("NVML", Checks.nvml),
    ("card against its virtual twin", Checks.twin),
    ("other families against it", Checks.families),
    ("exec against its virtual twin", Checks.own_program),
    ("CUDA's own calls through CUPTI against it", Checks.cuda_calls),
    ("top", Checks.monitor),
    ("a model that does not fit", Checks.too_large),
    ("quality", Checks.quality),
    ("LoRA, ResNet, torch.compile and graphs against the virtual card", Checks.stack),
    ("the lines at the peak", Checks.lines),
    ("what the driver holds", Checks.driver),
    ("operators' times", Checks.operators),
    ("matrix-vector benchmark", Checks.benchmark),
]


def find_card() -> Checks | str:
    """Or else why there is none."""
    try:
        flags = "--model gpt2 --device cuda --context 64 --repeats 0"
        device = profile("probe.json", flags)[0]["device"]
    except CheckFailed as error:
        if "cannot use cuda" not in str(error):
            sys.exit(f"FAILED to start: {error}")
        return str(error).partition("cuda:0: ")[2].partition(";")[0]
    if device["kind"] != "cuda" and not REHEARSAL:
        return "the card is virtual"
    print(("REHEARSAL, on no hardware: " if REHEARSAL else "On ") + device["name"])
    return Checks(device)


def main() -> int:
    use_the_wheel()
    RESULTS.mkdir(exist_ok=True)
    checks = find_card()
    counts = {"passed": 0, "failed": 0, "skipped": 0}
    chosen = set(sys.argv[1:]) - {"--rehearse"}
    for name, step in STEPS:
        if chosen and step.__name__ not in chosen:
            continue
        try:
            if isinstance(checks, str):
                raise CheckSkipped(checks)
            outcome, detail = "passed", step(checks)
        except CheckSkipped as reason:
            outcome, detail = "skipped", str(reason)
        except (CheckFailed, subprocess.CalledProcessError) as problem:
            outcome, detail = "failed", str(problem)
        counts[outcome] += 1
        print(f"{outcome.upper():<8}{name}: {detail}", flush=True)
    print(", ".join(f"{count} {outcome}" for outcome, count in counts.items()))
    return 1 if counts["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
