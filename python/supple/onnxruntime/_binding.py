"""I/O binding: inputs and outputs that are named once, and used by many calls."""

import copy
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from supple.onnxruntime._errors import InvalidArgument
from supple.onnxruntime._options import RunOptions
from supple.onnxruntime._value import OrtValue, check_device, view_memory

if TYPE_CHECKING:
    from supple.onnxruntime._session import InferenceSession


class IOBinding:
    """Inputs are read where they lie. A result is copied into the memory that is bound for it."""

    def __init__(self, session: "InferenceSession") -> None:
        self._inputs: dict[str, Any] = {}
        self._targets: dict[str, OrtValue | None] = {}
        self._results: list[OrtValue] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        self._inputs[name] = arr_on_cpu

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        check_device(device_type)
        self._inputs[name] = view_memory(buffer_ptr, element_type, shape)

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs[name] = ortvalue.numpy()

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """With no `buffer_ptr`, each call gives a new array."""
        check_device(device_type)
        if buffer_ptr is None:
            self._targets[name] = None
        elif element_type is None or shape is None:
            raise ValueError(f"the memory for output {name!r} needs an element_type and a shape")
        else:
            self._targets[name] = OrtValue(view_memory(buffer_ptr, element_type, shape))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._targets[name] = ortvalue

    def get_outputs(self) -> list[OrtValue]:
        """Those of the last call, in the order in which they were first bound."""
        return list(self._results)

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [copy.copy(result._value) for result in self._results]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._targets.clear()
        self._results = []

    def synchronize_inputs(self) -> None:
        """A call on the CPU has ended when it returns."""

    def synchronize_outputs(self) -> None:
        """A call on the CPU has ended when it returns."""

    def _run(self, session: "InferenceSession", run_options: RunOptions | None) -> None:
        if not self._targets:
            raise InvalidArgument("no output is bound")
        results = session.run(list(self._targets), self._inputs, run_options)
        self._results = [
            OrtValue(result) if target is None else _filled(name, target, result)
            for (name, target), result in zip(self._targets.items(), results, strict=True)
        ]


def _filled(name: str, target: OrtValue, result: Any) -> OrtValue:
    room, result = target.numpy(), np.asarray(result)
    if (room.dtype, room.shape) != (result.dtype, result.shape):
        raise InvalidArgument(
            f'output "{name}" is {result.dtype}{list(result.shape)}, '
            f"but the memory that is bound for it is {room.dtype}{list(room.shape)}"
        )
    np.copyto(room, result)
    return target
