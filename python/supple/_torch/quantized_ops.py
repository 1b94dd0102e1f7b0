"""The two products that quantised layers are traced as. The importer knows them by name."""

import torch
from torch import Tensor


@torch.library.custom_op("supple::integer_linear", mutates_args=())
def integer_linear(x: Tensor, x_zero: Tensor | None, codes: Tensor, zeros: Tensor | None) -> Tensor:
    """`(x - x_zero) @ (codes - zeros).T` of 8-bit integers, exactly, in int32."""
    return _steps(x, x_zero) @ _steps(codes, zeros).T


@integer_linear.register_fake
def _(x: Tensor, x_zero: Tensor | None, codes: Tensor, zeros: Tensor | None) -> Tensor:
    return x.new_empty((*x.shape[:-1], codes.shape[0]), dtype=torch.int32)


@torch.library.custom_op("supple::weight_only_linear", mutates_args=())
def weight_only_linear(
    x: Tensor, codes: Tensor, scales: Tensor, zeros: Tensor | None, block: int, are_nibbles: bool
) -> Tensor:
    """`x @ ((codes - zeros) * scales).T` in float32. A scale and a zero cover `block` columns.

    Nibbles are signed, and two to a byte with the low half first.
    """
    if are_nibbles:
        codes = (torch.stack([codes & 15, codes >> 4], -1).flatten(1).int() ^ 8) - 8
    blocks = torch.unflatten(codes, 1, (-1, block))
    steps = _steps(blocks, None if zeros is None else zeros.unsqueeze(-1))
    return x.float() @ (steps * scales.float().unsqueeze(-1)).flatten(1).T


@weight_only_linear.register_fake
def _(x: Tensor, codes: Tensor, *rest: object) -> Tensor:
    return x.new_empty((*x.shape[:-1], codes.shape[0]), dtype=torch.float32)


def _steps(codes: Tensor, zeros: Tensor | None) -> Tensor:
    return codes.int() if zeros is None else codes.int() - zeros.int()


def range_with_zero(x: Tensor, by_row: bool) -> tuple[Tensor, Tensor]:
    """The least and the most of 0 and `x`: for each row, or of rank 0 for all, even if empty."""
    low, high = x.amin(-1, keepdim=True), x.amax(-1, keepdim=True)
    if by_row:
        return low.clamp(max=0), high.clamp(min=0)
    low, high = (torch.nn.functional.pad(each.flatten(), (0, 1)) for each in (low, high))
    return low.amin(), high.amax()
