"""Running in PyTorch what Supple lacks."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch

from supple._torch import formulas
from supple._torch.values import Value, as_bytes, from_bytes, items_of, map_items


@dataclass(frozen=True)
class _Operand:
    """Stands for an argument that each call gives: a tensor of `dtype`, or else a number."""

    dtype: torch.dtype | None
    device: torch.device | None = None
    is_written: bool = False


class HostOp:
    """One node. It takes and returns what `ImportOptions::host` in formats/aten/import.h says."""

    def __init__(self, op: Any, arguments: dict[str, Any], writes: list[str]) -> None:
        def describe(name: str) -> Any:
            def blank(item: Any) -> Any:
                if isinstance(item, Value):
                    return _Operand(item.dtype, item.device, name in writes)
                is_given = not formulas.is_constant(item)
                return _Operand(None) if is_given else formulas.constant(item)

            return map_items(blank, arguments[name])

        self._op = op
        self._arguments = {name: describe(name) for name in arguments}

    def __call__(self, operands: list[torch.Tensor]) -> list[torch.Tensor]:
        given = iter(operands)
        written = []

        def fill(item: Any) -> Any:
            if not isinstance(item, _Operand):
                return item
            if item.dtype is None:
                return next(given).item()
            tensor = from_bytes(next(given).to(item.device), item.dtype)
            if item.is_written:
                written.append(tensor := tensor.clone())
            return tensor

        arguments = map_items(fill, self._arguments)
        schema = self._op._schema.arguments
        # `self` and `from` cannot be passed by name, so all that can go by position do.
        positional = [arguments.pop(a.name, a.default_value) for a in schema if not a.kwarg_only]
        with torch.no_grad(), torch._C._DisableAutocast():
            results = [r for r in items_of(self._op(*positional, **arguments)) if r is not None]
            return [as_bytes(_as_tensor(result)) for result in results + written]


def _as_tensor(result: Any) -> torch.Tensor:
    if isinstance(result, torch.Tensor):
        return result
    return torch.tensor(result, dtype=torch.float64 if isinstance(result, float) else None)


def write_back(target: torch.Tensor, values: torch.Tensor) -> None:
    """Give an input the values that the graph left it with."""
    with torch.no_grad():
        target.copy_(from_bytes(values, target.dtype))


def warn_of(ops: Iterable[str], warned: set[str]) -> None:
    """Warn once of each op that PyTorch is to run."""
    for op in sorted(set(ops) - warned):
        warned.add(op)
        warnings.warn(f"Supple lacks {op}, so PyTorch runs it, unfused", stacklevel=2)
