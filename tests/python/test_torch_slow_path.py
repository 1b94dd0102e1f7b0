"""What `supple.compile` cannot capture it runs as eager does, and says why. `export` refuses it."""

import collections
import copy
import itertools
import logging
import queue
import random
import re
import threading
import warnings

import numpy as np
import pytest
import torch
from torch import nn, randn
from torch.utils.flop_counter import FlopCounterMode
from torch_support import assert_like_eager, counting

import supple


@pytest.fixture(autouse=True)
def no_gradients():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@pytest.fixture
def reasons(caplog):
    """Gives the warnings that have been logged so far."""
    return lambda: [
        record.getMessage()
        for record in caplog.records
        if (record.name, record.levelno) == ("supple", logging.WARNING)
    ]


class Stateful(nn.Module):
    def __init__(self, step):
        super().__init__()
        self.step, self.calls, self.last, self.kept = step, 0, torch.zeros(()), []
        self.recent, self.numbers = collections.deque([2.0]), np.array([2.0])
        self.generator, self.ticks = random.Random(0), iter(range(99))

    def forward(self, x):
        return self.step(self, x)


def _counts(self, x):
    self.calls += 1
    return x * self.calls


def _carries(self, x):
    self.last = self.last + x.sum()
    return x + self.last


def _collects(self, x):
    self.kept.append(x + 1)
    return sum(self.kept)


def _reseeds(self, x):
    torch.manual_seed(3)
    return x + torch.rand_like(x)


STEPS = {
    "branch": (lambda self, x: x + 1 if x.sum() > 0 else x, "needs the values in a tensor"),
    "numpy": (lambda self, x: torch.from_numpy(x.numpy() * 2), "needs a real tensor"),
    "random": (lambda self, x: x * self.generator.random(), "draws random numbers"),
    "iterator": (lambda self, x: x * next(self.ticks), "advances the range_iterator ticks"),
    "counter": (_counts, "changes calls"),
    "carry": (_carries, "stores a tensor or a size in last"),
    "list": (_collects, "stores a tensor or a size in kept"),
    "deque": (lambda self, x: self.recent.append(x) or x + 0, "stores a tensor .* deque recent"),
    "seed": (_reseeds, ""),
    "gradient": (lambda self, x: x + (x.grad is None), "uses a tensor's grad"),
}


@pytest.mark.parametrize("name", STEPS)
def test_it_runs_as_eager_does_and_says_why_once(name, reasons):
    step, reason = STEPS[name]
    ours, theirs = Stateful(step), Stateful(step)
    with pytest.raises(supple.Error, match=f"cannot be captured.*{reason}.*supple.compile runs"):
        supple.export(ours, randn(2, 3))
    ours.ticks = iter(range(99))
    assert (ours.calls, ours.kept, len(ours.recent), type(ours.last)) == (0, [], 1, torch.Tensor)
    fast = supple.compile(ours)
    with counting() as grown:
        for x in [randn(2, 3) for _ in range(6)]:
            torch.testing.assert_close(fast(x), theirs(x))
    assert (grown["eager_calls"], grown["captures"]) == (6, 0)
    (line,) = reasons()
    assert re.match(rf"Stateful runs eagerly, because test_torch_slow_path.py:\d+ .*{reason}", line)
    assert line.partition(" (called from")[0] in fast.explain()
    assert "runs eagerly" in supple.report(fast, x).text


@pytest.mark.parametrize("holder", ["recent", "numbers"])
def test_state_that_cannot_be_watched_is_read_on_each_call(holder):
    model = Stateful(lambda self, x: x * float(getattr(self, holder)[0]))
    fast, x = supple.compile(model), randn(3)
    for gain in (2.0, 5.0, 7.0):
        getattr(model, holder)[0] = gain
        torch.testing.assert_close(fast(x), x * gain)


