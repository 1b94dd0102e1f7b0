"""`supple.report`."""

import functools
import html
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from supple import _core
from supple._core import Error, Program

_MAX_WARM_UPS = 4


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
    """Describe a `Program`, or a result of `supple.compile`, kernel by kernel.

    With arguments, it calls the model on them for about a second, and adds the time of each kernel
    and a roofline plot. So whatever a call changes is changed many times. Of a compiled model's
    graphs, it shows the one that takes the most time, or with no arguments the latest.

        supple.report(program, ids, mask).save("report.html")
    """
    if isinstance(model, Program):
        model = _core.with_notes(model)
    elif not hasattr(type(model), "_programs"):
        found = type(model).__name__
        raise Error(f"report takes a Program or a result of supple.compile, not {found}")
    call = functools.partial(model, *args, **kwargs) if args or kwargs else None
    for _ in range(_MAX_WARM_UPS if call else 0):
        # A call that fills a cache is not of the same kind as the next.
        before = _core.stats()["concretizations"]
        model(*args, **kwargs)
        if _core.stats()["concretizations"] == before:
            break
    programs = [model] if isinstance(model, Program) else model._programs()
    if not programs:
        raise Error("nothing is captured yet: call the model first, or give report its arguments")
    return Report(*_core.report(programs, call))
