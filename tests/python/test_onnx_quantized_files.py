"""Files that ONNX Runtime's quantisers write: they run, export and convert, and stay small."""

import functools
import math
import re

import numpy as np
import onnx
import onnxruntime
import pytest
from engines import mlir_runner, onnx_runner, ops_in
from models import write_onnx
from onnxruntime import quantization as q
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

import supple

RANDOM = np.random.default_rng(0)
TEXT = (
    """(int64[b, n] x) => (float[b, n, 48] y) { e = Gather(table, x) p = MatMul(e, up)
    h = Add(p, bias) r = Relu(h) y = MatMul(r, down) }""",
    {"table": (200, 64), "up": (64, 200), "bias": (200,), "down": (200, 48)},
    lambda size: RANDOM.integers(0, 200, (2, size)),
)
IMAGE = (
    """(float[b, 3, h, w] x) => (float[b, 400] y) {
    c = Conv<pads=[1, 1, 1, 1]>(x, stem, bias) r = Relu(c)
    d = Conv<pads=[1, 1, 1, 1], group=32>(r, depthwise) s = Sigmoid(d) m = Mul(d, s) a = Add(m, r)
    p = MaxPool<kernel_shape=[2, 2], strides=[2, 2]>(a) e = Conv(p, wide)
    g = GlobalAveragePool(e) f = Flatten(g) y = Gemm<transB=1>(f, head, offset) }""",
    {"stem": (32, 3, 3, 3), "bias": (32,), "depthwise": (32, 1, 3, 3), "wide": (64, 32, 1, 1)}
    | {"head": (400, 64), "offset": (400,)},
    lambda size: RANDOM.normal(size=(2, 3, size, size)).astype(np.float32),
)


def dynamic(source, target, _, **options):
    # The smaller range keeps ONNX Runtime's sums from saturating on an x86 CPU without VNNI.
    q.quantize_dynamic(source, target, reduce_range=True, **options)


def static(source, target, example, **options):
    feeds = iter([{"x": example(8)}, {"x": example(12)}])
    reader = type("Reader", (q.CalibrationDataReader,), {"get_next": lambda _: next(feeds, None)})
    options = {"activation_type": q.QuantType.QUInt8, "reduce_range": True} | options
    q.quantize_static(source, target, reader(), **options)


def blocked(source, target, _, **options):
    quantizer = MatMulNBitsQuantizer(onnx.load(source), block_size=32, **options)
    quantizer.process()
    onnx.save(quantizer.model.model, target)


OPERATORS, BOTH = q.QuantFormat.QOperator, ("MatMul", "Gather")
# The model, its quantiser and the options, and an op that Supple's export must have.
FILES = {
    "dynamic": (TEXT, dynamic, {}, "MatMulInteger"),
    "dynamic by channel": (TEXT, dynamic, {"per_channel": True}, "MatMulInteger"),
    "dynamic convolutions": (IMAGE, dynamic, {}, "ConvInteger"),
    "qdq": (IMAGE, static, {"activation_type": q.QuantType.QInt8}, "QuantizeLinear"),
    "qdq by channel": (IMAGE, static, {"per_channel": True}, "QuantizeLinear"),
    "qdq of 16 and 4 bits": (
        TEXT,
        static,
        {"activation_type": q.QuantType.QUInt16, "weight_type": q.QuantType.QInt4},
        "QuantizeLinear",
    ),
    "operators": (TEXT, static, {"quant_format": OPERATORS}, "DequantizeLinear"),
    "operators by channel": (
        IMAGE,
        static,
        {"quant_format": OPERATORS, "per_channel": True},
        "DequantizeLinear",
    ),
    "4 bits": (TEXT, blocked, {"is_symmetric": True, "op_types_to_quantize": BOTH}, "MatMulNBits"),
    "4 bits with zero points": (TEXT, blocked, {"op_types_to_quantize": BOTH}, "MatMulNBits"),
    "4 bits as qdq": (TEXT, blocked, {"quant_format": q.QuantFormat.QDQ}, "MatMulNBits"),
    "8 bits in blocks": (TEXT, blocked, {"bits": 8}, "MatMulNBits"),
}


