"""`concurrency` and `async def`: the bound, slow calls, timeouts, and that paid calls are not wasted."""

import asyncio
import functools
import itertools
import os
import signal
import threading
import time
from collections import Counter

import pytest

import blockalloc as ba

from support import CARRIERS, die, first_time, log_call, numbered, start_python, wait_until


def logged(path, kind, seconds=0.03):
    """A function of that kind, which logs + as each call begins and - as it ends."""

    def plain(record):
        log_call(path, "+"), time.sleep(seconds), log_call(path, "-")
        return record

    async def awaited(record):
        log_call(path, "+"), await asyncio.sleep(seconds), log_call(path, "-")
        return record

    return {"plain": plain, "async": awaited}[kind]


def most_at_once(path):
    return max(itertools.accumulate(1 if sign == "+" else -1 for sign in path.read_text()))


@pytest.mark.parametrize("options", CARRIERS, ids=str)
@pytest.mark.parametrize(("kind", "limit"), [("plain", 1), ("plain", 7), ("async", 25)])
def test_the_bound_is_for_the_whole_job_and_is_reached(tmp_path, options, kind, limit):
    source = ba.items(range(8 * limit)).each(logged(tmp_path / "log", kind, 0.05), concurrency=limit)
    assert list(source.iter(**options)) == list(range(8 * limit))
    assert most_at_once(tmp_path / "log") == limit


def test_a_generator_counts_as_running_until_it_ends(tmp_path):
    def generator(record):
        log_call(tmp_path / "log", "+")
        yield record
        time.sleep(0.03)
        log_call(tmp_path / "log", "-")

    assert ba.items(range(30)).flat_map(generator, concurrency=4).count(workers=2) == 30
    assert most_at_once(tmp_path / "log") == 4


def test_without_concurrency_a_worker_makes_one_call_at_a_time(tmp_path):
    assert ba.items(range(9)).each(logged(tmp_path / "log", "async", 0.01)).count(workers=0) == 9
    assert most_at_once(tmp_path / "log") == 1


def test_a_dead_workers_share_returns(tmp_path):
    def fn(number):
        time.sleep(0.02)
        return die() if number == 5 and first_time(tmp_path / "died") else number

    assert list(ba.items(range(12)).each(fn, concurrency=1).iter(workers=2)) == list(range(12))


@pytest.mark.parametrize("options", CARRIERS, ids=str)
def test_one_slow_call_holds_up_no_other(tmp_path, options):
    def fn(number):
        if number:
            log_call(tmp_path / "log")
        else:
            wait_until(lambda: (tmp_path / "log").exists() and (tmp_path / "log").stat().st_size == 399)
        return number

    assert list(ba.items(range(400)).each(fn, concurrency=8).iter(**options)) == list(range(400))


@functools.cache
def client():
    return asyncio.get_running_loop()


@pytest.mark.parametrize("options", CARRIERS, ids=str)
def test_a_cached_client_stays_on_its_loop_even_under_another(options):
    async def fetch(number):
        return client() is asyncio.get_running_loop()

    async def notebook():
        return [all(ba.items(range(50)).each(fetch, concurrency=5).iter(**options)) for _ in range(2)]

    assert asyncio.run(notebook()) == [True, True]
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("step-")]


def test_a_model_is_loaded_once_in_each_worker(tmp_path):
    @functools.cache
    def model():
        time.sleep(0.1), log_call(tmp_path / "loads", f"{os.getpid()} ")
        return abs

    assert ba.items(range(400)).each(lambda n: model()(n), concurrency=100).count(init=model, workers=2) == 400
    assert set(Counter((tmp_path / "loads").read_text().split()).values()) == {1}


@pytest.mark.parametrize(("kind", "workers"), [("plain", 2), ("async", 2), ("async", 0)])
def test_timeout_costs_only_the_late_call(tmp_path, kind, workers):
    def plain(number):
        log_call(tmp_path / "log", f"{number} "), time.sleep(60 if number == 9 else 0.02)
        return number

    async def awaited(number):
        log_call(tmp_path / "log", f"{number} "), await asyncio.sleep(60 if number == 9 else 0.02)
        return number

    source, bad = ba.items(range(200)).each(plain if kind == "plain" else awaited, concurrency=6), []
    assert list(source.iter(timeout=0.5, on_error=bad.append, workers=workers)) == [*range(9), *range(10, 200)]
    assert [(record.offset, type(record.error)) for record in bad] == [(9, TimeoutError)]
    assert sorted(map(int, (tmp_path / "log").read_text().split())) == list(range(200))


@pytest.mark.parametrize("trouble", [lambda: 7**10**9, die], ids=["holds the GIL", "crashes"])
def test_the_call_that_takes_its_worker_down_is_found(trouble):
    source, bad = ba.items(range(30)).each(lambda n: trouble() if n == 11 else time.sleep(0.01) or n, concurrency=5), []
    assert list(source.iter(timeout=0.3, retries=0, on_error=bad.append, workers=1)) == [*range(11), *range(12, 30)]
    assert [record.offset for record in bad] == [11]


