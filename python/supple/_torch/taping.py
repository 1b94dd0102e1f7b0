"""Writing the tape of a training call, and refusing what its graphs would not repeat."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._functorch._aot_autograd.functional_utils import from_fun
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.utils import checkpoint
from torch.utils._python_dispatch import TorchDispatchMode

from supple._torch import tape
from supple._torch.tape import Slot, Step, Tape
from supple._torch.trace import NotCapturableError
from supple._torch.values import items_of, map_items

aten = torch.ops.aten


def storage_of(tensor: Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


def _packer() -> Any:
    """The innermost of the hooks that take what autograd saves."""
    hooks = torch._C._autograd._top_saved_tensors_default_hooks(True)
    return hooks and hooks[0]


class Taping(TorchDispatchMode):
    """It lies between autograd and functionalization."""

    supports_higher_order_operators = True

    def __init__(self, inputs: Sequence[Tensor]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.tape = Tape([tuple(tensor.shape) for tensor in inputs], [])
        self.tensors: list[Tensor] = []  # By slot.
        self.makers: dict[int, Step] = {}  # By slot.
        self.draws: list[Any] = []
        self.read: set[int] = set()  # The slots whose values reach another tensor.
        self.reshaped: set[int] = set()  # The storages of tensors whose shapes were changed.
        self._slots: dict[int, tuple[int, int]] = {}  # By id: the index, and the storage.
        self._task = torch._C._current_graph_task_id()
        self._outer_packer = _packer()
        self._regions: dict[Any, int] = {}
        self._histories = [(tensor.requires_grad, tensor.grad_fn) for tensor in inputs]
        for tensor in inputs:
            self._add(tensor)

    def refuse_unseen_changes(self) -> None:
        """Call it when the function has returned."""
        for tensor, history in zip(self.tensors, self._histories, strict=False):
            if (self.slot_of(tensor).requires_grad, tensor.grad_fn) != history:
                raise NotCapturableError("it changes an input in a way that autograd must see")
            if storage_of(tensor) in self.reshaped:
                raise NotCapturableError("it changes the shape of an input in place")
        if any(tensor._backward_hooks or tensor.retains_grad for tensor in self.tensors):
            raise NotCapturableError("it hooks or retains the gradient of a tensor")

    def line_of_views(self, slot: int) -> list[int]:
        """The slot, the one that it is a view of, and so on."""
        step = self.makers.get(slot)
        if step is None or not step.op.is_view or not isinstance(step.args[0], Slot):
            return [slot]
        return [slot, *self.line_of_views(step.args[0].index)]

    def slot_of(self, item: Any) -> Any:
        """Anything else stands for itself, a real tensor included."""
        if not isinstance(item, FunctionalTensor):
            if isinstance(item, Tensor) and item.requires_grad:
                raise NotCapturableError(
                    "it reads a tensor that needs gradients from a hidden place"
                )
            return item
        if item.is_conj() or item.is_neg():
            # PyTorch resolves such a tensor between autograd and the tape.
            raise NotCapturableError("it needs gradients, and conjugates a tensor lazily")
        index, storage = self._slots.get(id(item), (0, None))
        if storage != storage_of(item):
            raise NotCapturableError("a tensor was made or changed in a way that leaves no trace")
        return Slot(index, item.requires_grad)

    def _add(self, item: Any) -> Any:
        if not isinstance(item, Tensor):
            return item
        if id(item) in self._slots:
            return None
        self._slots[id(item)] = (len(self.tensors), storage_of(item))
        self.tensors.append(item)
        return len(self.tensors) - 1, tuple(item.shape)

    def __torch_dispatch__(
        self, op: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if not isinstance(op, torch._ops.OpOverload):
            raise NotCapturableError(f"it needs gradients, and calls {op.name()}")
        if op.namespace in ("prim", "profiler") or op in FunctionalTensor.metadata_fns:
            return op(*args, **kwargs)
        if torch._C._current_graph_task_id() != self._task:
            raise NotCapturableError("it runs a backward pass of its own")
        slots = map_items(self.slot_of, [args, kwargs])
        targets = tape.written_by(op, args, kwargs)
        if torch.Tag.inplace_view in op.tags:
            self.reshaped.update(map(storage_of, targets))
        result = self._run(op, args, kwargs)
        # Batch norm in training only updates its running statistics.
        is_update = op is aten._native_batch_norm_legit.default and args[5]
        updated = {id(t) for t in targets if is_update or t is result}
        operands = zip(items_of([args, kwargs]), items_of(slots), strict=True)
        self.read.update(s.index for t, s in operands if type(s) is Slot and id(t) not in updated)
        is_random = tape.is_random(op, args, kwargs)
        drawn = tape.drawn_by(op, args, kwargs, result) if is_random else []
        self.draws += map(from_fun, drawn)
        results = [self._add(item) for item in items_of(result)]
        # An op of our own is called from its autograd function, where gradients are always off.
        is_grad_enabled = torch.is_grad_enabled() or op.namespace == "supple"
        step = Step(op, slots[0], slots[1], results, is_grad_enabled, len(drawn))
        self.tape.steps.append(step)
        self.makers.update((made[0], step) for made in results if isinstance(made, tuple))
        return result

    def _run(self, op: Any, args: Any, kwargs: Any) -> Any:
        """Under `checkpoint`, the op's nodes are marked for the backward to compute again."""
        packer = _packer()
        if packer is self._outer_packer:
            return op(*args, **kwargs)
        if getattr(packer, "__module__", None) != checkpoint.__name__:
            raise NotCapturableError("it sets hooks on the tensors that autograd saves")
        mode: Any = get_proxy_mode()
        nodes = mode.tracer.graph.nodes
        count = len(nodes)
        result = op(*args, **kwargs)
        for node in itertools.islice(reversed(nodes), len(nodes) - count):
            if isinstance(node.meta.get("val"), Tensor | list | tuple):
                node.meta["recompute"] = checkpoint.CheckpointPolicy.PREFER_RECOMPUTE
                node.meta["ac_graph_id"] = self._regions.setdefault(packer, len(self._regions))
        return result
