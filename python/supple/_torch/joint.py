"""One trace of a training call: its forward, and the backward of each segment, as one graph."""

import collections
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor, fx
from torch._dispatch.python import enable_python_dispatcher
from torch._dynamo.utils import _disable_saved_tensors_hooks_during_tracing
from torch._functorch._aot_autograd.functional_utils import from_fun, to_fun
from torch._subclasses.functional_tensor import FunctionalTensorMode
from torch.autograd.function import BackwardCFunction
from torch.fx.experimental.proxy_tensor import make_fx

from supple._torch import formulas, recurrence
from supple._torch.decompositions import decompositions
from supple._torch.segments import Edge, Segment, cut, edge_of
from supple._torch.tape import Slot, Step, Tape
from supple._torch.taping import Taping, storage_of
from supple._torch.trace import NotCapturableError
from supple._torch.values import items_of


@dataclass(frozen=True)
class Exit:
    """A tensor that leaves a segment. Its slot is negative if only other segments read it."""

    slot: int
    sizes: tuple[Any, ...]
    dtype: torch.dtype
    device: torch.device
    order: list[int]  # Of its gradient's axes in memory, outermost first.

    @functools.cached_property
    def is_in_order(self) -> bool:
        return self.order == sorted(self.order)


@dataclass(frozen=True)
class Part:
    """A segment, in terms of slots."""

    exits: list[Exit]
    entries: list[int]
    inner_entries: list[int]  # Those that are not inputs.
    saved: list[int]  # The inputs and results that eager's backward of it reads.


@dataclass
class Layout:
    """What a call's tensors are to one another.

    The forward's outputs are `computed`, the new values of `written`, the draws, and `numbers`.
    """

    tape: Tape
    leaves: list[Any] = field(default_factory=list)  # The results, with slots for tensors.
    computed: list[int] = field(default_factory=list)
    written: list[int] = field(default_factory=list)
    unread: list[int] = field(default_factory=list)  # Those of `written` that no result needs.
    draw_count: int = 0
    numbers: list[Any] = field(default_factory=list)
    # Results that share memory are made from one tensor by these steps, listed under its slot.
    views: dict[int, list[Step]] = field(default_factory=dict)
    bases: dict[int, int] = field(default_factory=dict)  # The slot of that tensor, for each view.
    tracked: list[int] = field(default_factory=list)  # Inputs and results that need gradients.
    parts: list[Part] = field(default_factory=list)

    def cut(self, tensors: Any) -> tuple[list[Segment], dict[Edge, int]]:
        """The segments of a run, whose tensors are given by slot, and the slot of each edge."""
        edges = {slot: edge_of(tensors[slot]) for slot in self.tracked}
        results = {slot: edges[slot] for slot in self.computed if slot in edges}
        given = {
            edge: results.get(self.bases.get(slot, slot))
            for slot, edge in edges.items()
            if slot not in results
        }
        return cut(list(results.values()), given), {edge: slot for slot, edge in edges.items()}


def trace_joint(
    run: Callable[[Sequence[Tensor]], list[Any]], fakes: list[Tensor]
) -> tuple[fx.GraphModule, Layout]:
    """The graph takes the inputs and a gradient for each exit of each part.

    It gives the forward's outputs, and a gradient for each entry of each part.
    """
    traced: list[Layout] = []
    is_symbolic = any(isinstance(size, torch.SymInt) for fake in fakes for size in fake.shape)

    def joint(*primals: Tensor) -> Any:
        inputs = [to_fun(primal) for primal in primals]
        taping = Taping(inputs)
        with taping:
            leaves = run(inputs)
        taping.refuse_unseen_changes()
        layout = _lay_out(taping, primals, leaves)
        traced.append(layout)
        tensors = [taping.tensors[slot] for slot in layout.computed + layout.written]
        outputs = [*map(from_fun, tensors), *taping.draws]
        try:
            # Autocast has put its casts in the forward, and the backward follows those.
            with torch._C._DisableAutocast():
                tangents, gradients = _differentiate(layout, taping)
        except RuntimeError as error:
            # Eager would raise only if the backward were run. Fixed sizes get their turn first.
            if is_symbolic or isinstance(error, NotCapturableError):
                raise
            raise NotCapturableError(f"its backward cannot be traced ({error})") from error
        layout.numbers = _numbers_in(layout)
        return [*map(from_fun, tangents), *outputs, *layout.numbers, *map(from_fun, gradients)]

    functionalize = torch._C.DispatchKeySet(torch._C.DispatchKey.Functionalize)
    with (
        torch.autograd.set_multithreading_enabled(False),
        torch.autograd.set_detect_anomaly(False),
        _disable_saved_tensors_hooks_during_tracing(),
        enable_python_dispatcher(),
        torch._C._ExcludeDispatchKeyGuard(functionalize),
        FunctionalTensorMode(_allow_token_discovery=True),
    ):
        module = make_fx(joint, decompositions())(*fakes)
    _unwrap_effects(module.graph)
    _take_tangents(module, sum(len(part.exits) for part in traced[0].parts))
    return module, traced[0]


