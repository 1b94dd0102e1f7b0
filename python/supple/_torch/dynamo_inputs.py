"""Taking out of Dynamo's graph the inputs that cost each call time and tell it nothing new.

Dynamo passes each symbolic size beside the tensor that has it. With `dynamic=True` it also makes a
tensor of every float, such as a norm's `eps`, on each call.
"""

import contextlib
import types
import weakref
from typing import Any

import torch
from torch import fx
from torch._dynamo.symbolic_convert import InstructionTranslator

# For each function that Dynamo has compiled: the first value of each float, or None once it varies.
_floats: weakref.WeakKeyDictionary[types.CodeType, dict[str, float | None]] = (
    weakref.WeakKeyDictionary()
)


def current_translator() -> Any:
    """Dynamo's state for the frame that it is compiling, or None if something else has called."""
    with contextlib.suppress(AttributeError):
        return InstructionTranslator.current_tx()
    return None


def example_of(node: fx.Node) -> Any:
    return node.meta.get("example_value")


def _is_float(node: fx.Node) -> bool:
    """Whether the input is a Python float in a tensor, from which the graph only takes it out."""
    return getattr(node.meta.get("grapharg"), "pass_arg_as_tensor", False) and all(
        user.target == "item"
        and isinstance(example_of(user), torch.SymFloat)
        and example_of(user).node.hint is not None
        for user in node.users
    )


def drop_needless_inputs(module: fx.GraphModule, examples: list[Any]) -> list[Any]:
    """Dynamo writes the call after we return, for the inputs that its own graph then has.

    A float stays if it has been seen to change. Returns the examples of the inputs that are left.
    """
    translator = current_translator()
    if translator is None or translator.output.graph is not module.graph:
        return examples
    inputs = module.graph.find_nodes(op="placeholder")
    seen = _floats.setdefault(translator.f_code, {})
    for node in inputs:
        if not _is_float(node) or not _is_steady(node, seen):
            continue
        for item in list(node.users):
            # Asking for the value has Dynamo guard it.
            item.replace_all_uses_with(float(example_of(item)))
            module.graph.erase_node(item)
        module.graph.erase_node(node)
    _measure_sizes(module.graph)
    module.recompile()
    left = set(module.graph.find_nodes(op="placeholder"))
    return [example for node, example in zip(inputs, examples, strict=True) if node in left]


def _is_steady(node: fx.Node, seen: dict[str, float | None]) -> bool:
    name, value = str(node.target), node.meta["grapharg"].example.item()
    if repr(seen.setdefault(name, value)) != repr(value):
        seen[name] = None
    return seen[name] is not None


def _measure_sizes(graph: fx.Graph) -> None:
    """Has the graph ask its tensors for the sizes that it was given."""
    inputs = graph.find_nodes(op="placeholder")
    axes = {
        size.node.expr: (node, axis)
        for node in inputs
        if isinstance(example_of(node), torch.Tensor)
        for axis, size in enumerate(example_of(node).shape)
        if isinstance(size, torch.SymInt)
    }
    first_op = next(node for node in graph.nodes if node.op != "placeholder")
    for node in inputs:
        size = example_of(node)
        if isinstance(size, torch.SymInt) and size.node.expr in axes:
            with graph.inserting_before(first_op):
                measured = graph.call_method("size", axes[size.node.expr])
            measured.meta["example_value"] = size
            node.replace_all_uses_with(measured)
            graph.erase_node(node)
