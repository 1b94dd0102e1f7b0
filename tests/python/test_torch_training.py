"""Training on changing shapes, with eager's gradients."""

import copy

import pytest
import torch
from torch import distributed, nn
from torch_support import compile_by, counting


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(50, 16, padding_idx=0)
        self.norm = nn.LayerNorm(16)
        self.qkv = nn.Linear(16, 48)
        self.mlp = nn.Sequential(nn.LayerNorm(16), nn.Linear(16, 32), nn.GELU(), nn.Linear(32, 16))
        self.head = nn.Linear(16, 50, bias=False)
        self.head.weight = self.embed.weight

    def forward(self, ids, targets):
        x = self.embed(ids)
        q, k, v = self.qkv(self.norm(x)).unflatten(-1, (3, 2, 8)).permute(2, 0, 3, 1, 4)
        heads = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + heads.transpose(1, 2).flatten(2)
        logits = self.head(x + self.mlp(x))
        return nn.functional.cross_entropy(logits.flatten(0, 1), targets.flatten(), ignore_index=3)

    @staticmethod
    def batch(rows, length):
        return torch.randint(50, (rows, length)), torch.randint(50, (rows, length))


class Cnn(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(
            *(
                nn.Conv2d(3, 8, 3, padding=1, bias=False),
                nn.BatchNorm2d(8),
                nn.ReLU(),
                nn.MaxPool2d(2),
            ),
            *(nn.Conv2d(8, 8, 3, stride=2, padding=1, groups=2), nn.GroupNorm(2, 8), nn.SiLU()),
            *(nn.AvgPool2d(2, 1, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 5)),
        )

    def forward(self, images, labels):
        return nn.functional.cross_entropy(self.layers(images), labels)

    @staticmethod
    def batch(rows, length):
        return torch.randn(rows, 3, length + 5, 2 * length), torch.randint(5, (rows,))


def train_beside_eager(fast, ours, theirs, eager=None):
    optimizers = [torch.optim.SGD(model.parameters(), lr=0.05) for model in (ours, theirs)]
    for shape in [(4, 7), (2, 9), (3, 12), (5, 8)]:
        batch = ours.batch(*shape)
        losses = [fast(*batch), (eager or theirs)(*batch)]
        for loss, optimizer in zip(losses, optimizers, strict=True):
            optimizer.zero_grad()
            loss.backward()
        gradients = [{name: p.grad for name, p in m.named_parameters()} for m in (ours, theirs)]
        torch.testing.assert_close(*losses, rtol=1e-4, atol=1e-5)
        torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-5)
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("kind", [Transformer, Cnn])
def test_training_matches_eager(way, kind):
    torch.manual_seed(0)
    ours = kind()
    theirs = copy.deepcopy(ours)
    fast = compile_by(way, ours)
    with counting() as grown:
        train_beside_eager(fast, ours, theirs)
        batch = ours.batch(2, 6)
        with torch.no_grad():
            torch.testing.assert_close(
                fast.eval()(*batch), theirs.eval()(*batch), rtol=1e-4, atol=1e-5
            )
    assert not grown["fallback_ops"]


def test_dropout_uses_one_mask_both_ways(way):
    fast = compile_by(way, lambda x: nn.functional.dropout(x, 0.5) * 3)
    x = torch.ones(50, 20, requires_grad=True)
    y = fast(x)
    y.sum().backward()
    assert set(y.unique().tolist()) == {0, 6}
    torch.testing.assert_close(x.grad, y.detach())


def test_gradients_that_are_not_needed_are_left_out(way):
    ours = nn.Sequential(nn.LayerNorm(6), nn.BatchNorm1d(6), nn.GroupNorm(2, 6))
    for layer in ours:
        layer.weight.requires_grad_(False)
    theirs = copy.deepcopy(ours)
    x, weights = torch.randn(5, 6), torch.randn(5, 6)
    for model in (compile_by(way, ours), theirs):
        (model(x) * weights).sum().backward()
    gradients = [[p.grad for p in model.parameters()] for model in (ours, theirs)]
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-4)


def train_as_rank(rank, store):
    torch.set_num_threads(1)
    distributed.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=2)
    for way, kind in [
        ("backend", Transformer),
        ("compile", Transformer),
        ("backend", Cnn),
        ("compile", Cnn),
    ]:
        torch.manual_seed(0)
        ours = kind()
        theirs = copy.deepcopy(ours)
        wrap = nn.parallel.DistributedDataParallel
        fast = compile_by(way, wrap(ours)) if way == "backend" else wrap(compile_by(way, ours))
        torch.manual_seed(rank)
        with counting() as grown:
            train_beside_eager(fast, ours, theirs, wrap(theirs))
        assert grown["kernels_launched"] > 0
        assert not grown["fallback_ops"]
    distributed.destroy_process_group()


def test_distributed_data_parallel(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("SUPPLE_NUM_THREADS", "1")
    torch.multiprocessing.spawn(train_as_rank, (tmp_path / "store",), nprocs=2)


@pytest.mark.parametrize("way", ["compile", "backend"])
def test_large_results_that_the_caller_keeps_are_not_written_by_later_steps(way):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(200, 200), nn.GELU(), nn.Linear(200, 200))
    fast = compile_by(way, model)

    def step(run, x):
        model.zero_grad()
        y = run(x)
        y.square().sum().backward()
        return y.detach()[1:], model[0].weight.grad[1:]

    batches = [torch.randn(rows, 200) for rows in (100, 100, 101, 100)]
    kept = [step(fast, x) for x in batches]
    torch.testing.assert_close(kept, [step(model, x) for x in batches], rtol=1e-4, atol=1e-4)
