"""A graph of Dynamo's, traced as `supple.compile` traces a function, with no AOTAutograd between.

Dynamo's guards have settled all but the sizes, so a call goes straight to a runner.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx
from torch._subclasses.fake_tensor import FakeTensor

from supple import _core, _log
from supple._options import Options
from supple._torch import formulas
from supple._torch.attempts import first_success, reason_for
from supple._torch.capture import (
    check_inputs_keep_shape,
    outside_inference_mode,
    recording,
    size_checker,
    without_collecting,
)
from supple._torch.dynamo_inputs import example_of
from supple._torch.fx import Freezing, GraphCompiler
from supple._torch.host import warn_of
from supple._torch.outputs import Outputs
from supple._torch.recorder import Recorder
from supple._torch.sizes import Generality, Sizes
from supple._torch.tracer import Tracer, capture_lock
from supple._torch.training import compile_training
from supple._torch.values import DTYPE_CODES, items_of

# Takes the inputs, and gives the results, or None if it does not serve them.
Attempt = Callable[[tuple[Any, ...]], Sequence[Any] | None]

_MAX_TRACES = 8
# Calls that give nothing, and leave no setting changed once the graph has run.
_STATEMENTS = {
    operator.setitem,
    torch._assert_async,
    torch._check,
    torch._C._log_api_usage_once,
    torch.amp.autocast_mode._enter_autocast,
    torch.amp.autocast_mode._exit_autocast,
    torch.ops.aten._assert_scalar.default,
}
# Our stand-ins have no gaps, and Dynamo's lie as the real tensors do.
_READS_LAYOUT = ("as_strided", "resize", "set_", "storage_offset", "stride", "sym_stride")


def is_plain(module: fx.GraphModule) -> bool:
    """Whether the graph has only ops on ordinary tensors, whose sizes follow from its inputs'."""
    nodes = [node for node in module.graph.nodes if node.op != "output"]
    inputs = [example_of(node) for node in nodes if node.op == "placeholder"]
    if not all(map(_is_plain_node, nodes)):
        return False
    if _trains(inputs):
        return all(isinstance(example, torch.Tensor) for example in inputs)
    # It may still make a tensor of its own that needs gradients.
    return not torch.is_grad_enabled() or not any(map(_needs_gradient, map(example_of, nodes)))


def _needs_gradient(example: Any) -> bool:
    return any(getattr(item, "requires_grad", False) for item in items_of(example))


def _trains(inputs: list[Any]) -> bool:
    return torch.is_grad_enabled() and _needs_gradient(inputs)


def _is_plain_node(node: fx.Node) -> bool:
    name = node.target if isinstance(node.target, str) else getattr(node.target, "__name__", "")
    if node.op == "placeholder":
        example = example_of(node)
        return isinstance(example, torch.SymInt | torch.Tensor) and _is_plain_item(example)
    if node.op not in ("call_function", "call_method") or name.startswith(_READS_LAYOUT):
        return False
    if node.target in _STATEMENTS:
        return True
    return (
        name != "item"
        and not node.meta.get("unbacked_bindings")
        and not isinstance(node.target, torch._ops.HigherOrderOperator)
        and example_of(node) is not None
        and all(map(_is_plain_item, items_of(example_of(node))))
    )


def _is_plain_item(item: Any) -> bool:
    if not isinstance(item, torch.Tensor):
        return item is None or isinstance(item, (*formulas.SYMBOLIC, bool, int, float))
    return (
        type(item) is FakeTensor
        and item.layout == torch.strided
        and item.dtype in DTYPE_CODES
        and not (item.is_neg() or item._is_zerotensor())
    )


class _Stepper(fx.Interpreter):
    """Runs the graph, and tells the tracer which line of the model each op comes from."""

    def __init__(self, module: fx.GraphModule, tracer: Tracer) -> None:
        super().__init__(module)
        self.extra_traceback = False
        self._tracer = tracer

    def run_node(self, node: fx.Node) -> Any:
        self._tracer.origin = node.meta.get("stack_trace")
        return super().run_node(node)


