"""Compiled: finding the records of text, whatever automaton divides them."""

from typing import Any

from blockalloc.core.errors import Fault, FormatError
from blockalloc.formats.batch import Batch, set_first_line
from blockalloc.formats.text.boundaries import Boundaries
from blockalloc.formats.text.splitter import Splitter
from blockalloc.io.buffer import ReadBuffer
from blockalloc.io.readers import Cursor

RECORD_LIMIT = 1 << 30
TOO_LONG = "pass the right `delimiter`, or read binary data with blocks() or records()"

_OVERHANG = 4096  # read this far past a span, in the hope of finishing its last record
_SEARCH_BYTES = 1 << 20
_KEPT_BYTES = 1 << 20  # of the lines that are skipped in a pipe, so that they can be counted


class TextCursor(Cursor):
    def __init__(self, buffer: ReadBuffer, layout: Any, boundaries: Boundaries) -> None:
        super().__init__(buffer, layout)
        self._splitter: Splitter = layout.splitter
        self._boundaries = boundaries
        self._empty_starts: bytes = layout.empty_starts()
        self._remedy: str = layout.too_long
        self._numbered: list[tuple[int, int]] = []  # if lines are: the offset and line of the latest batch and the next
        self._searched = 0  # no record begins from here up to...
        self._next_record = self.origin  # ...here, where one does

    def first_record(self, start: int, stop: int) -> int:
        buffer = self.buffer
        if start <= self.origin or self._searched <= start <= self._next_record:
            first = self.origin if start <= self.origin else self._next_record
            if first < stop:
                buffer.load(start, stop + _OVERHANG)  # from `start`, which keeps the read aligned
            return first
        state = self._boundaries.state_at(start, self._next_record)
        buffer.load(start, stop + _OVERHANG)
        return buffer.start + self._splitter.find_start(buffer.pages, start - buffer.start, stop - buffer.start, state)

    def load_records(self, record: int, target: int) -> int:
        if self.source.live:
            return self._load_arrived(record, target)
        self.buffer.load(record, target + _OVERHANG)
        if self.buffer.stop <= record:
            return record
        self._next_record = record_boundary(self.buffer, self._splitter, record, target, self._remedy)
        self._searched = target
        return self._next_record

    def _load_arrived(self, record: int, target: int) -> int:
        buffer, splitter = self.buffer, self._splitter
        while True:
            buffer.load(record, target)
            base, stop = buffer.start, min(target, buffer.stop)
            first = base + splitter.find_start(buffer.pages, record - base, buffer.stop - base, 0)  # past empty lines
            if first < stop and (end := base + splitter.last_end(buffer.pages, first - base, stop - base)) > first:
                return end
            if buffer.at_end:
                return (
                    record if first == buffer.stop else record_boundary(buffer, splitter, first, max(target, first + 1))
                )
            if stop - first > RECORD_LIMIT:
                _check_last_record(buffer, splitter, first, True, self._remedy)
            if stop < target:
                self.source.wait()
            else:
                target = min(record + 4 * max(target - record, _OVERHANG), first + RECORD_LIMIT + 1)

    def cut(self, record: int, end: int, limit: int) -> int:
        base = self.buffer.start
        first = self._splitter.find_start(self.buffer.pages, record - base, end - base, 0)  # past a pipe's empty lines
        return base + self._splitter.cut(self.buffer.pages, first, max(first, record + limit - base), end - base)

    def batch(self, start: int, stop: int) -> Batch[Any] | None:
        view = self.buffer.view(start, stop)
        batch: Batch[Any] = Batch(self.layout, view, self.source.name, start, self.buffer.notices)
        if self._numbered:
            set_first_line(batch, line := self._numbered[-1][1])
            newline = self.layout.newline.delimiter
            ends_midway = view[len(view) - len(newline) :] != newline
            self._numbered = [(start, line), (stop, line + self.layout.count_lines(view) - ends_midway)]
        may_be_empty = len(self._empty_starts) > 0 and (start >= stop or view[0] in self._empty_starts)
        return None if may_be_empty and not self.layout.has_records(view) else batch

    def number_lines(self) -> None:
        if self.origin <= _KEPT_BYTES or not self.source.live:
            self._numbered = [(0, 1)]

    def move_to(self, record: int) -> None:
        if self._numbered:
            at, line = max([mark for mark in self._numbered if mark[0] <= record], default=(0, 1))
            state = 0
            for start in range(at, record, _SEARCH_BYTES):
                self.buffer.wait_for(start, stop := min(start + _SEARCH_BYTES, record))
                ends, state = self.layout.newline.count_ends(self.buffer.view(start, stop), state)
                line += ends
            self._numbered = [(record, line)]


