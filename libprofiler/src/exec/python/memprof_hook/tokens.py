"""Stands in for the token that a program picks from logits that were never computed."""

import sys
from types import FrameType
from typing import Any

import torch

from .shadows import Shadows

_PICKS = {"argmax", "max", "multinomial"}
_RANKINGS = {"topk", "sort", "argsort"}
_LOOK_UPS = {"gather", "take_along_dim", "index_select", "__getitem__"}
_TALLIES = {"unique", "unique_consecutive", "bincount"}
# Other choices, as of a class or an expert, must stay unknown.
_SMALLEST_EMBEDDED_VOCABULARY = 32
_SMALLEST_OTHER_VOCABULARY = 30_000


def _inside_a_module() -> bool:
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code is not torch.nn.Module._call_impl.__code__:
        frame = frame.f_back
    return frame is not None


class Tokens:
    def __init__(self, shadows: Shadows) -> None:
        self._shadows = shadows
        # The rows of each embedding that has run.
        self.vocabularies: set[int] = set()
        self.picked: int | None = None

    def _is_vocabulary(self, size: int) -> bool:
        if size >= _SMALLEST_OTHER_VOCABULARY:
            return True
        embedded = size in self.vocabularies and size >= _SMALLEST_EMBEDDED_VOCABULARY
        # A router chooses inside its model, where some embedding may have a row for each expert.
        return embedded and not _inside_a_module()

    def are_tallied(self, name: str, source: Any) -> bool:
        """Whether the call's shape rests on how real tokens would differ from each other."""
        if name not in _TALLIES or self.picked is None or not self._shadows.knows(source):
            return False
        return bool((self._shadows.of(source) == self.picked).any())

    def pick(self, name: str, source: Any, result: Any) -> None:
        """Gives `result` the token if the call `name` took it from `source`."""
        if (
            not isinstance(source, torch.Tensor)
            or source.dim() == 0
            or result.dtype is not torch.int64
        ):
            return
        token = None
        if source.is_floating_point() and self._is_vocabulary(source.shape[-1]):
            rows = source.shape[:-1]
            along_last = (
                result.shape in (rows, (*rows, 1))
                if name in _PICKS
                else name in _RANKINGS and result.shape[:-1] == rows
            )
            # Special tokens lie at the ends of a vocabulary.
            token = source.shape[-1] // 3 if along_last else None
        elif name in _LOOK_UPS:
            token = getattr(source.untyped_storage(), "memprof_candidates", None)
        if token is None:
            return
        if name in _RANKINGS:
            # Top-k and top-p sampling look their token up among these.
            result.untyped_storage().memprof_candidates = token
            # Only the best of them has a stand-in.
            if result.shape[-1] > 1:
                return
        self.picked = token
        self._shadows.assign(result, torch.tensor(token, device="cpu"))
