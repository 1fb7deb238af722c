"""What mypy must infer for a user of the installed package. ci/wheel checks it; it is never run."""

import operator
import sys
from collections import Counter
from typing import assert_type

import blockalloc as ba

assert_type(ba.lines("a").reduce(lambda batch: Counter(batch), ba.merge, workers=2), Counter[bytes])
assert_type(ba.lines("a").reduce(ba.Batch.count, operator.add, checkpoint="state"), int)
assert_type(next(ba.lines("a", encoding="utf-8").map(lambda batch: list(batch))), list[str])
assert_type(next(ba.csv("a").map(lambda batch: next(iter(batch)), ordered=False)), list[str])
assert_type(next(ba.csv("a").aggregate(lambda batch: {row[0]: 1 for row in batch}, operator.add)), tuple[str, int])
assert_type(ba.ParallelScan(1).worker().nextpage(), int | None)
ba.lines("a").write("b", lambda batch: (line for line in batch))
ba.lines("a").reduce(ba.Batch.count, operator.add, wrokers=2)  # type: ignore[call-arg]
ba.lines("a").map(ba.Batch.count, checkpoint="state")  # type: ignore[call-arg]
assert_type(next(ba.csv("a", dicts=True).map(lambda batch: next(iter(batch)))), dict[str, str])
assert_type(next(ba.lines(sys.stdin.buffer, group=4).map(lambda batch: list(batch))), list[bytes])
assert_type(next(iter(ba.lines("a").each(len).filter(bool))), int)
assert_type(ba.lines("a").each(bytes.decode).head(), list[str])
assert_type(ba.lines("a").each(len).reduce(sum, operator.add, timeout=1, on_error=lambda bad: bad.line), int)
ba.lines("a").count(on_error="ignore")  # type: ignore[arg-type]


async def label(words: list[str]) -> float:
    return 0.5


words = ba.lines("a", encoding="utf-8").unique().flat_map(lambda line: line.split())
assert_type(words.each_batch(lambda some: [len(word) for word in some]).shuffle().sort().head(), list[int])
assert_type(words.group_by(len).head(), list[tuple[int, list[str]]])
assert_type(words.group_by(len).each(lambda group: group[1]).each(label, concurrency=2).head(), list[float])
assert_type(ba.warc("a").each(lambda record: record.content).head(), list[bytes])
assert_type(ba.files("a").filter(lambda file: file.data).shard(0, 2).head(), list[ba.File])
assert_type(ba.items(range(3)).each(str).head(), list[str])
words.each(lambda word: word.decode())  # type: ignore[attr-defined]
