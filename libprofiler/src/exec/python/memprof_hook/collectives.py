"""Carries the known integers of a collective between ranks, which the virtual NCCL does not.

They go through the store that the ranks met at. Whether a call takes part depends only on what all
ranks agree on, and a rank that does not know its values says so, which makes the result unknown.
"""

import collections
import contextlib
import ctypes
import functools
import pickle
from collections.abc import Callable, Iterator
from typing import Any

import torch

from .patching import after_import, around
from .shadows import UnknownError, is_tracked, tensors_in
from .values import Values

# The store takes no larger message.
_MOST_BYTES = 4 << 20
_REDUCTIONS = {
    "SUM": torch.add,
    "PRODUCT": torch.mul,
    "MIN": torch.minimum,
    "MAX": torch.maximum,
    "BAND": torch.bitwise_and,
    "BOR": torch.bitwise_or,
    "BXOR": torch.bitwise_xor,
}


def _first(tensors: Any) -> Any:
    return next(tensors_in(tensors))


def _reduce(parts: list[Any], options: Any) -> Any:
    kind = getattr(options, "reduceOp", options)
    name = "SUM" if kind is None else getattr(kind, "op", kind).name
    if name not in _REDUCTIONS:
        raise UnknownError
    return functools.reduce(_REDUCTIONS[name], parts)


class _Exchange:
    def __init__(self, values: Values, c10d: Any) -> None:
        self._values = values
        self._c10d = c10d
        self._turns: collections.Counter[str] = collections.Counter()

    def _key(self, group: Any, channel: str) -> str:
        name = f"memprof/{group.group_name}/{channel}"
        self._turns[name] += 1
        return f"{name}/{self._turns[name]}"

    def _post(self, key: str, tensor: Any) -> None:
        message = b"?"
        with contextlib.suppress(UnknownError), torch._C.DisableTorchFunction():
            if tensor is not None and tensor.nbytes <= _MOST_BYTES // 4:
                message = pickle.dumps(self._values.known(tensor).tolist())
        self._c10d._get_default_store().set(key, message)

    def _fetch(self, key: str, like: Any) -> Any:
        message = self._c10d._get_default_store().get(key)
        if message == b"?":
            raise UnknownError
        return torch.tensor(pickle.loads(message), dtype=like.dtype, device="cpu")

    @contextlib.contextmanager
    def _writing(self, outputs: Any, truth: Callable[[], list[Any]] | None) -> Iterator[None]:
        tensors = list(tensors_in(outputs))
        with self._values.explaining(tensors[:] if truth is None else []):
            yield
        if truth is not None:
            self._values.overwrite(tensors, truth)

    def _among_all(self, group: Any, source: Any, outputs: Any, combine: Any) -> Any:
        """`combine` gets a function that fetches a rank's values."""
        # A collective of one number is also how programs wait for each other.
        if source is not None and not (
            source.is_cuda and (is_tracked(source) or source.numel() == 1)
        ):
            return self._writing(outputs, None)
        key = self._key(group, "all")
        self._post(f"{key}/{group.rank()}", source)
        self._c10d._get_default_store().wait([f"{key}/{rank}" for rank in range(group.size())])
        return self._writing(outputs, lambda: combine(lambda r: self._fetch(f"{key}/{r}", source)))

    def barrier(self, group: Any, *_: Any, **__: Any) -> Any:
        return self._among_all(group, None, (), lambda _: [])

    def allreduce(self, group: Any, tensors: Any, opts: Any = None, *_: Any, **named: Any) -> Any:
        def combine(of: Any) -> list[Any]:
            return [_reduce([of(rank) for rank in range(group.size())], named.get("op", opts))]

        return self._among_all(group, _first(tensors), tensors, combine)

    def broadcast(self, group: Any, tensors: Any, opts: Any = 0, *_: Any, **named: Any) -> Any:
        root = named.get("root", getattr(opts, "rootRank", opts))
        return self._among_all(group, _first(tensors), tensors, lambda of: [of(root)])

    def allgather(self, group: Any, outputs: Any, tensors: Any, *_: Any, **__: Any) -> Any:
        def combine(of: Any) -> list[Any]:
            parts = [of(rank) for rank in range(group.size())]
            whole = isinstance(outputs, torch.Tensor)
            # In a gather, only one rank has outputs.
            return [torch.stack(parts).view(outputs.shape)] if whole else parts if outputs else []

        return self._among_all(group, _first(tensors), outputs, combine)

    def scatter(self, group: Any, outputs: Any, inputs: Any, *_: Any, **__: Any) -> Any:
        if not is_tracked(_first(outputs)):
            return self._writing(outputs, None)
        key = self._key(group, "scatter")
        for rank, part in enumerate(tensors_in(inputs)):
            self._post(f"{key}/{rank}", part)
        return self._writing(
            outputs, lambda: [self._fetch(f"{key}/{group.rank()}", _first(outputs))]
        )

    def send(self, group: Any, tensors: Any, peer: int, *_: Any) -> Any:
        if is_tracked(tensors[0]):
            self._post(self._key(group, f"{group.rank()}>{peer}"), tensors[0])
        return self._writing((), None)

    def recv(self, group: Any, tensors: Any, peer: int, *_: Any) -> Any:
        if not is_tracked(tensors[0]):
            return self._writing(tensors, None)
        key = self._key(group, f"{peer}>{group.rank()}")
        # In a batch, the peer may send only after it has received from us.
        batched = group in self._c10d._world.pg_coalesce_state
        return self._writing(tensors, None if batched else lambda: [self._fetch(key, tensors[0])])


