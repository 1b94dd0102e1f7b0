"""What a call does before any Python that it runs is seen, or if it runs none."""

import abc
import builtins
import contextvars
import enum
import functools
import operator
import types
import warnings
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from supple._watch import classes, native
from supple._watch.attributes import Attributes
from supple._watch.classes import Layout
from supple._watch.items import Items
from supple._watch.objects import Objects
from supple._watch.reads import ABSENT
from supple._watch.rules import ChangeError, Treatment, UnsafeError, UnwatchableError

_LRU_CACHE = type(functools.lru_cache(len))


class Callee(enum.Enum):
    """What stands between an instruction and the Python functions that it leads to."""

    PYTHON = enum.auto()  # Nothing: their results come straight back.
    NATIVE = enum.auto()  # C code, which may look into their results.
    OPAQUE = enum.auto()  # The framework, whose functions they are.


@dataclass
class Site:
    """A call that is about to be made."""

    frame: types.FrameType
    instead: Callable[[Any], None]  # Has another function called in the place of the callee.
    knows_stand_ins: bool
    constructs: type | None = None  # Set if a new instance of this class goes to an `__init__`.

    def answer(self, value: Any) -> None:
        self.instead(lambda *args, **kwargs: value)


class Calls:
    def __init__(self, objects: Objects, attributes: Attributes) -> None:
        self._objects = objects
        self._items = Items(objects)
        self._attributes = attributes
        self._reads = objects.reads
        self._rules = objects.rules
        self.context_variables: set[contextvars.ContextVar[Any]] = set()
        objects.check_callback = self._check_callback

    def call(self, function: Any, args: list[Any], kwargs: dict[str, Any], site: Site) -> Callee:
        cls, objects = type(function), self._objects
        if substitute := self._rules.substitute_for(function):
            self._use_all(args, kwargs)
            site.instead(lambda *_, **__: substitute(*args, **kwargs))
            return Callee.OPAQUE
        if cls is types.FunctionType:
            if not self._rules.is_opaque(str(function.__globals__.get("__name__"))):
                return Callee.PYTHON
            self._use_all(args, kwargs)
            return Callee.OPAQUE
        if cls is types.MethodType:
            return self.call(function.__func__, [function.__self__, *args], kwargs, site)
        if cls is functools.partial:
            objects.use(function.keywords, deeply=False)
            return self.call(
                function.func, [*function.args, *args], function.keywords | kwargs, site
            )
        if cls is staticmethod:
            return self.call(function.__func__, args, kwargs, site)
        if treatment := self._rules.treatment_of(function, args):
            if cls in native.BOUND and issubclass(type(function.__self__), type):
                objects.read_members(function.__self__)
            return self._treat(treatment, function, args, kwargs)
        if function is warnings.warn:
            self._defer_warning(site, *args, **kwargs)
            return Callee.PYTHON
        if cls is _LRU_CACHE:
            return self._cached(function, args, kwargs, site)
        if cls in native.UNBOUND and args:
            return self._method(function.__objclass__, function.__name__, args, kwargs, site)
        if cls in native.BOUND and (owner := native.receiver_of(function)) is not None:
            base = getattr(function, "__objclass__", None) or classes.native_base(type(owner))
            return self._method(base, function.__name__, [owner, *args], kwargs, site)
        method = objects.member(objects.read_class(function), "__call__")
        if method is ABSENT:
            return Callee.PYTHON
        if type(method) is not types.WrapperDescriptorType:
            return self.call(method, [function, *args], kwargs, site)
        return self._call_natively(function, args, kwargs, site)

    def check_class(self, item: Any, wanted: Any, site: Site) -> None:
        """`isinstance(item, wanted)`."""
        objects = self._objects
        cls = objects.read_class(item)
        choices = _choices_in(wanted)
        for choice in choices:
            objects.member(objects.read_class(choice), "__instancecheck__")
        if self._rules.stands_for(item):
            if not site.knows_stand_ins and any(issubclass(cls, choice) for choice in choices):
                site.answer(True)
        elif not classes.is_native(cls):
            # A class can be registered with an abstract one at any time.
            for choice in choices:
                if type(choice) is abc.ABCMeta and not issubclass(cls, choice):
                    self._reads.probe(f"{cls.__name__}'s bases", issubclass, cls, choice)

    def _call_natively(
        self, function: Any, args: list[Any], kwargs: dict[str, Any], site: Site
    ) -> Callee:
        objects = self._objects
        if isinstance(function, weakref.ref):
            self._reads.probe(self._reads.path_of(function), weakref.ref.__call__, function)
            return Callee.PYTHON
        if issubclass(type(function), type) and not classes.is_native(function):
            if objects.member(function, "__del__") is not ABSENT:
                raise UnwatchableError(f"makes a {function.__name__}, which has a finalizer")
            objects.member(function, "__new__")
            objects.member(function, "__abstractmethods__")
            site.constructs = function
            is_plain = classes.layout_of(function) is Layout.PLAIN
            if type(objects.member(function, "__init__")) is types.FunctionType or is_plain:
                function = classes.native_base(function)
                if native.is_pure(*native.identity_of(function)) or is_plain:
                    return Callee.PYTHON
            function = classes.native_base(function)
        module, name = native.identity_of(function)
        title = f"{module}.{name}"
        if title in native.HARMLESS:
            return Callee.PYTHON
        if title in native.QUESTIONS:
            return self._treat(Treatment.QUESTION, function, args, kwargs)
        if not native.is_pure(module, name):
            raise native.refusal(module, name)
        if self._built_in(function, args, site):
            return Callee.PYTHON
        if name in native.SHALLOW or (function in classes.DICTS[:2] and _are_dicts(args)):
            for argument in args[:1] if function is next else args:
                objects.use(argument, deeply=False)
            return Callee.PYTHON if function is next else Callee.NATIVE
        if function is functools.partial or _is_exception(function):
            return Callee.PYTHON
        return self._treat(Treatment.PURE, function, args, kwargs)

    def _built_in(self, function: Any, args: list[Any], site: Site) -> bool:
        """Follow those that read less than all of their arguments, and say whether it is one."""
        objects = self._objects
        match (function, *args):
            case (builtins.len | builtins.bool, item):
                objects.measure(item)
            case (builtins.isinstance, item, wanted):
                self.check_class(item, wanted, site)
            case (builtins.issubclass, _, _):
                pass
            case (builtins.callable, item):
                objects.member(objects.read_class(item), "__call__")
            case (builtins.type, item):
                cls = objects.read_class(item)
                if cls is not type(item) and not site.knows_stand_ins:
                    site.answer(cls)
            case (builtins.id, item):
                objects.identify(item)
            case (builtins.vars, item):
                self._attributes.read_dict(item)
            case (builtins.getattr | builtins.hasattr, owner, str(name), *_):
                if (value := self._attributes.read(owner, name)) is not ABSENT:
                    site.answer(value if function is getattr else True)
            case (builtins.setattr | builtins.delattr, owner, str(name), *value):
                if self._attributes.write(owner, name, *value):
                    site.answer(None)
            case (operator.getitem, container, key):
                self._items.read_item(container, key)
            case _:
                return False
        return True

    def _method(
        self, base: type, name: str, args: list[Any], kwargs: dict[str, Any], site: Site
    ) -> Callee:
        objects = self._objects
        owner, *rest = args
        if name == "__getattribute__" and len(rest) == 1:
            if (value := self._attributes.read_natively(owner, rest[0], base)) is not ABSENT:
                site.answer(value)
        elif name in ("__setattr__", "__delattr__") and rest:
            if self._attributes.write_natively(owner, rest[0], (*rest, ABSENT)[1], base):
                site.answer(None)
        elif name in ("__instancecheck__", "__subclasscheck__"):
            objects.read_class(args[-1])
        elif name == "__call__":
            if base is type or base is weakref.ref:
                return self._call_natively(owner, rest, kwargs, site)
            return self.call(owner, rest, kwargs, site)
        elif base is contextvars.ContextVar:
            # A run has a context of its own, so no other code sees what it sets there.
            self._reads.probe(owner.name, owner.get, ABSENT)
            self.context_variables.add(owner)
        elif base in (*classes.DICTS, list, set):
            self._items.call_method(name, owner, rest, kwargs, site.answer)
            return Callee.NATIVE
        elif base is types.GeneratorType or (base is object and name == "__init__"):
            objects.touch(owner)
        elif name != "__get__":
            if objects.layout_of(owner) is Layout.HIDDEN and not objects.is_fresh(owner):
                objects.publish([*rest, *kwargs.values()], objects.describe(owner))
                if name.removesuffix("left") in native.CHANGES:
                    raise ChangeError(f"changes {objects.describe(owner)}")
            if not native.is_pure(str(base.__module__), name) and not self._rules.is_value(base):
                raise native.refusal(str(base.__module__), f"{base.__name__}.{name}")
            if name not in ("format", "join"):
                objects.check_text(owner)
            return self._treat(Treatment.PURE, None, args, kwargs)
        return Callee.PYTHON

    def _treat(
        self, treatment: Treatment, function: Any, args: list[Any], kwargs: dict[str, Any]
    ) -> Callee:
        if treatment is Treatment.OPERATION:
            args = [each for each in args if not self._rules.is_unchanging(function, each)]
        self._use_all(args, kwargs)
        if treatment is Treatment.QUESTION:
            shown = ", ".join(map(repr, args))
            self._reads.probe(
                f"{'.'.join(native.identity_of(function))}({shown})", function, *args, **kwargs
            )
        is_operation = treatment in (Treatment.OPERATION, Treatment.SHARING)
        for argument in (*args, *kwargs.values()):
            layout = self._objects.layout_of(argument)
            if layout is Layout.PLAIN and is_operation and type(function) in classes.C_FUNCTIONS:
                raise UnwatchableError(f"gives {self._objects.describe(argument)} to an op")
            if layout is Layout.PLAIN:
                self._objects.use_attributes(argument)
            elif layout is Layout.HIDDEN and treatment is Treatment.SHARING:
                self._objects.lend(argument)
        return Callee.OPAQUE if is_operation else Callee.NATIVE

    def _cached(self, function: Any, args: list[Any], kwargs: dict[str, Any], site: Site) -> Callee:
        """It is called for real, so that the cache keeps no stand-in, and again before each use."""
        objects, name = self._objects, getattr(function, "__qualname__", "a cache")
        for argument in (*args, *kwargs.values()):
            if objects.holds_stand_in(argument):
                # With fixed sizes, the next run may give it none.
                site.instead(functools.partial(_fail, f"{name} would keep a tensor or a size"))
                return Callee.OPAQUE
            if objects.is_fresh(argument) and objects.layout_of(argument) is not Layout.FROZEN:
                raise UnsafeError(f"gives {objects.describe(argument)} to {name}")
        if objects.deferred:
            raise UnsafeError(f"calls {name}, which would miss what was just stored")
        site.answer(self._rules.outside(functools.partial(function, *args, **kwargs)))
        self._reads.probe(f"{name}()", _if_cached, function, *args, **kwargs)
        return Callee.PYTHON

    def _defer_warning(
        self, site: Site, message: Any, category: Any = None, stacklevel: int = 1
    ) -> None:
        if type(message) is not str:
            raise UnwatchableError("calls warnings.warn")
        self._objects.check_text(message)
        frame = site.frame
        for _ in range(stacklevel - 1):
            frame = frame.f_back or frame
        namespace = frame.f_globals
        place = (frame.f_code.co_filename, frame.f_lineno, namespace.get("__name__"))

        def warn() -> None:
            registry = namespace.setdefault("__warningregistry__", {})
            warnings.warn_explicit(message, category or UserWarning, *place, registry)

        self._objects.warnings.append(warn)
        site.answer(None)

    def _use_all(self, args: list[Any], kwargs: dict[str, Any]) -> None:
        for argument in (*args, *kwargs.values()):
            self._objects.use(argument)

    def _check_callback(self, function: Any) -> None:
        """C code may call it, with arguments that are never seen."""
        cls = type(function)
        if cls in (types.MethodType, staticmethod, classmethod):
            self._check_callback(function.__func__)
        elif cls is functools.partial:
            self._objects.use((function.func, function.args, function.keywords))
        elif issubclass(cls, type) and not classes.is_native(function):
            self._objects.read_operators(function)
        elif cls is not types.FunctionType:
            treatment = self._rules.treatment_of(function, ())
            module, name = native.identity_of(function)
            is_method = cls in native.UNBOUND or (
                cls in native.BOUND and native.receiver_of(function) is not None
            )
            is_harmless = native.is_pure(module, name) and name not in (
                native.CHANGES | native.CHANGES_BY_KEY
                if is_method
                else native.NEED_THEIR_ARGUMENTS_SEEN
            )
            if treatment is Treatment.QUESTION or not (treatment or is_harmless):
                raise native.refusal(module, name)
            if cls in native.BOUND and (owner := native.receiver_of(function)) is not None:
                self._objects.use(owner)


def _if_cached(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """An empty cache is left for the code itself to fill, in whatever modes it sets."""
    return function(*args, **kwargs) if function.cache_info().currsize else ABSENT


def _fail(reason: str, /, *args: Any, **kwargs: Any) -> None:
    raise RuntimeError(reason)


def _choices_in(wanted: Any) -> list[type]:
    if isinstance(wanted, tuple | types.UnionType):
        parts = wanted if isinstance(wanted, tuple) else wanted.__args__
        return [choice for part in parts for choice in _choices_in(part)]
    return [wanted] if isinstance(wanted, type) else []


def _are_dicts(args: list[Any]) -> bool:
    return all(issubclass(type(argument), dict) for argument in args)


def _is_exception(function: Any) -> bool:
    return issubclass(type(function), type) and issubclass(function, BaseException)
