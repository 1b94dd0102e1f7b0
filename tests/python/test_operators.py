"""What operators do to a service: they replace its files, interrupt it, copy it and stop it."""

import contextlib
import copy
import os
import pickle
import shutil
import signal
import subprocess
import sys
import threading

import numpy as np
import onnx
import onnx.parser
import pytest
import torch

import supple

ENDLESS = """graph(%x: f32[n], %count: i64[]) {
    return loop %count, %x, graph(%i: i64, %a: f32[n]) {
        %yes = constant value=bool[]{true}
        %b = tanh %a
        return %yes, %b } }"""


def write_table(path, rows, value, **options):
    """A model that gives `value` squared, from one weight that is packed and one that is not."""
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["" : 20]>
        g (int64[n] i) => (float[n, 64] y) { found = Gather(table, i) y = MatMul(found, w) }""")
    weights = {"table": np.full((rows, 64), value, "f"), "w": np.eye(64, dtype="f") * value}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(w, k) for k, w in weights.items())
    path.parent.mkdir(exist_ok=True)
    onnx.save(model, source := path.with_suffix(".onnx"), **options)
    if source != path:
        supple.load(source).save(path)
    return path


@pytest.mark.parametrize("rows", [100, 40_000], ids=["small", "large"])
@pytest.mark.parametrize("cache", ["cache", "other/m.supple/no folder"])
def test_a_served_file_may_be_overwritten_or_cut_short(tmp_path, monkeypatch, rows, cache):
    served = write_table(tmp_path / "m.supple", rows, 2)
    other = write_table(tmp_path / "other/m.supple", rows, 3)
    monkeypatch.setenv("SUPPLE_CACHE_DIR", str(tmp_path / cache))
    program = supple.load(served)
    shutil.copyfile(other, served)
    assert program([rows - 1])[0, 0] == 4
    assert supple.load(served)([rows - 1])[0, 0] == 9
    for path in filter(os.path.isfile, tmp_path.rglob("*")):
        os.truncate(path, 0)
    assert program([rows // 2])[0, 0] == 4
    assert pickle.loads(pickle.dumps(program))([0])[0, 0] == 4
    program.save(served)
    assert supple.load(served)([0])[0, 0] == 4


@pytest.mark.parametrize("name", ["m.supple", "m.onnx", "weights"])
def test_a_load_beside_cp_gives_one_model_or_an_error(tmp_path, name):
    rows = 40_000
    model = "m.onnx" if name == "weights" else name
    options = {"save_as_external_data": True, "location": name} if name == "weights" else {}
    for folder, value in [("served", 2), ("2", 2), ("3", 3)]:
        write_table(tmp_path / folder / model, rows, value, **options)
    is_over = threading.Event()

    def overwrite():
        while not is_over.wait(0.003):
            for version in "32":
                shutil.copyfile(tmp_path / version / name, tmp_path / "served" / name)

    (writer := threading.Thread(target=overwrite)).start()
    try:
        for _ in range(30):
            with contextlib.suppress(supple.Error):
                program = supple.load(tmp_path / "served" / model)
                assert set(program(np.arange(0, rows, 99)).flat) in ({4}, {9})
    finally:
        is_over.set()
        writer.join()
    assert supple.load(tmp_path / "served" / model)([0])[0, 0] == 4


@contextlib.contextmanager
def interrupted():
    """Expects a signal's handler to stop what runs inside."""
    outer = signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.05)
    try:
        with pytest.raises(KeyboardInterrupt):
            yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, outer)


def test_ctrl_c_stops_a_loop_and_the_program_still_works(sir, tmp_path):
    sir(ENDLESS).save(tmp_path / "m.supple")
    for program in (sir(ENDLESS), supple.load(tmp_path / "m.supple")):
        with interrupted():
            program([1.0], 2**62)
        assert program([1.0], 2) == pytest.approx(np.tanh(np.tanh(1)))


def test_ctrl_c_stops_a_loop_in_a_compiled_function():
    def count_to(limit):
        return torch.while_loop(lambda i: i < limit, lambda i: (i + 1,), (torch.tensor(0),))[0]

    fast = supple.compile(count_to)
    assert fast(torch.tensor(3)) == 3
    far = torch.tensor(2**62)
    with interrupted():
        fast(far)
    assert fast(torch.tensor(5)) == 5


AT_EXIT = """
import os, sys, threading, time
import numpy as np
import supple

def serve(work, has_begun):
    while True:
        has_begun.set()
        work()

class Slow:
    def __del__(self, sleep=time.sleep):
        sleep(0.05)  # The threads ask for the GIL while Python is shutting down.

def start(*works):
    for work in works:
        threading.Thread(target=serve, args=(work, begun := threading.Event()), daemon=True).start()
        begun.wait()
    sys.modules["slow"] = Slow()
"""


def assert_exits_cleanly(code, *arguments):
    words = [sys.executable, "-c", f"{AT_EXIT}{code}\nsys.exit(7)", *map(str, arguments)]
    result = subprocess.run(words, capture_output=True, text=True, timeout=100)
    assert (result.returncode, result.stderr) == (7, "")


def test_exit_while_daemon_threads_call_and_compile(tmp_path):
    (path := tmp_path / "m.sir").write_text(ENDLESS)
    code = """
program = supple.load(sys.argv[1])
os.environ["SUPPLE_CACHE_DIR"] = os.devnull
x, count = np.ones(3, np.float32), np.array(10)
start(lambda: program(x, count), lambda: program([1.0], 1), lambda: program(x, 2**62),
      lambda: supple.load(sys.argv[1]), program.explain)"""
    assert_exits_cleanly(code, path)


def test_exit_while_daemon_threads_call_compiled_functions():
    code = """
import torch, warnings
warnings.simplefilter("ignore")
x = torch.rand(300, 300)
functions = [torch.exp, torch.digamma, torch.rand_like, lambda x: {"y": x.clone().relu_()}]
works = [lambda fast=supple.compile(function): fast(x) for function in functions]
for work in works:
    work()
start(*works)"""
    assert_exits_cleanly(code)


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda program: pickle.loads(pickle.dumps(program))]
)
def test_a_copy_keeps_its_options(sir, tmp_path, clone):
    text = "graph(%x: f32[n]) { %a = exp %x \n %b = exp %x \n return %a, %b }"
    program = clone(clone(sir(text, threads=5, disabled_passes="eliminate-common-subexpressions")))
    assert "5 threads" in program.explain()
    program.save(path := tmp_path / "m.supple", targets=["aarch64"])
    # With no code for this machine, it is compiled again as it is unpickled.
    foreign = supple.Program.__new__(supple.Program)
    foreign.__setstate__((path.read_bytes(), *program.__getstate__()[1:]))
    assert "exp x2" in foreign.explain()


def test_a_program_that_needs_pytorch_can_be_copied():
    with pytest.warns(UserWarning, match="digamma"):
        program = supple.export(torch.digamma, (x := torch.rand(3),))
    torch.testing.assert_close(copy.deepcopy(program)(x), x.digamma())
