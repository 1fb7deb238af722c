import errno
import fcntl
import multiprocessing
import os
import pickle
import signal
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import blockalloc as ba
from blockalloc.allocator.extents import STATE_WORDS, Extents
from blockalloc.allocator.region import Region
from blockalloc.io import hints
from blockalloc.io.append.writeback import Writeback
from blockalloc.reference import extents as oracle

from support import open_descriptors, run_python

MIB = 1 << 20


@given(st.lists(st.integers(1, 100) | st.integers(1, 100 * MIB), max_size=40))
def test_extents_match_the_oracle(sizes):
    compiled, expected = Extents(Region.create("writer", STATE_WORDS).mapping()), oracle.Extents()
    assert [compiled.reserve(size) for size in sizes] == [expected.reserve(size) for size in sizes]


def test_growth_doubles_up_to_its_cap():
    extents = oracle.Extents()
    growths = [len(growth) // MIB for _ in range(200) if (growth := extents.reserve(MIB)[1])]
    assert growths == [1, 1, 2, 4, 8, 16, 32, 64, 64, 64]


@given(st.lists(st.tuples(st.integers(0, 60), st.integers(0, 9)), max_size=20), st.integers(0, 40))
def test_writeback_matches_the_oracle(extents, flush_after):
    issued, expected, queue = [], [], []
    with mock.patch.object(hints, "start_writeback", lambda fd, at, length: issued.append(range(at, at + length)) or 0):
        writeback = Writeback(0, flush_after)
        for start, length in extents:
            writeback.schedule(start, start + length)
            queue.append(range(start, start + length))
            if flush_after and sum(map(len, queue)) >= flush_after:
                expected += oracle.writeback_ranges(queue)
                queue.clear()
            assert issued == expected


def append_records(writer, name):
    with writer.appender() as appender:
        for number in range(30_000):
            padding = 700_000 if number % 9999 == 0 else number % 90
            appender.write(b"%d %d %s\n" % (name, number, b"x" * padding))


@pytest.mark.parametrize("make_pool", [ThreadPoolExecutor, multiprocessing.get_context("spawn").Pool])
def test_records_stay_whole_and_in_each_appenders_order(make, tmp_path, make_pool):
    path = make(b"old")
    path.chmod(0o640)
    with make_pool(3) as pool, ba.ParallelWriter(path, flush_after=MIB) as writer:
        list(pool.map(_append, [(writer, name) for name in range(4)]))
        assert path.read_bytes() == b"old"
    numbers = {name: [] for name in range(4)}
    for name, number, padding in (line.split(b" ") for line in path.read_bytes().splitlines()):
        assert padding == b"x" * (700_000 if int(number) % 9999 == 0 else int(number) % 90)
        numbers[int(name)].append(int(number))
    assert all(found == list(range(30_000)) for found in numbers.values())
    assert (os.listdir(tmp_path), path.stat().st_mode & 0o777) == (["input"], 0o640)


def _append(arguments):
    append_records(*arguments)


def test_buffers_symlinks_and_empty_output(tmp_path):
    (tmp_path / "link").symlink_to("real")
    with ba.ParallelWriter(tmp_path / "link") as writer, writer.appender() as appender:
        assert [appender.write(data) for data in (b"", np.ones((MIB, 2), "u2"), memoryview(b"ab"))] == [0, 4 * MIB, 2]
        with pytest.raises(TypeError):
            appender.write("text")
    assert (tmp_path / "real").read_bytes() == np.ones(2 * MIB, "u2").tobytes() + b"ab"
    with ba.ParallelWriter(tmp_path / "real"):
        pass
    assert (tmp_path / "link").read_bytes() == b""


@pytest.fixture
def old_file(make, tmp_path):
    """A file that the test must leave as it is, with nothing beside it and nothing open."""
    path, before = make(b"old"), open_descriptors()
    yield path
    assert (path.read_bytes(), os.listdir(tmp_path)) == (b"old", ["input"])
    assert open_descriptors() <= before + 1  # pytest.raises keeps an unclosed appender alive


def test_exception_never_publishes(old_file):
    with pytest.raises(KeyError), ba.ParallelWriter(old_file) as writer:
        append_records(writer, 0)
        raise KeyError
    with pytest.raises(ba.BlockallocError, match="cut an appender short"), ba.ParallelWriter(old_file) as writer:  # noqa: SIM117
        with pytest.raises(KeyError), writer.appender():
            raise KeyError


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_unclosed_or_killed_appender_never_publishes(old_file):
    with pytest.raises(ba.WorkerLostError, match="never closed"), ba.ParallelWriter(old_file) as writer:
        writer.appender().write(b"lost")
    code = (
        "import pickle; a = pickle.loads(bytes.fromhex(sys.argv[1])).appender(); a.write(b'x'); os.kill(os.getpid(), 9)"
    )
    with pytest.raises(ba.WorkerLostError, match="killed"), ba.ParallelWriter(old_file) as writer:
        run_python(code, pickle.dumps(writer).hex(), returncode=-signal.SIGKILL)


def failing(code):
    return mock.Mock(side_effect=OSError(code, os.strerror(code)))


@pytest.mark.parametrize(
    "fault",
    [
        lambda: mock.patch.object(os, "pwrite", failing(errno.ENOSPC)),
        lambda: mock.patch.object(hints, "start_writeback", lambda *_: errno.EIO),
    ],
)
def test_error_is_sticky_even_if_the_appender_swallows_it(old_file, fault):
    with pytest.raises(OSError, match="left as it was"), ba.ParallelWriter(old_file, flush_after=1) as writer:  # noqa: SIM117
        with writer.appender() as appender, fault(), pytest.raises(OSError, match=str(old_file)):
            appender.write(bytes(MIB))


def test_failed_fsync_is_not_retried(old_file):
    with mock.patch.object(os, "fsync", failing(errno.EIO)) as fsync, pytest.raises(OSError, match="Input/output"):  # noqa: SIM117
        with ba.ParallelWriter(old_file) as writer:
            append_records(writer, 0)
    assert fsync.call_count == 1


def test_full_disk(old_file):
    code = """
        import resource
        resource.setrlimit(resource.RLIMIT_FSIZE, (1_500_000, 1_500_000))
        try:
            with ba.ParallelWriter(sys.argv[1]) as writer, writer.appender() as appender:
                for _ in range(9000):
                    appender.write(bytes(1000))
        except OSError as error:
            print(error.errno)
    """
    assert run_python(code, old_file) == str(errno.EFBIG)


def test_missing_hints_and_short_writes_are_harmless(tmp_path):
    pwrite = os.pwrite
    with (
        mock.patch.object(hints, "start_writeback", lambda *_: errno.ENOSYS),
        mock.patch.object(hints, "fallocate", lambda *_: errno.EOPNOTSUPP),
        mock.patch.object(os, "pwrite", lambda fd, data, offset: pwrite(fd, data[:99_999], offset)),
        ba.ParallelWriter(tmp_path / "out", flush_after=1) as writer,
        writer.appender() as appender,
    ):
        appender.write(data := os.urandom(MIB))
    assert (tmp_path / "out").read_bytes() == data


def test_commit_syncs_the_file_then_renames_then_syncs_the_folder(tmp_path):
    events = []
    with (
        mock.patch.object(os, "fsync", lambda fd: events.append((os.path.isdir(fd), (tmp_path / "out").exists()))),
        ba.ParallelWriter(tmp_path / "out"),
    ):
        pass
    assert events == [(False, False), (True, True)]


def test_next_writer_sweeps_what_a_kill_left(tmp_path):
    with ba.ParallelWriter(tmp_path / "live"):
        run_python("w = ba.ParallelWriter(sys.argv[1]); os.kill(os.getpid(), 9)", tmp_path / "dead", returncode=-9)
        assert len(os.listdir(tmp_path)) == 4  # each has its data and its lock
        with ba.ParallelWriter(tmp_path / "next"):
            pass
    assert sorted(os.listdir(tmp_path)) == ["live", "next"]


def test_file_system_without_locks_works_and_sweeps_nothing(tmp_path):
    with (
        mock.patch.object(fcntl, "flock", failing(errno.ENOSYS)),
        ba.ParallelWriter(tmp_path / "first"),
        ba.ParallelWriter(tmp_path / "second"),
    ):
        pass
    assert sorted(os.listdir(tmp_path)) == ["first", "second"]


def test_misuse(tmp_path):
    with ba.ParallelWriter(tmp_path / "out") as writer:
        late = pickle.loads(pickle.dumps(writer))
        with pickle.loads(pickle.dumps(writer)), late.appender() as appender:
            pass
        assert not (tmp_path / "out").exists()
    for use in (late.appender, writer.appender, lambda: appender.write(b"x")):
        with pytest.raises(ba.StaleHandleError):
            use()
    for path, error in (
        (tmp_path, IsADirectoryError),
        ("/dev/null", ValueError),
        (tmp_path / "no" / "x", FileNotFoundError),
    ):
        with pytest.raises(error, match=str(path)):
            ba.ParallelWriter(path)


def test_fork_neither_doubles_a_buffer_nor_publishes(tmp_path):
    code = """
        with ba.ParallelWriter(sys.argv[1]) as writer, writer.appender() as appender:
            appender.write(b"once")
            if os.fork() == 0:
                try:
                    appender.write(b"child")
                except ba.StaleHandleError:
                    sys.exit()
            os.wait()
    """
    run_python(code, tmp_path / "out")
    assert (tmp_path / "out").read_bytes() == b"once"
