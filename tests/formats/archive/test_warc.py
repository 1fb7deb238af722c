"""WARC records, against warcio and against the bytes that were sent."""

import contextlib
import gzip
import io
import pickle
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

import blockalloc as ba

from archives import zipped
from packings import zstd
from support import CARRIERS, die, first_time

PAGE = b"<p>" + b"Some words. " * 300


def record(block, kind="response", **headers):
    fields = {"WARC-Type": kind, "WARC-Target-URI": "<http://a/b c>", "Content-Length": len(block)} | headers
    return (
        "".join(["WARC/1.0\r\n", *(f"{k}: {v}\r\n" for k, v in fields.items()), "\r\n"]).encode() + block + b"\r\n\r\n"
    )


def response(body, headers="", **others):
    return record(f"HTTP/1.1 200 OK\r\n{headers}\r\n".encode() + body, **others)


def chunked(data):
    return b"".join(b"%X;a=b\r\n%b\r\n" % (len(part), part) for part in (data[:9], data[9:], b""))


@pytest.fixture(scope="module")
def crawl(tmp_path_factory):
    warcio = pytest.importorskip("warcio")
    with open(path := tmp_path_factory.mktemp("warc") / "a.warc.gz", "wb") as file:
        writer = warcio.WARCWriter(file)
        writer.write_record(writer.create_warcinfo_record("a", {"software": "test"}))
        for n in range(300):
            for kind, line in (
                ("request", f"GET /{n} HTTP/1.1"),
                ("response", f"HTTP/1.1 {200 + n % 5} OK"),
                ("conversion", ""),
            ):
                block = (f"{line}\r\nX-Number: {n}\r\n\r\n".encode() if line else b"") + PAGE * (n % 7)
                writer.write_record(writer.create_warc_record(f"http://a/{n}", kind, io.BytesIO(block), len(block)))
    with open(path, "rb") as file:
        return path, [
            (
                found.rec_type,
                found.rec_headers["WARC-Target-URI"],
                dict(found.rec_headers.headers),
                int(found.http_headers.get_statuscode()) if found.rec_type == "response" else None,
                dict(found.http_headers.headers if found.http_headers else ()),
                found.content_stream().read(),
            )
            for found in warcio.ArchiveIterator(file)
        ]


def fields(found):
    return found.type, found.url, dict(found.headers), found.status, dict(found.http_headers), found.content


@pytest.mark.parametrize("options", CARRIERS, ids=str)
def test_the_records_are_warcios(crawl, make, options):
    path, expected = crawl
    data = path.read_bytes()
    for paths in path, io.BytesIO(data), make(gzip.decompress(data)), make(zipped({"a.warc.gz": data}), "a.zip"):
        assert list(map(fields, ba.warc(paths).iter(**options))) == expected


def test_deaths_and_a_resume_inside_a_warc(crawl, tmp_path):
    def step(found):
        if found.url == "http://a/99" and first_time(tmp_path / "died"):
            die()
        return 1 / (found.url != "http://a/250" or not first_time(tmp_path / "failed")) and [found.type, found.url]

    source, options = ba.warc(crawl[0]).each(step), {"checkpoint": tmp_path / "job", "workers": 2}
    with pytest.raises(ZeroDivisionError):
        source.save(tmp_path / "out.jsonl", **options)
    source.save(tmp_path / "out.jsonl", **options)
    assert ba.jsonl(tmp_path / "out.jsonl").head(9999) == [list(found[:2]) for found in crawl[1]]


@pytest.mark.parametrize(
    ("headers", "body"),
    [
        ("Transfer-Encoding: Chunked\r\n", chunked(PAGE)),
        ("content-encoding: gzip\r\ntransfer-encoding: chunked\r\n", chunked(gzip.compress(PAGE, mtime=0))),
        ("Content-Encoding: deflate\r\n", zlib.compress(PAGE)),
        ("Content-Encoding: deflate\r\n", zlib.compress(PAGE, wbits=-15)),
        ("Content-Encoding: zstd, gzip\r\n", gzip.compress(zstd.compress(PAGE), mtime=0) + b"\n"),
        ("Content-Encoding: gzip\r\nTransfer-Encoding: chunked\r\n", PAGE),
        ("Content-Encoding: none\r\n", PAGE),
        ("Content-Encoding: br\r\n", None),
    ],
    ids=range(8),
)
def test_encodings_are_undone(make, headers, body):
    body = body or pytest.importorskip("brotli").compress(PAGE)
    assert ba.warc(make(response(body, headers))).head()[0].content == PAGE


