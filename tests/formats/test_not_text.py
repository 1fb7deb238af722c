"""Files that are not what they seem, and text that is not quite clean."""

import gzip
import io
import json
import lzma
import operator
import random
import struct
import zlib

import numpy as np
import pytest

import blockalloc as ba

from packings import PACKINGS, bgzf_member, zstd

TEXT = b"".join(json.dumps({"id": n, "name": f"user {n * n}"}).encode() + b"\n" for n in range(300))
PAGE = b"\n<!DOCTYPE html>\n<html><body>404</body></html>\n"
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 12345\n"


def records(source):
    return [record for batch in source.map(list, workers=0) for record in batch]


@pytest.mark.parametrize("kind", [ba.lines, ba.csv, ba.jsonl])
@pytest.mark.parametrize(
    ("data", "name"),
    [
        (zlib.compress(TEXT, wbits=-15), "input"),
        (zlib.compress(TEXT), "input"),
        (zlib.compress(b"a,b\n1,2\n", wbits=-15), "part-0.deflate"),
        (struct.pack(">II", 8, 10) + b"\x08\x1ca,b\n1,2\n", "part-0.snappy"),
        *((lzma.compress(TEXT, lzma.FORMAT_ALONE, preset=preset), "input") for preset in (0, 3)),
        (gzip.compress(random.Random(1).randbytes(3000)), "input.gz"),
        (np.arange(999, dtype="<u4").tobytes(), "input"),
        (np.linspace(0, 1, 999).tobytes(), "input"),
        ("привет, мир\n".encode("utf-16-le") * 9, "input"),
    ],
    ids=range(10),
)
def test_what_is_not_text_is_refused(make, kind, data, name):
    with pytest.raises(ba.FormatError, match="not text"):
        kind(make(data, name)).map(pytest.fail)


@pytest.mark.parametrize(("compression", "name"), [("uncompressed", "input"), ("zlib", "input"), ("snappy", "a.orc")])
def test_orc(make, compression, name):
    pyarrow, orc = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.orc")
    orc.write_table(
        pyarrow.table({"n": range(900), "t": ["some text"] * 900}), path := make(b"", name), compression=compression
    )
    with pytest.raises(ba.FormatError, match="not text"):
        ba.lines(path).map(pytest.fail)


def test_an_option_overrides_the_judgement(make):
    data = zlib.compress(TEXT)
    assert b"".join(records(ba.lines(make(data), delimiter="\n"))) == data
    assert "".join(records(ba.lines(make(data), encoding="latin-1"))) == data.decode("latin-1")


@pytest.mark.parametrize("name", ["input", "input.gz", "input.snappy"])
@pytest.mark.parametrize(
    "data",
    [
        b"\x1b[31mERROR\x1b[0m\x07 a\x08\r\n\x0c" * 50,
        b"a\0b\nline\n" * 50,
        b"8=FIX.4.2\x019=65\x0135=A\x01\n" * 50,
        *("数据,привет\n".encode(encoding) * 50 for encoding in ("utf-8", "gb18030")),
        *("привет мир\n".encode(encoding) * 50 for encoding in ("cp1251", "koi8-r")),
        "日本語のテキスト\n".encode("shift_jis") * 50,
        "café\n".encode("cp1252"),
    ],
    ids=range(9),
)
def test_real_text_is_read_whatever_it_is_called(make, data, name):
    assert b"".join(records(ba.lines(make(data, name)))) == data


def test_a_log_with_a_hole(make):
    assert len(records(ba.lines(make(bytes(1000) + TEXT)))) == len(records(ba.lines(make(bytes(9000) + TEXT)))) == 300


@pytest.mark.parametrize(
    ("kind", "data", "name"),
    [
        (ba.lines, b"", "a.gz"),
        (ba.lines, PAGE, "a.jsonl.zst"),
        (ba.lines, b"404: Not Found", "a.gz"),
        (ba.lines, b'<?xml version="1.0"?>\n<Error><Code>AccessDenied</Code></Error>', "a.xz"),
        (ba.csv, PAGE, "a"),
        (ba.jsonl, POINTER, "a.jsonl"),
        (ba.npy, POINTER, "a.npy"),
        (lambda path: ba.records(path, "u1"), POINTER, "a"),
    ],
    ids=range(8),
)
def test_a_failed_download(make, kind, data, name):
    with pytest.raises(ba.FormatError, match=r"download.* failed"):
        kind(make(data, name)).map(pytest.fail)


