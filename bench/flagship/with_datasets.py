"""In the Arrow format, which is twice as fast as the default. A rerun takes each finished step from the cache."""

import datasets
import numpy as np
import pyarrow as pa
import xxhash

from functions import WORKERS, is_prose, split_into_chunks, tokenize


def digests(table):
    found = [xxhash.xxh3_128_digest(doc["text"].encode()) if is_prose(doc) else b"" for doc in table.to_pylist()]
    return pa.table({"digest": found})


def chunks(table, rows):
    found = [chunk for doc in table.filter(kept[rows]).to_pylist() for chunk in split_into_chunks(doc)]
    records = [record for at in range(0, len(found), 256) for record in tokenize(found[at : at + 256])]
    return pa.Table.from_pylist(records)


options = {"batched": True, "num_proc": WORKERS, "remove_columns": ["url", "text"]}
docs = datasets.Dataset.from_parquet("crawl/*.parquet", columns=["url", "text"], cache_dir="work", num_proc=WORKERS)
docs.set_format("arrow")
found, firsts = np.unique(docs.map(digests, **options).data["digest"].to_numpy().astype("S16"), return_index=True)
kept = np.isin(np.arange(len(docs)), firsts[found != b""])
tokens = docs.map(chunks, with_indices=True, **options).shuffle(seed=0)
tokens.flatten_indices(num_proc=WORKERS).to_parquet("train/00000.parquet")
