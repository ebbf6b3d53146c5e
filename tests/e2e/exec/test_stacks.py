"""The lines that hold the memory, leaks, and the advice that follows from them."""

import collections
import itertools
import json
import pickle
import re
import subprocess
import sys
import textwrap

import pytest
from harness import BUILD, MIB, ROOT, above_virtual_gpu, check_profile

EXAMPLE = ROOT / "docs" / "examples" / "keep_logits.py"
LOGITS = 512 * 32_000 * 4
SERVER = ROOT / "tests" / "support" / "leaky_server.cpp"
MODEL = """\
import torch
from torch import nn
model = nn.Sequential(nn.Linear(2048, 8192), nn.GELU(), nn.Linear(8192, 2048)).cuda()
kept = []
"""


def line_with(text, source):
    [number] = [i for i, line in enumerate(source.splitlines(), 1) if text in line]
    return number


def held(run, when="at_peak", role=None):
    """Bytes by the number of the innermost own line."""
    stacks, lines = run["stacks"], collections.Counter()
    for stack in stacks[when]:
        own = [f["line"] for i in stack["frames"] if (f := stacks["frames"][i])["own"]]
        if role in (None, stack.get("role")):
            lines[own[-1] if own else None] += stack["bytes"]
    return lines


def execute(memprof, source, flags="", name="app.py", status=0):
    (memprof.folder / name).write_text(source)
    report = memprof("exec --gpu t4", flags, "--", sys.executable, name, status=status).stderr
    return memprof.saved(), " ".join(report.split())


def program(body):
    return MODEL + textwrap.dedent(body)


def test_five_steps_show_a_leak_its_line_and_when_the_card_is_full(memprof):
    source = EXAMPLE.read_text()
    line = line_with("logits = model(inputs)", source)
    profile, report = execute(memprof, source, "--steps 5")
    [run] = profile["runs"]
    assert run["leak"] == {
        "bytes": 5 * LOGITS,
        "bytes_per_step": LOGITS,
        "steps": 5,
        "has_phases": True,
    }
    assert held(run, "leaking") == {line: 5 * LOGITS}
    assert "LEAKS, AND FITS ONLY SO FAR" in report
    assert f"app.py:{line} (activations, 5 tensors) | logits = model(inputs)" in report
    assert "float32[512, 32000]" in report
    [advice] = profile["recommendations"]
    assert advice["action"] == f"stop keeping the tensors of app.py:{line} on the card"
    predicted = int(re.search(r"full near step (\d+)", report)[1])

    profile, report = execute(memprof, source, status=1)
    [run] = profile["runs"]
    assert run["leak"]["steps"] == pytest.approx(predicted, rel=0.05)
    assert run["out_of_memory"]["cause"] == "demand"
    assert held(run, "at_failure").most_common(1)[0][0] == line
    assert report.index("LEAK:") < report.index("Needs")
    assert "Cause: the leak" in report
    assert "fused" not in report


def test_results_that_keep_their_graph_need_no_grad(memprof):
    source = program("""
        model.eval()
        def embed(x):
            return model(x).mean(0)
        for _ in range(6):
            kept.append(embed(torch.randn(1024, 2048, device="cuda")))
        """)
    profile, _ = execute(memprof, source)
    [advice] = profile["recommendations"]
    line = line_with("return model(x)", source)
    assert advice["action"] == f"run app.py:{line} under torch.no_grad()"
    mended, report = execute(memprof, source.replace("def embed", "@torch.no_grad()\ndef embed"))
    assert "LEAK" not in report
    assert "no_grad" not in json.dumps(mended["recommendations"])
    peaks = [each["runs"][0]["memory"]["peak_bytes"] for each in (profile, mended)]
    assert advice["saves"]["allocated_bytes"] == pytest.approx(peaks[0] - peaks[1], rel=0.1)


def test_an_evaluation_that_keeps_its_graphs_beside_training(memprof):
    source = program("""
        optimizer = torch.optim.AdamW(model.parameters(), fused=True)
        x = torch.randn(1024, 2048, device="cuda")
        for _ in range(6):
            model(x).sum().backward()
            optimizer.step()
            kept.append(model(x).mean())
        """)
    [advice] = execute(memprof, source)[0]["recommendations"]
    line = line_with("kept.append", source)
    assert advice["action"] == f"keep the results of app.py:{line} without their graph"


