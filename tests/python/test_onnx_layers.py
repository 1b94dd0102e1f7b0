"""The layers of detectors, voices and taggers that have a quick way of their own."""

import pickle

import numpy as np
import pytest
from models import assert_matches_reference, noise, run_reference, write_onnx

import supple


def write(folder, inputs, body, outputs="float[] y"):
    return write_onnx(folder / "m.onnx", f"g ({inputs}) => ({outputs}) {{ {body} }}")


def weight(name, *shape):
    numbers = ", ".join(f"{x:.3f}" for x in noise(*shape).ravel() / 8)
    return f"{name} = Constant<value = float{list(shape)} {{{numbers}}}>()\n"


@pytest.mark.parametrize("ratio", [0, 1, 2])
@pytest.mark.parametrize(
    ("mode", "fold"), [("half_pixel", "avg"), ("output_half_pixel", "avg"), ("half_pixel", "max")]
)
def test_regions_inside_and_outside_the_image(tmp_path, ratio, mode, fold):
    body = f"""y = RoiAlign<output_height=3, output_width=2, sampling_ratio={ratio},
        spatial_scale=0.5, coordinate_transformation_mode="{mode}", mode="{fold}"
        >(x, boxes, images)"""
    path = write(tmp_path, "float[n, c, h, w] x, float[k, 4] boxes, int64[k] images", body)
    boxes = np.float32(
        [[0, 0, 17, 13], [2.3, 1.1, 5, 9.7], [-7, -5, 4, 4], [12, 9, 31, 30], [40, 40, 50, 50]]
    )
    images = np.int64([1, 0, 0, 1, 0])
    calls = [[noise(2, c, 7, 9), boxes[:k], images[:k]] for c, k in [(19, 5), (3, 2), (8, 0)]]
    assert_matches_reference(path, calls)
    x = np.ones((2, 1, 7, 9), np.float32)
    x[:, :, -1, -1] = np.nan
    assert np.isfinite(supple.load(path)(x, boxes[[1, 4]], images[:2])).all()
    with pytest.raises(supple.Error, match="RoiAlign"):
        supple.load(path)(x, boxes, images + 1)


@pytest.mark.parametrize("centred", [0, 1])
def test_suppression_in_each_image_and_class(tmp_path, centred):
    body = f"""most = Constant<value_ints=[40]>() near = Constant<value_floats=[0.3]>()
        y = NonMaxSuppression<center_point_box={centred}>(boxes, scores, most, near)"""
    path = write(tmp_path, "float[b, n, 4] boxes, float[b, c, n] scores", body, "int64[] y")
    sizes = [(2, 3, 77), (1, 1, 300), (1, 2, 1)]
    assert_matches_reference(path, [[abs(noise(b, n, 4)), noise(b, c, n)] for b, c, n in sizes])


@pytest.mark.parametrize("reduction", ["none", "add"])
@pytest.mark.parametrize("columns", [5, 3], ids=["whole rows", "parts of rows"])
def test_a_scatter_whose_index_is_expanded(tmp_path, reduction, columns):
    body = f"""shape = Shape(new) at = Expand(rows, shape)
        y = ScatterElements<axis=0, reduction="{reduction}">(x, at, new)"""
    path = write(
        tmp_path, f"float[n, 2, 5] x, int64[k, 1, 1] rows, float[k, 2, {columns}] new", body
    )
    rows = np.int64([4, -1, 0]).reshape(3, 1, 1)
    assert_matches_reference(
        path, [[noise(6, 2, 5), rows[:k], noise(k, 2, columns)] for k in (3, 1)]
    )


def test_an_instance_norm_between_convolutions_over_time(tmp_path):
    body = weight("w", 40, 4, 3) + weight("scale", 40) + weight("v", 2, 40, 1)
    body += "a = Conv(x, w) b = InstanceNormalization(a, scale, scale) c = Sin(b) y = Conv(c, v)"
    path = write(tmp_path, "float[n, 4, t] x", body)
    assert_matches_reference(path, [[noise(n, 4, t) + 3] for n, t in [(1, 1003), (3, 259), (2, 9)]])


