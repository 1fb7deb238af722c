import daft
from daft import DataType, col

from functions import WORKERS, is_prose, split_into_chunks, tokenize


@daft.func
def prose(text: str) -> bool:
    return is_prose({"text": text})


@daft.func
def split(url: str, text: str) -> list[str]:
    return [chunk["text"] for chunk in split_into_chunks({"url": url, "text": text})]


@daft.cls(use_process=True, max_concurrency=WORKERS)
class Tokenizer:
    @daft.method.batch(return_dtype=DataType.list(DataType.int64()), batch_size=2048)
    def __call__(self, urls, texts):
        chunks = [{"url": url, "text": text} for url, text in zip(urls.to_pylist(), texts.to_pylist(), strict=True)]
        return [record["tokens"] for at in range(0, len(chunks), 256) for record in tokenize(chunks[at : at + 256])]


docs = daft.read_parquet("crawl/*.parquet").select("url", "text").where(prose(col("text"))).drop_duplicates("text")
chunks = docs.with_column("text", split(col("url"), col("text"))).explode("text")
tokens = chunks.select("url", tokens=Tokenizer()(col("url"), col("text"))).shuffle(seed=0)
tokens.write_parquet("train", compression="zstd", write_mode="overwrite")
