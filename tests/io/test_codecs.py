"""Decoding in pieces: the same bytes, the same verdict on damage, and places to resume from."""

import bz2
import functools
import gzip
import io
import lzma
import os
import random
import threading
import zlib

import pytest

import blockalloc as ba
from blockalloc.io.codecs import bz2 as bz2_codec
from blockalloc.io.codecs import decoder
from blockalloc.io.codecs import gzip as gzip_codec

from packings import MEMBERS, PACKINGS, WITH_SEEK_POINTS, bgzf_member, noisy_lines, zstd_frame
from support import run_python

DATA = noisy_lines(75_000)
THREADS = {"workers": 3, "threads": True}


@functools.cache
def packed(name):
    return PACKINGS[name](DATA)


def joined(source, **options):
    return b"".join(ba.lines(source).map(lambda batch: batch.data, **options))


def checksums(batch):
    return {"lines": batch.count(), "crc": sum(map(zlib.crc32, batch))}


EXPECTED = {"lines": 75_000, "crc": sum(map(zlib.crc32, DATA.splitlines(keepends=True)))}


@pytest.mark.parametrize("name", PACKINGS)
def test_every_shape_from_a_file_and_a_pipe(make, name):
    path = make(packed(name) + (b"" if name == "UTF-16" else bytes(700)))
    assert joined(path, workers=0) == joined(path, **THREADS) == DATA
    with open(path, "rb") as file:
        assert joined(file, **THREADS) == DATA


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two CPUs")
@pytest.mark.parametrize("name", [name for name in WITH_SEEK_POINTS if name != "gzip members"])
def test_pieces_are_decoded_side_by_side(make, monkeypatch, name):
    both, decode_ahead, met = threading.Barrier(2), decoder._Decoding._decode_ahead, []

    def meeting(decoding):
        if not met:
            met.append(both.wait(20))
        decode_ahead(decoding)

    monkeypatch.setattr(decoder._Decoding, "_decode_ahead", meeting)
    assert joined(make(packed(name) * 3), **THREADS) == DATA * 3
    assert len(met) >= 2


@pytest.mark.parametrize("name", [name for name in PACKINGS if name != "UTF-16"])
@pytest.mark.long
def test_damage_anywhere_is_an_error(make, name):
    whole, choose = packed(name), random.Random(name)
    damaged = [whole[:-1], whole[:-11], whole[: choose.randrange(len(whole))]]
    for at in (choose.randrange(1000, len(whole) - 5000), len(whole) - 300):
        damaged += [whole[:at] + bytes(200) + whole[at + 200 :], whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :]]
    for number, data in enumerate(damaged):
        with pytest.raises(ba.FormatError, match=r"is (truncated|corrupt)"):
            ba.lines(io.BytesIO(data) if number % 3 == 2 else make(data)).reduce(checksums, ba.merge, **THREADS)


