"""From staged Arrow streams to Parquet's row groups."""

import contextlib
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from blockalloc.core.errors import FormatError
from blockalloc.formats.parquet.batches import deserialize
from blockalloc.formats.parquet.casts import explaining, rows_of, table_of
from blockalloc.formats.parquet.footers import split_file

GROUP_BYTES, GROUP_ROWS = 64 << 20, 1 << 20  # about, before encoding

_JOINED_PIECES = 64  # small pieces are joined so many at a time, since each has its own overhead
_OPTIONS = {"compression": "zstd", "write_page_checksum": True, "write_page_index": False}  # an index has offsets
_WIDE_LIST, _NARROW_LISTS = pa.list_(pa.int64()), (pa.list_(pa.uint16()), pa.list_(pa.int32()))


def narrowed(table: pa.Table) -> pa.Table:
    """For staging, where lists of tokens would otherwise take four times the room and time."""
    for place, field in enumerate(table.schema):
        for kind in _NARROW_LISTS if field.type == _WIDE_LIST else ():
            with contextlib.suppress(pa.ArrowInvalid):
                table = table.set_column(place, field.with_type(kind), table[place].cast(kind))
                break
    return table


def _widened(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """More quickly than by conforming it."""
    for place, field in enumerate(table.schema):
        if field.type in _NARROW_LISTS and (wanted := schema.field(field.name)).type == _WIDE_LIST:
            table = table.set_column(place, wanted, table[place].cast(wanted.type))
    return table


def encode_stretch(schema: pa.Schema, left_out: str | None, streams: Any) -> tuple[memoryview, bytes]:
    """The pages and the footer for a buffer of streams, without the column `left_out`."""
    sink, group, size = pa.BufferOutputStream(), list[pa.Table](), 0
    with explaining(), pq.ParquetWriter(sink, schema, **_OPTIONS) as out:
        for table in _tables_in(pa.BufferReader(streams), schema, left_out):
            group.append(table)
            if (size := size + table.get_total_buffer_size()) >= 2 * GROUP_BYTES:  # new columns' nulls count too
                _write_group(out, group)
                group, size = [], 0
        if group:
            _write_group(out, group)
    return split_file(memoryview(sink.getvalue()).cast("B"))


def _write_group(out: pq.ParquetWriter, tables: list[pa.Table]) -> None:
    table = pa.concat_tables(tables).unify_dictionaries()
    if table.num_rows:
        out.write_table(table, -(table.num_rows // -max(1, table.num_rows // GROUP_ROWS)))


def _tables_in(source: pa.NativeFile, schema: pa.Schema, left_out: str | None) -> Iterator[pa.Table]:
    end, tables = source.size(), list[pa.Table]()
    while (start := source.tell()) < end:
        table = deserialize(source)
        table = table.select([name for name in table.column_names if name != left_out])
        if not schema:
            raise FormatError("save() cannot write Parquet with no columns, but the records are empty; pass `schema`")
        table = _widened(table, schema)
        tables.append(table if table.schema == schema else table_of(rows_of(table), schema))
        if source.tell() - start > GROUP_BYTES >> 10:
            yield from _joined(tables[:-1])
            yield tables[-1]
            tables = []
        elif len(tables) == _JOINED_PIECES or source.tell() == end:
            yield from _joined(tables)
            tables = []


def _joined(tables: list[pa.Table]) -> list[pa.Table]:
    return [pa.concat_tables(tables).combine_chunks()] if len(tables) > 1 else tables
