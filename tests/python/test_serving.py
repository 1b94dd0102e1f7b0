"""Programs inside a server: saved, pickled, interrupted, idle, and on Ray."""

import os
import pickle
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from models import tokens
from torch_support import counting

import supple

ROOT = Path(__file__).parents[2]
SHAPES = [(1, 1), (1, 9), (3, 40), (0, 4), (2, 1)]


def assert_same_bits(program, original):
    for shape in SHAPES:
        want = original(*tokens(*shape))
        with counting() as grown:
            np.testing.assert_array_equal(program(*tokens(*shape)), want, strict=True)
        assert grown["concretizations"] == 0


def test_a_saved_model_gives_the_same_bits_and_holds_its_weights_once(
    minilm, minilm_path, tmp_path
):
    minilm.save(path := tmp_path / "M.SUPPLE", targets=["x86-64-v3", "x86-64-v4", "aarch64"])
    assert path.stat().st_size < 1.05 * os.path.getsize(minilm_path)
    assert_same_bits(supple.load(path), minilm)


def test_programs_pickle_with_their_code(minilm, tmp_path, monkeypatch):
    monkeypatch.setenv("SUPPLE_CACHE_DIR", str(tmp_path))
    with counting() as grown:
        copy = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(minilm))))
    assert grown["kernels_compiled"] == 0
    copy.release_memory()
    assert_same_bits(copy, minilm)


def test_a_pickle_keeps_its_threads_and_compiles_for_a_cpu_that_it_lacks(sir, tmp_path):
    program = sir("graph(%x: f32[n]) { return neg %x }", threads=5)
    program.save(path := tmp_path / "m.supple", targets=["aarch64"])
    _, *options = program.__getstate__()
    copy = supple.Program.__new__(supple.Program)
    copy.__setstate__((path.read_bytes(), *options))
    assert copy([2.0]) == -2
    assert "5 threads" in copy.explain()


def test_disabled_passes_stay_off_in_code_for_other_targets(sir, tmp_path, monkeypatch):
    text = "graph(%x: f32[n]) { %a = exp %x \n %b = exp %x \n return %a, %b }"
    off = ["eliminate-common-subexpressions"]
    sir(text, disabled_passes=off).save(tmp_path / "m.supple", targets=["x86-64-v3"])
    monkeypatch.setenv("SUPPLE_ISA", "avx2")
    assert "exp x2" in supple.load(tmp_path / "m.supple").explain()


def test_a_program_that_needs_pytorch_refuses_to_pickle():
    with pytest.warns(UserWarning, match="digamma"):
        program = supple.export(torch.digamma, (torch.rand(3),))
    with pytest.raises(supple.Error, match=r"cannot save .*digamma"):
        pickle.dumps(program)


def test_int32_ids_stand_for_int64(minilm):
    inputs = tokens(2, 7)
    narrow = [np.asfortranarray(x, np.int32) for x in inputs]
    np.testing.assert_array_equal(minilm(*narrow), minilm(*inputs))
    np.testing.assert_array_equal(minilm(*map(torch.tensor, narrow)), minilm(*inputs))


def test_ctrl_c_stops_a_compile(sir):
    kernels = 3000
    lines = [f"%y{i} = slice %x, axis=1, start={i}, size={i + 1}" for i in range(kernels)]
    outputs = ", ".join(f"%y{i}" for i in range(kernels))
    before = supple.stats()["kernels_compiled"]

    def interrupt_once_it_compiles(*_):
        if supple.stats()["kernels_compiled"] > before:
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.raise_signal(signal.SIGINT)

    handlers = {
        signal.SIGALRM: interrupt_once_it_compiles,
        signal.SIGINT: signal.default_int_handler,
    }
    outer = {number: signal.signal(number, handler) for number, handler in handlers.items()}
    signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
    try:
        with pytest.raises(KeyboardInterrupt):
            sir("graph(%x: f32[n, 9000]) {\n" + "\n".join(lines) + f"\nreturn {outputs} }}")
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        for number, handler in outer.items():
            signal.signal(number, handler)
    assert supple.stats()["kernels_compiled"] - before < kernels // 2
    assert sir("graph(%x: f32[n]) { return neg %x }")([2.0]) == -2


def test_idle_workers_sleep(sir):
    sir("graph(%x: f32[n]) { return exp %x }", threads=3)(np.zeros(1 << 20, np.float32))

    def states():
        texts = [path.read_text() for path in Path("/proc/self/task").glob("*/stat")]
        return {text.split()[2] for text in texts if "(supple)" in text}

    for _ in range(1000):
        if states() != {"S"}:
            time.sleep(0.01)
    assert states() == {"S"}


def test_the_default_threads_follow_the_affinity(sir):
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        assert ", 1 threads" in sir("graph(%x: f32[n]) { return neg %x }").explain()
    finally:
        os.sched_setaffinity(0, allowed)


def test_the_ray_example_embeds_with_workers_that_compile_nothing():
    words = [sys.executable, ROOT / "examples/embed_with_ray.py"]
    # Ray lowers its workers' priority, and other tests would then starve them.
    environment = os.environ | {"RAY_worker_niceness": "0"}
    result = subprocess.run(words, capture_output=True, text=True, env=environment)
    assert result.returncode == 0, result.stderr
    assert "Embedded 256 sentences" in result.stdout
    assert "The workers built 0 plans" in result.stdout
    assert float(re.search(r"differ from this process's by (\S+)", result.stdout)[1]) < 1e-5
