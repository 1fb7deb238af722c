"""The user's own functions, which every contender runs. Each reads `crawl/*.parquet`, and writes to `train`."""

import functools
import os
from typing import Any

Record = dict[str, Any]

WORKERS = 2
CHUNK_WORDS = 64


def is_prose(doc: Record) -> bool:
    return doc["text"].count(" ") >= 110


def split_into_chunks(doc: Record) -> list[Record]:
    words = doc["text"].split(" ")
    starts = range(0, len(words), CHUNK_WORDS)
    return [{"url": doc["url"], "text": " ".join(words[at : at + CHUNK_WORDS])} for at in starts]


def tokenize(chunks: list[Record]) -> list[Record]:
    encodings = _tokenizer().encode_batch([chunk["text"] for chunk in chunks])
    return [{"url": chunk["url"], "tokens": encoding.ids} for chunk, encoding in zip(chunks, encodings, strict=True)]


@functools.cache
def _tokenizer() -> Any:
    """On one thread, since every contender has a process for each core."""
    import tokenizers

    tokenizers.set_max_threads(1)
    return tokenizers.Tokenizer.from_file(os.environ["TOKENIZER"]).compile()
