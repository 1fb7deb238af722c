"""Reading what `save` wrote gives equal records."""

import csv
import datetime
import io
import json
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import blockalloc as ba

from packings import read_saved
from support import numbered

TEXT = st.text(st.sampled_from("a ,;\t\"'\\\r\n\0é=#\u2028\U0001f600"), max_size=6)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(1 << 80), 1 << 80) | st.floats() | TEXT | st.just("\udc80"),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=6,
)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoders")

    def save(records, name, **options):
        (folder / "input").write_bytes(numbered(len(records)))
        source = ba.lines(folder / "input").each(lambda line: records[int(line)])
        assert source.save(folder / name, workers=0, **options) == {str(folder / name): len(records)}
        return read_saved(folder / name)

    return save


def rows_of(data, sep=","):
    return list(csv.reader(io.StringIO(data.decode("utf-8-sig"), newline=""), delimiter=sep))


@pytest.mark.filterwarnings("ignore:save.. wrote")
@settings(max_examples=80)
@given(st.lists(VALUES, max_size=5))
def test_json(saved, values):
    assert repr([json.loads(line) for line in saved(values, "o.jsonl").split(b"\n")[:-1]]) == repr(values)


def test_json_of_what_is_equal_to_plain_values(saved):
    records = [Counter("aa"), (1, 2), np.int64(3), np.float32(0.5), {"a": np.arange(2)}, b'{"raw": 1}']
    assert saved(records, "o.ndjson") == b'{"a":2}\n[1,2]\n3\n0.5\n{"a":[0,1]}\n{"raw": 1}\n'


@settings(max_examples=80)
@given(st.lists(st.lists(TEXT, min_size=1, max_size=3), max_size=5), st.sampled_from([".csv", ".tsv"]))
def test_rows(saved, rows, suffix):
    assert rows_of(saved(rows, "o" + suffix), "," if suffix == ".csv" else "\t") == rows


@settings(max_examples=60)
@given(st.lists(st.tuples(st.permutations("abc"), TEXT, TEXT), min_size=1, max_size=6), st.integers(8, 40))
def test_dicts_in_any_order(saved, cases, batch_bytes):
    dicts = [{name: {"a": a, "b": b, "c": "c"}[name] for name in order} for order, a, b in cases]
    header, *rows = rows_of(saved(dicts, "o.csv.gz", batch_bytes=batch_bytes))
    assert header == list(dicts[0])
    assert [dict(zip(header, row, strict=True)) for row in rows] == dicts


def test_rows_that_lose_their_header_get_a_warning(make, tmp_path):
    path, out = make(b"a,b\n1,2\n3,4\n"), tmp_path / "out.csv"
    with pytest.warns(ba.FormatWarning, match="no header.*`header`") as caught:
        ba.csv(path).each(list).save(tmp_path / "{key}.csv", by=min)
    assert (len(caught), (tmp_path / "3.csv").read_bytes()) == (1, b"3,4\n")
    assert ba.csv(path).each(list).save(out, header=False) == ba.csv(path, dicts=True).each(dict).save(out)
    assert ba.csv(path, header=False).each(list).save(out) == {str(out): 3}


def test_headers(saved, make, tmp_path):
    assert saved([{"b": 1}, [None, 2.5], (True, datetime.date(2024, 1, 2))], "o.csv", header=["a", "b"]) == (
        b"a,b\n,1\n,2.5\nTrue,2024-01-02\n"
    )
    assert saved([{"a": 1}], "o.csv", header=False) == b"1\n"
    assert saved([], "o.csv", header=["a"]) == b"a\n"
    source, out = ba.csv(make(b"x;y\n1;2\n3;4\n")), tmp_path / "o.tsv"
    for changed, expected in [
        (source, b"x\ty\n1\t2\n3\t4\n"),
        (source.filter(lambda row: False), b"x\ty\n"),
    ]:
        changed.save(out)
        assert out.read_bytes() == expected
    with pytest.warns(ba.FormatWarning, match="no header"):
        source.each(lambda row: row[:1]).save(out)
    assert out.read_bytes() == b"1\n3\n"
    both = ba.csv([tmp_path / "input", make(b"y,z\n5,6\n", "other")])
    with pytest.warns(ba.FormatWarning), pytest.raises(ba.FormatError, match="under the header"):
        both.save(out)


