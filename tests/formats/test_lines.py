import codecs
import gzip
import operator
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import blockalloc as ba
from blockalloc.formats.text import cursor as textcursor

from cuts import every_cut, scan, ways_to_cut


def serial(data, delimiter=None):
    delimiter = delimiter or (b"\r" if b"\n" not in data else b"\n")
    *whole, last = data.split(delimiter)
    return [record + delimiter for record in whole] + ([last] if last else [])


@pytest.mark.parametrize(
    ("data", "options", "expected"),
    [
        (b"a\nb\nc\n", {}, [b"a\n", b"b\n", b"c\n"]),
        (b"a\n\n\nb\n", {}, [b"a\n", b"\n", b"\n", b"b\n"]),
        (b"a\nb", {}, [b"a\n", b"b"]),
        (b"a\n", {}, [b"a\n"]),
        (b"", {}, []),
        (b"a\r\nb\r\n", {}, [b"a\r\n", b"b\r\n"]),
        (b"a\rb\nc\n", {}, [b"a\rb\n", b"c\n"]),
        (b"a\rb\rc\r", {}, [b"a\r", b"b\r", b"c\r"]),
        (b"x<<>y", {"delimiter": "<>"}, [b"x<<>", b"y"]),
        (b"a\n\n\nb\n\nc", {"delimiter": b"\n\n"}, [b"a\n\n", b"\nb\n\n", b"c"]),
        (b"a\0b\0c\0d\0", {"delimiter": b"\0"}, [b"a\0", b"b\0", b"c\0", b"d\0"]),
        (b"\xef\xbb\xbf{}\n\xef\xbb\xbf\n", {}, [b"{}\n", b"\xef\xbb\xbf\n"]),
        (b"\xef\xbb\xbf", {}, []),
        ("\ufeffĊ\n\u0a0a\n".encode("utf-16-le"), {}, ["Ċ\n".encode(), "\u0a0a\n".encode()]),
        ("\ufeffĊ\n😀".encode("utf-16-be"), {"encoding": "utf-16"}, ["Ċ\n", "😀"]),
        ("é\nb".encode("utf-32"), {}, ["é\n".encode(), b"b"]),
        ("€\né\n".encode("cp1252"), {"encoding": "cp1252"}, ["€\n", "é\n"]),
        ("ポ|表|".encode("shift_jis"), {"encoding": "shift_jis", "delimiter": "|"}, ["ポ|", "表|"]),
        (b"title\n\na\nb", {"skip": 2}, [b"a\n", b"b"]),
        (b"a\nb", {"skip": 5}, []),
    ],
)
def test_cases(make, data, options, expected):
    for records in every_cut(ba.lines(make(data), **options), len(data)):
        assert records == expected


@settings(max_examples=300)
@given(
    contents=st.lists(st.text("ab\r\n", max_size=60).map(str.encode), min_size=1, max_size=3),
    delimiter=st.none() | st.text("ab\n", min_size=1, max_size=4).map(str.encode),
    skip=st.integers(0, 2),
    packing=st.sampled_from([bytes, bytes, bytes, gzip.compress, codecs.BOM_UTF8.__add__]),
    cut=ways_to_cut,
)
def test_any_text(tmp_path_factory, contents, delimiter, skip, packing, cut):
    folder = tmp_path_factory.mktemp("lines")
    for number, data in enumerate(contents):
        (folder / str(number)).write_bytes(packing(data) if number == 0 else data)
    expected = [record for data in contents for record in serial(data, delimiter)[skip:]]
    assert scan(ba.lines(folder, delimiter=delimiter, skip=skip), **cut) == expected


@given(
    content=st.text("aé表Ċ\u0a0a😀\n", max_size=30),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "gb18030", "utf-7"]),
    cut=ways_to_cut,
)
def test_any_encoding(tmp_path_factory, content, encoding, cut):
    path = tmp_path_factory.mktemp("encoded") / "input"
    path.write_bytes(content.encode(encoding))
    assert scan(ba.lines(path, encoding=encoding), **cut) == [line.decode() for line in serial(content.encode(), b"\n")]


def test_long_run_of_a_self_overlapping_delimiter(make):
    data = b"x" + b"\n" * 3_000_001 + b"y"
    assert ba.lines(make(data), delimiter="\n\n").reduce(ba.Batch.count, operator.add) == len(serial(data, b"\n\n"))


def test_a_late_line_feed_decides(make):
    assert ba.lines(make(b"a\r" * 300_000 + b"\nb")).reduce(ba.Batch.count, operator.add, workers=0) == 2


@pytest.mark.parametrize("options", [{}, {"batch_bytes": 1}])
@pytest.mark.long
def test_record_of_100_megabytes(make, options):
    path = make(b"a\n" + b"x" * 10**8 + b"\nb\n")
    lengths = ba.lines(path).map(lambda batch: [len(record) for record in batch], **options)
    assert [length for some in lengths for length in some] == [2, 10**8 + 1, 2]


@pytest.mark.parametrize("packing", [bytes, gzip.compress])
def test_record_limit(make, monkeypatch, packing):
    monkeypatch.setattr(textcursor, "RECORD_LIMIT", 100_000)
    source = ba.lines(make(packing(b"a\n" + b"x" * 99_999 + b"\nb\n")))
    assert source.reduce(ba.Batch.count, operator.add, workers=0) == 3
    source = ba.lines(make(packing(b"a\n" + b"x" * 200_000)))
    with pytest.raises(ba.FormatError, match=r"record at byte 2 exceeds the record limit.*delimiter"):
        source.reduce(ba.Batch.count, operator.add, workers=0)


def test_all_workers_share_the_big_file(make):
    paths = [make(b"x" * 99 + b"\n" + b"y" * 999_900, "big"), make(b"z", "byte"), make(b"", "empty")]
    assert [len(record) for record in scan(ba.lines(paths), block_bytes=8192)] == [100, 999_900, 1]
    paths[0].write_bytes((b"x" * 99 + b"\n") * 9999 + b"y" * 100)
    stats = ba.ScanStats()

    def slowly(batch):
        time.sleep(0.02)
        return batch.count()

    assert ba.lines(paths).reduce(slowly, operator.add, workers=3, threads=True, stats=stats) == 10_001
    assert all(worker.bytes > 8192 for worker in stats.workers)


@pytest.mark.parametrize(
    ("data", "options", "words"),
    [
        (b"ok\ncaf\xe9\n", {"encoding": "utf-8"}, "byte 3.*`encoding`"),
        (b"\x81\n", {"encoding": "cp1252"}, "not valid cp1252"),
        ("hello\nworld\n".encode("utf-16-le"), {}, "encoding='utf-16-le'"),
        ("hello".encode("utf-16")[:-1], {}, "not valid utf-16"),
    ],
)
def test_wrong_encoding_is_an_error(make, data, options, words):
    with pytest.raises(ba.FormatError, match=words):
        list(ba.lines(make(data), **options).map(list, workers=0))


@pytest.mark.parametrize(
    "options",
    [{"delimiter": b""}, {"delimiter": 10}, {"encoding": "klingon"}, {"encoding": "hex"}, {"skip": -1}],
    ids=str,
)
def test_bad_arguments(make, options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        ba.lines(make(b""), **options)
