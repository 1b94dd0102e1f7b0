"""The log of captures and plans: the logger "supple", and standard error with `SUPPLE_LOG`."""

import contextlib
import logging
import sys

from supple import _core, _frames

_LOGGER = logging.getLogger("supple")


def is_on() -> bool:
    return _LOGGER.isEnabledFor(logging.INFO) or _core.logs_to_stderr()


def write(event: str, level: int = logging.INFO) -> None:
    """Log one line, with the user's line that led to it."""
    if not (is_on() or _LOGGER.isEnabledFor(level)):
        return
    caller = _frames.user_frame()
    line = f"{event} (called from {_frames.place(caller.f_code.co_filename, caller.f_lineno)})"
    line = "".join(c if c.isprintable() else repr(c)[1:-1] for c in line)
    _LOGGER.log(level, "%s", line)
    # With no handler set up, Python prints a warning itself.
    if _core.logs_to_stderr() and (level <= logging.INFO or _LOGGER.hasHandlers()):
        with contextlib.suppress(OSError, ValueError):  # A closed pipe must fail no call.
            print(f"supple: {line}", file=sys.stderr)
