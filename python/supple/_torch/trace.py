"""One watched call of a function on fake tensors: what it took, read, returned and changed."""

import enum
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from supple import _core
from supple._core import Error
from supple._torch import structure
from supple._torch.parameters import Parameter, parameters_of
from supple._torch.structure import Kind, Node, Reader
from supple._torch.torch_rules import TorchRules
from supple._torch.values import DEVICE_TYPES
from supple._torch.weight_mode import WeightMode
from supple._watch.classes import Layout
from supple._watch.reads import Reads
from supple._watch.watcher import Stopped, Watcher


class NotCapturableError(Error):
    def __init__(self, reason: str) -> None:
        super().__init__(
            f"the function cannot be captured as one graph: {reason}. supple.compile runs such"
            ' code, and torch.compile(..., backend="supple") compiles the parts between'
        )
        self.reason = reason


class Arguments:
    """A call's arguments, taken apart. The numbers at `varying` paths count as leaves."""

    def __init__(
        self,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        names: Sequence[str],
        varying: frozenset[str] = frozenset(),
        *,
        merges: bool = True,
        held: frozenset[int] = frozenset(),
    ) -> None:
        """If it `merges`, a tensor that is given twice is one leaf. Containers whose ids are `held`
        are not taken apart."""
        self._call, self._names, self._merges, self.held = (args, kwargs), names, merges, held
        self.numbers: dict[str, Any] = {}

        def is_leaf(item: Any, path: str) -> bool:
            is_number = type(item) is float or (type(item) is int and abs(item) < 2**62)
            if is_number:
                self.numbers[path] = item
            return is_number and path in varying

        reader = Reader(
            merges=merges,
            is_leaf=is_leaf,
            is_constant=lambda item: id(item) in held,
            known=[args],
            passes_lists=merges,
        )
        paths = [names[i] if i < len(names) else f"input{i}" for i in range(len(args))]
        children = [reader.read(arg, path) for arg, path in zip(args, paths, strict=True)]
        by_position = Node(Kind.SEQUENCE, tuple, tuple(paths), children)
        self.trees = (by_position, reader.read_parts(kwargs, ""))
        self.leaves, self.paths, self.constants = reader.leaves, reader.paths, reader.constants
        self._containers = reader.containers

    def with_varying(self, paths: frozenset[str]) -> "Arguments":
        return Arguments(*self._call, self._names, paths, merges=self._merges, held=self.held)

    def holding_parts_of(self, reads: Reads) -> "Arguments | None":
        """A copy of an argument cannot stand for it if the function reaches it another way too, as
        it may a model's configuration. None if there is no such argument that holds no tensor."""
        shared = {
            id(each)
            for each in self._containers
            if reads.has_found(each)
            and not isinstance(each, tuple)
            and not structure.has_leaves(each)
        }
        held = self.held | shared - {id(constant) for _, constant in self.constants}
        if held == self.held:
            return None
        return Arguments(*self._call, self._names, merges=self._merges, held=held)

    def check_tensors(self) -> None:
        """Raises unless Supple can read each as it lies."""
        for path, leaf in zip(self.paths, self.leaves, strict=True):
            if leaf.is_neg() or leaf.is_conj():
                raise NotCapturableError(f"{path} is lazily negated")
            try:
                _core.stride_order(leaf)
            except Error:
                found = f"{type(leaf).__name__} ({leaf.layout} on {leaf.device})"
                raise NotCapturableError(
                    f"{path} is no plain, dense CPU or CUDA tensor, but a {found}"
                ) from None

    def build(self, leaves: Sequence[Any], containers: list[Any] | None = None) -> tuple[Any, Any]:
        """Arguments like these around other leaves. Their containers are added to the list."""
        containers = [] if containers is None else containers
        args, kwargs = (structure.build(tree, leaves, containers) for tree in self.trees)
        return args, kwargs


def argument_names(function: Callable[..., Any]) -> list[str]:
    """The names of the parameters that may be given by position."""
    try:
        target = function.forward if isinstance(function, torch.nn.Module) else function
        parameters = inspect.signature(target).parameters.values()
    except (TypeError, ValueError):
        return []
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


@dataclass
class Results:
    """What a call returned, and what else each call must do."""

    returned: Node
    # For some of the arguments' containers, by position: the new items, and what puts them there.
    refills: dict[int, tuple[Node, Callable[[Any, Any], None]]]
    stores: list[tuple[dict[Any, Any], Any, Node]]  # Each dict, a key, and what goes there.
    warnings: list[Callable[[], None]]

    def __call__(self, leaves: Sequence[Any], containers: list[Any]) -> Any:
        returned = structure.build(self.returned, leaves, containers)
        for position, (items, refill) in self.refills.items():
            refill(containers[position], structure.build(items, leaves, containers))
        for container, key, value in self.stores:
            container[key] = structure.build(value, leaves, containers)
        for warn in self.warnings:
            warn()
        return returned


class Purpose(enum.Enum):
    """Of a call. Only the first kind must be one that a guard can check."""

    CAPTURE = enum.auto()
    EXPORT = enum.auto()
    # A call for a capture has passed, and is made again where PyTorch has patched `nn.Module`.
    REPEAT = enum.auto()


