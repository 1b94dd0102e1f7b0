"""`supple.export`."""

from collections.abc import Callable
from typing import Any

import torch

from supple import _core, _log
from supple._core import Error, Program
from supple._options import Options
from supple._torch.attempts import first_success
from supple._torch.capture import Trace
from supple._torch.host import warn_of
from supple._torch.sizes import Generality
from supple._torch.trace import Arguments, NotCapturableError, Purpose, argument_names
from supple._torch.tracer import capture_lock
from supple._torch.unit_sizes import admit_unit_sizes


def export(
    model: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], options: Options
) -> Program:
    arguments = Arguments(args, kwargs, argument_names(model), merges=False)

    def attempt(generality: Generality) -> tuple[Program, list[str]]:
        trace = _settled_trace(model, arguments, generality)
        if others := arguments.holding_parts_of(trace.call.reads):
            trace = _settled_trace(model, others, generality)

        def retrace(leaves: list[Any]) -> Trace:
            others = Arguments(
                *trace.arguments.build(leaves),
                argument_names(model),
                merges=False,
                held=trace.arguments.held,
            )
            return _settled_trace(model, others, generality)

        admit_unit_sizes(trace, arguments.leaves, retrace)
        recorder = trace.recorder
        recorder.outputs = trace.leaves
        if not trace.leaves:
            raise Error("the model returns no tensor")
        for value in recorder.inputs + recorder.outputs:
            if getattr(value, "is_foreign", False):
                raise Error(f"a program cannot take or return {value.dtype}")
        names = [value.name for value in recorder.inputs[len(arguments.leaves) :]]
        weights = dict(zip(names, trace.weights, strict=True))
        graph, hosts = recorder.finish()
        made = _core.export_program(graph, hosts, weights, arguments.leaves, *options)
        if _log.is_on():
            supposed = str(trace.sizes.suppositions()) or "the model branches on no size"
            _log.write(f"exported graph: a new capture; {supposed}")
        return made

    with capture_lock, torch.no_grad():
        program, host_ops = first_success(attempt)
    warn_of(host_ops, set())
    return program


def _settled_trace(
    model: Callable[..., Any], arguments: Arguments, generality: Generality
) -> Trace:
    """A model may change its own state once, as it sets itself up. That is undone afterwards."""
    traces: list[Trace] = []
    try:
        for _ in range(2):
            traces.append(Trace(arguments, generality, Purpose.EXPORT))
            call = traces[-1].record(model).call
            changes = [*call.reads.changes(), *call.watcher.lasting_changes]
            if not changes:
                return traces[-1]
    finally:
        for trace in reversed(traces):
            trace.call.reads.undo()
    raise NotCapturableError(f"on each call, {changes[0]}")
