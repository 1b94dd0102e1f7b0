"""PyTorch's recurrent layers and cells in terms of `recurrence`. Its own unroll the steps."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from supple._torch import packed_sequences
from supple._torch.recurrence import recurrence, step
from supple._torch.trace import NotCapturableError


def _cell(
    kind: str,
    input: Tensor,
    hx: Any,
    w_ih: Tensor,
    w_hh: Tensor,
    b_ih: Tensor | None = None,
    b_hh: Tensor | None = None,
) -> Any:
    states = list(hx) if kind == "lstm" else [hx]
    _check_states(states, [input.shape[0]], [w_hh.shape[1]] * len(states))
    driven, echo = functional.linear(input, w_ih, b_ih), functional.linear(states[0], w_hh, b_hh)
    made = step(kind, driven, echo, states, None)
    return tuple(made) if kind == "lstm" else made[0]


def _check_states(states: Sequence[Tensor], leading: list[Any], widths: list[Any]) -> None:
    for state, width in zip(states, widths, strict=True):
        if list(state.shape) != [*leading, width]:
            raise RuntimeError(f"a state should be {[*leading, width]}, not {list(state.shape)}")


def _layers(
    kind: str,
    input: Tensor,
    hx: Any,
    params: Sequence[Tensor],
    has_biases: bool,
    num_layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
    running: Tensor | None = None,
) -> tuple[Tensor, ...]:
    if torch.is_autocast_enabled(input.device.type):
        raise NotCapturableError("it runs a recurrent layer under autocast")
    starts = list(hx) if kind == "lstm" else [hx]
    x = input.transpose(0, 1) if batch_first else input
    if x.shape[0] == 0:
        raise RuntimeError("a recurrent layer needs at least one step")
    directions = 2 if bidirectional else 1
    count = len(params) // (num_layers * directions)
    widths = [params[1].shape[1], params[1].shape[0] // 4][: len(starts)]
    _check_states(starts, [num_layers * directions, x.shape[1]], widths)
    ends = []
    for layer in range(num_layers):
        x = functional.dropout(x, dropout, train) if layer and dropout else x
        # On three axes, `linear` would ask whether they can be merged without a copy.
        rows, outputs = x.reshape(x.shape[0] * x.shape[1], x.shape[2]), []
        for direction in range(directions):
            number = layer * directions + direction
            w_ih, w_hh, *rest = params[number * count : (number + 1) * count]
            b_ih, b_hh = rest[:2] if has_biases else (None, None)
            directed = functools.partial(_directed, direction)
            states = recurrence(
                directed(functional.linear(rows, w_ih, b_ih).view(*x.shape[:2], w_ih.shape[0])),
                [start[number] for start in starts],
                w_hh,
                b_hh,
                rest[-1] if count % 2 else None,
                directed(running),
                kind,
            )
            outputs.append(directed(states[0]))
            ends.append([steps[-1] for steps in states])
        # It is a copy even for one direction, so that a write to it leaves the backward right.
        x = torch.cat(outputs, 2)
    return (x.transpose(0, 1) if batch_first else x, *map(torch.stack, zip(*ends, strict=True)))


def _directed(direction: int, steps: Any) -> Any:
    return steps.flip(0) if direction and steps is not None else steps


def _padded_or_packed(kind: str, *args: Any, **kwargs: Any) -> Any:
    if len(args) <= 3 or isinstance(args[3], bool):
        return _layers(kind, *args, **kwargs)
    data, batch_sizes, hx, *settings = args
    torch._check(batch_sizes.shape[0] > 0)
    grid = packed_sequences.Grid(data, batch_sizes, (hx[0] if kind == "lstm" else hx).shape[1])
    running = grid.running.unsqueeze(2)
    settings += [False, running]  # The steps come first.
    y, *ends = _layers(kind, grid.spread(data, 0), hx, *settings)
    return grid.collect(y), *ends


_KINDS = ("lstm", "gru", "rnn_tanh", "rnn_relu")
# By their names in `torch`.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "_pack_padded_sequence": packed_sequences.pack,
    "_pad_packed_sequence": packed_sequences.pad,
    **{kind: functools.partial(_padded_or_packed, kind) for kind in _KINDS},
    **{f"{kind}_cell": functools.partial(_cell, kind) for kind in _KINDS},
}
