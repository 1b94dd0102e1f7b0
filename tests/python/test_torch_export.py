"""`supple.export`, and the `.pt2` archives of `torch.export`."""

import json
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import torch
from torch import nn, randn
from torch.export import Dim

import supple


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 4, 3, padding="same")
        self.norm = nn.BatchNorm2d(4)
        self.linear = nn.Linear(4, 6)
        self.register_buffer("shift", randn(6), persistent=False)

    def forward(self, images, scale):
        x = nn.functional.max_pool2d(self.norm(self.conv(images)).relu_(), 2)
        x = nn.functional.interpolate(x, scale_factor=2.0, mode="bilinear")
        y = self.linear(x.flatten(2).transpose(1, 2)) + self.shift
        y[:, 0] *= scale
        with torch.no_grad():
            a, b = y.chunk(2, -1)
        return (a * b.softmax(1)).to(torch.float64), y.mean()


def inputs(batch=2, height=8, width=10):
    return randn(batch, 3, height, width), randn(batch, 1)


def save(path, model=None, decompose=False):
    model = model or Model().eval()
    shapes = ({0: Dim.AUTO, 2: Dim.AUTO, 3: Dim.AUTO}, {0: Dim.AUTO})
    exported = torch.export.export(model, inputs(), dynamic_shapes=shapes)
    torch.export.save(exported.run_decompositions() if decompose else exported, path)
    return model


def assert_matches(program, model):
    for shape in [(2, 8, 10), (1, 7, 13), (5, 20, 6)]:
        given = inputs(*shape)
        with torch.no_grad():
            torch.testing.assert_close(program(*given), model(*given), rtol=1e-4, atol=1e-5)


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    path = tmp_path_factory.mktemp("pt2") / "model.pt2"
    return path, save(path)


def test_export_keeps_sizes_dynamic_and_takes_a_snapshot(tmp_path):
    model = Model().eval()
    program = supple.export(model, inputs(2))
    assert [(i.name, len(i.shape)) for i in program.inputs] == [("images", 4), ("scale", 2)]
    assert [isinstance(size, str) for size in program.inputs[0].shape] == [True, False, True, True]
    program.save(tmp_path / "model.sir")
    given = inputs(3, 6, 12)
    before = program(images=given[0], scale=given[1])
    torch.testing.assert_close(supple.load(tmp_path / "model.sir")(*given), before)
    torch.testing.assert_close(before, model(*given), rtol=1e-4, atol=1e-5)
    nn.init.zeros_(model.linear.weight)
    torch.testing.assert_close(program(*given), before)


def test_an_exported_program_raises_outside_what_was_captured():
    program = supple.export(lambda x: x + 1 if x.shape[0] > 4 else x, (randn(6),))
    with pytest.raises(supple.Error, match=r"captured for other sizes.*x_0 is 3"):
        program(randn(3))


def test_what_a_program_cannot_do_is_refused(tmp_path):
    with pytest.raises(supple.Error, match='changes "x" in place'):
        supple.export(lambda x: x.add_(1), (randn(3),))
    with pytest.warns(UserWarning, match="aten.erfinv"):
        program = supple.export(torch.erfinv, (torch.rand(3),))
    x = torch.rand(5)
    torch.testing.assert_close(program(x), x.erfinv())
    with pytest.raises(supple.Error, match=r"cannot save aten\.erfinv"):
        program.save(tmp_path / "model.sir")


def test_archives_load_as_saved_and_after_decomposition(archive, tmp_path):
    path, model = archive
    assert_matches(supple.load(path), model)
    save(tmp_path / "core.pt2", model, decompose=True)
    assert_matches(supple.load(tmp_path / "core.pt2"), model)


def test_an_archive_needs_no_torch(archive, tmp_path, command):
    path, model = archive
    given = inputs(3, 9, 9)
    for name, tensor in zip(("images", "scale"), given, strict=True):
        np.save(tmp_path / f"{name}.npy", tensor.numpy())
    script = f"""
import sys
sys.modules["torch"] = None
import numpy as np, supple
inputs = [np.load(f"{tmp_path}/{{name}}.npy") for name in ("images", "scale")]
print(supple.load("{path}")(*inputs)[1])
"""
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert float(printed.stdout) == pytest.approx(model(*given)[1].item(), abs=1e-5), printed.stderr
    words = [f"--input={name}={tmp_path}/{name}.npy" for name in ("images", "scale")]
    assert command("run", path, *words, "--output", tmp_path / "out").returncode == 0
    assert np.load(tmp_path / "out" / "output1.npy") == pytest.approx(float(printed.stdout))


