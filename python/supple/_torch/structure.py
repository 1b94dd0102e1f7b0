"""Taking nested arguments and results apart, and putting them together again.

A structure may hold lists, tuples, dicts and plain objects, such as Transformers' caches and output
classes. It is read into a tree of `Node`s, whose leaves are the tensors and symbolic numbers.
"""

from __future__ import annotations

import collections
import enum
import functools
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
from supple._watch import classes

_NO_PARTS = (
    *(type, types.ModuleType, types.FunctionType, types.MethodType, enum.Enum),
    *(torch.nn.Module, str, bytes, int, float),
)
_COPYABLE = {"argparse", "collections"}  # Of Python's own packages, those with plain objects.
_MAX_DEPTH = 64


class Kind(enum.IntEnum):
    """In the order of `Guard::Kind` in bindings/guard.h."""

    LEAF = 0
    CONSTANT = 1
    SEQUENCE = 2
    MAPPING = 3
    OBJECT = 4
    SAME_LEAF = 5  # A tensor that was met before.
    SAME_CONTAINER = 6  # A container that was, by its position among them.
    PASSED = 7  # A list of objects that cannot be copied or compared. The trace gets the real one.


@dataclass
class Node:
    kind: Kind
    value: Any  # A leaf's or a container's position, a constant, or a type.
    keys: tuple[Any, ...] = ()
    children: list[Node] = field(default_factory=list)
    attributes: Node | None = None  # Of an object, or of a dict's subclass.

    @functools.cached_property
    def leaf_entries(self) -> list[tuple[Any, int]] | None:
        """For a plain dict of leaves alone, each key and its leaf. A cache has many such."""
        if self.value is not dict or any(child.kind is not Kind.LEAF for child in self.children):
            return None
        return [(key, child.value) for key, child in zip(self.keys, self.children, strict=True)]


def has_parts(item: Any) -> bool:
    """Whether a copy of its items and its `__dict__` is all of it."""
    cls: Any = type(item)
    if cls in (tuple, list, dict):
        return True
    if issubclass(cls, _NO_PARTS) or hasattr(cls, "__del__") or getattr(cls, "__slots__", None):
        return False
    base = classes.native_base(cls)
    if issubclass(cls, tuple):
        return cls is base or (hasattr(cls, "_make") and not classes.attributes_of(item))
    if base is collections.OrderedDict:
        # One whose keys were moved has an order apart from that of the dict under it.
        return list(base.__iter__(item)) == list(dict.__iter__(item))
    if base in (list, dict, types.SimpleNamespace):
        return True
    is_pure = cls.__new__ is object.__new__ and cls.__dictoffset__ != 0
    package = cls.__module__.partition(".")[0]
    return is_pure and (package == "__main__" or package not in sys.stdlib_module_names - _COPYABLE)


def _hides_tensors(item: Any, depth: int = 3) -> bool:
    if isinstance(item, _NO_PARTS) or callable(item) or depth == 0:
        return False
    parts = gc.get_referents(item)
    return any(isinstance(part, torch.Tensor) or _hides_tensors(part, depth - 1) for part in parts)


def _are_foreign(items: list[Any]) -> bool:
    """Such as the encodings that a tokenizer gives with its tensors, new on each call."""
    return bool(items) and all(
        classes.layout_of(type(item)) is classes.Layout.HIDDEN
        and type(item).__module__.partition(".")[0] not in ("torch", "numpy")
        and not isinstance(item, torch.Tensor | np.ndarray)
        and not _hides_tensors(item)
        for item in items
    )


