"""Notices the checkpoints that a program saves, where their values mean nothing."""

import contextlib
import os
from collections.abc import Callable, Iterator
from typing import Any

import torch

from .facts import Facts
from .patching import after_import, around
from .shadows import tensors_in

_PLACES_NAMED = 3


def _has_weights(saved: Any) -> bool:
    return isinstance(saved, torch.nn.Module) or any(
        tensor.is_floating_point() for tensor in tensors_in(saved)
    )


def watch_saves(facts: Facts, is_virtual: bool) -> None:
    by_folder: dict[str, set[str]] = {}
    contents = (
        "all zeros, since a virtual GPU computes nothing"
        if is_virtual
        else "worthless, since its weights were synthetic"
    )

    def note(place: Any) -> None:
        place = place if isinstance(place, (str, os.PathLike)) else getattr(place, "name", None)
        if not isinstance(place, (str, os.PathLike)):
            return
        path = os.path.abspath(os.fsdecode(place))
        by_folder.setdefault(os.path.dirname(path), set()).add(path)
        names = [min(paths) if len(paths) == 1 else folder for folder, paths in by_folder.items()]
        shown = [name.removeprefix(os.getcwd() + os.sep) for name in names[:_PLACES_NAMED]]
        more = f" and {len(names) - len(shown)} more places" if len(names) > len(shown) else ""
        facts.findings["zero_checkpoint"] = (
            f"What the program saved from the GPU is {contents}. Do not resume from it or "
            f"publish it: {', '.join(shown)}{more}."
        )

    def saving(*names: str) -> Callable[..., Any]:
        """`names` are those of the arguments for what is saved, and for where."""

        @contextlib.contextmanager
        def context(*args: Any, **kwargs: Any) -> Iterator[None]:
            yield
            given = dict(zip(names, args, strict=False)) | kwargs
            with torch._C.DisableTorchFunction():
                if torch.cuda.is_initialized() and _has_weights(given.get(names[0])):
                    note(given.get(names[1]))

        return context

    @contextlib.contextmanager
    def saving_shards(writer: Any, *_: Any, **__: Any) -> Iterator[None]:
        yield
        note(writer.path)

    around(torch, "save", saving("obj", "f"))
    after_import(
        "safetensors.torch", lambda m: around(m, "save_file", saving("tensors", "filename"))
    )
    after_import(
        "torch.distributed.checkpoint.filesystem",
        lambda module: around(module.FileSystemWriter, "finish", saving_shards),
    )
