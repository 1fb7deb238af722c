"""jsonl's `columns` and `type`, and saving what they give."""

import dataclasses
import datetime as dt
import decimal
import enum
import gzip
import io
import itertools
import json
import math
import operator
import os
import pickle
import random
import subprocess
import sys
import textwrap
import typing
import uuid
from typing import Any

import msgspec
import numpy as np
import pytest

import blockalloc as ba
from blockalloc.core.pickling import dumps
from blockalloc.formats.json.values import is_utf8

from support import CARRIERS, run_python

KEYS = ["a", "b", "é", "", 'q"\\', "\n", "\ud800", "\U0001f600", "__class__"]
VALUES = [
    *(b"1", b"-0.0", b"NaN", b"-Infinity", b"1e400", b"%d" % 2**70, b"null", b'[1,{"a":2}]', b'"\\ud800"'),
    *(b'"\xed\xa0\x80"', b'"\xc3\xa9"', b'"\xff"', b'"x"', b'"x"', b"2.5", b"01"),
]


def read(source, **options):
    """The records, and the offsets of the bad ones."""
    bad = []
    records = list(source.iter(on_error=bad.append, **{"workers": 0, **options}))
    return records, [record.offset for record in bad]


def random_lines(choose, count):
    yield b'{"a":0}\n'
    for _ in range(count):
        keys = [json.dumps(key, ensure_ascii=choose.random() < 0.5) for key in choose.choices(KEYS, k=3)]
        members = [key.encode(errors="surrogatepass") + b": " + choose.choice(VALUES) for key in keys]
        line = b"{" + b",".join(members[: choose.randrange(4)]) + b"}"
        yield choose.choice([line] * 12 + [b"\xef\xbb\xbf" + line, line[:-1], line * 2, choose.choice(VALUES)]) + b"\n"


@pytest.mark.parametrize("seed", range(6))
def test_columns_are_those_of_json_loads(make, seed):
    choose = random.Random(seed)
    lines, columns = list(random_lines(choose, 400)), KEYS if seed == 0 else choose.sample(KEYS, seed - 1)
    records, bad = [], []
    for line, offset in zip(lines, itertools.accumulate(map(len, lines), initial=0), strict=False):
        try:
            records.append({key: value for key, value in json.loads(line).items() if key in columns})
        except (ValueError, AttributeError):
            bad.append(offset)
    data = b"".join(lines)
    source = ba.jsonl(make(gzip.compress(data) if seed % 2 else data), columns=columns)
    for options in (CARRIERS[seed % 3], {"batch_bytes": 30}):
        assert repr(read(source, **options)) == repr((records, bad))
    with pytest.warns(ba.FormatWarning, match=f"skipped {len(bad)}"):
        assert repr(list(source.iter(workers=0, on_error="skip"))) == repr(records)


def test_utf8_is_known_as_python_knows_it():
    edges = b"a\x80\x8f\x90\x9f\xa0\xbf\xc1\xc2\xe0\xe1\xed\xf0\xf1\xf4\xf5"
    for some in map(bytes, itertools.product(edges, repeat=4)):
        assert is_utf8(b"abc" + some + b"\n") == (some.decode(errors="ignore").encode() == some)
    assert not any(map(is_utf8, [b"\xff", b"\xffabcd", b"abcd\xc3"]))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8-sig"])
def test_other_encodings(make, encoding):
    path = make('{"größe": "é", "x": "ü"}\r\n\r\n{"größe": "a", "x": NaN}'.encode(encoding))
    kind = dataclasses.make_dataclass("Size", [("größe", str)])
    assert read(ba.jsonl(path, columns=["größe"], encoding=encoding)) == ([{"größe": "é"}, {"größe": "a"}], [])
    assert read(ba.jsonl(path, type=kind, encoding=encoding)) == ([kind("é"), kind("a")], [])


class Colour(enum.Enum):
    RED = "red"


class Point(typing.NamedTuple):
    x: float
    y: int = 0


@dataclasses.dataclass
class Sale:
    at: dt.datetime
    price: decimal.Decimal
    ratio: float = 0.0
    day: dt.date = dt.date(2024, 1, 2)
    colour: Colour = Colour.RED


