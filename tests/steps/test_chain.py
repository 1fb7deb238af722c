"""each, filter, iter, count and head."""

import gc
import gzip
import io
import itertools
import json
import multiprocessing
import operator
import os
import time
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import blockalloc as ba
from blockalloc.runtime.worker import scanner

from support import CARRIERS, log_call, numbered, run_python


def is_odd(number):
    return number % 2


@pytest.mark.parametrize("carrier", CARRIERS)
def test_every_operation(make, tmp_path, carrier):
    source = ba.lines(make(numbered(30_000))).each(int).filter(is_odd).each(lambda n: 3 * n)
    expected = [3 * n for n in range(1, 30_000, 2)]
    assert list(source.iter(**carrier)) == expected
    assert sorted(source.iter(ordered=False, **carrier)) == expected
    assert source.count(**carrier) == source.reduce(ba.Batch.count, operator.add, **carrier) == len(expected)
    assert source.reduce(max, max, **carrier) == expected[-1]
    assert list(itertools.chain(*source.map(list, **carrier))) == expected
    by_digit = source.aggregate(lambda batch: ((n % 10, 1) for n in batch), operator.add, **carrier)
    assert dict(by_digit) == Counter(n % 10 for n in expected)
    source.write(tmp_path / "out", lambda batch: (f"{n}\n" for n in batch), **carrier)
    assert list(map(int, (tmp_path / "out").read_text().split())) == expected


def drain(shared):
    return [record for batch in shared for record in batch]


def test_share_carries_lambdas_to_a_pool(make):
    source = ba.lines(make(numbered(20_000))).each(lambda line: int(line)).filter(lambda n: n % 2)
    with source.share() as shared, multiprocessing.get_context("fork").Pool(2) as pool:
        assert sorted(itertools.chain(*pool.map(drain, [shared] * 2))) == list(range(1, 20_000, 2))


def test_every_source(make, tmp_path):
    np.save(tmp_path / "a.npy", np.arange(6).reshape(3, 2))
    for source, fn, expected in [
        (ba.jsonl(make(b'{"a": 1}\n\n{"a": 2}', "a.jsonl")), operator.itemgetter("a"), [1, 2]),
        (ba.csv(make(b'a,b\n1,"x\ny"\n\n2,z\n', "a.csv"), dicts=True), operator.itemgetter("b"), ["x\ny", "z"]),
        (ba.lines(make(b"a\nb\nc\nd\n", "b"), group=2, encoding="utf-8"), str.split, [["a", "b"], ["c", "d"]]),
        (ba.lines(make(gzip.compress(b">a\nb\n>c\n"), "c.gz"), start=">"), len, [5, 3]),
        (ba.npy(tmp_path / "a.npy"), np.sum, [1, 5, 9]),
        (ba.records(make(bytes([1, 0, 2, 0]), "d"), "<u2"), int, [1, 2]),
        (ba.blocks(make(b"abcde", "e"), 2), bytes, [b"ab", b"cd", b"e"]),
    ]:
        assert list(source.each(fn)) == source.each(fn).head() == expected
        assert list(map(fn, source)) == expected
        assert source.count() == len(expected)


TEXTS = {
    "lines": (lambda n: b"%d\n" % n, ba.lines, int),
    "jsonl": (lambda n: b"[%d]\n" % n + b"\n" * (n % 3), ba.jsonl, operator.itemgetter(0)),
    "csv": (
        lambda n: b'%d,"a\r\nb"\r\n' % n + b"#c\r\n" * (n % 2),
        lambda path: ba.csv(path, sep=",", header=False, comment="#"),
        lambda row: int(row[0]),
    ),
    "start": (lambda n: b">%d\n" % n + b" \n" * (n % 3), lambda path: ba.lines(path, start=">"), lambda r: int(r[1:])),
    "group": (lambda n: b"%d\n\n" % n, lambda path: ba.lines(path, group=2), int),
}


@settings(max_examples=60)
@given(
    st.sampled_from(list(TEXTS)),
    st.sampled_from(["plain", "gzip", "pipe"]),
    st.integers(1, 3000),
    st.sets(st.integers(0, 3000), max_size=12),
    st.sets(st.integers(0, 3000), max_size=12),
    st.booleans(),
)
def test_slices_at_any_record(tmp_path_factory, kind, packing, count, slow, bad, ordered):
    encode, open_source, number_of = TEXTS[kind]
    texts = list(map(encode, range(count)))
    data, path = b"".join(texts), tmp_path_factory.mktemp("slices") / "input"
    path.write_bytes(gzip.compress(data) if packing == "gzip" else data)
    slow, bad, rejects = {n % count for n in slow}, {n % count for n in bad}, []

    def fn(record):
        if (number := number_of(record)) in slow:
            time.sleep(0.005)
        return 1 // (number not in bad) * number

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scanner, "_SLICE_SECONDS", 1e-4)
        source = open_source(io.BytesIO(data) if packing == "pipe" else path).each(fn)
        found = list(source.iter(ordered, workers=3, threads=True, on_error=rejects.append))
    assert (found if ordered else sorted(found)) == [n for n in range(count) if n not in bad]
    before = {n: b"".join(texts[:n]) for n in bad}
    expected = [(len(before[n]), 1 + before[n].count(b"\n")) for n in sorted(bad)]
    places = [(reject.offset, reject.line) for reject in rejects]
    assert (places if ordered else sorted(places)) == expected


