"""Three passes, with a task for each file or bucket. A rerun skips those that are done."""

import glob
import itertools
import multiprocessing
import os

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from functions import WORKERS, is_prose, split_into_chunks, tokenize

FILES, BUCKETS = sorted(glob.glob("crawl/*.parquet")), 16
SCHEMA = pa.schema({"url": pa.string(), "tokens": pa.list_(pa.int64())})


def batches(number):
    return pq.ParquetFile(FILES[number]).iter_batches(4096, columns=["url", "text"], use_threads=False)


def find_digests(number):
    if not os.path.exists(path := f"work/{number}.npy"):
        docs = enumerate(doc for batch in batches(number) for doc in batch.to_pylist())
        found = [(xxhash.xxh3_128_digest(doc["text"].encode()), number, row) for row, doc in docs if is_prose(doc)]
        np.save(f"{path}.tmp.npy", np.array(found, "S16,i4,i4"))
        os.rename(f"{path}.tmp.npy", path)
    return np.load(path)


def scatter(number, rows):
    if os.path.exists(f"work/{number}.done"):
        return
    choose, start = np.random.default_rng([0, number]), 0
    writers = [pa.ipc.new_stream(f"work/{bucket}-{number}.arrow", SCHEMA) for bucket in range(BUCKETS)]
    for batch in batches(number):
        docs = batch.filter(np.isin(np.arange(start, start := start + len(batch)), rows)).to_pylist()
        chunks = list(itertools.chain.from_iterable(map(split_into_chunks, docs)))
        records = [record for at in range(0, len(chunks), 256) for record in tokenize(chunks[at : at + 256])]
        table, buckets = pa.Table.from_pylist(records, SCHEMA), choose.integers(BUCKETS, size=len(records))
        for bucket, writer in enumerate(writers):
            writer.write(table.filter(buckets == bucket))
    for writer in writers:
        writer.close()
    open(f"work/{number}.done", "w").close()


def gather(bucket):
    if not os.path.exists(path := f"train/{bucket:05}.parquet"):
        table = pa.concat_tables(pa.ipc.open_stream(f"work/{bucket}-{n}.arrow").read_all() for n in range(len(FILES)))
        order = np.random.default_rng([1, bucket]).permutation(len(table))
        pq.write_table(table.take(order), f"work/{bucket}.parquet", compression="zstd")
        os.rename(f"work/{bucket}.parquet", path)


os.makedirs("work", exist_ok=True)
os.makedirs("train", exist_ok=True)
with multiprocessing.get_context("fork").Pool(WORKERS) as pool:
    digests = np.concatenate(pool.map(find_digests, range(len(FILES)), 1))
    firsts = digests[np.unique(digests["f0"], return_index=True)[1]]
    pool.starmap(scatter, [(number, firsts["f2"][firsts["f1"] == number]) for number in range(len(FILES))], 1)
    pool.map(gather, range(BUCKETS), 1)
