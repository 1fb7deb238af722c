import functools
import operator
import os
import shutil
import sys
import time
from collections import Counter

import dask.bag
import dask.dataframe
import distributed
import psutil
import pytest
import xxhash

import blockalloc as ba

import inputs
import work
from clusters import dask_cluster
from harness import WORKERS, fastest, output_of, race
from programs import SCRATCH

CLIENT = """
import blockalloc as ba, distributed, socket, sys, time
moved = 0

def count(name):
    original = getattr(socket.socket, name)
    def counted(*arguments):
        global moved
        moved += result if isinstance(result := original(*arguments), int) else len(result)
        return result
    setattr(socket.socket, name, counted)

for name in ("send", "sendmsg", "recv", "recv_into"):
    count(name)
with distributed.Client(sys.argv[1]) as client:
    for paths in ([{small!r}], [{path!r}] * 3):  # the first run imports
        moved, began = 0, time.process_time()
        ba.jsonl(paths){chain}.save({out!r}, client=client, **{options})
    print(moved, time.process_time() - began)
"""


@pytest.fixture
def client(tmp_path_factory):
    cluster = dask_cluster(tmp_path_factory.mktemp("dask"), WORKERS, memory_limit="8GB")
    with cluster as client, dask.config.set(scheduler=client.get):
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


def test_a_cluster_that_starts_empty(figures, tmp_path):
    def fn(batch):
        time.sleep(len(batch.buffer) / 5e5)
        return {distributed.get_worker().address}

    with dask_cluster(tmp_path, workers=0) as client:
        client.cluster.adapt(maximum=8)
        figures.at_least("workers used", len(ba.lines(inputs.jsonl(40)).reduce(fn, operator.or_, client=client)), 8)


@pytest.mark.parametrize("chain", ["", ".sort(lambda doc: doc['score'])"], ids=["save", "sort"])
def test_what_passes_through_the_client(figures, client, tmp_path, chain):
    path, options = inputs.corpus(), {"spill": str(tmp_path / "spill")}
    small, out = str(inputs.corpus(3000)), str(tmp_path / "out/{shard}.jsonl")
    program = CLIENT.format(small=small, path=str(path), chain=chain, out=out, options=options)
    moved, seconds = map(float, output_of(sys.executable, "-c", program, client.scheduler.address).split())
    size = sum(file.stat().st_size for file in (tmp_path / "out").iterdir())
    shutil.rmtree(tmp_path)
    assert size == 3 * path.stat().st_size
    figures.at_most("percent of the output", 100 * moved / size, 1)
    figures.at_most("its CPU seconds for each GB", seconds / size * 1e9, 0.05)


@pytest.mark.parametrize("operation", ["unique", "shuffle"])
def test_exchanges_on_dask(figures, client, operation):
    path, out, is_unique = inputs.corpus(), SCRATCH / "out", operation == "unique"

    def ours(**options):
        source = ba.jsonl(path).unique(operator.itemgetter("text")) if is_unique else ba.jsonl(path).shuffle()
        return sum(source.save(out / "{shard}.jsonl", shard_bytes=64 << 20, spill=SCRATCH, **options).values())

    def bag():
        lines = dask.bag.read_text(path, blocksize=32 << 20).map(str.rstrip)
        if is_unique:
            pairs = lines.map(lambda line: (xxhash.xxh3_128_digest(work.loads(line)["text"].encode()), line))
            lines = pairs.distinct(operator.itemgetter(0)).pluck(1)
        else:
            lines = lines.map_partitions(lambda some: [(hash(line) % 16, line) for line in some])
            lines = lines.groupby(operator.itemgetter(0), shuffle="tasks").map(work.shuffled_values).flatten()
        lines.to_textfiles(f"{out}/*.jsonl", last_endline=True)
        return ba.lines(out).count()

    def dataframe():
        frame = dask.dataframe.read_json(path, blocksize=32 << 20, lines=True)
        if is_unique:
            frame = frame.drop_duplicates("text")
        else:
            frame = frame.shuffle("id").map_partitions(lambda some: some.sample(frac=1))
        frame.to_json(f"{out}/*.jsonl")
        return ba.lines(out).count()

    def clear():
        shutil.rmtree(SCRATCH, ignore_errors=True)
        out.mkdir(parents=True)
        os.sync()

    both = {"blockalloc": lambda: ours(client=client), "own workers": lambda: ours(workers=WORKERS)}
    seconds = race(both, rounds=3, before=clear, disk=True)
    figures.at_most("time / that of our own workers", seconds["blockalloc"] / seconds["own workers"], 1.5)
    path = inputs.corpus(200_000)
    peers = {"dask.bag": bag, "dask.dataframe": dataframe}
    seconds = race({"blockalloc": both["blockalloc"]} | peers, rounds=1, before=clear, warm_up=False)
    for name in peers:
        figures.at_least(f"on a quarter of them, speed / {name}", seconds[name] / seconds["blockalloc"], 1)
    figures.seconds(seconds)


def test_32_sleeping_dask_workers(figures, tmp_path):
    def sleep(doc):
        time.sleep(0.02)
        return doc

    count = 16_000
    source = ba.jsonl(inputs.corpus(count)).each(sleep).shuffle().each(sleep)
    with dask_cluster(tmp_path, workers=32, memory_limit="2GB") as client:
        options = {"client": client, "spill": tmp_path}
        ba.jsonl(inputs.corpus(3000)).each(sleep).shuffle().each(sleep).save(tmp_path / "imports.jsonl", **options)
        seconds = race({"blockalloc": lambda: source.save(tmp_path / "out.jsonl", **options)}, 1, warm_up=False)
    figures.at_most("time / the ideal", seconds["blockalloc"] / (2 * count * 0.02 / 32), 1.3)
