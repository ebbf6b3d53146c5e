"""DeepSpeed: the roles of what ZeRO holds, its whole steps, and its kernels left unbuilt."""

import contextlib
import functools
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch

from ..events import COMMUNICATION, GRADIENTS, OPTIMIZER_TEMPORARIES, Roles
from ..facts import Facts
from ..hollow import Kernel
from ..patching import after_import, around, replace
from ..roles import GATHERED, all_parameters, as_role, as_weights, shard_of
from ..shadows import tensors_in
from ..steps import Stepper
from ..training import Wrapper, parameters_of
from ..values import Values
from ..watch import Watch
from .zeros import holds_only_zeros

# Its optimisers' attributes: of stage 3, of stages 1 and 2, and of BF16 and FP16 without ZeRO.
_MASTERS = (
    "fp32_partitioned_groups_flat",
    "single_partition_of_fp32_groups",
    "fp32_groups_flat_partition",
    "fp32_groups_flat",
    "fp32_groups",
)
_GRADIENTS = (
    "grad_partitions_flat_buffers",
    "grad_partitions_flat_buffer",
    "averaged_gradients",
    "all_grad_tensors",
    "grads_in_partition",
    "fp32_groups_gradients_flat",
)
_FUSED = ("fused_adam", "fused_lion")
_ON_HOST = ("cpu_adam", "cpu_lion", "cpu_adagrad")


def _tensors_under(owner: Any, names: tuple[str, ...]) -> list[Any]:
    return list(tensors_in([vars(owner).get(name) for name in names]))


class _Engine(Wrapper):
    def __init__(self, engine: Any) -> None:
        self._engine = weakref.ref(engine)
        self.name = type(engine.basic_optimizer).__name__

    @property
    def param_groups(self) -> list[dict[str, Any]]:
        engine = self._engine()
        if engine is None:
            return []
        inner = engine.basic_optimizer
        is_fused = type(inner).__module__.startswith("deepspeed") or inner.defaults.get("fused")
        trainable = [p for p in engine.module.parameters() if p.requires_grad]
        return [{"params": trainable, "fused": is_fused}]

    @property
    def state(self) -> dict[str, Any]:
        """With the 32-bit copy of the weights that it updates."""
        engine = self._engine()
        if engine is None:
            return {}
        inner = engine.basic_optimizer, vars(engine.optimizer).get("backup_optimizer")
        moments = [dict(optimizer.state) for optimizer in inner if optimizer is not None]
        return {"masters": _tensors_under(engine.optimizer, _MASTERS), "moments": moments}

    def roles(self) -> Roles:
        zero = getattr(self._engine(), "optimizer", None)
        if zero is None:
            return {}
        buffers = [bucket.buffer for bucket in vars(zero).get("ipg_buckets", {}).values()]
        buffers += _tensors_under(zero, ("temp_grad_buffer_for_gpu_offload",))
        gradients = as_role(_tensors_under(zero, _GRADIENTS), GRADIENTS)
        return gradients | as_role(tensors_in(buffers), COMMUNICATION)


def _settings_of(engine: Any) -> dict[str, Any]:
    def is_on(offload: Any) -> bool:
        return offload is not None and offload.device != "none"

    stage, zero = int(engine.zero_optimization_stage()), engine.optimizer
    masters = _tensors_under(zero, _MASTERS)
    return {
        "stage": stage,
        "offloads_optimizer": stage > 0 and is_on(engine.zero_offload_optimizer()),
        "offloads_parameters": stage == 3 and is_on(engine.zero_offload_param()),
        "bucket_elements": int(engine.zero_reduce_bucket_size()),
        "sub_group_elements": max((master.numel() for master in masters), default=0),
    }


def _watch_engine(watch: Watch, facts: Facts, stepper: Stepper, module: Any) -> None:
    training = facts.training

    @contextlib.contextmanager
    def configuring(engine: Any, *_: Any, **__: Any) -> Iterator[None]:
        others = set(training.optimizers)
        watch.mark(all_parameters)
        with watch.allocating(OPTIMIZER_TEMPORARIES):
            yield
        # It steps in place of those that it made, was given, or had made in place of.
        own = set(map(id, engine.module.parameters()))
        for optimizer in list(training.optimizers):
            is_given = optimizer is engine.basic_optimizer or optimizer not in others
            if is_given or not own.isdisjoint(map(id, parameters_of(optimizer))):
                del training.optimizers[optimizer]
        engine.memprof_optimizer = _Engine(engine)
        training.note_optimizer(engine.memprof_optimizer)
        settings = training.facts["zero"] = _settings_of(engine)
        training.facts["sharded"] = settings["stage"] == 3
        watch.mark(lambda: all_parameters() | training.roles())

    def step(take: Any, engine: Any, *args: Any, **kwargs: Any) -> Any:
        call = functools.partial(take, engine, *args, **kwargs)
        wrapper = vars(engine).get("memprof_optimizer")
        return stepper.step(wrapper, call, parameters_of(wrapper)) if wrapper else call()

    around(module.DeepSpeedEngine, "_configure_optimizer", configuring)
    # It reduces the last gradients once autograd has returned.
    around(module.DeepSpeedEngine, "backward", lambda *_, **__: watch.going_backward())
    replace(module.DeepSpeedEngine, "_take_model_step", step)


