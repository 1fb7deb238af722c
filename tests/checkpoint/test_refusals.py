"""Whatever can change a result refuses a resume, with a message that says what it is."""

import collections
import dataclasses
import enum
import functools
import math
import os
import sys
import types
import unittest.mock

import msgspec
import numpy as np
import pytest
from numpy.random import default_rng

import blockalloc as ba

from support import numbered, run_python


def scale(factor):
    return lambda n: n * factor


def stop_half_way(source, folder):
    with pytest.raises(ValueError, match="invalid literal"):
        count(source, folder, "raise")


def count(source, folder, on_error=lambda bad: None):
    return source.count(checkpoint=folder / "job", workers=0, batch_bytes=80, on_error=on_error)


@pytest.fixture
def numbers(make):
    return ba.lines(make(numbered(50) + b"x\n" + numbered(50))).each(int)


def using(value):
    def weigh(n):
        return value, n

    return weigh


def call_chain(last, length):
    for _ in range(length):
        last = using(last)
    return last


def nested(last, depth):
    for _ in range(depth):
        last = [last]
    return last


def table_with_default(default):
    class Table(dict):
        def __missing__(self, key):
            return default

    return Table()


def counter_class(overrides):
    class Tally(collections.Counter):
        if overrides:

            def total(self):
                return 0

    return Tally


def module_with(limit):
    module = types.ModuleType("settings")
    module.LIMIT = limit
    return module


def struct_with(**field):
    class Row(msgspec.Struct):
        x: int = msgspec.field(**field)

    return Row


def dataclass_of(kind):
    @dataclasses.dataclass
    class Base:
        x: kind

    class Row(Base):
        pass

    return Row


def third_is(index):
    pair = scale(2), scale(3)
    return [*pair, pair[index]]


