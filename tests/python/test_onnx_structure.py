"""Control flow, functions, old opsets and exporters' habits on changing shapes."""

import numpy as np
import onnx
import pytest
from models import assert_matches_reference, noise, write_onnx

import supple

NUMBERS = "<int64[1] zero = {0}, int64[1] one = {1}, float half = {0.5}, float limit = {40}>"

PROGRAMS = {
    "branches of different lengths": """s = ReduceSum<keepdims=0>(x) c = Greater(s, half)
        y = If<then_branch = a () => (float[?, 3] r) { r = Concat<axis=0>(x, x) },
               else_branch = b () => (float[?, 3] r) { r = Slice(x, zero, one) }>(c)""",
    "a branch on a size": """n = Shape<end=1>(x) c = Equal(n, one)
        y = If<then_branch = a () => (float[?, 3] r) { r = Neg(x) },
               else_branch = b () => (float[?, 3] r) { r = Softmax<axis=0>(x) }>(c)""",
    "a loop that grows its value": """s = Shape<end=1>(x) n = Squeeze(s) go = Less(half, limit)
        y = Loop<body = b (int64 i, bool c, float[?, 3] v) => (bool d, float[?, 3] w) {
            d = Identity(c) t = ReduceMean(v, zero) w = Concat<axis=0>(v, t) }>(n, go, x)""",
    "a loop that data ends": """a = Abs(x) start = Add(a, half) go = Less(half, limit)
        last, y = Loop<body = b (int64 i, bool c, float[?, 3] v) => (bool d, float[?, 3] w,
            float[?, 3] item) { w = Add(v, v) m = ReduceMax<keepdims=0>(w) d = Less(m, limit)
            item = Sub(w, x) }>("", go, start)""",
    "a branch in a loop": """s = Shape<end=1>(x) n = Squeeze(s) go = Less(half, limit)
        y = Loop<body = b (int64 i, bool c, float[?, 3] v) => (bool d, float[?, 3] w) {
            d = Identity(c) row = Gather(x, i) m = ReduceMax<keepdims=0>(row) big = Less(half, m)
            w = If<then_branch = t () => (float[?, 3] r) { r = Add(v, row) },
                   else_branch = e () => (float[?, 3] r) { r = Tanh(v) }>(big) }>(n, go, x)""",
    "a scan backwards": """start = ReduceSum<keepdims=0>(x, zero)
        last, y = Scan<num_scan_inputs=1, scan_input_directions=[1], scan_output_axes=[1],
            body = b (float[3] v, float[3] row) => (float[3] w, float[3] item) {
            w = Add(v, row) item = Mul(w, half) }>(start, x)""",
    "a sequence": """a = Neg(x) pair = SequenceConstruct(x, a) b = Slice(x, zero, one)
        more = SequenceInsert(pair, b) y = ConcatFromSequence<axis=0>(more)""",
    "a shape from data": """p = Greater(x, half) where = NonZero(p) s = Shape<start=1>(where)
        y = ConstantOfShape<value=float[1] {2}>(s)""",
}


@pytest.mark.parametrize("body", PROGRAMS.values(), ids=PROGRAMS)
def test_control_flow(tmp_path, body):
    text = f"g (float[n, 3] x) => (float[] y) {NUMBERS} {{ {body} }}"
    calls = [[sign * noise(n, 3)] for n in (1, 2, 9) for sign in (1, -1)]
    assert_matches_reference(write_onnx(tmp_path / "m.onnx", text), calls)


def test_local_functions_nest_and_pass_attributes(tmp_path):
    header = '<domain: "local", opset_import: ["" : 20, "local" : 1]>'
    text = f"""g (float[n, 3] x) => (float[] y) {{ a = local.Twice<slope=0.3>(x)
        y = local.Twice<slope=2.0>(a) }}
        {header} Leak <rate> (v) => (w) {{ w = LeakyRelu<alpha: float = @rate>(v) }}
        {header} Twice <slope> (v) => (w) {{ t = local.Leak<rate: float = @slope>(v)
        w = Add(t, v) }}"""
    assert_matches_reference(write_onnx(tmp_path / "m.onnx", text), [[noise(1, 3)], [noise(7, 3)]])


def test_a_function_that_calls_itself_is_refused(tmp_path):
    text = """g (float[n] x) => (float[n] y) { y = local.Again(x) }
        <domain: "local", opset_import: ["local" : 1]> Again (v) => (w) { w = local.Again(v) }"""
    with pytest.raises(supple.Error, match="nest"):
        supple.load(write_onnx(tmp_path / "m.onnx", text))


