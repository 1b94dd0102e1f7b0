"""The ops that Supple lacks and that PyTorch can write in terms of those it has."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, get_decompositions

from supple import _core

# Outside PyTorch's table for Core ATen, yet they too come down to ops that Supple has.
_FURTHER = """
    _addmm_activation aminmax bucketize cauchy cauchy_ cudnn_batch_norm cudnn_batch_norm_backward
    dist _efficientzerotensor exponential exponential_ _fused_rms_norm_backward geometric geometric_
    log_normal log_normal_ mish_backward rrelu_with_noise_backward special_i0e_backward tril_indices
    triu_indices
""".split()

# PyTorch's expansions of these are less accurate than its own kernels.
_EXCLUDED = {"special_log_ndtr", "mvlgamma"}


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    further = [getattr(torch.ops.aten, name) for name in _FURTHER if hasattr(torch.ops.aten, name)]
    table: dict[Any, Any] = dict(core_aten_decompositions()) | dict(get_decompositions(further))
    return {
        op: function
        for op, function in table.items()
        if not _core.is_native(str(op))
        and getattr(op, "overloadpacket", op).__name__ not in _EXCLUDED
        and not op._can_decompose()
    }
