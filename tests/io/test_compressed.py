import bz2
import gzip
import lzma
import operator
import random
import sys

import pytest

import blockalloc as ba

from support import numbered, run_python, total

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

CODECS = [gzip, bz2, lzma, zstd]
DATA = numbered(60_000)
each_codec = pytest.mark.parametrize("codec", CODECS, ids=lambda codec: codec.__name__)


def test_mixed_folder_in_order(make, tmp_path):
    for number, codec in enumerate(CODECS):
        make(codec.compress(DATA), f"in/{number}.log")
        make(codec.compress(b""), f"in/{number}.empty")
        make(DATA, f"in/{number}.plain.gz")
    assert b"".join(ba.lines(tmp_path / "in").map(lambda batch: batch.data)) == DATA * 8


@each_codec
def test_members_and_padding(make, codec):
    path = make(codec.compress(DATA[:1001]) + bytes(8) + codec.compress(b"") + codec.compress(DATA[1001:]) + bytes(4))
    batches = list(ba.lines(path).map(lambda batch: (batch.start, batch.stop, batch.data), workers=0))
    assert b"".join(data for *_, data in batches) == DATA
    assert all(DATA[start:stop] == data for start, stop, data in batches)


@each_codec
def test_truncation_and_damage_are_errors(make, codec):
    whole = codec.compress(DATA)
    for broken in (whole[:-1], whole[:-9], whole[: len(whole) // 2], whole + whole[:20], whole + b"X" + whole[1:]):
        with pytest.raises(ba.FormatError, match=r"input is (truncated|corrupt)"):
            ba.lines(make(broken)).reduce(total, operator.add, workers=0)


@each_codec
def test_data_that_does_not_compress(make, codec):
    data = b"\n" + random.Random(1).randbytes(700_000)
    assert (
        b"".join(ba.lines(make(codec.compress(data)), delimiter="\n").map(lambda batch: batch.data, workers=0)) == data
    )


def test_memory_is_bounded_however_well_it_compressed(make):
    code = """
        import operator
        print(ba.lines(sys.argv[1]).reduce(ba.Batch.count, operator.add, workers=0))
        print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
    """
    lines, peak_kib = run_python(code, make(gzip.compress(b"\n" * (400 << 20), 1))).split()
    assert int(lines) == 400 << 20
    assert int(peak_kib) < 100_000


@pytest.mark.parametrize("source", [ba.lines, ba.csv])
@pytest.mark.parametrize(
    ("data", "name"),
    [
        (b"PAR1\x15\x04\nPAR1", "Parquet"),
        (b"SQLite format 3\0", "SQLite"),
        (gzip.compress(bz2.compress(b"a")), "bz2"),
    ],
    ids=range(3),
)
def test_other_formats_are_refused_by_name(make, source, data, name):
    with pytest.raises(ba.FormatError, match=name):
        source(make(data)).reduce(ba.Batch.count, operator.add, workers=0)


def test_text_that_merely_resembles_a_signature(make):
    for data in (b"PAR1,PAR2\n", b"BZh9 is a word\n", b"ORC\nELF\n", b"PK,name\n"):
        assert ba.lines(make(data)).reduce(lambda batch: batch.data, operator.add, workers=0) == data
