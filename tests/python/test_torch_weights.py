"""Weights that are compiled in: each edit is seen, and nothing else has them packed again."""

import copy
import gc
import io
import logging
import threading

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn, randn
from torch_support import assert_like_eager, compile_by, counting

import supple


@pytest.fixture(autouse=True)
def inference():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@pytest.fixture
def unpacked(caplog):
    """Gives the log's lines about weights that are left as inputs."""
    caplog.set_level(logging.INFO, "supple")
    return lambda: [line for line in caplog.messages if " inputs" in line and "weights" in line]


def mlp(width=16):
    return nn.Sequential(nn.Linear(8, width), nn.Tanh(), nn.Linear(width, 4)).eval()


def check(fast, model, calls=1):
    for _ in range(calls):
        assert_like_eager(fast, model, randn(3, 8), tolerance=1e-4)


def step(model, **options):
    for parameter in model.parameters():
        parameter.grad = torch.ones_like(parameter)
    torch.optim.Adam(model.parameters(), lr=0.1, **options).step()


def merge_adapter(model):
    model[0].weight.data += randn(16, 2) @ randn(2, 8)


def average(model):
    ours, theirs = ([p.data for p in m.parameters()] for m in (model, mlp()))
    torch._foreach_lerp_(ours, theirs, 0.5)


def resize_storage(model):
    storage = model[0].weight.untyped_storage()
    size = storage.nbytes()
    storage.resize_(0).resize_(size)
    model[0].weight.data.fill_(0.25)


