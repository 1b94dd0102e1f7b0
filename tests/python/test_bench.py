"""`supple bench`."""

import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest
from models import write_onnx

MODEL = """g (float[batch, n] x, float[rows, columns] mask) => (float[batch, n] y) {
  scores = Add(x, mask)
  y = Softmax(scores)
}"""


@pytest.fixture
def model(tmp_path):
    return write_onnx(tmp_path / "m.onnx", MODEL)


@pytest.fixture
def bench(command):
    def run(*words):
        result = command("bench", *words, "--seconds", 0.03, "--json")
        assert (result.returncode, result.stderr) == (0, "")
        return json.loads(result.stdout)

    return run


def assert_in_order(times):
    figures = [times[f"{name}_ms"] for name in ("min", "p50", "p90", "p99", "max")]
    assert figures[0] > 0
    assert figures == sorted(figures)


def test_ranges_give_different_shapes_from_end_to_end(bench, model):
    results = bench(model, "--shape", "x=2..8x8..512:8", "--samples", 7)
    shapes = [call["inputs"]["x"] for call in results["shapes"]]
    assert (shapes[0], shapes[-1], len(set(map(tuple, shapes)))) == ([2, 8], [8, 512], 7)
    assert all(2 <= batch <= 8 and 8 <= n <= 512 and n % 8 == 0 for batch, n in shapes)
    for call in results["shapes"]:
        assert call["inputs"]["mask"][1] == call["inputs"]["x"][1]
        assert_in_order(call)
    assert_in_order(results)
    assert results["calls"] == sum(call["calls"] for call in results["shapes"])


def test_equal_ranges_draw_equal_sizes(bench, model):
    results = bench(model, "--shape", "x=2..3x5..6", "--shape", "mask=2..3x5..6")
    shapes = sorted(call["inputs"]["x"] for call in results["shapes"])
    assert shapes == [[2, 5], [2, 6], [3, 5], [3, 6]]
    assert all(call["inputs"]["x"] == call["inputs"]["mask"] for call in results["shapes"])


@pytest.mark.parametrize("suffix", ["onnx", "supple"])
def test_against_onnxruntime(bench, command, model, suffix):
    command("convert", model, path := model.with_name(f"other.{suffix}"))
    results = bench(path, "--shape", "x=2x30..31", "--against", "onnxruntime")
    peer = results["onnxruntime"]
    assert_in_order(peer)
    assert peer["runs_our_export"] == (suffix != "onnx")
    assert (peer["mismatch"], peer["difference"] < 1e-5) == (None, True)
    first, second = (call["onnxruntime"]["p50_ms"] / call["p50_ms"] for call in results["shapes"])
    assert results["speedup"] == pytest.approx((first * second) ** 0.5)


def test_the_table_says_when_the_peer_gives_other_results(command, tmp_path):
    text = "g (float[n] x) => (float[n] y) { y = RandomUniformLike(x) }"
    path = write_onnx(tmp_path / "random.onnx", text)
    printed = command(
        "bench", path, "--shape=x=8..9", "--against=onnxruntime", "--seconds=0"
    ).stdout
    assert printed.startswith("x: f32[8..9]\n")
    assert 'RESULTS DIFFER: our output "y" on (f32[8])' in printed
    assert [line.split()[-1] for line in printed.splitlines()[-3:]] == ["shapes", "8", "9"]


@pytest.mark.parametrize(
    ("python", "message"),
    [("no-such-python", 'cannot start "no-such-python"'), ("true", "its process ended")],
)
def test_a_missing_peer_is_an_error(command, model, monkeypatch, python, message):
    monkeypatch.setenv("SUPPLE_PYTHON", python)
    result = command("bench", model, "--against", "onnxruntime")
    assert (result.returncode, result.stdout) == (1, "")
    assert message in result.stderr


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ("x=2x9..3", "the range 9..3"),
        ("x=2x1..", "expected a shape"),
        ("x=2x1..4:0", "expected a shape"),
        ("x=2x-1", "expected a shape"),
        ("x=2x99999999999999999999", "expected a shape"),
        ("x=2", "its rank is 1, not 2"),
    ],
)
def test_bad_shapes(command, model, shape, message):
    result = command("bench", model, "--shape", shape)
    assert (result.returncode, result.stdout) == (1, "")
    assert message in result.stderr


@pytest.mark.parametrize("is_saved", [False, True])
def test_the_trace_nests_kernels_in_calls(command, minilm, minilm_path, tmp_path, is_saved):
    minilm.save(saved := tmp_path / "m.supple")
    trace, results = tmp_path / "trace.json", tmp_path / "results.json"
    words = ["--shape=input_ids=2x9", "--seconds=0", "--trace", trace, "--json", results]
    assert "median" in command("bench", saved if is_saved else minilm_path, *words).stdout
    assert json.loads(results.read_text())["shapes"][0]["inputs"]["attention_mask"] == [2, 9]
    spans = [event for event in json.loads(trace.read_text())["traceEvents"] if event["ph"] == "X"]
    assert spans[0]["name"] == "load"
    for event in spans[1:]:
        if event["name"] == "call":
            time, end = event["ts"], event["ts"] + event["dur"]
        else:
            assert time <= event["ts"] <= event["ts"] + event["dur"] <= end
            time = event["ts"] + event["dur"]
    names = [event["name"] for event in spans]
    assert names.count("attention") == 6 * names.count("call") > 0


def test_progress_goes_to_a_terminal_only(command, model):
    words = ["bench", model, "--seconds", "1.5"]
    assert command(*words).stderr == ""
    screen, terminal = pty.openpty()
    executable = Path(sys.executable).with_name("supple")
    printed = subprocess.check_output([executable, *words], stderr=terminal, text=True)
    shown = os.read(screen, 10000).decode()
    os.close(screen)
    os.close(terminal)
    assert "\rtiming: " in shown
    assert shown.endswith("  \r")
    assert "timing" not in printed
