"""Bad arguments, stale handles and damaged regions raise clear errors, and nothing leaks."""

import ctypes
import os
import pickle
import signal
import sysconfig

import numpy as np
import pytest

import blockalloc as ba
from blockalloc.allocator.worker import Worker

from support import open_descriptors, run_python


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: ba.ParallelScan(-1), ValueError, "nblocks"),
        (lambda: ba.ParallelScan(2**32 - 1), ValueError, "nblocks"),
        (lambda: ba.ParallelScan(1.5), TypeError, "nblocks"),
        (lambda: ba.ParallelScan(1, schedule="postgres"), TypeError, "schedule"),
        (lambda: ba.ParallelScan(1, sync=True, key=1), TypeError, "sync"),
        (lambda: ba.ParallelScan(1, sync=ba.SyncScanTable()), ValueError, "key"),
        (lambda: ba.ParallelScan(1, sync=ba.SyncScanTable(), key=1.5), TypeError, "key"),
        (lambda: ba.ParallelScan(1, name="../up"), ValueError, "name"),
        (lambda: ba.ParallelScan(1).worker().next_chunk(0), ValueError, "limit"),
        (lambda: ba.ParallelScan(1).worker().fill(np.zeros(4)), TypeError, "uint32"),
        (lambda: ba.ParallelScan(1).worker().fill(np.zeros(4, "i4")), TypeError, "uint32"),
        (lambda: ba.ParallelScan(1).worker().fill(np.zeros(4, np.dtype("u8").newbyteorder())), TypeError, "native"),
        (lambda: ba.ParallelScan(1).worker().fill(np.zeros(0, "u8")), ValueError, "empty"),
        (lambda: ba.ParallelScan(1).worker().fill(np.zeros(8, "u8")[::2]), ValueError, "contiguous"),
        (lambda: ba.ParallelScan(1).worker().fill(np.frombuffer(bytes(8), "u8")), ValueError, "writable"),
        (lambda: pickle.dumps(ba.ParallelScan(1).worker()), TypeError, "send the scan"),
        (lambda: ba.Schedule.fixed(0), ValueError, "size"),
        (lambda: ba.Schedule(), TypeError, "postgres"),
        (lambda: ba.SyncScanTable().report_location(1, -16), ValueError, "block"),
        (lambda: ba.ParallelScan.attach("never made"), ba.StaleHandleError, "never created"),
        (lambda: ba.ParallelScan.__new__(ba.ParallelScan).worker(), ValueError, "initialised"),
        (lambda: ba.SyncScanTable.__new__(ba.SyncScanTable).get_location(1, 1), ValueError, "initialised"),
        (lambda: Worker.__new__(Worker).nextpage(), TypeError, "ParallelScan.worker"),
    ],
)
def test_bad_arguments(call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_closed_scan():
    with ba.ParallelScan(10) as scan:
        worker = scan.worker()
    scan.close()
    for use in (scan.worker, scan.reinitialize, worker.nextpage, worker.next_chunk, lambda: pickle.dumps(scan)):
        with pytest.raises(ValueError, match="closed"):
            use()


def test_stale_pickle_fails_on_use_and_a_reused_name_is_not_mistaken():
    with ba.ParallelScan(10, name="reused") as scan:
        pickled = pickle.dumps(scan)
        with pytest.raises(FileExistsError, match="in use"):
            ba.ParallelScan(10, name="reused")
    stale = pickle.loads(pickled)
    with pytest.raises(ba.StaleHandleError, match="closed"):
        stale.worker()
    with ba.ParallelScan(10, name="reused"), pytest.raises(ba.StaleHandleError, match="reused"):
        stale.worker()


def test_scan_outlives_its_sync_table():
    table = ba.SyncScanTable()
    scan = ba.ParallelScan(3, sync=table, key=1)
    table._region.close()
    assert list(pickle.loads(pickle.dumps(scan)).worker()) == [0, 1, 2]


def test_forked_worker_is_refused_and_the_child_unlinks_nothing():
    code = """
        scan = ba.ParallelScan(10, name="forked")
        worker = scan.worker()
        handle = worker.ctypes
        if os.fork() == 0:
            try:
                worker.nextpage()
            except ba.StaleHandleError as error:
                print("fork" in str(error), handle.nextpage(handle.state), scan.worker().nextpage())
            scan.close()
            sys.exit()
        os.wait()
        print(ba.ParallelScan.attach("forked").worker().nextpage())
    """
    assert run_python(code).split() == ["True", "-2", "0", "1"]


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda data: b"", "corrupt"),
        (lambda data: data[:600], "cut short"),
        (lambda data: b"X" + data[1:], "not ours"),
        (lambda data: data[:8] + b"\x63" + data[9:], "layout 99"),
        (lambda data: data[:55] + b"\xff" + data[56:], "corrupt"),
        (lambda data: data[:520] + b"\x7f" * 8 + data[528:], "corrupt"),
    ],
)
def test_damaged_region(regions, damage, words):
    with ba.ParallelScan(10, name="damaged"):
        (path,) = regions.iterdir()
        path.write_bytes(damage(path.read_bytes()))
        with pytest.raises(ba.StaleHandleError, match=words):
            ba.ParallelScan.attach("damaged").worker()


