"""One sequential part feeds every worker."""

import gzip
import operator
import os
import threading
import time

import pytest

import blockalloc as ba
from blockalloc.runtime.shared import batchqueue

from packings import WITH_SEEK_POINTS, noisy_lines
from support import die, first_time, log_call, numbered, run_python, total, wait_until

COUNT = 800_000
DATA = numbered(COUNT)
PACKED = gzip.compress(DATA, 1)
SUM = sum(range(COUNT))


def meeting(folder, count, then=total, when=lambda batch: True):
    """A function that goes on only once `count` workers are inside it together."""

    def fn(batch):
        if when(batch) and not (folder / "met").exists():
            log_call(folder / "arrived")
            wait_until(lambda: (folder / "arrived").stat().st_size >= count)
            (folder / "met").touch()
        return then(batch)

    return fn


@pytest.mark.parametrize("threads", [False, True])
@pytest.mark.parametrize("operation", ["reduce", "ordered", "unordered", "write", "aggregate"])
def test_all_workers_are_in_one_file_at_once(make, tmp_path, threads, operation):
    source, options, fn = ba.lines(make(PACKED)), {"workers": 4, "threads": threads}, meeting(tmp_path, 4)
    if operation == "reduce":
        assert source.reduce(fn, operator.add, **options) == SUM
    elif operation == "aggregate":
        assert dict(source.aggregate(lambda batch: {0: fn(batch)}, operator.add, **options)) == {0: SUM}
    elif operation == "write":
        source.write(tmp_path / "out", meeting(tmp_path, 4, lambda batch: batch.data), **options)
        assert (tmp_path / "out").read_bytes() == DATA
    else:
        assert sum(source.map(fn, ordered=operation == "ordered", **options)) == SUM


def test_converted_csv_keeps_its_header_and_offsets(make, tmp_path):
    path = make(("n;text\n" + "".join(f'{n};"é\n{n}"\n' for n in range(40_000))).encode("utf-16"))
    fn = meeting(tmp_path, 3, lambda batch: (batch.path, batch.start, batch.stop, batch.header, list(batch)))
    paths, starts, stops, headers, rows = zip(*ba.csv(path).map(fn, workers=3), strict=True)
    assert (set(paths), starts[1:], set(map(tuple, headers))) == ({str(path)}, stops[:-1], {("n", "text")})
    assert [row for some in rows for row in some] == [[str(n), f"é\n{n}"] for n in range(40_000)]


def test_workers_that_must_wait_help_with_the_file_that_is_due(make, tmp_path):
    def fn(batch):
        if not batch.path.endswith("a"):
            return bytes(8 << 20)  # which soon uses up its worker's credit
        log_call(tmp_path / "threads", f"{threading.get_ident()} ")
        time.sleep(0.01)
        return b""

    paths = [make(PACKED, "a"), *(make(gzip.compress(DATA[:800_000], 1), name) for name in "bc")]
    for _ in ba.lines(paths).map(fn, workers=3, threads=True, batch_bytes=100_000):
        pass
    assert len(set((tmp_path / "threads").read_text().split())) == 3


def test_nothing_is_handed_over_without_stealing(make, monkeypatch):
    monkeypatch.setattr(batchqueue.Producer, "put", pytest.fail)
    assert ba.lines(make(PACKED)).reduce(total, operator.add, workers=3, threads=True, steal=False) == SUM


@pytest.mark.parametrize("batch_bytes", [None, 3_000_000])
def test_batches_that_are_kept_never_change_and_long_ones_pass(make, batch_bytes):
    data = DATA + b"x" * 20_000_000 + b"\n" + DATA
    source = ba.lines(make(gzip.compress(data, 1)))
    assert (
        b"".join(list(source.map(lambda batch: batch.buffer, workers=3, threads=True, batch_bytes=batch_bytes))) == data
    )


@pytest.mark.parametrize("victim", ["reader", "helper"])
@pytest.mark.parametrize("name", ["BGZF", "bz2"])
@pytest.mark.long
def test_either_side_may_be_killed(make, tmp_path, victim, name):
    def init():
        method = "put" if victim == "reader" else "take"
        original, calls = getattr(batchqueue.Helper, method), []

        def dying(*arguments):
            if done := original(*arguments):
                calls.append(None)
            return die() if len(calls) == 9 and first_time(tmp_path / f"died {run}") else done

        setattr(batchqueue.Helper, method, dying)

    data = noisy_lines(60_000)
    source, options = ba.lines(make(WITH_SEEK_POINTS[name](data))), {"workers": 3, "init": init, "batch_bytes": 40_000}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NOT_FOR_LATER_TESTS", f"{victim} {name}")  # so that the patched workers are not used again
        run = "ordered"
        assert b"".join(source.map(lambda batch: time.sleep(0.005) or batch.data, **options)) == data
        run = "reduce"
        assert source.reduce(lambda batch: time.sleep(0.005) or batch.count(), operator.add, **options) == 60_000
    assert len(list(tmp_path.glob("died*"))) == 2


