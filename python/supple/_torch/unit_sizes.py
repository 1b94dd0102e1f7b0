"""Letting a program take a size of 1 that the model branches on, where both ways compute the same.

Attention code asks whether there is more than one query, only to choose a kernel. A program has
one graph, so the model is traced again with that size at 1, and the two graphs are compared.
"""

from collections.abc import Callable, Iterator
from typing import Any

import sympy

from supple._torch.capture import Trace
from supple._torch.fingerprints import Fingerprints
from supple._torch.recorder import Condition

_MAX_TRACES = 8


def admit_unit_sizes(
    trace: Trace, leaves: list[Any], retrace: Callable[[list[Any]], Trace]
) -> None:
    """Relax the trace's conditions. `retrace` traces the model as it was, on other leaves."""
    sources = trace.sizes.suppositions().sources
    example = {symbol: source.value_in(leaves) for symbol, source in sources.items()}
    own = [condition.expr for condition in _conditions(trace)]

    def groups(conditions: list[Any], ones: frozenset[Any]) -> Iterator[frozenset[Any]]:
        """More sizes to set to 1. Those that are alike in the example may have to stay so."""
        open_conditions = [e for e in conditions if _at_ones(e, ones) is not sympy.false]
        for symbol in (symbol for symbol in sources if example[symbol] > 1 and symbol not in ones):
            alike = frozenset(other for other in sources if example[other] == example[symbol])
            on_axis = {other for other in alike if sources[other].axis == sources[symbol].axis}
            for group in (ones | on_axis, ones | alike):
                if any(_at_ones(expr, group) is sympy.false for expr in open_conditions):
                    yield group

    regions: dict[frozenset[Any], Any] = {}
    waiting = list(dict.fromkeys(groups(own, frozenset())))
    for count, ones in enumerate(waiting):
        if count == _MAX_TRACES:
            break
        cut = list(leaves)
        for source in map(sources.__getitem__, ones):
            cut[source.leaf] = cut[source.leaf].narrow(source.axis, 0, 1).contiguous()
        if (needed := _conditions_if_alike(trace, cut, retrace, ones)) is None:
            continue
        implied = {_at_ones(expr, ones) for expr in own}
        rest = [expr for expr in needed if expr not in implied]
        fixed = (sympy.Eq(symbol, 1) for symbol in ones)
        regions[ones] = sympy.And(*map(trace.sizes.settled, (*fixed, *rest)))
        waiting += [g for g in dict.fromkeys(groups(own + needed, ones)) if g not in waiting]
    for node in (node for node in trace.recorder.nodes if node.at_entry):
        condition = node.arguments["self"]
        if any(_at_ones(condition.expr, ones) is sympy.false for ones in regions):
            relaxed = sympy.Or(condition.expr, *regions.values())
            node.arguments["self"] = Condition(relaxed, condition.hints)


def _conditions_if_alike(
    trace: Trace, leaves: list[Any], retrace: Callable[[list[Any]], Trace], ones: frozenset[Any]
) -> list[Any] | None:
    """What else a call with those sizes at 1 must meet, for the trace's graph to be right."""
    try:
        other = retrace(leaves)
        other.recorder.outputs = other.leaves
        other.recorder.finish()
    except Exception:
        return None
    sources = trace.sizes.suppositions().sources
    if other.sizes.suppositions().sources != sources:
        return None
    prints = Fingerprints(dict.fromkeys(ones, sympy.Integer(1)))
    first, second = (prints.of(each.recorder, each.weights, each.leaves) for each in (trace, other))
    needed = [condition.expr for condition in _conditions(other)]
    needed += [sympy.Eq(symbol, other.sizes.settled(symbol)) for symbol in sources]
    needed = [_at_ones(expr, ones) for expr in needed]
    return needed if first == second and sympy.false not in needed else None


def _conditions(trace: Trace) -> list[Condition]:
    return [node.arguments["self"] for node in trace.recorder.nodes if node.at_entry]


def _at_ones(expr: Any, ones: frozenset[Any]) -> Any:
    return expr.subs(dict.fromkeys(ones, sympy.Integer(1)))
