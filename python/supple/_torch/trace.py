"""One call of a function on fake tensors: what it took, what it returned and what it changed."""

import inspect
import random
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from supple._core import Error
from supple._torch import structure
from supple._torch.state import State
from supple._torch.structure import Kind, Node, Reader


class NotCapturableError(Error):
    def __init__(self, reason: str) -> None:
        super().__init__(
            f"the function cannot be captured as one graph: {reason}. "
            'torch.compile(..., backend="supple") runs such code, and compiles the parts between'
        )


class StateChangedError(Exception):
    """The function changed what it reads. Once is harmless, as when it sets itself up."""


class Arguments:
    """A call's arguments, taken apart. The numbers at `varying` paths count as leaves."""

    def __init__(
        self,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        names: Sequence[str],
        varying: frozenset[str] = frozenset(),
    ) -> None:
        self.numbers: dict[str, Any] = {}

        def is_leaf(item: Any, path: str) -> bool:
            is_number = type(item) is float or (type(item) is int and abs(item) < 2**62)
            if is_number:
                self.numbers[path] = item
            return is_number and path in varying

        reader = Reader(is_leaf)
        reader.containers.append(args)
        paths = [names[i] if i < len(names) else f"input{i}" for i in range(len(args))]
        children = [reader.read(arg, path) for arg, path in zip(args, paths, strict=True)]
        self.trees = (Node(Kind.SEQUENCE, tuple, tuple(paths), children), reader.read(kwargs, ""))
        self.leaves, self.paths = reader.leaves, reader.paths
        self.modules = [part for tree in self.trees for part in _constants_in(tree)]


def argument_names(function: Callable[..., Any]) -> list[str]:
    """The names of the parameters that may be given by position."""
    try:
        target = function.forward if isinstance(function, torch.nn.Module) else function
        parameters = inspect.signature(target).parameters.values()
    except (TypeError, ValueError):
        return []
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


def _constants_in(node: Node) -> list[Any]:
    """The modules and functions among the arguments, whose state matters too."""
    if node.kind is Kind.CONSTANT:
        return [node.value] if callable(node.value) else []
    return [part for child in node.children for part in _constants_in(child)]


class Results:
    """What a call returned, and what it left in its arguments' containers."""

    def __init__(self, returned: Node, refills: dict[int, Node]) -> None:
        self.returned = returned
        self.refills = refills

    def __call__(self, leaves: Sequence[Any], containers: Sequence[Any]) -> Any:
        for position, contents in self.refills.items():
            structure.refill(containers[position], structure.build(contents, leaves, containers))
        return structure.build(self.returned, leaves, containers)


def call_with(
    function: Callable[..., Any],
    arguments: Arguments,
    leaves: Sequence[Any],
    state: State,
    weights: Mapping[int, torch.Tensor],
) -> tuple[Results, list[Any]]:
    """Call the function with other leaves and weights. Return its results, and their leaves."""
    args, kwargs = (structure.build(tree, leaves) for tree in arguments.trees)
    given = Reader()
    given.read(args, "")
    given.read(kwargs, "")
    before = [structure.snapshot(container) for container in given.containers]
    generators = _generator_states()
    try:
        with state.swapped(weights) as changed:
            returned = function(*args, **kwargs)
    except BaseException:
        state.restore()
        raise
    if changed:
        if State(*state.roots).holds_traced_values:
            state.restore()
            raise NotCapturableError(f"it stores a tensor or a size in {changed[0]}")
        raise StateChangedError(changed[0])
    if generators != _generator_states():
        raise NotCapturableError("it draws random numbers from outside PyTorch")

    reader = Reader(known=given.containers)
    tree = reader.read(returned, "the result")
    refills = {
        position: reader.read_parts(container, "an argument")
        for position, container in enumerate(given.containers)
        if structure.has_changed(container, before[position])
    }
    return Results(tree, refills), reader.leaves


def _generator_states() -> Any:
    _, key, position, *_ = np.random.get_state()
    return random.getstate(), bytes(key), position  # type: ignore[arg-type]
