"""The tensors of a graph that is being recorded, and how its views come from one another."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

from supple._core import Error

DEVICE_TYPES = ("cpu", "cuda")

# PyTorch's codes for the dtypes that Supple has.
DTYPE_CODES = {
    torch.uint8: 1,
    torch.int8: 2,
    torch.int16: 3,
    torch.int32: 4,
    torch.int64: 5,
    torch.float16: 6,
    torch.float32: 7,
    torch.float64: 8,
    torch.bool: 12,
    torch.bfloat16: 13,
}


@dataclass(frozen=True)
class View:
    """`op(parent, *args, **kwargs)`, or one item of that."""

    parent: Value
    op: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    item: int | None


class Value:
    """A tensor, with its type as it was when the value was made."""

    def __init__(self, name: str, example: torch.Tensor, view: View | None = None) -> None:
        if example.layout != torch.strided or example.is_quantized or example.is_nested:
            raise Error(f"only dense tensors are supported, and {name} is {example.layout}")
        if example.device.type not in DEVICE_TYPES:
            raise Error(f"programs run on the CPU or on CUDA, and {name} is on {example.device}")
        self.name = name
        self.dtype = example.dtype
        self.device = example.device
        self.sizes = tuple(example.shape)
        self.strides = example.stride()
        self.offset = example.storage_offset()
        self.storage = storage_of(example)
        self.view = view
        self.root: Value = view.parent.root if view else self

    @property
    def is_foreign(self) -> bool:
        """Whether its dtype is one that Supple carries as bytes, and only PyTorch computes on."""
        return self.dtype not in DTYPE_CODES


def storage_of(tensor: torch.Tensor) -> int:
    """The same for all tensors that share memory, while one of them lives."""
    return int(tensor.untyped_storage()._cdata)


def as_bytes(tensor: torch.Tensor) -> torch.Tensor:
    """A tensor as the compiler takes it: with a foreign dtype as one more axis, of bytes."""
    tensor = tensor.resolve_conj().resolve_neg()
    if tensor.dtype in DTYPE_CODES:
        return tensor
    return tensor.contiguous().reshape(-1).view(torch.uint8).view(*tensor.shape, tensor.itemsize)


def from_bytes(tensor: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    if dtype in DTYPE_CODES:
        return tensor
    if tensor.numel() == 0:
        return torch.empty(tensor.shape[:-1], dtype=dtype, device=tensor.device)
    return tensor.contiguous().view(dtype).squeeze(-1)


def map_items(function: Callable[[Any], Any], nested: Any) -> Any:
    """Apply `function` to all that is not a list, a tuple or a dict, in an op's arguments."""
    if isinstance(nested, list | tuple):
        return [map_items(function, item) for item in nested]
    if isinstance(nested, dict):
        return {key: map_items(function, item) for key, item in nested.items()}
    return function(nested)


def items_of(nested: Any) -> Iterator[Any]:
    if isinstance(nested, list | tuple | dict):
        for item in nested.values() if isinstance(nested, dict) else nested:
            yield from items_of(item)
    else:
        yield nested
