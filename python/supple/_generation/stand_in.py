"""Putting our loop in the place of Transformers' own.

Transformers' `generate` reads the arguments, runs the encoder, and then calls a loop that it looks
up on the model's class. So it is called on a stand-in: an object of a subclass that has our loop,
with the very same attributes as the model. The model itself is never changed.
"""

import functools
from typing import Any

from supple._generation import limits, loop

_MODEL_AND_STEPS = "_supple_model_and_steps"


def stand_in_for(model: Any, steps: loop.Steps) -> Any:
    stand_in = object.__new__(_subclass_of(type(model)))  # type: ignore[arg-type]
    object.__setattr__(stand_in, "__dict__", vars(model))
    object.__setattr__(stand_in, _MODEL_AND_STEPS, (model, steps))
    return stand_in


@functools.lru_cache(maxsize=64)
def _subclass_of(kind: Any) -> Any:
    def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        model, _ = getattr(self, _MODEL_AND_STEPS)
        return model(*args, **kwargs)

    @functools.wraps(kind._prepare_model_inputs)
    def prepare_inputs(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        model, _ = getattr(self, _MODEL_AND_STEPS)
        prompt, name, others = model._prepare_model_inputs(*args, **kwargs)
        if name in ("input_ids", "inputs_embeds"):
            limits.check_prompt(model.config, prompt, others.get("attention_mask"))
        return prompt, name, others

    @functools.wraps(kind._sample)
    def sample(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return loop.generate(*getattr(self, _MODEL_AND_STEPS), *args, **kwargs)

    members = {
        "__slots__": (_MODEL_AND_STEPS,),
        "__module__": kind.__module__,
        "__call__": call,
        "_prepare_model_inputs": prepare_inputs,
        "_sample": sample,
    }
    return type(kind)(kind.__name__, (kind,), members)
