"""What is particular to `torch.compile(backend="supple")`. Most other tests run both ways."""

import pytest
import torch
from torch import nn
from torch_support import assert_like_eager, compile_by, counting

import supple


@pytest.fixture(autouse=True)
def _inference():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def test_a_float_is_a_constant_until_it_changes():
    norm = nn.LayerNorm(8)
    model = lambda x, factor: norm(x) * factor  # noqa: E731
    fast = compile_by("backend", model)
    x = torch.randn(5, 8)
    for eps, factor in ((1e-5, 2.0), (1e-5, 3.0), (0.5, 3.0)):
        norm.eps = eps
        assert_like_eager(fast, model, x, factor)
    with counting() as grown:
        for factor in (4.0, 5.5, -1.0):
            assert_like_eager(fast, model, x, factor)
    assert grown["captures"] == 0


def test_one_graph_serves_every_size_and_integer():
    def model(x, shift):
        return (x.reshape(x.shape[0] * 2, -1) + shift).sum(0), x.shape[0] + shift

    fast = compile_by("backend", model)
    assert_like_eager(fast, model, torch.randn(3, 8), 5)
    with counting() as grown:
        for rows, shift in ((4, 7), (9, 11), (2, 3)):
            assert_like_eager(fast, model, torch.randn(rows, 8), shift)
    assert grown["captures"] == 0


def test_inputs_that_overlap_a_changed_one():
    def model(a, b):
        a.add_(1)
        return a + b

    fast = compile_by("backend", model)
    assert_like_eager(fast, model, torch.randn(6), torch.randn(6))
    ours, theirs = torch.arange(8.0), torch.arange(8.0)
    torch.testing.assert_close(fast(ours[:6], ours[2:]), model(theirs[:6], theirs[2:]))
    torch.testing.assert_close(ours, theirs)


def test_a_second_derivative():
    x = torch.randn(5, requires_grad=True)
    with torch.enable_grad():
        fast = compile_by("backend", lambda x: (x * x.sin()).sum())
        (slope,) = torch.autograd.grad(fast(x), x, create_graph=True)
        (curvature,) = torch.autograd.grad(slope.sum(), x)
    torch.testing.assert_close(curvature, 2 * x.cos() - x * x.sin())


@pytest.mark.parametrize("is_module", [True, False])
def test_a_report_takes_the_compiled_model(is_module):
    layer = nn.Linear(7, 13)
    fast = compile_by("backend", layer if is_module else lambda x: layer(x).relu())
    x = torch.randn(5, 7)
    with pytest.raises(supple.Error, match="nothing is captured yet"):
        supple.report(fast)
    assert "slowest kernels" in supple.report(fast, x).text
    assert ", 13]" in supple.report(fast).text


def test_a_report_names_the_lines_of_the_model():
    def model(x):
        return x.exp().sum(1)

    fast = compile_by("backend", model)
    line = model.__code__.co_firstlineno + 1
    assert f"test_torch_backend.py:{line}" in supple.report(fast, torch.randn(5, 7)).text


def test_one_graph_serves_images_for_which_pytorch_picks_different_kernels():
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.Conv2d(8, 16, 3, stride=2), nn.Conv2d(16, 4, 3))
    fast = compile_by("backend", model)
    assert_like_eager(fast, model, torch.randn(1, 3, 20, 24))
    with counting() as grown:
        for side in (60, 80, 120):
            assert_like_eager(fast, model, torch.randn(1, 3, side, side + 2))
    assert grown["captures"] == 0


def test_a_model_that_asks_what_a_convolution_asked_is_still_guarded():
    conv = nn.Conv2d(3, 4, 3)

    def model(x):
        y = conv(x)
        return y + 1 if x.numel() > 20480 else y

    fast = compile_by("backend", model)
    for side in (20, 120):
        assert_like_eager(fast, model, torch.randn(1, 3, side, side + 2))
