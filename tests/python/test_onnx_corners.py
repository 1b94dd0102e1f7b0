"""Unusual attributes and inputs: each is honoured as ONNX Runtime does it, or is an error."""

import numpy as np
import pytest
from models import assert_matches_reference, noise, write_onnx
from one_node import OneNode

import supple


def grouped_attention(folder, tokens, held, last, total, *more, new=None, **attributes):
    """`more` are the inputs from the positions on."""
    batch, new = len(last), tokens if new is None else new
    inputs = [noise(batch, tokens, 64) * 2, noise(batch, new, 32) * 2, noise(batch, new, 32) ** 2]
    inputs += [noise(batch, 2, held, 16), noise(batch, 2, held, 16) ** 2]
    inputs += [np.int32(last), np.int32(total), np.cos(noise(30, 8)), np.sin(noise(30, 8)), *more]
    op, heads = "com.microsoft.GroupQueryAttention", {"num_heads": 4, "kv_num_heads": 2}
    return OneNode(folder, op, *inputs, outputs=3, **heads, **attributes)


@pytest.mark.parametrize(
    "options",
    [
        {"do_rotary": 1, "softcap": 1.5},
        {"softcap": -2.0, "local_window_size": 2},
        {"causal": 0, "k_quant_type": "NONE", "sliding_window_cache": 0},
        {"smooth_softmax": 1},
    ],
    ids=str,
)
@pytest.mark.parametrize(
    "lengths",
    [(5, 0, [4, 1], 5), (5, 9, [4, 2], 5), (1, 9, [4, 0], 5), (3, 4, [6], 7)],
    ids=["padded prompt", "prompt into a buffer", "ragged step", "chunk"],
)
def test_grouped_attention_lengths(tmp_path, lengths, options):
    grouped_attention(tmp_path, *lengths, **options).assert_matches_runtime()


@pytest.mark.parametrize("lengths", [(3, 0, [2, 2], 3), (1, 4, [4, 2], 5), (3, 4, [6], 7)])
def test_grouped_attention_with_positions_a_bias_and_sinks(tmp_path, lengths):
    tokens, _, last, total = lengths
    places = np.array([[7, 1, 12], [3, 3, 9]])[: len(last), :tokens].copy()
    more = places, noise(1, 4, tokens, total), noise(4)
    grouped_attention(tmp_path, *lengths, *more, do_rotary=1, softcap=2.0).assert_matches_runtime()


@pytest.mark.parametrize("lengths", [(1, 5, [3], 5), (2, 5, [4], 5), (3, 5, [2], 3)])
def test_grouped_attention_on_another_layers_cache(tmp_path, lengths):
    grouped_attention(tmp_path, *lengths, new=0, do_rotary=1).assert_matches_runtime()


@pytest.mark.parametrize(
    "lengths", [(1, 4, [8], 5), (1, 4, [-1], 5), (3, 4, [1], 7), (1, 2, [6], 7)]
)
def test_grouped_attention_refuses_lengths_that_its_cache_does_not_have(tmp_path, lengths):
    with pytest.raises(supple.Error, match=r"GroupQueryAttention .* out of range"):
        grouped_attention(tmp_path, *lengths).run()


@pytest.mark.parametrize(("queries", "keys", "held"), [(3, 5, 0), (5, 3, 0), (1, 4, 0), (2, 3, 3)])
@pytest.mark.parametrize("mask", [None, np.int32([2, 9]), np.int32([3, 1, 0, 2, 4, 0, 3, 6])])
def test_causal_attention_with_other_keys_than_queries(tmp_path, queries, keys, held, mask):
    inputs = [noise(2, queries, 8), noise(2, keys, 8) ** 2, -noise(2, keys, 8), None, mask]
    inputs += [None, noise(2, 2, held, 4), noise(2, 2, held, 4) ** 2] if held else []
    options = {"outputs": 3 if held else 1, "num_heads": 2, "unidirectional": 1}
    OneNode(
        tmp_path, "com.microsoft.MultiHeadAttention", *inputs, **options
    ).assert_matches_runtime()


def test_a_mask_of_bounds_whose_form_changes_between_calls(tmp_path):
    text = """g (float[b, 4, 8] x, float[8, 24] w, float[24] c, int32[?] mask) => (float[] y) {
        y = com.microsoft.Attention<num_heads=2>(x, w, c, mask) }"""
    weights = noise(2, 4, 8), noise(8, 24) / 3, noise(24)
    calls = [(*weights, np.int32(mask)) for mask in ([4, 2], [4, 3, 1, 2])]
    assert_matches_reference(write_onnx(tmp_path / "m.onnx", text), calls)


