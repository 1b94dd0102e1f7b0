"""Linear layers whose weights are torchao's int8 and int4 tensors, in ops that can be traced.

Such a tensor keeps its codes, scales and settings as attributes. Each format here computes from
those what torchao does, and takes no weight with an attribute that it does not know.
"""

import functools
import math
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

from supple._torch.quantized_ops import integer_linear, range_with_zero, weight_only_linear

_FLOATS = (torch.float32, torch.bfloat16, torch.float16)
_EPSILON = torch.finfo(torch.float32).eps


class _Format(NamedTuple):
    attributes: str  # Any other must be None.
    is_known: Callable[[Any, Tensor], bool]  # Takes the weight and the input.
    product: Callable[[Tensor, Any], Tensor]  # Takes the input and the weight's attributes.


def is_weight(item: Any) -> bool:
    return type(item).__name__ in _FORMATS and type(item).__module__.startswith("torchao.")


def takes(x: Any, weight: Any, bias: Any) -> bool:
    """Whether `linear` covers this call."""
    row = _FORMATS[type(weight).__name__]
    given = {name for name, value in vars(weight).items() if value is not None}
    return (
        # PyTorch and the libraries on top of it leave private notes on parameters.
        {name for name in given if not name.startswith("_")} <= set(row.attributes.split())
        and isinstance(x, Tensor)
        and not (is_weight(x) or is_weight(bias) or torch.is_autocast_enabled("cpu"))
        and (x.is_cpu and weight.is_cpu and x.dtype in _FLOATS and x.dim() > 0)
        and (weight.dim() == 2 and bool(x.shape[-1] == weight.shape[1]))
        and (bias is None or (bias.dtype == x.dtype and bias.shape == weight.shape[:1]))
        and row.is_known(weight, x)
    )


def linear(x: Tensor, kind: str, attributes: Mapping[str, Any], bias: Tensor | None) -> Tensor:
    """`kind` is the name of the weight's class."""
    factors = attributes.get("act_pre_scale")
    y = _FORMATS[kind].product(x if factors is None else x * factors, SimpleNamespace(**attributes))
    return (y if bias is None else y + bias).to(x.dtype)


def _has_blocks_in_rows(weight: Any) -> bool:
    """Whether each scale covers a run of one row, or else the whole weight."""
    rows, columns = weight.block_size
    is_whole = (rows, columns) == tuple(weight.shape)
    return is_whole or (rows == 1 and weight.shape[1] % columns == 0)


