"""MLIR's views and structure, under MLIR's own tools and IREE."""

import math
import random
import re

import numpy as np
import pytest
from engines import mlir_runner, tool, verified
from models import noise


@pytest.fixture
def to_mlir(sir, tmp_path):
    def export(text):
        sir(text).save(tmp_path / "m.mlir")
        return (tmp_path / "m.mlir").read_text()

    return export


def view_of(source, target):
    """A name that only the target has is an integer input."""
    extra = sorted(set(re.findall("[a-z]", target)) - set(source))
    scalars = "".join(f", %{name}: i64" for name in extra)
    return f"graph(%input: f32[{source}]{scalars}) {{ return reshape %input, shape=[{target}] }}"


COLLAPSE, EXPAND = "tensor.collapse_shape {{%.*}} ", "tensor.expand_shape {{%.*}} "
VIEWS = {
    ("a, b, 4", "a, 4*b"): [COLLAPSE + "[[0], [1, 2]] : tensor<?x?x4xf32> into tensor<?x?xf32>"],
    ("a, 12", "a, 3, 4"): [EXPAND + "[[0], [1, 2]] output_shape [{{%.*}}, 3, 4]"],
    ("", "1"): [EXPAND + "[] output_shape [1] : tensor<f32> into tensor<1xf32>"],
    ("1, 1", ""): [COLLAPSE + "[] : tensor<1x1xf32> into tensor<f32>"],
    ("a, 1, b", "a, b"): [COLLAPSE + "[[0], [1, 2]]"],
    ("a, b", "1, a, 1, b"): [EXPAND + "[[0, 1], [2, 3]]"],
    ("2, 3", "3, 2"): [COLLAPSE + "[[0, 1]]", EXPAND + "[[0, 1]] output_shape [3, 2]"],
    ("a, b", "x, y, z"): [
        "cf.assert {{.*}}cannot view",
        COLLAPSE + "[[0, 1]]",
        EXPAND + "[[0, 1, 2]]",
    ],
    ("a, b, c", "c, b, a"): [COLLAPSE + "[[0, 1, 2]]", EXPAND + "[[0, 1, 2]]"],
    ("a, b, c", "x, b, y"): [
        "cf.assert {{.*}}cannot view",
        COLLAPSE + "[[0, 1, 2]]",
        EXPAND + "[[0, 1, 2]]",
    ],
    ("a, 2, 3, b", "a, 3, 2, b"): [COLLAPSE + "[[0], [1, 2], [3]]", EXPAND + "[[0], [1, 2], [3]]"],
}


@pytest.mark.parametrize(("shapes", "lines"), VIEWS.items(), ids=map(str, VIEWS))
def test_named_views(to_mlir, tmp_path, shapes, lines):
    text = verified(to_mlir(view_of(*shapes)))
    checks = [f"CHECK: {line}".replace("[[", "{{\\[\\[}}") for line in lines]
    (tmp_path / "checks").write_text("\n".join(checks))
    absent = [
        f"--implicit-check-not={op}" for op in ("collapse_shape", "expand_shape", "tensor.reshape")
    ]
    tool("FileCheck-19", str(tmp_path / "checks"), *absent, text=text)
    if "x" not in shapes[1]:
        assert "cf.assert" not in text
        assert text.count("arith.muli") == 0


def random_shapes(draw):
    """Two ways to share out the same factors among axes, of which some are 1."""
    factors = [draw.choice("abc235") for _ in range(draw.randint(0, 5))]

    def cut(order):
        axes = []
        for factor in order:
            axes += [[]] * (draw.random() < 0.15)
            axes += [[*axes.pop(), factor]] if axes and draw.random() < 0.4 else [[factor]]
        return axes + [[]] * (draw.random() < 0.15)

    shuffled = list(factors)
    start = draw.randint(0, len(factors))
    shuffled[start : start + 3] = draw.sample(
        shuffled[start : start + 3], len(shuffled[start : start + 3])
    )
    return cut(factors), cut(shuffled)


def spelled(axes):
    return ", ".join("*".join(factors) or "1" for factors in axes)


def factors_of(axes):
    return sorted(factor for axis in axes for factor in axis)


def most_groups(source, target):
    """The most runs of axes with the same factors that both shapes can be cut into."""
    if not source and not target:
        return 0
    counts = (
        1 + most_groups(source[i:], target[j:])
        for i in range(1, len(source) + 1)
        for j in range(1, len(target) + 1)
        if factors_of(source[:i]) == factors_of(target[:j])
    )
    return max(counts, default=-math.inf)


def test_random_views_are_valid_minimal_and_right(to_mlir):
    draw, sizes = random.Random(0), {"a": 4, "b": 1, "c": 7}
    modules, samples = [], []
    for number in range(200):
        source, target = random_shapes(draw)
        text = to_mlir(
            f"""graph(%sizes: i8[a, b, c], %x: f32[{spelled(source)}]) {{
            return reshape %x, shape=[{spelled(target)}] }}"""
        )
        modules.append(text.replace("@main", f"@view{number}"))
        groups = max(most_groups(source, target), 0)
        views = re.findall(r"tensor\.(\w*shape) \S+ (\[.*?\])(?: :| output)", text)
        wanted = ["collapse_shape"] * (groups < len(source)) + ["expand_shape"] * (
            groups < len(target)
        )
        assert [op for op, _ in views] == wanted, text
        assert all(axes.count("[") - 1 == groups for _, axes in views), text
        assert "cannot view" not in text
        if number % 5 == 0:
            dims = (
                [math.prod(int(sizes.get(f, f)) for f in axis) for axis in side]
                for side in (source, target)
            )
            samples.append((number, *dims))
    verified("".join(modules))
    run = mlir_runner("".join(modules[::5]))
    for number, source, target in samples:
        x = np.arange(math.prod(source), dtype=np.float32).reshape(source)
        (y,) = run(np.zeros([*sizes.values()], np.int8), x, function=f"view{number}")
        np.testing.assert_array_equal(y, x.reshape(target), strict=True)


def test_sizes_from_inputs_are_checked_when_it_runs(to_mlir):
    run = mlir_runner(to_mlir(view_of("a, b, c", "x, b, y")))
    x = noise(2, 3, 6)
    np.testing.assert_array_equal(run(x, np.array(4), np.array(3))[0], x.reshape(4, 3, 3))
    with pytest.raises(Exception, match="cannot view"):
        run(x, np.array(4), np.array(4))


def test_a_bad_index_or_divisor_stops_the_call(to_mlir):
    run = mlir_runner(
        to_mlir("""graph(%table: i32[n], %ids: i64[m]) {
        %picked = gather %table, %ids, axis=0, wrap=true at "lookup"
        return div_trunc 100, %picked at "share" }""")
    )
    table = np.int32([0, 3, -7])
    assert run(table, np.array([1, -1]))[0].tolist() == [33, -14]
    for ids, message in [([3], "lookup: gather"), ([-4], "lookup: gather"), ([0], "by zero")]:
        with pytest.raises(Exception, match=message):
            run(table, np.array(ids))


def test_names_stay_text(to_mlir):
    text = to_mlir(r"""graph(%"a\"} b\x0a": f32[n]) {
        require n <= 9 at "\" // é"
        return "%\\": %"a\"} b\x0a" }""")
    assert r'supple.name = "a\22} b\0A"' in verified(text)
