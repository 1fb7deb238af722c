"""Objects behind URLs, and shards. The servers share the machine's cores with the scan."""

import functools
import io
import multiprocessing
import operator
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

import dask.bag
import fsspec
import psutil

import blockalloc as ba

import inputs
import work
from harness import WORKERS, fastest, race
from inputs import MIB


def test_one_object_from_a_slow_server(figures, slow_server):
    url, sent = slow_server

    def loop(size):
        with fsspec.open(url, block_size=size) as file:
            return work.count_levels(io.BufferedReader(file, MIB))

    def bag(size):
        lines = dask.bag.read_text(url, blocksize=size)
        return lines.reduction(work.count_levels, functools.partial(functools.reduce, operator.add)).compute(
            scheduler="processes", pool=pool
        )

    def ours():
        return ba.lines(url).reduce(work.count_levels, ba.merge, workers=WORKERS)

    with ProcessPoolExecutor(WORKERS, multiprocessing.get_context("spawn")) as pool:
        peers = {f"loop {n} MiB": functools.partial(loop, n * MIB) for n in (32,)}
        peers |= {f"bag {n} MiB": functools.partial(bag, n * MIB) for n in (16, 50)}
        seconds = race({"blockalloc": ours} | peers, rounds=2, warm_up=False)
    figures.at_least("speed / fsspec.open", seconds[fastest(seconds, "loop")] / seconds["blockalloc"], 4)
    figures.at_least("speed / dask.bag", seconds[fastest(seconds, "bag")] / seconds["blockalloc"], 1.5)
    before = sent()
    assert isinstance(ours(), Counter)
    figures.at_most("bytes fetched / the object", (sent() - before) / inputs.documents(400).stat().st_size, 1.1)
    figures.seconds(seconds)


def test_s3_on_loopback(figures, s3):
    size, (fs, options) = (path := inputs.documents(400)).stat().st_size, s3
    fs.put_file(path, "data/a")

    def bare(step, at_once):
        starts = list(range(0, size, step))
        stops = [min(start + step, size) for start in starts]
        return sum(map(len, fs.cat_ranges(["data/a"] * len(starts), starts, stops, batch_size=at_once)))

    source = ba.lines("s3://data/a", storage_options=options)
    ours = {"blockalloc": lambda: source.reduce(lambda batch: len(batch.buffer), operator.add, workers=WORKERS)}
    peers = {f"bare {n} MiB x {k}": functools.partial(bare, n * MIB, k) for n in (4, 8, 32) for k in (4, 8)}
    seconds = race(ours | peers, rounds=3)
    figures.at_least("speed / bare range requests", seconds[fastest(seconds, "bare")] / seconds["blockalloc"], 0.85)
    figures.seconds(seconds)


def test_a_hundred_shards(figures):
    source, before = ba.lines(path := inputs.jsonl(256)), psutil.Process().io_counters().read_chars
    sizes = [source.shard(n, 100).reduce(lambda b: len(b.buffer), operator.add, threads=True) for n in range(100)]
    assert sum(sizes) == path.stat().st_size
    figures.at_most("bytes read / the file", (psutil.Process().io_counters().read_chars - before) / sum(sizes), 1.1)
    figures.at_most("largest / smallest", max(sizes) / min(sizes), 1.05)