def record_boundary(buffer: ReadBuffer, splitter: Splitter, record: int, target: int, remedy: str = TOO_LONG) -> int:
    """The first offset from `target` on where a record begins or the data ends. The buffer grows to hold it.

    A record begins at `record`, and the buffer holds everything from there to `target` or the end.
    """
    last = -1
    while True:
        base, searched = buffer.start, min(target, buffer.stop)
        state = splitter.state_at(buffer.pages, record - base, searched - base)
        found = base + splitter.find_start(buffer.pages, searched - base, buffer.stop - base, state)
        if found < buffer.stop:
            return found
        if last < 0:
            last = base + splitter.last_start(buffer.pages, record - base, searched - base)
        is_too_long = buffer.stop - last > RECORD_LIMIT
        if buffer.at_end or is_too_long:
            _check_last_record(buffer, splitter, last, is_too_long, remedy)
            return buffer.stop
        grown = last + 4 * max(buffer.stop - last, _OVERHANG)
        searched = buffer.stop
        buffer.load(record, grown if grown - last < RECORD_LIMIT // 2 else last + RECORD_LIMIT + 1)
        if buffer.stop == searched and not buffer.at_end:
            buffer.source.wait()


def _check_last_record(buffer: ReadBuffer, splitter: Splitter, record: int, is_too_long: bool, remedy: str) -> None:
    path, quote = buffer.source.name, splitter.open_quote(buffer.view(record, buffer.stop))
    if quote >= 0:
        extent = f"within the record limit of {RECORD_LIMIT} bytes" if is_too_long else "before the end"
        raise FormatError(
            f"{path}: the quote at byte {record + quote} is not closed {extent}. Close or remove it, or pass "
            "`quote`=None if quotes are ordinary characters, `escape` if something protects them, or `comment`"
        )
    if is_too_long:
        raise too_long(path, record, remedy)


def too_long(path: str, record: int, remedy: str) -> Exception:
    return Fault(path, record, f"exceeds the record limit of {RECORD_LIMIT} bytes", f"; {remedy}").error()


def skip_records(buffer: ReadBuffer, splitter: Splitter, start: int, count: int) -> int:
    """The offset `count` records after the one at `start`, or the end of the data."""
    for _ in range(count):
        if not buffer.start <= start < buffer.stop:
            buffer.peek(start, 16 * _OVERHANG)
        if buffer.source.live and start > _KEPT_BYTES:
            buffer.source.forget(start)
        if buffer.stop <= start:
            break
        start = record_boundary(buffer, splitter, start, start + 1)
    return start


def detect_newline(buffer: ReadBuffer, start: int, other: bytes | None = None) -> bytes:
    """LF; else CR if the text has any; else `other` if it has any. With no LF within the record limit, LF is no use."""
    carriage_returns = others = False
    at, step = start, _OVERHANG
    while at - start <= RECORD_LIMIT and (text := buffer.peek(at, step)):
        if b"\n" in text:
            return b"\n"
        carriage_returns, others = carriage_returns or b"\r" in text, others or (other is not None and other in text)
        at, step = at + len(text), min(4 * step, _SEARCH_BYTES)
    return b"\r" if carriage_returns else other if other and others else b"\n"
