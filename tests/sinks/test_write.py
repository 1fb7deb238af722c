import gzip
import os
import signal
from pathlib import Path

import numpy as np
import pytest

import blockalloc as ba

from packings import unpack
from support import CARRIERS, die, first_time, numbered, run_python

DATA = numbered(400_000)
EVEN = b"".join(DATA.splitlines(keepends=True)[::2])


def even(batch):
    return (line for line in batch if int(line) % 2 == 0)


@pytest.mark.parametrize("options", CARRIERS, ids=str)
def test_same_bytes_as_a_serial_loop(make, tmp_path, options):
    source, out = ba.lines([make(DATA), make(gzip.compress(DATA, 1), "packed")]), tmp_path / "out"
    source.write(out, even, **options)
    assert out.read_bytes() == 2 * EVEN
    source.write(out, even, ordered=False, **options)
    assert sorted(out.read_bytes().splitlines()) == sorted(2 * EVEN.splitlines())
    assert sorted(os.listdir(tmp_path)) == ["input", "out", "packed"]


@pytest.mark.parametrize(
    ("fn", "expected"),
    [
        (lambda batch: None, b""),
        (lambda batch: (x.__setitem__(0, n) or x for x in [bytearray(1)] for n in b"abc"), b"abc"),
        (lambda batch: batch.buffer, b"a\n"),
        (lambda batch: batch, b"a\n"),
        (lambda batch: "é", "é".encode()),
        (lambda batch: ["a", b"b", None, bytearray(b"c")], b"abc"),
        (lambda batch: np.arange(6, dtype="u1").reshape(2, 3).T, bytes([0, 3, 1, 4, 2, 5])),
        (lambda batch: np.array([1], "<M8[s]"), (1).to_bytes(8, "little")),
        (lambda batch: np.array(["a", "b"], object), b"ab"),
        (lambda batch: np.array(["a", "bc"]), b"abc"),
    ],
)
def test_what_may_be_returned(make, tmp_path, fn, expected):
    ba.lines(make(b"a\n")).write(tmp_path / "out", fn)
    assert (tmp_path / "out").read_bytes() == expected


@pytest.mark.parametrize("result", [3, [3], {"a": 1}, [["a"]]], ids=str)
def test_failure_leaves_the_old_file(make, tmp_path, result):
    out = make(b"old", "out")
    with pytest.raises(TypeError, match="cannot write"):
        ba.lines(make(DATA)).write(out, lambda batch: result if batch.start > 10**6 else batch.buffer)
    assert out.read_bytes() == b"old"
    assert sorted(os.listdir(tmp_path)) == ["input", "out"]


def test_no_records_give_an_empty_file(make, tmp_path):
    ba.lines(make(b"")).write(tmp_path / "out", pytest.fail, checkpoint=tmp_path / "state")
    assert sorted(path.name for path in tmp_path.iterdir() if not path.stat().st_size) == ["input", "out"]


def test_own_input_is_refused_under_any_name(make, tmp_path):
    path = make(DATA)
    (tmp_path / "soft").symlink_to(path)
    (tmp_path / "hard").hardlink_to(path)
    for name in ("input", "soft", "hard"):
        with pytest.raises(ValueError, match="one of the scan's inputs"):
            ba.lines(path).write(tmp_path / name, even)
    assert path.read_bytes() == DATA


def test_killed_workers(make, tmp_path):
    def fn(batch):
        return die() if first_time(tmp_path / f"died{batch.start >> 20}") else even(batch)

    ba.lines(make(DATA)).write(tmp_path / "out", fn)
    assert (tmp_path / "out").read_bytes() == EVEN


