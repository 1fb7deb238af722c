"""ba.parquet gives what pyarrow's read_table does, as a source like any other."""

import datetime
import decimal
import io
import json
import operator
import os
import random
import subprocess
import sys
import time

import pytest

import blockalloc as ba

from servers import WebServer
from support import CARRIERS, die, first_time, log_call, run_python

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")

COUNT = 6000
ROWS = [
    {"n": n, "text": f"row {n} " * (n % 40), "tags": [n, None][: n % 3] if n % 5 else None, "at": {"x": n / 2}}
    for n in range(COUNT)
]


@pytest.fixture
def write(make):
    def write(rows=ROWS, name="in.parquet", **options):
        pq.write_table(
            rows if isinstance(rows, pa.Table) else pa.Table.from_pylist(rows), out := io.BytesIO(), **options
        )
        return make(out.getvalue(), name)

    return write


@pytest.mark.parametrize("options", CARRIERS)
@pytest.mark.parametrize("group_rows", [COUNT, 700])
@pytest.mark.parametrize("batch_bytes", [None, 3000])
def test_rows(write, options, group_rows, batch_bytes):
    path = write(row_group_size=group_rows)
    assert list(ba.parquet([path, path]).iter(batch_bytes=batch_bytes, **options)) == ROWS * 2
    tables = ba.parquet(path).map(lambda batch: batch.arrow, batch_bytes=batch_bytes, **options)
    assert pa.concat_tables(tables).equals(pq.read_table(path))


def test_types(write):
    columns = {
        "decimal": [decimal.Decimal("1.50"), None],
        "moment": [datetime.datetime(2020, 1, 1, tzinfo=datetime.UTC), None],
        "map": pa.array([[("a", 1)], []], pa.map_(pa.string(), pa.int8())),
        "category": pa.array(["a", "b"]).dictionary_encode(),
        "nothing": [None, None],
        "a.b": [b"\0", b""],
        "tensor": pa.fixed_shape_tensor(pa.int8(), [1]).wrap_array(pa.array([[1], [2]], pa.list_(pa.int8(), 1))),
    }
    path = write(pa.table(columns))
    assert list(ba.parquet(path).iter(workers=2)) == pq.ParquetFile(path).read().to_pylist()
    assert ba.parquet(path, columns=["a.b"]).head() == [{"a.b": b"\0"}, {"a.b": b""}]


def test_a_large_dictionary_does_not_make_batches_small(write):
    table = pa.table({"word": pa.array([f"{n:0200}" for n in range(20_000)]).dictionary_encode()})
    counts = list(ba.parquet(write(table)).map(ba.Batch.count, workers=0, batch_bytes=1 << 18))
    assert sum(counts) == 20_000 and len(counts) < 100


def test_columns(write):
    path = write()
    assert [list(row.items()) for row in ba.parquet(path, columns=["at", "n"]).head(1)] == [
        [("at", {"x": 0}), ("n", 0)]
    ]
    assert list(ba.parquet(path, columns=[]).iter(workers=2)) == [{}] * COUNT
    with pytest.raises(ba.FormatError, match=r"in.parquet has no column 'N'.*'text'"):
        ba.parquet(path, columns=["N"]).count()


def test_files_and_row_groups_with_no_rows(write, tmp_path):
    table = pa.Table.from_pylist(ROWS[:3])
    with pq.ParquetWriter(tmp_path / "gaps.parquet", table.schema) as writer:
        for count in 0, 3, 0, 3, 0:
            writer.write_table(table.slice(0, count))
    write(table.slice(0, 0))
    assert list(ba.parquet(tmp_path).iter(workers=2)) == ROWS[:3] * 2


def test_folders_are_columns(write, make, tmp_path):
    write([{"n": 1}], "top=1/data/year=2024/city=a%2Fb/0.parquet")
    write([{"n": 2, "year": 7}], "top=1/data/year=2025/city=__HIVE_DEFAULT_PARTITION__/0.parquet")
    make(b"", "top=1/data/_SUCCESS")
    rows, data = [{"n": 1, "year": "2024", "city": "a/b"}, {"n": 2, "year": 7, "city": None}], tmp_path / "top=1/data"
    assert ba.parquet(data).head() == ba.parquet(data / "year=*/*/*.parquet").head() == rows
    assert ba.parquet(data / "year=2024").head() == [{"n": 1, "city": "a/b"}]
    assert ba.parquet(data, columns=["city"]).head() == [{"city": "a/b"}, {"city": None}]
    assert ba.parquet(data / "year=2024/city=a%2Fb/0.parquet").head() == [{"n": 1}]


