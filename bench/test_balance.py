"""Uneven work. Costs are sleeps, which lets two cores stand in for eight."""

import functools
import multiprocessing
import operator
import sys
import time

import cloudpickle
import pytest

import blockalloc as ba

import inputs
import simulator
import work
from harness import WORKERS, race

PROCESSES = 8
NBLOCKS = 1 << 17  # PostgreSQL's chunk is then 64 blocks
CHEAP, COSTLY, RUN = 50e-6, 0.05, 64
PLACES = {"start": 0, "middle": 0.5, "end": 1}
owed = 0.0
# A worker that had imported this module would be replaced after each scan, because `owed` changes.
cloudpickle.register_pickle_by_value(sys.modules[__name__])


def costly_run(place, nblocks, length):
    first = int(PLACES[place] * (nblocks - length)) // length * length
    return range(first, first + length)


def pay(costly, block):
    """Sleeps in steps of a few milliseconds, and takes oversleeping off the next."""
    global owed
    owed += COSTLY if block in costly else CHEAP
    if owed > 0.004:
        began = time.perf_counter()
        time.sleep(owed)
        owed -= time.perf_counter() - began
    return 1


def drain(scan, costly):
    return sum(pay(costly, block) for block in scan.worker())


def pay_for_batch(costly, batch):
    return sum(pay(costly, block) for block in range(batch.start // 8192, batch.stop // 8192))


@pytest.mark.parametrize("place", PLACES)
def test_costly_run(figures, tmp_path, place):
    costly = costly_run(place, NBLOCKS, RUN)
    with open(tmp_path / "sparse", "wb") as file:
        file.truncate(NBLOCKS * 8192)

    def allocator(**options):
        with ba.ParallelScan(NBLOCKS, **options) as scan:
            return sum(pool.starmap(drain, [(scan, costly)] * PROCESSES, 1))

    def file_scan(**options):
        fn = functools.partial(pay_for_batch, costly)
        return ba.blocks(tmp_path / "sparse").reduce(fn, operator.add, workers=PROCESSES, **options)

    def through_each():
        return numbered.each(lambda block: pay(costly, int.from_bytes(block[:8]))).reduce(
            sum, operator.add, workers=PROCESSES
        )

    numbered = ba.blocks(inputs.numbered_blocks(NBLOCKS))
    with multiprocessing.get_context("fork").Pool(PROCESSES) as pool:
        seconds = race(
            {
                "stealing": lambda: allocator(steal=True),
                "postgres": allocator,
                "static": lambda: allocator(schedule=ba.Schedule.static(PROCESSES)),
                "Pool.map": lambda: sum(pool.map(functools.partial(pay, costly), range(NBLOCKS))),
                "file scan": file_scan,
                "file scan, batch_bytes=16384": lambda: file_scan(batch_bytes=16384),
                "each": through_each,
            },
            rounds=1,
        )
    ideal = ((NBLOCKS - RUN) * CHEAP + RUN * COSTLY) / PROCESSES
    figures.at_most("stealing / ideal", seconds["stealing"] / ideal, 1.15)
    figures.at_most("each / ideal", seconds["each"] / ideal, 1.25)
    figures.note("; ".join(f"{name} {value / ideal:.2f}x" for name, value in seconds.items()))


@pytest.mark.parametrize("workers", [64, 1024])
def test_simulated_costly_run(figures, workers):
    nblocks, length, cost = 1 << 20, 512, 2000
    ideal = max((nblocks + length * (cost - 1)) / workers, cost)
    schedules = {"stealing": {"steal": True}, "postgres": {}, "static": {"schedule": ba.Schedule.static(workers)}}
    for place in PLACES:
        costly = costly_run(place, nblocks, length)
        ratios = {
            name: simulator.finishing_time(nblocks, costly, cost, workers, **options) / ideal
            for name, options in schedules.items()
        }
        if workers == 64:
            figures.at_most(f"{place}: stealing / ideal", ratios["stealing"], 1.05)
        figures.note(f"{place}: " + "; ".join(f"{name} {ratio:.3f}x" for name, ratio in ratios.items()))
    figures.note(f"simulated; the costliest block is {cost / ideal:.3f}x the ideal")


def test_simulated_concurrent_scans(figures):
    nblocks = 100_000
    reads = {sync: simulator.device_reads(nblocks, 6, 0.2, nblocks // 10, 4, sync) for sync in (True, False)}
    figures.at_most("reads / unsynchronised (simulated)", reads[True] / reads[False], 0.4)
    figures.note(f"{reads[True] / nblocks:.2f} and {reads[False] / nblocks:.2f} passes over the file")


def test_small_file_slow_function(figures, tmp_path):
    (path := tmp_path / "small").write_bytes((b"x" * 127 + b"\n") * 4096)

    def scan(workers):
        return ba.lines(path).reduce(lambda b: sum(time.sleep(0.001) or 1 for _ in b), operator.add, workers=workers)

    # Workers are kept between scans only while their number stays the same, so each is warmed up by itself.
    seconds = {
        workers: race({"scan": functools.partial(scan, workers)}, rounds=3)["scan"] for workers in (1, PROCESSES)
    }
    figures.at_least("speed / one worker", seconds[1] / seconds[PROCESSES], 6)
    figures.seconds(seconds)


def test_cost_of_stealing(figures):
    source = ba.lines(inputs.jsonl(2048))

    def scan(steal):
        return source.reduce(
            lambda batch: work.count_newlines(batch.buffer), operator.add, workers=WORKERS, steal=steal
        )

    seconds = race({"steal": lambda: scan(True), "no steal": lambda: scan(False)}, rounds=31)
    figures.at_most("time / without", seconds["steal"] / seconds["no steal"], 1.03)
    figures.seconds(seconds)


def test_timeline(figures):
    """The picture in the README: one stretch of the file is slow, and the other workers come to take it over."""

    def fn(batch):
        slow = len(range(max(batch.start, 40 << 20), min(batch.stop, 52 << 20)))
        time.sleep((len(batch.buffer) + 30 * slow) / 150e6)
        return batch.count()

    source, stats = ba.lines(inputs.jsonl(256)), ba.ScanStats()
    counts = {source.reduce(fn, operator.add, workers=4, stats=stats) for _ in range(2)}
    assert len(counts) == 1
    stats.plot(inputs.FOLDER / "timeline.png")
    figures.note(str(stats))
