"""With functions of batches, which are twice as fast as those of rows."""

import daft
import numpy as np
import pyarrow as pa
from daft import DataType, col

from functions import WORKERS, is_prose, split_into_chunks, tokenize


@daft.func.batch(return_dtype=DataType.bool())
def prose(texts):
    return pa.array([is_prose({"text": text}) for text in texts.to_pylist()])


@daft.cls(use_process=True, max_concurrency=WORKERS)
class Tokenizer:
    @daft.method.batch(return_dtype=DataType.list(DataType.list(DataType.int64())), batch_size=1024)
    def __call__(self, urls, texts):
        docs = list(map(split_into_chunks, pa.table({"url": urls.to_arrow(), "text": texts.to_arrow()}).to_pylist()))
        found = [chunk for doc in docs for chunk in doc]
        tokens = [record["tokens"] for at in range(0, len(found), 256) for record in tokenize(found[at : at + 256])]
        offsets = np.cumsum([0, *map(len, docs)])
        return pa.LargeListArray.from_arrays(offsets, pa.array(tokens, pa.large_list(pa.int64())))


docs = daft.read_parquet("crawl/*.parquet").select("url", "text").where(prose(col("text"))).drop_duplicates("text")
tokens = docs.select("url", tokens=Tokenizer()(col("url"), col("text"))).explode("tokens").shuffle(seed=0)
tokens.write_parquet("train", compression="zstd", write_mode="overwrite")
