"""Small ONNX models and token batches for the tests."""

import numpy as np
import onnx
import onnx.parser
import onnxruntime

import supple


def write_onnx(path, graph_text, opset=20, **save_options):
    domains = f'"" : {opset}, "com.microsoft" : 1, "local" : 1'
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{domains}]>\n{graph_text}")
    onnx.save(model, path, **save_options)
    return path


def run_reference(path, *inputs):
    session = onnxruntime.InferenceSession(path)
    return session.run(None, {i.name: x for i, x in zip(session.get_inputs(), inputs, strict=True)})


def assert_matches_reference(path, calls, atol=2e-5):
    program = supple.load(path)
    for inputs in calls:
        results = program(*inputs)
        results = results if isinstance(results, tuple) else [results]
        for got, want in zip(results, run_reference(path, *inputs), strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-5, atol=atol, strict=True)


def noise(*shape):
    return np.random.default_rng([*shape, 0]).standard_normal(shape, np.float32)


def tokens(batch, length, seed=0, vocabulary=30522):
    """Ids, a mask that pads each row but the first to a random length, and token types."""
    random = np.random.default_rng(seed)
    lengths = random.integers(1, max(length, 1) + 1, (batch, 1))
    lengths[:1] = length
    mask = (np.arange(length) < lengths).astype(np.int64)
    ids = random.integers(3, vocabulary, (batch, length))
    return ids * mask, mask, random.integers(0, 2, (batch, length))
