"""Tracing again with fewer symbolic sizes until it works, and saying why if it never does."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from torch._subclasses import fake_tensor
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from supple import _frames
from supple._core import Error
from supple._torch.sizes import Generality
from supple._torch.trace import NotCapturableError

Result = TypeVar("Result")

_NEEDS_DATA = (
    GuardOnDataDependentSymNode,
    fake_tensor.DataDependentOutputException,
    fake_tensor.DynamicOutputShapeException,
    fake_tensor.UnsupportedOperatorException,
)


def first_success(
    attempt: Callable[[Generality], Result], generalities: Iterable[Generality] = Generality
) -> Result:
    """The function's own exceptions pass through, as they would in eager mode."""
    *earlier, last = generalities
    for generality in earlier:
        try:
            return attempt(generality)
        except NotCapturableError:
            raise
        except Exception:
            continue
    try:
        return attempt(last)
    except _NEEDS_DATA as error:
        raise NotCapturableError(f"{place_of(error)} needs the values in a tensor") from error
    except RuntimeError as error:
        text = str(error)
        if isinstance(error, Error):
            raise
        if any(
            sign in text for sign in ("FakeTensor", "tensor subclass", "fake impl", "meta tensor")
        ):
            raise NotCapturableError(f"{place_of(error)} needs a real tensor ({text})") from error
        raise Error(f"{place_of(error)}: {text}") from error


def place_of(error: BaseException) -> str:
    """The innermost line on the way to the error that is not PyTorch's or ours, or the call's."""
    caller = _frames.user_frame()
    place = _frames.place(caller.f_code.co_filename, caller.f_lineno)
    step = error.__traceback__
    while step is not None:
        if _frames.is_users(step.tb_frame):
            place = _frames.place(step.tb_frame.f_code.co_filename, step.tb_lineno)
        step = step.tb_next
    return place


def reason_for(error: Exception) -> str:
    """Why a trace that raised this cannot be used, in one line."""
    if isinstance(error, NotCapturableError):
        return error.reason
    text = str(error).partition("\n")[0]
    return text if isinstance(error, Error) else f"{place_of(error)} cannot be traced ({text})"
