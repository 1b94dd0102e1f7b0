"""FX graphs of ATen ops, as AOTAutograd makes them, compiled."""

import enum
import functools
import itertools
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import fx
from torch._functorch import config
from torch._functorch._aot_autograd.descriptors import SubclassGetAttrAOTInput

from supple import _core, _log
from supple._core import Error
from supple._options import DEFAULTS, Options
from supple._torch.decompositions import decompositions
from supple._torch.host import warn_of
from supple._torch.outputs import Outputs
from supple._torch.partition import partition
from supple._torch.recorder import Recorder
from supple._torch.values import items_of

Boxed = Callable[[list[Any]], list[Any]]


class Freezing(enum.IntEnum):
    """Which weights a runner packs, in the order of `Runner::Freezing` in bindings/runner.h."""

    NONE = 0
    ALL = 1
    UNTRAINED = 2


def autograd_settings() -> Any:
    """A context in which AOTAutograd traces the backward outside autocast, as eager runs it.

    By default it would cast the gradients of a part that has turned autocast off.
    """
    is_default = config.backward_pass_autocast == "same_as_forward"
    return config.patch({"backward_pass_autocast": "off"} if is_default else {})


class GraphCompiler:
    """Compiles the graphs of one model, and warns once of each op that it lacks."""

    def __init__(self, warned: set[str], options: Options = DEFAULTS) -> None:
        self.runners: list[_core.Runner] = []
        self._warned = warned
        self._options = options
        # `precision` is for inference, and a constant would be rounded to it.
        self.in_training = Freezing.NONE if options.precision else Freezing.UNTRAINED

    def autograd_options(self) -> dict[str, Any]:
        """How AOTAutograd is to cut a function into a forward and a backward graph for us."""
        return {
            "fw_compiler": _for_aot(self._compile_forward),
            "bw_compiler": _for_aot(self.compile_backward),
            "inference_compiler": _for_aot(functools.partial(self.compile, freezing=Freezing.ALL)),
            "partition_fn": partition,
            "decompositions": decompositions(),
        }

    def _compile_forward(self, module: fx.GraphModule) -> Boxed:
        # AOTAutograd forbids `retain_graph` where it has let a backward overwrite what is saved.
        # Ours never does.
        if (context := torch._guards.TracingContext.try_get()) and context.fw_metadata:
            context.fw_metadata.bw_donated_idxs = []
        return self.compile(module, self.in_training)

    def compile_backward(self, module: fx.GraphModule) -> Boxed:
        _log.write("a new capture, because a forward graph needs its backward")
        return self.compile(module, self.in_training)

    def compile(self, module: fx.GraphModule, freezing: Freezing) -> Boxed:
        """The result may empty the list that it is given."""
        try:
            return self._import(module, freezing)
        except Error as error:
            return self._leave_to_torch(module, error)

    def add_runner(self, recorder: Recorder, freezing: Freezing) -> _core.Runner:
        """Takes what was recorded as one more capture, and warns of the ops that PyTorch runs."""
        graph, hosts = recorder.finish()
        runner = _core.Runner(graph, hosts, freezing, *self._options)
        _core.count_capture()
        warn_of(runner.host_ops, self._warned)
        self.runners.append(runner)
        return runner

    def _import(self, module: fx.GraphModule, freezing: Freezing) -> Boxed:
        recorder = Recorder()
        constants: list[torch.Tensor] = []
        results = Outputs(recorder, _record(module, recorder, constants), infers=False)
        parts = _weight_parts(module)
        recorder.weight_parts = [x for x in recorder.inputs if getattr(x, "name", None) in parts]
        runner = self.add_runner(recorder, freezing)
        # An input that is None, such as a gradient that was never defined, is left out.
        examples = [node.meta.get("val") for node in module.graph.find_nodes(op="placeholder")]
        are_kept = [example is not None for example in examples]
        lazy = [i for i, x in enumerate(examples) if isinstance(x, torch.Tensor) and _is_lazy(x)]

        def run(given: list[Any]) -> list[Any]:
            for position in lazy:
                given[position] = resolved(given[position])
            inputs = [*itertools.compress(given, are_kept), *constants]
            given.clear()
            outputs = runner.run(inputs)
            return outputs if results.are_direct else results(outputs, inputs)

        return run

    def _leave_to_torch(self, module: fx.GraphModule, error: Error) -> Boxed:
        ops = [str(node.target) for node in module.graph.nodes if hasattr(node.target, "_schema")]
        warn_of([f"what a graph needs ({error})"], self._warned)

        def run(given: list[Any]) -> list[Any]:
            _core.count_eager_call()
            for op in ops:
                _core.count_fallback(op)
            # The casts of autocast are in the graph.
            with torch._C._DisableAutocast():
                return list(module(*given))

        return run


