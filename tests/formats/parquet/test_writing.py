"""Each value is saved exactly or refused by name, under one schema that does not depend on the batches."""

import collections
import dataclasses
import datetime as dt
import math
import operator
import uuid
import zoneinfo
from decimal import Decimal

import numpy as np
import pytest

import blockalloc as ba

from support import CARRIERS, die, first_time

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")

NOON, PARIS = dt.datetime(2020, 1, 2, 12), zoneinfo.ZoneInfo("Europe/Paris")
IN_ANY_BATCHES = pytest.mark.parametrize("batch_bytes", [None, 1], ids=["together", "apart"])


@dataclasses.dataclass
class Point:
    x: int
    y: float | None = None


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.parquet"


def save_column(values, out, **options):
    ba.items([{"v": value} for value in values]).save(out, workers=0, **options)
    return pq.read_table(out)["v"]


@IN_ANY_BATCHES
@pytest.mark.parametrize(
    ("values", "kind"),
    [
        ([None, None, "a"], "string"),
        ([None, None], "null"),
        ([[], None, [None], [1]], "list<element: int64>"),
        ([1, 2**53, 1.5, math.inf], "double"),
        ([1, 2**64 - 1], "uint64"),
        ([-(2**63), 2**63 - 1], "int64"),
        ([True, None], "bool"),
        ([b"\0", bytearray(b"a")], "binary"),
        ([dt.date.min, dt.date.max], "date32[day]"),
        ([NOON, dt.datetime.max], "timestamp[us]"),
        ([NOON.replace(tzinfo=PARIS), None], "timestamp[us, tz=Europe/Paris]"),
        ([NOON.replace(tzinfo=PARIS), NOON.replace(tzinfo=dt.UTC)], "timestamp[us, tz=UTC]"),
        ([dt.time(1, 2, 3, 4)], "time64[us]"),
        ([dt.timedelta(1, 2, 3)], "duration[us]"),
        ([Decimal("1E+3"), Decimal("-0.125")], "decimal128(38, 3)"),
        ([Decimal("1E+30"), Decimal("1E-20")], "decimal256(76, 20)"),
        ([uuid.UUID(int=0), None], "extension<arrow.uuid>"),
        ([np.float32(0.1), None], "float"),
        ([np.float32(0.1), 0.1, np.int8(3)], "double"),
        ([np.uint8(200), np.int8(-1)], "int64"),
        ([np.str_("a"), "b"], "string"),
        ([[[1], []], [[0.5]]], "list<element: list<element: double>>"),
    ],
)
def test_values_are_kept(out, values, kind, batch_bytes):
    column = save_column(values, out, batch_bytes=batch_bytes)
    assert (column.to_pylist(), str(column.type)) == (values, kind)


@IN_ANY_BATCHES
@pytest.mark.parametrize(
    ("values", "expected", "kind"),
    [
        ([{}, None, {"b": 1}, {"a": {}}, {"a": {"c": 1}}], None, "struct<b: int64, a: struct<c: int64>>"),
        ([Point(1), collections.OrderedDict(y=2)], [{"x": 1, "y": None}, {"x": None, "y": 2}], None),
        ([(1, 2), np.arange(2)], [[1, 2], [0, 1]], "list<element: int64>"),
        ([np.ones((1, 2), "<u2"), np.ones((1, 1), ">u2")], [[[1, 1]], [[1]]], "list<element: list<element: uint16>>"),
        ([np.array(["a"]), np.ma.masked_array(["b"], [True])], [["a"], [None]], None),
        ([np.datetime64("2020-01-02T12:00:00"), np.datetime64("NaT", "s"), NOON], [NOON, None, NOON], "timestamp[us]"),
    ],
)
def test_values_that_come_back_as_plain_ones(out, values, expected, kind, batch_bytes):
    column = save_column(values, out, batch_bytes=batch_bytes)
    assert expected in (None, column.to_pylist()) and kind in (None, str(column.type))


