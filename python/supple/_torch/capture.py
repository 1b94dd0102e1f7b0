"""Turning a call into a capture: a graph, the test of whether it serves a call, and its results."""

import contextlib
import enum
import gc
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.fx.experimental.proxy_tensor import PythonKeyTracer
from torch.utils._python_dispatch import _disable_current_modes

from supple import _core
from supple._options import Options
from supple._torch import control_flow
from supple._torch.causes import Causes
from supple._torch.fx import Freezing, GraphCompiler
from supple._torch.guards import Description
from supple._torch.outputs import Outputs
from supple._torch.recorder import Recorder
from supple._torch.sizes import Generality, Sizes
from supple._torch.structure import Kind
from supple._torch.tape import is_random
from supple._torch.trace import Arguments, NotCapturableError, Purpose, Results, WatchedCall
from supple._torch.tracer import Tracer, tracing
from supple._torch.training import compile_training
from supple._torch.values import Value
from supple._watch.watcher import watched

# While a backward is traced, PyTorch sends each call of a module through this.
watched(PythonKeyTracer.call_module)


class Outcome(enum.IntEnum):
    """Of `Capture.attempt`, in the order of `Runner::Outcome` in bindings/runner.h."""

    DONE = 0
    MISFIT = 1
    OVERLAP = 2


class Trace:
    """The graph of a call, without its backward. Its inputs are the leaves, then `weights`."""

    def __init__(
        self, arguments: Arguments, generality: Generality, purpose: Purpose = Purpose.CAPTURE
    ) -> None:
        self.arguments = arguments
        self.recorder = Recorder()
        self.sizes = Sizes(generality)
        self._tracer = Tracer(self.sizes, self.recorder)
        self.weights = self._tracer.read
        with torch.inference_mode(False):
            self.fakes = list(map(self.sizes.argument, arguments.leaves, arguments.paths))
        substitutes = control_flow.substitutes(self._tracer)
        self.call = WatchedCall(arguments, self.fakes, substitutes, purpose)

    def record(self, function: Callable[..., Any]) -> "Trace":
        tracer, inputs = self._tracer, list(self.fakes)

        def new_stand_in(weight: torch.Tensor, name: str) -> torch.Tensor:
            with _disable_current_modes():
                inputs.append(tracer.offer_weight(weight, name))
            # It becomes an input even if only its shape is read, so that each call checks that.
            tracer.value_of(inputs[-1])
            reals.append(weight)
            return inputs[-1]  # type: ignore[no-any-return]

        reals = list(self.arguments.leaves)
        is_grad_enabled = torch.is_grad_enabled()
        with outside_inference_mode():
            with recording(tracer, self.sizes, self.arguments.paths, self.fakes):
                self.results, leaves = self.call.run(function, new_stand_in)
            self.leaves = [tracer.value_of(leaf) for leaf in leaves]
        check_inputs_keep_shape(tracer, self.recorder, inputs)
        tensors = [pair for pair in zip(inputs, reals, strict=True) if torch.is_tensor(pair[0])]
        self.trains = is_grad_enabled and any(real.requires_grad for _, real in tensors)
        if self.trains and self.call.weight_parts:
            raise NotCapturableError("it has quantised layers and needs gradients")
        parts = set(map(id, self.call.weight_parts))
        self.recorder.weight_parts = [
            tracer.value_of(f) for f, real in tensors if id(real) in parts
        ]
        if any(fake.is_leaf and fake.requires_grad != real.requires_grad for fake, real in tensors):
            raise NotCapturableError("it sets requires_grad on an input")
        may_record = is_grad_enabled or self.call.rules.enables_gradients
        self.starts_gradients = not self.trains and any(
            torch.is_tensor(leaf) and leaf.requires_grad and (may_record or leaf._base is None)
            for leaf in leaves
            if not any(leaf is fake for fake in inputs)
        )
        self.call.draws = any(is_random(n.op, (), n.arguments) for n in self.recorder.nodes)
        self.sizes.add_conditions(self.recorder)
        return self


@contextlib.contextmanager
def without_collecting() -> Iterator[None]:
    """A trace keeps nearly all that it makes, and each collection walks every loaded module."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def without_saving_hooks() -> Any:
    """A caller's hooks on what autograd saves, such as a checkpoint's, must see no fake tensor."""
    if not torch._C._autograd._top_saved_tensors_default_hooks(False):
        return contextlib.nullcontext()
    return torch.autograd.graph.saved_tensors_hooks(lambda saved: saved, lambda saved: saved)


@contextlib.contextmanager
def outside_inference_mode() -> Iterator[None]:
    """In inference mode, PyTorch would skip the layer that breaks its composite ops down."""
    is_grad_enabled = torch.is_grad_enabled()
    with torch.inference_mode(False), torch.set_grad_enabled(is_grad_enabled):
        yield


@contextlib.contextmanager
def recording(
    tracer: Tracer, sizes: Sizes, names: Sequence[str], fakes: Sequence[Any]
) -> Iterator[None]:
    """Makes the stand-ins the graph's inputs, and records the ops that run on them."""
    for name, fake in zip(names, fakes, strict=True):
        tracer.add_input(name, fake)
    with tracing(sizes), tracer.running(), without_saving_hooks():
        yield


