"""Nothing is lost or mixed, whatever fails and whenever."""

import contextlib
import errno
import itertools
import os
import random
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

import blockalloc as ba

from packings import read_saved
from support import die, first_time, numbered, open_descriptors, run_python

DATA = numbered(400_000)
LINES = DATA.splitlines(keepends=True)
SYSTEM_CALLS = ("open", "mkdir", "fsync", "replace", "unlink", "rmdir", "chmod", "setxattr", "scandir")


def visible(folder):
    paths = (path for path in sorted(folder.rglob("*")) if path.is_file() and "/." not in str(path))
    return {str(path.relative_to(folder)): read_saved(path) for path in paths}


def hidden(folder):
    return [path.name for path in folder.rglob(".*")]


@contextlib.contextmanager
def failing_call(number, fail):
    """That one of this process's system calls fails, counted from the scan's end."""
    counter, originals, failed = [None], {name: getattr(os, name) for name in SYSTEM_CALLS}, []

    def patched(original):
        def call(*args, **kwargs):
            if counter[0] and next(counter[0]) == number:
                failed.append(True)
                fail()
            return original(*args, **kwargs)

        return call

    def progress(done, total):
        counter[0] = counter[0] or (itertools.count() if done == total else None)

    try:
        for name, original in originals.items():
            setattr(os, name, patched(original))
        yield progress, failed
    finally:
        for name, original in originals.items():
            setattr(os, name, original)


def full_disk():
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def interrupt():
    raise KeyboardInterrupt


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("fail", [full_disk, interrupt, die])
@pytest.mark.parametrize("checkpoint", [False, True])
@pytest.mark.long
def test_a_failure_at_each_system_call(make, tmp_path, fail, checkpoint):
    """The output lies among the inputs, and replaces some files."""
    folder, options = tmp_path / "data", {"checkpoint": tmp_path / "job"} if checkpoint else {}
    old = {"in.txt": b"a\nb\nc\na\n"}
    new = old | {"out/a/0.txt": b"a\na\n", "out/b/0.txt": b"b\n", "out/c/0.txt": b"c\n"}

    def save(**more):
        template, by = folder / "out/{key}/{shard}.txt", lambda line: chr(line[0])
        return ba.lines(folder).save(template, by=by, workers=0, **options, **more)

    def try_once(number):
        with failing_call(number, fail) as (progress, failed), contextlib.suppress(OSError, KeyboardInterrupt):
            save(progress=progress)
        return bool(failed)

    for number in itertools.count():
        shutil.rmtree(folder, ignore_errors=True)
        make(old["in.txt"], "data/in.txt")
        if fail is not die:
            failed = try_once(number)
        elif pid := os.fork():
            failed = os.waitpid(pid, 0)[1] != 0
        else:
            os._exit(try_once(number))
        assert visible(folder).items() <= new.items()
        assert visible(folder) in (old, new) or list(folder.rglob("journal"))
        if visible(folder) != new or list(folder.rglob("journal")) or (tmp_path / "job").exists():
            assert list(save().values()) == [2, 1, 1]
            assert visible(folder) == new
            assert not list(folder.rglob("journal"))
            assert not (tmp_path / "job").exists()
        if not failed:
            break
    assert number > 15
    assert not hidden(tmp_path)


