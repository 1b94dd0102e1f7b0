"""The places that getting or setting an attribute looks at, in the order in which Python does."""

import types
from typing import Any

from supple._watch import classes
from supple._watch.classes import Layout
from supple._watch.items import Items
from supple._watch.objects import Objects
from supple._watch.reads import ABSENT, field_of, is_same
from supple._watch.rules import ChangeError, UnsafeError, UnwatchableError

_FIELDS = (types.MemberDescriptorType, types.GetSetDescriptorType)


class Attributes:
    """Methods written in Python, such as `__getattr__`, are only found here. They are then watched
    as they run."""

    def __init__(self, objects: Objects) -> None:
        self._objects = objects
        self._items = Items(objects)
        self._reads = objects.reads
        self._rules = objects.rules

    def read(self, owner: Any, name: str) -> Any:
        """`owner.name`. Return the value of a deferred store that it must give, or `ABSENT`."""
        objects = self._objects
        objects.check_text(name)
        if self._is_fixed(owner):
            return ABSENT
        cls = objects.read_class(owner)
        if objects.layout_of(owner) is Layout.FOLLOWED:
            self._rules.read_attribute(owner, name, objects.member(cls, name) is not ABSENT)
            if self._rules.stands_for(owner):
                return ABSENT
        method = objects.member(cls, "__getattribute__")
        fallback = objects.member(cls, "__getattr__")
        if type(fallback) in classes.C_FUNCTIONS:
            self._require_dict(owner, name, fallback in (dict.get, dict.__getitem__))
            self._items.read_entry(owner, name)
        if type(method) is not types.WrapperDescriptorType:
            return ABSENT
        return self.read_natively(owner, name, method.__objclass__)

    def read_natively(self, owner: Any, name: str, base: type) -> Any:
        """`base.__getattribute__(owner, name)`, for a base written in C."""
        objects = self._objects
        if base is super:
            self.read_inherited(owner.__thisclass__, owner.__self__, name)
            return ABSENT
        if base is types.MethodType and not hasattr(base, name):
            return self.read(owner.__func__, name)
        base = type if issubclass(base, type) else base
        is_known = base in (type, types.ModuleType, types.MethodType, types.GenericAlias)
        if not (is_known or objects.is_fresh(owner) or classes.looks_up_plainly(base)):
            raise UnwatchableError(f"reads {name} from {objects.describe(owner)}")
        member = objects.member(objects.read_class(owner), name)
        if member is not ABSENT:
            self._read_through(member, owner, name)
            if self._is_data_descriptor(member) or objects.layout_of(owner) is Layout.FOLLOWED:
                return ABSENT
        if base is type:
            self._read_through(objects.member(owner, name), None, name)
            return ABSENT
        attributes = None if objects.is_fresh(owner) else self._own(owner)
        if attributes is None:
            return ABSENT
        if (id(attributes), name) in objects.deferred:
            return objects.deferred[id(attributes), name][1]
        if self._reads.entry(attributes, name) is ABSENT and base is types.ModuleType:
            self._reads.entry(attributes, "__getattr__")
        return ABSENT

    def read_inherited(self, cls: type, owner: Any, name: str) -> None:
        """`super(cls, owner).name`."""
        is_class = issubclass(type(owner), type) and issubclass(owner, cls)
        bases = (owner if is_class else self._objects.read_class(owner)).__mro__
        later = bases[bases.index(cls) + 1 :] if cls in bases else ()
        self._read_through(
            self._objects.first_member(later, name), None if is_class else owner, name
        )

    def read_dict(self, owner: Any) -> None:
        """`vars(owner)`."""
        if issubclass(type(owner), type):
            self._reads.pin(classes.members_of(owner), owner.__name__)
        elif not self._objects.is_fresh(owner):
            self._own(owner)
        elif (attributes := classes.attributes_of(owner)) is not None:
            self._objects.adopt(attributes)

    def write(self, owner: Any, name: str, value: Any = ABSENT) -> bool:
        """Set or delete. Return whether it is deferred, and so must not be done."""
        objects = self._objects
        if objects.layout_of(owner) is Layout.FOLLOWED:
            self._rules.write_attribute(owner, name)
            return False
        which = "__delattr__" if value is ABSENT else "__setattr__"
        method = objects.member(objects.read_class(owner), which)
        if type(method) not in classes.C_FUNCTIONS:
            return False
        if method.__name__ != which:
            self._require_dict(owner, name, method in (dict.__setitem__, dict.__delitem__))
            return self._items.write_item(owner, name, value)
        return self.write_natively(owner, name, value, method.__objclass__)

    def write_natively(self, owner: Any, name: str, value: Any, base: type) -> bool:
        """`base.__setattr__(owner, name, value)`, for a base written in C."""
        objects = self._objects
        member = objects.member(objects.read_class(owner), name)
        is_handled = self._is_data_descriptor(member)
        if name == "__class__":
            raise UnsafeError(f"changes the class of {objects.describe(owner)}")
        if objects.is_fresh(owner) or (is_handled and type(member) not in _FIELDS):
            return False
        path = self._reads.path_to(self._reads.path_of(owner), name)
        is_plain = base is types.ModuleType or classes.looks_up_plainly(base)
        attributes = self._own(owner) if is_plain and not is_handled else None
        if attributes is not None:
            return self._items.write_entry(attributes, name, value)
        objects.publish([value], path)
        if not (is_handled and is_same(self._reads.field(owner, member, path), value)):
            raise ChangeError(f"changes {path}")
        return False

    def _is_fixed(self, owner: Any) -> bool:
        cls = type(owner)
        return self._objects.layout_of(owner) is Layout.VALUE and (
            classes.is_native(cls) or self._rules.is_opaque(str(cls.__module__))
        )

    def _require_dict(self, owner: Any, name: str, is_dicts_method: bool) -> None:
        """A class may use a dict's own methods for attributes, as in `__getattr__ = dict.get`."""
        if not is_dicts_method:
            raise UnwatchableError(
                f"reaches {name} of {self._objects.describe(owner)} through C code"
            )

    def _own(self, owner: Any) -> dict[str, Any] | None:
        attributes = classes.attributes_of(owner)
        if attributes is not None:
            self._objects.identify(owner)
            self._reads.instance(owner, attributes)
        return attributes

    def _is_data_descriptor(self, member: Any) -> bool:
        cls = type(member)
        return any(
            self._objects.member(cls, name) is not ABSENT for name in ("__set__", "__delete__")
        )

    def _read_through(self, member: Any, owner: Any, name: str) -> None:
        """Python calls the `__get__` of what it found in the class, if that has one."""
        objects = self._objects
        objects.member(objects.read_class(member), "__get__")
        if owner is None or objects.layout_of(owner) is Layout.FOLLOWED:
            return
        if name == "__dict__":
            self.read_dict(owner)
        elif type(member) in _FIELDS and not objects.is_fresh(owner):
            path = self._reads.path_to(self._reads.path_of(owner), name)
            if not is_same(self._reads.field(owner, member, path), field_of(owner, member)):
                raise UnwatchableError(f"reads {path}, which cannot be watched")
        elif type(member) is property and type(member.fget) is not types.FunctionType:
            objects.use_attributes(owner)
            objects.use(member.fget)
