"""Tests whether PyTorch's objects are laid out as bindings/torch_internals.cpp expects."""

import os
from pathlib import Path

import torch

LIBRARY = str(Path(torch.__file__).with_name("lib") / "libtorch_cpu.so")
_WORD = 8
_HEADER_WORDS = 32


def find_dispatch_keys(
    impl_in_tensor: int,
    storage_in_impl: int,
    counter_in_impl: int,
    version_in_counter: int,
    data_in_storage: int,
) -> int | None:
    """The place of a tensor's dispatch keys, which end its header, if all the places given hold."""
    with torch.inference_mode(False), torch.utils._python_dispatch._disable_current_modes():
        tensor = torch.zeros(1009, device="cpu")[7:507].view(20, 25)
        negated = tensor._neg_view()
        for _ in range(37):
            tensor.add_(1)
    try:
        # Read as a file, a wrong address is an error and no crash.
        with open("/proc/self/mem", "rb", buffering=0) as memory:

            def word(address: int, place: int) -> int:
                read = os.pread(memory.fileno(), _WORD, address + place * _WORD)
                return int.from_bytes(read, "little")

            impl, other = (word(id(t), impl_in_tensor) for t in (tensor, negated))
            header = [word(impl, place) for place in range(_HEADER_WORDS)]
            place = header.index(torch._C._dispatch_keys(tensor).raw_repr())
            holds = (
                impl == tensor._cdata
                and word(other, place) == torch._C._dispatch_keys(negated).raw_repr()
                and word(header[counter_in_impl], version_in_counter) % 2**32 == tensor._version
                and word(header[storage_in_impl], data_in_storage)
                == tensor.untyped_storage().data_ptr()
                and {20, 25, 7} <= set(header[:place])
            )
    except (OSError, OverflowError, ValueError, AttributeError):
        return None
    return place if holds else None
