"""With logging on, each capture and each plan says what caused it."""

import inspect
import io
import logging
import threading

import numpy as np
import pytest
import torch
from torch import nn
from torch_support import compile_by, counting

import supple

X = torch.ones(6, 4)


@pytest.fixture
def logged(caplog):
    """Gives the lines that some work logs."""
    caplog.set_level(logging.INFO, "supple")

    def run(work):
        caplog.clear()
        work()
        return [record.getMessage() for record in caplog.records if record.name == "supple"]

    with torch.no_grad():
        yield run


def line_of(function, offset):
    return f"test_log.py:{inspect.getsourcelines(function)[1] + offset}"


def branching(x):
    if x.shape[0] > 4:
        return x * 2
    return x + 1


def unbinding(x):
    return sum(x.unbind(1))


def test_a_branch_on_a_size_names_its_line_and_the_callers(logged):
    fast = supple.compile(branching)
    place = line_of(branching, 1)
    first = logged(lambda: fast(X))
    assert "branching: a new capture, because this is its first call" in first[0]
    assert f"it holds while x.shape[0] > 4 ({place})" in first[-1]
    assert logged(lambda: fast(torch.ones(9, 2))) == []

    def caller():
        fast(torch.ones(2, 4))

    assert logged(caller)[0] == (
        f"branching: a new capture, because {place} needed x.shape[0] > 4, and now x.shape[0] is 2"
        f" (called from {line_of(caller, 1)})"
    )


def test_a_fixed_size_names_its_line(logged):
    fast = supple.compile(unbinding)
    fast(X)
    place = line_of(unbinding, 1)
    assert (
        f"{place} needed x.shape[1] == 4, and now x.shape[1] is 3"
        in logged(lambda: fast(torch.ones(6, 3)))[0]
    )
    assert f"x.shape[1] == 4 ({place})" in logged(lambda: supple.export(unbinding, X))[-1]


def test_a_programs_check_names_the_line_too():
    with pytest.raises(supple.Error, match=f"for other sizes by {line_of(branching, 1)}"):
        supple.export(branching, X)(torch.ones(2, 4))


def general(x, mode="a", extra=None):
    return x * 2 if mode == "a" else x * 3


@pytest.mark.parametrize(
    ("first", "second", "cause"),
    [
        ((X,), (X.double(),), "the dtype of x was torch.float32, and is now torch.float64"),
        ((X,), (X[0],), "the rank of x was 2, and is now 1"),
        ((X,), (X.T,), "the order of axes in memory of x was [0, 1], and is now [1, 0]"),
        ((X,), (X, "a"), "there were 1 positional arguments, and now are 2"),
        ((X, "a"), (X, "b\n"), "mode was 'a', and is now 'b\\n'"),
        ((X, "a", None), (X, "a", X), "extra was None, and is now a tensor"),
        ((X, "a", X + 1), (X, "a", None), "extra was a tensor, and is now None"),
        ((X, "a", X), (X, "a", X + 1), "extra is no longer the same object as an earlier argument"),
        ((X, "a", [X]), (X, "a", [X, X]), "extra had 1 items, and now has 2"),
        ((X, "a", {"k": [1]}), (X, "a", {"k": [2]}), "extra.k.0 was 1, and is now 2"),
        ((X, "a", {"k": X}), (X, "a", {"j": X}), "the keys of extra were ['k'], and are now ['j']"),
    ],
)
def test_a_changed_argument_is_named(logged, first, second, cause):
    fast = supple.compile(general)
    fast(*first)
    assert f"because {cause} (" in logged(lambda: fast(*second))[0]


def test_another_way_to_pass_arguments_is_named(logged):
    fast = supple.compile(lambda *args, **kwargs: torch.neg(*args, **kwargs))
    fast(X)
    assert "positional" in logged(lambda: fast(input=X))[0]