def test_control_flow_and_sizes_that_depend_on_data(tmp_path):
    class Branches(nn.Module):
        def forward(self, x):
            y = torch.cond(x.sum() > 0, lambda t: t.sin(), lambda t: t * 2, (x,))
            start = torch.zeros((), dtype=torch.int64)
            _, y = torch.while_loop(lambda i, t: i < 3, lambda i, t: (i + 1, t + i), (start, y))
            return y[y > 3]

    exported = torch.export.export(Branches(), (randn(4, 3),), dynamic_shapes=({0: Dim.AUTO},))
    torch.export.save(exported, tmp_path / "model.pt2")
    program = supple.load(tmp_path / "model.pt2")
    for x in (torch.rand(5, 3), -torch.rand(2, 3), randn(9, 3)):
        y = (x.sin() if x.sum() > 0 else x * 2) + 3
        torch.testing.assert_close(program(x), y[y > 3])


def rewritten(source, target, suffix, change):
    """A compressed copy of an archive, with `change` applied to the entry that ends so."""
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED) as new:
        for name in old.namelist():
            new.writestr(name, change(old.read(name)) if name.endswith(suffix) else old.read(name))
    return target


@pytest.mark.parametrize(
    ("suffix", "change", "message"),
    [
        (
            "weights_config.json",
            lambda b: b.replace(b'pickle": false', b'pickle": true'),
            "pickled",
        ),
        ("weight_0", lambda b: b[:8], "does not fit in its 8 bytes"),
        ("model.json", lambda b: b[:500], "the JSON is not as torch.export writes it"),
        ("model.json", lambda b: b"[" * 100_000, "nested more than"),
        (
            "model.json",
            lambda b: b.replace(b"aten.linear.", b"aten.odd."),
            r"aten.odd.default \(1 node",
        ),
        (
            "model.json",
            lambda b: json.dumps(json.loads(b) | {"schema_version": {"major": 99}}),
            "99",
        ),
    ],
)
def test_a_bad_archive_is_refused(archive, tmp_path, suffix, change, message):
    with pytest.raises(supple.Error, match=rf"bad\.pt2: .*{message}"):
        supple.load(rewritten(archive[0], tmp_path / "bad.pt2", suffix, change))


@pytest.mark.parametrize(
    ("function", "argument", "value", "message"),
    [
        (lambda x: x.flatten(1, 2), "start_dim", {"as_int": 3}, "axis 3 of .* comes after axis 2"),
        (lambda x: x.roll((1, 1), (0, 1)), "shifts", {"as_ints": [1]}, "cannot roll"),
        (lambda x: x.movedim((0, 1), (1, 2)), "destination", {"as_ints": [1]}, "cannot move"),
    ],
)
def test_arguments_that_pytorch_would_refuse(tmp_path, function, argument, value, message):
    def change(text):
        model = json.loads(text)
        (node,) = model["graph_module"]["graph"]["nodes"]
        next(given for given in node["inputs"] if given["name"] == argument)["arg"] = value
        return json.dumps(model)

    module = type("Module", (nn.Module,), {"forward": lambda self, x: function(x)})()
    torch.export.save(torch.export.export(module, (randn(2, 3, 4, 5),)), tmp_path / "good.pt2")
    with pytest.raises(supple.Error, match=message):
        supple.load(rewritten(tmp_path / "good.pt2", tmp_path / "bad.pt2", "model.json", change))


def test_a_compressed_archive_loads_and_other_files_do_not(archive, tmp_path):
    assert_matches(supple.load(rewritten(archive[0], tmp_path / "m.pt2", "none", None)), archive[1])
    (tmp_path / "cut.pt2").write_bytes(archive[0].read_bytes()[:1000])
    with pytest.raises(supple.Error, match="not a zip archive"):
        supple.load(tmp_path / "cut.pt2")
