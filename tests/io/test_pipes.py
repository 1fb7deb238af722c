import codecs
import csv
import gzip
import io
import operator
import os
import queue
import signal
import subprocess
import sys
import threading
import time
import zlib
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import blockalloc as ba
from blockalloc.formats.csv import format as csv_format

from cuts import Pausing, pieces_of
from packings import zstd
from support import CARRIERS, die, first_time, numbered, open_descriptors, run_python, start_python, total, wait_until

COUNT = 400_000
DATA = numbered(COUNT)
SUM = sum(range(COUNT))


@pytest.mark.parametrize("options", CARRIERS, ids=str)
@pytest.mark.parametrize("packing", [bytes, lambda data: gzip.compress(data, 1)], ids=["plain", "gzip"])
def test_every_operation(tmp_path, options, packing):
    data = packing(DATA)
    assert ba.lines(io.BytesIO(data)).reduce(total, operator.add, **options) == SUM
    assert sum(ba.lines(io.BytesIO(data)).map(total, ordered=False, **options)) == SUM
    ba.lines(io.BytesIO(data)).write(tmp_path / "out", lambda batch: batch.data, **options)
    assert (tmp_path / "out").read_bytes() == DATA
    digits = ba.lines(io.BytesIO(data)).aggregate(lambda b: Counter(x[-2] for x in b), operator.add, **options)
    assert dict(digits) == dict.fromkeys(b"0123456789", COUNT // 10)


@pytest.mark.parametrize(
    "command",
    [
        "cat $F | $RUN -",
        "cat $F | $RUN /dev/stdin",
        "$RUN - < $F",
        "$RUN <(cat $F)",
        "mkfifo fifo; (sleep 0.5; cat $F > fifo) & $RUN fifo --match .",
        "head -c 0 $F | $RUN - <(cat $F) <(:)",
    ],
)
def test_from_a_shell(make, tmp_path, command):
    env = os.environ | {"F": str(make(gzip.compress(DATA, 1))), "RUN": f"{sys.executable} -Pm blockalloc count"}
    done = subprocess.run(["bash", "-c", command], cwd=tmp_path, env=env, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == (f"{COUNT}\n", "")


def test_a_file_named_dash_wins(make, tmp_path, monkeypatch):
    make(b"1\n2\n", "-")
    monkeypatch.chdir(tmp_path)
    assert ba.lines("-").reduce(total, operator.add, workers=0) == 3


def test_an_open_file_is_read_from_where_it_stands_and_left_open(make):
    before = open_descriptors()
    with open(make(b"header\n" + DATA), "rb") as file, gzip.open(make(gzip.compress(DATA, 1), "packed")) as unpacking:
        file.readline()
        assert ba.lines([file, make(b"5\n", "five"), unpacking]).reduce(total, operator.add, workers=0) == 2 * SUM + 5
        assert not file.closed
    wait_until(lambda: open_descriptors() <= before)


def test_standard_input_that_was_partly_read_and_cannot_be_read_twice(make):
    code = """
        sys.stdin.buffer.readline()
        print(sum(ba.lines("-").map(ba.Batch.count)))
        try:
            ba.lines("/dev/stdin").map(ba.Batch.count)
        except ba.BlockallocError as error:
            print(error)
    """
    with subprocess.Popen(["cat", make(DATA)], stdout=subprocess.PIPE) as cat:
        assert run_python(code, stdin=cat.stdout).startswith(f"{COUNT - 1}\n<stdin> is a pipe or an open file, and has")


def test_refusals(tmp_path):
    source = ba.lines(io.BytesIO(b"1\n"))
    with pytest.raises(ValueError, match=r"`checkpoint`.*only once"):
        source.reduce(total, max, checkpoint=tmp_path / "state")
    with pytest.raises(ValueError, match=r"share\(\).*only once"):
        source.share()
    first, second = source.map(total), source.map(total)
    assert list(first) == [1]
    with pytest.raises(ba.BlockallocError, match="read already"):
        list(second)
    with pytest.raises(TypeError, match="'rb'"):
        ba.lines(io.StringIO("1\n"))
    with pytest.raises(ValueError, match="npy"):
        ba.npy(io.BytesIO()).map(list)


def test_a_failing_file_is_not_a_shorter_one():
    class Failing(io.RawIOBase):
        pieces = iter([DATA[:80]])

        def readable(self):
            return True

        def read(self, size):
            return next(self.pieces, None) or 1 / 0

    with pytest.raises(ZeroDivisionError):
        ba.lines(Failing()).reduce(total, operator.add, workers=0)


def test_no_records():
    assert ba.lines(io.BytesIO()).reduce(list, operator.add) == []
    assert ba.csv(io.BytesIO(b"a;b\n")).reduce(lambda batch: batch.header, max) == ["a", "b"]


@pytest.mark.parametrize("before", [0, 300_000])
def test_an_error_names_its_line(before):
    with pytest.raises(ValueError, match=rf"<BytesIO>, bytes .* line {before + 3} \(byte {8 * before + 8}\): oops"):
        ba.lines(io.BytesIO(b"one\ntwo\n" + DATA[: 8 * before] + b"oops\n"), skip=2).reduce(total, max)


def test_skipping_more_than_is_kept():
    assert ba.lines(io.BytesIO(gzip.compress(DATA, 1)), skip=COUNT - 1).reduce(total, max, workers=0) == COUNT - 1


def test_binary_records():
    numbers = np.arange(300_000, dtype="<u4").tobytes()
    assert b"".join(ba.records(io.BytesIO(numbers), "3u4", offset=12).map(lambda batch: batch.data)) == numbers[12:]
    assert b"".join(ba.blocks(io.BytesIO(numbers), 7000).map(lambda batch: batch.data)) == numbers
    for data, words in ((numbers + b"x", "1200001 bytes"), (gzip.compress(numbers), "gzip")):
        with pytest.raises(ba.FormatError, match=words):
            list(ba.records(io.BytesIO(data), "<u4").map(ba.Batch.count))


def flushing(compressor, mode):
    return lambda data: compressor.compress(data) + compressor.flush(mode)


@pytest.mark.parametrize("options", [CARRIERS[0], CARRIERS[2]], ids=str)
@pytest.mark.parametrize("kind", ["lines", "csv", "gzip", "gzip members", "zstd", "UTF-16"])
def test_a_slow_producers_records_are_not_held_back(options, kind):
    utf16 = codecs.getincrementalencoder("utf-16")()
    pack = {
        "gzip": lambda: flushing(zlib.compressobj(wbits=31), zlib.Z_SYNC_FLUSH),
        "gzip members": lambda: gzip.compress,
        "zstd": lambda: flushing(zstd.ZstdCompressor(), zstd.ZstdCompressor.FLUSH_BLOCK),
        "UTF-16": lambda: lambda data: utf16.encode(data.decode()),
    }.get(kind, lambda: bytes)()
    reading, writing = os.pipe()
    with open(reading, "rb") as pipe, open(writing, "wb", buffering=0) as producer:
        results = (ba.csv if kind == "csv" else ba.lines)(pipe).map(list, **options)
        producer.write(b"a,b\r\n" if kind == "csv" else b"")
        for number in range(3):
            producer.write(pack(b"%d,x\r\n" % number))
            assert next(results) == [[str(number), "x"] if kind == "csv" else b"%d,x\r\n" % number]
        results.close()
    wait_until(lambda: "blockalloc-feeder" not in [thread.name for thread in threading.enumerate()])


cuts = st.lists(st.integers(0, 90), max_size=12).map(sorted)


@settings(max_examples=150)
@given(
    text=st.text("abé\r\n", max_size=50),
    delimiter=st.none() | st.sampled_from(["\r\n", "aba", "\n\n"]),
    skip=st.integers(0, 2),
    packing=st.sampled_from([bytes, bytes, gzip.compress, zstd.compress, lambda data: data.decode().encode("utf-16")]),
    places=cuts,
    batch_bytes=st.none() | st.integers(1, 20),
)
def test_lines_with_pauses_anywhere(text, delimiter, skip, packing, places, batch_bytes):
    mark = (delimiter or ("\n" if "\n" in text else "\r")).encode()
    *whole, last = text.encode().split(mark)
    with pytest.MonkeyPatch.context() as patch, open(os.devnull, "rb", buffering=0) as file:
        Pausing(patch, pieces_of(packing(text.encode()), places))
        batches = list(ba.lines(file, delimiter=delimiter, skip=skip).map(list, workers=0, batch_bytes=batch_bytes))
    assert all(batches)
    assert [line for batch in batches for line in batch] == [*(x + mark for x in whole), *filter(None, [last])][skip:]


@settings(max_examples=200)
@given(
    text=st.text('a""",,\n\n\r', max_size=60),
    header=st.booleans(),
    places=cuts,
    batch_bytes=st.none() | st.integers(1, 20),
)
def test_csv_with_pauses_anywhere(text, header, places, batch_bytes):
    def serial(text):
        return list(filter(None, csv.reader(io.StringIO(text, newline=""))))

    with pytest.MonkeyPatch.context() as patch, open(os.devnull, "rb", buffering=0) as file:
        Pausing(patch, pieces_of(text.encode(), places))
        results = ba.csv(file, sep=",", header=header, quote='"').map(
            lambda b: (b.count(), list(b)), workers=0, batch_bytes=batch_bytes
        )
        if serial(text + "\nz")[-1] != ["z"]:
            with pytest.raises(ba.FormatError, match="not closed"):
                list(results)
            return
        batches = list(results)
    assert all(count == len(rows) > 0 for count, rows in batches)
    assert [row for _, rows in batches for row in rows] == serial(text)[header:]


@pytest.mark.parametrize("text", ['sep=;\r\n"a\r\nb";c\r\n1,5;2\r\n', 'a;5" b\r1;2\r3;4\r', '"a,b"\t"c"\n1\t2\n'])
def test_csv_is_detected_alike_a_byte_at_a_time(make, monkeypatch, text):
    def read(source):
        return [(batch.header, row) for batch in ba.csv(source).map(lambda batch: batch, workers=0) for row in batch]

    monkeypatch.setattr(csv_format, "_DETECTION_SECONDS", 0)
    Pausing(monkeypatch, [bytes([byte]) for byte in text.encode()])
    with open(os.devnull, "rb", buffering=0) as file:
        assert read(file) == read(make(text.encode()))


@pytest.mark.parametrize("workers", [1, 3])
def test_killed_workers(tmp_path, workers):
    def dying(then, name):
        return lambda batch: die() if first_time(tmp_path / f"{name}{batch.start >> 20}") else then(batch)

    assert ba.lines(io.BytesIO(DATA)).reduce(dying(total, "r"), operator.add, workers=workers) == SUM
    assert b"".join(ba.lines(io.BytesIO(DATA)).map(dying(lambda batch: batch.data, "m"), workers=workers)) == DATA


def test_a_worker_dies_while_the_producer_is_silent(tmp_path):
    reading, writing = os.pipe()
    with open(reading, "rb") as pipe, open(writing, "wb", buffering=0) as producer:
        producer.write(b"7\n")
        results = ba.lines(pipe).map(lambda batch: die() if first_time(tmp_path / "died") else total(batch), workers=2)
        assert next(results) == 7
        results.close()


def test_a_record_longer_than_any_slot():
    data = b"a\n" + b"x" * 30_000_000 + b"\nb\n"
    assert [n for some in ba.lines(io.BytesIO(data)).map(lambda b: list(map(len, b))) for n in some] == [
        2,
        30_000_001,
        2,
    ]


def test_a_stalled_consumer_stalls_the_producer():
    class Endless:
        given = 0

        def read(self, size):
            self.given += len(DATA)
            return DATA

    results, given = ba.lines(endless := Endless()).map(ba.Batch.count, workers=2), -1
    for _ in range(30):
        next(results)
    while given != (given := endless.given):
        time.sleep(0.3)
    assert given < 80 << 20
    results.close()


def test_progress_has_no_total_until_the_end():
    calls, data = queue.SimpleQueue(), gzip.compress(DATA, 1)
    ba.lines(io.BytesIO(data)).reduce(total, max, progress=lambda *pair: calls.put(pair))
    *during, last = (calls.get() for _ in range(calls.qsize()))
    assert ({size for _, size in during}, last) == ({None}, (len(data), len(data)))


@pytest.mark.parametrize("ending", ["ctrl-c", "exception"])
def test_ending_while_standard_input_is_silent(ending):
    code = """
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        for _ in ba.lines("-").map(list):
            print(flush=True)
            assert sys.argv[1] == "ctrl-c"
    """
    with start_python(code, ending, stdin=subprocess.PIPE) as process:
        print("a", file=process.stdin, flush=True)
        process.stdout.readline()
        if ending == "ctrl-c":
            process.send_signal(signal.SIGINT)
        process.wait(20)
        assert process.stderr.read().splitlines()[-1] == (
            "KeyboardInterrupt" if ending == "ctrl-c" else "AssertionError"
        )


def test_a_new_source_does_not_take_a_spent_pipe_for_an_empty_one(make):
    with subprocess.Popen(["cat", make(DATA)], stdout=subprocess.PIPE) as cat:
        assert ba.lines(cat.stdout).reduce(total, operator.add, workers=0) == SUM
        for again in (cat.stdout, f"/dev/fd/{cat.stdout.fileno()}", [io.BytesIO(b"1")] * 2):
            with pytest.raises(ba.BlockallocError, match="read already"):
                ba.lines(again).reduce(total, operator.add, workers=0)
