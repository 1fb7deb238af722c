"""flat_map, each_batch and concurrency."""

import asyncio
import contextlib
import functools
import multiprocessing
import operator
import shutil
import time

import pytest

import blockalloc as ba

import inputs
import peers
import work
from harness import WORKERS, fastest, race, resident_bytes

OUT = inputs.FOLDER / "saved"


def timed_save(source):
    shutil.rmtree(OUT, ignore_errors=True)
    began = time.perf_counter()
    (count,) = source.save(OUT / "labels.jsonl", checkpoint=OUT / "job", workers=WORKERS).values()
    return count, time.perf_counter() - began


def waiting(kind, seconds):
    def plain(number):
        time.sleep(seconds(number))
        return number

    async def awaited(number):
        await asyncio.sleep(seconds(number))
        return number

    return {"plain": plain, "async": awaited}[kind]


def numbers(count):
    return ba.lines(inputs.distinct(count)).each(lambda line: hash(line) % 100)


@pytest.mark.parametrize("kind", ["plain", "async"])
def test_calls_that_wait(figures, kind):
    count, seconds = timed_save(numbers(20_000).each(waiting(kind, lambda _: 0.2), concurrency=200))
    figures.at_most("time / the ideal", seconds / (count * 0.2 / 200), 1.15)


@pytest.mark.parametrize("kind", ["plain", "async"])
def test_one_call_in_100_is_slow(figures, kind):
    source = numbers(20_000).each(waiting(kind, lambda number: 0.2 if number else 5), concurrency=200)
    _, seconds = timed_save(source)
    total = sum(0.2 if number else 5 for number in ba.jsonl(OUT / "labels.jsonl"))
    figures.at_most("time / the ideal", seconds / (total / 200 + 5), 1.3)


def test_200_threads(figures):
    shutil.rmtree(OUT, ignore_errors=True)
    source, began = numbers(20_000).each(waiting("plain", lambda _: 0.2)), time.perf_counter()
    (count,) = source.save(OUT / "labels.jsonl", checkpoint=OUT / "job", threads=True, workers=200).values()
    figures.at_most("time / the ideal", (time.perf_counter() - began) / (count * 0.2 / 200), 1.15)


def test_2000_async_calls(figures):
    count, seconds = timed_save(numbers(100_000).each(waiting("async", lambda _: 0.2), concurrency=2000))
    figures.at_most("time / the ideal", seconds / (count * 0.2 / 2000), 1.5)
    setup = "import asyncio\nasync def wait(line): await asyncio.sleep(0.2)"
    job = f"ba.lines({str(inputs.distinct(100_000))!r}).each(wait, concurrency=2000).count(workers={WORKERS})"
    figures.at_most("memory, MB", resident_bytes(setup, job)[1] / 1e6, 300)


def new_pool():
    return multiprocessing.get_context("spawn").Pool(WORKERS)


def tokens_by(open_pool, parts):
    with open_pool() as pool:
        return sum(pool.starmap(peers.tokens_in_range, parts, 1))


@pytest.mark.parametrize("mebibytes", [400, 4096])
def test_tokenizing_behind_a_filter(figures, pool, mebibytes):
    """Our workers start, and load the tokenizer, for each job."""
    path = inputs.documents(mebibytes)
    work.tokenizer()  # so that its file is there
    texts = ba.jsonl(path).filter(work.one_in_twenty).each(operator.itemgetter("text"))
    sizes = texts.each_batch(lambda some: [len(some)] + [0] * (len(some) - 1)).filter(bool)
    figures.at_least("records in a call", (found := list(sizes.iter(workers=WORKERS))) and sum(found) / len(found), 200)

    contenders = {"blockalloc": lambda: sum(texts.each_batch(work.count_tokens).iter(workers=WORKERS))}
    for size in (4, 16, 64):
        parts = peers.ranges(path, size << 20)
        contenders[f"Pool {size} MiB"] = functools.partial(tokens_by, lambda: contextlib.nullcontext(pool), parts)
        contenders[f"new Pool {size} MiB"] = functools.partial(tokens_by, new_pool, parts)
    seconds = race(contenders, rounds=3)
    figures.at_least("speed / the best Pool", seconds[fastest(seconds, "Pool")] / seconds["blockalloc"], 1)
    with_start = seconds[fastest(seconds, "new Pool")] / seconds["blockalloc"]
    figures.at_least("the same, if it too starts and loads the tokenizer for the job", with_start, 1)
    figures.seconds(seconds)


def test_splitting_into_chunks(figures):
    source, out = ba.jsonl(inputs.documents(128)), OUT / "chunks.jsonl"
    contenders = {
        "flat_map": lambda: source.flat_map(work.chunks).save(out, workers=WORKERS),
        "save(fn)": lambda: source.save(out, lambda b: (c for doc in b for c in work.chunks(doc)), workers=WORKERS),
    }
    seconds = race(contenders, before=lambda: shutil.rmtree(OUT, ignore_errors=True), disk=True)
    figures.at_most("time / that of save(fn)", seconds["flat_map"] / seconds["save(fn)"], 1.1)
    figures.seconds(seconds)


@pytest.mark.parametrize(
    "method", [f"save({str(OUT / 'large.txt')!r}, workers=2)", "iter(workers=2)"], ids=["save", "iter"]
)
def test_one_record_that_gives_2_gb(figures, method):
    source = "ba.items([2_000_000]).flat_map(lambda count: (b'%0999d' % n for n in range(count)))"
    figures.at_most("memory, MB", resident_bytes("", f"for _ in {source}.{method}: pass")[1] / 1e6, 300)
    shutil.rmtree(OUT, ignore_errors=True)
