"""Unchanged Python programs under `memprof exec`."""

import json
import os
import resource
import subprocess
import sys
from pathlib import Path

import pytest
from harness import GIB, MIB, above_virtual_gpu, phase

PROGRAMS = Path(__file__).parents[1] / "programs"


def execute(memprof, *program, flags="--gpu t4", **options):
    result = memprof("exec", flags, "--", Path(sys.executable), *program, **options)
    [run] = memprof.saved()["runs"]
    return result, run


def code(text):
    return "-c", Path("import torch\n" + text)


@pytest.mark.parametrize("allocator", ["", "expandable_segments:True"])
def test_generation(allocator, memprof):
    result, run = execute(memprof, PROGRAMS / "generate.py", env={"PYTORCH_ALLOC_CONF": allocator})
    seen, memory = json.loads(result.stdout), run["memory"]
    assert seen["lengths"] == {"greedy": 25, "sampled": 25, "padded": 25, "manual": 25}
    assert (run["status"], run["warnings"]) == ("ok", [])
    assert [memory["peak_allocated_bytes"], memory["peak_reserved_bytes"]] == seen["peaks"]
    assert memory["weights_bytes"] == memory["at_peak"]["weights"] == seen["weights"]
    assert memory["kv_cache_bytes"] == seen["cache"]
    assert memory["at_peak"]["workspace"] >= 8 * MIB
    assert (phase(run, "prefill")["repetitions"], phase(run, "decode")["repetitions"]) == (4, 4 * 8)


def test_a_training_step_allocates_as_it_does_unwatched(memprof):
    alone = subprocess.check_output(
        [sys.executable, PROGRAMS / "train.py"], env=os.environ | above_virtual_gpu(), text=True
    )
    result, run = execute(memprof, PROGRAMS / "train.py")
    assert result.stdout == alone
    assert (run["memory"]["peak_allocated_bytes"], run["warnings"]) == (max(json.loads(alone)), [])
    assert run["memory"]["at_peak"]["weights"] > 0
    assert run["training"]["steps"] == 2


def test_values_are_true_or_counted(memprof):
    result, run = execute(memprof, PROGRAMS / "values.py")
    lines = (PROGRAMS / "values.py").read_text().splitlines()
    unknown = {f"values.py:{n}" for n, line in enumerate(lines, 1) if line.endswith("# unknown")}
    assert {read["place"].rpartition("/")[2] for read in run["unanswered_reads"]} == unknown
    assert result.stderr.split()[:5] == ["THIS", "RESULT", "MAY", "BE", "WRONG:"]
    assert run["warnings"][0].startswith("This result may be wrong")


def test_an_operator_may_wait_for_threads_that_use_the_card(memprof):
    program = """
import concurrent.futures, signal
signal.alarm(60)
@torch.library.custom_op("own::pooled", mutates_args=())
def pooled(x: torch.Tensor) -> torch.Tensor:
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        return torch.cat(list(pool.map(lambda _: x + 1, range(2))))
pooled(torch.ones(2**18, device="cuda"))
"""
    _, run = execute(memprof, *code(program))
    assert run["memory"]["peak_bytes"] == 5 * MIB


def test_out_of_memory_is_that_of_the_card(memprof):
    result, run = execute(
        memprof,
        *code("a = torch.empty(10 << 30, dtype=torch.uint8, device='cuda'); a.clone()"),
        status=1,
    )
    assert "torch.OutOfMemoryError" in result.stderr
    assert (run["status"], run["out_of_memory"]["request_bytes"]) == ("out_of_memory", 10 * GIB)
    assert "DOES NOT FIT" in result.stderr


def test_a_memory_fraction_is_not_taken_for_fragmentation(memprof):
    program = (
        "torch.cuda.set_per_process_memory_fraction(0.25); torch.empty(1 << 30, device='cuda')"
    )
    _, run = execute(memprof, *code(program), status=1)
    assert run["out_of_memory"]["cause"] == "demand"
    assert "allowed it 25% of the card" in memprof.report()


def test_weights_are_the_most_that_were_held(memprof):
    program = (
        "for n in (2048, 16):\n"
        "  with torch.no_grad(): torch.nn.Linear(n, n, False).cuda()(torch.ones(n).cuda())"
    )
    assert execute(memprof, *code(program))[1]["memory"]["weights_bytes"] == 16 * MIB


def test_a_snapshot_taken_under_exec_names_the_programs_line(memprof, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import torch\ntorch.cuda.memory._record_memory_history()\n"
        "x = torch.ones(1 << 20, device='cuda')\ntorch.cuda.memory._dump_snapshot('s.pickle')"
    )
    memprof("exec --gpu t4 --allow-writes s.pickle --", Path(sys.executable), "mine.py")
    assert "mine.py:3" in memprof("report s.pickle").stdout


def test_a_program_that_recovers_fits_with_a_warning(memprof):
    _, run = execute(
        memprof,
        *code(
            "try: torch.empty(1 << 40, device='cuda')\n"
            "except RuntimeError: torch.ones(9, device='cuda')"
        ),
    )
    assert run["status"] == "ok"
    assert "caught the error" in run["warnings"][0]
    profile = memprof.saved()
    del profile["runs"][0]["out_of_memory"]
    memprof.write("base.json", profile)
    assert "catches the error" in memprof("compare base.json profile.json", status=1).stdout