class Order(msgspec.Struct, rename="camel", tag=True, omit_defaults=True):
    order_id: uuid.UUID
    sales: list[Sale]
    where: Point
    took: dt.timedelta
    tags: set[str] = set()
    blob: bytes = b""
    counts: dict[int, int] = {}
    note: str | msgspec.UnsetType = msgspec.UNSET
    extra: Any = None


SALE = Sale(dt.datetime(2024, 1, 2, 3, 4, 5, 6, dt.UTC), decimal.Decimal("1.10"))
ORDER = Order(uuid.UUID(int=5), [SALE], Point(0.5), dt.timedelta(1, 2, 3))


@pytest.mark.parametrize(
    ("options", "line", "words"),
    [
        ({"columns": ["a"]}, b"[1]", "is an array, not an object"),
        ({"columns": ["a"]}, b'{"a": 1, "b": "\xff"}', "not valid utf-8"),
        ({"type": Sale}, b'{"price": 1}', "does not fit Sale .*missing required field `at`"),
        ({"type": Sale}, b'{"ratio": NaN, "at": 3}', r"does not fit Sale .*`\$.at`"),
        ({"type": Sale}, b'{"at": 3, ', "is not JSON"),
        ({"type": Sale}, b'{"ratio": NaN, "price": 0.12345678901234567890}', "would lose digits"),
        ({"type": list[Point]}, b'[[1, "2"]]', r"does not fit list\[Point\] .*`\$\[0\]\[1\]`"),
    ],
)
def test_a_line_that_does_not_fit(make, options, line, words):
    with pytest.raises(ba.FormatError, match=r"\(line 2\) .*" + words):
        list(ba.jsonl(make(b"\n" + line + b"\n" + line), **options).iter(workers=0))


def test_a_types_own_checks_make_bad_records(make):
    class Checked(msgspec.Struct):
        n: int

        def __post_init__(self):
            if self.n < 3:
                raise [ValueError, KeyError, StopIteration][self.n]

    path = make(b"".join(b'{"n":%d}\n' % n for n in (3, 0, 1, 2, 4)))
    assert read(ba.jsonl(path, type=Checked)) == ([Checked(3), Checked(4)], [8, 16, 24])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"columns": "id"}, r"pass \['id'\]"),
        ({"columns": [1]}, "must hold str"),
        ({"columns": [], "type": Sale}, "not both"),
        ({"type": "Sale"}, "`type` cannot be 'Sale'"),
        ({"type": list[complex]}, "does not decode complex"),
        ({"type": Sale | dict}, "`type` cannot be"),
        ({"type": dataclasses.make_dataclass("Lost", [("a", "Nowhere")])}, "'Nowhere' is not defined"),
    ],
)
def test_arguments_are_refused_at_the_call(options, words):
    with pytest.raises((TypeError, ValueError), match=words):
        ba.jsonl("no such file", **options)


def test_scans_of_two_shapes_do_not_mix():
    data, options = b'{"a":1,"b":2}\n' * 50, {"workers": 2, "threads": True, "batch_bytes": 50}
    scans = [ba.jsonl(io.BytesIO(data), columns=columns).iter(**options) for columns in (["a"], ["b"], None)]
    assert list(zip(*scans, strict=True)) == [({"a": 1}, {"b": 2}, {"a": 1, "b": 2})] * 50


def test_a_class_survives_the_picklers_of_others(make):
    kind = msgspec.defstruct("Row", [("a", int)])
    code = "import pickle; print([row for batch in pickle.loads({!r}) for row in batch])"
    with ba.jsonl(make(b'{"a":1}\n'), type=kind).share() as shared:
        assert run_python(code.format(pickle.dumps(shared))).strip() == "[Row(a=1)]"


def test_a_checkpoint_knows_the_shape(make, tmp_path):
    def count(batch):
        if batch.start and (tmp_path / "fail").exists():
            raise KeyError
        return len(list(batch))

    def run(**shape):
        options = {"workers": 0, "batch_bytes": 8, "checkpoint": tmp_path / "job"}
        return ba.jsonl(path, **shape).reduce(count, operator.add, **options)

    def kind(*field):
        return msgspec.defstruct("Row", [("a", *field)])

    path, fail = make(b'{"a":1}\n' * 9), make(b"", "fail")
    with pytest.raises(KeyError):
        run(type=kind(int, 0))
    os.remove(fail)
    for other in ({}, {"columns": ["a"]}, {"type": kind(float, 0)}, {"type": kind(int, 1)}):
        with pytest.raises(ba.CheckpointRefusedError):
            run(**other)
    assert run(type=kind(int, 0)) == 9


