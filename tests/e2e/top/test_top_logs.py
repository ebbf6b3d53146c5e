"""memprof top on saved telemetry. Expected values are read from the files independently."""

import csv
import io
import re
from datetime import datetime, timezone

import pytest
from harness import MIB
from top_harness import Top, checked

SMI_KEYS = {
    "memory.used [MiB]": ("memory_used_bytes", MIB),
    "memory.total [MiB]": ("memory_total_bytes", MIB),
    "memory.free [MiB]": ("memory_free_bytes", MIB),
    "memory.reserved [MiB]": ("memory_reserved_bytes", MIB),
    "utilization.gpu [%]": ("gpu_util_pct", 1),
    "utilization.memory [%]": ("memory_activity_pct", 1),
    "utilization.encoder [%]": ("encoder_pct", 1),
    "utilization.decoder [%]": ("decoder_pct", 1),
    "temperature.gpu": ("temperature_c", 1),
    "temperature.gpu.tlimit": ("temperature_margin_c", 1),
    "temperature.memory": ("memory_temperature_c", 1),
    "power.draw [W]": ("power_w", 1),
    "enforced.power.limit [W]": ("power_limit_w", 1),
    "clocks.current.sm [MHz]": ("sm_clock_mhz", 1),
    "clocks.current.memory [MHz]": ("memory_clock_mhz", 1),
    "fan.speed [%]": ("fan_pct", 1),
    "remapped_rows.uncorrectable": ("uncorrectable_remapped_rows", 1),
}
# The exporter's name, dmon's name in the public sample, our key and its scale.
DCGM_KEYS = [
    ("DEV_SM_CLOCK", "SMCLK", "sm_clock_mhz", 1),
    ("DEV_MEM_CLOCK", "MMCLK", "memory_clock_mhz", 1),
    ("DEV_GPU_TEMP", "GTMP", "temperature_c", 1),
    ("", "MTMP", "memory_temperature_c", 1),
    ("DEV_POWER_USAGE", "POWER", "power_w", 1),
    ("DEV_TOTAL_ENERGY_CONSUMPTION", "TOTEC", "energy_j", 1e-3),
    ("DEV_PCIE_REPLAY_COUNTER", "PCIRP", "pcie_replays", 1),
    ("DEV_GPU_UTIL", "GPUTL", "gpu_util_pct", 1),
    ("DEV_MEM_COPY_UTIL", "MCUTL", "memory_activity_pct", 1),
    ("DEV_ENC_UTIL", "", "encoder_pct", 1),
    ("DEV_DEC_UTIL", "", "decoder_pct", 1),
    ("DEV_FB_FREE", "FBFRE", "memory_free_bytes", MIB),
    ("DEV_FB_USED", "FBUSD", "memory_used_bytes", MIB),
    ("DEV_FB_RESERVED", "FBRSV", "memory_reserved_bytes", MIB),
    ("DEV_UNCORRECTABLE_REMAPPED_ROWS", "", "uncorrectable_remapped_rows", 1),
    ("DEV_ROW_REMAP_FAILURE", "", "row_remap_failures", 1),
    ("PROF_GR_ENGINE_ACTIVE", "GRACT", "graphics_active_pct", 100),
    ("PROF_SM_ACTIVE", "SMACT", "sm_active_pct", 100),
    ("PROF_SM_OCCUPANCY", "SMOCC", "sm_occupancy_pct", 100),
    ("PROF_PIPE_TENSOR_ACTIVE", "TENSO", "tensor_active_pct", 100),
    ("PROF_DRAM_ACTIVE", "DRACT", "dram_active_pct", 100),
    ("PROF_PIPE_FP64_ACTIVE", "FP64A", "fp64_active_pct", 100),
    ("PROF_PIPE_FP32_ACTIVE", "FP32A", "fp32_active_pct", 100),
    ("PROF_PIPE_FP16_ACTIVE", "FP16A", "fp16_active_pct", 100),
    ("PROF_PCIE_TX_BYTES", "PCITX", "pcie_tx_bytes_per_s", 1),
    ("PROF_PCIE_RX_BYTES", "PCIRX", "pcie_rx_bytes_per_s", 1),
    ("PROF_NVLINK_TX_BYTES", "NVLTX", "nvlink_tx_bytes_per_s", 1),
    ("PROF_NVLINK_RX_BYTES", "NVLRX", "nvlink_rx_bytes_per_s", 1),
]
LOG = """\
timestamp, index, name, memory.used [MiB], temperature.gpu, power.draw [W]
2025/01/02 03:04:05.100, 0, Tesla T4, 100 MiB, 31, 50.25 W
2025/01/02 03:04:05.102, 1, Tesla T4, 200 MiB, 32, [N/A]
2025/01/02 03:04:06.100, 0, Tesla T4, 300 MiB, 33, 70.50 W
2025/01/02 03:04:06.102, 1, Tesla T4, 400 MiB, 34, 80.75 W
"""
HEADER, *ROWS = LOG.splitlines(keepends=True)


