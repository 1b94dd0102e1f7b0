"""The form of exported ONNX, and `supple convert` as an optimiser."""

import numpy as np
import onnx
import pytest
import torch
from engines import onnx_runner, ops_in
from models import noise, run_reference, write_onnx

import supple


@pytest.fixture
def convert(command, tmp_path):
    """Converts a graph given as Supple's text, or as ONNX's with an opset, and returns the file."""

    def run(text, *options, opset=None):
        if opset is None:
            (source := tmp_path / "in.sir").write_text(text)
        else:
            source = write_onnx(tmp_path / "in.onnx", text, opset)
        done = command("convert", source, tmp_path / "out.onnx", *options)
        assert done.returncode == 0, done.stderr
        return tmp_path / "out.onnx"

    return run


def assert_same_results(path, *calls):
    run = onnx_runner(path)
    for call in calls:
        for got, want in zip(
            run(*call), run_reference(path.with_name("in.onnx"), *call), strict=True
        ):
            for x, y in zip(got, want, strict=True) if isinstance(want, list) else [(got, want)]:
                if y.dtype == object:
                    assert x.tolist() == y.tolist()
                else:
                    np.testing.assert_allclose(x, y, rtol=1e-5, atol=1e-6, strict=True)


@pytest.mark.parametrize(
    ("target", "ops"),
    [
        ("a, b, 2, 3", ["Reshape"]),
        ("a*b, 6", ["Reshape"]),
        ("6*a*b", ["Reshape"]),
        ("a, 1, b, 6", ["Unsqueeze"]),
        ("a, 6*b", ["Flatten"]),
        ("a, 2*b, 3", ["Shape", "Shape", "Mul", "Concat", "Reshape"]),
        ("b, a, 6", ["Shape", "Shape", "Concat", "Reshape"]),
    ],
)
def test_a_reshape_computes_only_what_it_must(convert, target, ops):
    path = convert(f"graph(%x: f32[a, b, 6]) {{ return reshape %x, shape=[{target}] }}")
    assert ops_in(path) == ops
    for a, b in [(2, 5), (0, 3), (3, 0), (0, 0), (1, 1)]:
        assert onnx_runner(path)(noise(a, b, 6))[0].shape == eval(f"{target},", {"a": a, "b": b})


def test_each_size_is_computed_once_and_every_value_has_named_sizes(convert):
    path = convert("""graph(%x: f32[a, b]) {
        %y = reshape %x, shape=[b, a]
        %z = exp %y
        %w = reshape %z, shape=[a, b]
        %t = tanh %w
        %u = reshape %t, shape=[b, a]
        return turned: %u }""")
    assert sorted(ops_in(path)) == ["Concat", "Exp", *["Reshape"] * 3, *["Shape"] * 3, "Tanh"]
    graph = onnx.load(path).graph
    shapes = [
        [d.dim_param for d in v.type.tensor_type.shape.dim]
        for v in [*graph.value_info, *graph.output]
    ]
    assert sorted(shapes) == [["a", "b"]] * 2 + [["b", "a"]] * 3


@pytest.mark.parametrize(
    ("function", "ops"),
    [
        (lambda x: x.unbind(-1), ["Split", "Squeeze", "Squeeze", "Squeeze", "Squeeze", "Squeeze"]),
        (lambda x: x.unbind(1), ["Squeeze"]),
        (lambda x: x.split(2, -1), ["Split"]),
        (lambda x: x.split(1, 2), ["Split"]),
        (lambda x: (x[1:, :, -2:], x[-1]), ["Slice", "Gather"]),
        (lambda x: (x.softmax(-1), torch.layer_norm(x, (5,)), torch.nn.functional.gelu(x)), None),
    ],
)
def test_splits_slices_and_composites(tmp_path, function, ops):
    class Fixed(torch.nn.Module):
        def forward(self, x):
            return function(x)

    dynamic = ({0: torch.export.Dim.AUTO},)
    torch.export.save(
        torch.export.export(Fixed(), (torch.randn(4, 1, 5),), dynamic_shapes=dynamic),
        tmp_path / "m.pt2",
    )
    supple.load(tmp_path / "m.pt2").save(path := tmp_path / "m.onnx")
    found = [op for op in ops_in(path) if op not in ("Shape", "Sub", "Max", "Expand")]
    if ops is None:
        assert {"Softmax", "LayerNormalization", "Gelu"} <= set(found)
    else:
        assert sorted(found[-len(ops) :]) == sorted(ops)
    x = noise(7, 1, 5)
    for got, want in zip(onnx_runner(path)(x), function(torch.tensor(x)), strict=True):
        np.testing.assert_allclose(got, want.numpy(), atol=1e-5, strict=True)


