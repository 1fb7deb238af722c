"""Saving records as Parquet. Workers first write Arrow streams, since only the last record settles the schema."""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from blockalloc.core.errors import FormatError
from blockalloc.formats.batch import Batch, layout_of
from blockalloc.formats.parquet.arrays import array_of, plain, table_of_columns
from blockalloc.formats.parquet.batches import serialize, size_of
from blockalloc.formats.parquet.casts import Misfit, explaining, family_of, rows_of, table_of
from blockalloc.formats.parquet.cells import snapshot, types_of
from blockalloc.formats.parquet.format import NULL_PARTITION, partition_value
from blockalloc.formats.parquet.rowgroups import GROUP_BYTES, narrowed
from blockalloc.formats.parquet.schemas import MOST_COLUMNS, Ranges, ranges_of
from blockalloc.formats.pieces import Whole, name_of_key
from blockalloc.formats.writer import NO_RETURN, HeaderPolicy, SaveOptions, Writer, check_renaming


class Findings(NamedTuple):
    """What the caller must know of a batch's rows. Given a schema, that is only the last."""

    type: pa.StructType | None
    ranges: Ranges
    repeats_key: bool  # they have the partition column, and it says only what their folders do


class ParquetWriter(Writer):
    has_columns = is_columnar = True
    key_for_none, reserved_in_keys = NULL_PARTITION, "="

    def __init__(self, options: SaveOptions) -> None:
        if options.excel or options.header == ():
            raise ValueError("`excel` and header=False are for CSV; leave them out")
        if not isinstance(options.schema, pa.Schema | None):
            raise TypeError(f"schema must be made with pyarrow.schema(), and not be {type(options.schema).__name__}")
        super().__init__(options)
        self.copies, self.schema = False, options.schema
        self.keeps_categories = False  # each record comes of its batch's rows, whose ordered dictionaries so hold
        self.partition: str | None = None  # the column that the folders of {key} are named for

    def header_policy(self) -> HeaderPolicy:
        return HeaderPolicy()

    def pieces(self, records: Any, read: Batch[Any], by: Any, names: Any, limit: int) -> list[Any]:
        """The first one's heading is the Findings of them all."""
        if self.options.is_spilled and not (by or self.options.header):
            columns = layout_of(records).take_columns(records, MOST_COLUMNS)
            records = table_of_columns(columns) if columns else records
        if is_table := hasattr(records, "schema"):
            table = records if isinstance(records, pa.Table) else pa.table(records)
            records = table.to_pylist() if by else ()
        keys, kept, may_change = list[str](), [], not (is_table or self.options.unchanged or self.options.is_spilled)
        if by or may_change:
            for record in records:
                if by:
                    keys.append(name_of_key(record, by, names))
                kept.append(snapshot(record, plain) if may_change else record)
        else:
            kept = list(records)
        with explaining():
            table = self._conformed(table) if is_table else self._table_of_records(self._as_dicts(kept, read))
            if self.keeps_categories and not is_table and table.num_rows:
                table = _with_categories(table, read.arrow)
            return (
                self._pieces_of(table, keys, limit) if table.num_rows or (is_table and table.schema and not by) else []
            )

    def _pieces_of(self, table: pa.Table, keys: list[str], limit: int) -> list[Any]:
        if len(set(table.column_names)) < table.num_columns:
            raise FormatError(f"save() cannot write Parquet with one name twice in {table.column_names!r:.200}")
        staged = narrowed(table)
        keyed = list(_by_key(staged, keys)) if keys else [("", staged)]
        repeats_key = self.partition in table.column_names and all(self._repeats_key(*each) for each in keyed)
        kind, ranges = None, Ranges()
        if self.schema is None:
            rows = rows_of(table)
            kind, ranges = rows.type, ranges_of([rows], ())
        headings = iter([Findings(kind, ranges, repeats_key)])
        growth = 1 if staged is table else size_of(table) / size_of(staged)
        return [
            Whole(data := serialize(some), some.num_rows, next(headings, None), name, int(len(data) * growth))
            for name, own in keyed
            for some in _divided(own, max(1, int(min(limit, GROUP_BYTES // 4) / growth)))
        ]

    def _repeats_key(self, name: str, table: pa.Table) -> bool:
        column = table[self.partition]
        is_text = pa.types.is_null(column.type) or family_of(column.type) == "text"
        return is_text and column.unique().to_pylist() == [partition_value(name)]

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
        if types_of(records) <= {dict} and not self.options.header:
            return records
        own = getattr(read, "header", None) if self.options.unchanged else None
        if own and self.options.header and list in types_of(records):
            check_renaming(own, self.options.header)
        header = self.options.header or own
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


def _as_dict(record: Any, header: Any) -> dict[str, Any]:
    if type(record) is dict:
        for name in record.keys() - set(header) if header else ():
            raise FormatError(f"save() cannot write the key {name!r:.80}, which `header` lacks; add it, or drop it")
        return dict.fromkeys(header or ()) | record
    if type(record) is list and header:
        if len(record) == len(header):
            return dict(zip(header, record, strict=True))
        raise FormatError(f"save() cannot write the row {record!r:.200} under the {len(header)} names of its header")
    remedy = NO_RETURN if record is None else "Give a dict or a dataclass for each, or lists and a `header`"
    raise TypeError(f"save() cannot write {record!r:.80} as a row of Parquet. {remedy}")


def _with_categories(table: pa.Table, source: pa.Table) -> pa.Table:
    """With the source's own ordered dictionaries, since a record does not know the order of its categories."""
    for place, field in enumerate(table.schema):
        if pa.types.is_dictionary(field.type) and field.type.ordered and field.name in source.column_names:
            values = table[place].combine_chunks().dictionary_decode()
            categories = source[field.name].combine_chunks().dictionary.cast(values.type)
            if (indices := pc.index_in(values, categories, skip_nulls=True)).null_count > values.null_count:
                raise Misfit((field.name,), "has a value outside its ordered categories", "Change records in each()")
            column = pa.DictionaryArray.from_arrays(indices.cast(field.type.index_type), categories, ordered=True)
            table = table.set_column(place, field, column)
    return table


def _by_key(table: pa.Table, keys: list[str]) -> Iterator[tuple[str, pa.Table]]:
    rows: dict[str, list[int]] = {}
    for row, name in enumerate(keys):
        rows.setdefault(name, []).append(row)
    gathered, start = table, 0
    if len(rows) > 1 and table.num_columns:
        order = array_of([row for some in rows.values() for row in some], None)
        try:
            gathered = table.take(order)
        except pa.ArrowNotImplementedError:  # for views
            gathered = pa.concat_tables(table.slice(row, 1) for row in order.to_pylist()).combine_chunks()
    for name, some in rows.items():
        yield name, gathered.slice(start, len(some))
        start += len(some)


def _divided(table: pa.Table, limit: int) -> Iterator[pa.Table]:
    if table.get_total_buffer_size() <= limit:  # which is quick to tell
        return iter([table])
    size = max(1, table.num_rows * limit // size_of(table))
    return (table.slice(start, min(size, table.num_rows - start)) for start in range(0, table.num_rows, size))
