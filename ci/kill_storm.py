"""Kills and stops workers, then kills callers, at seeded random moments. Each answer must be a serial read's."""

import argparse
import asyncio
import bz2
import contextlib
import functools
import gzip
import io
import itertools
import json
import lzma
import operator
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import psutil

import blockalloc as ba

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

LINES = 300_000
# A storm can hit one batch several times by chance. The pause lets it hit `init` too.
OPTIONS = {"workers": 3, "retries": 100, "init": functools.partial(time.sleep, 0.05)}
FORMS = ["{key}-{shard:03}.jsonl.zst", "all.csv.gz", "{key}.csv", "p{shard:03}.jsonl.bz2", "{key}-{shard:03}.csv.xz"]
UNPACKERS = {".gz": gzip.decompress, ".zst": zstd.decompress, ".bz2": bz2.decompress, ".xz": lzma.decompress}


def by_key(lines: Iterable[bytes]) -> Counter[bytes]:
    return Counter(line[-6:] for line in lines)


def slowly(fn: Callable[[ba.Batch[bytes]], object]) -> Callable[[ba.Batch[bytes]], object]:
    return lambda batch: (time.sleep(len(batch.buffer) / 8e6), fn(batch))[1]


def written(source: ba.Source[bytes], path: Path) -> bytes:
    source.write(path, slowly(lambda batch: batch.data), **OPTIONS)
    return path.read_bytes()


def parse_slowly(line: bytes) -> dict[str, int]:
    number, value = map(int, line.split())
    if number % 2000 == 0:
        time.sleep(0.002)
    return {"number": number, "value": value}


def key_of(record: dict[str, int]) -> int:
    return record["value"] % 5


def save(source: ba.Source[bytes], template: str, **options: object) -> dict[str, int]:
    by, shard_bytes = key_of if "{key}" in template else None, 400_000 if "{shard" in template else None
    return source.each(parse_slowly).save(template, by=by, shard_bytes=shard_bytes, **OPTIONS, **options)


def take_saved(folder: Path) -> dict[str, list[bytes]]:
    """The lines of each key, which is the first character of a name. The folder is removed."""
    found: dict[str, list[bytes]] = {}
    for path in sorted(folder.iterdir()):
        data = UNPACKERS.get(path.suffix, bytes)(path.read_bytes())
        found.setdefault(path.name[0], []).extend(data.splitlines()[".csv" in path.name :])
    shutil.rmtree(folder)
    return found


def saved_serially(lines: list[bytes], form: str) -> dict[str, list[bytes]]:
    found: dict[str, list[bytes]] = {}
    for number, value in map(bytes.split, lines):
        line = b"%s,%s" % (number, value) if ".csv" in form else b'{"number":%s,"value":%s}' % (number, value)
        found.setdefault(str(int(value) % 5) if "{key}" in form else form[0], []).append(line)
    return found


def kill_callers(kills: int, choose: random.Random, folder: Path, lines: list[bytes]) -> int:
    """Each job is run again until it finishes. Returns the number of jobs."""
    code = "import sys, kill_storm as k; k.save(k.ba.lines(sys.argv[3:]), sys.argv[1], checkpoint=sys.argv[2] or None)"
    for jobs, form in enumerate(itertools.cycle(FORMS)):
        if not kills:
            return jobs
        checkpoint = folder / "job" if jobs % 3 else ""
        command = [sys.executable, "-c", code, folder / "saved" / form, checkpoint, folder / "packed", folder / "plain"]
        while True:
            with subprocess.Popen(command, cwd=Path(__file__).parent) as caller:
                try:
                    if caller.wait(choose.uniform(0.2, 4) if kills else None):
                        raise SystemExit(f"kill storm: the rerun for {form} failed")
                    break
                except subprocess.TimeoutExpired:
                    caller.kill()
                    kills -= 1
        for hidden in (folder / "saved").glob(".*"):  # a killed run's workers may have held it during the sweep
            shutil.rmtree(hidden)
        if take_saved(folder / "saved") != saved_serially(lines, form):
            raise SystemExit(f"kill storm: {form} is wrong after its caller was killed")
    raise AssertionError


def numbers_and_rejects(source: ba.Source[bytes]) -> tuple[list[int], list[int | None]]:
    def parse(line: bytes) -> int:
        if (number := int(line.split()[0])) % 10_000 == 0:
            time.sleep(0.06)  # so that batches are cut, and their remainders shared
            raise ValueError
        return number

    rejects: list[ba.BadRecord] = []
    return list(source.each(parse).iter(on_error=rejects.append, **OPTIONS)), [reject.line for reject in rejects]


