"""Formats in plain Python, whose offsets count items. One worker divides a file, and every worker parses."""

import io
import itertools
from collections.abc import Iterator
from typing import Any, BinaryIO

from blockalloc.formats.base import Format
from blockalloc.formats.batch import Batch, Layout, bytes_between
from blockalloc.formats.opening import open_decompressed
from blockalloc.io.buffer import ReadBuffer
from blockalloc.io.parts import Part, SequentialPart
from blockalloc.io.readers import Reader


class ItemFormat(Format):
    """A subclass gives `options`, `split` and `parse`. Its files may be compressed or remote, or be pipes."""

    unit = "item"
    fallible = True

    def split(self, file: BinaryIO) -> Iterator[bytes]:
        """The bytes of each item of an open file. An error here ends the scan."""
        raise NotImplementedError

    def parse(self, item: bytes) -> Any:
        """An item's record. An error here makes it a bad record."""
        raise NotImplementedError

    def inspect(self, buffer: ReadBuffer, block_bytes: int) -> tuple[Part, None]:
        return SequentialPart(buffer.source.name, buffer.source.size), None

    def reader(self, buffer: ReadBuffer, layout: Any, part: Part, index: int) -> Reader:
        open_decompressed(buffer, whole=True)
        return _ItemReader(self, buffer, part.size)


class _ItemLayout(Layout):
    """The layout of one batch: the number of its first item, and where each begins and the last ends."""

    record_bytes = 1

    def __init__(self, format: ItemFormat, start: int, edges: list[int]) -> None:
        self._format, self.start, self._edges = format, start, edges

    def index_of(self, batch: Batch[Any], offset: int) -> int:
        return self._edges[offset - self.start] - self._edges[batch.start - self.start]

    def records(self, batch: Batch[Any]) -> Iterator[Any]:
        items = (bytes(bytes_between(batch, item, item + 1)) for item in range(batch.start, batch.stop))
        return map(self._format.parse, items)  # unlike a generator, it carries on after an exception

    def count(self, batch: Batch[Any]) -> int:
        return batch.stop - batch.start


class _ItemReader(Reader):
    def __init__(self, format: ItemFormat, buffer: ReadBuffer, size: int) -> None:
        self.layout, self.source, self.stored = _ItemLayout(format, 0, [0]), buffer.source, 0
        self._format, self._buffer, self._size = format, buffer, size
        self._start_again()

    def seek(self, start: int, stop: int, claim_stop: int, ahead_bytes: int) -> None:
        if start < self._next:
            self._start_again()
        self._next += sum(1 for _ in itertools.islice(self._items, start - self._next))
        self.offset, self.stop = start, stop

    def read(self, run_bytes: int, batch_bytes: int) -> Batch[Any] | None:
        start, items, edges = self._next, [], [0]
        self.exclusive = False
        for item in itertools.islice(self._items, self.stop - start):
            items.append(item)
            edges.append(edges[-1] + len(item))
            self.exclusive = edges[-1] + len(items) >= run_bytes
            if self.exclusive:
                break
        self._next += len(items)
        self.offset = self._next if self.exclusive else self.stop
        self.stored = max(self.stored, min(self.source.stored_offset(self._file.offset), self._size or self.stop))
        layout, data = _ItemLayout(self._format, start, edges), memoryview(b"".join(items))
        batch: Batch[Any] = Batch(layout, data, self.source.name, start, self._buffer.notices)
        batch.stop = self._next
        return batch if items else None

    def recount(self) -> None:
        self.stored = 0

    def close(self) -> None:
        self.source.close()

    def _start_again(self) -> None:
        self._file, self._next = _BufferFile(self._buffer), 0
        self._items = self._format.split(io.BufferedReader(self._file, 1 << 16))


class _BufferFile(io.RawIOBase):
    def __init__(self, buffer: ReadBuffer) -> None:
        self.offset, self._buffer = 0, buffer

    def readable(self) -> bool:
        return True

    def readinto(self, target: Any) -> int:
        data = self._buffer.peek(self.offset, len(target))
        self._buffer.source.forget(self.offset)
        target[: len(data)] = data
        self.offset += len(data)
        return len(data)
