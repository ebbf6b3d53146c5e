"""memprof top on live sources, and what it writes."""

import ctypes.util
import json
import os
import resource
import signal
import socket
from pathlib import Path

import pytest
from harness import GIB, MIB
from top_harness import DOUBLES, ON_GPU, FakeServer, Top, checked, fleet, running, wait_until

SCRAPE = 'DCGM_FI_DEV_GPU_TEMP{gpu="0",modelName="NVIDIA L4"} 31\n'


@pytest.fixture
def top(tmp_path):
    return Top(tmp_path)


def stale(snapshot):
    return [gpu["stale"] for gpu in snapshot["gpus"]]


def test_nvml_readings_and_processes(top):
    with running(["sleep", "600"], env=os.environ | ON_GPU | {"SLURM_JOB_ID": "77"}) as job:
        wait_until(lambda: "nvidia" in Path(f"/proc/{job.pid}/maps").read_text())
        snapshot = top.once(env=fleet(2, [job.pid, job.pid, 1 << 23]))
    h100, t4 = snapshot["gpus"]
    assert not snapshot["simulated"]
    assert h100["memory_used_bytes"] == GIB + 400 * MIB
    assert (h100["temperature_c"], h100["memory_temperature_c"], h100["power_w"]) == (40, 48, 351.5)
    assert (h100["sm_active_pct"], h100["dram_active_pct"]) == (97, 95)
    assert (h100["workload_class"], h100["health"]) == ("memory-bound", "OK")
    assert h100["estimated_dram_bytes_per_s"] == pytest.approx(0.95 * 3350e9)
    assert (h100["pcie_rx_bytes_per_s"], t4["pcie_rx_bytes_per_s"]) == (4 * MIB, 2e6)
    assert (h100["throttled_by"], t4["throttled_by"]) == (["power"], [])
    for key in ("sm_active_pct", "estimated_dram_bytes_per_s", "memory_temperature_c", "fan_pct"):
        assert t4[key] is None
    assert t4["bottleneck"]["hint"]
    assert h100["memory_bytes_by_kind"] == {"compute": 400 * MIB, "unattributed": GIB}

    ours, stranger = snapshot["processes"]
    assert (ours["name"], ours["pid_match"], ours["gpu_memory_bytes"]) == (
        "sleep",
        "exact",
        300 * MIB,
    )
    assert [use["util_pct"] for use in ours["gpus"] + stranger["gpus"]] == [88, 88, 0]
    assert ours["slurm_job"] is not None
    assert ours["ram_bytes"] > 0
    assert ours["cpu_pct"] is not None
    assert snapshot["system"]["ram_total_bytes"] > snapshot["system"]["ram_used_bytes"] > 0
    assert top.once("--no-system", env=fleet())["system"] is None


def test_more_processes_than_the_first_guess_has_room_for(top):
    pids = range(1 << 23, (1 << 23) + 30)
    assert len(top.once(env=fleet(1, [*pids] * 5))["processes"]) == 30


