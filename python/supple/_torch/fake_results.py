"""The results of ops on fake tensors, where PyTorch would ask about a size that depends on data."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

aten = torch.ops.aten


def _extremes_so_far(x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    return x.new_empty(x.shape), x.new_empty(x.shape, dtype=torch.int64)


def _log_sum_exp(x: Tensor, dim: Any, keepdim: bool = False) -> Tensor:
    return x.exp().sum(dim, keepdim)


# PyTorch's rules for these treat an empty tensor apart, though its result has the same form.
_RULES: dict[Any, Callable[..., Any]] = {
    aten.cummax.default: _extremes_so_far,
    aten.cummin.default: _extremes_so_far,
    aten.logsumexp.default: _log_sum_exp,
    aten.roll.default: lambda x, shifts, dims=(): torch.empty_like(x),
}


def fake_result(op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    try:
        return op(*args, **kwargs)
    except GuardOnDataDependentSymNode:
        if op not in _RULES:
            raise
    return _RULES[op](*args, **kwargs)