SCRIPT = """
    from __future__ import annotations
    import dataclasses, datetime, enum, io, typing
    import msgspec
    import blockalloc as ba

    T = typing.TypeVar("T")

    class Level(enum.Enum):
        LOW = 1

    class Extra(typing.TypedDict, total=False):
        größe: typing.Required[int]
        day: datetime.date

    class Pair(typing.NamedTuple):
        level: Level
        n: int = 0

    @dataclasses.dataclass
    class Inner:
        extra: Extra
        pairs: list[Pair] = dataclasses.field(default_factory=list)

    class Base(msgspec.Struct, typing.Generic[T], kw_only=True, rename="camel", tag_field="is", tag=str.lower):
        seen_by: frozenset[str] = frozenset("abcdef")
        held: T | None = None

        def __post_init__(self):
            self.held = self.held or Level.LOW

    def main():
        @dataclasses.dataclass(slots=True)
        class Local:
            inner: Inner

        class Node(Base[Level], forbid_unknown_fields=True):
            local: Local
            its_id: int = msgspec.field(name="id")
            children: list[Node] = msgspec.field(default_factory=lambda: [] if Node else None)

            def __post_init__(self):
                super().__post_init__()

            @property
            def double(self):
                return 2 * self.its_id

        local = '"local": {"inner": {"extra": {"größe": 1, "day": "2024-01-02"}, "pairs": [[1]]}}'
        lines = ['{%s, "id": %d, "children": [{%s, "id": 0}]}' % (local, n, local) for n in range(200)]
        data = "\\n".join([*lines, '{"local": {}, "id": 1}', '{"local": {"inner": {"extra": {}}}, "id": 1}']).encode()
        source, bad = ba.jsonl(io.BytesIO(data), type=Node), []
        doubled = source.each(lambda node: (node, node.double))
        found = list(doubled.iter(workers=2, batch_bytes=999, on_error=bad.append))
        assert found == [(msgspec.json.decode(line, type=Node), 2 * n) for n, line in enumerate(lines)]
        assert found[0][0].held is Level.LOW and [record.line for record in bad] == [201, 202]
        print(repr(source).partition(" of ")[0])

    main()
"""


def test_classes_of_a_script_and_of_a_function(make):
    command = [sys.executable, make(textwrap.dedent(SCRIPT).encode(), "script.py")]
    first, second = (subprocess.check_output(command, env=os.environ | {"PYTHONHASHSEED": seed}) for seed in "12")
    assert first == second != b""


def test_a_struct_is_copied_whole():
    class Base(msgspec.Struct, kw_only=True, rename="upper", tag=7, frozen=True, order=True, cache_hash=True):
        a: int = 1
        b: str

    class Plain(Base, tag=False, rename="kebab", omit_defaults=True, dict=True, weakref=True):
        limit: typing.ClassVar[int] = 3
        c_d: list[int] = msgspec.field(default_factory=list)
        a: int = 2

    class Row(msgspec.Struct, array_like=True, gc=False, eq=False, repr_omit_defaults=True):
        e: int
        f: int | msgspec.UnsetType = msgspec.UNSET

    code = """
        import inspect, pickle, msgspec
        def describe(kind):
            config = {name: getattr(kind.__struct_config__, name) for name in dir(msgspec.structs.StructConfig)}
            config = {name: value for name, value in config.items() if name[0] != "_"}
            return config, str(inspect.signature(kind)), kind.__struct_encode_fields__, getattr(kind, "limit", 0)
    """
    exec(code := textwrap.dedent(code), names := {})
    kinds = [Base, Plain, Row]
    copied = run_python(code + f"\nprint([*map(describe, pickle.loads({dumps(kinds)!r}))])")
    assert copied.strip() == repr([*map(names["describe"], kinds)])
    assert pickle.loads(dumps(Plain(b="x"))) == Plain(b="x")


