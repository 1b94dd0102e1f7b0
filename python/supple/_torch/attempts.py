"""Tracing again with fewer symbolic sizes until it works, and saying why if it never does."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from torch._subclasses import fake_tensor
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from supple import _frames
from supple._core import Error
from supple._torch.sizes import Generality
from supple._torch.state import State
from supple._torch.trace import NotCapturableError, StateChangedError

Result = TypeVar("Result")

_NEEDS_DATA = (
    GuardOnDataDependentSymNode,
    fake_tensor.DataDependentOutputException,
    fake_tensor.DynamicOutputShapeException,
    fake_tensor.UnsupportedOperatorException,
)


def first_success(
    attempt: Callable[[State, Generality], Result],
    roots: Iterable[Any],
    generalities: Iterable[Generality] = Generality,
) -> Result:
    """The function's own exceptions pass through, as they would in eager mode."""
    roots = tuple(roots)
    *earlier, last = generalities
    for generality in earlier:
        try:
            return _settled(attempt, roots, generality)
        except NotCapturableError:
            raise
        except Exception:
            continue
    try:
        return _settled(attempt, roots, last)
    except _NEEDS_DATA as error:
        raise NotCapturableError(f"{_place_of(error)} needs the values in a tensor") from error
    except RuntimeError as error:
        text = str(error)
        if isinstance(error, Error):
            raise
        if any(
            sign in text for sign in ("FakeTensor", "tensor subclass", "fake impl", "meta tensor")
        ):
            raise NotCapturableError(f"{_place_of(error)} needs a real tensor ({text})") from error
        raise Error(f"{_place_of(error)}: {text}") from error


def _settled(
    attempt: Callable[[State, Generality], Result], roots: tuple[Any, ...], generality: Generality
) -> Result:
    first = State(*roots)
    try:
        return attempt(first, generality)
    except StateChangedError:
        pass
    try:
        return attempt(State(*roots), generality)
    except StateChangedError as error:
        first.restore()
        raise NotCapturableError(f"each call changes {error}") from None


def _place_of(error: BaseException) -> str:
    """The innermost line on the way to the error that is not PyTorch's or ours."""
    place = "it"
    step = error.__traceback__
    while step is not None:
        if _frames.is_users(step.tb_frame):
            place = _frames.place(step.tb_frame.f_code.co_filename, step.tb_lineno)
        step = step.tb_next
    return place
