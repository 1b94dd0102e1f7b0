"""A seeded slice of PyTorch's OpInfo database, and inferred types against its meta tensors."""

import itertools
import random

import opinfo
import pytest
import torch

import supple

SLICE = random.Random(0).sample(sorted(opinfo.OPS), 120)


def documented_verdicts():
    verdicts = {}
    for section in opinfo.PAGE.read_text().split("\n## ")[1:]:
        title, *names = section.replace(",", " ").split()
        verdicts |= {name.strip("`"): title.lower() for name in names}
    return verdicts


def test_the_coverage_page_is_mostly_native_and_never_wrong():
    verdicts = list(documented_verdicts().values())
    assert verdicts.count("native") >= 0.6 * len(verdicts) > 0
    assert "wrong" not in verdicts


@pytest.mark.parametrize("name", SLICE)
def test_op(name):
    verdict, reason = opinfo.run(name, "float32", 2)
    assert verdict != "wrong", reason
    if verdict and documented_verdicts().get(name) == "native":
        assert verdict == "native", reason
    verdict, reason = opinfo.run(name, random.Random(name).choice(sorted(opinfo.DTYPES)), 1)
    assert verdict != "wrong", reason


SIR_DTYPES = dict(
    zip(
        "uint8 int8 int16 int32 int64 float16 float32 float64 bool bfloat16".split(),
        "u8 i8 i16 i32 i64 f16 f32 f64 bool bf16".split(),
        strict=True,
    )
)
# The graph's own ops, so that no type recorded by PyTorch can guide the inference.
TYPED_OPS = {
    "add %x, %y": lambda x, y: x + y,
    "div %x, %y": lambda x, y: x / y,
    "atan2 %x, %y": torch.atan2,
    "max %x, %y": torch.maximum,
    "lt %x, %y": lambda x, y: x < y,
    "mul %x, 2": lambda x, y: x * 2,
    "mul %x, 0.5": lambda x, y: x * 0.5,
    "lgamma %x": lambda x, y: x.lgamma(),
    "reduce_sum %x, axes=[0], keep_dims=true": lambda x, y: x.sum(0, keepdim=True),
    "cumprod %x, axis=1": lambda x, y: x.cumprod(1),
    "argsort %x, axis=1, size=1": lambda x, y: x.argsort(1)[:, :1],
}


@pytest.mark.parametrize("shape", [(), (5,), (3, 1, 5)])
def test_inferred_types_are_those_of_meta_tensors(tmp_path, command, shape):
    pairs = list(itertools.product(SIR_DTYPES, repeat=2))
    inputs = [f"%x{SIR_DTYPES[d]}: {SIR_DTYPES[d]}[4, 1]" for d in SIR_DTYPES]
    inputs += [f"%y{SIR_DTYPES[d]}: {SIR_DTYPES[d]}{list(shape)}" for d in SIR_DTYPES]
    lines, wanted = [], []
    for (text, function), (a, b) in itertools.product(TYPED_OPS.items(), pairs):
        x = torch.empty(4, 1, dtype=opinfo.DTYPES[a], device="meta")
        meta = function(x, torch.empty(shape, dtype=opinfo.DTYPES[b], device="meta"))
        wanted.append(f"{SIR_DTYPES[str(meta.dtype).removeprefix('torch.')]}{list(meta.shape)}")
        operands = text.replace("%x", f"%x{SIR_DTYPES[a]}").replace("%y", f"%y{SIR_DTYPES[b]}")
        lines.append(f"%r{len(lines)} = {operands}")
    results = ", ".join(f"%r{i}" for i in range(len(lines)))
    path = tmp_path / "types.sir"
    path.write_text(
        f"graph({', '.join(inputs)}) {{\n" + "\n".join(lines) + f"\nreturn {results} }}"
    )
    printed = command("opt", path, "--passes", "remove-dead-code").stdout
    assert [line.split("// ")[1] for line in printed.splitlines() if "// " in line] == wanted


def test_a_program_knows_the_shapes_that_meta_tensors_have():
    def f(x, weight):
        y = torch.nn.functional.conv2d(x, weight, stride=2, padding=1)
        pooled = torch.nn.functional.max_pool2d(y, 3, 2, ceil_mode=True)
        return y, pooled, y.flatten(2)[:, :, 1::3], torch.cat([x, x], -1).unfold(3, 2, 3)

    program = supple.export(f, (torch.randn(2, 3, 20, 24), torch.randn(4, 3, 3, 3)))
    for shape in [(2, 3, 21, 30), (5, 3, 16, 17)]:
        metas = [torch.empty(size, device="meta") for size in (shape, (6, 3, 3, 3))]
        sizes = {"min": min, "max": max, "select": lambda c, a, b: a if c > 0 else b}
        for info, meta in zip(program.inputs, metas, strict=True):
            sizes |= dict(zip(map(str, info.shape), meta.shape, strict=True))
        inferred = [[eval(str(size), sizes) for size in out.shape] for out in program.outputs]
        assert inferred == [list(meta.shape) for meta in f(*metas)]
