"""`InferenceSession`: a program, called as ONNX Runtime is."""

import os
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from supple import _core
from supple.onnxruntime import _errors
from supple.onnxruntime._binding import IOBinding
from supple.onnxruntime._description import Description, ModelMetadata, NodeArg
from supple.onnxruntime._element_types import element_type_of
from supple.onnxruntime._loading import load_program, save_model
from supple.onnxruntime._options import SHRINK_ARENAS, RunOptions, SessionOptions
from supple.onnxruntime._process import PROVIDER, check_providers
from supple.onnxruntime._value import OrtValue

# Past this many lists of output names, a new one is served by the whole model.
_MAX_SELECTIONS = 32
_TERMINATED = "Exiting due to terminate flag being set to true."  # Callers look for these words.


class _Selection(NamedTuple):
    """How to get one list of outputs."""

    program: _core.Program
    gives_one: bool
    picks: list[int] | None  # None if the program's outputs are just those, in that order.


class InferenceSession:
    """Compiles a model, given as a path or as bytes. Any number of threads may call it at once."""

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Sequence[str | tuple[str, dict[Any, Any]]] | None = None,
        provider_options: Sequence[dict[Any, Any]] | None = None,
        **ignored: Any,
    ) -> None:
        if not isinstance(path_or_bytes, str | os.PathLike | bytes):
            raise TypeError(f"a model is a path or bytes, not {type(path_or_bytes).__name__}")
        if not isinstance(sess_options, SessionOptions | None):
            raise TypeError(f"sess_options must be our SessionOptions, not {type(sess_options)}")
        check_providers(providers)
        model = os.fspath(path_or_bytes)
        options = sess_options or SessionOptions()
        self._program = load_program(model, options)
        self._description = Description(self._program, options._fixed_sizes)
        # Other packages read these, although ONNX Runtime calls them private.
        self._model_bytes = model if isinstance(model, bytes) else None
        self._model_path = None if isinstance(model, bytes) else model
        self._sess_options = options
        self._providers = [PROVIDER]
        self._provider_options: dict[str, dict[str, str]] = {PROVIDER: {}}
        self._inputs_meta = self._description.inputs
        self._outputs_meta = self._description.outputs
        self._model_meta = self._description.metadata

        self._checks_sizes = bool(options._fixed_sizes)
        self._output_names = [output.name for output in self._program.outputs]
        self._everything = _Selection(self._program, len(self._output_names) == 1, None)
        self._selections: dict[tuple[str, ...], _Selection] = {(): self._everything}
        if options.optimized_model_filepath:
            save_model(model, self._program, options.optimized_model_filepath)
        if options.enable_profiling:
            warnings.warn("no profile is written: use supple.report(session.program)", stacklevel=2)

    @property
    def program(self) -> _core.Program:
        """Supple's own form of the model, for `explain`, `save` and `supple.report`."""
        return self._program

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """Compute the named outputs, or all. The first call for just some compiles that part."""
        if output_names is None:
            program, gives_one, picks = self._everything
        else:
            key = tuple(output_names)
            program, gives_one, picks = self._selections.get(key) or self._select(key)
        if self._checks_sizes:
            self._check_feed(input_feed)
        try:
            if run_options is None:
                results = program(**input_feed)
            else:
                results = _call_until_terminated(program, input_feed, run_options)
                if run_options._entries.get(SHRINK_ARENAS):
                    program.release_memory()
        except _core.Error as error:
            return self._after_failure(error, output_names, input_feed, run_options)
        if picks is None:
            return [results] if gives_one else [*results]
        return [results if gives_one else results[pick] for pick in picks]

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        feed = {name: value.numpy() for name, value in input_dict_ort_values.items()}
        return [OrtValue(result) for result in self.run(output_names, feed, run_options)]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], None],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Run on another thread, which then calls `callback(results, user_data, error_text)`."""
        feed = dict(input_feed)

        def work() -> None:
            try:
                results, message = self.run(output_names, feed, run_options), ""
            except (_core.Error, ValueError) as error:
                results, message = [], str(error)
            callback(results, user_data, message)

        threading.Thread(target=work).start()

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        iobinding._run(self, run_options)

    def get_inputs(self) -> list[NodeArg]:
        return list(self._description.inputs)

    def get_outputs(self) -> list[NodeArg]:
        return list(self._description.outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        return list(self._description.optional_inputs)

    def get_modelmeta(self) -> ModelMetadata:
        return self._description.metadata

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return [PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {PROVIDER: {}}

    def set_providers(self, providers: Any = None, provider_options: Any = None) -> None:
        check_providers(providers)

    def disable_fallback(self) -> None:
        """There is no other provider to fall back on."""

    def enable_fallback(self) -> None:
        """There is no other provider to fall back on."""

    def get_profiling_start_time_ns(self) -> int:
        return 0

    def end_profiling(self) -> str:
        """No profile is written, so this is no file's name."""
        return ""

    def _select(self, names: tuple[str, ...]) -> _Selection:
        for name in names:
            if name not in self._output_names:
                raise _errors.InvalidArgument(
                    f"there is no output named {name!r}; the outputs are {self._output_names}"
                )
        has_room = len(self._selections) <= _MAX_SELECTIONS
        given = [name for name in dict.fromkeys(self._output_names) if name in names]
        program = self._program
        if has_room and set(given) != set(self._output_names):
            program = program.with_outputs(given)
        else:
            given = self._output_names
        picks = None if given == list(names) else [given.index(name) for name in names]
        selection = _Selection(program, len(given) == 1, picks)
        if has_room:
            self._selections[names] = selection
        return selection

    def _after_failure(
        self,
        error: _core.Error,
        output_names: Sequence[str] | None,
        feed: Mapping[str, Any],
        run_options: RunOptions | None,
    ) -> list[Any]:
        """Raise what ONNX Runtime would, unless it would have run without the feed's Nones."""
        if isinstance(error, _errors.Fail):
            raise error
        given = {name: value for name, value in feed.items() if value is not None}
        if len(given) < len(feed):
            return self.run(output_names, given, run_options)
        self._check_feed(feed)
        kind = _errors.InvalidArgument if isinstance(error, IndexError) else _errors.Fail
        raise kind(str(error)) from None

    def _check_feed(self, feed: Mapping[str, Any]) -> None:
        inputs = self._description.inputs
        if missing := [each.name for each in inputs if each.name not in feed]:
            raise ValueError(
                f"Required inputs ({missing}) are missing from input feed ({list(feed)})."
            ) from None
        by_name = {each.name: each for each in inputs + self._description.optional_inputs}
        for name, value in feed.items():
            if name not in by_name:
                fault: str | None = f"there is no input named {name!r}; there are {list(by_name)}"
            else:
                fault = _misfit(value, by_name[name])
            if fault:
                raise _errors.InvalidArgument(fault) from None


def _misfit(value: Any, wanted: NodeArg) -> str | None:
    """What is wrong with an array, by the model's statement of that input alone."""
    if not isinstance(value, np.ndarray | OrtValue):
        return None
    array = np.asarray(value)
    kind = f"tensor({element_type_of(array.dtype).name})"
    stated = wanted.type.removeprefix("optional(").replace("))", ")")
    if kind != stated and (kind, stated) != ("tensor(int32)", "tensor(int64)"):
        return f'input "{wanted.name}" should be {wanted.type}, but is {kind}'
    sizes = wanted.shape
    fits = len(sizes) == array.ndim and all(
        size == given or not isinstance(size, int)
        for size, given in zip(sizes, array.shape, strict=True)
    )
    if sizes and not fits:
        return f'input "{wanted.name}" should have the shape {sizes}, but has {list(array.shape)}'
    return None


def _call_until_terminated(
    program: _core.Program, feed: Mapping[str, Any], options: RunOptions
) -> Any:
    try:
        results = None if options.terminate else options._stop.watch(lambda: program(**feed))
    except InterruptedError:
        raise _errors.Fail(_TERMINATED) from None
    if results is None or options.terminate:
        raise _errors.Fail(_TERMINATED)
    return results
