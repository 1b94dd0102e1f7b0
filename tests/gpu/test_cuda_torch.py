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
def test_gradients(way, build):
    model = build()
    twin = copy.deepcopy(model).to(GPU)
    x = torch.randint(11, (3, 9)) if build is Block else torch.randn(2, 3, 6, 9)
    gradient = torch.randn_like(y := model(x))
    y.backward(gradient)
    compile_by(way, twin)(x.to(GPU)).backward(gradient.to(GPU))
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


class Recurrent(nn.Module):
    """PyTorch has kernels for these on a GPU alone."""

    def __init__(self, is_for_dynamo):
        super().__init__()
        self.is_for_dynamo = is_for_dynamo
        self.lstm, self.gru, self.layer = nn.LSTMCell(4, 4), nn.GRUCell(4, 4), nn.GRU(4, 4)

    def forward(self, x, grid):
        # Dynamo itself ends its graph at the sampler of cuDNN, which aligns corners, and in
        # PyTorch 2.11 at a GRU's cell.
        rows = F.grid_sample(x, grid, align_corners=not self.is_for_dynamo).reshape(-1, 4)
        mix = torch.add if self.is_for_dynamo else self.gru
        return self.layer(mix(*self.lstm(rows, (rows, rows))).view(2, -1, 4))[0]


@pytest.mark.parametrize("way", ["compile", "backend"])
@torch.no_grad()
def test_cells_layers_and_sampling_are_native(way):
    model = Recurrent(is_for_dynamo=way == "backend").eval()
    inputs = (torch.randn(2, 3, 5, 6), torch.randn(2, 3, 4, 2))
    with torch._dynamo.config.patch(allow_rnn=True):
        got = compile_by(way, copy.deepcopy(model).to(GPU))(*(x.to(GPU) for x in inputs))
    torch.testing.assert_close(got.cpu(), model(*inputs))


def test_many_column_sums_fit_in_shared_memory():
    def sums(x):
        return [(x + i).sum(0) for i in range(14)]

    fast, x = supple.compile(sums), torch.randn(70, 5)
    torch.testing.assert_close([y.cpu() for y in fast(x.to(GPU))], sums(x))


def test_a_result_has_memory_that_pytorch_owns():
    y = supple.compile(lambda x: x.T + 1)(torch.ones(3, 5).to(GPU))
    assert y.untyped_storage().nbytes() == y.nbytes
    assert y._base is None
    assert y.cpu().tolist() == [[2] * 3] * 5


def test_record_stream_keeps_a_result_from_being_reused(real_gpu):
    fast, x, side = supple.compile(torch.neg), torch.ones(1 << 20, device=GPU), torch.cuda.Stream()
    y = fast(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        torch.cuda._sleep(200_000_000)
        total = y.sum()
    y.record_stream(side)
    del y
    later = [torch.zeros_like(x) for _ in range(8)]
    torch.cuda.synchronize()
    assert (total.item(), len(later)) == (-len(x), 8)


@torch.no_grad()
def test_a_cuda_graph_captures_a_call_that_checks_indices(captured):
    model = Block().half()
    fast = supple.compile(copy.deepcopy(model).to(GPU))
    ids = torch.randint(11, (2, 12)).to(GPU)
    fast(ids)
    eager_calls = supple.stats()["eager_calls"]
    with captured() as replay:
        y = fast(ids)
    assert supple.stats()["eager_calls"] == eager_calls
    for fresh in torch.randint(11, (2, 2, 12)):
        ids.copy_(fresh)
        replay()
        torch.testing.assert_close(y.cpu(), model(fresh), rtol=0.03, atol=0.03)


@pytest.mark.parametrize(
    ("function", "need"),
    [(F.dropout, "draw a new seed"), (lambda x: x[x > 0], "read a value back from the GPU")],
)
def test_a_cuda_graph_refuses_what_it_could_not_replay(captured, tmp_path, function, need):
    x = torch.ones(40).to(GPU)
    supple.export(function, x).save(tmp_path / "m.sir")
    program = supple.load(tmp_path / "m.sir", device="cuda")
    program(x)
    with captured(), pytest.raises(supple.Error, match=f"cannot capture this call.*{need}"):
        program(x)


@pytest.mark.parametrize("precision", ["bf16", "int8", "int4"])
@torch.no_grad()
def test_a_precision_means_what_it_does_on_the_cpu(tmp_path, precision):
    model, x = nn.Sequential(nn.Linear(64, 96), nn.ReLU(), nn.Linear(96, 64)), torch.randn(5, 64)
    supple.export(model, x).save(path := tmp_path / "m.onnx")
    want = supple.load(path, precision=precision)(x.numpy())
    assert np.abs(want - model(x).numpy()).max() > 1e-4
    got = supple.load(path, device="cuda", precision=precision)(x.numpy())
    np.testing.assert_allclose(got, want, atol=1e-5 if precision != "int4" else 1e-2)


@pytest.mark.parametrize("weights", ["QInt8", "QUInt8"])
def test_a_quantised_file_agrees_with_onnx_runtime(tmp_path, weights):
    import onnxruntime
    from onnxruntime.quantization import QuantType, quantize_dynamic

    layers = [nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Flatten(2), nn.Linear(16, 8, bias=False)]
    x, path = torch.randn(2, 3, 6, 6), tmp_path / "q.onnx"
    supple.export(nn.Sequential(*layers), x).save(tmp_path / "m.onnx")
    quantize_dynamic(tmp_path / "m.onnx", path, weight_type=QuantType[weights], reduce_range=True)
    session = onnxruntime.InferenceSession(path)
    (want,) = session.run(None, {session.get_inputs()[0].name: x.numpy()})
    np.testing.assert_allclose(supple.load(path, device="cuda")(x.numpy()), want, atol=1e-5)
