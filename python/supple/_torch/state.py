"""What a function reads besides its arguments: attributes, weights, closures and globals.

A capture holds only while these are as they were. They are found by walking from the function, not
by running it, so the walk stops at the globals of installed libraries and at very large containers.
"""

import contextlib
import functools
import sys
import sysconfig
import types
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor

from supple import _core
from supple._torch import structure
from supple._torch.formulas import SYMBOLIC

_LIBRARY_FOLDERS = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
_MAX_ITEMS = 2000
_MAX_OBJECT_DEPTH = 4
_READ_BY_A_CALL = {"training", "_parameters", "_buffers", "_modules"}
_MODULE_BOOKKEEPING = (
    set(vars(torch.nn.Module()))
    - _READ_BY_A_CALL
    - {
        "_forward_hooks",
        "_forward_pre_hooks",
    }
)
_MISSING = object()


@dataclass
class Watch:
    """Some entries of a dict, a list or a class, or with the key None what a cell holds."""

    container: Any
    entries: dict[Any, Any]
    size: int = -1  # If it matters.
    path: str = ""  # From the function or its globals to the container.

    def path_to(self, key: Any) -> str:
        is_hidden = key is None or key in _READ_BY_A_CALL - {"training"}
        return self.path if is_hidden else f"{self.path}.{key}".lstrip(".")

    def get(self, key: Any) -> Any:
        try:
            return self.container.cell_contents if key is None else self.container[key]
        except (KeyError, IndexError, ValueError):
            return _MISSING

    def put(self, key: Any, value: Any) -> None:
        if key is None:
            self.container.cell_contents = value
        else:
            self.container[key] = value


