"""Formats that are read from their start, and whose offsets count items. One worker divides a file, and all parse."""

import io
import itertools
import marshal
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO, NoReturn, cast

from blockalloc.core.errors import Fault
from blockalloc.core.notices import Notices
from blockalloc.formats.base import Format
from blockalloc.formats.batch import Batch, BatchWithoutBytes, Layout, layout_of, notices_of
from blockalloc.io.archivesigns import glob_remedy
from blockalloc.io.buffer import ByteSource, ReadBuffer
from blockalloc.io.opening import open_records
from blockalloc.io.parts import DividedPart, Part, SequentialPart
from blockalloc.io.streams import Stream, StreamReader
from blockalloc.io.window import SourceFile, Window

_ITEM_BYTES = 8  # at least, so that a batch of empty ones ends too


class MalformedItem(Exception):
    """What `parse` raises to have the message say where the item is. It has a Fault's `problem` and `rest`."""


def _size_of_batch(batch: Batch[Any]) -> int:
    return int(batch.count() * cast(_ItemLayout, layout_of(batch)).item_bytes)


class ItemFormat(Format):
    """A subclass gives `options`, `split` and `parse`. Its files may be compressed, remote, in archives, or pipes.

    One that is not content with a file object gives `runs` in place of `split`. Its items are whatever marshal takes.
    """

    unit, suffix = "item", ".jsonl"
    fallible = True
    size_of = staticmethod(_size_of_batch)
    weigh = staticmethod(len)  # an item's bytes

    def split(self, file: BinaryIO) -> Iterator[bytes]:
        """The bytes of each item of an open file. An error here ends the scan."""
        raise NotImplementedError

    def parse(self, item: Any) -> Any:
        """An item's record. An error here makes it a bad record."""
        raise NotImplementedError

    def open(self, buffer: ReadBuffer) -> Stream:
        open_records(buffer, whole=True)
        return Window(buffer)

    def runs(self, stream: Any, skip: int) -> Iterator[list[Any]]:
        """The items of what `open` gave, but for the first `skip`, in short lists."""
        file = SourceFile(stream)
        for item in itertools.islice(self.split(io.BufferedReader(file, 1 << 16)), skip, None):
            stream.forget(file.tell())
            yield [item]

    def parse_all(self, items: list[Any]) -> Iterable[Any] | None:
        """Their records, if there is a quicker way than one by one and none is bad."""
        return None

    def data_of(self, item: Any) -> bytes:
        """What stands for it in a BadRecord."""
        return bytes(item)

    def path_of(self, item: Any) -> str | None:
        """If it has a path of its own."""
        return None

    def inspect(self, buffer: ReadBuffer, block_bytes: int) -> tuple[Part, None]:
        part = SequentialPart(buffer.source.name, buffer.source.size)
        self.open(buffer).close()
        return part, None

    def reader(self, buffer: ReadBuffer, layout: Any, part: Part, index: int) -> "ItemReader":
        stream = self.open(buffer)
        return ItemReader(self, buffer.source, stream, part, buffer.notices)

    def pack(self, batch: Batch[Any]) -> tuple[bytes, memoryview]:
        layout = cast(_ItemLayout, layout_of(batch))
        items = marshal.dumps(layout.items(batch.start, batch.stop), 2)  # a later version looks for repeats
        return marshal.dumps((layout.path, batch.start, layout.item_bytes)), memoryview(items)

    def unpack(self, description: bytes, data: memoryview, notices: Notices) -> Batch[Any]:
        return _ItemLayout(self, marshal.loads(data), *marshal.loads(description)).batch(notices)


def skipping(runs: Iterable[list[Any]], count: int) -> Iterator[list[Any]]:
    for run in runs:
        if count < len(run):
            yield run[count:] if count else run
        count = max(0, count - len(run))