def test_an_exception_leaves_the_old_outputs(make, tmp_path):
    source, template = ba.lines(make(DATA)), tmp_path / "o/{key}.gz"
    source.save(template, by=lambda line: int(line) % 3)
    old, before = visible(tmp_path), open_descriptors()
    with pytest.raises(ZeroDivisionError) as caught:
        source.save(template, by=lambda line: 1 // (int(line) - 300_000))
    assert "line 300001" in caught.value.__notes__[-1]
    assert (visible(tmp_path), hidden(tmp_path)) == (old, [])
    del caught
    assert open_descriptors() <= before


@pytest.mark.parametrize("limit", [1 << 20, 200 << 20])
def test_a_full_disk_is_named_and_the_job_resumes(make, tmp_path, limit):
    """Under the lower limit there is no room for a spool either, so the caller writes."""
    code = """
        import resource
        from blockalloc.checkpoint import saving
        saving._SAVE_SECONDS, (limit, scale) = 0, map(int, sys.argv[1:])
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, -1))
        try:
            ba.lines("input").write("out", lambda b: b.data * scale, checkpoint="job", batch_bytes=80_000, workers=2)
        except OSError as error:
            print(error.errno, error.filename)
    """
    make(DATA), make(b"old", "out")
    scale = 1 + limit // len(DATA)
    assert run_python(code, limit, scale, cwd=tmp_path) == f"{errno.EFBIG} out"
    assert (tmp_path / "out").read_bytes() == b"old"
    assert run_python(code, -1, scale, cwd=tmp_path) == ""
    assert (tmp_path / "out").stat().st_size == scale * len(DATA)
    with open(tmp_path / "out", "rb") as out:
        assert not any(b"\0" in piece for piece in iter(lambda: out.read(1 << 20), b""))
    (tmp_path / "out").unlink()
    assert sorted(os.listdir(tmp_path)) == ["input"]


def test_the_workers_write(make, tmp_path):
    source, before = ba.lines([make(DATA)] * 4), psutil.Process().io_counters().write_chars
    source.save(tmp_path / "out")
    assert psutil.Process().io_counters().write_chars - before < len(DATA)
    assert (tmp_path / "out").read_bytes() == 4 * DATA


@pytest.mark.parametrize("signum", [signal.SIGKILL, signal.SIGSTOP])
def test_output_outlives_the_worker_that_made_it(make, tmp_path, signum):
    """The first batch is slow, and meanwhile the workers that have reported the others are lost."""

    def fn(batch):
        (tmp_path / f"pid{os.getpid()}").touch()
        if batch.start == 0 and first_time(tmp_path / "slow"):
            while len(list(tmp_path.glob("pid*"))) < 2:
                time.sleep(0.01)
            time.sleep(0.5)
            for pid in {int(path.name[3:]) for path in tmp_path.glob("pid*")} - {os.getpid()}:
                os.kill(pid, signum)
        return batch

    ba.lines(make(DATA[:160_000])).save(tmp_path / "out", fn, workers=2, batch_bytes=110_000)
    assert (tmp_path / "out").read_bytes() == DATA[:160_000]


def test_replaced_workers_leave_nothing_open(make, tmp_path):
    counts = []
    ba.lines(make(DATA)).save(
        tmp_path / "out",
        lambda batch: (
            die() if batch.start // 100_000 % 4 == 3 and first_time(tmp_path / str(batch.start // 400_000)) else batch
        ),
        workers=1,
        batch_bytes=100_000,
        progress=lambda done, total: counts.append(open_descriptors()),
    )
    assert (tmp_path / "out").read_bytes() == DATA
    assert max(counts) < counts[4] + 8


JOB = """
    from blockalloc.checkpoint import saving
    saving._SAVE_SECONDS = 0.02
    def progress(done, total):
        if done > float(sys.argv[1]) * total:
            os.kill(os.getpid(), 9)
    stats = ba.ScanStats()
    rows = ba.lines("input").each(lambda line: {"n": int(line), "key": int(line) % 3})
    counts = rows.save(
        "o/{key}-{shard}.csv.zst", by=lambda row: row["key"], shard_bytes=300_000, checkpoint="job", progress=progress,
        stats=stats, batch_bytes=200_000, workers=2,
    )
    print(sum(counts.values()), sum(worker.bytes for worker in stats.workers))
"""


@pytest.mark.long
def test_a_killed_job_resumes(make, tmp_path):
    make(DATA)
    for share in (0.4, 0.8):
        run_python(JOB, share, returncode=-signal.SIGKILL, cwd=tmp_path)
        assert visible(tmp_path / "o") == {}
    records, scanned = map(int, run_python(JOB, 2, cwd=tmp_path).split())
    assert records == 400_000
    assert scanned < len(DATA) * 0.7
    for key in range(3):
        shards = [data.splitlines() for name, data in visible(tmp_path / "o").items() if name.startswith(str(key))]
        assert {shard[0] for shard in shards} == {b"n,key"}
        assert [row for shard in shards for row in shard[1:]] == [b"%d,%d" % (n, key) for n in range(key, 400_000, 3)]
    assert not hidden(tmp_path)


def test_what_a_killed_run_left_is_swept(make, tmp_path):
    make(DATA)
    run_python(
        "ba.lines('input').each(lambda _: os.kill(os.getpid(), 9)).save('a', workers=0)", returncode=-9, cwd=tmp_path
    )
    assert hidden(tmp_path)
    ba.lines(tmp_path / "input").save(tmp_path / "b")
    assert not hidden(tmp_path)


def test_earlier_files_are_never_mixed_in_or_deleted(make, tmp_path):
    source, template = ba.lines(make(DATA)), tmp_path / "o/part-{shard:02}.txt"
    make(b"mine", "o/part-notes.txt")
    assert len(source.save(template, shard_bytes=1 << 20)) == 4
    old, calls = visible(tmp_path), tmp_path / "calls"

    def save():
        fn = lambda batch: calls.touch() or batch  # noqa: E731
        return source.save(template, fn, shard_bytes=2 << 20, checkpoint=tmp_path / ".job")

    with pytest.raises(FileExistsError, match=r"and 1 more.*part-02\.txt"):
        save()
    calls.unlink()
    assert visible(tmp_path) == old
    for stale in ("02", "03"):
        (tmp_path / f"o/part-{stale}.txt").unlink()
    assert b"".join(map(read_saved, save())) == DATA
    assert not calls.exists()


def test_saving_into_the_folder_that_is_read(make, tmp_path):
    make(b"a\n", "d/a.txt")
    first = ba.lines(tmp_path / "d").save(tmp_path / "d/out-{shard}.txt")
    with contextlib.suppress(OSError):
        os.setxattr(tmp_path / "d/a.txt", "user.supported", b"")
        assert ba.lines(tmp_path / "d").save(tmp_path / "d/out-{shard}.txt") == first
    make(b"b\n", "d/b.txt")  # now it may be meant as an input
    (tmp_path / "link").mkdir()
    (tmp_path / "link/0").symlink_to(tmp_path / "d/a.txt")
    for template in ("d/out-{shard}.txt", "d/{input}.txt", "d/b.txt", "link/{shard}"):
        with pytest.raises(ValueError, match="one of the scan's inputs"):
            ba.lines(tmp_path / "d").each(pytest.fail).save(tmp_path / template)
    assert visible(tmp_path / "d") == {"a.txt": b"a\n", "b.txt": b"b\n", "out-0.txt": b"a\n"}


def test_modes_and_links_are_kept(make, tmp_path):
    source = ba.lines(make(b"a\n"))
    make(b"old", "real").chmod(0o640)
    (tmp_path / "0").symlink_to("real")
    source.save(tmp_path / "{shard}")
    assert ((tmp_path / "real").read_bytes(), (tmp_path / "real").stat().st_mode & 0o777) == (b"a\n", 0o640)


def test_unfinished_output_is_not_taken_for_another_jobs(make, tmp_path):
    def save(job, fn):
        (tmp_path / job).mkdir(exist_ok=True)
        source.write(tmp_path / "out", fn, checkpoint=tmp_path / job / "state", checkpoint_key=1, workers=0)

    source = ba.lines(make(DATA))
    for job in "ab":
        with pytest.raises(ZeroDivisionError):
            save(job, lambda batch, job=job: job * len(batch.buffer) if batch.start < 10**6 else 1 / 0)
    with pytest.raises(ba.FileChangedError, match="not the checkpoint's"):
        save("a", iter)


def test_an_old_journal_never_overwrites_a_newer_output(make, tmp_path, monkeypatch):
    def save(text, **options):
        lines = ba.lines(tmp_path / "input").each(lambda line: line[:1] + text)
        return lines.save(tmp_path / "o/{key}", by=lambda line: line[:1], workers=0, **options)

    make(b"a\nb\n")
    replace = os.replace
    with monkeypatch.context() as patch, pytest.raises(OSError, match="Only some"):
        patch.setattr(os, "replace", lambda old, new: full_disk() if new.endswith("/b") else replace(old, new))
        save(b" old", checkpoint=tmp_path / "job")
    save(b" new")
    with pytest.raises(ba.FileChangedError, match="delete the checkpoint"):
        save(b" old", checkpoint=tmp_path / "job")
    assert visible(tmp_path / "o") == {"a": b"a new\n", "b": b"b new\n"}


def test_names_that_cannot_all_be_had_publish_nothing(make, tmp_path):
    source = ba.lines([make(b"a\n", "in/a.txt"), make(b"b\n", "in/a/b.txt"), make(b"c\n", "in/0.txt")])
    with pytest.raises(IsADirectoryError):
        source.save(tmp_path / "o/{input}")
    (tmp_path / "o/b").symlink_to("a")
    with pytest.raises(ValueError, match="through a link"):
        source.save(tmp_path / "o/{key}/x", by=bytes.strip)
    assert (visible(tmp_path / "o"), hidden(tmp_path)) == ({}, [])


def test_two_runs_publish_in_turn(make, tmp_path, monkeypatch):
    source, replace = ba.lines(make(numbered(20))), os.replace

    def save(text):
        source.each(lambda line: line[:7] + text).save(tmp_path / "o/{key}", by=lambda line: line[:7], workers=0)

    monkeypatch.setattr(os, "replace", lambda *paths: time.sleep(random.random() / 200) or replace(*paths))
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(save, [b"a", b"b", b"c"]))
    assert len({data[7:] for data in visible(tmp_path / "o").values()}) == 1