def _by_block(parameter: Tensor, weight: Any) -> Tensor:
    return parameter.reshape(-1, weight.qdata.shape[1] // weight.block_size[1])


def _decoded_product(x: Tensor, weight: Any, zeros: Tensor | None) -> Tensor:
    zeros = None if zeros is None else _by_block(zeros, weight)
    scales, block = _by_block(weight.scale, weight), weight.block_size[1]
    return weight_only_linear(x, weight.qdata, scales, zeros, block, False)  # type: ignore[no-any-return]


def _is_known_int8(weight: Any, x: Tensor) -> bool:
    if not _has_blocks_in_rows(weight) or not _is_int8(weight.zero_point):
        return False
    if (settings := weight.act_quant_kwargs) is None:
        return True
    granularity = type(settings.granularity).__name__
    return (
        vars(settings).keys() <= {"granularity", "mapping_type", "reduce_range"}
        and settings.mapping_type.name in ("SYMMETRIC", "ASYMMETRIC")
        and (granularity, vars(settings.granularity))
        in [("PerTensor", {}), ("PerRow", {"dim": -1})]
        and weight.block_size[1] == weight.shape[1]
    )


def _is_int8(zeros: Tensor | None) -> bool:
    return zeros is None or zeros.dtype == torch.int8


def _int8_product(x: Tensor, weight: Any) -> Tensor:
    """torchao heeds the weight's zero points only where a row has several."""
    if (settings := weight.act_quant_kwargs) is None:
        has_groups = weight.block_size[1] < weight.qdata.shape[1]
        return _decoded_product(x, weight, weight.zero_point if has_groups else None)
    least, most = (-64, 63) if getattr(settings, "reduce_range", False) else (-128, 127)
    low, high = range_with_zero(x, by_row=type(settings.granularity).__name__ == "PerRow")
    # A scale of rank 0 would not make a 16-bit input's product f32.
    low, high = torch.atleast_1d(low), torch.atleast_1d(high)  # type: ignore[no-untyped-call]
    if settings.mapping_type.name == "SYMMETRIC":
        scale = (torch.maximum(-low, high) / ((most - least) / 2)).clamp(min=_EPSILON).float()
        codes, zero = (x * scale.reciprocal()).round(), None
    else:
        scale = ((high - low) / float(most - least)).clamp(min=_EPSILON)
        zero, scale = (least - (low / scale).round()).clamp(least, most), scale.float()
        codes = (x * scale.reciprocal()).round() + zero
    codes = codes.clamp(least, most).to(torch.int8)
    sums: Tensor = integer_linear(codes, None, weight.qdata, None)
    if zero is not None:
        sums = sums - zero.int() * weight.qdata.sum(1, dtype=torch.int32)
    return sums.float() * scale * weight.scale.flatten()  # type: ignore[no-any-return]


def _is_known_intx(weight: Any, x: Tensor) -> bool:
    return x.dtype == weight.dtype and _has_blocks_in_rows(weight) and _is_int8(weight.zero_point)


def _is_known_int4(weight: Any, x: Tensor) -> bool:
    return (
        x.dtype == weight.dtype
        and (weight.act_pre_scale is None or weight.act_pre_scale.dtype == x.dtype)
        and (weight.block_size[0] == 1 and _has_blocks_in_rows(weight))
        and weight.qdata.shape == (weight.shape[0], weight.shape[1] // 2)
        and weight.shape[0] % 16 == 0
        and _int4_panel_rows() is not None
    )


def _int4_product(x: Tensor, weight: Any) -> Tensor:
    """A weight is `(code - 8) * scale + offset`. The offsets are floats, so they get a small
    product of their own, with the sum of each block of the input."""
    block = weight.block_size[1]
    scales, offsets = weight.scale_and_zero.float().unbind(-1)
    panel_rows = _int4_panel_rows()
    assert panel_rows is not None
    signed = _int4_by_rows(weight.qdata, panel_rows) ^ 0x88
    y: Tensor = weight_only_linear(x, signed, scales.T, None, block, True)
    sums = torch.unflatten(x.float(), -1, (offsets.shape[0], block)).sum(-1)
    return y + torch.mm(sums.reshape(math.prod(x.shape[:-1]), sums.shape[-1]), offsets).view(
        y.shape
    )


def _int4_by_rows(packed: Tensor, panel_rows: int) -> Tensor:
    """Undoes `_convert_weight_to_int4pack_for_cpu`, so that a byte has two neighbours in a row.

    There, a panel of rows is stored column by column. A byte has one row from each half of a whole
    panel, or else two neighbouring rows. Constant folding does this work once.
    """
    rows, pairs = packed.shape
    whole = rows - rows % panel_rows
    pieces = []
    for panels, height in [(packed[:whole], panel_rows), (packed[whole:], rows - whole)]:
        if panels.numel() > 0:
            even, odd = panels.reshape(-1, pairs, 2, height // 2).unbind(2)
            halves = [(even & 15) | (odd << 4), (even >> 4) | (odd & 240)]
            columns = torch.stack(halves, 2 if height == panel_rows else 3).flatten(2)
            pieces.append(columns.transpose(1, 2).reshape(-1, pairs))
    return torch.cat(pieces)


@functools.cache
def _int4_panel_rows() -> int | None:
    """It depends on PyTorch's vectors, so a sample is packed. None if the layout is another."""
    with torch._C.DisableTorchFunction(), _disable_current_modes():
        seeded = torch.Generator().manual_seed(0)
        codes = torch.randint(16, (144, 32), dtype=torch.int32, generator=seeded, device="cpu")
        packed = torch.ops.aten._convert_weight_to_int4pack_for_cpu(codes, 1)
        wanted = (codes[:, ::2] | codes[:, 1::2] << 4).to(torch.uint8)
        return next((n for n in (64, 32) if _int4_by_rows(packed, n).equal(wanted)), None)


_FORMATS = {
    "Int8Tensor": _Format(
        "qdata scale zero_point block_size act_quant_kwargs act_pre_scale reduce_range",
        _is_known_int8,
        _int8_product,
    ),
    "IntxUnpackedToInt8Tensor": _Format(
        "qdata scale zero_point block_size target_dtype",
        _is_known_intx,
        lambda x, weight: _decoded_product(x, weight, weight.zero_point),
    ),
    "Int4OpaqueTensor": _Format(
        "qdata scale_and_zero block_size act_pre_scale", _is_known_int4, _int4_product
    ),
}