def _lay_out(taping: Taping, primals: Sequence[Tensor], leaves: list[Any]) -> Layout:
    layout = Layout(taping.tape, [taping.slot_of(leaf) for leaf in leaves])
    if any(isinstance(leaf, Tensor) for leaf in layout.leaves):
        raise NotCapturableError("it returns a tensor from a hidden place")
    layout.draw_count = len(taping.draws)
    for slot, primal in enumerate(primals):
        if from_fun(taping.tensors[slot]) is not primal:
            layout.written.append(slot)
            if slot not in taping.read and not primal.requires_grad:
                layout.unread.append(slot)

    sharers: dict[int, list[int]] = collections.defaultdict(list)
    results = (leaf.index for leaf in layout.leaves if isinstance(leaf, Slot))
    for slot in dict.fromkeys((*range(len(primals)), *results)):
        sharers[storage_of(taping.tensors[slot])].append(slot)
    for storage, slots in sharers.items():
        if len(slots) > 1 and storage in taping.reshaped:
            raise NotCapturableError("it changes in place the shape of a result that has aliases")
        base = slots[0] if len(slots) == 1 else _add_views(layout, taping, slots)
        if base >= len(primals):
            layout.computed.append(base)
    for slot in (*range(len(primals)), *layout.computed, *layout.bases):
        tensor = taping.tensors[slot]
        if slot in layout.computed and tensor.requires_grad and not tensor.grad_fn:
            raise NotCapturableError("it makes a tensor of its own that needs gradients")
        if tensor.requires_grad and (slot < len(primals) or tensor.grad_fn):
            layout.tracked.append(slot)
    return layout


def _add_views(layout: Layout, taping: Taping, slots: list[int]) -> int:
    """Note how each of the slots is made from one tensor, and return that tensor's slot."""
    lines = [taping.line_of_views(slot) for slot in slots]
    base = max(set(lines[0]).intersection(*lines), default=None)
    if base is None or not all(_follows(taping.tensors[s], taping.tensors[base]) for s in slots):
        raise NotCapturableError("its results share memory in a way that leaves no trace")
    made = sorted({slot for line in lines for slot in line if slot > base})
    _refuse_foreign([node for slot in made if (node := taping.tensors[slot].grad_fn)])
    steps = {id(taping.makers[slot]): taping.makers[slot] for slot in made}.values()
    # A view follows its base, even if that came to need gradients after the view was taken.
    layout.views[base] = [
        replace(step, args=[Slot(step.args[0].index, True), *step.args[1:]]) for step in steps
    ]
    layout.bases.update((slot, base) for slot in slots if slot != base)
    return base


def _follows(view: Tensor, base: Tensor) -> bool:
    """Whether the view's gradients, if it needs any, go to the base."""
    roots = [tensor if tensor._base is None else tensor._base for tensor in (view, base)]
    return not view.requires_grad or (base.requires_grad and roots[0] is roots[1])


