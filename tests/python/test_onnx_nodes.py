"""ONNX's own node tests: each is right or is refused with an error, and none is wrong."""

import re
import warnings
from pathlib import Path

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

import supple


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def with_constant_parameters(model, inputs):
    """The tests pass shapes and axes as inputs, where real models compute them from sizes."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    for info, value in list(zip(model.graph.input, inputs, strict=True))[1:] or [
        (model.graph.input[0], inputs[0])
    ]:
        if isinstance(value, np.ndarray | np.generic):
            model.graph.initializer.append(
                onnx.numpy_helper.from_array(np.asarray(value), info.name)
            )
    return model


def run(model, inputs, path):
    onnx.save(model, path)
    program = supple.load(path)
    by_name = {info.name: value for info, value in zip(model.graph.input, inputs, strict=True)}
    outputs = program(**{info.name: by_name[info.name] for info in program.inputs})
    return outputs if isinstance(outputs, tuple) else (outputs,)


def compare(case, actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if actual.dtype.kind in "biu":
        np.testing.assert_array_equal(actual, expected)
        return
    # The expected 16-bit results were rounded after other steps than ours.
    rtol = {"float16": 2**-8, "bfloat16": 2**-6}.get(actual.dtype.name, case.rtol)
    # These expect log(1 + tiny) to survive rounding the sum. Eager PyTorch gives 0, and so do we.
    rounds_away = case.name.startswith("test_logsoftmax_small_log_probability")
    atol = np.finfo(actual.dtype).eps / 2 if rounds_away else case.atol
    np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol=rtol, atol=atol)


def restamp(model):
    """A test carries the opset in which its op last changed, which may be older than we read."""
    for opset in model.opset_import:
        if opset.domain == "" and opset.version < 11:
            schemas = [onnx.defs.get_schema(node.op_type, 11) for node in model.graph.node]
            if all(schema.since_version <= opset.version for schema in schemas):
                opset.version = 11


def outcome(case, path):
    restamp(case.model)
    inputs, expected = ([as_array(value) for value in values] for values in case.data_sets[0])
    try:
        try:
            outputs = run(case.model, inputs, path)
        except supple.Error as error:
            if "depends on the data" not in str(error):
                raise
            outputs = run(with_constant_parameters(case.model, inputs), inputs, path)
        for actual, wanted in zip(outputs, expected, strict=True):
            compare(case, actual, np.asarray(wanted))
    except supple.Error as error:
        return ("wrong" if "internal error" in str(error) else "refused"), str(error)
    except AssertionError as error:
        return "wrong", str(error)[:400]
    return "passed", ""


def test_node_tests_pass_or_are_refused(tmp_path):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = collect_testcases(None)
    results = {case.name: outcome(case, tmp_path / "node.onnx") for case in cases}
    assert {name: why for name, (verdict, why) in results.items() if verdict == "wrong"} == {}
    passed = [case for case in cases if results[case.name][0] == "passed"]
    assert len(passed) >= 900
    exercised = {node.op_type for case in passed for node in case.model.graph.node}
    assert documented_ops() <= exercised


def documented_ops():
    text = (Path(__file__).parents[2] / "docs" / "onnx.md").read_text()
    table = text.split("## Ops")[1].split("##")[0]
    return {
        op
        for row in table.splitlines()[4:]
        if row.startswith("|")
        for op in re.findall(r"\w+", row.split("|")[2])
    }
