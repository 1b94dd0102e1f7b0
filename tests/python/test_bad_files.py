"""Files that are not what their names say, or that pass a limit."""

import zipfile

import numpy as np
import onnx
import pytest
import safetensors.torch
import torch
from models import write_onnx

import supple

POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 9000\n"
LAYER = torch.nn.Linear(2, 2)


def write_torchscript(path):
    """Only its entries' names, as PyTorch no longer writes the format."""
    with zipfile.ZipFile(path, "w") as archive:
        for name in ("data.pkl", "code/__torch__.py", "constants.pkl", "version"):
            archive.writestr(f"model/{name}", "")


WRITERS = {
    "a Git LFS pointer": lambda path: path.write_text(POINTER),
    "an HTML page": lambda path: path.write_text("\n<!DOCTYPE html>\n<html><body>Sign in"),
    "a safetensors file": lambda path: safetensors.torch.save_file(LAYER.state_dict(), path),
    "a TorchScript file": write_torchscript,
    "a checkpoint from torch.save": lambda path: torch.save(LAYER.state_dict(), path),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", WRITERS)
def test_a_mistaken_file_is_named(kind, tmp_path):
    for extension in ("onnx", "pt2", "supple", "sir", "bin"):
        WRITERS[kind](path := tmp_path / f"model.{extension}")
        with pytest.raises(supple.Error, match=f"cannot read .*model.{extension}: it is {kind}"):
            supple.load(path)


def test_external_data_that_is_a_pointer_is_not_read_as_weights(tmp_path):
    text = "g (float[n, 2] x) => (float[n, 2] y) { y = Add(x, w) }"
    model = onnx.load(write_onnx(path := tmp_path / "m.onnx", text))
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(2, np.float32), "w"))
    onnx.save(model, path, save_as_external_data=True, location="weights", size_threshold=0)
    (tmp_path / "weights").write_text(POINTER)
    with pytest.raises(supple.Error, match="weights: it is a Git LFS pointer"):
        supple.load(path)


def test_functions_that_inline_to_a_trillion_nodes(tmp_path):
    head = '<domain: "local", opset_import: ["" : 20, "local" : 1]>'
    text = "g (float[n] x) => (float[n] y) { y = local.f40(x) }"
    text += f"{head} f0 (x) => (y) {{ y = Identity(x) }}"
    for i in range(40):
        text += f"{head} f{i + 1} (x) => (y) {{ h = local.f{i}(x) y = local.f{i}(h) }}"
    with pytest.raises(supple.Error, match="more than 4194304 nodes"):
        supple.load(write_onnx(tmp_path / "m.onnx", text))


def test_an_archive_that_inflates_without_bound(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "m.pt2", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("m/models/model.json", " " * (257 << 20))
    with pytest.raises(supple.Error, match=f"would inflate to {257 << 20} bytes"):
        supple.load(path)


def test_an_impossible_allocation(sir):
    program = sir("graph(%n: i64) { return iota size=n }")
    with pytest.raises(supple.Error, match=f"cannot allocate {8 << 55} bytes"):
        program(1 << 55)
    assert program(2).tolist() == [0, 1]