@pytest.mark.parametrize("packing", ["plain", "gzip", "pipe"])
@pytest.mark.parametrize("ordered", [True, False])
def test_slow_records_are_shared(make, tmp_path, packing, ordered):
    data = numbered(400_000)
    paths = io.BytesIO(data) if packing == "pipe" else make(gzip.compress(data, 1) if packing == "gzip" else data)

    def fn(line):
        time.sleep(0.03)
        return os.getpid()

    def wait_for_the_others():  # which a busy machine may start late
        (tmp_path / f"{os.getpid()}.started").touch()
        while len(list(tmp_path.glob("*.started"))) < 3:
            time.sleep(0.005)

    source = ba.lines(paths).filter(lambda line: b"0200000" <= line < b"0200040").each(fn)
    pids = list(source.iter(ordered, workers=3, init=wait_for_the_others))
    assert len(pids) == 40
    assert len(set(pids)) == 3


def test_each_record_meets_the_function_once(make):
    calls = []
    source = ba.lines(make(numbered(5000))).each(lambda line: calls.append(line) or int(line))
    for fn in (lambda b: (b.count(), list(b))[1], lambda b: (list(b), b.count(), b.stop)[0], lambda b: (n for n in b)):
        calls.clear()
        assert [n for some in source.map(fn, workers=0) for n in some] == list(range(5000))
        assert len(calls) == 5000
    calls.clear()
    assert source.reduce(lambda batch: next(iter(batch)), min, workers=0) == 0
    assert len(calls) == 5000


def test_a_batch_can_be_iterated_twice(make):
    source = ba.lines(make(b"1\nx\n2\n3\n")).each(int)
    pairs = source.map(lambda batch: [(a, b) for a in batch for b in batch], on_error=lambda bad: None, workers=0)
    assert list(itertools.chain(*pairs)) == list(itertools.product([1, 2, 3], repeat=2))


def test_a_function_sees_no_empty_batch_unless_there_is_no_record(make):
    source = ba.lines(make(numbered(50_000))).each(int)
    assert source.filter(lambda n: n == 30_000).reduce(max, max) == 30_000
    assert source.filter(lambda n: False).reduce(list, operator.add) == []
    assert source.filter(lambda n: False).count() == 0


@pytest.mark.parametrize("use", ["buffer", "data", "array", "open"])
def test_bytes_are_not_the_records(make, use):
    with pytest.raises(AttributeError, match=r"after each\(\) or filter\(\)"):
        ba.records(make(bytes(8)), "<u4").each(int).reduce(lambda batch: getattr(batch, use)(), max, workers=0)


def test_a_batch_keeps_its_header_and_state(make):
    source = ba.csv(make(b"a;b\n1;2\n")).filter(all)
    described = source.map(lambda batch: (batch.header, batch.sep, batch.state, batch.start, batch.stop), init=int)
    assert list(described) == [(["a", "b"], ";", 0, 4, 8)]


def test_stop_iteration_does_not_end_a_batch(make):
    with pytest.raises(RuntimeError, match="StopIteration"):
        ba.lines(make(b"a\nb\n")).each(lambda line: next(iter(line[:0]))).reduce(list, operator.add)


def test_a_chain_is_lazy_and_leaves_its_source_alone(make):
    source = ba.lines(make(b"1\n2\n"))
    assert "filter" in repr(source.filter(lambda line: 1 / 0))
    assert list(source) == [b"1\n", b"2\n"]
    with pytest.raises(TypeError, match="callable"):
        source.each("level")


def test_large_records_leave_a_few_at_a_time(make, tmp_path):
    def inflate(line):
        log_call(tmp_path / "calls")
        return bytes(1 << 20)

    records = ba.lines(make(numbered(100_000))).each(inflate).iter(workers=2)
    assert len(next(records)) == 1 << 20
    time.sleep(0.5)
    records.close()
    assert (tmp_path / "calls").stat().st_size < 100


def test_head_reads_little_and_starts_no_worker(make, tmp_path):
    packed = make(gzip.compress(numbered(1_000_000), 1)[:-100], "cut.gz")
    code = """
        import psutil
        calls = []
        source = ba.lines(sys.argv[1]).each(lambda line: calls.append(line) or int(line))
        print(source.head(3), len(calls), source.head(0), psutil.Process().children())
    """
    assert run_python(code, packed) == "[0, 1, 2] 3 [] []"
    assert ba.lines([make(b"a\n", "1"), make(b"", "2"), make(b"b\n", "3")]).head() == [b"a\n", b"b\n"]
    assert ba.lines(make(numbered(9000))).each(int).filter(lambda n: n > 8997).head() == [8998, 8999]


def test_head_raises_only_for_a_record_that_it_needs(make):
    source = ba.jsonl(make(b"1\n2\n{\n"))
    assert source.head(2) == [1, 2]
    with pytest.raises(ba.FormatError, match="line 3"):
        source.head(3)


def test_count_notices_what_iterating_would(make):
    with pytest.raises(ba.FormatError, match="line 2"):
        ba.jsonl(make(b"1\n{\n")).count()
    assert ba.jsonl(make(json.dumps(None).encode())).count() == 1


def test_a_repr_shows_the_chain():
    source = ba.items([1]).shard(0, 2).filter(bool).unique(keys=str).each_batch(list, 8, name="copy", concurrency=2)
    chain = ".shard(0, 2).filter(bool).unique(keys=str).each_batch(copy, size=8, concurrency=2)"
    assert f"{chain}.sort(<lambda>).shuffle(seed=0) of" in repr(source.sort(lambda n: n).shuffle())


def test_lists_raise_a_workers_gc_threshold_only_for_their_job():
    young, source = gc.get_threshold()[0], ba.items([0])
    (raised,) = source.each_batch(lambda some: [gc.get_threshold()[0]], size=100).iter(workers=1)
    assert young < raised <= young + 1000
    assert list(source.each(lambda _: gc.get_threshold()[0]).iter(workers=1)) == [young]
