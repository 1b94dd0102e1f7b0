"""The ops that ONNX Runtime's optimiser writes, against ONNX Runtime."""

import numpy as np
import pytest
from models import assert_matches_reference, noise, tokens, write_onnx
from onnxruntime.transformers.optimizer import optimize_model

import supple

SIZES = [(1, 1), (2, 5), (3, 70)]


@pytest.fixture
def check(tmp_path):
    """Compares one node, whose inputs are those of each call by name. None leaves one out."""

    def compare(op, outputs, calls):
        def declared(name, x):
            kind = {"f": "float", "i": f"int{8 * x.itemsize}"}[x.dtype.kind]
            varies = {
                axis
                for call in calls
                for axis in range(x.ndim)
                if call[name].shape[axis] != x.shape[axis]
            }
            sizes = ", ".join("?" if axis in varies else str(n) for axis, n in enumerate(x.shape))
            return f"{kind}[{sizes}] {name}" if x.ndim else f"{kind} {name}"

        first = calls[0]
        inputs = ", ".join(declared(name, x) for name, x in first.items() if x is not None)
        operands = ", ".join('""' if x is None else name for name, x in first.items())
        results = ", ".join(name or '""' for name in outputs)
        named = ", ".join(f"float[] {name}" for name in outputs if name)
        text = f"g ({inputs}) => ({named}) {{ {results} = {op}({operands}) }}"
        given = [[x for x in call.values() if x is not None] for call in calls]
        assert_matches_reference(write_onnx(tmp_path / "m.onnx", text), given)

    return compare


def mask_of(kind, batch, queries, keys):
    lengths = np.maximum(keys - 2 * np.arange(batch, dtype=np.int32), 1)
    flags = (np.arange(keys) < lengths[:, None]).astype(np.int32)
    return {
        "none": None,
        "ends": lengths,
        "keys": flags,
        "scores": np.repeat(flags[:, None], queries, 1),
    }[kind]


@pytest.mark.parametrize("op", ["BiasGelu", "FastGelu"])
def test_gelu_with_a_bias(check, op):
    check(f"com.microsoft.{op}", ["y"], [{"x": noise(*s, 9), "bias": noise(9)} for s in SIZES])


@pytest.mark.parametrize("op", ["Gelu", "FastGelu", "QuickGelu", "QuickGelu<alpha=0.5>"])
def test_gelu(check, op):
    check(f"com.microsoft.{op}", ["y"], [{"x": noise(*s, 9)} for s in SIZES])


def test_fused_matmul(check):
    calls = [{"a": noise(b, 6, n), "b": noise(7, 6)} for b, n in SIZES]
    check("com.microsoft.FusedMatMul<alpha=0.5, transA=1, transB=1>", ["y"], calls)


@pytest.mark.parametrize("simplified", [False, True])
def test_skip_layer_normalization(check, simplified):
    weights = {"gamma": noise(12)} | ({} if simplified else {"beta": noise(13)[1:]})
    calls = [
        {"x": noise(*s, 12), "skip": noise(*s, 12) ** 2, **weights, "bias": noise(14)[2:]}
        for s in SIZES
    ]
    op = f"com.microsoft.Skip{'Simplified' * simplified}LayerNormalization<epsilon=0.01>"
    check(op, ["y", "", "", "sum"], calls)


@pytest.mark.parametrize("mask", ["none", "ends", "keys", "scores"])
@pytest.mark.parametrize("causal", [0, 1])
def test_attention_with_packed_weights(check, mask, causal):
    calls = [
        {
            "x": noise(b, n, 8),
            "w": noise(8, 36) / 3,
            "bias": noise(36),
            "mask": mask_of(mask, b, n, n),
        }
        for b, n in SIZES
    ]
    check(f"com.microsoft.Attention<num_heads=3, unidirectional={causal}>", ["y"], calls)


def test_attention_with_a_cache(check):
    calls = [
        {
            "x": noise(2, n, 12),
            "w": noise(12, 36) / 3,
            "bias": noise(36),
            "mask": mask_of("keys", 2, n, n + past),
            "past": noise(2, 2, 3, past, 4),
        }
        for n, past in [(4, 0), (1, 4), (3, 9)]
    ]
    check("com.microsoft.Attention<num_heads=3, unidirectional=1>", ["y", "present"], calls)


@pytest.mark.parametrize("mask", ["none", "ends", "keys"])
def test_multi_head_cross_attention(check, mask):
    calls = [
        {
            "q": noise(b, n, 8),
            "k": noise(b, n + 3, 8),
            "v": noise(b, n + 3, 12),
            "bias": noise(28),
            "mask": mask_of(mask, b, n, n + 3),
            "scores": noise(1, 2, n, n + 3),
        }
        for b, n in SIZES
    ]
    check("com.microsoft.MultiHeadAttention<num_heads=2, scale=0.3>", ["y"], calls)


def test_multi_head_attention_with_a_cache(check):
    calls = [
        {"q": noise(2, n, 8), "k": noise(2, n, 8) ** 2, "v": -noise(2, n, 8)}
        | dict.fromkeys(["bias", "mask", "scores"])
        | {"past_k": noise(2, 2, past, 4), "past_v": noise(2, 2, past, 4) ** 2}
        for n, past in [(4, 0), (1, 4), (3, 9)]
    ]
    op = "com.microsoft.MultiHeadAttention<num_heads=2, unidirectional=1>"
    check(op, ["y", "keys", "values"], calls)


@pytest.mark.parametrize(
    "options",
    [
        "",
        ", local_window_size=3",
        ", softcap=2.0",
        ", do_rotary=1",
        ", do_rotary=1, rotary_interleaved=1",
    ],
)
@pytest.mark.parametrize("is_packed", [False, True])
def test_group_query_attention(check, options, is_packed):
    def call(batch, count, past):
        q, k, v = np.split(everything := noise(batch, count, 128), [64, 96], 2)
        tables = {"cos": np.cos(noise(40, 8)), "sin": np.sin(noise(40, 8))}
        return (
            ({"q": everything, "k": None, "v": None} if is_packed else {"q": q, "k": k, "v": v})
            | {"past_k": noise(batch, 2, past, 16), "past_v": noise(batch, 2, past, 16) ** 2}
            | {"last": np.full(batch, past + count - 1, np.int32)}
            | {"total": np.array(past + count, np.int32)}
            | (tables if "do_rotary" in options else {})
        )

    op = f"com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2{options}>"
    check(op, ["y", "keys", "values"], [call(2, 6, 0), call(2, 1, 6), call(1, 4, 9)])


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("has_offset", [False, True])
def test_rotary_embedding(check, interleaved, has_offset):
    calls = [
        {
            "x": noise(b, n, 24),
            "places": np.array([7]) if has_offset else np.arange(b * n).reshape(b, n) % 80,
            "cos": np.cos(noise(80, 4)),
            "sin": np.sin(noise(80, 4)),
        }
        for b, n in SIZES
    ]
    check(f"com.microsoft.RotaryEmbedding<interleaved={interleaved}>", ["y"], calls)


def test_minilm_as_the_optimiser_leaves_it(minilm_path, tmp_path):
    model = optimize_model(minilm_path, "bert", num_heads=12, hidden_size=384, opt_level=0)
    model.save_model_to_file(str(tmp_path / "m.onnx"))
    assert {"Attention", "SkipLayerNormalization"} <= {node.op_type for node in model.nodes()}
    calls = [tokens(*sizes) for sizes in SIZES]
    assert_matches_reference(tmp_path / "m.onnx", calls, atol=2e-4)
    assert supple.load(tmp_path / "m.onnx").explain().count("  attention  ") == 6
