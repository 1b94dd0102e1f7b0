"""The quantised layers of `torch.ao` and torchao."""

import copy
import warnings

import pytest
import torch
import torchao.quantization as ao
from torch import nn
from torch_support import assert_like_eager, compile_by, counting
from torchao.prototype.quantization.int4.inference_workflow import PrototypeInt4WeightOnlyConfig

import supple
from supple._torch import torchao_layers

pytestmark = pytest.mark.filterwarnings("ignore:.*deprecated")

ASYMMETRIC = ao.MappingType.ASYMMETRIC
TORCHAO = {
    "int8 weights": ao.Int8WeightOnlyConfig(),
    "int8 weights, one scale": ao.Int8WeightOnlyConfig(granularity=ao.PerTensor()),
    "int8 weights in groups": ao.Int8WeightOnlyConfig(granularity=ao.PerGroup(32)),
    "int8": ao.Int8DynamicActivationInt8WeightConfig(),
    "int8, one scale": ao.Int8DynamicActivationInt8WeightConfig(granularity=ao.PerTensor()),
    "int8, asymmetric": ao.Int8DynamicActivationInt8WeightConfig(act_mapping_type=ASYMMETRIC),
    "int4": PrototypeInt4WeightOnlyConfig(group_size=32),
    "int4 in bytes": ao.IntxWeightOnlyConfig(torch.int4, ao.PerGroup(32), ASYMMETRIC),
}
QCONFIGS = {
    "dynamic": torch.ao.quantization.default_dynamic_qconfig,
    "dynamic by channel": torch.ao.quantization.per_channel_dynamic_qconfig,
    "dynamic with zero points": torch.ao.quantization.QConfig(
        activation=torch.ao.quantization.default_dynamic_qconfig.activation,
        weight=torch.ao.quantization.PerChannelMinMaxObserver.with_args(dtype=torch.qint8),
    ),
}
CASES = [("compile", kind) for kind in QCONFIGS | TORCHAO] + [("backend", kind) for kind in TORCHAO]


@pytest.fixture(autouse=True)
def _inference():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def quantized(kind, dtype=torch.float32):
    """One layer, as the next would round to other codes after a last bit of difference. Its 80 rows
    are whole panels of int4 and a part of one."""
    model = nn.Sequential(nn.Linear(64, 80, dtype=dtype), nn.Tanh())
    if kind in QCONFIGS:
        return torch.ao.quantization.quantize_dynamic(model, {nn.Linear: QCONFIGS[kind]})
    ao.quantize_(model, TORCHAO[kind])
    return model


def kernel_of(kind):
    return "matmul_blocks" if "weights" in kind or "int4" in kind else "matmul_bytes"


def check(fast, model, x, tolerance=1e-5):
    with counting() as grown:
        assert_like_eager(fast, model, x, tolerance=tolerance)
    assert not grown["fallback_ops"]
    return grown


@pytest.mark.parametrize(("way", "kind"), CASES)
def test_results_and_new_weights(way, kind):
    model = quantized(kind)
    fast = compile_by(way, model)
    check(fast, model, torch.randn(2, 5, 64))
    assert check(fast, model, torch.randn(3, 9, 64))["captures"] == 0
    assert way == "backend" or kernel_of(kind) in fast.explain()
    check(fast, model, torch.randn(1, 1, 64))
    model.load_state_dict(quantized(kind).state_dict())
    check(fast, model, torch.randn(2, 5, 64))


@pytest.mark.parametrize("kind", ["dynamic", "int8", "int4"])
def test_export(kind, tmp_path):
    model = quantized(kind)
    supple.export(model, torch.randn(2, 5, 64)).save(tmp_path / "model.supple")
    program, x = supple.load(tmp_path / "model.supple"), torch.randn(1, 7, 64)
    assert kernel_of(kind) in program.explain()
    torch.testing.assert_close(program(x), model(x))


@pytest.mark.parametrize("kind", ["int8 weights", "int8, one scale", "int8, asymmetric", "int4"])
def test_bf16(kind):
    model = quantized(kind, torch.bfloat16)
    check(supple.compile(model), model, torch.randn(5, 64).bfloat16(), tolerance=2e-2)


