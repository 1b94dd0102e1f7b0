"""The forms in which ONNX Runtime takes a model, and the models that it saves."""

import itertools
import pickle

import numpy as np
import onnx
import onnxruntime
import pytest
from models import assert_matches_reference, noise, write_onnx
from one_node import OneNode
from onnx import helper, numpy_helper

import supple

X = np.arange(6, dtype=np.float32).reshape(2, 3)
RANDOM = np.random.default_rng(0)


def parse(text, **weights):
    header = '<ir_version: 9, opset_import: ["" : 17], metadata_props: ["key" : "value"]>'
    model = onnx.parser.parse_model(header + text)
    model.graph.initializer.extend(numpy_helper.from_array(w, n) for n, w in weights.items())
    return model


def adder(**weights):
    return parse("g (float[2, 3] x) => (float[2, 3] y) { y = Add(x, w) }", **weights)


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def assert_agrees(data, **feed):
    want = onnxruntime.InferenceSession(data).run(None, feed)[0]
    np.testing.assert_allclose(supple.load(data)(**feed), want, atol=2e-5, strict=True)


def test_any_name_or_none(tmp_path):
    data = adder(w=X).SerializeToString()
    for name in ("model", "model.bin", "model.onnx.1", "model.ort"):
        (tmp_path / name).write_bytes(data)
        np.testing.assert_array_equal(supple.load(tmp_path / name)(X), 2 * X)
    program = supple.load(bytearray(data))
    assert program.metadata == pickle.loads(pickle.dumps(program)).metadata == {"key": "value"}


def test_machine_code_runs_only_under_its_own_extension(tmp_path):
    supple.load(adder(w=X).SerializeToString()).save(tmp_path / "saved.supple")
    data = (tmp_path / "saved.supple").read_bytes()
    for name in ("upload", "upload.onnx"):
        (tmp_path / name).write_bytes(data)
    for given in (data, tmp_path / "upload", tmp_path / "upload.onnx"):
        with pytest.raises(supple.Error, match="holds machine code"):
            supple.load(given)


def test_bytes_have_no_folder(tmp_path, monkeypatch):
    import supple.onnxruntime as ours

    onnx.save(adder(w=X), tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    data = (tmp_path / "m.onnx").read_bytes()
    monkeypatch.chdir(tmp_path)
    with pytest.raises(supple.Error, match="given as bytes has no folder"):
        supple.load(data)
    options = ours.SessionOptions()
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", ".")
    np.testing.assert_array_equal(ours.InferenceSession(data, options).run(None, {"x": X}), [2 * X])


def test_a_passed_initializer_outlives_the_file(tmp_path):
    text = (
        "g (float[3] w, float[2, 3] x) => (float[2, 3] y, float[3] z) { y = Add(x, w) z = Neg(w) }"
    )
    onnx.save(parse(text, w=X[0]), tmp_path / "m.onnx")
    program = supple.load(tmp_path / "m.onnx")
    (tmp_path / "m.onnx").unlink()
    np.testing.assert_array_equal(program(X, w=X[1])[0], X + X[1])
    np.testing.assert_array_equal(program(X)[0], X + X[0])
    np.testing.assert_array_equal(program.with_outputs(["z"])(X, w=X[1]), -X[1])
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(program)).with_outputs(["z"])(X), -X[0])


def field(number, data):
    assert len(data) < 128
    return bytes([number << 3 | 2, len(data)]) + data


@pytest.mark.parametrize("cuts", [(0, 2, 6), (0, 1, 1, 4, 6), (0, 6, 6), (0, 3, 4, 6)])
def test_floats_in_runs(cuts):
    """Protobuf joins repeated fields. A run of one number is written unpacked."""
    runs = [X.ravel()[begin:end].tobytes() for begin, end in itertools.pairwise(cuts)]
    tensor = onnx.TensorProto(name="w", data_type=1, dims=X.shape).SerializeToString()
    tensor += b"".join(b"\x25" + run if len(run) == 4 else field(4, run) for run in runs)
    model = adder()
    graph = model.graph.SerializeToString() + field(5, tensor)
    model.ClearField("graph")
    assert_agrees(model.SerializeToString() + field(7, graph), x=X)


def sparse(indices):
    values = numpy_helper.from_array(np.float32([5, 7][: len(indices)]), "w")
    return helper.make_sparse_tensor(values, numpy_helper.from_array(np.int64(indices)), [2, 3])


@pytest.mark.parametrize("indices", [[1, 5], [[0, 2], [1, 1]], []])
def test_sparse_weights(indices):
    model = adder()
    model.graph.sparse_initializer.append(sparse(indices))
    assert_agrees(model.SerializeToString(), x=X)
    model = adder()
    model.graph.node.insert(
        0, helper.make_node("Constant", [], ["w"], sparse_value=sparse(indices))
    )
    assert_agrees(model.SerializeToString(), x=X)


@pytest.mark.parametrize("indices", [[1, 6], [-1], [[0, 3]], [[0, 0, 0]]])
def test_sparse_indices_that_do_not_fit(indices):
    model = adder()
    model.graph.sparse_initializer.append(sparse(indices))
    with pytest.raises(supple.Error, match=r'initializer "w": the ind.* f32\[2, 3\]'):
        supple.load(model.SerializeToString())


def saved_by_runtime(path, model, level):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    options.optimized_model_filepath, options.log_severity_level = str(path), 3
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    return path


