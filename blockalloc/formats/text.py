"""Reading the records of a span of text, whatever automaton divides them."""

import functools
import time
from collections.abc import Iterator
from typing import Any

from blockalloc.errors import FormatError
from blockalloc.formats.batch import Batch, Layout
from blockalloc.formats.boundaries import Boundaries, Memo
from blockalloc.formats.cutter import Cutter
from blockalloc.formats.delimited import Delimiter
from blockalloc.formats.encodings import Text, open_text
from blockalloc.formats.inputs import OpenFile
from blockalloc.formats.plan import END, Part
from blockalloc.formats.window import Window

RECORD_LIMIT = 1 << 30

_OVERHANG = 4096  # read this far past a span, in the hope of finishing its last record
_SEARCH_BYTES = 1 << 20
_LINE_COUNT_SECONDS = 10  # an error is not held back for longer than this just to number its line

delimiter_of = functools.lru_cache(Delimiter)


class TextLayout(Layout):
    def __init__(self, start: int, cutter: Cutter, newline: Delimiter, encoding: str | None) -> None:
        self.start = start
        self.cutter = cutter
        self.newline = newline  # what lines are numbered by
        self.encoding = encoding

    def count(self, buffer: memoryview) -> int:
        return self.cutter.count(buffer)


class TextFormat:
    """The part of a Format that lines and CSV share."""

    encoding: str | None
    nuls_expected = False
    overhangs = True

    def inspect(self, path: str, window: Window, text: Text) -> TextLayout:
        raise NotImplementedError

    def survey(self, opened: OpenFile, window: Window, block_bytes: int) -> tuple[Part, Layout | None]:
        file = opened.file
        text = open_text(opened, window, self.encoding, nuls_expected=self.nuls_expected)
        if text.stream:
            return Part(file.path, file.size), None
        return Part(file.path, file.size, 0, block_bytes), self.inspect(file.path, window, text)

    def cursor(self, opened: OpenFile, window: Window, layout: TextLayout | None, memo: Memo) -> "TextCursor":
        if layout is not None:
            window.attach(opened)
            return TextCursor(opened, window, layout, memo, None)
        text = open_text(opened, window, self.encoding, nuls_expected=self.nuls_expected)
        return TextCursor(opened, window, self.inspect(opened.file.path, window, text), memo, text)


class TextCursor:
    def __init__(self, opened: OpenFile, window: Window, layout: TextLayout, memo: Memo, text: Text | None) -> None:
        self.layout = layout
        self.boundaries = Boundaries(opened, layout.cutter, layout.start, memo)
        self._path = opened.file.path
        self._window = window
        self._stream = text.stream if text else None
        self._searched = 0  # no record begins from here up to...
        self._next_record = layout.start  # ...here, where one does

    def read(self, start: int, stop: int, batch_bytes: int | None) -> Iterator[tuple[int, Batch[Any] | None]]:
        window, cutter = self._window, self.layout.cutter
        if self._stream:
            first = max(start, self.layout.start)
            stop += first - start
            window.load(first, stop + _OVERHANG)
            if window.stop <= first:
                yield END, None
                return
        else:
            first = self._first_record(start, stop)
            if first >= stop:
                yield stop, None
                return
        end = record_boundary(self._path, window, cutter, first, stop)
        self._searched, self._next_record = stop, end
        if self._stream:
            stop = END if window.at_end and end == window.stop else end

        while first < end:
            cut = end
            if batch_bytes is not None and end - first > batch_bytes:
                fits, exceeds = cutter.skip_records(window.view(first, end), 0, batch_bytes)
                cut = first + (fits or exceeds)
            yield (stop if cut == end else cut), Batch(self.layout, window.view(first, cut), self._path, first)
            first = cut

    def _first_record(self, start: int, stop: int) -> int:
        """The first record's offset in [start, stop), else at least `stop`. Loads the span if it has records."""
        window = self._window
        if start <= self.layout.start or self._searched <= start <= self._next_record:
            first = self.layout.start if start <= self.layout.start else self._next_record
            if first < stop:
                window.load(start, stop + _OVERHANG)
            return first
        state = self.boundaries.state_at(start, self._next_record)
        window.load(start, stop + _OVERHANG)
        base = window.start
        return base + self.layout.cutter.find_start(window.pages, start - base, stop - base, state)

    def stored_offset(self) -> int:
        return self._stream.raw_position if self._stream else 0

    def line_number(self, offset: int) -> int | None:
        window, newline = self._window, self.layout.newline
        deadline = time.monotonic() + _LINE_COUNT_SECONDS
        line, at = 1, 0
        while at < offset:
            if time.monotonic() > deadline:
                return None
            stop = min(at + _SEARCH_BYTES, offset)
            window.load(at, stop + _OVERHANG)
            stop = min(record_boundary(self._path, window, newline, at, stop), offset + 1)
            # Each record that begins after `at`, up to and including the wanted one, is one line further on.
            line += newline.count(window.view(at, min(stop, offset) + 1)) - 1
            at = stop
        return line


def record_boundary(path: str, window: Window, cutter: Cutter, record: int, target: int) -> int:
    """The first offset from `target` on where a record begins or the data ends. The window grows to hold it.

    A record begins at `record`, and the window holds everything from there to `target` or the end.
    """
    last = None
    while True:
        base, searched = window.start, min(target, window.stop)
        state = cutter.state_at(window.pages, record - base, searched - base)
        found = base + cutter.find_start(window.pages, searched - base, window.stop - base, state)
        if found < window.stop:
            return found
        if last is None:
            last = record + cutter.skip_records(window.view(record, searched), 0, searched - record)[0]
        too_long = window.stop - last > RECORD_LIMIT
        if window.at_end or too_long:
            quote = cutter.open_quote(window.view(last, window.stop))
            if quote >= 0:
                extent = f"within the record limit of {RECORD_LIMIT} bytes" if too_long else "before the end"
                raise FormatError(
                    f"{path}: the quote at byte {last + quote} is not closed {extent}; close or remove it"
                )
            if too_long:
                raise FormatError(
                    f"{path}: the record at byte {last} exceeds the record limit of {RECORD_LIMIT} bytes; "
                    "pass the right `delimiter`, or read binary data with blocks() or records()"
                )
            return window.stop
        grown = last + 4 * max(window.stop - last, _OVERHANG)
        window.load(record, grown if grown - last < RECORD_LIMIT // 2 else last + RECORD_LIMIT + 1)


def skip_records(path: str, window: Window, cutter: Cutter, start: int, count: int) -> int:
    """The offset `count` records after the one at `start`, or the end of the data."""
    for _ in range(count):
        if not window.start <= start < window.stop:
            window.load(start, start + 16 * _OVERHANG)
        if window.stop <= start:
            break
        start = record_boundary(path, window, cutter, start, start + 1)
    return start


def detect_newline(window: Window, start: int) -> bytes:
    """LF, unless the text has CR and no LF. One with no LF within the record limit could not be read by LF anyway."""
    carriage_returns = False
    at, step = start, _OVERHANG
    while at - start <= RECORD_LIMIT and (chunk := window.peek(at, step)):
        if b"\n" in chunk:
            return b"\n"
        carriage_returns = carriage_returns or b"\r" in chunk
        at, step = at + len(chunk), min(4 * step, _SEARCH_BYTES)
    return b"\r" if carriage_returns else b"\n"
