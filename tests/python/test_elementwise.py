"""Each row of elementwise.py, against eager PyTorch."""

import re
from pathlib import Path

import pytest
import torch
from elementwise import BINARY, INTEGER, ROWS, UNARY, ops_on
from torch_support import counting

import supple

FLOATS = torch.linspace(-3.1, 2.9, 37)
OPERANDS = {
    UNARY: [FLOATS],
    BINARY: [FLOATS, FLOATS.flip(0).round() + 0.5],
    INTEGER: [torch.arange(-18, 19), torch.arange(37) % 5 + 1],
}


def test_each_op_has_a_row():
    table = (Path(__file__).parents[2] / "src/ir/ops.def").read_text()
    ops = set(re.findall(r"^SUPPLE_ELEMENTWISE\((\w+),", table, re.MULTILINE))
    assert ops - ROWS.keys() == {"philox"}  # PyTorch has no such function.


@pytest.mark.parametrize("kind", OPERANDS)
def test_ops_by_our_names_and_by_pytorchs(sir, kind):
    ops, operands = ops_on(kind), OPERANDS[kind]
    want = {name: function(*operands) for name, function in ops.items()}
    names = ["%x", "%y"][: len(operands)]
    inputs = ", ".join(f"{name}: {'i64' if kind == INTEGER else 'f32'}[n]" for name in names)
    body = "\n".join(f"%{op} = {op} {', '.join(names)}" for op in ops)
    program = sir(f"graph({inputs}) {{ {body}\n return {', '.join(f'%{op}' for op in ops)} }}")
    compiled = supple.compile(lambda *xs: [function(*xs) for function in ops.values()])
    with counting() as grown:
        for run in (program, compiled):
            got = dict(zip(ops, run(*operands), strict=True))
            torch.testing.assert_close(got, want, equal_nan=True)
    assert not grown["fallback_ops"]
