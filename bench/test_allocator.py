import functools
import importlib
import multiprocessing
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

import blockalloc as ba
from blockalloc import reference

from harness import race

NBLOCKS = 13_107_200  # 100 GiB


def loop(blocks):
    for _block in blocks:
        pass


def loop_over_worker(scan):
    loop(scan.worker())


def locked_value(nblocks):
    counter = multiprocessing.Value("q", 0)
    while True:
        with counter.get_lock():
            block = counter.value
            counter.value = block + 1
        if block >= nblocks:
            return


def fill(dtype):
    worker, out = ba.ParallelScan(NBLOCKS).worker(), np.empty(8192, dtype)
    return sum(iter(functools.partial(worker.fill, out), 0))


def test_iteration(benchmark, figures, pool):
    def contending(schedule):
        with ba.ParallelScan(NBLOCKS, schedule=schedule) as scan:
            pool.map(loop_over_worker, [scan] * 2)

    benchmark.pedantic(lambda: loop_over_worker(ba.ParallelScan(NBLOCKS)), rounds=5)
    seconds = race(
        {
            "range": lambda: loop(range(NBLOCKS)),
            "worker": lambda: loop_over_worker(ba.ParallelScan(NBLOCKS)),
            "worker, steal=True": lambda: loop_over_worker(ba.ParallelScan(NBLOCKS, steal=True)),
            "two processes": lambda: contending(ba.Schedule.postgres()),
            "two processes, one block a claim": lambda: contending(ba.Schedule.fixed(1)),
            "oracle": lambda: loop_over_worker(reference.ParallelScan(NBLOCKS // 100)),
            "locked Value": lambda: locked_value(NBLOCKS // 100),
        },
        rounds=11,
    )
    figures.at_most("worker / range", seconds["worker"] / seconds["range"], 1.25)
    for name, value in seconds.items():
        figures.note(
            f"{name}: {value / NBLOCKS * (1e11 if name in ('oracle', 'locked Value') else 1e9):.1f} ns a block"
        )


def test_fill(benchmark, figures):
    assert benchmark(fill, np.uint64) == NBLOCKS
    figures.at_most("ns a block", race({"fill": lambda: fill(np.uint64)})["fill"] / NBLOCKS * 1e9, 2)


def test_compiled_handle(benchmark, figures, tmp_path, monkeypatch):
    shutil.copytree(Path(__file__).parent.parent / "examples" / "cython_caller", tmp_path, dirs_exist_ok=True)
    subprocess.run(
        [sys.executable, "setup.py", "build_ext", "--inplace"], cwd=tmp_path, check=True, capture_output=True
    )
    monkeypatch.syspath_prepend(tmp_path)
    count_blocks = importlib.import_module("blocksum").count_blocks

    def drain(run_limit, **options):
        return count_blocks(ba.ParallelScan(NBLOCKS, **options).worker(), run_limit)

    assert benchmark(drain, 1) == NBLOCKS
    seconds = race({"block": lambda: drain(1), "runs": lambda: drain(0), "stealing": lambda: drain(1, steal=True)})
    nanoseconds = {name: value / NBLOCKS * 1e9 for name, value in seconds.items()}
    figures.at_most("ns a block", nanoseconds["block"], 5.6)
    figures.note(f"in runs: {nanoseconds['runs']:.3f} ns a block; with steal=True: {nanoseconds['stealing']:.1f} ns")
