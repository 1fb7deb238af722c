import functools
import io
import multiprocessing
import operator
import os
import random
import time

import dask.bag
import pytest
from joblib.externals.loky import ProcessPoolExecutor

import blockalloc as ba
from blockalloc.io.append import writer as writer_module

import inputs
import work
from disk import WRITES, Requests
from harness import WORKERS, fastest, race, resident_bytes
from inputs import FOLDER, MIB

WRITERS = 4
RECORD = b"x" * 99 + b"\n"
OUT = FOLDER / "out"
fork = multiprocessing.get_context("fork")


@pytest.fixture(autouse=True)
def no_output_left():
    FOLDER.mkdir(parents=True, exist_ok=True)
    yield
    remove_output()


def remove_output():
    OUT.unlink(missing_ok=True)
    os.sync()


def in_writers(job):
    processes = [fork.Process(target=job, args=(number,)) for number in range(WRITERS)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()


def emit(write, records):
    for _ in range(records // WRITERS):
        write(RECORD)


def synced_size(file):
    file.flush()
    os.fsync(file.fileno())
    return OUT.stat().st_size


def parallel_writer(records, extent_bytes=writer_module.EXTENT_BYTES, **options):
    def job(_):
        writer_module.EXTENT_BYTES = extent_bytes
        with writer.appender() as appender:
            emit(appender.write, records)

    with ba.ParallelWriter(OUT, **options) as writer:
        in_writers(job)
    return OUT.stat().st_size


def shared_lock(records):
    """Each writer fills a buffer as large as an appender's, and takes the lock only to write it."""

    class Locked(io.FileIO):
        def write(self, data):
            with lock:
                return super().write(data)

    def job(_):
        with io.BufferedWriter(Locked(OUT, "ab"), writer_module.EXTENT_BYTES) as buffered:
            emit(buffered.write, records)

    lock = fork.Lock()
    with open(OUT, "ab") as file:
        in_writers(job)
        return synced_size(file)


def part_files(records):
    def job(number):
        with open(f"{OUT}.{number}", "wb", MIB) as part:
            emit(part.write, records)

    in_writers(job)
    os.rename(f"{OUT}.0", OUT)
    with open(OUT, "r+b", buffering=0) as file:
        file.seek(0, os.SEEK_END)
        for number in range(1, WRITERS):
            with open(f"{OUT}.{number}", "rb") as part:
                while os.copy_file_range(part.fileno(), file.fileno(), 1 << 30):
                    pass
            os.unlink(f"{OUT}.{number}")
        return synced_size(file)


def test_four_writers(figures):
    ways = {"blockalloc": parallel_writer, "shared lock": shared_lock, "part files": part_files}
    seconds = race(
        {name: functools.partial(way, 2_000_000) for name, way in ways.items()}, 11, remove_output, disk=True
    )
    figures.at_least("speed / a shared lock", seconds["shared lock"] / seconds["blockalloc"], 1)
    figures.at_least("speed / part files", seconds["part files"] / seconds["blockalloc"], 1)
    figures.seconds(seconds)


def test_writeback(figures):
    write, requests = functools.partial(parallel_writer, 5_000_000), Requests(WRITES)
    contenders = {
        "default": write,
        "off": functools.partial(write, flush_after=0),
        "one-block extents, 128 KiB": functools.partial(write, 8192, flush_after=128 << 10),
    } | {f"{size} MiB": functools.partial(write, flush_after=size * MIB) for size in (1, 4, 16, 64)}
    seconds = race(requests.watching(contenders), 5, remove_output, disk=True)
    ratio = requests.mean_kilobytes("default") / requests.mean_kilobytes("one-block extents, 128 KiB")
    figures.at_least("mean request / one-block extents'", ratio, 8)
    figures.at_most("time / writeback off", seconds["default"] / seconds["off"], 1.1)
    figures.note("; ".join(f"{name} {seconds[name]:.3f} s, {requests.mean_kilobytes(name):.0f} kB" for name in seconds))


def test_ordered_filter(figures):
    path = inputs.jsonl(1024)

    def serial():
        with open(path, "rb", MIB) as lines, open(OUT, "wb", MIB) as file:
            file.writelines(work.keep_half(lines))
            return synced_size(file)

    def parallel():
        ba.lines(path).write(OUT, work.keep_half, workers=WORKERS)
        return OUT.stat().st_size

    seconds = race({"blockalloc": parallel, "serial": serial}, 3, remove_output, disk=True)
    figures.at_least("speed / serial", seconds["serial"] / seconds["blockalloc"], 1.7)
    figures.seconds(seconds)


@pytest.mark.parametrize("order", ["in turn", "at random"])
def test_tapes(figures, order):
    piece, count = bytes(8176), 256 * MIB // 8176
    choose = random.Random(4)
    targets = [number % 64 if order == "in turn" else choose.randrange(64) for number in range(count)]
    seconds, sizes = {True: [], False: []}, {}
    for preallocate in (True, False) * 3:
        with ba.TapeSet(FOLDER, preallocate=preallocate) as tape_set:
            tapes = [tape_set.create() for _ in range(64)]
            for target in targets:
                tapes[target].write(piece)
            for tape in tapes:
                tape.rewind()
            ba.evict(file := f"/proc/self/fd/{tape_set._descriptor()}")
            sizes[preallocate] = (
                8192 * tape_set.nblocks / (count * 8176),
                512 * os.stat(file).st_blocks / (count * 8176),
            )
            began = time.perf_counter()
            assert sum(len(data) for tape in tapes for data in iter(lambda t=tape: t.read(MIB), b"")) == count * 8176
            seconds[preallocate].append(time.perf_counter() - began)
    medians = {preallocate: sorted(times)[1] for preallocate, times in seconds.items()}
    figures.at_least("speed / no preallocation", medians[False] / medians[True], 4)
    figures.at_most("length of the file / data", sizes[True][0], 1.2)
    figures.note(f"disk space / data {sizes[True][1]:.3f}; {medians[True]:.3f} s against {medians[False]:.3f} s")


def test_aggregate(figures):
    paths, memory = {keys: inputs.distinct(keys) for keys in (1_000_000, 10_000_000)}, 256 * MIB

    def spilling(keys):
        return sum(value for _, value in ba.lines(paths[keys]).aggregate(work.user_bytes, operator.add, memory))

    def serial(keys):
        totals = {}
        with open(paths[keys], "rb", MIB) as lines:
            for line in lines:
                event = work.loads(line)
                totals[event["user"]] = totals.get(event["user"], 0) + event["bytes"]
        return sum(totals.values())

    def foldby(keys, mebibytes):
        events = dask.bag.read_text(paths[keys], blocksize=mebibytes * MIB).map(work.loads)
        totals = events.foldby("user", lambda total, event: total + event["bytes"], 0, operator.add, 0)
        return totals.pluck(1).sum().compute(scheduler="processes", pool=executor, chunksize=1)

    ways = {"blockalloc": spilling, "serial dict": serial}
    small, large = (
        race({name: functools.partial(way, keys) for name, way in ways.items()}, 2, warm_up=False) for keys in paths
    )
    with ProcessPoolExecutor(WORKERS) as executor:
        folds = {f"foldby {size} MiB": functools.partial(foldby, 1_000_000, size) for size in (2, 8, 24)}
        beside = race({"blockalloc": functools.partial(spilling, 1_000_000)} | folds, 3)
    baseline, peak = resident_bytes(
        f"import operator; source = ba.lines({str(paths[10_000_000])!r})",
        f"for _ in source.aggregate(work.user_bytes, operator.add, {memory}): pass",
    )
    figures.at_most("resident growth, workers included / budget", (peak - baseline) / memory, 1.5)
    figures.at_most("time / serial dict", large["blockalloc"] / large["serial dict"], 2)
    figures.note(f"ten times the keys take {large['blockalloc'] / small['blockalloc']:.1f}x the time")
    figures.note(f"a million keys: {beside[fastest(beside, 'foldby')] / beside['blockalloc']:.2f}x the speed of foldby")
    for seconds in (small, large, beside):
        figures.seconds(seconds)