def unoptimised(path):
    """ONNX Runtime with no rewrites, some of which round differently."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(path, options)
    return lambda x: session.run(None, {"x": x})[0]


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """The path of a file, and its calls with their results."""

    @functools.cache
    def make(name):
        (text, shapes, example), quantize, options, _ = FILES[name]
        folder = tmp_path_factory.mktemp("quantized")
        model = onnx.load(write_onnx(folder / "f32.onnx", "g " + text, 21))
        for weight, shape in shapes.items():
            values = RANDOM.normal(scale=0.2, size=shape).astype(np.float32)
            model.graph.initializer.append(onnx.numpy_helper.from_array(values, weight))
        onnx.save(model, folder / "f32.onnx")
        quantize(folder / "f32.onnx", path := folder / "quantized.onnx", example, **options)
        run = unoptimised(path)
        return path, [(x, run(x)) for x in (example(6), example(9))]

    return make


def assert_agrees(run, calls):
    """A sum in another order may tip a code over, so a few results may be a few steps away."""
    for x, want in calls:
        errors = np.abs(run(x) - want) / np.abs(want).max()
        assert errors.max() < 0.02
        assert np.median(errors) < 1e-3


@pytest.mark.parametrize("name", FILES)
def test_it_runs_and_exports(made, tmp_path, name):
    path, calls = made(name)
    program = supple.load(path)
    assert_agrees(program, calls)
    program.save(saved := tmp_path / "saved.onnx", opset=21)
    onnx_runner(saved)(calls[0][0])
    assert_agrees(unoptimised(saved), calls)
    assert_agrees(supple.load(saved), calls)
    assert FILES[name][3] in ops_in(saved)
    assert matrix_bytes(saved) < 1.01 * matrix_bytes(path)
    if FILES[name][3] == "MatMulNBits":
        assert "MatMul" not in ops_in(saved)


def matrix_bytes(path):
    """Of all weights but those with one number for each row or column, such as sums of codes."""
    weights = onnx.load(path).graph.initializer
    return sum(weight.ByteSize() for weight in weights if math.prod(weight.dims) > 1024)


@pytest.mark.parametrize(("precision", "op"), [("int8", "MatMulInteger"), ("int4", "MatMulNBits")])
@pytest.mark.parametrize("name", ["dynamic", "qdq"])
def test_a_lowered_precision_exports(made, tmp_path, name, precision, op):
    path, calls = made(name)
    program = supple.load(exact := path.with_name("f32.onnx"), precision=precision)
    program.save(saved := tmp_path / "saved.onnx")
    assert_agrees(supple.load(saved), [(x, program(x)) for x, _ in calls])
    assert onnx_runner(saved)(calls[0][0])[0].shape == calls[0][1].shape
    assert op in ops_in(saved)
    assert matrix_bytes(saved) < matrix_bytes(exact) / 3


@pytest.mark.parametrize("name", FILES)
def test_convert_keeps_the_quantised_nodes(made, command, tmp_path, name):
    path, calls = made(name)
    done = command("convert", path, tmp_path / "out.onnx", "--opset", 21)
    assert done.returncode == 0, done.stderr
    assert_agrees(unoptimised(tmp_path / "out.onnx"), calls)
    before, after = (
        {op for op in ops_in(file) if "Q" in op or "quantize" in op}
        for file in (path, tmp_path / "out.onnx")
    )
    assert before == after


def test_mlir_has_the_expansions(made, tmp_path):
    path, calls = made("4 bits with zero points")
    supple.load(path).save(tmp_path / "m.mlir")
    run = mlir_runner((tmp_path / "m.mlir").read_text())
    assert_agrees(lambda x: run(x)[0], calls)


@pytest.mark.parametrize("name", ["qdq", "4 bits with zero points"])
def test_folding_widens_no_weight(made, command, name):
    printed = command("opt", made(name)[0], "--passes", "expand-composites,fold-constants").stdout
    shapes = re.findall(r"constant value=[fi]32\[([\d, ]+)\]", printed)
    assert max(math.prod(map(int, shape.split(","))) for shape in shapes) <= 1024


FORMS = {
    "a scale for each row of a batch": (
        """%m = reduce_max %x, axes=[2], keep_dims=true
        %s = div %m, 100
        %z = constant value=i8[]{0}
        %q = quantize %x, %s, %z, low=-127, high=127
        return dequantize %q, %s""",
        "Round",
    ),
    "a narrower range": (
        """%s = constant value=f32[1, 1, 4]{0.1, 0.2, 0.3, 0.01}
        %z = constant value=u8[]{8}
        return quantize %x, %s, %z, low=0, high=15""",
        "Clip",
    ),
    "a zero point for each row": (
        """%y = mul %x, 30
        %a = cast %y, dtype=i8
        %z = slice %a, axis=2, start=0, size=1
        %w = constant value=u8[2, 4]{1, 2, 3, 4, 255, 0, 128, 7}
        %v = constant value=u8[2, 1]{3, 100}
        %l = dequantize %a, none, %z
        %d = dequantize %w, none, %v
        %r = permute %d, axes=[1, 0]
        return matmul %l, %r""",
        "MatMulInteger",
    ),
}


@pytest.mark.parametrize(("body", "op"), FORMS.values(), ids=FORMS)
def test_forms_that_no_one_op_says(sir, tmp_path, body, op):
    program = sir(f"graph(%x: f32[b, n, 4]) {{ {body} }}")
    program.save(path := tmp_path / "m.onnx")
    x = RANDOM.uniform(-3, 3, (2, 5, 4)).astype(np.float32)
    np.testing.assert_allclose(onnx_runner(path)(x)[0], program(x), rtol=1e-6, strict=True)
    assert op in ops_in(path)
