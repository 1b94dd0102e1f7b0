"""PyTorch's symbolic numbers as text, in the form that `torch.export` saves them."""

from collections.abc import Mapping, Sequence
from typing import Any

import sympy
import torch

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


def formula(expr: Any, hints: Mapping[Any, int] | None = None) -> str:
    """With `hints`, each symbol also says what value it had in the trace."""
    if isinstance(expr, sympy.Symbol):
        hint = f", hint={hints[expr]}" if hints and expr in hints else ""
        return f"Symbol('{expr.name}'{hint})"
    if isinstance(expr, sympy.Integer):
        return str(expr)
    if isinstance(expr, sympy.Rational):
        return f"Rational({expr.p}, {expr.q})"
    if isinstance(expr, sympy.Float):
        return f"Float('{float(expr)!r}')"
    if not expr.args:
        return str(expr)
    return f"{type(expr).__name__}({', '.join(formula(part, hints) for part in expr.args)})"


def is_constant(number: Any) -> bool:
    return not isinstance(number, SYMBOLIC) or not number.node.expr.free_symbols


def constant(number: Any) -> Any:
    """The plain value of a number that `is_constant`."""
    return number.node.pytype(number.node.expr) if isinstance(number, SYMBOLIC) else number


def hints(sizes: Sequence[Any]) -> list[int] | None:
    """What they are in the example, unless one depends on data."""
    found: list[Any] = [
        size.node.hint if isinstance(size, torch.SymInt) else size for size in sizes
    ]
    return None if None in found else found


def same(a: Any, b: Any) -> bool:
    """Whether two sizes are written alike. Comparing them would add a guard."""
    left, right = (x.node.expr if isinstance(x, SYMBOLIC) else x for x in (a, b))
    return bool(left == right)