@pytest.fixture
def top(tmp_path):
    return Top(tmp_path)


def expected(cell, scale):
    return None if "N/A" in cell else pytest.approx(float(cell.split()[0]) * scale, rel=1e-12)


def check_smi_rows(samples, rows):
    assert len(samples) == len(rows) > 0
    for sample, row in zip(samples, rows, strict=True):
        (gpu,) = sample["gpus"]
        assert sample["warnings"] == []
        assert gpu["name"] == row.get("name")
        stamp = datetime.strptime(row["timestamp"], "%Y/%m/%d %H:%M:%S.%f")
        assert abs(sample["time_unix_s"] - stamp.replace(tzinfo=timezone.utc).timestamp()) < 1e-4
        for column, (key, scale) in SMI_KEYS.items():
            assert gpu[key] == expected(row.get(column, "N/A"), scale), key


def table(lines):
    return list(csv.DictReader(lines, skipinitialspace=True))


def test_the_public_smi_log(top, data):
    path = data / "telemetry" / "nvidia_smi" / "log_v100s.csv"
    check_smi_rows(top.replay(path), table(path.read_text().splitlines()))


def test_the_public_log_with_no_header_says_so_and_reads_once_it_has_one(top, data, tmp_path):
    path = data / "telemetry" / "nvidia_smi" / "log_noheader.csv"
    assert "it has no header" in top.refusal("--once --source", path)
    columns = "utilization.gpu [%], utilization.memory [%], memory.used [MiB], memory.free [MiB]"
    text = f"timestamp, {columns}, temperature.gpu, power.draw [W]\n{path.read_text()}"
    (tmp_path / "log.csv").write_text(text)
    check_smi_rows(top.replay(tmp_path / "log.csv"), table(text.splitlines()))


@pytest.mark.parametrize("card", ["h100-80gb-hbm3", "h100-mig", "h200", "l40s"])
def test_the_public_captures_with_their_processes(top, data, card):
    (path,) = (data / "telemetry" / "nvidia_smi").glob(f"capture_*__nvidia-{card}__*")
    text = path.read_text()
    gpus = re.findall(r"^timestamp, driver_version.*\n.*", text, re.MULTILINE)
    samples = top.replay(path)
    check_smi_rows(samples, [table(found.splitlines())[0] for found in gpus])
    apps = re.findall(r"^timestamp, gpu_name.*used_gpu_memory.*\n(?:.+\n)*", text, re.MULTILINE)
    for sample, found in zip(samples, apps, strict=True):
        assert {p["pid"]: p["gpu_memory_bytes"] for p in sample["processes"]} == {
            int(row["pid"]): expected(row["used_gpu_memory [MiB]"], MIB)
            for row in table(found.splitlines())
        }


