"""This checkout against the latest release."""

import mmap
import os
import shutil
import statistics

import pytest

import inputs
import release
from harness import WORKERS, times


@pytest.fixture
def both():
    with release.both_running() as contenders:
        yield contenders


def compare(figures, seconds, less=None, what="time"):
    """By the median of each round's ratio, which a drift in the machine's speed does not move."""
    less = less or [0] * len(seconds["release"])
    rounds = zip(seconds["checkout"], seconds["release"], less, strict=True)
    ratio = statistics.median((ours - base) / (theirs - base) for ours, theirs, base in rounds)
    figures.at_most(f"{what} / the release's", ratio, 1.05)
    figures.seconds({name: statistics.median(each) for name, each in seconds.items()})


@pytest.mark.parametrize("kind", ["lines", "csv", "blocks"])
@pytest.mark.parametrize("batch_bytes", [8192, 128 << 10])
def test_fixed_cost_of_a_batch(figures, both, kind, batch_bytes):
    """The time for each call of a function that does nothing, less that of a bare loop of the same reads."""
    path = inputs.table(quoted=True)
    scan = f"ba.{kind}({str(path)!r}).reduce(lambda b: 1, operator.add, workers=1, batch_bytes={batch_bytes})"

    def bare():
        with open(path, "rb", buffering=0) as file:
            buffers, fd = [mmap.mmap(-1, batch_bytes)], file.fileno()  # aligned, as ours are
            for offset in range(0, path.stat().st_size, batch_bytes):
                os.preadv(fd, buffers, offset)
        return "True\n"

    seconds = times(both(f"{scan} > 0") | {"bare": bare}, rounds=41)
    compare(figures, seconds, seconds["bare"], "cost")


def one_gzip():
    return str(inputs.compressed("gzip", 256))


SCANS = {
    "JSONL": lambda: f"ba.lines({str(inputs.jsonl(256))!r}).reduce(work.count_levels, ba.merge)['info']",
    "short lines": lambda: f"ba.jsonl({str(inputs.short_lines())!r}).reduce(work.count_by_level, ba.merge)['info']",
    "one gzip": lambda: f"ba.lines({one_gzip()!r}).reduce(work.count_levels, ba.merge)['info']",
    "steps": lambda: f"ba.lines({str(inputs.short_lines())!r}).filter(bool).each(len).reduce(sum, operator.add)",
    "iter": lambda: f"sum(1 for _ in ba.jsonl({str(inputs.documents(128))!r}))",
    "gzip": lambda: f"ba.lines({list(map(str, inputs.gzipped()))}).reduce(work.count_levels, ba.merge)['info']",
    "CSV": lambda: f"ba.csv({str(inputs.table(quoted=True))!r}).reduce(work.sum_amounts, operator.add)",
    "count": lambda: f"ba.lines({str(inputs.jsonl(2048))!r}).reduce(ba.Batch.count, operator.add, threads=True)",
    "map": lambda: f"sum(map(len, ba.lines({str(inputs.jsonl(256))!r}).map(lambda batch: batch.data)))",
    "tiny": lambda: (
        f"[ba.lines({str(inputs.jsonl(2))!r}).reduce(lambda b: 1, max, workers={WORKERS}) for _ in [0] * 50]"
    ),
}


@pytest.mark.parametrize("name", SCANS)
def test_scanning(figures, both, name):
    seconds = times(both(SCANS[name]()), rounds=15)
    compare(figures, seconds)


def test_one_gzip_into_zstd_shards(figures, both):
    out, source = inputs.FOLDER / "saved", f"ba.jsonl({one_gzip()!r}).filter(lambda doc: doc['user'] % 2)"
    job = f"sum({source}.save('{out}/{{shard}}.jsonl.zst', shard_bytes=1 << 25).values())"
    seconds = times(both(job), rounds=15, before=lambda: shutil.rmtree(out, ignore_errors=True))
    compare(figures, seconds)


def test_one_object_from_a_slow_server(figures, both, slow_server):
    seconds = times(both(f"ba.lines({slow_server[0]!r}).reduce(work.count_levels, ba.merge)['info']"), rounds=5)
    compare(figures, seconds)


@pytest.mark.parametrize("scan", [False, True], ids=["import", "first scan"])
def test_start_up(figures, scan):
    first_scan = f"; print(ba.lines({str(inputs.jsonl(2))!r}).reduce(lambda b: 1, max))"
    seconds = times(release.whole_process("import blockalloc as ba" + (first_scan if scan else "")), rounds=41)
    compare(figures, seconds)
