import gzip
import multiprocessing
import os
import pickle
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

import blockalloc as ba

from support import CARRIERS, log_call, numbered, total, wait_until

DATA = numbered(400_000)
SUM = sum(range(400_000))
each_carrier = pytest.mark.parametrize("options", CARRIERS, ids=str)
each_parallel_carrier = pytest.mark.parametrize("options", CARRIERS[1:], ids=str)


@pytest.fixture
def huge(tmp_path):
    """100 GB, of which the file system stores none."""
    with open(tmp_path / "huge", "wb") as file:
        file.truncate(100 * 10**9)
    return ba.blocks(tmp_path / "huge")


def settled_size(log):
    """The size of a log of calls, once it has stopped growing."""
    size = -1
    while size != (size := log.stat().st_size):
        time.sleep(0.3)
    return size


@each_carrier
@pytest.mark.parametrize("batch_bytes", [None, 3000])
def test_order(make, options, batch_bytes):
    source = ba.lines([make(gzip.compress(DATA, 1), "packed"), make(DATA)] * 2)
    assert b"".join(source.map(lambda batch: batch.data, batch_bytes=batch_bytes, **options)) == DATA * 4
    assert sum(source.map(total, ordered=False, batch_bytes=batch_bytes, **options)) == 4 * SUM


def test_none_is_a_result_and_map_is_lazy(make):
    assert list(ba.lines(make(b"a\n")).map(lambda batch: None)) == [None]
    ba.lines(make(b"a\n")).map(pytest.fail, workers=0).close()


@each_carrier
@pytest.mark.parametrize("ordered", [True, False])
def test_first_results_of_a_huge_file_cost_few_batches(huge, tmp_path, options, ordered):
    for number, _ in enumerate(huge.map(lambda batch: log_call(tmp_path / "calls"), ordered, **options)):
        if number == 9:
            break
    assert 10 <= settled_size(tmp_path / "calls") <= 45


@each_parallel_carrier
@pytest.mark.parametrize("ordered", [True, False])
def test_stalled_consumer_holds_up_a_window(huge, tmp_path, options, ordered):
    results = huge.map(lambda batch: log_call(tmp_path / "calls"), ordered, **options)
    for _ in range(300):
        next(results)
    assert settled_size(tmp_path / "calls") <= 300 + 20 * options["workers"]
    assert next(results) is None


@each_parallel_carrier
@pytest.mark.parametrize(("result_bytes", "most_calls"), [(0, 20), (40 << 20, 4)])
def test_slow_batch_holds_up_a_window(huge, tmp_path, options, result_bytes, most_calls):
    def fn(batch):
        if batch.start == 0:
            wait_until((tmp_path / "calls").exists)
            return settled_size(tmp_path / "calls")
        log_call(tmp_path / "calls")
        return [bytes(result_bytes)]

    assert next(huge.map(fn, **options)) <= most_calls


def test_later_compressed_files_are_scanned_while_the_first_is_slow(make, tmp_path):
    paths = [make(gzip.compress(DATA * 3, 1), name) for name in "ab"]

    def fn(batch):
        if batch.path.endswith("b") and batch.stop == 3 * len(DATA):
            log_call(tmp_path / "b is done")
        if batch.path.endswith("a"):
            wait_until((tmp_path / "b is done").exists)
        return total(batch)

    assert sum(ba.lines(paths).map(fn, workers=2)) == 6 * SUM


def test_leaving_the_loop_ends_slow_calls(make, tmp_path):
    def fn(batch):
        if batch.start:
            log_call(tmp_path / "pid", f"{os.getpid()} ")
            time.sleep(600)

    for _ in ba.lines(make(DATA)).map(fn, workers=2):
        wait_until(lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text())
        break
    assert not any(psutil.pid_exists(int(pid)) for pid in (tmp_path / "pid").read_text().split())


@each_carrier
def test_ordered_results_before_a_failure_arrive(make, options):
    received = []
    with pytest.raises(ValueError, match="oops"):
        for numbers in ba.lines(make(DATA + b"oops\n" + DATA)).map(
            lambda b: list(map(int, b)), batch_bytes=8000, **options
        ):
            received += numbers
    assert received == list(range(len(received)))
    assert len(received) >= 400_000 - 1000


@each_parallel_carrier
def test_ordered_failure_waits_its_turn(make, options):
    def fn(batch):
        return time.sleep(0.6) if batch.start == 0 else {}[batch.start]

    results = ba.lines(make(DATA)).map(fn, **options)
    assert next(results) is None
    with pytest.raises(KeyError, match=r"^8192"):
        next(results)


@each_parallel_carrier
@pytest.mark.parametrize("offset", [0, 20_000, 1_500_000])
def test_ordered_failure_is_raised_while_the_others_wait_for_room(make, options, offset):
    def fn(batch):
        return 1 / 0 if batch.start <= offset < batch.stop else batch.stop

    stops = [0]
    with pytest.raises(ZeroDivisionError):
        stops.extend(ba.lines(make(b"header\n" + b"across blocks\n" * 4_000_000)).map(fn, **options))
    assert offset - (1 << 20) <= stops[-1] <= offset


def test_ordered_refuses_what_cannot_be_ordered(make):
    source = ba.lines(make(DATA))
    for options in ({"sync": True}, {"schedule": ba.Schedule.static(2)}):
        with pytest.raises(ValueError, match="ordered=False"):
            source.map(total, **options)
        assert sum(source.map(total, ordered=False, **options)) == SUM
    with pytest.raises(ValueError, match="checkpoint"):
        source.map(total, checkpoint="state")


def drain(shared):
    return sum(total(batch) for batch in shared)


@pytest.mark.parametrize("make_pool", [ThreadPoolExecutor, multiprocessing.get_context("spawn").Pool])
def test_share_over_epochs(make, make_pool):
    paths = [make(DATA), make(gzip.compress(DATA, 1), "packed")]
    with make_pool(3) as pool, ba.lines(paths).share() as shared:
        for _ in range(3):
            assert sum(pool.map(drain, [shared] * 3)) == 2 * SUM
            assert drain(shared) == 0
            shared.reinitialize()
        copy = pickle.loads(pickle.dumps(shared))
    with pytest.raises(ba.StaleHandleError):
        drain(copy)


@pytest.mark.parametrize("options", [{}, {"steal": False}, {"batch_bytes": 100}], ids=str)
def test_dropped_iterators_lose_nothing(make, options):
    paths, expected = [make(gzip.compress(DATA[:80_000]), "packed"), make(DATA[:80_000])], 2 * sum(range(10_000))
    with ba.lines(paths).share(**options) as shared:
        assert sum(map(total, iter(lambda: next(iter(shared), None), None))) == expected
        shared.reinitialize()
        stale = iter(shared)
        next(stale)
        shared.reinitialize()
        stale.close()
        peeked = [total(next(iterator)) for iterator in [iter(shared) for _ in range(3)]]
        assert sum(peeked) + drain(pickle.loads(pickle.dumps(shared))) == expected


def test_shared_batches_can_be_kept(make):
    with ba.csv(make(b"n\n" + DATA)).share(batch_bytes=10_000) as shared:
        assert b"".join(batch.buffer for batch in list(shared)) == DATA
