import functools
import operator
import os
import signal
import sys
from collections import Counter
from pathlib import Path

import dask
import dask.bag
import joblib
import pytest
from joblib.externals.loky import ProcessPoolExecutor

import blockalloc as ba

import inputs
import peers
import postgres
import work
from harness import WORKERS, fastest, output_of, race, resident_bytes
from inputs import MIB

ROOT = Path(__file__).parent.parent


def count_levels(path, **options):
    return ba.lines(path).reduce(work.count_levels, ba.merge, **{"workers": WORKERS, **options})


def test_newlines_with_numpy(figures, pool):
    path = inputs.jsonl(2048)

    def by_blockalloc(**options):
        return ba.lines(path).reduce(lambda b: work.count_newlines(b.buffer), operator.add, workers=WORKERS, **options)

    def by_joblib(parts, **options):
        return sum(joblib.Parallel(WORKERS, **options)(joblib.delayed(peers.newlines_by_read)(*part) for part in parts))

    def by_dask(parts, **options):
        return sum(dask.compute(*(dask.delayed(peers.newlines_by_read)(*part) for part in parts), **options))

    contenders = {
        "blockalloc": by_blockalloc,
        "128 KiB": functools.partial(by_blockalloc, batch_bytes=128 << 10),
        "hand-tuned": lambda: sum(pool.starmap(peers.newlines_reusing_a_buffer, peers.ranges(path, 64 * MIB), 1)),
    }
    with ProcessPoolExecutor(WORKERS) as executor:
        for size in (1, 4, 16):
            parts = peers.ranges(path, size * MIB)
            contenders |= {
                f"Pool {size} MiB": lambda parts=parts: sum(pool.starmap(peers.newlines_by_read, parts)),
                f"joblib {size} MiB": functools.partial(by_joblib, parts),
                f"joblib threads {size} MiB": functools.partial(by_joblib, parts, prefer="threads"),
                f"dask {size} MiB": functools.partial(by_dask, parts, scheduler="processes", pool=executor),
                f"dask threads {size} MiB": functools.partial(by_dask, parts, scheduler="threads", num_workers=WORKERS),
            }
        trial = race(contenders, rounds=1)
        finalists = [
            "blockalloc",
            "128 KiB",
            "hand-tuned",
            *(fastest(trial, peer) for peer in ("Pool", "joblib", "dask")),
        ]
        seconds = race({name: contenders[name] for name in finalists}, rounds=31)
    best = min(map(seconds.get, finalists[3:]))
    figures.at_least("speed / best of Pool, joblib, dask", best / seconds["blockalloc"], 1)
    figures.at_least("the same with batch_bytes of 128 KiB", best / seconds["128 KiB"], 0.85)
    figures.at_least("speed / hand-tuned", seconds["hand-tuned"] / seconds["blockalloc"], 0.85)
    figures.seconds(seconds)
    figures.note(f"blockalloc: {path.stat().st_size / seconds['blockalloc'] / 1e9:.1f} GB/s; the trial of settings:")
    figures.seconds(trial)


def test_jsonl(figures, pool):
    path = inputs.jsonl(256)
    seconds = race(
        {"blockalloc": lambda: count_levels(path), "serial": lambda: peers.levels_serially(path)}
        | {f"Pool {size} MiB": functools.partial(peers.levels_by_pool, pool, path, size * MIB) for size in (1, 4, 16)},
        rounds=11,
    )
    figures.at_least("speed / serial", seconds["serial"] / seconds["blockalloc"], 1.8)
    figures.at_least("speed / Pool splitter", seconds[fastest(seconds, "Pool")] / seconds["blockalloc"], 1)
    figures.seconds(seconds)


def test_command_line_count(figures):
    path, command = inputs.jsonl(2048), Path(sys.executable).with_name("blockalloc")
    seconds = race(
        {"blockalloc": lambda: output_of(command, "count", path), "wc": lambda: output_of("wc", "-l", path).split()[0]},
        rounds=15,
    )
    figures.at_least("speed / wc -l", seconds["wc"] / seconds["blockalloc"], 1)
    figures.seconds(seconds)


