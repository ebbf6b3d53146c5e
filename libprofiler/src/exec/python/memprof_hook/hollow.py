"""Spares a program on the virtual GPU the compilation of kernels, none of which would run.

What only launches kernels is left unbuilt. What answers a question on the host is still built.
"""

import ast
import contextlib
import functools
import os
import re
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

from .patching import after_import, around, replace
from .shadows import tensors_in
from .values import Values

# The functions of a JIT module whose results their callers use.
_ANSWERS = re.compile(r"(^|_)(get|init|create|num|size|sizes|occupancy|tactics?|supported|is)(_|$)")
_DEEP_GEMM_LAUNCHES = re.compile(r"(.*_gemm_[nt][nt].*|.*einsum|tf32_hc_prenorm_gemm)")
# Even to describe these modules, FlashInfer would download from NVIDIA.
_DOWNLOADS = {
    "flashinfer.jit.attention.modules": "gen_trtllm_gen_fmha_module",
    "flashinfer.jit.moe_utils": "gen_moe_utils_module",
}
# Cards from Hopper to B300 have 227 KiB of shared memory, for which Triton's kernels are written.
_ROOMY_ARCHITECTURES = range(90, 120)


class Kernel:
    """Stands for a compiled function that returns nothing."""

    def __init__(self, values: Values) -> None:
        self._values = values

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        with self._values.explaining(list(tensors_in((args, kwargs)))):
            pass


class _LazyModule:
    """Is built when one of its functions must answer."""

    def __init__(self, build: Callable[[], Any], kernel: Kernel) -> None:
        self._build = functools.cache(_host_code_only()(build))
        self._kernel = kernel

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        self._kernel(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        # What an attention's plan returns is only handed back to its kernel.
        if name.endswith("plan"):
            return lambda *_: []
        if name.endswith("tactic_num"):
            return lambda: 1
        if not _ANSWERS.search(name):
            return self._kernel
        return lambda *args: getattr(self._build(), name)(*args)

    __getitem__ = __getattr__


class _IdleRunner:
    """For a product of under 32 rows, whose module takes minutes to size a few KiB of workspace."""

    def __init__(self, kernel: Kernel) -> None:
        self.set_deepgemm_jit_include_dirs = self.run_gemm = kernel
        self.init = lambda: self
        self.get_workspace_size = lambda *_: 0


@contextlib.contextmanager
def _host_code_only() -> Iterator[None]:
    flags = os.environ.get("NVCC_APPEND_FLAGS", "")
    os.environ["NVCC_APPEND_FLAGS"] = f"{flags} -fdevice-syntax-only"
    try:
        yield
    finally:
        os.environ["NVCC_APPEND_FLAGS"] = flags


def _hollow_triton(compiler: Any) -> None:
    """Triton compiles each kernel with its signature and no body.

    On a smaller card the body is still read, since that refuses a dtype which the card lacks. One
    with a matrix product is compiled whole there, since it may outgrow the shared memory.
    """

    def make_ir(whole: Any, source: Any, *args: Any, **kwargs: Any) -> Any:
        options = next(a for a in args if hasattr(a, "num_warps"))
        architecture = int(re.sub(r"\D", "", str(getattr(options, "arch", ""))) or 0)
        if architecture not in _ROOMY_ARCHITECTURES:
            module = whole(source, *args, **kwargs)
            if "tt.dot" in str(module) and not _is_tuned(source.fn):
                return module
        tree = source.fn.parse()
        tree.body[0].body = [ast.copy_location(ast.Pass(), tree.body[0])]
        source.fn.parse = lambda: tree
        try:
            return whole(source, *args, **kwargs)
        finally:
            del source.fn.parse

    replace(compiler.ASTSource, "make_ir", make_ir)


def _is_tuned(function: Any) -> bool:
    return bool(getattr(function, "memprof_is_tuned", False))


def _skip_tuning(autotuner: Any) -> None:
    """Every choice takes no time here, and a real tuner passes over those that do not fit."""

    def first_only(prune: Any, tuner: Any, *args: Any, **kwargs: Any) -> Any:
        function = tuner.fn
        while not hasattr(function, "parse") and hasattr(function, "fn"):
            function = function.fn
        function.memprof_is_tuned = True
        return prune(tuner, *args, **kwargs)[:1]

    replace(autotuner.Autotuner, "prune_configs", first_only)


def _hollow_deep_gemm(module: Any, kernel: Kernel) -> None:
    for name in filter(_DEEP_GEMM_LAUNCHES.fullmatch, dir(module)):
        setattr(module, name, kernel)


@contextlib.contextmanager
def _untuned(tuner: Any, *_: Any, **__: Any) -> Iterator[None]:
    tuning, tuner.is_tuning_mode = tuner.is_tuning_mode, False
    try:
        yield
    finally:
        tuner.is_tuning_mode = tuning


def leave_kernels_unbuilt(values: Values) -> None:
    kernel = Kernel(values)

    def lazily(build: Any, *args: Any, **kwargs: Any) -> _LazyModule:
        return _LazyModule(lambda: build(*args, **kwargs), kernel)

    def flashinfer_module(build: Any, spec: Any) -> Any:
        if spec.name == "fp8_blockscale_gemm_90":
            return _IdleRunner(kernel)
        return lazily(build, spec)

    def undownloaded(name: str, module: Any) -> None:
        spec = SimpleNamespace(
            build_and_load=lambda: _LazyModule(lambda: None, kernel), get_library_paths=list
        )
        replace(module, name, lambda _: spec)

    # Its runtime is linked statically, too, and would bypass the virtual GPU.
    def hollow_cute(compiler: Any) -> None:
        replace(compiler.CompileCallable, "__call__", lambda *_, **__: kernel)

    def hollow_cute_calls(dsl: Any) -> None:
        replace(dsl.BaseDSL, "_func", lambda _, *args, **kwargs: kernel(*args, **kwargs))

    after_import("triton.compiler.compiler", _hollow_triton)
    after_import("triton.runtime.autotuner", _skip_tuning)
    after_import("cutlass.base_dsl.compiler", hollow_cute)
    after_import("cutlass.base_dsl.dsl", hollow_cute_calls)
    after_import(
        "flashinfer.jit.core", lambda m: replace(m.JitSpec, "build_and_load", flashinfer_module)
    )
    for module, name in _DOWNLOADS.items():
        after_import(module, functools.partial(undownloaded, name))
    after_import("flashinfer.autotuner", lambda m: around(m.AutoTuner, "choose_one", _untuned))
    after_import(
        "sglang.kernels.jit.utils.compile.loader", lambda m: replace(m, "load_jit", lazily)
    )
    for name in ("deep_gemm", "vllm.third_party.deep_gemm"):
        after_import(name, lambda module: _hollow_deep_gemm(module, kernel))
