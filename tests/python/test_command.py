"""The `supple` command."""

import numpy as np
import pytest

import supple

MODEL = """graph(%x: f32[batch, n], %k: i16[n]) {
  %same = reshape %x, shape=[batch, n]
  %y = mul %same, %k
  %top = argmax %y, axis=1
  return y: %y, "../top": %top
}"""
X, K = np.arange(6, dtype=np.float32).reshape(2, 3), np.int16([1, 3, -2])


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.sir").write_text(MODEL)
    np.save("x.npy", np.asfortranarray(X))
    np.save("k.npy", K.astype(">i2"))
    return "m.sir"


def test_run_writes_each_output_inside_the_folder(command, model, tmp_path):
    result = command("run", model, "--input", "x=x.npy", "--input", "k=k.npy", "--output", "out")
    assert result.returncode == 0, result.stderr
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["_.._top.npy", "y.npy"]
    np.testing.assert_array_equal(np.load("out/y.npy"), X * K, strict=True)
    np.testing.assert_array_equal(np.load("out/_.._top.npy"), (X * K).argmax(1), strict=True)


def test_run_prints_outputs(command, model):
    printed = command("run", model, "--input", "x=x.npy", "k=k.npy").stdout
    assert printed == "y: f32[2, 3] {0.0, 3.0, -4.0, 3.0, 12.0, -10.0}\n../top: i64[2] {1, 1}\n"


def test_bench_carries_sizes_between_inputs(command, model):
    printed = command("bench", model, "--shape", "x=2x37", "--seconds", 0).stdout
    assert printed.startswith("x: f32[2, 37]\nk: i16[37]\n")
    assert "median" in printed


def test_explain(command, model):
    assert command("explain", model).stdout == supple.load(model).explain()


def test_opt_runs_the_named_passes(command, model):
    assert "reshape" in command("opt", model, "--passes", "remove-dead-code").stdout
    printed = command("opt", model, "--passes", "fold-views,expand-composites").stdout
    assert "mul %x, %k" in printed
    assert "argmax" not in printed


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("run m.sir --input x=x.npy", "the input k: i16[n] is missing"),
        ("run m.sir --input x", "expected --input NAME=FILE.npy"),
        ("run m.sir --input z=x.npy", 'no input named "z"'),
        ("run m.sir --input x=m.sir", "m.sir: it is not a .npy file"),
        ("run m.sir --input x=cut.npy", "cut.npy: it is truncated"),
        ("run m.sir --input x=x.npy k=x.npy", "its dtype is float32, not int16"),
        ("bench m.sir --shape x=2by3", 'a shape such as 2x37, not "2by3"'),
        ("opt m.sir --passes fold", 'there is no pass "fold"'),
        ("explain none.onnx", "cannot read none.onnx"),
    ],
)
def test_errors_are_one_clear_line(command, model, tmp_path, words, message):
    (tmp_path / "cut.npy").write_bytes((tmp_path / "x.npy").read_bytes()[:-1])
    result = command(*words.split())
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.startswith("supple: error: ")
    assert message in result.stderr


def test_usage(command):
    assert command().returncode == 2
    assert command("--version").stdout == f"supple {supple.__version__}\n"
