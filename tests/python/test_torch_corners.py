"""Ops at the edges of their domains, where PyTorch's tracing differs from its kernels."""

import pickle

import pytest
import torch
from torch import nn, randn
from torch.export import Dim
from torch.nn.functional import cross_entropy, hardtanh, interpolate
from torch_support import assert_like_eager, compile_by, counting

import supple


@pytest.fixture(autouse=True)
def no_gradients():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8, torch.int32])
def test_a_bound_beyond_the_dtype_limits_nothing(dtype):
    def f(x, low, high):
        clamped = x.clamp(low, 2), x.clamp_min(low), x.clamp(1, high), x.clamp_max(high)
        return *clamped, hardtanh(x, 1, high)

    info = torch.iinfo(dtype)
    x = torch.tensor([info.min, 0, 1, 3, 100, info.max], dtype=dtype)
    fast = supple.compile(f)
    for beyond in (1, 44, -1):
        assert_like_eager(fast, f, x, info.min - beyond, info.max + beyond)
    with pytest.raises(RuntimeError):
        fast(x, info.max + 1, info.max)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, at: x[at],
        lambda x, at: x.index_select(0, at) + 1,
        lambda x, at: x.index_put((at,), x[0]),
        lambda x, at: x[at[1].item()] * 2,
        lambda x, at: cross_entropy(x.t()[:2], at),
    ],
)
def test_a_bad_index_is_an_index_error_and_ours(function):
    x, good = randn(5, 3), torch.tensor([0, 4])
    for run in (supple.compile(function), supple.export(function, (x, good))):
        torch.testing.assert_close(run(x, good), function(x, good))
        for bad in (torch.tensor([0, 5]), torch.tensor([1, -6])):
            with pytest.raises(IndexError, match="out of range") as caught:
                run(x, bad)
            assert isinstance(pickle.loads(pickle.dumps(caught.value)), supple.Error)


def assign_if(x):
    y = x.expand(2, -1).clone()
    y[x.sum() > 0, 1] = 7
    return y


@pytest.mark.filterwarnings("ignore:Supple lacks")
@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x[x > 0].roll(2), x.nonzero().roll((-1, 1), (0, 1))),
        lambda x: (*x[x > 0].cummin(0), x.nonzero().cummax(1).indices),
        lambda x: x[x > 0].logsumexp(0),
        lambda x: (x.max()[x.sum() > 0], x[None, x.sum() > 0], x[..., x.sum() > 0]),
        assign_if,
    ],
)
def test_sizes_that_depend_on_data_may_be_zero(function):
    fast = supple.compile(function)
    with counting() as grown:
        for x in ([3.0, -1, 2, 0, 5], [-1.0, -2], [0.0], [4.0]):
            assert_like_eager(fast, function, torch.tensor(x))
    assert (grown["captures"], grown["eager_calls"]) == (1, 0)


def resize(mode):
    return lambda x: interpolate(x, scale_factor=(1.2, 2.1, 1.1)[: x.dim() - 2], mode=mode)


# Eager passes over the factor of an axis that keeps its size, but for `nearest` only at times.
@pytest.mark.parametrize(
    ("mode", "shapes"),
    [
        ("linear", [(4,), (5,), (3,)]),
        ("bilinear", [(9, 12), (4, 12), (5, 9)]),
        ("trilinear", [(4, 3, 9)]),
        ("nearest", [(9, 12), (4, 9), (4, 90)]),
    ],
)
def test_a_factor_that_leaves_an_axis_as_it_was(way, mode, shapes):
    fast = compile_by(way, resize(mode))
    for shape in shapes:
        assert_like_eager(fast, resize(mode), randn(2, 4, *shape), tolerance=1e-4)


def test_nearest_with_channels_last_and_in_an_archive(tmp_path):
    f = resize("nearest")
    wide = randn(2, 4, 4, 90).contiguous(memory_format=torch.channels_last)
    assert_like_eager(supple.compile(f), f, wide)
    module = type("Module", (nn.Module,), {"forward": lambda self, x: f(x)})()
    shapes = [{2: Dim.AUTO, 3: Dim.AUTO}]
    exported = torch.export.export(module, (randn(2, 4, 9, 12),), dynamic_shapes=shapes)
    torch.export.save(exported, tmp_path / "model.pt2")
    program = supple.load(tmp_path / "model.pt2")
    for shape in [(9, 12), (4, 9), (4, 90)]:
        x = randn(2, 4, *shape)
        torch.testing.assert_close(program(x), f(x))
