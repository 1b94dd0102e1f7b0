"""One direction of a recurrent layer as a single op, with its gradient, for any length.

formats/aten/convert_recurrent.cpp compiles the two ops here into loops. Only what each step must
wait for is inside those; all else is computed for every step at once.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear


def step(
    kind: str, driven: Tensor, echo: Tensor, states: Sequence[Tensor], projection: Tensor | None
) -> list[Tensor]:
    """The next states. `driven` and `echo` are the input's and the state's parts of the gates."""
    if kind == "gru":
        _, update, candidate = _gru_gates(driven, echo)
        return [(states[0] - candidate) * update + candidate]
    if kind == "lstm":
        write, forget, candidate, show = _lstm_gates(driven + echo)
        memory = forget * states[1] + write * candidate
        hidden = show * memory.tanh()
        return [hidden if projection is None else linear(hidden, projection), memory]
    return [(driven + echo).tanh() if kind == "rnn_tanh" else (driven + echo).relu()]


def _parts(gates: Tensor, count: int) -> tuple[Tensor, ...]:
    return torch.unflatten(gates, -1, (count, gates.shape[-1] // count)).unbind(-2)


def _gru_gates(driven: Tensor, echo: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    given, recalled = _parts(driven, 3), _parts(echo, 3)
    reset, update = ((given[gate] + recalled[gate]).sigmoid() for gate in (0, 1))
    return reset, update, (given[2] + reset * recalled[2]).tanh()


def _lstm_gates(sums: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    write, forget, candidate, show = _parts(sums, 4)
    return write.sigmoid(), forget.sigmoid(), candidate.tanh(), show.sigmoid()


@torch.library.custom_op("supple::recurrence", mutates_args=())
def recurrence(
    driven: Tensor,
    starts: list[Tensor],
    weight: Tensor,
    bias: Tensor | None,
    projection: Tensor | None,
    running: Tensor | None,
    kind: str,
) -> list[Tensor]:
    """Each state after every step. `driven` is [steps, batch, gates * width].

    Where `running`, which is [steps, batch, 1], is false, a row keeps its states.
    """
    states, history = starts, []
    for time, given in enumerate(driven):
        made = step(kind, given, linear(states[0], weight, bias), states, projection)
        if running is not None:
            made = [new.where(running[time], old) for new, old in zip(made, states, strict=True)]
        history.append(states := made)
    return [torch.stack(steps) for steps in zip(*history, strict=True)]


@recurrence.register_fake
def _(driven: Tensor, starts: list[Tensor], *rest: Any) -> list[Tensor]:
    return [driven.new_empty(*driven.shape[:2], start.shape[1]) for start in starts]


def _run_backwards(
    gradients: list[Tensor],
    weight: Tensor,
    projection: Tensor | None,
    slopes: Tensor,
    kept: Tensor | None,
    memory_slopes: Tensor | None,
    exposure: Tensor | None,
    remembered: Tensor | None,
) -> list[Tensor]:
    """The gradients of the starts, and then the whole gradient of each state after every step.

    The last five are derivatives, for each step: of the hidden state before its projection by the
    gates ([steps, batch, gates, width]) and by the hidden state before it; of the memory by the
    gates; of that hidden state by the memory; and of the memory by the one before it.
    """
    carried, history = [torch.zeros_like(steps[0]) for steps in gradients], []
    for time in reversed(range(len(slopes))):
        totals = [steps[time] + later for steps, later in zip(gradients, carried, strict=True)]
        inner = totals[0] if projection is None else totals[0] @ projection
        gates = inner.unsqueeze(1) * slopes[time]
        if memory_slopes is not None and exposure is not None and remembered is not None:
            totals[1] = totals[1] + inner * exposure[time]
            gates = gates + totals[1].unsqueeze(1) * memory_slopes[time]
            carried[1] = totals[1] * remembered[time]
        carried[0] = gates.flatten(1) @ weight + (0 if kept is None else totals[0] * kept[time])
        history.append(totals)
    return carried + [torch.stack(steps[::-1]) for steps in zip(*history, strict=True)]


recurrence_backward = torch.library.custom_op(
    "supple::recurrence_backward", _run_backwards, mutates_args=()
)


@recurrence_backward.register_fake
def _(gradients: list[Tensor], *rest: Any) -> list[Tensor]:
    return [steps.new_empty(steps.shape[first:]) for first in (1, 0) for steps in gradients]


def _save(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    driven, starts, weight, bias, projection, running, ctx.kind = inputs
    ctx.save_for_backward(driven, weight, bias, projection, running, *starts, *output)


def _differentiate(ctx: Any, gradients: list[Tensor]) -> tuple[Any, ...]:
    driven, weight, bias, projection, running, *states = ctx.saved_tensors
    count = len(gradients)
    starts, after = states[:count], states[count:]
    before = [torch.cat([a.unsqueeze(0), b])[:-1] for a, b in zip(starts, after, strict=True)]

    def while_running(slope: Tensor, otherwise: float = 0.0) -> Tensor:
        return slope if running is None else slope.where(running, otherwise)

    def by_gate(*parts: Tensor) -> Tensor:
        return torch.stack([while_running(part) for part in parts], 2)

    kept = None if running is None else (~running).to(driven.dtype)
    of_memory: list[Any] = [None] * 3
    if ctx.kind == "lstm":
        write, forget, candidate, show = _lstm_gates(driven + linear(before[0], weight, bias))
        squashed, zero = after[1].tanh(), torch.zeros_like(show)
        slopes = by_gate(zero, zero, zero, squashed * show * (1 - show))
        of_memory[0] = by_gate(
            candidate * write * (1 - write),
            before[1] * forget * (1 - forget),
            write * (1 - candidate * candidate),
            zero,
        )
        of_memory[1:] = while_running(show * (1 - squashed * squashed)), while_running(forget, 1.0)
    elif ctx.kind == "gru":
        echo = linear(before[0], weight, bias)
        reset, update, candidate = _gru_gates(driven, echo)
        by_candidate = (1 - update) * (1 - candidate * candidate)
        by_reset = by_candidate * _parts(echo, 3)[2] * reset * (1 - reset)
        by_update = (before[0] - candidate) * update * (1 - update)
        slopes, kept = (
            by_gate(by_reset, by_update, by_candidate * reset),
            while_running(update, 1.0),
        )
    elif ctx.kind == "rnn_tanh":
        slopes = by_gate(1 - after[0] * after[0])
    else:
        slopes = by_gate((~(after[0] <= 0)).to(driven.dtype))

    # Autograd can follow the plain function, for a second derivative.
    run = _run_backwards if torch.is_grad_enabled() else recurrence_backward
    found = run(gradients, weight, projection, slopes, kept, *of_memory)
    total = found[count]
    inner = (total if projection is None else total @ projection).unsqueeze(2)
    of_echo = of_driven = inner * slopes
    of_projection = None
    if ctx.kind == "gru":
        of_driven = inner * by_gate(by_reset, by_update, by_candidate)
    if ctx.kind == "lstm":
        of_echo = of_driven = of_echo + found[-1].unsqueeze(2) * of_memory[0]
        if projection is not None:
            of_projection = _summed_products(total, while_running(show * squashed))
    of_echo = of_echo.flatten(2)
    of_bias = None if bias is None else of_echo.sum((0, 1))
    of_weight = _summed_products(of_echo, before[0])
    return of_driven.flatten(2), found[:count], of_weight, of_bias, of_projection, None, None


def _summed_products(gradient: Tensor, operand: Tensor) -> Tensor:
    """The gradient of a linear layer's weight, over all steps and rows."""
    return gradient.flatten(0, 1).t() @ operand.flatten(0, 1)


def is_backward(node: Any) -> bool:
    """Whether a node of autograd's is that of `recurrence`, whose Python a trace may run once."""
    return "supple_recurrence" in type(node).__name__


recurrence.register_autograd(_differentiate, setup_context=_save)