@IN_ANY_BATCHES
@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([1, "a"], "'v' has both int64 and string. The record is {'v': 'a'}.*`schema`"),
        ([1, True], "int64 and bool"),
        ([0.5, True], "double and bool"),
        (["a", b"a"], "string and binary"),
        ([2**53 + 1, 0.5], "might round the integer 9007199254740993"),
        ([0.5, 2**53 + 1], "might round"),
        ([-1, 2**63], "'v' has both -1 and 9223372036854775808, which neither.*decimal128"),
        ([2**64], "'v' has 18446744073709551616, which neither.*decimal128"),
        ([-(2**63) - 1, 5], "'v' has -9223372036854775809, which neither"),
        ([2**300], "over 75 digits"),
        ([NOON.date(), NOON], r"date32\[day\] and timestamp"),
        ([NOON, NOON.replace(tzinfo=PARIS)], "timestamp.* and timestamp"),
        ([dt.time(tzinfo=dt.UTC)], "time zone"),
        ([Decimal(1), 0.5], "decimal128.* and double"),
        ([Decimal("NaN")], "NaN"),
        ([{"a": [1]}, {"a": [[1]]}], r"'v.a\[\]' has both int64 and list"),
        ([{}, None], "'v' has only empty dicts"),
        ([{1: 2}], "key 1, which is not a str.*map_"),
        ([{1}], "type set"),
        (["\ud800"], "cannot hold"),
        ([np.datetime64(5, "10s")], "cannot hold"),
        ([np.datetime64(2**40, "D")], "cannot hold"),
        ([np.datetime64(2**62, "s")], "overflow"),
        ([np.array([1j])], "cannot hold"),
        ([dict.fromkeys(map(str, range(10_001)))], "10,000 different keys"),
    ],
)
def test_values_are_refused(out, values, message, batch_bytes):
    with pytest.raises(ba.FormatError, match=message):
        save_column(values, out, batch_bytes=batch_bytes)
    assert not list(out.parent.iterdir())


@pytest.mark.parametrize(
    ("kind", "fits", "misfits"),
    [
        (pa.int8(), [1, 2.0, None], [128, 1.5, True, "1"]),
        (pa.float32(), [0.5, 3, np.float32(0.1)], [0.1, 2**24 + 1, Decimal("0.1")]),
        (pa.bool8(), [True, None], [5]),
        (pa.decimal128(4, 2), [Decimal("10.5")], [Decimal("0.125"), 100, 0.1]),
        (pa.timestamp("ms"), [NOON], [NOON.replace(microsecond=1), NOON.replace(tzinfo=PARIS)]),
        (pa.list_(pa.int8(), 2), [[1, 2]], [[1]]),
        (pa.large_list(pa.field("item", pa.large_string(), False)), [["a"], None], [[None], "a"]),
        (pa.map_(pa.int8(), pa.string()), [[(1, "a")], [], None], [{"a": "a"}, 5, "", [{"key": 1, "value": "v"}]]),
        (pa.dictionary(pa.int8(), pa.string()), ["a", None], [1]),
        (pa.struct([pa.field("a", pa.int8(), False)]), [{"a": 1}, None], [{}, {"a": 1, "b": 2}]),
    ],
    ids=str,
)
def test_a_schema_changes_no_value(out, kind, fits, misfits):
    schema = pa.schema({"v": kind})
    column = save_column(fits, out, schema=schema)
    assert (column.to_pylist(), column.type) == (fits, kind)
    for value in misfits:
        with pytest.raises(ba.FormatError, match=r"the column 'v.*The record is"):
            save_column([None, value], out, schema=schema)


def row(number):
    late = {"late": [number]} if number == 2999 else {}
    return {"n": number, "x": number if number < 2000 else number / 2, f"k{2 - number // 1000}": "é"} | late


@pytest.mark.parametrize("options", CARRIERS)
@pytest.mark.parametrize("ordered", [True, False])
def test_every_file_has_the_schema_of_all_records(tmp_path, options, ordered):
    template, by = tmp_path / "part={key}/{shard:02}.parquet", lambda record: [None, "a/b"][record["n"] % 2]
    counts = ba.items(range(3000)).each(row).save(template, by=by, shard_bytes=20_000, ordered=ordered, **options)
    files = [pq.ParquetFile(path) for path in counts]
    assert len(files) > 2 and [file.metadata.num_rows for file in files] == list(counts.values())
    assert {tuple(file.schema_arrow.names) for file in files} == {("n", "x", "k2", "k1", "k0", "late")}
    assert {file.metadata.row_group(0).column(0).compression for file in files} == {"ZSTD"}
    nulls = dict.fromkeys(["k0", "k1", "k2", "late"])
    expected = [nulls | row(number) | {"part": by(row(number))} for number in range(3000)]
    assert sorted(ba.parquet(tmp_path), key=operator.itemgetter("n")) == expected


