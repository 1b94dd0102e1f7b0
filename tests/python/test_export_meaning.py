"""An export gives what the model gives, raises where it raises, and keeps its weights' size."""

import numpy as np
import onnx
import pytest
import torch
from engines import mlir_runner, onnx_runner
from models import noise, write_onnx

import supple


@pytest.fixture(params=["onnx", "mlir"])
def exported(request, tmp_path):
    """The program in another engine, by way of each format."""

    def export(program):
        program.save(path := tmp_path / f"m.{request.param}")
        return onnx_runner(path) if request.param == "onnx" else mlir_runner(path.read_text())

    return export


def test_a_max_pool_keeps_nan_and_infinities(exported):
    def pool(x):
        return torch.nn.functional.max_pool2d(x, 3, 2, 1)

    x = noise(1, 2, 7, 7)
    x[0, 0, :4, :4], x[0, 1, 0, 0], x[0, 1, 4, 5], x[0, 1, 6, 0] = -np.inf, np.nan, np.nan, np.inf
    run = exported(supple.export(pool, torch.tensor(x)))
    np.testing.assert_array_equal(run(x)[0], pool(torch.tensor(x)).numpy())


@pytest.mark.parametrize("reduction", ["amax", "amin"])
def test_a_scatter_that_compares_keeps_nan(exported, reduction):
    def scatter(x, updates):
        return x.scatter_reduce(0, torch.tensor([0, 0, 1, 2, 2]), updates, reduction)

    inputs = np.float32([1, np.nan, 2, 3]), np.float32([np.nan, 4, 5, -6, 7])
    tensors = tuple(map(torch.tensor, inputs))
    run = exported(supple.export(scatter, tensors))
    np.testing.assert_array_equal(run(*inputs)[0], scatter(*tensors).numpy())


def asserts(x):
    torch._assert_async((x > 0).all())
    return x * 2


def counts(x):
    kept = x[x > 0]
    torch._check(kept.shape[0] >= 3)
    return kept.sum()


def looks_up(x):
    return torch.nn.functional.embedding(x.long(), torch.arange(10.0).view(5, 2))


@pytest.mark.parametrize("function", [asserts, counts, looks_up])
def test_checks_on_data(exported, function):
    good, bad = np.float32([1, 2, 3]), np.float32([1, -2, 3])
    run = exported(supple.export(function, torch.tensor(good)))
    np.testing.assert_array_equal(run(good)[0], function(torch.tensor(good)).numpy())
    with pytest.raises((RuntimeError, IndexError)):
        function(torch.tensor(bad))
    with pytest.raises(Exception, match=r"needs|out of"):
        run(bad)


GRAPHS = {
    "a negative size": """%read = read_size %k, size=m \n %i = iota size=m
        %all = reduce_sum %i, axes=[0] \n return add %x, %all""",
    "a branch": """%flag = lt %k, 0
        return if %flag, %x, graph(%y: f32[n]) { require 9 <= n \n return neg %y },
            graph(%y: f32[n]) { return abs %y }""",
    "a loop": """%turns = neg %k
        return loop %turns, %x, graph(%i: i64, %y: f32[n]) { require 9 <= n
            %on = lt %i, 5 \n %next = neg %y \n return %on, %next }""",
}


@pytest.mark.parametrize("body", GRAPHS.values(), ids=GRAPHS)
def test_checks_that_only_some_calls_reach(exported, sir, body):
    program = sir(f"graph(%x: f32[n], %k: i64[]) {{ {body} }}")
    run = exported(program)
    np.testing.assert_array_equal(run(noise(3), np.array(4))[0], program(noise(3), np.array(4)))
    with pytest.raises(supple.Error):
        program(noise(3), np.array(-1))
    with pytest.raises(Exception, match=r"needs|negative"):
        run(noise(3), np.array(-1))


def test_checks_on_data_survive_being_loaded_again(tmp_path):
    supple.export(asserts, torch.ones(3)).save(tmp_path / "m.onnx")
    program = supple.load(tmp_path / "m.onnx")
    assert program([1.0, 2.0]).tolist() == [2, 4]
    with pytest.raises(supple.Error, match="the model needs"):
        program([1.0, -2.0])


def test_a_list_bears_the_checks_if_nothing_else_can(command, tmp_path):
    (source := tmp_path / "m.sir").write_text(
        "graph(%x: f32[n], %k: i64[]) { %read = read_size %k, size=m \n return unbind %x, axis=0 }"
    )
    assert command("convert", source, tmp_path / "m.onnx").returncode == 0
    run = onnx_runner(tmp_path / "m.onnx")
    assert len(run(noise(3), np.array(1))[0]) == 3
    with pytest.raises(Exception, match="the model needs"):
        run(noise(3), np.array(-1))


def test_axes_that_share_a_name_are_checked(exported, sir):
    run = exported(sir("graph(%x: f32[n], %y: f32[n]) { return add %x, %y }"))
    assert run(noise(3), noise(3))[0].shape == (3,)
    with pytest.raises(Exception, match=r"needs|should be"):
        run(noise(3), noise(1))


def weight_types(path):
    weights = onnx.load(path).graph.initializer
    return {weight.data_type for weight in weights if np.prod(weight.dims) > 32}


@pytest.mark.parametrize(
    ("dtype", "stored", "name"),
    [
        (torch.float16, onnx.TensorProto.FLOAT16, "f16"),
        (torch.bfloat16, onnx.TensorProto.BFLOAT16, "bf16"),
    ],
)
def test_weights_of_16_bits_stay_so(tmp_path, dtype, stored, name):
    torch.manual_seed(0)
    layers = torch.nn.Sequential(torch.nn.Conv1d(4, 6, 3), torch.nn.Linear(10, 40)).to(dtype)
    layers.requires_grad_(False)

    def model(x):
        return layers(x.to(dtype)).float()

    x = torch.tensor(noise(2, 4, 12))
    program = supple.export(model, x)
    program.save(path := tmp_path / "m.onnx")
    assert weight_types(path) == {stored}
    np.testing.assert_allclose(onnx_runner(path)(x.numpy())[0], model(x), atol=0.02)
    program.save(tmp_path / "m.mlir")
    assert f'" : tensor<10x40x{name}>' in (tmp_path / "m.mlir").read_text().replace('">', '"')


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_weights_keep_the_dtype_of_their_file(command, tmp_path, dtype):
    text = "g (float[n, 8] x) => (float[n, 9] y) { wide = Cast<to=1>(w) y = MatMul(x, wide) }"
    model = onnx.load(source := write_onnx(tmp_path / "in.onnx", text))
    weight = onnx.numpy_helper.from_array(noise(8, 9).astype(np.float16).astype(dtype), "w")
    model.graph.initializer.append(weight)
    onnx.save(model, source)
    supple.load(source).save(tmp_path / "saved.onnx")
    assert command("convert", source, tmp_path / "converted.onnx", "--check").returncode == 0
    for name in ("saved.onnx", "converted.onnx"):
        assert weight_types(tmp_path / name) == {weight.data_type}
