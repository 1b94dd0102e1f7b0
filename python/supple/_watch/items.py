"""What reading or changing the items of a container depends on, by key where that is enough."""

import collections
import types
from collections.abc import Callable
from typing import Any

from supple._watch import classes, native
from supple._watch.classes import Layout
from supple._watch.objects import BY_ID, Objects
from supple._watch.reads import ABSENT
from supple._watch.rules import ChangeError, UnwatchableError

_SIMPLE_KEYS = (str, int, bool, float, bytes, type(None))


class Items:
    def __init__(self, objects: Objects) -> None:
        self._objects = objects
        self._reads = objects.reads

    def read_item(self, container: Any, key: Any) -> None:
        layout = self._objects.touch(container)
        method = (
            self._objects.member(type(container), "__getitem__") if layout is Layout.PLAIN else None
        )
        if type(method) in classes.C_FUNCTIONS:
            raise UnwatchableError(
                f"reaches an item of {self._objects.describe(container)} through C code"
            )
        if type(container) is types.MappingProxyType:
            self.read_item(classes.behind(container), key)
        elif layout is Layout.DICT:
            self.read_entry(container, key)
            if isinstance(container, collections.defaultdict):
                self._fill_default(container, key)
        elif layout is Layout.LIST and type(key) is int and not self._objects.is_fresh(container):
            self._reads.size(container)
            position = key + list.__len__(container) if key < 0 else key
            if position >= 0:
                self._reads.entry(container, position)
        else:
            self._objects.check_text(container)
            self._objects.use(container, deeply=False)
            self._objects.use(key)

    def deferred_item(self, container: Any, key: Any) -> Any:
        """What a deferred store has put under the key, or `ABSENT`."""
        is_candidate = self._objects.deferred and type(container) is dict and _is_simple(key)
        return (
            self._objects.deferred.get((id(container), key), (None, ABSENT))[1]
            if is_candidate
            else ABSENT
        )

    def read_entry(self, container: dict[Any, Any], key: Any) -> None:
        self._objects.compare(key)
        if self._objects.is_fresh(container):
            return
        if self._is_lasting(key):
            self._reads.entry(container, key)
        else:
            self._objects.read_all(container, Layout.DICT)

    def read_membership(self, container: Any, item: Any) -> None:
        layout = self._objects.touch(container)
        if type(container) is types.MappingProxyType:
            self.read_membership(classes.behind(container), item)
        elif layout is Layout.DICT:
            self.read_entry(container, item)
        elif (
            layout is Layout.SET
            and not self._objects.is_fresh(container)
            and self._is_lasting(item)
        ):
            self._objects.compare(item)
            self._reads.probe(self._reads.path_of(container), set.__contains__, container, item)
        else:
            self._objects.compare(container)
            self._objects.compare(item)
            if self._objects.is_own_id(item) and not self._objects.is_fresh(container):
                raise UnwatchableError(BY_ID)
            self._objects.compares_identities |= self._objects.is_fresh(item)

    def write_item(self, container: Any, key: Any, value: Any = ABSENT) -> bool:
        """Store or delete. Return whether it is deferred, and so must not be made."""
        if self._objects.layout_of(container) is Layout.HIDDEN and not self._objects.is_fresh(
            container
        ):
            self._objects.publish([value], self._objects.describe(container))
            raise ChangeError(f"changes {self._objects.describe(container)}")
        layout = self._objects.touch(container)
        self._objects.compare(key)
        if layout is Layout.FOLLOWED or (layout is Layout.LIST and type(key) is slice):
            self._objects.use(value, deeply=layout is Layout.FOLLOWED)
        if layout not in (Layout.DICT, Layout.LIST) or self._objects.is_fresh(container):
            return False
        # A deletion may change the order of the keys.
        is_by_key = layout is Layout.DICT and value is not ABSENT and self._is_lasting(key)
        if is_by_key and type(container) is dict:
            return self.write_entry(container, key, value)
        self._objects.change(container, [key, value], key if is_by_key else ABSENT)
        return False

    def write_entry(self, container: dict[Any, Any], key: Any, value: Any) -> bool:
        """Store in an old dict, or delete. Return whether it is deferred."""
        is_own = self._objects.is_fresh(value) or self._objects.holds_stand_in(value)
        is_unread = not self._reads.depends_on(container, key)
        if value is not ABSENT and (
            (id(container), key) in self._objects.deferred or (is_own and is_unread)
        ):
            self._objects.deferred[id(container), key] = (container, value)
            return True
        self._objects.change(container, [value], key)
        return False

    def call_method(
        self,
        name: str,
        owner: Any,
        args: list[Any],
        kwargs: dict[str, Any],
        answer: Callable[[Any], None],
    ) -> None:
        """A method, written in C, of a dict, a list or a set. `answer` gives its result instead."""
        objects = self._objects
        is_dict = objects.layout_of(owner) is Layout.DICT
        match (name, *args):
            case ("__len__",):
                objects.measure(owner)
            case ("__getitem__", key):
                self.read_item(owner, key)
            case ("__contains__", item):
                self.read_membership(owner, item)
            case ("get", key, *_) if (value := self.deferred_item(owner, key)) is not ABSENT:
                answer(value)
            case ("get", key, *_):
                self.read_entry(owner, key)
            case ("__setitem__" | "__delitem__", key, *value):
                if self.write_item(owner, key, *value):
                    answer(None)
            case ("setdefault" | "pop", key, *value) if is_dict:
                self.read_entry(owner, key)
                if dict.__contains__(owner, key) == (name == "pop"):
                    objects.change(owner, value)
            case ("add" | "discard", item):
                self.read_membership(owner, item)
                if not objects.is_fresh(owner) and (item in owner) == (name == "discard"):
                    objects.change(owner, [item])
            case _ if name in native.WHOLE_READS:
                objects.use(owner, deeply=False)
            case _ if name in native.CHANGES:
                if name in ("remove", "sort"):
                    objects.use(owner)
                for argument in () if name in ("append", "insert") else args:
                    objects.use(
                        argument, deeply=name != "extend" and not issubclass(type(argument), dict)
                    )
                objects.change(owner, [*args, *kwargs.values()])
            case _:
                objects.use((owner, *args, *kwargs.values()))

    def _is_lasting(self, key: Any) -> bool:
        """Whether a later run would look for this very key among old ones."""
        if type(key) is tuple:
            return all(map(self._is_lasting, key))
        if self._objects.is_own_id(key):
            raise UnwatchableError(BY_ID)
        if self._objects.is_fresh(key):
            self._objects.identify(key)
        return _is_simple(key) and not self._objects.is_fresh(key)

    def _fill_default(self, container: collections.defaultdict[Any, Any], key: Any) -> None:
        if dict.__contains__(container, key):
            return
        if not self._objects.is_fresh(container):
            raise ChangeError(f"adds to {self._objects.describe(container)}")
        if container.default_factory in (list, dict, set):
            # C code would make and store it in one step, and it would never be seen to be fresh.
            self._objects.adopt(container[key])


def _is_simple(key: Any) -> bool:
    """Whether a later lookup of the same key needs no Python, and cannot find it changed."""
    cls: Any = type(key)
    if cls is tuple:
        return all(map(_is_simple, key))
    return cls in _SIMPLE_KEYS or (cls.__hash__ is object.__hash__ and cls.__eq__ is object.__eq__)
