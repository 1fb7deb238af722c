"""Real threads and processes cover each block exactly once."""

import multiprocessing
import signal
import threading
from array import array
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import joblib
import pytest

import blockalloc as ba

from support import run_python, start_python

NBLOCKS = 200_000
EVERY_BLOCK = list(range(NBLOCKS))
MUTEX_WORD = 0

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def drain(scan):
    return list(scan.worker())


def drain_without_the_gil(scan):
    worker, out, blocks = scan.worker(), array("Q", [0] * 7), []
    while count := worker.fill(out):
        blocks += out[:count]
    return blocks


def joined(parts):
    return sorted(block for part in parts for block in part)


@pytest.mark.parametrize("steal", [False, True])
@pytest.mark.parametrize("schedule", [ba.Schedule.postgres(), ba.Schedule.static(2), ba.Schedule.fixed(1)], ids=repr)
def test_threads(schedule, steal):
    table = ba.SyncScanTable()
    table.report_location("key", 1600)
    scan = ba.ParallelScan(NBLOCKS, schedule=schedule, steal=steal, sync=table, key="key")
    with scan, ThreadPoolExecutor(6) as pool:
        assert joined(pool.map(drain_without_the_gil, [scan] * 6)) == EVERY_BLOCK
        assert scan.startblock == 1600


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_running_pool(method):
    with multiprocessing.get_context(method).Pool(3) as pool:
        for options in ({}, {"steal": True, "schedule": ba.Schedule.static(1)}):
            with ba.ParallelScan(NBLOCKS, **options) as scan:
                assert joined(pool.map(drain, [scan] * 3)) == EVERY_BLOCK


def test_executor_and_joblib():
    with ProcessPoolExecutor(2) as pool, ba.ParallelScan(NBLOCKS) as scan:
        assert joined(pool.map(drain, [scan] * 2)) == EVERY_BLOCK
        scan.reinitialize()
        assert joined(joblib.Parallel(2)([joblib.delayed(lambda: list(scan.worker()))()] * 2)) == EVERY_BLOCK
    joblib.externals.loky.get_reusable_executor().shutdown()


def test_unrelated_process_attaches_by_name_and_finds_the_sync_table():
    table = ba.SyncScanTable()
    table.report_location(b"key", 32)
    with ba.ParallelScan(100, sync=table, key=b"key", name="by name") as scan:
        assert run_python("print(ba.ParallelScan.attach('by name').worker().nextpage())") == "32"
        assert drain(scan) == [*range(33, 100), *range(32)]


def test_default_table_is_shared_between_processes(regions):
    ba.SyncScanTable.default().report_location("key", 48)
    assert run_python("print(ba.SyncScanTable.default().get_location('key', 100))") == "48"
    assert ba.SyncScanTable.default().get_location(b"key", 100) == 0


@pytest.mark.parametrize("signum", [signal.SIGKILL, signal.SIGSTOP])
def test_spinlock_is_taken_over(signum):
    holder = (
        f"ba.ParallelScan.attach('held')._region.mapping().store({MUTEX_WORD}, 1); print(flush=True); time.sleep(60)"
    )
    with ba.ParallelScan(10, name="held") as scan, start_python(holder) as process:
        process.stdout.readline()
        process.send_signal(signum)
        try:
            assert scan._region.mapping().load(MUTEX_WORD) == 1
            assert drain(scan) == list(range(10))
        finally:
            process.kill()


def test_stopped_worker_loses_its_unread_rest():
    code = "w = ba.ParallelScan.attach('stop').worker(); print(w.nextpage(), flush=True); input(); print(list(w))"
    scan = ba.ParallelScan(1000, schedule=ba.Schedule.static(1), steal=True, name="stop")
    with scan, start_python(code, stdin=-1) as process:
        assert process.stdout.readline() == "0\n"
        process.send_signal(signal.SIGSTOP)
        stolen = drain(scan)
        process.send_signal(signal.SIGCONT)
        assert (sorted(stolen), process.communicate("\n")[0]) == (list(range(1, 1000)), "[]\n")


def test_racing_starts_agree_while_the_hint_moves():
    table, barrier = ba.SyncScanTable(), threading.Barrier(4)

    def race(scan, hint):
        barrier.wait()
        table.report_location(1, 16 * hint)
        return drain(scan)

    with ThreadPoolExecutor(4) as pool:
        for _ in range(200):
            with ba.ParallelScan(100, sync=table, key=1) as scan:
                assert joined(pool.map(race, [scan] * 4, range(4))) == list(range(100))


def test_sharing_a_worker_is_an_error_or_exact():
    worker = ba.ParallelScan(2**24, schedule=ba.Schedule.fixed(2**16)).worker()

    def share(_):
        out, count = array("I", bytes(4 * 2**16)), 0
        while True:
            try:
                filled = worker.fill(out)
            except RuntimeError as error:
                assert "each thread" in str(error)
                continue
            if not filled:
                return count
            count += filled

    with ThreadPoolExecutor(3) as pool:
        assert sum(pool.map(share, range(3))) == 2**24


def test_close_during_fill():
    scan = ba.ParallelScan(2**32 - 2)
    worker, started = scan.worker(), threading.Event()

    def fill_for_ever():
        out = array("Q", bytes(8 * 8192))
        while worker.fill(out):
            started.set()

    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(fill_for_ever)
        started.wait()
        scan.close()
        with pytest.raises(ba.StaleHandleError, match="closed"):
            future.result()