@pytest.mark.parametrize("shape", [(2, 3, 24), (2, 2, 3, 12)])
@pytest.mark.parametrize("width", [2, 6])
@pytest.mark.parametrize("interleaved", [0, 1])
def test_rotary_embedding_of_part_of_each_head(tmp_path, shape, width, interleaved):
    inputs = noise(*shape), [[0, 7, 2], [5, 5, 1]], noise(9, width), noise(9, width) ** 2
    options = {"num_heads": 2, "rotary_embedding_dim": 4, "interleaved": interleaved}
    OneNode(tmp_path, "com.microsoft.RotaryEmbedding", *inputs, **options).assert_matches_runtime()


INFINITIES = np.float32([np.inf, -np.inf, 1])
BOXES = np.float32([[[0, 0, 1, 1], [2, 2, 3, 3]]])
STATES = [noise(1, 2, 2), -noise(1, 2, 2)]
NODES = {
    "a negative cap": ("Attention", [noise(1, 2, n, 4) for n in (3, 5, 5)], {"softcap": -1.0}),
    "one bound": ("Clip", [INFINITIES, np.float32(0)], {}),
    "one bound as an attribute": ("Clip", [INFINITIES], {"opset": 7, "max": 0.0}),
    "no padding rule": ("Conv", [noise(1, 1, 5), noise(1, 1, 2)], {"auto_pad": ""}),
    "no threshold": ("NonMaxSuppression", [BOXES, np.float32([[[-np.inf, 1]]]), [9]], {}),
    "the sign of one integer": ("Sign", [[-3]], {}),
    "squares past int32": ("ReduceL2", [np.int32([70000, -8, 3])], {}),
    "batch axes last": (
        "com.microsoft.FusedMatMul",
        [noise(3, 2, 5, 4), noise(6, 2, 5, 4)],
        {"transBatchA": 1, "transBatchB": 1, "transB": 1},
    ),
    "a row of no steps": (
        "LSTM",
        [noise(3, 2, 4), noise(1, 8, 4), noise(1, 8, 2), None, np.int32([0, 2]), *STATES],
        {"outputs": 3, "hidden_size": 2},
    ),
}


@pytest.mark.parametrize(("op", "inputs", "options"), NODES.values(), ids=NODES)
def test_as_onnx_runtime(tmp_path, op, inputs, options):
    OneNode(tmp_path, op, *inputs, **options).assert_matches_runtime()


@pytest.mark.parametrize("noop", [0, 1])
def test_axes_that_turn_out_to_be_empty(tmp_path, noop):
    text = f"""g (float[2, 3] x, int64[k] axes) => (float[] y) {{
        y = ReduceSum<noop_with_empty_axes={noop}>(x, axes) }}"""
    calls = [(noise(2, 3), np.int64(axes)) for axes in ([], [1], [0, -1])]
    assert_matches_reference(write_onnx(tmp_path / "m.onnx", text), calls)


RECURRENT = [noise(3, 1, 4), noise(1, 2, 4), noise(1, 2, 2)]


@pytest.mark.parametrize(
    ("op", "inputs", "options", "message"),
    [
        ("Softmax", [noise(3)], {"scale": 2.0}, 'the attribute "scale" is not supported'),
        ("Softmax", [noise(3), noise(3)], {}, r'input 1 \("x1"\) is not supported'),
        ("Softmax", [noise(3, 2)], {"axis": 1.0}, '"axis" must be an integer'),
        ("Softmax", [noise(3, 2)], {"axis": [1, 0]}, '"axis" must be a number'),
        ("Elu", [noise(3)], {"alpha": "2"}, '"alpha" must be a number'),
        ("Transpose", [noise(3, 2)], {"perm": [0.0, 1.0]}, '"perm" must be a list of integers'),
        ("ConstantOfShape", [[2]], {"value": 1.0}, '"value" must be a tensor'),
        ("Conv", [noise(1, 1, 5), noise(1, 1, 2)], {"kernel_shape": [3]}, "the weight should be"),
        ("RNN", RECURRENT, {"hidden_size": 3}, "R should be"),
        ("RNN", [*RECURRENT, None, np.int32([4])], {}, "index 4 is out of range"),
        ("Resize", [noise(2), None, np.float32([2]), [3]], {}, "both scales and sizes"),
    ],
)
def test_nothing_that_a_node_says_is_dropped(tmp_path, op, inputs, options, message):
    with pytest.raises(supple.Error, match=message):
        OneNode(tmp_path, op, *inputs, **options).run()