def _watch_zero(watch: Watch, values: Values | None, optimizer: Any) -> None:
    """Its hooks make and free blocks in the middle of a backward pass."""

    def allocating(role: int) -> Callable[..., Any]:
        return lambda *_, **__: watch.allocating(role)

    def reducing(zero: Any, parameter: Any, *_: Any) -> Any:
        return watch.allocating(COMMUNICATION, as_role(tensors_in(parameter.grad), GRADIENTS))

    around(optimizer, "reduce_independent_p_g_buckets_and_remove_grads", reducing)
    for name in ("setup_buckets", "reduce_ipg_grads", "independent_gradient_partition_epilogue"):
        around(optimizer, name, allocating(COMMUNICATION))
    if values is not None:
        # What they read are gradients on their way to the host.
        for name in ("partition_grads", "copy_grads_in_partition"):
            around(optimizer, name, values.harmless)
    for name in ("copy_grads_in_partition", "_build_compact_grad_partition_buffer"):
        around(optimizer, name, allocating(GRADIENTS))
    around(optimizer, "get_flat_partition", allocating(GRADIENTS))


def _gathered_in(module: Any) -> list[Any]:
    """With one rank, a shard is itself the whole."""
    own = module.parameters(recurse=False)
    return [p.data for p in own if p.untyped_storage() is not shard_of(p).untyped_storage()]


class _HostOptimizer:
    """The module of a CPU optimiser. It is built only for gradients that were really computed."""

    def __init__(self, build: Callable[[], Any], facts: Facts) -> None:
        self._build, self._facts = build, facts
        self._built: Any = None
        self._earlier: list[tuple[str, Any]] = []

    def adam_grad_scale_supported(self) -> bool:
        return True

    def adam_copy_supported(self) -> bool:
        """The answer is the processor's, and the figures must not depend on this machine's."""
        self._facts.notes.append(
            "DeepSpeed's CPU Adam is taken to run without AVX-512. With it, a step puts no 32-bit "
            "sub-group on the card."
        )
        return False

    def _call(self, name: str, *args: Any) -> Any:
        if self._built is None:
            if name.startswith(("create_", "destroy_")):
                return self._earlier.append((name, args))
            with torch._C.DisableTorchFunction():
                # The first is the parameter.
                if "_update" in name and all(map(holds_only_zeros, list(tensors_in(args))[1:])):
                    return 0
            self._built = self._build()
            for earlier, its_args in self._earlier:
                getattr(self._built, earlier)(*its_args)
        return getattr(self._built, name)(*args)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return functools.partial(self._call, name)


class _FusedOptimizer:
    def __init__(self, values: Values) -> None:
        self.multi_tensor_adam = self.multi_tensor_lion = Kernel(values)


def _leave_unbuilt(facts: Facts, values: Values, module: Any) -> None:
    def load(build: Any, builder: Any, *args: Any, **kwargs: Any) -> Any:
        if builder.name in _FUSED:
            return _FusedOptimizer(values)
        if builder.name in _ON_HOST:
            return _HostOptimizer(lambda: build(builder, *args, **kwargs), facts)
        return build(builder, *args, **kwargs)

    replace(module.OpBuilder, "load", load)


def _start_groups_afresh(_: Any) -> None:
    """The virtual NCCL does not know the ranks of a communicator that was split from another."""
    replace(torch.distributed.distributed_c10d, "_get_split_source", lambda *_: None)


def watch_deepspeed(watch: Watch, facts: Facts, values: Values | None, stepper: Stepper) -> None:
    @contextlib.contextmanager
    def fetching(_: Any, current_submodule: Any, *__: Any, **___: Any) -> Iterator[None]:
        with watch.allocating(COMMUNICATION):
            yield
        watch.mark(lambda: as_weights(_gathered_in(current_submodule), GATHERED))

    def gathering(module: Any) -> None:
        around(module.PartitionedParameterCoordinator, "fetch_sub_module", fetching)

    zero = "deepspeed.runtime.zero"
    after_import("deepspeed.runtime.engine", lambda m: _watch_engine(watch, facts, stepper, m))
    watch_zero = functools.partial(_watch_zero, watch, values)
    after_import(f"{zero}.stage_1_and_2", lambda m: watch_zero(m.DeepSpeedZeroOptimizer))
    after_import(f"{zero}.stage3", lambda m: watch_zero(m.DeepSpeedZeroOptimizer_Stage3))
    after_import(f"{zero}.partitioned_param_coordinator", gathering)
    if values is not None:
        after_import("deepspeed.ops.op_builder.builder", lambda m: _leave_unbuilt(facts, values, m))
        after_import("deepspeed.comm.torch", _start_groups_afresh)
