"""What a compiled function reads besides its arguments, and what it leaves behind."""

import argparse
import collections
import contextlib
import dataclasses
import enum
import functools
import gc
import os
import subprocess
import sys
import sysconfig
import threading
import types

import numpy as np
import pytest
import torch
from torch import nn, randn
from torch.nn import functional
from torch.nn.utils import parametrizations, prune
from torch_support import assert_like_eager, counting

import supple
from supple._torch.weight_mode import WeightMode

pytestmark = pytest.mark.filterwarnings("ignore:`torch.nn.utils.weight_norm` is deprecated")


@pytest.fixture(autouse=True)
def no_gradients():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def assert_follows(function, changes, *args):
    """Each change alters the result, and each call takes the fast path."""
    fast = supple.compile(function)
    before = assert_like_eager(fast, function, *args)
    for change in changes:
        with counting() as grown:
            assert_like_eager(fast, function, *args)
        assert grown["captures"] == 0
        change()
        after = assert_like_eager(fast, function, *args)
        assert not torch.allclose(after, before)
        before = after


@dataclasses.dataclass(slots=True)
class Slotted:
    gain: float = 2.0


class Level(enum.Enum):
    LOW = 2.0
    HIGH = 3.0


def test_settings_in_any_python_object(monkeypatch):
    slotted, space = Slotted(), argparse.Namespace(inner=types.SimpleNamespace(level=Level.LOW))
    table, names = collections.ChainMap({}, {None: 1.0}), {"a"}
    big = dict.fromkeys(range(5000), 1.0)

    def f(x):
        shift = table[None] + big[4321] + len(os.environ.get("SHIFT", "")) + ("b" in names)
        return x * slotted.gain * space.inner.level.value + shift + getattr(f, "extra", 0)

    changes = [
        lambda: setattr(slotted, "gain", 5.0),
        lambda: setattr(space.inner, "level", Level.HIGH),
        lambda: table.update({None: 4.0}),
        lambda: big.update({4321: 7.0}),
        lambda: monkeypatch.setenv("SHIFT", "abc"),
        lambda: names.add("b"),
        lambda: setattr(f, "extra", 2),
    ]
    assert_follows(f, changes, randn(4))


def test_patched_code(monkeypatch):
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.linear, self.act = nn.Linear(4, 4), nn.Softsign()

        def mix(self, x, by=2.0):
            return self.act(self.linear(x)).relu() * by + functional.relu(x)

        def forward(self, x):
            return self.mix(x)

    class Doubling(nn.Module):
        def forward(self, weight):
            return weight * 2

    model = Block()
    changes = [
        lambda: setattr(Block.mix, "__defaults__", (3.0,)),
        lambda: monkeypatch.setattr(nn.Softsign, "forward", lambda self, x: x),
        lambda: monkeypatch.setattr(torch, "relu", torch.sin),
        lambda: monkeypatch.setattr(torch.Tensor, "relu", torch.Tensor.cos),
        lambda: nn.utils.parametrize.register_parametrization(model.linear, "weight", Doubling()),
        lambda: hooks.enter_context(
            nn.modules.module.register_module_forward_hook(lambda module, args, y: y + 1)
        ),
        lambda: setattr(Block.mix, "__code__", (lambda self, x, by: x - by).__code__),
        lambda: setattr(model, "mix", torch.exp),
    ]
    with contextlib.ExitStack() as hooks:
        assert_follows(model, changes, randn(3, 4))


def test_weights_in_any_place_are_followed():
    first, second, third = randn(4), randn(4), randn(4)
    table, pair, slotted = {"w": first}, (first, second), Slotted(third)

    def f(x, default=second):
        return x * table["w"] + pair[0] * default + slotted.gain * table["w"].shape[0]

    changes = [
        lambda: table.update(w=randn(4)),
        lambda: table.update(w=randn(1)),
        lambda: second.add_(1),
        lambda: setattr(slotted, "gain", randn(4)),
    ]
    assert_follows(f, changes, randn(4))


def test_a_module_may_be_made_in_a_call_after_dynamo_has_run():
    x = torch.randn(3, 4)
    torch.compile(lambda x: x + 1, backend="eager")(x)
    layers = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 2))
    with torch.no_grad(), counting() as grown:
        torch.testing.assert_close(supple.compile(lambda x: layers[:2](x))(x), layers[:2](x))
    assert (grown["captures"], grown["eager_calls"]) == (1, 0)


def test_a_compiled_function_inside_another_is_traced_through():
    weight = randn(3)
    inner = supple.compile(nn.Linear(3, 3))
    inner(weight)
    changes = [lambda: weight.add_(1), lambda: setattr(inner, "bias", nn.Parameter(randn(3)))]
    assert_follows(lambda x: x + inner(weight) + inner.bias, changes, randn(3))