def _differentiate(layout: Layout, taping: Taping) -> tuple[list[Tensor], list[Tensor]]:
    """Add the parts to the layout. Return blanks for their exits' gradients, and their entries'."""
    segments, slots = layout.cut(taping.tensors)
    examples = {edge: taping.tensors[slot] for edge, slot in slots.items()}
    inputs = range(len(layout.tape.input_sizes))
    kept = (*inputs, *layout.computed)
    owners = {storage_of(taping.tensors[slot]): slot for slot in kept if slot not in layout.written}
    tangents: list[Tensor] = []
    gradients: list[Tensor] = []
    for segment in reversed(segments):
        nodes = segment.nodes()
        _refuse_foreign(nodes)
        exits = [_exit(edge, slots[edge], examples[edge]) for edge in segment.exits]
        blanks = [
            torch.empty_permuted(e.sizes, e.order, dtype=e.dtype, device=e.device) for e in exits
        ]
        found = segment.pull_back(blanks)
        if any(gradient is None or gradient.layout != torch.strided for gradient in found):
            raise NotCapturableError("one of its gradients is sparse, or is left undefined")
        for edge, gradient in zip(segment.entries, found, strict=True):
            examples[edge] = gradient
            slots.setdefault(edge, -1 - len(slots))
        saved = {owners[storage] for storage in _saved_by(nodes) if storage in owners}
        entries = [slots[edge] for edge in segment.entries]
        inner = [slot for slot in entries if slot not in inputs]
        layout.parts.insert(0, Part(exits, entries, inner, sorted(saved)))
        tangents[:0], gradients[:0] = blanks, found
    return tangents, gradients


def _refuse_foreign(nodes: list[Any]) -> None:
    for node in nodes:
        if isinstance(node, BackwardCFunction) and not recurrence.is_backward(node):
            raise NotCapturableError(f"its backward runs Python, in {type(node).__name__}")
        if not node.next_functions:
            raise NotCapturableError("it makes a tensor of its own that needs gradients")


def _exit(edge: Edge, slot: int, example: Tensor) -> Exit:
    """The example is the gradient that a later segment gives it, or else the tensor itself."""
    hints = [s.node.hint if isinstance(s, torch.SymInt) else s for s in example.stride()]
    order = list(range(example.dim()))
    if all(hints):
        order.sort(key=lambda axis: -hints[axis])
    # The forward must know the sizes, so they cannot be a gradient's.
    sizes = tuple(edge[0]._input_metadata[edge[1]].shape)
    return Exit(slot, sizes, example.dtype, example.device, order)


def _saved_by(nodes: list[Any]) -> set[int]:
    """The storages of the tensors that the nodes hold for the backward."""
    held = [getattr(node, name) for node in nodes for name in _saved_names(node.__class__)]
    tensors = (saved.data for saved in items_of(held))
    return {storage_of(tensor) for tensor in tensors if tensor is not None}


@functools.cache
def _saved_names(kind: Any) -> list[str]:
    return [name for name in dir(kind) if name.startswith("_raw_saved_")]


def _numbers_in(layout: Layout) -> list[Any]:
    """The sizes that it takes to put the results and their autograd graph together."""
    steps = [[step.args, step.kwargs] for steps in layout.views.values() for step in steps]
    sizes = [exit_.sizes for part in layout.parts for exit_ in part.exits if exit_.slot < 0]
    items = items_of([layout.leaves, steps, sizes])
    return list({n.node._expr: n for n in items if isinstance(n, formulas.SYMBOLIC)}.values())


def _unwrap_effects(graph: fx.Graph) -> None:
    """Call plainly the ops that give nothing, such as checks, which functionalization wraps."""
    for node in reversed(graph.nodes):
        if not isinstance(node.target, torch._ops.HigherOrderOperator):
            continue
        op: Any = node.args[1] if node.target.__name__ == "with_effects" else None
        if op is None or op._schema.returns:
            raise NotCapturableError("it needs gradients, and calls an op that has effects")
        for token in list(node.users):
            graph.erase_node(token)
        node.target, node.args = op, node.args[2:]
        node.meta["val"] = None


def _take_tangents(module: fx.GraphModule, count: int) -> None:
    """Make the graph's first outputs its last inputs, named as PyTorch's partitioner expects."""
    graph = module.graph
    output = graph.output_node()
    outputs: list[Any] = list(items_of(output.args[0]))
    first_op = next(node for node in graph.nodes if node.op != "placeholder")
    output.args = (outputs[count:],)
    for position, blank in enumerate(outputs[:count]):
        with graph.inserting_before(first_op):
            tangent = graph.placeholder(f"tangents_{position}")
        tangent.meta["val"] = blank.meta["val"]
        blank.replace_all_uses_with(tangent)
    graph.set_codegen(fx.graph.CodeGen())
    module.recompile()
