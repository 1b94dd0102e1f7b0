"""Each quantised op beside ONNX's reference or ONNX Runtime.

Signed weights keep to 7 bits, as ONNX Runtime's sums saturate on an x86 CPU without VNNI.
"""

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from models import write_onnx
from one_node import OneNode
from onnx.reference import ReferenceEvaluator

import supple

RANDOM = np.random.default_rng(0)
INTEGERS = ["int8", "uint8", "int16", "uint16", "int4", "uint4", "int2", "uint2"]
FLOATS = ["float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float4_e2m1fn"]
# The shape of the scale for a tensor of [6, 10], and the attributes that go with it.
GRAINS = {
    "tensor": ((), {}),
    "rows": ((6,), {"axis": 0}),
    "columns": ((10,), {"axis": -1}),
    "blocks": ((6, 5), {"axis": 1, "block_size": 2}),
    "a short block": ((2, 10), {"axis": 0, "block_size": 4}),
}


def dtype_of(name):
    return np.dtype(getattr(ml_dtypes, name, name))


def codes(name, *shape):
    limits = ml_dtypes.iinfo(dtype_of(name))
    return np.asarray(RANDOM.integers(limits.min, limits.max + 1, shape)).astype(dtype_of(name))


def weights(name, *shape):
    return np.asarray(codes(name, *shape) // (2 if name == "int8" else 1))


def floats(*shape):
    return np.asarray(RANDOM.normal(size=shape), np.float32)


def scales(*shape):
    return np.asarray(RANDOM.uniform(0.01, 0.03, shape), np.float32)


def with_weights(path, text, opset=25, **tensors):
    model = onnx.load(write_onnx(path, "g " + text, opset))
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, k) for k, x in tensors.items())
    onnx.save(model, path)
    return path


def assert_matches_reference(path, x):
    (want,) = ReferenceEvaluator(str(path)).run(None, {"x": x})
    np.testing.assert_array_equal(supple.load(path)(x), want, strict=True)


def assert_within_one_code(node):
    (got,) = node.run()
    (want,) = onnxruntime.InferenceSession(node.path).run(None, node.feed)
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    assert len(np.unique(want)) > 3
    errors = np.abs(got.astype(int) - want)
    assert errors.max() <= 1
    assert errors.mean() < 0.05


@pytest.mark.parametrize("grain", GRAINS)
@pytest.mark.parametrize("name", INTEGERS)
def test_there_and_back(tmp_path, name, grain):
    shape, attributes = GRAINS[grain]
    fields = ", ".join(f"{key}={value}" for key, value in ({"axis": 1} | attributes).items())
    text = f"""(float[6, 10] x) => (float[6, 10] y) {{ q = QuantizeLinear<{fields}>(x, s, z)
        a = DequantizeLinear<{fields}>(q, s, z) b = DequantizeLinear<{fields}>(w, s)
        y = Max(a, b) }}"""
    tensors = {"s": scales(*shape), "z": codes(name, *shape), "w": codes(name, 6, 10)}
    spread = 0.01 * 2 ** ml_dtypes.iinfo(dtype_of(name)).bits
    assert_matches_reference(
        with_weights(tmp_path / "m.onnx", text, **tensors), floats(6, 10) * spread
    )


@pytest.mark.parametrize("name", [*FLOATS, "float8_e8m0fnu"])
def test_each_narrow_float(tmp_path, name):
    every = np.arange(16 if "float4" in name else 256, dtype=np.uint8).view(dtype_of(name))
    op = "Cast<to=1>(w)" if "e8m0" in name else "DequantizeLinear(w, x)"
    text = f"(float x) => (float[?, 4] y) {{ y = {op} }}"
    path = with_weights(tmp_path / "m.onnx", text, w=every.reshape(-1, 4))
    assert_matches_reference(path, np.array(0.5, np.float32))


@pytest.mark.parametrize("name", ["int4", "uint2", "uint16", "float8_e5m2"])
def test_narrow_types_pass_through_views_and_casts(tmp_path, name):
    text = """(int64[n] x) => (float[n, 3] y) { t = Transpose(w) g = Gather(t, x)
        a = DequantizeLinear(g, s) b = Cast<to=1>(g) y = Sub(a, b) }"""
    w = floats(3, 5).astype(dtype_of(name)) if "float" in name else codes(name, 3, 5)
    path = with_weights(tmp_path / "m.onnx", text, w=w, s=np.array(0.25, np.float32))
    assert_matches_reference(path, np.array([4, 0, -2]))