@pytest.mark.parametrize(
    ("size", "ops"),
    [
        ("3", ["Split", "Squeeze", "Squeeze", "Add"]),
        ("n", ["SplitToSequence", "SequenceAt", "SequenceAt", "Add"]),
    ],
)
def test_a_sequence_stays_only_where_its_length_varies(convert, size, ops):
    path = convert(
        f"""g (float[b, {size}] x) => (float[b] y) <int64 first = {{0}}, int64 last = {{-1}}> {{
        s = SplitToSequence<axis=-1, keepdims=0>(x) a = SequenceAt(s, first) z = SequenceAt(s, last)
        y = Add(a, z) }}""",
        opset=18,
    )
    assert ops_in(path) == ops
    assert_same_results(path, [noise(2, 3)], [noise(1, 3)])
    if size == "n":
        assert onnx.helper.get_node_attr_value(onnx.load(path).graph.node[0], "keepdims") == 0


def test_a_call_that_would_have_branched_the_other_way_fails(tmp_path):
    supple.export(lambda x: x[:3] * 2 if x.shape[0] > 3 else x, torch.randn(5)).save(
        tmp_path / "m.onnx"
    )
    run = onnx_runner(tmp_path / "m.onnx")
    assert run(np.ones(9, np.float32))[0].tolist() == [2, 2, 2]
    with pytest.raises(Exception, match="the model needs 4 <= "):
        run(np.ones(3, np.float32))


@pytest.mark.parametrize("opset", range(17, 27))
def test_each_opset(convert, opset):
    text = """graph(%x: f32[n, 4], %w: f32[4]) { %g = gelu %x \n %t = gelu %g, approximate=true
        %y = layer_norm %t, %w, axis=1, epsilon=0.1 \n %m = mean %y, axes=[1]
        return reduce_max %m, axes=[0] }"""
    path = convert(text, "--opset", opset, "--check")
    assert [(given.domain, given.version) for given in onnx.load(path).opset_import] == [
        ("", opset)
    ]
    want = supple.load(path.with_name("in.sir"))(noise(3, 4), noise(4))
    np.testing.assert_allclose(onnx_runner(path)(noise(3, 4), noise(4))[0], want, atol=1e-6)


KEPT = {
    "an op of another domain": """(float[n, 4] x) => (float[n, 4] y) { a = Identity(x)
        b = com.microsoft.ExpandDims(a, one) c = Squeeze(b, ones) y = Relu(c) }""",
    "ops that would expand": """(float[n, 4] x) => (float[n, 1] y, int64[n, 1] i) { a = Identity(x)
        b = Elu<alpha=0.3>(a)
        y, i = TopK(b, ones) }""",
    "strings": """(float[n, 4] x) => (string[n, 4] y, float[n, 4] z) { a = Identity(x)
        i = Cast<to=7>(a) y = Cast<to=8>(i)
        z = Cast<to=1>(y) }""",
    "a type that Supple lacks": """(float[n, 4] x) => (uint32[n, 4] y) <uint32[1] k = {7}> {
        a = Identity(x) b = Abs(a)
        u = Cast<to=12>(b) y = Add(u, k) }""",
    "quantisation": """(float[n, 4] x) => (float[n, 4] y) <float s = {0.1}, uint8 z = {128}> {
        a = Identity(x)
        q = QuantizeLinear(a, s, z) y = DequantizeLinear(q, s, z) }""",
    "a branch on what is unknown": """(float[n, 4] x) => (float[?, ?, ?] y) { a = Identity(x)
        t = Tanh(a)
        b = com.microsoft.ExpandDims(a, one) m = ReduceSum<keepdims=0>(x) c = Cast<to=9>(m)
        y = If<then_branch = p () => (float[] r) { r = Add(b, t) },
        else_branch = q () => (float[] s) { s = Mul(b, x) }>(c) }""",
    "sequences as outputs": """(float[n, 4] x) => (seq(float[]) y, seq(float[]) z) {
        a = Identity(x) y = SplitToSequence(a)
        b = Neg(a) z = SequenceConstruct(a, b) }""",
}


@pytest.mark.parametrize("text", KEPT.values(), ids=KEPT)
def test_what_it_does_not_take_apart_is_kept(convert, text):
    text = text.replace(
        "{ a = ", "{ one = Constant<value=int32 {1}>() ones = Constant<value_ints=[1]>() a = "
    )
    path = convert("g " + text, opset=19)
    assert ops_in(path) == [
        op for op in ops_in(path.with_name("in.onnx")) if op not in ("Identity", "Constant")
    ]
    assert_same_results(path, [noise(3, 4)], [noise(1, 4)])


def test_a_rank_that_depends_on_the_sizes_is_not_assumed(convert):
    text = "g (float[n, 4] x) => (int64[?] y) { a = Squeeze(x) b = Neg(a) y = Shape(b) }"
    assert_same_results(convert(text, opset=20), [noise(3, 4)], [noise(1, 4)])


def test_a_size_that_follows_from_another_is_still_checked(convert):
    text = """graph(%x: f32[a], %y: f32[b]) { require a == 2*b
        return reshape %x, shape=[b, 2] }"""
    run = onnx_runner(convert(text))
    assert run(noise(6), noise(3))[0].shape == (3, 2)
    with pytest.raises(Exception, match="the model needs"):
        run(noise(8), noise(3))