class _ItemLayout(Layout):
    """The items of one batch, and of those that are cut from it."""

    record_bytes = 1

    def __init__(self, format: ItemFormat, items: list[Any], path: str, start: int, item_bytes: float) -> None:
        self._format, self._items, self.path, self.start, self.item_bytes = format, items, path, start, item_bytes

    def batch(self, notices: Notices) -> Batch[Any]:
        return self._batch(self.start, self.start + len(self._items), notices)

    def items(self, start: int, stop: int) -> list[Any]:
        return self._items[start - self.start : stop - self.start]

    def empty_batch(self, path: str) -> Batch[Any]:
        return _ItemBatch(self, path, self.start, self.start, {})

    def narrow(self, batch: Batch[Any], start: int, stop: int) -> Batch[Any]:
        return self._batch(start, stop, notices_of(batch))

    def move(self, distance: int) -> None:
        self.start += distance

    def data_of(self, batch: Batch[Any], start: int, stop: int) -> bytes:
        return b"".join(map(self._format.data_of, self.items(start, stop)))

    def path_of(self, batch: Batch[Any] | None, offset: int) -> str:
        return next(map(self._format.path_of, self.items(offset, offset + 1)), None) or self.path

    def records(self, batch: Batch[Any]) -> Iterator[Any]:
        end, step = batch.stop, max(1, min(256, int((64 << 10) / self.item_bytes)))

        def parse(start: int) -> Iterable[Any]:
            stop = min(start + step, end)
            # Unlike a generator, a map carries on after an exception.
            return self._format.parse_all(self.items(start, stop)) or map(self._record, range(start, stop))

        return itertools.chain.from_iterable(map(parse, range(batch.start, end, step)))

    def count(self, batch: Batch[Any]) -> int:
        return batch.stop - batch.start

    def _batch(self, start: int, stop: int, notices: Notices) -> Batch[Any]:
        return _ItemBatch(self, self.path_of(None, start), start, stop, notices)

    def _record(self, offset: int) -> Any:
        try:
            return self._format.parse(self._items[offset - self.start])
        except MalformedItem as error:
            problem, rest = error.args
            rest += glob_remedy(self.path, self._format.member_suffix()) if self._format.opens_archives else ""
            raise Fault(self.path_of(None, offset), offset, problem, rest, "item").error() from error.__cause__


class _ItemBatch(BatchWithoutBytes):  # type: ignore[misc]
    __slots__ = ()

    @property
    def buffer(self) -> NoReturn:  # type: ignore[override]
        raise AttributeError("a batch of this source has no .buffer, .data, .array or .open(); iterate over it")

    def __repr__(self) -> str:
        return f"<Batch of {self.path!r}, {self.count()} items>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Batch cannot leave its process; send list(batch)")


class ItemReader(StreamReader):
    def __init__(self, format: ItemFormat, source: ByteSource, stream: Stream, part: Part, notices: Notices) -> None:
        super().__init__(source, stream, part)
        self.layout = _ItemLayout(format, [], stream.name, 0, 1)
        self._format, self._notices = format, notices
        self._runs: Iterator[list[Any]] | None = None
        self._next, self._held = 0, list[Any]()  # the number of the next item, and it with those of its run
        self._error: Exception | None = None  # which waits until the items before it have been handed out

    def move_to(self, start: int) -> None:
        if self._runs is None or start < self._next or (start > self._next and isinstance(self.part, DividedPart)):
            self._runs, self._held, self._error = self._format.runs(self.stream, start), [], None
        elif start > self._next:
            self._runs, self._held = skipping(itertools.chain([self._held], self._runs), start - self._next), []
        self._next = start

    def next_batch(self, run_bytes: int, batch_bytes: int) -> tuple[Batch[Any] | None, int | None]:
        items, size, most = list[Any](), 0, min(run_bytes, batch_bytes or run_bytes)
        while (room := self.stop - self._next - len(items)) and self._hold_more(has_some=bool(items)):
            held, count = self._held, min(room, len(self._held))
            weight = max(sum(map(self._format.weigh, held)), _ITEM_BYTES * count)
            if count < len(held) or size + weight > most:
                ends = list(itertools.accumulate(max(_ITEM_BYTES, self._format.weigh(item)) for item in held[:count]))
                count = max(bisect_right(ends, most - size), not items)
                weight = ends[count - 1] if count else 0
            items += held[:count]
            self._held, size = held[count:], size + weight
            if self._held:
                break
        start, self._next = self._next, self._next + len(items)
        layout = _ItemLayout(self._format, items, self.stream.name, start, size / max(1, len(items)))
        has_more = self._next < self.stop and (self._held or self._error)
        return layout.batch(self._notices) if items else None, self._next if has_more else None

    def _hold_more(self, has_some: bool) -> bool:
        assert self._runs is not None
        if not (self._held or self._error):
            try:
                self._held = next(filter(None, self._runs), [])
            except Exception as error:
                self._error = error
        if self._error and not has_some:
            raise self._error
        return bool(self._held)
