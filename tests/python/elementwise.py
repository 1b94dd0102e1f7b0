"""A row for each elementwise op of ops.def: what PyTorch calls it, and what the tests give it.

From these, test_elementwise.py checks the code and the ATen import, and test_export_ops.py the
formats.
"""

import torch

UNARY = "a float"
BINARY = "two floats"
INTEGER = "two integers"

ROWS = {
    "copy": (torch.clone, UNARY),
    "is_nan": (torch.isnan, UNARY),
    "neg": (torch.neg, UNARY),
    "abs": (torch.abs, UNARY),
    "floor": (torch.floor, UNARY),
    "ceil": (torch.ceil, UNARY),
    "round": (torch.round, UNARY),
    "trunc": (torch.trunc, UNARY),
    "sqrt": (torch.sqrt, UNARY),
    "exp": (torch.exp, UNARY),
    "log": (torch.log, UNARY),
    "erf": (torch.erf, UNARY),
    "tanh": (torch.tanh, UNARY),
    "sin": (torch.sin, UNARY),
    "cos": (torch.cos, UNARY),
    "tan": (torch.tan, UNARY),
    "asin": (torch.asin, UNARY),
    "acos": (torch.acos, UNARY),
    "atan": (torch.atan, UNARY),
    "sinh": (torch.sinh, UNARY),
    "cosh": (torch.cosh, UNARY),
    "asinh": (torch.asinh, UNARY),
    "acosh": (torch.acosh, UNARY),
    "atanh": (torch.atanh, UNARY),
    "log2": (torch.log2, UNARY),
    "log10": (torch.log10, UNARY),
    "log1p": (torch.log1p, UNARY),
    "expm1": (torch.expm1, UNARY),
    "erfc": (torch.erfc, UNARY),
    "lgamma": (torch.lgamma, UNARY),
    "normal_cdf": (torch.special.ndtr, UNARY),
    "div": (torch.div, BINARY),
    "pow": (torch.pow, BINARY),
    "atan2": (torch.atan2, BINARY),
    "hypot": (torch.hypot, BINARY),
    "copysign": (torch.copysign, BINARY),
    "eq": (torch.eq, BINARY),
    "ne": (torch.ne, BINARY),
    "le": (torch.le, BINARY),
    "add": (torch.add, BINARY, INTEGER),
    "sub": (torch.sub, BINARY, INTEGER),
    "mul": (torch.mul, BINARY, INTEGER),
    "fmod": (torch.fmod, BINARY, INTEGER),
    "min": (torch.min, BINARY, INTEGER),
    "max": (torch.max, BINARY, INTEGER),
    "lt": (torch.lt, BINARY, INTEGER),
    "div_trunc": (lambda a, b: torch.div(a, b, rounding_mode="trunc"), INTEGER),
    "bit_and": (torch.bitwise_and, INTEGER),
    "bit_or": (torch.bitwise_or, INTEGER),
    "bit_xor": (torch.bitwise_xor, INTEGER),
    "shl": (torch.bitwise_left_shift, INTEGER),
    "shr": (torch.bitwise_right_shift, INTEGER),
}


def ops_on(operands):
    """PyTorch's function for each op that takes these, by our name."""
    return {name: function for name, (function, *kinds) in ROWS.items() if operands in kinds}