def test_names_metadata_and_unknown_nodes_survive(command, tmp_path):
    text = """g (float[n] "in put") => (float[n] out) { t = Identity("in put")
        out = local.Secret<k=3, s="x">(t, , t) }"""
    model = onnx.load(source := write_onnx(tmp_path / "in.onnx", text))
    onnx.helper.set_model_props(model, {"author": "a\nb"})
    model.doc_string, model.model_version, model.graph.input[0].doc_string = "about", 7, "pixels"
    model.graph.node[1].name, model.graph.node[1].doc_string = "mine", "as it was"
    onnx.save(model, source)
    done = command("convert", source, source)
    assert [line.split() for line in done.stdout.splitlines()[1:]] == [
        ["Identity", "1", "0"],
        ["Secret", "1", "1"],
        ["total", "2", "1"],
    ]
    new = onnx.load(source)
    onnx.checker.check_model(new, full_check=True)
    model.graph.node[1].input[:] = ["in put", "", "in put"]
    assert list(new.graph.node) == [model.graph.node[1]]
    for part in ("doc_string", "model_version", "metadata_props"):
        assert getattr(new, part) == getattr(model, part)
    assert (new.graph.name, new.graph.input, new.graph.output) == (
        "g",
        model.graph.input,
        model.graph.output,
    )


def test_a_program_keeps_its_files_metadata(tmp_path):
    model = onnx.load(
        source := write_onnx(tmp_path / "in.onnx", "g (float[n] x) => (float[n] y) { y = Neg(x) }")
    )
    onnx.helper.set_model_props(model, {"labels": "cat,dog"})
    onnx.save(model, source)
    supple.load(source).save(tmp_path / "out.onnx", opset=17)
    assert onnx.load(tmp_path / "out.onnx").metadata_props == model.metadata_props


def test_an_op_that_changed_between_opsets_is_converted(convert):
    text = """g (float[1, 1, h, w] x) => (float[1, 1, ?, ?] y) { a = Clip<min=0.1>(x)
        y = Upsample<scales=[1.0, 1.0, 2.0, 2.0]>(a) }"""
    assert_same_results(convert(text, "--check", opset=8), [noise(1, 1, 2, 3)], [noise(1, 1, 4, 1)])


@pytest.mark.parametrize(
    ("text", "words", "message"),
    [
        (
            "%k = seed \n %i = iota size=n \n return philox %k, %i",
            ["out.onnx"],
            "in.sir:1: seed: cannot export",
        ),
        ("%k = seed \n %i = iota size=n \n return philox %k, %i", ["out.mlir"], "random numbers"),
        (
            "return cumprod %x, axis=0",
            ["out.onnx"],
            "in.sir:1: cumprod: it needs CumProd of opset 26",
        ),
        ("return unbind %x, axis=0", ["out.mlir"], 'output "output0": MLIR has no type for list'),
        ("return neg %x", ["out.onnx", "--opset", "16"], "Supple writes opsets 17 to"),
        ("return neg %x", ["out.txt"], "Supple writes .onnx, .mlir, .supple and .sir"),
        ("return neg %x", ["out.mlir", "--check"], "--check cannot run"),
        (
            "require 9999 <= n \n return neg %x",
            ["out.onnx", "--check"],
            "takes none of the random inputs",
        ),
    ],
)
def test_a_refusal_leaves_the_old_file_and_nothing_else(command, tmp_path, text, words, message):
    (tmp_path / "in.sir").write_text(f"graph(%x: f32[n]) {{ {text} }}")
    (target := tmp_path / words[0]).write_text("old")
    done = command("convert", tmp_path / "in.sir", target, *words[1:])
    assert (done.returncode, target.read_text()) == (1, "old")
    assert message in done.stderr
    assert len(list(tmp_path.iterdir())) == 2


def test_an_op_that_pytorch_runs_is_refused(tmp_path):
    with pytest.warns(UserWarning, match="digamma"):
        program = supple.export(torch.digamma, torch.rand(3))
    with pytest.raises(supple.Error, match=r"cannot save .*digamma"):
        program.save(tmp_path / "m.onnx")
    assert not list(tmp_path.iterdir())


def test_an_export_loads_with_its_checks_and_its_attention(tmp_path):
    def attend(x, keep):
        scale = 2.0 if x.shape[2] > 1 else 1.0
        return torch.nn.functional.scaled_dot_product_attention(x, x, x, keep, scale=scale)

    x, keep = torch.randn(2, 3, 5, 4), torch.rand(2, 1, 5, 5) > 0.3
    keep[0, 0, 1] = False
    supple.export(attend, (x, keep)).save(tmp_path / "m.onnx")
    program = supple.load(tmp_path / "m.onnx")
    assert "read_size" not in program.explain()
    assert "fuses attention" in program.explain()
    torch.testing.assert_close(program(x, keep), attend(x, keep))
    with pytest.raises(supple.Error, match="the model needs 2 <= x_2"):
        program(x[:, :, :1], keep[:, :, :1, :1])
