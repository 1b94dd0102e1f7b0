"""A seeded slice of PyTorch's OpInfo database, and inferred types against its meta tensors."""

import functools
import itertools
import random

import opinfo
import pytest
import torch

import supple

# A random sixth of the ops, by the worst that each may do.
NATIVE = """
    masked.cumsum masked.norm masked.normalize masked.softmin
    T _chunk_cat alias_copy arange bmm.triton_optimized bucketize ceil clamp_min column_stack
    conj_physical cosh cumulative_trapezoid diagonal_scatter dsplit empty_strided expand_as
    expand_copy fft.fftshift gradient gt heaviside index_put index_reduce.amax isnan isreal
    linalg.cross linalg.multi_dot linalg.vander linalg.vecdot log1p logaddexp2 logical_and
    logical_not mH masked_scatter masked_select max.reduction_with_dim maximum mean
    meshgrid.list_of_tensors nanquantile narrow_copy native_batch_norm nn.functional.channel_shuffle
    nn.functional.conv_transpose3d nn.functional.elu nn.functional.interpolate.bilinear
    nn.functional.logsigmoid nn.functional.max_unpool3d nn.functional.mish
    nn.functional.multi_margin_loss nn.functional.nll_loss nn.functional.smooth_l1_loss
    nn.functional.softplus nn.functional.softshrink nonzero norm.inf normal.in_place
    normal.number_mean positive reciprocal remainder repeat_interleave rot90 scatter
    scatter_reduce.amin select short sigmoid signal.windows.general_hamming sinh split.list_args
    split_with_sizes squeeze.multiple stack sum topk transpose_copy unsqueeze_copy zeros_like
""".split()
FALLBACK = """
    _segment_reduce.lengths angle chalf complex exponential fft.hfftn hash_tensor histc linalg.eig
    linalg.eigvalsh linalg.householder_product linalg.inv linalg.lu linalg.norm linalg.svd lu_solve
    nn.functional.fractional_max_pool3d nn.functional.interpolate.inter-area nonzero_static
    polygamma.polygamma_n_1 put searchsorted special.airy_ai special.bessel_y1
    special.chebyshev_polynomial_w special.hermite_polynomial_he special.modified_bessel_k0
    special.scaled_modified_bessel_k1 special.shifted_chebyshev_polynomial_t svd
""".split()
# Their Python reads a tensor's values, or collects the types of its tensors.
EAGER = ["corrcoef", "svd_lowrank"]
WORST = {"native": NATIVE, "fallback": FALLBACK, "eager": EAGER}


@pytest.mark.parametrize(("name", "worst"), [(n, worst) for worst in WORST for n in WORST[worst]])
def test_op(name, worst):
    verdict, reason = opinfo.run(name, "float32", 2)
    assert verdict in opinfo.VERDICTS[: opinfo.VERDICTS.index(worst) + 1], reason
    verdict, reason = opinfo.run(name, random.Random(name).choice(sorted(opinfo.DTYPES)), 1)
    assert verdict not in opinfo.FAULTS, reason


def raise_a_type_error(function, *args):
    raise TypeError


def run_eagerly(function, *args):
    supple._core.count_eager_call()
    return function(*args)


@pytest.mark.parametrize(
    ("stand_in", "verdict"),
    [
        (raise_a_type_error, "crashed"),
        (run_eagerly, "eager"),
        (lambda function, x: function(x) + 1, "wrong"),
    ],
)
def test_the_judge_sees_each_kind_of_failure(monkeypatch, stand_in, verdict):
    def compile_badly(function):
        fast = functools.partial(stand_in, function)
        fast.explain = str
        return fast

    monkeypatch.setattr(supple, "compile", compile_badly)
    assert opinfo.run("neg", "float32", 1)[0] == verdict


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