class State:
    def __init__(self, *roots: Any) -> None:
        self.roots = roots
        self.holds_traced_values = False
        self.watches: list[Watch] = []
        self.names: dict[int, str] = {}  # Of the tensors, by their ids.
        self.tensors: list[torch.Tensor] = []
        self._seen: dict[int, Any] = {}
        self._globals: dict[int, Watch] = {}
        for root in roots:
            self._visit(root, "", 0)
        self._places = Counter(id(value) for w in self.watches for value in w.entries.values())
        self._contents = [
            structure.snapshot(w.container) if w.size >= 0 else [] for w in self.watches
        ]

    def is_in_one_place(self, tensor: torch.Tensor) -> bool:
        return self._places[id(tensor)] == 1

    @contextlib.contextmanager
    def swapped(self, stand_ins: Mapping[int, torch.Tensor]) -> Iterator[list[str]]:
        """Put other tensors in the place of these for a while, by id.

        At the end, the list names all else that the block changed.
        """
        changed: list[str] = []
        slots = [
            (watch, key, value)
            for watch in self.watches
            for key, value in watch.entries.items()
            if id(value) in stand_ins and not isinstance(watch.container, types.MappingProxyType)
        ]
        for watch, key, value in slots:
            watch.put(key, stand_ins[id(value)])
        try:
            yield changed
        finally:
            for watch, key, value in slots:
                if watch.get(key) is stand_ins[id(value)]:
                    watch.put(key, value)
            for watch, contents in zip(self.watches, self._contents, strict=True):
                changed.extend(_changes(watch, contents))

    def restore(self) -> None:
        for watch, contents in zip(self.watches, self._contents, strict=True):
            if not _changes(watch, contents) or isinstance(watch.container, types.MappingProxyType):
                continue
            if isinstance(watch.container, list):
                structure.refill(watch.container, contents)
            elif watch.size >= 0:
                structure.refill(watch.container, zip(contents[::2], contents[1::2], strict=True))
            else:
                for key, value in watch.entries.items():
                    watch.put(key, value)

    def _watch(self, container: Any, entries: dict[Any, Any], path: str, depth: int) -> None:
        size = len(container) if isinstance(container, dict | list) else -1
        watch = Watch(container, entries, size, path)
        self.watches.append(watch)
        for key, value in entries.items():
            self._visit(value, watch.path_to(key), depth)

    def _visit(self, item: Any, path: str, depth: int) -> None:
        if id(item) in self._seen:
            return
        self._seen[id(item)] = item
        if isinstance(item, (FakeTensor, FunctionalTensor, *SYMBOLIC)):
            self.holds_traced_values = True
        elif isinstance(
            compiled := getattr(item, "__dict__", {}).get("_dispatcher", item), _core.Dispatcher
        ):
            # A compiled function is traced through, so only what it wraps matters.
            self._visit(compiled.__wrapped__, path, 0)  # type: ignore[attr-defined]
        elif isinstance(item, torch.Tensor):
            self.names[id(item)] = path or "tensor"
            self.tensors.append(item)
        elif isinstance(item, torch.nn.Module):
            entries = {k: v for k, v in vars(item).items() if k not in _MODULE_BOOKKEEPING}
            self._watch(vars(item), entries, path, 0)
            self._visit_class(type(item), path)
        elif isinstance(item, dict | list):
            parts: Any = dict.items(item) if isinstance(item, dict) else enumerate(item)
            entries = {k: v for k, v in parts if k is not None} if len(item) <= _MAX_ITEMS else {}
            self._watch(item, entries, path, depth)
        elif isinstance(item, tuple):
            for position, part in enumerate(item[:_MAX_ITEMS]):
                self._visit(part, f"{path}.{position}", depth)
        elif isinstance(item, types.FunctionType):
            self._visit_function(item, depth)
        elif isinstance(item, types.MethodType):
            self._visit((item.__func__,), path, depth)
            self._visit(item.__self__, path, depth)
        elif isinstance(item, functools.partial):
            self._visit((item.func, item.args, item.keywords), path, depth)
        elif isinstance(item, staticmethod | classmethod):
            self._visit(item.__func__, path, depth)
        elif isinstance(item, property):
            self._visit(item.fget, path, depth)
        elif isinstance(item, type):
            self._visit_class(item, path)
        elif depth < _MAX_OBJECT_DEPTH and _is_followed(item):
            self._visit(vars(item), path, depth + 1)
            self._visit_class(type(item), path)

    def _visit_class(self, cls: type, path: str) -> None:
        for base in cls.__mro__:
            key = id(base.__mro__)
            if key in self._seen or _is_library(sys.modules.get(base.__module__)):
                continue
            self._seen[key] = base
            members = {k: v for k, v in vars(base).items() if k == "__call__" or k[:2] != "__"}
            data = {k: v for k, v in members.items() if not hasattr(v, "__get__")}
            if data:
                self._watch(vars(base), data, path, 1)
            self._visit(tuple(members.values()), path, 1)

    def _visit_function(self, function: types.FunctionType, depth: int) -> None:
        code = function.__code__
        is_library = code.co_filename.startswith(_LIBRARY_FOLDERS)
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            value = Watch(cell, {}).get(None)
            is_followed = not is_library or callable(value) or isinstance(value, torch.Tensor)
            if value is not _MISSING and name != "__class__" and is_followed:
                self._watch(cell, {None: value}, name, depth)
        if not is_library:
            self._visit((function.__defaults__, function.__kwdefaults__), "", depth)
            self._visit_names(function.__globals__, _names_in(code), depth)

    def _visit_names(self, namespace: dict[str, Any], names: set[str], depth: int) -> None:
        if id(namespace) not in self._globals:
            self._globals[id(namespace)] = Watch(namespace, {})
            self.watches.append(self._globals[id(namespace)])
        watch = self._globals[id(namespace)]
        for name in sorted(names & namespace.keys()):
            value = namespace[name]
            if isinstance(value, types.ModuleType):
                if not _is_library(value) and depth < _MAX_OBJECT_DEPTH:
                    self._visit_names(vars(value), names, depth + 1)
            elif name not in watch.entries:
                watch.entries[name] = value
                self._visit(value, name, depth)


def _changes(watch: Watch, contents: list[Any]) -> list[str]:
    keys = [str(key) for key, value in watch.entries.items() if not _is_same(watch.get(key), value)]
    if watch.size >= 0 and len(watch.container) != watch.size:
        is_dict = isinstance(watch.container, dict)
        added = [key for key in watch.container if key not in contents[::2]] if is_dict else []
        keys += [str(key) for key in added] or [f"a {type(watch.container).__name__}"]
    return keys


def _is_same(a: Any, b: Any) -> bool:
    return a is b or (type(a) is type(b) and type(a) in (int, float, str) and a == b)


def _is_followed(item: Any) -> bool:
    is_torch = type(item).__module__.partition(".")[0] == "torch"
    return not is_torch and structure.has_parts(item)


def _is_library(module: types.ModuleType | None) -> bool:
    if module is None or module.__name__ == "__main__":
        return False
    return (getattr(module, "__file__", None) or _LIBRARY_FOLDERS[0]).startswith(_LIBRARY_FOLDERS)


def _names_in(code: types.CodeType) -> set[str]:
    inner = (_names_in(part) for part in code.co_consts if isinstance(part, types.CodeType))
    return set(code.co_names).union(*inner)
