"""The Python interface: arrays in and out, options, the environment and the disk cache."""

import gc
import itertools
import multiprocessing
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
import torch

import supple

DOUBLE = "graph(%x: f32[m, n]) { return add %x, %x }"
X = np.arange(24, dtype=np.float32).reshape(4, 6)


def misaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


def as_field(array):
    records = np.zeros(array.shape, [("pad", "u1"), ("value", array.dtype)])
    records["value"] = array
    return records["value"]


@pytest.mark.parametrize(
    "given",
    [
        X.T,
        X[::-1, ::2],
        np.broadcast_to(X[0], (3, 6)),
        X.astype(">f4"),
        misaligned(X),
        as_field(X),
        X[:0],
        np.asfortranarray(X),
        X.tolist(),
        [[1, 2]],
    ],
)
def test_arrays_of_any_layout(sir, given):
    np.testing.assert_array_equal(
        sir(DOUBLE)(given), 2 * np.asarray(given, np.float32), strict=True
    )


def test_torch_in_gives_torch_out(sir):
    x = torch.from_numpy(X).requires_grad_()
    torch.testing.assert_close(sir(DOUBLE)(x.t()), 2 * x.t())
    with pytest.raises(supple.Error, match='"x" must be a dense CPU or CUDA tensor'):
        sir(DOUBLE)(x.to("meta"))


def test_bfloat16_with_numpy(sir):
    x = X.astype(ml_dtypes.bfloat16)
    np.testing.assert_array_equal(sir(DOUBLE.replace("f32", "bf16"))(x), x + x, strict=True)


def test_python_numbers_are_scalars_and_never_change_silently(sir):
    program = sir(
        """graph(%n: i64, %scale: f64, %b: u8[]) {
        %i = iota size=n
        %s = mul %i, %scale
        return add %s, %b }"""
    )
    np.testing.assert_array_equal(program(3, 2, b=1), np.float32([1, 3, 5]), strict=True)
    with pytest.raises(supple.Error, match="dtype is float64, not int64"):
        program(2.5, 1.0, 1)
    with pytest.raises(supple.Error, match=r'"b" cannot be read .* out of range'):
        program(2, 1.0, 256)


def test_outputs_are_fresh_and_outlive_the_program(sir):
    program = sir("graph(%x: f32[m, n]) { %c = constant value=f32[1]{5}\nreturn %x, %x, %c }")
    first, second, constant = program(X)
    first[:] = constant[:] = -1
    assert program(X)[2] == 5
    del program
    gc.collect()
    np.testing.assert_array_equal(second, np.arange(24).reshape(4, 6))
    np.testing.assert_array_equal(X, second)


@pytest.mark.parametrize(
    ("options", "variables", "message"),
    [
        ({"threads": 0}, {}, "threads must be a positive integer, not 0"),
        ({"threads": 1.5}, {}, "threads must be a positive integer, not 1.5"),
        ({"threads": 9999}, {}, "threads must be from 1 to 256, not 9999"),
        ({"device": "cuda:99"}, {}, "the device cuda:99 is not available"),
        ({"disabled_passes": ["fold"]}, {}, 'there is no pass "fold"'),
        ({}, {"SUPPLE_ISA": "sse"}, "SUPPLE_ISA must be one of avx2, avx-vnni, avx512"),
        ({}, {"SUPPLE_NUM_THREADS": "two"}, "SUPPLE_NUM_THREADS must be a positive integer"),
        ({}, {"SUPPLE_CACHE_MB": "1G"}, 'SUPPLE_CACHE_MB must be a positive integer, not "1G"'),
    ],
)
def test_bad_options(sir, monkeypatch, options, variables, message):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(supple.Error, match=message):
        sir(DOUBLE, **options)


def test_the_environment_sets_threads_and_instructions(sir, monkeypatch):
    monkeypatch.setenv("SUPPLE_NUM_THREADS", "3")
    monkeypatch.setenv("SUPPLE_ISA", "avx2")
    assert "avx2, 3 threads" in sir(DOUBLE).explain()
    assert "avx2, 5 threads" in sir(DOUBLE, threads=5).explain()


