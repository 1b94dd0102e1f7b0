"""What a compiled call owes its caller: ordinary results, its threads and a harmless report."""

import copy
import os
import subprocess
import sys

import pytest
import torch
from torch import nn, randn
from torch_support import assert_like_eager, compile_by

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
