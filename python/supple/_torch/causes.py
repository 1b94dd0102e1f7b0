"""Saying why a capture does not serve a call, for the log."""

import enum
import functools
import reprlib
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from supple import _core
from supple._core import Error
from supple._torch.structure import Kind, Node
from supple._torch.suppositions import Suppositions
from supple._torch.trace import Arguments
from supple._watch.reads import ABSENT, Reads


class Part(enum.IntEnum):
    """In the order of `Mismatch::Part` in bindings/guard.h."""

    NONE = 0
    PATTERN = 1
    MODE = 2
    INSTANCE = 3
    SIZE = 4
    ENTRY = 5
    FIELD = 6
    PROBE = 7
    REPEAT = 8
    ATTRIBUTE = 9
    TENSOR = 10


class Causes:
    """What one capture took for granted. It keeps none of that call's tensors alive."""

    def __init__(
        self,
        arguments: Arguments,
        weights: Sequence[torch.Tensor],
        reads: Reads,
        modes: list[tuple[Any, Any]],
        suppositions: Suppositions,
    ) -> None:
        named = [(reads.path_of(weight) or "a constant", weight) for weight in weights]
        inputs = [*zip(arguments.paths, arguments.leaves, strict=True), *named]
        self._inputs = [(name, _traits(leaf)) for name, leaf in inputs]
        self._trees = arguments.trees
        self._reads = reads
        self._modes = modes
        self.suppositions = suppositions

    def describe(self, part: int, position: int, key: Any, found: Any) -> str:
        """Takes what `Capture.why_declined` gives."""
        reads = self._reads
        match Part(part):
            case Part.NONE:
                return self.suppositions.first_broken_by(found) or str(key)
            case Part.PATTERN:
                return self._argument(position, found)
            case Part.MODE:
                mode, before = self._modes[position]
                return f"{_mode_name(mode)} was {before}, and is now {found}"
            case Part.INSTANCE:
                name = list(reads.instances.values())[position].path or "the model"
                return f"{name} has another class or __dict__"
            case Part.SIZE:
                contents = list(reads.contents.values())[position]
                name = contents.path or "the model"
                if contents.size == len(found):
                    return f"{name} has other keys"
                return f"{name} had {contents.size} entries, and now has {len(found)}"
            case Part.ENTRY:
                contents = list(reads.contents.values())[position]
                name = reads.path_to(contents.path, key) or "the model"
                return _change(name, _brief(contents.entries[key]), found)
            case Part.FIELD | Part.PROBE:
                kind: dict[Any, Any] = reads.fields if part == Part.FIELD else reads.probes
                read = list(kind.values())[position]
                return _change(read.path, _brief(read.value), found)
            case Part.REPEAT:
                return "an argument is now the same object as another, or as a part of the model"
            case Part.ATTRIBUTE:
                return f"{self._inputs[position][0]} now has the attribute {key}"
        name, before = self._inputs[position]
        for trait, now in _traits(found).items():
            if before.get(trait) != now:
                return f"the {trait} of {name} was {before.get(trait)}, and is now {now}"
        return f"the model reads the memory under {name}, which now has gaps or an offset"

    def _argument(self, position: int, found: Any) -> str:
        by_position, by_name = self._trees
        path, node = [*_preorder(by_position, ""), *_preorder(by_name, "")][position]
        if node is by_position:
            return f"there were {len(node.keys)} positional arguments, and now are {len(found)}"
        if node.kind is Kind.LEAF:
            return _change(path, str(self._inputs[node.value][1]["type"]), found)
        if node.kind in (Kind.SAME_LEAF, Kind.SAME_CONTAINER):
            return f"{path} is no longer the same object as an earlier argument"
        if node.kind is Kind.PASSED:
            return _change(path, "list", found)
        if node.kind is Kind.CONSTANT or type(found) is not node.value:
            before = _brief(node.value) if node.kind is Kind.CONSTANT else node.value.__name__
            return _change(path, before, found)
        if node.kind is Kind.SEQUENCE:
            return f"{path} had {len(node.keys)} items, and now has {len(found)}"
        subject = f"the keys of {path}" if path else "the keywords"
        return f"{subject} were {list(node.keys)}, and are now {list(found)}"


def _preorder(node: Node, path: str) -> Iterator[tuple[str, Node]]:
    yield path, node
    for position, child in enumerate(node.children):
        yield from _preorder(child, f"{path}.{node.keys[position]}".strip("."))
    if node.attributes:
        yield from _preorder(node.attributes, path)


def _traits(leaf: Any) -> dict[str, Any]:
    if not isinstance(leaf, torch.Tensor):
        return {"type": type(leaf).__name__}
    try:
        order: Any = _core.stride_order(leaf)
    except Error:
        order = "not that of a dense tensor"
    return {
        "type": "a tensor",
        "dtype": leaf.dtype,
        "rank": leaf.dim(),
        "order of axes in memory": order,
        "requires_grad": leaf.requires_grad,
    }


def _brief(value: Any) -> str:
    """It runs no `repr` of the user's, which could be slow or fail."""
    if value is ABSENT:
        return "absent"
    if isinstance(value, torch.Tensor):
        return "a tensor"
    is_plain = value is None or type(value) in (bool, int, float, str, torch.dtype, torch.device)
    return reprlib.repr(value) if is_plain else type(value).__name__


def _change(name: str, before: str, found: Any) -> str:
    now = _brief(found)
    return f"{name} was replaced" if now == before else f"{name} was {before}, and is now {now}"


def _mode_name(mode: Any) -> str:
    if isinstance(mode, functools.partial):
        return f"torch.{mode.func.__name__}({mode.args[0]!r})"
    is_torchs = str(mode.__module__).startswith("torch")
    return f"torch.{mode.__name__}()" if is_torchs else f"{mode.__name__.lstrip('_')}()"
