"""What a compiled call owes its caller: ordinary results, its threads and a harmless report."""

import copy
import functools
import os
import subprocess
import sys

import pytest
import torch
from torch import nn, randn
from torch_support import assert_like_eager, compile_by, counting

import supple


@pytest.fixture(autouse=True)
def inference():
    torch.manual_seed(0)
    torch._dynamo.reset()
    with torch.no_grad():
        yield


def test_results_can_be_resized(way):
    def f(x):
        return x.t() + 1, x.sum(), x[:0] * 2, x > 0

    x = randn(3, 5)
    for got, want in zip(compile_by(way, f)(x), f(x), strict=True):
        count, view = want.numel(), got.view(got.shape)
        torch.testing.assert_close(got.resize_(5000)[:count], want.resize_(5000)[:count])
        got.fill_(1)
        assert view.all()
        got.untyped_storage().resize_(0)


def test_a_programs_results_can_be_resized():
    x = randn(3)
    result = supple.export(torch.neg, x)(x)
    assert torch.equal(result.resize_(5000)[:3], -x)


@pytest.mark.parametrize("mode", ["default", "max-autotune-no-cudagraphs", "reduce-overhead"])
def test_the_backend_takes_any_mode(mode):
    model = nn.Linear(4, 3)
    assert_like_eager(torch.compile(model, backend="supple", mode=mode), model, randn(2, 4))


@pytest.mark.parametrize(
    ("options", "text"),
    [({"thread": 2}, "no option 'thread'; it takes 'threads'"), ({"threads": 0}, "not 0")],
)
def test_the_backend_names_a_bad_option(options, text):
    with pytest.raises(RuntimeError, match=text):
        torch.compile(nn.Linear(4, 3), backend="supple", options=options)(randn(2, 4))


WORKERS = """
import pathlib, torch, supple
def has_workers(fast):
    fast(torch.ones(512, 512))
    names = pathlib.Path("/proc/self/task").glob("*/comm")
    return "supple\\n" in [name.read_text() for name in names]
model = torch.nn.Linear(512, 512).requires_grad_(False)
torch.set_num_threads(2)
print(has_workers(torch.compile(model, backend="supple", options={"threads": 1})))
print(has_workers(supple.compile(model, threads=1)))
torch.set_num_threads(1)
fast = supple.compile(model)
print(has_workers(fast))
torch.set_num_threads(2)
print(any(has_workers(fast) for _ in range(1000)))
"""


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="one CPU never needs workers")
def test_workers_start_only_once_the_thread_count_allows(monkeypatch):
    monkeypatch.delenv("SUPPLE_NUM_THREADS", raising=False)
    printed = subprocess.check_output([sys.executable, "-c", WORKERS], text=True)
    assert printed.split() == ["False", "False", "False", "True"]


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1d(4)

    def forward(self, x, position, cache):
        cache["all"] = torch.cat([cache["all"], x])
        row = x.index_select(0, position)
        position.add_(1)
        return nn.functional.dropout(self.norm(x) + row, 0.5)


@pytest.mark.parametrize("has_gradients", [False, True])
def test_a_report_has_the_effects_of_one_call(has_gradients):
    model, x, found = Stateful(), randn(3, 4), []
    for call in (lambda fast, *args: fast(*args), supple.report):
        twin, position, cache = copy.deepcopy(model), torch.tensor([2]), {"all": x * 2}
        torch.manual_seed(1)
        with torch.set_grad_enabled(has_gradients):
            result = call(supple.compile(twin), x, position, cache)
        found.append((dict(twin.state_dict()), position, cache, torch.get_rng_state()))
    torch.testing.assert_close(*found)
    assert (twin.norm.num_batches_tracked, position, len(cache["all"])) == (1, 3, 6)
    assert "kernels" in str(result)


SEEN = []


@torch.library.custom_op("supple_tests::noted", mutates_args=())
def noted(x: torch.Tensor) -> torch.Tensor:
    SEEN.append(x.shape)
    return x.clone()


noted.register_fake(torch.empty_like)


def test_a_report_runs_an_op_of_pytorchs_once():
    with pytest.warns(UserWarning, match="noted"):
        report = supple.report(supple.compile(lambda x: noted(x.sin()).exp()), randn(5))
    assert SEEN == [(5,)]
    assert "exp" in str(report)


def test_a_report_on_a_program_takes_one_seed():
    x = randn(4)
    program, states = supple.export(lambda x: x + torch.rand_like(x), x), []
    for call in (program, lambda x: supple.report(program, x)):
        torch.manual_seed(1)
        call(x)
        states.append(torch.get_rng_state())
    assert torch.equal(*states)


SPELLINGS = [
    lambda f, a, b: f(a, b),
    lambda f, a, b: f(a, b=b),
    lambda f, a, b: f(a=a, b=b),
    lambda f, a, b: f(b=b, a=a),
]


def subtract(a, b):
    return a - 2 * b


class Subtract(nn.Module):
    def forward(self, a, b):
        return a - 2 * b


class Subtracter:
    def __call__(self, a, b, *rest, **more):
        return a - 2 * b


def assert_spellings_match(fast, model, captures=None):
    with counting() as grown:
        for call in SPELLINGS:
            a, b = randn(3), randn(3)
            torch.testing.assert_close(call(fast, a, b), call(model, a, b))
    assert grown["eager_calls"] == 0
    assert captures in (None, grown["captures"])


