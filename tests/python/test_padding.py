"""Skipping the padded positions that reach no result, against eager PyTorch and ONNX Runtime."""

import pickle
import re
import subprocess
import sys

import onnxruntime
import pytest
import torch
import transformers
from onnxruntime.quantization import quantize_dynamic
from torch import nn
from torch_support import compile_by, counting

import supple

SIZES = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "intermediate_size": 64,
    "vocab_size": 100,
}
GPT2 = {"n_embd": 32, "n_layer": 2, "n_head": 4, "vocab_size": 100, "use_cache": False}
T5 = {"d_model": 32, "d_kv": 8, "d_ff": 64, "num_layers": 2, "num_heads": 4, "vocab_size": 100}
MODELS = {
    "bert": ("BertModel", SIZES),
    "classifier": ("BertForSequenceClassification", SIZES),
    "gpt2": ("GPT2ForSequenceClassification", GPT2 | {"pad_token_id": 0}),
    "llama": ("LlamaModel", SIZES | {"num_key_value_heads": 2, "use_cache": False}),
    "modern": ("ModernBertModel", SIZES | {"pad_token_id": 0, "local_attention": 8}),
    "t5": ("T5EncoderModel", T5),
}


def mean(hidden, mask):
    weights = mask[..., None].expand(hidden.shape).float()
    return (hidden * weights).sum(1) / weights.sum(1).clamp(min=1e-9)


POOLS = {
    "as_is": lambda result, mask: result,
    "end": lambda hidden, mask: hidden[:, -1],
    "first": lambda hidden, mask: hidden[:, 0],
    "last": lambda hidden, mask: hidden[torch.arange(mask.shape[0]), mask.sum(1) - 1],
    "max": lambda hidden, mask: hidden.masked_fill(mask[..., None] == 0, -9).amax(1),
    "mean": mean,
    "product": lambda hidden, mask: mask[:, None].float() @ hidden,
    "unmasked": lambda hidden, mask: hidden.mean(1),
}


class Pooled(nn.Module):
    def __init__(self, name, pool, attention="sdpa"):
        super().__init__()
        kind, sizes = getattr(transformers, MODELS[name][0]), MODELS[name][1]
        self.model = kind(kind.config_class(**sizes, attn_implementation=attention))
        self.pool = POOLS[pool]
        self.eval()

    def forward(self, ids, mask):
        return self.pool(self.model(input_ids=ids, attention_mask=mask)[0], mask)


@pytest.fixture(autouse=True)
def _inference():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def mask_of(*lengths, to=0):
    return (torch.arange(max(to, *lengths)) < torch.tensor(lengths)[:, None]).long()


def masks():
    """On the right, on the left, with holes, with a row of padding, with none, and long."""
    holes = mask_of(40, 14, 29) * (torch.rand(3, 40) > 0.3)
    usual = [mask_of(5, 9, 7), mask_of(3, 30, 11, 2).flip(1), holes, mask_of(0, 6, 3)]
    return [*usual, mask_of(0, 0, to=4), mask_of(6, 6), mask_of(70, 400, to=410)]


def calls():
    return [(torch.randint(3, 100, mask.shape) * mask, mask) for mask in masks()]


def assert_near(got, want, tolerance=2e-5):
    torch.testing.assert_close(
        torch.as_tensor(got), torch.as_tensor(want), rtol=tolerance, atol=tolerance, equal_nan=True
    )


def skips(compiled):
    return "skip the positions" in supple.report(compiled).text


@pytest.mark.parametrize(
    ("name", "pool", "attention"),
    [
        ("bert", "mean", "sdpa"),
        ("bert", "max", "eager"),
        ("bert", "first", "sdpa"),
        ("bert", "product", "sdpa"),
        ("classifier", "as_is", "eager"),
        ("gpt2", "as_is", "sdpa"),
        ("llama", "last", "sdpa"),
        ("llama", "end", "eager"),
        ("modern", "mean", "sdpa"),
        ("t5", "mean", "eager"),
    ],
)
def test_pooled_models_skip_padding(name, pool, attention):
    model = Pooled(name, pool, attention)
    fast = supple.compile(model)
    with counting() as grown:
        for call in calls():
            got, want = fast(*call), model(*call)
            assert_near(got, want)
            assert got.stride() == want.stride()
    assert grown["eager_calls"] == 0
    assert skips(fast)


