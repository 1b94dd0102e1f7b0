"""Runs a function, and looks at each instruction of its Python code before that runs.

It follows each call from watched code, but for those into opaque code: the framework's own, which
comes back through `call_watched` where it calls the user's.
"""

import contextlib
import contextvars
import gc
import inspect
import re
import sys
from collections.abc import Callable
from types import CellType, CodeType, FrameType
from typing import Any, TypeVar

from supple import _frames
from supple._watch import bytecode, events
from supple._watch.calls import Callee, Site
from supple._watch.instructions import Instructions, Step
from supple._watch.objects import Objects
from supple._watch.reads import Reads
from supple._watch.rules import ChangeError, Rules, UnsafeError, UnwatchableError

Function = TypeVar("Function", bound=Callable[..., Any])

# After these, the top of the stack may be an object that did not exist before.
_MAKERS = re.compile("CALL|BUILD|MAKE|BINARY|INPLACE|GET_|LOAD_(ATTR|METHOD)|LIST_TO|FOR_ITER")
_RESUMABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_TEXT_METHODS = ("__repr__", "__str__", "__format__")

_always_watched: dict[int, CodeType] = {}


class Stopped(BaseException):
    """Ends the run. It is no `Exception`, so that the code's own handlers let it through."""


def watched(function: Function) -> Function:
    """Mark a function of an opaque module as one that reads the user's objects."""
    _always_watched[id(function.__code__)] = function.__code__
    return function


