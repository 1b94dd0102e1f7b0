"""A model of one ONNX node, in Supple and in its oracles."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import supple


def assert_same_results(got, wanted, atol=2e-5):
    """Compares a call's results with ONNX Runtime's: numbers, strings or lists of dicts."""
    for ours, theirs in zip(got if isinstance(got, tuple) else [got], wanted, strict=True):
        if isinstance(theirs, list):
            assert type(ours) is list
            assert [list(row) for row in ours] == [list(row) for row in theirs]
            ours, theirs = (np.array([[*row.values()] for row in rows]) for rows in (ours, theirs))
        if np.asarray(theirs).dtype == object:
            np.testing.assert_array_equal(ours, theirs, strict=True)
        else:
            np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=atol, strict=True)


class OneNode:
    """None leaves an input out. Those at the positions in `fixed` are weights, and the first
    input's sizes are dynamic if `is_dynamic` is set. `attributes` may hold one named `opset`."""

    def __init__(
        self,
        folder,
        op,
        *inputs,
        outputs=1,
        opset=23,
        ml_opset=3,
        fixed=(),
        is_dynamic=False,
        attributes=None,
        **more,
    ):
        domain, _, op = op.rpartition(".")
        names = ["" if x is None else f"x{i}" for i, x in enumerate(inputs)]
        results = [f"y{i}" for i in range(outputs)]
        given = [(i, names[i], np.asarray(x)) for i, x in enumerate(inputs) if x is not None]
        self.feed = {name: x for i, name, x in given if i not in fixed}
        declared = [
            helper.make_tensor_value_info(
                name,
                helper.np_dtype_to_tensor_dtype(x.dtype),
                [None] * x.ndim if is_dynamic and name == "x0" else x.shape,
            )
            for name, x in self.feed.items()
        ]
        graph = helper.make_graph(
            [helper.make_node(op, names, results, domain=domain, **(attributes or {}), **more)],
            "g",
            declared,
            [onnx.ValueInfoProto(name=name) for name in results],
            [numpy_helper.from_array(x, name) for i, name, x in given if i in fixed],
        )
        opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
        if domain == "ai.onnx.ml":
            opsets.append(helper.make_opsetid(domain, ml_opset))
        self.path = folder / "node.onnx"
        onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), self.path)

    def run(self):
        results = supple.load(self.path)(*self.feed.values())
        return results if isinstance(results, tuple) else (results,)

    def assert_matches(self, wanted, atol=2e-5):
        assert_same_results(self.run(), wanted, atol)

    def assert_matches_runtime(self, atol=2e-5):
        self.assert_matches(onnxruntime.InferenceSession(self.path).run(None, self.feed), atol)

    def assert_matches_reference(self):
        self.assert_matches(ReferenceEvaluator(str(self.path)).run(None, self.feed))
