"""How many tokens a model has positions for."""

from typing import Any

import torch

from supple._core import Error


def rotary_settings(config: Any) -> list[dict[str, Any]]:
    """One for each kind of layer that has rotary positions."""
    settings = getattr(config.get_text_config(), "rope_parameters", None) or {}
    return [each for each in (settings, *settings.values()) if isinstance(each, dict)]


def most_positions(config: Any) -> int | None:
    """None if the model states no limit. Rotary positions may be stretched past the stated one."""
    stated = getattr(config.get_text_config(), "max_position_embeddings", None)
    if not isinstance(stated, int) or stated <= 0:
        return None
    return int(stated * max(max(each.get("factor") or 1, 1) for each in rotary_settings(config)))


def check_prompt(config: Any, prompt: torch.Tensor, mask: torch.Tensor | None) -> None:
    """Padding takes no position."""
    limit = most_positions(config)
    if limit is None or prompt.dim() < 2:
        return
    has_mask = mask is not None and mask.dim() == 2 and mask.numel() > 0
    length = int(mask.count_nonzero(1).max()) if mask is not None and has_mask else prompt.shape[1]
    if length > limit:
        raise Error(
            f"generate: the prompt has {length} tokens, and the model has positions for {limit} "
            "(max_position_embeddings)"
        )


def explain_overrun(config: Any, length: int, error: IndexError) -> None:
    """Raise a clearer error if this one came from a table of positions that has run out."""
    limit = most_positions(config)
    if limit is not None and length > limit:
        raise IndexError(
            f"generate: the text has grown to {length} tokens, and the model has positions for "
            f"{limit} (max_position_embeddings); lower max_new_tokens"
        ) from error
