"""What goes to cuDNN and cuBLASLt, and what takes their place. The emulator has the real cuDNN plan
each graph, and the `fallbacks` fixture fails a test in which it declines one."""

import copy
import math
import re

import pytest
import torch
import torch.nn.functional as F

import supple
from supple._torch import gpu_attention

GPU = "cuda:0"
HALVES = [torch.float16, torch.bfloat16]
TOLERANCES = {torch.float64: 1e-12, torch.float32: 1e-5, torch.float16: 4e-3, torch.bfloat16: 3e-2}
attend = F.scaled_dot_product_attention


def check(fast, function, *inputs):
    """Compare with eager on the CPU, in f64."""
    eager_calls, dtype = supple.stats()["eager_calls"], inputs[0].dtype
    got = fast(*(x.to(GPU) for x in inputs)).cpu()
    assert (got.dtype, supple.stats()["eager_calls"]) == (dtype, eager_calls)
    want = function(*(x.double() if x.is_floating_point() else x for x in inputs))
    torch.testing.assert_close(got.double(), want, rtol=TOLERANCES[dtype], atol=TOLERANCES[dtype])


def is_fused(fast):
    return re.search(r"^ +\d+  attention ", fast.explain(), re.MULTILINE) is not None


def heads(dtype, queries, keys, batch=2, groups=2, depth=16):
    sizes = [(4, queries), (groups, keys), (groups, keys)]
    return [torch.randn(batch, *size, depth).to(dtype) for size in sizes]


def after_the_cache(q, k, is_token=None):
    """The mask that Transformers makes."""
    own = torch.arange(q.shape[2], device=q.device) + (k.shape[2] - q.shape[2])
    mask = torch.arange(k.shape[2], device=q.device) <= own[:, None]
    return mask if is_token is None else mask & is_token[:, None, None]


def repeated(x):
    return x[:, :, None].expand(-1, -1, 2, -1, -1).flatten(1, 2)


# Each takes q, k, v, a bias for each head, and which keys are tokens.
FORMS = {
    "plain": lambda q, k, v, bias, is_token: attend(q, k, v, enable_gqa=True),
    "causal": lambda q, k, v, bias, is_token: attend(q, k, v, is_causal=True, enable_gqa=True),
    "biased": lambda q, k, v, bias, is_token: attend(q, k, v, bias, enable_gqa=True),
    "cached": lambda q, k, v, bias, is_token: attend(
        q, repeated(k), repeated(v), after_the_cache(q, k)
    ),
    "padded": lambda q, k, v, bias, is_token: attend(
        q, repeated(k), repeated(v), after_the_cache(q, k, is_token)
    ),
}


def form_inputs(dtype, queries, keys, batch=2):
    is_token = torch.arange(keys) >= torch.arange(batch)[:, None] * 3
    bias = torch.randn(1, 4, queries, keys).to(dtype)
    return *heads(dtype, queries, keys, batch), bias, is_token


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("form", FORMS)
def test_cudnn_takes_each_form_of_attention(form, dtype):
    fast = supple.compile(FORMS[form])
    for queries, keys in [(9, 13), (11, 11)]:
        check(fast, FORMS[form], *form_inputs(dtype, queries, keys))
    assert is_fused(fast)


def test_cudnn_compiles_nothing_for_new_lengths(emulator):
    fast = supple.compile(FORMS["causal"])
    check(fast, FORMS["causal"], *form_inputs(torch.float16, 9, 13))
    plans, attentions = emulator.attention_plans, emulator.attentions
    for queries, keys, batch in [(10, 17, 2), (21, 21, 3)]:
        check(fast, FORMS["causal"], *form_inputs(torch.float16, queries, keys, batch))
    assert (emulator.attention_plans, emulator.attentions) == (plans, attentions + 2)


@pytest.mark.parametrize("form", ["causal", "cached"])
def test_attention_stores_no_causal_mask_and_repeats_no_head(form):
    fast = supple.compile(FORMS[form])
    fast(*(x.to(GPU) for x in form_inputs(torch.float16, 9, 13)))
    assert "1 kernels in a call" in fast.explain(), fast.explain()


@pytest.mark.parametrize(
    ("queries", "keys", "depth"), [(1, 1, 8), (1, 300, 128), (3, 37, 40), (8, 5, 8)]
)
def test_few_queries_read_a_cache_where_it_lies(queries, keys, depth):
    def step(q, k, v, is_token):
        k, v = (x[:, :, : is_token.shape[1]] for x in (k, v))
        return attend(q, k, v, after_the_cache(q, k, is_token), enable_gqa=True)

    inputs = heads(torch.float16, queries, keys + 9, depth=depth)
    check(fast := supple.compile(step), step, *inputs, torch.rand(2, keys) < 0.8)
    assert is_fused(fast)


def test_a_cache_that_comes_back_keeps_growing():
    def step(q, new, cache):
        cache = torch.cat([cache, new], 2)
        return attend(q, cache, cache, enable_gqa=True), cache

    fast, (_, cache, _) = supple.compile(step), heads(torch.float16, 1, 3)
    on_gpu = cache.to(GPU)
    for _ in range(3):
        q, new, _ = heads(torch.float16, 1, 1)
        got, on_gpu = fast(q.to(GPU), new.to(GPU), on_gpu)
        want, cache = step(q, new, cache)
        torch.testing.assert_close(got.cpu(), want, rtol=4e-3, atol=4e-3)
        assert torch.equal(on_gpu.cpu(), cache)


