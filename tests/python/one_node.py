"""A model of one ONNX node, in Supple and in its oracles."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import supple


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
        self.path = folder / "node.onnx"
        onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), self.path)

    def run(self):
        results = supple.load(self.path)(*self.feed.values())
        return results if isinstance(results, tuple) else (results,)

    def assert_matches(self, wanted, atol=2e-5):
        for got, want in zip(self.run(), wanted, strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-5, atol=atol, strict=True)

    def assert_matches_runtime(self, atol=2e-5):
        self.assert_matches(onnxruntime.InferenceSession(self.path).run(None, self.feed), atol)

    def assert_matches_reference(self):
        self.assert_matches(ReferenceEvaluator(str(self.path)).run(None, self.feed))