@contextlib.contextmanager
def _round_trip(_: Any) -> Iterator[None]:
    ctypes.CDLL(None).memprof_virtual_gpu_round_trip(True)
    try:
        yield
    finally:
        ctypes.CDLL(None).memprof_virtual_gpu_round_trip(False)


@contextlib.contextmanager
def _making_group(members: int) -> Iterator[None]:
    """NCCL learns the size of a group that is split from another only from the other ranks."""
    ctypes.CDLL(None).memprof_virtual_gpu_group_size(members)
    try:
        yield
    finally:
        ctypes.CDLL(None).memprof_virtual_gpu_group_size(0)


def _splitting(parent_pg: Any = None, split_ranks: Any = None, *_: Any, **__: Any) -> Any:
    return _making_group(max(map(len, split_ranks or [()])))


def carry_values(values: Values) -> None:
    def patch(c10d: Any) -> None:
        exchange = _Exchange(values, c10d)

        def on_nccl(step: Any) -> Any:
            def context(group: Any, *args: Any, **kwargs: Any) -> Any:
                if (
                    torch.compiler.is_dynamo_compiling()
                    or "nccl" not in c10d._world.pg_backend_config.get(group, "")
                ):
                    return contextlib.nullcontext()
                try:
                    return step(group, *args, **kwargs)
                except TypeError:
                    # Its launch then goes unexplained, and every value is forgotten.
                    return contextlib.nullcontext()

            return context

        for name in ("barrier", "allreduce", "broadcast", "allgather", "scatter", "send", "recv"):
            around(c10d.ProcessGroup, name, on_nccl(getattr(exchange, name)))
        for name in ("_allgather_base", "all_gather_single", "gather"):
            around(c10d.ProcessGroup, name, on_nccl(exchange.allgather))
        around(c10d, "_new_process_group_helper", lambda size, *_, **__: _making_group(size))
        for owner in (c10d, torch.distributed):
            around(owner, "split_group", _splitting)
        # A compiler's passes use these too, while the mode has stepped aside.
        for name in (
            "all_gather_object",
            "gather_object",
            "broadcast_object_list",
            "scatter_object_list",
        ):
            around(torch.distributed, name, values.present)
        # DistributedDataParallel's native code checks that the ranks have one model, and then takes
        # rank 0's order of its gradients, which here is every rank's own.
        torch.distributed._verify_params_across_processes = lambda *_: None
        around(torch.distributed.Reducer, "_rebuild_buckets", _round_trip)

    after_import("torch.distributed.distributed_c10d", patch)