EDITS = {
    "in_place": lambda model: model[2].bias.add_(1),
    "one_element": lambda model: model[2].weight.data[3, 15].add_(1),
    "numpy": lambda model: model[0].weight.detach().numpy().fill(0.5),
    "dlpack": lambda model: np.from_dlpack(model[0].weight.data).fill(0.5),
    "storage": lambda model: model[0].weight.untyped_storage().fill_(0),
    "resized_storage": resize_storage,
    "state_dict": lambda model: model.state_dict()["0.weight"].data.neg_(),
    "load": lambda model: model.load_state_dict(mlp().state_dict()),
    "assign": lambda model: model.load_state_dict(mlp().state_dict(), assign=True),
    "other_data": lambda model: setattr(model[0].weight, "data", randn(16, 8)),
    "other_strides": lambda model: setattr(
        model[0].weight, "data", model[0].weight.data.view(8, 16).t()
    ),
    "other_parameter": lambda model: setattr(model[0], "weight", nn.Parameter(randn(16, 8))),
    "shared_then_written": lambda model: model.share_memory()[0].weight.data.neg_(),
    "adapter": merge_adapter,
    "average": average,
    "optimizer": step,
    "fused_optimizer": lambda model: step(model, fused=True),
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_of_packed_weights_is_seen(edit, unpacked):
    model = mlp()
    fast = supple.compile(model)
    check(fast, model, 2)
    assert not unpacked()
    EDITS[edit](model)
    check(fast, model, 2)


def test_edits_that_come_seldom_or_often_need_no_capture(way):
    model = mlp()
    fast = compile_by(way, model)
    check(fast, model)
    edits = ["numpy", "adapter", "average", "fused_optimizer", "load", "assign", "other_data"]
    for calls in (35, 1):
        with counting() as grown:
            for edit in edits:
                EDITS[edit](model)
                check(fast, model, calls)
        assert grown["captures"] == 0


def test_weights_that_keep_changing_are_packed_only_once_they_settle():
    model = mlp()
    fast = supple.compile(model)
    for warm in (False, True):
        with counting() as grown:
            for _ in range(70):
                average(model)
                check(fast, model)
        assert (grown["concretizations"] == 0) == warm
    with counting() as grown:
        check(fast, model, 70)
    assert grown["concretizations"] == 1
    merge_adapter(model)
    check(fast, model)


def from_numpy(weight):
    array = weight.detach().numpy().copy()
    weight.data = torch.from_numpy(array)
    return array


VIEWS = {
    "numpy": lambda weight: weight.detach().numpy(),
    "numpy_row": lambda weight: weight.data[2].numpy(),
    "dlpack": lambda weight: np.from_dlpack(weight.detach()),
    "dlpack_itself": lambda weight: np.from_dlpack(weight.requires_grad_(False)),
    "from_numpy": from_numpy,
    "shared": lambda weight: weight.share_memory_().detach().numpy(),
}


@pytest.mark.parametrize("kind", VIEWS)
@pytest.mark.parametrize("made", ["before", "after"])
def test_a_write_through_an_older_array_is_seen(kind, made):
    model = mlp()
    fast = supple.compile(model)
    check(fast, model, made == "after")
    array = VIEWS[kind](model[0].weight)
    for _ in range(3):
        check(fast, model, 2)
        array += 0.5
    check(fast, model)


def test_an_array_is_found_beside_a_state_dict_and_among_frozen_objects():
    model = mlp()
    state, array = model.state_dict(), model[0].weight.detach().numpy()
    for prepare in (gc.unfreeze, gc.freeze):
        prepare()
        fast = supple.compile(model)
        try:
            check(fast, model)
        finally:
            gc.unfreeze()
        array += 0.5
        state["2.weight"].data.neg_()
        check(fast, model)


def test_a_weight_is_an_input_while_an_array_is_on_it(caplog):
    model = mlp(1 << 18)
    fast, x = supple.compile(model), randn(1, 8)
    fast(x)
    array = model[0].weight.detach().numpy()
    caplog.set_level(logging.INFO, "supple")
    for _ in range(35):
        fast(x)
    assert "can no longer be watched" in caplog.text
    array *= 0.5
    del array
    for _ in range(100):
        fast(x)
    assert "can now be watched" in caplog.text
    assert_like_eager(fast, model, x, tolerance=1e-3)


def test_each_watcher_of_a_weight_sees_an_edit():
    model = mlp()
    twin = copy.deepcopy(model)
    twin[0].weight = nn.Parameter(model[0].weight.data)
    pairs = [(supple.compile(m), m) for m in (model, model, twin)]
    pairs.append((compile_by("backend", model), model))
    for first in range(3):
        for pair in pairs[first:] + pairs[:first]:
            check(*pair, calls=33)
        merge_adapter(model)


def test_a_call_that_reads_a_weight_as_an_argument_hides_no_edit():
    model, double = mlp(), supple.compile(lambda x: x * 2)
    fast = supple.compile(model)
    check(fast, model)
    double(model[0].weight.data)
    assert torch._C._is_cow_tensor(model[0].weight)
    merge_adapter(model)
    double(model[0].weight.data)
    check(fast, model)
    supple.compile(lambda x: x.mul_(2))(model[0].weight.data)
    check(fast, model)


def with_gradients(model):
    with torch.enable_grad():
        return model(randn(2, 8, requires_grad=True))


READS = {
    "eager": lambda model: model(randn(2, 8)),
    "autograd": with_gradients,
    "state_dict": lambda model: model.state_dict(),
    "save": lambda model: torch.save(model.state_dict(), io.BytesIO()),
    "pointers": lambda model: [p.data_ptr() for p in model.parameters()],
    "numpy": lambda model: [p.detach().numpy().sum() for p in model.parameters()],
    "load_the_same": lambda model: model.load_state_dict(copy.deepcopy(model.state_dict())),
    "another_optimizer": lambda model: step(mlp(), fused=True),
}


@pytest.mark.parametrize("read", READS)
def test_what_changes_nothing_packs_nothing(read, unpacked):
    model = mlp()
    kept = [READS[read](model)]
    fast = supple.compile(model)
    check(fast, model)
    with counting() as grown:
        for _ in range(4):
            kept.append(READS[read](model))
            check(fast, model)
    assert grown["concretizations"] == 0
    assert not unpacked()
    assert all(map(torch._C._is_cow_tensor, model.parameters()))


def mapped_by_safetensors(state, path):
    safetensors.torch.save_file(state, path)
    return safetensors.torch.load_file(path)


def mapped_by_torch(state, path):
    torch.save(state, path)
    return torch.load(path, mmap=True)


@pytest.mark.parametrize("mapped", [mapped_by_safetensors, mapped_by_torch])
@pytest.mark.parametrize("history", ["fresh", "edited", "held"])
def test_a_mapped_checkpoint_is_packed_and_watched(mapped, history, way, tmp_path, unpacked):
    model = mlp(1024)
    state = mapped(model.state_dict(), tmp_path / "weights")
    model.load_state_dict(state, assign=True)
    if history == "edited":
        model[0].weight.data.neg_()
    if history != "held":
        state = None
    before = copy.deepcopy(model)
    fast = compile_by(way, model)
    check(fast, before, 2)
    assert not unpacked()
    torch.testing.assert_close(model.state_dict(), before.state_dict(), rtol=0, atol=0)
    for weight in ((state or model.state_dict())["0.weight"], before[0].weight):
        weight.data.mul_(2)
    check(fast, before)


def test_memory_that_an_array_maps_stays_where_it_is(tmp_path):
    model = mlp()
    np.save(tmp_path / "weight.npy", model[0].weight.detach().numpy())
    array = np.load(tmp_path / "weight.npy", mmap_mode="c")
    model[0].weight.data = torch.from_numpy(array)
    fast = supple.compile(model)
    check(fast, model)
    array.fill(0.5)
    assert (model[0].weight == 0.5).all()
    check(fast, model)


def test_weights_made_in_inference_mode_are_packed_and_watched(way, unpacked):
    with torch.inference_mode():
        model = mlp()
        fast = compile_by(way, model)
        check(fast, model, 2)
        assert not unpacked()
        model[0].weight.neg_()
        check(fast, model)


def test_running_statistics_are_watched(way):
    model = nn.Sequential(nn.Linear(8, 4), nn.BatchNorm1d(4)).eval()
    fast = compile_by(way, model)
    check(fast, model)
    model.train()(randn(5, 8) + 3)
    check(fast, model.eval())


def test_threads_agree_after_an_edit():
    model, x = mlp(), randn(3, 8)
    fast, results = supple.compile(model), []
    fast(x)
    for _ in range(4):
        average(model)
        threads = [
            threading.Thread(target=torch.no_grad()(lambda: results.append(fast(x))))
            for _ in range(4)
        ]
        results.clear()
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        torch.testing.assert_close(results, [model(x)] * 4)
