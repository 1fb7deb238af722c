"""Compiled: from a slice's records to a window's cells."""

import sys
from typing import Any

from blockalloc.core.spans import Position
from blockalloc.formats.batch import Batch, layout_of, lines_at, notices_of
from blockalloc.steps import runner
from blockalloc.steps.base import Path
from blockalloc.steps.cells import (
    DROPS,
    RECORD,
    Cell,
)
from blockalloc.steps.chain import Slice
from blockalloc.steps.contents import CELL_BYTES, Contents
from blockalloc.steps.dispatch import Dispatcher
from blockalloc.steps.tally import Poison

_OVERSHOOT = 256  # items beyond a full station, rather than a pause in the middle of a record
_NO_BATCH: Any = None


class Intake:
    def __init__(self, contents: Contents, dispatcher: Dispatcher) -> None:
        self._contents, self._dispatcher, self._station = contents, dispatcher, dispatcher.stations[0]
        self._latest: Cell | None = None  # of the latest feeding
        self._open: dict[Position, Cell] = {}  # records that were paused before they had given all

    @property
    def appetite(self) -> int:
        """How many records keep the first station busy."""
        return self._station.size * self._station.limit

    def wants(self, position: Position | None = None) -> bool:
        """Whether it takes more input, which would begin there."""
        if (
            not self._station.has_room
            or self._dispatcher.must_wait
            or (self._contents.fatal and not self.precedes_failure(position))
        ):
            return False
        cell = self._open.get(position) if position else None
        return cell is None or cell.weight < CELL_BYTES

    def precedes_failure(self, position: Position | None) -> bool:
        return bool(self._contents.fatal and position and position < self._contents.fatal.position()[:2])

    def feed(self, slice: Slice, start: int, seconds: float | None, most: int = sys.maxsize) -> int:
        """Take records from the slice while there is room, and return how many. Its span begins at `start`."""
        loop, source, station, history = slice.loop, slice.source, self._station, slice.history
        steps, account, part, ended = loop.runner, loop.account, slice.part, runner.ENDED
        waiting, backlog, index = station.waiting, station.backlog, station.index
        begun, poison = history.begun, history.poison
        new: list[Cell] = []
        path: Path
        cell, count = self._open.pop((part, source.start), None), 0
        if seconds:
            loop.limit_time(seconds)
        fatal, self._latest = self._contents.fatal, cell
        while self._contents.fatal is fatal:
            excess = max(len(waiting) - backlog - (_OVERSHOOT if cell else 0), count - most)
            if excess >= 0 or (cell is None and count and self._dispatcher.careful):
                loop.pause()
            error, path = None, ()
            try:
                record = loop.pull(cell is not None)
            except (Exception, SystemExit) as raised:
                record, error, path = None, raised, steps.failed_path if loop.step >= 0 else ()
            if cell is None:
                if record is ended and not steps.stack:
                    break
                new.append(cell := Cell(part, source, start, loop.offset, loop.record_stop, loop.following))
                if begun or poison:
                    cell.progress, cell.poison = begun.get(loop.offset, ()), poison.get(loop.offset)
                if cell.poison and _has_suspect(cell.poison):
                    self._dispatcher.be_careful()
            if index and account.has_ended():
                cell.append(DROPS, 0, (), account.take_ended())
            if error is not None:
                self._contents.fail(cell.append(RECORD, loop.step, path, None), loop.step, error, steps.met_poison)
            elif record is not ended:
                waiting.append(cell.append(RECORD, index, steps.path(), record))
                count += 1
            if not steps.stack:
                cell.open_at, start, cell = None, cell.stop, None
            elif record is ended:
                cell.open_at, self._open[cell.part, cell.offset] = loop.progress, cell
                break
        if self._contents.fatal is not fatal:
            loop.pause()
            if cell is not None:
                cell.open_at = loop.progress
        slice.keep_paused()
        self._contents.add_seconds(steps.take_seconds())
        if cell is None and start < loop.stop:  # what was dropped after the last record
            new.append(Cell(part, source, start, start, start, loop.stop))
            new[-1].append(DROPS, 0, (), loop.account.take_ended())
        self._detach(new, source)
        self._contents.cells += new
        self._latest, self._contents.has_news = new[-1] if new else self._latest, True
        return count

    def end_span(self, part: int, start: int, stop: int, receipt: Any) -> None:
        """Say which span the latest feeding completes, if there was one. `receipt` comes back with its last cell."""
        cell, self._latest, self._contents.has_news = self._latest, None, True
        if cell is None and start < stop:
            self._contents.cells.append(cell := Cell(part, _NO_BATCH, start, start, start, stop))
        if cell is not None:
            cell.stop = stop if cell.open_at is None else cell.stop  # a last record may reach beyond its span
            cell.receipts = [*(cell.receipts or ()), receipt]

    def _detach(self, new: list[Cell], source: Batch[Any]) -> None:
        """Let go of the batch's memory: a few records that wait for a list to fill would keep much of it."""
        layout, lines = layout_of(source), lines_at(source, [cell.offset for cell in new])
        if hasattr(source, "buffer"):
            empty: Batch[Any] = Batch(layout, memoryview(b""), source.path, source.start, notices_of(source))
            for cell, line in zip(new, lines, strict=True):
                cell.data, cell.line, cell.source = layout.data_of(source, cell.offset, cell.record_stop), line, empty


def _has_suspect(poison: list[Poison]) -> bool:
    return any(entry.error is None for entry in poison)
