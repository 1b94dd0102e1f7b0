"""`supple.compile`: the same call and the same results, from as few captures as possible."""

import collections
import copy
import dataclasses
import gc
import pickle
import threading
import weakref

import pytest
import torch
from torch import nn, randn
from torch_support import assert_like_eager, compile_by, counting

import supple
from supple._torch import backend

SCALE = 2.0


@pytest.fixture(autouse=True)
def no_gradients():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def mlp():
    return nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 4)).eval()


def test_one_capture_serves_every_size():
    model = mlp()
    fast = supple.compile(model)
    assert_like_eager(fast, model, randn(1, 8))
    with counting() as grown:
        for rows in (2, 8, 100, 1):
            assert_like_eager(fast, model, randn(rows, 8))
    assert (grown["captures"], grown["kernels_compiled"]) == (0, 0)
    assert_like_eager(fast, model, randn(0, 8))
    assert "matmul" in fast.explain()


def test_a_branch_on_a_size_is_guarded():
    def f(x):
        if x.shape[0] == 0:
            return x.new_ones(1)
        return x.squeeze() * 2 if x.shape[0] < 4 else x - 1

    fast = supple.compile(f)
    for shape in [(3, 2), (9, 2), (1, 2), (0, 2), (2, 1), (1, 1), (4, 1), (3, 2)]:
        assert_like_eager(fast, f, randn(shape))


def test_a_comparison_that_cannot_matter_is_not_guarded():
    def f(x, mask):
        is_causal = x.shape[0] > 1 and mask is None
        return x + 1 if is_causal else x - 1

    fast = supple.compile(f)
    for mask, captures in [(randn(1), 1), (None, 2)]:
        with counting() as grown:
            for rows in (3, 1, 5):
                assert_like_eager(fast, f, randn(rows), mask)
        assert grown["captures"] == captures


@pytest.mark.parametrize("last", [(4,), (2, 2)])
def test_a_reshape_that_is_a_view_serves_sizes_of_one(last):
    def f(x):
        rows, length, _ = x.shape
        heads = x.view(rows, length, 3, 4).transpose(1, 2)
        return heads.reshape(rows, -1, length, *last) + 1

    fast = supple.compile(f)
    with counting() as grown:
        for rows, length in [(2, 5), (1, 1), (3, 1), (1, 7)]:
            assert_like_eager(fast, f, randn(rows, length, 12))
    assert grown["captures"] == 1


@dataclasses.dataclass
class Pair:
    first: torch.Tensor
    rest: dict


Named = collections.namedtuple("Named", "total count")


def test_nested_arguments_and_results():
    def f(pair, *, extra=None, mode="add"):
        total = pair.first + pair.rest["y"][0] if mode == "add" else pair.first
        total = total if extra is None else total * extra
        return {"named": Named(total, total.shape[0]), "list": [None, 1.5, total.sum()]}

    fast = supple.compile(f)
    for rows, kwargs in [(2, {}), (5, {}), (3, {"extra": randn(3)}), (3, {"mode": "keep"})]:
        pair = Pair(randn(rows), {"y": [randn(rows)]})
        got, want = fast(pair, **kwargs), f(pair, **kwargs)
        torch.testing.assert_close(got, want)
        assert type(got["named"]) is Named
        assert type(got["named"].count) is int


def test_containers_among_the_arguments_are_updated():
    def f(x, cache):
        cache.first = torch.cat([cache.first, x])
        cache.rest["seen"].append(x * 2)
        return cache.first.sum(), cache

    fast = supple.compile(f)
    ours, theirs = (Pair(torch.ones(2), {"seen": []}) for _ in range(2))
    for x in (randn(3), randn(2), randn(4)):
        total, returned = fast(x, ours)
        assert returned is ours
        torch.testing.assert_close(total, f(x, theirs)[0])
        torch.testing.assert_close(vars(ours), vars(theirs))


def test_numbers_that_change_become_inputs():
    def f(x, temperature, start):
        return (x / temperature)[start:] + start

    fast = supple.compile(f)
    with counting() as grown:
        for step in range(1, 8):
            assert_like_eager(fast, f, randn(20), 0.5 + step, step + 1)
    assert grown["captures"] == 2


def test_numbers_whose_types_or_values_matter_stay_constants():
    def f(x, size, factor):
        x = x[:size] if isinstance(size, int) else x
        return x * factor if factor > 0 else x.sum(size % 2 - 1)

    fast = supple.compile(f)
    for size, factor in [(2, 1.0), (3, 2.0), (4, -1.0), (5, -0.0), (3, 0.5), (True, 1.0)]:
        assert_like_eager(fast, f, randn(9, 3), size, factor)


