"""Rows that go from an exchange to Parquet without becoming objects give the file that the objects would."""

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import blockalloc as ba

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")

INTS = st.sampled_from([0, 255, 65535, 65536, -1, 2**31, -(2**63), 2**63 - 1])
FLOATS = st.floats(allow_nan=False)
KINDS = [st.booleans(), INTS, FLOATS, st.text(max_size=4), st.binary(max_size=4), st.lists(INTS), st.lists(FLOATS)]
KINDS += [st.lists(st.integers(0, 65535)), st.none()]
ODD = st.sampled_from([2**63, "\ud800", "한", [None, 1], [1, 1.5], [True], ["a"], (1,), {"a": 1}, [[1]], [], 1, 0.5])


@st.composite
def rows(draw):
    kinds = draw(st.dictionaries(st.sampled_from(["a", "b", "é", ""]), st.sampled_from(KINDS), min_size=1))
    found = draw(st.lists(st.fixed_dictionaries({key: st.none() | kind for key, kind in kinds.items()}), min_size=1))
    if draw(st.integers(0, 2)) == 0:
        draw(st.sampled_from(found))[draw(st.sampled_from([*kinds, "other", "\ud800", 1]))] = draw(ODD)
    return found


def outcome(source, path, **options):
    try:
        assert list(source.save(path, workers=0, **options).values()) == [pq.read_metadata(path).num_rows]
    except ValueError as error:
        return type(error)
    table = pq.read_table(path)
    return table.schema, repr(table.to_pylist())


@settings(max_examples=60)
@given(rows())
@example([{"a": 1, "b": 2}, {"b": 3, "a": 4}])
@example([{"a": None}, {"a": []}, {"a": [1] * 300}, {"a": None}, {"a": [70000]}])
@example([{"a": None}] * 9 + [{"a": True}, {"a": None}, {"a": False}])
@example([{"a" * 300: "é" * 300}])
@example([{}])
def test_any_rows(tmp_path_factory, records):
    path, spilled = tmp_path_factory.getbasetemp() / "rows.parquet", ba.items(records).sort(lambda _: 0)
    assert outcome(spilled, path) == outcome(spilled.each(dict), path)


@pytest.mark.parametrize(
    "options",
    [
        {"header": ["tokens", "n", "more"]},
        {"header": ["n"]},
        {"schema": pa.schema({"n": pa.float32(), "tokens": pa.list_(pa.uint16()), "more": pa.string()})},
        {"schema": pa.schema({"n": pa.int8(), "tokens": pa.list_(pa.int64())})},
    ],
)
def test_a_header_or_schema_applies(tmp_path, options):
    spilled = ba.items([{"n": n, "tokens": [n, 1]} for n in range(300)]).shuffle()
    path = tmp_path / "rows.parquet"
    assert outcome(spilled, path, **options) == outcome(spilled.each(dict), path, **options)


def test_every_row_is_saved_and_counted(tmp_path):
    records, stats = [{"n": n, "tokens": list(range(n % 50))} for n in range(50_000)], ba.ScanStats()
    ba.items(records).sort(lambda row: -row["n"]).save(tmp_path / "rows.parquet", workers=2, stats=stats)
    assert pq.read_table(tmp_path / "rows.parquet").to_pylist() == records[::-1]
    assert [(row.records_in, row.records_out) for row in stats.steps] == [(50_000, 50_000)]
