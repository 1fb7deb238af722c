"""Saving records as Parquet. Workers first write Arrow streams, since only the last record settles the schema."""

import contextlib
from bisect import bisect_left
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from blockalloc.core.errors import FormatError
from blockalloc.core.results import PLAIN_TYPES
from blockalloc.formats.batch import Batch
from blockalloc.formats.parquet.arrays import MOST_DEPTH, array_of, plain
from blockalloc.formats.parquet.batches import deserialize, serialize, size_of
from blockalloc.formats.parquet.casts import Misfit, family_of, rows_of, table_of
from blockalloc.formats.parquet.format import NULL_PARTITION
from blockalloc.formats.parquet.schemas import Ranges, ranges_of
from blockalloc.formats.pieces import Whole
from blockalloc.formats.writer import NO_RETURN, HeaderPolicy, SaveOptions, Writer

_GROUP_BYTES, _GROUP_ROWS = 64 << 20, 1 << 20  # at most, before encoding
_JOINED_PIECES = 64  # small pieces are joined so many at a time, since each has its own overhead


class Findings(NamedTuple):
    """What the caller must know of a batch's rows. Given a schema, that is only the last."""

    type: pa.StructType | None
    ranges: Ranges
    repeats_key: bool  # they have the partition column, and it says only what their folders do


class ParquetWriter(Writer):
    has_columns = is_columnar = True

    def __init__(self, options: SaveOptions) -> None:
        if options.excel or options.header == ():
            raise ValueError("`excel` and header=False are for CSV; leave them out")
        if not isinstance(options.schema, pa.Schema | None):
            raise TypeError(f"schema must be made with pyarrow.schema(), and not be {type(options.schema).__name__}")
        super().__init__(options)
        self.copies, self.schema = False, options.schema
        self.partition: str | None = None  # the column that the folders of {key} are named for

    def header_policy(self) -> HeaderPolicy:
        return HeaderPolicy()

    def pieces(self, records: Any, read: Batch[Any], by: Any, names: Any, limit: int) -> list[Any]:
        """The first one's heading is the Findings of them all."""
        if is_table := hasattr(records, "schema"):
            table = pa.table(records)
            records = table.to_pylist() if by else ()
        keys, kept = list[str](), []
        for record in records:
            if by:
                keys.append(_name_of_key(record, by, names))
            kept.append(record if is_table or self.options.unchanged else _snapshot(record))
        with _explaining():
            table = self._conformed(table) if is_table else self._table_of_records(self._as_dicts(kept, read))
            return self._pieces_of(table, keys, limit) if table.num_rows else []

    def _pieces_of(self, table: pa.Table, keys: list[str], limit: int) -> list[Any]:
        if len(set(table.column_names)) < table.num_columns:
            raise FormatError(f"save() cannot write Parquet with one name twice in {table.column_names!r:.200}")
        keyed = list(_by_key(table, keys)) if keys else [("", table)]
        repeats_key = self.partition in table.column_names and all(self._repeats_key(*each) for each in keyed)
        kind, ranges = None, Ranges()
        if self.schema is None:
            rows = rows_of(table)
            kind, ranges = rows.type, ranges_of([rows], ())
        headings = iter([Findings(kind, ranges, repeats_key)])
        return [
            Whole(serialize(some), some.num_rows, next(headings, None), name)
            for name, own in keyed
            for some in _divided(own, limit)
        ]

    def _repeats_key(self, name: str, table: pa.Table) -> bool:
        column = table[self.partition]
        is_text = pa.types.is_null(column.type) or family_of(column.type) == "text"
        return is_text and column.unique().to_pylist() == [None if name == NULL_PARTITION else unquote(name)]

    def _conformed(self, table: pa.Table) -> pa.Table:
        def conform(count: int) -> pa.Table:
            return table_of(rows_of(table.slice(0, count)), self.schema)

        if self.schema is None or table.schema == self.schema:
            return table
        return naming_the_record(conform, table.num_rows, lambda row: table.slice(row, 1).to_pylist()[0])

    def _table_of_records(self, dicts: list[Any]) -> pa.Table:
        def convert(count: int) -> pa.Table:
            rows = array_of(dicts[:count], None if self.schema is None else pa.struct(self.schema))
            return pa.Table.from_struct_array(rows) if self.schema is None else table_of(rows, self.schema)

        return naming_the_record(convert, len(dicts), dicts.__getitem__) if dicts else pa.table({})

    def _as_dicts(self, records: list[Any], read: Batch[Any]) -> list[dict[str, Any]]:
        if set(map(type, records)) <= {dict}:
            return records
        header = self.options.header or (getattr(read, "header", None) if self.options.unchanged else None)
        if header and len(set(header)) < len(header):
            raise FormatError(
                f"save() cannot write Parquet under {list(header)!r:.200}; pass a `header` with no repeat"
            )
        return [_as_dict(plain(record), header) for record in records]


