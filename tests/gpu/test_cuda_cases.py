"""The small programs in tests/cases on CUDA tensors, beside eager on the CPU."""

import runpy
from pathlib import Path

import casekit
import check
import pytest
import torch
from torch.utils import _pytree as pytree

for name in ("core.py", "pitfalls.py"):
    runpy.run_path(str(Path(check.__file__).with_name(name)))


def whole(x):
    """All of a tensor's storage, as a vector."""
    return x.detach().as_strided([x.untyped_storage().nbytes() // x.itemsize], [1], 0)


def through_gpu(compiled):
    """Move the arguments there with their strides and their sharing, and all else back."""

    def call(*args):
        copies = {}

        def move(x):
            key = (x.untyped_storage()._cdata, x.dtype)
            copies.setdefault(key, (whole(x), whole(x).to("cuda:0")))
            moved = copies[key][1].as_strided(x.shape, x.stride(), x.storage_offset())
            return moved.detach().requires_grad_() if x.requires_grad else moved

        def fetch(y):
            assert y.is_cuda
            return whole(y).cpu().as_strided(y.shape, y.stride(), y.storage_offset())

        moved = pytree.tree_map_only(torch.Tensor, move, args)
        with torch.device("cuda:0"):
            results = compiled(*moved)
        for original, copy in copies.values():
            original.copy_(copy)
        return pytree.tree_map_only(torch.Tensor, fetch, results)

    return call


@pytest.mark.parametrize("way", ["compile", "backend"])
@pytest.mark.parametrize("case", casekit.CASES, ids=lambda case: case["name"])
def test_case(case, way, monkeypatch):
    if way in case.get("not_via", ()):
        pytest.skip("the fault lies in PyTorch")
    # A case that has new dtypes in each call must still be compiled for each.
    monkeypatch.setattr("supple._torch.compiled._PATIENCE", 1000)
    # The counts are those of the CPU, where a matmul's tail and a long sum fuse otherwise.
    check.run({key: case[key] for key in case.keys() - {"kernels"}}, way, through_gpu)
