"""on_error, timeout and worker_memory."""

import ctypes
import gzip
import io
import itertools
import operator
import os
import pickle
import re
import time
import traceback
import warnings

import psutil
import pytest

import blockalloc as ba

from support import CARRIERS, die, first_time, log_call, numbered, total


def dirty(count, bad):
    return b"".join(b'{"n": %d\n' % n if n in bad else b'{"n": %d}\n' % n for n in range(count))


def number(event):
    return event["n"]


def stored(make, data, packing):
    return io.BytesIO(data) if packing == "pipe" else make(gzip.compress(data, 1) if packing == "gzip" else data)


@pytest.mark.parametrize("carrier", CARRIERS)
def test_skipping_ends_with_one_warning(make, carrier):
    source = ba.jsonl(make(dirty(40_000, {7, 20_000, 39_999}))).each(lambda event: 1 // (event["n"] != 30_000))
    with pytest.warns(ba.FormatWarning, match=r'skipped 4 bad records.*input, at line 8 .*\{"n": 7 .*JSON') as caught:
        assert source.reduce(sum, operator.add, on_error="skip", **carrier) == 39_996
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize("carrier", CARRIERS)
def test_a_function_gets_each_bad_record(make, carrier):
    path, rejects = make(b'{"n": 1}\r\n{"n"\r\n\r\n{"m": 2}\r\n{"n": 3}'), []
    assert list(ba.jsonl(path).each(number).iter(on_error=rejects.append, **carrier)) == [1, 3]
    assert [(bad.path, bad.offset, bad.line, bad.data, type(bad.error)) for bad in rejects] == [
        (str(path), 10, 2, b'{"n"\r\n', ba.FormatError),
        (str(path), 18, 4, b'{"m": 2}\r\n', KeyError),
    ]
    assert "in number" in "".join(traceback.format_exception(rejects[1].error))
    assert pickle.loads(pickle.dumps(rejects[1])).line == 4


def test_what_does_not_decode_or_parse(make):
    table = b'a,b\n1,2\n3,"x\ny",5\n\n6,\xff\r\n# note\n7,8\n'
    for source, good, bad in [
        (ba.csv(make(table), dicts=True, comment="#"), 2, [(3, b'3,"x\ny",5\n'), (6, b"6,\xff\r\n")]),
        (ba.lines(make(b"a\n\xff\nb", "b"), encoding="utf-8"), 2, [(2, b"\xff\n")]),
        (ba.records(make(b"\1\0\0\0", "c"), "<u2").each(lambda n: 1 // int(n)), 1, [(None, b"\0\0")]),
    ]:
        for count in (source.count, lambda source=source, **options: source.reduce(ba.Batch.count, max, **options)):
            rejects = []
            assert count(on_error=rejects.append) == good
            assert [(reject.line, reject.data) for reject in rejects] == bad


def test_a_batchs_bytes_lose_the_bad_records_too(make):
    batches = ba.jsonl(make(b"x\n1\ny\n2\n")).map(lambda batch: batch.data, on_error=lambda bad: None)
    assert b"".join(batches) == b"1\n2\n"


def test_only_records_are_skipped(make):
    with pytest.raises(ZeroDivisionError, match="up to line 2"):
        ba.jsonl(make(b"1\n0\n2\n")).each(abs).reduce(lambda batch: sum(1 / n for n in batch), max, on_error="skip")
    with pytest.raises(ba.FormatError, match="truncated"):
        ba.jsonl(make(gzip.compress(dirty(9000, ()))[:-20])).count(on_error="skip")
    with pytest.raises(SystemExit):
        ba.lines(make(b"a\n")).each(exit).count(on_error="skip")


def test_a_batch_function_cannot_swallow_a_bad_record(make):
    def forgiving(batch):
        try:
            return sum(batch)
        except ValueError:
            return 0

    with pytest.raises(ValueError, match="at line 2"):
        ba.lines(make(b"1\nx\n2\n")).each(int).reduce(forgiving, operator.add)


def test_the_handler_can_end_the_scan(make):
    def refuse(bad):
        raise LookupError(bad.line)

    with pytest.raises(LookupError, match="3"):
        ba.jsonl(make(dirty(9, {2}))).count(on_error=refuse)


@pytest.mark.parametrize("carrier", CARRIERS)
def test_everything_before_a_bad_record_is_delivered(make, carrier):
    found = []
    with pytest.raises(ba.FormatError, match=r'line 30001.*\{"n": 30000'):
        found.extend(ba.jsonl(make(dirty(60_000, {30_000, 50_000}))).each(number).iter(**carrier))
    assert found == list(range(30_000))


@pytest.mark.parametrize("carrier", CARRIERS)
@pytest.mark.parametrize("ordered", [True, False])
def test_a_hopeless_start_raises(make, carrier, ordered):
    def scan(bad):
        source = ba.lines(make(numbered(20_000))).each(lambda line: 1 / (int(line) not in bad))
        return sum(source.iter(ordered, on_error="skip", batch_bytes=3000, **carrier))

    with pytest.raises(ZeroDivisionError, match=r"(?s)line 1 .*first 1000 records"):
        scan(range(1000))
    for bad in (range(999), range(1, 15_000)):
        with pytest.warns(ba.FormatWarning, match=f"skipped {len(bad)} "):
            assert scan(bad) == 20_000 - len(bad)


@pytest.mark.parametrize("carrier", CARRIERS)
def test_a_hopeless_step_behind_a_filter_raises(make, tmp_path, carrier):
    events = ba.jsonl(make(dirty(20_000, {0, 7}))).filter(lambda event: event["n"] % 2).filter(lambda e: e["n"] % 3)
    options = {"on_error": "skip", "batch_bytes": 3000, **carrier}
    with pytest.raises(KeyError, match=r"(?s)line 2 .*first 1000 records that `filter` keeps"):
        events.each(lambda event: event["typo"]).save(out := make(b"earlier\n", "out.jsonl"), **options)
    assert out.read_bytes() == b"earlier\n"
    with pytest.warns(ba.FormatWarning, match="skipped 6667 "):
        assert events.each(lambda event: 1 / (event["n"] == 2999)).count(**options) == 1


def test_dirty_lines_before_a_rare_match_are_not_hopeless(make):
    events = ba.jsonl(make(dirty(20_000, set(range(1, 20_000, 2))))).filter(lambda event: event["n"] == 19_998)
    with pytest.warns(ba.FormatWarning, match="skipped 10000 "):
        assert list(events.each(dict).iter(on_error="skip", batch_bytes=50)) == [{"n": 19_998}]


@pytest.mark.parametrize("first_run", ["skip", "raise"])
def test_a_resumed_job_remembers_the_good_records_behind_a_filter(make, tmp_path, first_run):
    def count(batch):
        numbers = list(batch)
        if numbers[-1] == 99 and first_time(tmp_path / "failed"):
            raise KeyboardInterrupt
        return len(numbers)

    numbers = ba.lines(make(numbered(5000))).each(int).filter(lambda n: n % 2).each(lambda n: n // (n < 100))
    options = {"checkpoint": tmp_path / "job", "batch_bytes": 64, "workers": 0}
    with pytest.raises((KeyboardInterrupt, ZeroDivisionError)):
        numbers.save(tmp_path / "out.jsonl", lambda batch: [count(batch)], on_error=first_run, **options)
    assert (tmp_path / "job").exists()
    with pytest.warns(ba.FormatWarning, match="skipped 2450 "):
        numbers.save(tmp_path / "out.jsonl", lambda batch: [count(batch)], on_error="skip", **options)
    assert sum(ba.jsonl(tmp_path / "out.jsonl")) == 50


@pytest.mark.parametrize("packing", ["plain", "gzip", "pipe"])
def test_bad_records_count_once_through_kills(make, tmp_path, packing):
    bad, rejects = set(range(3, 60_000, 500)), []

    def fn(event):
        if event["n"] % 20_000 == 19_000 and first_time(tmp_path / str(event["n"])):
            die()
        return event["n"]

    source = ba.jsonl(stored(make, dirty(60_000, bad), packing)).each(fn)
    assert source.reduce(sum, operator.add, on_error=rejects.append, workers=2) == sum(set(range(60_000)) - bad)
    assert sorted(reject.line - 1 for reject in rejects) == sorted(bad)


@pytest.mark.parametrize("packing", ["plain", "gzip"])
def test_a_resumed_job_counts_each_bad_record_once(make, tmp_path, packing):
    bad, rejects = set(range(3, 60_000, 500)), []

    def fn(batch):
        if batch.start > 400_000 and first_time(tmp_path / "stopped"):
            raise InterruptedError
        return batch.count()

    source = ba.jsonl(stored(make, dirty(60_000, bad), packing))
    options = {"checkpoint": tmp_path / "job", "workers": 0, "batch_bytes": 9000}
    with pytest.raises(InterruptedError):
        source.reduce(fn, operator.add, on_error=rejects.append, **options)
    assert 0 < len(rejects) < len(bad)
    assert source.reduce(fn, operator.add, on_error=rejects.append, **options) == 60_000 - len(bad)
    assert [reject.line - 1 for reject in rejects] == sorted(bad)

    (tmp_path / "stopped").unlink()
    with pytest.raises(InterruptedError):
        source.reduce(fn, operator.add, on_error="skip", **options)
    with pytest.warns(ba.FormatWarning, match=rf"skipped {len(bad)} .*line 4 .*not JSON"):
        source.reduce(fn, operator.add, on_error="skip", **options)


def test_a_job_that_failed_can_go_on_by_skipping(make, tmp_path):
    source = ba.jsonl(make(dirty(9000, range(5000, 7000))))
    with pytest.raises(ba.FormatError, match="line 5001"):
        source.count(checkpoint=tmp_path / "job", workers=0)
    with pytest.warns(ba.FormatWarning, match="skipped 2000"):
        assert source.count(checkpoint=tmp_path / "job", on_error="skip") == 7000


def test_steps_are_part_of_the_fingerprint(make, tmp_path):
    def count(source):
        return source.count(checkpoint=tmp_path / "job", workers=0)

    plain = ba.jsonl(make(dirty(9000, {8000})))
    for first, others in [
        (plain, [plain.filter(number)]),
        (plain.each(number), [plain, plain.filter(number), plain.each(len), plain.each(number).each(abs)]),
    ]:
        with pytest.raises(ba.FormatError):
            count(first)
        for other in others:
            with pytest.raises(ba.BlockallocError, match="functions have changed"):
                count(other)
        (tmp_path / "job").unlink()


@pytest.mark.parametrize("packing", ["plain", "gzip"])
def test_lines_cost_one_more_read(make, packing):
    data = b"".join(b'{"n": %d, "text": "%s"%s\n' % (n, b"x" * 900, b"}" * (n % 100 > 0)) for n in range(9000))
    path, lines, process = stored(make, data, packing), [], psutil.Process()
    ba.jsonl(path).count(on_error=lambda bad: None)
    before = process.io_counters().read_chars
    ba.jsonl(path).count(on_error=lambda bad: lines.append(bad.line))
    assert process.io_counters().read_chars - before < 1.1 * path.stat().st_size + 500_000
    assert sorted(lines) == list(range(1, 9000, 100))


def test_shared_sources_set_bad_records_aside(make):
    source = ba.jsonl(make(dirty(100, {5}))).each(number)
    with source.share(on_error="skip") as shared, pytest.warns(ba.FormatWarning, match="line 6"):
        assert sum(map(ba.Batch.count, shared)) == 99
    with source.share() as shared, pytest.raises(ba.FormatError, match="line 6"):
        list(shared)


def hang():
    re.match(r"(a+)+$", "a" * 80 + "b")


def crash():
    ctypes.string_at(0)


@pytest.mark.parametrize("packing", ["plain", "gzip", "pipe"])
@pytest.mark.parametrize(("trouble", "kind"), [(hang, TimeoutError), (crash, ba.WorkerLostError)])
@pytest.mark.long
def test_a_deadly_record_is_narrowed_down(make, packing, trouble, kind):
    deadly, rejects = {20_000, 20_001}, []
    source = ba.lines(stored(make, numbered(50_000), packing)).each(int).each(lambda n: trouble() if n in deadly else n)
    found = list(source.iter(on_error=rejects.append, timeout=0.4, retries=1, workers=2))
    assert found == [n for n in range(50_000) if n not in deadly]
    assert [(bad.line, bad.data, type(bad.error)) for bad in rejects] == [
        (n + 1, b"%07d\n" % n, kind) for n in sorted(deadly)
    ]


@pytest.mark.parametrize(
    ("trouble", "kind", "cause"), [(hang, TimeoutError, "`timeout`"), (crash, ba.WorkerLostError, "SIGSEGV")]
)
def test_a_deadly_record_is_named(make, trouble, kind, cause):
    source = ba.lines(make(numbered(9000))).filter(lambda line: int(line) != 4321 or trouble())
    with pytest.raises(kind, match=rf"input: .*\(line 4322\) .*{cause}.*: 0004321"):
        source.count(timeout=0.4, retries=0)


def test_a_slow_batch_function_is_never_skipped(make):
    found = []
    with pytest.raises(TimeoutError, match="input, bytes 40000-"):
        batches = ba.blocks(make(bytes(80_000)), 1000).map(
            lambda batch: hang() if batch.start == 40_000 else batch.start,
            batch_bytes=1000,
            timeout=0.4,
            on_error="skip",
        )
        found.extend(batches)
    assert found == list(range(0, 40_000, 1000))


def test_the_timeout_is_for_one_call(make):
    source = ba.lines(make(numbered(12))).each(lambda line: time.sleep(0.1) or 1)
    records = source.iter(timeout=0.6, workers=1, batch_bytes=1000, init=lambda: time.sleep(0.8))
    assert sum(records) == 12


@pytest.mark.parametrize("packing", ["plain", "gzip", "pipe"])
@pytest.mark.long
def test_a_leaking_worker_is_replaced(make, tmp_path, packing):
    leaked = []

    def leak(line):
        if int(line) % 1000 == 0:
            leaked.append(b"x" * (8 << 20))
            time.sleep(0.02)
        return int(line)

    def fn(batch):
        assert batch.state == os.getpid()
        return list(batch)

    def init():
        log_call(tmp_path / "inits")
        return os.getpid()

    source = ba.lines(stored(make, numbered(40_000), packing)).each(leak)
    batches = source.map(fn, worker_memory=100 << 20, init=init, workers=2, retries=0)
    assert list(itertools.chain(*batches)) == list(range(40_000))
    assert 3 <= (tmp_path / "inits").stat().st_size < 12


def test_a_limit_that_no_worker_meets_is_only_slow(make):
    with pytest.warns(RuntimeWarning, match="worker_memory"):
        source = ba.lines(make(numbered(70)))
        assert source.reduce(total, operator.add, worker_memory=1, batch_bytes=80, workers=2) == sum(range(70))


@pytest.mark.parametrize(
    ("options", "kind", "words"),
    [
        ({"timeout": 1, "threads": True}, ValueError, "threads=True"),
        ({"timeout": 1, "workers": 0}, ValueError, "workers=0"),
        ({"timeout": 0}, ValueError, "above 0"),
        ({"timeout": float("nan")}, ValueError, "above 0"),
        ({"timeout": "1"}, TypeError, "seconds"),
        ({"on_error": "ignore"}, ValueError, "'skip'"),
        ({"on_error": []}, TypeError, "'skip'"),
        ({"worker_memory": "2GB"}, TypeError, "integer"),
        ({"worker_memory": 1 << 30, "workers": 0}, RuntimeWarning, "no effect"),
    ],
)
def test_bad_options(make, options, kind, words):
    with warnings.catch_warnings(action="error"), pytest.raises(kind, match=words):
        ba.lines(make(b"a\n")).count(**options)


def test_the_warning_names_a_later_step_that_nothing_got_through():
    groups = ba.items(["x", "1", "2"]).each(int).group_by(abs).each(lambda group: group + 1)
    with pytest.warns(ba.FormatWarning, match="skipped 3 .*ValueError.*No record got through.*TypeError"):
        assert groups.count(on_error="skip", workers=0) == 0