@pytest.mark.parametrize("count", [2, 7])
def test_shards(write, count):
    source = ba.parquet([write(row_group_size=1000), write(ROWS[:500], "b.parquet")])
    shards = [list(source.shard(index, count).iter(workers=0)) for index in range(count)]
    assert [row for shard in shards for row in shard] == ROWS + ROWS[:500]
    assert all(shards) and [source.shard(index, count).count() for index in range(count)] == list(map(len, shards))


def test_every_worker_shares_in_one_row_group(write):
    source = ba.parquet(write(ROWS[:400])).each(lambda _: time.sleep(0.01) or os.getpid())
    assert len(set(source.iter(workers=2))) == 2


def test_steps_and_exchanges(write):
    source = ba.parquet(write(row_group_size=900)).unique(lambda row: row["n"] % 1000).each_batch(list, 7).shuffle()
    assert list(source.sort(operator.itemgetter("n")).iter(workers=2)) == ROWS[:1000]


@pytest.mark.parametrize("options", CARRIERS)
def test_a_value_that_python_cannot_hold_is_a_bad_record(write, options):
    days = pa.array([10**7 * (n == 300) for n in range(600)], pa.int32()).cast(pa.date32())
    source, bad = ba.parquet(write(pa.table({"n": range(600), "day": days}))), []
    assert [row["n"] for row in source.iter(on_error=bad.append, **options)] == [n for n in range(600) if n != 300]
    assert [(record.offset, record.line, record.step) for record in bad] == [(300, None, None)]
    with pytest.raises(ba.FormatError, match=r"in.parquet: the record at row 300 .*'day'.*batch.arrow"):
        list(source.iter(**options))
    assert source.reduce(lambda batch: batch.arrow.num_rows, operator.add, **options) == 600
    assert source.reduce(lambda batch: batch.arrow.num_rows, operator.add, on_error=id, **options) == 599


def test_nanoseconds_of_a_time_of_day_are_not_dropped(write):
    with pytest.raises(ba.FormatError, match=r"row 1 .*'at'"):
        ba.parquet(write(pa.table({"at": pa.array([1000, 1001], pa.time64("ns"))}))).head()


def test_a_dead_worker_and_a_resume_lose_nothing(write, tmp_path):
    def step(row):
        log_call(tmp_path / "calls")
        if row["n"] == 2500 and first_time(tmp_path / "died"):
            die()
        if row["n"] == 5500 and first_time(tmp_path / "failed"):
            raise KeyError
        return row["n"]

    source, progress = ba.parquet(path := write(row_group_size=2000)).each(step), []
    options = {"checkpoint": tmp_path / "job", "workers": 2, "batch_bytes": 9000}
    with pytest.raises(KeyError) as raised:
        source.save(tmp_path / "out.jsonl", **options)
    assert "row 5500" in raised.value.__notes__[0]
    (tmp_path / "calls").unlink()
    source.save(tmp_path / "out.jsonl", progress=lambda *given: progress.append(given), **options)
    assert list(ba.jsonl(tmp_path / "out.jsonl")) == list(range(COUNT))
    assert len((tmp_path / "calls").read_text()) <= 500 and progress[-1] == (path.stat().st_size,) * 2


def damaged(data):
    return data[: len(data) // 3] + bytes([data[len(data) // 3] ^ 1]) + data[len(data) // 3 + 1 :]


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (lambda data: data[:-100], "truncated"),
        (lambda data: b"", "is empty"),
        (lambda data: b'{"a": 1}\n' * 9, "not a Parquet file"),
        (lambda data: b"<html>Sign in</html>", "download"),
        (lambda data: b"PARE" + data[4:-4] + b"PARE", "encrypted"),
        (lambda data: data[:-900] + bytes(892) + data[-8:], "damaged"),
        (damaged, "damaged.*checksum"),
    ],
)
def test_a_broken_file_is_named(write, make, harm, message):
    path = make(harm(write(write_page_checksum=True).read_bytes()), "bad.parquet")
    with pytest.raises(ba.FormatError, match=f"bad.parquet .*{message}"):
        list(ba.parquet(path).iter(workers=0, on_error="skip"))


