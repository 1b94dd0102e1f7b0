"""What `supple.compile` gives for a module."""

import functools
import inspect
import operator
from collections.abc import Callable
from typing import Any

import torch

from supple._core import Program
from supple._torch.compiled import CompiledFunction
from supple._torch.tracer import is_tracing
from supple._watch.watcher import watched


class _Holder(torch.nn.Module):
    __slots__ = ("_dispatcher",)
    _dispatcher: CompiledFunction


class CompiledModule(_Holder):
    """The module in all but its call: it has the same weights, attributes and `state_dict`."""

    # Looked up on the type and then called, so a warm call runs no Python.
    __call__ = forward = vars(_Holder)["_dispatcher"]
    # Libraries such as Transformers tell what a model can do by its class.
    __class__ = property(operator.attrgetter("_module.__class__"))

    def __init__(self, module: torch.nn.Module, threads: int = 0) -> None:
        vars(self)["_module"] = module
        object.__setattr__(self, "_dispatcher", CompiledFunction(module, threads))

    @watched
    def __getattr__(self, name: str) -> Any:
        return _with_compiled_modules(getattr(vars(self)["_module"], name), self)

    @watched
    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._module, name, value)

    @watched
    def __delattr__(self, name: str) -> None:
        delattr(self._module, name)

    @watched
    def __getitem__(self, key: Any) -> Any:
        return self._module[key]

    def __reduce__(self) -> Any:
        return CompiledModule, (self._module, self._dispatcher._threads)

    def __repr__(self) -> str:
        return f"supple.compile({self._module!r})"

    def refresh(self) -> None:
        """Pack the weights again. No edit needs this, as each is seen."""
        self._dispatcher.refresh()

    def explain(self) -> str:
        """The kernels of each capture so far, what each fused, and memory as a formula."""
        return str(self._dispatcher.explain())

    def _programs(self) -> list[Program]:
        return list(self._dispatcher._programs())

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        return self._module.state_dict(*args, **kwargs)

    def load_state_dict(self, *args: Any, **kwargs: Any) -> Any:
        return self._module.load_state_dict(*args, **kwargs)

    def train(self, mode: bool = True) -> Any:
        self._module.train(mode)
        return self


def _with_compiled_modules(attribute: Any, owner: CompiledModule) -> Any:
    """A method such as `generate` runs eagerly, and the modules that it calls run compiled."""
    is_method = inspect.ismethod(attribute) and isinstance(attribute.__self__, torch.nn.Module)
    if not is_method or is_tracing():
        return attribute
    method: Callable[..., Any] = attribute

    @functools.wraps(method)
    def call(*args: Any, **kwargs: Any) -> Any:
        return owner._dispatcher._call_method(method, args, kwargs)

    return call
