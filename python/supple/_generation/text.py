"""The tokens so far: how the next is chosen, who hears of it, and when there are enough."""

from typing import Any

import numpy as np
import torch
from transformers import EosTokenCriteria, MaxLengthCriteria

from supple._generation.scores import Array, draw, mask_of, only_forbid, process


class Text:
    """It does for a token what Transformers' loop does, in the same order."""

    def __init__(
        self, prompt: torch.Tensor, config: Any, processors: Any, criteria: Any, streamer: Any
    ) -> None:
        self.ids: Array = prompt.numpy().astype(np.int64)
        returns_all = config.return_dict_in_generate
        self.scores: tuple[torch.Tensor, ...] | None = None
        self.logits: tuple[torch.Tensor, ...] | None = None
        if returns_all and config.output_scores:
            self.scores = ()
        if returns_all and config.output_logits:
            self.logits = ()
        self.is_finished = False
        self._ended = np.zeros(len(self.ids), bool)
        self._samples = config.do_sample
        self._processors = processors
        wants_scores = self._samples or self.scores is not None or self.logits is not None
        self._is_plain = not wants_scores and only_forbid(processors)
        self._criteria = criteria
        self._streamer = streamer
        pads = any(hasattr(criterion, "eos_token_id") for criterion in criteria)
        self._padding = config._pad_token_tensor if pads else None

    def tensor(self) -> torch.Tensor:
        return torch.tensor(self.ids, device="cpu")

    def forbidden_next(self, count: int, vocabulary: int) -> Array | None:
        """If each of the next `count` tokens is just the likeliest that a mask leaves, and nobody
        wants its scores, that mask."""
        if not self._is_plain:
            return None
        length = self.ids.shape[1]
        return mask_of(self._processors, range(length, length + count), vocabulary)

    def choose(self, logits: Array) -> Array:
        """The next token of each row. It may change `logits`."""
        if self.logits is not None:
            self.logits += (torch.tensor(logits, device="cpu"),)
        scores = process(self._processors, self.ids, logits)
        if self.scores is not None:
            self.scores += (torch.tensor(scores, device="cpu"),)
        return draw(scores) if self._samples else scores.argmax(-1)

    def extend(self, tokens: Array) -> bool:
        """Add a token to each row, and say whether more are wanted."""
        if self._padding is not None and self._ended.any():
            tokens = np.where(self._ended, self._padding.numpy(), tokens)
        self.ids = np.concatenate([self.ids, tokens[:, None]], 1)
        for criterion in self._criteria:
            self._ended |= self._is_met(criterion, tokens)
        self.is_finished = bool(self._ended.all())
        if self._streamer is not None:
            self._streamer.put(torch.from_numpy(tokens.copy()))
        return not self.is_finished

    def _is_met(self, criterion: Any, tokens: Array) -> Any:
        if type(criterion) is EosTokenCriteria:
            return (tokens[:, None] == criterion.eos_token_id.numpy().ravel()).any(1)
        length = self.ids.shape[1]
        # Past the model's positions, the criterion has a warning to give.
        if type(criterion) is MaxLengthCriteria and length <= (
            criterion.max_position_embeddings or length
        ):
            return length >= criterion.max_length
        return np.asarray(criterion(torch.from_numpy(self.ids), self.scores), bool)