def labelled(source: ba.Source[bytes]) -> ba.Source[list[int]]:
    """Every kind of step, with records that expand past what one batch may give."""

    def split(number: int) -> Iterator[list[int]]:
        return ([number, index, *[0] * 2000] for index in range(400 if number % 100_000 == 0 else 3))

    async def label(chunk: list[int]) -> list[int]:
        await asyncio.sleep(0.3 if chunk[0] % 7000 == 0 else 0.01)
        return [*chunk[:2], 6 // (chunk[:2] != [500, 1])]

    numbers = source.each(lambda line: int(line.split()[0])).filter(lambda number: number % 100 == 0)
    return numbers.flat_map(split).each_batch(list, 64).each(label, concurrency=60).filter(bool, concurrency=4)


def labelled_serially() -> tuple[list[list[int]], list[int]]:
    """The records, and how many went into each step, for the input twice."""
    chunks = [[n, index, 6] for n in range(0, LINES, 100) for index in range(400 if n % 100_000 == 0 else 3)] * 2
    good = [chunk for chunk in chunks if chunk[:2] != [500, 1]]
    return good, [2 * LINES, 2 * LINES, 2 * LINES // 100, len(chunks), len(chunks), len(good)]


def save_labelled(source: ba.Source[bytes], path: str, **options: object) -> list[int]:
    labelled(source).save(path, on_error=id, stats=(stats := ba.ScanStats()), **OPTIONS, **options)
    return [step.records_in for step in stats.steps]


def kill_labelling_callers(kills: int, choose: random.Random, folder: Path) -> None:
    code = "from kill_storm import *; print(save_labelled(ba.lines(sys.argv[3:]), sys.argv[1], checkpoint=sys.argv[2]))"
    command = [
        sys.executable,
        "-c",
        code,
        out := folder / "labels.jsonl",
        folder / "job",
        folder / "packed",
        folder / "plain",
    ]
    while kills:
        printed = None
        while printed is None:
            try:
                timeout = choose.uniform(0.5, 3.5) if kills else None
                printed = subprocess.check_output(command, cwd=Path(__file__).parent, timeout=timeout)
            except subprocess.TimeoutExpired:
                kills -= 1
        if (list(map(json.loads, out.read_text().splitlines())), json.loads(printed)) != labelled_serially():
            raise SystemExit("kill storm: the labels or their counts are wrong after their caller was killed")


def resume(process: psutil.Process) -> None:
    with contextlib.suppress(psutil.NoSuchProcess):
        process.resume()


class Storm(threading.Thread):
    def __init__(self, kills: int, seed: int) -> None:
        super().__init__(daemon=True)
        self.remaining, self.allowed = kills, 0
        self.choose = random.Random(seed)

    @contextlib.contextmanager
    def raging(self) -> Iterator[None]:
        """For one job. On a slow machine, one that had no limit would take all the kills while its workers start."""
        self.allowed = self.choose.choice([3, 6, 20])
        yield
        self.allowed = 0

    def run(self) -> None:
        while self.remaining:
            time.sleep(self.choose.expovariate(4))
            if self.allowed <= 0:
                continue
            with contextlib.suppress(IndexError, psutil.NoSuchProcess):
                alive = [child for child in psutil.Process().children() if child.status() != psutil.STATUS_ZOMBIE]
                if self.choose.random() < 0.3:
                    (paused := self.choose.choice(alive)).suspend()
                    threading.Timer(self.choose.uniform(0, 1.5), resume, [paused]).start()
                self.choose.choice(alive).send_signal(signal.SIGKILL)
                self.remaining, self.allowed = self.remaining - 1, self.allowed - 1


def main(kills: int, caller_kills: int, seed: int, folder: Path) -> None:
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

    def labels() -> tuple[list[list[int]], list[int]]:
        counts = save_labelled(source(), str(out := folder / "labels.jsonl"))
        return list(map(json.loads, out.read_text().splitlines())), counts

    scans["labels"] = labels, labelled_serially()
    scans["summed labels"] = (
        lambda: labelled(source()).reduce(lambda batch: sum(map(sum, batch)), operator.add, on_error=id, **OPTIONS),
        sum(map(sum, labelled_serially()[0])),
    )
    for form in FORMS:
        scans[form] = (
            lambda form=form: save(source(), f"{folder}/saved/{form}") and take_saved(folder / "saved"),
            saved_serially(lines, form),
        )
    storm, finished = Storm(kills, seed), Counter[str]()
    storm.start()
    for name, (scan, expected) in itertools.cycle(choose.sample(list(scans.items()), len(scans))):
        if not storm.is_alive():
            break
        with storm.raging():
            answer = scan()
        if answer != expected:
            raise SystemExit(f"kill storm: {name} gave a wrong answer with seed {seed}")
        finished[name] += 1
    print(f"kill storm: {kills} kills, seed {seed}; all {finished.total()} scans gave the serial answer")
    kill_labelling_callers(caller_kills // 4, choose, folder)
    jobs = kill_callers(caller_kills - caller_kills // 4, choose, folder, lines)
    print(f"kill storm: {caller_kills} kills of the caller; all {jobs} jobs and the labelling saved the serial answer")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--caller-kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(arguments.kills, arguments.caller_kills, arguments.seed, Path(scratch))