def test_the_backend_skips_padding():
    model = Pooled("classifier", "as_is")
    fast = compile_by("backend", model)
    for call in calls():
        assert_near(fast(*call), model(*call))
    assert skips(fast)


@pytest.mark.parametrize(
    ("pool", "reason"),
    [("as_is", "reach the output .*unread_padding"), ("unmasked", "mean may read the padded")],
)
def test_padding_that_reaches_a_result_is_computed(pool, reason):
    model = Pooled("bert", pool)
    fast = supple.compile(model)
    for call in calls():
        assert_near(fast(*call), model(*call))
    assert re.search(f"nothing is skipped, because .*{reason}", fast.explain())


def test_only_the_live_rows_are_multiplied():
    fast = supple.compile(Pooled("bert", "mean"))
    page = supple.report(fast, torch.ones(3, 50, dtype=torch.long), mask_of(5, 9, 7, to=50)).html
    assert '"[21, 96]"' in page
    assert '"[150, 96]"' not in page


@pytest.mark.parametrize("precision", ["bf16", "int8", "int4"])
def test_each_weight_format(precision, tmp_path):
    supple.export(Pooled("bert", "mean"), calls()[0]).save(path := tmp_path / "model.sir")
    lean = supple.load(path, precision=precision)
    whole = supple.load(path, precision=precision, disabled_passes=["skip-padding"])
    assert skips(lean)
    assert not skips(whole)
    for call in calls():
        assert_near(lean(*call), whole(*call), 2e-3)


class Encoder(nn.Module):
    """It takes vectors, and spells its mask as `hide` does."""

    def __init__(self, hide):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(16, 48) for _ in range(2))
        self.hide = hide

    def forward(self, x, mask):
        for layer in self.layers:
            q, k, v = layer(x).chunk(3, -1)
            x = x + self.hide(q @ k.mT / 4, mask[:, None]).softmax(-1) @ v
        return mean(x, mask)


@pytest.mark.parametrize("fill", [-torch.inf, -1e30, -1e9, -1e4, -5.0])
@pytest.mark.parametrize("adds", [False, True])
def test_masks_that_hide_less_than_they_seem_to(fill, adds):
    def hide(scores, keep):
        if adds:
            return scores + torch.where(keep == 0, fill, 0.0)
        return scores.masked_fill(keep == 0, fill)

    model = Encoder(hide)
    fast = supple.compile(model)
    for mask in masks():
        x = torch.randn(*mask.shape, 16)
        assert_near(fast(x, mask), model(x, mask))
    assert skips(fast)
    mask = mask_of(5, 9, 7)
    for wild in (torch.nan, torch.inf, 1e5):
        x = torch.randn(3, 9, 16)
        x[0, 7] = wild
        assert_near(fast(x, mask), model(x, mask), 1e-3)


def test_pytorch_s_own_encoder():
    class Own(nn.Module):
        def __init__(self):
            super().__init__()
            layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
            self.encoder = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)

        def forward(self, x, mask):
            return mean(self.encoder(x, src_key_padding_mask=mask == 0), mask)

    model = Own().eval()
    fast = supple.compile(model)
    for mask in masks()[:3]:
        x = torch.randn(*mask.shape, 16)
        assert_near(fast(x, mask), model(x, mask))
    assert skips(fast)


def test_layers_with_no_attention():
    layers = nn.Sequential(nn.Linear(8, 200), nn.GELU(), nn.Linear(200, 100))

    def model(x, mask):
        return mean(layers(x.view(*mask.shape, 8)), mask)

    fast = supple.compile(model)
    for mask in masks():
        x = torch.randn(*mask.shape, 8)
        assert_near(fast(x, mask), model(x, mask))
    assert skips(fast)


def test_a_bad_id_in_the_padding_is_still_refused():
    program = supple.export(Pooled("bert", "mean"), calls()[0])
    with pytest.raises(IndexError):
        program(torch.tensor([[5, 6, 999]]), mask_of(2, to=3))


def reference(path, ids, mask):
    feeds = {"ids": ids.numpy(), "mask": mask.numpy()}
    return onnxruntime.InferenceSession(path).run(None, feeds)[0]