def call_watched(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """How opaque code calls back into code that must be watched, if a run is being watched."""
    watcher: Watcher | None = events.current()
    if watcher is None:
        return function(*args, **kwargs)
    watcher.reads.pin(function)
    watcher.objects.adopt(kwargs)
    return events.call_heard(_call, function, args, kwargs)


@watched
def _call(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    return function(*args, **kwargs)


class Watcher:
    """Watches one run. Afterwards, `reads` has all that the run depended on, unless it has a
    `reason` to be distrusted."""

    def __init__(self, rules: Rules, *, is_lenient: bool = False) -> None:
        """A lenient watcher is for a run whose reads need not be checked later. It stops only for
        an `UnsafeError`."""
        self.reads = Reads(rules.unnamed_keys)
        self.objects = Objects(rules, self.reads, self._place)
        self.reason: str | None = None
        self.lasting_changes: list[str] = []  # Those that a lenient watcher cannot undo.
        # An error that a stand-in may have caused, and that the code may have swallowed.
        self.suspect_error: BaseException | None = None
        self._rules = rules
        self._is_lenient = is_lenient
        self._instructions = Instructions(self.objects)
        self._steps: list[Step] = []  # One for each frame that is followed, the innermost last.
        self._makers: dict[str, bool] = {}

    def run(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """Raises `Stopped` or what the function does. What it changed stays, until `reads.undo`."""
        context, collects = contextvars.copy_context(), gc.isenabled()
        # The collector would run finalizers in the middle of watched code.
        gc.disable()
        try:
            if not bytecode.is_readable():
                raise UnwatchableError(f"cannot be watched on Python {sys.version.split()[0]}")
            with events.listening(self):
                try:
                    result = context.run(call_watched, function, *args, **kwargs)
                finally:
                    context.run(self._close_generators)
            if not self.reads.codes_run:
                raise UnwatchableError("cannot be watched from inside a debugger or a profiler")
        except UnwatchableError as error:
            self.reason = f"it {error}"
        finally:
            self._steps.clear()
            if collects:
                gc.enable()
        for variable in self._instructions.calls.context_variables:
            if context.get(variable, self) is not variable.get(self):
                self._object_to(UnwatchableError(f"leaves {variable.name} set"))
        if self.reason is not None:
            raise Stopped
        self.reads.finish()
        return result

    def ignores(self, frame: FrameType) -> bool:
        module = str(frame.f_globals.get("__name__"))
        is_opaque = (
            module == "abc" or module.startswith(__package__) or self._rules.is_opaque(module)
        )
        return is_opaque and id(frame.f_code) not in _always_watched

    def enter(self, frame: FrameType) -> bool:
        code, caller = frame.f_code, self._steps[-1] if self._steps else None
        if code is not _call.__code__:
            if caller is None or frame.f_back is not caller.frame or self.ignores(frame):
                return False
            if caller.callee is Callee.OPAQUE and id(code) not in _always_watched:
                return False
        step = Step(frame, bytecode.listing_of(code))
        first = None if code.co_flags & _RESUMABLE else step.first_argument()
        if self._rules.is_opaque_method(step.module(), first):
            if code.co_name in _TEXT_METHODS:
                self.objects.stand_in_texts.update(re.findall(r"[a-z]+\d+", repr(first)))
            return False
        self._adopt_own_objects(step, first, caller.site if caller else None)
        self.reads.codes_run.add(id(code))
        self._steps.append(step)
        return True

    def is_current(self, frame: FrameType) -> bool:
        return bool(self._steps) and self._steps[-1].frame is frame

    def before_instruction(self, frame: FrameType) -> None:
        step = self._steps[-1]
        last = step.instruction
        try:
            instruction = step.instruction = step.listing.instructions[frame.f_lasti]
            if last is not None:
                if last.name == "PRECALL":
                    return
                self._adopt_result(step, last)
            step.callee, step.site, step.seen = Callee.NATIVE, None, ()
            if handler := self._instructions.handlers.get(instruction.name, _unknown):
                handler(step)
        except Exception as error:
            self._stop_for(error)

    def raised(self, error: BaseException) -> None:
        """An error that Python code raised on purpose, a real run would raise as well."""
        step = self._steps[-1]
        is_raised_by_callee = step.site is not None and step.callee is Callee.PYTHON
        is_ordinary = isinstance(error, Stopped | StopIteration | GeneratorExit | KeyError)
        if not (is_raised_by_callee or is_ordinary) and self.objects.holds_stand_in(step.seen):
            self.suspect_error = self.suspect_error or error

    def leave(self, frame: FrameType, result: Any) -> None:
        self._steps.pop()
        try:
            if self._steps and self._steps[-1].callee is Callee.NATIVE:
                self.objects.use(result)
        except Exception as error:
            self._stop_for(error)

    def _close_generators(self) -> None:
        """Those that a traceback keeps would otherwise end later, unwatched."""
        for generator in filter(None, self.objects.generators()):
            with contextlib.suppress(Stopped, Exception):
                call_watched(generator.close)

    def _adopt_result(self, step: Step, last: bytecode.Instruction) -> None:
        if (makes := self._makers.get(last.name)) is None:
            makes = self._makers[last.name] = bool(_MAKERS.match(last.name))
        slot = last.arg if last.name == "MAKE_CELL" else step.instruction.top - 1
        if makes and slot >= 0 and step.slots.is_only_holder(slot):
            self.objects.made(step.slots[slot])

    def _adopt_own_objects(self, step: Step, first: Any, site: Site | None) -> None:
        """Those that the interpreter makes for a call, with no instruction."""
        listing, slots, objects = step.listing, step.slots, self.objects
        code = step.frame.f_code
        for slot in listing.own_cells:
            if type(slots[slot]) is CellType:
                objects.adopt(slots[slot])
        if listing.keyword_slot is not None and not code.co_flags & _RESUMABLE:
            objects.adopt(step.variable(listing.keyword_slot))
        if self._rules.is_made_for_call(first):
            objects.adopt(first)
        if site and site.constructs and code.co_name != "__new__":
            # An instance from a `__new__` written in Python is fresh only if that made it.
            if type(first) is site.constructs and not inspect.isfunction(site.constructs.__new__):
                objects.adopt(first)
            site.constructs = None

    def _place(self) -> str:
        """The innermost line of the user's that is running, or else the innermost of all."""
        frames = [
            step.frame for step in self._steps if id(step.frame.f_code) not in _always_watched
        ]
        users = [frame for frame in frames if _frames.is_users(frame)] or frames
        return _frames.place(users[-1].f_code.co_filename, users[-1].f_lineno) if users else "it"

    def _stop_for(self, error: Exception) -> None:
        """Any other error comes from an operand that is not what the instruction takes."""
        is_known = isinstance(error, UnwatchableError)
        if self._object_to(
            error if is_known else UnwatchableError(f"cannot be watched ({error!r})")
        ):
            raise Stopped

    def _object_to(self, error: Exception) -> bool:
        """Return whether the run must stop."""
        if self._is_lenient and not isinstance(error, UnsafeError):
            if isinstance(error, ChangeError):
                self.lasting_changes.append(f"{self._place()} {error}")
            return False
        self.reason = self.reason or f"{self._place()} {error}"
        return True


def _unknown(step: Step) -> None:
    raise UnwatchableError(f"runs the instruction {step.instruction.name}, which cannot be watched")
