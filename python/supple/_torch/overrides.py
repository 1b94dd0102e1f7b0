"""What a trace puts in the place of a few of PyTorch's composite ops, while it runs."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import _disable_current_modes

aten = torch.ops.aten
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_KEYS = {_COMPOSITE, torch._C.DispatchKey.Autograd}


@contextlib.contextmanager
def _overriding(op: Any, function: Callable[..., Any]) -> Iterator[None]:
    try:
        with mock.patch.dict(
            op.py_kernels, dict.fromkeys({_COMPOSITE, *op.py_kernels} & _KEYS, function)
        ):
            op._dispatch_cache.clear()
            yield
    finally:
        op._dispatch_cache.clear()


def safe_batch_norm() -> contextlib.AbstractContextManager[None]:
    """PyTorch's own batch norm crashes on an empty tensor with symbolic sizes."""
    op = aten._batch_norm_impl_index.default

    def batch_norm(x: torch.Tensor, weight: Any, bias: Any, *rest: Any) -> Any:
        if x.numel() != 0:
            return op._op_dk(_COMPOSITE, x, weight, bias, *rest)
        # The parameters take part, so that they get gradients.
        y = x * (1 if weight is None else weight[0]) + (0 if bias is None else bias[0])
        saved = x.new_empty(x.shape[1:2])
        return y.to(x.dtype), saved, saved, x.new_empty(0, dtype=torch.uint8), 0

    return _overriding(op, batch_norm)


@contextlib.contextmanager
def for_inference() -> Iterator[None]:
    with _whole_attention(), _exact_integer_resizing(), _copies_without_guards():
        yield


def for_autograd(inputs: Sequence[Any]) -> contextlib.AbstractContextManager[None]:
    """On a GPU, PyTorch would choose among kernels of its own, which only it can run."""
    is_on_gpu = any(isinstance(x, torch.Tensor) and x.is_cuda for x in inputs)
    return _whole_attention() if is_on_gpu else contextlib.nullcontext()


def _whole_attention() -> contextlib.AbstractContextManager[None]:
    """PyTorch spells attention out unless it can prove that its fused kernel suits the mask."""
    op = aten.scaled_dot_product_attention.default

    def attention(
        q: torch.Tensor,
        k: torch.Tensor,
        v: torch.Tensor,
        attn_mask: torch.Tensor | None = None,
        dropout_p: float = 0.0,
        is_causal: bool = False,
        *,
        scale: float | None = None,
        enable_gqa: bool = False,
    ) -> Any:
        is_plain_mask = attn_mask is None or (
            not is_causal and attn_mask.dtype in (torch.bool, q.dtype) and 2 <= attn_mask.dim() <= 4
        )
        if (
            is_plain_mask
            and not (attn_mask is not None and attn_mask.requires_grad and torch.is_grad_enabled())
            and dropout_p == 0
            and q.is_floating_point()
            and all(x.dim() == 4 and x.dtype == q.dtype for x in (q, k, v))
            and all(q.shape[axis] == k.shape[axis] == v.shape[axis] for axis in (0, 3))
            and k.shape[1] == v.shape[1]
            and (enable_gqa or q.shape[1] == k.shape[1])
        ):
            fused = aten._scaled_dot_product_flash_attention_for_cpu.default
            return fused(q, k, v, 0.0, is_causal, attn_mask=attn_mask, scale=scale)[0]
        settings = {"scale": scale, "enable_gqa": enable_gqa}
        with sdpa_kernel(SDPBackend.MATH) if q.is_cuda else contextlib.nullcontext():
            return op._op_dk(_COMPOSITE, q, k, v, attn_mask, dropout_p, is_causal, **settings)

    return _overriding(op, attention)


@contextlib.contextmanager
def _exact_integer_resizing() -> Iterator[None]:
    """PyTorch's Python versions of these round integers otherwise than its kernels do."""

    def unless_integer(op: Any, in_python: Callable[..., Any]) -> Callable[..., Any]:
        def resize(x: torch.Tensor, *rest: Any) -> Any:
            if x.is_floating_point():
                return in_python(x, *rest)
            with torch._C._DisablePythonDispatcher():
                return op._op_dk(_COMPOSITE, x, *rest)

        return resize

    with contextlib.ExitStack() as stack:
        for op in (aten.upsample_bilinear2d.vec, aten.upsample_bicubic2d.vec):
            if _COMPOSITE in op.py_kernels:
                stack.enter_context(_overriding(op, unless_integer(op, op.py_kernels[_COMPOSITE])))
        yield


@contextlib.contextmanager
def _copies_without_guards() -> Iterator[None]:
    """Where `reshape` or `contiguous` copies the example, have it copy for all sizes.

    PyTorch would guard against each size of 0 or 1 that makes the copy needless.
    """

    def reshape(x: torch.Tensor, shape: Sequence[Any]) -> Any:
        hints = _hints(shape)
        if hints is not None and _holds_for_example(x, lambda example: not _views(example, hints)):
            return aten._unsafe_view(x.clone(memory_format=torch.contiguous_format), shape)
        return aten.reshape.default._op_dk(_COMPOSITE, x, shape)

    def contiguous(x: torch.Tensor, memory_format: Any = torch.contiguous_format) -> Any:
        if _holds_for_example(
            x, lambda example: not example.is_contiguous(memory_format=memory_format)
        ):
            return x.clone(memory_format=memory_format)
        return torch.Tensor.contiguous(x, memory_format=memory_format)

    with (
        _overriding(aten.reshape.default, reshape),
        mock.patch.object(FakeTensor, "contiguous", contiguous),
    ):
        yield


def _hints(sizes: Sequence[Any]) -> list[int] | None:
    hints: list[Any] = [
        size.node.hint if isinstance(size, torch.SymInt) else size for size in sizes
    ]
    return None if None in hints else hints


def _holds_for_example(x: torch.Tensor, test: Callable[[torch.Tensor], bool]) -> bool:
    sizes, strides = _hints(x.shape), _hints(x.stride())
    if sizes is None or strides is None:
        return False
    with _disable_current_modes(), torch._C._DisablePythonDispatcher():
        return test(torch.empty_strided(sizes, strides, device="meta"))


def _views(example: torch.Tensor, shape: list[int]) -> bool:
    try:
        example.view(shape)
    except RuntimeError:
        return False
    return True
