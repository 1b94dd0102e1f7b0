"""The builder API, and the plans that calls of its programs get."""

import numpy as np
import pytest
from models import run_reference, write_onnx

import supple
from supple import build

RANDOM = np.random.default_rng(0)


def randn(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


def grown_by(call):
    before = supple.stats()
    result = call()
    return result, {k: v - before[k] for k, v in supple.stats().items() if k != "fallback_ops"}


def test_operators_and_indexing_are_numpys():
    def f(x, ids, weight, lib):
        y = lib.tanh(2 - x @ weight) / 3
        joined = (build.cat if lib is build else np.concatenate)([y[:, ::-1], y[:, 1:3]], 1)
        return joined.reshape(-1, 2).sum(0), x[ids][:, None, -1], x[x[:, 0] > 0], abs(x).max(1) ** 2

    weight = randn(5, 4)
    function = build.Function()
    inputs = function.input("x", "float32", ["n", 5]), function.input("ids", np.int64, ["k"])
    program = function.compile(*f(*inputs, function.constant(weight), build))
    assert program.outputs[1].shape == ("k", 1)
    for n in (1, 6, 40):
        given = randn(n, 5), RANDOM.integers(-n, n, 7)
        for got, want in zip(program(*given), f(*given, weight, np), strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-5)


def test_branch_and_loop():
    function = build.Function()
    x = function.input("x", "float32", ["n"])
    (y,) = build.branch(x.sum() > 0, lambda t: t, lambda t: -t, x)
    (y,) = build.loop(100, lambda turn, t: (t.sum() * 2 < 50, t * 2), y)
    program = function.compile(y + function.iota("n") / function.size("n"))
    np.testing.assert_allclose(program([-1.0, -2.0]), [32, 64.5])
    np.testing.assert_allclose(program([40.0]), [80])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda f, x: x @ x, r"matmul: cannot contract f32\[3, 4\] with f32\[3, 4\]"),
        (lambda f, x: x + build.Function().iota(4), "belongs to another function"),
        (lambda f, x: x + np.ones(4), "see Function.constant"),
        (lambda f, x: x if x > 0 else -x, "build.where"),
        (lambda f, x: build.apply("softmax", x), "`axis` is missing"),
        (lambda f, x: f.input("y", "complex64", []), "there is no dtype"),
        (lambda f, x: f.input("y", "int8", ["n +"]), 'the size "n \\+"'),
        (lambda f, x: f.compile(f.iota("m")), "no input gives the size m"),
    ],
)
def test_mistakes_are_named(make, message):
    function = build.Function()
    with pytest.raises(supple.Error, match=message):
        make(function, function.input("x", "float32", [3, 4]))


def test_only_new_facts_make_new_plans():
    function = build.Function()
    x, y = function.input("x", "float32", ["m", "n"]), function.input("y", "float32", ["k", "n"])
    program = function.compile(build.exp(x + y)[:, 4:].sum(1))
    calls = [
        (randn(3, 9), randn(3, 9), 0),
        (randn(8, 50), randn(8, 50), 0),
        (randn(3, 9), randn(1, 9), 1),
        (randn(7, 6), randn(1, 6), 0),
        (randn(3, 4), randn(3, 4), 1),
        (randn(5, 2), randn(5, 2), 0),
        (randn(9, 3).T, randn(3, 9), 1),
        (randn(20, 7).T, randn(7, 20), 0),
        (randn(3, 20)[:, :9], np.broadcast_to(randn(9), (3, 9)), 1),
    ]
    for a, b, plans in calls:
        got, grown = grown_by(lambda: program(a, b))  # noqa: B023
        np.testing.assert_allclose(got, np.exp(a + b)[:, 4:].sum(1), rtol=1e-5)
        assert (grown["concretizations"], grown["kernels_launched"]) == (plans, 1)
    got, grown = grown_by(lambda: program(randn(0, 9), randn(1, 9)))
    assert (got.shape, grown["kernels_launched"], grown["kernels_compiled"]) == ((0,), 0, 0)


def test_past_a_cap_the_general_plan_serves():
    function = build.Function()
    pieces = [function.input(f"x{i}", "float32", [f"n{i}"]) for i in range(6)]
    program = function.compile(build.cat(pieces))

    def call_all():
        for bits in range(64):
            given = [randn(bits >> i & 1) for i in range(6)]
            np.testing.assert_array_equal(program(*given), np.concatenate(given))

    assert grown_by(call_all)[1]["concretizations"] == 32


def test_onnx_sequences_whose_length_is_known_only_at_run_time(tmp_path):
    path = write_onnx(
        tmp_path / "m.onnx",
        """g (float[n, 3] x, int64 i) => (float[3] row, int64 count, float[3, n] stacked) {
            rows = SplitToSequence <axis = 0, keepdims = 0> (x)
            row = SequenceAt (rows, i)
            count = SequenceLength (rows)
            stacked = ConcatFromSequence <axis = 1, new_axis = 1> (rows)
        }""",
    )
    program = supple.load(path)
    for n, i in [(1, 0), (5, 3), (4, -2)]:
        given = randn(n, 3), np.array(i)
        for got, want in zip(program(*given), run_reference(path, *given), strict=True):
            np.testing.assert_array_equal(got, want)
    with pytest.raises(supple.Error, match="has no item"):
        program(randn(2, 3), np.array(2))
