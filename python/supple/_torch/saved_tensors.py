"""Having a forward graph save less for its backward, and in the layouts that kernels have."""

import operator
from typing import Any

import torch
from torch import Tensor, fx

from supple._torch import gpu_attention

aten = torch.ops.aten


def add_call(graph: fx.Graph, op: Any, *args: Any, **kwargs: Any) -> fx.Node:
    """A node at the graph's insertion point, with its fake result."""
    node = graph.call_function(op, args, kwargs)
    node.meta["val"] = op(*fx.map_arg(args, lambda operand: operand.meta["val"]), **kwargs)
    return node


@torch.library.custom_op("supple::attention_backward", mutates_args=())
def attention_backward(
    gradient: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    is_causal: bool,
    attn_mask: Tensor | None,
    scale: float | None,
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of an attention, from its operands alone. This body serves if PyTorch has to
    run the graph itself."""
    if query.is_cuda:
        gpu_attention.register()
    operands, settings = (query, key, value), {"attn_mask": attn_mask, "scale": scale}
    made = aten._scaled_dot_product_flash_attention_for_cpu(*operands, 0.0, is_causal, **settings)
    return aten._scaled_dot_product_flash_attention_for_cpu_backward(  # type: ignore[no-any-return]
        gradient, *operands, *made, 0.0, is_causal, **settings
    )


def spare_attention_totals(joint: fx.Graph) -> None:
    """PyTorch saves the logarithm of each row's total, which would cost our forward all the scores
    once more. Our backward has no use for it."""
    op = aten._scaled_dot_product_flash_attention_for_cpu_backward.default
    for node in joint.find_nodes(op="call_function", target=op):
        *operands, _, _, chance, is_causal = node.args
        scale = node.kwargs.get("scale")
        if chance == 0 and not isinstance(scale, fx.Node):
            node.target = torch.ops.supple.attention_backward.default
            node.args = (*operands, is_causal, node.kwargs.get("attn_mask"), scale)
            node.kwargs = {}


def save_channels_last(forward: fx.Graph, backward: fx.Graph, first_saved: int) -> None:
    """Convolutions work with channels last, so images pass between the two graphs in that order."""
    images: set[fx.Node] = set()
    for node in forward.nodes:
        example = node.meta.get("val")
        follows = node.target is aten.convolution.default or any(
            operand in images for operand in node.all_input_nodes
        )
        if follows and (isinstance(example, tuple | list) or getattr(example, "ndim", 0) == 4):
            images.add(node)
    outputs: list[Any] = list(forward.output_node().args[0])  # type: ignore[arg-type]
    given = {node.name: node for node in backward.find_nodes(op="placeholder")}
    first_op = next(node for node in backward.nodes if node.op != "placeholder")
    for position, node in enumerate(outputs[first_saved:], first_saved):
        if node not in images or node.name not in given or outputs.count(node) > 1:
            continue
        if not _is_plain_image(node):
            continue
        with forward.inserting_before(forward.output_node()):
            outputs[position] = _reordered(forward, node, [0, 2, 3, 1])
        taken = given[node.name]
        readers = list(taken.users)
        taken.meta["val"] = outputs[position].meta["val"]
        with backward.inserting_before(first_op):
            image = _reordered(backward, taken, [0, 3, 1, 2])
        for reader in readers:
            reader.replace_input_with(taken, image)
    forward.output_node().args = (tuple(outputs),)


def _is_plain_image(node: fx.Node) -> bool:
    """Whether it is contiguous, as `_reordered` gives it back, and no view of another tensor."""
    maker: Any = node.args[0] if node.target is operator.getitem else node
    example = node.meta["val"]
    return (
        isinstance(example, Tensor)
        and not getattr(maker.target, "is_view", False)
        and torch._prims_common.is_contiguous_or_false(example)
    )


def _reordered(graph: fx.Graph, node: fx.Node, order: list[int]) -> fx.Node:
    view = add_call(graph, aten.permute.default, node, order)
    return add_call(graph, aten.clone.default, view, memory_format=torch.contiguous_format)
