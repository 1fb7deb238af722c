import blockalloc as ba

from functions import WORKERS, is_prose, split_into_chunks, tokenize

chunks = (
    ba.parquet("crawl/*.parquet", columns=["url", "text"])
    .filter(is_prose)
    .unique(lambda doc: doc["text"])
    .flat_map(split_into_chunks)
    .each_batch(tokenize, size=256)
    .shuffle(seed=0)
)
chunks.save("train/{shard:05}.parquet", checkpoint="job", workers=WORKERS, memory=128 << 20)
