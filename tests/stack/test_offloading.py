"""DeepSpeed's ZeRO stages, and the host's memory when they offload."""

import json
import re
import subprocess
from pathlib import Path

import pytest
from harness import A100, GIB, above_virtual_gpu, free_port, torchrun
from stacks import programs_of
from test_training import LLAMA_8B, SMALL, execute

ZERO = Path(__file__).with_name("zero.py")
PINNED = '{"device": "cpu", "pin_memory": true}'
OPTIMIZER, WEIGHTS = f'"offload_optimizer": {PINNED}', f'"offload_param": {PINNED}'
SAVE_WEIGHTS = """import transformers as t
t.AutoModelForCausalLM.from_config(t.AutoConfig.from_pretrained("model")).save_pretrained("model")"""

# Stage 3 reads its order of modules back from the card, which holds no values.
WITHOUT_A_HOOK = """import runpy, sys
import deepspeed.runtime.zero.partitioned_param_coordinator as coordinator
coordinator.assert_ints_same_as_other_ranks = lambda ints: None
runpy.run_path(sys.argv.pop(1), run_name="__main__")"""


def measured_in(printed):
    found = re.search(r"measured (\{.*?\})", printed)
    return found and json.loads(found[1])


def train(memprof, config, *settings, ranks=2, flags=""):
    """Returns the first rank's run, and what a rank measured itself."""
    launch = torchrun(programs_of("torch-2.16") / "python", ranks, ZERO, "model")
    flags = f"--gpu h200 --gpu-count {ranks} {flags}"
    result = execute(memprof, config, flags, *launch, Path("; ".join(settings)))
    runs = memprof.saved()["runs"]
    assert [(run["status"], run.get("unanswered_reads")) for run in runs] == [("ok", None)] * ranks
    return runs[0], measured_in(result.stdout)


def highest_peak(memprof):
    return max(run["memory"]["peak_bytes"] for run in memprof.saved()["runs"])


@pytest.mark.parametrize("loop", ["", "loop=True"])
def test_stage_3s_roles_are_its_tensors(loop, memprof):
    run, measured = train(memprof, SMALL, '"stage": 3', loop)
    memory = run["memory"]
    assert memory["optimizer_state_bytes"] == measured["state"]
    assert memory["roles_at_peak"]["gradients"] == measured["gradients"]
    assert memory["peak_allocated_bytes"] == measured["peak"]


def test_steps_are_whole_however_many_sub_groups_there_are(memprof):
    settings = '"stage": 3', '"sub_group_size": 50000000'
    run, _ = train(memprof, SMALL, *settings, flags="--steps 2")
    assert run["training"]["steps"] == 2
    shard = run["training"]["trainable_parameters"]
    assert run["memory"]["optimizer_state_bytes"] == pytest.approx(12 * shard, rel=0.001)


@pytest.mark.parametrize(
    ("baseline", "expected"),
    [
        ('"stage": 0', ["stage 2", "stage 3"]),
        ('"stage": 1', ["offloading the optimiser", "over 4 GPUs"]),
        (f'"stage": 1; {OPTIMIZER}', ["stage 2", "bucket"]),
        ('"stage": 3', ["offloading the optimiser", "offloading the weights", "sub-groups"]),
        (f'"stage": 3; {OPTIMIZER}; length=4096', ["offloading the weights", "releasing"]),
    ],
    ids=["0", "1", "1-offloaded", "3", "3-offloaded"],
)
def test_each_of_its_settings_saves_what_was_estimated(baseline, expected, memprof):
    run, _ = train(memprof, SMALL, baseline)
    before, host = highest_peak(memprof), run["memory"]["host_peak_bytes"]
    advice = [one for one in memprof.saved()["recommendations"] if one["baseline_run"] == run["id"]]
    errors = {}
    for one in advice:
        if setting := one["settings"].get("deepspeed"):
            ranks = int(setting[-1]) if "torchrun" in setting else 2
            after, _ = train(memprof, SMALL, baseline, setting, ranks=ranks)
            estimate = before - one["saves"]["allocated_bytes"]
            errors[one["action"]] = estimate / highest_peak(memprof) - 1
            if "host_bytes" in one:
                estimate = host + one["host_bytes"]
                errors[one["action"], "host"] = estimate / after["memory"]["host_peak_bytes"] - 1
    print(errors)
    assert errors == pytest.approx(dict.fromkeys(errors, 0), abs=0.25)
    assert [word for word in expected if not any(word in action for action in errors)] == []


@pytest.mark.parametrize("stage", ['"stage": 2', f'"stage": 3; {WEIGHTS}'], ids=["2", "3"])
def test_an_offloaded_8b_model_is_sized_in_little_ram(stage, memprof):
    run, measured = train(memprof, LLAMA_8B, stage, OPTIMIZER, ranks=1)
    print(measured, run["memory"]["host_peak_bytes"], run["memory"]["host_pinned_bytes"])
    assert measured["host"] < 6 * GIB
    # The 32-bit weights, their gradients and two moments.
    assert run["memory"]["host_peak_bytes"] > 16 * 8_030_261_248


@pytest.mark.parametrize("stage", ['"stage": 2', f'"stage": 3; {WEIGHTS}'], ids=["2", "3"])
def test_the_hosts_peak_is_that_of_a_run_that_touches_its_memory(stage, memprof):
    """That run has no hook, real weights, and PyTorch's Adam at work on the host."""
    settings = stage, OPTIMIZER, 'config={"zero_force_ds_cpu_optimizer": False}'
    run, _ = train(memprof, SMALL | {"num_hidden_layers": 2}, *settings, ranks=1)
    python, folder = programs_of("torch-2.16") / "python", memprof.folder
    subprocess.check_call([python, "-c", SAVE_WEIGHTS], cwd=folder)
    library = folder / "resident_pinned.so"
    subprocess.check_call(
        ["cc", "-shared", "-fPIC", ZERO.with_name(library.stem + ".c"), "-o", library]
    )
    rank = {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "1"}
    rank |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port()), "USE_HUB_KERNELS": "0"}
    environment = memprof.environment | rank | above_virtual_gpu(A100, preload=[str(library)])
    command = [python, "-c", WITHOUT_A_HOOK, ZERO, "model", "; ".join(settings)]
    printed = subprocess.check_output(command, cwd=folder, env=environment, text=True)
    touched = measured_in(printed)["host"]
    print(run["memory"]["host_peak_bytes"], touched)
    assert run["memory"]["host_peak_bytes"] == pytest.approx(touched, rel=0.1)
