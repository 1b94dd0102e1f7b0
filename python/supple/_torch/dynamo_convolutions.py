"""Keeping PyTorch's choice of a convolution kernel out of Dynamo's guards.

To learn how a result lies in memory, a fake convolution asks which of PyTorch's kernels would run,
and that depends on the size of each layer's input. Dynamo would guard every answer, and so trace
the model again for almost each size of image, until it gave up and ran it eagerly.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch

from supple._torch.dynamo_inputs import current_translator


def unguard_kernel_choice(backend: Callable[..., Any]) -> None:
    """From now on, and only while Dynamo traces for this backend."""
    choose = torch._C._select_conv_backend

    @functools.wraps(choose)
    def choose_unguarded(x: torch.Tensor, weight: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        translator = current_translator()
        # On row-major operands, each kernel gives a row-major result.
        if translator and _is_for(translator, backend) and all(map(_is_row_major, (x, weight))):
            with translator.output.shape_env.suppress_guards():
                return choose(x, weight, *args, **kwargs)
        return choose(x, weight, *args, **kwargs)

    torch._C._select_conv_backend = choose_unguarded


def _is_for(translator: Any, backend: Callable[..., Any]) -> bool:
    # `torch.compile` wraps the backend, and Dynamo's own wrapper copies that one's attributes.
    return getattr(translator.output.compiler_fn, "compiler_fn", None) is backend


def _is_row_major(tensor: torch.Tensor) -> bool:
    """Axes of size 1 count too, since their strides can ask for a result with channels last."""
    strides = [s.node.hint if isinstance(s, torch.SymInt) else s for s in tensor.stride()]
    return None not in strides and strides == sorted(strides, reverse=True)
