"""Noticing changes to weights that leave no mark on the tensors."""

import functools

from torch.optim.optimizer import register_optimizer_step_post_hook

from supple import _core


@functools.cache
def follow_optimizers() -> None:
    """Fused optimizers do not count their writes, so any step marks all weights as changed."""
    register_optimizer_step_post_hook(lambda *_: _core.refresh())
