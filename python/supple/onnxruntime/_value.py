"""`OrtValue`: a NumPy array under ONNX Runtime's name for it."""

import ctypes
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from supple._arrays import Array
from supple.onnxruntime._element_types import element_type_of, to_dtype
from supple.onnxruntime._errors import InvalidArgument


def check_device(device_type: str) -> None:
    if device_type.lower() != "cpu":
        raise InvalidArgument(f"sessions run on the CPU, so a value cannot be on {device_type!r}")


def view_memory(address: int, element_type: Any, shape: Sequence[int]) -> Array:
    """The caller keeps the memory alive."""
    dtype, sizes = to_dtype(element_type), [int(size) for size in shape]
    if dtype.hasobject or min(sizes, default=0) < 0:
        raise InvalidArgument(f"memory cannot be bound as {dtype}{sizes}")
    if math.prod(sizes) == 0:
        return np.empty(sizes, dtype)
    if not address:
        raise InvalidArgument(f"the address of {dtype}{sizes} is null")
    memory = (ctypes.c_char * (math.prod(sizes) * dtype.itemsize)).from_address(address)
    return np.frombuffer(memoryview(memory), dtype).reshape(sizes)


@dataclass(frozen=True)
class OrtDevice:
    """The CPU."""

    @staticmethod
    def make(ort_device_name: str, device_id: int, vendor_id: int = -1) -> "OrtDevice":
        check_device(ort_device_name)
        return OrtDevice()

    def device_id(self) -> int:
        return 0

    def device_type(self) -> int:
        return 0


class OrtValue:
    """It shares the memory of the array that it is made from."""

    def __init__(self, value: Any) -> None:
        self._value = value

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, /, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> "OrtValue":
        check_device(device_type)
        return cls(np.asarray(numpy_obj, order="C"))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(
        cls, data: Array, /, onnx_element_type: int
    ) -> "OrtValue":
        dtype = to_dtype(onnx_element_type)
        if dtype.itemsize != data.itemsize:
            raise InvalidArgument(f"the bits of {data.dtype} cannot be read as {dtype}")
        return cls(np.asarray(data, order="C").view(dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: Any,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> "OrtValue":
        check_device(device_type)
        return cls(np.zeros(shape, to_dtype(element_type)))

    @classmethod
    def from_dlpack(cls, data: Any, /) -> "OrtValue":
        return cls(np.from_dlpack(data))

    def numpy(self) -> Array:
        if not isinstance(self._value, np.ndarray):
            raise InvalidArgument("this value is a sequence, and only a tensor is an array")
        return self._value

    def update_inplace(self, data: "Array | OrtValue") -> None:
        given, own = np.asarray(data), self.numpy()
        if given.dtype != own.dtype or given.size != own.size:
            raise InvalidArgument(
                f"{own.dtype}{list(own.shape)} cannot be set from {given.dtype}{list(given.shape)}"
            )
        np.copyto(own, given.reshape(own.shape))

    def shape(self) -> list[int]:
        return list(self.numpy().shape)

    def data_type(self) -> str:
        return f"tensor({element_type_of(self.numpy().dtype).name})"

    def element_type(self) -> int:
        return element_type_of(self.numpy().dtype).number

    def tensor_size_in_bytes(self) -> int:
        return self.numpy().nbytes

    def data_ptr(self) -> int:
        return self.numpy().ctypes.data

    def device_name(self) -> str:
        return "cpu"

    def has_value(self) -> bool:
        return self._value is not None

    def is_tensor(self) -> bool:
        return isinstance(self._value, np.ndarray)

    def is_sparse_tensor(self) -> bool:
        return False

    def is_tensor_sequence(self) -> bool:
        items = self._value
        return isinstance(items, list) and all(isinstance(item, np.ndarray) for item in items)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype) if copy else np.asarray(self.numpy(), dtype)

    def __dlpack__(self, **options: Any) -> Any:
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self.numpy().__dlpack_device__()
