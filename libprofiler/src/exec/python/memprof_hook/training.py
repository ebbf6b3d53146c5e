"""What a program trains and how: its optimisers, their tensors, and the shape of its model."""

import abc
import collections
import weakref
from collections.abc import Callable
from typing import Any

import torch

from .events import (
    ACTIVATIONS,
    GRADIENTS,
    OPTIMIZER_STATE,
    SAVED_ACTIVATIONS,
    TRAINABLE_WEIGHTS,
    WEIGHT_COPIES,
    Roles,
    Settle,
)
from .roles import as_role, shard_of, whole_shape
from .shadows import tensors_in

# Transformers' attribute, before and since 5.27.
_CHECKPOINTING_FLAGS = ("gradient_checkpointing", "activation_checkpointing")


class Outline:
    """The parts of one model that decide what its training can save."""

    def __init__(self, root: Any) -> None:
        named = list(root.named_modules())
        embeddings = [m for _, m in named if isinstance(m, torch.nn.Embedding)]
        tokens = max(embeddings, key=lambda m: m.num_embeddings, default=None)
        linears = [m for name, m in named if _is_linear(m) and "lora_" not in name]
        head = next(
            (m for m in linears[::-1] if tokens and _shape(m)[0] == tokens.num_embeddings), None
        )
        # Weak, so that the program can still free its model.
        self.ends = weakref.WeakKeyDictionary(
            {m: _size(m) if m is head else 0 for m in (tokens, head) if m}
        )
        # How many blocks of each size autocast would make, of 32-bit matrices.
        self.copies = collections.Counter(2 * _size(m) for m in linears if _width(m) == 4)
        wide = [m for m in linears if m is not head and _width(m) > 1]
        # What LoRA, 4 bits and sharding do to stacked experts varies, so none is estimated.
        stacked = sum(whole_shape(p).numel() for p in root.parameters() if len(whole_shape(p)) == 3)
        if 10 * stacked > sum(map(_size, wide)):
            wide = []
        stacks = [m for _, m in named if _is_stack(m)]
        self.hidden_bytes = tokens.embedding_dim * _width(tokens) if tokens else 0
        self.facts = {
            "layers": len(max(stacks, key=lambda m: len(list(m.modules())), default=())),
            "linear_parameters": sum(map(_size, wide)),
            "linear_bytes": sum(_size(m) * _width(m) for m in wide),
            "linear_features": sum(sum(_shape(m)) for m in wide),
            "head_parameters": _size(head) if head else 0,
            "trainable_embedding_parameters": sum(
                whole_shape(p).numel()
                for m in embeddings
                for p in m.parameters()
                if p.requires_grad
            ),
        }


def _is_linear(module: Any) -> bool:
    return isinstance(module, torch.nn.Linear) or (
        type(module).__name__ == "Conv1D" and hasattr(module, "nx")
    )


def _shape(linear: Any) -> tuple[int, int]:
    """Not its weight's, which may be packed or sharded."""
    if isinstance(linear, torch.nn.Linear):
        return linear.out_features, linear.in_features
    return linear.nf, linear.nx


def _size(linear: Any) -> int:
    rows, columns = _shape(linear)
    return rows * columns


def _width(module: Any) -> int:
    """The bytes of an element of its weight, or 0 if that is quantised."""
    weight = getattr(module, "weight", None)
    if not isinstance(weight, torch.Tensor) or getattr(module, "quant_state", None) is not None:
        return 0
    return weight.element_size() if weight.is_floating_point() else 0


def _is_stack(module: Any) -> bool:
    is_list = isinstance(module, (torch.nn.ModuleList, torch.nn.Sequential))
    return is_list and len({type(layer) for layer in module}) == 1


class Wrapper(abc.ABC):
    """Stands for a library's engine, which steps through optimisers of its own.

    It has an optimiser's `param_groups`, with the model's parameters, and its `state`.
    """

    name = ""

    @abc.abstractmethod
    def roles(self) -> Roles:
        """Of what else it holds."""


def parameters_of(optimizer: Any) -> list[Any]:
    return [p for group in optimizer.param_groups for p in group["params"]]


