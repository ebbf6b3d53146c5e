"""Times on a virtual GPU."""

import json
import sys
from pathlib import Path

import pytest
from harness import A100, ROOT, above_virtual_gpu, phase

H200 = ROOT / "tests" / "fixtures" / "h200"
PHI3 = "--model phi3 --context 512"


def decode(run):
    return phase(run, "decode")["time"]


def test_a_prediction_has_its_range_its_floor_and_both_clocks(memprof):
    slow, fast = memprof.runs(PHI3, "--gpu t4,h100 --dtype fp16")
    for time in (p["time"] for run in (slow, fast) for p in run["phases"]):
        assert time["source"] == "estimated"
        assert time["floor_ms"] < time["low_ms"] < time["median_ms"] < time["high_ms"]
        assert max(time["gpu_ms"], time["host_ms"]) <= time["median_ms"]
    assert [phase(run, "decode")["bound"] for run in (slow, fast)] == ["memory", "launch"]
    assert "Estimated" in memprof.report()


def test_the_advice_for_a_waiting_gpu_has_the_price_that_a_run_confirms(memprof):
    profile = memprof.profile(PHI3, "--gpu h100 --new-tokens 4", advice=True)
    graphs, batch = (advice for advice in profile["speed_advice"] if advice["phase"] == "decode")
    now = decode(profile["runs"][0])["median_ms"]
    [server] = memprof.runs(PHI3, "--gpu h100 --new-tokens 4 --runtime server")
    assert graphs["time_ratio"] == pytest.approx(decode(server)["median_ms"] / now)
    assert phase(server, "decode")["bound"] == "memory"
    size = int(batch["action"].split()[-1].rstrip("."))
    [larger] = memprof.runs(PHI3, f"--gpu h100 --new-tokens 4 --batch {size}")
    assert batch["time_ratio"] == pytest.approx(decode(larger)["median_ms"] / size / now)


def test_each_setting_for_int8_has_its_own_direction(headline):
    int8 = next(a for a in headline["recommendations"] if a["flags"] == ["--dtype", "int8"])
    assert int8["time"]["decode"] > 1
    assert int8["setting_speeds"]["vllm"].endswith("faster")


def test_tensor_parallelism_pays_for_its_link(memprof):
    flags = "--model llama-3.1-8b --gpu l40s,h100 --context 2k --runtime server --new-tokens 1"
    alone, split = memprof.runs(flags), memprof.runs(flags, "--tp 4")
    assert [run["time_basis"]["link"] for run in split] == ["PCIe", "NVLink"]
    pcie, nvlink = (
        phase(one, "prefill")["time"]["median_ms"] / phase(four, "prefill")["time"]["median_ms"]
        for one, four in zip(alone, split, strict=True)
    )
    assert pcie < nvlink < 4


def test_a_card_without_tables_is_called_unvalidated(memprof):
    borrowed, own = memprof.runs(PHI3, "--gpu rtx5090,h100 --new-tokens 1")
    assert "UNVALIDATED" in memprof.report()
    assert "UNVALIDATED" in borrowed["time_basis"]["curves"]
    assert "UNVALIDATED" not in own["time_basis"]["curves"]


def timed_on_an_h200(memprof, busy_share=None):
    """The real card's run of Phi-3, with the count of calls that today's profiles have."""
    profile = json.loads((H200 / "phi3.json").read_text())
    [run] = profile["runs"] = [
        run for run in profile["runs"] if run["id"].endswith("fp16/b1/c2048")
    ]
    flags = f"--dtype fp16 --context 2k --new-tokens {run['workload']['new_tokens']} --repeats 1"
    flags += " --model phi3 --device cuda --runtime transformers@5.9"
    [counted] = memprof.runs(flags, env=above_virtual_gpu(A100))
    timed = phase(run, "decode")
    timed["operators"] = phase(counted, "decode")["operators"]
    if busy_share:
        timed["trace"]["busy_ms"] = busy_share * timed["time"]["median_ms"]
    name = f"timed-{busy_share}.json"
    memprof.write(name, profile)
    return name


def test_one_model_on_a_real_host_predicts_another(memprof):
    real = json.loads((H200 / "tinyllama-1.1b.json").read_text())["runs"]
    real = next(run for run in real if run["id"].endswith("fp16/b1/c2048"))
    flags = "--model tinyllama-1.1b --gpu h200 --dtype fp16 --context 2k"
    flags += f" --new-tokens {real['workload']['new_tokens']}"
    timed = timed_on_an_h200(memprof)
    [typical], [ours] = memprof.runs(flags), memprof.runs(flags, "--calibrate", timed)
    assert decode(ours)["median_ms"] == pytest.approx(decode(real)["median_ms"], rel=0.3)
    assert decode(typical)["median_ms"] > 1.2 * decode(ours)["median_ms"]
    assert "calibrated" in memprof.report()


def test_a_run_on_a_real_card_keeps_what_calibration_needs(memprof, tiny_llama):
    flags = "--device cuda --context 64 --repeats 2 -o timed.json --no-advice --model", tiny_llama
    memprof("run", *flags, env=above_virtual_gpu())
    timed = memprof.saved("timed.json")
    assert "real GPU" in memprof.refusal("run", PHI3, "--gpu h100 --calibrate timed.json")
    timed["runs"][0]["device"]["kind"] = "cuda"
    medians = []
    for ms in (500, 1000):
        decode(timed["runs"][0])["median_ms"] = ms
        memprof.write("timed.json", timed)
        [run] = memprof.runs(PHI3, "--gpu h100 --calibrate timed.json")
        medians.append(decode(run)["median_ms"])
    assert medians[1] == pytest.approx(2 * medians[0])