@pytest.mark.parametrize("x", [floats(3, 50), np.abs(floats(7)), np.zeros((2, 2), np.float32)])
def test_dynamic_quantize_linear(tmp_path, x):
    node = OneNode(tmp_path, "DynamicQuantizeLinear", x, outputs=3, is_dynamic=True)
    node.assert_matches_reference()


@pytest.mark.parametrize("zeros", [(), (9,)])
@pytest.mark.parametrize("names", [("uint8", "int8"), ("uint8", "uint8"), ("int8", "int8")])
def test_integer_products(tmp_path, names, zeros):
    a, b = names
    operands = codes(a, 2, 5, 70), codes(b, 70, 9), codes(a), codes(b, *zeros)
    OneNode(tmp_path, "MatMulInteger", *operands, fixed=(1, 3)).assert_matches_reference()
    operands = codes(a, 2, 6, 7, 7), codes(b, 9, 2, 3, 3), codes(a), codes(b, *zeros)
    OneNode(
        tmp_path, "ConvInteger", *operands, fixed=(1, 3), pads=[1, 1, 1, 1], group=3
    ).assert_matches_reference()


def test_a_zero_point_for_each_row(tmp_path):
    a, b, zeros = codes("uint8", 4, 4), codes("int8", 4, 3), codes("uint8", 4)
    want = (a.astype(np.int32) - zeros[:, None]) @ b
    OneNode(tmp_path, "MatMulInteger", a, b, zeros).assert_matches([want])


@pytest.mark.parametrize("each", [(), (24,)])
@pytest.mark.parametrize("name", ["int8", "uint8"])
def test_fused_integer_products(tmp_path, name, each):
    w, scale, zero, bias = weights(name, 8, 24), scales(*each), weights(name, *each), floats(24)
    x, x_zero = codes("uint8", 2, 5, 8), codes("uint8")
    OneNode(
        tmp_path, "com.microsoft.DynamicQuantizeMatMul", floats(2, 5, 8), w, scale, zero, bias
    ).assert_matches_runtime()
    OneNode(
        tmp_path, "com.microsoft.MatMulIntegerToFloat", x, w, scales(), scale, x_zero, zero, bias
    ).assert_matches_runtime()
    operands = x, w, bias, scales() / 8, scale, np.int32([5, 3]), x_zero, zero
    OneNode(tmp_path, "com.microsoft.QAttention", *operands, num_heads=2).assert_matches_runtime()


@pytest.mark.parametrize("each", [(2,), (2, 12)])
def test_dynamic_quantize_lstm(tmp_path, each):
    zero = np.zeros(each, np.int8)
    operands = floats(4, 1, 5), weights("int8", 2, 5, 12), weights("int8", 2, 3, 12), floats(2, 24)
    OneNode(
        tmp_path,
        "com.microsoft.DynamicQuantizeLSTM",
        *(*operands, None, None, None, None, scales(*each), zero, scales(*each), zero),
        outputs=3,
        fixed=range(1, 12),
        hidden_size=3,
        direction="bidirectional",
    ).assert_matches_runtime()


def coded(*shape):
    return codes("uint8", *shape), scales(), np.uint8(RANDOM.integers(100, 150))


def output(scale):
    return np.float32(scale), np.uint8(100)


