"""The CUDA back end on a machine with no GPU."""

import json
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
import timm
import torch

ROOT = Path(__file__).parents[2]
NVIDIA = Path(sysconfig.get_path("purelib")) / "nvidia"
TOOLKIT = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda")) / "include"
# The emulator takes seconds for each case, so it runs a sample unless this is "all".
SAMPLE = """mutat halves follows own_device seeded answers captures column_sums Block-compile
    padded-dtype1 new_lengths convolution[dtype0] cublas_declines[dtype0] can_run"""
CHOSEN = "" if os.environ.get("SUPPLE_TEST_MODELS") == "all" else " or ".join(SAMPLE.split())
needs_no_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")


@needs_no_gpu
def test_cuda_tensors_on_the_emulator():
    words = [sys.executable, "-m", "pytest", "-q", ROOT / "tests/gpu", "-k", CHOSEN]
    result = subprocess.run(
        words, env=os.environ | {"SUPPLE_TEST_GPU": "emulated"}, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr


@needs_no_gpu
def test_a_missing_driver_is_an_error(command):
    result = command("explain", ROOT / "tests/formats/saved.sir", "--device", "cuda")
    assert result.returncode == 1
    assert "the device cuda:0 is not available" in result.stderr


@pytest.fixture
def resnet_path(tmp_path):
    sizes = ({0: torch.export.Dim.AUTO, 2: torch.export.Dim.AUTO, 3: torch.export.Dim.AUTO},)
    model = timm.create_model("resnet18").eval()
    torch.export.save(
        torch.export.export(model, (torch.randn(2, 3, 96, 128),), dynamic_shapes=sizes),
        tmp_path / "m.pt2",
    )
    return tmp_path / "m.pt2"


@pytest.mark.parametrize("model", ["minilm_path", "resnet_path"])
def test_whole_models_compile_to_cubins(command, request, tmp_path, model):
    path = tmp_path / "m.supple"
    result = command("convert", request.getfixturevalue(model), path, "--target", "sm_90")
    assert result.returncode == 0, result.stderr
    cuda_elf = b"\x7fELF\x02\x01\x01"
    assert path.read_bytes().count(cuda_elf) > 5
    assert "it has code for sm_90, and none that runs on x86" in command("explain", path).stderr


@pytest.mark.skipif(not (TOOLKIT / "crt").exists(), reason="it needs the toolkit")
def test_our_declarations_agree_with_nvidias_headers():
    words = ["c++", "-std=c++20", "-fsyntax-only", "-w", f"-I{ROOT}/src"]
    words += [f"-I{NVIDIA}/cudnn/include", f"-I{TOOLKIT}"]
    result = subprocess.run(
        [*words, ROOT / "tests/gpu/check_abi.cpp"], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr


@needs_no_gpu
def test_the_report_and_verify_on_the_emulator(command, tmp_path, monkeypatch):
    monkeypatch.setenv("SUPPLE_CUDA_PATH", str(ROOT / "build/release/emulator"))
    (model := tmp_path / "m.sir").write_text("graph(%x: f32[n]) { return exp %x }")
    result = command(
        "explain", model, "--device=cuda", "--shape=x=9", "--html", tmp_path / "m.html"
    )
    assert "fuses exp" in result.stdout, result.stderr
    page = (tmp_path / "m.html").read_text()
    assert "op::exp" in page
    data, _ = json.JSONDecoder().raw_decode(page[page.index('"peaks":') + len('"peaks":') :])
    assert min(data["bytes"], data["operations"]["f32"]) > 0
    assert "agrees" in command("verify", model, "--device=cuda", "--shape=x=9").stdout