CHANGES = {
    "closures in a table": lambda new: {1: scale(5 if new else 2), 2: scale(3)},
    "closures swapped": lambda new: {1: scale(2 + new), 2: scale(3 - new)},
    "closures in a long table": lambda new: {str(n): scale(n + new * (n == 7)) for n in range(100)},
    "closures in a set": lambda new: {scale(n + new * (n == 7) * 100) for n in range(30)},
    "a closure used twice": third_is,
    "order": lambda new: dict.fromkeys("ba" if new else "ab"),
    "order of other keys": lambda new: collections.OrderedDict.fromkeys([2, 1] if new else [1, 2]),
    "order of a view": lambda new: dict.fromkeys("ba" if new else "ab").keys(),
    "a long chain of calls": lambda new: call_chain(new, 200),
    "deep data": lambda new: nested(new, 200),
    "a dict's own methods": table_with_default,
    "a new method": counter_class,
    "a struct's default": lambda new: struct_with(default=new),
    "a struct's factory": lambda new: struct_with(default_factory=lambda: new),
    "a struct's name for a field": lambda new: struct_with(name="ab"[new]),
    "an annotation": lambda new: dataclass_of(str if new else int),
    "part of an annotation": lambda new: dataclass_of(list[str if new else int] | None),
    "a module as a value": module_with,
    "one name in two libraries": lambda new: __import__("cmath").sqrt if new else math.sqrt,
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_changed_value_is_refused_and_an_equal_one_is_not(numbers, tmp_path, name):
    stop_half_way(numbers.each(using(CHANGES[name](0))), tmp_path)
    with pytest.raises(ba.BlockallocError, match="functions have changed"):
        count(numbers.each(using(CHANGES[name](1))), tmp_path)
    assert count(numbers.each(using(CHANGES[name](0))), tmp_path) == 100


def test_an_overload_that_the_scan_has_called_counts(numbers, tmp_path):
    def overloaded(factor):
        fn = functools.singledispatch(lambda n: n)
        fn.register(int, scale(factor))
        return numbers.each(lambda n: fn(n))

    stop_half_way(overloaded(2), tmp_path)
    with pytest.raises(ba.CheckpointRefusedError, match="was 2 and is now 3"):
        count(overloaded(3), tmp_path)
    assert count(overloaded(2), tmp_path) == 100


@pytest.mark.parametrize(
    ("use", "whole"),
    [
        ("getattr(n, 'real')", False),
        ("[settings.LIMIT for _ in 'a']", False),
        ("getattr(settings, 'START')", True),
        ("[id(settings) for _ in 'a']", True),
        ("settings.__dict__", True),
    ],
)
@pytest.mark.parametrize("form", ["lambda n: {}", "(lambda settings: lambda n: {})(settings)"])
def test_all_of_a_module_counts_only_if_it_is_passed_on(numbers, tmp_path, form, use, whole):
    settings = module_with(1)
    source = numbers.each(eval(form.format(f"(settings.LIMIT, {use})"), {"settings": settings}))
    settings.START = 1
    stop_half_way(source, tmp_path)
    settings.START = 2
    if whole:
        with pytest.raises(ba.CheckpointRefusedError, match=r"settings\.START"):
            count(source, tmp_path)
    else:
        assert count(source, tmp_path) == 100


@pytest.mark.parametrize("build", [dict.fromkeys, collections.Counter, list, lambda words: dict.fromkeys(words[:9])])
def test_the_message_tells_a_new_order_from_new_items(numbers, tmp_path, build):
    words = list(map(str, range(100)))
    stop_half_way(numbers.each(using(build(words))), tmp_path)
    with pytest.raises(ba.CheckpointRefusedError, match=r"another order.* a set.*PYTHONHASHSEED.*checkpoint_key"):
        count(numbers.each(using(build(["1", "0", *words[2:]]))), tmp_path)
    with pytest.raises(ba.CheckpointRefusedError, match="is not the same"):
        count(numbers.each(using(build(["x", *words[1:]]))), tmp_path)


@pytest.mark.parametrize("build", [lambda n: type("Kind", (), {"A": n}), lambda n: enum.Enum("Kind", {"A": n})])
def test_the_message_names_a_member_of_a_class_as_the_code_does(numbers, tmp_path, build):
    stop_half_way(numbers.each(using(build(1))), tmp_path)
    with pytest.raises(ba.CheckpointRefusedError, match=r"`weigh\.value\.A`"):
        count(numbers.each(using(build(2))), tmp_path)


def test_a_module_that_only_the_workers_import_counts_with_its_own_imports(numbers, make, tmp_path, monkeypatch):
    def fn(n):
        if n < 0:
            import outer_helper  # noqa: F401

    monkeypatch.syspath_prepend(tmp_path)
    make(b"import inner_helper", "outer_helper.py"), make(b"K = 1", "inner_helper.py")
    stop_half_way(numbers.each(fn), tmp_path)
    make(b"K = 2", "inner_helper.py")
    with pytest.raises(ba.BlockallocError, match="inner_helper"):
        count(numbers.each(fn), tmp_path)


class Touchy:
    def __getattribute__(self, name):
        raise RuntimeError(name)


@pytest.mark.parametrize(
    "value",
    [
        lambda: default_rng,
        lambda: default_rng(0).random,
        lambda: (np.random.Generator, np.random.rand, np.add.reduce, type(default_rng), str.upper, sys._getframe()),
        lambda: [Touchy(), unittest.mock.sentinel.x, (n for n in "ab"), memoryview(b"a"), 10**5000],
    ],
    ids=range(4),
)
def test_any_callable_or_value_can_be_used(numbers, tmp_path, value):
    stop_half_way(numbers.each(using(value())), tmp_path)
    assert count(numbers.each(using(value())), tmp_path) == 100


def test_the_message_names_the_value_or_function(numbers, tmp_path):
    stop_half_way(numbers.each(using({1: scale(2), "b": "x"})), tmp_path)
    for words, source in {
        r"`weigh.value\[1\].factor`, which the `each` function of step 2 uses, was 2 and is now 5": numbers.each(
            using({1: scale(5), "b": "x"})
        ),
        "`weigh.value`, .* is not the same": numbers.each(using({1: scale(2), "b": "y"})),
        "`each` function of step 2, abs, has other code": numbers.each(abs),
        "other `each` and `filter` steps": numbers,
        r"lines\(\) with skip=0, but this call has skip=1": ba.lines(tmp_path / "input", skip=1),
        "is for the whole source": numbers.shard(0, 2),
    }.items():
        with pytest.raises(ba.CheckpointRefusedError, match=words):
            count(source, tmp_path)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda folder: (folder / "b").write_bytes(b"1\n2\n"), "b had 2 bytes, and now has 4"),
        (lambda folder: (folder / "b").write_bytes(b"2\n"), "b has other content"),
        (lambda folder: os.utime(folder / "b", (1e9, 1e9)), "modification time of b was .*, and is now 2001"),
        (lambda folder: (folder / "b").unlink(), "b is no longer among the files"),
        (lambda folder: (folder / "ab").touch(), "ab is new"),
    ],
)
def test_the_message_names_the_input(make, tmp_path, change, words):
    make(numbered(50) + b"x\n", "in/a"), make(b"1\n", "in/b")
    stop_half_way(ba.lines(tmp_path / "in").each(int), tmp_path)
    change(tmp_path / "in")
    with pytest.raises(ba.FileChangedError, match=words):
        count(ba.lines(tmp_path / "in").each(int), tmp_path)


def test_its_folder_is_made(numbers, tmp_path):
    stop_half_way(numbers, tmp_path / "jobs" / "today")
    assert os.listdir(tmp_path / "jobs" / "today") == ["job"]
    assert count(numbers, tmp_path / "jobs" / "today") == 100


def test_a_types_methods_are_compared_and_its_records_stored(make, tmp_path):
    code = """
        import dataclasses, enum, collections
        class Level(enum.Enum):
            LOW = 1
        @dataclasses.dataclass
        class Event:
            level: Level
            def __post_init__(self):
                self.scale = {}
        count = lambda batch: collections.Counter(event.level for event in batch)
        try:
            source = ba.jsonl("input", type=Event).filter(bool)
            print(source.reduce(count, ba.merge, checkpoint="job", on_error=sys.argv[1], workers=0))
        except ValueError as error:
            print(type(error).__name__)
    """
    make(b'{"level": 1}\n' * 9 + b'x\n{"level": 1}\n')
    assert run_python(code.format(1), "raise", cwd=tmp_path) == "FormatError"
    assert run_python(code.format(2), "skip", cwd=tmp_path) == "CheckpointRefusedError"
    assert run_python(code.format(1), "skip", cwd=tmp_path) == "Counter({<Level.LOW: 1>: 10})"
