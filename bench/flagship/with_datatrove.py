"""Four stages, with a task for each file or bucket. A rerun skips those that are done."""

import itertools
import random

from datatrove.data import Document
from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.dedup import exact_dedup
from datatrove.pipeline.filters import LambdaFilter
from datatrove.pipeline.readers import ParquetReader
from datatrove.pipeline.writers import ParquetWriter

from functions import WORKERS, is_prose, split_into_chunks, tokenize

FILES = BUCKETS = 8


def chunks(docs, rank, world_size):
    found = (chunk for doc in docs for chunk in split_into_chunks({"url": doc.id, "text": doc.text}))
    choose = random.Random(rank)
    while some := list(itertools.islice(found, 256)):
        for record in tokenize(some):
            yield Document(
                "", record["url"], metadata={"tokens": record["tokens"], "bucket": choose.randrange(BUCKETS)}
            )


def shuffled(_, rank, world_size):
    docs = list(ParquetReader(f"work/buckets/{rank}", text_key="url", id_key="url").run())
    random.Random(rank).shuffle(docs)
    return docs


def writer(folder, name):
    def row(_, doc):
        return {"url": doc.id, "tokens": doc.metadata["tokens"]}

    return ParquetWriter(folder, name, "zstd", row, max_file_size=-1)


config = exact_dedup.ExactDedupConfig(content_getter=lambda doc: doc.text.encode())
reader = ParquetReader("crawl", id_key="url", read_metadata=False)
prose = [reader, LambdaFilter(lambda doc: is_prose({"text": doc.text}))]
firsts = [*prose, exact_dedup.ExactDedupFilter("work/repeats", config)]
stages = [
    ([*prose, exact_dedup.ExactDedupSignature("work/signatures", config, finder_workers=WORKERS)], FILES),
    ([exact_dedup.ExactFindDedups("work/signatures", "work/repeats", config)], WORKERS),
    ([*firsts, chunks, writer("work/buckets", "${bucket}/${rank}.parquet")], FILES),
    ([shuffled, writer("train", "${rank}.parquet")], BUCKETS),
]
for number, (steps, tasks) in enumerate(stages):
    LocalPipelineExecutor(steps, tasks=tasks, workers=WORKERS, logging_dir=f"work/{number}", start_method="fork").run()
