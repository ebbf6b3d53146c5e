"""Diffusers' pipelines: which of their models a call belongs to, and what each one weighs."""

import contextlib
import weakref
from collections.abc import Iterator
from typing import Any

import torch

from .patching import after_import, around
from .values import Values

_VAE = "vae"


def _bytes_of(module: Any, recurse: bool) -> int:
    return sum(t.nbytes for t in (*module.parameters(recurse), *module.buffers(recurse)))


def _tile_share(vae: Any, latents: Any) -> float:
    """Of the latents' area. Each family of VAE names a tile's sides in its own way."""
    share = 1.0
    ratio = vars(vae).get("spatial_compression_ratio") or 1
    for side, length in zip(("height", "width"), latents.shape[-2:], strict=True):
        tile = vars(vae).get("tile_latent_min_size") or vars(vae).get(f"tile_latent_min_{side}")
        tile = tile or vars(vae).get(f"tile_sample_min_{side}", 0) // ratio
        share *= min(1, (tile or length) / length)
    return share


def _follow_timesteps(values: Values, module: Any) -> None:
    """A scheduler looks each one up among the floats that it has put on the card."""

    def defined(scheduler: Any) -> None:
        for name in vars(scheduler).keys() & {"set_timesteps", "index_for_timestep"}:
            around(scheduler, name, values.following_floats)

    module.SchedulerMixin.__init_subclass__ = classmethod(defined)


class Pipelines:
    """All of a program's are taken for one, as a refiner shares models with its base."""

    def __init__(self) -> None:
        # Each model and each of its parts, since a VAE is called through those.
        self._names: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()
        self._models: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()
        self._called: weakref.WeakSet[Any] = weakref.WeakSet()
        self._sizes: dict[str, dict[str, Any]] = {}
        self._facts: dict[str, Any] = {"offload": "none", "decoded_images": 0, "tile_share": 1}

    def watch(self, values: Values | None) -> None:
        @contextlib.contextmanager
        def registering(_: Any, **parts: Any) -> Iterator[None]:
            yield
            for name, model in parts.items():
                if isinstance(model, torch.nn.Module):
                    self._models[name] = model
                    self._names.update(dict.fromkeys(model.modules(), name))
                    self._weigh(name)

        def offloading(kind: str) -> Any:
            return lambda *_, **__: contextlib.nullcontext(self._facts.update(offload=kind))

        def patch(module: Any) -> None:
            pipeline = module.DiffusionPipeline
            around(pipeline, "register_modules", registering)
            around(pipeline, "enable_model_cpu_offload", offloading("model"))
            for name in ("enable_sequential_cpu_offload", "enable_group_offload"):
                around(pipeline, name, offloading("sequential"))

        after_import("diffusers.pipelines.pipeline_utils", patch)
        if values is not None:
            after_import(
                "diffusers.schedulers.scheduling_utils", lambda m: _follow_timesteps(values, m)
            )

    def _weigh(self, name: str) -> None:
        model = self._models[name]
        with torch._C.DisableTorchFunction():
            layer = max(_bytes_of(part, False) for part in model.modules())
            self._sizes[name] = {"weights_bytes": _bytes_of(model, True), "layer_bytes": layer}

    def note_call(self, module: Any, args: Any) -> None:
        name = self._names.get(module)
        if name is None or name not in self._models:
            return
        if module not in self._called:
            self._called.add(module)
            # It may have been cast since it was loaded.
            self._weigh(name)
        vae = self._models[name]
        if name == _VAE and module is getattr(vae, "decoder", None) and args:
            self._facts["decoded_images"] = max(self._facts["decoded_images"], len(args[0]))
            self._facts["tile_share"] = min(self._facts["tile_share"], _tile_share(vae, args[0]))

    def phase_of(self, module: Any) -> str | None:
        return self._names.get(module)

    def describe(self) -> dict[str, Any] | None:
        models = [{"name": name} | sizes for name, sizes in self._sizes.items()]
        return self._facts | {"models": models} if models else None
