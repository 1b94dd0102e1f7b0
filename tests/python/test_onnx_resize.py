"""Resize where rounding decides: ties, lengths and integers."""

import math
from fractions import Fraction

import numpy as np
import onnxruntime
import pytest
from models import noise
from one_node import OneNode

import supple

HALF = Fraction(1, 2)
ROUNDINGS = {
    "floor": math.floor,
    "ceil": math.ceil,
    "round_prefer_floor": lambda x: math.ceil(x - HALF),
    "round_prefer_ceil": lambda x: math.floor(x + HALF),
}
# The specification's formulas, for output `i` of `n` from `w` inputs.
MAPPINGS = {
    "half_pixel": lambda i, n, w: (i + HALF) * w / n - HALF,
    "half_pixel_symmetric": lambda i, n, w: (i + HALF) * w / n - HALF,
    "asymmetric": lambda i, n, w: Fraction(i * w, n),
    "align_corners": lambda i, n, w: Fraction(i * (w - 1), n - 1),
}


def ramp(width):
    return np.arange(width, dtype=np.float32)[None]


@pytest.mark.parametrize("mapping", MAPPINGS)
@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_nearest_with_sizes_is_exact(tmp_path, mapping, rounding):
    options = {"nearest_mode": rounding, "coordinate_transformation_mode": mapping}
    node = OneNode(tmp_path, "Resize", ramp(2), None, None, [1, 1], is_dynamic=True, **options)
    program = supple.load(node.path)
    for w, n in [(20, 6), (14, 46), (26, 94), (82, 30), (44, 13), (2, 82), (9010, 2703)]:
        places = [ROUNDINGS[rounding](MAPPINGS[mapping](i, n, w)) for i in range(n)]
        np.testing.assert_array_equal(program(ramp(w), [1, n])[0], np.clip(places, 0, w - 1))


@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_nearest_with_scales_that_were_rounded(tmp_path, rounding):
    node = OneNode(tmp_path, "Resize", ramp(70), None, np.float32([1, 1]), nearest_mode=rounding)
    program, session = supple.load(node.path), onnxruntime.InferenceSession(node.path)
    for tenths in range(1, 40):
        feed = {"x0": ramp(70), "x2": np.float32([1, tenths / 10])}
        np.testing.assert_array_equal(program(*feed.values()), session.run(None, feed)[0])


@pytest.mark.parametrize("scale", [0.7, 1 / 3, 0.9, 1.3, 100 / 353, 5 / 11, 0.375, 3])
def test_lengths_from_a_scale(tmp_path, scale):
    scales = np.float32([1, scale])
    node = OneNode(tmp_path, "Resize", ramp(9), None, scales, fixed=[2], is_dynamic=True)
    program, session = supple.load(node.path), onnxruntime.InferenceSession(node.path)
    assert ("read_size" in program.explain()) == (scale not in (0.375, 3))
    for width in [*range(4, 200), 353, 706, 1059]:
        assert program(ramp(width)).shape == session.run(None, {"x0": ramp(width)})[0].shape


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int32])
@pytest.mark.parametrize("antialias", [0, 1])
def test_cubic_overshoot_saturates(tmp_path, dtype, antialias):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    x = np.array([[low, low, high, high, low, 3, high]], dtype)
    options = {"mode": "cubic", "antialias": antialias}
    OneNode(tmp_path, "Resize", x, None, np.float32([1, 2]), **options).assert_matches_reference()


def test_an_axis_of_scale_one_is_left_alone(tmp_path):
    options = {"coordinate_transformation_mode": "tf_half_pixel_for_nn", "nearest_mode": "ceil"}
    inputs = noise(2, 3, 4, 5), np.float32([]), np.float32([1, 1, 1, 2])
    OneNode(tmp_path, "Resize", *inputs, opset=11, **options).assert_matches_runtime()
