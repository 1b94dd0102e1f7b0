"""Calls in which an argument that is written to shares memory with another.

Such arguments are passed as one vector, the memory that they span, and made from it again inside
the traced function. The trace then sees that they are views of one tensor.
"""

from collections.abc import Callable
from typing import Any

import torch

from supple._core import Error
from supple._torch.trace import Arguments
from supple._watch.watcher import watched


def _span(tensor: torch.Tensor) -> tuple[int, int]:
    start = int(tensor.storage_offset())
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    return start, start + 1 + sum((size - 1) * stride for size, stride in steps)


def merge(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    """The arguments for `on_merged`."""
    arguments = Arguments(args, kwargs, (), merges=False)
    leaves = list(arguments.leaves)
    sharers: dict[int, list[int]] = {}
    for position, leaf in enumerate(leaves):
        if leaf.numel() > 0:
            sharers.setdefault(leaf.untyped_storage().data_ptr(), []).append(position)
    vectors: list[torch.Tensor] = []
    views = []
    for group in (group for group in sharers.values() if len(group) > 1):
        tensors = [leaves[position] for position in group]
        if len({tensor.dtype for tensor in tensors}) > 1:
            raise Error("arguments of different dtypes share memory, and one is written to")
        starts, ends = zip(*map(_span, tensors), strict=True)
        for position, tensor, start in zip(group, tensors, starts, strict=True):
            geometry = (tuple(tensor.shape), tensor.stride(), start - min(starts))
            views.append((position, len(vectors), geometry))
            leaves[position] = torch.empty(0)
        vectors.append(tensors[0].as_strided([max(ends) - min(starts)], [1], min(starts)))
    if not vectors:
        raise Error("a tensor that is written to shares memory with a weight")
    return (vectors, views, *arguments.build(leaves))


def on_merged(function: Callable[..., Any]) -> Callable[..., Any]:
    @watched
    def call(vectors: list[torch.Tensor], views: Any, args: Any, kwargs: Any) -> Any:
        arguments = Arguments(args, kwargs, (), merges=False)
        leaves = list(arguments.leaves)
        for position, vector, (sizes, strides, offset) in views:
            leaves[position] = vectors[vector][offset:].as_strided(sizes, strides)
        args, kwargs = arguments.build(leaves)
        return function(*args, **kwargs)

    return call
