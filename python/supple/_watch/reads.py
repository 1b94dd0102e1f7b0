"""The record of what some code has read from objects that existed before it ran.

While all of it still holds, the same code would do the same again. A write counts as a read of what
was there, as leaving the write out is right only if it changes nothing.
"""

import collections
import functools
import gc
import types
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

ABSENT: Any = object()
"""Read from a place that holds nothing."""

COMPARED_BY_VALUE: set[type] = {int, str, bytes, range, frozenset, types.MethodType}
"""A framework may add its own."""

_FUNCTION_FIELDS = ("__code__", "__defaults__", "__kwdefaults__")
# These cannot change, so what they hold is read along with them.
_WRAPPERS = (
    *(tuple, frozenset, slice, staticmethod, classmethod, property, functools.partial),
    *(types.MethodType, types.BuiltinMethodType, types.MethodWrapperType),
)


@dataclass(eq=False)
class Contents:
    """Some entries of a dict or a list."""

    container: Any
    path: str
    entries: dict[Any, Any] = field(default_factory=dict)
    size: int = -1  # If it matters.
    is_whole: bool = False  # Whether the entries are all that it holds, in order.
    before: Any = None  # A copy from before the first write.
    places: dict[Any, str] = field(default_factory=dict)  # The lines of writes, by key or `ABSENT`.

    def original(self) -> Any:
        return self.container if self.before is None else self.before

    def changed_keys(self) -> list[Any]:
        """Those whose entries no longer hold, and `ABSENT` if the size or the order does not."""
        now = self.container
        changed = [key for key, value in self.entries.items() if not is_same(_at(now, key), value)]
        is_resized = self.size >= 0 and self.size != _size_of(now)
        is_reordered = self.is_whole and list(self.entries) != [key for key, _ in _items(now)]
        return changed + [ABSENT] * (is_resized or is_reordered)

    def undo(self) -> None:
        now, before = self.container, self.before
        if before is None:
            return
        if isinstance(before, list):
            list.__setitem__(now, slice(None), before)
            return
        # An ordered dict keeps a list of its keys beside them, which `dict`'s methods would miss.
        base: Any = next(cls for cls in type(now).__mro__ if cls.__flags__ & IMMUTABLE_CLASS)
        # Only the written keys are put back if that is enough, as other threads may write too.
        is_any = ABSENT in self.places or any(
            key in before and not dict.__contains__(now, key) for key in self.places
        )
        if is_any:
            base.clear(now)
        for key in before if is_any else self.places:
            if key in before:
                base.__setitem__(now, key, before[key])
            elif dict.__contains__(now, key):
                base.__delitem__(now, key)


@dataclass(eq=False)
class Field:
    """What a descriptor written in C, such as that of a slot, gave for an object."""

    owner: Any
    descriptor: Any
    value: Any
    path: str

    def holds(self) -> bool:
        return is_same(field_of(self.owner, self.descriptor), self.value)


@dataclass(eq=False)
class Instance:
    """An object's class and `__dict__`, as either can be assigned to."""

    owner: Any
    cls: type
    attributes: dict[str, Any] | None
    path: str


@dataclass(eq=False)
class Probe:
    """What a function that has no effect answered."""

    ask: Callable[[], Any]
    value: Any
    path: str

    def holds(self) -> bool:
        return is_same(self.ask(), self.value)


IMMUTABLE_CLASS = 1 << 8
"""The flag of a class written in C, whose attributes cannot be set."""


