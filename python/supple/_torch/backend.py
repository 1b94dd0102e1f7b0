"""`torch.compile(backend="supple")`."""

from collections.abc import Callable
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.utils import get_metrics_context

from supple import _log
from supple._torch import overrides
from supple._torch.fx import GraphCompiler
from supple._torch.weights import follow_optimizers

_warned: set[str] = set()


def backend(module: torch.fx.GraphModule, examples: list[Any]) -> Callable[..., Any]:
    """Compile one graph that Dynamo has captured."""
    follow_optimizers()
    if _log.is_on():
        _log.write(f"torch.compile: a new capture, because {_cause()}")
    with overrides.for_autograd(examples):
        return aot_autograd(**GraphCompiler(_warned).autograd_options())(module, examples)


def _cause() -> str:
    """Dynamo holds the guards, and notes which one failed among its metrics."""
    failed = getattr(get_metrics_context(), "_metrics", {}).get("recompile_reason")
    if not failed:
        return "Dynamo has met this code for the first time"
    return f"a guard of Dynamo's failed: {' '.join(str(failed).split())}"
