"""Drives the compiled modules hard, for a sanitizer to watch: python ci/stress.py FOLDER_OF_THE_BUILD.

It uses threads on one mapping, since ThreadSanitizer sees neither across a fork nor across two mappings.
"""

import bz2
import contextlib
import csv
import gzip
import io
import operator
import random
import sys
import tempfile
import warnings
from array import array
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import blockalloc as ba
from blockalloc.core.spans import ANYWHERE
from blockalloc.io.pages import Pages
from blockalloc.runtime.shared.batchqueue import BatchQueue
from blockalloc.runtime.shared.slots import PRODUCING

THREADS = 4
choose = random.Random(1)


def drain(scan: ba.ParallelScan, room: int) -> list[int]:
    worker, out, blocks = scan.worker(), array("IQ"[room % 2], [0] * room), []
    while count := worker.fill(out):  # without the GIL, which would order everything
        blocks += out[:count]
    return blocks


def stress_allocator(pool: ThreadPoolExecutor) -> None:
    table = ba.SyncScanTable()
    schedules = [ba.Schedule.postgres(), ba.Schedule.static(2), ba.Schedule.ramp(64), ba.Schedule.guided(3)]
    for number in range(80):
        nblocks = choose.randrange(6000)
        table.report_location(number % 25, 16 * choose.randrange(400))
        options = {"schedule": schedules[number % 4], "steal": number % 3 > 0, "sync": table, "key": number % 25}
        with ba.ParallelScan(nblocks, **options) as scan:
            parts = pool.map(drain, [scan] * THREADS, [1, 2, 7, 64])
            assert sorted(block for part in parts for block in part) == list(range(nblocks))


def stress_readers(path: Path) -> None:
    for _ in range(60):
        text = "".join(choose.choices('ab",\r\né', k=choose.randrange(2000))) + '\n,",x"x'
        path.write_bytes(text.encode())
        options = {"threads": True, "workers": THREADS, "batch_bytes": choose.randrange(1, 900)}
        rows = [row for batch in ba.csv(path, sep=",", header=False, quote='"').map(list, **options) for row in batch]
        assert rows == [row for row in csv.reader(io.StringIO(text, newline="")) if row]
        path.with_suffix(".gz").write_bytes(gzip.compress(text.encode()))
        for stream in (path.with_suffix(".gz"), io.BytesIO(text.encode())):
            assert [
                row for batch in ba.csv(stream, sep=",", header=False, quote='"').map(list, **options) for row in batch
            ] == rows
        for delimiter in ("\n", "aba"):
            count = ba.lines(path, delimiter=delimiter).reduce(ba.Batch.count, operator.add, **options)
            assert count == len(text.split(delimiter))


def stress_formats(path: Path) -> None:
    """Only for the sanitizers' sake: the tests judge the answers."""
    for _ in range(150):
        path.write_bytes(
            "".join(choose.choices('ab",\\#[{1\r\n\né', k=choose.randrange(choose.choice([9, 4000])))).encode()
        )
        for source in (
            ba.csv(path, sep=",", escape="\\", comment="#a", dicts=choose.random() < 0.5),
            ba.jsonl(path),
            ba.lines(path, start="[ab]"),
            ba.lines(path, group=2, delimiter="\n\n"),
        ):
            with contextlib.suppress(ba.FormatError), warnings.catch_warnings(action="ignore"):
                assert all(
                    source.map(lambda b: b.count() == len(list(b)), workers=0, batch_bytes=choose.randrange(1, 900))
                )
    path.write_bytes(bz2.compress(data := choose.randbytes(200_000).hex().encode(), 1))
    assert b"".join(ba.lines(path).map(lambda batch: batch.data, threads=True, workers=THREADS)) == data


def stress_batchqueue(pool: ThreadPoolExecutor) -> None:
    batchqueue, count = BatchQueue(THREADS, 0, None, 1), 1500
    slots = batchqueue.slots()

    def work(row: int) -> list[bytes]:
        waiting, taken = [b"%d %d " % (row, number) * (number % 900 + 1) for number in range(count * (row < 2))], []
        while waiting or not slots.is_over():
            if waiting and slots.put(row, row, len(waiting), waiting[-1], b"end"):
                waiting.pop()
                slots.set_role(row, PRODUCING if waiting else 0)
            elif (slot := slots.claim(*ANYWHERE)) >= 0:
                slots.take(slot, pages := Pages(slots.size(slot)))
                taken.append(bytes(pages))
            else:
                slots.wait(0.001)
        return taken

    for row in range(2):
        slots.set_role(row, PRODUCING)
    taken = sorted(data for some in pool.map(work, range(THREADS)) for data in some)
    assert taken == sorted(b"%d %d " % (row, n) * (n % 900 + 1) + b"end" for row in range(2) for n in range(count))
    batchqueue.close()


def stress_writers(pool: ThreadPoolExecutor, path: Path) -> None:
    def append(name: int) -> None:
        with writer.appender() as appender:
            for number in range(20_000):
                appender.write(b"%d %090d\n" % (name, number))

    with ba.ParallelWriter(path) as writer:
        list(pool.map(append, range(THREADS)))
    totals = ba.lines(path).aggregate(
        lambda batch: Counter((line[2:].decode(), None) for line in batch), operator.add, memory=10**6, threads=True
    )
    assert Counter(count for _, count in totals) == {THREADS: 20_000}


if __name__ == "__main__":
    assert ba.__file__.startswith(sys.argv[1]), f"{ba.__file__} is not the sanitized build"
    with ThreadPoolExecutor(THREADS) as threads, tempfile.TemporaryDirectory() as folder:
        stress_allocator(threads)
        stress_batchqueue(threads)
        stress_readers(Path(folder, "text"))
        stress_formats(Path(folder, "dialects"))
        stress_writers(threads, Path(folder, "appended"))
