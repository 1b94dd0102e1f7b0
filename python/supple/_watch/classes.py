"""What the layout of a class says about where its instances keep their state."""

import collections
import ctypes
import enum
import functools
import gc
import re
import types
from typing import Any

from supple._watch.reads import IMMUTABLE_CLASS

_GETATTR_SLOT = 58  # Py_tp_getattro.
_C_METHODS = (types.WrapperDescriptorType, types.MethodDescriptorType)
C_FUNCTIONS = (types.BuiltinFunctionType, types.MethodWrapperType, *_C_METHODS)

_python = ctypes.PyDLL(None)
_slot_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_int)(
    ("PyType_GetSlot", _python)
)
_dict_of = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object, ctypes.c_void_p)(
    ("PyObject_GenericGetDict", _python)
)


class Layout(enum.Enum):
    VALUE = enum.auto()  # It never changes, and holds nothing that does.
    FROZEN = enum.auto()  # It never changes, and holds other objects.
    DICT = enum.auto()
    LIST = enum.auto()
    SET = enum.auto()
    PLAIN = enum.auto()  # Its state is in its attributes.
    CALLABLE = enum.auto()  # The same, and C code that is given it may call it.
    FOLLOWED = enum.auto()  # The framework knows its state.
    HIDDEN = enum.auto()  # Only its own C code knows its state.


_LAYOUTS: dict[type, Layout] = {
    **dict.fromkeys(
        (type(None), bool, int, float, complex, str, bytes, range, re.Pattern, types.CodeType),
        Layout.VALUE,
    ),
    **dict.fromkeys((type(...), type(NotImplemented)), Layout.VALUE),
    **dict.fromkeys(
        (tuple, frozenset, slice, types.MappingProxyType, types.GenericAlias, types.UnionType),
        Layout.FROZEN,
    ),
    dict: Layout.DICT,
    list: Layout.LIST,
    set: Layout.SET,
    **dict.fromkeys(
        (BaseException, types.ModuleType, types.SimpleNamespace, types.CellType, property, super),
        Layout.PLAIN,
    ),
    **dict.fromkeys((types.MemberDescriptorType, types.GetSetDescriptorType), Layout.PLAIN),
    **dict.fromkeys(
        (type, types.FunctionType, types.MethodType, functools.partial, staticmethod, classmethod),
        Layout.CALLABLE,
    ),
    **dict.fromkeys(C_FUNCTIONS, Layout.CALLABLE),
}
DICTS = (dict, collections.OrderedDict, collections.defaultdict)


def layout_of(cls: type) -> Layout:
    base = native_base(cls)
    known = next((_LAYOUTS[each] for each in base.__mro__ if each in _LAYOUTS), None)
    if known is None:
        return Layout.PLAIN if base.__basicsize__ == object.__basicsize__ else Layout.HIDDEN
    is_extended = known in (Layout.DICT, Layout.LIST, Layout.SET) and base not in (
        *DICTS,
        list,
        set,
    )
    return Layout.HIDDEN if is_extended else known


def is_native(cls: type) -> bool:
    """Whether it is written in C."""
    return bool(cls.__flags__ & IMMUTABLE_CLASS) or any(
        type(member) in _C_METHODS and member.__objclass__ is cls
        for member in members_of(cls).values()
    )


def native_base(cls: Any) -> type:
    """The nearest class written in C whose layout it extends."""
    while not is_native(cls):
        cls = cls.__base__
    return cls  # type: ignore[no-any-return]


def members_of(cls: type) -> dict[str, Any]:
    """The dict behind the class's read-only `__dict__`."""
    return behind(type.__dict__["__dict__"].__get__(cls))  # type: ignore[no-any-return]


def behind(proxy: Any) -> Any:
    """The mapping that a `MappingProxyType` shows."""
    return gc.get_referents(proxy)[0]


def attributes_of(item: Any) -> dict[str, Any] | None:
    """An instance's own `__dict__`, whatever its class does about attributes."""
    return _dict_of(item, None) if type(item).__dictoffset__ else None


def looks_up_plainly(cls: type) -> bool:
    """Whether a class written in C finds attributes as `object` does."""
    return bool(_slot_of(cls, _GETATTR_SLOT) == _slot_of(object, _GETATTR_SLOT))