@pytest.mark.long
def test_other_programs_read_it(tmp_path):
    records = [{"n": n, "language": "de" if n < 5 else "en", "tags": [str(n)]} for n in range(9)]
    ba.items(records).save(tmp_path / "language={key}/{shard}.parquet", by=operator.itemgetter("language"))
    assert pq.read_table(tmp_path).to_pylist() == records
    assert pytest.importorskip("pandas").read_parquet(tmp_path)["n"].tolist() == list(range(9))
    assert pytest.importorskip("polars").read_parquet(tmp_path).to_dicts() == records
    assert pytest.importorskip("duckdb").sql(
        f"SELECT sum(n) FROM '{tmp_path}/*/*.parquet' WHERE language = 'en'"
    ).fetchall() == [(26,)]


@pytest.mark.parametrize("value", [1, "other", "x" * 300, "", None, "a/b"])
@pytest.mark.filterwarnings("ignore:a key is too long")
def test_a_column_is_left_to_its_folder_only_if_that_says_the_same(tmp_path, value):
    records, by = [{"n": 1, "k": value}], lambda _: "key" if value == "other" else value
    (path,) = ba.items(records).save(tmp_path / "k={key}/0.parquet", by=by, workers=0)
    assert ba.parquet(tmp_path).head() == records
    assert pq.read_schema(path).names == ["n", "k"][: 1 + (value not in (None, "", "a/b"))]


@pytest.mark.parametrize(
    "chain", [lambda s: s, lambda s: s.filter(bool), lambda s: s.sort(str), lambda s: s.filter(lambda _: False)]
)
def test_parquet_keeps_its_types(tmp_path, out, chain):
    columns = {
        "small": pa.array([1, 2], pa.uint8()),
        "single": pa.array([0.1, None], pa.float32()),
        "map": pa.array([[("a", 1)], None], pa.map_(pa.string(), pa.int8())),
        "category": pa.array(["a", "b"]).dictionary_encode(),
        "moment": pa.array([1, None], pa.timestamp("ms", "Asia/Tokyo")),
        "money": pa.array([Decimal("1.50"), None], pa.decimal128(5, 2)),
        "nothing": pa.nulls(2, pa.large_list(pa.large_binary())),
    }
    pq.write_table(table := pa.table(columns, metadata={"a": "b"}), tmp_path / "in.parquet")
    count = chain(ba.parquet(tmp_path / "in.parquet")).save(out, workers=2)[str(out)]
    assert pq.read_table(out).to_pylist() == table.to_pylist()[:count]
    assert pq.read_schema(out).equals(table.schema) and pq.read_schema(out).metadata[b"a"] == b"b"


def test_a_function_may_return_a_table(tmp_path, out):
    source = ba.items(range(100))
    source.save(out, lambda batch: pa.table({"n": [n if n < 50 else n / 2 for n in batch]}), batch_bytes=10)
    assert pq.read_table(out)["n"].to_pylist() == [n if n < 50 else n / 2 for n in range(100)]
    ba.parquet(out).save(tmp_path / "out.jsonl", lambda batch: batch.arrow.rename_columns(["m"]))
    assert ba.jsonl(tmp_path / "out.jsonl").head(1) == [{"m": 0}]


def test_csv_rows_take_their_header(make, out):
    source = ba.csv(make(b"a,b\n1,\n"), header=True)
    source.save(out)
    assert pq.read_table(out).to_pylist() == [{"a": "1", "b": ""}]
    source.filter(lambda _: False).save(out)
    assert pq.read_schema(out).names == ["a", "b"]
    source.each(lambda row: row[:1]).save(out, header=["c"])
    assert pq.read_table(out).to_pylist() == [{"c": "1"}]


@IN_ANY_BATCHES
def test_empty_records_are_rows_of_nulls(tmp_path, batch_bytes):
    ba.items([{}, {}, {"a": 1}, {}]).save(tmp_path / "{key}.parquet", by=len, workers=0, batch_bytes=batch_bytes)
    assert ba.parquet(tmp_path).head() == [*[{"a": None}] * 3, {"a": 1}]


def test_a_generator_may_change_what_it_has_given(out):
    def grow(_):
        record = {"list": [], "array": np.zeros(1, int), "point": Point(0)}
        for number in range(2):
            record["list"].append(number)
            record["array"][0] = record["point"].x = number
            yield record

    ba.items([1]).flat_map(grow).save(out, workers=0)
    assert pq.read_table(out).to_pylist()[0] == {"list": [0], "array": [0], "point": {"x": 0, "y": None}}


def test_pandas_files_claim_no_order_or_index_that_they_have_lost(tmp_path, out):
    pd = pytest.importorskip("pandas")
    for file in "ab":
        words = pd.Categorical([f"{file}{number}" for number in range(100)], ordered=True)
        pd.DataFrame({"word": words}, index=pd.RangeIndex(10, 110)).to_parquet(tmp_path / f"{file}.parquet")
    assert ba.parquet(tmp_path).filter(bool).save(out, workers=0) == {str(out): 200}
    ba.parquet(tmp_path / "a.parquet").shuffle().save(out, workers=0)
    assert (frame := pd.read_parquet(out)).index[0] == 0 and not frame["word"].cat.ordered