def test_queries_that_see_nothing_fall_back_and_the_report_says_so(fallbacks):
    fast, inputs = supple.compile(FORMS["cached"]), form_inputs(torch.bfloat16, 41, 35)
    check(fast, FORMS["cached"], *inputs)
    (name,) = fallbacks()
    assert name == "cuDNN attention: causality hides every key from a query"
    assert name in supple.report(fast, *(x.to(GPU) for x in inputs))._repr_html_()
    assert fallbacks() == [name]


def test_our_attention_serves_when_cudnn_declines(emulator, fallbacks, monkeypatch):
    def biased(q, k, v, bias):
        return attend(q, k, v, bias)

    monkeypatch.setenv("SUPPLE_TEST_DECLINE", "1")
    bias = torch.randn(35, 140).half().index_fill(0, torch.tensor([2]), -math.inf)
    check(supple.compile(biased), biased, *heads(torch.float16, 35, 140, 1, 4, 24), bias)
    assert fallbacks() == ["cuDNN attention: cuDNN has no engine for it"]


@pytest.mark.parametrize("dtype", [*HALVES, torch.float32, torch.float64])
def test_our_matmul_serves_when_cublas_declines(emulator, fallbacks, monkeypatch, dtype):
    def layers(x, w, b):
        y = F.gelu(F.linear(x, w, b), approximate="tanh")
        return y.mT @ y / 64

    monkeypatch.setenv("SUPPLE_TEST_DECLINE", "1")
    inputs = torch.randn(2, 35, 41), torch.randn(37, 41) / 6, torch.randn(37)
    check(supple.compile(layers), layers, *(x.to(dtype) for x in inputs))
    assert fallbacks() == ["cuBLASLt matmul: it has no algorithm"]


@pytest.mark.parametrize("dtype", [*HALVES, torch.float32])
def test_cudnn_takes_each_form_of_convolution(dtype):
    def forms(x, w):
        square = w[..., 0]
        results = [
            F.conv1d(x[..., 0, 0], w[..., 0, 0], padding=1),
            F.conv2d(x[:, :3, ..., 0], square[:, :3], stride=2, padding=(1, 0)),
            F.conv2d(x[..., 0], square[:, :4], dilation=2, padding=2, groups=2),
            F.conv2d(x[..., 0], square[:, :1], groups=8),
            F.conv_transpose2d(x[..., 0], square, stride=2),
            F.conv3d(x, w),
        ]
        return torch.cat([y.flatten() for y in results])

    inputs = torch.randn(2, 8, 5, 4, 3), torch.randn(8, 8, 3, 3, 3) / 16
    check(supple.compile(forms), forms, *(x.to(dtype) for x in inputs))


@pytest.mark.parametrize("options", [{"is_causal": True}, {"attn_mask": torch.randn(5, 7)}])
def test_pytorch_can_run_the_attention_in_our_graphs(options):
    """The emulator has none of PyTorch's kernels, so there ours run on CPU tensors."""
    forward = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
    backward = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward
    gpu_attention.register()
    device = GPU if torch.cuda.is_available() else "cpu"

    def on_gpu(op, *args):
        args = [x.to(device) if isinstance(x, torch.Tensor) else x for x in args]
        named = {n: x.to(device) for n, x in options.items() if n == "attn_mask"}
        keys = torch._C.DispatchKeySet(torch._C.DispatchKey.CUDA)
        return [y.cpu() for y in op.default.redispatch(keys, *args, **named)]

    inputs, settings = heads(torch.float32, 5, 7), (0.0, "is_causal" in options)
    mask = options.get("attn_mask")
    results = forward(*inputs, *settings, attn_mask=mask)
    torch.testing.assert_close(on_gpu(forward, *inputs, *settings), results, check_stride=True)
    args = (torch.randn_like(results[0]), *inputs, *results, *settings)
    torch.testing.assert_close(on_gpu(backward, *args), backward(*args, attn_mask=mask))


@torch.no_grad()
def test_llama_attends_in_cudnn_and_then_decodes_from_its_cache():
    from transformers import LlamaConfig, LlamaModel

    sizes = {"hidden_size": 32, "intermediate_size": 32, "vocab_size": 20, "num_hidden_layers": 1}
    config = LlamaConfig(num_attention_heads=4, num_key_value_heads=2, **sizes)
    model = LlamaModel(config).half().eval()
    fast, ids = supple.compile(copy.deepcopy(model).to(GPU)), torch.randint(20, (2, 12))
    mask = (torch.arange(12) >= torch.tensor([[0], [3]])).long()
    want, eager_calls = model(ids, mask).last_hidden_state, supple.stats()["eager_calls"]
    first = fast(ids[:, :11].to(GPU), mask[:, :11].to(GPU))
    assert is_fused(fast)
    last = fast(ids[:, 11:].to(GPU), mask.to(GPU), past_key_values=first.past_key_values)
    got = torch.cat([first.last_hidden_state.cpu(), last.last_hidden_state.cpu()], 1)
    torch.testing.assert_close(got[:, 3:], want[:, 3:], rtol=0.01, atol=0.01)
    assert supple.stats()["eager_calls"] == eager_calls
