"""Supple installed outside the checkout: as a wheel, and as a CMake package."""

import os
import re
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


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    if not (ROOT / "build" / "release" / "supple").exists():
        pytest.skip("`make build` has not been run")
    folder = tmp_path_factory.mktemp("prefix")
    run("cmake", "--install", ROOT / "build" / "release", "--prefix", folder)
    return folder


def test_a_c_program_builds_against_the_runtime_both_ways(prefix, minilm, tmp_path):
    minilm.save(model := tmp_path / "m.supple")
    want = minilm(HELLO, np.ones_like(HELLO), np.zeros_like(HELLO))[0, 0]
    example = ROOT / "examples" / "c"
    run("cmake", "-S", example, "-B", tmp_path / "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", tmp_path / "build")
    (library,) = prefix.rglob("libsupple_runtime.so.1")
    environment = os.environ | {"PKG_CONFIG_PATH": str(library.with_name("pkgconfig"))}
    flags = run("pkg-config", "--cflags", "--libs", "supple-runtime", env=environment).split()
    strictly = ["-std=c99", "-pedantic", "-Wall", "-Werror"]
    run(
        "cc",
        *strictly,
        example / "serve.c",
        *flags,
        f"-Wl,-rpath,{library.parent}",
        "-o",
        tmp_path / "serve",
    )
    for executable in (tmp_path / "build" / "serve", tmp_path / "serve"):
        np.testing.assert_array_equal(np.float32(run(executable, model).split()), want)
    assert library.stat().st_size < 5_000_000
    needed = set(re.findall(r"(lib[a-zA-Z_+]+)\S* =>", run("ldd", library)))
    assert needed == {"libc", "libm", "libstdc++", "libgcc_s"}


def test_a_cmake_project_finds_the_installed_package(prefix, tmp_path, minilm_path, first_value):
    environment = os.environ | {"CMAKE_PREFIX_PATH": str(prefix)}
    run("cmake", "-S", ROOT / "examples" / "cpp", "-B", tmp_path / "build", env=environment)
    run("cmake", "--build", tmp_path / "build")
    shape, value = run(tmp_path / "build" / "embed", minilm_path).rsplit(" ", 1)
    assert shape == "f32[1, 4, 384]"
    assert float(value) == pytest.approx(first_value, abs=2e-4)
    assert run(tmp_path / "build" / "rms_norm").strip() == RMS_NORM
    assert "43 kernels" in run(prefix / "bin" / "supple", "explain", minilm_path)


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
