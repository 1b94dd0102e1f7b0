"""Checks on the options that several entry points share."""

import operator
from typing import NamedTuple

from supple._core import Error, check_precision


class Options(NamedTuple):
    """As the compiler takes them."""

    threads: int = 0  # For the default.
    precision: str = ""  # Unchanged.
    unread_padding: bool = False


DEFAULTS = Options()


def checked_options(
    threads: int | None = None, precision: str | None = None, unread_padding: bool = False
) -> Options:
    if not isinstance(unread_padding, bool):
        raise Error(f"unread_padding must be True or False, not {unread_padding!r}")
    if precision is not None and (not isinstance(precision, str) or not precision):
        raise Error(f"precision must be a name such as 'bf16', or None, not {precision!r}")
    check_precision(precision or "")
    return Options(thread_count(threads), precision or "", unread_padding)


def thread_count(threads: int | None) -> int:
    """As the compiler takes it: 0 for the default."""
    if threads is None:
        return 0
    if not hasattr(threads, "__index__") or not 0 < threads < 2**31:
        raise Error(f"threads must be a positive integer, not {threads!r}")
    return operator.index(threads)