def naming_the_record(attempt: Callable[[int], Any], count: int, record_at: Callable[[int], Any]) -> Any:
    """What an `attempt` on all the records gives. If it fails, the shortest beginning that does so names one."""

    def misfit_in(some: int) -> Misfit | None:
        try:
            attempt(some)
        except Misfit as misfit:
            return misfit
        return None

    try:
        return attempt(count)
    except Misfit as misfit:
        last = bisect_left(range(1, count), True, key=lambda some: misfit_in(some) is not None)
        raise (misfit_in(last + 1) or misfit).error(record_at(last)) from None


@contextlib.contextmanager
def _explaining() -> Iterator[None]:
    try:
        yield
    except Misfit as misfit:
        raise misfit.error() from None
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise FormatError(
            f"save() cannot write Parquet, since pyarrow refuses a column ({error}). Convert it, or pass a `schema`"
        ) from error


def _snapshot(value: Any, depth: int = 0) -> Any:
    """A copy, since a generator may change what it has given. What nests too deeply is refused later."""
    if type(value) in PLAIN_TYPES or depth > 2 * MOST_DEPTH:
        return value
    if type(value := plain(value)) is dict:
        return {key: one if type(one) in PLAIN_TYPES else _snapshot(one, depth + 1) for key, one in value.items()}
    if type(value) is list:
        return value[:] if PLAIN_TYPES.issuperset(map(type, value)) else [_snapshot(one, depth + 1) for one in value]
    return value.copy() if isinstance(value, np.ndarray) else value


def _as_dict(record: Any, header: Any) -> dict[str, Any]:
    if type(record) is dict:
        return record
    if type(record) is list and header:
        if len(record) == len(header):
            return dict(zip(header, record, strict=True))
        raise FormatError(f"save() cannot write the row {record!r:.200} under the {len(header)} names of its header")
    remedy = NO_RETURN if record is None else "Give a dict or a dataclass for each, or lists and a `header`"
    raise TypeError(f"save() cannot write {record!r:.80} as a row of Parquet. {remedy}")


def _name_of_key(record: Any, by: Any, names: Any) -> Any:
    try:
        key = NULL_PARTITION if (key := by(record)) is None else key
    except Exception as error:
        error.add_note("raised by `by`, which `on_error` does not cover; filter such records out first")
        raise
    return names[key] if type(key) is str else names.of(key)


def _by_key(table: pa.Table, keys: list[str]) -> Iterator[tuple[str, pa.Table]]:
    rows: dict[str, list[int]] = {}
    for row, name in enumerate(keys):
        rows.setdefault(name, []).append(row)
    is_gathered = len(rows) == 1 or not table.num_columns
    gathered, start = table if is_gathered else table.take([row for some in rows.values() for row in some]), 0
    for name, some in rows.items():
        yield name, gathered.slice(start, len(some))
        start += len(some)


def _divided(table: pa.Table, limit: int) -> Iterator[pa.Table]:
    size = max(1, table.num_rows * min(limit, _GROUP_BYTES // 4) // size_of(table))
    return (table.slice(start, min(size, table.num_rows - start)) for start in range(0, table.num_rows, size))


def encode_file(schema: pa.Schema, left_out: str | None, streams: str, target: str) -> None:
    """Write a file of Arrow streams as Parquet, without the column `left_out`."""
    options = {"compression": "zstd", "write_page_checksum": True}
    with (
        _explaining(),
        pa.OSFile(streams) as source,
        pa.OSFile(target, "wb") as sink,
        pq.ParquetWriter(sink, schema, **options) as out,
    ):
        group: list[pa.Table] = []
        size = rows = 0
        for table in _tables_in(source, schema, left_out):
            group.append(table)
            size, rows = size + table.nbytes, rows + table.num_rows
            if size >= _GROUP_BYTES or rows >= _GROUP_ROWS:
                out.write_table(pa.concat_tables(group).unify_dictionaries(), rows)
                group, size, rows = [], 0, 0
        if group:
            out.write_table(pa.concat_tables(group).unify_dictionaries(), rows)


def _tables_in(source: pa.NativeFile, schema: pa.Schema, left_out: str | None) -> Iterator[pa.Table]:
    end, tables = source.size(), list[pa.Table]()
    while (start := source.tell()) < end:
        table = deserialize(source)
        table = table.select([name for name in table.column_names if name != left_out])
        if not schema:
            raise FormatError("save() cannot write Parquet with no columns, but the records are empty; pass `schema`")
        tables.append(table if table.schema == schema else table_of(rows_of(table), schema))
        if len(tables) == _JOINED_PIECES or source.tell() == end or source.tell() - start > _GROUP_BYTES >> 10:
            joined = pa.concat_tables(tables)
            yield joined.combine_chunks() if len(tables) > 1 else joined
            tables = []