FILTERS = weights("int8", 4, 3, 3, 3), scales(4), np.zeros(4, np.int8)
COLUMNS = weights("int8", 20, 16), scales(20), np.zeros(20, np.int8)
QLINEAR = [
    ("QLinearAdd", (*coded(8, 30), *coded(30), *output(0.04)), {}),
    ("QLinearMul", (*coded(8, 30), *coded(8, 1), *output(0.04)), {}),
    ("QLinearSigmoid", (*coded(200), *output(0.007)), {}),
    ("QLinearLeakyRelu", (*coded(200), *output(0.02)), {"alpha": 0.2}),
    ("QLinearSoftmax", (*coded(8, 4, 6), np.float32(1 / 256), np.uint8(0)), {"opset": 13}),
    (
        "QLinearSoftmax",
        (*coded(8, 4, 6), np.float32(1 / 256), np.uint8(0)),
        {"opset": 11, "axis": 1},
    ),
    ("QLinearConcat", (*output(0.02), *coded(9, 4), *coded(9, 7)), {"axis": 1}),
    ("QLinearWhere", (floats(9, 7) > 0, *coded(9, 7), *coded(7), *output(0.02)), {}),
    ("QLinearGlobalAveragePool", (*coded(4, 3, 3, 20), *output(0.01)), {"channels_last": 1}),
    (
        "QLinearAveragePool",
        (*coded(2, 3, 8, 8), *output(0.013)),
        {"kernel_shape": [3, 3], "pads": [1, 1, 1, 1]},
    ),
    (
        "QLinearConv",
        (*coded(2, 6, 6, 3), *FILTERS, *output(0.1), np.int32([900, -70, 0, 4000])),
        {"channels_last": 1, "auto_pad": "SAME_UPPER"},
    ),
    (
        "QGemm",
        (*coded(9, 16), *COLUMNS, np.arange(20, dtype=np.int32) * 300, *output(0.05)),
        {"transB": 1, "alpha": 0.5},
    ),
]


@pytest.mark.parametrize(("op", "inputs", "attributes"), QLINEAR, ids=[row[0] for row in QLINEAR])
def test_ops_from_codes_to_codes(tmp_path, op, inputs, attributes):
    fixed = range(1, len(inputs))
    node = OneNode(tmp_path, "com.microsoft." + op, *inputs, fixed=fixed, attributes=attributes)
    assert_within_one_code(node)


def test_quantized_embeddings(tmp_path):
    tables = [coded(11, 8), coded(5, 8), coded(2, 8), coded(8), coded(8)]
    all_codes, all_scales, all_zeros = zip(*tables, strict=True)
    ids = RANDOM.integers(0, 11, (2, 5), np.int32)
    inputs = ids, ids % 2, *all_codes, np.ones_like(ids), *all_scales, *all_zeros
    OneNode(
        tmp_path, "com.microsoft.QEmbedLayerNormalization", *inputs, outputs=2, fixed=range(2, 18)
    ).assert_matches_runtime()


