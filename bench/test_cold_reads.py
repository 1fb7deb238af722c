"""The experiment of "Parallel Seq Scan vs kernel read ahead" (pgsql-hackers, 2020), and a file scan beside it."""

import contextlib
import functools
import itertools
import multiprocessing
import operator
import os
from unittest import mock

import pytest
from matplotlib.figure import Figure

import blockalloc as ba

import inputs
from disk import READS, Requests
from harness import WORKERS, race
from inputs import MIB

SCHEDULES = {
    "one block": lambda workers: ba.Schedule.fixed(1),
    "postgres": lambda workers: ba.Schedule.postgres(),
    "ramp": lambda workers: ba.Schedule.ramp(128),
    "guided": lambda workers: ba.Schedule.guided(),
    "static": ba.Schedule.static,
}
WORKER_COUNTS = (1, 2, 4, 8)


@pytest.fixture
def pool():
    with multiprocessing.get_context("fork").Pool(max(WORKER_COUNTS)) as pool:
        yield pool


def read_claims(path, scan, readahead):
    """One read for each claim, of at most 1 MiB."""
    worker, buffer, total = scan.worker(), memoryview(bytearray(MIB)), 0
    with open(path, "rb", buffering=0) as file:
        if not readahead:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_RANDOM)
        while run := worker.next_chunk(MIB // 8192):
            total += os.preadv(file.fileno(), [buffer[: 8192 * len(run)]], 8192 * run.start)
    return total


def by_allocator(pool, path, schedule, workers, readahead):
    with ba.ParallelScan(-(-path.stat().st_size // 8192), schedule=SCHEDULES[schedule](workers)) as scan:
        return sum(pool.starmap(read_claims, [(path, scan, readahead)] * workers, 1))


def by_file_scan(path, workers, readahead, ordered=False):
    source, options = ba.blocks(path), {"workers": workers, "threads": True}  # threads, so that the patch reaches them
    with (
        contextlib.nullcontext() if readahead else mock.patch.object(os, "POSIX_FADV_SEQUENTIAL", os.POSIX_FADV_RANDOM)
    ):
        if ordered:
            return sum(source.map(lambda batch: len(batch.buffer), **options))
        return source.reduce(lambda batch: len(batch.buffer), operator.add, **options)


def cold_race(path, contenders, rounds):
    """MB/s and the mean request in kB, by contender."""
    requests = Requests(READS)
    seconds = race(requests.watching(contenders), rounds, before=lambda: ba.evict(path), warm_up=False, disk=True)
    return {name: (path.stat().st_size / value / 1e6, requests.mean_kilobytes(name)) for name, value in seconds.items()}


@pytest.mark.parametrize("readahead", [False, True])
def test_file_scan(figures, pool, readahead):
    path = inputs.jsonl(512, cached=False)
    found = cold_race(
        path,
        {
            "blockalloc": lambda: by_file_scan(path, WORKERS, readahead),
            "ordered map": lambda: by_file_scan(path, WORKERS, readahead, ordered=True),
            "one block a claim": lambda: by_allocator(pool, path, "one block", WORKERS, readahead),
            "one sequential reader": lambda: by_allocator(pool, path, "static", 1, readahead),
            "two sequential readers": lambda: by_allocator(pool, path, "static", 2, readahead),
        },
        rounds=9,
    )
    speed, request = found["blockalloc"]
    if readahead:
        plain = max(found["one sequential reader"][0], found["two sequential readers"][0])
        figures.at_least("mean request, kB", request, 400)
        figures.at_least("speed / the faster plain reading", speed / plain, 0.9)
    else:
        figures.at_least("speed / one block a claim", speed / found["one block a claim"][0], 3)
    figures.note("; ".join(f"{name} {speed:.0f} MB/s, {request:.0f} kB" for name, (speed, request) in found.items()))


def test_published_experiment(figures, pool):
    path, names = inputs.jsonl(512, cached=False), [*SCHEDULES, "file scan"]
    figure = Figure(figsize=(9, 6), dpi=100, layout="constrained")
    for readahead, (speeds, requests) in zip((False, True), figure.subplots(2, 2, sharex=True).T, strict=True):
        contenders = {
            (name, workers): functools.partial(by_allocator, pool, path, name, workers, readahead)
            if name in SCHEDULES
            else functools.partial(by_file_scan, path, workers, readahead)
            for workers, name in itertools.product(WORKER_COUNTS, names)
        }
        found = cold_race(path, contenders, rounds=3)
        title = f"readahead {'on' if readahead else 'off'}"
        for name in names:
            row = [found[name, workers] for workers in WORKER_COUNTS]
            figures.note(
                f"| {title} | {name} | " + " | ".join(f"{speed:.0f} ({size:.0f})" for speed, size in row) + " |"
            )
            speeds.plot(WORKER_COUNTS, [speed for speed, _ in row], "o-", label=name if readahead else None)
            requests.plot(WORKER_COUNTS, [size for _, size in row], "o-")
        speeds.set(title=title, ylabel="MB/s", ylim=(0, None))
        requests.set(xlabel="workers", ylabel="mean device request (kB)", xticks=WORKER_COUNTS, ylim=(0, None))
    figure.legend(loc="outside right upper", frameon=False)
    figure.savefig(inputs.FOLDER / "cold-reads.png")
