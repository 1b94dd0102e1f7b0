"""`supple.compile`: which way each call takes, and what a call that no capture serves leads to."""

import functools
import sys
import types
from collections.abc import Callable
from typing import Any

import torch

from supple import _core, _log
from supple._core import Error, Program
from supple._options import DEFAULTS, Options
from supple._torch import guards, overlap
from supple._torch.attempts import reason_for
from supple._torch.capture import Capture, Outcome, Trace, without_collecting
from supple._torch.capturer import Capturer
from supple._torch.causes import Part
from supple._torch.detours import Detours
from supple._torch.host import warn_of
from supple._torch.sizes import Generality
from supple._torch.slow_path import SlowPath
from supple._torch.trace import Arguments, NotCapturableError, argument_names
from supple._torch.tracer import capture_lock, is_tracing
from supple._watch.reads import ABSENT
from supple._watch.watcher import call_watched

_MAX_CAPTURES = 128
# After this many traces in a row that served no second call, new calls are traced ever more seldom.
_PATIENCE = 32

Call = Callable[[], Any]


def _is_generate(method: Any) -> bool:
    """Whether it is the `generate` of a model of Transformers, whose loop we have a version of."""
    mixin = getattr(sys.modules.get("transformers.generation.utils"), "GenerationMixin", None)
    if mixin is None or not hasattr(mixin, "_prefill"):
        return False
    return method.__name__ == "generate" and isinstance(method.__self__, mixin)


