"""A call that needs gradients, compiled into one forward graph and a backward for each segment.

The forward runs first, outside autograd. Each segment (see segments.py) then becomes one node of
autograd's graph, which hands out the results that it is the last to compute.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch.autograd import forward_ad

from supple._torch import overrides, partition
from supple._torch.fx import Boxed, GraphCompiler
from supple._torch.joint import Exit, Layout, trace_joint
from supple._torch.rerun import Handle, Rerun, blank
from supple._torch.sizes import Sizes
from supple._torch.tape import Player
from supple._torch.trace import NotCapturableError
from supple._torch.tracer import tracing


def compile_training(
    run: Callable[[Sequence[Tensor]], list[Any]],
    fakes: list[Tensor],
    argument_count: int,
    sizes: Sizes,
    compiler: GraphCompiler,
) -> Callable[[list[Tensor]], Sequence[Any]]:
    """Compile `run`, which takes stand-ins for `fakes` and returns the leaves of its results.

    `fakes` are the `argument_count` leaves of the arguments, then the weights. `run` is called
    only before this returns. The result takes the real tensors, and gives those leaves.
    """
    with tracing(sizes), overrides.for_autograd(fakes), sizes.fake_mode:
        joint, layout = trace_joint(run, fakes)
        if any(isinstance(n.target, torch._ops.HigherOrderOperator) for n in joint.graph.nodes):
            raise NotCapturableError("it needs gradients, and calls an op that has effects")
        with torch._C._DisableAutocast():
            forward, backwards = _split(joint, layout, compiler)
    run_forward = compiler.compile(forward, freezes=not backwards)
    return _Call(layout, run_forward, backwards)


class _Backward:
    """That of one part. It is compiled when it is first needed."""

    def __init__(
        self,
        module: fx.GraphModule,
        numbers: list[int],
        tensors: list[int],
        compiler: GraphCompiler,
    ) -> None:
        # The positions, among the forward's outputs, of what it takes before the gradients.
        self.numbers, self.tensors = numbers, tensors
        self._module, self._compiler = module, compiler

    @functools.cached_property
    def run(self) -> Boxed:
        return self._compiler.compile_backward(self._module)


def _split(
    joint: fx.GraphModule, layout: Layout, compiler: GraphCompiler
) -> tuple[fx.GraphModule, list[_Backward]]:
    count = len(layout.computed) + len(layout.written) + layout.draw_count + len(layout.numbers)
    if not layout.parts:
        return joint, []
    forward, backward = partition.partition(joint, None, num_fwd_outputs=count)
    frozen = {slot for part in layout.parts for slot in part.saved}
    partition.unshare(forward, layout.computed, count, frozen)

    inputs = backward.graph.find_nodes(op="placeholder")
    end = len(partition.outputs_of(forward.graph))
    saved, tangents = inputs[: end - count], inputs[end - count :]
    numbers = [node for node in saved if not isinstance(node.meta["val"], Tensor)]
    positions = dict(zip(saved[len(numbers) :] + numbers, range(count, end), strict=True))
    gradients = partition.outputs_of(backward.graph)
    backwards = []
    for part in layout.parts:
        own, tangents = tangents[: len(part.exits)], tangents[len(part.exits) :]
        outputs, gradients = gradients[: len(part.entries)], gradients[len(part.entries) :]
        module, taken = partition.extract(backward, outputs, numbers + own)
        given = [positions[node] for node in taken if node not in own]
        backwards.append(_Backward(module, given[: len(numbers)], given[len(numbers) :], compiler))
    return forward, backwards


class _Call:
    def __init__(self, layout: Layout, forward: Boxed, backwards: list[_Backward]) -> None:
        self._layout = layout
        self._forward = forward
        self._backwards = backwards
        self._formulas = [number.node._expr for number in layout.numbers]
        exits = {exit_.slot for part in layout.parts for exit_ in part.exits}
        self._other_bases = layout.views.keys() - exits

    def __call__(self, inputs: list[Tensor]) -> Sequence[Any]:
        layout = self._layout
        if _is_transformed() or (layout.written and _may_overlap(inputs, layout.written)):
            return layout.results(layout.tape.play(inputs))
        with torch.no_grad():
            outputs = self._forward(list(inputs))
        first_written = len(layout.computed)
        first_draw = first_written + len(layout.written)
        first_number = first_draw + layout.draw_count
        values = dict(enumerate(inputs)) | dict(zip(layout.computed, outputs, strict=False))
        numbers = dict(zip(self._formulas, outputs[first_number:], strict=False))
        player = Player(dict(values), numbers)
        with torch.enable_grad():
            draws = outputs[first_draw:first_number]
            rerun = Rerun(layout, inputs, draws) if layout.parts else None
            if layout.written:
                with torch.no_grad():
                    targets = [inputs[slot] for slot in layout.written]
                    torch._foreach_copy_(targets, outputs[first_written:first_draw])
            for base in self._other_bases:
                self._make_views(player, base)
            for position in range(len(layout.parts)):
                self._attach(position, player, values, outputs, rerun)
        return layout.results(player)

    def _attach(
        self, position: int, player: Player, values: dict[int, Tensor], outputs: Any, rerun: Any
    ) -> None:
        """Make the part's node, and give the player its exits. `values` are outside autograd."""
        part, backward = self._layout.parts[position], self._backwards[position]
        entries = [player.tensors[slot] for slot in part.entries]
        inputs = range(len(self._layout.tape.input_sizes))
        handles = {
            slot: entry if slot < 0 else Handle.apply(entry)
            for slot, entry in zip(part.entries, entries, strict=True)
            if slot not in inputs
        }
        exits = [
            blank(list(map(player, exit_.sizes)), exit_.dtype, exit_.device)
            if exit_.slot < 0
            else values[exit_.slot].detach()
            for exit_ in part.exits
        ]
        # What eager would save is saved too, so that a write to it is an error, as in eager.
        saved = [outputs[i] for i in backward.tensors] + [values[slot] for slot in part.saved]
        sizes = [outputs[i] for i in backward.numbers]
        in_pytorch = functools.partial(rerun.gradients, position, handles)
        state = (part.exits, backward, sizes, in_pytorch)
        made = Compiled.apply(state, saved, exits, *entries)
        for exit_, tensor in zip(part.exits, made, strict=True):
            player.tensors[exit_.slot] = tensor
            self._make_views(player, exit_.slot)

    def _make_views(self, player: Player, base: int) -> None:
        for step in self._layout.views.get(base, ()):
            player.play(step)


