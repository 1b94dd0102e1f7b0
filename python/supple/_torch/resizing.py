"""Where PyTorch's Python versions of `interpolate`, which a trace runs, differ from its kernels."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

aten = torch.ops.aten


def overrides() -> dict[Any, Callable[..., Any]]:
    """For each op, a function of that version and of the op's arguments."""
    smooth = (
        aten.upsample_linear1d,
        aten.upsample_bilinear2d,
        aten.upsample_trilinear3d,
        aten.upsample_bicubic2d,
    )
    return {
        **{op.vec: functools.partial(_interpolate, op) for op in smooth},
        aten.upsample_nearest2d.vec: _nearest,
        aten.upsample_nearest3d.vec: _nearest,
    }


def _interpolate(op: Any, usual: Any, x: Tensor, size: Any, aligns: bool, factors: Any) -> Any:
    if not x.is_floating_point():
        # The kernels round integers in a way of their own.
        scales = factors or [None] * len(size)
        with torch._C._DisablePythonDispatcher():
            return op.default(x, size or _grown(x, factors), aligns, *scales)
    if factors and op is not aten.upsample_bicubic2d:
        factors = _rounded(x, factors, (1,))
    return usual(x, size, aligns, factors)


def _nearest(usual: Any, x: Tensor, size: Any, factors: Any) -> Any:
    rounded = _rounded(x, factors, (1, 2)) if factors else None
    is_rounded = rounded and any(a is not b for a, b in zip(rounded, factors, strict=True))
    if is_rounded and (x.is_cuda or not _takes_kernel_for_channels_last(x, factors)):
        rounded = factors
    return usual(x, size, rounded)


def _takes_kernel_for_channels_last(x: Tensor, factors: Sequence[float]) -> bool:
    """Only that one passes over the factors. Small images go to it too."""
    if x.shape[1] > 3 and x.movedim(1, -1).is_contiguous():
        return True
    return x.dim() == 4 and bool(sum(_grown(x, factors)) <= 128)


def _grown(x: Tensor, factors: Sequence[float]) -> list[Any]:
    return [torch.sym_int(n * factor) for n, factor in zip(x.shape[2:], factors, strict=True)]


def _rounded(x: Tensor, factors: Sequence[Any], multiples: Sequence[int]) -> list[Any]:
    """A short axis that grows by just one of `multiples` is resized as if that were its factor."""

    def effective(length: Any, factor: Any) -> Any:
        for whole in multiples:
            if whole < factor < whole + 1 and length <= _longest(float(factor), whole):
                return float(whole)
        return factor

    return list(map(effective, x.shape[2:], factors))


def _longest(factor: float, whole: int) -> int:
    """The greatest length that the factor takes to just `whole` times as much."""
    near = math.floor(1 / (factor - whole))
    return max(n for n in (0, near - 1, near, near + 1) if math.floor(n * factor) == n * whole)
