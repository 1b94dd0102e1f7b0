"""Tiled attention under each kind of mask, against eager PyTorch."""

import pytest
import torch
import torch.nn.functional as F

import supple

pytestmark = pytest.mark.usefixtures("isa")


def attend(q, k, v, mask):
    return F.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True)


def operands(queries, keys, heads=4, width=32):
    torch.manual_seed(queries + keys)
    return torch.randn(2, 4, queries, 20), *(torch.randn(2, heads, keys, n) for n in (20, width))


MASKS = {
    "causal": lambda query, key: key <= query,
    "window": lambda query, key: (key <= query) & (key > query - 50),
    "padded at the end": lambda query, key: key[None] <= len(key) // 3,
    "padded at the start": lambda query, key: key[None] >= len(key) * 2 // 3,
    "some rows see nothing": lambda query, key: (query % 30 > 0) & (key % 400 < 7),
}


@pytest.mark.parametrize(
    ("sees", "heads"), [*zip(MASKS.values(), [2, 4, 1, 4, 2], strict=True)], ids=MASKS
)
def test_masks_across_tiles(sees, heads):
    fast = supple.compile(attend)
    for queries, keys in [
        (50, 50),
        (1, 1),
        (1, 900),
        (3, 385),
        (8, 257),
        (100, 384),
        (810, 810),
        (5, 0),
    ]:
        keep = sees(torch.arange(keys - queries, keys)[:, None], torch.arange(keys))
        for mask in (keep, torch.randn(keep.shape).masked_fill(~keep, -torch.inf)):
            q, k, v = operands(queries, keys, heads)
            want = attend(q, k, v, mask)
            torch.testing.assert_close(fast(q, k, v, mask), want, rtol=0, atol=1e-5)


def test_a_finite_mask_over_a_whole_row_still_weighs_every_key():
    mask = torch.full((60, 800), torch.finfo(torch.float32).min)
    mask[:30, :9] = 0
    q, k, v = operands(60, 800, width=7)
    torch.testing.assert_close(supple.compile(attend)(q, k, v, mask), attend(q, k, v, mask))


@pytest.mark.parametrize("poisoned", ["k", "v"])
def test_a_nan_behind_a_mask_is_not_skipped(poisoned):
    def by_hand(q, k, v, bias):
        return (q @ k.mT * 0.2 + bias).softmax(-1) @ v

    q, k, v = operands(40, 800)
    (k if poisoned == "k" else v)[1, 2, 790, 3] = torch.nan
    bias = torch.zeros(40, 800).masked_fill(torch.arange(800) > 20, -torch.inf)
    fast = supple.compile(by_hand)
    torch.testing.assert_close(fast(q, k, v, bias), by_hand(q, k, v, bias), equal_nan=True)
    assert "attention" in fast.explain()


@pytest.mark.parametrize("cap", [None, 3.0])
def test_written_out_products_of_heads_become_one_kernel(cap, tmp_path):
    def written_out(q, k, v):
        scores = q @ k.mT * 0.2
        scores = torch.tanh(scores / cap) * cap if cap else scores
        return scores.softmax(-1) @ v

    q, k, v = operands(40, 90)
    program = supple.export(written_out, (q, k, v))
    torch.testing.assert_close(program(q, k, v), written_out(q, k, v))
    program.save(tmp_path / "m.sir")
    assert "softmax" not in (tmp_path / "m.sir").read_text()
