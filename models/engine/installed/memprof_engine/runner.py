"""Answers a job's tasks."""

import functools
import gc
import json
from collections.abc import Callable
from typing import Any

import torch
import transformers
from memprof_hook.facts import describe_device

from . import blueprint, stored, weights
from .generation import generate, time_phases
from .meter import Meter
from .refusal import RefusalError, first_line

_FP8_BLOCKS = {"quant_method": "fp8", "weight_block_size": [128, 128]}
_AS_FP8 = {"quantization_config": _FP8_BLOCKS, "dtype": "float16", "expert_dtype": None}
_RELEASE = ".".join(transformers.__version__.split(".")[:2])


def _index_of(device: str) -> int:
    return int(device.partition(":")[2] or 0)


def why_unusable(device: str) -> str | None:
    if torch.version.cuda is None:
        raise RefusalError(
            f"the installed engine needs a PyTorch for CUDA, not {torch.__version__}"
        )
    return None if _index_of(device) < torch.cuda.device_count() else "CUDA sees no such device"


@functools.lru_cache(maxsize=4)
def _stored_sizes(config: str) -> dict[str, int]:
    return stored.stored_sizes(
        config, blueprint.draw(blueprint.read_config(config), torch.bfloat16)
    )


class Runner:
    def __init__(self, device: str, on_step: Callable[[str], None]) -> None:
        self._timed = device != "virtual"
        self._device = _index_of(device)
        self._on_step = on_step
        self._meter = Meter(self._device)
        self._counts: dict[str, int] = {}

    def ready(self) -> dict[str, Any]:
        card = torch.cuda.get_device_properties(self._device)
        khz, bits = getattr(card, "memory_clock_rate", 0), getattr(card, "memory_bus_width", 0)
        return {
            "device": describe_device(self._device, self._meter.is_virtual),
            "libtorch": torch.__version__.partition("+")[0],
            "cuda": torch.version.cuda,
            "identity": f"GPU-{card.uuid}",
            "bandwidth_gb_per_s": 2e3 * khz * bits / 8 / 1e9,
        }

    def _draw(self, text: str, workload: dict[str, Any]) -> tuple[Any, dict[str, int]]:
        """With the sizes of its quantised parameters."""
        dtype, config = workload["dtype"], blueprint.read_config(text)
        if dtype == "fp8":
            text = json.dumps(json.loads(text) | _AS_FP8)
        is_stored = dtype in ("stored", "fp8")
        floats = blueprint.FLOATS.get(stored.floats_of(text) if is_stored else dtype, torch.float16)
        model = blueprint.draw(config, floats, workload.get("attention") == "eager")
        self._counts = self._counts or blueprint.count_parameters(config, model)
        if dtype in ("int8", "int4"):
            owners = {
                n: model.get_submodule(n.rpartition(".")[0]) for n, _ in model.named_parameters()
            }
            if any(blueprint.holds_experts(module, name) for name, module in owners.items()):
                raise RefusalError(
                    f"--dtype {dtype} is bitsandbytes here, which does not convert experts"
                )
            weights.with_bitsandbytes(model, int(dtype[-1]))
        return model, _stored_sizes(text) if is_stored else {}

    def answer(self, task: dict[str, Any]) -> dict[str, Any]:
        workload = task["workload"]
        asked = workload["runtime_version"]
        if asked != "installed" and asked.split(".")[:2] != _RELEASE.split("."):
            raise RefusalError(f"--runtime asks for Transformers {asked}, and this is {_RELEASE}")
        self._on_step("building the model")
        # What outlives a run is the libraries', which every later search for garbage or for
        # parameters would go through again.
        if gc.isenabled():
            gc.collect()
        gc.freeze()
        model, sizes = self._draw(task["config"], workload)
        self._meter.begin(task.get("capacity_bytes"), workload.get("allocator") == "expandable")
        run = self._measure(model, sizes, task)
        run["workload"] = workload | {"runtime_version": _RELEASE}
        if tower := self._counts.get("vision_parameters"):
            fate = (
                "count among the weights" if blueprint.has_towers(model) else "its class leaves out"
            )
            run["notes"] = [f"Its towers have {tower / 1e6:.0f} M parameters, which {fate}."]
        if run["status"] == "ok":
            self._time(model, workload, task["repeats"], run)
        return {"task": task.get("number", 0), "run": run, "counts": self._counts}

    def _measure(self, model: Any, sizes: dict[str, int], task: dict[str, Any]) -> Any:
        doing, failure, output = "load", {}, None
        try:
            self._on_step("loading")
            with self._meter.watch.loading_weights():
                weights.fill(model, sizes, not self._meter.is_virtual)
            self._on_step("measuring memory")
            doing = "generate"
            # Tests turn it off, for the run that the replay must equal.
            if task.get("replays_modules", True):
                self._meter.replay_modules(model)
            output = generate(model, task["workload"])
        except torch.cuda.OutOfMemoryError:
            failure = {"status": "out_of_memory", "error": "out of memory"}
        except RefusalError:
            raise
        except Exception as error:
            failure = {"status": "failed", "error": f"Transformers raised {first_line(error)}"}
        run = self._meter.finish(output) | failure
        del output
        if failure.get("status") != "out_of_memory":
            run["out_of_memory"] = None
        elif run.get("out_of_memory") and run["out_of_memory"].get("phase") in (
            "",
            None,
            "forward",
        ):
            run["out_of_memory"]["phase"] = doing
        return run

    def _time(self, model: Any, workload: dict[str, Any], repeats: int, run: Any) -> None:
        reason = "the installed engine does not measure that"
        run["unavailable"] |= dict.fromkeys(("bound", "trace", "sensors", "quality"), reason)
        if not self._timed or repeats == 0:
            virtual = "its launches were not recorded"
            run["unavailable"]["time"] = "--repeats is 0" if self._timed else virtual
            return
        try:
            times = time_phases(model, workload, repeats, self._on_step)
        except torch.cuda.OutOfMemoryError:
            run["unavailable"]["time"] = "a repeated pass ran out of memory"
            return
        for phase in run["phases"]:
            phase["time"] = times.get(phase["name"])
