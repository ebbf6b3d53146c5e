"""Training, vision, speech and llama.cpp under `exec`, on the oldest and newest PyTorch."""

import subprocess
from pathlib import Path

import pytest
from gguf_files import write_gguf
from harness import MIB, ROOT, free_port, torchrun
from stacks import programs_of

PROGRAMS = ROOT / "tests" / "e2e" / "programs"
ENDS = pytest.mark.parametrize("stack", ["torch-2.8", "torch-2.16"])


def runs_of(memprof, flags, *program, **options):
    memprof("exec", flags, "--", *program, **options)
    runs = memprof.saved()["runs"]
    assert not [run["unanswered_reads"] for run in runs if run.get("unanswered_reads")]
    return runs


@pytest.mark.parametrize("gpu", ["l4", "h100"])
@pytest.mark.parametrize(
    "name", ["sft", "paged_optimiser", "resnet", "vit", "whisper", "static_cache", "experts"]
)
def test_a_workload_fits_and_is_split(name, gpu, memprof):
    program = programs_of("torch-2.16") / "python", Path(__file__).with_name("workloads.py"), name
    [run] = runs_of(memprof, f"--gpu {gpu}", *program)
    assert run["status"] == "ok"
    assert run["memory"]["at_peak"]["weights"] > 20 * MIB


@ENDS
@pytest.mark.parametrize("name", ["graph", "compiled", "compiled_graph", "resnet", "lora"])
def test_each_stand_in(stack, name, memprof):
    [run] = runs_of(
        memprof, "--gpu h100", programs_of(stack) / "python", PROGRAMS / "stack.py", name
    )
    assert (run["status"], run["warnings"]) == ("ok", [])
    assert run["memory"]["at_peak"]["weights"] > 0


@ENDS
@pytest.mark.parametrize(
    ("name", "cards", "weights_mib"),
    [
        ("sharded", 2, 64),
        ("sharded", 4, 32),
        ("sharded_flat", 4, 32 + 16),
        ("replicated", 2, 128),
        ("agree", 2, 0),
    ],
)
def test_ranks(stack, name, cards, weights_mib, memprof):
    program = torchrun(programs_of(stack) / "python", cards, PROGRAMS / "ranks.py", name)
    runs = runs_of(memprof, f"--gpu a100-80gb --gpu-count {cards}", *program)
    assert [(run["memory"]["weights_bytes"] or 0) // MIB for run in runs] == [weights_mib] * cards


@ENDS
def test_each_rank_has_a_steps_time(stack, memprof):
    program = torchrun(programs_of(stack) / "python", 2, PROGRAMS / "timed.py", "replicate")
    runs = runs_of(memprof, "--gpu a100-80gb --gpu-count 2", *program)
    # Three products of 0.88 ms at the A100's listed FLOP/s, in each of four layers.
    assert [10.5 < run["step"]["time"]["gpu_ms"] < 25 for run in runs] == [True, True]


@ENDS
def test_a_program_may_run_pytorchs_profiler(stack, memprof):
    program = programs_of(stack) / "python", PROGRAMS / "timed.py", "profile"
    assert memprof("exec --gpu l4 --", *program).stdout == "36\n"


@ENDS
@pytest.mark.parametrize("allocator", ["False", "True"])
def test_running_out_of_memory_is_pytorchs_own_error(stack, allocator, memprof):
    code = Path("import torch; torch.ones(8).cuda(); torch.empty(1 << 33, device='cuda')")
    setting = {"PYTORCH_CUDA_ALLOC_CONF": f"expandable_segments:{allocator}"}
    result = memprof(
        "exec --gpu t4 --", programs_of(stack) / "python", "-c", code, env=setting, status=1
    )
    assert "torch.OutOfMemoryError" in result.stderr
    assert memprof.saved()["runs"][0]["status"] == "out_of_memory"


def test_cuda_12_sees_the_same_card(memprof):
    code = Path(
        "import torch; p = torch.cuda.get_device_properties(0)\n"
        "print(p.name, p.uuid, p.total_memory, p.multi_processor_count, p.L2_cache_size)\n"
        "print(p.major, p.max_threads_per_multi_processor, p.regs_per_multiprocessor)\n"
        "print(p.shared_memory_per_multiprocessor, p.shared_memory_per_block_optin)"
    )
    old, new = (
        memprof("exec --gpu h100 --", programs_of(stack) / "python", "-c", code).stdout
        for stack in ("torch-2.8", "torch-2.16")
    )
    assert old == new


def test_llama_cpp_takes_what_it_did_on_a_real_t4(memprof):
    """Llama-3.2-1B in Q8_0, as in engines/llama_cpp.csv."""
    sizes = 2048, 8192, 128256, 32, 8
    model = write_gguf(memprof.folder / "model.gguf", layers=16, sizes=sizes, tied=True)
    port = free_port()
    server = programs_of("llama.cpp") / "llama-server", f"-c 4096 -np 1 --port {port} -m", model
    flags = f"--gpu t4 --until-healthy http://127.0.0.1:{port}/health"
    [run] = runs_of(memprof, flags, *server)
    split = [
        run["memory"]["at_peak"][name] / MIB for name in ("weights", "kv_cache", "activations")
    ]
    assert split == pytest.approx([1252.41, 128, 254.5], abs=0.02)


def test_a_real_run_never_gets_zeros_from_the_cache_of_datasets(memprof):
    code = """import datasets, torch
def double(row):
    on_card = torch.tensor(row["x"], device="cuda" if torch.cuda.is_available() else "cpu")
    return {"y": float(2 * on_card)}
print(datasets.load_dataset("csv", data_files="rows.csv")["train"].map(double)[0]["y"])"""
    (memprof.folder / "rows.csv").write_text("x\n1.5\n")
    memprof.environment |= {"HF_HOME": str(memprof.folder / "home"), "CUDA_VISIBLE_DEVICES": ""}
    program = [programs_of("torch-2.16") / "python", "-c", Path(code)]
    assert memprof("exec --gpu t4 --", *program).stdout == "0.0\n"
    assert subprocess.check_output(program, cwd=memprof.folder, env=memprof.environment) == b"3.0\n"
