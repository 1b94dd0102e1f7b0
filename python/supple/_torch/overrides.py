"""What a trace puts in the place of a few of PyTorch's composite ops, while it runs."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import _disable_current_modes

from supple._torch import formulas, gpu_attention, recurrence, resizing
from supple._torch.layouts import Layouts

aten = torch.ops.aten
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_KEYS = {_COMPOSITE, torch._C.DispatchKey.Autograd}


_thread = threading.local()
_lock = threading.Lock()
# For each op that some thread overrides: how many times over, and what undoes it.
_installed: dict[Any, tuple[int, contextlib.ExitStack]] = {}


@contextlib.contextmanager
def _overriding(op: Any, function: Callable[..., Any]) -> Iterator[None]:
    """For this thread alone. `function` takes the kernel that it replaces, then the arguments."""
    outer = getattr(_thread, "overrides", {})
    with _lock:
        count, undo = _installed.get(op) or (0, _install(op))
        _installed[op] = (count + 1, undo)
    _thread.overrides = outer | {op: function}
    try:
        yield
    finally:
        _thread.overrides = outer
        with _lock:
            count, undo = _installed.pop(op)
            if count > 1:
                _installed[op] = (count - 1, undo)
            else:
                undo.close()


def _install(op: Any) -> contextlib.ExitStack:
    """PyTorch has one table of Python kernels, so ours asks which thread it runs on."""
    usual = op.py_kernels.get(_COMPOSITE) or functools.partial(op._op_dk, _COMPOSITE)

    def kernel(*args: Any, **kwargs: Any) -> Any:
        function = getattr(_thread, "overrides", {}).get(op)
        return function(usual, *args, **kwargs) if function else usual(*args, **kwargs)

    undo = contextlib.ExitStack()
    undo.callback(op._dispatch_cache.clear)
    keys = {_COMPOSITE, *op.py_kernels} & _KEYS
    undo.enter_context(mock.patch.dict(op.py_kernels, dict.fromkeys(keys, kernel)))
    op._dispatch_cache.clear()
    return undo


@contextlib.contextmanager
def for_tracing() -> Iterator[None]:
    with _safe_batch_norm(), _resizing_as_eager(), _sampling_without_cudnn():
        yield


def _safe_batch_norm() -> contextlib.AbstractContextManager[None]:
    """PyTorch's own batch norm crashes on an empty tensor with symbolic sizes."""
    op = aten._batch_norm_impl_index.default

    def batch_norm(usual: Any, x: torch.Tensor, weight: Any, bias: Any, *rest: Any) -> Any:
        if x.numel() != 0:
            return usual(x, weight, bias, *rest)
        # The parameters take part, so that they get gradients.
        y = x * (1 if weight is None else weight[0]) + (0 if bias is None else bias[0])
        saved = x.new_empty(x.shape[1:2])
        return y.to(x.dtype), saved, saved, x.new_empty(0, dtype=torch.uint8), 0

    return _overriding(op, batch_norm)


@contextlib.contextmanager
def for_inference(layouts: Layouts) -> Iterator[None]:
    with _whole_attention(), _copies_without_guards(layouts):
        yield


@contextlib.contextmanager
def for_autograd(inputs: Sequence[Any]) -> Iterator[None]:
    """On a GPU, PyTorch would choose among kernels of its own, which only it can run."""
    is_on_gpu = any(isinstance(x, torch.Tensor) and x.is_cuda for x in inputs)
    with _resizing_as_eager(), contextlib.ExitStack() as stack:
        if is_on_gpu:
            stack.enter_context(_whole_attention())
            stack.enter_context(_unfused_cells())
        yield


def _sampling_without_cudnn() -> contextlib.AbstractContextManager[None]:
    def sample(usual: Any, x: torch.Tensor, *rest: Any) -> Any:
        return aten.grid_sampler_2d(x, *rest) if x.is_cuda and x.dim() == 4 else usual(x, *rest)

    return _overriding(aten.grid_sampler.default, sample)


