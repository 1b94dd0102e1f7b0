"""The backward of a compiled call, computed by PyTorch from a second run of its tape.

A compiled backward gives plain numbers. This one can be differentiated again, and takes any
gradient that PyTorch's ops do, such as a sparse or a batched one.
"""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from supple._core import Error
from supple._torch.joint import Layout
from supple._torch.segments import Edge, Segment, edge_of


def blank(sizes: Sequence[int], dtype: torch.dtype, device: torch.device) -> Tensor:
    """A tensor that only holds a place in autograd's graph."""
    return torch.empty_strided(sizes, [0] * len(sizes), dtype=dtype, device=device)


def handle(slot: int, tensor: Tensor) -> Tensor:
    """What passes gradients on to the tensor, but does not keep its memory or see writes to it."""
    return tensor if slot < 0 else _Handle.apply(tensor)


class _Handle(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: Tensor) -> Tensor:
        ctx.set_materialize_grads(False)
        return blank(tensor.shape, tensor.dtype, tensor.device)

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> Any:
        return gradient


class _Keeper(torch.autograd.Function):
    """Saves tensors as autograd does, with its hooks, and checks them only if they are read."""

    @staticmethod
    def forward(ctx: Any, anchor: Tensor, tensors: list[Tensor]) -> Tensor:
        ctx.save_for_backward(*tensors)
        return anchor.new_empty(0)


class Rerun:
    """Made before the call writes to its inputs."""

    def __init__(self, layout: Layout, inputs: list[Tensor], draws: list[Tensor]) -> None:
        self._layout = layout
        self._count = len(inputs)
        self._unread = {slot: inputs[slot] for slot in layout.unread}
        kept: list[Any] = list(inputs)
        if any(map(Tensor.is_inference, inputs)):
            kept = [tensor.clone() if tensor.is_inference() else tensor for tensor in inputs]
        for slot in layout.written:
            kept[slot] = None if slot in self._unread else kept[slot].clone()
        anchor = next(tensor for tensor in inputs if tensor.requires_grad)
        self._kept = _Keeper.apply(anchor, kept + draws)

    def gradients(
        self,
        position: int,
        handles: dict[int, Tensor],
        exits: dict[int, Tensor],
        tangents: Sequence[Tensor | None],
    ) -> Sequence[Any]:
        """Those of the entries of the part at `position`.

        `handles` has one for each entry that is not an input, and `exits` has the results that
        the gradients are computed from. Both are by slot.
        """
        inputs, segments = self._run
        part, segment = self._layout.parts[position], segments[position]
        entries = [handles[slot] if slot in handles else inputs[slot] for slot in part.entries]
        outer = dict(zip(segment.entries, entries, strict=True))
        for edge, exit_ in zip(segment.exits, part.exits, strict=True):
            if exit_.slot in exits:
                outer[edge] = exits[exit_.slot]
        return _pull_back(segment, outer, tangents)

    @functools.cached_property
    def _run(self) -> tuple[Sequence[Tensor], list[Segment]]:
        kept = self._kept.grad_fn.saved_tensors
        inputs = [self._unread.get(slot, kept[slot]) for slot in range(self._count)]
        draws = kept[self._count :]
        with torch.enable_grad():
            copies = [tensor.detach() for tensor in inputs]
            for slot in self._layout.written:
                copies[slot] = copies[slot].clone()
            for copy, tensor in zip(copies, inputs, strict=True):
                copy.requires_grad_(tensor.requires_grad)
            segments, _ = self._layout.cut(self._layout.tape.play(copies, draws).tensors)
        forms = [
            [(len(piece.exits), len(piece.entries)) for piece in pieces]
            for pieces in (segments, self._layout.parts)
        ]
        if forms[0] != forms[1]:
            raise Error("the gradients of this compiled call cannot be differentiated")
        return inputs, segments


def _pull_back(
    segment: Segment, outer: dict[Edge, Tensor], tangents: Sequence[Tensor | None]
) -> Sequence[Any]:
    """The segment is the second run's. `outer` has the caller's tensors for edges of that run."""
    with torch._C._DisableAutocast():
        if not torch.is_grad_enabled():
            return segment.pull_back(tangents)
        followed = {i: t for i, t in enumerate(tangents) if t is not None and t.requires_grad}
        own = {i: tangent.detach().requires_grad_() for i, tangent in followed.items()}
        gradients = segment.pull_back([own.get(i, t) for i, t in enumerate(tangents)], True)
    live = {i: g for i, g in enumerate(gradients) if g is not None and g.requires_grad}
    if live:
        outer = outer | {edge_of(own[i]): tangent for i, tangent in followed.items()}
        inner = Segment(list(map(edge_of, live.values())), list(outer))
        grafted = _Graft.apply(inner, list(live.values()), *outer.values())
        for position, gradient in zip(live, grafted, strict=True):
            gradients[position] = gradient
    return gradients


class _Graft(torch.autograd.Function):
    """Stands in the caller's graph for a segment of the second run's."""

    @staticmethod
    def forward(ctx: Any, segment: Segment, values: list[Tensor], *handles: Tensor) -> Any:
        ctx.set_materialize_grads(False)
        ctx.segment, ctx.outer = segment, dict(zip(segment.entries, handles, strict=True))
        return tuple(value.detach() for value in values)

    @staticmethod
    def backward(ctx: Any, *tangents: Any) -> Any:
        return None, None, *_pull_back(ctx.segment, ctx.outer, tangents)
