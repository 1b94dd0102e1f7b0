"""`supple.compile`."""

import copy
import enum
import functools
import operator
import threading
import types
import warnings
from collections.abc import Callable
from typing import Any

import torch

from supple import _core, _log
from supple._core import Error, Program
from supple._torch import overlap
from supple._torch.attempts import first_success
from supple._torch.capture import Capture, Trace, capture_inference, capture_training
from supple._torch.causes import Part
from supple._torch.fx import GraphCompiler
from supple._torch.host import warn_of
from supple._torch.sizes import Generality
from supple._torch.state import State
from supple._torch.trace import Arguments, NotCapturableError, argument_names
from supple._torch.tracer import is_tracing

_MAX_CAPTURES = 128
# A trace puts fake tensors in the place of weights, which other functions may share.
capture_lock = threading.RLock()


class _Outcome(enum.IntEnum):
    """In the order of `Runner::Outcome` in bindings/runner.h."""

    DONE = 0
    MISFIT = 1
    OVERLAP = 2


class CompiledFunction(_core.Dispatcher):
    """Called as the function is. Its base tries each capture, and comes here only on a miss."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._title: str = getattr(function, "__qualname__", type(function).__name__)
        self._names = argument_names(function)
        self._captures: tuple[Capture, ...] = ()
        self._warned: set[str] = set()
        self._numbers: dict[str, Any] = {}  # The first value of each number among the arguments.
        self._varying: set[str] = set()
        self._on_merged: CompiledFunction | None = None

    def refresh(self) -> None:
        """Read the weights again. Only edits through `.data` or NumPy go unnoticed without it."""
        _core.refresh()

    def explain(self) -> str:
        """The kernels of each capture so far, what each fused, and memory as a formula."""
        return (
            "\n".join(runner.explain() for runner in self._runners()) or "nothing is captured yet\n"
        )

    def _runners(self) -> list[_core.Runner]:
        return [runner for capture in self._captures for runner in capture.runners]

    def _programs(self) -> list[Program]:
        """For `supple.report`: the latest first."""
        programs = [program for runner in self._runners() if (program := runner.program)]
        return programs + (self._on_merged._programs() if self._on_merged else [])

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> Any:
        return CompiledFunction, (self._function,)

    def _overlap(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._on_merged is None:
            self._on_merged = CompiledFunction(overlap.on_merged(self._function))
            self._on_merged._title = f"{self._title}, on arguments that share memory"
        return self._on_merged(*overlap.merge(args, kwargs))

    def _miss(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if is_tracing() or torch._guards.detect_fake_mode((args, kwargs)):
            return self._function(*args, **kwargs)
        with capture_lock:
            # Another thread may have been capturing.
            for capture in self._captures:
                outcome, result = capture.attempt(args, kwargs, False)
                if outcome != _Outcome.MISFIT:
                    break
            else:
                outcome, result = self._capture_and_call(args, kwargs)
        return result if outcome == _Outcome.DONE else self._overlap(args, kwargs)

    def _cause(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
        """Why a call is captured, by the capture that comes nearest to serving it."""
        if not self._captures:
            return "this is its first call"
        found = [(capture, capture.why_declined(args, kwargs)) for capture in self._captures]
        # A guard tests its parts in order, and the sizes come after them all.
        capture, mismatch = max(found, key=lambda pair: pair[1][0] or len(Part))
        return capture.causes.describe(*mismatch)

    def _capture_and_call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[int, Any]:
        if _log.is_on():
            _log.write(f"{self._title}: a new capture, because {self._cause(args, kwargs)}")
        arguments = Arguments(args, kwargs, self._names)
        if any(leaf.is_neg() or leaf.is_conj() for leaf in arguments.leaves):
            raise Error("an argument is lazily negated; call resolve_neg() or resolve_conj() on it")
        roots = (self._function, *arguments.modules)
        tensors = arguments.leaves + State(*roots).tensors
        trains = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
        # The backward that PyTorch derives from a trace may tell a size of 1 from the others.
        generalities = list(Generality)[1 if trains else 0 :]

        def attempt(state: State, generality: Generality) -> Capture:
            generalities[:] = generalities[generalities.index(generality) :]
            if trains:
                compiler = GraphCompiler(self._warned)
                return capture_training(self._function, arguments, state, generality, compiler)
            return self._infer(args, kwargs, arguments, state, generality)

        while True:
            capture = first_success(attempt, roots, tuple(generalities))
            self._keep(capture)
            # A trace may hold for all sizes but those of its own example, if some are 0 or 1.
            is_last = len(generalities) == 1
            outcome, result = capture.attempt(args, kwargs, is_last)
            if outcome != _Outcome.MISFIT:
                warn_of((op for runner in capture.runners for op in runner.host_ops), self._warned)
                if _log.is_on() and (supposed := str(capture.causes.suppositions)):
                    _log.write(f"{self._title}: {supposed}")
                if not trains:
                    _core.count_capture()
                return outcome, result
            self._captures = self._captures[1:]
            if is_last:
                raise NotCapturableError("it depends on how an input lies in memory")
            del generalities[0]

    def _infer(
        self,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        arguments: Arguments,
        state: State,
        generality: Generality,
    ) -> Capture:
        """A number among the arguments is a constant until it is seen to change."""
        trace = Trace(self._function, arguments, state, generality)
        for path, number in arguments.numbers.items():
            if repr(self._numbers.setdefault(path, number)) != repr(number):
                self._varying.add(path)
        fixed = capture_inference(trace, arguments, state)
        if not self._varying & arguments.numbers.keys() or generality is Generality.NONE:
            return fixed
        try:
            general = Arguments(args, kwargs, self._names, frozenset(self._varying))
            other = Trace(self._function, general, state, generality)
            # A symbolic number is no `int` or `float`, and code that asks may take another path.
            if other.recorder.ops != trace.recorder.ops or other.sizes.depends_on_reals():
                return fixed
            varying = capture_inference(other, general, state)
        except Exception:
            return fixed
        return varying if varying.runners[0].host_ops == fixed.runners[0].host_ops else fixed

    def _keep(self, capture: Capture) -> None:
        if len(self._captures) >= _MAX_CAPTURES and "captures" not in self._warned:
            self._warned.add("captures")
            warnings.warn(
                f"Supple has captured this function {_MAX_CAPTURES} times: an attribute, an"
                " argument or a size that it branches on keeps changing",
                stacklevel=2,
            )
        self._captures = (capture, *self._captures[: _MAX_CAPTURES - 1])


class CompiledModule(torch.nn.Module):
    """The module in all but its call: it has the same weights, attributes and `state_dict`."""

    # Looked up on the type and then called, so a warm call runs no Python.
    __call__ = forward = property(operator.attrgetter("_dispatcher"))

    def __init__(self, module: torch.nn.Module) -> None:
        vars(self).update(_module=module, _dispatcher=CompiledFunction(module))

    def __getattr__(self, name: str) -> Any:
        if name == "generate":
            # It runs on a stand-in whose `forward` is compiled, or it would run eagerly.
            stand_in = copy.copy(self._module)
            stand_in.forward = self._compiled_forward()
            return stand_in.generate
        return getattr(vars(self)["_module"], name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._module, name, value)

    def __delattr__(self, name: str) -> None:
        delattr(self._module, name)

    def __reduce__(self) -> Any:
        return CompiledModule, (self._module,)

    def __repr__(self) -> str:
        return f"supple.compile({self._module!r})"

    def refresh(self) -> None:
        """Read the weights again. Only edits through `.data` or NumPy go unnoticed without it."""
        self._dispatcher.refresh()

    def explain(self) -> str:
        """The kernels of each capture so far, what each fused, and memory as a formula."""
        return str(self._dispatcher.explain())

    def _programs(self) -> list[Program]:
        return list(self._dispatcher._programs())

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        return self._module.state_dict(*args, **kwargs)

    def load_state_dict(self, *args: Any, **kwargs: Any) -> Any:
        return self._module.load_state_dict(*args, **kwargs)

    def train(self, mode: bool = True) -> Any:
        self._module.train(mode)
        return self

    def _compiled_forward(self) -> Callable[..., Any]:
        dispatcher = self._dispatcher
        return functools.wraps(self._module.forward)(
            lambda *args, **kwargs: dispatcher(*args, **kwargs)
        )
