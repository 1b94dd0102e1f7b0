"""`torch.compile(backend="supple")`."""

from collections.abc import Callable
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd

from supple._torch import overrides
from supple._torch.fx import GraphCompiler
from supple._torch.weights import follow_optimizers

_warned: set[str] = set()


def backend(module: torch.fx.GraphModule, examples: list[Any]) -> Callable[..., Any]:
    """Compile one graph that Dynamo has captured."""
    follow_optimizers()
    with overrides.for_autograd(examples):
        return aot_autograd(**GraphCompiler(_warned).autograd_options())(module, examples)
