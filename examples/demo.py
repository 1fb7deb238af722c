"""The README's job, killed and resumed, beside a serial loop: python examples/demo.py [FILE]

Given a FILE, it counts that file's lines and words instead.
"""

import os
import random
import signal
import subprocess
import sys
import tempfile
import time
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import blockalloc as ba

Record = dict[str, Any]

DOCUMENTS = int(os.environ.get("DOCUMENTS", 100_000))
MEMORY = 16 << 20
WORDS = ["".join(random.Random(seed).choices("etaoinshrdlu", k=2 + seed % 7)) for seed in range(5000)]
VOCABULARY = {word: number for number, word in enumerate(WORDS)}


def make_up(number: int) -> Record:
    """One in five repeats another's text."""
    choose = random.Random(number // 2 if number % 5 == 0 else number)
    return {"url": f"https://example.org/{number}", "text": " ".join(choose.choices(WORDS, k=choose.randrange(200)))}


def is_prose(doc: Record) -> bool:
    return doc["text"].count(" ") >= 20


def split_into_chunks(doc: Record) -> list[Record]:
    words = doc["text"].split()
    return [{"url": doc["url"], "words": words[at : at + 64]} for at in range(0, len(words), 64)]


def tokenize(chunks: list[Record]) -> list[Record]:
    return [{"url": chunk["url"], "tokens": [VOCABULARY[word] for word in chunk["words"]]} for chunk in chunks]


def job() -> None:
    chunks = (
        ba.parquet("crawl/*.parquet", columns=["url", "text"])
        .filter(is_prose)
        .unique(lambda doc: doc["text"])
        .flat_map(split_into_chunks)
        .each_batch(tokenize, size=256)
        .shuffle(seed=0)
    )
    stats = ba.ScanStats()
    options: Record = {"memory": MEMORY, "shard_bytes": 20 << 20, "progress": True, "stats": stats}
    counts = chunks.save("train/{shard:05}.parquet", checkpoint="job", **options)
    print("", str(stats).partition("\n\n")[0], "", sep="\n")
    for path, count in counts.items():
        print(f"{path}  {count:,} records")


def serial_job(folder: Path) -> Iterator[Record]:
    """The same work without blockalloc, but for the shuffle."""
    import pyarrow.parquet as pq

    seen = set()
    for doc in filter(is_prose, pq.read_table(folder / "crawl").to_pylist()):
        if doc["text"] not in seen:
            seen.add(doc["text"])
            yield from tokenize(split_into_chunks(doc))


def checksums(records: Iterable[Record]) -> list[int]:
    return [zlib.crc32(repr(record).encode()) for record in records]


def show(folder: Path) -> None:
    import pyarrow.parquet as pq

    print(f"Making up {DOCUMENTS:,} documents. The job gets {MEMORY >> 20} MiB of `memory` for them.", flush=True)
    ba.items(range(DOCUMENTS)).each(make_up).save(folder / "crawl/{shard}.parquet", shard_bytes=20 << 20)

    print("\nRunning the job, and killing it once it has saved some progress...", flush=True)
    command = [sys.executable, os.path.abspath(__file__), "--job"]
    with subprocess.Popen(command, cwd=folder) as running:
        while running.poll() is None and not (folder / "job").exists():
            time.sleep(0.01)
        time.sleep(DOCUMENTS / 100_000)
        running.kill()
    if running.returncode != -signal.SIGKILL:
        sys.exit("demo: the job ended before it could be killed; set DOCUMENTS higher")

    print("\n\nKilled, with SIGKILL. Running the same call again...", flush=True)
    subprocess.run(command, cwd=folder, check=True)

    print("\nChecking it against a serial loop...", flush=True)
    saved, expected = checksums(pq.read_table(folder / "train").to_pylist()), checksums(serial_job(folder))
    if sorted(saved) != sorted(expected) or saved == expected:
        sys.exit("demo: the output is not a shuffle of the serial loop's")
    print(f"The output has exactly the loop's {len(saved):,} records, shuffled.")


def tally(batch: ba.Batch[bytes]) -> Counter[str]:
    data = batch.data
    return Counter(lines=batch.count(), words=len(data.split()), errors=data.count(b"ERROR"))


def scan(path: str) -> None:
    stats = ba.ScanStats()
    totals = ba.lines(path).reduce(tally, ba.merge, stats=stats, progress=sys.stderr.isatty())
    print(f"{path}: {totals['lines']} lines, {totals['words']} words, {totals['errors']} times ERROR\n\n{stats}")


if __name__ == "__main__":
    if sys.argv[1:] == ["--job"]:
        job()
    elif len(sys.argv) > 1:
        try:
            scan(sys.argv[1])
        except (ba.BlockallocError, OSError) as error:
            sys.exit(f"demo: {error}")
    else:
        with tempfile.TemporaryDirectory() as scratch:
            show(Path(scratch))
