"""Programs that train, under `memprof exec`."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from fake_hub import REPOSITORY, FakeHub
from harness import GIB, MIB, torchrun

PROGRAMS = Path(__file__).parents[1] / "programs"
PYTHON = Path(sys.executable)
TRAIN = PYTHON, PROGRAMS / "optimise.py"
WEIGHTS = ["model.safetensors"]
ALLOCATE = """import ctypes, sys
size = ctypes.c_size_t(int(sys.argv[1][5:]) * 10 << 20)
sys.exit(bool(ctypes.CDLL(None).cudaMalloc(ctypes.byref(ctypes.c_void_p()), size)))"""
LOGITS = 8 * 128 * 30000 * 4


def codes(run):
    return [finding["code"] for finding in run.get("findings", [])]


@pytest.mark.parametrize("kind", ["plain", "fused", "8bit", "adapter", "fsdp", "fsdp2", "ddp"])
def test_gradients_and_state_are_the_bytes_of_those_tensors(kind, memprof):
    ranks = 2 if kind in ("fsdp", "fsdp2", "ddp") else 1
    program = torchrun(PYTHON, 2, TRAIN[1]) if ranks == 2 else TRAIN
    result = memprof(f"exec --gpu l4 --gpu-count {ranks} --", *program, kind)
    own = json.loads(result.stdout.splitlines()[0])
    for run in memprof.saved()["runs"]:
        memory, roles = run["memory"], run["memory"]["roles_at_peak"]
        assert {name: memory[name] for name in own} == own
        assert roles["optimizer_state"] == own["optimizer_state_bytes"]
        # The log-probabilities, their gradient and that of the logits.
        assert roles["logits"] == pytest.approx(3 * LOGITS, rel=0.001)
        assert roles["saved_activations"] == pytest.approx(5 * MIB, abs=1.1 * MIB)
        assert [phase["name"] for phase in run["phases"]] == ["forward", "backward", "optimizer"]
        assert (memory["peak_phase"], run["warnings"]) == ("backward", [])
        if kind == "ddp":
            assert roles["communication"] >= own["gradients_bytes"]
    assert "Largest part logits and loss" in memprof.report()
    assert ("  frozen weights" in result.stderr) == (kind == "adapter")
    assert "INT8" not in result.stderr


def test_the_whole_need_takes_a_flag(memprof):
    small = "exec --gpu t4 --gpu-memory 400MiB"
    once = memprof(small, "--", *TRAIN, "plain", status=1)
    profile = memprof.saved()
    assert once.stderr.count("Traceback") == 1
    assert codes(profile["runs"][0]) == ["cut_short"]
    assert {one["saves"]["allocated_bytes"] for one in profile["recommendations"]} == {None}
    assert "only what was reached" in memprof.report()
    assert "needed at the least" not in once.stderr

    memprof(small, "--rerun --", *TRAIN, "plain", status=1)
    [rerun] = memprof.saved()["runs"]
    assert "DOES NOT FIT: optimise.py, by at least" in memprof.report()
    memprof("exec --gpu t4 --rerun --", *TRAIN, "plain")
    [whole] = memprof.saved()["runs"]
    assert (rerun["status"], rerun["warnings"]) == ("out_of_memory", [])
    assert rerun["memory"]["roles_at_peak"] == whole["memory"]["roles_at_peak"]
    assert rerun["memory"]["headroom_bytes"] < 0


@pytest.mark.parametrize("family", ["llama", "mixtral"])
def test_advice_is_for_the_model_that_learns(family, memprof):
    memprof(
        "exec --gpu l4 --weights synthetic --steps 2 --", PYTHON, PROGRAMS / "distil.py", family
    )
    profile = memprof.saved()
    saves = {one["action"]: one["saves"]["allocated_bytes"] for one in profile["recommendations"]}
    assert profile["runs"][0]["training"]["micro_batch"] == 4
    if family == "llama":
        assert saves["LoRA of rank 16"] > profile["runs"][0]["memory"]["optimizer_state_bytes"]
    else:
        assert [action for action in saves if "LoRA" in action or "shard" in action] == []


def test_steps_end_a_long_loop_before_it_can_save(memprof):
    memprof("exec --gpu t4 --steps 3 --", *TRAIN, "saving 1 1000000000")
    [run] = memprof.saved()["runs"]
    assert (run["status"], run["training"]["steps"], run["warnings"]) == ("ok", 3, [])
    assert not (memprof.folder / "layers.pt").exists()
    assert "ended after 3 steps" in memprof.report()


def test_a_single_step_is_warned_of_and_its_checkpoint_withheld(memprof):
    memprof("exec --gpu t4 --", *TRAIN, "saving 1 1")
    [run] = memprof.saved()["runs"]
    assert (codes(run), run["withheld"]["paths"]) == (["one_step"], ["layers.pt"])


def python(code):
    return PYTHON, "-c", Path(code)


def test_a_step_is_whole_when_every_parameter_has_had_one(memprof):
    """DeepSpeed's ZeRO-3 steps its optimiser once for each group of parameters."""
    code = """import torch
parts = [torch.empty(1 << 28, device="cuda", requires_grad=True) for _ in range(8)]
adam = torch.optim.AdamW(parts, fused=True)
for part in parts * 2:
    part.grad = torch.empty_like(part)
    adam.step()
    part.grad = None"""
    memprof("exec --gpu l4 --steps 2 --rerun --", *python(code), status=1)
    [run] = memprof.saved()["runs"]
    assert run["verdict"] == "does_not_fit"
    assert run["memory"]["headroom_bytes"] / GIB == pytest.approx(-3.19, abs=0.01)


