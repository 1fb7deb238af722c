"""Compiled: the records that are in a Window, in input order, and the batches made of those that are finished."""

from collections.abc import Iterator
from typing import Any, Self

from blockalloc.formats.batch import Batch, layout_of
from blockalloc.formats.pieces import RecordCursor
from blockalloc.steps.base import Path
from blockalloc.steps.chain import Chain, outcome_of
from blockalloc.steps.chainbatch import ChainBatch, ChainLayout
from blockalloc.steps.runner import Account
from blockalloc.steps.tally import Outcome, Poison, Rejected

RUN_BYTES = 2 << 20  # of output, about, for one call of the sink's function

# What an item is. Below OUTPUT it is unfinished, and its value is a record, a Runner's stack or a call's generator.
RECORD, STACK, GENERATOR, FATAL, OUTPUT, ENDED, BAD, DROPS = range(8)


class Item:
    """One link of a cell's chain. When an item expands, what comes of it is put in just before it."""

    cell: "Cell"
    next: "Item | None"
    kind: int
    step: int
    path: Path
    base: Path  # of the record that a STACK or a GENERATOR came of; `path` is that of its next item
    value: Any
    weight: int

    def split(self) -> "Item":
        """Make room for an item that comes of this one: this link is to be that item, and the new one carries on."""
        rest = _new_item(self.cell, self.kind, self.step, self.path, self.value)
        rest.base, rest.next, self.next = self.base, self.next, rest
        self.cell.unfinished += 1
        if self.cell.last is self:
            self.cell.last = rest
        return rest

    def position(self) -> tuple[int, int, Path]:
        return self.cell.part, self.cell.offset, self.path


def _new_item(cell: "Cell", kind: int, step: int, path: Path, value: Any) -> Item:
    """Cython would call an __init__ the slow way."""
    item = Item.__new__(Item)
    item.cell, item.kind, item.step, item.value, item.weight = cell, kind, step, value, 0
    item.next, item.path, item.base = None, path, path
    return item


class Cell:
    """One input record that has reached a window, and a span that also holds those that were dropped before it."""

    def __init__(self, part: int, source: Batch[Any], start: int, offset: int, record_stop: int, stop: int) -> None:
        self.part, self.source = part, source
        self.start, self.offset, self.record_stop, self.stop = start, offset, record_stop, stop
        self.data: bytes | None = None  # the record's own, if `source` no longer holds it
        self.line: int | None = None
        self.progress: Path = ()  # how far earlier work has come in the record
        self.poison: list[Poison] | None = None
        self.open_at: Path | None = None  # while the steps before the window have more to give: its path
        self.receipts: list[Any] | None = None  # whatever the worker wants back with this span
        self.first: Item | None = None
        self.last: Item | None = None
        self.unfinished = self.weight = 0
        self.seen = False  # it was there, and finished or with a finished front, when the cells were last gone through

    def append(self, kind: int, step: int, path: Path, value: Any) -> Item:
        item = _new_item(self, kind, step, path, value)
        if self.last is None:
            self.first = item
        else:
            self.last.next = item
        self.last = item
        self.unfinished += kind < OUTPUT
        return item

    def is_finished(self) -> bool:
        return not self.unfinished and self.open_at is None

    def has_finished_front(self) -> bool:
        return self.first is not None and self.first.kind >= OUTPUT

    def take_front(self, account: Account, steps: int, items: list[Item], outputs: list[Any]) -> None:
        """Remove and count the finished items that nothing unfinished precedes. Those that came out join the lists."""
        item = self.first
        while item is not None and item.kind >= OUTPUT:
            if item.kind == OUTPUT:
                outputs.append(item.value)
                items.append(item)
                self.weight -= item.weight
                account.end(self.offset, steps, 1)
            elif item.kind == ENDED:
                account.end(self.offset, item.step, 1)
            elif item.kind == BAD:
                account.reject(self, item.step, item.value[0], item.value[1])
            else:
                for step, count in enumerate(item.value):
                    if count:
                        account.end(self.start, step, count)
            item = item.next
        self.first, self.last, self.seen = item, None if item is None else self.last, False

    def rejected(self, error: BaseException, depth: int, step: int) -> Rejected:
        layout = layout_of(self.source)
        data = layout.data_of(self.source, self.offset, self.record_stop) if self.data is None else self.data
        (origin, data), path = layout.trace(data), layout.path_of(self.source, self.offset)
        return Rejected(self.part, self.offset, self.line, data, error, depth, self.record_stop, step, origin, path)


class Finished(ChainLayout):
    """What came of consecutive cells. Of the last, it may be only the finished front."""

    def __init__(self, chain: Chain, cells: list[Cell], seconds: list[float]) -> None:
        self.source = next((cell.source for cell in cells if cell.source is not None), cells[0].source)
        self.part, self.start = cells[0].part, cells[0].start
        self.receipts: list[Any] = []
        self.outputs: list[Any] = []
        self._items: list[Item] = []  # one for each of the outputs
        self._cursor: _ItemCursor | None = None
        account, fed = chain.account(), 0
        for cell in cells:
            fed += cell.offset < cell.record_stop
            if cell.receipts and cell.is_finished():
                self.receipts += cell.receipts
            cell.take_front(account, len(chain.steps), self._items, self.outputs)
        self.records_fed, stop, item = fed, cell.stop, cell.first
        if not cell.is_finished():
            stop = cell.start = cell.offset
            cell.progress = max(cell.progress, item.path if item else cell.open_at or ())
        explained = [cell.rejected(error, depth, step) for cell, depth, step, error in account.explained]
        progress = () if cell.is_finished() else cell.progress
        self.outcome: Outcome = outcome_of(account, stop, progress, seconds, explained, None)

    def batch(self) -> ChainBatch:
        return ChainBatch(self)

    def settle(self) -> int:
        return self.outcome.stop

    def records(self, batch: Batch[Any]) -> Iterator[Any]:
        return iter(self.outputs) if self._cursor is None else self._cursor

    def count(self, batch: Batch[Any]) -> int:
        return len(self.outputs)

    def count_without_keeping(self) -> int:
        return len(self.outputs)

    def lines(self) -> tuple[RecordCursor, memoryview, int]:
        self._cursor = _ItemCursor(self._items)
        return self._cursor, memoryview(self._cursor.data()), 0


class _ItemCursor(RecordCursor):
    """An iterator of the items' values. Its offsets are within `data`."""

    def __init__(self, items: list[Item]) -> None:
        self._items, self._index = items, 0
        self._latest: Item | None = None

    def data(self) -> bytes:
        """Of the items' records."""
        pieces, cell = [], None
        for item in self._items:
            if item.cell is not cell:
                cell = item.cell
                pieces.append(cell.data or b"")
        return b"".join(pieces)

    def place(self) -> tuple[int, ...]:
        assert self._latest is not None
        return (self._latest.cell.offset,) + self._latest.path  # noqa: RUF005, which would make a list first

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if self._index == len(self._items):
            raise StopIteration
        previous, self._latest = self._latest, self._items[self._index]
        if previous is None or previous.cell is not self._latest.cell:
            self.offset, self.following = self.following, self.following + len(self._latest.cell.data or b"")
        self._index += 1
        return self._latest.value