class Reads:
    def __init__(self, unnamed_keys: frozenset[str] = frozenset()) -> None:
        """`unnamed_keys` are left out of the paths that messages show."""
        self.contents: dict[int, Contents] = {}
        self.fields: dict[tuple[int, int], Field] = {}
        self.instances: dict[int, Instance] = {}
        self.probes: dict[Any, Probe] = {}
        self.codes_run: set[int] = set()
        self._unnamed_keys = unnamed_keys
        self._found: dict[int, tuple[Any, str]] = {}
        self._in_one_entry: dict[int, bool] = {}

    def path_of(self, item: Any) -> str:
        """By which names it was first reached, such as "encoder.0.weight"."""
        return self._found.get(id(item), (None, ""))[1]

    def path_to(self, path: str, key: Any) -> str:
        if type(key) not in (str, int):
            return f"{path}[...]"
        return path if key in self._unnamed_keys else f"{path}.{key}".lstrip(".")

    def found(self) -> list[Any]:
        """Every old object that the code has come upon."""
        return [item for item, _ in self._found.values()]

    def has_found(self, item: Any) -> bool:
        return id(item) in self._found

    def is_replaceable(self, item: Any) -> bool:
        """Whether it was reached through just one entry, and its identity did not matter."""
        return self._in_one_entry.get(id(item), False)

    def pin(self, item: Any, path: str = "") -> None:
        """Note that the code relies on this very object."""
        self._note(item, path, is_entry=False)

    def entry(self, container: Any, key: Any) -> Any:
        """Read one entry of a dict or a list. Return what it holds now."""
        contents = self._contents_of(container)
        if key not in contents.entries and not contents.is_whole:
            contents.entries[key] = value = _at(contents.original(), key)
            self._note(value, self.path_to(contents.path, key), is_entry=True)
        return _at(container, key)

    def depends_on(self, container: Any, key: Any) -> bool:
        """Whether storing under that key could break what was read."""
        contents = self.contents.get(id(container))
        return contents is not None and (contents.size >= 0 or key in contents.entries)

    def size(self, container: Any) -> None:
        contents = self._contents_of(container)
        contents.size = _size_of(contents.original())

    def whole(self, container: Any) -> None:
        contents = self._contents_of(container)
        if contents.is_whole:
            return
        keys = [key for key, _ in _items(contents.original())]
        for key in keys:
            self.entry(container, key)
            self.pin(key)
        contents.entries = {key: contents.entries[key] for key in keys}
        contents.size, contents.is_whole = len(keys), True

    def write(self, container: Any, key: Any, place: str) -> None:
        """Prepare for a change to one entry, or with the key `ABSENT` to any."""
        contents = self._contents_of(container)
        contents.places[key] = place
        if contents.before is None:
            is_list = issubclass(type(container), list)
            is_ordered = issubclass(type(container), collections.OrderedDict)
            items = collections.OrderedDict.items if is_ordered else dict.items
            contents.before = list.copy(container) if is_list else dict(items(container))
        if key is ABSENT:
            self.whole(container)
        else:
            self.entry(container, key)

    def field(self, owner: Any, descriptor: Any, path: str) -> Any:
        value = field_of(owner, descriptor)
        self.fields.setdefault((id(owner), id(descriptor)), Field(owner, descriptor, value, path))
        self.pin(value, path)
        return value

    def instance(self, owner: Any, attributes: dict[str, Any] | None = None) -> None:
        path = self.path_of(owner)
        known = self.instances.setdefault(id(owner), Instance(owner, type(owner), None, path))
        if attributes is not None and known.attributes is None:
            known.attributes = attributes
            self.pin(attributes, path)

    def probe(self, path: str, function: Any, *args: Any, **kwargs: Any) -> Any:
        key = (function, *map(_identity, args), *((k, _identity(v)) for k, v in kwargs.items()))
        if key not in self.probes:
            ask = functools.partial(function, *args, **kwargs) if args or kwargs else function
            self.probes[key] = Probe(ask, ask(), path)
            self.pin(self.probes[key].value, path)
            self.pin(args)
        return self.probes[key].value

    def finish(self) -> None:
        """Add the code and the defaults of each function that was found and has run."""
        for item in self.found():
            if type(item) is types.FunctionType and id(item.__code__) in self.codes_run:
                # A call that needed no defaults would need none if there came to be some.
                for name in (name for name in _FUNCTION_FIELDS if getattr(item, name)):
                    self.field(item, vars(types.FunctionType)[name], f"{item.__qualname__}.{name}")
                if item.__kwdefaults__:
                    self.whole(item.__kwdefaults__)

    def changes(self) -> Iterator[str]:
        """What no longer holds, such as "model.py:41 changes calls"."""
        for contents in self.contents.values():
            for key in contents.changed_keys():
                path = contents.path if key is ABSENT else self.path_to(contents.path, key)
                lines = [contents.places.get(key), *contents.places.values(), "something"]
                yield f"{next(filter(None, lines))} changes {path or 'an attribute'}"
        others: list[Field | Probe] = [*self.fields.values(), *self.probes.values()]
        yield from (f"something changes {read.path}" for read in others if not read.holds())

    def undo(self) -> None:
        for contents in self.contents.values():
            contents.undo()

    def forget_changes(self) -> None:
        """Keep only what still holds."""
        for contents in self.contents.values():
            for key in contents.changed_keys():
                contents.entries.pop(key, None)
                contents.size, contents.is_whole = -1, False
        self.fields = {key: read for key, read in self.fields.items() if read.holds()}
        self.probes = {key: read for key, read in self.probes.items() if read.holds()}

    def _contents_of(self, container: Any) -> Contents:
        if id(container) not in self.contents:
            self.contents[id(container)] = Contents(container, self.path_of(container))
        return self.contents[id(container)]

    def _note(self, item: Any, path: str, is_entry: bool) -> None:
        is_new = id(item) not in self._found
        self._in_one_entry[id(item)] = is_entry and is_new
        if not is_new:
            return
        self._found[id(item)] = (item, path)
        if issubclass(type(item), tuple):
            for position, part in enumerate(tuple.__iter__(item)):
                self.pin(part, self.path_to(path, position))
        elif issubclass(type(item), _WRAPPERS):
            for part in gc.get_referents(item):
                self.pin(part, path)
        elif issubclass(type(item), weakref.ref):
            self.pin(weakref.ref.__call__(item), path)
        elif type(item) is types.FunctionType:
            self.pin(item.__defaults__, item.__qualname__)
            self.pin(tuple((item.__kwdefaults__ or {}).values()), item.__qualname__)


def field_of(owner: Any, descriptor: Any) -> Any:
    try:
        return descriptor.__get__(owner, type(owner))
    except (AttributeError, ValueError):  # An empty slot, or an empty cell.
        return ABSENT


def is_same(a: Any, b: Any) -> bool:
    """Whether code could tell them apart only by their addresses."""
    cls = type(a)
    if a is b or cls is not type(b):
        return a is b
    if issubclass(cls, tuple):
        return len(a) == len(b) and all(map(is_same, a, b))
    if cls in (float, complex):
        return repr(a) == repr(b)
    return cls in COMPARED_BY_VALUE and bool(a == b)


def _identity(item: Any) -> Any:
    return (type(item), item) if type(item) in (int, str) else id(item)


def _at(container: Any, key: Any) -> Any:
    if issubclass(type(container), dict):
        return dict.get(container, key, ABSENT)
    return list.__getitem__(container, key) if key < list.__len__(container) else ABSENT


def _items(container: Any) -> list[tuple[Any, Any]]:
    is_dict = issubclass(type(container), dict)
    return list(dict.items(container) if is_dict else enumerate(list.__iter__(container)))


def _size_of(container: Any) -> int:
    is_dict = issubclass(type(container), dict)
    return dict.__len__(container) if is_dict else list.__len__(container)
