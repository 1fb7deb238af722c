"""The least that any tool must do: read, and call the functions. It is told the repeats, and keeps nothing."""

import glob
import itertools
import multiprocessing

import numpy as np
import pyarrow.parquet as pq

from functions import WORKERS, is_prose, split_into_chunks, tokenize


def call_functions(path: str, is_first: list[bool]) -> None:
    batches = pq.ParquetFile(path).iter_batches(256, columns=["url", "text"], use_threads=False)
    docs = zip((doc for batch in batches for doc in batch.to_pylist()), is_first, strict=True)
    chunks = itertools.chain.from_iterable(split_into_chunks(doc) for doc, first in docs if is_prose(doc) and first)
    while some := list(itertools.islice(chunks, 256)):
        tokenize(some)


with multiprocessing.get_context("fork").Pool(WORKERS) as pool:
    pool.starmap(
        call_functions, zip(sorted(glob.glob("crawl/*.parquet")), np.load("firsts.npy").tolist(), strict=True), 1
    )