def test_garbage_in_the_sync_table_costs_no_blocks():
    table = ba.SyncScanTable()
    table.report_location("key", 16)
    table._region.mapping().store(2, 2**63)
    assert list(ba.ParallelScan(40, sync=table, key="key").worker()) == list(range(40))


def test_folder_must_be_private_and_real(regions, tmp_path):
    regions.chmod(0o755)
    with pytest.raises(PermissionError, match="0700"):
        ba.ParallelScan(1)
    regions.rmdir()
    (tmp_path / "elsewhere").mkdir(0o700)
    regions.symlink_to(tmp_path / "elsewhere")
    with pytest.raises(PermissionError, match="real folder"):
        ba.ParallelScan(1)


def test_next_creator_sweeps_only_what_nobody_holds(regions):
    with ba.ParallelScan(1):
        (live,) = regions.iterdir()
        assert live.stat().st_mode & 0o777 == 0o600
        run_python("scan = ba.ParallelScan(1, name='orphan'); os.kill(os.getpid(), 9)", returncode=-signal.SIGKILL)
        assert len(os.listdir(regions)) == 2
        ba.ParallelScan(1, name="orphan").close()
        assert list(regions.iterdir()) == [live]


def test_no_room_is_an_error_not_a_sigbus(regions):
    code = """
        import resource
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        try:
            ba.ParallelScan(1)
        except OSError as error:
            print(error.__notes__)
    """
    assert "BLOCKALLOC_SHM_DIR" in run_python(code)
    assert not os.listdir(regions)


def test_nothing_leaks(regions):
    before = open_descriptors()
    for _ in range(300):
        with ba.ParallelScan(10, sync=ba.SyncScanTable(), key=1) as scan:
            pickle.loads(pickle.dumps(scan)).worker().nextpage()
        ba.ParallelScan(10).worker().nextpage()
    assert open_descriptors() <= before
    assert not os.listdir(regions)
    with open("/proc/self/maps") as maps:
        assert str(regions) not in maps.read()


def test_handle_keeps_its_worker_alive_and_shares_its_place():
    handle = ba.ParallelScan(10, schedule=ba.Schedule.fixed(6)).worker().ctypes
    count = ctypes.c_uint64()
    assert handle.nextpage(handle.state) == 0
    runs = [(handle.next_chunk(handle.state, limit, ctypes.byref(count)), count.value) for limit in (2, 0, 0, 0)]
    assert runs == [(1, 2), (3, 3), (6, 4), (-1, 0)]


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="needs a free-threaded Python")
def test_no_module_turns_the_gil_back_on():
    code = """
        import contextlib, importlib, pkgutil
        for module in pkgutil.walk_packages(ba.__path__, "blockalloc."):
            if not any(optional in module.name for optional in ("dask", "parquet", "plot", "remote")):
                with contextlib.suppress(ImportError):  # it needs an extra
                    importlib.import_module(module.name)
        print(sys._is_gil_enabled())
    """
    assert run_python(code) == "False"
