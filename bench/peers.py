"""What people write today, written well."""

import csv
import functools
import gzip
import io
import os
from collections import Counter
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

import work
from inputs import MIB, RECORD


def ranges(path: Path, size: int) -> list[tuple[Path, int, int]]:
    total = path.stat().st_size
    return [(path, start, min(start + size, total)) for start in range(0, total, size)]


def newlines_by_read(path: Path, start: int, stop: int) -> int:
    with open(path, "rb") as file:
        file.seek(start)
        return work.count_newlines(file.read(stop - start))


def newlines_reusing_a_buffer(path: Path, start: int, stop: int) -> int:
    buffer, total = np.empty(MIB, np.uint8), 0
    with open(path, "rb", buffering=0) as file:
        for offset in range(start, stop, MIB):
            total += work.count_newlines(buffer[: os.preadv(file.fileno(), [buffer[: stop - offset]], offset)])
    return total


def levels_serially(*paths: Path) -> Counter[str]:
    totals: Counter[str] = Counter()
    for path in paths:
        with io.BufferedReader(gzip.open(path), MIB) if path.suffix == ".gz" else open(path, "rb", MIB) as file:
            totals += work.count_levels(file)
    return totals


def levels_in_range(count: Any, path: Path, start: int, stop: int) -> Counter[str]:
    with open(path, "rb") as file:
        if start:
            file.seek(start - 1)
            file.readline()
        data = file.read(max(0, stop - file.tell()))
        if data and not data.endswith(b"\n"):
            data += file.readline()
    return Counter(count(io.BytesIO(data)))


def levels_by_pool(pool: Any, path: Path, size: int, count: Any = work.count_levels) -> Counter[str]:
    return sum(pool.starmap(levels_in_range, [(count, *part) for part in ranges(path, size)], chunksize=1), Counter())


def amounts_serially(path: Path) -> int:
    with open(path, newline="", buffering=MIB) as file:
        rows = csv.reader(file)
        next(rows)
        return work.sum_amounts(rows)


def histogram_by_memmap(step: int, path: Path, start: int, stop: int) -> Any:
    array = np.memmap(path, RECORD, "r", start, (stop - start) // RECORD.itemsize).view(np.ndarray)
    rows = step // RECORD.itemsize
    return sum(work.histogram(array[at : at + rows]) for at in range(0, len(array), rows))


def histogram_by_pool(pool: Any, path: Path, step: int) -> list[int]:
    parts = pool.starmap(functools.partial(histogram_by_memmap, step), ranges(path, 128 * MIB), chunksize=1)
    return sum(parts).tolist()


def tokens_in_range(path: Path, start: int, stop: int) -> int:
    """With our parser, and lists as long as ours."""
    with open(path, "rb") as file:
        if start:
            file.seek(start - 1)
            file.readline()
        data = file.read(max(0, stop - file.tell()))
        lines = io.BytesIO(data + file.readline() if data[-1:] not in b"\n" else data)
    texts = [doc["text"] for doc in map(msgspec.json.Decoder().decode, lines) if work.one_in_twenty(doc)]
    return sum(sum(work.count_tokens(texts[at : at + 256])) for at in range(0, len(texts), 256))
