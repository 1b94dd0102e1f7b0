"""What a session says of its model: the file's own words, and Supple's where the file has none."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from supple import _core
from supple.onnxruntime._element_types import tensor_type

Shape = list[int | str | None]


@dataclass(frozen=True)
class NodeArg:
    """An input or an output. Each size is a number, a name, or None."""

    name: str
    type: str
    _sizes: tuple[int | str | None, ...]

    @property
    def shape(self) -> Shape:
        """A new list each time, as callers edit it to make a shape of their own."""
        return list(self._sizes)

    def __repr__(self) -> str:
        return f"NodeArg(name={self.name!r}, type={self.type!r}, shape={self.shape})"


@dataclass
class ModelMetadata:
    custom_metadata_map: dict[str, str]
    producer_name: str = ""
    graph_name: str = ""
    graph_description: str = ""
    domain: str = ""
    description: str = ""
    version: int = 2**63 - 1  # ONNX Runtime's number for none.


class Description:
    def __init__(self, program: _core.Program, fixed_sizes: Mapping[str, int]) -> None:
        stated = _core.describe_onnx(program)
        size_names = {
            size for *_, shape in stated["inputs"] for size in shape or () if isinstance(size, str)
        }

        def describe(values: Any, inferred: list[_core.TensorInfo], infers: bool) -> list[NodeArg]:
            by_name = {each.name: each for each in inferred}
            found = []
            for name, kind, shape in values:
                info = by_name.get(name)
                if info is not None:
                    kind = kind or _type_of(info)
                    if info.keys is not None:
                        shape = None
                    elif infers:
                        shape = _merged(shape, info.shape, size_names)
                sizes = tuple(fixed_sizes.get(size, size) for size in shape or ())
                found.append(NodeArg(name, kind, sizes))
            return found

        self.inputs = describe(stated.pop("inputs"), program.inputs, infers=False)
        self.outputs = describe(stated.pop("outputs"), program.outputs, infers=True)
        self.optional_inputs = describe(stated.pop("optional_inputs"), [], infers=False)
        self.metadata = ModelMetadata(program.metadata, **stated)


def _type_of(info: _core.TensorInfo) -> str:
    if info.keys is None:
        return tensor_type(info.dtype)
    return f"seq(map({'string' if isinstance(info.keys[0], str) else 'int64'},tensor(float)))"


def _merged(stated: Shape | None, inferred: tuple[int | str, ...], size_names: set[str]) -> Shape:
    """A number says more than a name, and the file's name more than ours."""
    if stated is None:
        stated = [None] * len(inferred)
    if len(stated) != len(inferred):
        return stated

    def merge(given: int | str | None, ours: int | str) -> int | str | None:
        if isinstance(ours, int):
            return given if isinstance(given, int) else ours
        return ours if given is None and ours in size_names else given

    return list(map(merge, stated, inferred))
