"""Workers that die, at chosen points."""

import ctypes
import gzip
import operator
import os
import re
import signal
import time

import pytest

import blockalloc as ba
from blockalloc.runtime import job
from blockalloc.runtime.executors.processes import channel
from blockalloc.runtime.shared import blockmap

from support import die, first_time, log_call, numbered, total, wait_until

COUNT = 400_000
DATA = numbered(COUNT)
SUM = sum(range(COUNT))


def dying_once_at(marker, *offsets, then=total):
    def fn(batch):
        for offset in offsets:
            if batch.start <= offset < batch.stop and first_time(f"{marker}{os.path.basename(batch.path)}{offset}"):
                die()
        return then(batch)

    return fn


@pytest.mark.parametrize("workers", [1, 3])
@pytest.mark.parametrize("packing", [bytes, gzip.compress])
@pytest.mark.long
def test_killed_mid_batch(make, tmp_path, workers, packing):
    source, offsets = ba.lines([make(packing(DATA), "a"), make(DATA, "b")]), (0, 1_500_000, len(DATA) - 1)
    assert source.reduce(dying_once_at(tmp_path / "r", *offsets), operator.add, workers=workers) == 2 * SUM
    assert sum(source.map(dying_once_at(tmp_path / "u", *offsets), ordered=False, workers=workers)) == 2 * SUM
    ordered = source.map(dying_once_at(tmp_path / "o", *offsets, then=lambda batch: batch.data), workers=workers)
    assert b"".join(ordered) == 2 * DATA
    assert len(os.listdir(tmp_path)) == 2 + 3 * 6


def test_survivors_carry_on_with_their_compressed_files(make, tmp_path):
    def fn(batch):
        log_call(tmp_path / os.path.basename(batch.path + ".pids"), f"{os.getpid()} ")
        if batch.path.endswith("a") and first_time(tmp_path / "died"):
            wait_until((tmp_path / "b.pids").exists)
            die()
        time.sleep(0.01)
        return total(batch)

    source = ba.lines([make(gzip.compress(DATA, 1), name) for name in "ab"])
    assert source.reduce(fn, operator.add, workers=2, batch_bytes=100_000) == 2 * SUM
    assert len(set((tmp_path / "b.pids").read_text().split())) == 1


def test_killed_between_the_claim_and_any_record_of_it(make, tmp_path):
    def init():
        if first_time(tmp_path / "died"):
            blockmap.BlockMap.locate = lambda *_: die()

    stats = ba.ScanStats()
    assert ba.lines(make(DATA)).reduce(total, operator.add, workers=1, init=init, stats=stats) == SUM
    assert stats.workers[0].bytes == len(DATA)


def test_killed_holding_the_spinlock(make, tmp_path):
    def init():
        if first_time(tmp_path / "died"):
            job.Round.kept = property(lambda round: (round.blocks.allocator._region.mapping().store(0, 1), die()))

    assert ba.lines(make(DATA)).reduce(total, operator.add, workers=2, init=init) == SUM


def test_killed_mid_send(make, tmp_path):
    def send_half(self):
        piece, _ = self._outbox[0]
        self.socket.sendall(piece[: len(piece) // 2])
        die()

    def fn(batch):
        if batch.start > 10**6 and first_time(tmp_path / "died"):
            channel.Channel.flush = send_half
        return batch.data

    assert b"".join(ba.lines(make(DATA)).map(fn, batch_bytes=30_000)) == DATA


def test_death_hidden_by_the_workers_own_child(make, tmp_path):
    def fn(batch):
        if first_time(tmp_path / "died"):
            if os.fork() == 0:  # keeps the worker's socket open
                wait_until((tmp_path / "done").exists, 60)
                os._exit(0)
            die()
        return total(batch)

    assert ba.lines(make(DATA)).reduce(fn, operator.add, workers=1) == SUM
    (tmp_path / "done").touch()


def test_stopped_worker_only_delays_its_own_batch(make, tmp_path):
    def fn(batch):
        if batch.start == 0:
            die(signal.SIGSTOP)
        return batch.stop - batch.start, os.getpid()

    results = ba.lines(make(DATA)).map(fn, ordered=False, workers=2, init=lambda: log_call(tmp_path / str(os.getpid())))
    remaining = len(DATA)
    while remaining > 8192:
        remaining -= next(results)[0]
    for pid in filter(str.isdigit, os.listdir(tmp_path)):
        os.kill(int(pid), signal.SIGCONT)
    assert [size for size, _ in results] == [remaining]


@pytest.mark.parametrize("retries", [0, 2])
@pytest.mark.parametrize(
    ("end", "words"), [(die, "SIGKILL"), (lambda: ctypes.string_at(0), "SIGSEGV"), (lambda: os._exit(3), "code 3")]
)
def test_poison_record(make, tmp_path, retries, end, words):
    def fn(batch):
        if b"poison" in batch.data:
            log_call(tmp_path / "tries")
            end()
        return 0

    with pytest.raises(ba.WorkerLostError, match=words) as raised:
        ba.lines(path := make(DATA + b"poison\n" + DATA)).reduce(fn, max, retries=retries, batch_bytes=50_000)
    start, stop = map(int, re.search(rf"{re.escape(str(path))}, bytes (\d+)-(\d+)", str(raised.value)).groups())
    assert start <= len(DATA) < stop <= start + 50_000
    assert len((tmp_path / "tries").read_text()) == retries + 1


def test_workers_that_die_at_birth(make):
    with pytest.raises(ba.WorkerLostError, match="`init`"):
        ba.lines(make(DATA)).reduce(total, max, init=die)


def test_workers_that_all_die_young_still_finish(make):
    def fn(batch):
        batch.state.append(None)
        return die() if len(batch.state) == 3 else total(batch)

    assert ba.lines(make(DATA)).reduce(fn, operator.add, init=list, workers=1, batch_bytes=300_000) == SUM


def test_an_exception_is_never_retried(make, tmp_path):
    with pytest.raises(ZeroDivisionError):
        ba.lines(make(b"a\n")).reduce(lambda batch: (log_call(tmp_path / "calls"), 1 / 0), max)
    assert (tmp_path / "calls").read_text() == "."
