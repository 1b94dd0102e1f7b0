"""Guessing the next tokens from what followed the last ones before.

Text repeats its prompt and itself. The model scores the guesses along with the newest token, for
one read of its weights, and each token is still chosen from the model's own scores.
"""

import functools
from typing import Any

import torch
from transformers import DynamicCache, DynamicLayer, EncoderDecoderCache, GenerationMixin

from supple._generation import limits
from supple._generation.scores import Array

# With more rows than these and the newest token, arithmetic takes longer than reading the weights.
_MAX_GUESSES = 7
# How many of the last tokens are looked up, in the order of trying.
_KEY_LENGTHS = (6, 3, 2)
# What grows by an entry for each token, along its last axis.
_DECODER_ONLY = ("attention_mask", "position_ids")
_ENCODER_DECODER = ("decoder_attention_mask", "decoder_position_ids")
# Their layers score a token in the same way wherever in a call it comes.
_KNOWN_PACKAGES = ("transformers", "torch", "peft", "supple")


class Drafter:
    """For one call of `generate`, whose keyword arguments for the model are `kwargs`."""

    def __init__(
        self, model: Any, kwargs: dict[str, Any], batch: int, max_length: int | None
    ) -> None:
        self._model = model
        self._kwargs = kwargs
        self._is_single = batch == 1
        self._ends = [end for end in (max_length, limits.most_positions(model.config)) if end]
        self._tokens: list[int] = []
        self._latest: dict[tuple[int, ...], int] = {}  # Where the token after each key is.

    def guess(self, ids: Array) -> list[int]:
        """Tokens that may follow: more of them, the longer the run that has come before."""
        if not self._is_single:
            return []
        tokens = self._tokens
        for token in ids[0, len(tokens) :].tolist():
            for length in _KEY_LENGTHS:
                self._latest[tuple(tokens[-length:])] = len(tokens)
            tokens.append(token)
        found = (self._latest.get(tuple(tokens[-length:])) for length in _KEY_LENGTHS)
        start = next(filter(None, found), 0)
        run = 0
        while run < min(start, _MAX_GUESSES + 1) and tokens[start - 1 - run] == tokens[-1 - run]:
            run += 1
        count = min([run - 1, *(end - len(tokens) - 1 for end in self._ends)])
        if count <= 0 or not self._is_exact:
            return []
        return [tokens[start + i % (len(tokens) - start)] for i in range(count)]

    def take_back(self, count: int) -> None:
        """Remove the last guesses from the cache, the mask and the positions."""
        if count == 0:
            return
        self._kwargs["cache"].crop(-count)
        for name in _ENCODER_DECODER if self._model.config.is_encoder_decoder else _DECODER_ONLY:
            if self._kwargs.get(name) is not None:
                self._kwargs[name] = self._kwargs[name][..., :-count].contiguous()

    @functools.cached_property
    def _is_exact(self) -> bool:
        """Whether several tokens in a call get the scores that each would get alone, and can be
        taken back. A user's layer or hook may treat the last token of a call differently."""
        model, cache = self._model, self._kwargs["cache"]
        cache = cache.self_attention_cache if type(cache) is EncoderDecoderCache else cache
        rotary = {each.get("rope_type") for each in limits.rotary_settings(model.config)}
        prepare = getattr(model.prepare_inputs_for_generation, "__func__", None)
        return (
            type(cache) is DynamicCache
            and all(type(layer) is DynamicLayer for layer in cache.layers)
            and getattr(model.config, "is_causal", True)
            and not rotary & {"dynamic", "longrope"}  # These go by the call's last position.
            and not any(name.endswith("token_type_ids") for name in self._kwargs)
            and prepare is GenerationMixin.prepare_inputs_for_generation
            and not torch.nn.modules.module._global_forward_hooks
            and not torch.nn.modules.module._global_forward_pre_hooks
            and all(map(_is_plain, model.modules()))
        )


def _is_plain(module: torch.nn.Module) -> bool:
    forwards = (module.forward, type(module).forward)
    packages = {
        getattr(each, "__globals__", {}).get("__name__", "").split(".")[0] for each in forwards
    }
    has_hooks = module._forward_hooks or module._forward_pre_hooks
    return not (has_hooks or module.training) and packages.issubset(_KNOWN_PACKAGES)