class DynamoGraph:
    """It is traced by its first call, and again by one whose sizes no trace serves."""

    def __init__(self, module: fx.GraphModule, options: Options, warned: set[str]) -> None:
        self._module = module
        self.compiler = GraphCompiler(warned, options)
        self._warned = warned
        self._attempts: tuple[Attempt, ...] = ()
        self._traces_left = _MAX_TRACES
        inputs = module.graph.find_nodes(op="placeholder")
        self._names = [node.name for node in inputs]
        # For each input: the formula of each size, or of the number, where Dynamo has a symbol.
        self._formulas = [_formulas_of(example_of(node)) for node in inputs]
        self._trains = _trains(list(map(example_of, inputs)))

    def run(self, *inputs: Any) -> Sequence[Any]:
        tried = self._attempts
        try:
            for attempt in tried:
                if (results := attempt(inputs)) is not None:
                    return results
        except BufferError:
            return self._run_eagerly(inputs)
        with capture_lock, without_collecting():
            # Another thread may have been tracing.
            if self._attempts is tried and self._traces_left > 0:
                self._add_trace(inputs)
        return self._run_eagerly(inputs) if self._attempts is tried else self.run(*inputs)

    def _run_eagerly(self, inputs: tuple[Any, ...]) -> Sequence[Any]:
        _core.count_eager_call()
        return self._module(*inputs)  # type: ignore[no-any-return]

    def _add_trace(self, inputs: tuple[Any, ...]) -> None:
        self._traces_left -= 1
        if self._attempts:
            _log.write("torch.compile: a new capture, because no earlier one serves these sizes")
        trace = self._trace_training if self._trains else self._trace_inference
        try:
            made = first_success(
                lambda generality: trace(inputs, generality), (Generality.FROM_TWO, Generality.NONE)
            )
        except Exception as error:
            self._traces_left = 0
            warn_of([f"what a graph needs ({reason_for(error)})"], self._warned)
        else:
            self._attempts = (made, *self._attempts)

    def _stand_ins(self, inputs: tuple[Any, ...], sizes: Sizes) -> list[Any]:
        with torch.inference_mode(False):
            return list(map(sizes.with_formulas, inputs, self._names, self._formulas))

    def _trace_inference(self, inputs: tuple[Any, ...], generality: Generality) -> Attempt:
        sizes, recorder = Sizes(generality), Recorder()
        tracer = Tracer(sizes, recorder)
        fakes = self._stand_ins(inputs, sizes)
        with outside_inference_mode(), recording(tracer, sizes, self._names, fakes):
            results = _Stepper(self._module, tracer).run(*fakes)
        check_inputs_keep_shape(tracer, recorder, fakes)
        leaves = list(map(tracer.value_of, results))
        sizes.add_conditions(recorder)
        outputs = Outputs(recorder, leaves)
        runner = self.compiler.add_runner(recorder, Freezing.ALL)
        constants = tuple(tracer.read)
        if outputs.are_direct and not constants:
            return runner.attempt

        def attempt(given: tuple[Any, ...]) -> Sequence[Any] | None:
            computed = runner.attempt(given := given + constants)
            return None if computed is None else outputs(computed, given)

        return attempt

    def _trace_training(self, inputs: tuple[Any, ...], generality: Generality) -> Attempt:
        sizes = Sizes(generality)
        fakes = self._stand_ins(inputs, sizes)
        compiled = compile_training(
            lambda tensors: list(self._module(*tensors)), fakes, sizes, self.compiler
        )
        checker = size_checker(sizes, self._names, fakes)
        return lambda given: None if checker.attempt(given) is None else compiled(list(given))


def _formulas_of(example: Any) -> list[Any]:
    sizes: Sequence[Any] = example.shape if isinstance(example, torch.Tensor) else [example]
    return [None if formulas.is_constant(size) else size.node.expr for size in sizes]
