"""From a span of a Parquet file's rows to batches. One worker decodes a row group, and all make its records."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import pyarrow as pa

from blockalloc.core.notices import Notices
from blockalloc.core.spans import END
from blockalloc.formats.batch import Batch
from blockalloc.formats.parquet.batches import ArrowLayout
from blockalloc.formats.parquet.file import SMALL_GROUP_BYTES, Decoded, ParquetFile
from blockalloc.io.buffer import ByteSource
from blockalloc.io.parts import Part
from blockalloc.io.readers import Reader

_MOST_THREADS = 8


class ParquetReader(Reader):
    def __init__(
        self,
        source: ByteSource,
        file: ParquetFile,
        part: Part,
        names: list[str],
        partitions: dict[str, str | None],
        notices: Notices,
    ) -> None:
        """A batch has the columns with these `names`, of which the `partitions` are not in the file."""
        self.source, self._file, self._part, self._notices = source, file, part, notices
        self._names, self._partitions = names, partitions
        self._held = pa.Table.from_batches([], file.schema)  # decoded rows, from `_row` on
        self.layout = ArrowLayout(self._completed(self._held), 0)
        self.stored = self._row = 0
        self._row_bytes = 1.0  # of those
        self._tables: Iterator[Decoded] | None = None
        self._threads, self._pool = 1, ThreadPoolExecutor(_MOST_THREADS)

    def seek(self, start: int, stop: int, claim_stop: int, ahead_bytes: int) -> None:
        edges, group = self._file.edges, bisect_right(self._file.edges, start) - 1
        if self._tables is None or not edges[group] <= self._row <= start or stop > self.stop:
            self._tables = self._decode(range(group, min(bisect_left(edges, stop), len(edges) - 1)))
            self._row, self._held = edges[group], self._held.slice(0, 0)
        self.offset, self.stop = start, stop
        while self._row < min(start, edges[-1]):
            self._take(start - self._row)
        if self._part.stored_bytes(start, stop) < self._part.size:
            self.stored = self._stored_at(start)

    def read(self, run_bytes: int, batch_bytes: int) -> Batch[Any] | None:
        start, edges = self._row, self._file.edges
        end, group_end = min(self.stop, edges[-1]), edges[min(bisect_right(edges, start), len(edges) - 1)]
        tables, size, most = list[pa.Table](), 0.0, min(run_bytes, batch_bytes or run_bytes)
        while self._row < end and (not tables or most - size > run_bytes // 2):
            tables.append(self._take(end - self._row, most - size))
            size += tables[-1].num_rows * self._row_bytes
            if self._row == group_end or not tables[-1].num_columns:
                break
        self.exclusive = self._row < end
        self.offset = self._row if self.exclusive else self.stop
        if self._part.stored_bytes(start, self.stop):
            self.stored = max(self.stored, self._stored_at(self.offset))
        if not tables:
            return None
        table = self._completed(pa.concat_tables(tables) if tables[1:] else tables[0])
        return ArrowLayout(table, start, size / table.num_rows).batch(self.source.name, self._notices)

    def use_threads(self, threads: int) -> None:
        self._threads = min(threads, _MOST_THREADS)

    def recount(self) -> None:
        self.stored = 0

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
        self._tables = None
        self.source.close()

    def _stored_at(self, row: int) -> int:
        return stored_before(row, self._file.edges[-1], self._part.size)

    def _take(self, most_rows: int, most_bytes: float = END) -> pa.Table:
        assert self._tables
        while not self._held.num_rows:
            self._held, self._row_bytes = next(self._tables)
        held = self._held
        count = max(1, min(most_rows, held.num_rows, int(most_bytes / self._row_bytes)))
        self._held, self._row = held.slice(count, held.num_rows - count), self._row + count
        return held.slice(0, count)

    def _decode(self, groups: range) -> Iterator[Decoded]:
        """While other workers are waiting, threads decode the next row groups, or as much of each as is small."""
        begun: dict[int, Future[tuple[list[Decoded], Iterator[Decoded]]]] = {}
        for index, group in enumerate(groups):
            self._file.fetch_ahead(groups[index : index + self._threads + 1])
            for later in groups[index : index + self._threads] if self._threads > 1 else ():
                begun[later] = begun.get(later) or self._pool.submit(_begin, self._file.tables(later))
            first, rest = begun.pop(group).result() if group in begun else ([], self._file.tables(group))
            first.reverse()
            while first:
                yield first.pop()
            yield from rest

    def _completed(self, table: pa.Table) -> pa.Table:
        for name, value in self._partitions.items():
            table = table.append_column(name, pa.repeat(pa.scalar(value, pa.string()), table.num_rows))
        return table if table.column_names == self._names else table.select(self._names)


def _begin(tables: Iterator[Decoded]) -> tuple[list[Decoded], Iterator[Decoded]]:
    first, size = [], 0.0
    while size < SMALL_GROUP_BYTES // 2 and (decoded := next(tables, None)) is not None:
        first.append(decoded)
        size += decoded.table.num_rows * decoded.row_bytes
    return first, tables


def stored_before(row: int, rows: int, size: int) -> int:
    """The share of a file's size that the rows before this one stand for."""
    return size if row == END or row >= rows > 0 else size * row // max(1, rows)
