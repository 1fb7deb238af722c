"""Keys' bytes are ordered and equal exactly as the keys are in Python."""

import datetime
import enum
import math
from collections import OrderedDict, namedtuple
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import blockalloc as ba
from blockalloc.sinks.exchange.keys import encode

EDGES = [0, 2**53, 2**63, 2**64, 2**1023, 2**1024, 10**400]
INTEGERS = [sign * edge + step for edge in EDGES for sign in (1, -1) for step in (-2, -1, 0, 1, 2)]
FLOATS = [
    sign * edge for edge in (0.0, 5e-324, 0.1, 2.0**53, 2.0**63, 1.7976931348623157e308, math.inf) for sign in (1, -1)
]
EXACT = [Fraction(1, 10), Fraction(-1, 3), Fraction(1, 10**400), Decimal("0.1"), Decimal("-1e400"), Decimal("inf")]
ZONES = st.builds(datetime.timezone, st.timedeltas(datetime.timedelta(hours=-23), datetime.timedelta(hours=23)))

NUMBERS = st.sampled_from([*INTEGERS, *FLOATS, *EXACT, True]) | st.integers() | st.floats(allow_nan=False)
TEXTS = st.text(st.sampled_from("\0\1a\xf0\xff\ud7ff\ud800\ue000\U00010000"), max_size=3)
BYTES = st.lists(st.sampled_from([0, 1, 0xF1, 0xFF]), max_size=3).map(bytes)
KINDS = {
    "numbers": NUMBERS | st.fractions(),
    "str": TEXTS,
    "bytes": BYTES | BYTES.map(bytearray),
    "dates": st.dates(),
    "datetimes": st.datetimes(),
    "aware datetimes": st.datetimes(timezones=ZONES),
    "times": st.times(),
    "timedeltas": st.timedeltas(),
    "tuples": st.tuples(TEXTS, NUMBERS, BYTES),
    "prefixes": st.lists(st.lists(TEXTS, max_size=2).map(tuple), max_size=2),
}


def assert_ordered_alike(keys):
    ascending, descending = ([encode(key, True, reverse) for key in keys] for reverse in (False, True))
    for i, first in enumerate(keys):
        for j, second in enumerate(keys):
            # A position follows the key, and must decide only between equal ones.
            assert (ascending[i] + b"\xff" < ascending[j] + b"\0") == (first < second), (first, second)
            assert (descending[j] + b"\xff" < descending[i] + b"\0") == (first < second), (first, second)
            assert (ascending[i] == ascending[j]) == (first == second), (first, second)


@pytest.mark.parametrize("kind", KINDS)
@given(data=st.data())
def test_order(kind, data):
    assert_ordered_alike(data.draw(st.lists(KINDS[kind], min_size=2, max_size=4)))


def test_the_order_of_numbers_at_their_edges():
    assert_ordered_alike([*INTEGERS, *FLOATS, *EXACT, True, False])


def test_equality_is_by_content():
    class Colour(enum.IntEnum):
        RED = 1

    moment, word = datetime.datetime(2020, 1, 2, tzinfo=datetime.UTC), "ab"
    keys = [
        *(1, 1.0, True, Decimal(1), 1 + 0j, 1j, Colour.RED, 0, -0.0, None, "", b"", "a", b"a", bytearray(b"a"), "1"),
        *((), [], {}, set(), frozenset(), (1,), [1], {1}, frozenset([1.0]), {1: None}, ((),), (None,), ("a", "b")),
        *(("ab",), (word, word), ("ab", "".join("ab")), namedtuple("Pair", "x y")("a", "b"), ((1,), 2), ((1, 2),)),
        *({"a": 1, "b": [2]}, {"b": [2.0], "a": True}, OrderedDict(a=1, b=[2]), {"a": [2], "b": 1}, {("a", 1)}),
        *(moment, moment.astimezone(datetime.timezone.max), moment.replace(tzinfo=None), moment.date()),
    ]
    for first in keys:
        for second in keys:
            assert (encode(first, False, False) == encode(second, False, False)) == (first == second), (first, second)


@pytest.mark.parametrize(
    "scalar",
    [
        *(np.int8(-3), np.uint64(2**64 - 1), np.float32(0.1), np.float64(0.1), np.bool_(True), np.str_("a")),
        *(np.bytes_(b"a"), np.datetime64("2020-01-02"), np.datetime64("2020-01-02T03:04"), np.timedelta64(5, "s")),
    ],
    ids=repr,
)
def test_numpy_scalars_count_as_pythons(scalar):
    assert encode(scalar, True, False) == encode(scalar.item(), True, False)


def test_all_nans_are_one_key():
    assert ba.items([math.nan, None, -math.nan, np.float32("nan")]).unique().count(workers=0) == 2


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (1, "a", "a number where the other has a str"),
        ("a", b"a", "a str where the other has bytes"),
        ((1, "a", 2), (1.0, "a", "b"), "a number where the other has a str"),
        ((1,), [1], "a tuple where the other has a list"),
        (datetime.datetime(2020, 1, 1), datetime.datetime.now(datetime.UTC), "no time zone where"),
        (1, math.nan, "NaN, which has no order; filter"),
        ((1, 2), (2, None), "None, which has no order; filter"),
        (1, {"a": 1}, "of type dict; pass a key function"),
        (1, object(), "of type object; pass a key function"),
    ],
)
@pytest.mark.parametrize("reverse", [False, True])
def test_keys_without_an_order_name_a_record(make, first, second, message, reverse):
    source = ba.lines(make(b"first\nsecond\n", "in.txt")).sort(lambda line: first if line < b"s" else second, reverse)
    with pytest.raises((TypeError, ValueError), match=message) as raised:
        source.count(workers=0, on_error="skip")
    notes = "\n".join(raised.value.__notes__)
    assert "in.txt" in notes and "second" in notes


def test_types_may_differ_where_python_never_compares_them():
    keys = [(2, "a"), (1, 5), (3, b""), (2, "\xf0"), (1, 4.5)]
    assert list(ba.items(keys).sort().iter(workers=0)) == sorted(keys)


def test_a_key_that_holds_itself_is_refused():
    (key := []).append(key)
    with pytest.raises(ValueError, match="holds itself"):
        ba.items([1]).unique(lambda _: key).count(workers=0)