@pytest.mark.parametrize(
    ("flags", "variables", "shown", "warning"),
    [
        ("--devices 0,2-3", {"CUDA_VISIBLE_DEVICES": "1"}, [0, 2, 3], ""),
        ("--devices all", {"CUDA_VISIBLE_DEVICES": "1"}, [0, 1, 2, 3], ""),
        ("--list-devices", {"CUDA_VISIBLE_DEVICES": "1"}, [0, 1, 2, 3], ""),
        ("", {"CUDA_VISIBLE_DEVICES": "3,1", "SLURM_JOB_GPUS": "0"}, [1, 3], "CUDA_DEVICE_ORDER"),
        ("", {"CUDA_VISIBLE_DEVICES": "GPU-fleet-2"}, [2], "selects 1 of 4"),
        ("", {"SLURM_JOB_GPUS": "1,2", "SLURM_STEP_GPUS": "2"}, [2], "SLURM_STEP_GPUS"),
        ("", {"SLURM_JOB_GPUS": "3,4,5,6"}, [0, 1, 2, 3], "all are shown"),
        ("", {"CUDA_VISIBLE_DEVICES": ""}, [0, 1, 2, 3], "all are shown"),
    ],
)
def test_choosing_devices(top, flags, variables, shown, warning):
    snapshot = top.once(flags, env=fleet(4) | variables)
    assert [gpu["index"] for gpu in snapshot["gpus"]] == shown
    assert warning in " ".join(snapshot["warnings"]) if warning else not snapshot["warnings"]


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ("", 3, "NVML did not start: Driver Not Loaded; --source reads a log"),
        ("--backend dcgm", 3, "install NVIDIA's datacenter-gpu-manager"),
        ("--backend ascend", 3, "comes with Ascend's driver"),
        ("--backend drm --source .", 2, "a folder that holds sys/ and proc/"),
        ("--backend dcmg", 2, "dcgm"),
        ("--backend replay", 2, "needs --source"),
        ("--source missing.csv", 2, "No such file"),
        ("--source .", 2, "Is a directory"),
        ("--demo --source x", 2, "neither"),
        ("--demo --devices 5", 2, "the source's GPUs are 0, 1, 2"),
        ("--demo --devices 2-1", 2, "not a list"),
        ("--demo --interval soon", 2, "not a time"),
        ("--demo --duration 1", 2, "--duration does not go"),
        ("--demo --format html", 2, "text, json or csv"),
        ("--demo --record no/such/folder", 2, "cannot write"),
        ("--pid 8388608", 2, "there is no process 8388608"),
        ("--pid me", 2, "not a process id"),
        ("--load-log x", 2, "needs --pid"),
    ],
)
def test_refusals(top, tmp_path, flags, status, message):
    assert message in top.refusal("--once", flags, status=status, env={"PATH": str(tmp_path)})


@pytest.mark.skipif(ctypes.util.find_library("nvidia-ml"), reason="this machine has a driver")
def test_no_driver(top):
    message = top.refusal("--once", status=3, env={"LD_LIBRARY_PATH": ""})
    assert "not installed" in message
    assert "--demo" in message


def test_the_demo_is_marked_everywhere(top):
    snapshot = top.once("--demo")
    assert snapshot["simulated"]
    assert len(snapshot["gpus"]) == 3
    assert "SIMULATED" in top("--demo").stdout
    assert "SIMULATED" in top("--demo --list-devices").stdout
    assert top("--demo --once --format csv").stdout.splitlines()[1].split(",")[1] == "true"
    top("--demo --once --record demo.jsonl")
    assert top.once("--source demo.jsonl")["simulated"]


def test_a_lost_gpu_and_a_hung_driver_are_stale_until_they_return(top, tmp_path):
    with top.watching(env=fleet(faults=tmp_path)) as until:
        until(lambda s: stale(s) == [False, False])
        for fault, pattern in {"lost": [False, True], "hang": [True, True]}.items():
            (tmp_path / fault).touch()
            gone = until(lambda s, pattern=pattern: stale(s) == pattern)["gpus"][1]
            assert (gone["name"], gone["temperature_c"], gone["health"]) == ("Tesla T4", None, None)
            (tmp_path / fault).unlink()
            assert until(lambda s: stale(s) == [False, False])["gpus"][1]["temperature_c"] == 41


@pytest.mark.parametrize("card", ["", "no-nvlink"])
def test_dcgm_with_processes_from_nvml(top, card):
    snapshot = top.once(
        "--backend dcgm", env=DOUBLES | fleet(2, [1 << 23]) | {"DCGMI_DOUBLE": card}
    )
    gpu = snapshot["gpus"][1]
    assert (gpu["name"], gpu["power_w"]) == ("NVIDIA A100-SXM4-80GB", 250.5)
    assert (gpu["tensor_active_pct"], gpu["workload_class"]) == (62, "tensor-heavy")
    assert gpu["memory_temperature_c"] is None
    assert [process["gpu_memory_bytes"] for process in snapshot["processes"]] == [100 * MIB]


def test_dcgm_without_rights_or_a_host_engine(top):
    snapshot = top.once("--backend dcgm", env=DOUBLES | {"DCGMI_DOUBLE": "unprivileged"})
    assert "requires root" in snapshot["warnings"][0]
    assert (snapshot["gpus"][0]["gpu_util_pct"], snapshot["gpus"][0]["sm_active_pct"]) == (99, None)
    message = top.refusal("--once --backend dcgm", status=3, env=DOUBLES | {"DCGMI_DOUBLE": "down"})
    assert "unable to establish a connection" in message
    assert "nv-hostengine" in message


