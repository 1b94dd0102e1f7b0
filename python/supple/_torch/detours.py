"""Compiling the modules that eager code calls, such as a model's `encode` or an eager `forward`.

While that code runs, each module has a `forward` of its own that asks which thread is calling. On
the thread that wanted the detour it runs compiled, and on any other as it always does.
"""

import collections
import functools
import threading
import types
from collections.abc import Callable, Iterable
from typing import Any

import torch

from supple._torch.tracer import is_tracing
from supple._watch.watcher import call_watched, watched

_thread = threading.local()
_lock = threading.Lock()
_users: collections.Counter[int] = collections.Counter()  # Of each module's detour, by its id.


class Detours:
    """The compiled forwards of the modules of one model."""

    def __init__(
        self, compile_forward: Callable[[Callable[..., Any], torch.nn.Module], Any]
    ) -> None:
        self._compile = compile_forward
        self._compiled: dict[int, tuple[torch.nn.Module, Any]] = {}

    def compiled(self) -> list[Any]:
        return [function for _, function in list(self._compiled.values())]

    def call(
        self,
        modules: Iterable[torch.nn.Module],
        function: Callable[..., Any],
        args: Any,
        kwargs: Any,
    ) -> Any:
        """Call the function. Where it calls one of the modules, that runs compiled."""
        outer = getattr(_thread, "detour", None)
        with _lock:
            chosen = [module for module in modules if _add_detour(module)]
        _thread.detour = (self, set(map(id, chosen)))
        try:
            return function(*args, **kwargs)
        finally:
            _thread.detour = outer
            with _lock:
                for module in chosen:
                    _remove_detour(module)

    def forget_all_but(self, modules: Iterable[torch.nn.Module]) -> None:
        for key in self._compiled.keys() - map(id, modules):
            self._compiled.pop(key, None)

    def _forward_of(self, module: torch.nn.Module) -> Any:
        if id(module) not in self._compiled:
            compiled = self._compile(functools.partial(_plain_forward, module), module)
            self._compiled.setdefault(id(module), (module, compiled))
        return self._compiled[id(module)][1]


def _add_detour(module: torch.nn.Module) -> bool:
    """A module that has been given some other `forward` is left alone."""
    if id(module) not in _users:
        forward = type(module).forward
        if "forward" in vars(module) or not isinstance(forward, types.FunctionType):
            return False
        vars(module)["forward"] = types.MethodType(_detour_for(forward), module)
    _users[id(module)] += 1
    return True


def _remove_detour(module: torch.nn.Module) -> None:
    _users[id(module)] -= 1
    if _users[id(module)] == 0:
        del _users[id(module)]
        forward = getattr(vars(module).get("forward"), "__func__", None)
        if getattr(forward, "__code__", None) is _detour_for(_plain_forward).__code__:
            del vars(module)["forward"]


@functools.lru_cache(maxsize=1024)
def _detour_for(forward: Callable[..., Any]) -> Any:
    """It has the signature of `forward`, and is the same each time, so that guards hold."""

    @functools.wraps(forward)
    def detour(module: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        detours, chosen = getattr(_thread, "detour", None) or (None, ())
        if detours is None or id(module) not in chosen or is_tracing():
            return call_watched(_plain_forward, module, *args, **kwargs)
        return detours._forward_of(module)(*args, **kwargs)

    return detour


@watched
def _plain_forward(module: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
    return type(module).forward(module, *args, **kwargs)