def _may_overlap(inputs: list[Tensor], written: list[int]) -> bool:
    """Whether an input that is written to shares its storage's memory with another."""
    storages = enumerate(tensor.untyped_storage() for tensor in inputs)
    end = written_end = 0
    for start, size, slot in sorted((s.data_ptr(), s.nbytes(), slot) for slot, s in storages):
        is_written = slot in written
        if size and start < (end if is_written else written_end):
            return True
        end = max(end, start + size)
        written_end = max(written_end, start + size) if is_written else written_end
    return False


def _is_transformed() -> bool:
    """Whether forward-mode differentiation or a transform of `torch.func` is under way."""
    return forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active()


class Compiled(torch.autograd.Function):
    """One part. Its name shows in a result's `grad_fn`."""

    @staticmethod
    def forward(ctx: Any, state: Any, saved: list[Tensor], exits: list[Tensor], *_: Tensor) -> Any:
        ctx.set_materialize_grads(False)
        ctx.exits, ctx.compiled, ctx.sizes, ctx.in_pytorch = state
        ctx.shapes = [tensor.shape for tensor in exits]
        ctx.save_for_backward(*(t.detach() if t._is_view() else t for t in saved))
        return tuple(exits)

    @staticmethod
    def backward(ctx: Any, *tangents: Any) -> Any:
        given = [*ctx.sizes, *ctx.saved_tensors[: len(ctx.compiled.tensors)]]
        in_pytorch = ctx.in_pytorch
        if not torch._C._autograd._get_current_graph_task_keep_graph():
            ctx.in_pytorch = None
            ctx.maybe_clear_saved_tensors()
        if all(tangent is None for tangent in tangents):
            return (None,) * len(ctx.needs_input_grad)
        if torch.is_grad_enabled() or _is_transformed() or not all(map(_is_plain, tangents)):
            if in_pytorch is None:
                raise RuntimeError("Trying to backward through the graph a second time")
            return None, None, None, *in_pytorch(tangents)
        given += map(_laid_out, tangents, ctx.exits, ctx.shapes)
        return None, None, None, *ctx.compiled.run(given)


def _is_plain(tangent: Tensor | None) -> bool:
    return tangent is None or (
        type(tangent) in (Tensor, torch.nn.Parameter)
        and tangent.layout == torch.strided
        and torch._C._has_storage(tangent)
    )


def _laid_out(tangent: Tensor | None, exit_: Exit, shape: torch.Size) -> Tensor:
    """As it was in the trace. Only an op with several results can lack the gradient of one."""
    if tangent is not None and tangent.permute(exit_.order).is_contiguous():
        return tangent
    copy = torch.empty_permuted(shape, exit_.order, dtype=exit_.dtype, device=exit_.device)
    return copy.zero_() if tangent is None else copy.copy_(tangent)