@pytest.mark.parametrize("way", ["compile", "backend"])
@pytest.mark.parametrize(("kind", "scales"), [("int8", "scale"), ("int4", "scale_and_zero")])
def test_codes_are_constants_and_edits_are_seen(way, kind, scales, caplog):
    model, x = quantized(kind), torch.randn(5, 64)
    fast, weight = compile_by(way, model), model[0].weight
    check(fast, model, x)
    with caplog.at_level("INFO", "supple"):
        weight.qdata.data[0] = 1
        check(fast, model, x)
    assert "compiled in again" in caplog.text
    getattr(weight, scales).numpy()[1] *= 2
    check(fast, model, x)
    weight.qdata = weight.qdata.flip(0)
    check(fast, model, x)


def test_a_change_of_settings_is_seen():
    model, x = quantized("int8"), torch.randn(5, 64)
    fast, weight = supple.compile(model), model[0].weight
    check(fast, model, x)
    weight.act_quant_kwargs.reduce_range = True
    check(fast, model, x)
    weight.act_pre_scale = torch.rand(64)
    check(fast, model, x)
    weight.act_quant_kwargs = None
    check(fast, model, x)


def test_dynamic_layers_on_odd_ranges_and_a_new_bias():
    model = quantized("dynamic")
    fast, x = supple.compile(model), torch.randn(5, 64)
    for odd in [x * 0, x * 1e-4, x.abs() + 1, -x.abs(), x.clamp(-1, 1), x[:0]]:
        check(fast, model, odd)
    model[0].bias().add_(1)
    check(fast, model, x)


def test_a_model_may_ask_a_weight_for_its_dtype():
    model = quantized("int8 weights")

    def forward(x):
        return model(x.to(model[0].weight.dtype)[:, : model[0].weight.shape[1]])

    check(supple.compile(forward), forward, torch.randn(5, 70, dtype=torch.float64))


def test_what_is_not_covered_runs_eagerly_and_says_so(caplog):
    static, x = quantized("int8"), torch.randn(5, 64)
    static[0].weight.act_quant_scale = torch.full((5, 1), 0.02)
    halves = torch.ao.quantization.quantize_dynamic(
        nn.Sequential(nn.Linear(64, 8)), dtype=torch.float16
    )
    for model in (static, halves):
        with counting() as grown:
            torch.testing.assert_close(supple.compile(model)(x), model(x))
        assert grown["eager_calls"] == 1
    assert "0.weight is quantised" in caplog.text


def test_gradients_are_eagers(caplog):
    model = quantized("int8 weights")
    with torch.enable_grad():
        inputs = [x := torch.randn(5, 64, requires_grad=True), copy.deepcopy(x)]
        for run, given in zip([supple.compile(model), model], inputs, strict=True):
            run(given).sum().backward()
    torch.testing.assert_close(inputs[0].grad, inputs[1].grad)
    assert "has quantised layers and needs gradients" in caplog.text


def test_the_backend_says_that_pytorch_runs_packed_layers():
    model, x = quantized("dynamic"), torch.randn(5, 64)
    fast = compile_by("backend", lambda x: model(x * 2))
    with warnings.catch_warnings(record=True) as caught, counting() as grown:
        warnings.simplefilter("always")
        torch.testing.assert_close(fast(x), model(x * 2))
    assert any("supple.compile takes" in str(each.message) for each in caught)
    assert grown["fallback_ops"] == {"torch.ao.nn.quantized"}


@pytest.mark.parametrize("kind", ["int8, asymmetric", "int4", "int4 in bytes"])
def test_our_ops_run_in_pytorch_too(kind):
    """As they do where the backend leaves a graph to it."""
    layer, x = quantized(kind)[0], torch.randn(5, 64)
    got = torchao_layers.linear(x, type(layer.weight).__name__, vars(layer.weight), layer.bias)
    torch.testing.assert_close(got, layer(x))


def test_the_integer_products_of_aten():
    codes = torch.randint(-128, 128, (16, 32), dtype=torch.int8)

    def forward(x, scales):
        return torch._int_mm(codes, codes.T), torch._weight_int8pack_mm(x, codes, scales)

    with counting() as grown:
        assert_like_eager(
            supple.compile(forward), forward, torch.randn(3, 32), torch.rand(16), tolerance=1e-3
        )
    assert not grown["fallback_ops"]
