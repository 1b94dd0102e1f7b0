"""Types and values against eager PyTorch, and the inlined math against f64."""

import itertools

import numpy as np
import pytest
import torch

import supple

DTYPES = {
    "bool": torch.bool,
    "u8": torch.uint8,
    "i8": torch.int8,
    "i16": torch.int16,
    "i32": torch.int32,
    "i64": torch.int64,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "f32": torch.float32,
    "f64": torch.float64,
}

ULP_BOUNDS = {
    "exp": 1.1,
    "erf": 7,
    "tanh": 7,
    "log": 1,
    "log2": 2,
    "log1p": 1.5,
    "sin": 1.6,
    "cos": 1.6,
}


def graph(inputs, statements):
    body = "\n".join(f"%r{i} = {statement}" for i, statement in enumerate(statements))
    results = ", ".join(f"%r{i}" for i in range(len(statements)))
    return f"graph({inputs}) {{\n{body}\nreturn {results} }}"


def assert_same(actual, expected, names, **tolerance):
    for name, got, wanted in zip(names, actual, expected, strict=True):
        torch.testing.assert_close(
            got, wanted, equal_nan=True, msg=lambda why, name=name: f"{name}: {why}", **tolerance
        )


@pytest.mark.parametrize("left", DTYPES)
def test_promotion_with_tensors_rank_0_tensors_and_scalars(sir, left):
    values = torch.tensor([0, 1, 2, 5, 100])
    x = values.to(DTYPES[left])
    others = {name: values.flip(0).to(dtype) for name, dtype in DTYPES.items()}
    others |= {f"{name}_0": values[3].to(dtype) for name, dtype in DTYPES.items()}
    inputs = ", ".join(
        f"%{name}: {name.removesuffix('_0')}[{'n' * y.ndim}]" for name, y in others.items()
    )
    operands = {f"%{name}": y for name, y in others.items()} | {"true": True, "3": 3, "0.5": 0.5}
    ops = {"add": torch.add, "div": torch.div, "lt": torch.lt}
    cases = {
        f"{op} %x, {text}": ops[op](x, y)
        for op, (text, y) in itertools.product(ops, operands.items())
    }
    program = sir(graph(f"%x: {left}[n], {inputs}", cases))
    assert_same(program(x, *others.values()), cases.values(), cases, rtol=0, atol=0)


@pytest.mark.parametrize("source", DTYPES)
def test_casts_round_and_wrap_as_eager_does(sir, isa, source):
    if DTYPES[source].is_floating_point:
        values = torch.tensor(
            [0.0, -0.0, 0.5, 1.5, 2.7, 100.3, 1e-9, 1.00390625, 1.01171875], dtype=torch.float64
        )
    else:
        values = torch.tensor([0, 1, -1, 127, 255, 257, 2049, 70000, 2**24 + 1, -(2**40) - 3])
    x = values.repeat(3).to(DTYPES[source])
    cases = {f"cast %x, dtype={name}": x.to(dtype) for name, dtype in DTYPES.items()}
    assert_same(sir(graph(f"%x: {source}[n]", cases))(x), cases.values(), cases, rtol=0, atol=0)


@pytest.mark.parametrize("name", ["f16", "bf16", "f32", "f64"])
def test_float_ops_on_special_values(sir, isa, name):
    special = [0.0, -0.0, 0.5, -1.5, 2.5, 3.0, -7.0, 90.0, -110.0, 1e-30, np.inf, -np.inf, np.nan]
    x, y = torch.tensor(list(itertools.product(special, special))).to(DTYPES[name]).unbind(1)
    unary = "neg abs floor ceil round trunc sqrt exp log erf tanh sin cos relu sigmoid".split()
    cases = {f"{op} %x": getattr(torch, op)(x) for op in unary}
    cases |= {
        f"{op} %x, %y": getattr(torch, op)(x, y)
        for op in "add sub mul div fmod pow min max eq ne lt le".split()
    }
    assert_same(sir(graph(f"%x: {name}[n], %y: {name}[n]", cases))(x, y), cases.values(), cases)


@pytest.mark.parametrize("name", ["u8", "i8", "i16", "i32", "i64"])
def test_integer_ops_wrap(sir, isa, name):
    limits = torch.iinfo(DTYPES[name])
    pairs = itertools.product(
        [0, 1, -1, 7, -9, limits.min + 1, limits.max], [1, -1, 2, -4, 5, limits.max]
    )
    x, y = torch.tensor(list(pairs)).to(DTYPES[name]).unbind(1)
    cases = {
        f"{op} %x, %y": getattr(torch, op)(x, y) for op in "add sub mul fmod pow min max lt".split()
    }
    cases |= {"div_trunc %x, %y": torch.div(x, y, rounding_mode="trunc"), "bit_xor %x, %y": x ^ y}
    cases |= {
        "neg %x": -x,
        "abs %x": x.abs(),
        "reduce_sum %x, axes=[0]": x.sum(),
        "cumsum %x, axis=0": x.cumsum(0),
    }
    assert_same(sir(graph(f"%x: {name}[n], %y: {name}[n]", cases))(x, y), cases.values(), cases)


