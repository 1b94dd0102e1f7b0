"""CUDA kernels for the attention ops that traces hold, which PyTorch has only for the CPU.

They serve when PyTorch has to run such a graph itself.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

_FORWARD = "_scaled_dot_product_flash_attention_for_cpu"


@functools.cache
def register() -> torch.library.Library:
    """The kernels last as long as the result, which the cache keeps."""
    library = torch.library.Library("aten", "IMPL")  # type: ignore[no-untyped-call]
    for name, kernel in ((_FORWARD, _forward), (f"{_FORWARD}_backward", _backward)):
        library.impl(name, _as_traced(name, kernel), "CUDA")  # type: ignore[no-untyped-call]
    return library


def _as_traced(name: str, kernel: Callable[..., tuple[Tensor, ...]]) -> Callable[..., Any]:
    """Give the results the dtypes and the strides that the rest of the graph was traced with."""

    def blank(x: Tensor, device: Any = "meta") -> Tensor:
        return torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=device)

    def run(*args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
        blank_args, blank_kwargs = pytree.tree_map_only(Tensor, blank, (args, kwargs))
        models = getattr(torch.ops.aten, name)(*blank_args, **blank_kwargs)
        results = zip(models, kernel(*args, **kwargs), strict=True)
        return tuple(blank(model, result.device).copy_(result) for model, result in results)

    return run


def _widened(x: Tensor, heads: int) -> Tensor:
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    return wide if x.shape[1] == heads else wide.repeat_interleave(heads // x.shape[1], 1)


def _scores(q: Tensor, k: Tensor, is_causal: bool, mask: Tensor | None, scale: float) -> Tensor:
    scores = q @ k.mT * scale
    if is_causal:
        mask = torch.ones(scores.shape[-2:], dtype=torch.bool, device=q.device).tril()
    if mask is None:
        return scores
    return scores.where(mask, -math.inf) if mask.dtype == torch.bool else scores + mask


def _forward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> tuple[Tensor, ...]:
    _refuse_dropout(dropout_p)
    q, k, v = (_widened(x, q.shape[1]) for x in (q, k, v))
    scores = _scores(q, k, is_causal, attn_mask, q.shape[3] ** -0.5 if scale is None else scale)
    logs = scores.logsumexp(-1)
    logs = logs.where(logs != -math.inf, 0)  # A query that sees nothing gives zeros.
    return (scores - logs.unsqueeze(-1)).exp() @ v, logs


def _backward(
    gradient: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    logs: Tensor,
    dropout_p: float,
    is_causal: bool,
    *,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> tuple[Tensor, ...]:
    _refuse_dropout(dropout_p)
    groups, scale = k.shape[1], q.shape[3] ** -0.5 if scale is None else scale
    gradient, q, k, v, out = (_widened(x, q.shape[1]) for x in (gradient, q, k, v, out))
    weights = (_scores(q, k, is_causal, attn_mask, scale) - logs.unsqueeze(-1)).exp()
    of_scores = weights * (gradient @ v.mT - (gradient * out).sum(-1, keepdim=True)) * scale
    shared = (of_scores.mT @ q, weights.mT @ gradient)
    return of_scores @ k, *(torch.unflatten(x, 1, (groups, -1)).sum(2) for x in shared)


def _refuse_dropout(chance: float) -> None:
    if chance != 0:
        raise RuntimeError(f"{_FORWARD} takes no dropout, but was given {chance}")
