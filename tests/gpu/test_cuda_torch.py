"""Modules and programs on CUDA tensors, beside eager on the CPU."""

import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import supple

GPU = "cuda:0"


def compile_by(way, model):
    torch._dynamo.reset()
    if way == "compile":
        return supple.compile(model)
    return torch.compile(model, backend="supple", dynamic=True)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(11, 32)
        self.qkv = nn.Linear(32, 96)
        self.norm = nn.LayerNorm(32)

    def forward(self, ids):
        x = self.embed(ids)
        q, k, v = self.qkv(x).unflatten(-1, (3, 2, 16)).permute(2, 0, 3, 1, 4)
        y = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        return self.norm(x + y.transpose(1, 2).flatten(2))


def convolutions():
    return nn.Sequential(
        nn.Conv2d(3, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2)
    )


@pytest.fixture(autouse=True)
def no_fallbacks():
    torch.manual_seed(0)
    before = supple.stats()["fallback_ops"]
    yield
    assert supple.stats()["fallback_ops"] == before


@pytest.mark.parametrize(
    ("way", "dtype"), [("compile", torch.float16), ("backend", torch.bfloat16)]
)
@torch.no_grad()
def test_an_attention_block_in_halves(way, dtype):
    model = Block().to(dtype)
    fast = compile_by(way, copy.deepcopy(model).to(GPU))
    for shape in [(2, 5), (3, 18)]:
        ids = torch.randint(11, shape)
        torch.testing.assert_close(fast(ids.to(GPU)).cpu(), model(ids), rtol=0.03, atol=0.03)
    if way == "compile":
        assert "attention" in fast.explain()
        with pytest.raises(supple.Error, match="index 11 is out of range for size 11"):
            fast(torch.full((2, 5), 11).to(GPU))


@torch.no_grad()
def test_a_module_follows_its_weights_and_their_device():
    model = convolutions().eval()
    twin = copy.deepcopy(model)
    fast, x = supple.compile(twin), torch.randn(2, 3, 6, 9)
    torch.testing.assert_close(fast(x), model(x))
    twin.to(GPU)
    torch.testing.assert_close(fast(x.to(GPU)).cpu(), model(x))
    model[0].weight.mul_(2)
    twin.load_state_dict(model.state_dict())
    torch.testing.assert_close(fast(x.to(GPU)).cpu(), model(x))
    with pytest.raises(RuntimeError, match=r"(?i)device|type"):
        fast(x)


def test_each_result_is_on_its_own_device():
    fast = supple.compile(lambda x, scale, y: (x * scale, y + 1, x.shape[0] * 2))
    a, b, size = fast(torch.ones(3).to(GPU), torch.tensor(2.0), torch.zeros(2))
    assert (a.device, b.device, size) == (torch.device(GPU), torch.device("cpu"), 6)
    assert (a.cpu().tolist(), b.tolist()) == ([2, 2, 2], [1, 1])


def test_dropout_is_seeded():
    fast, x = supple.compile(lambda x: F.dropout(x, 0.25)), torch.ones(4000).to(GPU)
    draws = []
    for seed in (1, 1, 2):
        torch.manual_seed(seed)
        draws.append(fast(x).cpu())
    assert torch.equal(draws[0], draws[1])
    assert not torch.equal(draws[0], draws[2])
    assert 900 < (draws[0] == 0).sum() < 1100


def test_a_program_answers_where_it_was_asked(tmp_path):
    model, x = nn.Linear(4, 3), torch.randn(5, 4)
    supple.export(copy.deepcopy(model).to(GPU), x.to(GPU)).save(tmp_path / "m.supple")
    program = supple.load(tmp_path / "m.supple", device="cuda")
    assert program.device == GPU
    want = model(x).detach()
    np.testing.assert_allclose(program(x.numpy()), want, atol=1e-6)
    got = program(x.T.contiguous().to(GPU).T)
    assert got.is_cuda
    torch.testing.assert_close(got.cpu(), want)


@pytest.mark.parametrize("way", ["compile", "backend"])
@pytest.mark.parametrize("build", [Block, convolutions])
def test_gradients(real_gpu, way, build):
    model = build()
    twin = copy.deepcopy(model).to(GPU)
    x = torch.randint(11, (3, 9)) if build is Block else torch.randn(2, 3, 6, 9)
    model(x).sin().sum().backward()
    compile_by(way, twin)(x.to(GPU)).sin().sum().backward()
    for ours, theirs in zip(twin.parameters(), model.parameters(), strict=True):
        torch.testing.assert_close(ours.grad.cpu(), theirs.grad, rtol=1e-3, atol=1e-3)


def test_work_goes_on_the_current_stream(real_gpu):
    fast, x = supple.compile(lambda x: (x * 2).softmax(-1)), torch.zeros(64, 64, device=GPU)
    fast(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        y = fast(x.normal_())
        assert not stream.query()
        torch.testing.assert_close(y, (x * 2).softmax(-1))
