"""The instruction that a frame is about to run, and its operands.

A trace function is told where a frame is, but not what is on its value stack. CPython keeps that
stack right after the frame's variables, and its depth at each instruction follows from the code.
`is_readable` tests both facts on this interpreter before any address is followed.
"""

import _ctypes
import ctypes
import dis
import functools
import inspect
import sys
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import Any

NULL: Any = object()
"""Stands for an empty slot, such as the missing `self` of a plain call."""

_VERSION = sys.version_info[:2]
_NEWEST_KNOWN = (3, 14)
_WORD = ctypes.sizeof(ctypes.c_size_t)
_DATA_IN_FRAME = 3  # From Python 3.11, this word of a frame object points to its variables' block.
_MAX_HEADER_WORDS = 64
_BORROWED = 1  # From Python 3.14, this bit marks a slot that holds no reference of its own.
_SMALL_INTEGER = 3  # And these mark a slot that holds a number and no address.

_JUMPS = frozenset(dis.hasjrel + dis.hasjabs)
_NEVER_FALL_THROUGH = frozenset(
    "RETURN_VALUE RETURN_CONST RAISE_VARARGS RERAISE JUMP_FORWARD JUMP_ABSOLUTE JUMP_BACKWARD"
    " JUMP_BACKWARD_NO_INTERRUPT".split()
)
# `dis.stack_effect` leaves out the value that starts a generator.
_TRUE_EFFECTS = {"GEN_START": 0, "RETURN_GENERATOR": 1}


@dataclass(frozen=True, slots=True)
class Instruction:
    name: str
    arg: int
    value: Any  # What the argument means, such as a name.
    text: str  # How `dis` shows it, such as an operator's sign.
    top: int  # The number of slots in use before it runs, variables included.
    keywords: tuple[str, ...]  # Of a call, where an earlier instruction gives them.
    next: int  # The offset of the one after it.


@dataclass(frozen=True, slots=True)
class Listing:
    instructions: dict[int, Instruction]  # By offset.
    slot_count: int
    first_cell: int  # What to add to the argument of an instruction on a cell, to get its slot.
    own_cells: tuple[int, ...]  # The slots of the cells that each call makes.
    first_slot: int | None  # That of the first parameter, which may be `*args`.
    keyword_slot: int | None  # That of `**kwargs`.


@functools.lru_cache(maxsize=4096)
def listing_of(code: CodeType) -> Listing:
    names = list(code.co_varnames)
    names += [name for name in code.co_cellvars if _VERSION < (3, 11) or name not in names]
    last_slots = {name: slot for slot, name in enumerate(names)}
    base = len(names) + len(code.co_freevars)
    parsed = list(dis.get_instructions(code))
    depths = _depths(code, parsed)
    instructions: dict[int, Instruction] = {}
    keywords: tuple[str, ...] = ()
    offsets: list[int] = []
    ends = [step.offset for step in parsed[1:]] + [len(code.co_code)]
    for step, end in zip(parsed, ends, strict=True):
        # Some versions announce an instruction with a long argument only at its first prefix.
        offsets.append(step.offset)
        if step.opname == "EXTENDED_ARG":
            continue
        arg = step.arg or 0
        if step.offset in depths:
            top = base + depths[step.offset]
            made = Instruction(step.opname, arg, step.argval, step.argrepr, top, keywords, end)
            instructions.update(dict.fromkeys(offsets, made))
        keywords = code.co_consts[arg] if step.opname == "KW_NAMES" else ()
        offsets = []
    named = code.co_argcount + code.co_kwonlyargcount
    has_rest = bool(code.co_flags & inspect.CO_VARARGS)
    has_keywords = code.co_flags & inspect.CO_VARKEYWORDS
    first = 0 if code.co_argcount else named if has_rest else None
    return Listing(
        instructions,
        slot_count=base + code.co_stacksize,
        first_cell=code.co_nlocals if _VERSION < (3, 11) else 0,
        own_cells=tuple(last_slots[name] for name in code.co_cellvars),
        first_slot=None if first is None else last_slots[names[first]],
        keyword_slot=last_slots[names[named + has_rest]] if has_keywords else None,
    )


def _depths(code: CodeType, parsed: list[dis.Instruction]) -> dict[int, int]:
    """The depth of the stack before each instruction that can be reached, by offset."""
    positions = {step.offset: position for position, step in enumerate(parsed)}
    handlers = getattr(dis.Bytecode(code), "exception_entries", ())
    waiting = [(0, 0), *((entry.target, entry.depth + 1 + entry.lasti) for entry in handlers)]
    depths: dict[int, int] = {}
    while waiting:
        offset, depth = waiting.pop()
        for position in range(positions[offset], len(parsed)):
            step = parsed[position]
            if step.offset in depths:
                break
            depths[step.offset] = depth
            if step.opcode in _JUMPS:
                effect = dis.stack_effect(step.opcode, step.arg, jump=True)
                waiting.append((step.argval, depth + effect))
            if step.opname in _NEVER_FALL_THROUGH:
                break
            effect = dis.stack_effect(step.opcode, step.arg, jump=False)
            depth += _TRUE_EFFECTS.get(step.opname, effect)
    return depths


class Slots:
    """A running frame's variables, then its stack. They are valid until it returns or yields."""

    __slots__ = ("_words",)

    def __init__(self, frame: FrameType, count: int) -> None:
        start = _block_of(frame) + _header_words() * _WORD
        self._words = (ctypes.c_size_t * count).from_address(start)

    def __getitem__(self, slot: int) -> Any:
        word = self._words[slot]
        if word <= _BORROWED or word & _SMALL_INTEGER == _SMALL_INTEGER:
            return NULL
        return _ctypes.PyObj_FromPtr(word & ~_BORROWED)

    def __setitem__(self, slot: int, value: Any) -> None:
        """Have the next instruction take another operand."""
        word, replaced = self._words[slot], self[slot]
        _ctypes.Py_INCREF(value)
        self._words[slot] = id(value)
        if not word & _BORROWED:
            _ctypes.Py_DECREF(replaced)

    def is_only_holder(self, slot: int) -> bool:
        """Whether nothing else refers to the object there."""
        word = self._words[slot]
        is_owned = word != 0 and not word & _BORROWED
        return is_owned and ctypes.c_uint32.from_address(word).value == 1


def _block_of(frame: FrameType) -> int:
    if _VERSION < (3, 11):
        return id(frame)
    return ctypes.c_size_t.from_address(id(frame) + _DATA_IN_FRAME * _WORD).value


@functools.cache
def _header_words() -> int:
    """The words before a frame's first variable, or 0 if frames are not as we expect."""
    if sys.implementation.name != "cpython" or _VERSION > _NEWEST_KNOWN:
        return 0

    def find(first: object, second: object) -> int:
        words = (ctypes.c_size_t * _MAX_HEADER_WORDS).from_address(_block_of(sys._getframe(1)))
        # Its two variables, the cell of this function, and then the tuple's first two items.
        wanted = {0: id(first), 1: id(second), 3: id(second), 4: id(first)}
        for start in range(_MAX_HEADER_WORDS - max(wanted)):
            if all(words[start + i] & ~_BORROWED == address for i, address in wanted.items()):
                return start
        return 0

    def sample(first: object, second: object) -> tuple[object, object, int]:
        return second, first, find(first, second)

    return sample(object(), object())[2]


def is_readable() -> bool:
    return _header_words() != 0