@pytest.mark.parametrize(
    "name",
    [
        "dcgm/exporter_8xh100_sampled.prom",
        "dcgm/exporter_l4_full.prom",
        "handmade/kempnerpulse_prometheus_sample.txt",
    ],
)
def test_the_public_scrapes(top, data, name):
    path = data / "telemetry" / name
    lines = re.findall(r'^DCGM_FI_(\w+)\{gpu="(\d+)",UUID="(.*?)".* (\S+)$', path.read_text(), re.M)
    values = {(field, int(index)): value for field, index, _, value in lines}
    snapshot = top.once("--backend prometheus --source", path)
    assert snapshot["warnings"] == []
    assert {(g["index"], g["uuid"]) for g in snapshot["gpus"]} == {(int(x[1]), x[2]) for x in lines}
    for gpu in snapshot["gpus"]:
        for field, _, key, scale in DCGM_KEYS:
            # The L4 has no sensor on its memory, and reports 0.
            assert gpu[key] == expected(values.get((field, gpu["index"]), "N/A"), scale), key


def test_the_public_dmon_text(top, data):
    path = data / "telemetry" / "handmade" / "kempnerpulse_dcgmi_dmon_2tick.txt"
    header, _, *rows = (line.split() for line in path.read_text().splitlines())
    gpus = [gpu for sample in top.replay(path) for gpu in sample["gpus"]]
    for gpu, row in zip(gpus, rows, strict=True):
        cells = dict(zip(header, row[1:], strict=True))
        assert gpu["index"] == int(row[1])
        for _, name, key, scale in DCGM_KEYS:
            assert gpu[key] == expected(cells.get(name, "N/A"), scale), key
    assert top.once("--source", path)["gpus"] == gpus[2:]


def test_a_public_log_with_a_scripts_own_header(top, data):
    path = data / "cases" / "own-header.csv"
    samples = top.replay(path)
    gpus = [(sample["time_unix_s"], gpu) for sample in samples for gpu in sample["gpus"]]
    for (time, gpu), row in zip(gpus, table(path.read_text().splitlines()), strict=True):
        assert (time, gpu["index"]) == (float(row["ts"]), int(row["index"]))
        assert gpu["memory_used_bytes"] == int(row["mem_used_mib"]) * MIB
        assert gpu["memory_total_bytes"] == int(row["mem_total_mib"]) * MIB
        assert [gpu[key] for key in ("temperature_c", "power_w", "gpu_util_pct")] == [
            float(row[column]) for column in ("temp_c", "power_w", "util_pct")
        ]
    assert samples[0]["warnings"] == ['these columns are unknown, and left out: "phase"']


def test_public_dmon_text_of_mig_instances_alone(top, data):
    first, last = top.replay(data / "cases" / "dmon-mig-only.txt")
    (gpu,) = last["gpus"]
    assert [instance["sm_active_pct"] for instance in gpu["mig_instances"]] == [86.6, 1.9, 39.8]
    assert gpu["sm_active_pct"] is None
    assert "which card" in first["warnings"][0]


def test_used_memory_above_the_total_is_a_warning(top, tmp_path):
    (tmp_path / "log.csv").write_text("index, memory.used, memory.total\n0, 900, 800\n")
    assert "above its total" in top("--once --source log.csv").stderr


def test_a_vllm_scrape_is_not_gpu_telemetry(top, data):
    path = data / "telemetry" / "vllm" / "metrics_qwen2.5-0.5b.prom"
    assert "dcgm-exporter scrape" in top.refusal("--once --source", path)


