import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypedDict

__version__: str

class Error(RuntimeError):
    """A bad model, a bad input or an unsupported feature."""

class BadIndexError(Error, IndexError):
    """An index that is out of range."""

class TensorInfo:
    """An input or output of a program."""

    @property
    def name(self) -> str:
        """As the model has it."""
    @property
    def dtype(self) -> str:
        """NumPy's name for it, such as 'float32' or 'str'."""
    @property
    def keys(self) -> list[int | str] | None:
        """If it is a list of dicts, their keys; otherwise None."""
    @property
    def shape(self) -> tuple[int | str, ...]:
        """Fixed sizes as ints, and names or formulas as strings."""

class Program:
    """A model compiled once, to run on any shape."""

    @property
    def device(self) -> str:
        """Such as 'cpu' or 'cuda:0'."""
    @property
    def inputs(self) -> list[TensorInfo]:
        """What a call takes, in order."""
    @property
    def outputs(self) -> list[TensorInfo]:
        """What a call gives, in order."""
    @property
    def metadata(self) -> dict[str, str]:
        """The key-value metadata of an ONNX model."""
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Run on arrays, given in order or by name. One output is an array, several a tuple."""
    def with_outputs(self, names: Sequence[str]) -> Program:
        """Compile a program that computes only these outputs, and shares the weights."""
    def explain(self) -> str:
        """The kernels, what each fused, and memory as a formula."""
    def carry(self, links: Mapping[str, str]) -> Stream:
        """A stream in which these outputs become these inputs of the next call."""
    def release_memory(self) -> None:
        """Free the working memory that is kept between calls."""
    def save(
        self, path: str | os.PathLike[str], *, opset: int = 20, targets: Sequence[str] = ()
    ) -> None:
        """Write an .onnx, .mlir or .sir file, or a .supple file with code for `targets`."""
    def _repr_html_(self) -> str: ...

class Stream:
    """A program that keeps state from call to call."""

    @property
    def inputs(self) -> list[TensorInfo]:
        """What a call takes, in order."""
    @property
    def outputs(self) -> list[TensorInfo]:
        """What a call gives, in order."""
    @property
    def state(self) -> dict[str, Any]:
        """A copy of each carried input, by name."""
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Run on the inputs that are not carried, and give the outputs that are not."""
    def reset(self) -> None:
        """Forget the state."""

class _Stats(TypedDict):
    captures: int
    concretizations: int
    kernels_compiled: int
    kernels_launched: int
    eager_calls: int
    fallback_ops: dict[str, int]

def load(
    path: str | os.PathLike[str],
    threads: int,
    precision: str,
    unread_padding: bool,
    device: str,
    disabled: list[str],
    /,
) -> Program: ...
def load_bytes(
    model: bytes,
    threads: int,
    precision: str,
    unread_padding: bool,
    device: str,
    disabled: list[str],
    folder: str,
    /,
) -> Program: ...
def stats() -> _Stats:
    """Totals for the whole process."""

def with_notes(program: Program, /) -> Program: ...
def describe(program: Program, /) -> tuple[str, str]: ...
def time_program(program: Program, call: Callable[[], Any], /) -> tuple[str, str]: ...
def time_graphs(call: Callable[[], Any], /) -> tuple[str, str] | None: ...
def logs_to_stderr() -> bool: ...

build: Any  # Wrapped, and typed, by `supple.build`.

# These serve `supple.onnxruntime`.

class StopFlag:
    @property
    def is_set(self) -> bool: ...
    @is_set.setter
    def is_set(self, value: bool) -> None: ...
    # Makes the call, whose loops raise `InterruptedError` once the flag is set.
    def watch(self, call: Callable[[], Any], /) -> Any: ...

def is_other_format(model: str | bytes, /) -> bool: ...
def describe_onnx(program: Program, /) -> dict[str, Any]: ...
def has_external_data(model: bytes, /) -> bool: ...

max_threads: int

# The rest serves `supple._torch`.

class Runner:
    def __init__(
        self,
        json: str,
        hosts: Callable[[str], Any],
        freezing: int,
        threads: int = 0,
        precision: str = "",
        unread_padding: bool = False,
        /,
    ) -> None: ...
    @property
    def host_ops(self) -> list[str]: ...
    @property
    def program(self) -> Program | None: ...
    def run(self, inputs: list[Any], /) -> list[Any]: ...
    def attempt(self, inputs: tuple[Any, ...], /) -> tuple[Any, ...] | None: ...
    def set_replaced_inputs(self, positions: list[int], /) -> None: ...
    def explain(self) -> str: ...

class Capture:
    def __init__(self, description: Any, runner: Runner, finish: Any, /) -> None: ...
    @property
    def calls(self) -> int: ...
    def attempt(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], raises: bool, /
    ) -> tuple[int, Any]: ...
    def why_declined(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], absent: Any, /
    ) -> tuple[int, int, Any, Any]: ...

class Dispatcher:
    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...

def export_program(
    json: str,
    hosts: Callable[[str], Any],
    constants: dict[str, Any],
    examples: list[Any],
    threads: int,
    precision: str,
    unread_padding: bool,
    /,
) -> tuple[Program, list[str]]: ...
def is_native(target: str, /) -> bool: ...
def dict_version(mapping: dict[Any, Any], /) -> int: ...
def stride_order(tensor: Any, /) -> list[int]: ...
def check_precision(name: str, /) -> None: ...
def release_memory() -> None: ...
def refresh() -> None: ...
def count_capture() -> None: ...
def count_eager_call() -> None: ...
def count_fallback(op: str, /) -> None: ...
