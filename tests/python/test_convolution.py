"""Convolutions and the layers around them, against eager PyTorch, for each instruction set."""

import random

import onnx
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import supple


@pytest.fixture(autouse=True)
def _each_isa(isa):
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def assert_near(got, want):
    limit = 2e-5 * want[want.isfinite()].abs().max().item() if want.numel() else 0
    torch.testing.assert_close(got, want, rtol=0, atol=limit, equal_nan=True)


def random_layer(draw):
    rank = draw.choice([1, 2, 2, 3])
    groups = draw.choice([1, 1, 1, 2, 3, 19])
    channels, filters = (groups * draw.choice([1, 1, 3, 8, 17, 70 // groups]) for _ in range(2))

    def each(*choices):
        return [draw.choice(choices) for _ in range(rank)]

    options = {
        "kernel_size": each(1, 2, 3, 3, 5),
        "stride": each(1, 1, 2, 3),
        "padding": each(0, 1, 2),
        "dilation": each(1, 1, 1, 2),
        "groups": groups,
        "bias": draw.random() < 0.7,
    }
    if draw.random() < 0.3:
        options["output_padding"] = [draw.randrange(stride) for stride in options["stride"]]
        return getattr(nn, f"ConvTranspose{rank}d")(channels, filters, **options)
    return getattr(nn, f"Conv{rank}d")(channels, filters, **options)


@pytest.mark.parametrize("seed", range(40))
def test_random_layers(seed):
    draw = random.Random(seed)
    layer = random_layer(draw)
    model = nn.Sequential(layer, draw.choice([nn.Identity(), nn.ReLU6(), nn.SiLU()]))
    rank = len(layer.stride)
    inputs = [
        torch.randn(batch, layer.in_channels, *(draw.randint(9, 80 // rank) for _ in range(rank)))
        for batch in (2, 1, 3)
    ]
    inputs[2] = inputs[2].movedim(1, -1).contiguous().movedim(-1, 1)
    program = supple.export(model, inputs[:1])
    for x in inputs:
        assert_near(program(x), model(x))


class Residual(nn.Sequential):
    def forward(self, x):
        return super().forward(x) + x


def with_norm(*args, **options):
    conv = nn.Conv2d(*args, bias=False, **options)
    norm = nn.BatchNorm2d(conv.out_channels).eval()
    for vector in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
        vector.uniform_(0.5, 1.5)
    return nn.Sequential(conv, norm)


@pytest.mark.parametrize(("channels", "filters"), [(16, 16), (40, 70), (400, 170)])
def test_winograd_keeps_infinities_and_nans_in_their_windows(channels, filters):
    model = Residual(
        with_norm(channels, filters, 3, padding=1), nn.ReLU(), with_norm(filters, channels, 3, 1, 1)
    )
    program = supple.export(model, (torch.randn(2, channels, 9, 9),))
    for shape in [(2, 13, 18), (1, 1, 1), (1, 30, 7)]:
        x = torch.randn(shape[0], channels, *shape[1:])
        assert_near(program(x), model(x))
    x = torch.randn(1, channels, 20, 20)
    x[0, 3, 9, 9] = torch.nan
    assert_near(program(x), model(x))


@pytest.mark.parametrize(("size", "stride", "activation"), [(3, 1, nn.ReLU6), (5, 2, nn.SiLU)])
def test_an_inverted_bottleneck_is_one_kernel(size, stride, activation):
    block = [
        with_norm(12, 72, 1),
        activation(),
        with_norm(72, 72, size, stride, size // 2, groups=72),
        activation(),
        with_norm(72, 12, 1),
    ]
    model = nn.Sequential(
        nn.Conv2d(3, 12, 3), Residual(*block) if stride == 1 else nn.Sequential(*block)
    )
    example = (torch.randn(2, 3, 9, 9),)
    program, alone = supple.export(model, example), supple.export(model, example, threads=1)
    for shape in [(1, 5, 4), (3, 41, 50), (1, 300, 19), (1, 90, 101)]:
        x = torch.randn(shape[0], 3, *shape[1:])
        before = supple.stats()["kernels_launched"]
        got = program(x)
        launched = supple.stats()["kernels_launched"] - before
        assert_near(got, model(x))
        assert torch.equal(got, alone(x))
    assert launched == 3  # The stem, the block, and the result's way back to channels first.


class Branches(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.gate = nn.Conv2d(3, 24, 3), nn.Conv2d(24, 24, 1)
        self.norm, self.last = nn.GroupNorm(3, 24), nn.Conv2d(48, 5, 3)

    def forward(self, x):
        x = self.norm(self.first(x))
        x = x * self.gate(x.mean((2, 3), keepdim=True)).sigmoid()
        pooled = F.max_pool2d(x, 3, 2, 1) + F.avg_pool2d(x, 3, 2, 1)
        grown = F.interpolate(pooled, size=x.shape[2:], mode="bilinear")
        return self.last(torch.cat([x, grown], 1)).softmax(1)


def test_the_layers_between_convolutions(tmp_path):
    model = Branches()
    program = supple.export(model, (torch.randn(2, 3, 16, 18),))
    program.save(tmp_path / "saved.sir")
    saved = supple.load(tmp_path / "saved.sir")
    for shape in [(2, 3, 16, 18), (1, 3, 9, 33)]:
        x = torch.randn(shape)
        assert_near(program(x), model(x))
        assert_near(saved(x), model(x))


@pytest.mark.parametrize(
    ("channels", "filters", "groups"),
    [(32, 32, 16), (48, 48, 12), (64, 64, 8), (6, 32, 2), (96, 96, 4), (20, 20, 5)],
)
def test_narrow_groups(channels, filters, groups):
    layer = nn.Conv2d(channels, filters, (3, 2), (1, 2), (2, 1), (2, 1), groups)
    model = nn.Sequential(layer, nn.ReLU6())
    inputs = [torch.randn(2, channels, 11, 14), torch.randn(1, channels, 3, 5)]
    inputs[0][0, 1, 4, 4] = torch.nan
    program = supple.export(model, inputs[:1])
    for x in inputs:
        assert_near(program(x), model(x))


@pytest.mark.parametrize(("groups", "width", "stride"), [(3, 16, 1), (2, 41, 1), (2, 40, 2)])
def test_wide_groups_run_apart_and_export_as_one_layer(groups, width, stride, tmp_path):
    channels = groups * width
    model = nn.Sequential(
        with_norm(channels, channels, 3, stride, 1, groups=groups),
        nn.ReLU(),
        nn.Conv2d(channels, 2 * channels, 3, padding=1, groups=groups, bias=False),
    )
    program = supple.export(model, (torch.randn(2, channels, 9, 11),))
    program.save(tmp_path / "groups.supple")
    loaded = supple.load(tmp_path / "groups.supple")
    for shape in [(2, 13, 18), (1, 3, 4), (1, 30, 7)]:
        x = torch.randn(shape[0], channels, *shape[1:])
        assert_near(program(x), model(x))
        assert_near(loaded(x), model(x))
    loaded.save(tmp_path / "groups.onnx")
    nodes = onnx.load(tmp_path / "groups.onnx").graph.node
    assert [node.op_type for node in nodes].count("Conv") == 2
    assert_near(supple.load(tmp_path / "groups.onnx")(x), model(x))
