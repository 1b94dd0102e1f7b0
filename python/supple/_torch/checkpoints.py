"""Moving weights out of the files that safetensors and `torch.load(mmap=True)` map."""

import ctypes
import functools
import mmap
import re
from pathlib import Path
from typing import NamedTuple

import torch

from supple._torch.internals import is_slice

_PRIVATE_FILE = re.compile(
    rb"^([0-9a-f]+)-([0-9a-f]+) ...p \S+ \S+ [1-9].*?^Anonymous: +(\d+)", re.MULTILINE | re.DOTALL
)


class _Mapping(NamedTuple):
    addresses: range
    is_edited: bool


class Checkpoints:
    """The files that the process has mapped privately, so that no write reaches another process."""

    def move_out(self, storage: torch.UntypedStorage, tensors: list[torch.Tensor]) -> None:
        """If the storage is a part of one, put its tensors on a copy that PyTorch allocates."""
        if not is_slice(storage) or any(t.is_neg() or t.is_conj() for t in tensors):
            return
        start = storage.data_ptr()
        mapping = next((m for m in self._mappings if start in m.addresses), None)
        if mapping is None:
            return
        copy = storage.clone()  # type: ignore[no-untyped-call]
        # Another thread may be in an op that reads the old memory.
        vars(copy)["_moved_from"] = storage
        for tensor in tensors:
            with torch.inference_mode(tensor.is_inference()):
                place = tensor.storage_offset(), tensor.shape, tensor.stride()
                tensor.data = tensor.new_empty(0).set_(copy, *place)
        if not mapping.is_edited:
            _release_pages(start, start + storage.nbytes())

    @functools.cached_property
    def _mappings(self) -> list[_Mapping]:
        return [
            _Mapping(range(int(start, 16), int(end, 16)), int(copied_kb) > 0)
            for start, end, copied_kb in _PRIVATE_FILE.findall(
                Path("/proc/self/smaps").read_bytes()
            )
        ]


def _release_pages(start: int, end: int) -> None:
    """So that the weights are not resident twice. A read would fetch them from the file again."""
    first, last = start + -start % mmap.PAGESIZE, end - end % mmap.PAGESIZE
    if first < last:
        length = ctypes.c_size_t(last - first)
        ctypes.CDLL(None).madvise(ctypes.c_void_p(first), length, mmap.MADV_DONTNEED)