def test_a_dictionary_that_outgrows_its_index_is_refused(out):
    with pytest.raises(ba.FormatError, match="schema"):
        schema = pa.schema({"v": pa.dictionary(pa.int8(), pa.string())})
        save_column(map(str, range(200)), out, batch_bytes=1, schema=schema)


def test_an_empty_result_is_a_valid_file(out):
    assert ba.items([]).save(out) == {str(out): 0} and pq.read_table(out).num_rows == 0


def test_the_schema_survives_deaths_and_a_resume(tmp_path, out):
    def step(number):
        if number == 500 and first_time(tmp_path / "died"):
            die()
        return 1 / (number != 2500 or not first_time(tmp_path / "failed")) and row(number)

    source, options = (
        ba.items(range(3000)).each(step),
        {"checkpoint": tmp_path / "job", "workers": 2, "batch_bytes": 99},
    )
    with pytest.raises(ZeroDivisionError):
        source.save(out, **options)
    source.save(out, **options)
    table = pq.read_table(out)
    assert table.column_names == ["n", "x", "k2", "k1", "k0", "late"] and table["n"].to_pylist() == list(range(3000))
    assert pq.read_metadata(out).num_row_groups == 1


@pytest.mark.parametrize(
    ("name", "records", "options", "message"),
    [
        ("o.parquet.gz", [], {}, "compressed inside"),
        ("o.jsonl", [], {"schema": pa.schema([])}, "`schema` is for Parquet"),
        ("o.parquet", [], {"schema": {"a": int}}, r"pyarrow.schema\(\)"),
        ("o.parquet", ["text"], {}, "Give a dict"),
        ("o.parquet", [None], {}, "returns a value"),
        ("o.parquet", [{}], {}, "no columns"),
    ],
)
def test_misuse(tmp_path, name, records, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ba.items(records).save(tmp_path / name, workers=0, **options)


def test_a_header_renames_rows_and_orders_dicts(make, out):
    with pytest.raises(ba.FormatError, match="reorder"):
        ba.csv(make(b"a,b\n1,2\n")).save(out, header=["b", "a"], workers=0)
    with pytest.raises(ba.FormatError, match="`header` lacks"):
        ba.items([{"a": 1}]).save(out, header=["b"], workers=0)
    ba.items([{"a": 1}]).save(out, header=["b", "a"], workers=0)
    assert list(pq.read_table(out).to_pydict().items()) == [("b", [None]), ("a", [1])]


def test_awkward_keys_as_other_programs_read_them(tmp_path):
    rows = [{"n": n, "k": key} for n, key in enumerate(["", "en", "x=y"])]
    ba.items(rows).save(tmp_path / "a/k={key}/0.parquet", by=operator.itemgetter("k"), workers=0)
    assert sorted(path.name for path in (tmp_path / "a").iterdir()) == ["k=", "k=en", "k=x%3Dy"]
    assert pq.read_table(tmp_path / "a").to_pylist() == ba.parquet(tmp_path / "a").head() == rows
    with pytest.warns(ba.FormatWarning, match="too long"):
        ba.items([{"k": "x" * 200}]).save(tmp_path / "b/k={key}/0.parquet", by=operator.itemgetter("k"), workers=0)


@IN_ANY_BATCHES
def test_a_mixture_that_the_schema_holds(out, batch_bytes):
    rows = [{"v": Decimal("1.5")}, {"v": 2}] * 20
    ba.items(rows).save(out, schema=pa.schema({"v": pa.decimal128(9, 2)}), batch_bytes=batch_bytes, workers=0)
    assert pq.read_table(out).to_pylist() == rows


def test_a_missing_list_of_fixed_size_is_refused(out):
    with pytest.raises(ba.FormatError, match=r"'v' is None .* fixed size"):
        ba.items([{"v": [1, 2]}, {}]).save(out, schema=pa.schema({"v": pa.list_(pa.float32(), 2)}), workers=0)


def test_what_is_known_of_a_source_is_kept_and_no_more(tmp_path, out):
    ranks = pa.DictionaryArray.from_arrays([1, 0], ["low", "high"], ordered=True)
    table = pa.table({"s": pa.StructArray.from_arrays([ranks], ["c"]), "n": [1, 2]}, metadata={"a": "b"})
    pq.write_table(table, path := tmp_path / "in.parquet")
    ba.parquet(path, columns=["s"]).filter(bool).save(out, workers=0)
    assert pq.read_schema(out).metadata[b"a"] == b"b"
    assert not pq.read_schema(out).field("s").type[0].type.ordered
    assert ba.parquet(path).save(out, lambda batch: batch.arrow[:0], workers=0) == {str(out): 0}
    assert pq.read_schema(out).names == ["s", "n"]


@pytest.mark.parametrize("last", [65535, 65536, -1, 2**31, 0.5])
def test_lists_of_ints_have_one_type_whatever_each_batch_holds(tmp_path, last):
    records = [{"tokens": [n, 1] * 20} for n in range(5000)] + [{"tokens": None}, {"tokens": [last]}]
    counts = ba.items(records).save(tmp_path / "{shard}.parquet", shard_bytes=400_000, workers=0)
    table = pa.concat_tables(map(pq.read_table, counts))
    assert table.to_pylist() == records
    assert table.schema.types[0].value_type == (pa.float64() if last == 0.5 else pa.int64())
    assert len(counts) == 5  # as for 8 bytes each, however they are staged


@IN_ANY_BATCHES
@pytest.mark.parametrize("kind", ["int64", "uint16", "float32", "float64"])
def test_an_empty_array_does_not_change_the_type(out, kind, batch_bytes):
    column = save_column([np.array([]), np.array([1, 2], kind), np.array([])], out, batch_bytes=batch_bytes)
    assert column.to_pylist() == [[], [1, 2], []]
    assert column.type.value_type == pa.from_numpy_dtype(kind)


@IN_ANY_BATCHES
def test_a_long_record_is_shown_so_that_it_can_be_found(out, batch_bytes):
    records = [{"text": "lorem ipsum " * 50, "id": n, "score": "n/a" if n == 7 else n} for n in range(9)]
    with pytest.raises(ba.FormatError, match=r"The record is \{'score': 'n/a', 'text': 'lorem.*', 'id': 7\}"):
        ba.items(records).save(out, workers=0, batch_bytes=batch_bytes)


def test_remedies_that_fit_the_case(out):
    with pytest.raises(ba.FormatError, match=r"give numpy\.float32"):
        save_column([[0.1]], out, schema=pa.schema({"v": pa.list_(pa.float32())}))
    with pytest.raises(ba.FormatError, match="Make it a str"):
        ba.items([{"v": 1, 1: 2}]).save(out, workers=0)


def test_a_resumed_job_may_be_given_a_schema_that_its_rows_fit(out, tmp_path):
    calls, options = [], {"checkpoint": tmp_path / "job", "checkpoint_key": 1, "workers": 0}
    records = [{"n": n, "meta": {} if n else None, "tags": []} for n in range(100)]
    source = ba.items(records).each(lambda record: calls.append(record) or record)
    types = {"n": pa.int64(), "meta": pa.map_(pa.string(), pa.int8()), "tags": pa.list_(pa.string())}
    with pytest.raises(ba.FormatError, match="only empty dicts"):
        source.save(out, **options)
    with pytest.raises(ba.FormatError, match="only empty dicts") as raised:
        source.each(lambda record: {"n": record["n"]}).save(out, **options)
    assert "checkpoint has saved count too" in raised.value.__notes__[0]
    with pytest.raises(ba.CheckpointRefusedError, match="'n' as int64, unlike this `schema`"):
        source.save(out, schema=pa.schema(types | {"n": pa.string()}), **options)
    source.save(out, schema=pa.schema(types), **options)
    assert pq.read_table(out).to_pylist() == [record | {"meta": [] if record["n"] else None} for record in records]
    assert len(calls) == 100


def test_a_schema_that_was_given_cannot_change(out, tmp_path):
    def checked(record):
        assert record["n"] < limit
        return record

    options, limit = {"checkpoint": tmp_path / "job", "checkpoint_key": 1, "keep_checkpoint": True, "workers": 0}, 50
    source, narrow = ba.items([{"n": n} for n in range(100)]).each(checked), pa.schema({"n": pa.int8()})
    with pytest.raises(AssertionError):
        source.save(out, schema=narrow, **options)
    limit = 100
    for other in (None, pa.schema({"n": pa.int64()})):
        with pytest.raises(ba.CheckpointRefusedError, match="with another `schema`"):
            source.save(out, schema=other, **options)
    for schema, kind in ((narrow, pa.int8()), (None, pa.int64())):  # the second finds a finished job, and runs afresh
        assert source.save(out, schema=schema, **options) == {str(out): 100}
        assert pq.read_schema(out).types == [kind]
