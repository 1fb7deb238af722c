"""Row groups are encoded by different workers and joined under one footer, and are claimed when they are read."""

import io
import os
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import blockalloc as ba

from support import CARRIERS, run_python

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")

from blockalloc.formats.parquet.footers import MAGIC, file_ending, split_file  # noqa: E402

NESTED = pa.list_(pa.struct({"text": pa.string(), "flag": pa.bool_(), "number": pa.float64()}))
CELLS = st.fixed_dictionaries({"text": st.text(), "flag": st.booleans(), "number": st.floats(allow_nan=False)})


@given(
    st.lists(st.lists(st.none() | st.lists(CELLS, max_size=3), min_size=1), min_size=1, max_size=20), st.integers(1, 7)
)
def test_joined_files_are_one_file(columns, width):
    tables = [pa.table({str(name): pa.array(column, NESTED) for name in range(width)}) for column in columns]
    joined, footers = bytearray(MAGIC), []
    for table in tables:
        pq.write_table(table, file := io.BytesIO(), row_group_size=4, write_page_checksum=True)
        pages, footer = split_file(file.getbuffer())
        footers.append((len(joined), footer))
        joined += pages
    found = pq.read_table(pa.BufferReader(joined + file_ending(footers)), page_checksum_verification=True)
    assert found.to_pylist() == pa.concat_tables(tables).to_pylist()


def numbers(batch):
    return pa.table({"n": np.concatenate([np.arange(100_000 * n, 100_000 * (n + 1)) for n in batch])})


@pytest.mark.parametrize("options", CARRIERS)
def test_every_program_reads_a_file_of_several_row_groups(tmp_path, options):
    ba.items(range(25)).save(out := tmp_path / "out.parquet", numbers, batch_bytes=1, **options)
    metadata = pq.read_metadata(out)
    assert [metadata.row_group(group).num_rows for group in range(3)] == [1_100_000, 1_100_000, 300_000]
    assert metadata.num_rows == 2_500_000 and metadata.row_group(2).column(0).statistics.min == 2_200_000
    assert np.array_equal(pq.read_table(out)["n"], np.arange(2_500_000))
    assert pytest.importorskip("polars").read_parquet(out)["n"].to_list() == list(range(2_500_000))
    query = f"select count(*), min(n) from '{out}' where n >= 2000000"
    assert pytest.importorskip("duckdb").sql(query).fetchall() == [(500_000, 2_000_000)]


def test_a_kill_while_encoding_keeps_the_finished_row_groups(tmp_path):
    job = """
        import numpy as np, pyarrow as pa
        from blockalloc.checkpoint import saving
        from blockalloc.sinks.files import rowgroups
        encode, saving._SAVE_SECONDS, calls = rowgroups.encode_stretch, 0, []
        def counted(*arguments):
            calls.append(arguments)
            if len(calls) == 3:
                os.kill(os.getpid(), 9)
            return encode(*arguments)
        rowgroups.encode_stretch, saving._SAVING_SHARE = counted, 1e9
        table = lambda batch: pa.table({"n": np.arange(1 << 20) + (next(iter(batch)) << 20)})
        ba.items(range(4)).save("out.parquet", table, batch_bytes=1, workers=0, checkpoint="job")
        print(len(calls))
    """
    run_python(job, cwd=tmp_path, returncode=-9)
    assert run_python(job, cwd=tmp_path) == "2"
    assert np.array_equal(pq.read_table(tmp_path / "out.parquet")["n"], np.arange(4 << 20))
    assert os.listdir(tmp_path) == ["out.parquet"]


def test_workers_claim_row_groups_without_a_queue(tmp_path):
    column = np.random.default_rng(0).integers(1 << 60, size=800_000)
    pq.write_table(pa.table({"n": column}), path := tmp_path / "in.parquet", row_group_size=200_000)

    def span(batch):
        time.sleep(0.02)
        return os.getpid(), batch.start, batch.stop

    found = list(ba.parquet(path).map(span, workers=2, steal=False))
    assert len({pid for pid, _, _ in found}) == 2 and sum(stop - start for _, start, stop in found) == 800_000
    assert np.array_equal(
        np.concatenate(list(ba.parquet(path).map(lambda b: b.arrow["n"].to_numpy(), workers=2))), column
    )


def test_a_filter_keeps_the_types_that_python_cannot_tell(tmp_path):
    sizes = pa.DictionaryArray.from_arrays(
        pa.array([2, 0, None], pa.int8()), ["small", "medium", "large"], ordered=True
    )
    columns = {
        "size": sizes,
        "view": pa.array([[1], None, []], pa.list_view(pa.int8())),
        "text": pa.array(["a", "b", "a"], pa.string_view()),
        "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(12, dtype="f4").reshape(3, 2, 2)),
    }
    pq.write_table(pa.table(columns), path := tmp_path / "in.parquet")
    ba.parquet(path).filter(bool).save(out := tmp_path / "out.parquet", workers=0)
    assert pq.read_table(out).equals(pq.read_table(path))
    assert pq.read_table(out)["size"].chunk(0).dictionary.to_pylist() == ["small", "medium", "large"]
    ba.parquet(path).save(tmp_path / "by/{key}.parquet", by=lambda row: row["text"], workers=0)
    assert pq.read_table(tmp_path / "by/a.parquet").to_pylist() == pq.read_table(path).to_pylist()[::2]


def test_batches_are_freed_without_the_garbage_collector(tmp_path):
    pq.write_table(pa.table({"text": [f"{n:1000}" for n in range(30_000)]}), path := tmp_path / "in.parquet")
    code = """
        import gc, pyarrow
        gc.disable()
        ba.parquet(sys.argv[1]).each(dict).save(sys.argv[1] + ".parquet", workers=0)
        print(pyarrow.total_allocated_bytes())
    """
    assert int(run_python(code, path)) < 3 << 20
