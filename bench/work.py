"""The users' functions. Every contender runs the same ones."""

import functools
import json
import random
import re
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

try:
    from orjson import loads
except ImportError:  # it has no build for free-threaded Python
    from json import loads


def count_levels(lines: Iterable[bytes]) -> Counter[str]:
    return Counter(loads(line)["level"] for line in lines)


def count_levels_with_json(lines: Iterable[bytes]) -> Counter[str]:
    return Counter(json.loads(line)["level"] for line in lines)


def count_levels_with_msgspec(lines: Iterable[bytes]) -> Counter[str]:
    import msgspec  # here, so that other jobs' workers do not pay for it

    decode = msgspec.json.Decoder().decode
    return Counter(decode(line)["level"] for line in lines)


def count_by_level(events: Iterable[Any]) -> Counter[str]:
    return Counter(event["level"] for event in events)


def count_by_level_attribute(events: Iterable[Any]) -> Counter[str]:
    return Counter(event.level for event in events)


def ponder(event: Any) -> Any:
    """Uses 100 microseconds of the CPU."""
    until = time.thread_time() + 100e-6
    while time.thread_time() < until:
        sum(range(200))
    return event


def parse_and_ponder(line: bytes) -> Any:
    return ponder(loads(line))


def longest(records: Iterable[bytes]) -> int:
    return max(map(len, records))


def sum_named_amounts(rows: Iterable[dict[str, str]]) -> int:
    return sum(int(row["amount"]) for row in rows)


def sleep_by_size(seconds_per_byte: float, batch: Any) -> int:
    time.sleep(len(batch.buffer) * seconds_per_byte)
    return len(batch.buffer)


def keep_half(lines: Iterable[bytes]) -> Iterator[bytes]:
    return (line for line in lines if loads(line)["user"] % 2)


def user_bytes(lines: Iterable[bytes]) -> Iterator[tuple[str, int]]:
    for line in lines:
        event = loads(line)
        yield event["user"], event["bytes"]


def sum_amounts(rows: Iterable[list[str]]) -> int:
    return sum(int(row[1]) for row in rows)


def count_newlines(data: Any) -> int:
    import numpy as np

    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == 10))


def histogram(records: Any) -> Any:
    import numpy as np

    return np.bincount(records["kind"], minlength=256)


class Holder:
    def __init__(self, data: Any) -> None:
        self.data = data


def one_in_twenty(document: Any) -> bool:
    return bool(document["user"] % 20 == 0)


def chunks(document: Any) -> list[dict[str, Any]]:
    text = document["text"]
    return [{"id": document["id"], "text": text[at : at + 45]} for at in range(0, 900, 45)]


@functools.cache
def tokenizer() -> Any:
    """WordPiece with the 8,000 commonest words, on one thread, since every contender has a process for each core."""
    import tokenizers

    import inputs

    tokenizers.set_max_threads(1)
    if not (path := inputs.FOLDER / "tokenizer.json").exists():
        words = Counter(re.findall(r"\w+|[^\w\s]", inputs.documents(16).read_text()))
        letters = [chr(code) for code in range(33, 127)]
        pieces = dict.fromkeys(["[UNK]", *letters, *(f"##{x}" for x in letters), *dict(words.most_common(8000))])
        model = tokenizers.Tokenizer(tokenizers.models.WordPiece({piece: index for index, piece in enumerate(pieces)}))
        model.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
        model.save(str(path))
    return tokenizers.Tokenizer.from_file(str(path)).compile()


def count_tokens(texts: list[str]) -> list[int]:
    return [len(encoding.ids) for encoding in tokenizer().encode_batch(texts)]


def count_with_cpu(results: Any) -> tuple[int, float, float]:
    """How many there are, and this process's CPU seconds until the first and until the last."""
    began = time.process_time()
    next(results)
    first = time.process_time()
    return 1 + sum(1 for _ in results), first - began, time.process_time() - began


def shuffled_values(group: tuple[int, list[tuple[int, str]]]) -> list[str]:
    return [value for _, value in random.sample(group[1], len(group[1]))]
