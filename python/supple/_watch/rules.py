"""What a framework tells the watcher about its own objects and functions."""

import enum
from collections.abc import Callable, Sequence
from typing import Any


class UnwatchableError(Exception):
    """The next instruction would have an effect, or read what nothing can check later.

    The message continues a sentence whose subject is the line of code, such as "calls print".
    """


class UnsafeError(UnwatchableError):
    """The same, where even a run that needs no checks later must not go on."""


class ChangeError(UnwatchableError):
    """The same, for a change that could not be undone."""


class Treatment(enum.Enum):
    """Of a function that is not written in Python."""

    PURE = enum.auto()  # It reads its arguments and nothing else, and changes nothing.
    OPERATION = enum.auto()  # The framework follows it, and the Python that it runs is its own.
    SHARING = enum.auto()  # An operation whose result shares its argument's memory.
    QUESTION = enum.auto()  # It changes nothing, so it can be asked again before each use.


class Rules:
    """These defaults describe no framework. A method may raise `UnwatchableError`."""

    unnamed_keys: frozenset[str] = frozenset()  # Left out of the paths that messages show.
    stand_in_texts: tuple[str, ...] = ()  # Any text that has one of these shows a stand-in.

    def is_opaque(self, module: str) -> bool:
        """Whether the module's code and objects are the framework's, and need no watching."""
        return False

    def is_value(self, cls: type) -> bool:
        """Whether its instances never change."""
        return False

    def follows(self, cls: type) -> bool:
        """Whether the framework follows what its instances hold, as it does for tensors."""
        return False

    def stands_for(self, item: Any) -> type | None:
        """The class of the real thing, if the item only stands in for one during this run."""
        return None

    def settle(self, item: Any) -> Any:
        """The real number for a stand-in, which the framework then checks in each use."""
        return item

    def may_overlap(self, first: Any, second: Any) -> bool:
        """Whether two objects of one class, of which one is shared, may have the same memory."""
        return True

    def knows_stand_ins(self, module: str) -> bool:
        """Whether the module's code is written to be given stand-ins."""
        return False

    def is_opaque_method(self, module: str, first: Any) -> bool:
        """Whether a function of that module, with that first argument, is as if opaque."""
        return False

    def is_made_for_call(self, first: Any) -> bool:
        """Whether a function's first argument is one that the framework has just made for it."""
        return False

    def read_attribute(self, item: Any, name: str, is_in_class: bool) -> None:
        """Called for an item that the framework follows."""

    def write_attribute(self, item: Any, name: str) -> None:
        """The same."""

    def check_identity(self, first: Any, second: Any) -> None:
        """Code asks whether two items that the framework follows are one."""

    def substitute_for(self, function: Any) -> Callable[..., Any] | None:
        """An opaque function to call in the place of this one."""
        return None

    def treatment_of(self, function: Any, args: Sequence[Any]) -> Treatment | None:
        """None leaves it to the watcher."""
        return None

    def is_unchanging(self, function: Any, argument: Any) -> bool:
        """Whether all that this operation takes from the argument follows from its identity."""
        return False

    def outside(self, work: Callable[[], Any]) -> Any:
        """Do the work as if there were no run: whatever it makes is real."""
        return work()
