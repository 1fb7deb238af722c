"""A rerun takes each finished step from the cache."""

import datasets
import numpy as np
import xxhash

from functions import WORKERS, is_prose, split_into_chunks, tokenize


def rows(columns):
    return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]


def digests(batch):
    return {"digest": [xxhash.xxh3_128_hexdigest(doc["text"].encode()) if is_prose(doc) else "" for doc in rows(batch)]}


def chunks(batch):
    found = [chunk for doc in rows(batch) for chunk in split_into_chunks(doc)]
    records = [record for at in range(0, len(found), 256) for record in tokenize(found[at : at + 256])]
    return {name: [record[name] for record in records] for name in ("url", "tokens")}


options = {"batched": True, "num_proc": WORKERS, "remove_columns": ["url", "text"]}
docs = datasets.Dataset.from_parquet("crawl/*.parquet", columns=["url", "text"], cache_dir="work", num_proc=WORKERS)
found, firsts = np.unique(docs.map(digests, **options).data["digest"].to_numpy().astype("S32"), return_index=True)
tokens = docs.select(np.sort(firsts[found != b""])).map(chunks, **options).shuffle(seed=0)
tokens.flatten_indices(num_proc=WORKERS).to_parquet("train/00000.parquet")