def test_each_call_has_its_effects_once(capsys):
    outputs, local = queue.Queue(), threading.local()

    def f(x):
        local.calls = getattr(local, "calls", 0) + 1
        print("called")
        warnings.warn("careful", stacklevel=1)
        outputs.put(x * 2)
        return x.t_()

    fast = supple.compile(f)
    with pytest.warns(UserWarning, match="careful") as caught:
        shapes = [fast(torch.ones(2, 3)).shape for _ in range(3)]
    assert (shapes, len(caught), local.calls) == ([(3, 2)] * 3, 3, 3)
    assert capsys.readouterr().out == "called\n" * 3
    assert [type(y) for y in outputs.queue] == [torch.Tensor] * 3


def test_a_warning_is_given_by_each_compiled_call():
    model = nn.Softmax()
    fast = supple.compile(model)
    for _ in range(2):
        with pytest.warns(UserWarning, match="Implicit dimension") as caught:
            assert_like_eager(fast, model, randn(2, 3))
        assert len(caught) == 2


@pytest.mark.parametrize("first", [0, 9])
def test_the_models_own_handler_gets_an_error_in_an_op(first):
    table = randn(4)

    def f(index):
        try:
            return table[index]
        except IndexError:
            return table[:1] * 0

    fast = supple.compile(f)
    for index in (first, 1, 7, 2):
        torch.testing.assert_close(fast(torch.tensor([index])), f(torch.tensor([index])))
    assert_like_eager(fast, f, torch.tensor([3]))


def test_arguments_that_are_looked_up_among_old_objects():
    class Token:
        pass

    known, x = Token(), randn(2)
    by_object, by_id = {known: 2.0}, {id(known): 3.0, id(x): 5.0}
    for f in [
        lambda x, token: x * by_object.get(token, 1.0),
        lambda x, token: x * by_id.get(id(token), 1.0) * by_id.get(id(x), 1.0),
        lambda x, token: x * (id(token) == min(by_id, key=by_id.get)),
    ]:
        fast = supple.compile(f)
        for args in [(randn(2), Token()), (x, known), (x, Token())]:
            torch.testing.assert_close(fast(*args), f(*args))


def test_arguments_and_results_of_other_kinds():
    class Tagged(torch.Tensor):
        pass

    fast = supple.compile(lambda x: x[0] * 2)
    dense = randn(2, 3)
    others = [dense._neg_view(), dense.to_sparse(), dense.as_subclass(Tagged), dense.numpy()]
    for x in [dense, *others, collections.deque([dense]), dense.to("meta")]:
        got, want = fast(x), x[0] * 2
        assert (type(got), repr(got)) == (type(want), repr(want))
    x = randn(2)
    torch.testing.assert_close(supple.compile(lambda x: collections.deque([x + 1]))(x)[0], x + 1)
    torch.testing.assert_close(supple.compile(lambda x: lambda: x + 1)(x)(), x + 1)
    with pytest.raises(supple.Error, match="the result is a deque"):
        supple.export(lambda x: collections.deque([x + 1]), x)


def test_modes_that_look_at_each_op_see_them():
    model, x = nn.Linear(3, 4), randn(2, 3)
    fast = supple.compile(model)
    fast(x)
    with FlopCounterMode(display=False) as counter:
        fast(x)
    assert counter.get_total_flops() == 2 * 2 * 3 * 4
    totals = []

    def counted(x):
        with FlopCounterMode(display=False) as inner:
            model(x)
        totals.append(inner.get_total_flops())

    supple.compile(counted)(x)
    assert totals == [2 * 2 * 3 * 4]
    with torch.device("cpu"):
        assert_like_eager(fast, model, x)


def test_gradients_that_the_call_asks_for_itself():
    def f(x):
        with torch.enable_grad():
            return x.square()

    fast = supple.compile(f)
    assert not fast(randn(3)).requires_grad
    fast(x := randn(3, requires_grad=True)).backward(torch.ones(3))
    torch.testing.assert_close(x.grad, 2 * x)


