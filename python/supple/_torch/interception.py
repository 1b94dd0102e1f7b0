"""Calls of PyTorch's functions that a trace must see whole, before they are broken into ops."""

import sys
from collections.abc import Callable
from types import FrameType, FunctionType
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from supple import _frames
from supple._torch import packed_sequences, recurrent_layers
from supple._torch.layouts import Layouts, Need
from supple._torch.trace import NotCapturableError
from supple._watch.watcher import call_watched

_CONVERSIONS = {"bfloat16", "cpu", "cuda", "double", "float", "half", "to"}
_RESHAPES = {"flatten", "reshape", "reshape_as", "view", "view_as"}
_READS = {
    "dim_order": Need.SAME_STRIDES,
    "is_contiguous": Need.NO_GAPS,
    "storage_offset": Need.SAME_STRIDES,
    "stride": Need.SAME_STRIDES,
}
# A fake's answers to these say nothing of a real tensor.
_ADDRESSES = {"_base", "_is_view", "data_ptr", "is_set_to", "storage", "untyped_storage"}
_PASSES_CALLS_ON = ("torch._tensor", "supple._watch", "supple._torch.weight_mode")


class Interception(TorchFunctionMode):
    """While any such mode is on, `nn.MultiheadAttention` and its users avoid their fused ops."""

    def __init__(self, layouts: Layouts) -> None:
        super().__init__()
        self._layouts = layouts

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        name = _name_of(func)
        if name in recurrent_layers.FUNCTIONS and func is getattr(torch, name):
            return recurrent_layers.FUNCTIONS[name](*args, **kwargs)
        if name == "__getitem__" and _caller().f_globals is vars(torch.nn.modules.rnn):
            rows = packed_sequences.known_rows(args[0])
            if rows is not None and args[1] == 0:
                return rows
        if name == "_nested_tensor_from_mask_left_aligned":
            return False
        x = args[0] if args else kwargs.get("input")
        if not isinstance(x, Tensor) or x.layout != torch.strided:
            return _call(func, args, kwargs)
        if name in ("__getitem__", "__setitem__"):
            return func(*_with_axes_for_flags(x, args[1]), *args[2:])
        if (name in _READS or name in _ADDRESSES) and _frames.is_users(_caller()):
            if name in _ADDRESSES:
                raise NotCapturableError(f"it looks at a tensor's memory, through {name}")
            self._layouts.note_read(x, _READS[name], of_offset=name == "storage_offset")
        result = _call(func, args, kwargs)
        if isinstance(result, Tensor) and result.dtype == x.dtype:
            self._note_choice(name, x, result, kwargs)
        return result

    def _note_choice(self, name: str, x: Tensor, result: Tensor, kwargs: dict[str, Any]) -> None:
        if name in ("contiguous", "ravel"):
            self._layouts.note_contiguous(x, result, kwargs.get("memory_format"))
        elif name in _RESHAPES:
            self._layouts.note_reshape(x, result)
        elif name in _CONVERSIONS and "memory_format" in kwargs and not kwargs.get("copy"):
            self._layouts.note_conversion(x, result)


def _call(func: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """One that is written in Python reads names that a user may patch."""
    is_python = isinstance(func, FunctionType)
    return call_watched(func, *args, **kwargs) if is_python else func(*args, **kwargs)


def _name_of(func: Callable[..., Any]) -> str:
    """The same for a function, a method, a property and an op."""
    name: str = getattr(func, "__name__", "")
    return func.__self__.__name__ if name == "__get__" else name.partition(".")[0]  # type: ignore[attr-defined]


def _caller() -> FrameType:
    """Of the function that this mode, and any above it, is handling."""
    frame = sys._getframe(1)
    while frame.f_back and (
        "torch_function" in frame.f_code.co_name
        or str(frame.f_globals.get("__name__")).startswith(_PASSES_CALLS_ON)
    ):
        frame = frame.f_back
    return frame


def _with_axes_for_flags(x: Tensor, index: Any) -> tuple[Tensor, Any]:
    """PyTorch reads a mask of rank 0 in Python. One of length 1 on a new axis does as well."""

    def is_mask(item: Any) -> bool:
        return isinstance(item, Tensor) and item.dtype in (torch.bool, torch.uint8)

    def axes_taken(item: Any) -> int:
        if item is None or item is Ellipsis or isinstance(item, bool):
            return 0
        return int(item.dim()) if is_mask(item) else 1

    items = list(index) if isinstance(index, tuple) else [index]
    flags = [i for i, item in enumerate(items) if is_mask(item) and item.dim() == 0]
    if not flags or any(isinstance(item, list) for item in items):
        return x, index
    for position in flags:
        before, after = items[:position], items[position + 1 :]
        is_from_end = any(item is Ellipsis for item in before)
        x = x.unsqueeze(
            -1 - sum(map(axes_taken, after)) if is_from_end else sum(map(axes_taken, before))
        )
        items[position] = items[position].unsqueeze(0)
    return x, tuple(items)