def test_modes_and_attributes_are_named(logged):
    model = nn.Sequential(nn.Linear(4, 4), nn.LeakyReLU(0.5), nn.Dropout(0.0))
    fast = supple.compile(model)
    fast(X)
    assert not logged(lambda: fast(input=X))
    model[1].negative_slope = 0.25
    assert "1.negative_slope was 0.5, and is now 0.25" in logged(lambda: fast(X))[0]
    model.eval()
    assert "2.training was True, and is now False" in logged(lambda: fast(X))[0]
    with torch.enable_grad():
        lines = logged(lambda: fast(X).sum().backward())
    assert "torch.is_grad_enabled() was False, and is now True" in lines[0]
    assert any("needs its backward" in line for line in lines)


def test_a_changed_weight_is_named(logged):
    model = nn.Linear(4, 4)
    fast = supple.compile(model)
    fast(X)
    model.bias.add_(1)
    assert 'the weight "bias" has changed, so' in logged(lambda: fast(X))[0]
    supple.refresh()
    assert "refresh() was called" in logged(lambda: fast(X))[0]


def test_the_backend_gives_dynamos_reason(logged):
    fast = compile_by("backend", branching)
    assert "for the first time" in logged(lambda: fast(X))[0]
    cause = logged(lambda: fast(torch.ones(2, 4)))[0]
    assert "a guard of Dynamo's failed" in cause
    assert line_of(branching, 1) in cause


def test_each_plan_gives_its_fact_and_the_op_that_asked(logged, sir):
    text = 'graph(%x: f32[m], %y: f32[n]) { %z = add %x, %y at "model.py:7"\n return %z }'
    one, three = np.ones(1, np.float32), np.ones(3, np.float32)

    def work():
        program = sir(text)
        for inputs in [(three, three), (one, three), (one, three), (three[:0], three[:0])]:
            program(*inputs)
        program(np.ones(6, np.float32)[::2], three)

    with counting() as grown:
        lines = logged(work)
    assert len(lines) == grown["captures"] + grown["concretizations"] == 5
    assert "graph.sir: a new plan, because m is 1, which broadcasts in model.py:7: add" in lines[2]
    assert "m is 0, which empties" in lines[3]
    assert 'input "x" is not row-major: its strides are (any)' in lines[4]
    assert f"(called from {line_of(work, 4)})" in lines[4]


def test_an_empty_size_names_the_op_and_a_closed_log_fails_no_call(logged, sir, monkeypatch):
    program = sir('graph(%x: f32[m, n]) { %y = neg %x at "model.py:7"\n return %y }')
    assert "empties model.py:7: neg" in logged(lambda: program(np.ones((0, 2), np.float32)))[0]
    monkeypatch.setenv("SUPPLE_LOG", "1")
    monkeypatch.setenv("SUPPLE_NUM_THREADS", "none")
    monkeypatch.setattr("sys.stderr", closed := io.StringIO())
    closed.close()
    assert program(np.ones((2, 0), np.float32)).shape == (2, 0)


def test_a_handler_may_use_the_program_that_is_logging(logged, sir):
    program = sir("graph(%x: f32[m, n]) { return neg %x }")
    texts = []

    class Explaining(logging.Handler):
        def emit(self, record):
            other = threading.Thread(target=lambda: texts.append(program.explain()))
            other.start()
            other.join(30)

    logging.getLogger("supple").addHandler(handler := Explaining())
    try:
        logged(lambda: program(np.ones((0, 2), np.float32)))
    finally:
        logging.getLogger("supple").removeHandler(handler)
    assert texts == [program.explain()]


def test_the_variable_logs_to_standard_error(command, sir, tmp_path, monkeypatch, capsys):
    sir("graph(%x: f32[n]) { return neg %x }")
    assert capsys.readouterr().err == command("explain", tmp_path / "graph.sir").stderr == ""
    monkeypatch.setenv("SUPPLE_LOG", "1")
    supple.load(tmp_path / "graph.sir")
    for text in (capsys.readouterr().err, command("explain", tmp_path / "graph.sir").stderr):
        assert "supple: graph.sir: a general plan, for any sizes" in text