def test_a_poison_record_is_named(make):
    with pytest.raises(ba.WorkerLostError, match="input, bytes"):
        ba.lines(make(PACKED)).reduce(lambda batch: die() if b"0400000" in batch.data else 0, max, workers=3)


def test_a_stopped_helper_holds_up_only_its_batch(make, tmp_path):
    def fn(batch):
        if batch.start == 0:
            wait_until(lambda: (tmp_path / "done").exists())
        return len(batch.buffer)

    results, remaining = ba.lines(make(PACKED)).map(fn, ordered=False, workers=3), len(DATA)
    while remaining > 9000:
        remaining -= next(results)
    (tmp_path / "done").touch()
    assert list(results) == [remaining]


def test_an_ordered_failure_comes_after_all_earlier_results(make):
    received = []
    with pytest.raises(ValueError, match="line 400001 "):
        source = ba.lines(make(gzip.compress(DATA[:3_200_000] + b"oops\n" + DATA, 1)))
        received.extend(source.map(lambda batch: (total(batch), batch.stop)[1], workers=3, batch_bytes=8000))
    assert received == sorted(received)
    assert 3_200_000 - 8000 < received[-1] <= 3_200_000


@pytest.mark.parametrize("after", [{"workers": 0}, {"workers": 3}], ids=str)
def test_resume_with_holes(make, tmp_path, after):
    def holes(batch):
        if batch.start > 5_000_000:
            wait_until(between.is_set)
            raise KeyError
        if batch.start <= 1_000_000 < batch.stop or batch.start <= 2_000_000 < batch.stop:
            time.sleep(600)
        if batch.start <= 1_500_000 < batch.stop:
            time.sleep(0.5)  # so that it is reported
            between.set()
        return total(batch)

    between = threading.Event()
    source, options = ba.lines(make(PACKED)), {"checkpoint": tmp_path / "state", "checkpoint_key": 1}
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyError):
        patch.setattr(batchqueue.Helper, "demand", lambda *_: (True, 1))  # so that the reader itself never sleeps
        patch.setattr(batchqueue.Helper, "put", lambda *a: wait_until(lambda: batchqueue.Producer.put(*a)) or True)
        source.reduce(holes, operator.add, workers=4, threads=True, batch_bytes=200_000, **options)
    assert (tmp_path / "state").read_bytes().partition(b'"gaps"')[2].partition(b'"entries"')[0].count(b"[0, ") >= 3
    calls = []
    assert source.reduce(total, operator.add, progress=lambda *pair: calls.append(pair), **options, **after) == SUM
    assert calls[-1] == (len(PACKED), len(PACKED))


def test_it_needs_little_shared_folder_and_leaves_nothing_open(make, regions):
    code = """
        import gc, psutil
        gc.disable()
        sizes, me = [], psutil.Process()
        for _ in range(3):
            for _ in ba.lines(sys.argv[1]).map(ba.Batch.count, workers=3):
                sizes.append(sum(entry.stat().st_size for entry in os.scandir(sys.argv[2])))
        files = [os.readlink(entry) for p in [me, *me.children()] for entry in os.scandir(f"/proc/{p.pid}/fd")
                 if os.path.exists(entry)]
        print(max(sizes) < 100_000, [file for file in files if "blockalloc" in file and "sync" not in file])
    """
    assert run_python(code, make(PACKED), regions) == "True []"
    assert not os.listdir(regions)


@pytest.mark.parametrize(("limit", "piped"), [(100_000, False), (3_000_000, True)])
def test_a_limit_on_file_size(make, limit, piped):
    code = f"""
        import resource
        resource.setrlimit(resource.RLIMIT_FSIZE, ({limit}, {limit}))
        print(sum(ba.lines(open(sys.argv[1], "rb") if {piped} else sys.argv[1]).map(ba.Batch.count, workers=3)))
    """
    assert run_python(code, make(PACKED)) == str(COUNT)
