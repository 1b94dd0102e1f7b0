"""Records the ATen ops that a function runs on fake tensors."""

from __future__ import annotations

import contextlib
import functools
import logging
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses import fake_tensor
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx.experimental import symbolic_shapes
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from supple import _frames
from supple._core import Error
from supple._torch import formulas, overrides
from supple._torch.decompositions import decompositions
from supple._torch.fake_results import fake_result
from supple._torch.interception import Interception
from supple._torch.recorder import Recorder
from supple._torch.sizes import Sizes
from supple._torch.values import Value, items_of, map_items, storage_of

aten = torch.ops.aten
_thread = threading.local()
# A trace changes some of PyTorch's tables while it runs, so there is one at a time.
capture_lock = threading.RLock()


def is_tracing() -> bool:
    return getattr(_thread, "is_tracing", False) or torch.compiler.is_dynamo_compiling()


@contextlib.contextmanager
def tracing(sizes: Sizes) -> Iterator[None]:
    """Have PyTorch and the libraries on top of it take the paths that can be traced."""
    _thread.is_tracing = True
    torch.clear_autocast_cache()
    try:
        with _as_compiling(), sizes.tracing(), overrides.for_tracing(), Interception(sizes.layouts):
            yield
    finally:
        torch.clear_autocast_cache()
        _thread.is_tracing = False


def _is_from_elsewhere(record: logging.LogRecord) -> bool:
    """PyTorch logs each op that fails on fake tensors, and a trace reports those itself."""
    return not getattr(_thread, "is_tracing", False)


fake_tensor.log.addFilter(_is_from_elsewhere)
symbolic_shapes.log.addFilter(_is_from_elsewhere)


def _as_compiling() -> Any:
    """Has `torch.compiler.is_compiling()` say so. Older releases keep that in a global."""
    if hasattr(torch.compiler, "_compile_session_context"):
        return torch.compiler._compile_session_context()  # type: ignore[no-untyped-call]
    return mock.patch.object(torch.compiler, "_is_compiling_flag", True)


@dataclass
class Scope:
    """A graph that is being recorded: the function's, or a region inside another."""

    recorder: Recorder
    outer: Scope | None = None
    # By the id of each fake: the fake, its value, and its storage at the time.
    values: dict[int, tuple[torch.Tensor, Value, int]] = field(default_factory=dict)
    lifted: list[torch.Tensor] = field(default_factory=list)  # What a region reads from outside.

    def track(self, fake: Any, value: Any) -> None:
        if isinstance(fake, torch.Tensor):
            self.values[id(fake)] = (fake, value, storage_of(fake))

    def add_input(self, name: str, fake: Any) -> None:
        self.track(fake, self.recorder.add_input(name, fake))

    def value_of(self, fake: torch.Tensor) -> Value:
        if id(fake) not in self.values and self.outer:
            self.lifted.append(fake)
            self.add_input("lifted", fake)
        _, value, storage = self.values.get(id(fake), (None, None, 0))
        if value is None or storage != storage_of(fake):
            raise Error("a tensor was made or changed in a way that leaves no trace")
        return value


