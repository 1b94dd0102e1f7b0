"""What it means for C code, such as an operator or a built-in function, to be given an object.

An object is *fresh* if the watched run was seen to make it, and *old* otherwise. Fresh objects are
the run's own. Whatever it reads from an old one is recorded, and it stops where that cannot be.
"""

import collections
import functools
import gc
import sys
import types
import weakref
from collections.abc import Callable, Iterable
from typing import Any

from supple._watch import classes
from supple._watch.classes import Layout
from supple._watch.reads import ABSENT, IMMUTABLE_CLASS, Reads
from supple._watch.rules import ChangeError, Rules, UnsafeError, UnwatchableError

_MRO = vars(type)["__mro__"]
BY_ID = "knows an object by its id"
_RUNNING = (types.GeneratorType, types.FrameType, types.TracebackType, types.FunctionType)


class _Generator(weakref.ref[Any]):
    pass


class Objects:
    def __init__(self, rules: Rules, reads: Reads, place: Callable[[], str]) -> None:
        """`place` gives the line of code that is running."""
        self._place = place
        self.rules = rules
        self.reads = reads
        self.check_callback: Callable[[Any], None] = lambda function: None
        # Stores of the run's own values in old dicts, by the dict's id and the key. They are not
        # made, so that no other code ever sees a stand-in; the caller makes them for real.
        self.deferred: dict[tuple[int, Any], tuple[dict[Any, Any], Any]] = {}
        # Whether it matters that what the run was given is not also one of the old objects.
        self.compares_identities = False
        self.stand_in_texts = set(
            rules.stand_in_texts
        )  # More come as stand-ins are made into text.
        self.has_misread_text = False
        # Left for the caller to give, like the stores.
        self.warnings: list[Callable[[], None]] = []
        self._fresh: dict[int, Any] = {}
        self._own_ids: set[int] = set()  # Those that `id` has given for the run's own objects.
        self._layouts: dict[type, Layout] = {}
        self._members: dict[tuple[type, str], Any] = {}
        self._operators_read: set[type] = set()
        self._deeply_used: dict[int, Any] = {}

    def layout_of(self, item: Any) -> Layout:
        cls = type(item)
        layout = self._layouts.get(cls)
        if layout is None:
            if self.rules.follows(cls):
                layout = Layout.FOLLOWED
            elif self.rules.is_value(cls) or self.rules.is_opaque(str(cls.__module__)):
                layout = Layout.VALUE
            else:
                layout = classes.layout_of(cls)
            self._layouts[cls] = layout
        return layout

    def is_fresh(self, item: Any) -> bool:
        return id(item) in self._fresh

    def adopt(self, item: Any) -> None:
        key = id(item)
        # A generator must end, and run its `finally` blocks, when it would in a real run.
        is_generator = type(item) is types.GeneratorType
        forget = functools.partial(self._fresh.pop, key)
        self._fresh[key] = _Generator(item, forget) if is_generator else item

    def generators(self) -> list[Any]:
        """The fresh ones that are still alive."""
        return [each() for each in list(self._fresh.values()) if type(each) is _Generator]

    def lend(self, item: Any) -> None:
        """The framework now shares its memory, so the run may use that memory no other way."""
        for key, other in list(self._fresh.items()):
            if other is item or (type(other) is type(item) and self.rules.may_overlap(item, other)):
                del self._fresh[key]

    def made(self, item: Any) -> None:
        """Nothing else refers to the item, so it is fresh, as is all that only it refers to."""
        waiting = [item]
        while waiting:
            item = waiting.pop()
            if self.layout_of(item) in (Layout.VALUE, Layout.FOLLOWED) or self.is_fresh(item):
                continue
            self.adopt(item)
            waiting += _sole_parts(item)

    def member(self, cls: type, name: str) -> Any:
        """Read what a class or its bases have under a name."""
        if (cls, name) not in self._members:
            self._members[cls, name] = self.first_member(self._bases(cls), name)
        return self._members[cls, name]

    def first_member(self, bases: Iterable[type], name: str) -> Any:
        for base in bases:
            members = self._members_of(base)
            is_fixed = self._is_fixed(base)
            found = members.get(name, ABSENT) if is_fixed else self.reads.entry(members, name)
            if found is not ABSENT:
                return found
        return ABSENT

    def read_class(self, item: Any) -> type:
        """Read which class the item has, and return it."""
        cls = self.rules.stands_for(item) or type(item)
        if not cls.__flags__ & IMMUTABLE_CLASS and self.layout_of(item) is not Layout.FOLLOWED:
            self._bases(cls)
            if not self.is_fresh(item):
                self.reads.instance(item)
        return cls

    def read_operators(self, cls: type) -> None:
        """Read all the special methods of a class, such as `__add__`, and that it has no others."""
        if cls in self._operators_read:
            return
        self._operators_read.add(cls)
        for base in self._bases(cls):
            if not self._is_fixed(base):
                members = self._members_of(base)
                self.reads.size(members)
                for name in [name for name in members if name[:2] == name[-2:] == "__"]:
                    self.reads.entry(members, name)

    def read_members(self, cls: type) -> None:
        """C code may read any attribute of the class."""
        for base in self._bases(cls):
            if not self._is_fixed(base):
                self.reads.whole(self._members_of(base))

    def touch(self, item: Any) -> Layout:
        """C code calls one of the item's special methods."""
        layout = self.layout_of(item)
        if not type(item).__flags__ & IMMUTABLE_CLASS and (
            layout is not Layout.VALUE or not self.rules.is_opaque(str(type(item).__module__))
        ):
            self.read_operators(self.read_class(item))
        if layout is Layout.HIDDEN and not self.is_fresh(item):
            if hasattr(type(item), "__next__"):
                raise ChangeError(f"advances {self.describe(item)}")
            raise UnwatchableError(f"uses {self.describe(item)}, whose state cannot be watched")
        return layout

    def use(self, item: Any, *, deeply: bool = True) -> None:
        """C code reads all of the item, and perhaps all that it holds."""
        layout = self.touch(item)
        if layout in (Layout.VALUE, Layout.FOLLOWED, Layout.PLAIN):
            if type(item) is types.SimpleNamespace:
                self.use_attributes(item)
            return
        if layout is Layout.CALLABLE:
            self.check_callback(item)
            return
        if type(item) is types.MappingProxyType:
            self.use(classes.behind(item), deeply=deeply)
            return
        if not self.is_fresh(item):
            self.read_all(item, layout)
        if deeply and id(item) not in self._deeply_used and not isinstance(item, _RUNNING):
            self._deeply_used[id(item)] = item
            try:
                for part in self._parts(item, layout):
                    self.use(part)
            finally:
                # A fresh one may yet be given more to hold.
                del self._deeply_used[id(item)]

    def use_attributes(self, item: Any) -> None:
        """C code may read any of the item's attributes by name."""
        attributes = classes.attributes_of(item)
        if attributes is not None and not self.is_fresh(item):
            self.reads.instance(item, attributes)
            self.reads.whole(attributes)

    def compare_pair(self, left: Any, right: Any) -> None:
        if self.is_own_id(left) != self.is_own_id(right):
            raise UnwatchableError(BY_ID)
        self.compare(left)
        self.compare(right)

    def compare(self, item: Any) -> None:
        self.use(item)
        self.check_text(item)

    def check_text(self, item: Any) -> None:
        """Text that shows a stand-in is not the text that a real run would have."""
        if type(item) is str and any(text in item for text in self.stand_in_texts):
            self.has_misread_text = True
        for part in item if type(item) is tuple else ():
            self.check_text(part)

    def measure(self, item: Any) -> None:
        """C code asks for its length, or whether it is true."""
        layout = self.touch(item)
        self.check_text(item)
        if type(item) is types.MappingProxyType:
            self.measure(classes.behind(item))
        elif layout in (Layout.DICT, Layout.LIST) and not self.is_fresh(item):
            self.reads.size(item)
        elif layout is Layout.SET and not self.is_fresh(item):
            self.reads.probe(self.reads.path_of(item), set.__len__, item)

    def identify(self, item: Any) -> None:
        """Which object it is matters."""
        if self.is_fresh(item) or self.rules.stands_for(item):
            self.compares_identities = True
            self._own_ids.add(id(item))
        elif self.layout_of(item) is Layout.FOLLOWED:
            self.reads.pin(item)
        elif type(item) is list:
            self.reads.size(item)

    def change(self, container: Any, values: Iterable[Any], key: Any = ABSENT) -> None:
        """C code changes a dict, a list or a set, which may then hold these values."""
        if self.is_fresh(container):
            return
        path = self.reads.path_of(container)
        path = path if key is ABSENT else self.reads.path_to(path, key)
        self.publish(values, path or self.describe(container))
        if self.layout_of(container) is Layout.SET:
            raise ChangeError(f"changes {self.describe(container)}")
        if key is ABSENT:
            self.read_all(container, self.layout_of(container))
        self.reads.write(container, key, self._place())

    def publish(self, values: Iterable[Any], place: str) -> None:
        """The values go where other code can reach them, so they are the run's own no longer."""
        reached = self._reach(values)
        if any(map(self.rules.stands_for, reached)):
            raise UnsafeError(f"stores a tensor or a size in {place}")
        for item in reached:
            self._fresh.pop(id(item), None)

    def holds_stand_in(self, item: Any) -> bool:
        return any(map(self.rules.stands_for, self._reach([item])))

    def describe(self, item: Any) -> str:
        path, kind = self.reads.path_of(item), type(item).__name__
        return f"the {kind} {path}" if path else f"a {kind}"

    def is_own_id(self, item: Any) -> bool:
        """Whether it is the address of an object that a real run would have elsewhere."""
        return type(item) is int and item in self._own_ids

    def _reach(self, values: Iterable[Any]) -> list[Any]:
        """The values, and all that the fresh and the frozen ones among them lead to."""
        reached: dict[int, Any] = {}
        waiting = list(values)
        while waiting:
            item = waiting.pop()
            if id(item) in reached:
                continue
            reached[id(item)] = item
            if self.is_fresh(item) or self.layout_of(item) is Layout.FROZEN:
                waiting += gc.get_referents(item)
                if self.layout_of(item) is Layout.PLAIN:
                    waiting += (classes.attributes_of(item) or {}).values()
        return list(reached.values())

    def _parts(self, item: Any, layout: Layout) -> list[Any]:
        if layout is Layout.DICT:
            return [part for pair in dict.items(item) for part in pair]
        return [part for part in gc.get_referents(item) if part is not type(item)]

    def read_all(self, item: Any, layout: Layout) -> None:
        path = self.reads.path_of(item)
        if layout is Layout.SET:
            self.reads.probe(path, frozenset, item)
        elif layout in (Layout.DICT, Layout.LIST):
            self.reads.whole(item)
            if isinstance(item, collections.OrderedDict) and dict.__len__(item) > 1:
                self.reads.probe(f"the order of {path}", _order_of, item)

    def _is_fixed(self, cls: type) -> bool:
        return bool(cls.__flags__ & IMMUTABLE_CLASS) or self.rules.is_opaque(str(cls.__module__))

    def _bases(self, cls: type) -> tuple[type, ...]:
        if cls.__flags__ & IMMUTABLE_CLASS:
            return cls.__mro__
        return self.reads.field(cls, _MRO, f"{cls.__name__}.__mro__")  # type: ignore[no-any-return]

    def _members_of(self, cls: type) -> dict[str, Any]:
        members = classes.members_of(cls)
        self.reads.pin(members, cls.__name__)
        return members


def _order_of(mapping: Any) -> tuple[Any, ...]:
    return tuple(collections.OrderedDict.__iter__(mapping))


def _sole_parts(item: Any) -> list[Any]:
    """The parts that nothing else refers to."""
    parts = [*gc.get_referents(item), object()]
    counts = list(map(sys.getrefcount, parts))
    # The object at the end is in the list alone, so a part with one holder counts one more.
    return [part for part, count in zip(parts, counts, strict=True) if count == counts[-1] + 1]