@pytest.mark.parametrize(("op", "bound"), ULP_BOUNDS.items())
def test_inlined_math_stays_within_its_documented_error(sir, isa, op, bound):
    every_251st_float = np.arange(0, 2**32, 251, dtype=np.int64).astype(np.uint32).view(np.float32)
    x = every_251st_float[np.abs(every_251st_float) < (88.7 if op == "exp" else np.inf)]
    x = np.append(x, np.float32([0, -0.0, 1, -1, 8, np.inf, -np.inf, np.nan]))
    exact = getattr(torch, op)(torch.from_numpy(x).double()).numpy()
    got = sir(graph("%x: f32[n]", [f"{op} %x"]))(x)
    special = ~np.isfinite(exact) | (exact == 0)
    np.testing.assert_array_equal(got[special], exact[special])
    exact = exact[~special]
    error = np.abs(got[~special] - exact)
    assert (error / np.spacing(np.abs(exact).astype(np.float32))).max() <= bound


def test_normal_cdf_is_near_and_reaches_its_ends(sir, isa):
    x = np.arange(0, 2**32, 251, dtype=np.int64).astype(np.uint32).view(np.float32)
    x = np.append(x, np.float32([np.inf, -np.inf]))
    got = sir(graph("%x: f32[n]", ["normal_cdf %x"]))(x)
    exact = torch.special.ndtr(torch.from_numpy(x).double()).numpy()
    np.testing.assert_allclose(got, exact, rtol=0, atol=2.5e-7)
    far = np.abs(x) > 6
    np.testing.assert_array_equal(got[far], x[far] > 0)


def test_exp_plus_one_has_the_bits_of_its_two_ops(sir, isa):
    x = np.arange(0, 2**32, 251, dtype=np.int64).astype(np.uint32).view(np.float32)
    x = np.concatenate([x, np.linspace(88, 89.5, 9999, dtype=np.float32), [np.inf, -np.inf]])
    x = x.astype(np.float32)
    together = sir("graph(%x: f32[n]) { %e = exp %x \n return add %e, 1.0 }")(x)
    power, apart = sir(graph("%x: f32[n]", ["exp %x", "add %r0, 1.0"]))(x)
    np.testing.assert_array_equal(together, power + 1)
    np.testing.assert_array_equal(apart, power + 1)


def test_one_or_two_rows_of_a_product_have_the_bits_that_more_rows_give(isa):
    torch.manual_seed(0)
    for depth, columns in ((5, 32), (400, 83), (900, 200)):
        layer, x = torch.nn.Linear(depth, columns), torch.randn(7, depth)
        program = supple.export(layer, (x,))
        whole = program(x)
        torch.testing.assert_close(whole, layer(x).detach())
        for rows in (1, 2):
            assert torch.equal(program(x[:rows]), whole[:rows])


def test_layer_norm_keeps_a_small_spread_on_a_large_mean(sir):
    x = torch.randn(3, 257, generator=torch.Generator().manual_seed(0)) + 1e4
    program = sir(graph("%x: f32[m, n]", ["layer_norm %x, axis=1, epsilon=1e-5"]))
    expected = torch.nn.functional.layer_norm(x.double(), (257,)).float()
    torch.testing.assert_close(program(x), expected, rtol=0, atol=5e-3)


def test_a_query_that_sees_no_key(sir, isa):
    q, k = torch.randn(2, 1, 2, 20, 8, generator=torch.Generator().manual_seed(0))
    keep = torch.ones(20, 20, dtype=torch.bool).tril(-1)
    attend = "attention %q, %k, %k, none, %keep, scale=0.5, fill=-inf"
    cases = {
        attend: (q @ k.mT * 0.5).masked_fill(~keep, -np.inf).softmax(-1) @ k,
        attend + ", zero_masked=true": torch.nn.functional.scaled_dot_product_attention(
            q, k, k, keep, scale=0.5
        ),
    }
    program = sir(graph("%q: f32[1, 2, n, 8], %k: f32[1, 2, n, 8], %keep: bool[n, n]", cases))
    assert_same(program(q, k, keep), cases.values(), cases)