@contextlib.contextmanager
def _unfused_cells() -> Iterator[None]:
    def cell(
        kind: str,
        usual: Any,
        x: torch.Tensor,
        hx: Any,
        w_ih: torch.Tensor,
        w_hh: torch.Tensor,
        b_ih: torch.Tensor | None = None,
        b_hh: torch.Tensor | None = None,
    ) -> Any:
        states = list(hx) if kind == "lstm" else [hx]
        if any(state.shape != (x.shape[0], w_hh.shape[1]) for state in states):
            return usual(x, hx, w_ih, w_hh, b_ih, b_hh)  # It raises.
        gates = functional.linear(x, w_ih, b_ih), functional.linear(states[0], w_hh, b_hh)
        made = recurrence.step(kind, *gates, states, None)
        return tuple(made) if kind == "lstm" else made[0]

    with (
        _overriding(aten.lstm_cell.default, functools.partial(cell, "lstm")),
        _overriding(aten.gru_cell.default, functools.partial(cell, "gru")),
    ):
        yield


def _whole_attention() -> contextlib.AbstractContextManager[None]:
    """PyTorch spells attention out unless it can prove that its fused kernel suits the mask."""
    op = aten.scaled_dot_product_attention.default

    def attention(
        usual: Any,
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
            if q.is_cuda:
                gpu_attention.register()
                if q.itemsize == 2:
                    int(q.shape[3])  # This fixes the size of a head, as the fused kernels need.
            fused = aten._scaled_dot_product_flash_attention_for_cpu.default
            return fused(q, k, v, 0.0, is_causal, attn_mask=attn_mask, scale=scale)[0]
        settings = {"scale": scale, "enable_gqa": enable_gqa}
        with sdpa_kernel(SDPBackend.MATH) if q.is_cuda else contextlib.nullcontext():
            return usual(q, k, v, attn_mask, dropout_p, is_causal, **settings)

    return _overriding(op, attention)


@contextlib.contextmanager
def _resizing_as_eager() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for op, resize in resizing.overrides().items():
            stack.enter_context(_overriding(op, resize))
        yield


@contextlib.contextmanager
def _copies_without_guards(layouts: Layouts) -> Iterator[None]:
    """Where `reshape` or `contiguous` copies the example, have it copy for all sizes.

    PyTorch would guard against each size of 0 or 1 that makes the copy needless. `layouts` does
    so only where the function could tell. Its `reshape` also asks which sizes are 1 before it makes
    a view, which `view` does only if it must.
    """

    def reshape(usual: Any, x: torch.Tensor, shape: Sequence[Any]) -> Any:
        hints = formulas.hints(shape)
        if hints is None or formulas.hints([*x.shape, *x.stride()]) is None:
            return usual(x, shape)
        if _holds_for_example(x, lambda example: _views(example, hints)):
            return aten.view(x, shape)
        return aten._unsafe_view(x.clone(memory_format=torch.contiguous_format), shape)

    thread = threading.get_ident()

    def contiguous(x: torch.Tensor, *, memory_format: Any = torch.contiguous_format) -> Any:
        if threading.get_ident() == thread and _holds_for_example(
            x, lambda example: not example.is_contiguous(memory_format=memory_format)
        ):
            copy = x.clone(memory_format=memory_format)
            layouts.note_contiguous(x, copy, memory_format)
            return copy
        return torch.Tensor.contiguous(x, memory_format=memory_format)

    with (
        _overriding(aten.reshape.default, reshape),
        mock.patch.object(FakeTensor, "contiguous", contiguous),
    ):
        yield


def _holds_for_example(x: torch.Tensor, test: Callable[[torch.Tensor], bool]) -> bool:
    sizes, strides = formulas.hints(x.shape), formulas.hints(x.stride())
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