@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (7, 'y = Upsample<mode="nearest", scales=[1.0, 1.0, 2.0, 3.0]>(x)'),
        (7, 'y = Upsample<mode="linear", scales=[1.0, 1.0, 2.0, 1.5]>(x)'),
        (7, "y = Slice<starts=[1, 0], ends=[100, -1], axes=[2, 3]>(x)"),
        (7, 'y = Pad<mode="reflect", pads=[0, 0, 1, 0, 0, 0, 0, 1]>(x)'),
        (7, "y = Pad<value=1.5, pads=[0, 1, 1, 0, 0, 0, 0, 2]>(x)"),
        (7, "y = Clip<min=-0.5, max=0.25>(x)"),
        (7, "y, i = TopK<k=2, axis=2>(x)"),
        (7, "a, y = Split<axis=1, split=[1, 2]>(x)"),
        (7, "a = Unsqueeze<axes=[0, 3]>(x) y = Squeeze<axes=[3]>(a)"),
        (7, "y = Dropout<ratio=0.5>(x)"),
        (7, "y = AveragePool<kernel_shape=[2, 2], pads=[1, 0, 0, 1]>(x)"),
        (8, 'y = MaxPool<kernel_shape=[3, 2], strides=[2, 2], auto_pad="SAME_UPPER">(x)'),
        (9, "s = Constant<value=float[4] {1, 1, 2, 2}>() y = Upsample(x, s)"),
        (10, 's = Constant<value=float[4] {1, 1, 0.5, 2.5}>() y = Resize<mode="linear">(x, s)'),
        (10, "s = Constant<value=float[4] {1, 1, 0.5, 2.5}>() y = Resize(x, s)"),
    ],
)
def test_old_opsets(tmp_path, opset, body):
    text = f"g (float[b, 3, h, w] x) => (float[] y) {{ {body} }}"
    calls = [[noise(1, 3, 4, 2)], [noise(2, 3, 8, 6)]]
    assert_matches_reference(write_onnx(tmp_path / "m.onnx", text, opset), calls)


@pytest.mark.parametrize(
    ("op", "gates"), [("RNN", 1), ("GRU", 3), ("GRU<linear_before_reset=1, ", 3), ("LSTM", 4)]
)
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
def test_recurrent_layers_on_padded_batches(tmp_path, op, gates, direction):
    ways = 2 if direction == "bidirectional" else 1
    text = f"""g (float[n, b, 5] x, int32[b] lengths) => (float[] y, float[] h) {{
        y, h = {op if "<" in op else op + "<"}hidden_size=6,
        direction="{direction}">(x, w, r, bias, lengths) }}"""
    model = onnx.load(path := write_onnx(tmp_path / "m.onnx", text))
    for name, shape in {"w": (6 * gates, 5), "r": (6 * gates, 6), "bias": (12 * gates,)}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(noise(ways, *shape) / 2, name))
    onnx.save(model, path)
    calls = [[noise(max(rows), len(rows), 5), np.int32(rows)] for rows in ([1], [7, 2, 7], [3, 12])]
    assert_matches_reference(path, calls)


def test_a_name_shared_by_sizes_that_never_meet(tmp_path):
    text = """g (float[n, 3] x, float[n, 3] z) => (float[n, n] y) { t = Transpose(z)
        y = MatMul(x, t) }"""
    assert_matches_reference(write_onnx(tmp_path / "m.onnx", text), [[noise(2, 3), noise(5, 3)]])


def test_stale_shapes_and_an_initializer_among_the_inputs(tmp_path):
    text = """g (float[n, 3] x, float[3] w) => (float[1, 3] y) <float[3] w = {1, 2, 3},
        float[1, 3] t>
        { t = Mul(x, w) y = Neg(t) }"""
    program = supple.load(write_onnx(tmp_path / "m.onnx", text))
    assert [given.name for given in program.inputs] == ["x"]
    np.testing.assert_array_equal(program(noise(4, 3)), noise(4, 3) * np.float32([-1, -2, -3]))


def test_external_data_past_four_gigabytes_into_its_file(tmp_path):
    text = "g (float[n, 20] x) => (float[n, 30] y) { y = MatMul(x, w) }"
    model = onnx.load(path := write_onnx(tmp_path / "m.onnx", text))
    weight = onnx.numpy_helper.from_array(noise(20, 30), "w")
    with (tmp_path / "w.bin").open("wb") as sparse:
        sparse.seek(offset := 2**32 + 64)
        sparse.write(weight.raw_data)
    onnx.external_data_helper.set_external_data(weight, "w.bin", offset, len(weight.raw_data))
    weight.ClearField("raw_data")
    model.graph.initializer.append(weight)
    path.write_bytes(model.SerializeToString())
    assert_matches_reference(path, [[noise(2, 20)]])
