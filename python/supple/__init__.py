"""Compile a model once and run it on any shape."""

import operator
import os
from collections.abc import Sequence

from supple import _core
from supple._core import Error, Program, TensorInfo, __version__, stats

__all__ = ["Error", "Program", "TensorInfo", "__version__", "load", "stats"]


def load(
    path: str | os.PathLike[str],
    *,
    threads: int | None = None,
    device: str = "cpu",
    disabled_passes: Sequence[str] = (),
) -> Program:
    """Read and compile an `.onnx` or `.sir` file. No later call compiles anything.

    `threads` defaults to `SUPPLE_NUM_THREADS`, or else to every CPU that the process may use.
    `disabled_passes` names optional passes to leave out. The program keeps its own copy of the
    weights, so the file may change afterwards.
    """
    if not isinstance(path, str | os.PathLike):
        raise Error(f"load takes the path of a model file, not {type(path).__name__}")
    count = 0 if threads is None else _thread_count(threads)
    names = [disabled_passes] if isinstance(disabled_passes, str) else disabled_passes
    return _core.load(path, count, str(device), [str(name) for name in names])


def _thread_count(threads: int) -> int:
    if not hasattr(threads, "__index__") or not 0 < threads < 2**31:
        raise Error(f"threads must be a positive integer, not {threads!r}")
    return operator.index(threads)
