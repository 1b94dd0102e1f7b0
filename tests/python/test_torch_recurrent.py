"""Recurrent layers and cells: one capture for all lengths, gradients, programs and archives."""

import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn, randn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from torch.utils import _pytree as pytree
from torch_support import assert_like_eager, counting

import supple
from supple._torch.recurrence import recurrence

DEEP = {"num_layers": 2, "bidirectional": True, "batch_first": True}
LAYERS = {
    "lstm": lambda: nn.LSTM(4, 5, **DEEP),
    "projected": lambda: nn.LSTM(4, 5, proj_size=3, bias=False),
    "gru": lambda: nn.GRU(4, 5, bidirectional=True),
    "tanh": lambda: nn.RNN(4, 5, num_layers=2, batch_first=True),
    "relu": lambda: nn.RNN(4, 5, nonlinearity="relu"),
}
pytestmark = pytest.mark.filterwarnings("ignore:LSTM with projections")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def assert_native(grown):
    assert (grown["fallback_ops"], grown["eager_calls"]) == (set(), 0)


def with_states(model, *shape):
    """An input, and random states of the shapes that the model gives back."""
    x = randn(*shape, 4)
    with torch.no_grad():
        return x, pytree.tree_map(torch.randn_like, model(x)[1])


@pytest.mark.parametrize("name", LAYERS)
@torch.no_grad()
def test_one_capture_serves_every_length_and_batch(name):
    model = LAYERS[name]().eval()
    fast = supple.compile(model)
    with counting() as grown:
        for shape in [(2, 3), (1, 9), (6, 1), (1, 1)]:
            got = assert_like_eager(fast, model, *with_states(model, *shape), tolerance=1e-5)
            assert got[0].is_contiguous() == model(randn(*shape, 4))[0].is_contiguous()
    assert grown["captures"] == 1
    assert_native(grown)


@torch.no_grad()
def test_one_sequence_with_no_states_and_bad_calls():
    model = nn.LSTM(4, 5).double()
    fast = supple.compile(model)
    for length in (3, 1):
        assert_like_eager(fast, model, randn(length, 4).double())
    for bad in (randn(0, 4), randn(3, 5)):
        with pytest.raises(RuntimeError):
            fast(bad.double())


@pytest.mark.parametrize("cell", [nn.LSTMCell, nn.GRUCell, nn.RNNCell])
@torch.no_grad()
def test_cells(cell):
    model = cell(4, 5)
    fast = supple.compile(model)
    with counting() as grown:
        for rows in (3, 1):
            x = randn(rows, 4)
            assert_like_eager(fast, model, x, model(x), tolerance=1e-5)
    assert grown["captures"] == 1
    assert_native(grown)


def gradients(run, model, arguments):
    leaves = [tensor.requires_grad_() for tensor in pytree.tree_leaves(arguments)]
    results = pytree.tree_leaves(run(*arguments))
    loss = sum(result.sin().sum() for result in results)
    return results, torch.autograd.grad(loss, [*leaves, *model.parameters()])


@pytest.mark.parametrize("name", ["projected", "gru", "tanh"])
def test_gradients_for_every_length_come_from_the_first_graphs(name):
    model = LAYERS[name]()
    fast = supple.compile(model)
    for shape, is_first in [((2, 3), True), ((7, 4), False)]:
        arguments = with_states(model, *shape)
        with counting() as grown:
            got = gradients(fast, model, arguments)
        torch.testing.assert_close(got, gradients(model, model, arguments), rtol=1e-4, atol=1e-5)
        assert (grown["captures"] > 0) == is_first
        assert_native(grown)


@pytest.mark.parametrize(("kind", "gates"), [("lstm", 4), ("gru", 3), ("rnn_relu", 1)])
def test_the_op_has_the_first_and_second_derivatives_of_its_steps(kind, gates):
    shapes = [(3, 2, gates * 2), (gates * 2, 2), (gates * 2,), *[(2, 2)] * (1 + (kind == "lstm"))]
    tensors = [randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]

    running = torch.tensor([[False, True], [True, True], [True, False]]).unsqueeze(2)

    def f(driven, weight, bias, *starts):
        return tuple(recurrence(driven, list(starts), weight, bias, None, running, kind))

    assert torch.autograd.gradcheck(f, tensors, fast_mode=True)
    assert torch.autograd.gradgradcheck(f, tensors, fast_mode=True)


@torch.no_grad()
def test_dropout_falls_between_layers_in_training_alone():
    model, x = nn.GRU(4, 5, num_layers=2, dropout=1.0), randn(3, 2, 4)
    fast = supple.compile(model)
    assert not torch.allclose(
        assert_like_eager(fast.train(), model, x, tolerance=1e-5)[0],
        assert_like_eager(fast.eval(), model, x, tolerance=1e-5)[0],
    )


@pytest.mark.parametrize("name", ["lstm", "gru"])
@torch.no_grad()
def test_packed_sequences(name):
    model = LAYERS[name]().eval()

    def f(x, lengths):
        y, states = model(pack_padded_sequence(x, lengths, enforce_sorted=False))
        return pad_packed_sequence(y, batch_first=True, padding_value=-1.0), states

    fast = supple.compile(f)
    with counting() as grown:
        for steps, lengths in [(5, [2, 4, 1]), (7, [7, 7, 3]), (1, [1, 1, 1])]:
            assert_like_eager(fast, f, randn(steps, 3, 4), torch.tensor(lengths), tolerance=1e-5)
    assert grown["captures"] == 1
    assert_native(grown)
    with pytest.raises(RuntimeError):
        fast(randn(5, 3, 4), torch.tensor([2, 0, 1]))


def test_gradients_of_a_packed_sequence():
    model, lengths = LAYERS["projected"](), torch.tensor([4, 2, 2])

    def f(x):
        y, states = model(pack_padded_sequence(x, lengths))
        return y.data, states

    x = (randn(5, 3, 4),)
    got = gradients(supple.compile(f), model, x)
    torch.testing.assert_close(got, gradients(f, model, x), rtol=1e-4, atol=1e-5)


@torch.no_grad()
def test_an_export_runs_here_and_in_onnx_runtime(tmp_path):
    model = LAYERS["lstm"]().eval()
    program = supple.export(model, (randn(3, 5, 4),))
    program.save(tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    for x in (randn(2, 7, 4), randn(1, 1, 4)):
        want = tuple(pytree.tree_leaves(model(x)))
        torch.testing.assert_close(program(x), want, rtol=1e-5, atol=1e-5)
        for got, wanted in zip(session.run(None, {"input": x.numpy()}), want, strict=True):
            np.testing.assert_allclose(got, wanted, rtol=1e-5, atol=1e-5)


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(make() for make in LAYERS.values())
        self.cells = nn.ModuleList([nn.LSTMCell(4, 5), nn.GRUCell(4, 5), nn.RNNCell(4, 5)])

    def forward(self, x):
        return [layer(x) for layer in self.layers], [cell(x[0]) for cell in self.cells]


@pytest.mark.filterwarnings("ignore:The tensor attributes")
def test_an_archive_keeps_its_layers_whole(tmp_path):
    model = Mixed().eval()
    x = randn(3, 5, 4)
    torch.export.save(torch.export.export(model, (x,)), tmp_path / "model.pt2")
    want = tuple(pytree.tree_leaves(model(x)))
    torch.testing.assert_close(supple.load(tmp_path / "model.pt2")(x), want, rtol=1e-5, atol=1e-5)
