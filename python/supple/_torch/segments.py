"""Cutting autograd's graph into segments, each of which one compiled backward can stand for.

A segment is all the nodes that lead to the same results. So whichever results get a gradient, a
segment is either needed whole or not at all, and a result that others are computed from lies
between segments, where its hooks and `autograd.grad` find it. For

    logits = head(trunk(x));  loss = cross_entropy(logits);  return logits, loss

one segment has `trunk` and `head`, and another has `cross_entropy`.
"""

import collections
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import GradientEdge, get_gradient_edge

Edge = tuple[Any, int]  # A node of autograd's, and one of the tensors that its op made.


def edge_of(tensor: Tensor) -> Edge:
    edge = get_gradient_edge(tensor)
    return edge.node, edge.output_nr


def _operands(node: Any) -> list[Edge]:
    return [edge for edge in node.next_functions if edge[0] is not None]


def _reached(starts: Iterable[Any], following: Callable[[Any], Iterable[Any]]) -> list[Any]:
    nodes = list(dict.fromkeys(starts))
    seen = set(nodes)
    for node in nodes:
        for other in following(node):
            if other not in seen:
                seen.add(other)
                nodes.append(other)
    return nodes


@dataclass(frozen=True)
class Segment:
    """The nodes that compute `exits` from `entries`."""

    exits: list[Edge]
    entries: list[Edge]

    def nodes(self) -> list[Any]:
        entries = set(self.entries)

        def inside(edges: list[Edge]) -> list[Any]:
            return [edge[0] for edge in edges if edge not in entries]

        return _reached(inside(self.exits), lambda node: inside(_operands(node)))

    def pull_back(self, tangents: Sequence[Tensor | None], create_graph: bool = False) -> list[Any]:
        """The gradient of each entry, by the paths inside the segment alone."""
        found: dict[Edge, Tensor | None] = dict.fromkeys(self.entries)

        def divert(edges: Sequence[Edge], gradients: Sequence[Any], _: Any = None) -> Any:
            """Takes what reaches an entry, since autograd would pass it on to earlier entries."""
            for edge, gradient in zip(edges, gradients, strict=True):
                if edge in found and gradient is not None:
                    found[edge] = gradient if found[edge] is None else found[edge] + gradient
            return tuple(None if e in found else g for e, g in zip(edges, gradients, strict=True))

        given = zip(self.exits, divert(self.exits, tangents), strict=True)
        starts = [(GradientEdge(*edge), tangent) for edge, tangent in given if tangent is not None]
        hooks = [
            node.register_hook(functools.partial(divert, node.next_functions))
            for node in self.nodes()
            if any(edge in found for edge in node.next_functions)
        ]
        try:
            if starts:
                torch.autograd.grad(
                    [edge for edge, _ in starts],
                    [GradientEdge(*edge) for edge in self.entries],
                    [tangent for _, tangent in starts],
                    retain_graph=True,
                    create_graph=create_graph,
                    allow_unused=True,
                )
        finally:
            for hook in hooks:
                hook.remove()
        return [found[edge] for edge in self.entries]


def cut(results: Sequence[Edge], given: Mapping[Edge, Edge | None]) -> list[Segment]:
    """The segments behind `results`, each before those that read its exits.

    The edges in `given` belong to no segment: they are inputs, or else views of the result that
    they map to. Graphs of the same form give the same segments, exits and entries, in one order.
    """

    def following(node: Any) -> list[Any]:
        return [edge[0] for operand in _operands(node) if (edge := given.get(operand, operand))]

    nodes = _reached((node for node, _ in results), following)
    readers = collections.Counter(other for node in nodes for other in following(node))
    leads_to = dict.fromkeys(nodes, 0)  # A bit for each result.
    for position, (node, _) in enumerate(results):
        leads_to[node] |= 1 << position
    ready = [node for node in nodes if not readers[node]]
    for node in ready:
        for other in following(node):
            leads_to[other] |= leads_to[node]
            readers[other] -= 1
            if not readers[other]:
                ready.append(other)

    labels = sorted(set(leads_to.values()), key=lambda label: (-label.bit_count(), label))
    exits: dict[int, dict[Edge, None]] = {label: {} for label in labels}
    entries: dict[int, dict[Edge, None]] = {label: {} for label in labels}
    for edge in results:
        exits[leads_to[edge[0]]][edge] = None
    for node in nodes:
        for edge in _operands(node):
            if edge in given:
                entries[leads_to[node]][edge] = None
            elif leads_to[edge[0]] != leads_to[node]:
                entries[leads_to[node]][edge] = exits[leads_to[edge[0]]][edge] = None
    return [Segment(list(exits[label]), list(entries[label])) for label in labels]