def test_a_leak_with_no_module_and_no_phase(memprof):
    source = textwrap.dedent("""\
        import torch
        def main():
            kept = []
            for _ in range(5):
                x = torch.ones(1024, 1024, device="cuda")
                kept.append(x + 1)
        main()
        """)
    [run] = execute(memprof, source)[0]["runs"]
    assert held(run, "leaking") == {6: 20 * MIB}


TRAINING = """
    optimizer = torch.optim.SGD(model.parameters())
    x = torch.randn(1024, 2048, device="cuda")
"""
LEAKING = {
    "an evaluation follows": TRAINING
    + """
    for _ in range(6):
        y = model(x)
        y.sum().backward()
        optimizer.step()
        kept.append(y.detach())
    with torch.no_grad():
        for _ in range(8):
            model(x)
    """,
    "it is freed before the end": """
    torch.set_grad_enabled(False)
    for _ in range(8):
        kept.append(model(torch.randn(1024, 2048, device="cuda")))
    kept.clear()
    torch.zeros(1, device="cuda")
    """,
    "it starts late": """
    torch.set_grad_enabled(False)
    for step in range(20):
        y = model(torch.randn(1024, 2048, device="cuda"))
        if step > 12:
            kept.append(y)
    """,
}
SOUND = {
    "a queue": """
    torch.set_grad_enabled(False)
    for _ in range(10):
        kept = [*kept[-7:], model(torch.randn(1024, 2048, device="cuda"))]
    """,
    "data that is loaded first": """
    torch.set_grad_enabled(False)
    kept = [torch.ones(1024, 2048).cuda() / 255 for _ in range(40)]
    model(kept[0])
    """,
    "an unrolled cell that runs out of memory": TRAINING
    + """
    for _ in range(1000):
        x = model(x)
    """,
    "gradients of the input": """
    x = torch.randn(1024, 2048, device="cuda", requires_grad=True)
    for _ in range(6):
        torch.autograd.grad(model(x).sum(), x)
    """,
}


@pytest.mark.parametrize("case", [*LEAKING, *SOUND])
def test_leaks_are_told_from_sound_programs(case, memprof):
    profile, report = execute(memprof, program((LEAKING | SOUND)[case]), status=None)
    leak = profile["runs"][0].get("leak", {})
    assert leak.get("bytes_per_step") == (8 * MIB if case in LEAKING else None)
    assert ("LEAK" in report) == (case in LEAKING)
    assert "no_grad" not in json.dumps(profile["recommendations"])


def test_gradients_have_their_forward_line_and_a_plain_loop_gets_pytorchs_settings(memprof):
    source = textwrap.dedent("""\
        import torch
        from torch import nn
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.up, self.down = nn.Linear(2048, 8192, False), nn.Linear(8192, 1024, False)
            def forward(self, x):
                x = self.up(x)
                return self.down(x)
        model = Net().cuda()
        optimizer = torch.optim.AdamW(model.parameters())
        for _ in range(6):
            optimizer.zero_grad()
            model(torch.ones(8, 2048, device="cuda")).sum().backward()
            optimizer.step()
            assert not torch.is_anomaly_enabled() and torch.is_anomaly_check_nan_enabled()
        """)
    profile, report = execute(memprof, source)
    [run] = profile["runs"]
    assert held(run, role="gradients") == {8: 64 * MIB, 9: 32 * MIB}
    modules = {s["module"] for s in run["stacks"]["at_peak"] if s["role"] == "gradients"}
    assert modules == {"up (Linear)", "down (Linear)"}
    assert "leak" not in run
    assert "fused=True" in report
    assert "Trainer" not in report
    assert "peft" not in report
    _, report = execute(memprof, source.replace("parameters())", "parameters(), fused=True)"))
    assert "fused optimiser" not in report


