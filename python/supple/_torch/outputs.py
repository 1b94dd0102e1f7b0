"""Which values a graph must compute, so that a call's results alias as eager's do.

The compiler's outputs are fresh and have no gaps. So a result that is a view of an input, that
shares memory with another result, or that shows only a part of its memory, is made afterwards, by
applying its views to the real tensor.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from supple._torch import formulas
from supple._torch.recorder import Recorder
from supple._torch.values import Value, from_bytes, map_items

aten = torch.ops.aten
Getter = Callable[[Sequence[Any], Sequence[Any]], Any]

_RESHAPES = {aten.view.default, aten._unsafe_view.default}
_REORDERINGS = {aten.alias, aten.detach, aten.permute, aten.squeeze, aten.t, aten.transpose}
_WHOLE_VIEWS = {*_RESHAPES, *_REORDERINGS, aten.unsqueeze}
_SOFTMAXES = {aten._safe_softmax.default, aten._softmax.default}


def _has_attention(recorder: Recorder) -> bool:
    """As one op, or as a softmax with a batch of products after it."""
    ops = recorder.ops
    return aten._scaled_dot_product_flash_attention_for_cpu.default in ops or (
        aten.bmm.default in itertools.dropwhile(lambda op: op not in _SOFTMAXES, ops)
    )


class Outputs:
    """Adds outputs to the recorder. Called with those and the inputs, it gives the results."""

    def __init__(self, recorder: Recorder, results: Sequence[Any], infers: bool = True) -> None:
        """Without `infers`, PyTorch may take other views of a result's storage afterwards."""
        self._infers = infers
        self._recorder = recorder
        self._users: dict[Value, set[Value]] = {}
        self._getters: dict[Any, Getter] = {}
        for result in results:
            if isinstance(result, Value):
                self._users.setdefault(result.root, set()).add(result)
        recorder.layouts.note_results(root.storage for root in self._users)
        self._is_plain = True  # Whether no output is copied into a result.
        self._results = [self._getter(result) for result in results]
        # Whether the outputs are the results, just as they are.
        self.are_direct = (
            self._is_plain
            and len(results) == len(recorder.outputs)
            and all(
                a is b and not getattr(a, "is_foreign", False)
                for a, b in zip(results, recorder.outputs, strict=True)
            )
        )
        del self._recorder, self._users, self._getters

    def __call__(self, outputs: Sequence[Any], inputs: Sequence[Any]) -> list[Any]:
        if self.are_direct:
            return list(outputs)
        return [get(outputs, inputs) for get in self._results]

    def _getter(self, item: Any) -> Getter:
        if not isinstance(item, Value) and formulas.is_constant(item):
            fixed = formulas.constant(item)
            return lambda outputs, inputs: fixed
        key = item if isinstance(item, Value) else (type(item), item.node.expr)
        if key not in self._getters:
            self._getters[key] = self._new_getter(item)
        return self._getters[key]

    def _new_getter(self, item: Any) -> Getter:
        recorder = self._recorder
        for position, given in enumerate(recorder.inputs):
            if given is item:
                return lambda outputs, inputs: inputs[position]
        if not isinstance(item, Value) or not item.view:
            return self._output(item)
        views = self._views_of_unshared(item)
        if views is not None and views <= _WHOLE_VIEWS:
            return self._output(item)
        if views is not None and views <= {*_WHOLE_VIEWS, aten.select, aten.slice}:
            is_token = aten.select in views and _has_attention(recorder)
            if is_token and self._infers and not item.is_foreign:
                return self._among_zeros(item)
        return self._replay(item)

    def _output(self, item: Any) -> Getter:
        position = len(self._recorder.outputs)
        self._recorder.outputs.append(item)
        if isinstance(item, Value) and item.is_foreign:
            dtype = item.dtype
            return lambda outputs, inputs: from_bytes(outputs[position], dtype)
        return lambda outputs, inputs: outputs[position]

    def _views_of_unshared(self, value: Value) -> set[Any] | None:
        """The kinds of view that make it, if no input and no other result has its memory."""
        if any(value.root is given for given in self._recorder.inputs):
            return None
        if self._users.get(value.root) != {value}:
            return None
        views = set()
        while value.view:
            op = value.view.op
            views.add(op if op in _RESHAPES else op.overloadpacket)
            value = value.view.parent
        return views

    def _among_zeros(self, value: Value) -> Getter:
        """For one token of a transformer's result, so that the others need not be computed. It lies
        in its storage as in eager, with zeros around it."""
        root, shown = value.root, self._output(value)
        self._is_plain = False
        layout = map_items(self._getter, [list(root.sizes), list(root.strides)])

        def zeros(outputs: Sequence[Any], inputs: Sequence[Any]) -> Any:
            sizes, strides = map_items(lambda get: get(outputs, inputs), layout)
            return shown(outputs, inputs).new_empty_strided(sizes, strides).zero_()

        self._getters[root] = zeros
        view = self._replay(value)
        return lambda outputs, inputs: view(outputs, inputs).copy_(shown(outputs, inputs))

    def _replay(self, value: Value) -> Getter:
        assert value.view is not None
        view, item = value.view, value.view.item
        parent = self._getter(view.parent)
        args, kwargs = map_items(self._getter, [view.args, view.kwargs])
        op = view.op
        if op in _RESHAPES:
            # The trace had no gaps in its inputs, and a real one may.
            op = aten.reshape.default
        elif torch.Tag.inplace_view in op.tags:
            op = getattr(aten, op.overloadpacket.__name__.removesuffix("_"))

        def replay(outputs: Sequence[Any], inputs: Sequence[Any]) -> Any:
            given, named = map_items(lambda get: get(outputs, inputs), [args, kwargs])
            result = op(parent(outputs, inputs), *given, **named)
            return result if item is None else result[item]

        return replay
