"""From logits to a token.

Transformers' processors each make several passes over the vocabulary, on PyTorch's threads, which
then spin on the cores that the next token needs. So the usual ones are done here, in place, to the
same effect. Any other is called as it is.
"""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from transformers import generation

Array = np.ndarray[Any, Any]


def process(processors: Iterable[Any], ids: Array, scores: Array) -> Array:
    """It may change `scores`, which has a row of f32 for each row of `ids`."""
    for processor in processors:
        if in_place := _IN_PLACE.get(type(processor)):
            in_place(processor, ids, scores)
        else:
            alone = generation.LogitsProcessorList([processor])
            result = alone(torch.from_numpy(ids), torch.from_numpy(scores))
            scores = np.array(result.detach().float().numpy())
    return scores


def draw(scores: Array) -> Array:
    """As `torch.multinomial` does, and from the same random numbers: each token has a waiting time
    whose rate is its probability, and the first to arrive wins."""
    peaks = scores.max(-1, keepdims=True)
    if not np.isfinite(peaks).all():
        return torch.multinomial(torch.from_numpy(scores).softmax(-1), 1)[:, 0].numpy()  # Raises.
    times = torch.empty(scores.shape, dtype=torch.float32, device="cpu").exponential_().numpy()
    tokens: Array = (np.exp(scores - peaks) / times).argmax(-1)
    return tokens


def _forbid(scores: Array, tokens: torch.Tensor) -> None:
    columns = tokens.numpy().ravel().astype(np.int64)
    scores[:, columns[(columns >= 0) & (columns < scores.shape[1])]] = -np.inf


def _min_length(rule: Any, ids: Array, scores: Array) -> None:
    if ids.shape[1] < rule.min_length:
        _forbid(scores, rule.eos_token_id)


def _min_new_tokens(rule: Any, ids: Array, scores: Array) -> None:
    if ids.shape[1] - rule.prompt_length_to_skip < rule.min_new_tokens:
        _forbid(scores, rule.eos_token_id)


def _suppress(rule: Any, _: Array, scores: Array) -> None:
    _forbid(scores, rule.suppress_tokens)


def _suppress_at_begin(rule: Any, ids: Array, scores: Array) -> None:
    if ids.shape[1] == rule.begin_index:
        _forbid(scores, rule.begin_suppress_tokens)


def _temperature(rule: Any, _: Array, scores: Array) -> None:
    with np.errstate(over="ignore"):
        scores /= np.float32(rule.temperature)


def _repetition_penalty(rule: Any, ids: Array, scores: Array) -> None:
    ignored = 0 if rule.prompt_ignore_length is None else np.asarray(rule.prompt_ignore_length)
    penalty = np.float32(rule.penalty)
    for tokens, row, start in zip(ids, scores, np.broadcast_to(ignored, len(ids)), strict=True):
        seen = tokens[start:][tokens[start:] < len(row)]
        row[seen] = np.where(row[seen] < 0, row[seen] * penalty, row[seen] / penalty)


def _top_k(rule: Any, _: Array, scores: Array) -> None:
    place = max(scores.shape[1] - rule.top_k, 0)
    least = np.partition(scores, place)[:, place, None]
    np.copyto(scores, rule.filter_value, where=scores < least)


def _top_p(rule: Any, _: Array, scores: Array) -> None:
    for row in scores:
        rising = np.sort(row[row != -np.inf])
        if len(rising) == 0 or not np.isfinite(rising[-1]):
            continue
        weights = np.exp(rising - rising[-1]).cumsum(dtype=np.float64)
        dropped = np.searchsorted(weights, (1 - rule.top_p) * weights[-1], "right")
        dropped = max(min(dropped, len(rising) - rule.min_tokens_to_keep), 0)
        if dropped > 0 and rising[dropped - 1] == rising[dropped]:
            # Which of the tied tokens stay is up to PyTorch's sort.
            row[:] = rule(None, torch.from_numpy(row[None]))[0].numpy()
        else:
            np.copyto(row, rule.filter_value, where=row < rising[dropped])


_IN_PLACE: dict[type, Callable[[Any, Array, Array], None]] = {
    generation.MinLengthLogitsProcessor: _min_length,
    generation.MinNewTokensLengthLogitsProcessor: _min_new_tokens,
    generation.SuppressTokensLogitsProcessor: _suppress,
    generation.SuppressTokensAtBeginLogitsProcessor: _suppress_at_begin,
    generation.TemperatureLogitsWarper: _temperature,
    generation.RepetitionPenaltyLogitsProcessor: _repetition_penalty,
    generation.TopKLogitsWarper: _top_k,
    generation.TopPLogitsWarper: _top_p,
}
