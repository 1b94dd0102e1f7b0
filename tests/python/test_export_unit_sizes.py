"""A program takes a size of 1 that the model branches on, if both ways compute the same."""

import pytest
import torch
import transformers
from torch import randn
from torch.nn.functional import scaled_dot_product_attention

import supple

SMALL = {"num_hidden_layers": 1, "num_attention_heads": 2, "hidden_size": 16, "vocab_size": 50}
MODELS = {
    "bert": lambda: transformers.BertConfig(**SMALL, intermediate_size=16),
    "gpt2": lambda: transformers.GPT2Config(**SMALL, use_cache=False),
}


@pytest.mark.parametrize(("name", "has_mask"), [("bert", True), ("gpt2", True), ("gpt2", False)])
@torch.no_grad()
def test_transformers_take_one_token(name, has_mask):
    torch.manual_seed(0)
    model = transformers.AutoModel.from_config(MODELS[name]()).eval()

    def batch(*shape):
        mask = {"attention_mask": torch.ones(shape, dtype=torch.int64)} if has_mask else {}
        return {"input_ids": torch.randint(50, shape)} | mask

    program = supple.export(model, (), batch(2, 5))
    for shape in [(3, 1), (1, 1), (1, 4), (4, 7)]:
        given = batch(*shape)
        got = program(**given)
        got = got[0] if isinstance(got, tuple) else got
        torch.testing.assert_close(got, model(**given)[0], rtol=1e-4, atol=1e-4)


def attend(q, k):
    return scaled_dot_product_attention(q, k, k, is_causal=q.shape[2] > 1 and True)


def test_causal_attention_over_one_key_is_plain_attention():
    program = supple.export(attend, (randn(2, 3, 5, 4), randn(2, 3, 5, 4)))
    q, k = randn(2, 3, 1, 4), randn(2, 3, 1, 4)
    torch.testing.assert_close(program(q, k), attend(q, k))
    with pytest.raises(supple.Error, match="captured for other sizes"):
        program(q, randn(2, 3, 6, 4))


def write_unless_alone(x):
    y = x + 1
    (y if x.shape[0] > 1 else y.clone()).mul_(2)
    return y


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + 1 if x.shape[0] > 1 else x + 2,
        lambda x: x * (torch.tensor(2.0) if x.shape[0] > 1 else torch.tensor(3.0)),
        lambda x: x[:, :2] if x.shape[0] > 1 else x[:, 1:],
        lambda x: x.transpose(1, 2) + 1 if x.shape[0] > 1 else x + 1,
        write_unless_alone,
    ],
)
def test_a_branch_that_matters_is_still_checked(function):
    program = supple.export(function, (randn(4, 3, 3),))
    with pytest.raises(supple.Error, match="captured for other sizes"):
        program(randn(1, 3, 3))
