"""Compile a model once and run it on any shape.

`compile` speeds up a PyTorch model in place of its call. `load` and `export` make a `Program`,
which runs with no framework and can be saved. `report` shows what was fused and where time goes,
and the logger "supple" says at INFO why anything is compiled again.
"""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from supple import _core, build
from supple._core import Error, Program, TensorInfo, __version__, stats
from supple._options import DEFAULTS, checked_options
from supple._report import Report, report

__all__ = [
    "Error",
    "Program",
    "Report",
    "TensorInfo",
    "__version__",
    "build",
    "compile",
    "export",
    "load",
    "refresh",
    "report",
    "stats",
]


def load(
    path: str | os.PathLike[str] | bytes,
    *,
    threads: int | None = None,
    device: str = "cpu",
    precision: str | None = None,
    unread_padding: bool = False,
    disabled_passes: Sequence[str] = (),
) -> Program:
    """Read and compile an `.onnx`, `.pt2` or `.sir` file, or open a `.supple` file.

    ONNX and `.pt2` may also come under any other name, or as bytes. A `.supple` file holds machine
    code, so it must be trusted, and is opened only under that extension.
    A new size compiles nothing. `device` is "cpu", "cuda" or one such as "cuda:1".
    `threads` defaults to `SUPPLE_NUM_THREADS`, or else to every CPU that the process may use.
    `precision="bf16"` rounds the weights of products, and what they multiply, to that dtype.
    `unread_padding` says that the caller ignores the padded positions of each output, which are
    then skipped and hold zeros.
    `disabled_passes` names optional passes to leave out. The program keeps its own copy of the
    weights, so the file may change afterwards.

        program = supple.load("model.onnx")
        hidden = program(ids, attention_mask=mask)
    """
    if not isinstance(path, str | os.PathLike | bytes | bytearray | memoryview):
        raise Error(f"load takes the path or the bytes of a model file, not {type(path).__name__}")
    options = checked_options(threads, precision, unread_padding)
    names = [disabled_passes] if isinstance(disabled_passes, str) else disabled_passes
    disabled = [str(name) for name in names]
    if isinstance(path, str | os.PathLike):
        return _core.load(path, *options, str(device), disabled)
    return _core.load_bytes(bytes(path), *options, str(device), disabled, "")


def compile(
    model: Callable[..., Any],
    *,
    threads: int | None = None,
    precision: str | None = None,
    unread_padding: bool = False,
) -> Any:
    """Compile a PyTorch module or function. The result is called as it is, and gives its results.

    The first call captures the graph with every size symbolic. A later one captures again only if
    it differs in more than its sizes, or if the model branches on a size. Calls that need gradients
    get them. A call that reads what cannot be watched, or has an effect such as printing, runs
    eagerly, and the logger "supple" says why. `threads` defaults to `torch.get_num_threads()`.
    `precision` and `unread_padding` are as in `load`. The result has `explain()`,
    `release_memory()`, `refresh()`, and a module's attributes.

        fast = supple.compile(model)
        with torch.no_grad():
            result = fast(ids, mask)
    """
    import torch

    from supple._torch.compiled import CompiledFunction
    from supple._torch.compiled_module import CompiledModule

    if not callable(model):
        raise Error(f"compile takes a module or a function, not {type(model).__name__}")
    options = checked_options(threads, precision, unread_padding)
    if isinstance(model, CompiledFunction | CompiledModule):
        if options == DEFAULTS:
            return model
        model = model._module if isinstance(model, CompiledModule) else model._function
    if isinstance(model, torch.nn.Module):
        return CompiledModule(model, options)
    return CompiledFunction(model, options)


def export(
    model: Callable[..., Any],
    example_args: Any = (),
    example_kwargs: Mapping[str, Any] | None = None,
    *,
    threads: int | None = None,
    precision: str | None = None,
    unread_padding: bool = False,
) -> Program:
    """Capture a PyTorch module or function as a program, with a copy of its weights.

    The program takes the tensors among the arguments, in order, and returns those among the
    results. Every size stays dynamic unless the model fixes it, and all other arguments are fixed.

        supple.export(model, (ids, mask)).save("model.onnx")
    """
    from supple._torch.export import export

    if not callable(model):
        raise Error(f"export takes a module or a function, not {type(model).__name__}")
    args = tuple(example_args) if isinstance(example_args, tuple | list) else (example_args,)
    options = checked_options(threads, precision, unread_padding)
    return export(model, args, dict(example_kwargs or {}), options)


def refresh() -> None:
    """Have all compiled models pack their weights again. They see edits without it."""
    _core.refresh()
