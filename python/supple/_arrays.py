"""Inputs and outputs that need more than a look at a NumPy array's buffer."""

import random
import secrets
import sys
from typing import Any

import numpy as np
import numpy.typing as npt

from supple._core import Error

Array = npt.NDArray[Any]

# Once it is set, random ops take their seeds from it.
seeds: random.Random | None = None


def prepare_input(value: Any, name: str, wanted: str) -> tuple[Any, str]:
    """Return an array that shares memory by DLPack or as a buffer, and the name of its dtype.

    Arrays keep their dtypes, right or wrong. Lists and numbers have none, so they take `wanted`.
    """
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.Tensor):
        if value.device.type not in ("cpu", "cuda") or value.layout != torch.strided:
            found = f"{value.layout} on {value.device}"
            raise Error(f'input "{name}" must be a dense CPU or CUDA tensor, but is {found}')
        return value.detach().resolve_neg(), str(value.dtype).removeprefix("torch.")
    try:
        is_plain = type(value) in (list, tuple, bool, int, float)
        array = _from_python(value, wanted) if is_plain else np.asarray(value)
    except (ValueError, TypeError, OverflowError, RuntimeError) as error:
        raise Error(f'input "{name}" cannot be read as an array of {wanted}: {error}') from error
    if array.dtype == object and not isinstance(value, np.ndarray):
        raise Error(f'input "{name}" must be an array of {wanted}, not {type(value).__name__}')
    dtype = array.dtype
    if not dtype.isnative or any(stride % max(dtype.itemsize, 1) for stride in array.strides):
        array = array.astype(dtype.newbyteorder("="), order="C")
    return (array.view(np.int16) if dtype.name == "bfloat16" else array), dtype.name


def draw_seed() -> int:
    """Take a seed from torch's generator if torch is in use, so that `manual_seed` decides it."""
    if seeds is not None:
        return seeds.getrandbits(63)
    torch = sys.modules.get("torch")
    if torch is None:
        return secrets.randbits(63)
    return int(torch.empty((), dtype=torch.int64, device="cpu").random_())


def bits_as_bfloat16(bits: Array) -> Array:
    return bits.view(numpy_dtype("bfloat16"))


def _from_python(value: Any, wanted: str) -> Array:
    """Convert unless that would change an integer or turn a float into one."""
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        return array
    if "float" in wanted or array.size == 0:
        return array.astype(numpy_dtype(wanted))
    if array.dtype.kind == "f":
        return array
    converted = array.astype(wanted)
    if (converted != array).any():
        raise ValueError("a value is out of range")
    return converted


def numpy_dtype(name: str) -> np.dtype[Any]:
    if name != "bfloat16":
        return np.dtype(name)
    try:
        import ml_dtypes
    except ImportError:
        raise Error("NumPy has no bfloat16: install ml-dtypes, or pass torch tensors") from None
    dtype: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
    return dtype