@pytest.mark.parametrize("order", [1, -1])
def test_which_arguments_are_the_same_object(order):
    def f(query, key, seen, more):
        seen.append(1)
        return (query * 2 if query is key else query - key) + len(more)

    fast, a, b = supple.compile(f), randn(3), randn(3)
    for query, key, is_shared in [(a, a, False), (a, b, False), (a, b, True), (b, b, True)][
        ::order
    ]:
        ours, theirs = [], []
        with counting() as grown:
            got = fast(query, key, ours, ours if is_shared else [])
        torch.testing.assert_close(got, f(query, key, theirs, theirs if is_shared else []))
        assert (ours, grown["eager_calls"]) == ([1], 0)


def test_an_argument_that_is_a_part_of_the_model():
    anchor, log = randn(3), []

    def f(x, notes):
        notes.append(0)
        return (x if x is anchor else -x) + len(log)

    fast = supple.compile(f)
    torch.testing.assert_close(fast(anchor.clone(), []), -anchor)
    torch.testing.assert_close(fast(anchor, []), anchor)
    torch.testing.assert_close(fast(anchor.clone(), log), 1 - anchor)


def test_foreign_objects_beside_the_tensors_matter_only_if_they_are_read():
    def batch(rows):
        made = collections.UserDict(x=randn(rows))
        made.encodings = [collections.deque() for _ in range(rows)]
        return made

    passes = supple.compile(lambda batch: (batch["x"] + 1, batch.encodings))
    counts = supple.compile(lambda batch: batch["x"] * 0 + len(batch.encodings))
    with counting() as grown:
        for given in map(batch, (2, 3, 4)):
            assert passes(given)[1] is given.encodings
    assert (grown["captures"], grown["eager_calls"]) == (1, 0)
    assert [counts(batch(rows))[0] for rows in (2, 3)] == [2, 3]


def test_a_dict_whose_methods_serve_for_attributes():
    class Dotted(dict):
        __getattr__, __setattr__ = dict.get, dict.__setitem__

    settings = Dotted(gain=2.0, calls=0)
    assert_follows(lambda x: x * settings.gain, [lambda: settings.update(gain=3.0)], randn(2))

    def counts(x):
        settings.calls += 1
        return x

    fast = supple.compile(counts)
    assert [(fast(randn(2)), settings.calls)[1] for _ in range(3)] == [1, 2, 3]


def test_an_argument_that_equals_an_old_object():
    class Mode:
        pass

    chosen, x = Mode(), randn(2)

    def f(x, mode):
        return x + 1 if mode == chosen else x - 1

    fast = supple.compile(f)
    for mode in (Mode(), chosen, Mode(), chosen):
        assert_like_eager(fast, f, x, mode)
    torch.testing.assert_close(supple.export(f, (x, chosen))(x), x + 1)


def test_a_truth_about_sizes_is_true_or_false_itself():
    def f(x):
        return x.cumsum(0) if (x.shape[0] > 2) is True else x

    fast = supple.compile(f)
    for rows in (3, 2, 5):
        assert_like_eager(fast, f, randn(rows))


def test_arrays_and_wrappers_that_the_call_makes():
    weight = randn(3)

    def copies(x):
        array = np.zeros(3, np.float32)
        y = x * torch.autograd.Variable(weight) + torch.tensor(array)
        array[0] = 4
        return y + torch.tensor(array)

    def shares(x):
        array = np.ones(3, np.float32)
        torch.from_numpy(array).mul_(2)
        return x * float(array[0])

    assert_follows(copies, [lambda: weight.add_(1)], randn(3))
    assert supple.compile(shares)(torch.ones(1)).tolist() == [2]


def test_a_generator_ends_when_it_would_in_eager(capsys):
    state = types.SimpleNamespace(depth=0)

    def nested():
        state.depth += 1
        try:
            yield from range(3)
        finally:
            state.depth -= 1

    def leaves_early(x, prints):
        for _ in nested():
            if prints:
                print(state.depth)
            break
        return x + state.depth

    fast = supple.compile(leaves_early)
    assert [fast(torch.zeros(1), prints).item() for prints in (False, True, False)] == [0, 0, 0]
    gc.collect()
    assert (state.depth, capsys.readouterr().out) == (0, "1\n")


def test_what_is_asked_of_a_tensor_gets_the_real_ones_answer():
    def f(x):
        length = x.shape[0]
        facts = [isinstance(length, int), type(length) is int, type(x) is torch.Tensor]
        facts += [isinstance(x, nn.Parameter), x.requires_grad, hasattr(x, "tag")]
        return x + sum(fact * 2**i for i, fact in enumerate(facts))

    fast, tagged = supple.compile(f), randn(2)
    tagged.tag = None
    for x in [randn(2), randn(2, requires_grad=True), nn.Parameter(randn(2)), tagged, randn(5)]:
        torch.testing.assert_close(fast(x), f(x))


def test_sizes_in_text_and_in_errors_that_are_caught():
    table = {"rows3": 5.0, (4,): 7.0}

    def by_text(x):
        return x + table.get(f"rows{x.shape[0]}", 0.0), ""

    def in_the_result(x):
        return x, f"class{x.shape[0]}"

    def by_length(x):
        return x + len(str(x.shape[0])), ""

    def by_key(x):
        try:
            return x + table.get(tuple(x.shape), 1.0), ""
        except TypeError:
            return x, ""

    for f in (by_text, in_the_result, by_length, by_key):
        fast = supple.compile(f)
        for x in (randn(3), randn(4), randn(5)):
            (got, text), (want, wanted_text) = fast(x), f(x)
            torch.testing.assert_close(got, want)
            assert text == wanted_text