@pytest.mark.parametrize("first", range(4))
@pytest.mark.parametrize("model", [subtract, Subtract(), Subtract().forward, Subtracter()])
def test_positional_and_named_arguments_share_a_capture(model, first):
    fast = supple.compile(model)
    SPELLINGS[first](fast, randn(3), randn(3))
    assert_spellings_match(fast, model, captures=0)


def test_spellings_share_a_capture_for_training():
    fast = supple.compile(subtract)
    a, b = (randn(3, requires_grad=True) for _ in range(2))
    with torch.enable_grad():
        fast(a, b).sum().backward()
        with counting() as grown:
            gradients = torch.autograd.grad(fast(b=b, a=a).sum(), (a, b))
    torch.testing.assert_close(gradients, (a.grad, b.grad))
    assert (grown["captures"], grown["eager_calls"]) == (0, 0)


def test_containers_and_constants_are_matched_by_name():
    def f(x, seen, *, scale, other):
        seen.append(x * scale)
        return other

    fast, x = supple.compile(f), randn(3)
    fast(x, [], scale=True, other=[x])
    for scale, captures in [(True, 0), (False, 1)]:
        seen, other = [], [x]
        with counting() as grown:
            assert fast(other=other, scale=scale, **{"SEEN".lower(): seen}, x=x) is other
        torch.testing.assert_close(seen, [x * scale])
        assert grown["captures"] == captures


def test_extra_keywords_keep_their_order():
    def f(a, /, b, **more):
        return torch.cat([a, b, *more.values()])

    fast = supple.compile(f)
    w, x, y, z = randn(4, 2)
    for args, kwargs, captures in [
        ((w, x), {"a": y, "c": z}, 1),
        ((w,), {"a": y, "b": x, "c": z}, 0),
        ((w, x), {"c": z, "a": y}, 1),
    ]:
        with counting() as grown:
            assert_like_eager(fast, f, *args, **kwargs)
        assert grown["captures"] == captures


def test_a_call_that_does_not_bind_raises_after_one_that_does():
    def f(a, /, b, c=0, *, d):
        return a + b + c + d

    fast = supple.compile(f)
    w, x, y = randn(3, 2)
    fast(w, x, d=y)
    for args, kwargs in [
        ((w, x, y), {}),
        ((w, x), {"b": y}),
        ((w,), {"c": x, "d": y}),
        ((), {"a": w, "b": x, "d": y}),
    ]:
        with pytest.raises(TypeError):
            fast(*args, **kwargs)


def telling(function):
    """The result shows how the arguments were passed."""

    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs) + len(args) + 10 * (list(kwargs)[:1] == ["b"])

    return wrapper


def count_before(module, args):
    return tuple(x + len(args) for x in args)


def count_after(module, args, *rest):
    return rest[-1] + len(args)


def swap_keywords(module, args, kwargs):
    return args, dict(zip(sorted(kwargs), kwargs.values(), strict=True))


def wrap(owner, name, patch):
    patch.setattr(owner, name, telling(getattr(owner, name)))


OBSERVERS = {
    "pre_hook": lambda m, patch: m.register_forward_pre_hook(count_before),
    "keyword_pre_hook": lambda m, patch: m.register_forward_pre_hook(
        swap_keywords, with_kwargs=True
    ),
    "hook": lambda m, patch: m.register_forward_hook(count_after),
    "keyword_hook": lambda m, patch: m.register_forward_hook(count_after, with_kwargs=True),
    "global_pre_hook": lambda m, patch: nn.modules.module.register_module_forward_pre_hook(
        count_before
    ),
    "global_hook": lambda m, patch: nn.modules.module.register_module_forward_hook(count_after),
    "own_forward": lambda m, patch: wrap(m, "forward", patch),
    "class_forward": lambda m, patch: wrap(type(m), "forward", patch),
    "class_call": lambda m, patch: wrap(type(m), "__call__", patch),
    "module_call": lambda m, patch: wrap(nn.Module, "__call__", patch),
    "own_call_impl": lambda m, patch: wrap(m, "_call_impl", patch),
    "module_call_impl": lambda m, patch: wrap(nn.Module, "_call_impl", patch),
}


@pytest.mark.parametrize("is_late", [False, True])
@pytest.mark.parametrize("name", OBSERVERS)
def test_code_that_can_tell_how_arguments_are_passed_sees_it(name, is_late, monkeypatch, request):
    model = Subtract()
    fast = supple.compile(model)
    if is_late:
        assert_spellings_match(fast, model, captures=1)
    if handle := OBSERVERS[name](model, monkeypatch):
        request.addfinalizer(handle.remove)
    assert_spellings_match(fast, model)


def test_new_code_with_other_names_is_seen(monkeypatch):
    fast, a, b = supple.compile(subtract), randn(3), randn(3)
    fast(a, b)
    monkeypatch.setattr(subtract, "__code__", (lambda b, a: b - 2 * a).__code__)
    assert_like_eager(fast, subtract, a=a, b=b)


def test_a_decorator_sees_how_arguments_are_passed():
    model = telling(subtract)
    assert_spellings_match(supple.compile(model), model, captures=4)
