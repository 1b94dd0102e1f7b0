"""`precision=`, and the weights that programs share."""

import os
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn

import supple

# As a share of the result's norm.
ERRORS = {"bf16": 0.01, "int8": 0.03, "int4": 0.2}


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(50, 64)
        self.mix = nn.Conv1d(64, 96, 3, padding=1)
        self.head = nn.Sequential(nn.GELU(), nn.Linear(96, 128), nn.ReLU(), nn.Linear(128, 40))

    def forward(self, ids):
        return self.head(self.mix(self.table(ids).mT).mT)


@pytest.fixture
def model():
    torch.manual_seed(0)
    return Mixed().requires_grad_(False)


IDS = torch.arange(45).reshape(5, 9)


def error(actual, expected):
    return float((torch.as_tensor(actual) - expected).norm() / expected.norm())


@pytest.mark.parametrize("precision", ERRORS)
def test_each_way_in_rounds_alike_and_only_when_asked(model, precision, tmp_path):
    expected = model(IDS)
    assert error(supple.compile(model)(IDS), expected) < 1e-5
    lowered = supple.compile(model, precision=precision)(IDS)
    assert 1e-4 < error(lowered, expected) < ERRORS[precision]
    supple.export(model, IDS).save(tmp_path / "exact.supple")
    torch._dynamo.reset()
    for other in (
        supple.export(model, IDS, precision=precision),
        supple.load(tmp_path / "exact.supple", precision=precision),
        torch.compile(model, backend="supple", options={"precision": precision}),
    ):
        assert 1e-4 < error(other(IDS), expected) < ERRORS[precision]


@pytest.mark.parametrize("precision", ERRORS)
def test_a_row_does_not_depend_on_its_batch(model, precision):
    fast = supple.compile(model, precision=precision)
    torch.testing.assert_close(fast(IDS)[1:3], fast(IDS[1:3]), atol=1e-6, rtol=1e-5)


@pytest.mark.parametrize("precision", ERRORS)
def test_a_lowered_program_saves_small_and_runs_elsewhere(model, precision, tmp_path):
    program = supple.export(model, IDS, precision=precision)
    expected = program(IDS)
    exact_bytes = sum(4 * weight.numel() for weight in model.parameters())
    for name in ("m.supple", "m.onnx", "m.sir"):
        program.save(tmp_path / name)
        assert error(supple.load(tmp_path / name)(IDS), expected) < 0.01
    assert (tmp_path / "m.onnx").stat().st_size < 0.6 * exact_bytes
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    assert error(session.run(None, {"ids": IDS.numpy()})[0], expected) < ERRORS[precision]


@pytest.mark.parametrize("precision", ["int8", "int4"])
@pytest.mark.parametrize("value", [float("nan"), float("inf")])
def test_what_is_not_finite_spoils_its_own_row_alone(precision, value):
    x = torch.randn(4, 64)
    x[1, 7], x[2] = value, 0
    layer = nn.Linear(64, 64).requires_grad_(False)
    y = supple.compile(layer, precision=precision)(x)
    assert y.isfinite().all(1).tolist() == [True, False, True, True]
    assert not y[1].isfinite().any()
    torch.testing.assert_close(y[2], layer.bias)


@pytest.mark.parametrize("precision", ERRORS)
def test_a_saved_convolution_is_rounded_as_its_source_is(precision, tmp_path):
    layer, x = nn.Conv2d(32, 70, 3).requires_grad_(False), torch.randn(2, 32, 9, 9)
    supple.export(layer, x).save(tmp_path / "exact.supple")
    lowered = supple.load(tmp_path / "exact.supple", precision=precision)(x)
    assert error(lowered, layer(x)) > 1e-4
    assert error(lowered, supple.export(layer, x, precision=precision)(x)) < 1e-5


@pytest.mark.parametrize("precision", ERRORS)
def test_a_table_of_masks_is_not_rounded(precision):
    masks = torch.full((64, 64), torch.finfo().min).triu(1)
    table = nn.Embedding.from_pretrained(masks)
    assert torch.equal(supple.export(table, IDS, precision=precision)(IDS), masks[IDS])


