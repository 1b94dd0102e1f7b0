"""Gives PyTorch a `cuda:0` on the emulated GPU, where it can make, view and copy tensors."""

import contextlib
import ctypes
import os
import weakref
from pathlib import Path

import torch

BUILT = Path(__file__).parents[2] / "build" / "release" / "emulator"
FOLDER = Path(os.environ.get("SUPPLE_CUDA_PATH", BUILT))
STREAM = 0x5EED
Pointer = ctypes.c_void_p
_kept = []


class _View(ctypes.Structure):
    _fields_ = (
        ("data", Pointer),
        ("other", ctypes.c_int32 * 4),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
    )


class _Counts(ctypes.Structure):
    """As in emulator/counts.h."""

    _fields_ = tuple(
        (name, ctypes.c_int64)
        for name in ("waits", "event_waits", "pool_allocations", "attentions", "attention_plans")
    )


def counts():
    read = ctypes.CDLL(FOLDER / "libcuda.so.1").supple_emulator_counts
    read.restype = ctypes.POINTER(_Counts)
    return read().contents


@contextlib.contextmanager
def captured():
    """Record the work in a graph, and give the function that replays it."""
    driver = ctypes.CDLL(FOLDER / "libcuda.so.1")
    driver.supple_emulator_capture(True)
    try:
        yield driver.supple_emulator_replay
    finally:
        driver.supple_emulator_capture(False)


def install():
    """Call it before Supple first sees a tensor, in a process of its own."""
    os.environ["SUPPLE_CUDA_PATH"] = str(FOLDER)
    os.environ.setdefault("SUPPLE_TEST_DNN", "sm_90")
    driver = ctypes.CDLL(FOLDER / "libcuda.so.1")
    driver.cuCtxPushCurrent_v2(Pointer(1))
    torch.cuda._lazy_init = lambda: None
    torch.cuda.current_device = lambda: 0
    torch.nn.RNNBase.flatten_parameters = lambda self: None
    torch._C._ensureCUDADeviceGuardSet()
    _replace_kernels(driver)
    _replace_exchange()
    _let_autograd_run()


def _replace_kernels(driver):
    def empty_strided(size, stride, *, dtype=None, **_):
        like = torch.empty_strided(size, stride, dtype=dtype, device="meta")
        count, address, device = like.untyped_storage().nbytes(), Pointer(), torch.device("cuda:0")
        driver.cuMemAllocAsync(ctypes.byref(address), ctypes.c_size_t(max(count, 1)), None)
        storage = torch._C._construct_storage_from_data_pointer(address.value, device, count)
        weakref.finalize(storage, driver.cuMemFreeAsync, address, None).atexit = False
        facts = {"nbytes": count, "data_ptr": address.value, "device": device, "dtype": like.dtype}
        layout = {"size": size, "stride": stride, "storage_offset": 0}
        return torch._C._construct_CUDA_Tensor_From_Storage_And_Metadata(facts | layout, storage)

    def empty(size, *, dtype=None, memory_format=None, **_):
        strides = torch.empty(size, device="meta", memory_format=memory_format).stride()
        return empty_strided(size, strides, dtype=dtype)

    def transfer(function, to, source):
        function(
            Pointer(to.data_ptr()), Pointer(source.data_ptr()), ctypes.c_size_t(to.nbytes()), None
        )
        driver.cuStreamSynchronize(None)

    def on_host(x):
        if not x.is_cuda:
            return x
        storage = torch.UntypedStorage(x.untyped_storage().nbytes(), device="cpu")
        transfer(driver.cuMemcpyDtoHAsync_v2, storage, x.untyped_storage())
        return torch.empty(0, dtype=x.dtype, device="cpu").set_(
            storage, x.storage_offset(), x.shape, x.stride()
        )

    def copy(target, source, non_blocking=False):
        if target.numel() > 0:
            values = on_host(target).copy_(on_host(source))
            if target.is_cuda:
                transfer(
                    driver.cuMemcpyHtoDAsync_v2, target.untyped_storage(), values.untyped_storage()
                )
        return target

    library = torch.library.Library("aten", "IMPL")
    for name, kernel in {
        "empty_strided": empty_strided,
        "empty.memory_format": empty,
        "copy_": copy,
    }.items():
        library.impl(name, kernel, "CUDA")
    _kept.append(library)


def _replace_exchange():
    """Its allocator and its stream would go to the real driver."""
    name = b"dlpack_exchange_api"
    unwrap = ctypes.PYFUNCTYPE(Pointer, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    wrap = ctypes.PYFUNCTYPE(ctypes.py_object, Pointer, ctypes.c_char_p, Pointer)(
        ("PyCapsule_New", ctypes.pythonapi)
    )
    words = Pointer * 7
    table = words(*words.from_address(unwrap(torch.Tensor.__dlpack_c_exchange_api__, name)))
    share = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, Pointer)(table[3])

    @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(_View), Pointer, Pointer, Pointer)
    def allocate(like, made, context, report):
        return share(torch.empty(like[0].shape[0], dtype=torch.uint8, device="cuda:0"), made)

    @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.POINTER(Pointer))
    def current_stream(kind, ordinal, stream):
        stream[0] = STREAM
        return 0

    table[2], table[6] = ctypes.cast(allocate, Pointer), ctypes.cast(current_stream, Pointer)
    torch.Tensor.__dlpack_c_exchange_api__ = wrap(ctypes.addressof(table), name, None)
    _kept.extend([name, table, allocate, current_stream])


def _let_autograd_run():
    """Its engine asks the real driver if the GPU has a context, through a virtual function."""
    torch.autograd.set_multithreading_enabled(False)
    library = ctypes.CDLL(Path(torch.__file__).with_name("lib") / "libtorch_cpu.so")
    find_hooks = library["_ZN2at6detail12getCUDAHooksEv"]
    find_hooks.restype = ctypes.POINTER(Pointer)
    hooks, words, header = find_hooks(), Pointer * 128, 2
    table = words(*words.from_address(hooks[0] - 8 * header))
    has_context = ctypes.CFUNCTYPE(ctypes.c_bool)(lambda: True)
    # It follows two destructors, `isBuilt` and `isAvailable` in AcceleratorHooksInterface.h.
    table[header + 4] = ctypes.cast(has_context, Pointer)
    hooks[0] = ctypes.addressof(table) + 8 * header
    _kept.extend([table, has_context])