def test_dcgm_reconnects(top, tmp_path):
    with top.watching(
        "--backend dcgm", env=DOUBLES | {"DCGMI_DOUBLE_FAULTS": str(tmp_path)}
    ) as until:
        until(lambda s: stale(s) == [False, False])
        (tmp_path / "lost").touch()
        until(lambda s: stale(s) == [True, True])
        (tmp_path / "lost").unlink()
        assert until(lambda s: s["gpus"][1]["sm_active_pct"] == 90)["warnings"] == []


def test_an_exporter_that_fails_and_returns(top, tmp_path):
    with FakeServer(tmp_path, "exporter.py", {"/metrics": SCRAPE}).running() as server:
        source = f"--source http://me:hunter2@127.0.0.1:{server.port}"
        with top.watching(source) as until:
            assert until(lambda s: stale(s) == [False])["gpus"][0]["temperature_c"] == 31
            server.answer({"/metrics": 503})
            failed = until(lambda s: stale(s) == [True])
            assert "HTTP status 503" in failed["gpus"][0]["stale_reason"]
            assert "hunter2" not in json.dumps(failed)
            server.answer({"/metrics": SCRAPE.replace("31", "35")})
            assert until(lambda s: stale(s) == [False])["gpus"][0]["temperature_c"] == 35
        server.answer({"/metrics": "up 1\n"})
        assert "no DCGM_FI_ metrics" in top.refusal("--once", source)


def test_an_exporter_that_is_not_there(top):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        assert "start dcgm-exporter" in top.refusal("--once --source", url, status=3)


def recorded(path):
    return [checked(line) for line in path.read_text().splitlines()]


def test_a_recording_is_flushed_line_by_line_and_replays(top, tmp_path):
    path = tmp_path / "run.jsonl"
    with top.start("--interval 20ms --record", path, env=fleet()) as process:
        wait_until(lambda: path.exists() and path.read_text().count("\n") >= 3)
        process.terminate()
        assert process.communicate() == ("", "")
    assert process.returncode == -signal.SIGTERM
    first = recorded(path)
    top("--interval 50ms --duration 200ms --record", path, env=fleet())
    both = recorded(path)
    assert both[: len(first)] == first != both
    for old, new in zip(both, top.replay(path), strict=True):
        assert new == old | {"backend": "replay", "source": str(path)}

    path.write_text(path.read_text()[:-40])
    assert "cut short" in top.once("--source", path)["warnings"][0]
    top("--once --record", path, env=fleet())
    assert len(top.replay(path)) == len(both)


def test_a_full_disk_keeps_whole_lines(top, tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000))

    message = top.refusal("--demo --interval 0 --record run.jsonl", status=3, preexec_fn=limit)
    count = len(recorded(tmp_path / "run.jsonl"))
    assert count >= 2
    assert f"({count}) are kept" in message
    assert "No space left" in top.refusal("--demo --record /dev/full", status=3)


def test_recording_never_touches_another_file(top, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    assert "not a recording" in top.refusal("--demo --once --record notes.txt")
    assert (tmp_path / "notes.txt").read_text() == "mine"
    top("--demo --once --record a.jsonl")
    assert "same file" in top.refusal("--source a.jsonl --record ./a.jsonl")


def test_simulated_and_real_samples_never_share_a_recording(top, tmp_path):
    top("--once --record real.jsonl", env=fleet())
    top("--demo --once --record demo.jsonl")
    assert "must not mix" in top.refusal("--demo --once --record real.jsonl")
    assert "must not mix" in top.refusal("--once --record demo.jsonl", env=fleet())
    assert [len(recorded(tmp_path / name)) for name in ("real.jsonl", "demo.jsonl")] == [1, 1]


def test_csv_streams_under_one_header(top):
    with top.start("--format csv --interval 10ms", env=fleet()) as process:
        header, *rows = (process.stdout.readline().split(",") for _ in range(7))
        process.kill()
    assert [row[header.index("temperature_c")] for row in rows] == ["40", "41"] * 3
    assert {len(row) for row in rows} == {len(header)}
