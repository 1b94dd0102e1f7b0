"""Tests whether PyTorch's objects are laid out as bindings/torch_internals.cpp expects."""

import contextlib
import ctypes
import os
from collections.abc import Callable, Iterator
from pathlib import Path

import torch

LIBRARY = str(Path(torch.__file__).with_name("lib") / "libtorch_cpu.so")
_WORD = 8
_HEADER_WORDS = 32
_STORAGE_WORDS = 10  # A storage has at least as many.
_DELETER_IN_STORAGE = 3


@contextlib.contextmanager
def unobserved() -> Iterator[None]:
    """Tensors made here are real and ordinary, and no mode of the caller's sees them."""
    with (
        torch.inference_mode(False),
        torch.no_grad(),
        torch._C._DisableTorchDispatch(),
        torch._C.DisableTorchFunction(),
        torch._C._DisableFuncTorch(),
        torch.utils._python_dispatch._disable_current_modes(),
    ):
        yield


def find_dispatch_keys(
    impl_in_tensor: int,
    storage_in_impl: int,
    counter_in_impl: int,
    version_in_counter: int,
    data_in_storage: int,
) -> int | None:
    """The place of a tensor's dispatch keys, which end its header, if all the places given hold."""
    with unobserved():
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


def marks_work(
    mark: Callable[[torch.Tensor], bool], is_marked: Callable[[torch.Tensor], bool]
) -> bool:
    """Whether a mark lasts through a read, and goes with a write that moves nothing."""
    with unobserved():
        tensor = allocate_on("cpu").zero_()
        address = tensor.data_ptr()
        is_set = not is_marked(tensor) and mark(tensor)
        tensor.sum()
        lasts = is_marked(tensor) and torch._C._is_cow_tensor(tensor)
        tensor.data.add_(1)
        return is_set and lasts and not is_marked(tensor) and tensor.data_ptr() == address


def find_lone_holders(count: Callable[[torch.Tensor], list[int]]) -> list[list[int]]:
    """What `count` gives for a tensor and for a view that alone reach their memory. It is nothing
    unless each way of sharing the memory gives something else."""
    ways: list[Callable[[torch.Tensor], object]] = [
        lambda tensor: tensor[:1],
        lambda tensor: tensor.data,
        lambda tensor: tensor.untyped_storage(),
        lambda tensor: tensor._base if tensor._is_view() else tensor.detach(),
        lambda tensor: torch.ones(1, device="cpu", requires_grad=True) * tensor,
    ]

    def new_tensors() -> list[torch.Tensor]:
        return [torch.zeros(3, device="cpu"), torch.zeros(3, device="cpu")[1:]]

    with unobserved(), torch.enable_grad():
        lone = list(map(count, new_tensors()))
        shared = [(tensor, way(tensor)) for way in ways for tensor in new_tensors()]
        return [] if any(count(tensor) in lone for tensor, _ in shared) else lone


def find_resizing(cpu_allocator: int) -> tuple[int, int] | None:
    """In a storage, the byte that lets it be resized and the word that has its allocator."""
    with unobserved():
        tensor = allocate_on("cpu")
        storage = tensor.untyped_storage()
        before = bytes(words := _words_of(storage))
        tensor.numpy()  # From then on it cannot be resized.
    flags = [i for i, pair in enumerate(zip(before, bytes(words), strict=True)) if pair == (1, 0)]
    if len(flags) != 1 or storage.resizable() or cpu_allocator not in words:
        return None
    return flags[0], list(words).index(cpu_allocator)


def allocate_on(device: str) -> torch.Tensor:
    with unobserved():
        return torch.empty(1, dtype=torch.uint8, device=device)


def is_slice(storage: torch.UntypedStorage) -> bool:
    """Whether it was cut from another storage, by the function that is to free it."""
    whole = torch.UntypedStorage(1, device="cpu")  # type: ignore[no-untyped-call]
    part = whole[0:1]
    own, of_part, of_whole = (_words_of(s)[_DELETER_IN_STORAGE] for s in (storage, part, whole))
    return bool(own == of_part != of_whole)


def _words_of(storage: torch.UntypedStorage) -> "ctypes.Array[ctypes.c_uint64]":
    return (ctypes.c_uint64 * _STORAGE_WORDS).from_address(storage._cdata)