VARIANTS = {
    "no units": re.sub(r" (MiB|W)\b", "", LOG).encode(),
    "no units in the header either": re.sub(r" \[?(MiB|W)\b\]?", "", LOG).encode(),
    "crlf": LOG.replace("\n", "\r\n").encode(),
    "utf-16": LOG.replace("\n", "\r\n").encode("utf-16"),
    "no-break spaces": LOG.replace(" T4", "\xa0T4").replace(" MiB", "\xa0MiB").encode(),
    "an index of floats": re.sub(r", (\d), ", r", \1.0, ", LOG).encode(),
    "bom": LOG.encode("utf-8-sig"),
    "repeated headers": "".join(HEADER + row for row in ROWS).encode(),
    "a title and blank lines": ("my run\n\n" + LOG.replace("\n", "\n\n")).encode(),
    "a spreadsheet": re.sub(r"\.(\d\d) W", r",\1 W", LOG.replace(", ", ";")).encode(),
    "no last line ending": LOG.rstrip().encode(),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_logs_read_alike(top, tmp_path, variant):
    path = tmp_path / "log.csv"
    path.write_text(LOG)
    plain = top.replay(path)
    assert [gpu["power_w"] for s in plain for gpu in s["gpus"]] == [50.25, None, 70.5, 80.75]
    path.write_bytes(VARIANTS[variant])
    assert top.replay(path) == plain


@pytest.mark.parametrize("cut", [3, 6, 30, 50])
def test_a_cut_last_line_costs_its_sample_and_is_reported(top, tmp_path, cut):
    path = tmp_path / "log.csv"
    path.write_text(LOG[:-cut])
    result = top("--once --json --source", path)
    assert [g["memory_used_bytes"] for g in checked(result.stdout)["gpus"]] == [
        100 * MIB,
        200 * MIB,
    ]
    assert "cut short" in result.stderr


def test_csv_keeps_names_as_text_and_absent_readings_empty(top, tmp_path):
    path = tmp_path / "log.csv"
    path.write_text(LOG.replace("Tesla T4", '"=1+2,""x""\x1b[2J"'))
    rows = list(csv.DictReader(io.StringIO(top("--format csv --source", path).stdout)))
    assert [row["power_w"] for row in rows] == ["50.25", "", "70.5", "80.75"]
    assert rows[3]["memory_used_bytes"] == str(400 * MIB)
    assert rows[0]["timestamp"] == "2025-01-02T03:04:05.100Z"
    assert rows[0]["name"] == '\'=1+2,"x"\\x1b[2J'
    assert "\x1b" not in top("--once --source", path).stdout


@pytest.mark.parametrize("card", ["l40s__595.80", "h200__590.48.01"])
def test_the_public_logs_of_nvidia_smi_dmon(card, top, data, tmp_path):
    capture = data / "telemetry" / "nvidia_smi" / f"capture_linux-x86_64__nvidia-{card}.txt"
    blocks = re.findall(r"(?m)^# gpu +pwr.*\n#.*\n(?: +\d.*\n)+", capture.read_text())
    (tmp_path / "dmon.log").write_text("".join(blocks))
    rows = [line.split() for line in "".join(blocks).splitlines() if line[0] != "#"]
    columns = {"power_w": 1, "temperature_c": 2, "gpu_util_pct": 4, "sm_clock_mhz": 11}
    gpus = [gpu for snapshot in top.replay(tmp_path / "dmon.log") for gpu in snapshot["gpus"]]
    assert len(rows) >= 5
    for row, gpu in zip(rows, gpus, strict=True):
        assert {key: gpu[key] for key in columns} == {k: int(row[i]) for k, i in columns.items()}


def test_nvidia_smi_dmon_with_dates_and_several_cards(top, tmp_path):
    lines = ["#Date Time gpu pwr mtemp fb", "#YYYYMMDD HH:MM:SS Idx W C MB"]
    lines += [f"20260102 03:04:0{s} {gpu} {60 + s} - {gpu + 7}" for s in (5, 6) for gpu in (0, 1)]
    (tmp_path / "dmon.log").write_text("\r\n".join(lines) + "\r\n")
    first, last = top.replay(tmp_path / "dmon.log")
    assert first["time_unix_s"] == datetime(2026, 1, 2, 3, 4, 5, tzinfo=timezone.utc).timestamp()
    readings = [
        (g["power_w"], g["memory_temperature_c"], g["memory_used_bytes"]) for g in last["gpus"]
    ]
    assert readings == [(66, None, 7 * MIB), (66, None, 8 * MIB)]