def test_mutation_through_views(way):
    def f(x, y):
        view = x[1:].t()
        view.mul_(2)
        x[0] = y
        x.diagonal().add_(1)
        x[:, ::2] -= 3
        return x.sum(0) + view.sum()

    fast = compile_by(way, f)
    for x in (randn(4, 5), randn(6, 3).t(), randn(8, 9)[::2, 1:]):
        assert_like_eager(fast, f, x, randn(x.shape[1]))


def test_results_alias_as_they_do_in_eager(way):
    def f(x):
        y = x + 1
        return x, x[1:, ::2], y, y.t(), y[0], y.clone()

    fast = compile_by(way, f)
    for x in (randn(4, 6), randn(5, 3).t(), randn(8, 8)[1::2]):
        got, want = fast(x), f(x)
        assert got[0] is x
        assert [t.stride() for t in got] == [t.stride() for t in want]
        assert got[1].data_ptr() == want[1].data_ptr()
        for results in (got, want):
            results[2].mul_(3)
        torch.testing.assert_close(got, want)


def test_buffers_are_updated(way):
    ours = nn.BatchNorm1d(3)
    theirs = copy.deepcopy(ours)
    fast = compile_by(way, ours)
    for rows in (4, 9):
        assert_like_eager(fast, theirs, randn(rows, 3), tolerance=1e-5)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_batch_norm_of_nothing():
    model = nn.BatchNorm1d(3, affine=False, track_running_stats=False)
    assert_like_eager(supple.compile(model), model, randn(0, 3, 4))


def test_other_changes_to_a_model_are_noticed(monkeypatch):
    class Model(nn.Module):
        power = 1

        def __init__(self):
            super().__init__()
            self.body, self.shifts, self.offset = mlp(), [1.0], randn(4)
            self.dropout = nn.Dropout(1.0)

        def forward(self, x):
            y = self.dropout(self.body(x)) * SCALE + sum(self.shifts) + self.offset
            return y**self.power

    model = Model().eval()
    fast = supple.compile(model)
    for change in [
        lambda: None,
        lambda: monkeypatch.setitem(globals(), "SCALE", 3.0),
        lambda: model.shifts.append(2.0),
        lambda: setattr(model, "offset", randn(4)),
        lambda: setattr(Model, "power", 2),
        lambda: model.body.__setitem__(1, nn.Tanh()),
        lambda: model.body.register_forward_hook(lambda module, args, result: -result),
        lambda: model.body.__setitem__(2, nn.Linear(16, 1)),
        fast.train,
    ]:
        change()
        assert_like_eager(fast, model, randn(3, 8))
    assert_like_eager(fast.eval().double(), model, randn(3, 8).double())


def test_modes_are_part_of_the_key():
    model = mlp()
    fast = supple.compile(model)
    x = randn(3, 8)
    assert fast(x).dtype == torch.float32
    with torch.autocast("cpu", torch.bfloat16):
        assert_like_eager(fast, model, x, tolerance=2e-2)
    with torch.inference_mode():
        assert_like_eager(fast, model, randn(5, 8).t().contiguous().t())
    with torch.enable_grad():
        assert fast(x).requires_grad


def test_the_compiled_module_stands_for_the_module():
    model = mlp()
    fast = supple.compile(model)
    assert list(fast.state_dict()) == list(model.state_dict())
    assert [*map(id, fast.parameters())] == [*map(id, model.parameters())]
    for twin in (copy.deepcopy(fast), pickle.loads(pickle.dumps(fast))):
        assert_like_eager(twin, model, randn(2, 8))
    outer = nn.Sequential(fast, nn.ReLU())
    assert_like_eager(supple.compile(outer), outer, randn(2, 8))


def test_the_compiled_module_has_the_modules_own_methods():
    class Stack(nn.Sequential):
        def _apply(self, function, recurse=True):
            self.offset = function(self.offset)
            return super()._apply(function, recurse)

        def forward(self, x):
            return super().forward(x) + self.offset

    model, x = Stack(nn.Linear(2, 2), nn.Tanh()), randn(3, 2).double()
    model.offset = randn(2)
    fast = supple.compile(model)
    assert (fast.double() is fast, model.offset.dtype, len(fast)) == (True, torch.float64, 2)
    fast[1] = nn.ReLU()
    model.register_forward_hook(lambda module, args, y: -y)
    plain = assert_like_eager(fast.forward, model.forward, x)
    inner = fast.forward
    fast.forward = lambda x: inner(x) * 2
    torch.testing.assert_close(assert_like_eager(fast, model, x), -2 * plain)


def test_a_model_that_holds_its_compiled_forward_is_freed():
    model = mlp()
    model.forward = supple.compile(model.forward)
    model(randn(2, 8))
    alive = weakref.ref(model)
    del model
    gc.collect()
    assert alive() is None


