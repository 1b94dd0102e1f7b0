"""`torch.cond` and `torch.while_loop` inside a trace: each function becomes a graph of its own."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import torch
from torch.utils import _pytree as pytree

from supple._core import Error
from supple._torch.tracer import Scope, Tracer


@contextlib.contextmanager
def traced_by(tracer: Tracer) -> Iterator[None]:
    """PyTorch's own versions would start Dynamo."""
    eager_cond, eager_loop = torch.cond, torch.while_loop

    def cond(pred: Any, true_fn: Any, false_fn: Any, operands: Sequence[Any] = ()) -> Any:
        if not tracer.is_active():
            return eager_cond(pred, true_fn, false_fn, tuple(operands))
        if not isinstance(pred, torch.Tensor):
            return (true_fn if pred else false_fn)(*operands)
        first, results = _trace(tracer, lambda: true_fn(*operands), [])
        second, others = _trace(tracer, lambda: false_fn(*operands), [])
        if pytree.tree_structure(results) != pytree.tree_structure(others):
            raise Error("the branches of torch.cond return different structures")
        lifted = tracer.share_inputs([first, second])
        arguments = [pred, first.recorder, second.recorder, lifted]
        return tracer.add_control_flow(torch.ops.higher_order.cond, arguments, results)

    def while_loop(cond_fn: Any, body_fn: Any, carried_inputs: Sequence[Any]) -> Any:
        if not tracer.is_active():
            return eager_loop(cond_fn, body_fn, carried_inputs)  # type: ignore[no-untyped-call]
        carried, structure = pytree.tree_flatten(tuple(carried_inputs))
        stand_ins = tracer.blank_like(carried)
        given = pytree.tree_unflatten(stand_ins, structure)
        test, _ = _trace(tracer, lambda: cond_fn(*given), stand_ins)
        body, _ = _trace(tracer, lambda: body_fn(*given), stand_ins)
        arguments = [test.recorder, body.recorder, carried, tracer.share_inputs([test, body])]
        return tracer.add_control_flow(torch.ops.higher_order.while_loop, arguments, given)

    with mock.patch.multiple(torch, cond=cond, while_loop=while_loop):
        yield


def _trace(tracer: Tracer, function: Callable[[], Any], carried: list[Any]) -> tuple[Scope, Any]:
    with tracer.region() as scope:
        for fake in carried:
            tracer.add_input("carried", fake)
        results = function()
        scope.recorder.outputs = [tracer.value_of(leaf) for leaf in pytree.tree_leaves(results)]
    return scope, results
