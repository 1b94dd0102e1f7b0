"""Small ONNX models and token batches for the tests."""

import numpy as np
import onnx
import onnx.parser
import onnxruntime


def write_onnx(path, graph_text, opset=20, **save_options):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}]>\n{graph_text}')
    onnx.save(model, path, **save_options)
    return path


def run_reference(path, *inputs):
    session = onnxruntime.InferenceSession(path)
    return session.run(None, {i.name: x for i, x in zip(session.get_inputs(), inputs, strict=True)})


def tokens(batch, length, seed=0, vocabulary=30522):
    """Ids, a mask that pads each row but the first to a random length, and token types."""
    random = np.random.default_rng(seed)
    lengths = random.integers(1, max(length, 1) + 1, (batch, 1))
    lengths[:1] = length
    mask = (np.arange(length) < lengths).astype(np.int64)
    ids = random.integers(3, vocabulary, (batch, length))
    return ids * mask, mask, random.integers(0, 2, (batch, length))
