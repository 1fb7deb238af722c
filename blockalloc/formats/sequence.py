"""A scan over a sequence in memory: one seekable part, whose offsets are indexes.

The engine sizes batches, claims and credit in bytes, so a block of items is said to weigh what a block of a file does.
"""

import copy
import marshal
import operator
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NoReturn, Self

from blockalloc.core.errors import shown
from blockalloc.core.notices import Notices
from blockalloc.core.spans import Location, Span
from blockalloc.formats.base import Format
from blockalloc.formats.batch import Batch, BatchWithoutBytes, Layout, explain_misuse, layout_of, notices_of
from blockalloc.io.buffer import ReadBuffer
from blockalloc.io.listing.inputs import Inputs
from blockalloc.io.listing.sequence import NAME, HeldItems
from blockalloc.io.parts import SeekablePart
from blockalloc.io.readers import Reader
from blockalloc.io.scan import BLOCK_BYTES, Scan

_BLOCKS = 4096  # a sequence has about this many, so that a short one is shared out item by item
_BLOCK_ITEMS = 512  # but none is longer than this, unless there would be too many
_MOST_BLOCKS = 1 << 30
_BATCH_ITEMS = 1 << 20
_FEW_ITEMS_BYTES = 64  # with steps, a worker is started for each this many likely bytes


class SequenceFormat(Format):
    """What the rest of a pipeline asks of a format. No file is read with it."""

    options, suffix, unit = "items()", ".jsonl", "item"


class SequenceScan(Scan):
    unit = stored_unit = "item"
    digest = ""  # of its items, if it has a checkpoint

    def __init__(self, inputs: Inputs, batch_items: int | None) -> None:
        self.held: Any = HeldItems(inputs.sequence, inputs.shards)
        start, stop = self.held.start, self.held.stop
        self._part = _ItemsPart(NAME, stop, start, _block_items(stop - start, batch_items))
        self.parts, self._is_shard = [self._part], bool(inputs.shards)

    def open(self, part: int, buffer: ReadBuffer) -> Reader:
        return _ItemsReader(self.held, buffer.notices)

    def identity(self) -> str:
        return f"{NAME} {self.whole(0)} {self._part.block_bytes}"

    def sizes(self) -> list[int]:
        return [self._part.end - self._part.origin]

    def full_run_bytes(self, batch_bytes: int | None, scale: int) -> int:
        if batch_bytes is None:
            return super().full_run_bytes(None, scale)
        return max(BLOCK_BYTES, self._part.known_bytes(0, min(batch_bytes, self.total_bytes())))

    def empty_batch(self, part: int = 0) -> Batch[Any]:
        return _batch_of((), self._part.origin, {})

    def locate(self, part: int, batch: "ItemBatch", error: BaseException) -> Location:
        explain_misuse(error)
        span = Span(part, batch.start, batch.stop)
        if (index := batch.index_in_hand()) is None:
            return Location(span)
        excerpt = layout_of(batch).data_of(batch, index, index + 1)[:1000]
        return Location(span, index, excerpt, certain=batch.count() == 1)

    def describe(self, location: Location) -> str:
        _, start, stop = location.span
        return f"in {NAME}, at item {start}" if stop <= start + 1 else f"in {NAME}, items {start} to {stop - 1}"

    def annotate(self, error: BaseException, location: Location) -> None:
        if location.record is None:
            return error.add_note(self.describe(location))
        where = f"in {NAME}, at" if location.certain else f"{self.describe(location)}, having read up to"
        error.add_note(f"{where} item {location.record}: {shown(location.excerpt)}")

    def close(self) -> None:
        self.held.close()

    def size_of(self, batch: Batch[Any]) -> int:
        return self._part.known_bytes(batch.start, batch.stop)

    def pack(self, batch: Batch[Any]) -> tuple[bytes, memoryview]:
        return marshal.dumps((batch.start, batch.stop)), memoryview(b"")

    def unpack(self, description: bytes, data: memoryview, notices: Notices) -> Batch[Any]:
        start, stop = marshal.loads(description)
        return _batch_of(self.held.take(start, stop, True), start, notices)

    def signature(self) -> dict[str, Any]:
        window = f", a shard with the window {self.whole(0)[1:]}" * self._is_shard
        return {"format": SequenceFormat.options + window, "inputs": [[NAME, self.total_bytes(), None, self.digest]]}

    def excerpt(self, spans: list[Span], prepassed: Mapping[Any, Any]) -> Self:
        scan = copy.copy(self)
        scan.held = self.held.excerpt([span[1:] for span in spans])
        return scan