@pytest.mark.parametrize("exporter", ["pytorch", "supple"])
def test_onnx_files(exporter, tmp_path):
    model, path = Pooled("bert", "mean"), tmp_path / "model.onnx"
    if exporter == "supple":
        supple.export(model, calls()[0]).save(path)
    else:
        axes = dict.fromkeys((0, 1), torch.export.Dim.AUTO)
        torch.onnx.export(model, calls()[0], path, dynamic_shapes=[axes, axes], verbose=False)
    program = supple.load(path)
    assert skips(program)
    program.save(tmp_path / "model.supple")
    for each in (program, supple.load(tmp_path / "model.supple")):
        for call in calls():
            assert_near(each(*call), reference(path, *call))


def test_a_scale_for_a_whole_tensor_reads_the_padding(tmp_path):
    path, quantized = tmp_path / "model.onnx", tmp_path / "quantized.onnx"
    supple.export(Pooled("bert", "mean"), calls()[0]).save(path)
    quantize_dynamic(path, quantized, op_types_to_quantize=["MatMul"])
    text = supple.load(quantized).explain()
    assert "nothing is skipped" in text
    assert "may read the padded positions" in text


@pytest.mark.parametrize("way", ["compile", "backend", "export"])
def test_unread_padding_leaves_zeros(way):
    model = Pooled("bert", "as_is")
    torch._dynamo.reset()
    fast = {
        "compile": lambda: supple.compile(model, unread_padding=True),
        "backend": lambda: torch.compile(model, backend="supple", options={"unread_padding": True}),
        "export": lambda: supple.export(model, calls()[0], unread_padding=True),
    }[way]()
    for ids, mask in calls():
        got = fast(ids, mask)
        assert_near(got, model(ids, mask) * mask[..., None])
        assert not got[mask == 0].any()
    assert skips(fast)


def test_unread_padding_in_a_published_file(minilm, minilm_path, tmp_path):
    lean = supple.load(minilm_path, unread_padding=True)
    lean.save(tmp_path / "model.supple")
    copies = [supple.load(tmp_path / "model.supple"), pickle.loads(pickle.dumps(lean))]
    for ids, mask in calls()[:4]:
        call = [x.numpy() for x in (ids + 1000, mask, ids * 0)]
        for each in (lean, *copies):
            assert_near(each(*call), minilm(*call) * (call[1][..., None] != 0), 2e-4)
    with pytest.raises(supple.Error, match="unread_padding must be True or False, not 'no'"):
        supple.load(minilm_path, unread_padding="no")


def test_a_saved_file_keeps_unread_padding_when_it_is_compiled_again(tmp_path):
    ids, mask = torch.randint(1, 100, (2, 9)), mask_of(9, 4)
    first, second, third = (tmp_path / f"{name}.supple" for name in "abc")
    supple.export(Pooled("bert", "as_is"), (ids, mask), unread_padding=True).save(first)
    supple.load(first).save(second)
    subprocess.run([sys.executable, "-m", "supple", "convert", first, third], check=True)
    for program in (supple.load(first, precision="bf16"), supple.load(second), supple.load(third)):
        assert torch.equal(program(ids, mask).any(-1), mask.bool())


SESSION = """
import multiprocessing, sys
import numpy as np

def padded_row(path):
    import onnxruntime
    ones, mask = np.ones((1, 3), np.int64), np.array([[1, 1, 0]])
    feeds = {"input_ids": ones, "attention_mask": mask, "token_type_ids": ones}
    return onnxruntime.InferenceSession(path).run(None, feeds)[0][0, 2].any()

if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(padded_row(sys.argv[1]), pool.apply(padded_row, sys.argv[1:]))
"""


@pytest.mark.parametrize("flags", [[], ["--unread-padding"]])
def test_unread_padding_reaches_sessions_and_workers(flags, minilm_path, tmp_path):
    (script := tmp_path / "script.py").write_text(SESSION)
    words = [sys.executable, "-m", "supple.onnxruntime", *flags, script, minilm_path]
    assert subprocess.check_output(words, text=True).split() == [str(not flags)] * 2


def test_a_column_of_a_classifiers_softmax_keeps_the_rest_of_its_storage():
    def model(x):
        return x.softmax(-1)[:, 1]

    x = torch.randn(5, 3)
    whole = supple.compile(model)(x).as_strided((5, 3), (3, 1), 0)
    torch.testing.assert_close(whole, x.softmax(-1))
