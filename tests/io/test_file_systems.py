"""Shared and odd file systems: bindfs mounts where the machine allows them, else system calls that answer alike."""

import errno
import fcntl
import itertools
import operator
import os
import shutil
import subprocess
import time

import pytest

import blockalloc as ba

from support import numbered, total

DATA = numbered(100_000)
SUM = sum(range(100_000))


@pytest.fixture
def mount(tmp_path):
    """Gives another view of one folder, with locks of its own."""
    (tmp_path / "real").mkdir()
    mounted = []

    def mount(*options):
        (point := tmp_path / f"mount{len(mounted)}").mkdir()
        if not shutil.which("bindfs") or subprocess.run(["bindfs", *options, tmp_path / "real", point]).returncode:
            pytest.skip("needs bindfs, and permission to mount")
        mounted.append(point)
        return point

    yield mount
    for point in mounted:
        subprocess.run([shutil.which("fusermount3") or "fusermount", "-uz", point], check=True)


def changing_stat(monkeypatch, **fields):
    def patched(original):
        def stat(*args, **kwargs):
            kind, (numbers, named) = original(*args, **kwargs).__reduce__()
            numbers = list(numbers)
            for index, name in ((1, "st_ino"), (3, "st_nlink")):
                numbers[index] = fields[name]() if name in fields else numbers[index]
            return kind(numbers, named)

        return stat

    for name in ("stat", "fstat", "lstat"):
        monkeypatch.setattr(os, name, patched(getattr(os, name)))


def resumed_job(source, folder):
    def fn(batch, limit):
        return batch if batch.start < limit else 1 / 0

    options = {"checkpoint": folder / "job", "checkpoint_key": 1, "workers": 0}
    with pytest.raises(ZeroDivisionError):
        source.save(folder / "out", lambda batch: fn(batch, 100_000), **options)
    source.save(folder / "out", lambda batch: fn(batch, 10**9), **options)
    with ba.ParallelWriter(folder / "appended") as writer, writer.appender() as appender:
        appender.write(b"a")
    assert (folder / "out").read_bytes() == DATA
    assert sorted(os.listdir(folder)) == ["appended", "out"]


def test_another_hosts_live_output_is_never_swept(make, mount):
    here, there, source = mount(), mount(), ba.lines(make(DATA))

    def meanwhile(batch):
        source.save(there / "b", workers=0)
        with ba.ParallelWriter(there / "c"):
            return batch

    with ba.ParallelWriter(here / "d") as writer, writer.appender() as appender:
        source.save(here / "a", meanwhile, workers=0, batch_bytes=500_000)
        appender.write(b"d")
    assert [(here / name).read_bytes() for name in "abcd"] == [DATA, DATA, b"", b"d"]


def test_a_mount_that_maps_owners(make, mount):
    resumed_job(ba.lines(make(DATA)), mount("--force-user=nobody", "--perms=a+rwX"))


def test_workers_write_through_a_mount(make, mount):
    counts = ba.lines(make(DATA)).save(mount() / "{key}.txt", by=lambda line: int(line) % 2)
    assert ba.lines(list(counts)).reduce(total, operator.add) == SUM


def test_a_mount_that_cannot_rename(make, mount):
    with pytest.raises(PermissionError, match="cannot rename a file"):
        ba.lines(make(DATA)).save(mount("--rename-deny") / "out", pytest.fail, workers=0)


@pytest.mark.parametrize(
    ("call", "code", "need"), [("pwrite", errno.ESPIPE, "any place"), ("rename", errno.EPERM, "rename")]
)
def test_what_a_mount_lacks_is_named_before_any_work(make, tmp_path, monkeypatch, call, code, need):
    def refuse(*_):
        raise OSError(code, os.strerror(code))

    source = ba.lines(make(DATA)).each(pytest.fail)
    monkeypatch.setattr(os, call, refuse)
    for attempt in (
        lambda: source.save(tmp_path / "out", workers=0),
        lambda: source.count(checkpoint=tmp_path / "out", workers=0),
        lambda: ba.ParallelWriter(tmp_path / "out"),
    ):
        with pytest.raises(OSError, match=f"{need}.*/out'"):
            attempt()
    assert os.listdir(tmp_path) == ["input"]


def test_data_is_never_locked(make, tmp_path, monkeypatch):
    """SMB's locks are mandatory."""
    locked, flock, replace = set(), fcntl.flock, os.replace
    monkeypatch.setattr(
        fcntl, "flock", lambda fd, how: locked.add(os.readlink(f"/proc/self/fd/{fd}")) or flock(fd, how)
    )
    monkeypatch.setattr(os, "replace", lambda old, new: pytest.fail(old) if old in locked else replace(old, new))
    (tmp_path / "share").mkdir()
    resumed_job(ba.lines(make(DATA)), tmp_path / "share")
    assert locked


@pytest.mark.parametrize("fields", [{"st_nlink": int}, {"st_ino": itertools.count(1).__next__}], ids=list)
def test_links_or_inode_numbers_that_mean_nothing(make, tmp_path, monkeypatch, regions, fields):
    (tmp_path / "share").mkdir()
    source = ba.lines(make(DATA))
    changing_stat(monkeypatch, **fields)
    resumed_job(source, tmp_path / "share")


@pytest.mark.parametrize("count", [1, 1100])
@pytest.mark.parametrize("change", ["edit", "chmod", "link", "rename"])
def test_an_edit_cannot_hide_behind_its_time(make, tmp_path, change, count):
    others = [make(b"0\n", f"in/{number:04}") for number in range(count - 1)]
    path = make(DATA, "in/last")
    before = path.stat()

    def fn(batch):
        if batch.path == str(path) and batch.start == 0:
            if change == "edit":
                with open(path, "r+b") as file:
                    file.seek(400_000)
                    file.write(b"9")
                os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
            elif change == "chmod":
                path.chmod(0o600)
            else:
                getattr(os, change)(path, tmp_path / "other")
        return total(batch)

    time.sleep(0.02)  # the kernel's clock for files is coarse
    if change == "edit":
        with pytest.raises(ba.FileChangedError, match="time kept"):
            ba.lines([*others, path]).reduce(fn, operator.add, workers=0, batch_bytes=50_000)
    else:
        assert ba.lines([*others, path]).reduce(fn, operator.add, workers=0, batch_bytes=50_000) == SUM
