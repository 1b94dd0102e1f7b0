"""Describes, for `Guard` in bindings/guard.h, the calls that a capture serves."""

import enum
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.autograd import forward_ad

from supple._core import Error
from supple._torch.state import State, Watch
from supple._torch.structure import Kind, Node
from supple._torch.values import DEVICE_TYPES

_COMPARED_BY_VALUE = (
    bytes,
    complex,
    range,
    slice,
    set,
    frozenset,
    enum.Enum,
    np.generic,
    torch.device,
)


def is_same_value(given: Any, expected: Any) -> bool:
    """For two objects of one type that are not the same object, nor numbers or strings."""
    if isinstance(expected, tuple):
        pairs = zip(given, expected, strict=False)
        return len(given) == len(expected) and all(_is_same_item(a, b) for a, b in pairs)
    is_method = hasattr(expected, "__self__") and callable(expected)
    return (is_method or isinstance(expected, _COMPARED_BY_VALUE)) and bool(given == expected)


def _is_same_item(a: Any, b: Any) -> bool:
    if a is b or type(a) is not type(b):
        return a is b
    return repr(a) == repr(b) if isinstance(a, int | float | str) else is_same_value(a, b)


def pattern(node: Node, leaves: Sequence[Any]) -> list[tuple[int, Any, tuple[Any, ...]]]:
    """The arguments' tree in preorder: each node's kind, its constant or its type, and its keys."""
    if node.kind is Kind.LEAF:
        leaf = leaves[node.value]
        return [(int(node.kind), None if isinstance(leaf, torch.Tensor) else type(leaf), ())]
    steps = [(int(node.kind), node.value, node.keys)]
    return steps + [step for child in node.children for step in pattern(child, leaves)]


def watched(state: State) -> list[Watch]:
    """Those of the state's watches that could fail, and one on forward-mode differentiation."""
    level = Watch(vars(forward_ad), {"_current_level": -1}, path="forward_ad")
    return [*(watch for watch in state.watches if watch.entries or watch.size >= 0), level]


def watches(chosen: list[Watch], inputs: Mapping[int, int]) -> list[tuple[Any, int, list[Any]]]:
    """For each container: its size if that matters, and the keys and values that it must hold.

    `inputs` gives, by their ids, the positions of the tensors that the graph reads. Another tensor
    may take the place of such a one.
    """
    described = []
    for watch in chosen:
        entries: list[Any] = []
        for key, value in watch.entries.items():
            if id(value) in inputs:
                entries.insert(0, (key, value, inputs[id(value)]))
            else:
                entries.append((key, value, -1))
        described.append((watch.container, watch.size, entries))
    return described


def probes() -> list[tuple[Any, Any]]:
    """Functions that tell PyTorch's modes, and what they say now. Grad mode is the first."""
    if forward_ad._current_level >= 0:
        raise Error("forward-mode differentiation is not supported")
    functions: list[Any] = [torch.is_grad_enabled, torch.get_default_dtype]
    for device in DEVICE_TYPES:
        functions.append(functools.partial(torch.is_autocast_enabled, device))
        if torch.is_autocast_enabled(device):
            functions.append(functools.partial(torch.get_autocast_dtype, device))
    return [(function, function()) for function in functions]