def test_headers(make):
    block = b"HTTP/1.1 100 Continue\n\nHTTP/2 404\nSet-Cookie: a\nset-cookie: b\nLong: x\n\ty\nName: \xe9\n\nbody"
    found, other = ba.warc(make(record(block) + record(b"1.2.3.4"))).head()
    assert (found.status, found.content, found.url, found.headers["warc-TYPE"]) == (
        404,
        b"body",
        "http://a/b%20c",
        "response",
    )
    assert found.http_headers == {"Set-Cookie": "a, b", "Long": "x y", "Name": "é"} and "LONG" in found.http_headers
    assert (other.status, other.http_headers, other.content) == (None, {}, b"1.2.3.4")
    assert pickle.loads(pickle.dumps(found)) == found


@pytest.mark.parametrize(
    ("headers", "body"),
    [("Transfer-Encoding: chunked\r\n", chunked(PAGE)[:-99]), ("Content-Encoding: gzip\r\n", gzip.compress(PAGE)[:-9])],
    ids=range(2),
)
def test_a_payload_that_stops_short_is_bad_unless_it_says_so(make, headers, body):
    path, bad = make(response(body, headers) + response(body, headers, **{"WARC-Truncated": "length"})), []
    (found,) = ba.warc(path).iter(on_error=bad.append, workers=0)
    assert PAGE.startswith(found.content) and found.content
    assert (bad[0].path, bad[0].offset) == (str(path), 0) and "payload" in str(bad[0].error)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (record(b"abc" * 9, **{"Content-Length": 40}) + record(b""), "no record begins"),
        (record(b"abc" * 9, **{"Content-Length": 4}) + record(b""), "no record begins"),
        (record(b"abc" * 9)[:-9], "truncated"),
        (record(b"") + b"WAR", "truncated"),
        (record(b"", **{"Content-Length": "x"}), "no Content-Length"),
        (record(b"", **{"Content-Length": 2**31}), "record limit"),
        (b"WARC/1.0\r\n" + b"x" * (5 << 20), "bytes of headers"),
        (b'{"a": 1}', "not a WARC file"),
        (b"<html>", "download has probably failed"),
    ],
    ids=range(9),
)
def test_a_broken_warc_is_an_error(make, data, message):
    with pytest.raises(ba.FormatError, match=message):
        ba.warc(make(data)).count(on_error="skip", workers=0)


@given(st.data())
def test_damage_is_never_fewer_records(data):
    damaged, bad = bytearray(response(chunked(b"WARC/1.0\r\n" * 3), "Transfer-Encoding: chunked\r\n") * 3), []
    at = data.draw(st.integers(0, len(damaged)))
    damaged[at : at + data.draw(st.integers(0, 3))] = data.draw(st.binary(max_size=3))
    with contextlib.suppress(ba.FormatError):
        assert ba.warc(io.BytesIO(damaged)).count(on_error=bad.append, workers=0) + len(bad) == 3


@pytest.mark.parametrize("header", ["Content-Encoding: deflate", "Content-Encoding: br", "Transfer-Encoding: chunked"])
@pytest.mark.parametrize("body", [b"<html>hello</html>", b"0\n1\n2\n", b"2024\nreport\n"])
@pytest.mark.parametrize("others", [{}, {"WARC-Truncated": "length"}])
def test_text_under_the_header_of_an_encoding_with_no_signature(make, header, body, others):
    pytest.importorskip("brotli")
    assert ba.warc(make(response(body, f"{header}\r\n", **others))).head()[0].content == body