@pytest.mark.parametrize("disabled", ["pack-weights", "fold-constants"])
@pytest.mark.parametrize("name", ["m.onnx", "m.sir"])
def test_4_bit_weights_need_no_optional_pass(model, disabled, name, tmp_path):
    supple.export(model, IDS, precision="int4").save(tmp_path / name)
    program = supple.load(tmp_path / name, disabled_passes=[disabled])
    assert error(program(IDS), model(IDS)) < ERRORS["int4"]


class OpenResidual(nn.Module):
    """As in a language model, one channel of the sum is far larger than the rest."""

    def __init__(self):
        super().__init__()
        self.norms = nn.ModuleList(nn.RMSNorm(256) for _ in range(4))
        self.layers = nn.ModuleList(nn.Linear(256, 256) for _ in range(4))
        for layer in self.layers:
            layer.weight.data[:, 0] = 0

    def forward(self, x):
        start = x
        for norm, layer in zip(self.norms, self.layers, strict=True):
            x = x + layer(norm(x))
        return x - start


def test_an_outlier_in_an_open_residual_spoils_only_its_block(tmp_path):
    torch.manual_seed(0)
    model, x = OpenResidual().requires_grad_(False), torch.randn(9, 256)
    x[:, 0] = 60
    program = supple.export(model, x, precision="int8")
    assert "matmul_blocks" in program.explain()
    assert 1e-4 < error(program(x), model(x)) < 0.055
    program.save(tmp_path / "m.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    assert error(session.run(None, {program.inputs[0].name: x.numpy()})[0], program(x)) < 0.055


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_f32_weights_that_16_bits_hold_are_stored_in_16_and_lose_nothing(dtype, tmp_path):
    torch.manual_seed(0)
    layer = nn.Linear(256, 300, bias=False).to(dtype).float().requires_grad_(False)
    layer.weight[0, :2] = torch.tensor([2.0**-24, -0.0])
    x = torch.eye(256)
    sizes = []
    for _ in range(2):
        program = supple.export(layer, x)
        for rows in (1, 256):
            assert torch.equal(program(x[:rows]), layer.weight.T[:rows])
        for name in ("m.supple", "m.onnx"):
            program.save(tmp_path / name)
            assert torch.equal(supple.load(tmp_path / name)(x), layer.weight.T)
        sizes.append((tmp_path / "m.supple").stat().st_size)
        layer.weight[299, 255] = 0.1  # No 16 bits hold this.
    assert sizes[0] < 0.6 * sizes[1]


def test_an_unknown_precision_is_refused_at_once():
    with pytest.raises(supple.Error, match='no precision "fp8"; there are bf16, int8 and int4'):
        supple.compile(abs, precision="fp8")


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_16_bit_filters_are_saved_once_for_all_targets(dtype, tmp_path):
    layer = nn.Conv2d(128, 128, 3, dtype=dtype)
    x = torch.randn(2, 128, 9, 9, dtype=dtype)
    program = supple.export(layer, x)
    program.save(tmp_path / "m.supple", targets=["x86-64-v3", "x86-64-v4", "aarch64"])
    assert (tmp_path / "m.supple").stat().st_size < 1.25 * 2 * layer.weight.numel()
    torch.testing.assert_close(supple.load(tmp_path / "m.supple")(x), program(x))


def test_workers_map_one_copy_of_a_file_while_they_use_it(tmp_path, monkeypatch):
    path, cache = tmp_path / "m.supple", tmp_path / "cache"
    monkeypatch.setenv("SUPPLE_CACHE_DIR", str(cache))
    layer, x = nn.Linear(1024, 1024).requires_grad_(False), torch.randn(2, 1024)
    supple.export(layer, x).save(path)
    program = supple.load(path)
    [holders] = cache.glob("*.holders")
    copy = os.stat("/proc/{}/fd/{}".format(*holders.read_text().split()))
    # A holder that has ended, and one whose descriptor is now another file.
    holders.write_text(f"{2**30} 3\n{os.getpid()} 2\n{holders.read_text()}")
    script = f"import supple; p = supple.load({str(path)!r}); print(open('/proc/self/maps').read())"
    assert f" {copy.st_ino} " in subprocess.check_output([sys.executable, "-c", script], text=True)
    path.write_bytes(b"")
    np.testing.assert_allclose(program(x), layer(x), atol=1e-5)
    del program
    assert not holders.exists()