def test_a_scripts_class_can_be_pickled_for_its_next_run():
    code = "import enum, pickle; from blockalloc.core.pickling import dumps; E = enum.Enum('E', 'A'); print({})"
    pickled = run_python(code.format("dumps(E.A, by_name=True)")).strip()
    assert run_python(code.format(f"pickle.loads({pickled}) is E.A")).strip() == "True"


@pytest.fixture
def saved(make, tmp_path):
    def save(records, name="out.jsonl", **options):
        ba.lines(make(b"x\n")).save(tmp_path / name, lambda batch: records, workers=0, **options)
        return tmp_path / name

    return save


@pytest.mark.parametrize(
    "changes",
    [{}, {"note": "é", "extra": {"a": [1]}}, {"tags": {"a"}, "blob": b"\xff", "counts": {1: 2}}],
    ids=str,
)
def test_records_are_saved_as_msgspec_would(saved, changes):
    order = msgspec.structs.replace(ORDER, **changes)
    path = saved([order])
    assert path.read_bytes() == msgspec.json.encode(order) + b"\n"
    assert ba.jsonl(path, type=Order).head(2) == [order]


def test_what_msgspec_would_change_is_kept(saved):
    sales = [dataclasses.replace(SALE, ratio=math.inf)]
    order = msgspec.structs.replace(ORDER, sales=sales, note="\udc80", tags=set("abc"), extra=np.float64(2))
    with pytest.warns(ba.FormatWarning, match="NaN or Infinity"):
        path = saved([order])
    assert ba.jsonl(path, type=Order).head(2) == [order]


@pytest.mark.parametrize("beside", [1, np.int8(1)], ids=["fast", "slow"])
def test_dates_and_the_like_are_text(saved, beside):
    values = [SALE.at, SALE.day, dt.time(1, 2), SALE.price, ORDER.order_id, Colour.RED, dt.timedelta(seconds=90)]
    texts = ["2024-01-02T03:04:05.000006Z", "2024-01-02", "01:02:00", "1.10", str(ORDER.order_id), "red", "PT90S"]
    assert json.loads(saved([{"a": [values, beside]}]).read_bytes()) == {"a": [texts, 1]}


def test_a_field_that_only_its_class_has_is_written(saved):
    kind = dataclasses.make_dataclass("Row", [("a", int), ("b", int, dataclasses.field(default=2, init=False))])
    assert saved([kind(1)]).read_bytes() == b'{"a":1,"b":2}\n'


def test_unusual_times_are_exact(saved):
    odd = dt.datetime(1900, 1, 1, tzinfo=dt.timezone(dt.timedelta(seconds=1172)))
    times = [odd, type("Stamp", (dt.datetime,), {})(2024, 1, 2)]
    assert [dt.datetime.fromisoformat(text) for text in ba.jsonl(saved(times)).head(2)] == times


@pytest.mark.parametrize(
    ("record", "words"),
    [
        *((msgspec.structs.replace(ORDER, extra=value), name) for value, name in [({1}, "set"), (b"a", "bytes")]),
        (msgspec.structs.replace(ORDER, extra={1: 2}), "the key 1"),
        (msgspec.structs.replace(ORDER, extra=msgspec.Raw(b"1")), "Raw"),
        ([msgspec.UNSET], "UnsetType"),
        (Sale, "type"),
    ],
)
def test_what_type_would_not_restore_is_refused(saved, record, words):
    with pytest.raises(TypeError, match=f"cannot write {words} as JSON"):
        saved([record])


def test_csv(saved):
    row = msgspec.defstruct("Row", [("a_b", int), ("c", Any, msgspec.UNSET)], rename="camel", tag=True)
    assert saved([row(1, "x"), row(2)], "out.csv").read_text() == "type,aB,c\nRow,1,x\nRow,2,\n"
    assert saved([SALE], "out.csv").read_text() == (
        "at,price,ratio,day,colour\n2024-01-02 03:04:05.000006+00:00,1.10,0.0,2024-01-02,red\n"
    )
    assert saved([row(1, 2)], "out.csv", header=["c", "aB", "type"]).read_text() == "c,aB,type\n2,1,Row\n"
