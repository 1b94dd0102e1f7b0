"""Supple installed outside the checkout: as a wheel, and as a CMake package."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from models import run_reference

ROOT = Path(__file__).parents[2]
RMS_NORM = "f32[2, 4] 0.5\nf32[3, 100] 0.5\n2 kernels launched"
UV = Path(sys.executable).with_name("uv")
HELLO = np.array([[101, 7592, 2088, 102]])


def run(*words, **options):
    result = subprocess.run(
        [str(word) for word in words], capture_output=True, text=True, **options
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def first_value(minilm_path):
    return run_reference(minilm_path, HELLO, np.ones_like(HELLO), np.zeros_like(HELLO))[0].flat[0]


def test_the_wheel_runs_with_no_compiler_or_llvm(tmp_path, minilm_path, first_value):
    run(
        UV,
        "build",
        "--wheel",
        "--no-build-isolation",
        "--python",
        sys.executable,
        "--out-dir",
        tmp_path,
        ROOT,
    )
    (wheel,) = tmp_path.glob("*.whl")
    assert any(name.endswith("licenses/NOTICE.md") for name in zipfile.ZipFile(wheel).namelist())
    python = tmp_path / "env" / "bin" / "python"
    run(UV, "venv", "--python", sys.executable, tmp_path / "env")
    run(UV, "pip", "install", "--python", python, wheel)

    script = f"""
import sys, supple
print(supple.load(sys.argv[1])({HELLO.tolist()}, [[1] * 4], [[0] * 4]).flat[0])
print(supple.stats()["kernels_compiled"])
print(open("/proc/self/maps").read())"""
    bare = {"cwd": tmp_path, "env": {"PATH": "", "HOME": str(tmp_path)}}
    value, compiled, mapped = run(python, "-c", script, minilm_path, **bare).split("\n", 2)
    assert float(value) == pytest.approx(first_value, abs=2e-4)
    assert int(compiled) > 0
    assert "LLVM" not in mapped
    assert str(ROOT / "build") not in mapped
    assert "43 kernels" in run(python.with_name("supple"), "explain", minilm_path, **bare)


def test_a_cmake_project_finds_the_installed_package(tmp_path, minilm_path, first_value):
    if not (ROOT / "build" / "release" / "supple").exists():
        pytest.skip("`make build` has not been run")
    run("cmake", "--install", ROOT / "build" / "release", "--prefix", tmp_path / "prefix")
    environment = os.environ | {"CMAKE_PREFIX_PATH": str(tmp_path / "prefix")}
    run("cmake", "-S", ROOT / "examples" / "cpp", "-B", tmp_path / "build", env=environment)
    run("cmake", "--build", tmp_path / "build")
    shape, value = run(tmp_path / "build" / "embed", minilm_path).rsplit(" ", 1)
    assert shape == "f32[1, 4, 384]"
    assert float(value) == pytest.approx(first_value, abs=2e-4)
    assert run(tmp_path / "build" / "rms_norm").strip() == RMS_NORM
    assert "43 kernels" in run(tmp_path / "prefix" / "bin" / "supple", "explain", minilm_path)


def test_the_builder_example():
    assert run(sys.executable, ROOT / "examples" / "rms_norm.py").strip() == RMS_NORM


def test_the_demo_ranks_the_right_sentence_first_without_torch():
    script = """import runpy, sys
sys.modules["torch"] = None
runpy.run_path(sys.argv[1], run_name="__main__")"""
    printed = run(sys.executable, "-c", script, ROOT / "examples" / "rank_sentences.py")
    ranked = [line for line in printed.splitlines() if line.strip().startswith("1.")]
    assert "forgotten password" in ranked[0]
    assert "ONNX Runtime" in printed
