"""These tests use CUDA tensors. With SUPPLE_TEST_GPU=emulated they need no GPU."""

import os

import emulated_torch
import pytest
import torch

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