RESUMED = """
    from blockalloc.checkpoint import saving
    saving._SAVE_SECONDS = 0.02
    path, out, state, ordered, system_call, nth = sys.argv[1:]
    calls, original = [], getattr(os, system_call)
    def killing(*args):
        calls.append(original(*args))
        published = nth == "published" and args[1] == out
        return os.kill(os.getpid(), 9) if str(len(calls)) == nth or published else calls[-1]
    setattr(os, system_call, killing)
    stats = ba.ScanStats()
    ba.lines(path).write(
        out, lambda b: time.sleep(0.01) or b.buffer, ordered == "True", checkpoint=state, batch_bytes=50_000,
        stats=stats, workers=2,
    )
    print(sum(worker.bytes for worker in stats.workers))
"""


@pytest.mark.parametrize(
    ("ordered", "system_call", "nth"), [(True, "replace", 3), (False, "replace", 3), (True, "replace", "published")]
)
@pytest.mark.long
def test_resume_after_kill(make, tmp_path, ordered, system_call, nth):
    arguments = make(DATA), (out := make(b"old", "out")), tmp_path / "state", ordered, system_call
    run_python(RESUMED, *arguments, nth, returncode=-signal.SIGKILL)
    assert out.read_bytes() == (DATA if nth == "published" else b"old")
    with ba.ParallelWriter(tmp_path / "sweeper"):
        pass
    assert int(run_python(RESUMED, *arguments, 0)) < len(DATA)
    assert (out.read_bytes() if ordered else b"".join(sorted(out.read_bytes().splitlines(keepends=True)))) == DATA
    assert sorted(os.listdir(tmp_path)) == ["input", "out", "sweeper"]


def test_resume_after_an_exception_needs_the_unfinished_output(make, tmp_path):
    def write(limit):
        def fn(batch):
            return even(batch) if batch.start < limit else 1 / 0

        ba.lines(tmp_path / "input").write(tmp_path / "out", fn, checkpoint=tmp_path / "state", checkpoint_key=1)

    make(DATA)
    for limit, leftovers in ((0, 0), (10**6, 2)):
        with pytest.raises(ZeroDivisionError):
            write(limit)
        assert len(os.listdir(tmp_path)) == 1 + leftovers
    (partial,) = Path(tmp_path).glob(".*.partial")
    partial.rename(tmp_path / "moved")
    with pytest.raises(ba.FileChangedError, match="unfinished output"):
        write(10**9)
    (tmp_path / "moved").rename(partial)
    write(10**9)
    assert (tmp_path / "out").read_bytes() == EVEN


@pytest.mark.parametrize("compression", ["gzip", "zstd", "bz2", "xz"])
def test_compressed_shards_are_cut_between_batches(make, tmp_path, compression):
    ba.lines(make(DATA)).write(tmp_path / "o/{shard:02}", even, compression=compression, shard_bytes=400_000)
    shards = [unpack(compression, path.read_bytes()) for path in sorted((tmp_path / "o").iterdir())]
    assert b"".join(shards) == EVEN
    assert len(shards) == 4
    assert all(300_000 < len(shard) < 500_000 and shard.endswith(b"\n") for shard in shards)


def test_a_name_changes_nothing(make, tmp_path):
    source = ba.lines(make(b"a\n"))
    for name, remedy in (("o.gz", "compression"), ("o-{shard}", "shard_bytes")):
        with pytest.warns(ba.FormatWarning, match=remedy):
            source.write(tmp_path / name, iter)
        assert (tmp_path / name).read_bytes() == b"a\n"
    source.write(tmp_path / "{a}}.gz", lambda batch: gzip.compress(batch.data))
    assert gzip.decompress((tmp_path / "{a}}.gz").read_bytes()) == b"a\n"
    with pytest.raises(FileNotFoundError, match="missing/out"):
        source.write(tmp_path / "missing/out", iter)
    with pytest.raises(ValueError, match="compression must be"):
        source.write(tmp_path / "out", iter, compression="gz")


def test_a_data_frame_is_not_its_column_names(make, tmp_path):
    pandas = pytest.importorskip("pandas")
    with pytest.raises(TypeError, match="cannot write DataFrame"):
        ba.lines(make(b"a\n")).write(tmp_path / "out", lambda batch: pandas.DataFrame({"id": [1]}), workers=0)
