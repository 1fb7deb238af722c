"""Naming files, files that change, and what a batch's bytes are worth."""

import operator
import os
import pickle
import threading

import numpy as np
import pytest

import blockalloc as ba

from support import CARRIERS, numbered, run_python, total

DATA = numbered(300_000)
SUM = sum(range(300_000))


def names(paths):
    return list(ba.lines(paths).map(lambda batch: batch.data.decode(), workers=0))


def test_globs_and_folders_expand_in_sorted_order(make, tmp_path):
    for name in ("b.log", "a.log", "sub/c.log", "a[1].log", ".hidden"):
        make(name.encode(), name)
    (tmp_path / "sub" / "loop").symlink_to(tmp_path)
    assert names(tmp_path) == ["a.log", "a[1].log", "b.log", "sub/c.log"]
    assert names([tmp_path / "b.log", f"{tmp_path}/?.log"]) == ["b.log", "a.log", "b.log"]
    assert names(os.fsencode(tmp_path / "a[1].log")) == ["a[1].log"]


def test_a_subclass_of_str_is_a_path(make):
    assert list(ba.lines(np.array([str(make(b"a"))])).map(list)) == [[b"a"]]


def test_nothing_to_read_is_an_error(tmp_path):
    for path in (tmp_path / "*.log", tmp_path / "missing", tmp_path):
        with pytest.raises(FileNotFoundError):
            ba.lines(path)
    with pytest.raises(ValueError, match="empty"):
        ba.lines([])
    with pytest.raises(TypeError, match="paths"):
        ba.lines(3)


def test_relative_path_survives_a_change_of_folder(make, tmp_path, monkeypatch):
    make(b"1\n")
    monkeypatch.chdir(tmp_path)
    source = ba.lines("input")
    monkeypatch.chdir("/")
    assert list(source.map(lambda batch: batch.path)) == ["input"]


def test_special_files_are_never_reported_as_empty(tmp_path):
    os.mkfifo(tmp_path / "fifo")
    for path, words in ((tmp_path, "pipe"), ("/dev/zero", "device"), ("/proc/self/status", "/proc")):
        with pytest.raises(ba.FormatError, match=words):
            ba.lines(path).reduce(ba.Batch.count, operator.add)


def rewrite(path):
    with open(path, "r+b") as file:
        file.seek(len(DATA) // 2)
        file.write(b"9")
    os.utime(path, ns=(0, 0))


def rotate(path):
    path.write_bytes(b"1" + DATA[1:] + DATA)


def replace(path):
    path.with_name("new").write_bytes(DATA)
    path.with_name("new").replace(path)


@pytest.mark.parametrize("change", [lambda path: os.truncate(path, len(DATA) // 2), rewrite, rotate])
def test_change_under_an_open_file(make, change):
    path = make(DATA)
    results = ba.lines(path).map(total, workers=0)
    next(results)
    change(path)
    with pytest.raises(ba.FileChangedError, match="input was truncated"):
        list(results)


@pytest.mark.parametrize("change", [os.unlink, replace, rotate])
def test_change_before_a_file_is_opened(make, change):
    path = make(DATA)
    results = ba.lines(path).map(total)
    change(path)
    with pytest.raises(ba.FileChangedError):
        list(results)


def test_appends_are_not_read_and_not_an_error(make):
    path, done = make(DATA), threading.Event()
    results = ba.lines(path).map(total, batch_bytes=20_000)

    def append():
        with open(path, "ab", buffering=0) as file:
            while not done.wait(0.0005):
                file.write(b"1\n")

    thread = threading.Thread(target=append)
    thread.start()
    try:
        assert sum(results) == SUM
    finally:
        done.set()
        thread.join()
    assert sum(ba.lines(path).map(total)) > SUM


@pytest.mark.parametrize(
    "keep",
    [
        lambda batch: batch.buffer[:],
        lambda batch: np.frombuffer(batch.buffer, "u1"),
        lambda batch: np.ndarray(len(batch.buffer), "u1", batch.buffer),
    ],
)
def test_what_is_kept_never_changes(make, keep):
    assert b"".join(list(ba.lines(make(DATA)).map(keep, workers=0, batch_bytes=50_000))) == DATA


def test_kept_iterator_still_works(make):
    iterators = list(ba.lines(make(DATA)).map(iter, workers=0, batch_bytes=50_000))
    assert sum(map(total, iterators)) == SUM


@pytest.mark.parametrize("kind", ["lines", "csv"])
def test_half_read_batch_in_a_garbage_cycle(make, kind):
    code = """
        import gc
        (batch,) = getattr(ba, sys.argv[2])(sys.argv[1]).map(lambda batch: batch, workers=0)
        next(iter(batch))
        batch.state = batch
        del batch
        print(gc.collect() > 0)
    """
    assert run_python(code, make(b"a\nb\nc\n"), kind) == "True"


def test_batch_attributes(make):
    (batch,) = ba.lines(make(b"a\nb")).map(lambda batch: batch, workers=0)
    assert (batch.data, batch.start, batch.stop, batch.state, batch.buffer.readonly) == (b"a\nb", 0, 3, None, True)
    assert list(batch) == list(batch) == [b"a\n", b"b"]
    assert not hasattr(batch, "array")
    assert not hasattr(batch, "header")
    with pytest.raises(TypeError, match=r"batch\.data"):
        pickle.dumps(batch)


@pytest.mark.long
def test_ten_thousand_files_under_256_descriptors(tmp_path):
    for number in range(10_000):
        (tmp_path / f"{number:05}").write_bytes(b"%d\n" % number)
    code = f"""
        import operator, resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        source = ba.lines(sys.argv[1])
        for options in {CARRIERS}:
            assert source.reduce(lambda batch: int(batch.data), operator.add, **options) == sum(range(10_000))
        print(list(source.map(lambda batch: int(batch.data))) == list(range(10_000)))
    """
    assert run_python(code, tmp_path) == "True"


def test_evict_drops_even_dirty_pages_of_just_that_file(make):
    def is_cached(path):
        with open(path, "rb") as file:
            try:
                return os.preadv(file.fileno(), [bytearray(len(DATA))], 0, os.RWF_NOWAIT) == len(DATA)
            except BlockingIOError:
                return False
            except (AttributeError, OSError):
                pytest.skip("this Python or file system does not say what is cached")

    evicted, other = make(DATA, "evicted"), make(DATA, "other")
    ba.evict(evicted)
    assert is_cached(other)
    assert not is_cached(evicted)
    assert evicted.read_bytes() == DATA
