import functools
import operator
from collections import Counter

import dask.bag
import distributed
import pytest

import blockalloc as ba

import inputs
import work
from harness import WORKERS, fastest, race


@pytest.fixture
def client():
    addresses = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    with (
        distributed.LocalCluster(n_workers=WORKERS, threads_per_worker=1, silence_logs=50, **addresses) as cluster,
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
