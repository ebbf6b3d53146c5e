"""memprof top on AMD, Intel and Ascend cards, on MIG instances, and under WSL."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from harness import GIB, MEMPROF, MIB, ROOT, Memprof
from top_harness import DOUBLES, ON_GPU, Top, checked, fleet, running

sys.path.append(str(ROOT / "bench"))
from drm_tree import Tree, address_of

RELEASED = ROOT / "tests" / "e2e" / "released"
WSL = DOUBLES | {"WSL_DISTRO_NAME": "Ubuntu", "NVML_FLEET_WSL": "1"}


@pytest.fixture
def top(tmp_path):
    return Top(tmp_path)


def amd_client(identity, vram, **more):
    return {"driver": "amdgpu", "client-id": identity, "memory-vram": vram, "memory-gtt": 0} | more


@pytest.fixture
def tree(tmp_path):
    """An AMD card with an LLM on it, an integrated GPU with a desktop, and an idle Arc card."""
    tree = Tree(tmp_path / "tree")
    for card, driver in enumerate(["amdgpu", "i915", "xe", "nvidia"]):
        tree.add_card(card, driver)
    tree.add_process(10, "llama-server -m a.gguf --api-key hunter2", mapped="libamdhip64.so.7")
    both_names = {"resident-vram": "16384 MiB", "resident-gtt": "8 MiB", "memory-gtt": "8192 KiB"}
    tree.add_client(10, 5, 0, amd_client(1, "16777216 KiB", **both_names))
    tree.add_client(10, 6, 0, amd_client(2, "1048576 KiB"))
    tree.add_process(20, "sway")
    desktop = {"resident-system0": "300 MiB", "resident-stolen-system0": "9 MiB"}
    tree.add_client(20, 5, 1, {"driver": "i915", "client-id": 1, "engine-render": "9 ns"} | desktop)
    tree.add_process(30, "bash")
    return tree


def sizes(snapshot):
    return {p["pid"]: p["gpu_memory_bytes"] for p in snapshot["processes"]}


def test_a_saved_tree_gives_its_cards_and_processes(top, tree):
    snapshot = top.once("--backend drm --source", tree.root)
    amd, integrated, arc = snapshot["gpus"]
    assert [(gpu["vendor"], gpu["pci_address"]) for gpu in snapshot["gpus"]] == [
        ("amd", address_of(0)),
        ("intel", address_of(1)),
        ("intel", address_of(2)),
    ]
    expected = {
        "name": "AMD Instinct MI210",
        "memory_used_bytes": 20 * GIB,
        "memory_free_bytes": 44 * GIB,
        "shared_memory_used_bytes": GIB,
        "gpu_util_pct": 20,
        "memory_activity_pct": 17,
        "power_w": 212,
        "power_limit_w": 300,
        "temperature_c": 61,
        "temperature_limit_c": 100,
        "temperature_margin_c": 35,
        "memory_temperature_c": 68,
        "fan_pct": 20,
        "sm_clock_mhz": 1700,
        "sm_active_pct": None,
        "memory_bytes_by_kind": {"llm": 17 * GIB, "unattributed": 3 * GIB},
    }
    assert {key: amd[key] for key in expected} == expected
    assert "HIP graphs" in " ".join(amd["bottleneck"]["suggestions"])
    assert (integrated["sm_clock_mhz"], arc["temperature_c"], arc["energy_j"]) == (1300, 55, 5)
    for key in ("memory_used_bytes", "gpu_util_pct", "power_w", "power_limit_w"):
        assert (integrated[key], arc[key]) == (None, None), key

    llm, desktop = snapshot["processes"]
    assert (llm["gpu_memory_bytes"], llm["shared_memory_bytes"]) == (17 * GIB, 8 * MIB)
    assert (llm["runtime"], llm["libraries"], llm["user"]) == ("llama.cpp", ["HIP"], "1234")
    assert (desktop["gpu_memory_bytes"], desktop["shared_memory_bytes"]) == (None, 300 * MIB)
    assert desktop["kind"] == "graphics"
    # Nothing moves in a saved tree, and that is not a load of 0.
    assert (desktop["gpus"][0]["util_pct"], desktop["cpu_pct"]) == (None, None)
    assert snapshot["warnings"] == []
    text = top("--source", tree.root).stdout
    assert "Shared: 1.00 GiB of 32.00 GiB" in text
    assert "hunter2" not in text + json.dumps(snapshot)


def test_a_shared_client_counts_once_and_not_for_the_sessions_manager(top, tree):
    for pid, name in {1: "systemd", 11: "worker"}.items():
        tree.add_process(pid, name)
        tree.add_client(pid, 5, 0, amd_client(2, "1048576 KiB"))
    tree.add_client(10, 7, 0, amd_client(2, "1048576 KiB"))
    assert sizes(top.once("--source", tree.root)) == {10: 17 * GIB, 20: None}


def test_an_old_kernel_and_a_copy_without_links(top, tree):
    tree.add_client(30, 5, 0, {})
    assert sizes(top.once("--source", tree.root)) == {10: 17 * GIB, 20: None, 30: None}
    shutil.rmtree(tree.root / "proc/10/fd")
    assert sizes(top.once("--source", tree.root))[10] == 17 * GIB
    tree.write("proc/10/fdinfo/6", f"drm-driver:\tamdgpu\ndrm-pdev:\t{address_of(0)}")
    assert sizes(top.once("--source", tree.root))[10] is None, "one client gives no size"


def test_a_process_that_ends_or_is_forbidden_costs_only_its_row(top, tree):
    for pid in (40, 50):
        tree.add_process(pid, "job")
        tree.add_client(pid, 5, 0, amd_client(pid, "1024 KiB"))
    (tree.root / "proc/40/fdinfo/5").unlink()
    (tree.root / "proc/50").chmod(0)
    # Root reads everything, unless it gives that right up.
    limits = "--bounding-set=-dac_override,-dac_read_search"
    as_user = ["setpriv", limits] if os.geteuid() == 0 else []
    command = [*as_user, MEMPROF, "top", "--once", "--json", "--source", tree.root]
    snapshot = checked(subprocess.check_output(command, env=top.environment, timeout=60))
    (tree.root / "proc/50").chmod(0o700)
    assert sizes(snapshot) == {10: 17 * GIB, 20: None}
    assert snapshot["gpus"][0]["memory_bytes_by_kind"]["llm"] == 17 * GIB
    assert "only root sees" in snapshot["warnings"][0]


def test_loads_and_clients_are_followed_as_the_tree_changes(top, tree):
    def set_cycles(busy, total):
        counters = {"cycles-ccs": busy, "total-cycles-ccs": total, "engine-capacity-ccs": 4}
        tree.add_client(30, 5, 2, {"driver": "xe", "client-id": 1, "resident-vram0": 99} | counters)

    def use(snapshot, place):
        return snapshot["processes"][place]["gpus"][0]

    tree.link("proc/10/fd/4", "/dev/kfd")
    with top.watching("--source", tree.root) as until:
        until(lambda s: 30 not in sizes(s))
        set_cycles(1000, 10_000)
        until(lambda s: sizes(s).get(30) == 99)
        set_cycles(4000, 11_000)
        busy = until(lambda s: use(s, 2)["util_pct"] is not None)
        assert (use(busy, 2)["util_pct"], busy["gpus"][2]["gpu_util_pct"]) == (75, 75)
        idle = until(lambda s: use(s, 1)["util_pct"] == 0)
        assert use(idle, 0)["util_pct"] is None, "the kernel does not count ROCm's queues"
        tree.set(2, "hwmon/energy1_input", 15_000_000)
        assert 0 < until(lambda s: s["gpus"][2]["power_w"])["gpus"][2]["power_w"] < 1000
        shutil.rmtree(tree.root / "sys/devices/pci0000:00" / address_of(2))
        gone = until(lambda s: s["gpus"][2]["stale"])
        assert (gone["gpus"][2]["vendor"], gone["gpus"][0]["power_w"]) == ("intel", 212)


@pytest.mark.parametrize(
    ("file", "value", "health"),
    [
        ("hwmon/temp1_input", 95_000, "OK"),
        ("hwmon/temp2_input", 110_000, "HOT"),
        ("hwmon/temp3_input", 94_000, "HOT"),
    ],
)
def test_an_amd_card_is_held_to_its_own_limits(top, tree, file, value, health):
    tree.set(0, file, value)
    assert top.once("--source", tree.root)["gpus"][0]["health"] == health


def test_a_sleeping_card_is_not_woken(top, tree):
    tree.set(0, "device/power/runtime_status", "suspended")
    gpu = top.once("--source", tree.root)["gpus"][0]
    assert (gpu["memory_used_bytes"], gpu["temperature_c"]) == (20 * GIB, None)


def test_ascend_alone_and_from_a_file(top, tmp_path):
    snapshot = top.once("--backend ascend", env=DOUBLES)
    busy = snapshot["gpus"][1]
    assert (busy["name"], busy["vendor"], busy["power_w"]) == ("Ascend 910B3", "huawei", 301.2)
    assert (busy["memory_used_bytes"], busy["gpu_util_pct"]) == (43000 * MIB, 77)
    assert (busy["health"], busy["health_reason"]) == ("WARN", "its driver reports Warning")
    assert sizes(snapshot) == {1 << 23: 40000 * MIB}
    text = subprocess.check_output(["npu-smi", "info"], env=DOUBLES)
    (tmp_path / "saved.txt").write_bytes(text)
    assert top.once("--backend ascend --source saved.txt")["gpus"] == snapshot["gpus"]


@pytest.mark.skipif(Top.has_other_cards, reason="this machine has AMD, Intel or Ascend cards")
def test_vendors_are_shown_together_and_fail_apart(top, tmp_path):
    def vendors(snapshot):
        return {gpu["index"]: gpu["vendor"] for gpu in snapshot["gpus"] if not gpu["stale"]}

    both = DOUBLES | fleet(2, [1 << 23]) | {"NPU_SMI_FAULTS": str(tmp_path)}
    snapshot = top.once(env=both)
    assert snapshot["backend"] == "nvml+ascend"
    assert vendors(snapshot) == {0: "nvidia", 1: "nvidia", 2: "huawei", 3: "huawei"}
    assert [use["index"] for use in snapshot["processes"][0]["gpus"]] == [0, 3]
    assert list(vendors(top.once(env=both | {"CUDA_VISIBLE_DEVICES": "1"}))) == [1, 2, 3]
    assert top.once(env=fleet())["backend"] == "nvml"
    assert "Driver Not Loaded" in top.once(env=DOUBLES)["warnings"][0]
    with top.watching(env=both) as until:
        until(lambda s: len(vendors(s)) == 4)
        (tmp_path / "lost").touch()
        failed = until(lambda s: list(vendors(s)) == [0, 1])
        assert "initialize failed" in failed["gpus"][3]["stale_reason"]


def test_mig_instances_are_under_their_card_with_their_processes(top):
    split = fleet(2, [1 << 23]) | {"NVML_FLEET_MIG": "1"}
    snapshot = top.once(env=split)
    first, second = snapshot["gpus"]
    assert [(i["id"], i["profile"], i["memory_used_bytes"]) for i in first["mig_instances"]] == [
        (1, "3g.40gb", 10 * MIB),
        (2, "3g.40gb", 110 * MIB),
    ]
    assert second["mig_instances"] == []
    assert snapshot["processes"][0]["gpus"][0]["mig_instance"] == 2
    assert "MIG 2 3g.40gb: VRAM 110 MiB of 40.00 GiB" in top(env=split).stdout
    assert len(top.once(env=split | {"CUDA_VISIBLE_DEVICES": "MIG-fleet-1"})["gpus"]) == 1


def test_wsl_takes_sizes_from_one_powershell(top, tmp_path):
    starts = tmp_path / "starts"
    with running(["sleep", "600"], env=os.environ | ON_GPU) as job:
        wsl = WSL | fleet(1, [job.pid]) | {"POWERSHELL_STARTS": str(starts)}
        assert sizes(top.once("--backend nvml --no-host", env=wsl)) == {job.pid: None}
        assert not starts.exists()
        (use,) = top.once("--backend nvml", env=wsl)["processes"][0]["gpus"]
        assert (use["memory_bytes"], use["shared_memory_bytes"]) == (700 * MIB, 30 * MIB)
        assert use["host_match"] == "matched"
        assert starts.read_text() == "started\n"
        assert "=700 MiB" in top(env=wsl).stdout
        broken = top.once("--backend nvml", env=wsl | {"POWERSHELL_DOUBLE": "broken"})
    assert (sizes(broken), broken["gpus"][0]["temperature_c"]) == ({job.pid: None}, 40)
    assert "Access is denied" in broken["warnings"][0]


def holds(new, old):
    """Whether `new` has all that `old` has."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