@pytest.mark.parametrize("suffix", [".csv", ".tsv"])
@pytest.mark.parametrize("records", [[{"tags": "x;y"}] * 3, [{"a;b": "1;2"}], [{"\ufeffa": "1", "b": "2"}]])
def test_our_reader_is_not_misled(saved, make, records, suffix):
    assert list(ba.csv(make(saved(records, "o" + suffix)), dicts=True).iter(workers=0)) == records


def test_lines_of_two_endings_are_not_joined(make, tmp_path):
    with pytest.raises(ba.FormatError, match="one file with"):
        ba.lines([make(b"a\rb\r", "a"), make(b"c\n", "b")]).save(tmp_path / "out", workers=0)


def test_excel(saved):
    row = ["=1+1", "+A1", "-A1", "@SUM(A1)", "\t=1", " =1", "-5", "+1.5e3", -5, "a=b"]
    with pytest.warns(ba.FormatWarning, match="under a header of 1"):
        data = saved([row], "o.csv", header=["=h"], excel=True)
    assert data.startswith(b"\xef\xbb\xbf'=h\r\n")
    assert rows_of(data)[1] == ["'" + field for field in row[:6]] + ["-5", "+1.5e3", "-5", "a=b"]
    assert rows_of(saved([row], "o.csv"))[0] == list(map(str, row))


def test_lines(saved):
    assert saved(["é", "a\n", "", b"b", b"c\nd", "e\r\n"], "o.txt") == "é\na\n\nb\nc\nd\ne\r\n".encode()


@pytest.mark.parametrize(
    ("data", "options", "expected"),
    [
        (b"a\r\n\nb", {}, b"a\r\n\nb\n"),
        (b"a\0b\nc", {"delimiter": b"\0"}, b"a\0b\nc\0"),
        (b"a\n\nb\n", {"delimiter": b"\n\n"}, b"a\n\nb\n\n"),
        (b"caf\xe9\nb", {"encoding": "latin-1"}, b"caf\xe9\nb\n"),
        (b"\xff\n", {"encoding": "utf-8", "errors": "replace"}, b"\xff\n"),
        (b">a\n1\n>b\n2", {"start": ">", "encoding": "utf-8"}, b">a\n1\n>b\n2\n"),
        ("é\nb".encode("utf-16"), {}, "é\nb\n".encode()),
    ],
)
def test_a_lines_sources_own_records_are_copied(make, tmp_path, data, options, expected):
    source = ba.lines([make(data)] * 2, **options)
    for same in (source, source.filter(len)):
        assert list(same.save(tmp_path / "o.jsonl", workers=0).values()) == [source.count(workers=0)]
        assert (tmp_path / "o.jsonl").read_bytes() == 2 * expected


LOOP = []
LOOP.append(LOOP)


@pytest.mark.parametrize(
    ("records", "name", "options", "words"),
    [
        *(([value], "o.jsonl", {}, "as JSON") for value in ({1}, [b"a"], {1: 2}, 1j, "\ud83d\ude00")),
        ([LOOP], "o.jsonl", {}, "holds itself"),
        (["a\nb"], "o.txt", {}, "as one line"),
        (["\udc80"], "o.txt", {}, "UTF-8"),
        ([{"a": 1}], "o.txt", {}, "as a line"),
        (["text"], "o.csv", {}, "as a CSV row"),
        ([[]], "o.csv", {}, "no fields"),
        ([[["a"]]], "o.csv", {}, "as a CSV field"),
        ([{1: 2}], "o.csv", {}, "must be a str"),
        ([{"a": 1}, {"a": 1, "b": 2}], "o.csv", {}, "under the header"),
        ([{"a": 1, "b": 2}, {"a": 1}], "o.csv", {"batch_bytes": 8}, "under the header"),
        ([{"a": 1, "b": 2}], "o.csv", {"header": ["a"]}, "under the header"),
        ([[1], {"a": 1}], "o.csv", {}, "among lists"),
        ([b"=1"], "o.csv", {"excel": True}, "each field"),
        ([1], "o.jsonl", {"fn": lambda batch: {"a": 1}}, "a batch's records"),
    ],
)
def test_what_would_not_read_back_is_refused(saved, records, name, options, words):
    with pytest.raises((TypeError, ba.FormatError), match=words):
        saved(records, name, **options)
