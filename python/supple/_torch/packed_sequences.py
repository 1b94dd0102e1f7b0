"""Packed sequences in terms of plain ops. PyTorch's own functions read the lengths in a loop."""

from typing import Any

import torch
from torch import Tensor

_ROWS = "_supple_rows"


def pack(input: Tensor, lengths: Tensor, batch_first: bool) -> tuple[Tensor, Tensor]:
    """The live elements step by step, and how many rows are live at each step."""
    x = input.transpose(0, 1) if batch_first else input
    if x.numel() == 0 or lengths.shape != x.shape[1:2]:
        raise RuntimeError(f"cannot pack {list(x.shape)} with {list(lengths.shape)} lengths")
    bounds = torch.cat([lengths.new_full([1], x.shape[0]), lengths, lengths.new_ones(1)])
    torch._assert_async(
        (bounds[:-1] >= bounds[1:]).all(),
        "the lengths must be positive, sorted and within the input",
    )
    running = torch.arange(x.shape[0], device="cpu").unsqueeze(1) < lengths
    batch_sizes = running.sum(1)
    batch_sizes = batch_sizes[batch_sizes > 0]
    vars(batch_sizes)[_ROWS] = x.shape[1]
    return x[running.to(x.device)], batch_sizes


def known_rows(batch_sizes: Tensor) -> Any:
    """Its first element, which PyTorch's layers take as a number, if `pack` made it; else None."""
    return vars(batch_sizes).get(_ROWS)


class Grid:
    """Where each element of a packed sequence lies among [steps, rows]."""

    def __init__(self, data: Tensor, batch_sizes: Tensor, rows: Any) -> None:
        batch_sizes = batch_sizes.to(data.device).unsqueeze(1)
        row = torch.arange(rows, device=data.device)
        self._count = data.shape[0]
        self.running = row < batch_sizes
        # The padding has one more place, just past the end.
        places = batch_sizes.cumsum(0) - batch_sizes + row
        self._places = places.masked_fill(~self.running, self._count)

    def spread(self, data: Tensor, padding: float) -> Tensor:
        return torch.cat([data, data.new_full([1, *data.shape[1:]], padding)])[self._places]

    def collect(self, padded: Tensor) -> Tensor:
        blank = padded.new_zeros(self._count + 1, *padded.shape[2:])
        return blank.index_put([self._places], padded).narrow(0, 0, self._count).clone()


def pad(
    data: Tensor, batch_sizes: Tensor, batch_first: bool, padding_value: float, total_length: Any
) -> tuple[Tensor, Tensor]:
    rows = batch_sizes[0].item()
    torch._check(rows > 0)
    batch_sizes = torch.cat(
        [batch_sizes, batch_sizes.new_zeros(total_length - batch_sizes.shape[0])]
    )
    grid = Grid(data, batch_sizes, rows)
    padded = grid.spread(data, padding_value)
    return padded.transpose(0, 1) if batch_first else padded, grid.running.sum(0).cpu()