def test_count_reads_only_footers(write, make):
    assert ba.parquet(make(damaged(write(write_page_checksum=True).read_bytes()))).count() == COUNT


def test_only_the_chosen_columns_are_fetched(write):
    rng = random.Random(1)
    table = pa.table({name: [rng.randbytes(200) for _ in range(10_000)] for name in "abcde"})
    with WebServer() as server:
        url = server.put("/in.parquet", write(table, row_group_size=2500).read_bytes())
        assert list(ba.parquet(url, columns=["c"]).iter(workers=2)) == table.select(["c"]).to_pylist()
        assert sum(length for _, length in server.requests) < 1.2 * table["c"].nbytes


@pytest.mark.long
def test_s3(s3, write):
    _, options = s3
    source = ba.parquet(write()).each(lambda row: row)
    source.save("s3://data/rows/odd={key}/{shard}.parquet", by=lambda row: row["n"] % 2, storage_options=options)
    found = ba.parquet("s3://data/rows/*/*.parquet", storage_options=options).sort(operator.itemgetter("n"))
    assert list(found) == [row | {"odd": str(row["n"] % 2)} for row in ROWS]


def test_misuse(write):
    path = write()
    for reader in ba.lines, ba.csv, ba.jsonl, ba.npy:
        with pytest.raises(ba.FormatError, match=r"blockalloc.parquet\(\)"):
            reader(path).count()
    with pytest.raises(ba.FormatError, match="pipe"):
        ba.parquet(io.BytesIO(path.read_bytes())).count()
    with pytest.raises(AttributeError, match=r"batch\.arrow"):
        list(ba.parquet(path).map(lambda batch: batch.data, workers=0))


def test_the_command(write):
    command, path = [sys.executable, "-m", "blockalloc"], write()
    assert subprocess.check_output([*command, "count", path]) == b"6000\n"
    printed = subprocess.check_output([*command, "head", "-n2", "--format=parquet", path.parent])
    assert list(map(json.loads, printed.splitlines())) == ROWS[:2]


def test_pyarrow_is_imported_only_for_parquet(tmp_path):
    code = """
        ba.items([{"a": 1}]).shuffle().save("out.jsonl", workers=0)
        assert "pyarrow" not in sys.modules
        sys.modules["pyarrow"] = None
        for call in lambda: ba.parquet("."), lambda: ba.items([]).save("out.parquet"):
            try:
                call()
            except ImportError as error:
                print(error)
    """
    assert run_python(code, cwd=tmp_path).count("pip install 'blockalloc[parquet]'") == 2


def test_a_chunk_that_is_at_odds_with_the_schema(tmp_path):
    pq.write_table(pa.table({"a": [1, 2]}), path := tmp_path / "a.parquet", row_group_size=1)
    path.write_bytes(path.read_bytes().replace(b"\x25\x02\x18\x01a", b"\x25\x00\x18\x01a"))
    with pytest.raises(ba.FormatError, match=r"a\.parquet .* damaged"):
        ba.parquet(path).head()


def test_int96_timestamps_that_wrap_round(tmp_path):
    for name, year in {"near": 2020, "far": 9999}.items():
        table = pa.table({"t": [[datetime.datetime(year, 1, 1), None]]})
        pq.write_table(table, tmp_path / name, use_deprecated_int96_timestamps=True, store_schema=False)
    assert ba.parquet(tmp_path / "near").head() == [{"t": [datetime.datetime(2020, 1, 1), None]}]
    with pytest.warns(ba.FormatWarning, match="INT96"):
        assert list(ba.parquet(tmp_path / "far").map(lambda batch: batch.arrow.num_rows)) == [1]


def test_nanoseconds_in_a_nested_time(tmp_path):
    pq.write_table(pa.table({"x": pa.array([[1000], [1001]], pa.list_(pa.time64("ns")))}), tmp_path / "a")
    bad = []
    assert ba.parquet(tmp_path / "a").count(on_error=bad.append) == 1
    assert [record.offset for record in bad] == [1]


def test_folders_behind_a_doubled_slash(tmp_path):
    ba.items([{"k": "a", "n": 1}]).save(tmp_path / "k={key}/0.parquet", by=lambda row: row["k"], workers=0)
    assert ba.parquet(f"{tmp_path}//*/*.parquet").head() == [{"k": "a", "n": 1}]
