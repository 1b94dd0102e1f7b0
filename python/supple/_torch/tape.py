"""The ops of a trace as autograd saw them, writes and views included, to be run again by PyTorch.

Running them builds the autograd graph that the function itself would have built.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from supple._torch import formulas
from supple._torch.values import items_of, map_items

aten = torch.ops.aten
_NUMBER_TYPES = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}


@dataclass(frozen=True)
class Slot:
    """A tensor of the trace, at one use of it. The inputs have the first indices."""

    index: int
    requires_grad: bool


@dataclass(frozen=True)
class Step:
    op: Any
    args: list[Any]
    kwargs: dict[str, Any]
    results: list[Any]  # For a new tensor, its slot's index and its sizes.
    is_grad_enabled: bool
    draw_count: int  # How many tensors it fills with random numbers.


def is_random(op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    if torch.Tag.nondeterministic_seeded not in getattr(op, "tags", ()):
        return False
    given = {a.name: a.default_value for a in op._schema.arguments} | _named(op, args, kwargs)
    return not (given.get("dropout_p") == 0 or False in (given.get("train"), given.get("training")))


def written_by(op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Tensor]:
    names = [a.name for a in op._schema.arguments if a.alias_info and a.alias_info.is_write]
    return _tensors_in([_named(op, args, kwargs).get(name) for name in names])


def drawn_by(op: Any, args: Sequence[Any], kwargs: dict[str, Any], result: Any) -> list[Tensor]:
    """The tensors that say what a random op drew."""
    if op is aten.native_dropout.default:
        return [result[1]]
    return list({id(t): t for t in _tensors_in(result) + written_by(op, args, kwargs)}.values())


def _named(op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    return dict(zip((a.name for a in op._schema.arguments), args, strict=False)) | kwargs


def _tensors_in(nested: Any) -> list[Tensor]:
    return [item for item in items_of(nested) if isinstance(item, Tensor)]


class _Redrawing(TorchDispatchMode):
    """Has a random op give what it drew before. Autograd, which lies above, sees the op itself."""

    def __init__(self, op: Any, drawn: list[Tensor]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._op, self._drawn = op, drawn

    def __torch_dispatch__(
        self, op: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if op is self._op and op is aten.native_dropout.default:
            mask = self._drawn[0].clone()
            return args[0] * mask * dropout_scale(args[1]), mask
        result = op(*args, **kwargs)
        if op is self._op:
            for tensor, drawn in zip(drawn_by(op, args, kwargs, result), self._drawn, strict=True):
                tensor.copy_(drawn)
        return result


def dropout_scale(chance: float) -> float:
    return 0.0 if chance == 1 else 1 / (1 - chance)


class Player:
    """The real tensors and sizes of one run."""

    def __init__(self, tensors: dict[int, Tensor], numbers: dict[Any, Any]) -> None:
        self.tensors = tensors
        self._numbers = numbers  # By formula.

    def __call__(self, item: Any) -> Any:
        if isinstance(item, Slot):
            tensor = self.tensors[item.index]
            return tensor.detach() if tensor.requires_grad and not item.requires_grad else tensor
        if not isinstance(item, formulas.SYMBOLIC):
            return item
        formula = item.node._expr
        known = self._numbers.get(formula)
        return _NUMBER_TYPES[type(item)](self._evaluate(formula) if known is None else known)

    def _evaluate(self, formula: Any) -> Any:
        return formula.xreplace({s: sympy.sympify(self._numbers[s]) for s in formula.free_symbols})

    def bind(self, traced: Sequence[Any], real: Sequence[Any]) -> None:
        for number, value in zip(traced, real, strict=True):
            if isinstance(number, formulas.SYMBOLIC):
                self._numbers[number.node._expr] = value

    def play(self, step: Step, draws: Iterator[Tensor] | None = None) -> None:
        """With no `draws`, a random op draws afresh."""
        args, kwargs = map_items(self, [step.args, step.kwargs])
        op: Callable[..., Any] = _PLAYED_AS.get(step.op, step.op)
        with torch.set_grad_enabled(step.is_grad_enabled):
            if step.draw_count and draws:
                with _Redrawing(op, [next(draws) for _ in range(step.draw_count)]):
                    result = op(*args, **kwargs)
            else:
                result = op(*args, **kwargs)
        for traced, real in zip(step.results, items_of(result), strict=True):
            if isinstance(traced, tuple):
                self.tensors[traced[0]] = real
                self.bind(traced[1], real.shape)
            else:
                self.bind([traced], [real])


_PLAYED_AS = {
    # The trace had no gaps in its inputs, and a real one may.
    aten.view.default: aten.reshape.default,
    # The function may write to a tensor that it has made from Python data.
    aten.lift_fresh.default: aten.clone.default,
}


@dataclass(frozen=True)
class Tape:
    input_sizes: list[Any]
    steps: list[Step]

    def play(self, inputs: Sequence[Tensor], draws: Sequence[Tensor] | None = None) -> Player:
        player = Player(dict(enumerate(inputs)), {})
        for sizes, tensor in zip(self.input_sizes, inputs, strict=True):
            player.bind(sizes, tensor.shape)
        remaining = None if draws is None else iter(draws)
        # The casts of autocast are among the steps.
        with torch._C._DisableAutocast():
            for step in self.steps:
                player.play(step, remaining)
        return player
