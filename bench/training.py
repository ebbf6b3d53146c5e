"""./dev bench training [FILE]: `exec` against training runs on real cards.

The scripts are rebuilt from each row's description. Exits 1 when a peak allocated misses by more
than 2%, and 2 on bad input.
"""

import csv
import functools
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from accuracy import DATA, HERE, MIB, check, pinned_packages

TARGET = 0.02
# The catalogue's nearest cards with the same compute capability.
CARDS = {
    "RTX PRO 5000 Blackwell": "rtx-pro-6000",
    "RTX 3090 Ti": "rtx3090",
    "RTX 3090": "rtx3090",
    "A100": "a100-80gb",
}
# A config in the data, and what differs from it.
MODELS: dict[str, tuple[str, dict[str, int]]] = {
    "Qwen/Qwen3.5-0.8B": ("Qwen--Qwen3.5-0.8B", {}),
    "Qwen/Qwen3.5-2B": ("Qwen--Qwen3.5-0.8B", {"hidden_size": 2048, "intermediate_size": 6144}),
    "meta-llama/Llama-2-7b-hf": ("meta-llama--Llama-2-7b-hf", {}),
}
Row = dict[str, str]


def why_left_out(row: Row) -> str:
    if row["fixed_shapes"] != "yes":
        return "its shapes depend on a data set"
    if row["needs"] in ("diffusers", "torch.compile") or "bitsandbytes" in row["needs"]:
        return f"no script here rebuilds its use of {row['needs'].rpartition('; ')[2]}"
    if row["model"] not in MODELS and row["method"] != "pretraining":
        return "its model is not known here"
    return "" if row["gpu"] in CARDS else "its card is not known here"


def number(pattern: str, text: str, otherwise: int) -> int:
    found = re.search(pattern, text)
    return int(found[1]) if found else otherwise


def program_of(row: Row, folder: Path) -> tuple[str, ...]:
    if row["method"] == "pretraining":
        return str(HERE / "trainers" / "pretrain.py"), str(
            number(r"steps 1-(\d+)", row["other"], 0)
        )
    name, changes = MODELS[row["model"]]
    config = json.loads((DATA / "configs" / f"{name}.json").read_text())
    model = folder / row["model"]
    model.mkdir(parents=True, exist_ok=True)
    (model / "config.json").write_text(json.dumps(config.get("text_config", config) | changes))
    # Only those rows come from a whole training loop. The others are of one step.
    is_loop = "fsdp_qlora" in row["source"]
    sharding = re.search("FSDP2?", row["method"])
    case = {
        "batch": int(row["batch"]),
        "length": int(row["seq_or_image"]),
        "lora_rank": number(r"LoRA r(\d+)", row["method"], 0),
        "narrow_adapters": "fp32 adapters" not in row["dtype"],
        "dropout": 0.1 if "dropout 0.1" in row["other"] else 0,
        "checkpointing": row["grad_checkpointing"] == "yes",
        "reentrant": "reentrant" in row["other"],
        "accumulation": number(r"accumulation (\d+)", row["other"], 1),
        "foreach": False if "foreach=False" in row["optimiser"] else None,
        "sharding": sharding and sharding[0],
        "prefetch": "no prefetch" not in row["other"],
        "steps": 3 if is_loop else 1,
    }
    return str(HERE / "trainers" / "finetune.py"), str(model), json.dumps(case)


def launcher(ranks: int) -> list[str]:
    if ranks == 1:
        return []
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"--master-addr 127.0.0.1 --master-port {probe.getsockname()[1]}"
    return f"-m torch.distributed.run --nproc-per-node {ranks} {address}".split()


@functools.cache
def figures_of(memprof: Path, card: str, ranks: int, program: tuple[str, ...]) -> Counter[str]:
    """The highest of the ranks'."""
    with tempfile.NamedTemporaryFile() as profile:
        flags = f"--gpu {card} --gpu-count {ranks} --weights synthetic -o {profile.name}".split()
        command = [str(memprof), "exec", *flags, "--", sys.executable, *launcher(ranks), *program]
        result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode != 0 or "MAY BE WRONG" in result.stderr:
        raise RuntimeError(f"{' '.join(command)} failed:\n{result.stderr}")
    highest: Counter[str] = Counter()
    for printed in re.findall(r"\{.*?\}", result.stdout):
        highest |= Counter(json.loads(printed))
    return highest


def main(build: Path, cache: Path, arguments: list[str]) -> int:
    path = Path(arguments[0]) if arguments else DATA / "engines" / "training.csv"
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            rows = list(csv.DictReader(file))
        left_out = Counter(filter(None, map(why_left_out, rows)))
    except (OSError, KeyError, ValueError) as problem:
        print(f"bench training: cannot read {path} as measurements: {problem!r}", file=sys.stderr)
        return 2
    os.environ["PYTHONPATH"] = str(pinned_packages(cache, "training"))
    os.environ |= {"HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}
    errors = []
    print(f"{'card, GPUs, model, method, batch x length':<86}{'real MiB':>9}{'error':>8}")
    with tempfile.TemporaryDirectory() as folder:
        for row in (row for row in rows if not why_left_out(row)):
            where = build / "bin" / "memprof", CARDS[row["gpu"]], int(row["n_gpus"])
            figures = figures_of(*where, program_of(row, Path(folder)))
            error = figures[row["metric"]] / MIB / float(row["value_mib"]) - 1
            if row["metric"] == "peak allocated":
                errors.append(error)
            shape = f"{row['batch']} x {row['seq_or_image']}"
            parts = row["gpu"], row["n_gpus"], row["model"].rpartition("/")[2], row["method"], shape
            print(
                f"{', '.join(parts):<86}{row['value_mib']:>9}{error:+8.2%}  {row['metric']}",
                flush=True,
            )
    for reason, count in left_out.items():
        print(f"  left out, {count} rows: {reason}")
    close = sum(abs(error) <= TARGET for error in errors)
    return int(not check(f"peak allocated within {TARGET:.0%}", close, len(errors), 1))
