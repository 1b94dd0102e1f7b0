"""Pretrained Transformers models, through every way in."""

import logging

import pytest
import torch
import transformers
from torch_support import compile_by, counting

import supple

BERT = "distilbert/distilbert-base-uncased"
GPT2 = "distilbert/distilgpt2"
SHAPES = [(2, 9), (1, 30), (3, 17)]
ONE_TOKEN = [(1, 1), (3, 1)]


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


@pytest.fixture(scope="module", params=[BERT, GPT2])
def model(request):
    model = transformers.AutoModel.from_pretrained(request.param).eval()
    model.config.use_cache = False
    return model


def batch(rows, length):
    generator = torch.Generator().manual_seed(length)
    mask = torch.ones(rows, length, dtype=torch.long)
    mask[1:, length // 2 :] = 0
    ids = torch.randint(1000, 20000, (rows, length), generator=generator)
    return {"input_ids": ids, "attention_mask": mask}


def assert_matches(run, model, shapes=SHAPES):
    with counting() as grown:
        for shape in shapes:
            want = model(**batch(*shape)).last_hidden_state
            torch.testing.assert_close(
                run(**batch(*shape)), want, rtol=0, atol=2e-4 * want.abs().max()
            )
    assert grown["kernels_launched"] > 0
    assert not grown["fallback_ops"]


def test_a_pipeline_takes_a_compiled_model(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("transformers"), "propagate", True)
    model = transformers.AutoModelForMaskedLM.from_pretrained(BERT)
    tokenizer = transformers.AutoTokenizer.from_pretrained(BERT)
    caplog.clear()
    with counting() as grown:
        words = [
            transformers.pipeline("fill-mask", each, tokenizer=tokenizer)("Paris is a [MASK].")
            for each in (supple.compile(model), model)
        ]
    assert [word["token"] for word in words[0]] == [word["token"] for word in words[1]]
    assert (grown["captures"], grown["eager_calls"]) == (1, 0)
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


def test_compiled(way, model):
    fast = compile_by(way, model)
    shapes = SHAPES + ONE_TOKEN if way == "compile" else SHAPES
    with counting() as grown:
        assert type(fast(**batch(2, 9))) is type(model(**batch(2, 9)))
        assert_matches(lambda **inputs: fast(**inputs).last_hidden_state, model, shapes)
    assert way == "backend" or (grown["captures"], grown["eager_calls"]) == (1, 0)
    assert way == "backend" or fast.explain().count("fuses attention") == 6


def test_exported(model):
    assert_matches(supple.export(model, (), batch(2, 9)), model)


def test_archived(model, tmp_path):
    shapes = {name: dict.fromkeys((0, 1), torch.export.Dim.AUTO) for name in batch(2, 9)}
    exported = torch.export.export(model, (), batch(2, 9), dynamic_shapes=shapes)
    torch.export.save(exported, tmp_path / "model.pt2")
    assert_matches(supple.load(tmp_path / "model.pt2"), model)


def test_generate_gives_the_same_greedy_tokens(way):
    model = transformers.AutoModelForCausalLM.from_pretrained(GPT2).eval()
    prompt = transformers.AutoTokenizer.from_pretrained(GPT2)(
        "The best thing about", return_tensors="pt"
    )
    options = {"max_new_tokens": 20, "do_sample": False, "pad_token_id": 0}
    want = model.generate(**prompt, **options)
    if way == "compile":
        model = supple.compile(model)
    else:
        model.forward = compile_by(way, model.forward)
    with counting() as grown:
        assert model.generate(**prompt, **options).tolist() == want.tolist()
    assert 0 < grown["captures"] <= 3
    assert grown["eager_calls"] == 0
    assert not grown["fallback_ops"]
