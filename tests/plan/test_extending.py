"""A new format, step or sink is one file and one line, and gets bad records, order and checkpoints for nothing."""

import gzip
import io
import operator
import re
import sys
import time
from pathlib import Path

import pytest

import blockalloc as ba
from blockalloc.api.options import ReduceOptions
from blockalloc.formats import registry
from blockalloc.runtime.worker import scanner

import toys
from support import CARRIERS, ROOT, die, first_time

WORDS = [f"word {number}" for number in range(3000)]


def framed(paths):
    return ba.Source(paths, toys.Framed())


def repeat(source, fn):
    return source._then(toys.Repeat(fn))


def largest(source, n, **options):
    pipeline, settings = source._prepare("largest", ReduceOptions, options)
    return pipeline.result(toys.Largest(n), settings, by_record=True)


def frames(items):
    return b"".join(len(item).to_bytes(2) + item for item in items)


def number(word):
    return int(word.split()[1])


@pytest.fixture
def words(make):
    return make(frames(word.encode() for word in WORDS))


@pytest.fixture
def dirty(make):
    return make(gzip.compress(frames(b"\xff" if n % 1000 == 7 else word.encode() for n, word in enumerate(WORDS))))


@pytest.mark.parametrize("batch_bytes", [None, 100])
@pytest.mark.parametrize("options", CARRIERS, ids=str)
def test_a_format_keeps_order(words, options, batch_bytes):
    assert list(framed([words, words]).iter(batch_bytes=batch_bytes, **options)) == WORDS * 2


def test_a_format_has_every_method(words, make):
    assert framed(words).count() == framed(words).reduce(ba.Batch.count, operator.add) == len(WORDS)
    assert framed(words).head(2) == WORDS[:2]
    assert framed(make(b"", "empty")).reduce(list, operator.add) == []
    assert list(framed(io.BytesIO(words.read_bytes())).iter(batch_bytes=1000)) == WORDS


@pytest.mark.parametrize("options", CARRIERS, ids=str)
def test_a_format_has_bad_records(dirty, options):
    bad = []
    assert list(framed(dirty).iter(on_error=bad.append, **options)) == [w for w in WORDS if number(w) % 1000 != 7]
    assert [(record.offset, record.data, record.line) for record in bad] == [
        (n, b"\xff", None) for n in (7, 1007, 2007)
    ]
    with pytest.raises(UnicodeDecodeError) as raised:
        list(framed(dirty).iter(**options))
    assert "(item 7)" in raised.value.__notes__[-1]


def test_a_format_has_timeouts_and_survives_deaths(words, tmp_path):
    def fn(word):
        if number(word) == 2500 and first_time(tmp_path / "died"):
            die()
        return time.sleep(60) if number(word) == 1234 else word

    bad = []
    assert list(framed(words).each(fn).iter(timeout=0.3, on_error=bad.append, workers=2)) == WORDS[:1234] + WORDS[1235:]
    assert [(record.offset, record.data) for record in bad] == [(1234, b"word 1234")]


def test_slow_items_are_shared(words, monkeypatch):
    monkeypatch.setattr(scanner, "_SLICE_SECONDS", 1e-3)
    source = framed(words).filter(lambda word: number(word) < 200).each(lambda word: time.sleep(1e-3) or word)
    assert list(source.iter(workers=3, threads=True, stats=(stats := ba.ScanStats()))) == WORDS[:200]
    assert sum(worker.batches > 0 for worker in stats.workers) > 1


def test_a_format_is_saved_and_resumed(dirty, tmp_path, monkeypatch):
    monkeypatch.setitem(registry.WRITERS, ".framed", toys.FramedWriter)
    options = {"checkpoint": tmp_path / "job", "checkpoint_key": 1, "batch_bytes": 100, "workers": 0}
    out, seen = tmp_path / "out.framed.zst", []
    with pytest.raises(ZeroDivisionError):
        framed(dirty).save(out, on_error=lambda bad: 1 / (bad.offset - 2007), **options)
    framed(dirty).each(lambda word: seen.append(word) or word).save(out, on_error=id, **options)
    assert list(framed(out)) == [word for word in WORDS if number(word) % 1000 != 7]
    assert 1900 < number(seen[0]) <= 2008


@pytest.mark.parametrize("options", CARRIERS, ids=str)
def test_a_step_keeps_order_and_has_bad_records(make, options):
    source, bad = ba.lines(make(b"2\n0\nx\n3\n1\n" * 500)), []
    chain = repeat(repeat(source, int).each(int).filter(lambda n: n > 1), lambda n: 2)
    assert list(chain.iter(on_error=bad.append, batch_bytes=64, **options)) == ([2] * 4 + [3] * 6) * 500
    assert [record.line for record in bad] == list(range(3, 2500, 5))
    assert chain.head(3) == [2] * 3
    assert chain.count(on_error=id, **options) == 5000


