"""Turning a call into a capture: a graph, the test of whether it serves a call, and its results."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from supple import _core
from supple._torch import control_flow, guards
from supple._torch.causes import Causes
from supple._torch.fx import GraphCompiler
from supple._torch.outputs import Outputs
from supple._torch.recorder import Recorder
from supple._torch.sizes import Generality, Sizes
from supple._torch.state import State
from supple._torch.structure import Kind
from supple._torch.trace import Arguments, NotCapturableError, Results, call_with
from supple._torch.tracer import Tracer, tracing
from supple._torch.training import compile_training
from supple._torch.values import DEVICE_TYPES, Value


class Trace:
    """The graph of a call that needs no gradients. Its inputs are the leaves, then `weights`."""

    def __init__(
        self,
        function: Callable[..., Any],
        arguments: Arguments,
        state: State,
        generality: Generality,
    ) -> None:
        self.recorder = Recorder()
        self.sizes = Sizes(generality)
        tracer = Tracer(self.sizes, self.recorder)
        is_grad_enabled = torch.is_grad_enabled()
        # In inference mode, PyTorch would skip the layer that breaks its composite ops down.
        with torch.inference_mode(False), torch.set_grad_enabled(is_grad_enabled):
            fakes = list(map(self.sizes.argument, arguments.leaves, arguments.paths))
            for path, fake in zip(arguments.paths, fakes, strict=True):
                tracer.add_input(path, fake)
            weights = {
                id(tensor): tracer.offer_weight(tensor, state.names[id(tensor)])
                for tensor in state.tensors
                if _is_plain(tensor)
            }
            with tracing(self.sizes), tracer.running(), control_flow.traced_by(tracer):
                self.results, leaves = call_with(function, arguments, fakes, state, weights)
            self.leaves = [tracer.value_of(leaf) for leaf in leaves]
        self.weights = tracer.read
        for fake in fakes + [weights.get(id(weight)) for weight in self.weights]:
            if isinstance(fake, torch.Tensor) and not _is_input(
                tracer.value_of(fake), self.recorder
            ):
                raise NotCapturableError("it changes the shape of an input in place")
        if is_grad_enabled and any(weight.requires_grad for weight in self.weights):
            raise NotCapturableError("it reads a tensor that needs gradients from a hidden place")
        self.sizes.add_conditions(self.recorder)


def _is_plain(tensor: torch.Tensor) -> bool:
    is_dense = tensor.layout == torch.strided and tensor.device.type in DEVICE_TYPES
    return type(tensor) in (torch.Tensor, torch.nn.Parameter) and is_dense


def _is_input(value: Value, recorder: Recorder) -> bool:
    return any(value is given for given in recorder.inputs)


class Capture(_core.Capture):
    """It owns all that its base borrows."""

    def __init__(
        self,
        arguments: Arguments,
        state: State,
        sizes: Sizes,
        weights: Sequence[torch.Tensor],
        runner: _core.Runner,
        finish: Any,
        runners: list[_core.Runner] | None = None,
    ) -> None:
        first = len(arguments.leaves)
        # A weight in just one place is looked up there on each call. Any other is held.
        places = {id(w): first + i for i, w in enumerate(weights) if state.is_in_one_place(w)}
        held = [(first + i, weight) for i, weight in enumerate(weights) if id(weight) not in places]
        pattern = [
            step for tree in arguments.trees for step in guards.pattern(tree, arguments.leaves)
        ]
        watched, probes = guards.watched(state), guards.probes()
        self._borrowed = (pattern, guards.watches(watched, places), probes, held)
        named = [(state.names.get(id(weight), "a constant"), weight) for weight in weights]
        self.causes = Causes(arguments, named, watched, probes, sizes.suppositions())
        self._finish = finish
        self._runner = runner
        self.runners = [runner] if runners is None else runners
        super().__init__(*self._borrowed, first + len(weights), runner, finish)


def capture_inference(trace: Trace, arguments: Arguments, state: State) -> Capture:
    outputs = Outputs(trace.recorder, trace.leaves)
    results = trace.results

    def finish(computed: list[Any], inputs: list[Any], containers: list[Any]) -> Any:
        return results(outputs(computed, inputs), containers)

    runner = _core.Runner(*trace.recorder.finish(), True)
    shortcut = _shortcut(results, outputs, finish)
    return Capture(arguments, state, trace.sizes, trace.weights, runner, shortcut)


def _shortcut(results: Results, outputs: Outputs, finish: Any) -> Any:
    """One tensor, or a tuple of them, needs no Python to put it together."""
    tree = results.returned
    if results.refills or not outputs.are_direct:
        return finish
    if tree.kind is Kind.LEAF:
        return None
    is_flat = tree.value is tuple and all(child.kind is Kind.LEAF for child in tree.children)
    return tuple if tree.kind is Kind.SEQUENCE and is_flat else finish


def capture_training(
    function: Callable[..., Any],
    arguments: Arguments,
    state: State,
    generality: Generality,
    compiler: GraphCompiler,
) -> Capture:
    """AOTAutograd runs the graphs. The capture's own has no ops, and only tests the sizes."""
    sizes = Sizes(generality)
    weights = [tensor for tensor in state.tensors if _is_plain(tensor)]
    names = arguments.paths + [state.names[id(weight)] for weight in weights]
    fakes = list(map(sizes.argument, arguments.leaves, arguments.paths))
    count = len(fakes)
    fakes += map(sizes.weight, weights, names[count:])
    traced: list[Results] = []

    def run(tensors: Sequence[torch.Tensor]) -> list[Any]:
        stand_ins = {id(w): tensor for w, tensor in zip(weights, tensors[count:], strict=True)}
        results, leaves = call_with(function, arguments, tensors[:count], state, stand_ins)
        traced[:] = [results]
        return leaves

    compiled = compile_training(run, fakes, count, sizes, compiler)
    recorder = Recorder()
    for name, fake in zip(names, fakes, strict=True):
        recorder.add_input(name, fake)
    sizes.add_conditions(recorder)

    def finish(computed: list[Any], inputs: list[Any], containers: list[Any]) -> Any:
        return traced[0](compiled(inputs), containers)

    runner = _core.Runner(*recorder.finish(), False)
    return Capture(arguments, state, sizes, weights, runner, finish, compiler.runners)