def check_inputs_keep_shape(tracer: Tracer, recorder: Recorder, fakes: Sequence[Any]) -> None:
    inputs = set(map(id, recorder.inputs))
    if any(id(tracer.value_of(fake)) not in inputs for fake in fakes if torch.is_tensor(fake)):
        raise NotCapturableError("it changes the shape of an input in place")


class Capture(_core.Capture):
    """It owns all that its base borrows."""

    def __init__(
        self,
        arguments: Arguments,
        call: WatchedCall,
        sizes: Sizes,
        weights: Sequence[torch.Tensor],
        runner: _core.Runner,
        finish: Any,
        runners: list[_core.Runner] | None = None,
    ) -> None:
        self._description = Description(arguments, call, weights)
        modes, suppositions = self._description.modes, sizes.suppositions()
        self.causes = Causes(arguments, weights, call.reads, modes, suppositions)
        self._finish = finish
        self._runner = runner
        self.trains = runners is not None
        self.uses_gpu = any(
            getattr(each, "is_cuda", False) for each in (*arguments.leaves, *weights)
        )
        self.runners = [runner] if runners is None else runners
        super().__init__(self._description, runner, finish)


def capture_inference(trace: Trace, options: Options) -> Capture:
    if trace.starts_gradients:
        raise NotCapturableError("a result needs gradients that the call itself asks for")
    outputs = Outputs(trace.recorder, trace.leaves)
    results = trace.results

    def finish(computed: list[Any], inputs: list[Any], containers: list[Any]) -> Any:
        return results(outputs(computed, inputs), containers)

    graph, hosts = trace.recorder.finish()
    runner = _core.Runner(graph, hosts, Freezing.ALL, *options)
    shown = {id(leaf.root) for leaf in trace.leaves if isinstance(leaf, Value)}
    inputs = trace.recorder.inputs
    runner.set_replaced_inputs([i for i in trace.call.dropped if id(inputs[i]) not in shown])
    shortcut = _shortcut(results, outputs, finish)
    return Capture(trace.arguments, trace.call, trace.sizes, trace.weights, runner, shortcut)


def _shortcut(results: Results, outputs: Outputs, finish: Any) -> Any:
    """One tensor, or a tuple of them, needs no Python to put it together."""
    tree = results.returned
    if results.refills or results.stores or results.warnings or not outputs.are_direct:
        return finish
    if tree.kind is Kind.LEAF:
        return None
    is_flat = tree.value is tuple and all(child.kind is Kind.LEAF for child in tree.children)
    return tuple if tree.kind is Kind.SEQUENCE and is_flat else finish


def capture_training(
    function: Callable[..., Any], found: Trace, generality: Generality, compiler: GraphCompiler
) -> Capture:
    """`found` is a trace of the same call, which has found its weights and its reads. The capture's
    own graph has no ops, and only tests the sizes."""
    arguments, weights = found.arguments, found.weights
    sizes = Sizes(generality)
    names = arguments.paths + [found.call.reads.path_of(weight) or "constant" for weight in weights]
    fakes = list(map(sizes.argument, arguments.leaves, arguments.paths))
    count = len(fakes)
    fakes += map(sizes.weight, weights, names[count:])
    traced: list[Results] = []

    def run(tensors: Sequence[torch.Tensor]) -> list[Any]:
        stand_ins = {id(w): tensor for w, tensor in zip(weights, tensors[count:], strict=True)}
        call = WatchedCall(arguments, tensors[:count], {}, Purpose.REPEAT)
        results, leaves = call.run(function, lambda weight, name: stand_ins[id(weight)])
        traced[:] = [results]
        return leaves

    compiled = compile_training(run, fakes, sizes, compiler)
    results = traced.pop()

    def finish(computed: list[Any], inputs: list[Any], containers: list[Any]) -> Any:
        return results(compiled(inputs), containers)

    runner = size_checker(sizes, names, fakes)
    return Capture(arguments, found.call, sizes, weights, runner, finish, compiler.runners)


def capture_failure(trace: Trace) -> Capture:
    """Serves the calls that would be traced as far as this one was, and computes nothing."""
    trace.call.not_arguments.clear()
    trace.call.rules.absent_attributes.clear()
    runner = size_checker(trace.sizes, trace.arguments.paths, trace.fakes, at_entry_only=True)
    return Capture(trace.arguments, trace.call, trace.sizes, [], runner, tuple, [])


def size_checker(
    sizes: Sizes, names: Sequence[str], fakes: Sequence[Any], *, at_entry_only: bool = False
) -> _core.Runner:
    recorder = Recorder()
    for name, fake in zip(names, fakes, strict=True):
        recorder.add_input(name, fake)
    sizes.add_conditions(recorder, at_entry_only=at_entry_only)
    return _core.Runner(*recorder.finish(), Freezing.NONE)
