"""ONNX's element types, by number, by ONNX's name and by NumPy's."""

from typing import Any, NamedTuple

import numpy as np

from supple._arrays import numpy_dtype
from supple.onnxruntime._errors import InvalidArgument


class ElementType(NamedTuple):
    number: int
    name: str
    numpy_name: str


_TYPES = [
    ElementType(1, "float", "float32"),
    ElementType(2, "uint8", "uint8"),
    ElementType(3, "int8", "int8"),
    ElementType(4, "uint16", "uint16"),
    ElementType(5, "int16", "int16"),
    ElementType(6, "int32", "int32"),
    ElementType(7, "int64", "int64"),
    ElementType(8, "string", "object"),
    ElementType(9, "bool", "bool"),
    ElementType(10, "float16", "float16"),
    ElementType(11, "double", "float64"),
    ElementType(12, "uint32", "uint32"),
    ElementType(13, "uint64", "uint64"),
    ElementType(16, "bfloat16", "bfloat16"),
]
_BY_NUMBER = {each.number: each for each in _TYPES}
_BY_NUMPY_NAME = {each.numpy_name: each for each in _TYPES}


def tensor_type(numpy_name: str) -> str:
    """Such as "tensor(float)" for "float32"."""
    known = _BY_NUMPY_NAME.get("object" if numpy_name == "str" else numpy_name)
    return f"tensor({known.name if known else numpy_name})"


def element_type_of(dtype: np.dtype[Any]) -> ElementType:
    known = _BY_NUMPY_NAME.get("object" if dtype.kind in "UST" else dtype.name)
    if known is None:
        raise InvalidArgument(f"the dtype {dtype} is not supported")
    return known


def to_dtype(element_type: Any) -> np.dtype[Any]:
    """From ONNX's number for it, or from anything that NumPy takes for a dtype."""
    if not isinstance(element_type, int):
        dtype: np.dtype[Any] = np.dtype(element_type)
        return dtype
    if element_type not in _BY_NUMBER:
        raise InvalidArgument(f"the element type {element_type} is not supported")
    return numpy_dtype(_BY_NUMBER[element_type].numpy_name)
