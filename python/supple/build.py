"""Define a function on tensors with no framework, and compile it.

Operands broadcast and promote as in PyTorch, and an op that cannot take them raises at once.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from supple import _core
from supple._core import Error, Program
from supple._options import thread_count

Size: TypeAlias = int | str
Operand: TypeAlias = "Value | int | float"
Body: TypeAlias = "Callable[..., Operand | Sequence[Operand]]"


def _unary(op: str) -> Callable[[Operand], Value]:
    return lambda x: apply(op, x)[0]


def _binary(op: str, swapped: bool = False) -> Callable[[Any, Operand], Value]:
    return lambda x, y: (apply(op, y, x) if swapped else apply(op, x, y))[0]


def _reduction(op: str) -> Callable[..., Value]:
    def reduce(x: Value, axes: int | Sequence[int] | None = None, keep_dims: bool = False) -> Value:
        listed = [axes] if isinstance(axes, int) else axes
        every = range(len(x.shape))
        return Value(
            _core.build.reduce(op, x._core, every if listed is None else listed, keep_dims)
        )

    return reduce


class Value:
    """A tensor of a function that is being defined."""

    __array_ufunc__ = None  # A NumPy number on the left defers to these operators.

    def __init__(self, core: Any) -> None:
        self._core = core

    @property
    def dtype(self) -> str:
        """NumPy's name for it, such as "float32"."""
        return str(self._core.dtype)

    @property
    def shape(self) -> tuple[Size, ...]:
        """Fixed sizes as ints, and names or formulas as strings."""
        return tuple(self._core.shape)

    def __repr__(self) -> str:
        return f"<supple.build.Value {self.dtype}[{', '.join(map(str, self.shape))}]>"

    def __bool__(self) -> bool:
        raise Error("a value is not known until the program runs; use build.where or build.branch")

    __neg__, __abs__ = _unary("neg"), _unary("abs")
    __add__, __radd__ = _binary("add"), _binary("add", True)
    __sub__, __rsub__ = _binary("sub"), _binary("sub", True)
    __mul__, __rmul__ = _binary("mul"), _binary("mul", True)
    __truediv__, __rtruediv__ = _binary("div"), _binary("div", True)
    __pow__, __rpow__ = _binary("pow"), _binary("pow", True)
    __and__, __or__, __xor__ = _binary("bit_and"), _binary("bit_or"), _binary("bit_xor")
    __lt__, __gt__ = _binary("lt"), _binary("lt", True)
    __le__, __ge__ = _binary("le"), _binary("le", True)
    __eq__, __ne__ = _binary("eq"), _binary("ne")  # type: ignore[assignment]
    sum, prod, mean = _reduction("sum"), _reduction("prod"), _reduction("mean")
    min, max = _reduction("min"), _reduction("max")

    def __matmul__(self, other: Value) -> Value:
        return Value(_core.build.matmul(self._core, _unwrap(other)))

    def __getitem__(self, key: Any) -> Value:
        """Takes ints, slices, None, and values that hold indices or are a bool vector.

        Each part of the key applies to its own axis.
        """
        x, axis = self, 0
        for part in key if isinstance(key, tuple) else (key,):
            rank = len(x.shape)
            if part is None:
                x = x.reshape(*x.shape[:axis], 1, *x.shape[axis:])
            elif isinstance(part, slice):
                step = 1 if part.step is None else part.step
                ends = (0, sys.maxsize) if step > 0 else (-1, -sys.maxsize)
                begin, end = (
                    e if p is None else p
                    for p, e in zip((part.start, part.stop), ends, strict=True)
                )
                x = Value(_core.build.slice(x._core, axis, begin, end, step))
            else:
                x = Value(_core.build.take(x._core, _unwrap(part), axis))
            axis += 1 if part is None else len(x.shape) - rank + 1
        return x

    def astype(self, dtype: Any) -> Value:
        """Takes a NumPy dtype or its name."""
        return Value(_core.build.cast(self._core, _dtype_name(dtype)))

    def reshape(self, *shape: Size) -> Value:
        """One size may be -1."""
        return Value(_core.build.reshape(self._core, shape))

    def permute(self, *axes: int) -> Value:
        """The same elements, with the axes in this order."""
        return Value(_core.build.permute(self._core, axes))


