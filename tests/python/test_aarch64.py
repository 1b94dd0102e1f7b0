"""Programs saved for aarch64, on the cross-built runtime under qemu."""

import contextlib
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from models import run_reference, tokens
from test_convolution import Residual, assert_near, with_norm
from test_export_cases import CASES, assert_close, exports_of
from torch import nn

import supple

PIPED = Path(__file__).parents[2] / "build/aarch64/piped"
NAMES = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64"
DTYPES = [getattr(torch, name) for name in NAMES.split()]
# Each takes a second or so, so a slice runs unless this is "all".
CHOSEN = list(CASES) if os.environ.get("SUPPLE_TEST_MODELS") == "all" else list(CASES)[::5]
# A program changes nothing, so these cannot be exported.
CHANGE_THEIR_INPUTS = {"arguments_overlap_on_later_call"}
pytestmark = pytest.mark.skipif(not PIPED.exists(), reason="`make aarch64` has not been run")


def encode(tensor):
    data = bytes(tensor.flatten().clone(memory_format=torch.contiguous_format).untyped_storage())
    numbers = [DTYPES.index(tensor.dtype), tensor.dim(), *tensor.shape, len(data)]
    return np.array(numbers, np.int64).tobytes() + data


def read_numbers(stream, count):
    return np.frombuffer(stream.read(8 * count), np.int64, count).tolist()


def read_tensor(stream):
    dtype, rank = read_numbers(stream, 2)
    *shape, size = read_numbers(stream, rank + 1)
    data = bytearray(stream.read(size) + bytes(8))  # torch refuses an empty buffer.
    return torch.frombuffer(data, dtype=DTYPES[dtype])[: size // DTYPES[dtype].itemsize].view(shape)


@pytest.fixture
def emulated(tmp_path):
    """Turns a program into a function of torch tensors that runs under the emulator."""

    def start(program):
        program.save(path := tmp_path / "m.supple", targets=["aarch64"])
        words = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", PIPED, path]
        child = subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        children.enter_context(child)

        def call(*inputs):
            child.stdin.write(np.int64(len(inputs)).tobytes() + b"".join(map(encode, inputs)))
            child.stdin.flush()
            (count,) = read_numbers(child.stdout, 1)
            if count < 0:
                raise supple.Error(bytes(read_tensor(child.stdout)).decode())
            return [read_tensor(child.stdout) for _ in range(count)]

        return call

    with contextlib.ExitStack() as children:
        yield start


@pytest.mark.parametrize("name", CHOSEN)
def test_the_cases(name, emulated):
    if name in CHANGE_THEIR_INPUTS:
        with pytest.raises(supple.Error, match=r"changes .* in place"):
            exports_of(CASES[name])
        return
    for program, calls in exports_of(CASES[name]):
        run = emulated(program)
        for inputs, want in calls:
            assert_close(CASES[name], run(*inputs), want)


def test_minilm(minilm, minilm_path, emulated):
    run = emulated(minilm)
    for inputs in (tokens(1, 1), tokens(2, 7)):
        (want,) = run_reference(minilm_path, *inputs)
        np.testing.assert_allclose(run(*map(torch.tensor, inputs))[0], want, atol=2e-4)
    with pytest.raises(supple.Error, match="index 40000 is out of range for size 30522"):
        run(*map(torch.tensor, ([[5, 6, 40000]], [[1] * 3], [[0] * 3])))


@torch.no_grad()
def test_each_kind_of_convolution(emulated):
    torch.manual_seed(0)
    model = nn.Sequential(
        *(with_norm(3, 18, 5, 2, 2), nn.ReLU()),
        Residual(with_norm(18, 18, 3, padding=1), nn.ReLU6()),
        *(with_norm(18, 35, 1), nn.SiLU(), with_norm(35, 35, 3, 2, 1, groups=35)),
        *(with_norm(35, 9, 1), nn.ConvTranspose2d(9, 2, 3, 2), nn.MaxPool2d(2)),
    )
    run = emulated(supple.export(model, (torch.randn(2, 3, 40, 44),)))
    for shape in [(2, 3, 21, 30), (1, 3, 60, 67)]:
        x = torch.randn(shape)
        x[0, 0, 0, 0] = torch.nan
        assert_near(run(x)[0], model(x))


# The first has the dot product, and the second lacks it.
@pytest.mark.parametrize("cpu", ["cortex-a76", "cortex-a53"])
@pytest.mark.parametrize("form", ["bf16", "int8", "int4", "f16"])
def test_each_weight_format(form, cpu, emulated, monkeypatch):
    monkeypatch.setenv("QEMU_CPU", cpu)
    torch.manual_seed(0)
    is_half = form == "f16"
    dtype = torch.float16 if is_half else torch.float32
    for layer, shapes in [
        (nn.Linear(160, 70), [(13, 160), (1, 160), (130, 160)]),
        (nn.Conv2d(18, 35, 3, padding=1), [(2, 18, 7, 9), (1, 18, 3, 3)]),
    ]:
        inputs = [torch.randn(shape, dtype=dtype) for shape in shapes]
        program = supple.export(layer.to(dtype), inputs[0], precision=None if is_half else form)
        run = emulated(program)
        for x in inputs:
            torch.testing.assert_close(run(x)[0], program(x), rtol=0, atol=2e-3)