class Steps:
    """An optimiser's steps, counted for each parameter.

    One step of training may take many calls of `step`, each for a part of the model, as in ZeRO-3.
    """

    def __init__(self, optimizer: Any) -> None:
        self._by_parameter: collections.Counter[int] = collections.Counter()
        with torch._C.DisableTorchFunction():
            self._unreached = sum(p.numel() for p in parameters_of(optimizer) if p.requires_grad)

    def add(self, parameters: list[Any]) -> None:
        with torch._C.DisableTorchFunction():
            self._unreached -= sum(p.numel() for p in parameters if id(p) not in self._by_parameter)
        # A call that finds no gradients counts too, so that --steps ends in any case.
        self._by_parameter.update(map(id, parameters or [None]))

    def of_any(self, parameters: list[Any]) -> int:
        return max(self._by_parameter[id(p)] for p in parameters or [None])

    def most(self) -> int:
        return max(self._by_parameter.values(), default=0)

    def whole(self) -> int:
        """Those that are known to be complete. Only a second shows what the first left out."""
        least = min(self._by_parameter.values(), default=0)
        return 0 if least == 1 and self._unreached > 0 else least


class Training:
    def __init__(self) -> None:
        # Once it has made an optimiser or run a backward pass.
        self.active = False
        self.optimizers: weakref.WeakKeyDictionary[Any, Steps] = weakref.WeakKeyDictionary()
        self._outlines: weakref.WeakKeyDictionary[Any, Outline] = weakref.WeakKeyDictionary()
        # The heads with their parameters, and the embeddings of tokens with 0.
        self.ends: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self.facts: dict[str, Any] = {"steps": 0, "tokens": 0, "micro_batch": 0, "layers": 0}
        self.facts["trainer"] = "none"
        # The sizes of its forward passes, in tokens.
        self.sizes: set[int] = set()
        self._outline: Outline | None = None
        # A pass may have more rows than that, as in DPO, or fewer, when they are packed.
        self.trainers_batch = 0
        self._trainer: Callable[[], Any] = lambda: None
        # Of the pass under way, and when has_new_step last said so.
        self._tokens = 0
        self._steps_told = 0

    def take_tokens(self) -> int:
        tokens, self._tokens = self._tokens, 0
        return tokens

    def has_new_step(self) -> bool:
        """Without an optimiser, each backward pass is one."""
        told, self._steps_told = self._steps_told, self.facts["steps"]
        if (trainer := self._trainer()) is not None and trainer.state.max_steps > 0:
            self.facts["planned_steps"] = int(trainer.state.max_steps)
        return self._steps_told > told or not self.optimizers

    def is_evaluating(self, root: Any, phase: str) -> bool:
        """A model that trains has been set not to, and is not generating what it learns from."""
        if root.training or torch.is_grad_enabled() or root not in self._outlines:
            return False
        return phase == "forward" or "rollouts" not in self.facts

    def steps_of(self, optimizer: Any) -> Steps:
        if optimizer not in self.optimizers:
            self.optimizers[optimizer] = Steps(optimizer)
        return self.optimizers[optimizer]

    def note_optimizer(self, optimizer: Any, stepped: list[Any] | None = None) -> None:
        """When it is made, and after each call of its `step`, with the parameters that it took."""
        self.active = True
        steps = self.steps_of(optimizer)
        if stepped is not None:
            steps.add(stepped)
        self.facts["steps"] = max(self.facts["steps"], steps.most())
        self.facts["fused_optimizer"] = all(g.get("fused") for g in optimizer.param_groups)
        self.facts["optimizer"] = ", ".join(sorted(set(map(_name_of, self.optimizers))))

    def note_trainer(self, trainer: Any) -> None:
        self._trainer = weakref.ref(trainer)
        self.trainers_batch = int(trainer.args.per_device_train_batch_size)
        is_trl = any(kind.__module__.startswith("trl.") for kind in type(trainer).__mro__)
        self.facts["trainer"] = "trl" if is_trl else "transformers"
        self.facts["fused_loss"] = bool(getattr(trainer.args, "use_liger_kernel", False))
        if is_trl and (sequences := getattr(trainer.args, "generation_batch_size", None)):
            reference = getattr(trainer, "ref_model", None)
            frozen = reference.parameters() if reference is not None else ()
            self.facts["rollouts"] = {
                "sequences": sequences // trainer.args.world_size,
                "per_prompt": trainer.args.num_generations,
                "completion_tokens": trainer.args.max_completion_length or 0,
                "reference_bytes": sum(
                    getattr(p, "_local_tensor", shard_of(p)).nbytes for p in frozen
                ),
            }

    def note_model(self, root: Any, inputs: Any) -> None:
        """As a forward pass begins that a backward pass may follow."""
        if root not in self._outlines:
            self._outlines[root] = Outline(root)
            self.ends.update(self._outlines[root].ends)
            # Memory may run out before a backward pass shows it.
            flags = (vars(m).get(name) for m in root.modules() for name in _CHECKPOINTING_FLAGS)
            if root.training and any(flag is True for flag in flags):
                self.facts["checkpointing"] = True
        outline = self._outlines[root]
        if outline.facts["layers"] >= self.facts["layers"] and any(outline.facts.values()):
            self._outline = outline
            self.facts.update(outline.facts)
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            self.facts["ranks"] = torch.distributed.get_world_size()
        first = next((tensor for tensor in tensors_in(inputs) if tensor.dim() > 1), None)
        if first is not None and outline is self._outline:
            self.note_input(first)

    def note_input(self, batch: Any) -> None:
        self.facts["autocast"] = self.facts.get("autocast") or torch.is_autocast_enabled()
        self.facts["micro_batch"] = self.trainers_batch or max(
            self.facts["micro_batch"], len(batch)
        )
        if not batch.is_floating_point() and self._outline is not None:
            self._tokens = batch.numel()
            self.sizes.add(batch.numel())
            self.facts["tokens"] = max(self.sizes)
            self.facts["hidden_bytes"] = max(self.sizes) * self._outline.hidden_bytes

    def kept_by(self, root: Any, outputs: list[Any]) -> Settle:
        """Gives a role to what outlives a forward pass, and is not among its results."""
        results = {address for address, _ in as_role(outputs, ACTIVATIONS)}
        has_copies = self.facts.get("autocast") and root in self._outlines
        copies = self._outlines[root].copies.copy() if has_copies else collections.Counter()

        def settle(role: int, size: int, address: int) -> int:
            if role != ACTIVATIONS or address in results:
                return role
            copies[size] -= 1
            return WEIGHT_COPIES if copies[size] >= 0 else SAVED_ACTIVATIONS

        return settle

    def roles(self) -> Roles:
        if not self.active:
            return {}
        optimised = [p for optimizer in self.optimizers for p in parameters_of(optimizer)]
        of_models = [p for root in self._outlines for p in root.parameters() if p.requires_grad]
        trainable = list({id(p): p for p in optimised or of_models if p.requires_grad}.values())
        if trainable:
            self.facts["trainable_parameters"] = sum(
                getattr(p, "_local_tensor", shard_of(p)).numel() for p in trainable
            )
            self.facts["host_parameters"] = sum(
                getattr(p, "_local_tensor", p).numel()
                for p in optimised
                if p.is_cpu and p.requires_grad
            )
        gradients = [p.grad for p in (*trainable, *of_models) if p.is_leaf and p.grad is not None]
        states = tensors_in([dict(optimizer.state) for optimizer in self.optimizers])
        roles = as_role(states, OPTIMIZER_STATE) | as_role(gradients, GRADIENTS)
        for optimizer in self.optimizers:
            if isinstance(optimizer, Wrapper):
                roles |= optimizer.roles()
        return roles | as_role(trainable, TRAINABLE_WEIGHTS)


def _name_of(optimizer: Any) -> str:
    """bitsandbytes has one class for each of several widths."""
    name = optimizer.name if isinstance(optimizer, Wrapper) else type(optimizer).__name__
    is_8bit = getattr(getattr(optimizer, "args", None), "optim_bits", None) == 8
    return name + "8bit" if is_8bit and "8bit" not in name else name