@pytest.mark.parametrize("channels", [1, 2])
def test_long_filters_over_a_sound(tmp_path, channels):
    body = weight("w", 17, channels, 300) + "s = Transpose<perm=[0, 2, 1]>(x)"
    body += " y = Conv<strides=[70], pads=[150, 31]>(s, w)"
    path = write(tmp_path, f"float[n, t, {channels}] x", body)
    assert_matches_reference(path, [[noise(n, t, channels)] for n, t in [(1, 119), (3, 9001)]])


def test_layers_that_differ_only_in_width_share_their_code(tmp_path, monkeypatch):
    def kernels_for(widths):
        body = "x0 = Identity(x)\n"
        for i, (given, made) in enumerate(zip([3, *widths], widths, strict=False)):
            body += weight(f"w{i}", made, given, 1, 1)
            body += f"""c{i} = Conv<strides=[2, 2]>(x{i}, w{i}) s{i} = HardSwish(c{i})
                m{i} = GlobalAveragePool(s{i}) x{i + 1} = Add(s{i}, m{i})\n"""
        path = write(tmp_path, "float[n, 3, h, w] x", body + f"y = Identity(x{len(widths)})")
        monkeypatch.setenv("SUPPLE_CACHE_DIR", str(tmp_path / str(len(widths))))
        before = supple.stats()["kernels_compiled"]
        assert_matches_reference(path, [[noise(2, 3, 140, 75)]])
        return supple.stats()["kernels_compiled"] - before

    assert kernels_for([16, 32, 48, 64, 80, 96]) == kernels_for([16, 32, 48]) > 0


@pytest.mark.parametrize(("op", "gates"), [("LSTM", 4), ("GRU", 3)])
def test_both_directions_give_the_same_bits_on_any_threads(tmp_path, op, gates):
    body = weight("w", 2, gates * 16, 5) + weight("r", 2, gates * 16, 16)
    body += f'y, h = {op}<hidden_size=16, direction="bidirectional">(x, w, r, "", lengths)'
    path = write(tmp_path, "float[t, n, 5] x, int32[n] lengths", body, "float[] y, float[] h")
    alone, *others = (supple.load(path, threads=threads) for threads in (1, 2, 4))
    others.append(pickle.loads(pickle.dumps(others[0])))
    # The last has several megabytes of results, which are gathered a megabyte at a time.
    for steps, rows in [(1, 1), (2, 3), (3, 1), (700, 61)]:
        inputs = noise(steps, rows, 5), steps - np.arange(rows, dtype=np.int32) % steps
        results = alone(*inputs)
        for got, want in zip(results, run_reference(path, *inputs), strict=True):
            np.testing.assert_allclose(got, want, atol=1e-5, strict=True)
        for program in others:
            for got, want in zip(program(*inputs), results, strict=True):
                np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("spoiled", [0, 1])
def test_either_of_two_loops_may_fail(tmp_path, spoiled):
    scan = """{0}_last, {0}_all = Scan<num_scan_inputs=1,
        body = b (float s, int64 i) => (float t, float u) {{
            v = Gather(table, i) t = Add(s, v) u = Neg(t) }}>(zero, {0})\n"""
    body = "zero = Constant<value_float=0.0>()" + scan.format("a") + scan.format("b")
    body += "y = Add(a_all, b_all)"
    program = supple.load(
        write(tmp_path, "float[m] table, int64[n] a, int64[n] b", body), threads=2
    )
    table, picks = np.float32([1, 2, 3]), np.arange(2000).reshape(2, -1) % 3
    bad = picks.copy()
    bad[spoiled, 700] = 9
    with pytest.raises(supple.Error, match=r"Gather.* 9 "):
        program(table, *bad)
    np.testing.assert_array_equal(program(table, *picks), -table[picks].cumsum(1).sum(0))


def test_the_general_plan_is_made_when_calls_outnumber_the_others(tmp_path):
    inputs = ", ".join(f"float[n{i}] x{i}" for i in range(6))
    program = supple.load(write(tmp_path, inputs, "y = Sum(x0, x1, x2, x3, x4, x5)"))
    for bits in range(64):
        given = [np.full(1 if bits >> i & 1 else 11, i, np.float32) for i in range(6)]
        np.testing.assert_array_equal(program(*given), sum(given), strict=True)
    with pytest.raises(supple.Error, match="broadcast"):
        program(*(noise(2 + i) for i in range(6)))
