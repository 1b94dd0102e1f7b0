"""The calls that no capture can serve: knowing them again, running them, and saying why."""

import logging
from collections.abc import Callable
from typing import Any

import torch

from supple import _core, _log
from supple._core import Error
from supple._torch.attempts import place_of
from supple._torch.capture import Capture, Outcome, Trace, capture_failure
from supple._torch.detours import Detours
from supple._torch.guards import is_checkpointed

_MAX_FAILURES = 16


class SlowPath:
    """For one function. It runs eagerly, and in inference the blocks that it calls run compiled."""

    def __init__(
        self,
        function: Callable[..., Any],
        title: str,
        module: torch.nn.Module | None,
        detours: Detours,
    ) -> None:
        """`module` is the one whose call or method the function is."""
        self.failures: tuple[Capture, ...] = ()  # Each serves the calls whose trace would fail.
        self.reasons: list[str] = []
        self._function = function
        self._title = title
        self._module = module
        self._detours = detours
        self._modules_found: list[torch.nn.Module] = []
        self._excused: set[str] = set()

    def serves(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        return any(each.attempt(args, kwargs, False)[0] == Outcome.DONE for each in self.failures)

    def report(self, reason: str) -> None:
        if reason not in self.reasons:
            self.reasons.append(reason)
            _log.write(f"{self._title} runs eagerly, because {reason}", logging.WARNING)

    def explain(self) -> list[str]:
        return [f"{self._title} runs eagerly, because {reason}\n" for reason in self.reasons]

    def run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return self._run(self._blocks(), args, kwargs)

    def _run(self, blocks: list[torch.nn.Module], args: Any, kwargs: Any) -> Any:
        _core.count_eager_call()
        try:
            return self._detours.call(blocks, self._function, args, kwargs)
        except RuntimeError as error:
            if type(error) is not RuntimeError or len(error.args) != 1:
                raise
            raise Error(f"{place_of(error)}: {error}") from error

    def run_instead(self, failure: Exception, args: Any, kwargs: Any) -> Any:
        """Run a call on which a capture has raised. Our error is kept if it says as much."""
        try:
            result = self._run([], args, kwargs)
        except Exception as error:
            if not isinstance(failure, type(error)):
                raise
            raise failure from None
        _log.write(f"{self._title}: {failure}")
        self.report("its compiled form raises where it does not, or where it handles that")
        return result

    def run_after(
        self, trace: Trace | None, reason: str, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        """Run a call whose trace has just failed. If it raises, the call itself was at fault."""
        if trace is not None and self._module is None:
            found = trace.call.reads.found()
            self._modules_found = [
                item for item in found if issubclass(type(item), torch.nn.Module)
            ]
        # This may be the only such call, so no block is compiled for it.
        result = self._run([], args, kwargs)
        if trace is None:
            self.report(reason)
        elif self._may_excuse(reason) and next(trace.call.reads.changes(), None):
            # It may have been setting itself up, as by filling a cache, so the next call is traced.
            self._excused.add(reason)
            _log.write(f"{self._title} ran eagerly for once, because {reason}")
        else:
            self.report(reason)
            self._remember(trace)
        return result

    def _may_excuse(self, reason: str) -> bool:
        return reason not in self._excused and not is_checkpointed()

    def _remember(self, trace: Trace) -> None:
        trace.call.reads.forget_changes()
        try:
            failure = capture_failure(trace)
            # Its first call tells it the kinds of the tensors.
            outcome, _ = failure.attempt(*trace.arguments.build(trace.arguments.leaves), False)
        except Error:
            return
        if outcome == Outcome.DONE:
            self.failures = (failure, *self.failures[: _MAX_FAILURES - 1])

    def _blocks(self) -> list[torch.nn.Module]:
        """The modules that are worth a graph of their own: those that have parts."""
        if torch.is_grad_enabled():
            return []
        roots = self._modules_found if self._module is None else self._module.children()
        modules = {id(module): module for root in roots for module in root.modules()}
        return [module for module in modules.values() if module._modules]
