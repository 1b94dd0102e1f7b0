"""The backward kernels of convolution and attention, and frozen weights, against eager PyTorch."""

import random
import re

import pytest
import torch
import torch.nn.functional as F
from test_convolution import random_layer
from torch import nn
from torch_support import compile_by, counting

import supple


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def gradients(model, inputs, leaves):
    y = model(*inputs)
    weights = torch.arange(y.numel()).sin().view(y.shape) + 0.2
    return [y, *torch.autograd.grad(y, leaves, weights)]


def assert_same_gradients(fast, model, inputs, leaves):
    with counting() as grown:
        found = gradients(fast, inputs, leaves)
    assert grown["eager_calls"] == 0
    assert not grown["fallback_ops"]
    for got, want in zip(found, gradients(model, inputs, leaves), strict=True):
        torch.testing.assert_close(got, want, rtol=0, atol=5e-5 * want.abs().max().item())


@pytest.mark.parametrize("seed", range(16))
def test_random_convolutions(seed, isa):
    draw = random.Random(seed)
    layer = random_layer(draw)
    rank = len(layer.stride)
    fast = supple.compile(layer)
    for batch in (2, 3):
        sizes = [draw.randint(9, 60 // rank) for _ in range(rank)]
        x = torch.randn(batch, layer.in_channels, *sizes, requires_grad=True)
        assert_same_gradients(fast, layer, [x], [x, *layer.parameters()])


@pytest.mark.parametrize("window", [3, 21])
def test_wide_layers_that_pass_images_to_their_backward(window, way, isa):
    model = nn.Sequential(
        nn.Conv2d(3, 64, window, padding=window // 2),
        nn.Tanh(),
        nn.Conv2d(64, 320, 3, padding=1),
        nn.Tanh(),
        nn.Conv2d(320, 64, 3, stride=2),
    )
    x = torch.randn(2, 3, 13, 18, requires_grad=True)
    assert_same_gradients(compile_by(way, model), model, [x], [x, *model.parameters()])


@pytest.mark.parametrize("mask", ["none", "causal", "keep", "bias"])
@pytest.mark.parametrize("key_heads", [4, 2])
def test_attention(mask, key_heads, isa):
    def attend(q, k, v, given):
        settings = {"is_causal": mask == "causal", "enable_gqa": True}
        return F.scaled_dot_product_attention(q, k, v, given, **settings)

    fast = supple.compile(attend)
    for queries, keys in ((5, 9), (130, 410)):
        q = torch.randn(2, queries, 4, 20).transpose(1, 2).requires_grad_()
        k, v = (torch.randn(2, key_heads, keys, 20, requires_grad=True) for _ in range(2))
        keep = torch.rand(2, 1, queries, keys) > 0.4
        keep[0, 0, 1] = False
        given = {"keep": keep, "bias": torch.randn(queries, keys)}.get(mask)
        assert_same_gradients(fast, attend, [q, k, v, given], [q, k, v])


def test_attention_keeps_no_scores():
    fast = supple.compile(lambda q: F.scaled_dot_product_attention(q, q, q, is_causal=True))
    q = torch.randn(2, 3, 40, 8, requires_grad=True)
    fast(q).sum().backward()
    text = fast.explain()
    assert "attention_gradients" in text
    assert not re.search(r"q_2, q_2\]", text)


def test_frozen_weights_are_packed_and_still_watched(way):
    model = nn.Sequential(nn.Linear(24, 40), nn.Tanh(), nn.Linear(40, 56), nn.Linear(56, 8))
    model[2].requires_grad_(False)
    fast = compile_by(way, model)
    x = torch.randn(6, 24)
    trained = [p for p in model.parameters() if p.requires_grad]
    assert_same_gradients(fast, model, [x], trained)
    held = [int(count) for count in re.findall(r"weights  (\d+) bytes", supple.report(fast).text)]
    assert 40 * 56 * 4 <= max(held) < 2 * 40 * 56 * 4
    for _ in range(4):
        model[2].weight.data.mul_(1.5)
        model[0].weight.data.add_(0.1)
        assert_same_gradients(fast, model, [x], trained)
    model[2].requires_grad_(True)
    assert_same_gradients(fast, model, [x], list(model.parameters()))
