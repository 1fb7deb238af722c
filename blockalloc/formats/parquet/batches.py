"""Batches of Arrow rows, which become Python objects only when they are iterated over."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NoReturn

import pyarrow as pa

from blockalloc.core.errors import Fault
from blockalloc.core.notices import Notices
from blockalloc.formats.batch import Batch, BatchWithoutBytes, Layout, notices_of
from blockalloc.formats.parquet.casts import is_list, unwrapped

_CONVERTED_ROWS = 256  # at a time, since a slow step leaves most of a batch for later
_CODED_ROW_BYTES = 32
_FINE_TIME = pa.time64("ns")
_UNCONVERTIBLE = (ValueError, OverflowError, LookupError, pa.ArrowException)


class ArrowLayout(Layout):
    """The rows of one batch, and of those that are cut from it."""

    record_bytes = 1

    def __init__(self, table: pa.Table, start: int, row_bytes: float = 1) -> None:
        self._table, self.start, self.row_bytes = table, start, row_bytes
        self._has_fine_times = any(_holds(kind, _is_fine_time) for kind in table.schema.types)

    def batch(self, path: str, notices: Notices) -> Batch[Any]:
        return ArrowBatch(self, path, self.start, self.start + self._table.num_rows, notices)

    def empty_batch(self, path: str) -> Batch[Any]:
        return ArrowBatch(self, path, self.start, self.start, {})

    def narrow(self, batch: Batch[Any], start: int, stop: int) -> Batch[Any]:
        return ArrowBatch(self, batch.path, start, stop, notices_of(batch))

    def move(self, distance: int) -> None:
        self.start += distance

    def arrow(self, stretches: Iterable[tuple[int, int]]) -> pa.Table:
        first, *others = (self._rows(start, stop) for start, stop in stretches)
        return pa.concat_tables([first, *others]) if others else first

    def data_of(self, batch: Batch[Any], start: int, stop: int) -> bytes:
        row = self._rows(start, stop)
        cells = {name: _value_or_type(column) for name, column in zip(row.column_names, row.columns, strict=True)}
        return repr(cells).encode(errors="backslashreplace")

    def records(self, batch: Batch[Any]) -> Iterator[Any]:
        path, end = batch.path, batch.stop  # the batch holds its iterator, which so must not hold the batch

        def convert(start: int) -> Iterable[Any]:
            stop = min(start + _CONVERTED_ROWS, end)
            try:
                rows = self._rows(start, stop)
                return (_exact(rows) if self._has_fine_times else rows).to_pylist()  # type: ignore[no-any-return]
            except _UNCONVERTIBLE:  # unlike a generator, a map carries on after an exception
                return map(functools.partial(self._record, path), range(start, stop))

        return itertools.chain.from_iterable(map(convert, range(batch.start, end, _CONVERTED_ROWS)))

    def count(self, batch: Batch[Any]) -> int:
        return batch.stop - batch.start

    def _rows(self, start: int, stop: int) -> pa.Table:
        return self._table.slice(start - self.start, stop - start)

    def _record(self, path: str, row: int) -> dict[str, Any]:
        record, table = {}, self._rows(row, row + 1)
        for name, column in zip(table.column_names, table.columns, strict=True):
            try:
                record[name] = _exact(pa.table({name: column}))[0][0].as_py()
            except _UNCONVERTIBLE as error:
                problem = f"has a value that Python cannot hold in the column {name!r} ({error})"
                remedy = (
                    ". Read it through batch.arrow, leave it out of `columns`, or set the row aside with `on_error`"
                )
                raise Fault(path, row, problem, remedy, unit="row").error() from error
        return record


def _exact(table: pa.Table) -> pa.Table:
    """It raises for a time of day with nanoseconds, which pyarrow would drop."""
    for column in table.columns:
        for leaf in leaves_of(column.combine_chunks()) if _holds(column.type, _is_fine_time) else ():
            if _is_fine_time(leaf.type):
                leaf.cast(pa.time64("us"))
    return table


def _is_fine_time(kind: pa.DataType) -> bool:
    return bool(kind == _FINE_TIME)


def leaves_of(array: pa.Array) -> Iterator[pa.Array]:
    """Its values that are neither lists nor structs, at any depth."""
    if pa.types.is_struct((array := unwrapped(array)).type) or is_list(array.type):
        for inner in [array.flatten()] if is_list(array.type) else array.flatten():
            yield from leaves_of(inner)
    else:
        yield array


def _value_or_type(cell: pa.ChunkedArray) -> Any:
    try:
        return cell[0].as_py()
    except _UNCONVERTIBLE:
        return cell.type


class ArrowBatch(BatchWithoutBytes):  # type: ignore[misc]
    """A batch that has columns, and no bytes."""

    __slots__ = ()

    @property
    def buffer(self) -> NoReturn:  # type: ignore[override]
        raise AttributeError(
            "a batch of parquet() has no .buffer, .data, .array or .open(); iterate over it, or use batch.arrow"
        )

    def __repr__(self) -> str:
        return f"<Batch of {self.path!r}, {self.count()} rows from row {self.start}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Batch cannot leave its process; send list(batch) or batch.arrow")


def size_of(table: pa.Table) -> int:
    """About the bytes of its rows, at least one for each. Every slice has all of a dictionary, so that is left out."""
    is_coded = pa.types.is_dictionary
    sizes = (_CODED_ROW_BYTES * len(each) if _holds(each.type, is_coded) else each.nbytes for each in table.columns)
    return max(1, sum(sizes), table.num_rows)


@functools.lru_cache(1024)
def _holds(kind: pa.DataType, is_sought: Callable[[pa.DataType], bool]) -> bool:
    return is_sought(kind) or any(_holds(kind.field(at).type, is_sought) for at in range(kind.num_fields))


def serialize(table: pa.Table) -> memoryview:
    """As one stream in Arrow's IPC format."""

    def write(sink: pa.NativeFile) -> pa.NativeFile:
        with pa.ipc.new_stream(sink, table.schema) as stream:
            stream.write_table(table)
        return sink

    data = pa.allocate_buffer(write(pa.MockOutputStream()).size())  # one that grew would be copied again and again
    write(pa.FixedSizeBufferWriter(data))
    return memoryview(data).cast("B")


def deserialize(data: Any) -> pa.Table:
    """The first stream of some bytes, or the next of a file."""
    return pa.ipc.open_stream(data).read_all()