def test_threads_share_one_function():
    model = mlp()
    fast = supple.compile(model)
    inputs = [randn(rows, 8) for rows in range(1, 9)]
    wanted = list(map(model, inputs))
    results = [None] * len(inputs)

    def work(i):
        with torch.no_grad():
            for _ in range(20):
                results[i] = fast(inputs[i])

    threads = [threading.Thread(target=work, args=(i,)) for i in range(len(inputs))]
    with counting() as grown:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join(120)
    torch.testing.assert_close(results, wanted)
    assert grown["captures"] == 1


def test_bad_calls_raise_and_leave_it_working():
    model = mlp()
    fast = supple.compile(model)
    for bad, error, message in [
        (randn(2, 7), supple.Error, r"test_torch_compile.py:\d+: .*2x7"),
        (randn(2, 8).numpy(), TypeError, "must be Tensor, not numpy.ndarray"),
    ]:
        with pytest.raises(error, match=message):
            fast(bad)
        assert_like_eager(fast, model, randn(2, 8))


def test_an_op_that_we_lack_runs_in_pytorch(way):
    def f(x):
        y = torch.special.i0e(x * 2)
        y[0].erfinv_()
        return y + torch.fft.rfft(x).abs().sum(), torch.linalg.eigvalsh(x.t() @ x)

    fast = compile_by(way, f)
    backend._warned.clear()
    with counting() as grown, pytest.warns(UserWarning, match="Supple lacks") as caught:
        [assert_like_eager(fast, f, randn(rows, 4), tolerance=1e-4) for rows in (5, 7, 1)]
    assert sum("aten.special_i0e.default" in str(w.message) for w in caught) == 1
    assert "aten.special_i0e.default" in grown["fallback_ops"]
    assert way == "backend" or "host_call aten.special_i0e.default" in fast.explain()


def test_sizes_that_depend_on_data():
    def f(x, limit):
        kept = x[x.sum(1) > limit]
        values, inverse, counts = x.round().unique(return_inverse=True, return_counts=True)
        count = (x > limit).sum().item()
        return kept * 2, x.gt(limit).nonzero(), values, inverse, counts, x.new_ones(count), count

    fast = supple.compile(f)
    with counting() as grown:
        for rows, limit in [(5, 0.0), (9, 100.0), (1, -100.0), (0, 0.0), (40, 1.0)]:
            assert_like_eager(fast, f, randn(rows, 3), torch.tensor(limit))
    assert (grown["captures"], grown["fallback_ops"]) == (1, set())


def test_control_flow(way):
    model = mlp()

    def f(x, steps):
        y = torch.cond(x.sum() > 0, lambda t: model(t), lambda t: t[:, :4] * steps, (x,))
        start = torch.zeros((), dtype=torch.int64)
        return torch.while_loop(lambda i, t: i < steps, lambda i, t: (i + 1, t + i), (start, y))[1]

    fast = compile_by(way, f)
    with counting() as grown:
        for x, steps in [(torch.rand(3, 8), 2), (-torch.rand(5, 8), 4), (torch.rand(2, 8), 0)]:
            want = model(x) if x.sum() > 0 else x[:, :4] * steps
            torch.testing.assert_close(fast(x, torch.tensor(steps)), want + sum(range(steps)))
    assert (grown["captures"], grown["fallback_ops"]) == (1, set())


def test_random_ops_follow_the_generator(way):
    def f(x):
        return torch.rand_like(x), torch.randn_like(x), nn.functional.dropout(x, 0.25)

    fast = compile_by(way, f)
    x = torch.ones(300, 400)
    torch.manual_seed(1)
    uniform, normal, dropped = fast(x)
    assert not torch.equal(uniform, fast(x)[0])
    torch.manual_seed(1)
    torch.testing.assert_close(fast(x), (uniform, normal, dropped), rtol=0, atol=0)
    assert 0 <= uniform.min() < uniform.max() < 1
    measured = [
        uniform.mean(),
        uniform.var(),
        normal.mean(),
        normal.var(),
        (dropped == 0).float().mean(),
    ]
    assert [float(m) for m in measured] == pytest.approx([0.5, 1 / 12, 0, 1, 0.25], abs=0.01)
    assert dropped.unique().tolist() == pytest.approx([0, 4 / 3])
    assert abs(torch.corrcoef(torch.stack([uniform.flatten(), dropped.flatten()]))[0, 1]) < 0.01


def test_graphs_that_dynamo_recompiles_reuse_kernels():
    model = nn.Sequential(mlp(), nn.Linear(4, 24), nn.LayerNorm(24))
    torch._dynamo.reset()
    fast = torch.compile(model, backend="supple")
    assert_like_eager(fast, model, randn(2, 5, 8))
    with counting() as grown:
        for shape in [(3, 5, 8), (3, 7, 8), (1, 7, 8)]:
            assert_like_eager(fast, model, randn(shape))
    assert (grown["captures"], grown["kernels_compiled"]) == (3, 0)
