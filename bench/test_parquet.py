"""Reading and writing Parquet."""

import operator
import time

import pyarrow.compute as pc
import pyarrow.parquet as pq

import blockalloc as ba

import inputs
from harness import WORKERS, race
from programs import OFFLINE, SCRATCH, run_all

FUNCTION = "def annotate(row): return row | {'words': row['text'].count(' ') + 1}\n"
POOL = """
import multiprocessing, pyarrow as pa, pyarrow.parquet as pq
def convert(group):
    writer = None
    for batch in pq.ParquetFile({path!r}).iter_batches(8192, [group], use_threads=False):
        table = pa.Table.from_pylist([annotate(row) for row in batch.to_pylist()])
        writer = writer or pq.ParquetWriter(f"out/{{group}}.parquet", table.schema, compression="zstd")
        writer.write_table(table)
    writer.close()
multiprocessing.get_context("fork").Pool({workers}).map(convert, range(8), 1)
"""
POLARS = """
import polars as pl
words = pl.struct(pl.all()).map_elements(lambda row: annotate(row)["words"], return_dtype=pl.Int64)
pl.scan_parquet({path!r}).with_columns(words=words).sink_parquet("out/o.parquet", compression_level=1)
"""
DAFT = """
import daft
@daft.func(return_dtype=daft.DataType.int64(), use_process=True)
def words(*values): return annotate(dict(zip(names, values)))["words"]
names = (frame := daft.read_parquet({path!r})).column_names
frame.with_column("words", words(*map(daft.col, names))).write_parquet("out", compression="zstd")
"""
RAY = """
import ray
ray.init(num_cpus={workers}, include_dashboard=False, log_to_driver=False, _node_ip_address="127.0.0.1")
ray.data.read_parquet({path!r}).map(annotate).write_parquet("out", compression="zstd")
"""
DATASETS = """
import datasets
rows = datasets.Dataset.from_parquet({path!r}, cache_dir="cache").map(annotate, num_proc={workers})
rows.to_parquet("out/o.parquet")
"""
HALVES = """
import itertools, multiprocessing, msgspec, os, pyarrow as pa, pyarrow.parquet as pq
schema = pa.schema(dict(id=pa.int64(), url=pa.string(), score=pa.float64(), text=pa.string()))
def convert(share):
    with open({path!r}, "rb") as file, pq.ParquetWriter(f"out/{{share}}.parquet", schema, compression="zstd") as writer:
        lines = itertools.islice(file, share * 800_000 // {workers}, (share + 1) * 800_000 // {workers})
        while rows := list(map(msgspec.json.decode, itertools.islice(lines, 50_000))):
            writer.write_table(pa.Table.from_pylist(rows, schema))
multiprocessing.get_context("fork").Pool({workers}).map(convert, range({workers}), 1)
"""
LOOP = """
import itertools, msgspec, pyarrow as pa, pyarrow.parquet as pq
schema = pa.schema(dict(id=pa.int64(), url=pa.string(), score=pa.float64(), text=pa.string()))
with open({path!r}, "rb") as lines, pq.ParquetWriter("out/o.parquet", schema, compression="zstd") as writer:
    while rows := list(map(msgspec.json.decode, itertools.islice(lines, 50_000))):
        writer.write_table(pa.Table.from_pylist(rows, schema))
"""


def ours(source, name):
    shards = ", shard_bytes=100 << 20" * ("{shard}" in name)
    return f"{FUNCTION}import blockalloc as ba; ba.{source}.save('out/{name}', workers={WORKERS}{shards})"


