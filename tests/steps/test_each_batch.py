"""each_batch: full lists, results of the wrong shape, and finding the records at fault."""

import gzip
import time

import numpy as np
import pytest

import blockalloc as ba

from support import CARRIERS, die, numbered


@pytest.mark.parametrize("options", CARRIERS, ids=str)
@pytest.mark.parametrize("packed", [False, True])
def test_lists_are_full_behind_a_strict_filter(make, options, packed):
    data = b"".join(b"%07d%s\n" % (number, b" " * 200) for number in range(60_000))
    source = ba.lines(make(gzip.compress(data, 1) if packed else data)).each(int).filter(lambda n: n % 100 == 0)
    found = list(source.each_batch(lambda some: [(n, len(some)) for n in some], size=64).iter(**options))
    assert [n for n, _ in found] == list(range(0, 60_000, 100))
    assert max(size for _, size in found) == 64
    assert sum(1 / size for _, size in found if size < 64) < max(1, options["workers"]) + 2.01


def test_arrays_tuples_and_a_list_that_is_changed():
    for fn in (lambda some: np.array(some) * 2, lambda some: tuple(2 * some.pop(0) for _ in some[:])):
        assert list(ba.items(range(9)).each_batch(fn, 4).iter(workers=0)) == list(range(0, 18, 2))


@pytest.mark.parametrize("concurrency", [None, 2])
@pytest.mark.parametrize(
    ("fn", "text"),
    [(lambda some: some[1:], "3 results for 4 records"), (lambda some: None, "NoneType"), (dict.fromkeys, "dict")],
)
def test_a_result_of_another_shape_is_never_skipped(fn, text, concurrency):
    with pytest.raises((TypeError, ValueError), match=text):
        ba.items(range(8)).each_batch(fn, 4, concurrency=concurrency).count(on_error="skip", workers=0)


def test_a_list_is_divided_until_the_bad_records_are_alone(make):
    sizes, bad = [], []
    source = ba.lines(make(numbered(100) + b"x\n" + numbered(155)))
    source = source.each_batch(lambda lines: sizes.append(len(lines)) or list(map(int, lines)), name="parse")
    assert list(source.iter(on_error=bad.append, workers=0)) == [*range(100), *range(155)]
    assert [(record.line, record.data, record.step) for record in bad] == [(101, b"x\n", "parse")]
    assert len(sizes) == 17
    with pytest.raises(ValueError, match=r"in a list of 256 records.*\n.*line 1 "):
        source.count(workers=0)


@pytest.mark.parametrize("concurrency", [None, 2])
@pytest.mark.parametrize("trouble", [lambda: time.sleep(60), die], ids=["hang", "crash"])
def test_only_the_record_that_hangs_or_crashes_is_bad(trouble, concurrency):
    source = ba.items(range(12)).each_batch(lambda some: trouble() if 6 in some else some, 4, concurrency=concurrency)
    bad = []
    assert list(source.iter(workers=1, timeout=0.15, retries=0, on_error=bad.append)) == [*range(6), *range(7, 12)]
    assert [record.offset for record in bad] == [6]


def test_head_computes_only_what_it_needs():
    seen = []
    assert ba.items(range(1000)).each_batch(lambda some: seen.extend(some) or some).head(3) == seen == [0, 1, 2]


def test_arguments():
    for size in (0, None, 1.5):
        with pytest.raises((TypeError, ValueError), match="size must"):
            ba.items([1]).each_batch(list, size)


def test_a_list_that_is_tried_again_has_its_records_as_they_were():
    def add_one(records):
        for record in records:
            record["n"] += 1
            assert record["n"] != 6
        return records

    source = ba.items(range(9)).each(lambda n: {"n": n}).each_batch(add_one)
    assert [record["n"] for record in source.iter(workers=0, on_error=id)] == [1, 2, 3, 4, 5, 7, 8, 9]
