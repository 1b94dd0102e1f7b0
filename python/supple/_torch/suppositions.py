"""What a trace supposed of its arguments' sizes, in the user's terms and with the user's lines."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import sympy

_MAX_LISTED = 6


@dataclass(frozen=True)
class Source:
    """Where a call has a symbol's value."""

    leaf: int
    axis: int | None  # None for an integer argument.
    name: str  # Such as "x.shape[1]".

    def value_in(self, leaves: Sequence[Any]) -> int:
        leaf = leaves[self.leaf]
        return int(leaf if self.axis is None else leaf.shape[self.axis])


@dataclass
class Suppositions:
    sources: dict[sympy.Symbol, Source] = field(default_factory=dict)
    places: dict[Any, str] = field(default_factory=dict)  # By SymPy's truth values, in order.

    def __str__(self) -> str:
        parts = [f"{self._text(expr)} ({place})" for expr, place in self.places.items()]
        more = f", and {len(parts) - _MAX_LISTED} more" if len(parts) > _MAX_LISTED else ""
        return f"it holds while {', '.join(parts[:_MAX_LISTED])}{more}" if parts else ""

    def first_broken_by(self, leaves: Sequence[Any]) -> str | None:
        """For the leaves of a call whose tensors have the same ranks."""
        values = {s: sympy.Integer(source.value_in(leaves)) for s, source in self.sources.items()}
        for expr, place in self.places.items():
            try:
                holds = expr.xreplace(values)
            except (ArithmeticError, AssertionError, TypeError):
                continue
            if holds is sympy.false:
                used = [symbol for symbol in self.sources if symbol in expr.free_symbols]
                now = " and ".join(f"{self.sources[s].name} is {values[s]}" for s in used)
                return f"{place} needed {self._text(expr)}, and now {now}"
        return None

    def _text(self, expr: Any) -> str:
        return _Printer(self.sources).doprint(expr)  # type: ignore[no-any-return]


class _Printer(sympy.StrPrinter):  # type: ignore[misc]
    def __init__(self, sources: dict[sympy.Symbol, Source]) -> None:
        super().__init__()
        self._sources = sources

    def _print_Symbol(self, symbol: sympy.Symbol) -> str:
        return self._sources[symbol].name if symbol in self._sources else str(symbol)

    def _print_Relational(self, relation: Any) -> str:
        return f"{self._print(relation.lhs)} {relation.rel_op} {self._print(relation.rhs)}"
