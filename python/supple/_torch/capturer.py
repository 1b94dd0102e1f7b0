"""The captures to try for a call, from the most general to the least."""

from collections.abc import Callable, Iterator
from typing import Any

from supple._options import Options
from supple._torch.attempts import first_success
from supple._torch.capture import Capture, Trace, capture_inference, capture_training
from supple._torch.fx import GraphCompiler
from supple._torch.guards import is_checkpointed
from supple._torch.sizes import Generality
from supple._torch.trace import Arguments, NotCapturableError


class Capturer:
    """For one function. It learns which numbers among the arguments vary."""

    def __init__(self, function: Callable[..., Any], options: Options, warned: set[str]) -> None:
        self.generalities = tuple(Generality)  # To try, in order.
        self._function = function
        self._options = options
        self._warned = warned
        self._numbers: dict[str, Any] = {}  # The first value of each.
        self._varying: set[str] = set()

    def captures(self, arguments: Arguments, traces: list[Trace]) -> Iterator[Capture]:
        """A trace may hold for all sizes but those of its own example, if some are 0 or 1, so there
        are several. Each trace is added to `traces` before it can fail."""
        for path, number in arguments.numbers.items():
            if repr(self._numbers.setdefault(path, number)) != repr(number):
                self._varying.add(path)
        generalities = list(self.generalities)

        def attempt(generality: Generality) -> Capture:
            traces.append(trace := Trace(arguments, generality))
            trace.record(self._function)
            if others := arguments.holding_parts_of(trace.call.reads):
                traces.append(trace := Trace(others, generality))
                trace.record(self._function)
            if trace.trains and generality is Generality.ALL:
                # The backward that PyTorch derives may tell a size of 1 from the others.
                generality = Generality.FROM_TWO
            del generalities[: generalities.index(generality)]
            if trace.call.draws and is_checkpointed():
                # Our random numbers are not eager's, and either pass might have to run eagerly.
                raise NotCapturableError("it draws random numbers inside a checkpoint")
            if not trace.trains:
                return self._infer(trace, generality)
            compiler = GraphCompiler(self._warned, self._options)
            return capture_training(self._function, trace, generality, compiler)

        while generalities:
            yield first_success(attempt, tuple(generalities))
            del generalities[0]

    def _infer(self, trace: Trace, generality: Generality) -> Capture:
        """A number among the arguments is a constant until it is seen to change."""
        fixed, arguments = capture_inference(trace, self._options), trace.arguments
        if not self._varying & arguments.numbers.keys() or generality is Generality.NONE:
            return fixed
        try:
            general = arguments.with_varying(frozenset(self._varying))
            other = Trace(general, generality).record(self._function)
            # A symbolic number is no `int` or `float`, and code that asks may take another path.
            if other.recorder.ops != trace.recorder.ops or other.sizes.depends_on_reals():
                return fixed
            varying = capture_inference(other, self._options)
        except Exception:
            return fixed
        return varying if varying.runners[0].host_ops == fixed.runners[0].host_ops else fixed
