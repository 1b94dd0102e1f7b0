"""Hearing from the interpreter of each frame that starts, and of each instruction of chosen ones.

Python 3.12 brought `sys.monitoring`. There `sys.settrace` is not enough, as another thread that
runs the same code switches its events off.
"""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import Any, Protocol

from supple._watch.rules import UnwatchableError


class Listener(Protocol):
    """A method that raises has the frame raise, and later events still come."""

    def ignores(self, frame: FrameType) -> bool:
        """Whether no frame of this code is ever followed."""

    def enter(self, frame: FrameType) -> bool:
        """A frame starts or resumes. Return whether to follow it until it leaves."""

    def is_current(self, frame: FrameType) -> bool:
        """Whether it is the innermost of those that are followed."""

    def before_instruction(self, frame: FrameType) -> None: ...

    def raised(self, error: BaseException) -> None: ...

    def leave(self, frame: FrameType, result: Any) -> None: ...


_thread = threading.local()


def current() -> Any:
    """The listener of this thread, or None."""
    return getattr(_thread, "listener", None)


@contextlib.contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """Only what `call_heard` calls is sure to be heard."""
    outer, _thread.listener = current(), listener
    try:
        with _subscribed():
            yield
    finally:
        _thread.listener = outer


if sys.version_info >= (3, 12):
    _monitoring, _events = sys.monitoring, sys.monitoring.events
    _SPARE_TOOLS = (4, 3)  # The other ids have agreed uses.
    _OF_ALL_CODE = (
        _events.PY_START | _events.PY_RESUME | _events.PY_THROW | _events.PY_UNWIND | _events.RAISE
    )
    _OF_FOLLOWED_CODE = _events.INSTRUCTION | _events.PY_RETURN | _events.PY_YIELD
    _lock = threading.RLock()
    _tools: list[int] = []  # The id in use, once for each subscription.
    _followed: dict[int, CodeType] = {}

    def call_heard(function: Callable[..., Any], /, *args: Any) -> Any:
        return function(*args)

    def call_unheard(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """For code that is not followed, which may run faster this way."""
        return function(*args, **kwargs)

    @contextlib.contextmanager
    def _subscribed() -> Iterator[None]:
        with _lock:
            free = _tools or [tool for tool in _SPARE_TOOLS if not _monitoring.get_tool(tool)]
            if not free:
                raise UnwatchableError("cannot be watched, as sys.monitoring has no id to spare")
            tool = free[0]
            if not _tools:
                _monitoring.use_tool_id(tool, "supple")
                for event, callback in _CALLBACKS.items():
                    _monitoring.register_callback(tool, event, callback)
                _monitoring.set_events(tool, _OF_ALL_CODE)
            _tools.append(tool)
        try:
            yield
        finally:
            with _lock:
                _tools.pop()
                if not _tools:
                    _monitoring.set_events(tool, 0)
                    while _followed:
                        _monitoring.set_local_events(tool, _followed.popitem()[1], 0)
                    _monitoring.free_tool_id(tool)

    def _on_start(code: CodeType, offset: int, thrown: BaseException | None = None) -> Any:
        listener, frame = getattr(_thread, "listener", None), sys._getframe(1)
        if listener is None:
            return None
        if listener.ignores(frame):
            return _monitoring.DISABLE if thrown is None else None
        if listener.enter(frame) and id(code) not in _followed:
            _followed[id(code)] = code
            _monitoring.set_local_events(_tools[0], code, _OF_FOLLOWED_CODE)
        return None

    def _if_current(tell: Callable[[Listener, FrameType, Any], None]) -> Callable[..., None]:
        def callback(code: CodeType, offset: int, value: Any = None) -> None:
            listener, frame = getattr(_thread, "listener", None), sys._getframe(1)
            if listener is not None and listener.is_current(frame):
                tell(listener, frame, value)

        return callback

    _on_result = _if_current(lambda listener, frame, result: listener.leave(frame, result))
    _CALLBACKS = {
        _events.PY_START: _on_start,
        _events.PY_RESUME: _on_start,
        _events.PY_THROW: _on_start,
        _events.INSTRUCTION: _if_current(lambda each, frame, _: each.before_instruction(frame)),
        _events.RAISE: _if_current(lambda listener, frame, error: listener.raised(error)),
        _events.PY_RETURN: _on_result,
        _events.PY_YIELD: _on_result,
        _events.PY_UNWIND: _if_current(lambda listener, frame, _: listener.leave(frame, None)),
    }

else:

    def call_heard(function: Callable[..., Any], /, *args: Any) -> Any:
        return _call_with_trace(_on_call, function, args, {})

    def call_unheard(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """For code that is not followed, which may run faster this way."""
        return _call_with_trace(None, function, args, kwargs)

    _subscribed = contextlib.nullcontext

    def _call_with_trace(trace: Any, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        outer = sys.gettrace()
        sys.settrace(trace)
        try:
            return function(*args, **kwargs)
        finally:
            sys.settrace(outer)

    def _on_call(frame: FrameType, event: str, argument: Any) -> Any:
        if not _thread.listener.enter(frame):
            return None
        frame.f_trace_lines, frame.f_trace_opcodes = False, True
        return _on_event

    def _on_event(frame: FrameType, event: str, argument: Any) -> Any:
        listener = _thread.listener
        try:
            if not listener.is_current(frame):
                return None
            if event == "opcode":
                listener.before_instruction(frame)
            elif event == "return":
                listener.leave(frame, argument)
            elif event == "exception":
                listener.raised(argument[1])
        except BaseException:
            frame.f_trace = _Restart(frame)  # type: ignore[assignment]
            raise
        return _on_event

    class _Restart:
        """Python stops tracing when a trace function raises, and then drops the frame's own. This
        takes that one's place, and starts again as it is dropped."""

        def __init__(self, frame: FrameType) -> None:
            self._frame = frame

        def __del__(self) -> None:
            self._frame.f_trace = _on_event
            sys.settrace(_on_call)
