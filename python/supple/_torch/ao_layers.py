"""The int8 layers of `torch.ao.quantization.quantize_dynamic`, in ops that can be traced.

Their weights are packed in an object of C++'s. Nothing changes those: a new weight is a new object,
which the guard sees. Only the bias stays a tensor that others may write to.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from supple._torch.quantized_ops import integer_linear, range_with_zero

_PACKED = "__torch__.torch.classes.quantized.LinearPackedParamsBase"
# Whether each ends in a ReLU.
_OPS = {"quantized::linear_dynamic": False, "quantized::linear_relu_dynamic": True}
_LEAST_SCALE = torch.tensor(6.1e-5, dtype=torch.float32, device="cpu").item()


class Unpacked(NamedTuple):
    codes: Tensor
    scales: Tensor
    zeros: Tensor | None


# All the captures of a layer share one copy.
_unpacked = WeakIdKeyDictionary()


def is_packed_weight(function: Any, argument: Any) -> bool:
    """Whether the function is such a layer's op, and the argument its weight."""
    return (
        type(argument) is torch.ScriptObject
        and type(function) is torch._ops.OpOverloadPacket
        and function._qualified_op_name in _OPS
        and argument._type().qualified_name() == _PACKED
    )


def unpack(packed: Any) -> tuple[Unpacked, Tensor | None] | None:
    """The weight and the bias. None unless FBGEMM packed them, as other engines round otherwise,
    and keep the tensor that they were given."""
    if packed not in _unpacked:
        weight, again = (torch.ops.quantized.linear_unpack(packed)[0] for _ in range(2))
        if weight is again or weight.dtype != torch.qint8:
            return None
        _unpacked[packed] = _take_apart(weight)
    return _unpacked[packed], packed.bias()


def _take_apart(weight: Tensor) -> Unpacked:
    if weight.qscheme() == torch.per_tensor_affine:
        scales = torch.tensor([weight.q_scale()], dtype=torch.float32, device="cpu")
        zeros = torch.tensor([weight.q_zero_point()], device="cpu")
    else:
        scales, zeros = weight.q_per_channel_scales().float(), weight.q_per_channel_zero_points()
    column = zeros.unsqueeze(1).to(torch.int8)
    return Unpacked(weight.int_repr(), scales.clone(), column if zeros.any() else None)


def takes(x: Any, weight: Unpacked) -> bool:
    """Whether PyTorch's own op would."""
    is_float = isinstance(x, Tensor) and x.dtype == torch.float32 and x.is_cpu
    return is_float and x.dim() >= 2 and bool(x.shape[-1] == weight.codes.shape[1])


def linear(
    op: Callable[..., Any], x: Tensor, weight: Unpacked, bias: Tensor | None, reduce_range: bool
) -> Tensor:
    scale, zero = _choose_scale_and_zero(x, 127 if reduce_range else 255)
    codes = ((x * scale.reciprocal()).round() + zero).clamp(0, 255).to(torch.uint8)
    sums = integer_linear(codes, zero.to(torch.uint8), weight.codes, weight.zeros)
    y: Tensor = sums.float() * (scale * weight.scales)
    y = y if bias is None else y + bias
    return y.relu() if _OPS[op._qualified_op_name] else y  # type: ignore[attr-defined]


def _choose_scale_and_zero(x: Tensor, top: int) -> tuple[Tensor, Tensor]:
    """As ATen's `ChooseQuantizationParams`, to the bit: another rounding would give other codes."""
    low, high = range_with_zero(x, by_row=False)
    scale = (high.double() - low.double()) / top
    scale = torch.where(scale.float().reciprocal().isinf(), 0.1, scale)
    gain = torch.full_like(low, _LEAST_SCALE) / scale.float()
    low = torch.where(scale < _LEAST_SCALE, low * gain, low)
    scale = scale.clamp(min=_LEAST_SCALE)
    return scale.float(), (-low.double() / scale).round().clamp(0, top).float()