def _for_aot(compile_graph: Callable[[fx.GraphModule], Boxed]) -> Callable[..., Boxed]:
    def compile_for_aot(module: fx.GraphModule, examples: Any) -> Boxed:
        run = compile_graph(module)

        def run_resolved(given: list[Any]) -> list[Any]:
            given[:] = map(resolved, given)
            return run(given)

        run_resolved._boxed_call = True  # type: ignore[attr-defined]
        return run_resolved

    return compile_for_aot


def _weight_parts(module: fx.GraphModule) -> set[str]:
    """The inputs that AOTAutograd has taken out of a module's tensors of other classes."""
    context = torch._guards.TracingContext.try_get()
    static = set(
        context.fw_metadata.static_input_indices if context and context.fw_metadata else ()
    )
    return {
        node.name
        for position, node in enumerate(module.graph.find_nodes(op="placeholder"))
        if position in static and isinstance(node.meta.get("desc"), SubclassGetAttrAOTInput)
    }


def _is_lazy(tensor: torch.Tensor) -> bool:
    return tensor.is_neg() or tensor.is_conj()


def resolved(given: Any) -> Any:
    """Autograd may pass a gradient that is lazily negated, or zeros that have no memory."""
    if type(given) is not torch.Tensor:
        return given
    if given._is_zerotensor():
        return torch.zeros(given.shape, dtype=given.dtype, device=given.device)
    return given.resolve_neg().resolve_conj() if _is_lazy(given) else given


def _record(
    module: fx.GraphModule, recorder: Recorder, constants: list[torch.Tensor] | None
) -> Any:
    """Record the graph, and return its results. Its constants become its last inputs."""
    values: dict[fx.Node, Any] = {}
    for node in module.graph.nodes:
        example = node.meta.get("val")
        args, kwargs = fx.map_arg((node.args, node.kwargs), values.__getitem__)
        if node.op == "output":
            return list(items_of(args[0]))
        if node.op == "placeholder":
            values[node] = None if example is None else recorder.add_input(node.name, example)
        elif node.op == "get_attr":
            values[node] = _attribute(module, node, recorder, constants)
        elif node.target is operator.getitem:
            values[node] = args[0][args[1]]
        elif isinstance(node.target, torch._ops.OpOverload) or _is_control_flow(node.target):
            if example is None and any(node.users):
                raise Error(f"the graph does not say what {node.target} gives")
            origin = node.meta.get("stack_trace") or ""
            example = [] if example is None else example
            if node.target is torch.ops.aten.native_batch_norm_backward.default:
                # Its fake has the input's gradient even where the mask leaves that out.
                example = [
                    x if wanted else None for x, wanted in zip(example, args[-1], strict=True)
                ]
            values[node] = recorder.add_op(node.target, args, dict(kwargs), example, origin)
        elif isinstance(node.target, torch._ops.HigherOrderOperator) or example is None:
            raise Error(f"{node.target} is not supported")
        else:
            # Arithmetic on sizes: its result's formula says all that there is to it.
            values[node] = example
    raise Error("the graph has no outputs")


def _is_control_flow(target: Any) -> bool:
    is_higher_order = isinstance(target, torch._ops.HigherOrderOperator)
    return is_higher_order and target.name() in ("cond", "while_loop")


def _attribute(
    module: fx.GraphModule, node: fx.Node, recorder: Recorder, constants: list[torch.Tensor] | None
) -> Any:
    attribute = operator.attrgetter(str(node.target))(module)
    if isinstance(attribute, fx.GraphModule):
        region = Recorder()
        region.outputs = _record(attribute, region, None)
        return region
    if constants is None or not isinstance(attribute, torch.Tensor):
        raise Error(f"the constant {node.target} is not supported")
    constants.append(torch.nn.Parameter(attribute, requires_grad=False))
    return recorder.add_input(node.name, attribute)
