"""What a traced function can tell of how tensors lie in memory, and what a call must then meet.

One capture serves inputs with any gaps, and sizes of 0 and 1. Those decide whether `reshape` or
`contiguous` copies, which mostly nobody can tell. Where the function can, by a write or by a
result, and where it reads strides, the capture is narrowed to the calls that go as the trace did.
"""

from __future__ import annotations

import enum
import itertools
import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch import Tensor

from supple._core import Error
from supple._torch import formulas
from supple._torch.trace import NotCapturableError
from supple._torch.values import Value, storage_of


class Need(enum.IntEnum):
    """How closely an input must lie as its fake does. Each takes in those before it."""

    NOTHING = 0
    NO_OVERLAP = 1
    NO_GAPS = 2
    SAME_STRIDES = 3


@dataclass
class _Input:
    name: str
    storage: int  # The fake's.
    order: list[int]
    met: Need  # By the example.
    has_offset: bool
    need: Need = Need.NOTHING
    needs_no_offset: bool = False

    def is_met(self) -> bool:
        return self.met >= self.need and not (self.needs_no_offset and self.has_offset)


@dataclass(frozen=True)
class _Choice:
    """A call that gives a view of its operand if it can, and otherwise a copy."""

    source: int  # A storage, as is the next.
    result: int
    time: int
    is_copy: Callable[[_Reasoning], bool]  # In eager.


class _Reasoning:
    """Answers questions about sizes as the example does, and keeps the answers as conditions."""

    def __init__(self) -> None:
        self.conditions: list[Any] = []

    def holds(self, truth: Any) -> bool:
        if formulas.is_constant(truth):
            return bool(formulas.constant(truth))
        if truth.node.hint is None:
            raise NotCapturableError("it depends on how a tensor of unknown size lies in memory")
        self.conditions.append(truth.node.expr if truth.node.hint else sympy.Not(truth.node.expr))
        return bool(truth.node.hint)

    def are_all_long(self, sizes: Sequence[Any]) -> bool:
        """Whether no size is 0 or 1, but for those that are so in every call."""
        return all(formulas.is_constant(size) or self.holds(size > 1) for size in sizes)

    def can_view(self, sizes: Sequence[Any], strides: Sequence[Any], shape: Sequence[Any]) -> bool:
        """Two axes merge only if the outer steps over just the inner."""
        if any(self.holds(size == 0) for size in sizes):
            return True
        axes = [axis for axis in zip(sizes, strides, strict=True) if self.holds(axis[0] != 1)]
        cuts = list(itertools.accumulate(shape, operator.mul))
        count = 1
        for (outer, outer_stride), (inner, inner_stride) in itertools.pairwise(axes):
            count *= outer
            is_cut = any(formulas.same(count, cut) for cut in cuts)
            if not (is_cut or self.holds(outer_stride == inner * inner_stride)) and not any(
                self.holds(count == cut) for cut in cuts
            ):
                return False
        return True


