"""flat_map: what it takes, its bad items, and records that give more than fits in memory."""

import asyncio
import contextlib
import functools
import itertools
import operator
import threading
import time

import numpy as np
import pytest

import blockalloc as ba

from support import CARRIERS, die, first_time, log_call, numbered, run_python


def test_any_iterable_and_none():
    results = [None, [1], (2, 3), iter([4]), range(5, 6), {6}, np.array([7]), [], [None]]
    assert list(ba.items(results).flat_map(lambda result: result).iter(workers=0)) == [1, 2, 3, 4, 5, 6, 7, None]


@pytest.mark.parametrize("concurrency", [None, 2])
@pytest.mark.parametrize("result", ["ab", b"ab", {"a": 1}, 5])
def test_characters_and_keys_are_never_meant(result, concurrency):
    with pytest.raises(TypeError, match=rf"gave an? {type(result).__name__}.*\[record\]"):
        ba.items([1]).flat_map(lambda record: result, concurrency=concurrency).count(workers=0)


@pytest.mark.parametrize("concurrency", [None, 2])
@pytest.mark.parametrize("options", CARRIERS, ids=str)
def test_what_came_before_an_error_stays(make, options, concurrency):
    def split(line):
        yield from line.split()
        raise KeyError

    source, bad = ba.lines(make(b"1 x 2\n3\n")).flat_map(split, concurrency=concurrency).each(int, name="parse"), []
    assert list(source.iter(on_error=bad.append, **options)) == [1, 2, 3]
    assert [(record.line, record.step, record.data) for record in bad] == [
        (1, "parse", b"1 x 2\n"),
        (1, "split", b"1 x 2\n"),
        (2, "split", b"3\n"),
    ]
    records = source.iter(**options)
    assert next(records) == 1
    with pytest.raises(ValueError, match="line 1"):
        next(records)


@pytest.mark.parametrize("concurrency", [None, 2])
@pytest.mark.parametrize("options", CARRIERS, ids=str)
@pytest.mark.long
def test_a_generator_may_have_no_end(options, concurrency):
    source = ba.items([5, 0]).flat_map(itertools.count, concurrency=concurrency)
    assert source.head(3) == [5, 6, 7]
    records = source.iter(**options)
    assert list(itertools.islice(records, 150_000)) == list(range(5, 150_005))
    records.close()


@pytest.mark.parametrize("after", ["", ".each_batch(list, 16)", ".each(bytes, concurrency=4)"])
def test_a_record_that_gives_more_than_fits(tmp_path, after):
    code = f"""
        source = ba.items(range(3)).flat_map(lambda n: (b"x" * 99_999 for _ in range(2000 if n == 1 else 1))){after}
        assert sum(1 for _ in source.iter(workers=0)) == 2002
        assert source.save(sys.argv[1], workers=0) == {{sys.argv[1]: 2002}}
        print(*(line.split()[1] for line in open("/proc/self/status") if "VmHWM" in line))
    """
    assert int(run_python(code, tmp_path / "out")) < 110 << 10
    assert (tmp_path / "out").stat().st_size == 2002 * 100_000


def pieces(number):
    return ((number, index, bytes(20_000)) for index in range(30))


@pytest.mark.parametrize("concurrency", [None, 3])
@pytest.mark.parametrize("method", ["iter", "reduce"])
def test_a_death_in_the_middle_of_a_record_repeats_no_item(tmp_path, method, concurrency):
    def shrink(item):
        if item[:2] == (25, 7) and first_time(tmp_path / "died"):
            die()
        return item[:2] if item[1] % 2 else item

    stats = ba.ScanStats()
    source = ba.items([40, 1]).flat_map(range).flat_map(pieces).each(shrink, concurrency=concurrency)
    expected = [(number, index) for count in (40, 1) for number in range(count) for index in range(30)]
    if method == "iter":
        assert [item[:2] for item in source.iter(workers=2, stats=stats)] == expected
    else:
        found = source.reduce(lambda batch: [item[:2] for item in batch], operator.add, workers=2, stats=stats)
        assert sorted(found) == sorted(expected)
    assert [row[1:3] for row in stats.steps] == [(2, 41), (41, 1230), (1230, 1230)]


