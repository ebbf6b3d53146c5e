"""Finds which of a program's tensors are weights, and which a KV cache."""

import functools
import gc
import re
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from .events import KV_CACHE, WEIGHTS, Roles

_CACHE_NAME = re.compile(
    r"(^|[._])((kv|k|v|key|value)s?_?caches?|caches?_(k|v|kv|params)|past(_\w+)?|presents?)$|^caches?$"
)
# As memprof::recurrent_module.
STATE = "layers.*.linear_attention"
# As the report's gathered_module.
GATHERED = "gathered from shards"
_STATE_NAMES = {"conv_states", "recurrent_states", "ssm_states"}
_DEEPEST = 5
_WIDEST = 1024


def shard_of(tensor: Any) -> Any:
    """ZeRO-3 keeps a parameter empty, and this rank's part of it aside."""
    shard = getattr(tensor, "ds_tensor", None)
    return tensor if shard is None else shard


def whole_shape(parameter: Any) -> Any:
    return getattr(parameter, "ds_shape", parameter.shape)


def _addresses(tensor: Any) -> Iterator[tuple[int, int]]:
    """With the bits of the floats there, or 0 for integers."""
    tensor = shard_of(tensor)
    if hasattr(tensor, "__tensor_flatten__"):
        for name in tensor.__tensor_flatten__()[0]:
            if isinstance(inner := getattr(tensor, name), torch.Tensor):
                yield from _addresses(inner)
    elif tensor.is_cuda and tensor.layout is torch.strided and not hasattr(tensor, "fake_mode"):
        bits = 8 * tensor.element_size() if tensor.is_floating_point() else 0
        yield tensor.untyped_storage().data_ptr(), bits


def _members(value: Any, in_cache: bool) -> list[tuple[Any, Any]]:
    if isinstance(value, dict):
        return list(value.items())[:_WIDEST]
    if isinstance(value, (list, tuple)):
        return list(zip(getattr(value, "_fields", range(_WIDEST)), value, strict=False))
    return list(vars(value).items()) if in_cache and hasattr(value, "__dict__") else []


@functools.lru_cache(maxsize=4096)
def _names_cache(name: Any) -> bool:
    return isinstance(name, str) and _CACHE_NAME.search(name) is not None


def find_cache(
    value: Any, roles: Roles, in_cache: bool = False, depth: int = 0, module: str = ""
) -> None:
    """A cache is what lies under a name or a class that says so, or 4-D tensors in nested lists."""
    if isinstance(value, torch.Tensor):
        if in_cache and value.dim() > 1:
            roles.update(dict.fromkeys(_addresses(value), (KV_CACHE, module)))
    elif depth < _DEEPEST and not isinstance(value, (type, torch.nn.Module)):
        in_cache = in_cache or "cache" in type(value).__name__.lower()
        members = _members(value, in_cache)
        pair = len(members) == 2 and all(
            isinstance(t, torch.Tensor) and t.dim() == 4 for _, t in members
        )
        in_cache = in_cache or (pair and depth > 1)
        for name, member in members:
            find_cache(
                member,
                roles,
                in_cache or (isinstance(name, str) and _names_cache(name)),
                depth + 1,
                STATE if name in _STATE_NAMES else module,
            )


def _is_keys_or_values(name: str, value: Any) -> bool:
    named = name in ("k", "v", "keys", "values")
    return named and isinstance(value, torch.Tensor) and value.dim() > 2


class ModuleRoles:
    """The tensors of one tree of modules."""

    def __init__(self, root: Any) -> None:
        self.weights: Roles = {}
        # By their ids, as "layers.*.mlp (LlamaMLP)".
        self.names: dict[int, str] = {}
        # A cache that a module keeps is replaced as it grows, so only its place is remembered.
        self._cache_places: list[tuple[dict[str, Any], str]] = []
        for path, module in root.named_modules():
            name = re.sub(r"(?<![^.])\d+(?![^.])", "*", path)
            kind = type(module).__name__
            self.names[id(module)] = f"{name} ({kind})" if name.strip("*.") else kind
            own = *module.parameters(recurse=False), *module.buffers(recurse=False)
            self.weights.update(as_weights(own, name))
            for holder in (vars(module), module._buffers):
                if isinstance(holder, dict):
                    self._cache_places += [
                        (holder, key)
                        for key in holder
                        if _names_cache(key) or _is_keys_or_values(key, holder[key])
                    ]

    def add_cache(self, roles: Roles) -> None:
        for holder, key in self._cache_places:
            find_cache(holder.get(key), roles, in_cache=True)


def as_weights(tensors: Iterable[Any], name: str) -> Roles:
    return {address: (WEIGHTS, name) for tensor in tensors for address in _addresses(tensor)}


def as_role(tensors: Iterable[Any], role: int) -> Roles:
    """This says nothing of their dtypes."""
    return {(address, -1): (role, "") for tensor in tensors for address, _ in _addresses(tensor)}


def all_parameters() -> Roles:
    """For weights that no module has used yet. This looks at every object, so it is slow."""
    return as_weights((x for x in gc.get_objects() if issubclass(type(x), torch.nn.Parameter)), "")
