"""Writes ATen ops down as the JSON of `torch.export`, which the compiler's importer reads."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from supple._torch import formulas
from supple._torch.host import HostOp
from supple._torch.layouts import Layouts
from supple._torch.values import DTYPE_CODES, Value, View, items_of, storage_of

aten = torch.ops.aten
_STRIDED = 7
_SCHEMA = 8
_NUMBER_KINDS = {torch.SymInt: "int", torch.SymFloat: "float", torch.SymBool: "bool"}


@dataclass(frozen=True)
class Condition:
    """A SymPy truth value that each call must meet."""

    expr: Any
    hints: Mapping[Any, int]


@dataclass
class Node:
    op: Any
    arguments: dict[str, Any]
    results: list[Any]
    origin: str
    writes: list[str]
    at_entry: bool = False  # Whether it checks a condition on the inputs' sizes.


class Recorder:
    """Sizes are written out only at the end, in the terms that the whole trace left them in."""

    def __init__(self) -> None:
        self.inputs: list[Any] = []
        self.outputs: list[Any] = []
        self.weight_parts: list[Value] = []  # The inputs that quantised weights are made of.
        self.layouts = Layouts()
        self.nodes: list[Node] = []
        self._values: list[Value] = []
        self._number_names: dict[int, str] = {}
        self._input_names: set[str] = set()

    @property
    def ops(self) -> list[Any]:
        return [node.op for node in self.nodes if node.op is not aten._assert_scalar.default]

    def add_input(self, name: str, example: Any) -> Any:
        """Take a tensor or a symbolic number, and return what stands for it in arguments."""
        name = name.lstrip("%") or "_"  # Values that ops make are named %0, %1 and so on.
        while name in self._input_names:
            name += "_"
        self._input_names.add(name)
        if isinstance(example, torch.Tensor):
            example = self._new_value(example, name=name)
        else:
            self._number_names[len(self.inputs)] = name
        self.inputs.append(example)
        return example

    def require(self, condition: Condition, reason: str, *, at_entry: bool) -> None:
        arguments = {"self": condition, "assert_msg": reason}
        node = Node(aten._assert_scalar.default, arguments, [], "", [], at_entry)
        self.nodes.insert(0 if at_entry else len(self.nodes), node)

    def add_op(self, op: Any, args: Any, kwargs: dict[str, Any], result: Any, origin: str) -> Any:
        """Take arguments with values for tensors, and give `result` back in that form too."""
        schema = getattr(op, "_schema", None)
        if schema is None:
            arguments = {str(position): argument for position, argument in enumerate(args)}
            writes = []
        else:
            names = [argument.name for argument in schema.arguments]
            given = dict(zip(names, args, strict=False)) | kwargs
            arguments = {name: given[name] for name in names if name in given}
            writes = [a.name for a in schema.arguments if a.alias_info and a.alias_info.is_write]
        is_view = schema is not None and _is_view(op)
        if is_view:
            writes = []
        targets = [item for name in writes for item in items_of(arguments.get(name))]

        if not is_view:
            used = [item for item in items_of(arguments) if isinstance(item, Value)]
            written = (target.storage for target in targets if target is not None)
            self.layouts.note_op((value.storage for value in used), written)
            if (
                schema is not None
                and _follows_operands(op, kwargs)
                and isinstance(result, torch.Tensor)
            ):
                self.layouts.note_following(used, storage_of(result))

        def value_of(example: Any, position: int, item: int | None) -> Any:
            if not isinstance(example, torch.Tensor):
                return example
            view = View(args[0], op, tuple(args[1:]), kwargs, item) if is_view else None
            value = self._new_value(example, view)
            recorded[position] = value
            # An op that writes in place returns the tensor that it wrote to.
            target = targets[position] if position < len(targets) and _returns_alias(op) else None
            is_resized = target and not _have_same_sizes(target, value)
            return target if target and not is_resized else value

        is_list = isinstance(result, list | tuple)
        recorded = list(result) if is_list else [result]
        values = [value_of(r, i, i if is_list else None) for i, r in enumerate(list(recorded))]
        self.nodes.append(Node(op, arguments, recorded, origin, writes))
        return values if is_list else values[0]

    def finish(self) -> tuple[str, Callable[[str], HostOp]]:
        """The JSON, and what gives for a node's name the function that runs it in PyTorch."""
        outputs = [item.storage for item in self.outputs if isinstance(item, Value)]
        names = {item.storage: item.name for item in self.inputs if isinstance(item, Value)}
        conditions, fixed_layouts = self.layouts.settle(outputs, names)
        for expr in dict.fromkeys(conditions):
            reason = "whether two tensors share memory depends on the sizes"
            self.require(Condition(expr, {}), reason, at_entry=True)
        nodes: list[Node] = []
        graph = _Writer(self, nodes).graph()

        def host(name: str) -> HostOp:
            node = nodes[int(name)]
            return HostOp(node.op, node.arguments, node.writes)

        model = {"graph_module": {"graph": graph}, "schema_version": {"major": _SCHEMA}}
        parts = [value.name for value in self.weight_parts]
        return json.dumps(model | {"fixed_layouts": fixed_layouts, "weight_parts": parts}), host

    def _new_value(self, example: torch.Tensor, view: View | None = None, name: str = "") -> Value:
        self._values.append(Value(name or f"%{len(self._values)}", example, view))
        return self._values[-1]