def test_a_profile_that_cannot_calibrate_is_refused_with_the_cause(memprof, headline):
    memprof.write("virtual.json", headline)
    for flags, cause in [
        (("--gpu h100 --calibrate virtual.json",), "timed on a real GPU"),
        (("--gpu h100 --calibrate", timed_on_an_h200(memprof, 1)), "kept its GPU busy"),
        (("--gpu h100 --calibrate", H200 / "phi3.json"), "does not say what its model launched"),
        (("--device cpu --calibrate", H200 / "phi3.json"), "needs --gpu"),
        (
            ("--gpu h100 --engine installed --calibrate", timed_on_an_h200(memprof)),
            "built-in decoder",
        ),
    ]:
        assert cause in memprof.refusal("run", PHI3, *flags)


def test_an_older_profiles_floor_is_never_taken_for_a_prediction(memprof):
    new = memprof.profile(PHI3, "--gpu t4 --new-tokens 1")
    memprof.write("new.json", new)
    del new["runs"][0]["time_basis"]
    for part in new["runs"][0]["phases"]:
        del part["operators"]
        floor = part["time"]["floor_ms"]
        part["time"] = {"source": "estimated", "median_ms": floor, "samples_ms": []}
    memprof.write("profile.json", new)
    assert "Its times are a BEST CASE" in memprof.report()
    assert "decode" not in memprof("compare profile.json new.json").stdout


def run_program(memprof, forward, then="", first=""):
    (memprof.folder / "program.py").write_text(
        f"import torch, torch.nn.functional as F\n{first}"
        "class Model(torch.nn.Linear):\n"
        f"    def forward(self, x): return {forward}\n"
        "model = Model(4096, 4096, device='cuda', dtype=torch.half).requires_grad_(False)\n"
        "x = torch.zeros(4096, 4096, device='cuda', dtype=torch.half)\n"
        f"model(x)\n{then}"
    )
    memprof("exec --gpu a100-80gb --", Path(sys.executable), "program.py")
    return json.loads((memprof.folder / "profile.json").read_text())["runs"][0]


def test_exec_prices_a_programs_operators(memprof):
    forward = phase(run_program(memprof, "(x @ self.weight).relu()"), "forward")
    assert [row["name"] for row in forward["operators"]["top"]] == ["matmul", "relu"]
    data_sheet_ms = 2 * 4096**3 / 312e9
    assert data_sheet_ms < forward["operators"]["top"][0]["total_ms"] < 1.6 * data_sheet_ms
    assert forward["time"]["median_ms"] == pytest.approx(forward["operators"]["gpu_ms"])


def test_exec_follows_the_kernels_that_a_program_chooses(memprof):
    forward = "x.float() @ x.float(), F.scaled_dot_product_attention(*[x.view(1, 32, -1, 128)] * 3)"
    chosen = (
        "torch.set_float32_matmul_precision('high')\n"
        "torch.backends.cuda.enable_flash_sdp(False)\n"
        "torch.backends.cuda.enable_mem_efficient_sdp(False)\n"
    )
    usual, other = (
        {row["name"]: row["total_ms"] for row in phase(run, "forward")["operators"]["top"]}
        for run in (run_program(memprof, forward, first=first) for first in ("", chosen))
    )
    assert other["matmul"] < usual["matmul"] / 4
    assert other["scaled_dot_product_attention"] > 4 * usual["scaled_dot_product_attention"]


def test_exec_says_what_ran_outside_every_module(memprof):
    run = run_program(memprof, "x[:8] + 1", "for _ in range(3): x @ x")
    assert phase(run, "forward")["bound"] is None
    assert "3 matrix products ran outside every module" in memprof.report()


def test_exec_gives_no_time_where_a_launch_has_no_curve(memprof):
    run = run_program(memprof, "torch.einsum('ij,jk', x @ x, x)")
    assert phase(run, "forward")["time"] is None
    assert "50% of the launches in forward" in memprof.report()


def test_exec_prices_convolutions_and_copies_to_the_host(memprof):
    forward = "F.conv2d(x.view(1, 256, 256, 256), x.view(-1)[: 9 << 16].view(256, 256, 3, 3)).cpu()"
    operators = phase(run_program(memprof, forward), "forward")["operators"]
    data_sheet_ms = 2 * 254**2 * 9 * 256**2 / 312e9
    assert data_sheet_ms < operators["top"][0]["total_ms"] < 1.6 * data_sheet_ms
    # PCIe 4 carries 32 GB/s at best.
    link_ms = 2 * 256 * 254**2 / 32e6
    assert link_ms < operators["wait_ms"] < 3 * link_ms


def test_exec_prices_compiled_kernels_by_their_bytes(memprof):
    compiled = "fused = torch.compile(lambda x: (x * 2).relu() + 1)\n"
    run = run_program(memprof, "fused(x @ x)", "model(x)", compiled)
    product, kernel = phase(run, "forward")["operators"]["top"]
    assert (product["name"], kernel["name"], kernel["launches"]) == (
        "matmul",
        "compiled kernels",
        2,
    )
    data_sheet_ms = 2 * 4 * 4096**2 / 2039e6
    assert data_sheet_ms < kernel["total_ms"] < 1.3 * data_sheet_ms


def test_a_replay_takes_its_kernels_time_and_none_of_the_hosts(memprof):
    capture = "with torch.cuda.graph(graph := torch.cuda.CUDAGraph()): model(x)\n"
    run = run_program(memprof, "[x[:8] + 1 for _ in range(50)]", capture + "graph.replay()")
    eager, replay = (phase(run, name)["time"] for name in ("forward", "replay"))
    assert replay["gpu_ms"] == pytest.approx(eager["gpu_ms"], rel=0.05)
    assert replay["median_ms"] < eager["median_ms"] / 3
