"""What each of CPython's instructions reads and changes. One that is not listed stops the run."""

import builtins
import contextlib
import sys
import types
from collections.abc import Callable
from types import FrameType
from typing import Any

from supple._watch.attributes import Attributes
from supple._watch.branches import answer_matters
from supple._watch.bytecode import NULL, Instruction, Listing, Slots
from supple._watch.calls import Callee, Calls, Site
from supple._watch.classes import Layout
from supple._watch.items import Items
from supple._watch.objects import Objects
from supple._watch.reads import ABSENT, is_same
from supple._watch.rules import ChangeError, UnwatchableError

_CELL_CONTENTS = vars(types.CellType)["cell_contents"]
_CONTAINERS = (Layout.DICT, Layout.LIST, Layout.SET)

# These touch only the frame and what it has just made.
_HARMLESS = frozenset(
    """
    NOP RESUME NOT_TAKEN POP_TOP POP_ITER END_FOR END_SEND PUSH_NULL COPY SWAP DUP_TOP DUP_TOP_TWO
    ROT_TWO ROT_THREE ROT_FOUR ROT_N LOAD_CONST LOAD_SMALL_INT LOAD_COMMON_CONSTANT LOAD_CLOSURE
    LOAD_ASSERTION_ERROR LOAD_FAST LOAD_FAST_CHECK LOAD_FAST_AND_CLEAR LOAD_FAST_LOAD_FAST
    LOAD_FAST_BORROW LOAD_FAST_BORROW_LOAD_FAST_BORROW STORE_FAST STORE_FAST_LOAD_FAST
    STORE_FAST_STORE_FAST DELETE_FAST COPY_FREE_VARS MAKE_CELL MAKE_FUNCTION SET_FUNCTION_ATTRIBUTE
    BUILD_TUPLE BUILD_LIST BUILD_SLICE BUILD_STRING BUILD_CONST_KEY_MAP LIST_APPEND LIST_TO_TUPLE
    KW_NAMES JUMP_FORWARD JUMP_ABSOLUTE JUMP_BACKWARD JUMP_BACKWARD_NO_INTERRUPT POP_JUMP_IF_NONE
    POP_JUMP_IF_NOT_NONE POP_JUMP_FORWARD_IF_NONE POP_JUMP_FORWARD_IF_NOT_NONE
    POP_JUMP_BACKWARD_IF_NONE POP_JUMP_BACKWARD_IF_NOT_NONE RETURN_VALUE RETURN_CONST
    RETURN_GENERATOR GEN_START YIELD_VALUE YIELD_FROM SEND CLEANUP_THROW RAISE_VARARGS RERAISE
    SETUP_FINALLY POP_BLOCK POP_EXCEPT PUSH_EXC_INFO CHECK_EXC_MATCH JUMP_IF_NOT_EXC_MATCH
    WITH_EXCEPT_START MATCH_MAPPING MATCH_SEQUENCE
    """.split()
)
_HARMLESS_INTRINSICS = ("LIST_TO_TUPLE", "STOPITERATION_ERROR")
# Python 3.10 has an instruction for each operator.
_OPERATORS = (
    "ADD SUBTRACT MULTIPLY MATRIX_MULTIPLY TRUE_DIVIDE FLOOR_DIVIDE MODULO POWER LSHIFT RSHIFT AND"
    " OR XOR"
).split()


class Step:
    """A frame that is being watched, and the instruction that it is about to run."""

    __slots__ = ("callee", "frame", "instruction", "listing", "seen", "site", "slots")

    def __init__(self, frame: FrameType, listing: Listing) -> None:
        self.frame = frame
        self.listing = listing
        self.slots = Slots(frame, listing.slot_count)
        self.instruction: Instruction = None  # type: ignore[assignment]
        self.callee = Callee.NATIVE
        self.site: Site | None = None
        self.seen: tuple[Any, ...] = ()  # The operands that were last looked at.

    def operands(self, count: int) -> list[Any]:
        """The top of the stack, which comes last."""
        top = self.instruction.top
        operands = [self.slots[slot] for slot in range(top - count, top)]
        self.seen += tuple(operands)
        return operands

    def operand(self, depth: int = 1) -> Any:
        operand = self.slots[self.instruction.top - depth]
        self.seen += (operand,)
        return operand

    def variable(self, slot: int) -> Any:
        held = self.slots[slot]
        return held.cell_contents if slot in self.listing.own_cells else held

    def first_argument(self) -> Any:
        """Valid until the frame runs."""
        slot = self.listing.first_slot
        first = None if slot is None else self.variable(slot)
        return first if self.frame.f_code.co_argcount else (*(first or ()), None)[0]

    def replace(self, depth: int, value: Any) -> None:
        self.slots[self.instruction.top - depth] = value

    def module(self) -> str:
        return str(self.frame.f_globals.get("__name__"))


