"""Starting, reusing and stopping workers."""

import operator
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

import blockalloc as ba

from support import numbered, run_python, start_python, total, wait_until

DATA = numbered(200_000)
SUM = sum(range(200_000))

SLOW_SCAN = """
    import ctypes, signal
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell starts background jobs with it ignored
    def fn(batch):
        os.write(1, b"%d\\n" % os.getpid())
        ctypes.PyDLL(None).sleep(600) if sys.argv[2] == "GIL" else time.sleep(600)
    ba.lines(sys.argv[1]).reduce(fn, max, workers=2, threads=sys.argv[2] == "threads")
"""


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def in_a_worker(path, fn, **options):
    return ba.lines(path).reduce(lambda batch: fn(), max, **{"workers": 1, **options})


@pytest.mark.parametrize("mode", ["processes", "threads"])
def test_ctrl_c_in_a_slow_call(make, regions, mode):
    with start_python(SLOW_SCAN, make(DATA), mode, start_new_session=True) as process:
        pids = [int(process.stdout.readline()) for _ in range(2)]
        os.killpg(process.pid, signal.SIGINT)
        _, err = process.communicate(timeout=20)
    assert (err.count("Traceback"), err.splitlines()[-1]) == (1, "KeyboardInterrupt")
    assert all(map(is_gone, pids))
    assert not os.listdir(regions)


def test_workers_follow_a_killed_parent_even_holding_the_gil(make):
    with start_python(SLOW_SCAN, make(DATA), "GIL") as process:
        pids = [int(process.stdout.readline()) for _ in range(2)]
        process.kill()
    wait_until(lambda: all(map(is_gone, pids)))


def test_subprocesses_of_a_worker_still_hear_ctrl_c(make):
    def fn():
        return subprocess.run(["sh", "-c", "kill -INT $$; sleep 5"]).returncode

    assert in_a_worker(make(b"a"), fn) == -signal.SIGINT


@pytest.mark.long
def test_a_thousand_scans_leave_nothing(make, regions):
    code = """
        import contextlib, gc, psutil
        from blockalloc.runtime.executors.processes import pool
        pool.IDLE_SECONDS = 0.5
        gc.disable()
        me, source = psutil.Process(), ba.lines(sys.argv[1])
        before = me.num_fds()
        for number in range(1000):
            with contextlib.suppress(ZeroDivisionError, ba.WorkerLostError):
                if number % 10 == 0:
                    source.reduce(lambda batch: 1 / 0, max, workers=2, threads=number % 20 == 0)
                elif number % 10 == 1:
                    next(source.map(ba.Batch.count, workers=2))
                elif number % 200 == 2:
                    source.reduce(lambda batch: os._exit(1), max, workers=2, retries=0)
                else:
                    source.reduce(ba.Batch.count, max, workers=2)
        while me.children():
            time.sleep(0.05)
        print(me.num_fds() - before, os.listdir(sys.argv[2]))
    """
    assert run_python(code, make(DATA[:40_000]), regions) == "0 []"


def test_scans_from_threads_and_inside_a_map(make):
    source = ba.lines(make(DATA))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda _: source.reduce(total, operator.add, workers=2), range(8))) == [SUM] * 8
    outer = [(part, source.reduce(total, operator.add)) for part in source.map(total, batch_bytes=400_000)]
    assert (sum(part for part, _ in outer), {inner for _, inner in outer}) == (SUM, {SUM})


def test_workers_outlive_the_thread_that_started_them(make, monkeypatch):
    monkeypatch.setenv("FORCES_NEW_WORKERS", "1")
    with ThreadPoolExecutor(1) as pool:
        pid = pool.submit(in_a_worker, path := make(b"a"), os.getpid).result()
    time.sleep(0.3)
    assert in_a_worker(path, os.getpid) == pid


def test_scan_inside_a_worker_and_after_a_fork(make):
    code = """
        import operator
        source = ba.lines(sys.argv[1])
        count = lambda: source.reduce(ba.Batch.count, operator.add, workers=2)
        running = source.map(ba.Batch.count, workers=2, batch_bytes=1000)
        first = next(running)
        if os.fork() == 0:
            print(count())
            sys.exit()
        os.wait()
        print(first + sum(running), source.reduce(lambda batch: count(), max, workers=1, batch_bytes=10**7))
    """
    assert run_python(code, make(DATA)).split() == ["200000"] * 3


def test_reused_workers_keep_up_with_the_caller(make, tmp_path, monkeypatch):
    path = make(b"a")
    pid = in_a_worker(path, os.getpid)
    assert in_a_worker(path, os.getpid) == pid
    os.kill(pid, signal.SIGKILL)
    wait_until(lambda: is_gone(pid))
    assert in_a_worker(path, os.getpid) != pid

    monkeypatch.setenv("SETTING", "new")
    assert in_a_worker(path, lambda: os.environ["SETTING"]) == "new"
    monkeypatch.chdir(tmp_path)
    assert in_a_worker(path, os.getcwd) == str(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    for value in (1, 22):
        make(b"VALUE = %d" % value, "edited.py")
        assert in_a_worker(path, lambda: __import__("edited").VALUE) == value


def test_thread_pools_are_limited_unless_the_user_set_them(make, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.delenv("OPENBLAS_NUM_THREADS", raising=False)
    monkeypatch.setenv("MKL_NUM_THREADS", "7")
    limits = in_a_worker(
        make(b"a"), lambda: (os.environ["OPENBLAS_NUM_THREADS"], os.environ["MKL_NUM_THREADS"]), workers=None
    )
    assert limits == (str(len(os.sched_getaffinity(0))), "7")
    assert (
        in_a_worker(make(b"a"), lambda: os.environ["OPENBLAS_NUM_THREADS"], workers=len(os.sched_getaffinity(0))) == "1"
    )


def test_module_that_scans_on_import_is_explained(make, tmp_path):
    make(b"import blockalloc as ba\ndef fn(batch): return 1\nba.lines(__file__).reduce(fn, max)\n", "job.py")
    done = subprocess.run([sys.executable, "-c", "import job"], cwd=tmp_path, capture_output=True, text=True)
    assert "starts a scan of its own on import" in done.stderr


def test_exit_with_a_map_still_open_is_quiet(make, regions):
    code = "results = ba.lines(sys.argv[1]).map(lambda batch: os.getpid(), batch_bytes=999); print(next(results))"
    with start_python(code, make(DATA)) as process:
        out, err = process.communicate(timeout=20)
    assert (err, is_gone(int(out)), os.listdir(regions)) == ("", True, [])
