"""The highest of a wide layer's scores, found from its weights in 8 bits, against f64."""

import math

import pytest
import torch
from torch import nn

import supple

DEPTH, COLUMNS = 64, 1 << 16


class Head(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(DEPTH, COLUMNS, bias=False)
        self.bias = nn.Parameter(torch.randn(COLUMNS) / 100)

    def forward(self, x, forbidden):
        assert x.shape[0] <= 8
        return (self.layer(x) + self.bias).masked_fill(forbidden, -math.inf).argmax(-1)


@pytest.fixture(scope="module")
def head():
    torch.manual_seed(0)
    model = Head().requires_grad_(False)
    # Each column has neighbours that 8 bits cannot tell from it.
    weight = model.layer.weight
    weight[:] = weight[::16].repeat_interleave(16, 0) + torch.randn_like(weight) / 5000
    model.bias[:] = model.bias[::16].repeat_interleave(16)
    fast = supple.compile(model)
    fast(torch.randn(2, DEPTH), torch.zeros(COLUMNS, dtype=torch.bool))
    assert "matmul_blocks" in fast.explain()
    return model, fast


@pytest.mark.parametrize("rows", [0, 1, 8])
def test_it_picks_what_f64_does(head, rows):
    model, fast = head
    torch.manual_seed(rows)
    for _ in range(10):
        x, forbidden = torch.randn(rows, DEPTH), torch.rand(COLUMNS) < 0.3
        x[:, 3] *= 20
        scores = x.double() @ model.layer.weight.double().T + model.bias
        scores[:, forbidden] = -math.inf
        picked = scores.gather(1, fast(x, forbidden)[:, None])[:, 0]
        torch.testing.assert_close(picked, scores.amax(1), rtol=1e-6, atol=0)


@pytest.mark.parametrize("value", [0.0, 1e-30, 1e30, math.inf, math.nan])
@pytest.mark.parametrize("allowed", [slice(0), slice(5, None, 16)])
def test_extreme_rows_are_as_in_eager(head, value, allowed):
    model, fast = head
    x, forbidden = torch.zeros(2, DEPTH), torch.ones(COLUMNS, dtype=torch.bool)
    x[0, 7] = value
    forbidden[allowed] = False
    assert fast(x, forbidden).tolist() == model(x, forbidden).tolist()
