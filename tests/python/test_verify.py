"""`supple verify`.

With no tolerance, the last bits of an inlined function stand in for a fault of the compiler's.
"""

import shlex
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import supple

EXACT = "\n".join(f"%a{i + 1} = {('add', 'mul', 'max')[i % 3]} %a{i}, 0.75" for i in range(30))
FAULTS = {
    "deep in a chain": f"""graph(%a0: f32[batch, n], %other: f32[m]) {{
        {EXACT}
        %small = mul %a30, 0.25
        %flat = reshape %small, shape=[batch*n]
        %y = erf %flat at "the culprit"
        %z = tanh %y
        %fine = neg %other
        return %fine, %z }}""",
    "after a size that depends on data": """graph(%x: f32[n]) {
        %is_kept = lt %x, 9.0
        %count = reduce_sum %is_kept, axes=[0]
        %read = read_size %count, size=kept
        %steps = iota size=kept + 50
        %scaled = mul %steps, 0.03125
        %y = erf %scaled at "the culprit"
        return neg %y }""",
    "in bf16 and after a list": """graph(%x: bf16[n, 2]) {
        %list = unbind %x, axis=1
        %first, %second = unpack %list, size=2
        %sum = add %first, %second
        %wide = cast %sum, dtype=f32
        %y = erf %wide at "the culprit"
        return %y }""",
}


