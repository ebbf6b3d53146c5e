"""Under `memprof exec`: a small program for each stand-in, several cards, and servers."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from harness import BUILD, GIB, MIB, above_virtual_gpu, free_port, has_ended, torchrun

PROGRAMS = Path(__file__).parents[1] / "programs"
PYTHON = Path(sys.executable)


def stack(memprof, name, flags="--gpu t4", **options):
    result = memprof("exec", flags, "--", PYTHON, PROGRAMS / "stack.py", name, **options)
    [run] = memprof.saved()["runs"]
    assert run["warnings"] == []
    assert run["memory"]["peak_allocated_bytes"] == int(result.stdout)
    return run["memory"]


def code(text):
    return PYTHON, "-c", Path("import torch\n" + text)


def test_a_capture_follows_a_forked_stream_and_its_graph_is_charged(memprof):
    memory = stack(memprof, "graph")
    assert set(memory["outside_parts"]) == {"context", "kernels", "graphs"}
    assert sum(memory["outside_parts"].values()) == memory["outside_allocator_bytes"]
    assert "CUDA graphs (listed)" in memprof.report()


def test_graphs_can_be_what_does_not_fit(memprof):
    program = code(
        "x = torch.ones(1).cuda()\nwith torch.cuda.graph(torch.cuda.CUDAGraph()): x += 1"
    )
    memprof("exec --gpu t4 --gpu-memory 150MiB --", *program, status=1)
    assert memprof.saved()["runs"][0]["status"] == "out_of_memory"


def test_compiled_training_is_split_and_leaves_the_users_caches_alone(memprof, tmp_path):
    caches = {
        name: str(tmp_path / name) for name in ("TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR")
    }
    memory = stack(memprof, "compiled", "--gpu l4", env=caches)
    assert memory["weights_bytes"] == (2 * 4096 * 1024 + 4096 + 3 * 1024) * 4
    assert memory["at_peak"]["activations"] > 128 * MIB
    assert [path.name for path in tmp_path.iterdir()] == ["profile.json"]
    assert "timings mean nothing" in memprof.report()


def test_compiled_code_allocates_as_it_does_unwatched(memprof, tmp_path):
    card = "8.9,58,23659151360,243269632,NVIDIA L4"
    unwatched = above_virtual_gpu(card, [tmp_path]) | {"TRITON_LIBCUDA_PATH": str(tmp_path)}
    unwatched |= dict.fromkeys(("TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR"), str(tmp_path))
    (tmp_path / "libcuda.so.1").symlink_to(BUILD / "lib/memprof/virtual-gpu/libcuda.so.1")
    command = [PYTHON, PROGRAMS / "stack.py", "compiled_graph"]
    alone = subprocess.check_output(command, env=os.environ | unwatched)
    memory = stack(memprof, "compiled_graph", "--gpu l4")
    assert memory["peak_allocated_bytes"] == int(alone)
    assert memory["outside_parts"]["graphs"] > 0


@pytest.mark.parametrize(
    ("layout", "room", "copies"),
    [
        ("contiguous_format", "1GiB", 4),
        ("channels_last", "1GiB", 2),
        ("contiguous_format", "400MiB", 2),
    ],
)
def test_a_convolutions_workspace_is_assumed_and_bounded(layout, room, copies, memprof):
    program = code(
        "x = torch.empty(8, 64, 256, 256, dtype=torch.bfloat16, device='cuda',"
        f" memory_format=torch.{layout})\ntorch.conv2d(x, x.new_ones(64, 64, 1, 1))"
    )
    memprof("exec --gpu l4 --gpu-memory", room, "--", *program)
    assert memprof.saved()["runs"][0]["memory"]["peak_bytes"] // MIB == copies * 64
    assert "cuDNN's workspace is assumed" in memprof.report()
    assert "Allow 128 MiB" in memprof.report()


def test_the_least_need_has_no_workspace_that_a_convolution_can_do_without(memprof):
    program = code(
        "x = torch.empty(8, 64, 1024, 1024, dtype=torch.bfloat16, device='cuda')\n"
        "torch.conv2d(x, x.new_ones(64, 64, 1, 1))"
    )
    memprof("exec --gpu l4 --gpu-memory 2GiB --rerun --", *program, status=1)
    assert memprof.saved()["runs"][0]["memory"]["peak_bytes"] // MIB == 2048


def test_a_resnet_trains(memprof):
    assert stack(memprof, "resnet_half")["at_peak"]["activations"] > 2 * GIB


def test_pytorchs_stream_ordered_back_end_has_its_peak(memprof):
    program = code("x = torch.ones(1 << 28, device='cuda'); x + 1")
    memprof("exec --gpu t4 --", *program, env={"PYTORCH_ALLOC_CONF": "backend:cudaMallocAsync"})
    assert memprof.saved()["runs"][0]["memory"]["peak_bytes"] == 2 * GIB


def test_managed_memory_is_named_and_not_counted(memprof):
    memprof("exec --gpu t4 --", BUILD / "tests" / "plain_cuda", "managed")
    [run] = memprof.saved()["runs"]
    assert (run["memory"]["peak_reserved_bytes"], run["memory"]["managed_bytes"]) == (0, 10 * MIB)
    assert "10.0 MiB is managed memory" in run["warnings"][0]


def ranks(memprof, name, **options):
    program = torchrun(PYTHON, 2, PROGRAMS / "ranks.py", name)
    memprof("exec --gpu h100 --gpu-count 2 --label job --", *program, **options)
    runs = memprof.saved()["runs"]
    assert [(run["label"], run["device"]["index"]) for run in runs] == [
        ("job, GPU 0", 0),
        ("job, GPU 1", 1),
    ]
    return runs


def test_ranks_agree_on_true_values_and_the_worst_gives_the_verdict(memprof):
    runs = ranks(memprof, "agree")
    assert [run["warnings"] for run in runs] == [[], []]
    assert [run["memory"]["peak_bytes"] // MIB for run in runs] == [20, 40]
    assert runs[0]["memory"]["outside_parts"]["communication"] > 256 * MIB
    assert memprof.report().count("FITS") == 1
    assert "FITS: job, GPU 1" in memprof.report()


def test_a_value_that_one_rank_does_not_know_is_unanswered_on_all(memprof):
    for run in ranks(memprof, "guess"):
        assert ["ranks.py" in read["place"] for read in run["unanswered_reads"]] == [True, True]


def test_fsdp_holds_half_of_the_weights_and_what_it_has_gathered(memprof):
    for run in ranks(memprof, "sharded"):
        assert (run["warnings"], run["memory"]["weights_bytes"]) == ([], 64 * MIB)
    for run in ranks(memprof, "sharded_inference"):
        assert run["memory"]["at_peak"]["weights"] == (64 + 16) * MIB


def test_ddp_holds_all_of_the_weights(memprof):
    for run in ranks(memprof, "replicated"):
        assert (run["warnings"], run["memory"]["weights_bytes"]) == ([], 128 * MIB)


def test_each_card_of_one_process_has_its_own_capacity(memprof):
    program = code("x = [torch.empty(n << 28, device=f'cuda:{n - 1}') for n in (1, 2, 3)]")
    result = memprof("exec --gpu-memory 2.5GiB --gpu-count 3 --", *program, status=1)
    runs = memprof.saved()["runs"]
    assert [run["memory"]["peak_bytes"] for run in runs] == [GIB, 2 * GIB, 0]
    assert runs[2]["status"] == "out_of_memory"
    assert "DOES NOT FIT: python, GPU 2" in result.stderr


@pytest.mark.parametrize(("visible", "status"), [("0", 1), ("1", 0)])
def test_processes_on_one_card_share_it(visible, status, memprof):
    take = "import torch; x = torch.empty(1 << 28, device='cuda')"
    program = code(
        f"{take}; import os, sys; os.environ['CUDA_VISIBLE_DEVICES'] = '{visible}'\n"
        f"import subprocess; sys.exit(subprocess.call([sys.executable, '-c', {take!r}]))"
    )
    memprof("exec --gpu-memory 2GiB --gpu-count 2 --", *program, status=status)
    second = memprof.saved()["runs"][1]
    assert second["device"]["index"] == int(visible)
    assert second["status"] == ("out_of_memory" if status else "ok")
    assert second["memory"].get("other_processes_bytes") == (GIB + 133 * MIB if status else None)


def test_peaks_at_different_times_do_not_add_up(memprof):
    take = "import torch; torch.empty(10 << 28, device='cuda'); torch.cuda.empty_cache()"
    program = code(
        f"{take}\nimport subprocess, sys; subprocess.call([sys.executable, '-c', {take!r}])"
    )
    memprof("exec --gpu t4 --", *program)
    spare = 15637086208 - 10 * GIB - 2 * 133 * MIB
    assert [run["memory"]["headroom_bytes"] for run in memprof.saved()["runs"]] == [spare, spare]


def server(port):
    return code(
        "import http.server, os, signal\n"
        # A test run in the background inherits a Ctrl-C that is ignored.
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "model = torch.nn.Linear(1024, 1024, bias=False).cuda()\n"
        "print(os.getpid(), flush=True)\n"
        f"http.server.HTTPServer(('127.0.0.1', {port}), http.server.SimpleHTTPRequestHandler)"
        ".serve_forever()"
    )


def test_a_server_is_ended_once_it_is_healthy(memprof):
    port = free_port()
    result = memprof(f"exec --gpu t4 --until-healthy 127.0.0.1:{port} --", *server(port))
    [run] = memprof.saved()["runs"]
    assert (run["status"], run["warnings"], run["memory"]["weights_bytes"]) == ("ok", [], 4 * MIB)
    assert has_ended(int(result.stdout))


def test_a_server_that_ends_first_has_failed(memprof):
    flags = f"exec --gpu t4 --until-healthy http://127.0.0.1:{free_port()}/ --"
    memprof(flags, *code("torch.ones(1).cuda()"), status=1)
    assert "before it was healthy" in memprof.saved()["runs"][0]["error"]


def test_a_server_that_hangs_once_it_is_out_of_memory_is_ended(memprof):
    hang = "import time\ntry: torch.empty(1 << 34, device='cuda')\nfinally: time.sleep(500)"
    flags = f"exec --gpu t4 --until-healthy http://127.0.0.1:{free_port()}/ --"
    memprof(flags, *code(hang), status=1)
    assert memprof.saved()["runs"][0]["verdict"] == "does_not_fit"


@pytest.mark.parametrize(("gpu", "has_nvlink"), [("h100", True), ("h100-pcie", False)])
def test_nvml_answers_what_scripts_ask_of_it(gpu, has_nvlink, memprof):
    asking = """import ctypes
