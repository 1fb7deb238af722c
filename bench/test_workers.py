"""Recovery, memory bounds and logging."""

import operator
import os
import signal
import time

import pytest

import blockalloc as ba

import inputs
import release
from harness import race, resident_bytes
from inputs import MIB


@pytest.mark.parametrize("packing", ["plain", "gzip"])
def test_a_death_beside_a_long_call(figures, tmp_path, packing):
    def fn(batch):
        now = time.monotonic()
        for name, after, act in (("slow", 1.5, lambda: time.sleep(10)), ("dead", 3, die)):
            if now > began + after and first_time(tmp_path / name):
                (tmp_path / name).write_text(str(os.getpid()))
                act()
        time.sleep(len(batch.buffer) / 1e6)
        return [(os.getpid(), now, time.monotonic())]

    def first_time(path):
        try:
            return not os.close(os.open(path, os.O_CREAT | os.O_EXCL))
        except FileExistsError:
            return False

    def die():
        signal.raise_signal(signal.SIGKILL)

    began, path = time.monotonic(), inputs.jsonl(40) if packing == "plain" else inputs.gzipped_jsonl(40)
    calls, died = ba.lines(path).reduce(fn, operator.iadd, workers=8), began + 3
    others = {pid for pid, start, _ in calls if start < died} - {int(file.read_text()) for file in tmp_path.iterdir()}
    busy = [
        sum(max(0, min(stop, died + 1.5) - max(start, died)) for p, start, stop in calls if p == pid) for pid in others
    ]
    assert len(busy) == 6
    figures.at_most("seconds lost by the worst of the other six", 1.5 - min(busy), 0.5)


VALUES = {
    "large integers": ("1 << 80_000 + n % 8", "max"),
    "objects": ("work.Holder(os.urandom(10_000))", "lambda a, b: a"),
    "arrays": ("np.full(1250, n)", "np.add"),
    "nested": ("functools.reduce(lambda v, _: {'next': [v]}, range(12), os.urandom(6000))", "lambda a, b: a"),
    "growing": ("[os.urandom(10_000)]", "operator.iadd"),
}


@pytest.mark.parametrize("threads", [False, True])
@pytest.mark.parametrize("kind", VALUES)
def test_aggregate_keeps_to_its_budget(figures, kind, threads):
    value, combine = VALUES[kind]
    setup = f"""
        import functools, operator, os, numpy as np
        source = ba.lines({str(inputs.distinct(20_000))!r})
        source.reduce(lambda batch: np.int8(work.Holder(0).data), max, threads={threads})
        keys = {2000 if kind == "growing" else 20_000}
        fn = lambda batch: ((n % keys, {value}) for n in (int(line.split(b'"')[3][1:]) for line in batch))
    """
    job = f"assert sum(1 for _ in source.aggregate(fn, {combine}, 64 << 20, threads={threads})) == keys"
    before, peak = resident_bytes(setup, job)
    figures.at_most("resident growth / budget", (peak - before) / (64 * MIB), 1.5)


@pytest.mark.parametrize("threads", [False, True])
def test_results_in_flight(figures, threads):
    setup = f"""
        import time
        source = ba.lines({str(inputs.jsonl(8))!r})
        source.reduce(lambda batch: work.Holder(0).data, max, threads={threads})
    """
    results = f"source.map(lambda _: work.Holder(b'x' * 20_000_000), threads={threads}, batch_bytes=1 << 18, workers=2)"
    before, peak = resident_bytes(setup, f"for _ in {results}: time.sleep(0.1)")
    figures.note(f"resident growth, with results of 20 MB: {(peak - before) / 1e6:.0f} MB")


def test_a_large_closure(figures):
    peak = "int(open('/proc/self/status').read().partition('VmHWM:')[2].split()[0])"  # ru_maxrss would begin at ours
    setup = f"model = b'x' * 50_000_000; peak = lambda: {peak}; before = peak()"
    job = f"ba.lines({str(inputs.jsonl(8))!r}).reduce(lambda batch: len(model), max, workers=12)"
    growth = int(
        release.whole_process(f"import blockalloc as ba; {setup}; {job}; print(peak() - before)")["checkout"]()
    )
    figures.note(f"the caller grows by {growth * 1024 / 1e6:.0f} MB for a closure of 50 MB and 12 workers")


def test_aggregate_with_many_threads(figures):
    source, spent = ba.lines(inputs.jsonl(8)), {}
    for threads in (125, 250, 500):
        began = time.process_time()
        list(
            source.aggregate(
                lambda batch: ((len(line), 1) for line in batch), operator.add, threads=True, workers=threads
            )
        )
        spent[f"{threads} threads"] = time.process_time() - began
    figures.at_most("CPU for 500 / 125 threads", spent["500 threads"] / spent["125 threads"], 4)
    figures.seconds(spent)


def test_a_million_log_records(figures):
    setup = """
        import logging
        class Counting(logging.Handler):
            count = 0
            def emit(self, record):
                self.count += 1
        logging.basicConfig(level="INFO", handlers=[handler := Counting()])
    """
    job = "assert ba.lines({!r}).each(logging.getLogger('job').info).count() == handler.count == {}"
    began = time.perf_counter()
    long = resident_bytes(setup, job.format(str(inputs.distinct(1_000_000)), 1_000_000))[1]
    figures.note(f"{time.perf_counter() - began:.1f} s")
    short = resident_bytes(setup, job.format(str(inputs.distinct(100_000)), 100_000))[1]
    figures.at_most("peak memory at ten times the records", long / short, 1.2)


def test_against_the_release(figures):
    debug = "lambda batch: sum(1 for _ in map(__import__('logging').getLogger('job').debug, batch))"
    scans = {
        "a logger that is off": f"ba.lines({str(inputs.short_lines())!r}).reduce({debug}, operator.add)",
        "100 warm scans": f"[ba.lines({str(inputs.distinct(1000))!r}).reduce(ba.Batch.count, operator.add, workers=2) "
        "for _ in range(100)]",
    }
    with release.both_running() as both:
        for name, scan in scans.items():
            seconds = race(both(scan))
            figures.at_most(f"{name} / the release", seconds["checkout"] / seconds["release"], 1)
            figures.seconds(seconds)
