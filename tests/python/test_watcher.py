"""The watcher alone, on plain Python. The oracle is the same code, run again unwatched.

Each program reads from a `World`. After each change to that world, either the watcher's record no
longer holds, or the program still gives what it gave.
"""

import collections
import contextlib
import contextvars
import copy
import dataclasses
import enum
import functools
import itertools
import math
import operator
import os
import random
import sys
import threading
import time
import types
import weakref

import pytest

from supple._watch.rules import Rules
from supple._watch.watcher import Stopped, Watcher

VARIABLE = contextvars.ContextVar("VARIABLE", default=1)
LEVEL = 1


class Colour(enum.Enum):
    RED = 1
    BLUE = 2


@dataclasses.dataclass(slots=True)
class Slotted:
    value: int = 1


def make_world():
    class Base:
        shared = 1

        def method(self, by=1, *, named=1):
            return by + named

        def __mul__(self, other):
            return other

    class World(Base):
        def __init__(self):
            self.number, self.text, self.colour = 1, "a", Colour.RED
            self.items, self.table, self.keys = [1, 2], {"k": 1, None: [1]}, {1}
            self.ordered = collections.OrderedDict(a=1, b=2)
            self.nested, self.slotted = ([1], {"k": [1]}), Slotted()
            self.space, self.chain = types.SimpleNamespace(value=1), collections.ChainMap({"k": 1})
            self.proxy = types.MappingProxyType(self.table)
            self.reference = weakref.ref(self.space_owner)
            self.cached = functools.lru_cache(lambda: self.number)

        @property
        def twice(self):
            return 2 * self.number

        def method(self):
            return super().method()

        def numbers(self):
            yield from self.items

    hidden = 1

    def set_hidden():
        nonlocal hidden
        hidden = 5

    World.space_owner = Base()
    world = World()
    world.closure, world.set_hidden, world.base = (lambda: hidden), set_hidden, Base
    return world


def _matches(world):
    match world.slotted, world.table, world.items:
        case Slotted(1), {"k": 1}, [1, *_]:
            return "as made"
    return "changed"


def _handles(world):
    try:
        return world.table["new"]
    except KeyError:
        return 0
    finally:
        with contextlib.suppress(AttributeError):
            world.extra  # noqa: B018


def _sets_and_restores(world):
    before, world.text = world.text, "for a while"
    world.items.append(7)
    token = VARIABLE.set(9)
    try:
        return world.text, list(world.items), before, VARIABLE.get()
    finally:
        VARIABLE.reset(token)
        world.items.pop()
        world.text = before


def _builds_its_own(world):
    made = Slotted(), collections.deque(), collections.defaultdict(list), copy.copy(world.space)
    made[0].value = world.number
    made[1].append(world.text)
    made[2]["k"].append(len(world.items))
    made[3].value += 1
    return made[0].value, list(made[1]), dict(made[2]), made[3].value


READS = {
    "attribute": lambda w: (w.number, w.twice, w.shared, w.colour.value, w.slotted.value),
    "absent": lambda w: (hasattr(w, "extra"), getattr(w.space, "extra", 0), "new" in w.table),
    "vars": lambda w: (sorted(vars(w.space).items()), w.__dict__["number"]),
    "methods": lambda w: (w.method(), w * 3, w.closure()),
    "globals": lambda w: (LEVEL, os.environ.get("WATCHED"), VARIABLE.get(), math.tau),
    "items": lambda w: (w.items[0], w.items[-1], w.table.get("k"), w.chain["k"], w.proxy["k"]),
    "sizes": lambda w: (len(w.items), bool(w.table), len(w.keys), 2 in w.keys),
    "slices": lambda w: (w.items[1:], [*w.items, 0], w.items + w.items),
    "loops": lambda w: [(k, copy.copy(v)) for k, v in w.table.items()] + list(w.ordered),
    "generators": lambda w: (sum(w.numbers()), max(len(part) for part in w.nested)),
    "deep": lambda w: (repr(w.nested), w.nested == ([1], {"k": [1]}), f"{w.table} {w.space}"),
    "through_c": lambda w: (
        list(map(len, w.nested)),
        list(itertools.chain.from_iterable(part for part in w.nested)),
        functools.reduce(operator.add, w.items),
        sorted(w.keys),
    ),
    "unpacking": lambda w: (max(*w.items), dict(**w.ordered), functools.partial(min, 9)(*w.items)),
    "classes": lambda w: (isinstance(w, w.base), type(w.colour).__name__, w.reference().shared),
    "cache": lambda w: w.cached(),
    "patterns": _matches,
    "handlers": _handles,
    "for_a_while": _sets_and_restores,
    "own_objects": _builds_its_own,
}

