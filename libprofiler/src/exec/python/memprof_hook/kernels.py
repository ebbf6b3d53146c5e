"""Kernels that a program compiles for itself: torch.compile's and Triton's."""

from typing import Any

from .native import virtual_counters
from .patching import after_import, around, around_compiled
from .shadows import tensors_in
from .timing.launchers import follow_launchers
from .values import Values


def follow_kernels(values: Values) -> None:
    # Dynamo would trace our mode, give up, and leave the peak of eager code.
    around_compiled(values.stepping_aside)
    follow_launchers(values.recorder, virtual_counters())

    def compiled_graph(graph: Any, inputs: list[Any]) -> Any:
        return values.explaining([inputs[i] for i in graph.mutated_input_idxs])

    def triton_kernel(_: Any, *args: Any, **kwargs: Any) -> Any:
        return values.explaining(list(tensors_in((args, kwargs))))

    after_import(
        "torch._inductor.output_code",
        lambda module: around(module.CompiledFxGraph, "__call__", compiled_graph),
    )

    # Inductor works out its constants on the device. With zeros, it would drop whole branches.
    def fold_truly(module: Any) -> None:
        for name in ("__init__", "run"):
            around(module.UniformValueConstantFolder, name, values.following_floats)

    after_import("torch._inductor.fx_passes.joint_graph", fold_truly)
    # The autotuner puts back what it read.
    after_import(
        "torch._inductor.runtime.triton_heuristics",
        lambda module: around(
            module.CachingAutotuner, "copy_args_to_cpu_if_needed", values.harmless
        ),
    )
    after_import("triton.runtime.jit", lambda m: around(m.JITFunction, "run", triton_kernel))