def test_results_that_the_model_holds_or_repeats_keep_their_identity():
    options = {"a": [1]}

    def f(x):
        parts = [x + 1]
        return options, parts, parts, {1, 2}

    fast = supple.compile(f)
    for _ in range(3):
        held, first, second, numbers = fast(randn(2))
        assert (held is options, first is second, numbers) == (True, True, {1, 2})
        numbers.add(3)


@pytest.mark.parametrize(
    "wrap",
    [
        nn.utils.weight_norm,
        nn.utils.spectral_norm,
        parametrizations.weight_norm,
        functools.partial(prune.l1_unstructured, name="weight", amount=0.5),
    ],
)
def test_reparametrised_weights_are_compiled_and_exported(wrap):
    model = wrap(nn.Conv1d(3, 4, 3)).eval()
    source = next(weight for name, weight in model.named_parameters() if name != "bias")
    assert_follows(model, [lambda: source.add_(1)], x := randn(2, 3, 9))
    torch.testing.assert_close(supple.export(model, x)(x), model(x))
    source.mul_(2)
    supple.compile(model)(x)
    computed = model.weight
    model(x)
    assert type(computed) is torch.Tensor
    torch.testing.assert_close(computed, model.weight)


def test_what_a_call_stores_is_stored_by_each_call():
    class Remembering(nn.Module):
        def __init__(self):
            super().__init__()
            self.body = nn.Sequential(nn.Linear(3, 3), nn.ReLU())
            self.register_buffer("count", torch.zeros(()))

        def forward(self, x):
            self.count += 1
            self.parts = []
            self.parts.append(self.body(x))
            return self.parts[0] * 2

    model, seen = Remembering(), {}
    model.body[0].register_forward_hook(lambda module, args, y: seen.__setitem__("first", y))
    fast = supple.compile(model)
    with counting() as grown:
        for rows in (2, 5, 3):
            y = fast(x := randn(rows, 3))
            torch.testing.assert_close(model.parts, [y / 2])
            torch.testing.assert_close(seen["first"], functional.linear(x, *model.parameters()))
    assert (grown["captures"], grown["eager_calls"], model.count) == (1, 0, 3), fast.explain()


@pytest.mark.parametrize("keeper", ["lru_cache", "cached_property", "dict", "slots"])
def test_a_cache_is_filled_with_real_tensors_and_then_used(keeper):
    table, slotted = {}, Slotted(None)
    cached = functools.lru_cache(lambda: torch.arange(4.0))

    class Ramp(nn.Module):
        @functools.cached_property
        def once(self):
            return torch.arange(4.0)

        def forward(self, x):
            if keeper == "dict":
                return x + table.setdefault("ramp", torch.arange(4.0))
            if keeper == "slots" and slotted.gain is None:
                slotted.gain = torch.arange(4.0)
            return x + (self.once if keeper == "cached_property" else 0) + self.other()

        def other(self):
            return cached() if keeper == "lru_cache" else slotted.gain if keeper == "slots" else 0

    model, x = Ramp(), randn(2, 4)
    with contextlib.suppress(supple.Error):
        supple.export(model, x)
    fast = supple.compile(model)
    torch.testing.assert_close(fast(x), x + torch.arange(4.0))
    assert type(assert_like_eager(fast, model, x)) is torch.Tensor


@pytest.mark.parametrize("trains", [False, True])
def test_other_threads_see_the_real_model_during_a_trace(trains, monkeypatch):
    model, x, seen = nn.utils.weight_norm(nn.Linear(3, 3)), randn(2, 3), []
    want = model(x)

    def look():
        with torch.no_grad():
            seen.append((type(model.weight), type(model.weight_v), torch.allclose(model(x), want)))

    # The trace asks for a weight's stand-in in the middle of the model's code.
    make = WeightMode._stand_in

    def look_and_make(*args):
        (thread := threading.Thread(target=look)).start()
        thread.join()
        return make(*args)

    fast = supple.compile(model)
    monkeypatch.setattr(WeightMode, "_stand_in", look_and_make)
    with torch.set_grad_enabled(trains):
        torch.testing.assert_close(fast(x), want)
    assert set(seen) == {(torch.Tensor, nn.Parameter, True)}


def test_packages_may_be_installed_anywhere(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path], check=True)
    code = f"""
import site; site.addsitedir({sysconfig.get_path("purelib")!r})
import supple, torch
supple.compile(torch.nn.Linear(3, 2).requires_grad_(False))(torch.ones(1, 3))
print(supple.stats()["captures"], supple.stats()["eager_calls"])
"""
    assert subprocess.check_output([tmp_path / "bin/python", "-c", code]).split() == [b"1", b"0"]
