"""The cases, exported and run by other engines. Each file serves all the calls that it can."""

import os
import re

import onnx
import onnxruntime
import pytest
import torch
from engines import accepts, mlir_runner, verified
from test_cases import ALL_CASES
from torch.utils import _pytree as pytree

import supple

CASES = {case["name"]: case for case in ALL_CASES}
# IREE takes seconds for each, so it runs a slice unless this is "all".
EXECUTED = list(CASES) if os.environ.get("SUPPLE_TEST_MODELS") == "all" else list(CASES)[5::15]
NOT_EXPORTABLE = "in place|random numbers|returns no tensor|supple\\.compile"


def tensors_in(values):
    return [x for x in pytree.tree_leaves(values) if isinstance(x, torch.Tensor)]


def exports_of(case):
    """Each program that the case needs, with the calls that it serves and eager's results."""
    served = []
    for args, eager_args in zip(case["inputs"](), case["inputs"](), strict=True):
        fixed = repr(pytree.tree_map_only(torch.Tensor, lambda x: x.dtype, args))
        inputs = [x.detach() for x in tensors_in(args)]
        found = [entry for entry in served if entry[0] == fixed and accepts(entry[1], inputs)]
        if not found:
            served.append((fixed, supple.export(case["fn"], args), []))
        (found or served[-1:])[0][2].append((inputs, tensors_in(case["fn"](*eager_args))))
    return [entry[1:] for entry in served]


def saved_exports(case, path):
    try:
        for program, calls in exports_of(case):
            program.save(path)
            yield calls
    except supple.Error as error:
        assert re.search(NOT_EXPORTABLE, str(error)), error  # noqa: PT017
        pytest.skip(str(error))


def assert_close(case, got, want):
    tolerance = dict(zip(("rtol", "atol"), case.get("tol", ()), strict=False))
    torch.testing.assert_close(got, [x.detach() for x in want], equal_nan=True, **tolerance)


def to_runtime(x):
    if x.dtype != torch.bfloat16:
        return onnxruntime.OrtValue.ortvalue_from_numpy(x.numpy().copy())
    bits = x.view(torch.int16).numpy().copy()
    return onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, onnx.TensorProto.BFLOAT16)


def from_runtime(value):
    return (
        torch.from_dlpack(value) if "bfloat16" in value.data_type() else torch.tensor(value.numpy())
    )


@pytest.mark.parametrize("name", CASES)
def test_as_onnx(name, tmp_path):
    for calls in saved_exports(CASES[name], path := tmp_path / "m.onnx"):
        onnx.checker.check_model(path, full_check=True)
        session = onnxruntime.InferenceSession(path)
        for inputs, want in calls:
            feed = {
                i.name: to_runtime(x) for i, x in zip(session.get_inputs(), inputs, strict=True)
            }
            assert_close(
                CASES[name],
                [from_runtime(y) for y in session.run_with_ort_values(None, feed)],
                want,
            )


@pytest.mark.parametrize("name", CASES)
def test_as_mlir(name, tmp_path):
    for calls in saved_exports(CASES[name], path := tmp_path / "m.mlir"):
        assert "tensor.reshape" not in verified(path.read_text())
        if name not in EXECUTED or "bf16" in path.read_text().split("\n")[0]:
            continue
        run = mlir_runner(path.read_text())
        for inputs, want in calls:
            got = run(*(x.numpy().copy() for x in inputs))
            got = [
                torch.tensor(y.view(x.numpy().dtype) if y.itemsize == 1 else y)
                for y, x in zip(got, want, strict=True)
            ]
            assert_close(CASES[name], got, want)
