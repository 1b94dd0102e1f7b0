"""A call that needs gradients, compiled into one forward graph and a backward for each segment.

The forward runs first, outside autograd. Each segment (see segments.py) then becomes one node of
autograd's graph, which hands out the results that it is the last to compute.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx
from torch.autograd import forward_ad

from supple._torch import overrides, partition
from supple._torch.fx import Boxed, Freezing, GraphCompiler, resolved
from supple._torch.joint import Exit, Layout, Part, trace_joint
from supple._torch.rerun import Rerun, blank, handle
from supple._torch.sizes import Sizes
from supple._torch.tape import Player
from supple._torch.tracer import tracing


def compile_training(
    run: Callable[[Sequence[Tensor]], list[Any]],
    fakes: list[Tensor],
    sizes: Sizes,
    compiler: GraphCompiler,
) -> Callable[[list[Tensor]], Sequence[Any]]:
    """Compile `run`, which takes stand-ins for `fakes` and returns the leaves of its results.

    `fakes` are the leaves of the arguments, then the weights. `run` is called
    only before this returns. The result takes the real tensors, and gives those leaves.
    """
    with tracing(sizes), overrides.for_autograd(fakes), sizes.fake_mode:
        joint, layout = trace_joint(sizes.layouts.watching(run, fakes), fakes)
        with torch._C._DisableAutocast(), partition.keeping_checks(joint.graph):
            joint.graph.eliminate_dead_code()
            forward, places, parts = _split(joint, layout, compiler)
    freezing = compiler.in_training if parts else Freezing.ALL
    return _Call(layout, compiler.compile(forward, freezing), places, parts)


@dataclass
class _CompiledPart:
    """Places are among a call's inputs followed by its forward's outputs."""

    part: Part
    module: fx.GraphModule  # It takes the numbers, some of the saved tensors, and the tangents.
    numbers: list[int]
    saved: list[int]
    saved_exits: dict[int, int]  # By slot: its position in `saved`.
    compiler: GraphCompiler

    def __post_init__(self) -> None:
        self.input_count = len(self.module.graph.find_nodes(op="placeholder"))

    @functools.cached_property
    def backward(self) -> Boxed:
        return self.compiler.compile_backward(self.module)


def _split(
    joint: fx.GraphModule, layout: Layout, compiler: GraphCompiler
) -> tuple[fx.GraphModule, list[int], list[_CompiledPart]]:
    """The forward, the places of the outputs that `Layout` lists, and the backwards."""
    count = len(layout.computed) + len(layout.written) + layout.draw_count + len(layout.numbers)
    owners = layout.computed + layout.written
    if not layout.parts:
        partition.unshare(joint, owners, count, ())
        return joint, partition.drop_repeats(joint), []
    forward, backward = partition.partition(joint, None, num_fwd_outputs=count)
    partition.unshare(forward, owners, count, {s for part in layout.parts for s in part.saved})
    places = partition.drop_repeats(forward)
    results = dict(zip(layout.computed, places, strict=False))

    inputs = backward.graph.find_nodes(op="placeholder")
    saved, tangents = inputs[: len(places) - count], inputs[len(places) - count :]
    numbers = [node for node in saved if not isinstance(node.meta["val"], Tensor)]
    place_of = dict(zip(saved[len(numbers) :] + numbers, places[count:], strict=True))
    gradients = partition.outputs_of(backward.graph)
    parts = []
    for part in layout.parts:
        own, tangents = tangents[: len(part.exits)], tangents[len(part.exits) :]
        outputs, gradients = gradients[: len(part.entries)], gradients[len(part.entries) :]
        module, taken = partition.extract(backward, outputs, numbers + own)
        given = [place_of[node] for node in taken if node not in own]
        # What eager would save is saved too, so that a write to it is an error, as in eager.
        given += {results.get(slot, slot) for slot in part.saved}.difference(given)
        sizes, tensors = given[: len(numbers)], given[len(numbers) :]
        exits = {e.slot: tensors.index(results[e.slot]) for e in part.exits if e.slot in part.saved}
        parts.append(_CompiledPart(part, module, sizes, tensors, exits, compiler))
    return forward, places[:count], parts


class _Call:
    def __init__(
        self, layout: Layout, forward: Boxed, places: list[int], parts: list[_CompiledPart]
    ) -> None:
        self._layout = layout
        self._forward = forward
        self._parts = parts
        remaining = iter(places)
        self._computed = {slot: next(remaining) for slot in layout.computed}
        self._written = [next(remaining) for _ in layout.written]
        self._draws = [next(remaining) for _ in range(layout.draw_count)]
        self._numbers = {number.node._expr: next(remaining) for number in layout.numbers}
        exits = {exit_.slot for part in layout.parts for exit_ in part.exits}
        self._other_views = [
            step for base, steps in layout.views.items() if base not in exits for step in steps
        ]

    def __call__(self, inputs: list[Tensor]) -> Sequence[Any]:
        layout = self._layout
        if _is_transformed() or (layout.written and _may_overlap(inputs, layout.written)):
            return list(map(layout.tape.play(inputs), layout.leaves))
        was_enabled = torch.is_grad_enabled()
        # The context managers would cost a small model several percent of its step.
        try:
            torch._C._set_grad_enabled(False)
            values = [*inputs, *self._forward(list(inputs))]
            torch._C._set_grad_enabled(True)
            rerun = Rerun(layout, inputs, [values[i] for i in self._draws]) if self._parts else None
            if layout.written:
                with torch.no_grad():
                    targets = [inputs[slot] for slot in layout.written]
                    torch._foreach_copy_(targets, [values[i] for i in self._written])
            tensors = dict(enumerate(inputs))
            for slot, place in self._computed.items():
                tensors[slot] = values[place]
            player = Player(tensors, {key: values[i] for key, i in self._numbers.items()})
            for step in self._other_views:
                player.play(step)
            for position in range(len(self._parts)):
                self._attach(position, player, values, rerun)
        finally:
            torch._C._set_grad_enabled(was_enabled)
        return list(map(player, layout.leaves))

    def _attach(self, position: int, player: Player, values: list[Any], rerun: Any) -> None:
        """Make the part's node, and give the player its exits and their views."""
        compiled, tensors = self._parts[position], player.tensors
        part = compiled.part
        handles = {slot: handle(slot, tensors[slot]) for slot in part.inner_entries}
        exits = [
            blank(list(map(player, exit_.sizes)), exit_.dtype, exit_.device)
            if exit_.slot < 0
            else tensors[exit_.slot].detach()
            for exit_ in part.exits
        ]
        for exit_, tensor in zip(part.exits, exits, strict=True):
            if exit_.slot in compiled.saved_exits:
                values[self._computed[exit_.slot]] = tensor
        in_pytorch = functools.partial(rerun.gradients, position, handles)
        state = (compiled, values, exits, in_pytorch)
        made = Compiled.apply(state, *map(tensors.__getitem__, part.entries))
        for exit_, tensor in zip(part.exits, made, strict=True):
            tensors[exit_.slot] = tensor
            for step in self._layout.views.get(exit_.slot, ()):
                player.play(step)


