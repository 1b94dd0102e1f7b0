"""Telling whether two traces compute the same, once some of their sizes are known to be 1."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from supple._torch import formulas
from supple._torch.recorder import Node, Recorder
from supple._torch.values import Value, items_of, map_items

aten = torch.ops.aten
_MAX_COMPARED = 1 << 12
_READ_MEMORY = ("aten.as_strided", "aten.resize")
# These give each element once, in order, if they give as many as they take.
_KEEP_ORDER = {
    *(aten.view, aten._unsafe_view, aten.alias, aten.detach, aten.unsqueeze, aten.squeeze),
    *(aten.slice, aten.select, aten.expand),
}


class Fingerprints:
    """Numbers what tensors hold, in row-major order, so that equal numbers mean equal elements."""

    def __init__(self, known: Mapping[Any, Any]) -> None:
        """`known` has the values of some symbols."""
        self._known = known
        self._numbers: dict[Any, int] = {}

    def of(self, recorder: Recorder, weights: Sequence[torch.Tensor], results: list[Any]) -> Any:
        """It covers the results and the checks on data. The weights are the last inputs."""
        self._held: dict[Value, int] = {}
        self._writes: dict[Value, int] = {}  # By root: the last, which covers those before.
        self._draws = 0
        count = len(recorder.inputs) - len(weights)
        keys = [*range(count), *map(_weight_key, weights)]
        self._held.update(zip(recorder.inputs, map(self._number, keys), strict=True))
        effects = [self._add(node) for node in recorder.nodes if not node.at_entry]
        return [effect for effect in effects if effect is not None], self._describe(results)

    def _number(self, key: Any) -> int:
        return self._numbers.setdefault(key, len(self._numbers))

    def _describe(self, nested: Any) -> str:
        def describe(item: Any) -> Any:
            if isinstance(item, Value):
                return self._now(item), item.dtype, self._sizes(item)
            return self._size(item)

        return repr(map_items(describe, nested))

    def _sizes(self, value: Value) -> list[Any]:
        return list(map(self._size, value.sizes))

    def _size(self, size: Any) -> Any:
        return size.node.expr.subs(self._known) if isinstance(size, formulas.SYMBOLIC) else size

    def _now(self, value: Value) -> int:
        held, write = self._held[value], self._writes.get(value.root)
        return held if write is None else self._number((held, write))

    def _add(self, node: Node) -> int | None:
        """Gives a number for the node if it does more than make tensors."""
        made = [result for result in node.results if isinstance(result, Value)]
        if self._changes_no_element(node):
            source = next(iter(node.arguments.values()))
            self._held[made[0]] = self._held[source] if made[0].view else self._now(source)
            return None
        self._draws += torch.Tag.nondeterministic_seeded in getattr(node.op, "tags", ())
        # What reads the memory as it lies is like nothing else.
        tag = id(node) if str(node.op).startswith(_READ_MEMORY) else self._draws
        number = self._number((node.op, self._describe(self._settings(node)), tag))
        for position, value in enumerate(made):
            self._held[value] = self._number((number, position, None))
        for target in items_of([node.arguments.get(name) for name in node.writes]):
            if target is not None:
                self._writes[target.root] = number
        return None if made and len(made) == len(node.results) else number

    def _changes_no_element(self, node: Node) -> bool:
        packet = getattr(node.op, "overloadpacket", None)
        if packet is aten.clone:
            return True
        if packet not in {*_KEEP_ORDER, aten.transpose} or node.op is aten.view.dtype:
            return False
        before, after = self._sizes(node.arguments["self"]), self._sizes(node.results[0])
        if packet is not aten.transpose:
            return bool(math.prod(before) == math.prod(after))
        first, last = sorted(node.arguments[dim] % max(len(before), 1) for dim in ("dim0", "dim1"))
        return sum(size != 1 for size in before[first : last + 1]) <= 1

    def _settings(self, node: Node) -> dict[str, Any]:
        schema = getattr(node.op, "_schema", None)
        given = {a.name: a.default_value for a in schema.arguments} if schema else {}
        given |= node.arguments
        if "is_causal" in given and "key" in given and self._sizes(given["key"])[-2] == 1:
            # Every query sees the first key.
            del given["is_causal"]
        # The sizes of the results say what a -1 or a size that is left open stands for.
        if "size" in given and node.op.overloadpacket is aten.expand:
            given["size"] = self._sizes(node.results[0])
        return given


def _weight_key(weight: torch.Tensor) -> Any:
    """A small one may be made anew in each trace."""
    if weight.numel() > _MAX_COMPARED:
        return "weight", id(weight)
    return weight.dtype, repr(weight.tolist())
