"""Cutting a joint graph into a forward and a backward, and choosing what is saved between them."""

import contextlib
import operator
from collections.abc import Collection, Sequence
from typing import Any
from unittest import mock

import torch
from torch import Tensor, fx
from torch._functorch import config
from torch._functorch.partitioners import min_cut_rematerialization_partition

from supple._torch.saved_tensors import add_call, save_channels_last, spare_attention_totals
from supple._torch.tape import dropout_scale, is_random

aten = torch.ops.aten


def partition(
    joint: fx.GraphModule, examples: Any, *, num_fwd_outputs: int, **options: Any
) -> tuple[fx.GraphModule, fx.GraphModule]:
    """PyTorch's minimum cut, but the backward never draws the forward's random numbers again.

    The forward gives its outputs, the saved tensors and the saved sizes. The backward takes the
    sizes, the tensors and the outputs' gradients.
    """
    for node in list(joint.graph.nodes):
        if _is_random(node) and "recompute" in node.meta:
            _exempt_from_checkpoint(node)
    spare_attention_totals(joint.graph)
    # A view costs nothing inside a graph, and a call of PyTorch's as an output.
    with config.patch(recompute_views=True):
        forward, backward = min_cut_rematerialization_partition(
            joint, examples, num_fwd_outputs=num_fwd_outputs, **options
        )
    # Under a small memory budget, the cut has the backward repeat any op at all.
    drawn = {node.name: node for node in forward.graph.nodes if _is_random(node)}
    for node in list(backward.graph.nodes):
        if node.name in drawn and _is_random(node):
            _save_draw(drawn[node.name], node, num_fwd_outputs)
    save_channels_last(forward.graph, backward.graph, num_fwd_outputs)
    forward.recompile()
    backward.recompile()
    return forward, backward


def keeping_checks(graph: fx.Graph) -> contextlib.AbstractContextManager[Any]:
    """A context in which FX does not take the graph's ops that give nothing for dead code."""
    ops = {node.target for node in graph.nodes if isinstance(node.target, torch._ops.OpOverload)}
    kept = fx.node._side_effectful_functions | {op for op in ops if not op._schema.returns}
    return mock.patch.object(fx.node, "_side_effectful_functions", kept)


def outputs_of(graph: fx.Graph) -> list[Any]:
    outputs: Any = graph.output_node().args[0]
    return list(outputs)


def _is_random(node: fx.Node) -> bool:
    return is_random(node.target, node.args, dict(node.kwargs))


def _exempt_from_checkpoint(node: fx.Node) -> None:
    """Have what the op drew saved. Of a dropout, that is the mask alone."""
    marks = {key: mark for key, mark in node.meta.items() if key in ("recompute", "ac_graph_id")}
    items = [user for user in node.users if user.target is operator.getitem]
    for exempt in (node, *items):
        exempt.meta.pop("recompute", None)
    x, chance = (*node.args, None, None)[:2]
    if node.target is not aten.native_dropout.default or not isinstance(chance, float):
        return
    graph = node.graph
    with graph.inserting_before(node.next):
        mask = add_call(graph, operator.getitem, node, 1)
        kept = add_call(graph, aten.mul.Tensor, x, mask)
        scaled = add_call(graph, aten.mul.Tensor, kept, dropout_scale(chance))
    kept.meta.update(marks)
    scaled.meta.update(marks)
    for item in items:
        item.replace_all_uses_with(mask if item.args[1] else scaled)
        graph.erase_node(item)


def _save_draw(original: fx.Node, repeat: fx.Node, position: int) -> None:
    """Have the backward take the results of `original`, as the forward's outputs at `position`."""
    forward, backward = original.graph, repeat.graph
    is_single = isinstance(repeat.meta["val"], Tensor)
    for value in [repeat] if is_single else list(repeat.users):
        with forward.inserting_after(original):
            saved = (
                original
                if is_single
                else add_call(forward, operator.getitem, original, value.args[1])
            )
        outputs = outputs_of(forward)
        forward.output_node().args = ((*outputs[:position], saved, *outputs[position:]),)
        first = next(node for node in backward.nodes if isinstance(node.meta.get("val"), Tensor))
        with backward.inserting_before(first):
            given = backward.placeholder(f"drawn_{value.name}")
        given.meta["val"] = value.meta["val"]
        value.replace_all_uses_with(given)
        backward.erase_node(value)
    if not is_single:
        backward.erase_node(repeat)


def unshare(
    forward: fx.GraphModule, results: Sequence[int], first_saved: int, frozen: Collection[int]
) -> None:
    """Copy each output that a write by the caller would change where it would not in eager.

    Inputs are numbered by position. `results` numbers the first outputs, each of which is a result
    or the new value of an input, and shares no memory with an input or an earlier result. A saved
    tensor shares memory only with those in `frozen`, to which the caller must not write.
    """
    graph = forward.graph
    owners = {node: i for i, node in enumerate(graph.find_nodes(op="placeholder"))}
    input_count, outputs = len(owners), outputs_of(graph)
    with graph.inserting_before(graph.output_node()):
        for position, number in enumerate(results):
            if _base_of(outputs[position]) in owners:
                outputs[position] = add_call(graph, aten.clone.default, outputs[position])
            # The new value of an input is copied to it, and the caller never sees the original.
            if number >= input_count:
                owners[_base_of(outputs[position])] = number
        for position in range(first_saved, len(outputs)):
            owner = owners.get(_base_of(outputs[position]))
            if owner is not None and owner not in frozen:
                outputs[position] = add_call(graph, aten.clone.default, outputs[position])
    graph.output_node().args = (tuple(outputs),)
    forward.recompile()


def _base_of(node: Any) -> Any:
    maker = node.args[0] if node.target is operator.getitem else node
    is_view = getattr(maker.target, "is_view", False) or maker.target is aten._unsafe_view.default
    return _base_of(maker.args[0]) if is_view else node


def drop_repeats(forward: fx.GraphModule) -> list[int]:
    """Leave out the outputs that are inputs or earlier outputs.

    Returns where each that it had now lies among the inputs followed by the outputs.
    """
    inputs, outputs = forward.graph.find_nodes(op="placeholder"), outputs_of(forward.graph)
    places = {node: place for place, node in enumerate(dict.fromkeys(inputs + outputs))}
    forward.graph.output_node().args = (tuple(places)[len(inputs) :],)
    forward.recompile()
    return [places[node] for node in outputs]


def extract(
    module: fx.GraphModule, outputs: list[fx.Node], wanted: Collection[fx.Node]
) -> tuple[fx.GraphModule, list[fx.Node]]:
    """The graph that computes just `outputs`, and its inputs: `wanted`, and all that it needs."""
    needed = {*outputs, *wanted}
    for node in reversed(module.graph.nodes):
        if node in needed:
            needed.update(node.all_input_nodes)
    graph = fx.Graph()
    copies: dict[fx.Node, fx.Node] = {}
    for node in module.graph.nodes:
        if node in needed:
            copies[node] = graph.node_copy(node, copies.__getitem__)
    graph.output(tuple(copies[node] for node in outputs))
    inputs = [node for node in copies if node.op == "placeholder"]
    return fx._lazy_graph_module._make_graph_module(module, graph), inputs
