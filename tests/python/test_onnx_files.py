"""How an ONNX file is laid out: the order of its nodes, its functions and its external data."""

import random
import subprocess
import sys

import numpy as np
import onnx
import pytest
from engines import onnx_runner
from models import noise, run_reference, write_onnx

import supple

LOCAL = '<domain: "local", opset_import: ["" : 20, "local" : 1]>'
TANGLED = f"""g (float[n] x, int64 turns) => (float[n] y) {{
    a = Tanh(x) b = local.f(a) c = Exp(x) m = ReduceSum<keepdims=0>(x) zero = Sub(m, m)
    is_up = Greater(m, zero)
    y = Loop<body = turn (int64 i, bool on, float[] v) => (bool still, float[] next) {{
        still = Identity(on) w = Mul(v, a)
        next = If<then_branch = up () => (float[] r) {{ p = Add(w, b) r = Sin(p) }},
                  else_branch = down () => (float[] s) {{ q = Sub(w, c) s = Cos(q) }}>(is_up)
    }}>(turns, "", x) }}
    {LOCAL} f (x) => (y) {{ a = Neg(x) b = Mul(a, x) y = Add(a, b) }}"""


def shuffle(nodes, generator):
    order = generator.sample(list(nodes), len(nodes))
    del nodes[:]
    nodes.extend(order)
    for node in nodes:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                shuffle(attribute.g.node, generator)


@pytest.mark.parametrize("seed", range(4))
def test_nodes_in_any_order(command, tmp_path, seed):
    model = onnx.load(source := write_onnx(tmp_path / "in.onnx", TANGLED))
    for holder in (model.graph, *model.functions):
        shuffle(holder.node, random.Random(seed))
    onnx.save(model, path := tmp_path / "shuffled.onnx")
    assert command("convert", path, tmp_path / "out.onnx").returncode == 0
    program, converted = supple.load(path), onnx_runner(tmp_path / "out.onnx")
    for x in (noise(5), -noise(5)):
        want = run_reference(source, x, np.array(3))[0]
        np.testing.assert_allclose(program(x, 3), want, atol=1e-5)
        np.testing.assert_allclose(converted(x, np.array(3))[0], want, atol=1e-5)


def test_a_long_chain_that_runs_backwards(tmp_path):
    nodes = " ".join(f"v{i + 1} = Identity(v{i})" for i in reversed(range(100_000)))
    text = f"g (float[n] v0) => (float[n] y) {{ y = Neg(v100000) {nodes} }}"
    assert supple.load(write_onnx(tmp_path / "m.onnx", text))([2.0]).tolist() == [-2]


def test_a_cycle_is_refused(tmp_path):
    text = "g (float[n] x) => (float[n] y) { y = Add(x, z) z = Neg(y) }"
    with pytest.raises(supple.Error, match='Neg node "z": the value "y" is not defined before'):
        supple.load(write_onnx(tmp_path / "m.onnx", text))


@pytest.mark.parametrize(
    "twice",
    [
        "h = local.f{0}(x) y = local.f{0}(h)",
        "c = Cast<to=9>(x) y = If<then_branch = p () => (float r) {{ r = local.f{0}(x) }},"
        "else_branch = q () => (float s) {{ s = local.f{0}(x) }}>(c)",
    ],
    ids=["in a row", "in branches"],
)
def test_too_much_inlining_is_refused_before_it_takes_memory(tmp_path, twice):
    text = f"g (float x) => (float y) {{ y = local.f24(x) }} {LOCAL} f0 (x) => (y) {{ y = Neg(x) }}"
    text += "".join(f"{LOCAL} f{i + 1} (x) => (y) {{ {twice.format(i)} }}" for i in range(24))
    code = """import re, sys, supple
def peak(): return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
before = peak()
try: supple.load(sys.argv[1])
except supple.Error as error: print(peak() - before, error)"""
    words = [sys.executable, "-c", code, write_onnx(tmp_path / "m.onnx", text)]
    kibibytes, message = subprocess.check_output(words, text=True).split(maxsplit=1)
    assert "more than 4194304 nodes" in message
    assert int(kibibytes) < 20_000


def split_model(folder, location="data"):
    folder.mkdir(parents=True)
    text = "g (float[n] x) => (float[n] y) { y = Mul(x, w) }"
    model = onnx.load(write_onnx(folder / "m.onnx", text))
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([3]), "w"))
    (folder / location).parent.mkdir(exist_ok=True)
    options = {"save_as_external_data": True, "location": location, "size_threshold": 0}
    onnx.save(model, folder / "m.onnx", **options)
    return folder / "m.onnx"


def move_and_link(path, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    path.rename(target)
    path.symlink_to(target)


@pytest.mark.parametrize(
    ("location", "moves"),
    [
        ("data", {"model/data": "secret"}),
        ("data", {"model/data": "model-other/data"}),
        ("inner/data", {"model/inner": "elsewhere"}),
        ("data", {"model/data": "model/hop", "model/hop": "secret"}),
        ("data", {"model/m.onnx": "blobs/1", "model/data": "secret"}),
    ],
)
def test_a_link_out_of_the_folder_is_neither_read_nor_copied(command, tmp_path, location, moves):
    path = split_model(tmp_path / "model", location)
    for name, target in moves.items():
        move_and_link(tmp_path / name, tmp_path / target)
    with pytest.raises(supple.Error, match=f'"{location}" is a link to'):
        supple.load(path)
    assert "is a link to" in command("convert", path, tmp_path / "out.onnx").stderr
    assert not (tmp_path / "out.onnx").exists()


@pytest.mark.parametrize(
    "moves",
    [
        {"model/data": "model/inner/data"},
        {"model": "elsewhere"},
        {"model/m.onnx": "blobs/1"},
        {"model/m.onnx": "blobs/1", "model/data": "blobs/2"},
    ],
)
def test_links_that_stay_with_the_model_load(tmp_path, monkeypatch, moves):
    path = split_model(tmp_path / "model")
    for name, target in moves.items():
        move_and_link(tmp_path / name, tmp_path / target)
    assert supple.load(path)([2.0]).tolist() == [6]
    monkeypatch.chdir(path.parent)
    assert supple.load("m.onnx")([2.0]).tolist() == [6]


def test_the_weights_of_a_text_graph_stay_in_its_folder_too(tmp_path):
    (folder := tmp_path / "model").mkdir()
    (folder / "m.sir").write_text('graph() { return constant value=f32[2] file "w.bin" }')
    np.float32([4, 5]).tofile(folder / "w.bin")
    assert supple.load(folder / "m.sir")().tolist() == [4, 5]
    move_and_link(folder / "w.bin", tmp_path / "secret")
    with pytest.raises(supple.Error, match="is a link to"):
        supple.load(folder / "m.sir")
