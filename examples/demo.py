"""The whole job, beside a serial loop: python examples/demo.py [FILE]

It makes up a compressed crawl with a few broken lines, cleans it, and saves it by language. Given a FILE, it counts
that file's lines and words instead.
"""

import gzip
import json
import os
import random
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import blockalloc as ba

DOCUMENTS = int(os.environ.get("DOCUMENTS", 300_000))
LANGUAGES = ["en", "en", "en", "de", "fr", "ja"]


def write_crawl(path: Path) -> None:
    choose = random.Random(1)
    words = ["".join(choose.choices("etaoinshrdlu", k=choose.randrange(2, 9))) for _ in range(2000)]
    texts = ["  ".join(choose.choices(words, k=choose.randrange(100))) for _ in range(5000)]
    with gzip.open(path, "wt", 1) as file:
        for number in range(DOCUMENTS):
            line = json.dumps({"id": number, "language": choose.choice(LANGUAGES), "text": choose.choice(texts)})
            print(line[:30] if number % (DOCUMENTS // 3) == 1000 else line, file=file)


def clean(doc: dict[str, Any]) -> dict[str, Any]:
    return doc | {"text": " ".join(doc["text"].split())}


def serial_job(crawl: Path, out: Path) -> int:
    """The same work, as one would write it without blockalloc."""
    out.mkdir()
    saved = 0
    with gzip.open(crawl) as lines, ExitStack() as stack:
        files = {name: stack.enter_context(gzip.open(out / f"{name}.jsonl.gz", "wt", 6)) for name in set(LANGUAGES)}
        for line in lines:
            try:
                doc = json.loads(line)
            except ValueError:
                continue
            if doc["text"]:
                files[doc["language"]].write(json.dumps(clean(doc)) + "\n")
                saved += 1
    return saved


def whole_job(folder: Path) -> None:
    print(f"Making up {DOCUMENTS:,} documents...", flush=True)
    write_crawl(crawl := folder / "crawl.jsonl.gz")

    began, rejects = time.perf_counter(), list[ba.BadRecord]()
    docs = ba.jsonl(crawl).filter(lambda doc: doc["text"]).each(clean)
    counts = docs.save(
        folder / "out/{key}/{shard:05}.jsonl.gz",
        by=lambda doc: doc["language"],
        shard_bytes=32 << 20,
        on_error=rejects.append,
        checkpoint=folder / "job",
        progress=True,
    )
    ours = time.perf_counter() - began

    print("\nShards, in a temporary folder:")
    for path, count in counts.items():
        print(f"  {Path(path).relative_to(folder)}  {count:,} records")
    print("Rejects:")
    for bad in rejects:
        print(f"  line {bad.line:,}: {bad.data!r}")

    print("\nNow a serial loop, with json and gzip at the same level...", flush=True)
    began = time.perf_counter()
    assert serial_job(crawl, folder / "serial") == sum(counts.values())
    serial = time.perf_counter() - began
    print(f"blockalloc {ours:.1f} s, the serial loop {serial:.1f} s: {serial / ours:.1f} times as fast")


def tally(batch: ba.Batch[bytes]) -> Counter[str]:
    data = batch.data
    return Counter(lines=batch.count(), words=len(data.split()), errors=data.count(b"ERROR"))


def scan(path: str) -> None:
    stats = ba.ScanStats()
    totals = ba.lines(path).reduce(tally, ba.merge, stats=stats, progress=sys.stderr.isatty())
    print(f"{path}: {totals['lines']} lines, {totals['words']} words, {totals['errors']} times ERROR\n\n{stats}")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        try:
            scan(sys.argv[1])
        except (ba.BlockallocError, OSError) as error:
            sys.exit(f"demo: {error}")
    else:
        with tempfile.TemporaryDirectory() as scratch:
            whole_job(Path(scratch))