class Tracer(TorchDispatchMode):
    def __init__(self, sizes: Sizes, recorder: Recorder) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._sizes = sizes
        recorder.layouts = sizes.layouts
        self._scope = self._outermost = Scope(recorder)
        self._fakes: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}
        self._waiting: dict[int, tuple[torch.Tensor, str]] = {}
        self.read: list[torch.Tensor] = []  # The weights that became inputs, in order.
        self.origin: str | None = None  # Of the next ops, if that is not the user's line here.

    def add_input(self, name: str, fake: Any) -> None:
        self._scope.add_input(name, fake)

    def offer_weight(self, real: torch.Tensor, name: str) -> torch.Tensor:
        """A fake that stands for the weight. It becomes an input if it is ever used."""
        if id(real) in self._fakes:
            return self._fakes[id(real)][1]
        fake = self._sizes.weight(real, name)
        self._fakes[id(real)] = (real, fake)
        self._waiting[id(fake)] = (real, name)
        return fake

    def value_of(self, item: Any) -> Any:
        if not isinstance(item, torch.Tensor):
            return item
        item = self._fake_of(item)
        if id(item) in self._waiting:
            real, name = self._waiting.pop(id(item))
            self.read.append(real)
            self._outermost.add_input(name, item)
        return self._scope.value_of(item)

    @contextlib.contextmanager
    def region(self) -> Iterator[Scope]:
        outer = self._scope
        self._scope = Scope(Recorder(), outer)
        self._scope.recorder.layouts = self._sizes.layouts
        try:
            yield self._scope
        finally:
            self._scope = outer

    def share_inputs(self, regions: list[Scope]) -> list[torch.Tensor]:
        """Have each region take all that any reads from outside, in one order, and return that."""
        lifted = list({id(fake): fake for region in regions for fake in region.lifted}.values())
        for region in regions:
            own = region.recorder.inputs[: len(region.recorder.inputs) - len(region.lifted)]
            region.recorder.inputs = own + [region.value_of(fake) for fake in lifted]
        return lifted

    def blank_like(self, fakes: list[Any]) -> list[torch.Tensor]:
        """New fakes of the same types, which no node makes."""
        if not all(isinstance(fake, torch.Tensor) for fake in fakes):
            raise Error("control flow can only pass tensors on")
        with _disable_current_modes(), self._sizes.fake_mode:
            return [torch.empty(fake.shape, dtype=fake.dtype, device=fake.device) for fake in fakes]

    def add_control_flow(self, op: Any, arguments: list[Any], like: Any) -> Any:
        """Record the op, whose results have the structure and the types of `like`."""
        leaves, structure = pytree.tree_flatten(like)
        values: tuple[Any, dict[str, Any]] = (map_items(self.value_of, arguments), {})
        return pytree.tree_unflatten(self._record(op, values, self.blank_like(leaves)), structure)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        replaced = overrides.for_inference(self._sizes.layouts)
        with self._sizes.fake_mode, enable_python_dispatcher(), replaced, self:
            yield

    def __torch_dispatch__(
        self, op: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if op.namespace == "prim" or op.namespace == "profiler":
            return op(*args, **kwargs)
        if expand := op.decompose if _is_composite(op) else decompositions().get(op):
            with self:
                result = expand(*args, **kwargs)
            if result is not NotImplemented:
                return result
        if op.overloadpacket is aten.lift_fresh and not isinstance(args[0], FakeTensor):
            return self._lift(args[0])
        args, kwargs = map_items(self._fake_of, [args, kwargs])
        if op.overloadpacket is aten.squeeze:
            return self._squeeze(*args)
        values = map_items(self.value_of, [args, kwargs])
        # A convolution asks about sizes only to choose among PyTorch's own kernels.
        with (
            self._sizes.unguarded() if op is aten.convolution.default else contextlib.nullcontext()
        ):
            result = fake_result(op, args, kwargs)
        if op.overloadpacket in (aten._unique2, aten.unique_consecutive, aten.unique_dim):
            # Older releases give the fake positions and counts the dtype of the input.
            result = (result[0], *(part.to(torch.int64) for part in result[1:]))
        return self._record(op, values, result)

    def _record(self, op: Any, values: Any, result: Any) -> Any:
        fakes = list(items_of(result))
        if result is not None and not any(isinstance(fake, torch.Tensor) for fake in fakes):
            # A number that PyTorch has worked out, or that follows from sizes, needs no node.
            is_read = torch.Tag.data_dependent_output in op.tags or op.namespace != "aten"
            if not is_read or all(map(formulas.is_constant, fakes)):
                return result
        if getattr(op, "overloadpacket", None) is aten.set_:
            raise Error(f"{op} is not supported")
        args, kwargs = values
        recorded = self._scope.recorder.add_op(
            op, args, kwargs, [] if result is None else result, self.origin or _origin()
        )
        for fake, value in zip(fakes, items_of(recorded), strict=False):
            self._scope.track(fake, value)
        return result

    def _fake_of(self, item: Any) -> Any:
        if not isinstance(item, torch.Tensor) or isinstance(item, FakeTensor):
            return item
        if id(item) not in self._fakes:
            with _disable_current_modes(), torch._C.DisableTorchFunction():
                self.offer_weight(item, "constant")
        return self._fakes[id(item)][1]

    def _lift(self, real: torch.Tensor) -> Any:
        """A tensor made from Python data. Its fake knows its value, if it is a single number."""
        result = aten.lift_fresh.default(real)
        with _disable_current_modes():
            constant = torch.nn.Parameter(real.clone(), requires_grad=False)
        return self._record(aten.lift_fresh_copy.default, ([self.value_of(constant)], {}), result)

    def _squeeze(self, x: torch.Tensor, axes: Any = None) -> Any:
        """Whether a size is 1 decides the rank, so here it must be asked, and guarded."""
        named = range(x.dim()) if axes is None else items_of(axes)
        wrapped = {torch._prims_common.canonicalize_dim(x.dim(), int(axis)) for axis in named}
        dropped = [axis for axis in range(x.dim()) if axis in wrapped and x.shape[axis] == 1]
        kept = [axis for axis in range(x.dim()) if axis not in dropped]
        sizes, strides = ([of[axis] for axis in kept] for of in (x.shape, x.stride()))
        result = aten.as_strided.default(x, sizes, strides)
        return self._record(aten.squeeze.dims, ([self.value_of(x), dropped], {}), result)


@functools.cache
def _is_composite(op: Any) -> bool:
    """Whether it has no kernel of its own, even in eager mode."""
    key = torch._C.DispatchKey.CompositeImplicitAutograd
    return bool(torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), key))


def _origin() -> str:
    """The user's line, as a stack trace has it."""
    frame = _frames.user_frame()
    return f'File "{frame.f_code.co_filename}", line {frame.f_lineno},'
