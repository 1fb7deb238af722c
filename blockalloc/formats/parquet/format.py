"""Reading Parquet. A file is a part whose offsets are rows, and which is divided at its row groups."""

import copy
import marshal
from collections.abc import Iterable, Sequence
from typing import Any, Self, cast
from urllib.parse import unquote

from blockalloc.core.errors import FormatError
from blockalloc.core.notices import Notices
from blockalloc.core.spans import END
from blockalloc.formats.base import Format, column_names
from blockalloc.formats.batch import Batch, layout_of
from blockalloc.formats.parquet.batches import ArrowLayout, deserialize, serialize
from blockalloc.formats.parquet.file import ParquetFile
from blockalloc.formats.parquet.reader import ParquetReader, stored_before
from blockalloc.io.buffer import ReadBuffer
from blockalloc.io.opening import open_records
from blockalloc.io.parts import DividedPart, Part
from blockalloc.io.staging.keys import EMPTY_KEY

NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def partition_value(text: str) -> str | None:
    """What follows the = in a folder's name stands for."""
    return {NULL_PARTITION: None, EMPTY_KEY: ""}.get(text, unquote(text))


def _size_of_batch(batch: Batch[Any]) -> int:
    return int(batch.count() * _row_bytes(batch))


def _row_bytes(batch: Batch[Any]) -> float:
    return cast(ArrowLayout, layout_of(batch)).row_bytes


class ParquetFormat(Format):
    suffix, unit, structured, fallible, is_columnar = ".jsonl", "row", True, True, True
    size_of = staticmethod(_size_of_batch)

    def __init__(self, columns: Iterable[str] | None, roots: Sequence[str]) -> None:
        """Folders below the `roots` may stand for columns."""
        self._columns = None if columns is None else column_names(columns)
        self._roots, self._only_counts = roots, False
        self.options = "parquet()" if columns is None else f"parquet(columns={self._columns!r})"

    def member_suffix(self) -> str:
        return ".parquet"

    def for_counting(self) -> Self:
        counting = copy.copy(self)
        counting._only_counts, counting.fallible = True, False
        return counting

    def inspect(self, buffer: ReadBuffer, block_bytes: int) -> tuple[Part, None]:
        file = self._open(buffer)[0]
        return _RowsPart(buffer.source.name, buffer.source.size, file.divisions(), file.edges[-1]), None

    def reader(self, buffer: ReadBuffer, layout: Any, part: Part, index: int) -> ParquetReader:
        file, names, partitions = self._open(buffer)
        return ParquetReader(buffer.source, file, part, names, partitions, buffer.notices)

    def check_pipe(self, name: str) -> None:
        raise FormatError(f"parquet() cannot read {name}, a pipe, since a file is read from its end; pass its path")

    def pack(self, batch: Batch[Any]) -> tuple[bytes, memoryview]:
        return marshal.dumps((batch.path, batch.start, _row_bytes(batch))), serialize(batch.arrow)

    def unpack(self, description: bytes, data: memoryview, notices: Notices) -> Batch[Any]:
        path, start, row_bytes = marshal.loads(description)
        return ArrowLayout(deserialize(data), start, row_bytes).batch(path, notices)

    def _open(self, buffer: ReadBuffer) -> tuple[ParquetFile, list[str], dict[str, str | None]]:
        """The file, the names of a batch's columns, and the values of those that its folders give."""
        path, columns = buffer.source.name, self._columns
        try:
            file = ParquetFile(buffer.source, [] if self._only_counts else columns, buffer.notices)
        except FormatError:
            open_records(buffer, whole=True)  # only now, since the head of a remote file costs a request
            raise
        partitions = {name: value for name, value in self._partitions(path).items() if name not in file.names}
        known = [*file.names, *partitions]
        for name in columns or ():
            if name not in known:
                raise FormatError(f"{path} has no column {name!r}; choose `columns` from {known!r:.500}")
        names = [] if self._only_counts else known if columns is None else columns
        return file, names, {name: value for name, value in partitions.items() if name in names}

    def _partitions(self, path: str) -> dict[str, str | None]:
        below = next((path.removeprefix(root) for root in self._roots if path.startswith(root)), "")
        pairs = (folder.partition("=") for folder in below.split("/")[:-1])
        return {unquote(name): partition_value(value) for name, is_pair, value in pairs if is_pair and name}


class _RowsPart(DividedPart):
    """A file whose footer has been read. A shard has the share of its rows that it has of its bytes."""

    def __init__(self, path: str, size: int, edges: list[int], rows: int) -> None:
        super().__init__(path, size, edges, [])
        self._rows = rows

    def __reduce__(self) -> tuple[Any, ...]:
        return _RowsPart, (self.path, self.size, self.edges, self._rows)

    def stored_bytes(self, start: int, stop: int) -> int:
        return stored_before(stop, self._rows, self.size) - stored_before(start, self._rows, self.size)

    def may_run_ahead(self, start: int) -> bool:
        return super().may_run_ahead(self.stored_bytes(0, start))

    def within(self, start: int, stop: int) -> tuple[int, int]:
        return self._row_at(start), self._row_at(stop)

    def _row_at(self, offset: int) -> int:
        return END if offset >= self.size else self._rows * offset // self.size