@pytest.mark.skipif(postgres.BIN is None, reason="needs Debian's postgresql package")
def test_heap(figures, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    import heap_count

    with postgres.running_server("shared_buffers=2GB", "jit=off", "max_wal_size=4GB") as server:
        server.sql(
            "CREATE UNLOGGED TABLE t AS SELECT generate_series(1, 32000000) AS id", "DELETE FROM t WHERE id % 50 = 0"
        )
        server.sql("ALTER TABLE t SET LOGGED")
        heap = server.frozen_heap("t")
        server.sql("CREATE EXTENSION pg_prewarm", "SELECT pg_prewarm('t')")
        files = heap_count.segments(str(heap))
        seconds = race(
            {
                "whole process": lambda: output_of(sys.executable, heap_count.__file__, heap),
                "in process": lambda: str(ba.blocks(files).reduce(heap_count.count_rows, operator.add, threads=True)),
            }
            | {
                f"PostgreSQL, leader + {helpers}": functools.partial(
                    server.sql, f"SET max_parallel_workers_per_gather = {helpers}", "SELECT count(*) FROM t"
                )
                for helpers in (1, 2)
            }
        )
        figures.note(f"{sum(map(os.path.getsize, files)) / 1e9:.2f} GB; {server.sql('SHOW server_version')}")
    for name in ("in process", "whole process"):
        figures.at_least(f"{name}: speed / count(*)", seconds[fastest(seconds, "PostgreSQL")] / seconds[name], 3)
    figures.seconds(seconds)


def test_first_scan(figures):
    path = inputs.jsonl(2)
    programs = {
        "blockalloc": f"import blockalloc as ba; print(ba.lines({str(path)!r}).reduce(lambda b: 1, max))",
        "joblib": f"import joblib; print(max(joblib.Parallel({WORKERS})([joblib.delayed(lambda: 1)()] * {WORKERS})))",
    }
    seconds = race({name: functools.partial(output_of, sys.executable, "-c", code) for name, code in programs.items()})
    figures.at_most("time / joblib's", seconds["blockalloc"] / seconds["joblib"], 1)
    figures.seconds(seconds)


def test_memory_is_flat(figures):
    small, large = (
        resident_bytes("", f"ba.lines({str(inputs.jsonl(size))!r}).reduce(work.count_levels, ba.merge)")[1]
        for size in (205, 2048)
    )
    figures.at_most("peak at ten times the input", large / small, 1.2)
    figures.note(f"{small / 1e6:.0f} MB and {large / 1e6:.0f} MB in all processes")


def test_operator_add_over_distinct_keys(figures):
    def count(path, keys):
        return len(ba.lines(path).reduce(lambda batch: Counter(batch), operator.add, batch_bytes=1 << 16)) == keys

    seconds = race({str(n): functools.partial(count, inputs.distinct(n), n) for n in (100_000, 1_000_000)}, rounds=5)
    figures.at_most("time at ten times the keys", seconds["1000000"] / seconds["100000"], 20)
    figures.seconds(seconds)


@pytest.mark.parametrize("quoted", [True, False])
def test_csv(figures, quoted):
    path = inputs.table(quoted)
    seconds = race(
        {
            "blockalloc": lambda: ba.csv(path).reduce(work.sum_amounts, operator.add, workers=WORKERS),
            "no workers": lambda: ba.csv(path).reduce(work.sum_amounts, operator.add, workers=0),
            "serial": lambda: peers.amounts_serially(path),
        }
    )
    # With a function that does nothing, the difference between these is the search for boundaries.
    idle = race(
        {kind.__name__: lambda kind=kind: kind(path).reduce(lambda b: 0, max) for kind in (ba.csv, ba.blocks)}, 15
    )
    figures.at_least("speed / csv.reader", seconds["serial"] / seconds["blockalloc"], 1.7)
    parser, workers = seconds["serial"] / seconds["no workers"], seconds["no workers"] / seconds["blockalloc"]
    figures.note(f"of which the parser gives {parser:.2f}x and the workers {workers:.2f}x")
    figures.at_most("share of finding boundaries", (idle["csv"] - idle["blocks"]) / seconds["blockalloc"], 0.1)
    figures.seconds(seconds | idle)


def test_histogram(figures, pool):
    path = inputs.records()
    source = ba.records(path, inputs.RECORD)
    seconds = race(
        {"blockalloc": lambda: source.reduce(lambda b: work.histogram(b.array), operator.add, workers=WORKERS).tolist()}
        | {f"Pool {n} KiB": functools.partial(peers.histogram_by_pool, pool, path, n << 10) for n in (256, 1024, 8192)},
        rounds=11,
    )
    figures.at_least("speed / Pool over np.memmap", seconds[fastest(seconds, "Pool")] / seconds["blockalloc"], 1)
    figures.seconds(seconds)


def test_gzip(figures):
    paths = inputs.gzipped()
    seconds = race({"blockalloc": lambda: count_levels(paths), "serial": lambda: peers.levels_serially(*paths)})
    figures.at_least("speed / serial", seconds["serial"] / seconds["blockalloc"], 1.7)
    figures.seconds(seconds)


def test_stalled_consumer(figures):
    job = f"for number, _ in enumerate(ba.lines({str(inputs.jsonl(2048))!r}).map(lambda batch: batch.data)):\n"
    job += "    number in (0, 500) and time.sleep(3)"
    figures.at_most("MB in all processes", resident_bytes("import time", job)[1] / 1e6, 300)


def test_checkpoint(figures):
    path = inputs.jsonl(1024)
    seconds = race(
        {
            "plain": lambda: count_levels(path),
            "checkpoint": lambda: count_levels(path, checkpoint=inputs.FOLDER / "state"),
        },
        rounds=5,
    )
    figures.at_most("time / without", seconds["checkpoint"] / seconds["plain"], 1.03)
    figures.seconds(seconds)


def test_killed_worker(figures, tmp_path):
    path, marker = inputs.jsonl(1024), tmp_path / "kill"

    def scan(kill):
        def fn(batch):
            if batch.start <= 600 * MIB < batch.stop and marker.exists():
                marker.unlink()
                signal.raise_signal(signal.SIGKILL)
            return work.count_levels(batch)

        if kill:
            marker.touch()
        return ba.lines(path).reduce(fn, ba.merge, workers=WORKERS)

    seconds = race({"plain": lambda: scan(False), "killed": lambda: scan(True)}, rounds=2)
    figures.at_most("seconds added", seconds["killed"] - seconds["plain"], 3)
    figures.seconds(seconds)