def network(activation):
    text = f"""g (float[n, 16, 5, 5] x) => (float[n, 4] y)
        <float lo = {{-0.5}}, float hi = {{1}}> {{
      c = Conv<pads = [1, 1, 1, 1]>(x, filters, bias)
      a = {activation.format("c")}
      flat = Flatten(a)
      g = Gemm<alpha = 0.5, transB = 1>(flat, matrix)
      y = {activation.format("g")}
    }}"""
    weights = {"filters": normal(16, 16, 3, 3) / 9, "bias": normal(16)}
    return parse(text, **weights, matrix=normal(4, 400) / 9)


@pytest.mark.parametrize(
    "activation",
    [
        "Relu({})",
        "Tanh({})",
        "Clip({}, lo, hi)",
        "LeakyRelu<alpha = 0.3>({})",
        "HardSigmoid<alpha = 0.3, beta = 0.1>({})",
        "Selu<alpha = 0.3, gamma = 2.0>({})",
    ],
)
def test_fused_layers(tmp_path, activation):
    path = saved_by_runtime(tmp_path / "m.onnx", network(activation), "ORT_ENABLE_EXTENDED")
    assert {"FusedConv", "FusedGemm"} & {node.op_type for node in onnx.load(path).graph.node}
    assert_agrees(path, x=normal(2, 16, 5, 5))


@pytest.mark.parametrize(
    ("name", "advice"),
    [("m.ort", "use the .onnx file that it was made from"), ("m.onnx", "ORT_ENABLE_EXTENDED")],
)
def test_files_for_the_runtime_alone(tmp_path, name, advice):
    path = saved_by_runtime(tmp_path / name, network("Relu({})"), "ORT_ENABLE_ALL")
    for given in (path, path.read_bytes()):
        with pytest.raises(supple.Error, match=advice):
            supple.load(given)


IMAGE = normal(1, 2, 5, 6)
CODES = RANDOM.integers(0, 255, (1, 5, 6, 2), np.uint8)


@pytest.mark.parametrize(
    ("op", "inputs", "options"),
    [
        ("Affine", [X], {"alpha": 2.0, "beta": 3.0, "opset": 9}),
        ("Crop", [IMAGE], {"border": [1, 2, 3, 1], "opset": 9}),
        ("Crop", [IMAGE], {"border": [1, 2, 0, 0], "scale": [2, 3], "opset": 9}),
        ("ImageScaler", [IMAGE], {"scale": 2.0, "bias": [1.0, 3.0], "opset": 9}),
        ("ParametricSoftplus", [IMAGE], {"alpha": 2.0, "beta": 3.0, "opset": 9}),
        ("Scale", [X], {"scale": 2.0, "opset": 9}),
        ("ScaledTanh", [IMAGE], {"alpha": 2.0, "beta": 3.0, "opset": 9}),
        ("com.microsoft.CDist", [X, normal(4, 3)], {"metric": "euclidean"}),
        ("com.microsoft.CDist", [X, normal(4, 3)], {"metric": "sqeuclidean"}),
        ("com.microsoft.ExpandDims", [X, np.int32(-2)], {"fixed": [1]}),
        (
            "com.microsoft.FusedConv",
            [IMAGE, normal(2, 2, 1, 1), X[0, :2], IMAGE],
            {"activation": "Relu"},
        ),
        ("com.microsoft.GatherND", [X, [[1, 2], [0, 1]]], {}),
        ("com.microsoft.NhwcMaxPool", [CODES], {"kernel_shape": [2, 3], "pads": [1, 0, 0, 1]}),
        ("com.microsoft.TransposeMatMul", [X, X], {"transA": 1, "alpha": 2.0}),
        ("com.microsoft.Trilu", [X], {"upper": 0}),
    ],
)
def test_other_ops_of_the_runtime(tmp_path, op, inputs, options):
    OneNode(tmp_path, op, *inputs, **options).assert_matches_runtime()


@pytest.mark.parametrize("ratio", [0, 2])
@pytest.mark.parametrize("rule", ["half_pixel", "output_half_pixel"])
def test_largest_of_a_region(tmp_path, ratio, rule):
    boxes = np.float32([[0, 0, 5, 4], [-4, -3, 2, 2], [3, 1, 9, 8], [2, 2, 2, 2], [1, 1, 1.5, 4]])
    settings = {"output_height": 2, "output_width": 3, "coordinate_transformation_mode": rule}
    inputs = (normal(2, 3, 5, 6) - 1, boxes, [0, 1, 1, 0, 1])
    node = OneNode(
        tmp_path, "RoiAlign", *inputs, opset=16, mode="max", sampling_ratio=ratio, **settings
    )
    node.assert_matches_runtime()


def test_scan_with_a_batch_axis(tmp_path):
    text = """g (float[n, 2] first, float[n, t, 2] a, float[n, t] b)
        => (float[] last, float[] all) {
      last, all = Scan<num_scan_inputs = 2, directions = [0, 1], body = step
          (float[2] state, float[2] u, float v) => (float[2] next, float[2] item) {
        scaled = Mul(state, v)
        next = Add(scaled, u)
        item = Neg(next)
      }>("", first, a, b)
    }"""
    calls = [[noise(n, 2), noise(n, t, 2), noise(n, t)] for n, t in [(3, 4), (1, 1), (2, 1)]]
    assert_matches_reference(write_onnx(tmp_path / "m.onnx", text, opset=8), calls)
