"""One Parquet file: its footer, and its row groups as tables of bounded size."""

import contextlib
import io
import itertools
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from blockalloc.core.errors import BlockallocError, FormatError, shown
from blockalloc.core.notices import Notices
from blockalloc.formats.parquet.batches import leaves_of, size_of
from blockalloc.formats.signatures import refuse_failed_download
from blockalloc.io.buffer import ByteSource
from blockalloc.io.opening import HEAD_BYTES
from blockalloc.io.parts import choose_edges

TABLE_BYTES = 1 << 20  # about this much is decoded at a time
SMALL_GROUP_BYTES = 64 << 20  # a row group of up to this size may be held whole

_FIRST_ROWS, _MOST_ROWS = 64, 1 << 17
_LOCAL_READ_BYTES, _REQUEST_BYTES = 1 << 20, 8 << 20
_CHECKED_CHUNKS = 500  # at least the first row group's
_GAP_BYTES = 1024  # columns that lie this close are fetched together


class Decoded(NamedTuple):
    table: pa.Table
    row_bytes: float


class ParquetFile:
    """`columns` may name some that it does not have. None is all."""

    def __init__(self, source: ByteSource, columns: Sequence[str] | None, notices: Notices) -> None:
        self._notices = notices
        self._source, self._is_remote = source, source.file.remote is not None  # type: ignore[attr-defined]
        self._fetched: dict[tuple[int, int], Future[bytes]] = {}
        self._metadata: Any = None
        with self._explaining():
            self._metadata = (opened := self._open()).metadata
            whole = opened.schema_arrow
        self.names = whole.names
        if len(set(self.names)) < len(self.names):
            twice = next(name for name in self.names if self.names.count(name) > 1)
            raise FormatError(f"{source.name} has two columns named {twice!r}, which one dict cannot hold; rename one")
        chosen = self.names if columns is None else [name for name in columns if name in self.names]
        self.schema = whole if columns is None else pa.schema(map(whole.field, chosen), whole.metadata)
        places, paths = {name: place for place, name in enumerate(chosen)}, opened.reader.column_paths
        leaves = sorted((places[path[0]], leaf) for leaf, path in enumerate(paths) if path[0] in places)
        self._leaves = [leaf for _, leaf in leaves]
        self._groups = [self._metadata.row_group(number) for number in range(self._metadata.num_row_groups)]
        self.edges = list(itertools.accumulate((group.num_rows for group in self._groups), initial=0))
        with self._explaining():
            self._check_chunks()
        self._int96 = [leaf for leaf in self._leaves if self._metadata.schema.column(leaf).physical_type == "INT96"]

    def is_small(self, group: int) -> bool:
        chunks = map(self._groups[group].column, self._leaves)
        return sum(chunk.total_uncompressed_size for chunk in chunks) <= SMALL_GROUP_BYTES

    def divisions(self) -> list[int]:
        """The rows at which another worker may begin. Each has enough before it to be worth opening the file for."""
        sizes = [sum(group.column(leaf).total_compressed_size for leaf in self._leaves) for group in self._groups[:-1]]
        edges = choose_edges(self.edges[1:-1], sizes, 4 * _REQUEST_BYTES if self._is_remote else _LOCAL_READ_BYTES)
        return sorted(set(edges) - {0, self.edges[-1]})

    def fetch_ahead(self, groups: range) -> None:
        """Of a remote file: request these groups' columns side by side, and let go of all others."""
        if self._is_remote:
            remote, fetched = self._source.file.remote, self._fetched  # type: ignore[attr-defined]
            ranges = [stretch for group in groups if self.is_small(group) for stretch in self._ranges(group)]
            self._fetched = {stretch: fetched.get(stretch) or remote.fetch(*stretch) for stretch in ranges}

    def tables(self, group: int) -> Iterator[Decoded]:
        """A row group's rows. Any thread may ask for them."""
        left, size = self._groups[group].num_rows, _FIRST_ROWS
        if not self._leaves:
            for start in range(0, left, _MOST_ROWS):
                yield Decoded(_rows_of_nothing(min(_MOST_ROWS, left - start)), 1)
            return
        with self._explaining():
            self._check_int96(group)
            reader = self._open().reader
            for batch in reader.iter_batches(size, [group], self._leaves, use_threads=False):
                # Only decoding tells a row's size, since a page's dictionary may stand for very long values.
                table = pa.Table.from_batches([batch])
                row_bytes = size_of(table) / max(1, table.num_rows)
                size = max(1, min(int(TABLE_BYTES / row_bytes), 16 * size, _MOST_ROWS))
                reader.set_batch_size(size)
                left -= batch.num_rows
                yield Decoded(table, row_bytes)
            if left:
                raise pa.ArrowInvalid(f"row group {group} does not have the number of rows that the footer gives")

    def read(self, start: int, stop: int) -> Any:
        if not self._is_remote:
            return self._source.read(start, stop - start)
        from blockalloc.io.remote.requests import wait

        pieces, fetched = [], self._fetched
        while start < stop:
            first, last = next((held for held in fetched if held[0] <= start < held[1]), (start, stop))
            request = fetched.get((first, last)) or self._source.file.remote.fetch(start, stop)  # type: ignore[attr-defined]
            pieces.append(memoryview(wait(request))[start - first : stop - first])
            start = last
        return b"".join(pieces)

    def _check_chunks(self) -> None:
        """pyarrow aborts the process if asked about a chunk that is at odds with the schema, but raises if it reads."""
        reader = pq.ParquetFile(_Unreadable(self, self._source.size), metadata=self._metadata, pre_buffer=False).reader
        count = min(len(self._groups), max(1, _CHECKED_CHUNKS // max(1, len(self._leaves))))
        for group, leaf in itertools.product(range(count), self._leaves):
            with contextlib.suppress(_WouldRead):
                next(reader.iter_batches(1, [group], [leaf], use_threads=False), None)

    def _check_int96(self, group: int) -> None:
        """pyarrow reads these timestamps as nanoseconds, which wrap round."""
        reader = self._open(coerce_int96_timestamp_unit="ms").reader if self._int96 else None
        for batch in reader.iter_batches(_MOST_ROWS, [group], self._int96, use_threads=False) if reader else ():
            for name, column in zip(batch.column_names, batch.columns, strict=True):
                moments = (leaf.drop_null() for leaf in leaves_of(column) if pa.types.is_timestamp(leaf.type))
                if any((abs(leaf.view(pa.int64()).to_numpy()) > (1 << 63) // 10**6).any() for leaf in moments):
                    self._notices["int96"] = (
                        f"{self._source.name} has INT96 timestamps before 1677 or after 2262 in {name!r}, which "
                        "pyarrow reads as other dates. Leave it out of `columns`, or rewrite the file after "
                        "pyarrow.parquet.read_table(path, coerce_int96_timestamp_unit='us')"
                    )

    def _open(self, **options: Any) -> pq.ParquetFile:
        return pq.ParquetFile(
            _Window(self, self._source.size),
            metadata=self._metadata,
            buffer_size=_REQUEST_BYTES if self._is_remote else _LOCAL_READ_BYTES,
            pre_buffer=False,
            page_checksum_verification=True,
            **options,
        )

    def _ranges(self, group: int) -> Iterator[tuple[int, int]]:
        joined: list[list[int]] = []
        for chunk in map(self._groups[group].column, sorted(self._leaves)):
            start = min(filter(None, [chunk.dictionary_page_offset, chunk.data_page_offset]), default=0)
            if not (joined and 0 <= start - joined[-1][1] <= _GAP_BYTES):
                joined.append([start, start])
            joined[-1][1] = min(start + chunk.total_compressed_size, self._source.size)
        for start, stop in joined:
            yield from ((at, min(at + _REQUEST_BYTES, stop)) for at in range(start, stop, _REQUEST_BYTES))

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError, UnicodeError) as error:
            if isinstance(error, BlockallocError | MemoryError) or getattr(error, "errno", None):
                raise  # the reading failed, and not the decoding
            raise FormatError(f"{self._source.name} {self._diagnose(error)}") from error

    def _diagnose(self, error: Exception) -> str:
        size = self._source.size
        head, tail = bytes(self.read(0, min(size, HEAD_BYTES))), bytes(self.read(max(0, size - 4), size))
        refuse_failed_download(self._source.name, head, True, False)
        if tail == b"PARE" or "crypt" in str(error).lower():
            return "is an encrypted Parquet file; decrypt it with pyarrow first"
        if not head:
            return "is empty, although even a Parquet file with no rows has a footer; fetch or write it again"
        if not head.startswith(b"PAR1"):
            return f"is not a Parquet file: it begins with {shown(head[:16])}. Leave it out, or unpack it first"
        if tail != b"PAR1":
            return "is a Parquet file with no footer, so it is truncated or still being written; fetch it again"
        return f"is a Parquet file that is damaged, or that pyarrow cannot read ({str(error).strip()})"


def _rows_of_nothing(count: int) -> pa.Table:
    return pa.table({"": pa.nulls(count)}).select([])


class _Window(io.RawIOBase):
    """What pyarrow reads through. Each decoder has its own, since it seeks."""

    def __init__(self, file: ParquetFile, size: int) -> None:
        self._file, self._size, self._offset = file, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._offset = offset + (0, self._offset, self._size)[whence]
        return self._offset

    def read(self, size: int = -1) -> Any:
        start, self._offset = self._offset, min(self._size, self._size if size < 0 else self._offset + size)
        return self._file.read(start, self._offset) if start < self._offset else b""


class _WouldRead(Exception):
    pass


class _Unreadable(_Window):
    def read(self, size: int = -1) -> Any:
        raise _WouldRead
