import gzip
import io
import json
import operator

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import blockalloc as ba

from cuts import scan, tiny_blocks, ways_to_cut
from support import CARRIERS, run_python

numbers = st.from_regex(r"-?(0|[1-9][0-9]{0,30})(\.[0-9]{1,30})?([eE][-+]?[0-9]{1,3})?", fullmatch=True)
edges = st.sampled_from(
    ["NaN", "Infinity", "-Infinity", "-0", "-0.0", "1e400", "5e-324", "2.4703282292062327e-324", "true", "null"]
    + [str(sign * 2**bits + offset) for sign in (1, -1) for bits in (53, 63, 64) for offset in (-1, 0, 1)]
)
escapes = st.sampled_from(
    [r"\ud800", r"\udc00", r"\ud83d", r"\ude00", r"\u0000", r"\/", r"\"", r"\n", "é", "\x7f", "a"]
)
strings = st.lists(escapes | st.just("\ud800") | st.just("\u2028"), max_size=4).map(lambda some: f'"{"".join(some)}"')
documents = st.recursive(
    numbers | edges | strings | st.floats().map(json.dumps),
    lambda inner: (
        st.lists(inner, max_size=3).map(lambda items: f"[{' ,'.join(items)}]")
        | st.lists(st.tuples(st.sampled_from(['"a"', '"b"', r'"\u0061"']) | strings, inner), max_size=4).map(
            lambda pairs: "{" + ",".join(f"{key}:\t{value}" for key, value in pairs) + "}"
        )
    ),
    max_leaves=6,
).map(lambda text: text.encode("utf-8", "surrogatepass"))


def values(source, **options):
    return [value for batch in ba.jsonl(source).map(list, **{"workers": 0, **options}) for value in batch]


@settings(max_examples=150)
@given(
    lines=st.lists(documents | st.sampled_from([b"", b" \t"]), max_size=5),
    end=st.sampled_from([b"\n", b"\r\n"]),
    cut=ways_to_cut,
)
def test_values_are_those_of_json_loads(tmp_path_factory, lines, end, cut):
    path = tmp_path_factory.mktemp("jsonl") / "input"
    path.write_bytes(end.join([b"0", *lines]))
    assert repr(scan(ba.jsonl(path), **cut)) == repr([0, *(json.loads(line) for line in lines if line.strip())])


@settings(max_examples=300)
@given(
    line=documents,
    at=st.integers(0, 30),
    removed=st.integers(0, 1),
    added=st.sampled_from([*b'\0\1\t\x0c ",.0e-\\[}\xff\xc3']),
)
def test_what_json_loads_refuses_is_refused(tmp_path_factory, line, at, removed, added):
    line = line[: at % len(line)] + bytes([added]) + line[at % len(line) + removed :] + b"\n"
    path = tmp_path_factory.mktemp("jsonl") / "input"
    path.write_bytes(b"0" + b" " * 3000 + b"\n" + line)
    try:
        expected = [0, *map(json.loads, filter(bytes.strip, [line]))]
    except ValueError:
        with pytest.raises(ba.FormatError, match="line 2"):
            values(path)
    else:
        assert repr(values(path)) == repr(expected)


@pytest.mark.parametrize(
    "data",
    [
        b'{"a":1}\n\n[2]\n\n \n',
        b'\xef\xbb\xbf{"a":1}\r\n\xef\xbb\xbf[2]',
        b'{"a":1}\r[2]\r',
        '{"a":1}\r\n[2]\r\n'.encode("utf-16"),
        gzip.compress(b'\n\n{"a":1}\n[2]', mtime=0),
    ],
    ids=range(5),
)
def test_as_people_save_it(make, data):
    assert values(make(data)) == values(io.BytesIO(data)) == [{"a": 1}, [2]]
    assert ba.jsonl(make(data)).reduce(ba.Batch.count, operator.add, batch_bytes=1) == 2


@pytest.mark.parametrize("options", CARRIERS, ids=str)
@pytest.mark.parametrize("piped", [False, True])
def test_a_bad_line_is_named(make, options, piped):
    data = b"{}\n\n" * 20_000 + b"{bad \x1b[31m\n{}\n"
    with pytest.raises(
        ba.FormatError, match=r"(input|BytesIO>): .*line 40001\).* not JSON.*\{bad \\x1b\[31m"
    ) as raised:
        values(io.BytesIO(data) if piped else make(data), **options)
    assert "\x1b" not in str(raised.value) + raised.value.__notes__[0]


def test_the_lines_after_a_bad_one_can_still_be_had(make):
    (records,) = ba.jsonl(make(b'{"a":\n1\n2\n')).map(iter, workers=0)
    with pytest.raises(ba.FormatError, match="not JSON"):
        next(records)
    assert list(records) == [1, 2]


def test_nesting(make):
    assert (
        len(values(make(b"[" * 700 + b"]" * 700 + b'\n"' + b"[" * 5000 + b'\\"["\n[' + b"[]," * 5000 + b"1]\n"))) == 3
    )
    code = """
        sys.setrecursionlimit(10**7)
        try:
            list(ba.jsonl(sys.argv[1]).map(list, threads=True))
        except ba.FormatError as error:
            print(error)
    """
    for line in (b"[" * 801 + b"]" * 801, b'{"a":' * 10**6, b"[" * 10**6 + b"\n["):
        assert "nests more than 800 deep" in run_python(code, make(line))


