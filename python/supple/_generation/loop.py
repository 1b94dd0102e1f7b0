"""Greedy search and sampling, with one compiled call between tokens.

That call is a trace of all that Transformers does between tokens: it extends the masks and the
positions, picks the model's inputs and runs the model. So no architecture is known here.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import Cache, GenerationMixin
from transformers.generation import GenerateDecoderOnlyOutput, GenerateEncoderDecoderOutput

from supple._generation import limits
from supple._generation.drafts import Drafter
from supple._generation.text import Text
from supple._watch.watcher import watched

# A model with its own version of one of these has a loop that ours may not match.
_LOOP_METHODS = ("_sample", "_prefill", "_update_model_kwargs_for_generation")
_FEW = 8

# `advance` for one model, compiled for one new token and for several. They are kept apart so that
# neither tests the other's guard.
Steps = Sequence[Callable[..., Any]]


@watched
def advance(
    model: Any, ids: Tensor, new_ids: Tensor, forbidden: Tensor | None, kwargs: dict[str, Any]
) -> Tensor:
    """The logits after each of `new_ids`, with which `ids` ends. It updates `kwargs`.

    With a mask of the tokens that are `forbidden` there, it gives the likeliest of the others. The
    compiler can find those without computing every logit, if it knows that there are few rows.
    """
    count = new_ids.shape[1]
    model._update_model_kwargs_for_generation({}, kwargs, model.config.is_encoder_decoder, count)
    inputs = model.prepare_inputs_for_generation(ids, next_sequence_length=count, **kwargs)
    if "logits_to_keep" in inputs:
        inputs["logits_to_keep"] = 0
    outputs = model(**inputs, return_dict=True)
    if "cache" in outputs:
        kwargs["cache"] = outputs["cache"]
    logits: Tensor = outputs.logits[:, -count:].float()
    if forbidden is None:
        return logits
    if count > _FEW or ids.shape[0] > _FEW:
        raise ValueError(f"a mask is for at most {_FEW} rows of {_FEW} tokens")
    return logits.masked_fill(forbidden, -math.inf).argmax(-1)


def generate(model: Any, steps: Steps, input_ids: Tensor, **given: Any) -> Any:
    """Takes the arguments of Transformers' loop, and leaves to that what ours lacks."""
    if not _is_served(model, input_ids, given):
        return model._sample(input_ids, **given)
    kwargs = dict(given)
    kwargs.pop("synced_gpus", None)
    config, streamer = kwargs.pop("generation_config"), kwargs.pop("streamer", None)
    processors, criteria = kwargs.pop("logits_processor"), kwargs.pop("stopping_criteria")
    text = Text(input_ids, config, processors, criteria, streamer)
    found = _prefill(model, input_ids, config, kwargs)  # Logits, or later the tokens themselves.
    batch, _, vocabulary = found.shape
    drafter = Drafter(model, kwargs, batch, criteria.max_length)
    draft: list[int] = []
    while True:
        # What was found at a place counts only if the guesses before it were right.
        for right, guess in enumerate([*draft, None]):
            tokens = found[:, right] if found.ndim == 2 else text.choose(found[:, right])
            if not text.extend(tokens) or guess != tokens[0]:
                break
        drafter.take_back(len(draft) - right)
        if text.is_finished:
            break
        draft = drafter.guess(text.ids)
        ids = np.append(text.ids, [draft], 1) if draft else text.ids.copy()
        new_ids = ids[:, -1 - len(draft) :].copy()
        mask = text.forbidden_next(1 + len(draft), vocabulary) if batch <= _FEW else None
        tensors = [None if x is None else torch.from_numpy(x) for x in (ids, new_ids, mask)]
        try:
            found = steps[bool(draft)](*tensors, kwargs).numpy()
        except IndexError as error:
            limits.explain_overrun(model.config, ids.shape[1], error)
            raise
    if streamer is not None:
        streamer.end()
    if not config.return_dict_in_generate:
        return text.tensor()
    is_paired = model.config.is_encoder_decoder
    kind: Any = GenerateEncoderDecoderOutput if is_paired else GenerateDecoderOnlyOutput
    return kind(
        sequences=text.tensor(), scores=text.scores, logits=text.logits, cache=kwargs["cache"]
    )


def _is_served(model: Any, ids: Tensor, given: dict[str, Any]) -> bool:
    config = given["generation_config"]
    return (
        isinstance(given.get("cache"), Cache)
        and given["use_cache"]
        and isinstance(given.get("logits_to_keep", 1), int)
        and ids.is_cpu
        and model.device.type == "cpu"
        and ids.dim() == 2
        and ids.shape[0] > 0
        and not given.get("synced_gpus")
        and not (config.output_attentions or config.output_hidden_states or config.is_assistant)
        and all(
            getattr(getattr(model, name), "__func__", None) is getattr(GenerationMixin, name)
            for name in _LOOP_METHODS
        )
    )


def _prefill(model: Any, ids: Tensor, config: Any, kwargs: dict[str, Any]) -> Any:
    outputs = model._prefill(ids, config, kwargs)
    kwargs["cache"] = outputs.get("cache", kwargs["cache"])
    return outputs.logits[:, -1:].float().numpy().copy()