CHANGES = [
    "w.number = 5",
    "w.number = 1.0",
    "w.text = 'b'",
    "w.colour = Colour.BLUE",
    "w.slotted.value = 5",
    "w.extra = 1",
    "w.space.extra = 1",
    "w.space.value = 5",
    "w.shared = 5",
    "w.base.shared = 5",
    "type(w).twice = 0",
    "w.method = lambda: 0",
    "w.base.method = lambda self: 0",
    "w.base.method.__defaults__ = (5,)",
    "w.base.method.__kwdefaults__['named'] = 5",
    "w.base.method.__code__ = (lambda self, by=1, *, named=1: 0).__code__",
    "type(w).__mul__ = lambda self, other: 0",
    "w.set_hidden()",
    "w.items[0] = 5",
    "w.items.append(5)",
    "w.items.reverse()",
    "w.table['k'] = 5",
    "w.table['new'] = 5",
    "w.table[None].append(5)",
    "w.table['k'] = w.table.pop('k')",
    "w.keys.add(2)",
    "w.ordered.move_to_end('a')",
    "w.chain.maps.insert(0, {'k': 5})",
    "w.nested[0].append(5)",
    "w.nested[1]['k'][0] = 5",
    "w.number = 5; w.cached.cache_clear()",
    "patch.setitem(globals(), 'LEVEL', 5)",
    "patch.setenv('WATCHED', 'yes')",
    "patch.setattr(math, 'tau', 6)",
    "VARIABLE.set(5)",
]


def watch(function, *args):
    watcher = Watcher(Rules())
    try:
        return watcher, watcher.run(function, args, {})
    except Stopped:
        return watcher, None


@pytest.mark.parametrize("name", READS)
def test_a_record_that_holds_means_the_same_result(name):
    program, telling = READS[name], []

    def try_change(change):
        world = make_world()
        watcher, result = watch(program, world)
        assert watcher.reason is None
        assert repr(result) == repr(program(world))
        assert not list(watcher.reads.changes())
        with pytest.MonkeyPatch.context() as patch:
            exec(change, globals(), {"w": world, "patch": patch})
            if repr(program(world)) != repr(result):
                telling.append(change)
                assert list(watcher.reads.changes()), change

    for change in CHANGES:
        contextvars.copy_context().run(try_change, change)
    assert telling


def test_a_record_holds_through_changes_to_what_was_not_read():
    world = make_world()
    watcher, _ = watch(lambda w: (w.number, w.table["k"], len(w.items)), world)
    world.text, world.table["other"], world.items[0], world.number = "b", 2, 5, int("1")
    assert not list(watcher.reads.changes())


def _swallows_everything(log):
    try:
        log.append("first")
    except BaseException:
        log.append("handler")
    finally:
        log.append("finally")


