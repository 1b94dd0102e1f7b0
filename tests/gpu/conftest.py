"""These tests use CUDA tensors. With SUPPLE_TEST_GPU=emulated they need no GPU."""

import contextlib
import os

import emulated_torch
import pytest
import torch

import supple

IS_EMULATED = os.environ.get("SUPPLE_TEST_GPU") == "emulated"


def pytest_configure():
    if IS_EMULATED:
        emulated_torch.install()
    elif not torch.cuda.is_available():
        raise pytest.UsageError("PyTorch finds no GPU; SUPPLE_TEST_GPU=emulated uses the emulator")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["SUPPLE_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def real_gpu():
    if IS_EMULATED:
        pytest.skip("it needs PyTorch's own kernels")


@pytest.fixture
def emulator():
    """What the emulator has counted."""
    if not IS_EMULATED:
        pytest.skip("only the emulator tells")
    return emulated_torch.counts()


@pytest.fixture
def captured():
    """A context that records a CUDA graph, and gives the function that replays it."""

    @contextlib.contextmanager
    def on_gpu():
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            yield graph.replay

    return emulated_torch.captured if IS_EMULATED else on_gpu


@pytest.fixture(autouse=True)
def fallbacks():
    """Gives the fallbacks since it was last called. A test fails on any that it leaves."""
    seen = supple.stats()["fallback_ops"]

    def take():
        nonlocal seen
        before, seen = seen, supple.stats()["fallback_ops"]
        return [name for name in seen if seen[name] != before.get(name)]

    torch.manual_seed(0)
    yield take
    assert take() == []
