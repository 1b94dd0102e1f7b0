"""Views, copies and strides are eager's, however an input lies in memory and whatever its sizes."""

import pytest
import torch
from torch.utils import _pytree as pytree
from torch_support import counting

import supple


def numbered(*shape):
    return torch.arange(float(torch.Size(shape).numel())).view(shape)


# Each gives the memory, and the argument that shows it.
MATRICES = {
    "plain": lambda: (base := numbered(3, 4), base),
    "gaps": lambda: (base := numbered(3, 7), base[:, :4]),
    "one row": lambda: (base := numbered(1, 4), base),
    "one row of more": lambda: (base := numbered(3, 7), base[1:2, :4]),
    "one column": lambda: (base := numbered(3, 1), base),
    "offset": lambda: (base := numbered(5, 4), base[2:]),
    "transposed": lambda: (base := numbered(4, 3), base.t()),
    "steps": lambda: (base := numbered(3, 8), base[:, ::2]),
    "expanded": lambda: (base := numbered(4), base.expand(3, 4)),
    "all one element": lambda: (base := numbered(), base.expand(3, 4)),
    "windows": lambda: (base := numbered(6), base.unfold(0, 4, 1)),
    "narrow": lambda: (base := numbered(3, 2), base),
    "empty": lambda: (base := numbered(0, 4), base),
}
IMAGES = {
    "plain": lambda: (base := numbered(2, 3, 4, 5), base),
    "channels last": lambda: (base := numbered(2, 4, 5, 3), base.permute(0, 3, 1, 2)),
    "one channel": lambda: (base := numbered(2, 1, 4, 5), base),
    "one pixel": lambda: (base := numbered(2, 3, 1, 1), base),
    "cropped": lambda: (base := numbered(2, 4, 5, 3), base.permute(0, 3, 1, 2)[..., :3]),
}


def outcome(function, make):
    """All that a caller can see, down to which results share memory with what."""
    memory, x = make()
    try:
        results = pytree.tree_leaves(function(x))
    except RuntimeError:
        return "an error"
    tensors = [x, *(r for r in results if torch.is_tensor(r) and r.numel())]
    places = [t.untyped_storage().data_ptr() for t in tensors]
    strides = [[s for n, s in zip(t.shape, t.stride(), strict=True) if n > 1] for t in tensors]
    values = [r.tolist() if torch.is_tensor(r) else r for r in results]
    return values, memory.tolist(), list(map(places.index, places)), strides


def assert_always_like_eager(function, inputs):
    fast = supple.compile(function)
    for name in inputs:
        with counting() as grown:
            assert outcome(fast, inputs[name]) == outcome(function, inputs[name]), name
        assert name != "plain" or grown["eager_calls"] == 0


def write_to_the_source(x):
    y = x + 1
    flat = y.t().flatten()
    y.mul_(2)
    return flat + 0


def write_to_the_copy(x):
    y = x + 1
    y[:, :2].contiguous().zero_()
    return y + 0


ON_MATRICES = {
    "contiguous, written": lambda x: x.contiguous().mul_(2),
    "reshape, written": lambda x: x.reshape(-1).add_(1) * 2,
    "transposed and written": lambda x: x.t().reshape(-1).add_(1).sum(),
    "slice, written": lambda x: x[:, :2].flatten().neg_().sum(),
    "ravel, written": lambda x: torch.ravel(x).fill_(7).sum(),
    "row, written": lambda x: x[:1].add_(1).sum() + x,
    "source written": write_to_the_source,
    "copy written": write_to_the_copy,
    "contiguous, returned": lambda x: x.contiguous(),
    "reshape, returned": lambda x: x.t().reshape_as(x),
    "both returned": lambda x: (y := x * 2, y.t().contiguous(), y.reshape(-1)),
    "is_contiguous": lambda x: x * (2 if x.is_contiguous() else 3),
    "is_contiguous of a result": lambda x: x.sum() * (2 if (x + 1).t().is_contiguous() else 3),
    "stride": lambda x: x * x.stride(0) + x.stride()[1],
    "stride of a result": lambda x: (x.t() * 2).stride(),
    "storage_offset": lambda x: x + x[1:].storage_offset(),
    "elementwise": lambda x: x + x.t().contiguous().t(),
}
LAST = {"memory_format": torch.channels_last}
ON_IMAGES = {
    "contiguous": lambda x: x.contiguous(**LAST).add_(1),
    "to": lambda x: x.to(**LAST).add_(1),
    "to, returned": lambda x: x.to(memory_format=torch.contiguous_format),
    "float": lambda x: x.float().add_(1),
    "flatten": lambda x: x.flatten(1).add_(1),
    "is_contiguous": lambda x: x * (2 if x.is_contiguous(**LAST) else 3),
}


@pytest.mark.parametrize("name", ON_MATRICES)
def test_matrices(name):
    assert_always_like_eager(ON_MATRICES[name], MATRICES)


@pytest.mark.parametrize("name", ON_IMAGES)
def test_images(name):
    assert_always_like_eager(ON_IMAGES[name], IMAGES)


def test_one_capture_serves_where_nobody_can_tell_a_copy_from_a_view():
    def f(x):
        y = x.contiguous() + x.reshape(-1).sum()
        return y.t().reshape(-1).relu_()

    fast = supple.compile(f)
    with counting() as grown:
        for name in [name for name in MATRICES if name not in ("transposed", "windows", "empty")]:
            assert outcome(fast, MATRICES[name]) == outcome(f, MATRICES[name]), name
    assert (grown["captures"], grown["eager_calls"]) == (1, 0)