def test_lines_are_copied_and_keyed_after_a_concurrent_filter(make, tmp_path):
    source = ba.lines(make(b"1\r\n2\n3\n5")).filter(lambda line: int(line) % 2, concurrency=3)
    source.save(tmp_path / "out/{key}", by=lambda line: int(line) > 2)
    assert [(tmp_path / "out" / name).read_bytes() for name in ("False", "True")] == [b"1\r\n", b"3\n5\n"]


def test_records_before_a_damaged_file_are_delivered(make):
    paths, found = [make(numbered(50), "a"), make(b"\x1f\x8b\x08" + bytes(7) + b"\xff" * 99, "b")], []
    paths += [paths[0]] * 1000  # so many that they are not inspected first
    paths[1:20] = [*[paths[0]] * 18, paths[1]]
    with pytest.raises(ba.FormatError):
        for number in ba.lines(paths).each(int, concurrency=9).iter(workers=0):
            found.append(number)
    assert found == list(range(50)) * 19


@pytest.mark.parametrize("how", ["concurrency=20), {}", "), dict(threads=True, workers=20)"], ids=["calls", "threads"])
@pytest.mark.long
def test_a_kill_repeats_no_call_that_a_slow_one_held_back(make, tmp_path, how):
    code = f"""
        from blockalloc.checkpoint import saving
        saving._SAVE_SECONDS = 0.1
        def label(line):
            with open("calls", "a") as log:
                log.write(f"{{int(line)}} ")
            time.sleep(0.06 if int(line) != 3 or sys.argv[1] == "again" else 60)
            return 1 // (int(line) % 50 != 20) and int(line)
        source, options = ba.lines("input").each(label, {how}
        bad = lambda record: print(record.line, type(record.error).__name__)
        source.save("out.jsonl", checkpoint="job", on_error=bad, stats=(stats := ba.ScanStats()), **options)
        print(*stats.steps[0][1:4])
    """
    make(numbered(300))
    with start_python(code, "first", cwd=tmp_path) as first:
        wait_until(lambda: (tmp_path / "calls").exists() and len((tmp_path / "calls").read_text().split()) == 300)
        time.sleep(2)
        first.send_signal(signal.SIGKILL)
    (tmp_path / "calls").unlink()
    with start_python(code, "again", cwd=tmp_path) as again:
        printed, errors = again.communicate(timeout=60)
    assert printed.splitlines() == [*(f"{line} ZeroDivisionError" for line in range(21, 300, 50)), "300 294 6"], errors
    assert (tmp_path / "calls").read_text() == "3 "
    assert list(ba.jsonl(tmp_path / "out.jsonl").iter(workers=0)) == [n for n in range(300) if n % 50 != 20]


def test_refusals():
    source = ba.items([1])
    with pytest.raises(ValueError, match="concurrency must be"):
        source.each(abs, concurrency=0)
    with pytest.raises(ValueError, match=r"share\(\) cannot keep to `concurrency`"):
        source.each(abs, concurrency=2).share()
    with pytest.raises(ValueError, match="`timeout` cannot be used with workers=0"):
        source.each(abs, concurrency=2).count(timeout=1, workers=0)
    with pytest.raises(TypeError, match="not an `async def`"):
        source.each(lambda n: asyncio.sleep(0), concurrency=2).count(on_error="skip", workers=0)


def test_a_cancellation_inside_a_call_makes_a_bad_record():
    async def fetch(number):
        (task := asyncio.ensure_future(asyncio.sleep(0, number))).cancel() if number == 1 else None
        return await task if number == 1 else number

    bad = []
    assert list(ba.items(range(3)).each(fetch, concurrency=2).iter(workers=0, on_error=bad.append)) == [0, 2]
    assert [str(record.error) for record in bad] == ["the function raised CancelledError"]


@pytest.mark.parametrize("kind", ["plain", "async"])
def test_timeouts_of_the_first_records_are_not_taken_for_a_slow_start(kind):
    async def awaited(number):
        await asyncio.sleep(30 * (number < 6))

    function, bad = awaited if kind == "async" else lambda number: time.sleep(30 * (number < 6)), []
    source = ba.items(range(40)).each(function, concurrency=40)
    assert (len(list(source.iter(workers=1, timeout=1.5, on_error=bad.append))), len(bad)) == (34, 6)


def test_max_bad_does_not_wait_for_a_slow_call(tmp_path):
    source = ba.items(range(200)).each(lambda n: time.sleep(100) if n == 0 else 1 // (n % 2), concurrency=8)
    with pytest.raises(ba.FormatError, match="max_bad=5"):
        source.save(tmp_path / "out.jsonl", workers=1, on_error="skip", max_bad=5)


def test_misuses_are_named():
    async def same(record):
        return record

    async def generator(record):
        yield record

    async def nested(record):
        return ba.items([1]).each(same).head()

    with pytest.raises(TypeError, match="async generator; use flat_map"):
        ba.items([1]).each(generator)
    with pytest.raises(TypeError, match=r"\.each\(fn, concurrency=3\)"):
        ba.items([1]).count(concurrency=3)
    with pytest.raises(RuntimeError, match="to_thread"):
        ba.items([1]).each(nested).count(workers=0)