@pytest.mark.parametrize("depth", [96, 70])
@pytest.mark.parametrize(
    ("bits", "zeros"),
    [(2, None), (2, "packed"), (4, None), (4, "packed"), (4, "floats"), (8, None), (8, "packed")],
)
def test_matmul_n_bits(tmp_path, bits, zeros, depth):
    zero = {None: None, "packed": codes("uint8", 5, -(-3 * bits // 8)), "floats": floats(5, 3) + 8}
    inputs = floats(2, 3, depth), codes("uint8", 5, 3, 4 * bits), scales(5, 3), zero[zeros]
    OneNode(
        tmp_path,
        "com.microsoft.MatMulNBits",
        *(*inputs, None, floats(5)),
        fixed=range(1, 6),
        **{"K": depth, "N": 5, "bits": bits, "block_size": 32},
    ).assert_matches_runtime(atol=1e-4)


def test_matmul_n_bits_with_a_block_for_each_column(tmp_path):
    """It has no zero points, as ONNX Runtime ignores them in this form."""
    groups = RANDOM.permutation(np.arange(64, dtype=np.int32) // 16)
    inputs = floats(3, 64), codes("uint8", 5, 4, 8), scales(20), None, groups
    OneNode(
        tmp_path, "com.microsoft.MatMulNBits", *inputs, fixed=range(1, 5), K=64, N=5, block_size=16
    ).assert_matches_runtime()


@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize("axes", [(0, 1), (1, 1), (1, 0)])
@pytest.mark.parametrize("name", ["int4", "uint4"])
def test_gather_block_quantized(tmp_path, name, axes, has_zeros):
    blocks = (20, 3) if axes[1] == 1 else (2, 40)
    zeros = codes(name, *blocks) if has_zeros else None
    OneNode(
        tmp_path,
        "com.microsoft.GatherBlockQuantized",
        *(codes(name, 20, 40), np.array([[19, 0, -3], [7, 7, 17]]), scales(*blocks), zeros),
        fixed=(0, 2, 3),
        gather_axis=axes[0],
        quantize_axis=axes[1],
        block_size=16,
    ).assert_matches_runtime()


@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize("bits", [2, 4, 8])
def test_gather_block_quantized_from_bytes(tmp_path, bits, has_zeros):
    zeros = codes("uint8", 9, -(-3 * bits // 8)) if has_zeros else None
    OneNode(
        tmp_path,
        "com.microsoft.GatherBlockQuantized",
        *(codes("uint8", 9, 6 * bits), np.int32([8, 0, -2]), scales(9, 3), zeros),
        fixed=(0, 2, 3),
        bits=bits,
        block_size=16,
    ).assert_matches_runtime()


def test_a_table_of_floats_gives_zeros_for_an_index_out_of_range(tmp_path):
    table, scale = floats(4, 6).astype(ml_dtypes.float8_e4m3fn), scales(1, 1)
    want = table.astype(np.float32)[[3, 0, 0, 0]] * scale * np.float32([[1], [0], [1], [0]])
    inputs = table, np.array([3, 4, -4, -5]), scale
    OneNode(
        tmp_path, "com.microsoft.GatherBlockQuantized", *inputs, fixed=(0, 2), block_size=0
    ).assert_matches([want])


X, Q = floats(4, 6), codes("int8", 4, 6)
MISFITS = [
    (
        "DequantizeLinear",
        (Q, scales(4)),
        {},
        r"the scale f32\[4\] does not fit axis 1 of i8\[4, 6\]: it should be one number or \[6\]",
    ),
    ("DequantizeLinear", (Q, scales(6)), {"axis": 2}, "axis 2 is out of range for rank 2"),
    ("DequantizeLinear", (Q, scales(), np.uint8(0)), {}, "zero point is uint8, .* codes are int8"),
    ("DequantizeLinear", (Q, scales(4, 3)), {"block_size": -2}, "block_size cannot be -2"),
    (
        "QuantizeLinear",
        (X, scales(4, 2)),
        {"block_size": 2},
        r"the scale f32\[4, 2\] does not fit f32\[4, 6\] in blocks of 2 on axis 1: .* \[4, 3\]",
    ),
    ("QuantizeLinear", (X, scales(6), codes("int8", 5)), {}, r"the zero point i8\[5\] does not"),
    ("QuantizeLinear", (X, scales(), codes("int8", 6)), {}, r"must be one number, not i8\[6\]"),
    ("QuantizeLinear", (X, scales()), {"output_dtype": 17}, "quantising to float8e4m3fn"),
    ("MatMulInteger", (Q, Q.T, None, codes("int8", 6)), {}, r"i8\[6\] does not fit axis 1"),
    (
        "com.microsoft.MatMulNBits",
        (X, codes("uint8", 5, 1, 8), scales(5, 2)),
        {"K": 6, "N": 5, "block_size": 16},
        r"the scales f32\[5, 2\] do not fit N=5 and K=6 in blocks of 16 .* should be \[5, 1\]",
    ),
    (
        "com.microsoft.MatMulNBits",
        (X, codes("uint8", 5, 1, 8), scales(5, 1)),
        {"K": 6, "N": 5, "block_size": 32},
        r"the weights u8\[5, 1, 8\] do not fit N=5 and K=6 in blocks of 32",
    ),
    ("Abs", (codes("int4", 4),), {}, "the element type int4 is not supported in this op"),
]


@pytest.mark.parametrize(("op", "inputs", "attributes", "message"), MISFITS)
def test_a_misfit_names_the_node_and_the_values(tmp_path, op, inputs, attributes, message):
    node = OneNode(tmp_path, op, *inputs, fixed=range(len(inputs)), **attributes)
    with pytest.raises(supple.Error, match=f'{op.split(".")[-1]} node "y0": .*{message}'):
        node.run()


def test_narrow_types_are_not_inputs_or_outputs(tmp_path):
    with pytest.raises(supple.Error, match='input "x0": the element type int4'):
        OneNode(tmp_path, "DequantizeLinear", codes("int4", 4), scales()).run()
    with pytest.raises(supple.Error, match='output "y0": the element type uint16'):
        OneNode(tmp_path, "QuantizeLinear", X, scales(), output_dtype=4).run()
