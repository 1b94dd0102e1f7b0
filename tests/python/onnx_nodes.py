"""Runs ONNX's own node tests. With --write, it puts the coverage in docs/onnx-coverage.md."""

import argparse
import collections
import re
import tempfile
import warnings
from pathlib import Path

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

import supple

PAGE = Path(__file__).parents[2] / "docs" / "onnx-coverage.md"
NAMES = (
    "BOOL",
    "UINT8",
    "INT8",
    "INT16",
    "INT32",
    "INT64",
    "FLOAT16",
    "BFLOAT16",
    "FLOAT",
    "DOUBLE",
)
DTYPES = {getattr(onnx.TensorProto, name) for name in NAMES}
OLDEST_OPSET = 7
# What the page says of a refusal that has these words.
REASONS = {
    "unsupported ops": "Supple lacks the op",
    "only tensors are supported as inputs": "An input is a sequence",
    "a sequence cannot stand": "A sequence is an output, or leaves an `If` that data decides",
    "an empty optional": "An empty optional is an input, or leaves an `If` that data decides",
    "NoneType": "An empty optional is an input, or leaves an `If` that data decides",
    "cannot stack": "A loop stacks values whose sizes may change",
    "no agreed meaning": "ONNX's reference and ONNX Runtime disagree on the result",
}


def all_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return collect_testcases(None)


def element_type(kind):
    inner = getattr(kind, kind.WhichOneof("value"))
    found = getattr(inner, "elem_type", None)
    return element_type(found) if isinstance(found, onnx.TypeProto) else found


def is_on_our_dtypes(case):
    graph = case.model.graph
    return all(element_type(info.type) in DTYPES for info in [*graph.input, *graph.output])


def is_random(case):
    """Whether the expected numbers are NumPy's draws, so that only their type can be compared."""
    is_dropping = "training_dropout" in case.name and "zero_ratio" not in case.name
    return is_dropping or "bernoulli" in case.name


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def compare(case, actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if is_random(case):
        return
    if actual.dtype.kind in "biu":
        np.testing.assert_array_equal(actual, expected)
        return
    # The expected 16-bit results were rounded after other steps than ours.
    rtol = {"float16": 2**-8, "bfloat16": 2**-6}.get(actual.dtype.name, case.rtol)
    # Where the exact result is 0, these expect the rounding noise of NumPy's transform.
    atol = 1e-6 if case.name.startswith("test_dft_inverse") else case.atol
    if re.match("test_logsoftmax_small_log_probability.*_expanded", case.name):
        # Their nodes take the logarithm of a sum that rounds to 1, yet they expect its lost digits.
        atol = np.finfo(actual.dtype).eps / 2
    np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol=rtol, atol=atol)


def restamp(model):
    """A test carries the opset in which its op last changed, which may be older than we read."""
    for opset in model.opset_import:
        if opset.domain == "" and opset.version < OLDEST_OPSET:
            schemas = [
                onnx.defs.get_schema(node.op_type, OLDEST_OPSET) for node in model.graph.node
            ]
            if all(schema.since_version <= opset.version for schema in schemas):
                opset.version = OLDEST_OPSET


def outcome(case, path):
    """Returns "passed", "refused" or "wrong", and why."""
    restamp(case.model)
    onnx.save(case.model, path)
    inputs, expected = ([as_array(value) for value in values] for values in case.data_sets[0])
    try:
        outputs = supple.load(path)(*inputs)
        outputs = outputs if isinstance(outputs, tuple) else (outputs,)
        for actual, wanted in zip(outputs, expected, strict=True):
            compare(case, actual, np.asarray(wanted))
    except supple.Error as error:
        verdict = "wrong" if "internal error" in str(error) else "refused"
        return verdict, str(error).removeprefix(f"{path}: ")
    except AssertionError as error:
        return "wrong", " ".join(str(error).split())[:400]
    return "passed", ""


def page(results):
    ours = [(case, result) for case, result in results if is_on_our_dtypes(case)]
    by_op = collections.defaultdict(list)
    for case, (verdict, _) in ours:
        if "_expanded" not in case.name and len(case.model.graph.node) == 1:
            by_op[case.model.graph.node[0].op_type].append(verdict)
    passed = sum(verdict == "passed" for _, (verdict, _) in ours)
    whole = [op for op, verdicts in sorted(by_op.items()) if set(verdicts) == {"passed"}]
    by_reason = collections.defaultdict(list)
    for case, (verdict, why) in ours:
        if verdict != "passed":
            by_reason[reason_for(why)].append(f"`{case.name.removeprefix('test_')}`")
    rows = [
        f"| {reason} | {len(names)} | {', '.join(sorted(names))} |"
        for reason, names in sorted(by_reason.items())
    ]
    return f"""# ONNX coverage

`make coverage` writes this page from the node tests of onnx {onnx.__version__}. Of the \
{len(ours):,} whose inputs and
outputs have Supple's dtypes, **{passed:,} pass ({passed / len(ours):.1%})** and the rest are \
refused with an error.
[ONNX](onnx.md#conformance) has the method.

## Ops that pass all their tests

{", ".join(whole)}

## Tests that are refused

| Why | Count | Tests |
|---|---:|---|
{chr(10).join(rows)}
"""


def reason_for(message):
    for words, reason in REASONS.items():
        if words in message:
            return reason
    return re.sub(r' \("[^"]*"\)', "", message.rsplit('": ', 1)[-1]).split(";")[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="run the tests whose names match")
    parser.add_argument("--write", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        cases = [case for case in all_cases() if re.search(arguments.pattern, case.name)]
        results = [(case, outcome(case, Path(folder, "node.onnx"))) for case in cases]
    for case, (verdict, why) in results:
        if verdict == "wrong" or (verdict == "refused" and is_on_our_dtypes(case)):
            print(verdict, case.name, why)
    print(collections.Counter(verdict for case, (verdict, _) in results if is_on_our_dtypes(case)))
    if arguments.write:
        PAGE.write_text(page(results))


if __name__ == "__main__":
    main()