def _may_overlap(inputs: list[Tensor], written: list[int]) -> bool:
    """Whether an input that is written to shares its storage's memory with another."""
    starts = list(map(torch._C._data_address, inputs))  # type: ignore[attr-defined]
    sizes = map(torch.UntypedStorage.nbytes, map(Tensor.untyped_storage, inputs))
    ends = list(map(operator.add, starts, sizes))
    if all(map(operator.le, sorted(ends), sorted(starts)[1:])):
        return False
    return any(
        other != slot and max(start, starts[slot]) < min(end, ends[slot])
        for slot in written
        for other, (start, end) in enumerate(zip(starts, ends, strict=True))
    )


def _is_transformed() -> bool:
    """Whether forward-mode differentiation or a transform of `torch.func` is under way."""
    return forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active()


class Compiled(torch.autograd.Function):
    """One part. Its name shows in a result's `grad_fn`."""

    @staticmethod
    def forward(ctx: Any, state: Any, *entries: Tensor) -> Any:
        compiled, values, exits, ctx.in_pytorch = state
        ctx.set_materialize_grads(False)
        ctx.compiled = compiled
        ctx.numbers = [values[i] for i in compiled.numbers]
        ctx.shapes = [tensor.shape for tensor in exits]
        ctx.save_for_backward(*map(values.__getitem__, compiled.saved))
        return tuple(exits)

    @staticmethod
    def backward(ctx: Any, *tangents: Any) -> Any:
        compiled, in_pytorch = ctx.compiled, ctx.in_pytorch
        saved = ctx.saved_tensors
        given = [*ctx.numbers, *saved][: compiled.input_count - len(tangents)]
        if not torch._C._autograd._get_current_graph_task_keep_graph():
            ctx.in_pytorch = None
        present = [tangent for tangent in tangents if tangent is not None]
        if not present:
            return (None,) * len(ctx.needs_input_grad)
        if torch.is_grad_enabled() or _is_transformed() or not all(map(_is_plain, present)):
            if in_pytorch is None:
                raise RuntimeError("Trying to backward through the graph a second time")
            exits = {slot: saved[position] for slot, position in compiled.saved_exits.items()}
            return None, *in_pytorch(exits, tangents)
        given += map(_laid_out, tangents, compiled.part.exits, ctx.shapes)
        return None, *compiled.backward(given)


def _is_plain(tangent: Tensor) -> bool:
    """A sparse or a batched tensor has no storage."""
    return type(tangent) in (Tensor, torch.nn.Parameter) and torch._C._has_storage(tangent)


def _laid_out(tangent: Tensor | None, exit_: Exit, shape: torch.Size) -> Tensor:
    """As it was in the trace. Only an op with several results can lack the gradient of one."""
    if tangent is not None:
        plain: Tensor = resolved(tangent)
        if (plain if exit_.is_in_order else plain.permute(exit_.order)).is_contiguous():
            return plain
    copy = torch.empty_permuted(shape, exit_.order, dtype=exit_.dtype, device=exit_.device)
    return copy.zero_() if tangent is None else copy.copy_(tangent)
