"""Kills workers at seeded random moments while scans run, and compares each answer with a serial read's."""

import argparse
import bz2
import contextlib
import gzip
import io
import itertools
import operator
import random
import signal
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path

import psutil

import blockalloc as ba

LINES = 300_000
OPTIONS = {"workers": 3, "retries": 100}  # a storm can hit one batch several times by chance


def by_key(lines: Iterable[bytes]) -> Counter[bytes]:
    return Counter(line[-6:] for line in lines)


def slowly(fn: Callable[[ba.Batch[bytes]], object]) -> Callable[[ba.Batch[bytes]], object]:
    return lambda batch: (time.sleep(len(batch.buffer) / 8e6), fn(batch))[1]


def written(source: ba.Source[bytes], path: Path) -> bytes:
    source.write(path, slowly(lambda batch: batch.data), **OPTIONS)
    return path.read_bytes()


def numbers_and_rejects(source: ba.Source[bytes]) -> tuple[list[int], list[int | None]]:
    def parse(line: bytes) -> int:
        if (number := int(line.split()[0])) % 10_000 == 0:
            time.sleep(0.06)  # so that batches are cut, and their remainders shared
            raise ValueError
        return number

    rejects: list[ba.BadRecord] = []
    return list(source.each(parse).iter(on_error=rejects.append, **OPTIONS)), [reject.line for reject in rejects]


class Storm(threading.Thread):
    def __init__(self, kills: int, seed: int) -> None:
        super().__init__(daemon=True)
        self.remaining = kills
        self.choose = random.Random(seed)

    def run(self) -> None:
        while self.remaining:
            time.sleep(self.choose.uniform(0, 0.5))
            with contextlib.suppress(IndexError, psutil.NoSuchProcess):
                alive = [child for child in psutil.Process().children() if child.status() != psutil.STATUS_ZOMBIE]
                self.choose.choice(alive).send_signal(signal.SIGKILL)
                self.remaining -= 1


def main(kills: int, seed: int, folder: Path) -> None:
    choose = random.Random(seed)
    data = b"".join(b"%d %d\n" % (number, choose.randrange(10**9)) for number in range(LINES))
    (folder / "plain").write_bytes(data)
    (folder / "packed").write_bytes(gzip.compress(data, 1))
    (folder / "blocks").write_bytes(bz2.compress(data, 1))
    (folder / "converted").write_bytes(data.decode().encode("utf-16"))
    kinds = itertools.cycle(["packed", "pipe", "blocks", "converted"])

    def source() -> ba.Source[bytes]:
        kind = next(kinds)
        stream = io.BytesIO((folder / "packed").read_bytes()) if kind == "pipe" else folder / kind
        return ba.lines(
            choose.choice([[stream, folder / "plain"], [folder / "plain", stream], [stream, folder / "packed"]])
        )

    lines = data.splitlines(keepends=True) * 2
    totals = by_key(lines)
    scans: dict[str, tuple[Callable[[], object], object]] = {
        "reduce": (lambda: source().reduce(slowly(by_key), ba.merge, **OPTIONS), totals),
        "ordered map": (lambda: b"".join(source().map(slowly(lambda batch: batch.data), **OPTIONS)), data * 2),
        "unordered map": (
            lambda: sorted(line for some in source().map(slowly(list), ordered=False, **OPTIONS) for line in some),
            sorted(lines),
        ),
        "iter": (
            lambda: numbers_and_rejects(source()),
            ([n for n in range(LINES) if n % 10_000] * 2, list(range(1, LINES, 10_000)) * 2),
        ),
        "write": (lambda: written(source(), folder / "out"), data * 2),
        "aggregate": (
            lambda: sorted(source().aggregate(slowly(by_key), operator.add, memory=300_000, **OPTIONS)),
            sorted(totals.items()),
        ),
    }
    storm, finished = Storm(kills, seed), Counter[str]()
    storm.start()
    while storm.is_alive():
        for name, (scan, expected) in scans.items():
            if scan() != expected:
                raise SystemExit(f"kill storm: {name} gave a wrong answer with seed {seed}")
            finished[name] += 1
    print(f"kill storm: {kills} kills, seed {seed}; all {finished.total()} scans gave the serial answer")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(arguments.kills, arguments.seed, Path(scratch))
