"""Taking nested arguments and results apart, and putting them together again.

A structure may hold lists, tuples, dicts and plain objects, such as Transformers' caches and output
classes. It is read into a tree of `Node`s, whose leaves are the tensors and symbolic numbers.
"""

from __future__ import annotations

import enum
import gc
import sys
import types
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from supple._core import Error
from supple._torch.formulas import SYMBOLIC

_NO_PARTS = (
    *(type, types.ModuleType, types.FunctionType, types.MethodType, enum.Enum),
    *(torch.nn.Module, str, bytes, int, float),
)
_MAX_DEPTH = 64


class Kind(enum.IntEnum):
    """In the order of `Guard::Kind` in bindings/guard.h."""

    LEAF = 0
    CONSTANT = 1
    SEQUENCE = 2
    MAPPING = 3
    OBJECT = 4
    GIVEN = 5  # One of the call's own containers, by its position among them.


@dataclass
class Node:
    kind: Kind
    value: Any  # A leaf's or a container's position, a constant, or a type.
    keys: tuple[Any, ...] = ()
    children: list[Node] = field(default_factory=list)
    attributes: Node | None = None  # Of a dict's subclass.


def has_parts(item: Any) -> bool:
    """Whether it is a plain object: one whose state is all in its `__dict__`."""
    if isinstance(item, _NO_PARTS) or not isinstance(getattr(item, "__dict__", None), dict):
        return False
    if isinstance(item, types.SimpleNamespace):
        return True
    package = type(item).__module__.partition(".")[0]
    make: Any = type(item).__new__
    is_pure = make is object.__new__ and not getattr(item, "__slots__", ())
    return is_pure and package not in sys.stdlib_module_names - {"argparse"}


def _hides_tensors(item: Any, depth: int = 3) -> bool:
    if isinstance(item, _NO_PARTS) or callable(item) or depth == 0:
        return False
    parts = gc.get_referents(item)
    return any(isinstance(part, torch.Tensor) or _hides_tensors(part, depth - 1) for part in parts)


class Reader:
    """Reads structures into trees, and lists what it meets in the order in which it does."""

    def __init__(
        self,
        is_leaf: Callable[[Any, str], bool] = lambda item, path: False,
        known: Sequence[Any] = (),
    ) -> None:
        self.leaves: list[Any] = []
        self.paths: list[str] = []
        self.containers: list[Any] = []
        self._is_leaf = is_leaf
        self._known = {id(container): position for position, container in enumerate(known)}

    def read(self, item: Any, path: str, depth: int = 0) -> Node:
        if isinstance(item, (torch.Tensor, *SYMBOLIC)) or self._is_leaf(item, path):
            self.leaves.append(item)
            self.paths.append(path)
            return Node(Kind.LEAF, len(self.leaves) - 1)
        if id(item) in self._known and not isinstance(item, tuple):
            return Node(Kind.GIVEN, self._known[id(item)])
        if isinstance(item, np.ndarray):
            raise Error(f"{path} is a NumPy array; make it a tensor with torch.from_numpy")
        if isinstance(item, list | tuple | dict) or has_parts(item):
            return self.read_parts(item, path, depth)
        if _hides_tensors(item):
            raise Error(f"{path} is a {type(item).__name__}, whose tensors Supple cannot reach")
        return Node(Kind.CONSTANT, set(item) if type(item) is set else item)

    def read_parts(self, item: Any, path: str, depth: int = 0) -> Node:
        if depth > _MAX_DEPTH:
            raise Error(f"{path[:60]}... holds itself, or is nested more than {_MAX_DEPTH} deep")
        self.containers.append(item)
        if not isinstance(item, list | tuple | dict):
            return Node(Kind.OBJECT, type(item), (), [self.read(vars(item), path, depth + 1)])
        is_mapping = isinstance(item, dict)
        parts = dict.items(item) if isinstance(item, dict) else list(enumerate(item))
        node = Node(Kind.MAPPING if is_mapping else Kind.SEQUENCE, type(item))
        node.keys = tuple(key for key, _ in parts)
        prefix = f"{path}." if path else ""
        node.children = [self.read(part, f"{prefix}{key}", depth + 1) for key, part in parts]
        if is_mapping and getattr(item, "__dict__", None):
            # Transformers' outputs hold each tensor as an item and again as an attribute.
            twins = {id(part): child for (_, part), child in zip(parts, node.children, strict=True)}
            others = [
                twins.get(id(part)) or Node(Kind.CONSTANT, part) for part in vars(item).values()
            ]
            node.attributes = Node(Kind.MAPPING, dict, tuple(vars(item)), others)
        return node


def build(node: Node, leaves: Sequence[Any], given: Sequence[Any] = ()) -> Any:
    """A structure like the one that was read, around other leaves."""
    if node.kind is Kind.LEAF:
        return leaves[node.value]
    if node.kind is Kind.CONSTANT:
        return node.value
    if node.kind is Kind.GIVEN:
        return given[node.value]
    cls = node.value
    parts = [build(child, leaves, given) for child in node.children]
    if node.kind is Kind.SEQUENCE:
        return cls(*parts) if hasattr(cls, "_make") else cls(parts)
    made = cls.__new__(cls)
    if node.kind is Kind.OBJECT:
        vars(made).update(parts[0])
        return made
    # The nearest built-in class stores the items, as a subclass may do more on the way.
    store = next(base for base in cls.__mro__ if base.__module__ in ("builtins", "collections"))
    for key, part in zip(node.keys, parts, strict=True):
        store.__setitem__(made, key, part)
    if node.attributes:
        vars(made).update(build(node.attributes, leaves, given))
    return made


def snapshot(container: Any) -> list[Any]:
    """What a container holds, to tell later whether it has changed."""
    if isinstance(container, dict):
        return [part for pair in dict.items(container) for part in pair]
    return list(container) if isinstance(container, list) else []


def has_changed(container: Any, before: list[Any]) -> bool:
    now = snapshot(container)
    return len(now) != len(before) or any(a is not b for a, b in zip(now, before, strict=True))


def refill(container: Any, contents: Any) -> None:
    if isinstance(container, list):
        container[:] = contents
    else:
        container.clear()
        container.update(contents)
