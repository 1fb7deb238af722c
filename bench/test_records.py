"""Work record by record, and bad records."""

import functools
import operator
import re
import sys
import warnings

import psutil
import pytest

import blockalloc as ba

import inputs
import work
from harness import WORKERS, fastest, output_of, race, resident_bytes
from inputs import MIB


@pytest.mark.parametrize("kind", ["lines", "jsonl"])
def test_trivial_steps(figures, kind):
    if kind == "lines":
        source, keep, change = ba.lines(inputs.short_lines()), lambda line: line[-3] % 2, lambda line: len(line)
    else:
        source, keep, change = ba.jsonl(inputs.short_lines()), lambda event: event["id"] % 2, lambda event: event["ms"]
    chain = source.filter(keep).each(change)
    seconds = race(
        {
            "chain": lambda: chain.reduce(sum, operator.add),
            "loop": lambda: source.reduce(lambda batch: sum(change(r) for r in batch if keep(r)), operator.add),
            "builtins": lambda: source.reduce(lambda batch: sum(map(change, filter(keep, batch))), operator.add),
        }
    )
    figures.at_most("time / a batch function", seconds["chain"] / min(seconds["loop"], seconds["builtins"]), 1.15)
    figures.seconds(seconds)


@pytest.mark.parametrize("size", ["130 bytes", "35 bytes"])
def test_skipping_and_timeout(figures, size):
    clean = inputs.jsonl(256) if size == "130 bytes" else inputs.short_lines()

    def scan(path, **options):
        with warnings.catch_warnings(action="ignore"):
            return ba.jsonl(path).each(lambda event: event["ms"]).reduce(min, min, **options)

    contenders = {
        "clean": lambda: scan(clean),
        "dirty": functools.partial(scan, inputs.broken(clean, 100), on_error="skip"),
        "timeout": lambda: scan(clean, timeout=10),
    }
    seconds = race(contenders, rounds=9)
    figures.at_most("1% bad / none", seconds["dirty"] / seconds["clean"], 1.15)
    figures.at_most("timeout / none", seconds["timeout"] / seconds["clean"], 1.05)
    figures.seconds(seconds)


def test_reading_the_line_of_each_bad_record(figures):
    path, lines = inputs.broken(inputs.jsonl(1024), 800), []
    ba.jsonl(path).count(on_error=id)  # which ends earlier workers: their reads count as ours once they are reaped
    before = psutil.Process().io_counters().read_chars
    ba.jsonl(path).count(on_error=lambda bad: lines.append(bad.line))
    reads = (psutil.Process().io_counters().read_chars - before) / path.stat().st_size
    assert sorted(lines) == list(range(800, 800 * len(lines) + 1, 800))
    figures.at_most(f"more reads of the file, for {len(lines)} lines", round(reads, 1), 1)
    seconds = race(
        {
            "line": lambda: ba.jsonl(path).count(on_error=lambda bad: bad.line),
            "no line": lambda: ba.jsonl(path).count(on_error=lambda bad: None),
        },
        rounds=2,
        warm_up=False,
    )
    figures.note(f"{reads:.3f} reads")
    figures.seconds(seconds)


def test_one_hung_record(figures):
    def scan(hung):
        def fn(event):
            return re.match("(a+)+$", "a" * 80 + "b") if event["user"] == hung else event

        rejects = []
        source = ba.jsonl(inputs.distinct(5_000_000)).each(fn)
        return source.count(timeout=1, on_error=rejects.append) + len(rejects)

    seconds = race({"hung": lambda: scan("u4000000"), "none": lambda: scan(None)}, rounds=2)
    figures.at_most("seconds more", seconds["hung"] - seconds["none"], 3)
    figures.seconds(seconds)


@pytest.mark.parametrize("packing", ["plain", "gzip"])
def test_head(figures, packing):
    paths = {size: inputs.jsonl(size) if packing == "plain" else inputs.gzipped_jsonl(size) for size in (2, 2048)}
    seconds = race({size: lambda path=path: ba.jsonl(path).head() for size, path in paths.items()}, rounds=51)
    figures.at_most("time for 2 GiB / 2 MiB", seconds[2048] / seconds[2], 1.1)
    figures.note(f"{seconds[2048] * 1e3:.2f} ms")


def test_iterating(figures, pool):
    path = inputs.jsonl(8)

    def by_pool(size):
        with open(path, "rb", MIB) as lines:
            return sum(event["user"] for event in pool.imap(work.parse_and_ponder, lines, size))

    def ours():
        return sum(event["user"] for event in ba.jsonl(path).each(work.ponder).iter(workers=WORKERS))

    pools = {f"Pool {size}": functools.partial(by_pool, size) for size in (64, 256, 1024)}
    seconds = race({"blockalloc": ours} | pools, rounds=2)
    figures.at_least("speed / Pool.imap", seconds[fastest(seconds, "Pool")] / seconds["blockalloc"], 1)
    figures.seconds(seconds)
    job = "for event in ba.jsonl({!r}).each(dict): pass"
    short, long = (resident_bytes("", job.format(str(inputs.jsonl(size))))[1] for size in (40, 400))
    figures.at_most("peak memory at ten times the length", long / short, 1.2)


def test_count(figures):
    path = inputs.jsonl(2048)
    program = f"import blockalloc as ba; print(ba.lines({str(path)!r}).count())"
    seconds = race(
        {
            "count()": lambda: output_of(sys.executable, "-c", program),
            "command": lambda: output_of(sys.executable, "-m", "blockalloc", "count", path),
        }
    )
    figures.at_most("time / blockalloc count", seconds["count()"] / seconds["command"], 1)
    figures.seconds(seconds)
