"""The driver chooses the first document of each digest, so that the texts need no shuffle of their own."""

import glob
import os

import pyarrow as pa
import ray
import xxhash

from functions import WORKERS, is_prose, split_into_chunks, tokenize


def digests(table):
    docs = filter(is_prose, table.to_pylist())
    return pa.Table.from_pylist([{"url": d["url"], "digest": xxhash.xxh3_128_digest(d["text"].encode())} for d in docs])


def chunks(table):
    docs = table.filter(pa.compute.is_in(table["url"], ray.get(firsts))).to_pylist()
    found = [chunk for doc in docs for chunk in split_into_chunks(doc)]
    return pa.Table.from_pylist(
        [record for at in range(0, len(found), 256) for record in tokenize(found[at : at + 256])]
    )


ray.init(num_cpus=WORKERS, include_dashboard=False, log_to_driver=False, _node_ip_address="127.0.0.1")
ray.data.DataContext.get_current().execution_options.preserve_order = True
docs = ray.data.read_parquet(sorted(map(os.path.abspath, glob.glob("crawl/*.parquet"))), columns=["url", "text"])
options = {"batch_format": "pyarrow", "batch_size": 20_000}
found = pa.concat_tables(ray.get(docs.map_batches(digests, **options).to_arrow_refs()))
firsts = ray.put(found.group_by("digest", use_threads=False).aggregate([("url", "first")])["url_first"])
tokens = docs.map_batches(chunks, **options).random_shuffle(seed=0)
tokens.write_parquet(os.path.abspath("train"), compression="zstd", mode=ray.data.SaveMode.OVERWRITE)
