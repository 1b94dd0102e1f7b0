"""How weights enter a trace: each is exchanged for its stand-in as it goes into an op.

The model itself keeps its real weights, so other threads can go on using it.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from supple._core import Error
from supple._torch import ao_layers, torchao_layers
from supple._torch.quantized_calls import QuantizedCalls
from supple._torch.values import items_of
from supple._watch.events import call_unheard
from supple._watch.watcher import Watcher


class WeightMode(TorchFunctionMode):
    def __init__(
        self, watcher: Watcher, new_stand_in: Callable[[torch.Tensor, str], torch.Tensor]
    ) -> None:
        """`new_stand_in` takes a real tensor and its name, once for each."""
        super().__init__()
        self._watcher = watcher
        self._new_stand_in = new_stand_in
        self._stand_ins: dict[int, torch.Tensor] = {}
        self._reals: dict[int, torch.Tensor] = {}  # By the ids of their stand-ins.
        self.quantized = QuantizedCalls(watcher, self._stand_in)

    def __torch_function__(
        self, function: Any, classes: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        args, kwargs = call_unheard(self.exchanged, (args, kwargs or {}))
        try:
            result = call_unheard(self._call, function, args, kwargs)
        except Exception as error:
            self._watcher.suspect_error = error
            raise
        # `weight.add_(1)` is the weight itself, which the model may store back.
        return self._reals.get(id(result), result)

    def _call(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if (result := self.quantized.call(function, args, kwargs)) is not NotImplemented:
            return result
        for item in items_of([args, kwargs]):
            if torchao_layers.is_weight(item) or ao_layers.is_packed_weight(function, item):
                name = self._watcher.reads.path_of(item) or "a weight"
                op = getattr(function, "__name__", function)
                raise Error(f"{name} is quantised, and this use of it in {op} is not supported")
        return function(*args, **kwargs)

    def exchanged(self, item: Any) -> Any:
        """The item with stand-ins for its weights. One that has none is left as it is."""
        if isinstance(item, torch.Tensor) and not torchao_layers.is_weight(item):
            return self._stand_in(item) if self._watcher.reads.has_found(item) else item
        if isinstance(item, dict):
            parts = list(item.values())
        elif isinstance(item, slice):
            parts = [item.start, item.stop, item.step]
        elif isinstance(item, list | tuple):
            parts = list(item)
        else:
            return item
        others = [self.exchanged(part) for part in parts]
        if all(other is part for other, part in zip(others, parts, strict=True)):
            return item
        if isinstance(item, dict):
            return dict(zip(item, others, strict=True))
        if isinstance(item, slice):
            return slice(*others)
        self._watcher.objects.adopt(others)
        return others if isinstance(item, list) else tuple(others)

    def _stand_in(self, real: torch.Tensor) -> torch.Tensor:
        if id(real) not in self._stand_ins:
            name = self._watcher.reads.path_of(real) or "constant"
            stand_in = self._stand_ins[id(real)] = self._new_stand_in(real, name)
            self._reals[id(stand_in)] = real
        return self._stand_ins[id(real)]
