"""Which weights PyTorch's copy-on-write mark can watch, for bindings/seals.h.

The mark sees a write through any tensor on the storage. It cannot see one through a NumPy array or
a DLPack export that was made earlier.
"""

import gc
from collections import Counter, defaultdict

import torch
from torch import Tensor

from supple._torch.checkpoints import Checkpoints
from supple._torch.internals import unobserved

Holders = dict[torch.UntypedStorage, list[Tensor]]


def prepare_to_mark(weights: list[Tensor], may_search: bool) -> list[bool]:
    """Say of each weight whether its memory is out of reach of all but PyTorch's tensors.

    Those that lie in a mapped checkpoint, which can have no mark, are moved out of it.
    """
    with unobserved():
        given = _by_storage(weights)
        safe = {s: tensors for s, tensors in given.items() if _are_alone(s, tensors)}
        if may_search and len(safe) < len(given):
            safe |= _search({s: tensors for s, tensors in given.items() if s not in safe})
        are_ready = [weight.untyped_storage() in safe for weight in weights]
        checkpoints = Checkpoints()
        for storage, tensors in safe.items():
            checkpoints.move_out(storage, tensors)
    return are_ready


def _by_storage(tensors: list[Tensor]) -> Holders:
    holders: Holders = defaultdict(list)
    for tensor in {id(tensor): tensor for tensor in tensors}.values():
        if torch._C._has_storage(tensor):
            holders[tensor.untyped_storage()].append(tensor)
    return holders


def _are_alone(storage: torch.UntypedStorage, tensors: list[Tensor]) -> bool:
    users = torch._C._storage_Use_Count(storage._cdata) - 1  # One is `storage` itself.
    return users == len(tensors) and not any(map(_may_be_exported, tensors))


def _may_be_exported(tensor: Tensor, views: int = 0) -> bool:
    """DLPack holds the tensor that it exports, and refuses one that needs gradients."""
    return tensor._use_count() > 1 + views and not tensor.requires_grad


def _search(doubtful: Holders) -> Holders:
    """The storages whose other users are harmless, such as a `state_dict`, with all their tensors.

    What autograd has saved is no Python object, and is harmless too.
    """
    kinds = (Tensor, torch.nn.Parameter)
    everything = _by_storage([o for o in gc.get_referrers(*kinds) if type(o) in kinds])
    # `gc.freeze` hides objects. If it hides a weight, it may hide a view.
    found = {
        storage: everything[storage]
        for storage, weights in doubtful.items()
        if {*map(id, weights)} <= {*map(id, everything[storage])}
    }
    views = Counter(id(tensor._base) for tensors in found.values() for tensor in tensors)
    # `numpy()` forbids resizing, and gives the array a tensor of its own, which is in no dict.
    of_arrays = {
        id(tensor)
        for storage, tensors in found.items()
        if not storage.resizable()
        for tensor in tensors
        if type(tensor) is Tensor and id(tensor) not in views
    }
    if of_arrays:
        dicts = (o for o in gc.get_objects() if issubclass(type(o), dict))
        of_arrays -= {*map(id, gc.get_referents(*dicts))}
    return {
        storage: tensors
        for storage, tensors in found.items()
        if not any(id(t) in of_arrays or _may_be_exported(t, views[id(t)]) for t in tensors)
    }
