"""Kernels that a program compiles for itself: torch.compile's, Triton's and FlashInfer's."""

import re
from typing import Any

from .patching import after_import, around, around_compiled
from .shadows import tensors_in
from .values import Values

# FlashInfer compiles each module with nvcc on first use, which takes minutes. These only launch
# kernels on tensors that they are given, and return nothing.
_ONLY_LAUNCH = re.compile(r"sampling|topk|norm|page|rope|trtllm_comm|trtllm_mnnvl_comm")


class _NoKernels:
    def __getattr__(self, name: str) -> Any:
        return lambda *_: None


def follow_kernels(values: Values, notes: list[str]) -> None:
    # Dynamo would trace our mode, give up, and leave the peak of eager code.
    around_compiled(values.stepping_aside)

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

    def skip_builds(module: Any) -> None:
        build = module.JitSpec.build_and_load

        def build_or_skip(spec: Any, *args: Any, **kwargs: Any) -> Any:
            if not _ONLY_LAUNCH.fullmatch(spec.name):
                return build(spec, *args, **kwargs)
            notes.append(
                f"FlashInfer's {spec.name} kernels were not compiled, since none would run."
            )
            return _NoKernels()

        module.JitSpec.build_and_load = build_or_skip

    after_import("flashinfer.jit.core", skip_builds)
