"""What the PyTorch tests share."""

import contextlib

import torch
from torch.utils import _pytree as pytree

import supple


def compile_by(way, model):
    """`way` is "compile" or "backend"."""
    if way == "compile":
        return supple.compile(model)
    torch._dynamo.reset()
    return torch.compile(model, backend="supple", dynamic=True)


@contextlib.contextmanager
def counting():
    """Yields a dict that ends up with how much each of `supple.stats()` grew."""
    grown = {}
    before = supple.stats()
    yield grown
    after = supple.stats()
    grown.update({key: after[key] - before[key] for key in after if key != "fallback_ops"})
    ops = after["fallback_ops"]
    grown["fallback_ops"] = {op for op in ops if ops[op] != before["fallback_ops"].get(op)}


def assert_like_eager(compiled, model, *args, tolerance=None, **kwargs):
    """Compares the results, and the arguments afterwards. The call must not run eagerly."""
    copies = pytree.tree_map_only(torch.Tensor, torch.clone, (args, kwargs))
    with counting() as grown:
        got = compiled(*args, **kwargs)
    want = model(*copies[0], **copies[1])
    assert grown["eager_calls"] == 0, compiled.explain()
    assert type(got) is type(want)
    limits = {"rtol": tolerance, "atol": tolerance} if tolerance else {}
    torch.testing.assert_close(got, want, equal_nan=True, **limits)
    tensors = [
        [x for x in pytree.tree_leaves(t) if torch.is_tensor(x)] for t in ((args, kwargs), copies)
    ]
    torch.testing.assert_close(*tensors, equal_nan=True, **limits)
    return got