ROWS = [{"id": number, "tags": ["a"]} for number in range(2000)]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (json.dumps(ROWS), "one JSON array"),
        (json.dumps(ROWS[:2], indent=2), "one JSON array"),
        (json.dumps(ROWS, indent=0), "one JSON array"),
        ("[" + ",\n".join(map(json.dumps, ROWS)) + "]\n", "one JSON array"),
        (json.dumps({"rows": ROWS}, indent=1), "several lines"),
        ("\n".join(json.dumps(row, indent=2) for row in ROWS), "several lines"),
    ],
    ids=range(6),
)
def test_one_document_is_told_apart(make, text, words):
    for source in (make(text.encode()), io.BytesIO(text.encode())):
        with pytest.raises(ba.FormatError, match=f"{words}, not JSON Lines"):
            ba.jsonl(source).reduce(ba.Batch.count, operator.add, workers=0)


def test_arrays_of_objects_as_records(make):
    line = json.dumps(ROWS[:2]).encode() + b"\n"
    assert values(make(line * 2)) == [ROWS[:2]] * 2
    with pytest.warns(ba.FormatWarning, match="one JSON array"):
        assert values(make(line)) == [ROWS[:2]]
    with pytest.raises(ba.FormatError, match="one JSON array"):
        values(make(line, "rows.json"))


def test_skipping_keeps_every_line_that_json_takes(make):
    odd = [
        b"NaN",
        b"[-Infinity]",
        b"1e400",
        b"9" * 400,
        b'"\\ud800"',
        b'"\xed\xa0\x80"',
        b"\xef\xbb\xbf1",
        b"-0",
        b"1E+2",
    ]
    lines = [b"1", *(line + b"\n{broken" for line in odd * 3)]
    with pytest.warns(ba.FormatWarning, match="skipped 27 "):
        found = list(ba.jsonl(make(b"\n".join(lines))).iter(on_error="skip", workers=0))
    assert repr(found) == repr([1, *map(json.loads, odd * 3)])


@pytest.mark.parametrize("line", [b'{"a":1}{"a":2}', b"[1] [2]", b"1 2"])
def test_several_values_on_a_line(make, line):
    with pytest.raises(ba.FormatError, match=r"line 2\) holds several JSON values.*ba.json"):
        values(make(b"0\n" + line))
    with pytest.raises(ba.FormatError, match="not JSON"):
        values(make(b"0\n2024-01-01\n"))


@pytest.mark.parametrize("before", [b"", b"{}\n", b"{}", b'{"a'])
@pytest.mark.parametrize("count", [4, 9000])
def test_nuls_are_named(make, before, count):
    with pytest.raises(ba.FormatError, match=f" {count} NUL byte.*copytruncate"):
        values(make(before + bytes(count) + b"{}\n"))


WIDE_LINE = "[12]\r".encode("utf-32-le").replace(b"]", b"3") + b"\n"
HOLES = b'\0[1]\n[2]\0\0[3]\n[4,\0\0\0\0\0[5]\n\0\0\n"a\0b"\n' + WIDE_LINE + b"[6]\n\0"


@settings(max_examples=60)
@given(cut=ways_to_cut, piped=st.booleans())
def test_nuls_cost_no_whole_record(tmp_path_factory, cut, piped):
    (path := tmp_path_factory.mktemp("jsonl") / "input").write_bytes(HOLES)
    source, bad = ba.jsonl(io.BytesIO(HOLES) if piped else path), []
    with tiny_blocks(cut["block_bytes"]):
        found = source.iter(on_error=bad.append, batch_bytes=cut["batch_bytes"], workers=cut["workers"], threads=True)
        assert list(found) == [[1], [2], [3], [5], [6]]
    assert [(record.line, record.data) for record in sorted(bad, key=lambda record: record.offset)] == [
        (1, b"\0"),
        (2, b"\0\0"),
        (3, b"[4,\0\0\0\0\0"),
        (4, b"\0\0"),
        (5, b'"a\0b"\n'),
        (6, WIDE_LINE),
        (8, b"\0"),
    ]


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le", "cp1252", "utf-8-sig"])
def test_encoding(make, encoding):
    data = '{"a":"Ã©"}\r\n["é",NaN]\r\n'.encode(encoding)  # in cp1252, the first line is also valid UTF-8
    for source in (make(data), io.BytesIO(gzip.compress(data))):
        assert repr(list(ba.jsonl(source, encoding=encoding).iter(workers=0))) == "[{'a': 'Ã©'}, ['é', nan]]"


@pytest.mark.parametrize("errors", ["replace", "ignore", "surrogateescape"])
@pytest.mark.parametrize("encoding", [None, "cp1252"])
def test_errors(make, encoding, errors):
    path = make(line := b'"a\x81"\n')
    with pytest.raises(ba.FormatError, match=r"not valid (utf-8|cp1252).*`encoding`.*`errors`"):
        ba.jsonl(path, encoding=encoding).head()
    assert ba.jsonl(path, encoding=encoding, errors=errors).head() == [json.loads(line.decode("ascii", errors))]
