"""Telling, before two numbers are compared, whether the answer can matter.

    is_causal = length > 1 and mask is None

If there is a mask, this gives False for any length. So a stand-in for the length need not be asked,
and the run depends on nothing about it.
"""

from collections.abc import Callable
from typing import Any

from supple._watch.bytecode import NULL, Instruction, Listing, Slots

Stack = tuple[Any, ...]  # What has been pushed since the comparison.
State = tuple[int, Stack]  # With the offset of the next instruction.


def answer_matters(
    comparison: Instruction, listing: Listing, slots: Slots, is_number: Callable[[Any], bool]
) -> bool:
    """False only if both answers bring the frame to one state, by instructions that read nothing
    but its variables and change nothing."""
    waiting: list[State] = [(comparison.next, (answer,)) for answer in (True, False)]
    seen: set[tuple[int, tuple[int, ...]]] = set()
    ends: set[tuple[int | None, tuple[int, ...]]] = set()
    while waiting and len(ends) < 2:
        offset, stack = waiting.pop()
        identities = tuple(map(id, stack))
        if (offset, identities) in seen:
            continue
        seen.add((offset, identities))
        instruction = listing.instructions[offset]
        if following := _states_after(instruction, stack, slots, is_number):
            waiting += following
        else:
            # Some versions of Python give each way out a copy of the return.
            ends.add((None if instruction.name == "RETURN_VALUE" and stack else offset, identities))
    return len(ends) != 1


def _states_after(
    instruction: Instruction, stack: Stack, slots: Slots, is_number: Callable[[Any], bool]
) -> list[State]:
    """Empty if the instruction might do anything else."""
    name, arg, after = instruction.name, instruction.arg, instruction.next
    match name, stack:
        case "NOP" | "NOT_TAKEN", _:
            return [(after, stack)]
        case "JUMP_FORWARD", _:
            return [(instruction.value, stack)]
        case "LOAD_CONST" | "LOAD_SMALL_INT", _:
            return [(after, (*stack, instruction.value))]
        case "LOAD_FAST" | "LOAD_FAST_BORROW" | "LOAD_FAST_CHECK", _ if slots[arg] is not NULL:
            return [(after, (*stack, slots[arg]))]
        case "LOAD_FAST_LOAD_FAST" | "LOAD_FAST_BORROW_LOAD_FAST_BORROW", _:
            return [(after, (*stack, slots[arg >> 4], slots[arg & 15]))]
        case "COPY", _ if arg <= len(stack):
            return [(after, (*stack, stack[-arg]))]
        case "POP_TOP", (*rest, _):
            return [(after, tuple(rest))]
        case "IS_OP", (*rest, left, right) if left is None or right is None:
            return [(after, (*rest, (left is right) != bool(arg)))]
        case "COMPARE_OP", (*rest, left, right) if is_number(left) and is_number(right):
            return [(after, (*rest, answer)) for answer in (True, False)]
        case "TO_BOOL" | "UNARY_NOT", (*rest, top) if _is_flag(top):
            return [(after, (*rest, bool(top) == (name == "TO_BOOL")))]
        case _, (*rest, top) if "JUMP" in name and "_IF_" in name:
            is_taken = _is_taken(name, top)
            if is_taken is None or instruction.value < after:
                return []
            keeps_operand = is_taken and name.endswith("_OR_POP")
            offset = instruction.value if is_taken else after
            return [(offset, stack if keeps_operand else tuple(rest))]
    return []


def _is_taken(jump: str, operand: Any) -> bool | None:
    """None if only running the jump would tell."""
    match jump.partition("_IF_")[2].removesuffix("_OR_POP"):
        case "NONE":
            return operand is None
        case "NOT_NONE":
            return operand is not None
        case "TRUE" if _is_flag(operand):
            return bool(operand)
        case "FALSE" if _is_flag(operand):
            return not operand
    return None


def _is_flag(item: Any) -> bool:
    return item is None or type(item) is bool