nvml, text = ctypes.CDLL("libnvidia-ml.so.1"), ctypes.create_string_buffer(80)
first, second, status = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_int(9)
count, rates = ctypes.c_uint(9), (ctypes.c_uint * 2)(9, 9)
errors = [nvml.nvmlInit_v2(), nvml.nvmlSystemGetDriverVersion(text, 80)]
for index, card in enumerate((first, second)):
    errors += [nvml.nvmlDeviceGetHandleByIndex_v2(index, ctypes.byref(card))]
errors += [nvml.nvmlDeviceGetUtilizationRates(first, rates)]
errors += [nvml.nvmlDeviceGetComputeRunningProcesses_v3(first, ctypes.byref(count), None)]
errors += [nvml.nvmlDeviceGetP2PStatus(first, second, 2, ctypes.byref(status))]
print(any(errors), float(text.value) >= 580, rates[0], count.value, status.value == 0)"""
    result = memprof(f"exec --gpu {gpu} --gpu-count 2 --", PYTHON, "-S -c", Path(asking))
    assert result.stdout.split() == ["False", "True", "0", "0", str(has_nvlink)]


def test_ctrl_c_ends_a_server_and_reports(memprof):
    job = memprof.start("exec --gpu t4 --", *server(free_port()))
    job.stdout.readline()
    job.send_signal(signal.SIGINT)
    job.communicate(timeout=60)
    assert memprof.saved()["runs"][0]["memory"]["weights_bytes"] == 4 * MIB


def test_llama_cpps_log_gives_the_split(memprof):
    log = "load_tensors: CUDA0 model buffer size = 6.00 MiB\n"
    log += "llama_kv_cache: CUDA0 KV buffer size = 3.00 MiB\n"
    script = Path('printf %s "$1" > "$LLAMA_LOG_FILE"; exec "$0"')
    memprof("exec --gpu t4 -- sh -c", script, BUILD / "tests" / "plain_cuda", Path(log))
    split = memprof.saved()["runs"][0]["memory"]["at_peak"]
    assert [split[name] // MIB for name in ("weights", "kv_cache", "other")] == [6, 3, 1]