def test_a_page_that_is_meant(make):
    assert [len(records(ba.lines(make(PAGE, name)))) for name in ("a", "a.html", "a.html.gz")] == [3, 3, 3]


@pytest.mark.parametrize("name", ["gzip", "zstd", "bz2", "xz"])
@pytest.mark.parametrize(
    "trailer", [b"\r\n", b"\0\0\x1a", b"<!-- served in 0.2 s by some proxy or other, at some time -->\n"]
)
def test_trailing_bytes(make, name, trailer):
    data = PACKINGS[name](TEXT) + trailer
    for source in (make(data), io.BytesIO(data)):
        with pytest.warns(ba.FormatWarning, match="trailing byte"):
            assert b"".join(records(ba.lines(source))) == TEXT


def test_bgzf_without_its_end_mark(make):
    with pytest.warns(ba.FormatWarning, match="end mark"):
        assert records(ba.lines(make(bgzf_member(b"a\n")))) == [b"a\n"]


def test_zstd_dictionary(make):
    dictionary = zstd.train_dict(TEXT.splitlines() * 9, 2000)
    for data in (zstd.compress(TEXT, zstd_dict=dictionary), dictionary.dict_content):
        with pytest.raises(ba.FormatError, match="zstd dictionary"):
            ba.lines(make(data)).reduce(ba.Batch.count, operator.add)


def test_appended_arrays_and_a_python_2_shape(make):
    np.save(saved := io.BytesIO(), np.arange(6).reshape(3, 2))
    with pytest.raises(ba.FormatError, match="several arrays"):
        ba.npy(make(saved.getvalue() * 2)).map(list)
    old = saved.getvalue().replace(b"(3, 2), }  ", b"(3L, 2L), }")
    assert b"3L" in old
    assert ba.npy(make(old)).reduce(lambda batch: batch.array.tolist(), max) == [[0, 1], [2, 3], [4, 5]]


@pytest.mark.parametrize("options", [{"delimiter": b"\x15"}, {"delimiter": "\x85"}, {}], ids=str)
def test_ebcdic(make, options):
    path = make("first line\x85second line\x85".encode("cp037"))
    assert records(ba.lines(path, encoding="cp037", **options)) == ["first line\x85", "second line\x85"]
    with pytest.raises(ba.FormatError, match="EBCDIC"):
        ba.lines(path).map(list)


def test_a_delimiter_in_the_files_own_encoding_or_in_utf8(make):
    path = make("a。b|c".encode("shift_jis"))
    for delimiter in ("。".encode("shift_jis"), "。".encode()):
        assert records(ba.lines(path, encoding="shift_jis", delimiter=delimiter)) == ["a。", "b|c"]


@pytest.mark.parametrize("errors", ["replace", "ignore", "surrogateescape", "backslashreplace"])
@pytest.mark.parametrize(
    ("encoding", "data"),
    [("utf-8", b"\xc3\xa9\xff,b\n"), ("cp1252", b"\xe9\x81,b\n"), ("shift_jis", b"\x93\xfa\xff,b\n")],
)
def test_errors_is_as_for_decode(make, errors, encoding, data):
    text = data.decode(encoding, errors)
    assert records(ba.lines(make(data), encoding=encoding, errors=errors)) == [text]
    assert records(ba.csv(make(data), encoding=encoding, errors=errors, header=False)) == [text[:-1].split(",")]


def test_one_bad_byte_in_good_utf8(make):
    with pytest.raises(ba.FormatError, match=r"line 3.*`errors`") as raised:
        records(ba.csv(make("name\nZoë Müller\n".encode() + b"a\xffb\n")))
    assert "`encoding`" not in str(raised.value)


@pytest.mark.parametrize("suffix", [".bgz", ".gzip", ".BZIP2", ".Z", ".lz", ".zstd", ".GZ"])
def test_text_is_never_saved_under_a_compressed_name(make, tmp_path, suffix):
    source, out = ba.jsonl(make(TEXT)), tmp_path / f"o.jsonl{suffix}"
    if unpack := {".zstd": zstd.decompress, ".GZ": gzip.decompress}.get(suffix):
        source.save(out, workers=0)
        assert unpack(out.read_bytes()).count(b"}\n") == 300
    else:
        with pytest.raises(ValueError, match=rf"cannot write \{suffix.lower()}.*\.gz"):
            source.save(out, workers=0)
