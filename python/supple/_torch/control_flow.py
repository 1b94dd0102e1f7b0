"""`torch.cond` and `torch.while_loop` inside a trace: each function becomes a graph of its own."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from supple._core import Error
from supple._torch.tracer import Scope, Tracer
from supple._watch.watcher import call_watched


def substitutes(tracer: Tracer) -> dict[Any, Any]:
    """What a trace calls in the place of PyTorch's own versions, which would start Dynamo."""

    def cond(pred: Any, true_fn: Any, false_fn: Any, operands: Sequence[Any] = ()) -> Any:
        if not isinstance(pred, torch.Tensor):
            return call_watched(true_fn if pred else false_fn, *operands)
        first, results = _trace(tracer, true_fn, operands, [])
        second, others = _trace(tracer, false_fn, operands, [])
        if pytree.tree_structure(results) != pytree.tree_structure(others):
            raise Error("the branches of torch.cond return different structures")
        lifted = tracer.share_inputs([first, second])
        arguments = [pred, first.recorder, second.recorder, lifted]
        return tracer.add_control_flow(torch.ops.higher_order.cond, arguments, results)

    def while_loop(cond_fn: Any, body_fn: Any, carried_inputs: Sequence[Any]) -> Any:
        carried, structure = pytree.tree_flatten(tuple(carried_inputs))
        stand_ins = tracer.blank_like(carried)
        given = pytree.tree_unflatten(stand_ins, structure)
        test, _ = _trace(tracer, cond_fn, given, stand_ins)
        body, _ = _trace(tracer, body_fn, given, stand_ins)
        arguments = [test.recorder, body.recorder, carried, tracer.share_inputs([test, body])]
        return tracer.add_control_flow(torch.ops.higher_order.while_loop, arguments, given)

    return {torch.cond: cond, torch.while_loop: while_loop}


def _trace(
    tracer: Tracer, function: Callable[..., Any], operands: Sequence[Any], carried: list[Any]
) -> tuple[Scope, Any]:
    with tracer.region() as scope:
        for fake in carried:
            tracer.add_input("carried", fake)
        results = call_watched(function, *operands)
        scope.recorder.outputs = [tracer.value_of(leaf) for leaf in pytree.tree_leaves(results)]
    return scope, results
