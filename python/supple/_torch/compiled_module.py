"""What `supple.compile` gives for a module."""

import functools
import inspect
import operator
from collections.abc import Callable
from typing import Any

import torch

from supple._core import Program
from supple._options import DEFAULTS, Options
from supple._torch.compiled import CompiledFunction
from supple._torch.tracer import is_tracing
from supple._watch.watcher import watched


class _Holder(torch.nn.Module):
    __slots__ = ("_dispatcher",)
    _dispatcher: CompiledFunction


class CompiledModule(_Holder):
    """The module in all but its call: it has the same weights, attributes and `state_dict`."""

    # Looked up on the type and then called, so a warm call runs no Python.
    __call__ = vars(_Holder)["_dispatcher"]
    # Libraries such as Transformers tell what a model can do by its class.
    __class__ = property(operator.attrgetter("_module.__class__"))

    def __init__(self, module: torch.nn.Module, options: Options = DEFAULTS) -> None:
        vars(self)["_module"] = module
        object.__setattr__(self, "_dispatcher", CompiledFunction(module, options))

    @watched
    def __getattr__(self, name: str) -> Any:
        return _with_compiled_modules(getattr(vars(self)["_module"], name), self)

    @watched
    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._module, name, value)

    @watched
    def __delattr__(self, name: str) -> None:
        delattr(self._module, name)

    @property
    @watched
    def forward(self) -> Callable[..., Any]:  # type: ignore[override]
        return _compiled_forward(self._module.forward, self)

    @watched
    def __bool__(self) -> bool:
        return bool(self._module)

    def __reduce__(self) -> Any:
        return CompiledModule, (self._module, self._dispatcher._options)

    def __repr__(self) -> str:
        return f"supple.compile({self._module!r})"

    @property
    def refresh(self) -> Any:
        """Packs the weights again. No edit needs that, so the module's own comes first."""
        return getattr(self._module, "refresh", self._dispatcher.refresh)

    @property
    def release_memory(self) -> Any:
        """Frees the working memory that is kept between calls. The module's own comes first."""
        return getattr(self._module, "release_memory", self._dispatcher.release_memory)

    def explain(self) -> str:
        """The kernels of each capture so far, what each fused, and memory as a formula."""
        return str(self._dispatcher.explain())

    def _programs(self) -> list[Program]:
        return list(self._dispatcher._programs())


def _hand_on(name: str) -> None:
    """The module may have its own version of the method."""

    @watched
    def method(self: CompiledModule, /, *args: Any, **kwargs: Any) -> Any:
        module = self._module
        result = getattr(module, name)(*args, **kwargs)
        return self if result is module else result

    setattr(CompiledModule, name, method)


for _name, _member in vars(torch.nn.Module).items():
    if inspect.isfunction(_member) and _name[:2] != "__" and _name not in vars(CompiledModule):
        _hand_on(_name)
for _name in ("__getitem__", "__setitem__", "__delitem__", "__len__"):
    _hand_on(_name)


def _compiled_forward(forward: Callable[..., Any], owner: CompiledModule) -> Callable[..., Any]:
    return forward if is_tracing() else owner._dispatcher._compile_forward(forward)


def _with_compiled_modules(attribute: Any, owner: CompiledModule) -> Any:
    """A method such as `encode` runs eagerly, and the modules that it calls run compiled."""
    is_method = inspect.ismethod(attribute) and isinstance(attribute.__self__, torch.nn.Module)
    if not is_method or is_tracing():
        return attribute
    method: Callable[..., Any] = attribute

    @functools.wraps(method)
    def call(*args: Any, **kwargs: Any) -> Any:
        return owner._dispatcher._call_method(method, args, kwargs)

    return call
