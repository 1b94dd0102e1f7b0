"""`torch.compile(backend="supple")`."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.utils import get_metrics_context

from supple import _core, _log
from supple._core import Error
from supple._options import Options, checked_options
from supple._torch import overrides, quantized_calls
from supple._torch.fx import GraphCompiler, autograd_settings

_PACKED_LAYER = "torch.ao.nn.quantized"
_warned: set[str] = set()


def backend(
    module: torch.fx.GraphModule,
    examples: list[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """Compile one graph that Dynamo has captured.

    Each `mode` trades compile time for speed in Inductor. Supple has nothing to trade.
    """
    compiler = GraphCompiler(_warned, _read_options(options or {}))
    if _log.is_on():
        _log.write(f"torch.compile: a new capture, because {_cause()}")
    quantized_calls.replace_layers(module)
    with overrides.for_autograd(examples), autograd_settings():
        compiled = aot_autograd(**compiler.autograd_options())(module, examples)
    return _before_packed_layer(compiled) if quantized_calls.breaks_at_packed_layer() else compiled


def _before_packed_layer(compiled: Callable[..., Any]) -> Callable[..., Any]:
    """PyTorch runs the layer after each call of this graph, which is all that we see of it."""
    if _PACKED_LAYER not in _warned:
        _warned.add(_PACKED_LAYER)
        warnings.warn(
            "torch.compile keeps torch.ao's quantised layers out of its graphs, so PyTorch runs"
            " them; supple.compile takes those of quantize_dynamic",
            stacklevel=2,
        )

    def run(*inputs: Any) -> Any:
        _core.count_fallback(_PACKED_LAYER)
        return compiled(*inputs)

    return run


def _read_options(options: Mapping[str, Any]) -> Options:
    for name in options:
        if name not in Options._fields:
            known = ", ".join(map(repr, Options._fields))
            raise Error(f"the supple backend has no option {name!r}; it takes {known}")
    return checked_options(**options)


def _cause() -> str:
    """Dynamo holds the guards, and notes which one failed among its metrics."""
    failed = getattr(get_metrics_context(), "_metrics", {}).get("recompile_reason")
    if not failed:
        return "Dynamo has met this code for the first time"
    return f"a guard of Dynamo's failed: {' '.join(str(failed).split())}"