class Layouts:
    """Notes what one trace does. Tensors are known by their storages."""

    def __init__(self) -> None:
        self._inputs: dict[int, _Input] = {}
        self._choices: list[_Choice] = []
        self._kept: list[Tensor] = []  # So that no storage takes the place of one of theirs.
        self._clock = itertools.count()
        self._last_uses: dict[int, int] = {}
        self._writes: dict[int, list[int]] = defaultdict(list)
        self._reasoning = _Reasoning()
        self._failures: list[int] | None = None  # The inputs that lay otherwise, once refused.
        self._reads: set[int] = set()
        self._stride_reads: list[torch.Size] = []
        # For a tensor, the inputs that would give it another order if they had a stride of 0.
        self._leaders: dict[int, set[int]] = {}
        self._results: set[int] | None = None  # None for a program, whose outputs alias nothing.

    def add_input(self, name: str, example: Tensor, fake: Tensor, order: list[int]) -> None:
        self._kept.append(fake)
        storage, has_offset = storage_of(fake), bool(example.storage_offset())
        self._inputs[storage] = _Input(name, storage, order, _met_by(example, order), has_offset)

    def note_op(self, used: Iterable[int], written: Iterable[int]) -> None:
        now = next(self._clock)
        self._last_uses.update(dict.fromkeys(used, now))
        for storage in written:
            self._writes[storage].append(now)

    def note_following(self, operands: Sequence[Value], result: int) -> None:
        """Of an op whose result takes the order in memory that its operands have."""
        leaders = {leader for x in operands for leader in self._leaders.get(x.storage, ())}
        if not all(_is_in_order(x.sizes, x.strides) for x in operands):
            leaders.update(x.storage for x in operands if x.storage in self._inputs)
        if leaders and all(x.storage != result for x in operands):
            self._leaders[result] = leaders

    def note_results(self, storages: Iterable[int]) -> None:
        """Those that the caller gets, and may write to."""
        self._results = set(storages)

    def watching(
        self, run: Callable[[Sequence[Tensor]], list[Any]], fakes: Sequence[Tensor]
    ) -> Callable[[Sequence[Tensor]], list[Any]]:
        """For a trace whose ops are not noted: `run` takes stand-ins for `fakes`."""

        def watched(tensors: Sequence[Tensor]) -> list[Any]:
            self._kept += tensors
            for tensor, fake in zip(tensors, fakes, strict=True):
                self._inputs[storage_of(tensor)] = self._inputs[storage_of(fake)]
            known = len(self._kept)
            versions = [tensor._version for tensor in tensors]
            leaves = run(tensors)
            written = [t for t, v in zip(tensors, versions, strict=True) if t._version != v]
            self.note_op(map(storage_of, self._kept[known:]), map(storage_of, written))
            self.note_results(storage_of(leaf) for leaf in leaves if isinstance(leaf, Tensor))
            return leaves

        return watched

    def note_reshape(self, source: Tensor, result: Tensor) -> None:
        sizes, strides, shape = source.shape, source.stride(), result.shape
        self._note_choice(source, result, lambda by: not by.can_view(sizes, strides, shape))

    def note_contiguous(self, source: Tensor, result: Tensor, memory_format: Any) -> None:
        order = list(range(source.dim()))
        if memory_format in (torch.channels_last, torch.channels_last_3d):
            order.append(order.pop(1))
        sizes = [source.shape[axis] for axis in order]
        strides = [source.stride(axis) for axis in order]
        self._note_choice(source, result, lambda by: not _is_dense(by, sizes, strides))

    def note_conversion(self, source: Tensor, result: Tensor) -> None:
        """Of the memory format, which axes of size 1 can leave open."""
        if storage_of(source) != storage_of(result):
            sizes = source.shape
            self._note_choice(source, result, lambda by: by.are_all_long(sizes))

    def _note_choice(self, source: Tensor, result: Tensor, is_copy: Any) -> None:
        self._kept += (source, result)
        storages = storage_of(source), storage_of(result)
        self._choices.append(_Choice(*storages, next(self._clock), is_copy))

    def note_read(self, tensor: Tensor, need: Need, of_offset: bool = False) -> None:
        self._reads.add(storage_of(tensor))
        if given := self._inputs.get(storage_of(tensor)):
            given.need = max(given.need, need)
            given.needs_no_offset |= of_offset
        elif need is Need.SAME_STRIDES and not _is_row_major(tensor):
            self._stride_reads.append(tensor.shape)

    def settle(self, outputs: Iterable[int], names: dict[int, str]) -> tuple[list[Any], list[Any]]:
        """What a call must meet: SymPy's conditions on sizes, and the layouts of inputs.

        `outputs` are read at the end, and `names` are those of the graph's inputs. If the example
        itself does not meet them this raises, and from then on tells the calls that fail alike.
        """
        if self._failures is not None:
            return self._reasoning.conditions, self._describe(self._failures, names, True)
        self._failures = []
        self.note_op(outputs, ())
        choices = [choice for choice in self._choices if self._can_tell(choice)]
        self._reason_about(choices)
        fixed = [] if self._results is None else self._fixed_inputs(choices, self._results)
        for storage in fixed:
            if not (given := self._inputs[storage]).is_met():
                self._failures = [storage]
                raise NotCapturableError(f"it depends on how {given.name} lies in memory")
        self._failures = None
        return self._reasoning.conditions, self._describe(fixed, names, False)

    def _reason_about(self, choices: list[_Choice]) -> None:
        if not all(map(self._reasoning.are_all_long, self._stride_reads)):
            # A program is content with the strides that fakes of fixed sizes have.
            error = Error if self._results is None else NotCapturableError
            raise error("it reads the stride of an axis of size 0 or 1")
        if not all(c.source == c.result or c.is_copy(self._reasoning) for c in choices):
            raise Error("a size of 0 or 1 makes a view of what was traced as a copy")

    def _fixed_inputs(self, choices: list[_Choice], results: set[int]) -> list[int]:
        sources = [choice.source for choice in choices]
        seen = itertools.chain(sources, self._reads, results)
        leaders = [leader for storage in seen for leader in self._leaders.get(storage, ())]
        needs = [(storage, Need.NO_OVERLAP) for storage in (*self._writes, *leaders)]
        for storage, need in needs + [(storage, Need.NO_GAPS) for storage in sources]:
            if given := self._inputs.get(storage):
                given.need = max(given.need, need)
        return [s for s, given in self._inputs.items() if given.need and s == given.storage]

    def _describe(self, storages: list[int], names: dict[int, str], is_negated: bool) -> list[Any]:
        """As `FixedLayout` in formats/aten/model.h."""
        return [
            {
                "input": names[storage],
                "order": self._inputs[storage].order,
                "need": int(self._inputs[storage].need),
                "has_no_offset": self._inputs[storage].needs_no_offset,
                "is_negated": is_negated,
            }
            for storage in storages
            if storage in names
        ]

    def _can_tell(self, choice: _Choice) -> bool:
        """Whether it shows if the two sides share memory."""
        sides = (choice.source, choice.result)
        is_shown = self._results is not None and choice.result in self._results
        if is_shown and (choice.source in self._inputs or choice.source in (self._results or ())):
            return True
        for written, other in (sides, sides[::-1]):
            first = next((t for t in self._writes.get(written, ()) if t > choice.time), None)
            if first and (other in self._inputs or self._last_uses.get(other, 0) >= first):
                return True
        return False


