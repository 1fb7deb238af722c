import gzip
import io
import operator
import os
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import blockalloc as ba
from blockalloc.formats.text import cursor as textcursor

from cuts import Pausing, every_cut, pieces_of, scan, ways_to_cut

PATTERNS = [
    "a", "^a", "b+$", "[^ ]", r"\S", "a|bb", "(?i)A", "(?i:A)b", "a?b", "(a|)é", r"\w\w", "(?!a)", "", "z", r"a\n",
    r"\s*b", r"a\s+b", "(?=b).a", b"\xc3", b"a*", re.compile("B", re.IGNORECASE),
]  # fmt: skip
TRACES = b"noise\n2024 one\nTraceback\n  at x\n2024 two\n2024 three\n  at y"
FASTQ = b"@r1\nACGT\n+\n@@@@\n@r2\nGG\n+\n@+\n"


def lines_of(data, delimiter):
    *whole, last = data.split(delimiter)
    return [line + delimiter for line in whole] + [last] * bool(last)


def by_start(lines, pattern):
    records = []
    for line in lines:
        if not records or re.match(pattern, line if isinstance(pattern, bytes) else line.decode()):
            records.append(b"")
        records[-1] += line
    return records


def by_group(lines, size):
    return None if len(lines) % size else [b"".join(lines[at : at + size]) for at in range(0, len(lines), size)]


@pytest.mark.parametrize(
    ("data", "options", "expected"),
    [
        (
            TRACES,
            {"start": r"\d{4} "},
            [b"noise\n", b"2024 one\nTraceback\n  at x\n", b"2024 two\n", b"2024 three\n  at y"],
        ),
        (FASTQ, {"group": 4, "encoding": "ascii"}, ["@r1\nACGT\n+\n@@@@\n", "@r2\nGG\n+\n@+\n"]),
    ],
    ids=["start", "group"],
)
def test_cases(make, data, options, expected):
    for records in every_cut(ba.lines(make(data), **options), len(data)):
        assert records == expected


rules = st.builds(dict, start=st.sampled_from(PATTERNS)) | st.builds(dict, group=st.integers(1, 4))
texts = st.text("abé \n\n\n", max_size=60).map(str.encode)
delimiters = st.sampled_from([b"\n", b"\n", b"\n\n", b"ab"])


def check(read, data, rule, delimiter, skip):
    lines = lines_of(data, delimiter)[skip:]
    expected = by_start(lines, rule["start"]) if "start" in rule else by_group(lines, rule["group"])
    if expected is None:
        with pytest.raises(ba.FormatError, match=f"has {len(lines) % rule['group']} of its {rule['group']} lines"):
            read()
    else:
        assert read() == expected


@settings(max_examples=700)
@given(data=texts, rule=rules, delimiter=delimiters, skip=st.integers(0, 2), packed=st.integers(0, 4), cut=ways_to_cut)
def test_any_text_at_any_cut(tmp_path_factory, data, rule, delimiter, skip, packed, cut):
    path = tmp_path_factory.mktemp("multiline") / "input"
    path.write_bytes(data if packed else gzip.compress(data))
    source = ba.lines(path, delimiter=delimiter, skip=skip, **rule)
    check(lambda: scan(source, **cut | {"threads": True}), data, rule, delimiter, skip)


@settings(max_examples=200)
@given(
    data=texts,
    rule=rules,
    delimiter=delimiters,
    places=st.lists(st.integers(0, 60)),
    size=st.none() | st.integers(1, 20),
)
def test_any_pipe_with_pauses_anywhere(data, rule, delimiter, places, size):
    with pytest.MonkeyPatch.context() as patch, open(os.devnull, "rb", buffering=0) as file:
        Pausing(patch, pieces_of(data, places))
        batches = ba.lines(file, delimiter=delimiter, **rule).map(list, workers=0, batch_bytes=size)
        check(lambda: [record for batch in batches for record in batch], data, rule, delimiter, 0)


@settings(max_examples=40)
@given(
    lengths=st.lists(st.sampled_from([1, 900, 4096, 5000, 40_000]), max_size=12),
    rule=rules,
    size=st.sampled_from([None, 3000]),
)
def test_lines_longer_than_what_is_read_ahead(tmp_path_factory, lengths, rule, size):
    data = b"".join(b"ab "[number % 3 :][:1] * length + b"\n" for number, length in enumerate(lengths))
    (path := tmp_path_factory.mktemp("long") / "input").write_bytes(data)
    for source in (path, io.BytesIO(data)):
        batches = ba.lines(source, **rule).map(list, workers=3, threads=True, batch_bytes=size)
        check(lambda batches=batches: [record for batch in batches for record in batch], data, rule, b"\n", 0)


@pytest.mark.parametrize(
    ("rule", "record"), [({"group": 4}, FASTQ), ({"group": 300}, b"x\n" * 600), ({"start": "@r"}, FASTQ)], ids=range(3)
)
def test_a_large_file_among_processes(make, rule, record):
    copies, expected = 5_000_000 // len(record), {record[:16], record[16:], record[:600]}
    source = ba.lines(make(record * copies), **rule)
    found = source.reduce(lambda b: {set(b) <= expected: b.count()}, ba.merge, schedule=ba.Schedule.fixed(77))
    assert found == {True: 2 * copies}


@pytest.mark.parametrize("data", [b"no match\n" * 2_000_000, b"x" * 18_000_000], ids=["lines", "one line"])
def test_a_pattern_that_never_matches_costs_a_few_reads(make, data):
    def bytes_read():
        with open("/proc/self/io") as counters:
            return int(counters.readline().split()[1])

    source, before = ba.lines(make(data), start=r"\d", delimiter="\n"), bytes_read()
    assert source.reduce(ba.Batch.count, operator.add, workers=3, threads=True, batch_bytes=20_000) == 1
    assert bytes_read() - before < 3 * len(data)


def test_record_limit_names_start(make, monkeypatch):
    monkeypatch.setattr(textcursor, "RECORD_LIMIT", 100_000)
    data = b"1\n" * 100_000 + b"x\n" * 3_000_000
    for source in (make(data), io.BytesIO(data)):
        with pytest.raises(ba.FormatError, match=r"byte 199998 exceeds the record limit.*`start`"):
            ba.lines(source, start="1").reduce(ba.Batch.count, operator.add, workers=0)


def test_an_error_names_the_records_first_line(make):
    with pytest.raises(KeyError, match=r"line 5 \(byte 16\): @r2\\nGG"):
        ba.lines(make(FASTQ), group=4).reduce(lambda batch: [{b"@r1": 0}[x[:3]] for x in batch], max)


@pytest.mark.parametrize(
    "options", [{"start": "("}, {"start": 1}, {"group": 0}, {"start": "a", "group": 2}, {"errors": "x"}], ids=str
)
def test_bad_arguments(make, options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        ba.lines(make(b""), **options)


@settings(max_examples=40)
@given(
    st.lists(st.sampled_from([0, 1, 100, 4094, 4095, 4096, 9000]), min_size=1, max_size=12),
    st.sampled_from([2, 3, 50]),
    st.sampled_from([4096, 8192, 30_000]),
)
def test_groups_where_lines_are_counted_in_strides(tmp_path_factory, lengths, group, size):
    lines = [b"x" * length + b"\n" for length in lengths] * group
    path = tmp_path_factory.mktemp("strides") / "data"
    path.write_bytes(b"".join(lines))
    batches = ba.lines(path, group=group).map(list, ordered=True, workers=0, batch_bytes=size)
    expected = [b"".join(lines[at : at + group]) for at in range(0, len(lines), group)]
    assert [record for batch in batches for record in batch] == expected