def test_a_step_is_resumed_and_fingerprinted(make, tmp_path):
    source, out = ba.lines(make(b"2\n" * 900 + b"x\n3\n")), tmp_path / "out"
    with pytest.raises(ValueError, match="invalid literal"):
        repeat(source, int).save(out, checkpoint=tmp_path / "job")
    with pytest.raises(ba.CheckpointRefusedError, match="`repeat` function"):
        repeat(source, len).save(out, checkpoint=tmp_path / "job")
    repeat(source, int).save(out, checkpoint=tmp_path / "job", on_error=id, stats=(stats := ba.ScanStats()))
    assert out.read_bytes() == b"2\n" * 1800 + b"3\n" * 3
    assert sum(worker.bytes for worker in stats.workers) == 4


@pytest.mark.parametrize("options", CARRIERS, ids=str)
def test_a_sink_has_bad_records_and_is_resumed(make, tmp_path, options):
    source = ba.lines(make(b"9\n8\n" + b"1\n" * 900 + b"x\n7\n")).each(int)
    with pytest.raises(ValueError, match="invalid literal"):
        largest(source, 3, checkpoint=tmp_path / "job", **options)
    with pytest.raises(ba.CheckpointRefusedError, match="largest"):
        largest(source, 4, checkpoint=tmp_path / "job")
    with pytest.warns(ba.FormatWarning, match="skipped 1 "):
        found = largest(source, 3, checkpoint=tmp_path / "job", on_error="skip", stats=(stats := ba.ScanStats()))
    assert found == [9, 8, 7]
    assert sum(worker.bytes for worker in stats.workers) == 4


def test_a_steps_arguments_and_a_sinks_function_are_fingerprinted(make, tmp_path):
    source, options = ba.lines(make(b"1\n" * 900 + b"x\n")).each(int), {"checkpoint": tmp_path / "job", "workers": 0}

    def run(times, n):
        (step := toys.Repeat(int)).times, sink = times, toys.Largest(n)
        sink.operation = "largest"
        pipeline, settings = source._then(step)._prepare("largest", ReduceOptions, options)
        pipeline.result(sink, settings)

    with pytest.raises(ValueError, match="invalid literal"):
        run(1, 1)
    for changed in ((2, 1), (1, 2)):
        with pytest.raises(ba.CheckpointRefusedError, match="was 1 and is now 2"):
            run(*changed)


def test_the_manual_shows_these_toys():
    shown = re.findall(r"^class .*?(?=\n\n\n|\n```)", (ROOT / "docs/architecture.md").read_text(), re.M | re.S)
    assert len(shown) == 5
    assert all(code in Path(toys.__file__).read_text() for code in shown)


LAYERS = ["api", "plan", "sinks", "checkpoint", "runtime", "steps", "formats", "io", "allocator", "core"]
INTERFACES = {  # a lower layer may call these on what it was given
    *("encode", "_carry_out", "ChainBatch.__iter__"),  # a Sink's function
    *("Packer.__init__", "Packer.add", "Packer.take"),  # its SinkWriter
    *("in_long_members.<locals>.<genexpr>", "compressor.<locals>.compress"),  # the buffers that a Draft is given
    *("_Parts.__getitem__", "_TaskScan.open", "_TaskReader.read"),  # a Scan and its Reader
    "FileSink.snapshot",  # what a checkpoint asks of a Sink
    "run_alone",  # as Sink.finish is given it
}


def test_saving_calls_up_a_layer_only_through_an_interface(make, tmp_path):
    def layer(frame):
        package, name, *_ = [*frame.f_globals.get("__name__", "").split("."), ""]
        return LAYERS.index(name) if package == "blockalloc" and name in LAYERS else None

    def note(frame, event, argument):
        if event == "call" and (called := layer(frame)) is not None and (caller := layer(frame.f_back)) is not None:
            calls.add((caller > called, frame.f_code.co_qualname))

    calls, source = set(), ba.jsonl(make(gzip.compress(b'{"a": 1}\n' * 9000))).filter(bool)
    source.save(tmp_path / "warm/{shard}.jsonl.zst", workers=0)  # so that nothing is left to import
    sys.setprofile(note)
    try:
        source.save(tmp_path / "out/{shard}.jsonl.zst", workers=0, checkpoint=tmp_path / "job")
    finally:
        sys.setprofile(None)
    assert (False, "FileSink.commit") in calls
    assert {name for upwards, name in calls if upwards} <= INTERFACES
