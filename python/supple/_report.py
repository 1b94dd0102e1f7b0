"""`supple.report`."""

import functools
import html
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from supple import _core
from supple._core import Error, Program


@dataclass(frozen=True)
class Report:
    """What `supple.report` found. A notebook shows the page, and `print` the text."""

    html: str = field(repr=False)
    """One self-contained web page."""
    text: str
    """The slowest kernels if there were arguments, and otherwise what `explain` gives."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the page."""
        try:
            Path(path).write_text(self.html, encoding="utf-8")
        except (OSError, TypeError, ValueError) as error:
            raise Error(f"cannot write {path}: {error}") from error

    def __str__(self) -> str:
        return self.text

    def _repr_html_(self) -> str:
        # In a frame with an origin of its own, neither page can reach or restyle the other.
        return (
            '<iframe sandbox="allow-scripts" title="Supple report"'
            f' style="width:100%;height:720px;border:0" srcdoc="{html.escape(self.html)}"></iframe>'
        )


def report(model: Any, /, *args: Any, **kwargs: Any) -> Report:
    """Describe a `Program`, or a result of `supple.compile` or `torch.compile`, kernel by kernel.

    With arguments, it calls the model once, repeats that call's kernels for about a second, and
    adds the time of each and a roofline plot. Of a compiled model's graphs, it shows the one that
    takes the most time, or with no arguments the latest.

        supple.report(program, ids, mask).save("report.html")
    """
    has_arguments = bool(args or kwargs)
    if isinstance(model, Program):
        program = _core.with_notes(model)
        call = functools.partial(program, *args, **kwargs)
        return Report(
            *(_core.time_program(program, call) if has_arguments else _core.describe(program))
        )
    if hasattr(model, "_torchdynamo_orig_callable") or hasattr(model, "dynamo_ctx"):
        model = _ThroughBackend(model)
    if not hasattr(type(model), "_programs"):
        takes = "a Program, or a result of supple.compile or torch.compile"
        raise Error(f"report takes {takes}, not {type(model).__name__}")
    if has_arguments:
        return _time_compiled(model, functools.partial(model, *args, **kwargs))
    if programs := model._programs():
        return Report(*_core.describe(programs[0]))
    raise Error(
        "nothing is captured yet: call the model first, or give report its arguments."
        f" explain() says: {model.explain().strip()}"
    )


@dataclass(frozen=True)
class _ThroughBackend:
    """Gives a result of `torch.compile` what a report asks of one of `supple.compile`."""

    compiled: Callable[..., Any]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.compiled(*args, **kwargs)

    def explain(self) -> str:
        return 'only the graphs that Dynamo gives to backend="supple" have kernels\n'

    def _programs(self) -> list[Program]:
        from supple._torch.backend import programs_of

        return programs_of(self.compiled)


def _time_compiled(model: Any, call: Callable[[], Any]) -> Report:
    before = _core.stats()["eager_calls"]
    found = _core.time_graphs(call)
    if found is None:
        text = f"PyTorch ran this call eagerly, so there are no kernels to time.\n{model.explain()}"
        return Report(f"<!doctype html><title>Supple</title><pre>{html.escape(text)}</pre>", text)
    page, text = found
    if _core.stats()["eager_calls"] > before:
        text += "PyTorch ran part of this call eagerly, which is not timed. explain() says why.\n"
    return Report(page, text)
