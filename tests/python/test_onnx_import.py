"""Shape arithmetic on dynamic sizes against ONNX Runtime, and files that are unusual or bad."""

import random

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from models import run_reference, write_onnx

import supple


def numbered(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


SHAPE_ARITHMETIC = {
    "reshape": """s = Shape(x) b = Gather(s, zero) t = Concat<axis=0>(b, minus, two)
        y = Reshape(x, t)""",
    "zero copies": "t = Concat<axis=0>(zero, minus) y = Reshape(x, t)",
    "int32 sizes": """s = Shape(x) n = Cast<to=6>(s) p = ReduceProd(n) t = Cast<to=7>(p)
        y = Reshape(x, t)""",
    "half": "s = Shape<start=1, end=2>(x) h = Div(s, two) y = Slice(x, h, s, one)",
    "remainder": "s = Shape<start=1, end=2>(x) r = Mod(s, two) y = Slice(x, r, s, one)",
    "either sign": """s = Shape<start=1, end=2>(x) d = Sub(two, s) e = Add(s, s)
        y = Slice(x, d, e, one)""",
    "expand as torch exports it": """s = Shape<end=2>(x) t = Concat<axis=0>(two, s, minus)
        n = Shape(t) ones = ConstantOfShape<value=int64[1] {1}>(n) m = Mul(ones, minus)
        e = Equal(t, m) w = Where(e, ones, t) y = Expand(x, w)""",
    "range": """s = Shape<start=1, end=2>(x) n = Squeeze(s) z = Squeeze(zero) d = Squeeze(minus)
        r = Range(n, z, d) y = Cast<to=1>(r)""",
    "size as a number": """s = Shape<start=1, end=2>(x) f = Cast<to=1>(s) r = Sqrt(f)
        y = Div(x, r)""",
    "pad by a size": """s = Shape<end=1>(x) p = Concat<axis=0>(s, minus)
        y = Pad(x, p, , two)""",
    "tile": "s = Shape(x) y = Tile(x, s)",
    "last token": "i = Squeeze(minus) y = Gather<axis=1>(x, i)",
}


@pytest.mark.parametrize("body", SHAPE_ARITHMETIC.values(), ids=SHAPE_ARITHMETIC)
def test_shape_arithmetic_becomes_expressions(tmp_path, body):
    path = write_onnx(
        tmp_path / "m.onnx",
        f"""g (float[b, n, 4] x) => (float[] y) <int64[1] zero = {{0}}, int64[1] one = {{1}},
        int64[1] two = {{2}}, int64[1] minus = {{-1}}> {{ {body} }}""",
    )
    program = supple.load(path)
    assert ": 1 kernels in a call" in program.explain()
    for shape in [(1, 1, 4), (2, 2, 4), (3, 7, 4)]:
        x = numbered(*shape)
        np.testing.assert_allclose(program(x), run_reference(path, x)[0], rtol=1e-6, strict=True)


BOUNDS = st.integers(-7, 7) | st.sampled_from([-(2**63), 2**62])


@settings(max_examples=60)
@given(BOUNDS, BOUNDS, st.sampled_from([1, 2, 3, -1, -2]))
def test_slices_clamp_to_any_length(tmp_path_factory, start, end, step):
    path = tmp_path_factory.mktemp("slice") / "m.onnx"
    write_onnx(
        path,
        f"""g (float[n] x) => (float[m] y) <int64[1] a = {{{start}}}, int64[1] b = {{{end}}},
        int64[1] axis = {{0}}, int64[1] step = {{{step}}}> {{ y = Slice(x, a, b, axis, step) }}""",
    )
    program = supple.load(path)
    for length in (0, 1, 2, 5, 9):
        x = numbered(length)
        np.testing.assert_array_equal(program(x), run_reference(path, x)[0], strict=True)


@pytest.mark.parametrize(
    "link",
    [
        "{1} = Slice({0}, one, minus, one)",
        "r{1} = Reshape({0}, split) t{1} = Transpose<perm=[0, 1, 3, 2]>(r{1}) "
        "{1} = Reshape(t{1}, flat)",
    ],
    ids=["crops", "shuffles"],
)
def test_a_long_chain_of_views_compiles(tmp_path, link):
    body = " ".join(link.format(f"v{i}", f"v{i + 1}") for i in range(60))
    text = f"""g (float[b, n, 30] v0) => (float[b, m, 30] y) <int64[1] one = {{1}},
        int64[1] minus = {{-1}}, int64[4] split = {{0, 0, 5, 6}}, int64[3] flat = {{0, 0, 30}}>
        {{ {body} y = Neg(v60) }}"""
    path = write_onnx(tmp_path / "m.onnx", text)
    program = supple.load(path)
    for x in (numbered(2, 130, 30), numbered(1, 7, 30)):
        np.testing.assert_array_equal(program(x), run_reference(path, x)[0], strict=True)


def test_softmax_before_opset_13_flattens(tmp_path):
    text = "g (float[a, b, 3] x) => (float[a, b, 3] y) { y = Softmax<axis=1>(x) }"
    path = write_onnx(tmp_path / "m.onnx", text, opset=11)
    x = numbered(2, 4, 3) / 10
    np.testing.assert_allclose(supple.load(path)(x), run_reference(path, x)[0], rtol=1e-5)


def test_unnamed_sizes_are_independent_and_may_broadcast(tmp_path):
    text = "g (float[?, ?] x, float[?, ?] y) => (float[?, ?] z) { z = Add(x, y) }"
    program = supple.load(write_onnx(tmp_path / "m.onnx", text))
    for left, right in [((2, 40), (2, 40)), ((2, 1), (1, 40)), ((1, 40), (3, 1)), ((0, 1), (1, 3))]:
        x, y = numbered(*left), numbered(*right)
        np.testing.assert_array_equal(program(x, y), x + y, strict=True)
    with pytest.raises(
        supple.Error, match=r'Add node "z": add: cannot broadcast .* x_0 is 2 and y_0 is 3'
    ):
        program(numbered(2, 3), numbered(3, 3))


def test_one_error_lists_every_unsupported_op(tmp_path):
    text = """g (float[n] x, bool c) => (float[n] y) {
        a = RegexFullMatch(x) b = RegexFullMatch(a) d = com.example.Secret(b)
        y = If<then_branch = t () => (float[n] r) { r = StringSplit(d) },
               else_branch = e () => (float[n] r) { r = Relu(d) }>(c) }"""
    with pytest.raises(supple.Error) as error:
        supple.load(write_onnx(tmp_path / "m.onnx", text))
    assert str(error.value).endswith(
        "m.onnx: unsupported ops: RegexFullMatch (2 nodes), StringSplit (1 node), "
        "com.example.Secret (1 node)"
    )


@pytest.mark.parametrize(
    ("text", "opset", "message"),
    [
        ("(float[2] x) => (float[2] y) { y = Relu(x) }", 6, "opset 6 is not supported"),
        ("(float[2] x) => (float[2] y) { y = Relu<leak=1>(x) }", 20, 'attribute "leak"'),
        ("(float[2] x) => (float[2] y) { y = Relu(z) }", 20, '"z" is not defined'),
        ("(uint32[2] x) => (uint32[2] y) { y = Abs(x) }", 20, 'input "x": .* uint32'),
        ("(float[2] x, int64[2] i) => (float[2] y) { y = Add(x, i) }", 20, "one dtype"),
        ("(float[2, 3] x) => (float[2] y) { y = MatMul(x, x) }", 20, 'node "y": .* 3 != 2'),
        ("(float[2] x, int64[n] s) => (float[2] y) { y = Reshape(x, s) }", 20, "Reshape node"),
    ],
)
def test_a_bad_model_is_refused_by_name(tmp_path, text, opset, message):
    with pytest.raises(supple.Error, match=message):
        supple.load(write_onnx(tmp_path / "m.onnx", "g " + text, opset))


@pytest.fixture
def split_model(tmp_path):
    """A model with its weights in `w.bin`, the second at an odd offset."""
    text = "g (float[n, 20] x) => (float[n, 30] y, int8[3] z) { y = MatMul(x, w) z = Neg(odd) }"
    model = onnx.load(write_onnx(tmp_path / "m.onnx", text))
    for name, value in [("odd", np.int8([1, 2, 3])), ("w", numbered(20, 30))]:
        model.graph.initializer.append(onnx.numpy_helper.from_array(value, name))
    onnx.save(
        model, tmp_path / "m.onnx", save_as_external_data=True, location="w.bin", size_threshold=0
    )
    return tmp_path / "m.onnx"


def test_external_data_loads_through_links(split_model, tmp_path):
    snapshot = tmp_path / "snapshot"
    snapshot.mkdir()
    for name in ("m.onnx", "w.bin"):
        (snapshot / name).symlink_to(tmp_path / name)
    y, z = supple.load(snapshot / "m.onnx")(numbered(2, 20))
    np.testing.assert_array_equal(y, numbered(2, 20) @ numbered(20, 30))
    np.testing.assert_array_equal(z, [-1, -2, -3])


def test_external_data_that_is_short_or_missing(split_model, tmp_path):
    (tmp_path / "w.bin").write_bytes(b"12345")
    with pytest.raises(supple.Error, match=r'initializer "w": its external data is truncated'):
        supple.load(split_model)
    (tmp_path / "w.bin").unlink()
    with pytest.raises(supple.Error, match=r"external data: cannot read .*w\.bin: No such file"):
        supple.load(split_model)


@pytest.mark.parametrize("location", ["../w.bin", "a/../../w.bin", "{folder}/w.bin"])
def test_external_data_stays_in_the_models_folder(split_model, tmp_path, location):
    model = onnx.load(split_model, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location.format(folder=tmp_path)
    (tmp_path / "inner").mkdir()
    (tmp_path / "inner" / "m.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(supple.Error, match="must be in the model's folder"):
        supple.load(tmp_path / "inner" / "m.onnx")


def test_a_damaged_file_loads_or_raises(tmp_path):
    text = """g (float[b, n, 4] x, int64[k] i) => (float[] y) <int64[1] one = {1},
        int64[1] minus = {-1}, float[4, 2] w = {1, 2, 3, 4, 5, 6, 7, 8}> {
        s = Shape<end=1>(x) t = Concat<axis=0>(s, minus, one) p = MatMul(x, w) r = Reshape(p, t)
        c = Slice(r, one, minus, one) g = Gather<axis=1>(c, i) u = Transpose<perm=[2, 0, 1]>(g)
        m = ReduceMean(u, one) y = Softmax<axis=2>(m) }"""
    path = write_onnx(tmp_path / "m.onnx", text)
    whole, chance, messages = path.read_bytes(), random.Random(0), []
    for _ in range(3000):
        damaged = bytearray(whole)
        damaged[chance.randrange(len(whole))] = chance.choice(
            [0, 1, 2, 7, 127, 255, chance.randrange(256)]
        )
        path.write_bytes(damaged)
        try:
            supple.load(path)(numbered(2, 3, 4), np.array([0, 1]))
        except supple.Error as error:
            messages.append(str(error))
    assert len(messages) > 1000
    assert [message for message in messages if "internal error" in message] == []
