"""Checks on the options that several entry points share."""

import operator

from supple._core import Error


def thread_count(threads: int | None) -> int:
    """As the compiler takes it: 0 for the default."""
    if threads is None:
        return 0
    if not hasattr(threads, "__index__") or not 0 < threads < 2**31:
        raise Error(f"threads must be a positive integer, not {threads!r}")
    return operator.index(threads)
