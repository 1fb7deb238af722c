"""Beyond a thousand files, most are first opened by the worker that reads them."""

import gzip
import operator
import os
import pickle
import time

import numpy as np
import pytest

import blockalloc as ba
from blockalloc.formats import filescan
from blockalloc.io.listing import catalog

from support import CARRIERS, die, first_time, log_call, numbered, total

FILES, LINES = 600, 50
DATA = numbered(FILES * LINES)
SUM = sum(range(FILES * LINES))


@pytest.fixture
def folder(make, tmp_path, monkeypatch):
    monkeypatch.setattr(filescan, "MANY_FILES", 100)
    monkeypatch.setattr(catalog, "_NEWEST_FILES", 10)
    for number in range(FILES):
        data = DATA[8 * LINES * number : 8 * LINES * (number + 1)]
        os.utime(make(gzip.compress(data) if number % 7 == 0 else data, f"in/{number:03}"), (number, number))
    os.utime(make(b"", "in/300 empty"), (0, 0))
    return tmp_path / "in"


@pytest.mark.parametrize("options", CARRIERS, ids=str)
def test_every_record_once_and_in_order(folder, options):
    calls, size = [], sum(path.stat().st_size for path in folder.iterdir())
    assert (
        ba.lines(folder).reduce(total, operator.add, progress=lambda *p: calls.append(p), sync=True, **options) == SUM
    )
    assert calls[-1] == (size, size)
    assert b"".join(ba.lines(folder).map(lambda batch: batch.data, batch_bytes=100, **options)) == DATA


def test_relative_paths_share_and_other_formats(folder, monkeypatch):
    monkeypatch.chdir(folder)
    source = ba.csv("*", header=False)
    monkeypatch.chdir("/")
    with source.share() as shared:
        assert sum(int(row[0]) for batch in pickle.loads(pickle.dumps(shared)) for row in batch) == SUM
    for number in range(200):
        np.save(folder / f"{number}.npy", np.full((number % 3, 2), number))
    assert ba.npy(f"{folder}/*.npy").reduce(lambda b: int(b.array.sum()), operator.add) == sum(
        2 * number * (number % 3) for number in range(200)
    )


def test_the_caller_opens_few_and_a_large_one_is_still_divided(folder, make, monkeypatch):
    make(numbered(300_000), "in/500 large")
    opened, original = [], os.open
    monkeypatch.setattr(
        os, "open", lambda path, *rest, **named: opened.append(str(path)) or original(path, *rest, **named)
    )
    results = ba.lines(folder).map(lambda batch: (batch.path, batch.start), workers=2, steal=False)
    assert sum(path.startswith(str(folder)) for path in opened) <= 30
    assert str(folder / "500 large") in opened
    assert sum(path.endswith("large") for path, _ in results) > 1


def test_a_consumer_that_stops_early_costs_few_files(folder, tmp_path):
    def fn(batch):
        log_call(tmp_path / "calls")
        time.sleep(0.5 if batch.path.endswith("001") else 0)

    results = ba.lines(folder).map(fn, workers=2, batch_bytes=8192)
    next(results), next(results)
    assert len((tmp_path / "calls").read_text()) < 200


@pytest.mark.parametrize("name", ["400", "598"])
@pytest.mark.parametrize(
    "change", [os.unlink, lambda path: path.write_bytes(DATA[:400]), lambda path: os.truncate(path, 8)]
)
def test_a_changed_file_is_an_error(folder, name, change):
    results = ba.lines(folder).map(total)
    change(folder / name)
    with pytest.raises(ba.FileChangedError, match=name):
        list(results)


def test_an_append_is_not_read_and_a_new_file_that_was_rewritten_is_noticed(folder):
    results = ba.lines(folder).map(total)
    log_call(folder / "400", "1\n")
    assert sum(results) == SUM
    results = ba.lines(folder).map(total)
    (folder / "598").write_bytes(DATA)
    with pytest.raises(ba.FileChangedError, match="598"):
        list(results)


def test_a_bad_file_is_named_when_it_is_reached(folder, make):
    make(b"SQLite format 3\0", "in/450")
    with pytest.raises(ba.FormatError, match=r"450 is .*SQLite"):
        ba.lines(folder).reduce(total, operator.add)
    with pytest.raises(ValueError, match="one of the scan's inputs"):
        ba.lines(folder).write(folder / "451", list)


def test_killed_workers(folder, tmp_path):
    def fn(batch):
        return die() if first_time(tmp_path / os.path.basename(batch.path)[0]) else total(batch)

    assert ba.lines(folder).reduce(fn, operator.add, workers=3) == SUM


@pytest.mark.parametrize(("before", "after"), [(100, 100), (10**6, 100), (100, 10**6)])
def test_resume_whichever_way_the_files_were_planned(folder, tmp_path, monkeypatch, before, after):
    def failing(batch):
        return 1 / 0 if batch.path.endswith("400") and batch.start > 100 else total(batch)

    options = {"checkpoint": tmp_path / "state", "checkpoint_key": 1, "batch_bytes": 100}
    monkeypatch.setattr(filescan, "MANY_FILES", before)
    with pytest.raises(ZeroDivisionError):
        ba.lines(folder).reduce(failing, operator.add, workers=0, **options)
    monkeypatch.setattr(filescan, "MANY_FILES", after)
    assert ba.lines(folder).reduce(total, operator.add, stats=(stats := ba.ScanStats()), **options) == SUM
    assert sum(worker.bytes for worker in stats.workers) < len(DATA) / 2
