import functools
import operator
import time
from collections import Counter

import dask.bag
import distributed
import psutil
import pytest

import blockalloc as ba

import inputs
import work
from harness import WORKERS, fastest, race

ADDRESSES = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}


@pytest.fixture
def client():
    with (
        distributed.LocalCluster(n_workers=WORKERS, threads_per_worker=1, silence_logs=50, **ADDRESSES) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


def test_jsonl_on_dask(figures, client):
    path = inputs.jsonl(256)

    def usual(size):
        events = dask.bag.read_text(path, blocksize=size).map(work.loads)
        return Counter(dict(events.pluck("level").frequencies().compute()))

    def by_partition(size):
        bag = dask.bag.read_text(path, blocksize=size)
        return bag.reduction(work.count_levels, functools.partial(functools.reduce, operator.add)).compute()

    seconds = race(
        {"blockalloc": lambda: ba.lines(path).reduce(work.count_levels, ba.merge, client=client)}
        | {
            f"bag {way.__name__} {n} MiB": functools.partial(way, n << 20)
            for way in (usual, by_partition)
            for n in (4, 16, 64)
        },
        rounds=2,
    )
    figures.at_least("speed / dask.bag", seconds[fastest(seconds, "bag")] / seconds["blockalloc"], 2)
    figures.seconds(seconds)


@pytest.mark.parametrize("mebibytes", [32, 256])
def test_bytes_read_of_csv_without_quotes(figures, client, mebibytes):
    def bytes_read():
        return sum(client.run(lambda: psutil.Process().io_counters().read_chars).values())

    source = ba.csv(path := inputs.table(quoted=False, mebibytes=mebibytes))
    source.reduce(ba.Batch.count, operator.add, client=client)  # imports are reads too
    before = bytes_read()
    source.reduce(ba.Batch.count, operator.add, client=client)
    figures.at_most("bytes read / the file", (bytes_read() - before) / path.stat().st_size, 2.1)


def test_a_cluster_that_starts_empty(figures):
    def fn(batch):
        time.sleep(len(batch.buffer) / 5e5)
        return {distributed.get_worker().address}

    with (
        distributed.LocalCluster(n_workers=0, threads_per_worker=1, silence_logs=50, **ADDRESSES) as cluster,
        distributed.Client(cluster) as client,
    ):
        cluster.adapt(maximum=8)
        figures.at_least("workers used", len(ba.lines(inputs.jsonl(40)).reduce(fn, operator.or_, client=client)), 8)
