import os
from collections.abc import Callable, Sequence
from typing import Any, TypedDict

__version__: str

class Error(RuntimeError): ...

class TensorInfo:
    @property
    def name(self) -> str: ...
    @property
    def dtype(self) -> str: ...
    @property
    def shape(self) -> tuple[int | str, ...]: ...

class Program:
    @property
    def device(self) -> str: ...
    @property
    def inputs(self) -> list[TensorInfo]: ...
    @property
    def outputs(self) -> list[TensorInfo]: ...
    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...
    def explain(self) -> str: ...
    def save(
        self, path: str | os.PathLike[str], *, opset: int = 20, targets: Sequence[str] = ()
    ) -> None: ...

class _Stats(TypedDict):
    captures: int
    concretizations: int
    kernels_compiled: int
    kernels_launched: int
    fallback_ops: dict[str, int]

def load(
    path: str | os.PathLike[str], threads: int, device: str, disabled: list[str], /
) -> Program: ...
def stats() -> _Stats: ...

build: Any  # Wrapped, and typed, by `supple.build`.

# The rest serves `supple._torch`.

class Runner:
    def __init__(self, json: str, hosts: Callable[[str], Any], freezes: bool, /) -> None: ...
    @property
    def host_ops(self) -> list[str]: ...
    def run(self, inputs: list[Any], /) -> list[Any]: ...
    def explain(self) -> str: ...

class Capture:
    def __init__(
        self,
        pattern: list[Any],
        watches: list[Any],
        probes: list[Any],
        held: list[Any],
        input_count: int,
        runner: Runner,
        finish: Any,
        /,
    ) -> None: ...
    def attempt(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], raises: bool, /
    ) -> tuple[int, Any]: ...

class Dispatcher:
    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...

def export_program(
    json: str,
    hosts: Callable[[str], Any],
    constants: dict[str, Any],
    examples: list[Any],
    threads: int,
    /,
) -> tuple[Program, list[str]]: ...
def is_native(target: str, /) -> bool: ...
def stride_order(tensor: Any, /) -> list[int]: ...
def refresh() -> None: ...
def count_capture() -> None: ...
def count_fallback(op: str, /) -> None: ...
