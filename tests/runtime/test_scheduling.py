"""Stealing, batch sizes, synchronised starts and look-ahead."""

import operator
import os
import threading
import time

import pytest

import blockalloc as ba
from blockalloc.runtime.shared import blockmap

from support import log_call, numbered, start_python, total, wait_until

DATA = numbered(1 << 20)


def test_stalled_worker_loses_all_but_its_batch(make, tmp_path):
    def fn(batch):
        log_call(tmp_path / "scanned", "." * (len(batch.buffer) // 8192))
        if batch.start == 0:
            wait_until(lambda: (tmp_path / "scanned").stat().st_size == 1024)
        return batch.count()

    stats, source = ba.ScanStats(), ba.lines(make(DATA))
    assert source.reduce(fn, operator.add, workers=2, schedule=ba.Schedule.static(2), stats=stats) == 1 << 20
    assert sorted(worker.bytes for worker in stats.workers) == [8192, len(DATA) - 8192]
    assert sum(worker.steals for worker in stats.workers) > 0


def test_batches_shrink_while_calls_are_slow_and_grow_again(make):
    def fn(batch):
        if 2 << 20 <= batch.start < 4 << 20 and len(slow) < 6:
            slow.append(len(batch.buffer))
            time.sleep(0.3)
        return len(batch.buffer)

    slow = []
    sizes = list(ba.lines(make(DATA)).map(fn, ordered=False, workers=0))
    assert (sizes[0], slow[0], slow[-1], max(sizes[-3:])) == (8192, 1 << 20, 8192, 1 << 20)


def test_given_batch_size_is_kept_however_slow_the_calls(make):
    def fn(batch):
        time.sleep(0.06)
        return len(batch.buffer)

    assert list(ba.blocks(make(DATA)).map(fn, batch_bytes=2 << 20, threads=True, workers=2)) == [2 << 20] * 4


def test_small_batches_that_were_read_ahead_can_be_stolen(make):
    both = threading.Barrier(2)

    def fn(batch):
        if batch.start in (4 << 16, 5 << 16):
            both.wait(20)
        return len(batch.buffer)

    assert ba.blocks(make(DATA)).reduce(fn, operator.add, batch_bytes=1 << 16, workers=2, threads=True) == len(DATA)


def test_small_file_keeps_eight_workers_busy(make):
    everyone, arrived = threading.Barrier(8), threading.local()

    def fn(batch):
        if not vars(arrived):
            arrived.waited = everyone.wait(20)
        return batch.count()

    assert ba.lines(make(DATA[: 512 << 10])).reduce(fn, operator.add, workers=8, threads=True) == 1 << 16


@pytest.mark.parametrize("automatic", [False, True])
def test_scan_joins_another_process_and_wraps(make, monkeypatch, automatic):
    code = """
        for start in ba.lines(sys.argv[1]).map(lambda b: b.start, ordered=False, sync=True, workers=0):
            if start > 4 << 20:
                print(start, flush=True)
                time.sleep(60)
    """
    path = make(DATA)
    if automatic:
        monkeypatch.setattr(blockmap, "total_memory", lambda: len(DATA))
    with start_python(code, path) as other:
        try:
            place = int(other.stdout.readline())
            options = {"workers": 0, "sync": None if automatic else True}
            results = list(ba.lines(path).map(lambda batch: (batch.start, total(batch)), ordered=False, **options))
            assert next(ba.lines(path).map(lambda batch: batch.start, workers=0)) == 0
            assert next(ba.lines(path).map(lambda batch: batch.start, ordered=False, sync=False, workers=0)) == 0
        finally:
            other.kill()
    assert abs(results[0][0] - place) <= 1 << 20
    assert sum(value for _, value in results) == sum(range(1 << 20))


def test_look_ahead_for_a_slow_function_stays_inside_the_claim(make, monkeypatch):
    advised = []
    monkeypatch.setattr(os, "posix_fadvise", lambda fd, offset, length, advice: advised.append((offset, length)))
    path = make(DATA)
    results = ba.lines(path).map(lambda b: time.sleep(0.06), ordered=False, workers=0, schedule=ba.Schedule.fixed(513))
    next(results), next(results)
    assert advised[1:] == [(8192 + offset, 512 << 10) for offset in range(0, 4 << 20, 512 << 10)]
