"""`supple.compile(model).generate` against Transformers' own, on small random models."""

import copy
import threading

import pytest
import torch
import transformers as t
from torch_support import counting

import supple

VOCABULARY = 48
SMALL = {"vocab_size": VOCABULARY, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
DECODER = SMALL | {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 200,
    "initializer_range": 0.3,
}
CONFIGS = {
    "llama": lambda: t.LlamaConfig(**DECODER),
    "window": lambda: t.MistralConfig(sliding_window=6, **DECODER),
    "gpt2": lambda: t.GPT2Config(n_embd=32, n_layer=1, n_head=2, n_positions=64, **SMALL),
    "t5": lambda: t.T5Config(
        d_model=32, d_kv=8, d_ff=32, num_layers=1, num_heads=2, decoder_start_token_id=0, **SMALL
    ),
}
PROMPT = torch.tensor([[5, 9, 7, 11, 5, 9, 7, 30]])
PADDED = {
    "input_ids": torch.tensor([[0, 0, 0, 4, 8], [3, 4, 5, 6, 7], [0, 9, 9, 9, 9]]),
    "attention_mask": torch.tensor([[0, 0, 0, 1, 1], [1, 1, 1, 1, 1], [0, 1, 1, 1, 1]]),
}
EVERYTHING = {"return_dict_in_generate": True, "output_scores": True, "output_logits": True}


def pair_of(name):
    torch.manual_seed(0)
    config = CONFIGS[name]()
    kind = t.AutoModelForSeq2SeqLM if config.is_encoder_decoder else t.AutoModelForCausalLM
    model = kind.from_config(config).eval()
    return model, supple.compile(model)


@pytest.fixture(scope="module")
def llama():
    return pair_of("llama")


def assert_same(pair, *args, **options):
    results = []
    with counting() as grown:
        for model in pair:
            torch.manual_seed(1)
            results.append(model.generate(*args, **(EVERYTHING | options)))
    want, got = results
    assert type(got) is type(want)
    assert got.keys() == want.keys()
    assert got.sequences.tolist() == want.sequences.tolist()
    torch.testing.assert_close(got.scores, want.scores, atol=2e-4, rtol=1e-4)
    torch.testing.assert_close(got.logits, want.logits, atol=2e-4, rtol=1e-4)
    caches = [[layer[:2] for layer in result.cache] for result in results]
    torch.testing.assert_close(*caches, atol=2e-4, rtol=1e-4)
    assert grown["eager_calls"] == 0, pair[1].explain()
    torch.manual_seed(1)
    assert pair[1].generate(*args, **options).tolist() == want.sequences.tolist()
    return got


@pytest.mark.parametrize("name", ["window", "gpt2", "t5"])
def test_architectures(name):
    pair = pair_of(name)
    assert_same(pair, PROMPT, max_new_tokens=30, min_new_tokens=30)
    with counting() as grown:
        assert_same(pair, PROMPT[:, 1:], max_new_tokens=40, min_new_tokens=40)
    assert grown["captures"] == 0


@pytest.mark.parametrize(
    "options",
    [
        {"min_new_tokens": 120, "max_new_tokens": 120},  # The cache moves to a larger room.
        {"max_new_tokens": 1},
        {"do_sample": True, "top_k": 0},
        {"do_sample": True, "temperature": 0.6, "top_k": 9, "top_p": 0.8},
        {"do_sample": True, "temperature": 3.0, "top_k": 0, "top_p": 0.3},
        {"repetition_penalty": 1.7, "min_length": 20},
        {"suppress_tokens": [5, 7, 900], "begin_suppress_tokens": list(range(20, 48))},
        {"no_repeat_ngram_size": 2, "forced_eos_token_id": 3},
        {"eos_token_id": list(range(10, 20))},
    ],
    ids=str,
)
@pytest.mark.parametrize("prompt", [{"input_ids": PROMPT}, PADDED], ids=["one", "padded"])
def test_options(llama, prompt, options):
    assert_same(llama, **prompt, **({"max_new_tokens": 25} | options))


def test_ties_at_the_edge_of_top_p(llama):
    rounding = t.LogitsProcessorList([lambda ids, scores: (scores / 2).round()])
    options = {"do_sample": True, "top_k": 0, "top_p": 0.6, "max_new_tokens": 9}
    assert_same(llama, **PADDED, logits_processor=rounding, **options)


def test_what_our_loop_lacks_runs_in_theirs(llama):
    model, fast = llama
    for options in ({"num_beams": 3}, {"use_cache": False}):
        want = model.generate(PROMPT, max_new_tokens=6, **options)
        with counting() as grown:
            assert fast.generate(PROMPT, max_new_tokens=6, **options).tolist() == want.tolist()
        assert grown["kernels_launched"] > 0


def calls_for(fast, count, monkeypatch):
    """How often the model runs after the prompt, and how often Transformers' loop does."""
    from supple._generation import drafts

    calls = []
    guess = drafts.Drafter.guess
    monkeypatch.setattr(drafts.Drafter, "guess", lambda *args: calls.append(1) or guess(*args))
    only_two = list(range(5)) + list(range(7, VOCABULARY))
    fast.generate(PROMPT, max_new_tokens=count, suppress_tokens=only_two)
    return len(calls)


def test_text_that_repeats_takes_fewer_calls_unless_a_hook_could_tell(monkeypatch):
    model, fast = pair_of("gpt2")
    assert 0 < calls_for(fast, 50, monkeypatch) < 25

    def steer(module, args, hidden):
        return torch.cat([hidden[:, :-1], -hidden[:, -1:]], 1)

    model.transformer.ln_f.register_forward_hook(steer)
    assert_same((model, fast), PROMPT, max_new_tokens=30)
    assert calls_for(fast, 50, monkeypatch) == 49


class Listener(t.generation.BaseStreamer):
    def __init__(self, interrupts_at=None):
        self.heard = []
        self.interrupts_at = interrupts_at

    def put(self, value):
        self.heard.append(value.tolist())
        if len(self.heard) == self.interrupts_at:
            raise KeyboardInterrupt

    def end(self):
        self.heard.append("end")


def test_streaming_stopping_and_interrupting(llama):
    model, fast = llama
    enough = t.StoppingCriteriaList([lambda ids, scores: torch.tensor([ids.shape[1] > 20])])
    with pytest.raises(KeyboardInterrupt):
        fast.generate(PROMPT, max_new_tokens=50, min_new_tokens=50, streamer=Listener(5))
    listeners = [Listener(), Listener()]
    for each, listener in zip(llama, listeners, strict=True):
        each.generate(PROMPT, max_new_tokens=50, streamer=listener, stopping_criteria=enough)
    assert listeners[0].heard == listeners[1].heard
    assert "forward" not in vars(model)


def test_a_conversation_goes_on_from_its_cache(llama):
    first = assert_same(llama, PROMPT, max_new_tokens=9, min_new_tokens=9)
    kept = first.cache.layers[0].keys
    before = kept.clone()
    longer = torch.cat([first.sequences, PROMPT], 1)
    want = llama[0].generate(longer, max_new_tokens=9)
    for cache in (copy.deepcopy(first.cache), first.cache):
        assert llama[1].generate(longer, cache=cache, max_new_tokens=9).tolist() == want.tolist()
    assert torch.equal(kept, before)


@torch.no_grad()
def test_the_cache_grows_in_place_and_old_ones_keep_their_values(llama):
    model, fast = llama
    cache = fast(PROMPT).cache
    addresses = set()
    for _ in range(20):
        fast(PROMPT[:, :1], cache=cache)
        addresses.add(cache.layers[0].keys.data_ptr())
    assert len(addresses) <= 2

    # Whoever holds the longer keys must not see the next token overwrite the last one.
    for hold in (lambda x: x, lambda x: x[:, :, -1], lambda x: x.detach(), lambda x: x.numpy()):
        held = hold(cache.layers[0].keys)
        before = torch.as_tensor(held).clone()
        cache.crop(-1)
        twin = copy.deepcopy(cache)
        token = torch.randint(10, VOCABULARY, (1, 1))
        got = fast(token, cache=cache).logits
        torch.testing.assert_close(got, model(token, cache=twin).logits, atol=2e-4, rtol=1e-4)
        assert torch.equal(torch.as_tensor(held), before)


def test_threads(llama):
    model, fast = llama
    prompts = [PROMPT + i for i in range(4)]
    got = {}

    def generate(i):
        got[i] = fast.generate(prompts[i], max_new_tokens=40).tolist()

    threads = [threading.Thread(target=generate, args=(i,)) for i in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert got == {i: model.generate(prompts[i], max_new_tokens=40).tolist() for i in range(4)}


def test_past_the_last_position(llama):
    with pytest.raises(supple.Error, match="prompt has 201 tokens, and the model has positions"):
        llama[1].generate(torch.full((1, 201), 5), max_new_tokens=1)
    with pytest.raises(IndexError, match="grown to 65 tokens, and the model has positions for 64"):
        pair_of("gpt2")[1].generate(PROMPT, min_new_tokens=70, max_new_tokens=70)
