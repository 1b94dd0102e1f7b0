"""`torch.compile(backend="supple")`."""

import inspect
import warnings
import weakref
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.utils import get_metrics_context

from supple import _core, _log
from supple._core import Error, Program
from supple._options import Options, checked_options
from supple._torch import overrides, quantized_calls
from supple._torch.dynamo_convolutions import unguard_kernel_choice
from supple._torch.dynamo_graph import DynamoGraph, is_plain
from supple._torch.dynamo_inputs import current_translator, drop_needless_inputs
from supple._torch.fx import GraphCompiler, autograd_settings

_PACKED_LAYER = "torch.ao.nn.quantized"
_warned: set[str] = set()
# For each graph: the code that it is from, and the id of each parameter that it was first given.
_compilers: weakref.WeakKeyDictionary[GraphCompiler, tuple[Any, set[int]]] = (
    weakref.WeakKeyDictionary()
)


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
    settings = _read_options(options or {})
    if _log.is_on():
        _log.write(f"torch.compile: a new capture, because {_cause()}")
    compiled: Callable[..., Any]
    examples = drop_needless_inputs(module, examples)
    if is_plain(module):
        graph = DynamoGraph(module, settings, _warned)
        compiled, compiler = graph.run, graph.compiler
    else:
        compiler = GraphCompiler(_warned, settings)
        quantized_calls.replace_layers(module)
        with overrides.for_autograd(examples), autograd_settings():
            compiled = aot_autograd(**compiler.autograd_options())(module, examples)
    translator = current_translator()
    weights = {id(x) for x in examples if isinstance(x, torch.nn.Parameter)}
    _compilers[compiler] = (translator and translator.f_code, weights)
    return _before_packed_layer(compiled) if quantized_calls.breaks_at_packed_layer() else compiled


unguard_kernel_choice(backend)


def programs_of(compiled: Any) -> list[Program]:
    """Those that have served a result of `torch.compile`, the latest first.

    Dynamo keeps graphs by their code, so they are found by that, or by a module's parameters.
    """
    original = inspect.unwrap(getattr(compiled, "_orig_mod", compiled))
    is_module = isinstance(original, torch.nn.Module)
    own_weights = set(map(id, original.parameters())) if is_module else set()
    own_code = getattr(original.forward if is_module else original, "__code__", None)
    return [
        program
        for compiler, (code, weights) in reversed(list(_compilers.items()))
        if (weights & own_weights if weights and own_weights else code is own_code)
        for runner in compiler.runners
        if (program := runner.program)
    ]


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
