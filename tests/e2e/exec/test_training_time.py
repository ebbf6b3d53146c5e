"""How long a program trains, under `memprof exec`."""

import sys
from pathlib import Path

import pytest
from harness import Memprof, torchrun

PYTHON = Path(sys.executable)
TIMED = Path(__file__).parents[1] / "programs" / "timed.py"
WIDTH, LAYERS, WORDS, TOKENS = 4096, 4, 1024, 8192
# By the A100's data sheet: one product in each layer, and one pass over a GB.
PRODUCTS_MS = LAYERS * 2 * TOKENS * WIDTH**2 / 312e9
GIGABYTE_MS = 1e3 / 2039


def step_of(memprof, *options, ranks=1):
    program = torchrun(PYTHON, ranks, TIMED) if ranks > 1 else (PYTHON, TIMED)
    memprof(f"exec --gpu a100-80gb --gpu-count {ranks} --", *program, *options)
    return memprof.saved()["runs"][0]["step"]


def part(step, name):
    return next(part for part in step["parts"] if part["name"] == name)


def products_ms(step, name):
    top = part(step, name)["operators"]["top"]
    return sum(row["total_ms"] for row in top if row["name"] == "mm") / step["timed_steps"]


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    memprof = Memprof(tmp_path_factory.mktemp("plain"))
    step_of(memprof)
    return memprof.saved()


def test_a_step_has_its_products_and_its_update(plain):
    step = plain["runs"][0]["step"]
    assert (step["timed_steps"], step["tokens"]) == (2, TOKENS)
    assert PRODUCTS_MS < products_ms(step, "forward") < 1.3 * PRODUCTS_MS
    assert 2 * PRODUCTS_MS < products_ms(step, "backward") < 2.6 * PRODUCTS_MS
    # It reads four 16-bit numbers for each parameter, and writes three.
    update_ms = 14e-9 * (LAYERS * WIDTH + WORDS) * WIDTH * GIGABYTE_MS
    assert update_ms < part(step, "optimizer")["time"]["gpu_ms"] < 1.2 * update_ms
    parts_ms = sum(part["time"]["median_ms"] for part in step["parts"])
    assert step["time"]["median_ms"] == pytest.approx(parts_ms)


@pytest.mark.parametrize("option", ["closure", "evaluate", "accumulate", "compile", "graph"])
def test_the_same_work_takes_as_long_however_it_is_called(option, plain, memprof):
    step = step_of(memprof, option)
    assert step["tokens"] == TOKENS
    expected_ms = plain["runs"][0]["step"]["time"]["gpu_ms"]
    assert step["time"]["gpu_ms"] == pytest.approx(expected_ms, rel=0.08)
    if option == "graph":
        assert step["time"]["host_ms"] < 0.05


def test_a_teachers_pass_is_part_of_the_step(memprof):
    step = step_of(memprof, "teach")
    assert step["tokens"] == TOKENS
    teaching, learning = (part(step, name)["time"]["gpu_ms"] for name in ("evaluation", "forward"))
    assert teaching == pytest.approx(learning, rel=0.03)


def test_checkpointing_costs_what_its_advice_says(memprof):
    before, plain = step_of(memprof, "activate"), memprof.saved()
    after = step_of(memprof, "activate", "recompute")
    assert products_ms(after, "backward") == pytest.approx(3 * products_ms(before, "forward"), 0.02)
    [advice] = (one for one in plain["recommendations"] if one["action"].startswith("gradient"))
    ratio = after["time"]["median_ms"] / before["time"]["median_ms"]
    assert advice["step_ratio"] == pytest.approx(ratio, rel=0.05)
    assert all("step_ratio" in one for one in plain["recommendations"])


def test_a_collective_costs_only_what_no_kernel_hides(memprof):
    awaited = part(step_of(memprof, "reduce", ranks=2), "forward")["operators"]
    # NVLink carries 300 GB/s each way, and NCCL reaches about half of that.
    least_ms = 2 * LAYERS * 2 * TOKENS * WIDTH / 300e6
    assert least_ms < awaited["transfer_ms"] < 2.2 * least_ms
    assert awaited["wait_ms"] == pytest.approx(awaited["transfer_ms"])
    hidden = part(step_of(memprof, "replicate", ranks=2), "backward")["operators"]
    assert hidden["wait_ms"] < 0.4 * hidden["transfer_ms"]


def test_a_program_keeps_its_own_profiler(memprof):
    result = memprof("exec --gpu t4 --", PYTHON, TIMED, "profile")
    assert int(result.stdout) == 3 * 3 * LAYERS
    assert "No times: the program runs PyTorch's profiler itself" in memprof.report()


def test_one_step_has_no_time(memprof):
    memprof("exec --gpu t4 --steps 1 --", PYTHON, TIMED)
    assert "No times: the first step is not timed" in memprof.report()


def test_cards_are_ranked_by_the_cost_of_the_work(memprof):
    (memprof.folder / "prices.csv").write_text("gpu,price\nl4,1\nh100,3\nrtx2060,0.01\n")
    flags = "--gpu l4,a100-80gb,h100 --prices prices.csv"
    result = memprof("exec", flags, "--", PYTHON, TIMED, "adapt")
    assert len({run["id"] for run in memprof.saved()["runs"]}) == 3
    table = result.stderr.partition("Cheapest first")[2].splitlines()[1:4]
    # An H100 has eight times an L4's FLOP/s, and an A100 no price here.
    assert [line.split()[0] for line in table] == ["h100", "l4", "a100-80gb"]
    assert "timed.py on h100" in memprof("compare profile.json profile.json").stdout
    assert "FITS" not in memprof("exec", flags, "-- true").stderr


def test_a_failure_on_one_card_is_the_commands_unless_it_is_for_memory(memprof):
    fails = Path("import torch; exit(3 * ('L4' in torch.cuda.get_device_name()))")
    memprof("exec --gpu l4,t4 --", PYTHON, "-c", fails, status=3)
    large = Path("import torch; torch.empty(20 << 30, dtype=torch.int8, device='cuda')")
    assert "DOES NOT FIT" in memprof("exec --gpu t4,l4 --", PYTHON, "-c", large).stderr


def test_a_card_from_a_file_has_its_own_speed(plain, memprof):
    card = {"name": "NVIDIA A100-SXM4-80GB", "compute_capability": 8.0, "multiprocessors": 108}
    card |= {"capacity_bytes": 1 << 36, "bandwidth_gb_per_s": 2039, "fp32_tflops": 19.5}
    memprof.write("slow.json", card | {"fp16_tflops": 156})
    memprof("exec --gpu slow.json --", PYTHON, TIMED)
    slow, usual = (profile["runs"][0]["step"] for profile in (memprof.saved(), plain))
    assert products_ms(slow, "forward") == pytest.approx(2 * products_ms(usual, "forward"), 0.05)
