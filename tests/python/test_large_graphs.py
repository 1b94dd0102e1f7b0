"""Graphs that are large in one way, against ONNX Runtime. `bench/growth.py` times their loads."""

import growth
import numpy as np
import onnx
import onnxruntime
import pytest
from torch_support import counting

import supple

# More than the 32 parts from which a size is long.
COUNT = 40
# What reads a join whose length is long.
READERS = [
    "a = Neg(c) b = Exp(a) d = Relu(b) e = Sqrt(d) f = Tanh(e) y = Sigmoid(f)",
    "y = Softmax<axis=0>(c)",
    "t = Transpose(c) y = MatMul(t, c)",
    "t = Transpose(c) s = MatMul(c, t) y = ReduceMax<keepdims=1>(s)",
    "s = Constant<value_ints=[2, -1]>() r = Reshape(c, s) y = Transpose(r)",
    "a = Constant<value_int=0>() y = CumSum(c, a)",
    "a = Constant<value_ints=[3]>() b = Constant<value_ints=[-2]>() y = Slice(c, a, b)",
    "t = Transpose(c) d = Concat<axis=1>(t, t) y = Tanh(d)",
]


def feed_for(session, random, lowest):
    sizes = {}

    def size_of(size):
        if isinstance(size, int):
            return size
        if size is None:
            return random.choice([1, 5])
        return sizes.setdefault(size, 2 * COUNT if size == "n" else random.integers(lowest, 4))

    dtypes = {"tensor(float)": np.float32, "tensor(int64)": np.int64, "tensor(bool)": np.bool_}
    return {
        x.name: np.asarray(random.uniform(1, 2, [*map(size_of, x.shape)]) % 1.9, dtypes[x.type])
        for x in session.get_inputs()
    }


def assert_like_onnx_runtime(graph, folder):
    onnx.save(growth.model_of(graph), path := folder / "m.onnx")
    session = onnxruntime.InferenceSession(path)
    program = supple.load(path)
    program.save(folder / "m.supple")
    random = np.random.default_rng(0)
    for run, lowest in [(program, 1), (supple.load(folder / "m.supple"), 0)]:
        feed = feed_for(session, random, lowest)
        results = run(**feed)
        results = results if isinstance(results, tuple) else [results]
        for got, want in zip(results, session.run(None, feed), strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5, strict=True)


@pytest.mark.parametrize("name", growth.KINDS)
def test_each_kind(name, tmp_path):
    graph, size = growth.KINDS[name]
    assert_like_onnx_runtime(graph(min(size, COUNT)), tmp_path)


@pytest.mark.parametrize("reader", READERS)
def test_readers_of_a_long_join(reader, tmp_path):
    graph = growth.concat_of_lengths(COUNT).replace("y = Relu(c)", reader)
    assert_like_onnx_runtime(graph, tmp_path)


@pytest.mark.parametrize("graph", [growth.concat_of_lengths, growth.concat_of_widths])
def test_the_pieces_of_a_long_join_share_their_kernels(graph, tmp_path, monkeypatch):
    onnx.save(growth.model_of(graph(300)), path := tmp_path / "m.onnx")
    monkeypatch.setenv("SUPPLE_CACHE_DIR", str(tmp_path))
    with counting() as grown:
        supple.load(path)
    assert grown["kernels_compiled"] < 6


def test_loops_that_grow_a_tensor_nest_as_deep_as_graphs_may(tmp_path):
    onnx.save(growth.model_of(growth.nested_growing_loops(30)), path := tmp_path / "m.onnx")
    assert supple.load(path)([1.0, 2.0], 1, True).tolist() == [1, 2, 1, 2]
