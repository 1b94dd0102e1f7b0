"""A program from a `.pt2` archive takes just the sizes that the archive's guards allow."""

import collections
import json
import math
import zipfile

import pytest
import torch
from torch import nn, ones
from torch.export import Dim
from torch.utils import _pytree as pytree

import supple

Pair = collections.namedtuple("Pair", "left right")
pytree._register_namedtuple(Pair, serialized_type_name="test_archive_guards.Pair")


class Fussy(nn.Module):
    """It branches on a size in each kind of place that an argument can have."""

    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(ones(()))

    def forward(self, x, flag, table, pair, *rest, last, **more):
        holds = (
            x.shape[0] % 3 == 1
            and 0.3 * table["b"][1].shape[0] < max(x.shape[0] // 2, 2)
            and pair.right.shape[0] != 7
            and rest[1].shape[0] ** 2 % 5 == 1
            and (last.shape[0] - x.shape[0]) % 2 == 0
            and more["other"].shape[0] % 4 != 3
        )
        return x * self.weight * (2 if holds else 3)


def call_of(n=4, in_table=5, right=6, second=9, last=8, other=10):
    table = {"a": ones(2), "b": [ones(3), ones(in_table)]}
    args = (ones(n), None, table, Pair(ones(2), ones(right)), ones(3), ones(second))
    return args, {"other": ones(other), "last": ones(last)}


@pytest.mark.parametrize("strict", [False, True])
def test_a_call_goes_the_way_that_was_exported_or_raises(tmp_path, strict):
    model, (args, kwargs) = Fussy(), call_of()
    shapes = torch.export.ShapesCollection()
    for tensor in filter(torch.is_tensor, pytree.tree_leaves((args, kwargs))):
        shapes[tensor] = {0: Dim.AUTO}
    exported = torch.export.export(model, args, kwargs, dynamic_shapes=shapes, strict=strict)
    torch.export.save(exported, tmp_path / "model.pt2")
    program = supple.load(tmp_path / "model.pt2")
    for name in ("n", "in_table", "right", "second", "last", "other"):
        taken = 0
        for size in range(4, 12):
            args, kwargs = call_of(**{name: size})
            tensors = list(filter(torch.is_tensor, pytree.tree_leaves((args, kwargs))))
            if (want := model(*args, **kwargs))[0] == 2:
                torch.testing.assert_close(program(*tensors), want)
                taken += 1
            else:
                with pytest.raises(supple.Error, match="exported for"):
                    program(*tensors)
        assert 0 < taken < 8, name


@pytest.fixture(scope="module")
def with_guard(tmp_path_factory):
    """Loads an archive of `x + 1`, whose one guard is given with N for the length of x."""
    folder = tmp_path_factory.mktemp("guards")
    model = type("Model", (nn.Module,), {"forward": lambda self, x: x + 1})()
    exported = torch.export.export(model, (ones(4),), dynamic_shapes=[{0: Dim.AUTO}])
    torch.export.save(exported, folder / "plain.pt2")

    def load(guard):
        guards = {"guards_code": [guard.replace("N", "L['x'].size()[0]")]}
        with (
            zipfile.ZipFile(folder / "plain.pt2") as old,
            zipfile.ZipFile(folder / "guarded.pt2", "w") as new,
        ):
            for name in old.namelist():
                data = old.read(name)
                is_model = name.endswith("models/model.json")
                new.writestr(name, json.dumps(json.loads(data) | guards) if is_model else data)
        return supple.load(folder / "guarded.pt2")

    return load


@pytest.mark.parametrize(
    "guard",
    [
        "N - 2 - 1 > 2*N // 3 % 4",
        "not (N > 3 and N <= 6) or N == 5",
        "(-1) + N != (3 if N < 5 else 6)",
        "-N ** 2 >= -2 ** 2 ** 2",
        "math.floor(torch.sym_float(N) * 1.3e-1 * 9) > torch.sym_min(N, 7)",
        "abs(N - 5) / 4 < 0.5 and N < math.inf",
    ],
)
def test_a_guard_means_what_it_does_in_python(with_guard, guard):
    program = with_guard(guard)

    def is_taken(n):
        try:
            return program(ones(n)).shape == (n,)
        except supple.Error:
            return False

    names = {"math": math, "torch": torch}
    assert [is_taken(n) for n in range(10)] == [eval(guard, names | {"N": n}) for n in range(10)]


@pytest.mark.parametrize(
    ("guard", "message"),
    [
        ("len(N) == 1", 'the function "len" is not supported'),
        ("L['y'].size()[0] == 1", "no input has"),
        ("L['x'].size()[1] == 1", "no input has"),
        ("1 < N < 5", "cannot read it"),
        ("N & 1 == 0", "cannot read it"),
        ("N ==", "cannot read it"),
        ("(" * 5000, "nested more than"),
        ("N" + " % 9" * 5000, "nested more than"),
    ],
    ids=range(8),
)
def test_a_guard_that_cannot_be_checked_refuses_the_file(with_guard, guard, message):
    with pytest.raises(supple.Error, match=rf"guarded\.pt2: the guard .*{message}"):
        with_guard(guard)
