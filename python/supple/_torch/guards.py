"""Describes, for `Guard` in bindings/guard.h, the calls that a capture serves."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.autograd import forward_ad
from torch.utils._device import DeviceContext

from supple import _core
from supple._torch.structure import Kind, Node
from supple._torch.trace import Arguments, NotCapturableError, WatchedCall
from supple._torch.values import DEVICE_TYPES
from supple._watch.reads import ABSENT, Contents, Reads, is_same

_COMPARED_BY_VALUE = (slice, np.generic)


class Description:
    """The guard borrows all that this holds. Inputs are the arguments' leaves, then `weights`."""

    absent = ABSENT

    def __init__(
        self, arguments: Arguments, call: WatchedCall, weights: Sequence[torch.Tensor]
    ) -> None:
        reads, first = call.reads, len(arguments.leaves)
        reads.entry(vars(forward_ad), "_current_level")
        self.input_count = first + len(weights)
        # The arguments' trees in preorder: each node's kind, its constant, type or position, its
        # keys, and whether the steps of its `__dict__` follow.
        self.pattern = [
            step for tree in arguments.trees for step in _steps(tree, arguments.leaves, reads)
        ]
        self.parameters = call.parameters
        self.modes = modes()
        self.draws = call.draws
        if call.draws:
            self.modes.append((is_checkpointed, is_checkpointed()))
        # A weight that was found in just one entry is looked up there on each call, so that another
        # may take its place. Any other is held.
        places = {id(w): first + i for i, w in enumerate(weights) if reads.is_replaceable(w)}
        self.held = [(first + i, w) for i, w in enumerate(weights) if id(w) not in places]
        owners = list(reads.instances.values())
        self.instances = [
            (r.owner, r.cls, ABSENT if r.attributes is None else r.attributes) for r in owners
        ]
        self.contents = [_contents(read, places) for read in reads.contents.values()]
        self.fields = [(read.owner, read.descriptor, read.value) for read in reads.fields.values()]
        self.probes = [(read.ask, read.value) for read in reads.probes.values()]
        self.not_arguments = call.not_arguments
        self.absent_attributes = sorted(call.rules.absent_attributes)
        self.heeds_requires_grad = (
            torch.is_grad_enabled()
            or call.rules.heeds_requires_grad
            or call.rules.enables_gradients
        )


def is_same_value(given: Any, expected: Any) -> bool:
    """For two objects of one type that are not the same object, nor numbers or strings."""
    if isinstance(expected, np.generic):
        return bool(given.tobytes() == expected.tobytes())
    return (
        bool(given == expected)
        if isinstance(expected, _COMPARED_BY_VALUE)
        else is_same(given, expected)
    )


def modes() -> list[tuple[Any, Any]]:
    """Functions that tell PyTorch's modes, and what they say now. It refuses those that must see
    each op."""
    if forward_ad._current_level >= 0:
        raise NotCapturableError("forward-mode differentiation is on")
    if torch._C._are_functorch_transforms_active() or torch._C._get_tracing_state():
        raise NotCapturableError("it is called inside torch.func or torch.jit.trace")
    if torch._C._len_torch_dispatch_stack() or _default_device() is ABSENT:
        raise NotCapturableError("it is called inside a mode that looks at each op")
    functions: list[Any] = [torch.is_grad_enabled, torch.get_default_dtype, _default_device]
    functions += [torch._C._len_torch_dispatch_stack, torch._C._get_tracing_state]
    for device in DEVICE_TYPES:
        functions.append(functools.partial(torch.is_autocast_enabled, device))
        if torch.is_autocast_enabled(device):
            functions.append(functools.partial(torch.get_autocast_dtype, device))
    return [(function, function()) for function in functions]


def is_checkpointed() -> bool:
    """Whether this may be one of the two passes of a checkpoint, which must do just the same.

    The first is the forward of an `autograd.Function` or has hooks on what is saved, and the second
    is inside a backward.
    """
    is_differentiable = torch.is_grad_enabled() or torch._C._is_fwd_grad_enabled()
    return (
        not (is_differentiable or torch.is_inference_mode_enabled())
        or torch._C._autograd._top_saved_tensors_default_hooks(False) is not None
        or torch._C._current_graph_task_id() != -1
    )


def _default_device() -> Any:
    """None if none is set, and `ABSENT` under any other mode of PyTorch's functions."""
    stack = torch.overrides._get_current_function_mode_stack()  # type: ignore[no-untyped-call]
    if any(type(mode) is not DeviceContext for mode in stack):
        return ABSENT
    return tuple(str(mode.device) for mode in stack) or None


def _steps(
    node: Node, leaves: Sequence[Any], reads: Reads
) -> list[tuple[int, Any, tuple[Any, ...], bool]]:
    value = type(leaves[node.value]) if node.kind is Kind.LEAF else node.value
    if node.kind is Kind.PASSED and id(value) not in reads.contents:
        value = list  # It was never read, so any will do.
    inner = [*node.children, *filter(None, [node.attributes])]
    steps = [(int(node.kind), value, node.keys, node.attributes is not None)]
    return steps + [step for child in inner for step in _steps(child, leaves, reads)]


def _contents(read: Contents, places: dict[int, int]) -> tuple[Any, ...]:
    """The container, its size or -1, whether the entries are all of it, whether its version can be
    trusted, and each entry's key, value, and input or -1."""
    entries = [(key, value, places.get(id(value), -1)) for key, value in read.entries.items()]
    has_version = isinstance(read.container, dict) and _versions_follow_attributes()
    return read.container, read.size, read.is_whole, has_version, entries


@functools.cache
def _versions_follow_attributes() -> bool:
    """Some releases of Python 3.13 set an attribute without telling its dict's watcher."""

    class Sample:
        value = 0

    sample, versions = Sample(), set()
    count = 100  # Enough for the interpreter to specialise the store.
    for value in range(count):
        sample.value = value
        versions.add(_core.dict_version(vars(sample)))
    return len(versions) == count