def test_small_results_are_no_alarm_and_a_profile_has_no_key_and_no_path(memprof, tmp_path):
    subprocess.check_call(["git", "init", "-q", tmp_path])
    (tmp_path / "jobs").mkdir()
    source = program("""
        with torch.no_grad():
            for _ in range(32):
                kept.append(model(torch.ones(6, 2048, device="cuda")))
        big, token = torch.ones(1 << 26, device="cuda"), dict(pwd=\'''swordfish\''') # sesame
        """)
    _, report = execute(memprof, source, name="jobs/app.py")
    assert "jobs/app.py:9" in report
    assert "PASSED" in memprof("compare profile.json profile.json --no-leaks").stdout
    text = (tmp_path / "profile.json").read_text()
    assert "swordfish" not in text
    assert "sesame" not in text
    assert 'torch.ones(1 << 26, device="cuda"), dict(pwd="...")' in report
    assert str(tmp_path) not in text
    assert "1 << 26" not in memprof("report profile.json --format html").stdout

    assert "stacks" not in execute(memprof, source, "--no-stacks")[0]["runs"][0]
    assert "no stacks" in memprof.refusal("report profile.json --format folded")


def test_lines_that_only_moved_are_no_change(memprof):
    before = program("""
        a = torch.ones(1 << 24, device="cuda")
        b = torch.ones(1 << 23, device="cuda")
        """)
    after = "\n\n" + before + 'c = torch.ones(1 << 22, device="cuda")\n'
    memprof.write("base.json", execute(memprof, before)[0])
    execute(memprof, after)
    result = json.loads(memprof("compare base.json profile.json --json", status=1).stdout)
    [change] = result["runs"][0]["lines"]
    assert (change["base"], change["new"], change["change_bytes"]) == (None, "app.py:10", 16 * MIB)

    execute(memprof, before, name="renamed.py")
    message = memprof.refusal("compare base.json profile.json")
    assert '"app.py"' in message
    assert '"renamed.py"' in message


def serve(memprof, arguments, name="profile.json"):
    command = [BUILD / "tests" / "leaky_server", *arguments.split()]
    environment = memprof.environment | above_virtual_gpu()
    subprocess.run(command, cwd=memprof.folder, env=environment, check=True)
    (memprof.folder / "profile.json").rename(memprof.folder / name)
    return memprof.saved(name)["runs"][0]


def server_line(comment):
    return line_with("// " + comment, SERVER.read_text())


def test_a_cpp_regression_and_a_cpp_leak_are_named_by_line(memprof):
    base = serve(memprof, "1 5", "base.json")
    assert held(base, role="weights") == {server_line("head"): 1024 * 32000 * 2}
    assert "leak" not in base
    leaking = serve(memprof, "1 5 leak snapshot", "leak.json")
    assert held(leaking, "leaking") == {server_line("kept"): 5 * 16 * 32000 * 2}
    folded = memprof("report snapshot.pickle --format folded").stdout
    assert f"leaky_server.cpp:{server_line('head')} main {1024 * 32000 * 2}" in folded

    serve(memprof, "1 5 fp32")
    report = " ".join(memprof("compare base.json profile.json", status=1).stdout.split())
    assert f"Moved most leaky_server.cpp:{server_line('widened')}, by +62.5" in report
    assert "logits = logits.to(at::kFloat);" in report


def test_the_gate_is_steady_for_a_threaded_server(memprof):
    names = [f"{number}.json" for number in range(4)]
    for name in names:
        serve(memprof, "2 20", name)
    for base, new in itertools.permutations(names, 2):
        memprof("compare", base, new)


def test_and_for_a_threaded_python_one(memprof):
    source = program("""
        import threading
        together = threading.Barrier(int(open("together").read()))
        def serve():
            with torch.no_grad():
                answer = model(torch.ones(4096, 2048, device="cuda"))
                together.wait()
        threads = [threading.Thread(target=serve) for _ in range(2)]
        for thread in threads:
            thread.start()
            if together.parties == 1:
                thread.join()
        """)
    for name, together in ("apart", 1), ("both", 2):
        (memprof.folder / "together").write_text(str(together))
        memprof.write(name, execute(memprof, source)[0])
    peaks = [memprof.saved(name)["runs"][0]["memory"]["peak_bytes"] for name in ("apart", "both")]
    assert peaks[1] > 1.05 * peaks[0]
    memprof("compare apart both")
    execute(memprof, source.replace("4096", "5000"))
    assert "threads in turns grew" in memprof("compare both profile.json", status=1).stdout