@pytest.mark.parametrize(
    ("program", "status"),
    [
        (("-I", *code("torch.ones(1 << 24, device='cuda')")), 0),
        (code("import os; torch.ones(1 << 24, device='cuda'); os.kill(os.getpid(), 9)"), -9),
        (code("torch.cuda.memory._record_memory_history(); torch.ones(1 << 24, device='cuda')"), 0),
    ],
)
def test_without_a_split_there_are_still_totals(program, status, memprof):
    result, run = execute(memprof, *program, status=status)
    assert (run["memory"]["peak_reserved_bytes"], run["memory"]["at_peak"]) == (64 * MIB, None)
    assert "No split" in result.stderr


def test_the_programs_own_sitecustomize_still_runs(memprof, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('theirs')")
    assert execute(memprof, "-c pass", env={"PYTHONPATH": str(tmp_path)})[0].stdout == "theirs\n"


@pytest.mark.parametrize(
    ("sizes_mib", "warning"),
    [
        ([1000, 2000, 3000], "reserved memory is slack"),
        ([14700], "Under 2%"),
        ([2800, 11900], "came within 2%"),
        ([1000, 9000], None),
    ],
)
def test_it_warns_where_a_real_card_may_differ(sizes_mib, warning, memprof):
    program = f"for n in {sizes_mib}: torch.empty(n << 20, dtype=torch.uint8, device='cuda')"
    _, run = execute(memprof, *code(program))
    assert [warning in text for text in run["warnings"]] == ([True] if warning else [])


def test_a_workspace_hides_no_earlier_activation(memprof):
    program = (
        "class Model(torch.nn.Linear):\n"
        "  def forward(self, x):\n"
        "    torch.empty(20 << 20, dtype=torch.uint8, device='cuda')\n"
        "    return super().forward(x)\n"
        "with torch.no_grad(): Model(64, 64).cuda()(torch.ones(8, 64).cuda())"
    )
    _, run = execute(memprof, *code(program), flags="--gpu h100")
    assert run["memory"]["activations_bytes"] == 20 * MIB


@pytest.mark.parametrize(
    ("body", "finding"),
    [
        ("kept.append(model(ids))", "LEAK"),
        ("kept = model(ids)", "STEADY"),
        ("kept = model(ids); ids = torch.cat([ids, ids[:, :1]], 1)", None),
    ],
    ids=["leak", "steady", "generation without a cache"],
)
def test_leaks_are_looked_for_between_calls(body, finding, memprof):
    program = (
        "model = torch.nn.Embedding(99, 512).cuda()\n"
        "ids, kept = torch.ones(1, 512, dtype=torch.long).cuda(), []\n"
        f"for _ in range(100): {body}"
    )
    result, _ = execute(memprof, *code(program))
    found = [word for word in ("LEAK", "STEADY") if word in result.stderr]
    assert found == ([finding] if finding else [])
    assert ("each step keeps 1.00 MiB more" in memprof.report()) == (finding == "LEAK")


def test_a_forked_child_is_a_run_of_its_own(memprof):
    _, run = execute(
        memprof,
        *code(
            "import multiprocessing\n"
            "def work(): return [torch.empty(n << 28, device='cuda') for n in (1, 99)]\n"
            "child = multiprocessing.get_context('fork').Process(target=work)\n"
            "child.start(); child.join()"
        ),
    )
    assert (run["status"], run["memory"]["peak_bytes"]) == ("out_of_memory", GIB)


def test_a_model_that_was_half_built_is_weights(memprof):
    _, run = execute(
        memprof,
        *code(
            "try: [torch.nn.Linear(1 << 14, 1 << 14, False, 'cuda') for _ in range(20)]\n"
            "except torch.OutOfMemoryError: pass"
        ),
    )
    assert (
        run["out_of_memory"]["live"]["weights"] == run["memory"]["at_peak"]["weights"] == 14 * GIB
    )


def test_no_room_for_the_figures_is_an_error(memprof):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))

    message = memprof.refusal("exec --gpu t4 -o /dev/null -- true", status=125, preexec_fn=limit)
    assert "no room" in message
    assert "TMPDIR" in message


def test_a_program_that_fails_early_is_not_blamed_on_its_pytorch(memprof):
    result = memprof("exec --gpu t4 -- false", status=1)
    assert "CPU-only" not in result.stderr
    assert "FAILED" in result.stderr


@pytest.mark.parametrize(
    ("dtype", "advice"),
    [("float32", ["16-bit weights"]), ("half", ["INT8 weights"]), ("uint8", [])],
)
def test_advice_follows_what_the_weights_are(dtype, advice, memprof):
    result, _ = execute(
        memprof,
        *code(
            f"t = torch.empty(1 << 28, dtype=torch.{dtype}, device='cuda')\n"
            "w = torch.nn.Parameter(t, requires_grad=False)"
        ),
    )
    assert [one["action"] for one in memprof.saved()["recommendations"]] == advice
    assert "vLLM" not in result.stderr