class CompiledFunction(_core.Dispatcher):
    """Called as the function is. Its base tries each capture, and comes here only on a miss."""

    def __init__(
        self,
        function: Callable[..., Any],
        options: Options = DEFAULTS,
        part: tuple[torch.nn.Module, Detours] | None = None,
    ) -> None:
        """`part` is given if the function is the forward of a module inside a compiled model."""
        super().__init__()
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._options = options
        owner = getattr(function, "__self__", function)
        own_module = owner if isinstance(owner, torch.nn.Module) else None
        self._module, self._detours = part or (own_module, Detours(self._compile_part))
        named = part[0] if part else function
        self._title: str = getattr(named, "__qualname__", type(named).__name__)
        self._names = argument_names(named)
        self._captures: tuple[Capture, ...] = ()
        self._warned: set[str] = set()
        self._capturer = Capturer(function, options, self._warned)
        self._slow_path = SlowPath(function, self._title, self._module, self._detours)
        self._misses_in_a_row = 0  # That is, since a new trace last served a second call.
        self._reused: list[Capture] = []
        self._on_merged: CompiledFunction | None = None
        self._forward: CompiledFunction | None = None
        self._steps: list[CompiledFunction] = []  # Of `generate`: for one token, and for several.

    def refresh(self) -> None:
        """Pack the weights again. No edit needs this, as each is seen."""
        _core.refresh()

    def release_memory(self) -> None:
        """Free the working memory that is kept between calls, which all compiled models share."""
        _core.release_memory()

    def explain(self) -> str:
        """Why any calls run eagerly, and the kernels of each capture so far: what each fused, and
        memory as a formula."""
        lines = [line for function in self._family() for line in function._slow_path.explain()]
        lines += [runner.explain() for runner in self._runners()]
        return "\n".join(lines) or "nothing is captured yet\n"

    def _family(self) -> list["CompiledFunction"]:
        others = filter(None, [self._on_merged, self._forward, *self._steps])
        return [self, *others, *self._detours.compiled()]

    def _runners(self) -> list[_core.Runner]:
        captures = [capture for function in self._family() for capture in function._captures]
        return [runner for capture in captures for runner in capture.runners]

    def _programs(self) -> list[Program]:
        """For `supple.report`: the latest first."""
        return [program for runner in self._runners() if (program := runner.program)]

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> Any:
        return CompiledFunction, (self._function, self._options)

    def _compile_part(self, forward: Callable[..., Any], module: torch.nn.Module) -> Any:
        return CompiledFunction(forward, self._options, (module, self._detours))

    def _compile_forward(self, forward: Callable[..., Any]) -> Callable[..., Any]:
        """The module's `forward` alone, which runs no hooks."""
        if self._forward is None or self._forward._function != forward:
            self._forward = CompiledFunction(forward, self._options)
        return self._forward

    def _call_method(self, method: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """Call a method of the module eagerly, with the modules that it calls compiled."""
        assert self._module is not None
        if _is_generate(method):
            method = self._with_our_loop(method)
        modules = list(self._module.modules())
        self._detours.forget_all_but(modules)
        return self._detours.call(modules, method, args, kwargs)

    def _with_our_loop(self, generate: Any) -> Callable[..., Any]:
        from supple._generation import loop, stand_in

        model = generate.__self__
        steps = self._steps
        if not steps or steps[0]._module is not model:
            advance = functools.partial(loop.advance, model)
            steps = self._steps = [self._compile_part(advance, model) for _ in range(2)]
            for step in steps:
                step._title, step._names = f"{step._title}.generate", argument_names(advance)
                # One row and one token then get kernels of their own, and a far shorter trace.
                step._capturer.generalities = (Generality.FROM_TWO, Generality.NONE)
        return types.MethodType(generate.__func__, stand_in.stand_in_for(model, steps))

    def _overlap(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        try:
            merged = overlap.merge(args, kwargs)
        except Error as error:
            self._slow_path.report(str(error))
            return self._slow_path.run(args, kwargs)
        if self._on_merged is None:
            self._on_merged = CompiledFunction(overlap.on_merged(self._function), self._options)
            self._on_merged._title = f"{self._title}, on arguments that share memory"
        return self._on_merged(*merged)

    def _miss(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if is_tracing() or torch._guards.detect_fake_mode((args, kwargs)):
            return call_watched(self._function, *args, **kwargs)
        if self._slow_path.serves(args, kwargs):
            return self._slow_path.run(args, kwargs)
        with capture_lock, without_collecting():
            finish = self._capture(args, kwargs)
        return finish()

    def _after_raising(self, args: Any, kwargs: Any, raise_again: Call) -> Any:
        try:
            return raise_again()
        except (RuntimeError, IndexError) as error:
            return self._run_instead(error, args, kwargs)

    def _run_instead(self, error: Exception, args: Any, kwargs: Any) -> Any:
        """A capture has failed on the call's data, before it had any effect. The function may have
        a handler for that, or effects that come before it, so it runs eagerly."""
        if isinstance(error, IndexError) and any(each.uses_gpu for each in self._captures):
            # In PyTorch's own kernel, a bad index would leave the GPU unusable.
            raise error
        return self._slow_path.run_instead(error, args, kwargs)

    def _capture(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
        """Return what is left to do, which may take long and needs no lock."""
        # Another thread may have been capturing.
        for capture in self._captures:
            try:
                if finish := self._attempt(capture, args, kwargs):
                    return finish
            except (RuntimeError, IndexError) as error:
                return functools.partial(self._run_instead, error, args, kwargs)
        try:
            arguments = self._arguments_to_trace(args, kwargs)
        except Error as error:
            self._slow_path.report(reason_for(error))
            return functools.partial(self._slow_path.run, args, kwargs)
        if _log.is_on():
            _log.write(f"{self._title}: a new capture, because {self._cause(args, kwargs)}")
        traces: list[Trace] = []
        try:
            for capture in self._capturer.captures(arguments, traces):
                try:
                    finish = self._attempt(capture, args, kwargs)
                except (RuntimeError, IndexError) as error:
                    self._keep(capture)
                    return functools.partial(self._run_instead, error, args, kwargs)
                if finish:
                    break
            else:
                cause = capture.causes.describe(*capture.why_declined(args, kwargs, ABSENT))
                raise NotCapturableError(f"its trace does not serve the same call ({cause})")
        except Exception as error:
            trace = traces[0] if traces else None
            return functools.partial(
                self._slow_path.run_after, trace, reason_for(error), args, kwargs
            )
        self._keep(capture)
        return finish

    def _attempt(
        self, capture: Capture, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Call | None:
        outcome, result = capture.attempt(args, kwargs, False)
        if outcome == Outcome.OVERLAP:
            return functools.partial(self._overlap, args, kwargs)
        return (lambda: result) if outcome == Outcome.DONE else None

    def _arguments_to_trace(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
        """Raises if it is plain that a trace would be of no use."""
        guards.modes()
        arguments = Arguments(args, kwargs, self._names)
        arguments.check_tensors()
        latest = [kept[0] for kept in (self._captures, self._slow_path.failures) if kept]
        reused = [capture for capture in latest if capture.calls > 1]
        is_news = any(capture not in self._reused for capture in reused)
        count = self._misses_in_a_row = 1 if is_news else self._misses_in_a_row + 1
        self._reused = reused
        if count > _PATIENCE and count & (count - 1) and not guards.is_checkpointed():
            raise NotCapturableError(
                "an attribute, an argument or a size that it branches on keeps changing"
            )
        return arguments

    def _cause(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
        """Why a call is traced, by the capture that comes nearest to serving it."""
        known = self._captures + self._slow_path.failures
        if not known:
            return "this is its first call" if self._misses_in_a_row == 1 else "it has none yet"
        found = [(capture, capture.why_declined(args, kwargs, ABSENT)) for capture in known]
        # A guard tests its parts in order, and the sizes come after them all.
        capture, mismatch = max(found, key=lambda pair: pair[1][0] or len(Part))
        return capture.causes.describe(*mismatch)

    def _keep(self, capture: Capture) -> None:
        self._captures = (capture, *self._captures[: _MAX_CAPTURES - 1])
        warn_of((op for runner in capture.runners for op in runner.host_ops), self._warned)
        if _log.is_on() and (supposed := str(capture.causes.suppositions)):
            _log.write(f"{self._title}: {supposed}")
        # The graphs of a capture for training are counted as each is compiled.
        if not capture.trains:
            _core.count_capture()
