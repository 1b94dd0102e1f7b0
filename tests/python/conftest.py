import os
import subprocess
import sys
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download
from hypothesis import settings

import supple

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["SUPPLE_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def minilm_path():
    return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")


@pytest.fixture(scope="session")
def minilm(minilm_path, private_cache):
    return supple.load(minilm_path)


@pytest.fixture
def sir(tmp_path):
    """Compiles a graph given as text."""

    def load(text, **options):
        path = tmp_path / "graph.sir"
        path.write_text(text)
        return supple.load(path, **options)

    return load


@pytest.fixture(params=["avx2", "avx512"])
def isa(request, monkeypatch):
    if request.param == "avx512" and "avx512bw" not in Path("/proc/cpuinfo").read_text():
        pytest.skip("this CPU has no AVX-512")
    monkeypatch.setenv("SUPPLE_ISA", request.param)


@pytest.fixture
def command():
    """Runs the installed `supple` command."""

    def run(*words):
        executable = Path(sys.executable).with_name("supple")
        return subprocess.run([executable, *map(str, words)], capture_output=True, text=True)

    return run


@pytest.fixture(params=["compile", "backend"])
def way(request):
    """Each of the two ways to compile a PyTorch function."""
    return request.param