class Function:
    """A function that is being defined. Start from its inputs, and `compile` the results."""

    def __init__(self) -> None:
        self._core = _core.build.Function()

    def input(self, name: str, dtype: Any, shape: Sequence[Size]) -> Value:
        """A size is a number, a name or a formula. Those of one name must be equal."""
        return Value(self._core.input(name, _dtype_name(dtype), shape))

    def constant(self, array: Any) -> Value:
        """Takes a copy of the array."""
        array = np.asarray(array)
        return Value(self._core.constant(array, array.dtype.name))

    def size(self, size: Size) -> Value:
        """A size as a number to compute with."""
        return Value(self._core.size(size))

    def iota(self, count: Size) -> Value:
        """The int64 vector 0, 1, ... below `count`."""
        return Value(self._core.iota(count))

    def compile(self, *outputs: Value, threads: int | None = None) -> Program:
        """The program takes all the inputs so far, in order or by name."""
        program: Program = self._core.compile(_unwrap_all(outputs), thread_count(threads))
        return program


def apply(op: str, *operands: Operand, **attributes: Any) -> list[Value]:
    """Any op of docs/sir.md, such as `apply("layer_norm", x, axis=-1, epsilon=1e-5)`."""
    text = ", ".join(f"{name}={_attribute_text(value)}" for name, value in attributes.items())
    return [Value(result) for result in _core.build.apply(op, _unwrap_all(operands), text)]


exp, log, sqrt, tanh, erf = map(_unary, ("exp", "log", "sqrt", "tanh", "erf"))
sin, cos, sigmoid, relu, gelu = map(_unary, ("sin", "cos", "sigmoid", "relu", "gelu"))
minimum, maximum = _binary("min"), _binary("max")


def where(condition: Value, x: Operand, y: Operand) -> Value:
    """`x` where the condition holds, and `y` elsewhere."""
    return apply("where", condition, x, y)[0]


def softmax(x: Value, axis: int = -1) -> Value:
    """The exponentials, scaled to sum to 1 along the axis."""
    return apply("softmax", x, axis=axis)[0]


def cat(pieces: Sequence[Value], axis: int = 0) -> Value:
    """The pieces joined along an axis that they already have."""
    return Value(_core.build.cat(_unwrap_all(pieces), axis))


def branch(condition: Value, if_true: Body, if_false: Body, *arguments: Operand) -> list[Value]:
    """Run one of two functions, which see the arguments and nothing else."""
    bodies = _body(if_true), _body(if_false)
    return [
        Value(x) for x in _core.build.branch(_unwrap(condition), *bodies, _unwrap_all(arguments))
    ]


def loop(count: Operand, body: Body, *arguments: Operand) -> list[Value]:
    """Run `body(iteration, *arguments)` at most `count` times.

    It returns whether to go on, and then new values for the first arguments, which are the results.
    """
    return [Value(x) for x in _core.build.loop(_unwrap(count), _body(body), _unwrap_all(arguments))]


def _body(function: Body) -> Callable[[list[Any]], list[Any]]:
    def run(arguments: list[Any]) -> list[Any]:
        results = function(*map(Value, arguments))
        return _unwrap_all(results if isinstance(results, Sequence) else [results])

    return run


def _unwrap(operand: Any) -> Any:
    if isinstance(operand, Value):
        return operand._core
    if isinstance(operand, int | np.integer) and -sys.maxsize <= operand <= sys.maxsize:
        return _core.build.integer(int(operand))
    if isinstance(operand, float | np.floating):
        return _core.build.real(float(operand))
    raise Error(
        f"an operand must be a value or a number, not {operand!r:.60}; see Function.constant"
    )


def _unwrap_all(operands: Sequence[Operand]) -> list[Any]:
    return [_unwrap(operand) for operand in operands]


def _dtype_name(dtype: Any) -> str:
    return dtype if isinstance(dtype, str) else np.dtype(dtype).name


def _attribute_text(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_attribute_text, value))}]"
    return str(value).lower() if isinstance(value, bool) else str(value)
