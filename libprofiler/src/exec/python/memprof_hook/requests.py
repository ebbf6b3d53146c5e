"""Where one piece of a program's work ends and the next begins."""

import sys
import weakref
from typing import Any


class Requests:
    """Tells which calls begin a new piece of work. What is live then is where a leak shows."""

    def __init__(self) -> None:
        self._seen: weakref.WeakSet[Any] = weakref.WeakSet()
        # The first module that is called again. Calls of others are steps of its work.
        self._leader: weakref.WeakSet[Any] = weakref.WeakSet()
        self._length = 0
        # Called since the last backward pass. A recurrent cell is called many times in one step.
        self._in_pass: weakref.WeakSet[Any] = weakref.WeakSet()

    def end_pass(self) -> None:
        self._in_pass.clear()

    def begins(self, module: Any, phase: str, length: int, awaits_backward: bool) -> bool:
        # Its calls are of ever different sizes, which is no trend.
        if "vllm" in sys.modules:
            return False
        if not self._leader and module in self._seen:
            self._leader.add(module)
        self._seen.add(module)
        is_repeated = awaits_backward and module in self._in_pass
        if awaits_backward:
            self._in_pass.add(module)
        if module not in self._leader:
            return False
        # Generation without a cache feeds the whole text again, one token longer.
        continues = phase == "decode" or (self._length > 0 and length == self._length + 1)
        self._length = length
        return not continues and not is_repeated