@pytest.fixture
def verify(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(text, *words):
        (tmp_path / "my model.sir").write_text(text)
        return command("verify", "my model.sir", *words)

    return run


@pytest.mark.parametrize("text", FAULTS.values(), ids=FAULTS)
def test_it_names_the_first_op_and_the_reproducer_fails_alone(verify, command, tmp_path, text):
    assert verify(text).stdout.count("agrees on") == 3
    assert not list(tmp_path.glob("*repro*"))
    result = verify(text, "--tolerance", 0)
    assert result.returncode == 1
    assert "first op that differs: the culprit: erf: element" in result.stdout
    assert "wrote my model.repro.sir, with 1 op." in result.stdout
    again = command(*shlex.split(result.stdout.splitlines()[-1])[1:])
    assert again.returncode == 1
    assert "first op that differs: the culprit: erf" in again.stdout


def test_a_fault_of_a_pass_keeps_its_pattern_and_names_the_pass(verify):
    """Recognised, the GELU is computed in another order, and so does not overflow."""
    text = """graph(%x: f32[n]) {
        %same = neg %x
        %h = neg %same
        %scaled = div %h, 1.4142135623730951
        %e = erf %scaled
        %gate = add %e, 1.0
        %twice = mul %h, %gate
        %y = mul %twice, 0.5
        return abs %y }"""
    np.save("x.npy", np.float32([3e38]))
    printed = verify(text, "--input", "x=x.npy").stdout
    assert "but should be inf" in printed
    assert "passes off: recognize-gelu" in printed
    assert "with 5 ops" in printed


def test_ranges_random_ops_and_saved_programs(verify, command):
    text = """graph(%x: i64[n]) {
        %key = seed
        %counter = iota size=n
        %bits = philox %key, %counter
        return bit_xor %bits, %x }"""
    assert verify(text, "--shape", "x=0..40", "--samples", 4).stdout.count("agrees on") == 4
    assert command("verify", Path(__file__).parents[1] / "formats/saved.sir").returncode == 0
    supple.load("my model.sir").save("m.supple")
    assert command("verify", "m.supple").stdout.count("agrees on") == 3


def test_what_follows_16_bits_is_held_to_16_bits(verify):
    text = """graph(%x: bf16[n, n]) {
        %product = matmul %x, %x
        return cast %product, dtype=f32 }"""
    assert verify(text, "--shape", "x=400x400").returncode == 0
    assert verify(text, "--samples", 5).stdout.count("agrees on") == 5


@pytest.mark.parametrize("shape", ["n", "n, 4", "n, n", "n, m"])
def test_as_many_random_shapes_as_asked(verify, shape):
    printed = verify(f"graph(%x: f32[{shape}]) {{ return neg %x }}", "--samples", 20).stdout
    assert len({line.partition(":")[0] for line in printed.splitlines()}) == 20


def test_a_given_tolerance_holds_for_tiny_results_too(verify):
    text = "graph(%x: f32[n]) { %e = erf %x \n return mul %e, 1e-20 }"
    printed = verify(text, "--shape=x=99", "--tolerance=1e-9", "--threads=1").stdout
    assert "first op that differs: my model.sir:1: erf" in printed
    assert "--threads=1" in printed


def test_a_whole_model_agrees(command, minilm_path):
    result = command("verify", minilm_path, "--shape", "input_ids=2x5")
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.startswith("agrees on (i64[2, 5], i64[2, 5], i64[2, 5])")


def test_inputs_that_the_model_refuses_are_an_error(verify):
    np.save("i.npy", np.int64([99]))
    text = "graph(%x: f32[4], %i: i64[n]) { return gather %x, %i, axis=0 }"
    result = verify(text, "--input", "i=i.npy")
    assert (result.returncode, result.stdout) == (1, "")
    assert "index 99 is out of range for size 4" in result.stderr
    assert "must be a .sir file" in verify(text, "--output", "out.onnx").stderr


@pytest.mark.parametrize(
    ("shape", "words", "found"),
    [("4", [], 1), ("n", ["--shape", "x=2..4"], 3), ("n", ["--shape", "x=7"], 1)],
)
def test_too_few_samples_are_an_error(verify, shape, words, found):
    text = f"graph(%x: f32[{shape}]) {{ return neg %x }}"
    result = verify(text, *words, "--samples", 5)
    assert result.returncode == 1
    assert f"--samples asks for 5 shapes, and only {found} could be drawn" in result.stderr
    assert verify(text, *words, "--samples", found).returncode == 0
    assert verify(text, *words).returncode == 0


def test_shapes_that_the_model_refuses_are_no_samples(verify):
    text = "graph(%x: f32[n], %table: f32[2]) { return slice %table, axis=0, start=0, size=n }"
    assert "and only 2 could be drawn" in verify(text, "--samples", 3).stderr


def test_a_precision_reports_its_error_and_the_layers_that_cause_it(command, tmp_path):
    """All three products are as inexact, but the result barely depends on the last two."""
    rng = np.random.default_rng(0)
    names = ["loud", "quiet", "quieter"]
    weights = [rng.standard_normal((64, 64), np.float32) / scale for scale in (1, 100, 1000)]
    nodes = [helper.make_node("MatMul", ["x", "w0"], ["y0"], "loud")]
    nodes += [helper.make_node("Tanh", ["y0"], ["a1"]), helper.make_node("Sin", ["x"], ["a2"])]
    nodes += [helper.make_node("MatMul", [f"a{i}", f"w{i}"], [f"y{i}"], names[i]) for i in (1, 2)]
    nodes += [helper.make_node("Sum", ["y0", "y1", "y2"], ["y"])]
    x, y = (helper.make_tensor_value_info(name, 1, ["n", 64]) for name in "xy")
    given = [numpy_helper.from_array(weight, f"w{i}") for i, weight in enumerate(weights)]
    model = tmp_path / "model.onnx"
    onnx.save(helper.make_model(helper.make_graph(nodes, "g", [x], [y], given)), model)
    np.save(tmp_path / "x.npy", rows := rng.standard_normal((9, 64), np.float32))

    result = command("verify", model, "--precision=bf16", "--input", f"x={tmp_path / 'x.npy'}")
    assert result.returncode == 0, result.stdout + result.stderr
    exact, lowered = (supple.load(model, precision=each)(rows) for each in (None, "bf16"))
    error = np.linalg.norm(lowered - exact) / np.linalg.norm(exact)
    assert result.stdout.startswith("agrees on")
    assert f'output "y": relative error {error:.1e}' in result.stdout
    assert "it lowers 3 layers" in result.stdout
    assert result.stdout.endswith(f'{error:.1e}  100%  MatMul node "loud"\n')
    assert "lowers" not in command("verify", model).stdout


def test_a_precision_that_changes_nothing_says_so(verify):
    text = "graph(%layer: f32[n], %i: i64[n]) { %y = exp %layer \n %j = neg %i \n return %y, %j }"
    printed = verify(text, "--precision=bf16", "--shape=layer=5").stdout
    assert "relative error 0.0e+00" in printed
    assert "0 of 5 elements differ" in printed
    assert "it lowers no layer" in printed