def test_a_function_of_each_row(figures):
    eight, one = (str(inputs.parquet_corpus(rows)) for rows in (100_000, 800_000))
    programs = {
        "blockalloc": ours(f"parquet({eight!r}).each(annotate)", "{shard}.parquet"),
        "into one file": ours(f"parquet({eight!r}).each(annotate)", "o.parquet"),
        "from one row group": ours(f"parquet({one!r}).each(annotate)", "{shard}.parquet"),
        "Pool": FUNCTION + POOL.format(path=eight, workers=WORKERS),
        "Polars": FUNCTION + POLARS.format(path=eight),
    }
    totals = set()
    results = run_all(figures, programs, lambda _: totals.add(pc.sum(pq.read_table(SCRATCH / "out")["words"])))
    assert len(totals) == 1
    figures.at_most("time / the Pool's", results.against("Pool"), 1)
    figures.at_most("time / Polars'", results.against("Polars"), 1)
    figures.at_most("time from one row group / from eight", 1 / results.against("from one"), 1.25)
    figures.at_most("its memory, MB", results.peaks["from one row group"] / 1e6, 600)


def test_a_function_of_each_row_against_frameworks(figures):
    path = str(inputs.parquet_corpus(100_000))
    programs = {"blockalloc": ours(f"parquet({path!r}).each(annotate)", "{shard}.parquet")}
    for name, program in {"Daft": DAFT, "Ray Data": RAY, "datasets": DATASETS}.items():
        programs[name] = FUNCTION + program.format(path=path, workers=WORKERS)
    totals = set()

    def check(name):
        totals.add(pc.sum(pq.read_table(SCRATCH / "out", columns=["words"])["words"]))

    results = run_all(figures, programs, check, 1, dict.fromkeys(programs, OFFLINE))
    assert len(totals) == 1
    figures.at_most("time / the fastest's", results.against("Daft", "Ray Data", "datasets"), 1)


def test_memory(figures):
    path = str(inputs.parquet_corpus(100_000))
    keyed = ours(f"parquet({path!r}).each(annotate)", "{key}.parquet").removesuffix(")")
    programs = {
        "blockalloc": ours(f"parquet({path!r}).each(annotate)", "o.parquet"),
        "ten times the input": ours(f"parquet([{path!r}] * 10).each(annotate)", "o.parquet"),
        "1,000 keys": keyed + ", by=lambda row: row['id'] % 1000)",
    }
    peaks = run_all(figures, programs, rounds=1).peaks
    figures.at_most("at ten times the input", peaks["ten times the input"] / peaks["blockalloc"], 1.2)
    figures.at_most("with 1,000 keys, MB", peaks["1,000 keys"] / 1e6, 1000)


def test_jsonl_to_parquet(figures):
    path, sizes = str(inputs.corpus()), {}
    programs = {"blockalloc": ours(f"jsonl({path!r})", "o.parquet"), "loop": LOOP.format(path=path)}
    programs["a loop on each core"] = HALVES.format(path=path, workers=WORKERS)

    def weigh(name):
        sizes[name] = sum(file.stat().st_size for file in (SCRATCH / "out").iterdir())

    results = run_all(figures, programs, weigh)
    figures.at_least("speed / a serial loop that is given the schema", 1 / results.against("loop"), 1.8)
    figures.at_most("size / that loop's", sizes["blockalloc"] / sizes["loop"], 1.1)


def test_sleeping_workers_on_one_row_group(figures):
    source = ba.parquet(inputs.parquet_corpus(800_000), columns=["id"])
    source = source.filter(lambda row: row["id"] % 200 == 0).each(lambda _: time.sleep(0.02))
    seconds = race({"blockalloc": lambda: source.count(workers=8)}, rounds=1, warm_up=False)
    figures.at_most("time / the ideal", seconds["blockalloc"] / (4000 * 0.02 / 8), 1.25)


def test_a_sum_of_one_column(figures):
    path = inputs.wide_parquet()
    source = ba.parquet(path, columns=["c7"])

    def total(**options):
        return source.reduce(lambda batch: pc.sum(batch.arrow["c7"]).as_py(), operator.add, workers=WORKERS, **options)

    contenders = {"blockalloc": total, "in threads": lambda: total(threads=True)}
    seconds = race(contenders | {"pyarrow": lambda: pc.sum(pq.read_table(path, columns=["c7"])["c7"]).as_py()})
    figures.at_most("time / pyarrow's", seconds["blockalloc"] / seconds["pyarrow"], 1.25)
    figures.seconds(seconds)