def test_bad_paths(sir, tmp_path):
    assert issubclass(supple.Error, RuntimeError)
    (tmp_path / "model.txt").write_text(DOUBLE)
    for path, message in [
        ("none.onnx", "No such file"),
        ("", "not a regular file"),
        ("model.txt", "not an ONNX model"),
    ]:
        with pytest.raises(supple.Error, match=message):
            supple.load(tmp_path / path)
    with pytest.raises(supple.Error, match="not int"):
        supple.load(8)
    with pytest.raises(supple.Error, match="the model: the file is truncated"):
        supple.load(b"\x08")
    with pytest.raises(supple.Error, match=r"cannot write .* No such file"):
        sir(DOUBLE).save(tmp_path / "none" / "m.sir")


def test_what_the_back_end_lacks_is_named(sir):
    with pytest.raises(supple.Error, match=r"graph\.sir:1: unbind: a list cannot be"):
        sir("graph(%x: f32[n]) { return unbind %x, axis=0 }")


def test_control_flow(sir):
    program = sir("graph(%c: bool) { return if %c, graph() { return 1 }, graph() { return 2 } }")
    assert (program(True), program(False)) == (1, 2)


def compiled_by(load):
    before = supple.stats()
    np.testing.assert_array_equal(load(DOUBLE)(X), 2 * X)
    after = supple.stats()
    assert (
        after["captures"] - before["captures"]
        == after["concretizations"] - before["concretizations"]
        == 1
    )
    assert after["fallback_ops"] == before["fallback_ops"]
    return after["kernels_compiled"] - before["kernels_compiled"]


def test_the_cache_is_reused_and_mends_itself(sir, tmp_path, monkeypatch):
    monkeypatch.setenv("SUPPLE_CACHE_DIR", str(tmp_path / "cache"))
    assert [compiled_by(sir), compiled_by(sir)] == [1, 0]
    (entry,) = (tmp_path / "cache").iterdir()
    whole = entry.read_bytes()
    for damaged in (b"", whole[:-9], whole[:40] + b"\xcc" + whole[41:]):
        entry.write_bytes(damaged)
        assert compiled_by(sir) == 1
        assert entry.read_bytes() == whole


def test_a_cache_that_cannot_be_written_is_done_without(sir, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("SUPPLE_CACHE_DIR", str(tmp_path / "file" / "cache"))
    assert [compiled_by(sir), compiled_by(sir)] == [1, 1]


def test_each_dump_replays(sir, tmp_path, monkeypatch):
    weight = ", ".join(str(i / 8) for i in range(6 * 20))
    monkeypatch.setenv("SUPPLE_DUMP", str(tmp_path / "dump"))
    text = f"""graph(%x: f32[m, 6]) {{
        %w = constant value=f32[6, 20]{{{weight}}}
        %p = matmul %x, %w
        return softmax %p, axis=1 }}"""
    expected = sir(text)(X / 100)
    monkeypatch.delenv("SUPPLE_DUMP")
    dumps = sorted((tmp_path / "dump").glob("*.sir"))
    assert (dumps[0].name, dumps[-1].name[3:]) == ("00-import.sir", "isolate-outputs.sir")
    for dump in dumps:
        np.testing.assert_array_equal(supple.load(dump)(X / 100), expected)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_keeps_working(sir):
    program, x = sir(DOUBLE, threads=2), np.ones((500, 500), np.float32)
    program(x)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: sys.exit(int(program(x).min()))
    )
    child.start()
    child.join()
    assert child.exitcode == 2


def test_importing_needs_no_torch():
    script = "import sys, supple; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"


@pytest.mark.parametrize(
    "size", ["n - n//2", "n - n%3", "2*n - n//2 - n//3*2 + 1", "n + -n//2 + 1", "n - -n//2"]
)
def test_a_size_in_text_means_what_it_does_in_python(size, sir, tmp_path):
    program = sir(f"graph(%x: f32[n]) {{\n return iota size={size}\n}}")
    program.save(tmp_path / "saved.sir")
    for each, n in itertools.product((program, supple.load(tmp_path / "saved.sir")), range(1, 8)):
        assert len(each(np.zeros(n, np.float32))) == eval(size, {"n": n})
