"""One compressed file or a pipe on every core, and very many files."""

import bz2
import functools
import gzip
import io
import operator
import os
import subprocess
from unittest import mock

import pytest
import xopen

import blockalloc as ba
from blockalloc.runtime.shared import batchqueue

import inputs
import work
from harness import WORKERS, output_of, race, resident_bytes
from inputs import MIB
from packings import zstd


def scan(path, fn, combine=ba.merge, workers=WORKERS, **options):
    return ba.lines(path).reduce(fn, combine, workers=workers, **options)


def loop(opener, path, fn):
    with opener(path) as file, io.BufferedReader(file, MIB) as lines:
        return fn(lines)


@pytest.mark.parametrize(("workers", "target"), [(8, 1.25), (32, 1.4)])
@pytest.mark.parametrize("packing", ["gzip", "zstd"])
def test_sleeping_workers(figures, packing, workers, target):
    """The ideal is two seconds: all the sleeping, shared equally."""
    path, size = inputs.compressed(packing, 128), inputs.documents(128).stat().st_size
    fn = functools.partial(work.sleep_by_size, 2 * workers / size)

    def piped():
        with subprocess.Popen(["cat", path], stdout=subprocess.PIPE) as cat:
            return scan(cat.stdout, fn, operator.add, workers)

    seconds = race({"file": lambda: scan(path, fn, operator.add, workers), "pipe": piped}, rounds=2)
    for name, value in seconds.items():
        figures.at_most(f"{name}: time / ideal", value / 2, target)


@pytest.mark.parametrize(
    ("packing", "mebibytes", "opener", "fn", "target"),
    [
        ("gzip", 384, gzip.open, work.count_levels_with_json, 2.5),
        ("gzip", 384, gzip.open, work.count_levels, 3),
        ("zstd", 384, zstd.open, work.count_levels_with_json, 1.7),
        ("bz2", 128, bz2.open, work.count_levels_with_json, 2.2),
    ],
    ids=["gzip, json", "gzip, orjson", "zstd, json", "bz2, json"],
)
def test_one_file(figures, packing, mebibytes, opener, fn, target):
    path = inputs.compressed(packing, mebibytes)
    contenders = {
        "blockalloc": lambda: scan(path, fn),
        "no workers": lambda: scan(path, fn, workers=0),
        "loop": lambda: loop(opener, path, fn),
    }
    if fn is work.count_levels:
        contenders["xopen"] = lambda: loop(lambda path: xopen.xopen(path, "rb", threads=1, format="gz"), path, fn)
    seconds = race(contenders, rounds=5 if "xopen" in contenders else 2)
    figures.at_least("speed / the loop", seconds["loop"] / seconds["blockalloc"], target)
    decoder, workers = seconds["loop"] / seconds["no workers"], seconds["no workers"] / seconds["blockalloc"]
    figures.note(f"of which reading gives {decoder:.2f}x and the workers {workers:.2f}x")
    if "xopen" in seconds:
        figures.at_least("speed / xopen's threaded reader", seconds["xopen"] / seconds["blockalloc"], 1.1)
    figures.seconds(seconds)


@pytest.mark.parametrize("packing", inputs.COMPRESSORS)
def test_decoding(figures, packing):
    """With a function that costs nothing, decoding is the limit."""
    mebibytes = 128 if packing[:2] in ("bz", "xz") else 384
    path, size = inputs.compressed(packing, mebibytes), inputs.documents(mebibytes).stat().st_size

    def count(threads):
        with mock.patch.object(batchqueue, "usable_cpus", lambda: threads):
            return scan(path, ba.Batch.count, operator.add)

    seconds = race({n: functools.partial(count, n) for n in (1, WORKERS)}, rounds=2 if mebibytes == 128 else 7)
    if packing == "zstd frames":
        peer = race({"ours": lambda: count(WORKERS) > 0, "pzstd": lambda: not output_of("pzstd", "-tqp2", path)})
        figures.note(f"speed / pzstd -t with two threads: {peer['pzstd'] / peer['ours']:.2f}")
    if " " in packing or packing == "BGZF":
        figures.at_least("speed / one decoding thread", seconds[1] / seconds[WORKERS], 1.7)
    figures.note("; ".join(f"{n} thread(s): {size / value / 1e6:.0f} MB/s" for n, value in seconds.items()))


def test_ordered_write_over_four_files(figures):
    path, out = inputs.compressed("gzip", 128), inputs.FOLDER / "out"
    seconds_per_byte = 3 / inputs.documents(128).stat().st_size

    def write(ordered):
        fn = functools.partial(work.sleep_by_size, seconds_per_byte)
        ba.lines([path] * 4).write(out, lambda batch: batch.buffer[: fn(batch) // 2], ordered, workers=4)
        return out.stat().st_size // MIB

    seconds = race({"ordered": lambda: write(True), "unordered": lambda: write(False)}, 2, os.sync)
    out.unlink()
    figures.at_most("ordered / unordered", seconds["ordered"] / seconds["unordered"], 1.3)
    figures.seconds(seconds)


@pytest.mark.parametrize("kind", ["file", "pipe"])
def test_memory_on_a_stream(figures, kind):
    def peak(copies, job):
        path = inputs.FOLDER / "copies.gz"
        path.write_bytes(inputs.compressed("gzip", 128).read_bytes() * copies)
        source = repr(str(path)) if kind == "file" else f"open({str(path)!r}, 'rb')"
        return resident_bytes("import time", job.format(source=f"ba.lines({source})"))[1]

    count = "{source}.reduce(work.count_levels, ba.merge)"
    stall = "for n, _ in enumerate({source}.map(work.count_levels)): n == 50 and time.sleep(3)"
    short, long, stalled = peak(1, count), peak(10, count), peak(3, stall)
    figures.at_most("peak at ten times the length", long / short, 1.2)
    figures.at_most("peak with a stalled consumer", stalled / short, 1.2)
    figures.note(f"{short / 1e6:.0f}, {long / 1e6:.0f} and {stalled / 1e6:.0f} MB in all processes")


def test_memory_with_many_files(figures):
    job = f"ba.lines({str(inputs.small_files(100_000))!r}).reduce(work.count_levels, ba.merge, workers=16)"
    figures.at_most("MB in all processes", resident_bytes("", job)[1] / 1e6, 600)


def test_first_result_of_a_million_files(figures):
    folder = inputs.small_files(1_000_000)

    def listing():
        return sum(entry.stat().st_size for entry in os.scandir(folder)) > 0

    def first_result():
        return next(ba.lines(folder).map(ba.Batch.count)) == 1

    seconds = race({"blockalloc": first_result, "listing": listing}, rounds=2)
    figures.at_most("time / listing with stat", seconds["blockalloc"] / seconds["listing"], 2)
    figures.seconds(seconds)