class Reader:
    """Reads structures into trees, and lists what it meets in the order in which it does."""

    def __init__(
        self,
        *,
        merges: bool,
        is_leaf: Callable[[Any, str], bool] = lambda item, path: False,
        is_constant: Callable[[Any], bool] = lambda item: False,
        known: Sequence[Any] = (),
        passes_lists: bool = False,
    ) -> None:
        """If it `merges`, what it meets twice it lists once. `known` containers come first."""
        self.leaves: list[Any] = []
        self.paths: list[str] = []
        self.containers: list[Any] = list(known)
        self.constants: list[tuple[str, Any]] = []  # Those that `is_constant` did not pick.
        self._merges = merges
        self._is_leaf = is_leaf
        self._is_constant = is_constant
        self._known = len(known)
        self._passes_lists = passes_lists
        self._met = {
            id(container): Node(Kind.SAME_CONTAINER, position)
            for position, container in enumerate(known)
            if not isinstance(container, tuple)
        }

    def read(self, item: Any, path: str, depth: int = 0) -> Node:
        if met := self._met.get(id(item)):
            is_known = met.kind is Kind.SAME_CONTAINER and met.value < self._known
            if self._merges or is_known:
                return met
        if isinstance(item, (torch.Tensor, *SYMBOLIC)) or self._is_leaf(item, path):
            if isinstance(item, torch.Tensor):
                self._met[id(item)] = Node(Kind.SAME_LEAF, len(self.leaves))
            self.leaves.append(item)
            self.paths.append(path)
            return Node(Kind.LEAF, len(self.leaves) - 1)
        if self._is_constant(item):
            return Node(Kind.CONSTANT, item)
        if isinstance(item, np.ndarray):
            raise Error(f"{path} is a NumPy array; make it a tensor with torch.from_numpy")
        if self._passes_lists and type(item) is list and _are_foreign(item):
            self._met[id(item)] = Node(Kind.SAME_CONTAINER, len(self.containers))
            self.containers.append(item)
            self.constants.append((path, item))
            return Node(Kind.PASSED, item)
        if has_parts(item):
            position = len(self.containers)
            node = self.read_parts(item, path, depth)
            if not isinstance(item, tuple):
                self._met[id(item)] = Node(Kind.SAME_CONTAINER, position)
            return node
        if _hides_tensors(item):
            raise Error(f"{path} is a {type(item).__name__}, whose tensors Supple cannot reach")
        self.constants.append((path, item))
        return Node(Kind.CONSTANT, set(item) if type(item) is set else item)

    def read_parts(self, item: Any, path: str, depth: int = 0) -> Node:
        if depth > _MAX_DEPTH:
            raise Error(f"{path[:60]}... holds itself, or is nested more than {_MAX_DEPTH} deep")
        self.containers.append(item)
        parts: list[tuple[Any, Any]] = []
        node = Node(Kind.OBJECT, type(item))
        if isinstance(item, dict):
            node.kind, parts = Kind.MAPPING, list(dict.items(item))
        elif isinstance(item, list | tuple):
            node.kind = Kind.SEQUENCE
            parts = list(enumerate(snapshot(item) if isinstance(item, list) else item))
        node.keys = tuple(key for key, _ in parts)
        if any(isinstance(key, torch.Tensor) for key in node.keys):
            raise Error(f"{path} has a tensor as a key")
        self.constants += [(f"a key of {path}", key) for key in node.keys]
        prefix = f"{path}." if path else ""
        node.children = [self.read(part, f"{prefix}{key}", depth + 1) for key, part in parts]
        attributes = None if isinstance(item, tuple) else classes.attributes_of(item)
        if attributes is not None:
            # Transformers' outputs hold each tensor as an item and again as an attribute.
            merges, self._merges = self._merges, self._merges or bool(parts)
            node.attributes = self.read_parts(attributes, path, depth + 1)
            self._merges = merges
        return node


def has_leaves(item: Any) -> bool:
    reader = Reader(merges=True)
    reader.read(item, "")
    return bool(reader.leaves)


def build(node: Node, leaves: Sequence[Any], containers: list[Any]) -> Any:
    """A structure like the one that was read, around other leaves.

    It lists its containers as the reader did, so trees must be built in the order of reading.
    """
    kind = node.kind
    if kind is Kind.LEAF or kind is Kind.SAME_LEAF:
        return leaves[node.value]
    if kind is Kind.CONSTANT:
        return node.value
    if kind is Kind.SAME_CONTAINER:
        return containers[node.value]
    if kind is Kind.PASSED:
        containers.append(node.value)
        return node.value
    cls, position = node.value, len(containers)
    containers.append(None)
    if node.leaf_entries is not None:
        entries = containers[position] = {key: leaves[leaf] for key, leaf in node.leaf_entries}
        return entries
    parts = [build(child, leaves, containers) for child in node.children]
    made: Any
    if cls is dict:
        made = dict(zip(node.keys, parts, strict=True))
    elif issubclass(cls, tuple):
        made = tuple.__new__(cls, parts) if hasattr(cls, "_make") else cls(parts)
    elif kind is Kind.SEQUENCE:
        made = list.__new__(cls)
        list.extend(made, parts)
    elif kind is Kind.MAPPING:
        made = dict.__new__(cls)
        # The class written in C stores the items, as a subclass may do more on the way.
        base = collections.OrderedDict if issubclass(cls, collections.OrderedDict) else dict
        for key, part in zip(node.keys, parts, strict=True):
            base.__setitem__(made, key, part)
    else:
        made = cls.__new__(cls)
    if node.attributes:
        attributes = object.__getattribute__(made, "__dict__")
        place = len(containers)
        attributes.update(build(node.attributes, leaves, containers))
        containers[place] = attributes
    containers[position] = made
    return made


def snapshot(container: Any) -> list[Any]:
    """What a container holds, to tell later whether it has changed."""
    if isinstance(container, dict):
        base = collections.OrderedDict if isinstance(container, collections.OrderedDict) else dict
        return [part for pair in base.items(container) for part in pair]
    return list.copy(container) if isinstance(container, list) else []


def has_changed(container: Any, before: list[Any]) -> bool:
    now = snapshot(container)
    return len(now) != len(before) or any(a is not b for a, b in zip(now, before, strict=True))


def changes_of(container: Any, before: list[Any]) -> tuple[Any, Callable[[Any, Any], None]]:
    """A plain dict or list of items, and a function that with those makes a container as it was
    `before` into one as this is now."""
    held = snapshot(container)
    if isinstance(container, list):
        return held, _refill
    items = dict(zip(held[::2], held[1::2], strict=True))
    if type(container) is not dict or has_changed(list(items), before[::2]):
        return items, _refill
    pairs = zip(items.items(), before[1::2], strict=True)
    return {key: item for (key, item), old in pairs if item is not old}, dict.update


def _refill(container: Any, items: Any) -> None:
    if isinstance(container, list):
        list.__setitem__(container, slice(None), items)
        return
    base = collections.OrderedDict if isinstance(container, collections.OrderedDict) else dict
    base.clear(container)
    for key, item in items.items():
        base.__setitem__(container, key, item)
