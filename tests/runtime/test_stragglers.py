"""A death costs the dead worker's unreported spans, and nobody waits for a worker that is slow, stuck or stopped."""

import gzip
import io
import operator
import os
import signal
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

import blockalloc as ba
from blockalloc.core.spans import Span
from blockalloc.io.parts import SequentialPart
from blockalloc.io.scan import Scan
from blockalloc.runtime.gaps import divide

from support import die, first_time, log_call, numbered, total, wait_until

COUNT = 60_000
DATA = numbered(COUNT)
SUM = sum(range(COUNT))
KINDS = ["plain", "gzip", "pipe"]

pytestmark = pytest.mark.long


def source_of(kind, make):
    return ba.lines(io.BytesIO(DATA) if kind == "pipe" else make(gzip.compress(DATA) if kind == "gzip" else DATA))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("operation", ["reduce", "map"])
def test_the_others_finish_while_one_is_in_a_long_call(make, tmp_path, kind, operation):
    """The long call ends only when every other batch has been scanned, the dead worker's too."""
    calls = tmp_path / "calls"
    calls.touch()

    def other_workers():
        return [path.name[4:] for path in tmp_path.glob("pid *") if path.name != f"pid {os.getpid()}"]

    def fn(batch):
        marks = [f"{int(line)} " for line in batch if int(line) % 500 == 0]
        if batch.start >= 40_000 and first_time(tmp_path / "long"):
            wait_until(other_workers)
            (tmp_path / "dead pid").write_text(victim := other_workers()[0])
            os.kill(int(victim), signal.SIGKILL)
            wait_until(lambda: len(set(calls.read_text().split())) == COUNT // 500 - len(marks))
        log_call(calls, "".join(marks))
        log_call(tmp_path / f"pid {os.getpid()}", "".join(marks))
        time.sleep(0.005)
        return total(batch)

    source, options = source_of(kind, make), {"workers": 3, "batch_bytes": 8000}
    found = (
        source.reduce(fn, operator.add, **options) if operation == "reduce" else sum(source.map(fn, False, **options))
    )
    assert found == SUM
    dead = f"pid {(tmp_path / 'dead pid').read_text()}"
    healthy = [n for path in tmp_path.glob("pid *") if path.name != dead for n in path.read_text().split()]
    assert len(healthy) == len(set(healthy))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("trouble", [lambda: time.sleep(600), lambda: die(signal.SIGSTOP)], ids=["stuck", "stopped"])
@pytest.mark.long
def test_one_is_held_up_in_init_and_another_dies(make, tmp_path, kind, trouble):
    def fn(batch):
        wait_until((tmp_path / "held up").exists)
        return die() if batch.start > 100_000 and first_time(tmp_path / "died") else batch.data

    results = source_of(kind, make).map(fn, workers=3, init=lambda: first_time(tmp_path / "held up") and trouble())
    assert b"".join(results) == DATA


def test_a_stopped_worker_gives_up_its_claim_without_stealing(make, tmp_path):
    def init():
        from blockalloc.runtime.shared.blockmap import BlockMap

        if first_time(tmp_path / "stopped"):
            BlockMap.locate = lambda *_: die(signal.SIGSTOP)

    fn = lambda batch: time.sleep(0.02) or total(batch)  # noqa: E731
    assert ba.lines(make(DATA)).reduce(fn, operator.add, workers=2, steal=False, init=init, batch_bytes=20_000) == SUM


def test_an_idle_worker_that_was_stopped_is_not_used(make):
    source = ba.lines(make(b"a"))
    os.kill(pid := source.reduce(lambda batch: os.getpid(), max), signal.SIGSTOP)
    time.sleep(0.1)
    assert source.reduce(lambda batch: os.getpid(), max) != pid


@pytest.mark.parametrize("kind", KINDS)
def test_a_straggler_comes_back_with_slow_records_left(make, tmp_path, kind):
    def fn(line):
        number = int(line)
        if number in (5000, 5001, 5002, 30_000, 30_001):
            time.sleep(0.4)
        return die() if number in (12_000, 40_000) and first_time(tmp_path / str(number)) else number

    assert list(source_of(kind, make).each(fn).iter(workers=3)) == list(range(COUNT))


def test_more_spans_than_a_worker_can_name(make):
    paths = [make(b"%d\n" % number, f"in/{number:04}") for number in range(600)]
    source = ba.lines([path for pair in zip(paths, [make(b"", "empty")] * 600, strict=True) for path in pair][:1000])
    assert source.reduce(total, operator.add, workers=1) == sum(range(500))


PLACES = st.tuples(st.integers(0, 5), st.integers(0, 4))


@given(
    st.lists(st.sampled_from(["whole", "middle", "none"]), max_size=5), st.lists(st.tuples(PLACES, PLACES), max_size=3)
)
def test_dividing_gaps(kinds, stretches):
    class FourBytes(Scan):
        parts = [SequentialPart("", 0)] * 5

        def whole(self, index):
            return Span(index, 0, 4)

    def places(gaps):
        return [(part, at) for part, start, stop in FourBytes().spans_of(gaps) for at in range(start, stop)]

    gaps, stretches = [], [tuple(sorted(stretch)) for stretch in stretches]
    for part, kind in enumerate(kinds):
        if kind == "whole":
            joins = gaps and isinstance(gaps[-1], range) and gaps[-1].stop == part
            gaps.append(range(gaps.pop().start if joins else part, part + 1))
        elif kind == "middle":
            gaps.append(Span(part, 1, 3))
    inside, outside = divide(FourBytes(), gaps, stretches)
    expected = [place for place in places(gaps) if any(start <= place < stop for start, stop in stretches)]
    assert (places(inside), places(outside)) == (expected, [place for place in places(gaps) if place not in expected])


@pytest.mark.timeout(30)
def test_what_a_worker_took_from_another_does_not_hold_up_its_own_claim(make):
    """While the consumer pauses, the first worker helps with a later batch, and is left holding some of that."""

    def slow_in_the_second_claim(line):
        time.sleep(0.06 * (int(line) - 4096 in (8, 16, 18, 19)))
        return int(line)

    source, found = ba.lines(make(b"".join(b"%0255d\n" % n for n in range(16384)))).each(slow_in_the_second_claim), []
    for numbers, _ in source.map(lambda batch: (list(batch), bytes(20 << 20)), threads=True, workers=2):
        time.sleep(0.5 * (not found))
        found += numbers
    assert found == list(range(16384))
