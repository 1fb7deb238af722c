"""json(): arrays and values in a row, against json.loads."""

import contextlib
import gzip
import io
import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

import blockalloc as ba
from blockalloc.io import window

from support import CARRIERS, die, first_time, run_python

TEXT = st.text('\\"[]{},: aé\n')
SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | TEXT
VALUES = st.recursive(
    SCALARS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3), max_leaves=8
)
ROWS = [{"n": n, "text": '\\"]' * (n % 40)} for n in range(20_000)]


def read(text, **options):
    return ba.json(io.BytesIO(text.encode()), **options).head(1 << 30)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("json") / "a.json"


def read_in_pieces(path, text, **options):
    """Behind the first bytes, which are read at once, everything lies across the edges of chunks."""
    path.write_text(" " * 2045 + text, "utf-8")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(window, "_CHUNK_BYTES", 3)
        return ba.json(path, **options).head(99)


@given(st.lists(VALUES, max_size=8), st.sampled_from([None, 1, "\t"]), VALUES)
def test_any_layout(path, values, indent, other):
    def dumps(value):
        return json.dumps(value, indent=indent, ensure_ascii=False)

    for parse in read, lambda *arguments, **options: read_in_pieces(path, *arguments, **options):
        assert parse(dumps(values)) == values
        assert parse(" ".join(map(dumps, [other, *values, other]))) == [other, *values, other]
        wrapped = dumps({"x": other, "a": {'b"': values, "c": other}})
        assert parse(wrapped * 2, at=("a", 'b"')) == values * 2


@given(st.lists(VALUES, min_size=1, max_size=4), st.data())
def test_damage_is_noticed_as_by_json_loads(path, values, data):
    text = json.dumps(values)
    at = data.draw(st.integers(1, len(text) - 1))
    text = text[:at] + data.draw(TEXT)[:2] + text[at + data.draw(st.sampled_from([0, 1, 999])) :]
    with contextlib.suppress(ba.FormatError):
        found, rest, expected = read_in_pieces(path, text), text, []
        while rest := rest.strip():
            value, end = json.JSONDecoder().raw_decode(rest)
            expected, rest = [*expected, value], rest[end:]
        assert found == (expected if expected[1:] else expected[0])


@pytest.mark.parametrize("options", [*CARRIERS, {"workers": 2, "batch_bytes": 5000}], ids=str)
def test_a_large_array(make, options):
    text = json.dumps({"Records": ROWS})
    for data in gzip.compress(text.encode("utf-8-sig"), 1), text.encode("utf-16"):
        assert list(ba.json(make(data), at="Records").iter(**options)) == ROWS


def test_values_that_only_json_takes():
    found = read('[1, NaN, 1e999, "\\ud800", 123456789012345678901234567890]')
    assert math.isnan(found.pop(1)) and found == [1, math.inf, "\ud800", 123456789012345678901234567890]
    assert read('{"a":1}{"a":2}"b"[3]4') == [{"a": 1}, {"a": 2}, "b", [3], 4]
    assert read("") == read(" [ ] ") == []


def test_a_bad_item_is_a_bad_record(make):
    path, bad = make(b'[1, {"a": tru}, "\xff", 2]'), []
    assert list(ba.json(path).iter(on_error=bad.append)) == [1, 2]
    assert [(b.path, b.offset, b.data) for b in bad] == [(str(path), 1, b'{"a": tru}'), (str(path), 2, b'"\xff"')]
    assert "the record at item 1 is not JSON" in str(bad[0].error) and "not valid UTF-8" in str(bad[1].error)


@pytest.mark.parametrize(
    ("text", "at", "message"),
    [
        ("[1, 2", None, "truncated"),
        ("[1, ", None, "truncated"),
        ('[{"a": ', None, "truncated"),
        ("[1, 2,]", None, "at byte 6, a value should come"),
        ("[1 2]", None, "a comma or ]"),
        ("{}, {}", None, "a value should come"),
        ("[" * 100_000, None, "which is the limit"),
        ('{"a": [], "b": 1}', "c", r"without the key 'c'; choose `at` from \['a', 'b'\]"),
        ('{"a": {}}', "a", "'a' is not an array"),
        ("[{}]", "a", "not an object"),
        ('{"a": [], "a": []}', "a", "twice"),
        ('{"a": [1], "b": [', "a", "truncated"),
    ],
    ids=range(12),
)
def test_broken_structure_is_an_error(make, text, at, message):
    with pytest.raises(ba.FormatError, match=message):
        ba.json(make(text.encode()), at=at).count(on_error="skip", workers=0)


def test_a_long_array_with_more_behind_it_is_refused():
    with pytest.raises(ba.FormatError, match="more follows its array"):
        read(json.dumps(["x" * 1000] * 9000) * 2)


def test_deaths_and_a_resume_inside_an_array(make, tmp_path):
    def step(row):
        if row["n"] == 5000 and first_time(tmp_path / "died"):
            die()
        return 1 / (row["n"] != 15_000 or not first_time(tmp_path / "failed")) and row

    source, options = (
        ba.json(make(json.dumps(ROWS).encode())).each(step),
        {"checkpoint": tmp_path / "job", "workers": 2},
    )
    with pytest.raises(ZeroDivisionError):
        source.save(tmp_path / "out.jsonl", **options)
    source.save(tmp_path / "out.jsonl", **options)
    assert ba.jsonl(tmp_path / "out.jsonl").head(99_999) == ROWS


def test_memory_is_bounded_by_one_item(make):
    array = gzip.compress(b'"%b",' % (b"x" * 1000) * 1000, 1) * 150
    path = make(gzip.compress(b'{"skipped": [') + array + gzip.compress(b'0], "a": [') + array + gzip.compress(b"0]}"))
    code = """
        print(ba.json(sys.argv[1], at="a").count(workers=0))
        print(open("/proc/self/status").read().split("HWM:")[1].split()[0])
    """
    count, kilobytes = map(int, run_python(code, path).split())
    assert count == 150_001 and kilobytes < 100_000


def test_jsonl_names_it(make):
    for text in b'[\n{"a": 1}\n]', b'{\n"a": 1\n}', b'[{"a": 1}]':
        with pytest.raises(ba.FormatError, match=r"ba\.json\(\)"):
            ba.jsonl(make(text)).count()


@pytest.mark.parametrize("data", [b"[1, 2]\n\0\0\0\0", b"[1, 2]\x1a", b"[1, 2] x", b"// c\n[1, 2]"])
def test_junk_around_an_array_does_not_make_it_one_record(make, data):
    with pytest.raises(ba.FormatError):
        ba.json(make(data)).count(on_error="skip")
