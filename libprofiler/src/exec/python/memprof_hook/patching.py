"""Ways to get into a program without editing it. None of them imports anything for it."""

import contextlib
import functools
import importlib.util
import sys
from collections.abc import Callable, Iterator, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class _Finder:
    def __init__(self) -> None:
        self.actions: dict[str, list[Callable[[Any], None]]] = {}
        self._searching: set[str] = set()

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self.actions or name in self._searching:
            return None
        self._searching.add(name)
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._searching.remove(name)
        if spec is None or spec.loader is None:
            return spec
        execute = spec.loader.exec_module

        def execute_and_act(module: ModuleType) -> None:
            execute(module)
            for action in self.actions.pop(module.__name__, ()):
                action(module)

        spec.loader.exec_module = execute_and_act  # type: ignore[method-assign]
        return spec


_finder = _Finder()


def after_import(name: str, action: Callable[[Any], None]) -> None:
    if name in sys.modules:
        action(sys.modules[name])
        return
    _finder.actions.setdefault(name, []).append(action)
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)


def around(owner: Any, name: str, context: Callable[..., Any]) -> None:
    """Runs each call of a function inside `context(its arguments)`, if this version has it."""
    original = getattr(owner, name, None)
    if original is None:
        return

    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        with context(*args, **kwargs):
            return original(*args, **kwargs)

    setattr(owner, name, wrapper)


def replace(owner: Any, name: str, other: Callable[..., Any]) -> None:
    """Has `other(the function, its arguments)` run in its place, if this version has it."""
    if (original := getattr(owner, name, None)) is not None:
        setattr(owner, name, functools.wraps(original)(lambda *a, **k: other(original, *a, **k)))


def before(owner: Any, name: str, action: Callable[[], None]) -> None:
    @contextlib.contextmanager
    def first(*_: Any, **__: Any) -> Iterator[None]:
        action()
        yield

    around(owner, name, first)


def around_compiled(context: Callable[[], Any]) -> None:
    """Runs what torch.compile made, and its compilation, inside `context()`."""

    def enter() -> Callable[[], None]:
        stack = contextlib.ExitStack()
        stack.enter_context(context())
        return stack.close

    @contextlib.contextmanager
    def add_hook(compiler: Any, *_: Any, **__: Any) -> Iterator[None]:
        yield
        compiler.enter_exit_hooks.insert(0, enter)

    def ahead_of_time(module: Any) -> None:
        around(module, "aot_compile_fullgraph", lambda *_, **__: context())
        around(getattr(module, "AOTCompiledFunction", None), "__call__", lambda *_, **__: context())

    after_import(
        "torch._dynamo.eval_frame", lambda m: around(m.OptimizeContext, "__init__", add_hook)
    )
    after_import("torch._dynamo.aot_compile", ahead_of_time)