def _is_dense(by: _Reasoning, sizes: Sequence[Any], strides: Sequence[Any]) -> bool:
    if any(by.holds(size == 0) for size in sizes):
        return True
    expected = 1
    for size, stride in zip(sizes[::-1], strides[::-1], strict=True):
        if by.holds(size != 1) and by.holds(stride != expected):
            return False
        expected *= size
    return True


def _is_in_order(sizes: Sequence[Any], strides: Sequence[Any]) -> bool:
    """Whether the example's strides fall from each axis to the next, where they say anything."""
    axes = (formulas.hints(axis) or (2, 0) for axis in zip(sizes, strides, strict=True))
    steps = [stride for size, stride in axes if size > 1 and stride > 0]
    return steps == sorted(steps, reverse=True)


def _is_row_major(tensor: Tensor) -> bool:
    """Whether its strides follow from its sizes in the same way for all sizes."""
    steps = [1, *itertools.accumulate(reversed(tensor.shape[1:]), operator.mul)]
    return all(map(formulas.same, reversed(tensor.stride()), steps))


def _met_by(example: Tensor, order: list[int]) -> Need:
    met, reach, count = Need.SAME_STRIDES, 1, 1
    for size, stride in ((example.shape[axis], example.stride(axis)) for axis in reversed(order)):
        if size > 1 and example.numel() > 0 and stride != count:
            met = min(met, Need.NO_OVERLAP if stride >= reach else Need.NOTHING)
        elif stride != count:
            met = min(met, Need.NO_GAPS)
        reach += (size - 1) * stride
        count *= size
    return met