Handler = Callable[[Step], None]


class Instructions:
    def __init__(self, objects: Objects) -> None:
        self._objects = objects
        self._items = Items(objects)
        self._reads = objects.reads
        self._attributes = Attributes(objects)
        self.calls = Calls(objects, self._attributes)
        # Python 3.11 prepares a call in an instruction of its own.
        call = "PRECALL" if sys.version_info[:2] == (3, 11) else "CALL"
        groups: dict[str, Handler | None] = {
            " ".join(_HARMLESS) + " CALL": None,
            "LOAD_GLOBAL": self._load_global,
            "STORE_GLOBAL DELETE_GLOBAL": self._store_global,
            "LOAD_DEREF": self._load_cell,
            "STORE_DEREF DELETE_DEREF": self._store_cell,
            "LOAD_ATTR LOAD_METHOD IMPORT_FROM": self._load_attribute,
            "LOAD_SUPER_ATTR": self._load_inherited,
            "STORE_ATTR DELETE_ATTR": self._store_attribute,
            "BINARY_SUBSCR": self._load_item,
            "BINARY_SLICE": self._load_slice,
            "STORE_SUBSCR DELETE_SUBSCR": self._store_item,
            "STORE_SLICE": self._store_slice,
            "BINARY_OP": self._operator,
            " ".join(f"BINARY_{name} INPLACE_{name}" for name in _OPERATORS): self._operator,
            "COMPARE_OP": self._compare,
            "CONTAINS_OP": self._contains,
            "IS_OP": self._is,
            "UNARY_NOT TO_BOOL GET_LEN JUMP_IF_TRUE_OR_POP JUMP_IF_FALSE_OR_POP": self._measure,
            "POP_JUMP_IF_TRUE POP_JUMP_FORWARD_IF_TRUE POP_JUMP_BACKWARD_IF_TRUE": self._measure,
            "POP_JUMP_IF_FALSE POP_JUMP_FORWARD_IF_FALSE POP_JUMP_BACKWARD_IF_FALSE": self._measure,
            "UNARY_POSITIVE UNARY_NEGATIVE UNARY_INVERT FORMAT_SIMPLE CONVERT_VALUE": self._use,
            "SET_ADD SET_UPDATE": self._use,
            "FORMAT_VALUE FORMAT_WITH_SPEC": self._format,
            "GET_ITER GET_YIELD_FROM_ITER UNPACK_SEQUENCE UNPACK_EX LIST_EXTEND": self._iterate,
            "FOR_ITER": self._advance,
            "DICT_UPDATE DICT_MERGE": self._merge,
            "MATCH_KEYS COPY_DICT_WITHOUT_KEYS": lambda step: objects.use(step.operand(2)),
            "MATCH_CLASS": self._match_class,
            "MAP_ADD": lambda step: objects.use(step.operand(2)),
            "BUILD_MAP BUILD_SET": self._build_hashed,
            "SETUP_WITH BEFORE_WITH LOAD_SPECIAL": self._enter,
            "CALL_INTRINSIC_1": self._intrinsic,
            "IMPORT_NAME": self._import,
            f"{call} CALL_KW CALL_METHOD CALL_FUNCTION CALL_FUNCTION_KW": self._call,
            "CALL_FUNCTION_EX": self._call_unpacked,
        }
        self.handlers = {name: each for names, each in groups.items() for name in names.split()}

    def _load_global(self, step: Step) -> None:
        frame, name = step.frame, step.instruction.value
        if self._reads.entry(frame.f_globals, name) is ABSENT:
            self._reads.entry(frame.f_builtins, name)

    def _store_global(self, step: Step) -> None:
        values = step.operands(step.instruction.name == "STORE_GLOBAL")
        self._objects.change(step.frame.f_globals, values, step.instruction.value)

    def _load_cell(self, step: Step) -> Any:
        cell = step.slots[step.listing.first_cell + step.instruction.arg]
        if self._objects.is_fresh(cell):
            return NULL
        return self._reads.field(cell, _CELL_CONTENTS, step.instruction.value)

    def _store_cell(self, step: Step) -> None:
        name = step.instruction.value
        if (before := self._load_cell(step)) is not NULL:
            value = step.operand() if step.instruction.name == "STORE_DEREF" else ABSENT
            self._objects.publish([value], name)
            if not is_same(before, value):
                raise ChangeError(f"changes {name}")

    def _load_attribute(self, step: Step) -> None:
        step.callee, name = Callee.PYTHON, step.instruction.value
        if (value := self._attributes.read(step.operand(), name)) is not ABSENT:
            step.replace(1, types.SimpleNamespace(**{name: value}))

    def _load_inherited(self, step: Step) -> None:
        step.callee = Callee.PYTHON
        self._attributes.read_inherited(step.operand(2), step.operand(1), step.instruction.value)

    def _store_attribute(self, step: Step) -> None:
        value = step.operand(2) if step.instruction.name == "STORE_ATTR" else ABSENT
        if self._attributes.write(step.operand(), step.instruction.value, value):
            step.replace(1, types.SimpleNamespace())

    def _load_item(self, step: Step) -> None:
        step.callee = Callee.PYTHON
        container, key = step.operands(2)
        if (value := self._items.deferred_item(container, key)) is not ABSENT:
            step.replace(2, {key: value})
        else:
            self._items.read_item(container, key)

    def _load_slice(self, step: Step) -> None:
        step.callee = Callee.PYTHON
        self._items.read_item(step.operand(3), slice(*step.operands(2)))

    def _store_item(self, step: Step) -> None:
        value = step.operand(3) if step.instruction.name == "STORE_SUBSCR" else ABSENT
        if self._items.write_item(step.operand(2), step.operand(1), value):
            step.replace(2, {})

    def _store_slice(self, step: Step) -> None:
        self._items.write_item(step.operand(3), slice(*step.operands(2)), step.operand(4))

    def _operator(self, step: Step) -> None:
        instruction, objects = step.instruction, self._objects
        if instruction.text == "[]":
            self._load_item(step)
            return
        left, right = step.operands(2)
        # Joining containers looks at none of their items.
        joins = all(
            objects.layout_of(item) in (*_CONTAINERS, Layout.FROZEN) for item in (left, right)
        )
        objects.use(left, deeply=not joins)
        objects.use(right, deeply=not joins)
        is_in_place = instruction.text.endswith("=") or instruction.name.startswith("INPLACE")
        if is_in_place and objects.layout_of(left) in _CONTAINERS:
            objects.change(left, [right])

    def _compare(self, step: Step) -> None:
        operands = step.operands(2)
        if (
            any(map(self._objects.rules.stands_for, operands))
            and all(map(self._is_number, operands))
            and not answer_matters(step.instruction, step.listing, step.slots, self._is_number)
        ):
            step.replace(1, 0)
            step.replace(2, 0)
        else:
            self._objects.compare_pair(*operands)

    def _is_number(self, item: Any) -> bool:
        return (self._objects.rules.stands_for(item) or type(item)) in (int, float)

    def _contains(self, step: Step) -> None:
        self._items.read_membership(step.operand(1), step.operand(2))

    def _is(self, step: Step) -> None:
        objects, operands = self._objects, step.operands(2)
        if all((objects.rules.stands_for(item) or type(item)) in (bool, int) for item in operands):
            for depth, operand in zip((2, 1), operands, strict=True):
                step.replace(depth, objects.rules.settle(operand))
            return
        left, right = map(objects.layout_of, operands)
        if left is right is Layout.FOLLOWED and not objects.rules.knows_stand_ins(step.module()):
            objects.rules.check_identity(*operands)
        if left is right and left is not Layout.VALUE:
            for operand in operands:
                objects.identify(operand)

    def _measure(self, step: Step) -> None:
        if type(operand := step.operand()) is not bool:
            self._objects.measure(operand)

    def _use(self, step: Step) -> None:
        self._objects.use(step.operand())

    def _format(self, step: Step) -> None:
        has_specification = step.instruction.name == "FORMAT_WITH_SPEC" or step.instruction.arg & 4
        self._objects.use(step.operand(2 if has_specification else 1))

    def _iterate(self, step: Step) -> None:
        self._objects.use(step.operand(), deeply=False)

    def _advance(self, step: Step) -> None:
        if type(step.operand()) is types.GeneratorType:
            step.callee = Callee.PYTHON

    def _merge(self, step: Step) -> None:
        step.callee = Callee.PYTHON
        self._iterate(step)
        if self._objects.layout_of(step.operand()) is Layout.PLAIN:
            self._attributes.read(step.operand(), "keys")

    def _match_class(self, step: Step) -> None:
        subject, cls, names = step.operands(3)
        self.calls.check_class(
            subject, cls, Site(step.frame, _cannot_replace, knows_stand_ins=False)
        )
        by_position = self._objects.member(cls, "__match_args__")
        for name in (
            *names,
            *(() if by_position is ABSENT else by_position[: step.instruction.arg]),
        ):
            if self._attributes.read(subject, name) is not ABSENT:
                _cannot_replace(None)

    def _build_hashed(self, step: Step) -> None:
        width = 2 if step.instruction.name == "BUILD_MAP" else 1
        for key in step.operands(width * step.instruction.arg)[::width]:
            self._objects.use(key)

    def _enter(self, step: Step) -> None:
        step.callee = Callee.PYTHON
        self._objects.touch(step.operand())

    def _intrinsic(self, step: Step) -> None:
        if step.instruction.text.endswith("UNARY_POSITIVE"):
            self._use(step)
        elif not step.instruction.text.endswith(_HARMLESS_INTRINSICS):
            raise UnwatchableError(f"runs {step.instruction.text}")

    def _import(self, step: Step) -> None:
        """The module is loaded for real first, so that it is left with no stand-ins."""
        step.callee = Callee.OPAQUE
        level, names = step.operands(2)
        name, namespace = step.instruction.value, step.frame.f_globals

        def load() -> None:
            # The instruction raises the same, where the code can handle it.
            with contextlib.suppress(ImportError):
                builtins.__import__(name, namespace, None, names, level)

        self._objects.rules.outside(load)
        if level == 0:
            self._reads.entry(sys.modules, name)

    def _call(self, step: Step) -> None:
        instruction = step.instruction
        has_names = instruction.name.endswith("_KW")
        has_self = not instruction.name.startswith("CALL_FUNCTION")
        count = 1 + has_self + instruction.arg + has_names
        operands = step.operands(count)
        names = operands.pop() if has_names else instruction.keywords
        depth = count - (operands[0] is NULL)
        function, *args = (operand for operand in operands if operand is not NULL)
        split = len(args) - len(names)
        kwargs = dict(zip(names, args[split:], strict=True))
        self._make_call(step, depth, function, args[:split], kwargs)

    def _call_unpacked(self, step: Step) -> None:
        has_keywords = sys.version_info >= (3, 14) or step.instruction.arg & 1
        count = 2 + (sys.version_info >= (3, 13)) + has_keywords
        function, given, *rest = (item for item in step.operands(count) if item is not NULL)
        kwargs = rest[0] if rest else {}
        self._objects.use(given, deeply=False)
        if getattr(type(given), "__iter__", None) in (tuple.__iter__, list.__iter__):
            self._make_call(step, count, function, list(given), kwargs)
            return
        # Taking its items now could run Python unwatched, so C code is taken to read them all.
        step.site = Site(step.frame, _cannot_replace, knows_stand_ins=True)
        target = function.__func__ if type(function) is types.MethodType else function
        if self._objects.layout_of(target) is Layout.PLAIN:
            target = self._objects.member(self._objects.read_class(target), "__call__")
        if type(target) is not types.FunctionType:
            self._objects.use((function, given, kwargs))
            step.site.constructs = function if isinstance(function, type) else None

    def _make_call(
        self, step: Step, depth: int, function: Any, args: list[Any], kwargs: dict[str, Any]
    ) -> None:
        knows_stand_ins = self._objects.rules.knows_stand_ins(step.module())
        step.site = Site(step.frame, lambda other: step.replace(depth, other), knows_stand_ins)
        step.callee = self.calls.call(function, args, kwargs, step.site)


def _cannot_replace(other: Any) -> None:
    raise UnwatchableError("matches a pattern against a value that only the trace has")