def _is_view(op: Any) -> bool:
    if op.overloadpacket in (aten.lift_fresh, aten.resize_, aten.resize_as_, aten.set_):
        return False
    return bool(op.is_view or op is aten._unsafe_view.default or torch.Tag.inplace_view in op.tags)


def _follows_operands(op: Any, kwargs: dict[str, Any]) -> bool:
    if kwargs.get("memory_format") not in (None, torch.preserve_format):
        return False
    return torch.Tag.pointwise in op.tags or op.overloadpacket in (aten.clone, aten._to_copy)


def _returns_alias(op: Any) -> bool:
    return all(result.alias_info for result in op._schema.returns)


def _have_same_sizes(a: Value, b: Value) -> bool:
    return len(a.sizes) == len(b.sizes) and all(map(formulas.same, a.sizes, b.sizes))


class _Writer:
    def __init__(self, recorder: Recorder, nodes: list[Node]) -> None:
        self._recorder = recorder
        self._nodes = nodes  # Those of the whole model, which are named by position.
        self._numbers: dict[str, dict[str, Any]] = {kind: {} for kind in _NUMBER_KINDS.values()}
        self._formulas: dict[Any, str] = {}

    def graph(self) -> dict[str, Any]:
        recorder = self._recorder
        names = recorder._number_names
        graph = {
            "inputs": [
                self._number(item, names[i]) if i in names else self._argument(item)
                for i, item in enumerate(recorder.inputs)
            ],
            "nodes": [self._node(node) for node in recorder.nodes],
            "outputs": [self._argument(item) for item in recorder.outputs],
            "tensor_values": {value.name: self._meta(value) for value in recorder._values},
        }
        return graph | {f"sym_{kind}_values": table for kind, table in self._numbers.items()}

    def _node(self, node: Node) -> dict[str, Any]:
        name = str(len(self._nodes))
        self._nodes.append(node)
        has_schema = hasattr(node.op, "_schema")
        items = list(items_of([node.arguments, node.results]))
        return {
            "name": name,
            "target": str(node.op) if has_schema else f"higher_order.{node.op.name()}",
            "inputs": [{"name": k, "arg": self._argument(v)} for k, v in node.arguments.items()],
            "outputs": [self._result(result) for result in node.results],
            "metadata": {"stack_trace": node.origin},
            "writes": node.writes,
            "may_alias": has_schema and _is_view(node.op),
            "needs_host": any(isinstance(item, Value) and item.is_foreign for item in items),
        }

    def _result(self, result: Any) -> dict[str, Any]:
        is_number = isinstance(result, (*formulas.SYMBOLIC, bool, int, float))
        return self._number(result) if is_number else self._argument(result)

    def _size(self, size: Any) -> dict[str, Any]:
        if not isinstance(size, formulas.SYMBOLIC):
            return _plain_number(size)
        raw = size.node._expr
        if raw not in self._formulas:
            self._formulas[raw] = formulas.formula(size.node.expr)
        hint = size.node._hint
        return {"as_expr": {"expr_str": self._formulas[raw], "hint": _hint(hint)}}

    def _meta(self, value: Value) -> dict[str, Any]:
        sizes, strides = list(value.sizes), list(value.strides)
        if value.is_foreign:
            sizes, strides = [*sizes, value.dtype.itemsize], [0] * (len(sizes) + 1)
        return {
            "dtype": DTYPE_CODES.get(value.dtype, DTYPE_CODES[torch.uint8]),
            "sizes": [self._size(size) for size in sizes],
            "strides": [self._size(stride) for stride in strides],
            "storage_offset": self._size(value.offset),
            "device": {"type": value.device.type, "index": value.device.index},
            "layout": _STRIDED,
        }

    def _number(self, number: Any, name: str = "") -> dict[str, Any]:
        kind = _NUMBER_KINDS.get(type(number), type(number).__name__)
        name = name or f"%{kind}{len(self._numbers[kind])}"
        self._numbers[kind][name] = self._size(number)
        return {f"as_sym_{kind}": {"as_name": name}}

    def _argument(self, item: Any) -> dict[str, Any]:
        match item:
            case None:
                return {"as_none": True}
            case Value():
                return {"as_tensor": {"name": item.name}}
            case bool() | int() | float():
                return _plain_number(item)
            case torch.SymInt() | torch.SymFloat() | torch.SymBool():
                is_plain = formulas.is_constant(item)
                return _plain_number(formulas.constant(item)) if is_plain else self._number(item)
            case list() | tuple():
                return {"as_items": [self._argument(part) for part in item]}
            case str():
                return {"as_string": item}
            case torch.dtype():
                return {"as_scalar_type": DTYPE_CODES.get(item, 0)}
            case Condition():
                name = f"%condition{len(self._numbers['bool'])}"
                text = formulas.formula(item.expr, item.hints)
                self._numbers["bool"][name] = {"as_expr": {"expr_str": text}}
                return {"as_sym_bool": {"as_name": name}}
            case Recorder():
                return {"as_graph": {"graph": _Writer(item, self._nodes).graph()}}
        return {"as_other": True}


def _hint(hint: Any) -> dict[str, int] | None:
    return {"as_int": hint} if type(hint) is int else None


def _plain_number(number: Any) -> dict[str, Any]:
    if isinstance(number, float):
        return {"as_float": number if math.isfinite(number) else repr(number)}
    if isinstance(number, bool):
        return {"as_bool": number}
    return {"as_int": number} if -(2**63) <= number < 2**63 else {"as_other": True}