def test_a_worker_thread_hides_no_regression_and_a_pool_is_steady(memprof):
    source = program("""
        from concurrent.futures import ThreadPoolExecutor
        first = torch.ones(1 << 28, device="cuda")
        del first
        def serve(rows):
            with torch.no_grad():
                model(torch.ones(rows, 2048, device="cuda"))
        with ThreadPoolExecutor(WORKERS) as pool:
            list(pool.map(serve, [64, 4096, 64, 64, 64, 4096, 64]))
        """)
    memprof.write("two", execute(memprof, source.replace("WORKERS", "2"))[0])
    execute(memprof, source.replace("WORKERS", "4"))
    assert "IMPROVED" not in memprof("compare profile.json two").stdout
    memprof("compare two profile.json")
    execute(memprof, source.replace("WORKERS", "2").replace("del first", ""))
    memprof("compare two profile.json", status=1)


def test_the_flame_graph_is_to_scale_and_zooms_with_no_script(memprof, browser):
    run = serve(memprof, "1 5")
    folded = memprof("report profile.json --format folded").stdout.splitlines()
    assert sum(int(line.rpartition(" ")[2]) for line in folded) == run["memory"]["peak_bytes"]
    page = browser.new_context(java_script_enabled=False).new_page()
    page.set_content(memprof("report profile.json --format html").stdout)
    whole = page.locator(".flame p").first.bounding_box()["width"]
    weights = page.locator(".flame p", has_text=re.compile("^weights"))
    share = run["memory"]["weights_bytes"] / run["memory"]["peak_bytes"]
    assert weights.bounding_box()["width"] == pytest.approx(share * whole, abs=2)
    weights.click()
    assert weights.bounding_box()["width"] == pytest.approx(whole, abs=2)


def blocks_at_peak(snapshot):
    """By a replay of the trace from the segments' state, backwards."""
    live = {}
    for segment in snapshot["segments"]:
        address = segment["address"]
        for block in segment["blocks"]:
            if block["state"] != "inactive":
                origin = block.get("history", [block])[0]
                live[address] = block["requested_size"], origin.get("frames", [])
            address += block["size"]
    trace = max(snapshot["device_traces"], key=len, default=[])
    for entry in reversed(trace):
        if entry["action"] == "alloc":
            del live[entry["addr"]]
        elif entry["action"] == "free_completed":
            live[entry["addr"]] = entry["size"], entry.get("frames", [])
    best = dict(live)
    total = most = sum(size for size, _ in live.values())
    for entry in trace:
        if entry["action"] == "alloc":
            live[entry["addr"]] = entry["size"], entry.get("frames", [])
            if (total := total + entry["size"]) > most:
                best, most = dict(live), total
        elif entry["action"] == "free_completed":
            total -= live.pop(entry["addr"])[0]
    return best.values()


def python_lines(frames, file, function):
    return tuple((f["line"], f[function]) for f in frames if f[file].endswith(".py"))


@pytest.mark.parametrize(
    "name", ["opt_from_empty", "small_from_empty", "inference_warm_cache", "segments_only_oom"]
)
def test_public_snapshots_equal_an_independent_replay(name, data, memprof):
    path = data / "snapshots" / f"{name}.pickle"
    expected = collections.Counter()
    for size, frames in blocks_at_peak(pickle.loads(path.read_bytes())):
        expected[python_lines(reversed(frames), "filename", "name")] += size
    [run] = check_profile(json.loads(memprof("report", path, "--json").stdout))["runs"]
    stacks = run.get("stacks") or {
        "at_peak": [{"frames": [], "bytes": run["memory"]["peak_bytes"]}]
    }
    actual = collections.Counter()
    for stack in stacks["at_peak"]:
        frames = [stacks["frames"][i] for i in stack["frames"]]
        actual[python_lines(frames, "file", "function")] += stack["bytes"]
    assert actual == expected
    assert "leak" not in run
