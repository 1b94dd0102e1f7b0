"""Each kind of op in each format, against Supple's own results on several shapes."""

import re

import numpy as np
import pytest
import torch
from elementwise import BINARY, INTEGER, UNARY, ops_on
from engines import mlir_runner, onnx_runner, verified
from models import noise
from torch import nn

import supple


def each(ops, operands):
    return "\n".join(f"%{op} = {op} {operands}" for op in ops)


BODIES = {
    "unary": "%t = mul %x, 3.0\n" + each([*ops_on(UNARY), "relu", "sigmoid", "gelu"], "%t"),
    "binary": each(ops_on(BINARY), "%x, %row"),
    "integers": "%odd = bit_or %i, 1\n %narrow = cast %odd, dtype=i8\n %c = cast %i, dtype=u8\n"
    + each(ops_on(INTEGER), "%i, %odd")
    + "\n %wrapped = mul %narrow, 99\n %unsigned = cast %c, dtype=f32",
    "views": """%flipped = slice %x, axis=1, start=n - 1, size=n, step=-1
        %every = slice %x, axis=1, start=0, size=(n + 1)//2, step=2
        %back = slice %x, axis=1, start=n - 1, size=(n + 2)//3, step=-3
        %wide = pad %x, 7, axis=1, start=2, size=n + m + 3
        %windows = restride %wide, axis=1, start=1, shape=[n, 2], strides=[1, 2]
        %turned = permute %x, axes=[1, 0]
        %flat = reshape %turned, shape=[m*n]
        %spread = broadcast %row, shape=[2, m, n]
        %joined = cat %x, %i, axis=0
        %sizes = sizes shape=[m, (m - n)//2, (m - n)%3, max(m, n)]""",
    "folds": """%a = reduce_sum %x, axes=[1]
        %b = reduce_max %x, axes=[0], keep_dims=true
        %c = reduce_prod %i, axes=[0]
        %d = mean %x, axes=[0, 1]
        %e = argmax %i, axis=1
        %f = argmin %x, axis=0
        %g = cumsum %x, axis=1
        %h = argsort %i, axis=1, size=n, descending=true
        %j = argsort %x, axis=0, size=1
        %k = log_softmax %x, axis=0
        %l, %centre, %scale = layer_norm %x, %row, %row, axis=1, epsilon=0.1""",
    "indexing": """%length = size size=n
        %count = size size=m
        %across = fmod %i, %length
        %down = fmod %i, %count
        %a = gather %x, %across, axis=1, wrap=true
        %b = gather %x, %down, %across, axis=0, wrap=true
        %c = scatter_add %row, %x, %across, axis=0, wrap=true
        %d = scatter_max %x, %row, %down, %across, axis=0, wrap=true""",
    "regions": """%total = reduce_sum %x, axes=[0, 1]
        %is_low = lt %total, 0
        %either = if %is_low, %x, graph(%a: f32[m, n]) { return exp %a }, graph(%a: f32[m, n])
        { return %a }
        %turns = size size=m
        %grown = loop %turns, %x, %row, graph(%t: i64, %a: f32[m, n], %r: f32[n]) {
            %on = lt %t, 1
            %next = add %a, %r
            return %on, %next }""",
}


@pytest.fixture(params=["onnx", "mlir"])
def exported(request, tmp_path):
    def runner(program):
        program.save(path := tmp_path / f"m.{request.param}")
        return (
            onnx_runner(path)
            if request.param == "onnx"
            else mlir_runner(verified(path.read_text()))
        )

    return runner


@pytest.mark.parametrize("body", BODIES.values(), ids=BODIES)
def test_ops(sir, exported, body):
    names = re.findall(r"(%\w+)(?=(?:, %\w+)* = )", re.sub(r"\{[^}]*\}", "", body))
    program = sir(
        f"""graph(%x: f32[m, n], %row: f32[n], %i: i64[m, n]) {{ {body}
        return {", ".join(names)} }}"""
    )
    run = exported(program)
    for m, n in [(1, 1), (3, 8), (5, 2)]:
        inputs = noise(m, n), noise(n), (9 * noise(n, m)).T.astype(np.int64, order="C")
        for name, got, want in zip(names, run(*inputs), program(*inputs), strict=True):
            got = got.view(want.dtype) if got.itemsize == 1 else got
            np.testing.assert_allclose(got, want, rtol=3e-5, atol=2e-6, strict=True, err_msg=name)


def layers():
    return {
        "grouped": nn.Sequential(
            nn.Conv2d(4, 6, 3, 2, 1, groups=2), nn.ReLU6(), nn.AvgPool2d(2, 1, 1)
        ),
        "transposed": nn.ConvTranspose2d(4, 3, 3, 2, 1),
        "pooled": nn.Sequential(
            nn.MaxPool2d(3, 2, 1, ceil_mode=True), nn.Upsample(scale_factor=2, mode="bilinear")
        ),
    }


@pytest.mark.parametrize("name", ["grouped", "transposed", "pooled"])
def test_layers(exported, name):
    model = layers()[name]
    run = exported(supple.export(model, torch.randn(2, 4, 9, 8)))
    for x in (noise(1, 4, 6, 7), noise(3, 4, 12, 5)):
        np.testing.assert_allclose(run(x)[0], model(torch.tensor(x)).detach(), atol=1e-5)