class Tripling(torch.autograd.Function):
    factor = 3

    @staticmethod
    def forward(ctx, x):
        ctx.factor = Tripling.factor
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return gradient * Tripling.factor


def test_hooks_and_functions_with_a_backward_of_their_own(monkeypatch):
    def hooked(x):
        (y := x * 1).register_hook(lambda gradient: gradient * Tripling.factor)
        return y

    module = nn.Identity()
    functions = [supple.compile(each) for each in (hooked, Tripling.apply, module)]
    assert_like_eager(functions[1], Tripling.apply, randn(2))
    with torch.enable_grad():
        functions[2](randn(2, requires_grad=True))
        module.register_full_backward_hook(lambda _, given, __: (given[0] * Tripling.factor,))
        for factor, fast in itertools.product((3, 5), functions):
            monkeypatch.setattr(Tripling, "factor", factor)
            fast(x := randn(2, requires_grad=True)).sum().backward()
            assert x.grad.tolist() == [factor] * 2


def block():
    return nn.Sequential(nn.Linear(4, 4), nn.Tanh())


def test_blocks_still_run_compiled_and_the_fast_path_returns(reasons):
    model, seen, x = nn.Sequential(block(), nn.Identity(), block()), [], randn(3, 4)
    fast, before = supple.compile(model), copy.deepcopy(model)
    with model[1].register_forward_hook(lambda module, args, y: seen.append(y)):
        for _ in range(3):
            with counting() as grown:
                torch.testing.assert_close(fast(x), before(x))
    assert (grown["eager_calls"], len(seen), len(reasons())) == (1, 3, 1)
    assert grown["kernels_launched"] >= 2
    assert not any("forward" in vars(module) for module in model.modules())
    assert_like_eager(fast, model, x)


def test_only_the_sizes_that_lead_there_run_eagerly(capsys):
    def f(x):
        if x.shape[0] > 4:
            print("long")
        return x + 1

    fast = supple.compile(f)
    fast(randn(9)), fast(randn(7))
    assert_like_eager(fast, f, randn(3))
    assert capsys.readouterr().out == "long\n" * 2


def test_a_setting_that_keeps_changing_is_traced_ever_more_seldom(reasons, monkeypatch):
    monkeypatch.setattr("supple._torch.compiled._PATIENCE", 4)
    model, x = nn.LeakyReLU(), -torch.ones(2)
    fast = supple.compile(model)
    with counting() as grown:
        for model.negative_slope in [*range(20), *[0.5] * 20]:
            assert fast(x).tolist() == [-model.negative_slope] * 2
    assert grown["captures"] == 4 + 3
    assert "keeps changing" in reasons()[0]
    assert_like_eager(fast, model, x)


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.texts = block(), 0

    def forward(self, x):
        return self.body(x) * 2

    def encode(self, x):
        self.texts += 1
        return self(x).tolist()

    def embed(self, x):
        return self.body[0].forward(x).tolist()

    def on_another_thread(self, x):
        (thread := threading.Thread(target=self, args=(x,))).start()
        thread.join()
        return copy.deepcopy(self)


def test_a_method_runs_the_modules_that_it_calls_compiled():
    model = Encoder()
    fast = supple.compile(model)
    for name in ("encode", "embed"):
        with counting() as grown:
            results = [getattr(fast, name)(x := randn(rows, 4)) for rows in (2, 5)]
        torch.testing.assert_close(results[1], getattr(model, name)(x))
        assert (grown["captures"], grown["eager_calls"]) == (1, 0)
    assert (model.texts, "matmul" in fast.explain(), isinstance(fast, Encoder)) == (3, True, True)
    with counting() as grown:
        twin = fast.on_another_thread(x)
        twin.body[0].bias.add_(1)
        assert not torch.allclose(twin(x), model(x))
    assert grown["kernels_launched"] == 0
