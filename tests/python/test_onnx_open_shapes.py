"""Calls that ONNX Runtime takes, though a rank, a branch or a size's name says otherwise."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from models import assert_matches_reference, noise, write_onnx

import supple

NUMBERS = """<int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, int64[1] minus = {-1},
    float half = {0.5}, float[3, 2] w = {1, 2, 3, 4, 5, 6}>"""
SQUEEZE_IF_ONE = """n = Shape<end=1>(x) c = Equal(n, one)
    s = If<then_branch = a () => (float[] r) { r = Squeeze(x, zero) },
           else_branch = b () => (float[] r) { r = Identity(x) }>(c)"""


def write(folder, inputs, body):
    return write_onnx(folder / "m.onnx", f"g ({inputs}) => (float[] y) {NUMBERS} {{ {body} }}")


def captures():
    return supple.stats()["concretizations"]


CASES = {
    "squeeze with no axes": (
        "float[a, b] x",
        "s = Squeeze(x) y = Neg(s)",
        [[(3, 4)], [(1, 4)], [(3, 1)], [(1, 1)], [(0, 1)], [(1, 7)], [(2, 2)]],
    ),
    "branches of two ranks": (
        "float[n, 3] x",
        SQUEEZE_IF_ONE + " y = MatMul(s, w)",
        [[(4, 3)], [(1, 3)], [(2, 3)]],
    ),
    "only the rare branch makes sense": (
        "float[n, 2, 3] x",
        SQUEEZE_IF_ONE + " y = Gemm(s, w)",
        [[(1, 2, 3)]],
    ),
    "no stated rank": (
        "float[] x, float[] z",
        "y = Add(x, z)",
        [[(2, 3), (3,)], [(), ()], [(4, 1, 2), (5, 1)], [(5, 4), (1,)]],
    ),
    "a computed 0 or -1": (
        "float[a, b] x, float[n] z",
        """n = Shape(z) first = Sub(n, one) rest = Shape<start=1>(x)
           s = Concat<axis=0>(first, rest) y = Reshape(x, s)""",
        [[(3, 4), (4,)], [(3, 4), (1,)], [(3, 4), (0,)], [(5, 2), (1,)]],
    ),
    "a vector for a scalar": (
        "float[n] x, float k",
        "y = Mul(x, k)",
        [[(3,), ()], [(3,), (1,)], [(3,), (1, 1)], [(3,), (3,)]],
    ),
    "one name that broadcasts": (
        "float[n, 3] x, float[n, 3] z",
        "y = Add(x, z)",
        [[(4, 3), (4, 3)], [(4, 3), (1, 3)], [(1, 3), (5, 3)], [(2, 3), (2, 3)]],
    ),
}


@pytest.mark.parametrize(("inputs", "body", "calls"), CASES.values(), ids=CASES)
def test_shapes_settle_it(tmp_path, inputs, body, calls):
    calls = [[np.asarray(noise(*shape)) for shape in call] for call in calls]
    assert_matches_reference(write(tmp_path, inputs, body), calls * 2)


@pytest.mark.parametrize(
    "body",
    [
        "p = Greater(x, half) at = NonZero(p) s = Squeeze(at) y = Cast<to=1>(s)",
        """m = ReduceMin<keepdims=0>(x) c = Greater(m, half)
           s = If<then_branch = a () => (float[] r) { r = Unsqueeze(x, zero) },
                  else_branch = b () => (float[] r) { r = Neg(x) }>(c) y = Abs(s)""",
    ],
    ids=["squeeze", "branch"],
)
def test_data_settles_it(tmp_path, body):
    calls = [[np.float32(x)] for x in ([1, 1, 1], [0, 1, 0], [0, 0], [1], [1, 0, 1])]
    assert_matches_reference(write(tmp_path, "float[n] x", body), calls * 2)


def test_a_branch_that_is_not_taken_asks_nothing_of_its_inputs(tmp_path):
    body = """y = If<then_branch = a () => (float[] r) { r = Add(x, past) },
                     else_branch = b () => (float[] r) { r = Neg(x) }>(c)"""
    path = write(tmp_path, "float[n, 3] x, float[n, 3] past, bool[1] c", body)
    calls = [
        [noise(4, 3), noise(n, 3), np.array([c])] for n, c in [(0, False), (4, True), (1, True)]
    ]
    assert_matches_reference(path, calls)


def test_each_kind_of_call_is_compiled_once_and_needs_no_file(tmp_path):
    program = supple.load(path := write(tmp_path, "float[a, b] x", "y = Squeeze(x)"))
    path.unlink()
    shapes = [(1, 4), (3, 4), (3, 1)]
    with ThreadPoolExecutor(3) as pool:
        assert [y.ndim for y in pool.map(program, [noise(*s) for s in shapes] * 4)] == [1, 2, 1] * 4
    before = captures()
    assert [program(noise(*s)).shape for s in [(1, 9), (5, 6), (7, 1)]] == [(9,), (5, 6), (7,)]
    assert captures() == before


def test_a_call_that_no_reading_takes_names_its_inputs(tmp_path):
    program = supple.load(write(tmp_path, "float[n, 2, 3] x", SQUEEZE_IF_ONE + " y = Gemm(s, w)"))
    with pytest.raises(supple.Error, match=r'"x" is f32\[5, 2, 3\]: Gemm node "y"'):
        program(noise(5, 2, 3))
    program = supple.load(write(tmp_path, "float[n, 3] x, float[n, 3] z", "y = Add(x, z)"))
    with pytest.raises(supple.Error, match=r'input "z" .* axis 0 has size 3, not 2'):
        program(noise(2, 3), noise(3, 3))


def test_a_message_has_no_formula_with_a_choice(tmp_path):
    body = """n = Shape(x) c = Less(n, two) k = Where(c, one, n) t = Sub(k, two) e = Abs(t)
        u = Where(c, two, e) p = ConstantOfShape(u) y = Add(p, z)"""
    program = supple.load(write(tmp_path, "float[n] x, float[4] z", body))
    with pytest.raises(supple.Error, match="n is 9") as error:
        program(noise(9), noise(4))
    assert "select" not in str(error.value)


def test_a_model_with_no_rank_cannot_be_saved(tmp_path):
    program = supple.load(write(tmp_path, "float[] x", "y = Neg(x)"))
    with pytest.raises(supple.Error, match="leaves out the rank"):
        program.save(tmp_path / "m.supple")