def test_a_run_is_stopped_before_each_effect(capsys, tmp_path):
    log, counter, numbers = collections.deque(), itertools.count(), (n for n in range(9))
    slotted, keys, generator, lock = Slotted(), {1}, random.Random(0), threading.Lock()
    for program, reason in [
        (lambda: print("seen"), "calls print"),
        (lambda: list(map(print, ["seen"])), "calls print"),
        (lambda: (tmp_path / "made").write_text("x"), "calls"),
        (lambda: time.time(), "calls time.time"),
        (lambda: log.append(1), "changes the deque log"),
        (lambda: log[0], "uses the deque log"),
        (lambda: list(map(log.append, [1])), "calls collections.append"),
        (lambda: _swallows_everything(log), "changes the deque log"),
        (lambda: next(counter), "advances the count counter"),
        (lambda: list(itertools.islice(numbers, 2)), "advances the generator numbers"),
        (lambda: setattr(slotted, "value", 2), "changes slotted.value"),
        (lambda: setattr(Slotted, "extra", 2), "changes Slotted.extra"),
        (lambda: keys.add(2), "changes the set keys"),
        (lambda: generator.choice([1, 2]), "draws random numbers"),
        (lambda: lock.acquire(), "calls _thread.lock.acquire"),
        (lambda: VARIABLE.set(2), "leaves VARIABLE set"),
    ]:
        found = watch(program)[0].reason
        assert reason in found
        assert found.startswith("test_watcher.py:") or "leaves" in reason
    assert (capsys.readouterr().out, list(tmp_path.iterdir())) == ("", [])
    assert (list(log), next(counter), next(numbers), slotted.value, keys) == ([], 0, 0, 1, {1})
    assert not hasattr(Slotted, "extra")
    assert not lock.locked()
    assert (generator.random(), VARIABLE.get()) == (random.Random(0).random(), 1)


def test_changes_are_found_and_undone():
    def program(w):
        w.number += 1
        w.items += [3]
        w.table.update(new=1)
        del w.ordered["a"]

    world = make_world()
    watcher, _ = watch(program, world)
    assert len({change.split()[0] for change in watcher.reads.changes()} - {"something"}) == 4
    watcher.reads.undo()
    assert (world.number, world.items, list(world.table)) == (1, [1, 2], ["k", None])
    assert list(world.ordered.items()) == [("a", 1), ("b", 2)]


def test_long_code_and_the_callers_own_trace_function():
    namespace = {f"name{i}": i for i in range(300)}
    program = eval(f"lambda: [{', '.join(namespace)}]", namespace)
    before = sys.gettrace()
    watcher, result = watch(program)
    assert (result, sys.gettrace()) == (list(range(300)), before)
    namespace["name299"] = 0
    assert list(watcher.reads.changes()) == ["something changes name299"]


class Size:
    """Stands in for an integer, and notes whether it was asked."""

    def __init__(self, value):
        self.value, self.is_asked = value, False

    def __gt__(self, other):
        self.is_asked = True
        return self.value > other


class SizeRules(Rules):
    def follows(self, cls):
        return cls is Size

    def stands_for(self, item):
        return int if type(item) is Size else None

    def is_opaque_method(self, module, first):
        return module == __name__


@pytest.mark.parametrize("statement", ["return {}", "r = {}; return [r]", "if {}: return [a]"])
@pytest.mark.parametrize(
    ("condition", "needless_for"),
    [
        ("n > 1 and a is None", [0, True, False]),
        ("n > 1 and a is None and a", [0, True, False]),
        ("n > 1 or a is not None", [0, True, False]),
        ("n > 1 and not a", [True]),
        ("n > 1 and a", [False]),
        ("n > 1 and n > 2 and a is None", [0, True, False]),
        ("n > 1 and a == 0", []),
        ("n > 1 and (a := None)", []),
        ("n > 1 and [a].clear()", []),
    ],
)
def test_a_size_is_compared_unless_the_answer_cannot_matter(statement, condition, needless_for):
    namespace = {}
    exec(f"def program(n, a):\n  {statement.format(condition)}\n  a = 5\n  return a", namespace)
    program = namespace["program"]
    for a, n in itertools.product([None, 0, True, False], range(4)):
        size = Size(n)
        result = repr(Watcher(SizeRules()).run(program, (size, a), {}))
        assert result == repr(program(n, a))
        assert size.is_asked or {repr(program(other, a)) for other in range(4)} == {result}
        assert not (size.is_asked and any(a is each for each in needless_for))
