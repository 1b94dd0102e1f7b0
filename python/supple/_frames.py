"""Finding the user's line among Python's frames."""

import sys
from types import FrameType

_PASSED_OVER = {"supple", "torch", "sympy", *sys.stdlib_module_names} - {"__main__"}


def is_users(frame: FrameType) -> bool:
    """Whether its code is not ours, nor PyTorch's, nor Python's own."""
    return str(frame.f_globals.get("__name__")).partition(".")[0] not in _PASSED_OVER


def user_frame() -> FrameType:
    """The innermost such frame on this thread's stack, or else the outermost of all."""
    frame = sys._getframe()
    while frame.f_back and not is_users(frame):
        frame = frame.f_back
    return frame


def place(path: str, line: int | None) -> str:
    """Such as "model.py:41"."""
    return f"{path.rpartition('/')[2]}:{line}"
