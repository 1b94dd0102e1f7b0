"""Whole models in ONNX Runtime and IREE, on shapes other than the example's."""

import numpy as np
import pytest
import torch
import workloads
from engines import mlir_runner, onnx_runner, ops_in, verified
from models import run_reference, tokens

import supple


@pytest.fixture(scope="module")
def exported():
    def export(name):
        torch.manual_seed(0)
        workload = workloads.WORKLOADS[name]
        model, calls = workloads.randomised(workload.build()).eval(), workload.calls()
        return model, calls[2:4], supple.export(model, calls[0])

    return export


def assert_right(run, model, calls):
    for call in calls:
        with torch.no_grad():
            want = model(*call).numpy()
        got = run(*(x.numpy() for x in call))[0]
        np.testing.assert_allclose(got, want, rtol=0, atol=1e-4 * np.abs(want).max(), strict=True)


@pytest.mark.parametrize("name", ["minilm", "distilgpt2", "resnet18"])
def test_as_onnx(exported, tmp_path, name):
    model, calls, program = exported(name)
    program.save(tmp_path / "m.onnx")
    assert_right(onnx_runner(tmp_path / "m.onnx"), model, calls)
    assert ("Transpose" in ops_in(tmp_path / "m.onnx")) == (name != "resnet18")


@pytest.mark.parametrize("name", ["minilm", "resnet18"])
def test_as_mlir(exported, tmp_path, name):
    model, calls, program = exported(name)
    program.save(tmp_path / "m.mlir")
    assert "tensor.reshape" not in verified((tmp_path / "m.mlir").read_text())
    assert_right(mlir_runner((tmp_path / "m.mlir").read_text()), model, calls)


def test_the_published_minilm_shrinks(minilm_path, command, tmp_path):
    done = command("convert", minilm_path, tmp_path / "m.onnx", "--check")
    assert done.stdout.count("checked on") == 4, done.stderr
    assert len(ops_in(tmp_path / "m.onnx")) < len(ops_in(minilm_path)) / 3
    run = onnx_runner(tmp_path / "m.onnx")
    for call in (tokens(1, 1), tokens(3, 17)):
        np.testing.assert_allclose(run(*call)[0], run_reference(minilm_path, *call)[0], atol=1e-4)