def test_known_integers_stay_known_when_a_checkpoint_recomputes(memprof):
    code = """import torch.utils.checkpoint
sizes, rows = torch.tensor([2, 6]).cuda(), torch.ones(8, 4, device="cuda", requires_grad=True)
def by_piece(rows):
    return torch.cat([piece.exp() for piece in rows.split(sizes.tolist())])
for reentrant in (False, True):
    torch.utils.checkpoint.checkpoint(by_piece, rows, use_reentrant=reentrant).sum().backward()"""
    memprof("exec --gpu t4 --", *python(code))
    assert not memprof.saved()["runs"][0].get("unanswered_reads")


def test_importing_vllm_does_not_make_it_the_engine(memprof, tmp_path):
    (tmp_path / "vllm.py").write_text("__version__ = '0.35.0'")
    code = f"import runpy, vllm; runpy.run_path('{TRAIN[1]}', run_name='__main__')"
    memprof("exec --gpu t4 --", *python(code), "plain")
    assert "vLLM" not in memprof.report()
    assert memprof.saved()["recommendations"]


def test_a_search_says_where_the_peak_stops_growing(memprof):
    capped = ALLOCATE.replace("int(sys.argv[1][5:])", "min(8, int(sys.argv[1][5:]))")
    memprof("exec --gpu t4 --search n=1..256 --", PYTHON, "-S -c", Path(capped), "size={n}")
    search = memprof.saved()["search"]
    assert (search["value"], search["same_peak_at"]) == (8, 256)
    assert "NO LIMIT FOUND" in memprof.report()


def test_a_search_finds_the_last_value_that_fits(memprof):
    program = PYTHON, "-S -c", Path(ALLOCATE), "size={n}"
    memprof("exec --gpu t4 --gpu-memory 1GiB --search n=3..1000 --", *program)
    search = memprof.saved()["search"]
    # The card less its context of 133 MiB, in pieces of 10 MiB.
    assert (search["value"], search["too_large"]) == (89, 90)
    assert search["tried"][0] == 3
    assert "LARGEST THAT FITS: n=89; 90 does not" in memprof.report()
    memprof("exec --gpu t4 --gpu-memory 1GiB --search n=200..300 --", *program, status=1)
    assert memprof.saved()["search"]["value"] is None
    memprof("exec --gpu t4 --search n=1..9 -- false {n}", status=1)
    assert "search" not in memprof.saved()
    assert "The search stopped at n=1" in memprof.report()


def test_a_search_for_a_batch_takes_few_runs(memprof):
    memprof("exec --gpu t4 --gpu-memory 4GiB --search batch=1..256 --", *TRAIN, "fused {batch}")
    profile = memprof.saved()
    search = profile["search"]
    assert search["too_large"] == search["value"] + 1
    assert profile["runs"][0]["training"]["micro_batch"] == search["value"]
    assert len(search["tried"]) <= 8


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--search batch", "NAME=LOW..HIGH"),
        ("--search batch=9..2", "HIGH"),
        ("--search size=1..2", "needs {size}"),
        ("--steps 0", "--steps"),
        ("--weights dummy", "synthetic"),
    ],
)
def test_bad_flags_are_refused_before_the_program_runs(flags, message, memprof):
    assert message in memprof.refusal("exec --gpu t4", flags, "-- touch ran {batch}", status=125)
    assert not (memprof.folder / "ran").exists()


def test_synthetic_weights_allocate_as_the_real_load_does(memprof, tmp_path):
    import torch
    import transformers

    shapes = {"hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 2}
    shapes |= {"num_attention_heads": 4, "num_key_value_heads": 2, "vocab_size": 2000}
    configs = {
        "tied": transformers.LlamaConfig(**shapes, tie_word_embeddings=True),
        "experts": transformers.MixtralConfig(**shapes),
    }
    for name, config in configs.items():
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
        model.save_pretrained(tmp_path / "real" / name)
        shutil.copytree(tmp_path / "real" / name, tmp_path / name, ignore=lambda *_: WEIGHTS)
    # Only the checkpoint's header says that this one has 16 bits.
    on_hub = tmp_path / "real" / "tied" / "config.json"
    on_hub.write_text(json.dumps(json.loads(on_hub.read_text()) | {"dtype": None}))
    hub = FakeHub(on_hub.parent)
    memprof.environment = hub.environment(memprof.environment, tmp_path / "home")
    settings = {"USE_HUB_KERNELS": "0", "HF_DEACTIVATE_ASYNC_LOAD": "1"}
    load = "--", PYTHON, PROGRAMS / "pretrained.py"
    try:
        real = memprof("exec --gpu l4", *load, "real/tied real/experts real/tied", env=settings)
        flags = "exec --gpu l4 --weights synthetic"
        synthetic = memprof(flags, *load, "tied experts", REPOSITORY, env=settings)
    finally:
        hub.stop()
    assert synthetic.stdout == real.stdout
    assert memprof.saved()["runs"][0]["warnings"] == []
    stored = [
        headers for verb, _, in_storage, headers in hub.requests if in_storage and verb == "GET"
    ]
    assert stored
    assert all("range" in map(str.lower, headers) for headers in stored)
    assert not list((tmp_path / "home").rglob("*.safetensors"))
