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
        if type(processor) in _FORBIDDEN:
            scores[:, _forbidden(processor, ids.shape[1], scores.shape[1])] = -np.inf
        elif in_place := _IN_PLACE.get(type(processor)):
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


def only_forbid(processors: Iterable[Any]) -> bool:
    """Whether all that they do is to forbid some tokens at some lengths."""
    return all(type(processor) in _FORBIDDEN for processor in processors)


def mask_of(processors: Iterable[Any], lengths: range, vocabulary: int) -> Array:
    """For such processors: which tokens may not follow a text of each of the lengths."""
    mask = np.zeros((len(lengths), vocabulary), bool)
    for row, length in zip(mask, lengths, strict=True):
        for processor in processors:
            row[_forbidden(processor, length, vocabulary)] = True
    return mask


def _forbidden(rule: Any, length: int, vocabulary: int) -> Array:
    applies, tokens = _FORBIDDEN[type(rule)](rule, length)
    columns: Array = np.asarray(tokens if applies else [], np.int64).ravel()
    return columns[(columns >= 0) & (columns < vocabulary)]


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


# Whether a rule applies to a text of some length, and the tokens that it then forbids.
_FORBIDDEN: dict[type, Callable[[Any, int], tuple[bool, Any]]] = {
    generation.MinLengthLogitsProcessor: lambda rule, length: (
        length < rule.min_length,
        rule.eos_token_id.numpy(),
    ),
    generation.MinNewTokensLengthLogitsProcessor: lambda rule, length: (
        length - rule.prompt_length_to_skip < rule.min_new_tokens,
        rule.eos_token_id.numpy(),
    ),
    generation.SuppressTokensLogitsProcessor: lambda rule, _: (True, rule.suppress_tokens.numpy()),
    generation.SuppressTokensAtBeginLogitsProcessor: lambda rule, length: (
        length == rule.begin_index,
        rule.begin_suppress_tokens.numpy(),
    ),
}
_IN_PLACE: dict[type, Callable[[Any, Array, Array], None]] = {
    generation.TemperatureLogitsWarper: _temperature,
    generation.RepetitionPenaltyLogitsProcessor: _repetition_penalty,
    generation.TopKLogitsWarper: _top_k,
    generation.TopPLogitsWarper: _top_p,
}