@pytest.mark.parametrize("concurrency", [None, 3])
def test_a_resumed_record_goes_on_from_its_failed_item(make, tmp_path, concurrency):
    def label(number):
        log_call(tmp_path / "calls", f"{number} ")
        return number // (number != 30 or not first_time(tmp_path / "failed"))

    source = ba.lines(make(b"40\n")).each(int).flat_map(range).each(label, concurrency=concurrency)
    with pytest.raises(ZeroDivisionError):
        source.save(tmp_path / "out.jsonl", checkpoint=tmp_path / "job", workers=0)
    (tmp_path / "calls").unlink()
    source.save(tmp_path / "out.jsonl", checkpoint=tmp_path / "job", workers=0)
    assert list(ba.jsonl(tmp_path / "out.jsonl").iter(workers=0)) == list(range(40))
    assert sorted(map(int, (tmp_path / "calls").read_text().split())) == list(range(30, 40))


def test_only_the_item_that_hangs_or_crashes_is_bad(make):
    def trouble(item):
        return time.sleep(60) if item == (2, 1) else die() if item == (3, 2) else item

    source, bad = ba.lines(make(numbered(5))).each(int).flat_map(lambda n: [(n, i) for i in range(4)]), []
    found = list(source.each(trouble).iter(workers=1, timeout=0.2, retries=0, on_error=bad.append))
    assert found == [(n, i) for n in range(5) for i in range(4) if (n, i) not in ((2, 1), (3, 2))]
    assert [(record.line, type(record.error)) for record in bad] == [(3, TimeoutError), (4, ba.WorkerLostError)]


def test_a_step_that_fails_on_every_item_is_not_skipped():
    with pytest.raises(ZeroDivisionError, match="first 1000 records that reach this step"):
        ba.items([5] * 400).flat_map(range).each(lambda n: n / 0).count(on_error="skip", workers=0)


@pytest.mark.parametrize("dies", [False, True])
def test_records_that_leave_in_parts_and_out_of_turn_lose_nothing(tmp_path, dies):
    """The fronts of later records wait in the caller while earlier ones are unfinished, or are lost with a worker."""

    def label(item):
        time.sleep(1.3 if item[1] == 2 and item[0] % 3 == 1 else 1.5 if item == (0, 0) else 0.002)
        return die() if dies and item in [(0, 0), (6, 3)] and first_time(tmp_path / f"died {item}") else item

    source = ba.items(range(12)).flat_map(lambda n: [(n, i) for i in range(4)]).each(label, concurrency=50)
    assert list(source.iter(workers=2, retries=5)) == [(n, i) for n in range(12) for i in range(4)]


def test_a_resumed_scan_keeps_the_fronts_that_were_waiting(make, tmp_path):
    def label(item):
        if item in [(0, 0), (2, 2), (5, 1)] and not (tmp_path / "mended").exists():
            time.sleep(1.6 if item == (0, 0) else 30)
            raise KeyError
        return list(item)

    source = ba.jsonl(make(b"".join(b"%d\n" % n for n in range(9)))).flat_map(lambda n: [(n, i) for i in range(4)])
    save = functools.partial(source.each(label, concurrency=50).save, checkpoint=tmp_path / "job", workers=0)
    with pytest.raises(KeyError):
        save(out := tmp_path / "out.jsonl")
    (tmp_path / "mended").touch()
    save(out)
    assert list(ba.jsonl(out).iter(workers=0)) == [[n, i] for n in range(9) for i in range(4)]


def test_a_generator_stays_in_its_thread_or_task():
    def plain(record):
        return ((threading.get_ident(), record, bytes(300_000)) for _ in range(12))

    async def awaited(record):
        for _ in range(12):
            await asyncio.sleep(0)
            yield id(asyncio.current_task()), record, bytes(300_000)

    for function in (plain, awaited):
        items = list(ba.items(range(8)).flat_map(function, concurrency=4).each(lambda item: item[:2]).iter(workers=0))
        assert (len(items), len(set(items))) == (96, 8)


def test_generators_are_closed_with_the_scan():
    closed = []

    def plain(record):
        try:
            yield from itertools.count()
        finally:
            closed.append(record)

    async def awaited(record):
        with contextlib.closing(plain(record)) as numbers:
            for number in numbers:
                yield number

    assert [ba.items([f.__name__]).flat_map(f, concurrency=2).head(2) for f in (plain, awaited)] == [[0, 1]] * 2
    assert closed == ["plain", "awaited"]


def test_a_slow_generator_is_not_held_back():
    def pages(record):
        for number in itertools.count():
            time.sleep(0.2)
            yield number

    with contextlib.closing(ba.items([0]).flat_map(pages).iter(workers=1)) as records:
        assert next(records) == 0


def test_head_makes_no_call_for_items_that_it_does_not_need():
    calls = []
    assert ba.items([500]).flat_map(range).each(lambda n: calls.append(n) or n, concurrency=9).head(3) == [0, 1, 2]
    assert sorted(calls) == [0, 1, 2]