def _block_items(count: int, batch_items: int | None) -> int:
    size = max(1, min(count // _BLOCKS, _BLOCK_ITEMS))
    while batch_items and batch_items % size:  # so that batches are as long as was asked
        size -= 1
    return max(size, -(-count // _MOST_BLOCKS))


class _ItemsPart(SeekablePart):
    """Its `block_bytes`, and its stored bytes, count items."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _ItemsPart, super().__reduce__()[1]

    def run_blocks(self, run_bytes: int) -> int:
        return max(1, run_bytes // BLOCK_BYTES)

    def known_bytes(self, start: int, stop: int) -> int:
        return -((start - stop) * BLOCK_BYTES // self.block_bytes)

    def likely_bytes(self, start: int, stop: int) -> int:
        return min(self.known_bytes(start, stop), (stop - start) * _FEW_ITEMS_BYTES)


class _ItemsReader(Reader):
    """It unpickles a batch's items before any is used, so that one which fails to load is not a bad record."""

    def __init__(self, held: Any, notices: Notices) -> None:
        self._held, self._notices = held, notices

    def seek(self, start: int, stop: int, claim_stop: int, ahead_bytes: int) -> None:
        self.offset, self.stored, self.stop = start, start, stop

    def read(self, run_bytes: int, batch_bytes: int) -> Batch[Any]:
        start = self.offset
        items = self._held.take(start, min(start + (batch_bytes or _BATCH_ITEMS), self.stop), batch_bytes > 0)
        self.offset = self.stored = start + len(items)
        return _batch_of(items, start, self._notices)


class _ItemsLayout(Layout):
    """The items of one batch, and of those that are cut from it."""

    record_bytes = 1

    def __init__(self, items: Any, start: int) -> None:
        self._items, self.start = items, start

    def narrow(self, batch: Batch[Any], start: int, stop: int) -> Batch[Any]:
        return ItemBatch(self, NAME, start, stop, notices_of(batch))

    def data_of(self, batch: Batch[Any], start: int, stop: int) -> bytes:
        item = self._items[start - self.start]
        if isinstance(item, bytes):
            return bytes(item)
        try:
            text = item if isinstance(item, str) else repr(item)
        except Exception:
            text = object.__repr__(item)
        return text.encode(errors="backslashreplace")

    def records(self, batch: Batch[Any]) -> Iterator[Any]:
        items: Iterable[Any] = self._items[batch.start - self.start : batch.stop - self.start]
        return iter(items)

    def count(self, batch: Batch[Any]) -> int:
        return batch.stop - batch.start


def _batch_of(items: Any, start: int, notices: Notices) -> Batch[Any]:
    return ItemBatch(_ItemsLayout(items, start), NAME, start, start + len(items), notices)


class ItemBatch(BatchWithoutBytes):  # type: ignore[misc]
    """A batch of a sequence's items."""

    __slots__ = ()

    @property
    def buffer(self) -> NoReturn:  # type: ignore[override]
        raise AttributeError(
            "a batch of items() holds objects, not bytes, so it has no .buffer, .data, .array or .open(); iterate over "
            "it instead"
        )

    def index_in_hand(self) -> int | None:
        """Of the item that the latest iterator has handed out."""
        index = -1 if self._iterator is None else self.stop - operator.length_hint(self._iterator) - 1
        return index if index >= self.start else None

    def __repr__(self) -> str:
        return f"<Batch of {self.count()} items, from index {self.start}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Batch cannot leave its process; send list(batch)")
