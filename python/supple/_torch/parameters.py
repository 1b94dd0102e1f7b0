"""Which other ways of passing a call's arguments the function cannot tell from it.

Python binds `f(a, b)`, `f(a, b=b)` and `f(b=b, a=a)` to the same variables, so they can share a
capture. That holds only for the first code that gets the arguments: a wrapper that takes `*args`
or `**kwargs` sees how each was passed, and so does a module's hook.
"""

from collections.abc import Callable, Collection
from types import FunctionType, MethodType
from typing import Any, NamedTuple

import torch
from torch.nn.modules import module as torch_module

from supple._watch.reads import ABSENT

_HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")


class Parameter(NamedTuple):
    """The ways to pass one argument, as `Parameter` in bindings/parameters.h has them."""

    position: int  # -1 if it must be named.
    name: str | None  # None if it must not be.
    is_extra: bool = False  # It goes into `**kwargs`, which keeps the order.


def parameters_of(
    function: Callable[..., Any], count: int, keywords: Collection[str], codes_run: Collection[int]
) -> list[Parameter]:
    """One for each of `count` positional arguments and then each keyword, or none if unsure.

    `codes_run` is from a watched call. That has read all that this looks at, so the guard that
    holds the result also notices a new hook or another `forward`.
    """
    target = _receiver(function)
    bound = int(type(target) is MethodType)
    target = target.__func__ if bound else target
    if type(target) is not FunctionType or id(code := target.__code__) not in codes_run:
        return []
    by_position = code.co_varnames[bound : code.co_argcount]
    first = max(bound, code.co_posonlyargcount)
    by_name = set(code.co_varnames[first : code.co_argcount + code.co_kwonlyargcount])
    if issubclass(type(function), torch.nn.Module) and "self" in by_name:
        return []  # `Module.__call__` would take that keyword for its own.
    names = dict(enumerate(by_position))
    positions = {name: position for position, name in names.items()}
    found = [Parameter(i, names[i] if names.get(i) in by_name else None) for i in range(count)]
    return found + [
        Parameter(positions.get(key, -1), key) if key in by_name else Parameter(-1, key, True)
        for key in keywords
    ]


def _receiver(function: Any) -> Any:
    """What is first given the arguments, besides code that only hands them on."""
    if type(function) in (FunctionType, MethodType):
        return function
    call = _member(type(function), "__call__")
    if not _is_torchs(call, "_wrapped_call_impl"):
        return _bound(call, function)
    return _forward_if_only_that_runs(function)


def _forward_if_only_that_runs(module: Any) -> Any:
    cls = type(module)
    if _member(cls, "__getattribute__") is not object.__getattribute__:
        return None
    own = vars(module)
    is_plain = (
        _is_torchs(_member(cls, "_call_impl"), "_call_impl")
        and _member(cls, "_compiled_call_impl") is None
        and "_call_impl" not in own
        and own.get("_compiled_call_impl") is None
        and all(_member(cls, name) is ABSENT and not own.get(name, True) for name in _HOOKS)
        and not any(getattr(torch_module, f"_global{name}") for name in _HOOKS)
    )
    forward = _bound(_member(cls, "forward"), module)
    return own.get("forward", forward) if is_plain and forward else None


def _member(cls: type, name: str) -> Any:
    return next((vars(base)[name] for base in cls.__mro__ if name in vars(base)), ABSENT)


def _bound(member: Any, owner: Any) -> MethodType | None:
    return MethodType(member, owner) if type(member) is FunctionType else None


def _is_torchs(member: Any, name: str) -> bool:
    """Told by what `functools.wraps` does not copy, as it may have been patched at any time."""
    is_function = type(member) is FunctionType
    return (
        is_function and member.__globals__ is vars(torch_module) and member.__code__.co_name == name
    )