@pytest.mark.parametrize("name", [name for name in MEMBERS if name != "xz streams"])
@pytest.mark.parametrize("size", [len(DATA), 2000])
def test_a_member_that_became_zeros_is_not_padding(make, name, size):
    first, second = MEMBERS[name](DATA[:size] * (1 + 300_001 // size))[:2]
    with pytest.raises(ba.FormatError, match="zeros at byte"):
        joined(make(first + bytes(len(second)) + second), workers=0)


@pytest.mark.parametrize("zeros", [4, 48, 512, 9000])
def test_xz_streams_may_be_padded_in_fours(make, zeros):
    stream = lzma.compress(b"a\n", preset=0)
    data = (stream + bytes(zeros)) * 2 + stream
    assert joined(make(data), workers=0) == joined(io.BytesIO(data), workers=0) == b"a\n" * 3
    with pytest.raises(ba.FormatError, match="zeros at byte"):
        joined(make(stream + bytes(zeros + 49) + stream), workers=0)


@pytest.mark.parametrize(("size", "zeros"), [(400_001, 512), (400_000, 300_000)])
def test_xz_padding_that_may_be_a_wiped_stream(make, size, zeros):
    stream = lzma.compress(DATA[:size], preset=0)
    with pytest.warns(ba.FormatWarning, match=f"{zeros} zeros at byte"):
        assert joined(make(stream + bytes(zeros) + stream), **THREADS) == DATA[:size] * 2


@pytest.mark.parametrize("flag", [32, 64, 128])
@pytest.mark.parametrize("pack", [gzip.compress, bgzf_member, gzip_codec.CODEC.compressor()], ids=range(3))
def test_reserved_gzip_flags(make, pack, flag):
    good = pack(DATA[:60_000])
    bad = good[:3] + bytes([good[3] | flag]) + good[4:]
    for data in (bad, good * 5 + bad + good):
        for source in (make(data), io.BytesIO(data)):
            with pytest.raises(ba.FormatError, match=r"corrupt.*flags"):
                joined(source, **THREADS)


def test_members_may_be_padded_to_whole_sectors(make):
    first = gzip.compress(b"a\n")
    assert joined(make(first.ljust(10240, b"\0") + gzip.compress(b"b\n")), workers=0) == b"a\nb\n"


def test_bgzf_that_stops_between_members(make):
    members = MEMBERS["BGZF"](DATA[1:])
    for count in (1, 30):
        with pytest.raises(ba.FormatError, match=r"truncated.*end mark"):
            joined(make(b"".join(members[:count])), workers=0)
    assert joined(make(bgzf_member(b"a\nb") + bgzf_member(b"") + bytes(9)), workers=0) == b"a\nb"


def test_an_ordered_scan_delivers_what_comes_before_the_damage(make):
    received = []
    with pytest.raises(ba.FormatError, match="truncated"):
        received.extend(
            ba.lines(make(packed("bz2")[:-5000])).map(lambda batch: batch.data, batch_bytes=9000, **THREADS)
        )
    assert DATA.startswith(b"".join(received))
    assert len(b"".join(received)) > len(DATA) - 150_000


def test_bz2_marks_that_turn_up_by_chance(make, monkeypatch):
    marks = bz2_codec._marks

    def with_false_ones(data, start):
        false = [(8 * start + 4001, bz2_codec._BLOCK_MARK), (8 * start + 5003, bz2_codec._END_MARK)]
        return sorted(marks(data, start) + (false if len(data) > start + 9000 else []))

    monkeypatch.setattr(bz2_codec, "_marks", with_false_ones)
    assert joined(make(packed("bz2")), workers=0) == DATA


def test_bz2_streams_of_any_level_and_empty_ones(make):
    path = make(bz2.compress(DATA[:400_000], 1) + bz2.compress(b"") + bz2.compress(DATA[400_000:900_000], 9))
    assert joined(path, **THREADS) == DATA[:900_000]


def test_gzip_without_isal(make, monkeypatch):
    monkeypatch.setitem(__import__("sys").modules, "isal", None)
    monkeypatch.setattr(gzip_codec, "_library", gzip_codec._library.__wrapped__)
    for name in ("gzip members", "BGZF"):
        assert joined(make(packed(name)), **THREADS) == DATA
        with pytest.raises(ba.FormatError):
            joined(make(packed(name)[:-40]), workers=0)


def test_gzip_header_longer_than_a_read(make):
    member = gzip.compress(b"a\n")
    extra, name = b"\xff\xff" + b"x" * 0xFFFF, b"n" * 300_000 + b"\0"
    header = member[:3] + b"\x1e" + member[4:10] + extra + name + b"comment\0"
    path = make((header + (zlib.crc32(header) & 0xFFFF).to_bytes(2, "little") + member[10:]) * 2)
    assert joined(path, workers=0) == b"a\na\n"


def test_pieces_that_compress_very_well_are_decoded_in_bounded_memory(make):
    code = """
        import operator
        print(ba.lines(sys.argv[1]).reduce(ba.Batch.count, operator.add, workers=2, threads=True))
        print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
    """
    frames = (zstd_frame(DATA) + zstd_frame(b"\n" * (300 << 20), sized=False)) * 3
    lines, peak_kib = map(int, run_python(code, make(frames)).split())
    assert lines == 3 * (75_000 + (300 << 20))
    assert peak_kib < 200_000


def spoil(path, start, stop):
    """Make some bytes undecodable, in a way that a checkpoint cannot notice."""
    found = path.stat()
    with open(path, "r+b") as file:
        file.seek(start)
        file.write(b"\xff" * (stop - start))
    os.utime(path, ns=(found.st_atime_ns, found.st_mtime_ns))


@pytest.mark.parametrize("name", WITH_SEEK_POINTS)
def test_resume_starts_at_a_seek_point(make, tmp_path, name):
    path, options = make(packed(name)), {"checkpoint": tmp_path / "state", "checkpoint_key": 1, "batch_bytes": 50_000}
    with pytest.raises(ZeroDivisionError):
        ba.lines(path).reduce(lambda b: checksums(b) if b.start < 2_800_000 else 1 / 0, ba.merge, workers=0, **options)
    spoil(path, middle := path.stat().st_size * 6 // 10, middle + 100)
    assert ba.lines(path).reduce(checksums, ba.merge, **options, **THREADS) == EXPECTED
    with pytest.raises(ba.FormatError):
        joined(path, workers=0)


@pytest.mark.parametrize("name", MEMBERS)
def test_later_members_that_became_zeros(make, name):
    members = MEMBERS[name](DATA[1:1_200_000])
    with pytest.raises(ba.FormatError, match="middle of a line"):
        joined(make(b"".join(members[:2]) + bytes(100_000)), workers=0)
    with pytest.warns(ba.FormatWarning, match="100000 zeros"):
        assert joined(make(b"".join(members) + bytes(100_000)), workers=0) == DATA[1:1_200_000]


@pytest.mark.parametrize(("name", "suffix"), [("gzip", "gz"), ("zstd", "zst"), ("bz2", "bz2"), ("xz", "xz")])
def test_a_damaged_signature_does_not_make_text(make, name, suffix):
    whole = packed(name)
    for data in (bytes(4096) + whole[4096:], bytes(5000), whole[:3], b"\xff" + whole[1:]):
        with pytest.raises(ba.FormatError):
            joined(make(data, f"input.{suffix}"), workers=0)


def short_members(count=3000):
    """As crawlers write them. Some hold, as it is, what looks like the end of one and the beginning of the next."""
    lines = DATA.splitlines(keepends=True)[: 20 * count]
    texts = [b"".join(lines[at : at + 20]) for at in range(0, len(lines), 20)]
    texts[700:1500] = [text + b"\0" + gzip.compress(text) + b"\n" for text in texts[700:1500]]
    return texts, [gzip.compress(text, 0 if 700 <= n < 1500 else 6) for n, text in enumerate(texts)]


@pytest.mark.parametrize("options", [{"workers": 0}, THREADS], ids=str)
def test_short_gzip_members_are_decoded_in_runs_whatever_they_hold(make, options):
    texts, members = short_members()
    assert joined(make(b"".join(members)), **options) == b"".join(texts)


@pytest.mark.parametrize(
    "damage",
    [
        lambda m: bytes(len(m)),
        lambda m: m[:-5],
        lambda m: m[:3] + b"\x80" + m[4:],
        lambda m: m[:-8] + bytes(4) + m[-4:],
    ],
    ids=["wiped", "short", "flags", "checksum"],
)
def test_damage_among_short_gzip_members(make, damage):
    _, members = short_members()
    members[300] = damage(members[300])
    with pytest.raises(ba.FormatError, match="corrupt gzip"):
        joined(make(b"".join(members)), workers=0)
