"""Writes sys/ and proc/ as amdgpu, i915 and xe fill them, going by the kernel's documentation."""

from collections.abc import Mapping
from pathlib import Path

GIB = 1 << 30
AMDGPU = {
    "device/product_name": "AMD Instinct MI210",
    "device/mem_info_vram_used": 20 * GIB,
    "device/mem_info_vram_total": 64 * GIB,
    "device/mem_info_gtt_used": GIB,
    "device/mem_info_gtt_total": 32 * GIB,
    "device/gpu_busy_percent": 20,
    "device/mem_busy_percent": 17,
    "device/pcie_replay_count": 0,
    "device/power/runtime_status": "active",
    "hwmon/temp1_input": 61_000,
    "hwmon/temp1_crit": 100_000,
    "hwmon/temp2_input": 75_000,
    "hwmon/temp2_crit": 110_000,
    "hwmon/temp3_input": 68_000,
    "hwmon/temp3_crit": 94_000,
    "hwmon/power1_average": 212_000_000,
    "hwmon/power1_cap": 300_000_000,
    "hwmon/pwm1": 51,
    "hwmon/freq1_input": 1_700_000_000,
    "hwmon/freq2_input": 1_600_000_000,
}
I915 = {"gt_act_freq_mhz": 1300}
XE = {
    "device/tile0/gt0/freq0/act_freq": 2400,
    "hwmon/temp2_input": 55_000,
    "hwmon/temp3_input": 58_000,
    "hwmon/energy1_input": 5_000_000,
    "hwmon/power1_max": 0,
}
FILES: dict[str, Mapping[str, object]] = {"amdgpu": AMDGPU, "i915": I915, "xe": XE}


def address_of(card: int) -> str:
    return f"0000:{card + 3:02x}:00.0"


class Tree:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.write("proc/stat", "cpu 0 0 0 0\nbtime 1700000000")
        self.write("proc/meminfo", "MemTotal: 8388608 kB\nMemAvailable: 4194304 kB")

    def write(self, name: str, value: object) -> None:
        """At once, since memprof may be reading."""
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = self.root / "draft"
        draft.write_text(f"{value}\n")
        draft.replace(path)

    def link(self, name: str, target: str) -> None:
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).symlink_to(target)

    def set(self, card: int, name: str, value: object) -> None:
        name = name.replace("hwmon/", f"device/hwmon/hwmon{card + 2}/")
        self.write(f"sys/class/drm/card{card}/{name}", value)

    def add_card(self, card: int, driver: str) -> None:
        device = f"sys/devices/pci0000:00/{address_of(card)}"
        self.write(f"{device}/uevent", f"DRIVER={driver}\nPCI_SLOT_NAME={address_of(card)}")
        for node in (f"card{card}", f"renderD{128 + card}"):
            self.link(f"sys/class/drm/{node}/device", f"../../../../{device}")
        self.link(f"sys/class/drm/card{card}-DP-1/device", f"../card{card}")
        for name, value in FILES.get(driver, {}).items():
            self.set(card, name, value)

    def add_process(self, pid: int, command: str, files: int = 3, mapped: str = "libc.so") -> None:
        name = command.split(maxsplit=1)[0][:15]
        self.write(f"proc/{pid}/stat", f"{pid} ({name}) S 1 {'0 ' * 17}500 0 256 0")
        (self.root / f"proc/{pid}/cmdline").write_text(command.replace(" ", "\0") + "\0")
        self.write(f"proc/{pid}/maps", f"0-1 r-xp 0 0:0 1   /usr/lib/{mapped}")
        self.write(f"proc/{pid}/status", f"Name:\t{name}\nUid:\t1234\t1234")
        for descriptor in range(files):
            self.link(f"proc/{pid}/fd/{100 + descriptor}", "/dev/null")

    def add_client(self, pid: int, descriptor: int, card: int, keys: dict[str, object]) -> None:
        """`keys` are without their "drm-". With none, the kernel keeps no statistics."""
        lines = [f"drm-{key}:\t{value}" for key, value in keys.items()]
        lines += [f"drm-pdev:\t{address_of(card)}"] if keys else []
        self.write(f"proc/{pid}/fdinfo/{descriptor}", "\n".join(["pos:\t0", *lines]))
        if not (self.root / f"proc/{pid}/fd/{descriptor}").is_symlink():
            self.link(f"proc/{pid}/fd/{descriptor}", f"/dev/dri/renderD{128 + card}")