def test_the_releases_recording_plays_back_whole_and_compares(top, tree, tmp_path):
    path = RELEASED / "recording.jsonl"
    lines = path.read_text().splitlines()
    played = top.replay(path)
    for line, new in zip(lines, played, strict=True):
        assert holds(new, json.loads(line) | {"backend": "replay", "source": str(path)})
        assert {gpu["vendor"] for gpu in new["gpus"]} == {"nvidia"}

    # The same machine today, where top also sees an AMD card and an integrated GPU.
    (tmp_path / "old.json").write_text(lines[0])
    today = top.once("--demo")
    today["gpus"] = played[0]["gpus"]
    today["gpus"][0]["memory_used_bytes"] += GIB
    others = top.once("--source", tree.root)["gpus"]
    today["gpus"] += [gpu | {"index": gpu["index"] + 3} for gpu in others]
    (tmp_path / "new.json").write_text(json.dumps(today))
    compare = Memprof(tmp_path)
    result = json.loads(compare("compare old.json new.json --json --max-growth 1GiB").stdout)
    assert [gpu["changes"][0]["change_bytes"] for gpu in result["gpus"]][:4] == [GIB, 0, 0, None]
    assert {process["status"] for process in result["processes"]} == {"running"}
    compare("compare old.json new.json --max-growth 1023MiB", status=1)


def test_an_arc_card_with_only_a_burst_limit(top, tree):
    tree.set(2, "hwmon/power1_cap", 190_000_000)
    assert top.once("--source", tree.root)["gpus"][2]["power_limit_w"] == 190
