"""Finding the calls of quantised layers, in a trace and in Dynamo's graphs."""

import contextlib
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx
from torch.nn.functional import linear

from supple._torch import ao_layers, torchao_layers
from supple._watch.watcher import Watcher

# What a torchao weight tells of itself with no op.
_QUESTIONS = (
    *(getattr(Tensor, name).__get__ for name in ("device", "dtype", "is_cuda", "ndim", "shape")),
    *(Tensor.dim, Tensor.is_floating_point, Tensor.size),
)


class QuantizedCalls:
    """For one trace."""

    def __init__(self, watcher: Watcher, stand_in: Callable[[Tensor], Tensor]) -> None:
        self._watcher = watcher
        self._stand_in = stand_in
        self.parts: list[Tensor] = []  # The real tensors that the layers' weights are made of.

    def call(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The result, or `NotImplemented` if it is no such call or one that is not covered. The
        arguments have their stand-ins, but for the quantised weight."""
        if args and torchao_layers.is_weight(args[0]) and function in _QUESTIONS:
            self._watcher.objects.use_attributes(args[0])
            return self._watcher.objects.rules.outside(lambda: function(*args, **kwargs))
        if len(args) < 2:
            return NotImplemented
        if function is linear and torchao_layers.is_weight(args[1]):
            return self._torchao_linear(*args, **kwargs)
        if ao_layers.is_packed_weight(function, args[1]):
            return self._dynamic_linear(function, *args, **kwargs)
        return NotImplemented

    def _torchao_linear(self, x: Any, weight: Any, bias: Any = None) -> Any:
        objects = self._watcher.objects
        objects.use_attributes(weight)
        objects.use(weight.block_size)
        if settings := vars(weight).get("act_quant_kwargs"):
            objects.use_attributes(settings)
            objects.use_attributes(settings.granularity)
        with torch._C.DisableTorchFunction():
            if not torchao_layers.takes(x, weight, bias):
                return NotImplemented
        attributes = {name: self._part(value) for name, value in vars(weight).items()}
        return torchao_layers.linear(x, type(weight).__name__, attributes, bias)

    def _dynamic_linear(self, op: Any, x: Any, packed: Any, reduce_range: bool = False) -> Any:
        unpacked = self._watcher.objects.rules.outside(lambda: ao_layers.unpack(packed))
        with torch._C.DisableTorchFunction():
            if unpacked is None or not ao_layers.takes(x, unpacked[0]):
                return NotImplemented
        weight = ao_layers.Unpacked(*map(self._part, unpacked[0]))
        return ao_layers.linear(op, x, weight, self._part(unpacked[1]), reduce_range)

    def _part(self, item: Any) -> Any:
        if not isinstance(item, Tensor):
            return item
        self.parts.append(item)
        return self._stand_in(item)


def replace_layers(module: fx.GraphModule) -> None:
    """Has each of torchao's layers in Dynamo's graph call our products, unless it needs gradients.
    AOTAutograd would break it into ops that widen the weight."""
    calls = [
        node
        for node in module.graph.find_nodes(op="call_function", target=linear)
        if any(torchao_layers.is_weight(x.meta.get("example_value")) for x in node.all_input_nodes)
        and not node.meta["example_value"].requires_grad
    ]
    for node in calls:
        node.target = _linear
    if calls:
        module.recompile()


def _linear(input: Any, weight: Any, bias: Any = None) -> Any:
    if torchao_layers.is_weight(weight) and torchao_layers.takes(input, weight, bias):
        return torchao_layers.linear(input, type(weight).__name__, vars(weight), bias)
    return linear(input, weight, bias)


def breaks_at_packed_layer() -> bool:
    """Whether Dynamo has ended the graph that it is compiling at a quantised layer of `torch.ao`,
    whose packed weight it cannot put in a graph."""
    with contextlib.suppress(AttributeError, IndexError):
        translator = torch._dynamo.symbolic_convert.InstructionTranslator.current_tx()
        reason = translator.output.compile_subgraph_reason
        place = reason.user_stack[-1].filename
        return bool(reason.graph_break and "/torch/ao/nn/" in place and "/quantized/" in place)
    return False