class WatchedCall:
    """Calls the function once, with `leaves` for those of the arguments. If it fails, the function
    is left as it was."""

    def __init__(
        self,
        arguments: Arguments,
        leaves: Sequence[Any],
        substitutes: Mapping[Any, Any],
        purpose: Purpose,
    ) -> None:
        classes = {
            id(leaf): type(real) for leaf, real in zip(leaves, arguments.leaves, strict=True)
        }
        self.rules = TorchRules(classes, substitutes)
        self.watcher = Watcher(self.rules, is_lenient=purpose is not Purpose.CAPTURE)
        self.reads = self.watcher.reads
        # Old objects that it has told apart from its arguments, which were stand-ins and copies.
        self.not_arguments: list[Any] = []
        self.parameters: list[Parameter] = []  # How else the arguments may be passed.
        self.dropped: list[int] = []  # The leaves that it takes out of the arguments' containers.
        self.draws = False  # Whether it has random ops.
        self.weight_parts: list[torch.Tensor] = []  # Those of its quantised layers.
        self._arguments = arguments
        self._leaves = leaves
        self._purpose = purpose

    def run(
        self,
        function: Callable[..., Any],
        new_stand_in: Callable[[torch.Tensor, str], torch.Tensor],
    ) -> tuple[Results, list[Any]]:
        """Return its results, and their leaves. `new_stand_in` is asked for each weight."""
        objects = self.watcher.objects
        given: list[Any] = []
        args, kwargs = self._arguments.build(self._leaves, given)
        before = [structure.snapshot(container) for container in given]
        for path, constant in self._arguments.constants:
            self.reads.pin(constant, path)
        for container in given:
            if not self.reads.has_found(container):
                objects.adopt(container)
        weights = WeightMode(self.watcher, new_stand_in)
        try:
            returned = self._call(function, args, kwargs, weights)
            self.parameters = parameters_of(function, len(args), kwargs, self.reads.codes_run)
            change = next(self.reads.changes(), None) if self._purpose is Purpose.CAPTURE else None
        except BaseException:
            self.reads.undo()
            raise
        if change:
            self.reads.undo()
            raise NotCapturableError(change)
        self.weight_parts = weights.quantized.parts
        changed = [i for i, each in enumerate(given) if structure.has_changed(each, before[i])]
        # The arguments' own tuple and dict are new in each call.
        has_copies = (
            sum(objects.is_fresh(each) and not isinstance(each, tuple) for each in given) > 1
        )
        constants = {id(constant) for _, constant in self._arguments.constants}
        self.not_arguments = [
            item
            for item in self.reads.found()
            if (
                objects.compares_identities
                and isinstance(item, torch.Tensor)
                and not self.reads.is_replaceable(item)
            )
            or (has_copies and structure.has_parts(item) and id(item) not in constants)
        ]
        results, leaves = self._read_results(returned, given, {i: before[i] for i in changed})
        held = {id(item) for each in given for item in structure.snapshot(each)}
        dropped = {id(item) for i in changed for item in before[i]} - held
        self.dropped = [i for i, leaf in enumerate(self._leaves) if id(leaf) in dropped]
        return results, weights.exchanged(leaves)

    def _call(
        self, function: Callable[..., Any], args: Any, kwargs: Any, weights: WeightMode
    ) -> Any:
        watcher, modes = self.watcher, _Modes()
        try:
            with weights:
                returned = watcher.run(function, args, kwargs)
        except (Stopped, Exception):
            if watcher.reason is None:
                raise
            raise NotCapturableError(watcher.reason) from None
        finally:
            has_left_a_mode = modes.restore()
        if watcher.suspect_error:
            raise watcher.suspect_error
        if has_left_a_mode:
            raise NotCapturableError("it leaves grad mode or autocast changed")
        return returned

    def _read_results(
        self, returned: Any, given: list[Any], changed: dict[int, list[Any]]
    ) -> tuple[Results, list[Any]]:
        objects, reads = self.watcher.objects, self.reads
        is_for_export = self._purpose is Purpose.EXPORT

        def is_old(item: Any) -> bool:
            is_known = reads.has_found(item) and not objects.is_fresh(item)
            return is_known and not is_for_export and not objects.holds_stand_in(item)

        reader = Reader(merges=not is_for_export, is_constant=is_old, known=given)
        tree = reader.read(returned, "the result")
        refills = {}
        for i, before in changed.items():
            items, refill = structure.changes_of(given[i], before)
            refills[i] = (reader.read_parts(items, "an argument"), refill)
        stores = []
        for (_, key), (container, value) in objects.deferred.items():
            path = reads.path_to(reads.path_of(container), key)
            if reads.depends_on(container, key):
                raise NotCapturableError(f"it stores a tensor or a size in {path}, and reads it")
            if not is_for_export:
                stores.append((container, key, reader.read(value, path)))
        for path, constant in () if is_for_export else reader.constants:
            objects.check_text(constant)
            is_value = objects.layout_of(constant) is Layout.VALUE and not objects.is_own_id(
                constant
            )
            if not (is_value or is_old(constant)):
                raise NotCapturableError(f"{path} is a new {type(constant).__name__} on each call")
        if objects.has_misread_text:
            raise RuntimeError("it makes text of a size or a tensor, and then relies on that text")
        return Results(tree, refills, stores, objects.warnings), reader.leaves


class _Modes:
    """Grad mode and autocast, as they are when this is made."""

    def __init__(self) -> None:
        self._before = self._now()

    def restore(self) -> bool:
        """Return whether they had changed."""
        if self._now() == self._before:
            return False
        is_grad_enabled, by_device = self._before
        torch.set_grad_enabled(is_grad_enabled)
        for device, (is_enabled, dtype) in zip(DEVICE_TYPES, by_device, strict=True):
            torch.set_autocast_enabled(device, is_enabled)
            torch.set_autocast_dtype(device, dtype)
        return True

    @staticmethod
    def _now() -> tuple[bool, list[tuple[bool, torch.dtype]]]:
        return torch.is_grad_enabled(), [
            (torch.is_autocast_enabled(device), torch.get_autocast_dtype(device))
            for device in DEVICE_TYPES
        ]
