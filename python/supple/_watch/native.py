"""What is known of functions written in C, whose work cannot be seen.

One is let through only if it reads nothing but its arguments, and changes nothing but containers
whose changes are recorded.
"""

import types
from typing import Any

from supple._watch import classes
from supple._watch.rules import UnsafeError, UnwatchableError


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_PURE_MODULES = _names(
    "builtins math cmath operator _operator itertools functools _functools collections _collections"
    " types typing _typing re _sre _struct _string unicodedata _contextvars weakref _weakref numpy"
    " _bisect"
)
# In those modules, these do more than read their arguments.
_IMPURE = _names(
    "print input open exec eval compile breakpoint dir __import__ __build_class__ memoryview"
    " setitem delitem call attrgetter methodcaller proxy pack_into _count_elements fromfile tofile"
    " iadd iand iconcat ifloordiv ilshift imatmul imod imul ior ipow irshift isub itruediv ixor"
    " __set__ __delete__ __setstate__ __setattr__ __delattr__ __subclasses__ cache_clear cache_info"
    " insort_left insort_right datetime64"
)
_RANDOM_MODULES = ("_random", "random", "numpy.random")
QUESTIONS = _names("_thread.get_ident posix.getpid sys.getrecursionlimit")
HARMLESS = _names("sys.intern sys.exc_info sys.exception builtins.globals builtins.super")
# These hand on what their arguments hold without looking at it.
SHALLOW = _names("iter next list tuple enumerate zip reversed chain islice zip_longest repeat")
WHOLE_READS = _names("keys values items copy __iter__ __reversed__")
CHANGES = _names(
    "append insert extend pop popitem remove clear sort reverse update move_to_end add discard"
    " difference_update intersection_update symmetric_difference_update __init__"
    " __iadd__ __imul__ __ior__ __iand__ __isub__ __ixor__"
)
CHANGES_BY_KEY = _names("setdefault __setitem__ __delitem__ set reset")
NEED_THEIR_ARGUMENTS_SEEN = _names("getattr hasattr setattr delattr vars type id isinstance")
BOUND = (types.BuiltinMethodType, types.MethodWrapperType)
UNBOUND = (types.MethodDescriptorType, types.WrapperDescriptorType)


def receiver_of(function: Any) -> Any:
    """The object that a function written in C is a method of, or None."""
    owner = function.__self__
    if type(function) is types.MethodWrapperType:
        return owner
    if issubclass(type(owner), type):
        # It is a method of all classes, or else one that this class has for itself.
        is_of_all = type(vars(type).get(function.__name__)) is types.MethodDescriptorType
        return owner if is_of_all else None
    return None if function.__module__ or issubclass(type(owner), types.ModuleType) else owner


def identity_of(function: Any) -> tuple[str, str]:
    """The module and the name of something written in C that can be called."""
    cls = type(function)
    if cls in UNBOUND:
        home = function.__objclass__
    elif cls in BOUND and not getattr(function, "__module__", None):
        owner = function.__self__
        home = classes.native_base(owner if issubclass(type(owner), type) else type(owner))
    else:
        home = function if cls in BOUND or issubclass(cls, type) else cls
    return str(home.__module__), str(getattr(function, "__name__", cls.__name__))


def is_pure(module: str, name: str) -> bool:
    is_known = module.partition(".")[0] in _PURE_MODULES and not module.startswith(_RANDOM_MODULES)
    return is_known and name not in _IMPURE


def refusal(module: str, name: str) -> UnwatchableError:
    if module.startswith(_RANDOM_MODULES) or name == "urandom":
        return UnsafeError("draws random numbers from outside PyTorch")
    return UnwatchableError(f"calls {name if module == 'builtins' else f'{module}.{name}'}")
