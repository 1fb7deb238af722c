"""Finding records of several lines at any cut."""

import functools
import re
from collections.abc import Iterator
from typing import Any

from blockalloc.core.errors import FormatError
from blockalloc.formats.batch import Batch
from blockalloc.formats.text import cursor as textcursor
from blockalloc.formats.text.base import VerbatimLayout
from blockalloc.formats.text.boundaries import Boundaries, Summariser
from blockalloc.formats.text.cursor import TextCursor
from blockalloc.formats.text.delimited import Delimiter
from blockalloc.formats.text.encodings import charmap
from blockalloc.formats.text.grouped import Groups, LineMatcher, skip_lines
from blockalloc.formats.text.patterns import first_bytes
from blockalloc.formats.text.transitions import NoTransitionCache, Transition, TransitionCache
from blockalloc.io.buffer import ByteSource, ReadBuffer

_NO_LIMIT = 1 << 62
_LEAST_GROWTH = 4096
_COUNTING_BYTES = 256 << 10


class _MultilineLayout(VerbatimLayout):
    def _groups(self, batch: Batch[Any], lines: int, matcher: LineMatcher | None) -> Groups:
        characters = charmap(self.encoding) if self.encoding else None
        groups = Groups(self.newline, batch.buffer, self.encoding, characters, self.errors, batch.path, batch.start)
        groups.use_rule(lines, matcher)
        return groups

    def _line_boundaries(self, source: ByteSource) -> Boundaries:
        return Boundaries(source, super().summariser(), self.start, NoTransitionCache(1 << 20), 0)


class StartLayout(_MultilineLayout):
    """Text in which a record begins at each line that `pattern` matches."""

    too_long = "check that `start` matches each record's first line"
    pattern: re.Pattern[Any]
    text_encoding: str  # in which a str pattern sees a line, even if records are bytes

    def records(self, batch: Batch[Any]) -> Iterator[Any]:
        return self._groups(batch, 1, self.matcher())

    def count(self, batch: Batch[Any]) -> int:
        return self.matcher().count(batch.buffer)

    def matcher(self) -> LineMatcher:
        return _matcher(self.newline.delimiter, self.pattern, self.text_encoding)

    def cursor(self, buffer: ReadBuffer, cache: TransitionCache, part: int) -> TextCursor:
        return _StartCursor(buffer, self, self._line_boundaries(buffer.source))


@functools.lru_cache(16)
def _matcher(newline: bytes, pattern: re.Pattern[Any], encoding: str) -> LineMatcher:
    as_text = isinstance(pattern.pattern, str)
    return LineMatcher(Delimiter(newline), pattern.match, first_bytes(pattern), as_text, charmap(encoding))


class GroupLayout(_MultilineLayout):
    """Text in which every record is `lines` lines."""

    too_long = "check `group` and `delimiter`"
    lines: int

    def records(self, batch: Batch[Any]) -> Iterator[Any]:
        return self._groups(batch, self.lines, None)

    def count(self, batch: Batch[Any]) -> int:
        return self.newline.count(batch.buffer) // self.lines

    def summariser(self) -> Summariser:
        return _LineCounter(self)

    def cursor(self, buffer: ReadBuffer, cache: TransitionCache, part: int) -> TextCursor:
        counts = Boundaries(buffer.source, self.summariser(), self.start, cache, part)
        return _GroupCursor(buffer, self, self._line_boundaries(buffer.source), counts)


class _LineCounter(Summariser):
    """Summarises text as how many lines have ended, modulo the group. A transition function adds to that, or sets it.

    No text tells where a group begins, since a FASTQ quality line may look like a title, so all lines are counted.
    """

    identity = (0,)  # twice the number, plus 1 if settled

    def __init__(self, layout: GroupLayout) -> None:
        self._layout = layout

    def transition(self, source: ByteSource, start: int, stop: int) -> Transition:
        layout, lines = self._layout, 0
        state = layout._line_boundaries(source).state_at(start) if start < stop else 0
        for offset in range(start, stop, _COUNTING_BYTES):
            ends, state = layout.newline.count_ends(source.read(offset, min(_COUNTING_BYTES, stop - offset)), state)
            lines += ends
        return (2 * (lines % layout.lines),)

    def compose(self, first: Transition, then: Transition) -> Transition:
        if self.is_settled(then):
            return then
        return (2 * ((first[0] // 2 + then[0] // 2) % self._layout.lines) + first[0] % 2,)

    def is_settled(self, transition: Transition) -> bool:
        return bool(transition[0] % 2)

    def outcome(self, transition: Transition) -> int:
        return transition[0] // 2

    def settle(self, transition: Transition) -> Transition:
        return (transition[0] | 1,)


class _MultilineCursor(TextCursor):
    """A cursor over records of several lines. A subclass says where records begin, given where lines do."""

    def __init__(self, buffer: ReadBuffer, layout: Any, lines: Boundaries) -> None:
        super().__init__(buffer, layout, lines)
        self._lines = lines
        self._newline: Delimiter = layout.newline
        self._passed, self._known = 0, self.origin  # no record begins from the first up to the second, where one does

    def first_record(self, start: int, stop: int) -> int:
        buffer = self.buffer
        if start <= self.origin or self._passed <= start <= self._known:
            first = self.origin if start <= self.origin else self._known
            if first < stop:
                buffer.load(start, stop + _LEAST_GROWTH)
            return first
        state = self._lines.state_at(start, self._known)
        buffer.load(start, stop + _LEAST_GROWTH)
        line = buffer.start + self._newline.find_start(buffer.pages, start - buffer.start, stop - buffer.start, state)
        return self._first_from(start, line, stop) if line < stop else stop

    def load_records(self, record: int, target: int) -> int:
        buffer = self.buffer
        buffer.load(record, target + _LEAST_GROWTH)
        while self.source.live and not buffer.at_end:
            if (end := self._last_end(record, min(target, buffer.stop))) > record:
                return end
            target = buffer.stop if buffer.stop > target else max(target, self._grow(record, record))
        if buffer.stop <= record:
            return record
        self._passed, self._known = target, self._end_from(record, min(target, buffer.stop))
        return self._known

    def cut(self, record: int, end: int, limit: int) -> int:
        fitting = self._last_end(record, record + limit)
        return fitting if fitting > record else self._end_from(record, record + 1)

    def _first_from(self, start: int, line: int, stop: int) -> int:
        """As first_record, given the first line that begins in the loaded [start, stop)."""
        raise NotImplementedError

    def _end_from(self, record: int, target: int) -> int:
        """The first end of a record from `target` on. All of [record, target) is loaded, and the rest will be."""
        raise NotImplementedError

    def _last_end(self, record: int, limit: int) -> int:
        """The last end of a record up to `limit` that the loaded bytes prove; else `record`."""
        raise NotImplementedError

    def _line_from(self, record: int, offset: int) -> int:
        """The first line that begins from `offset` on in the loaded bytes; else their end."""
        pages, base = self.buffer.pages, self.buffer.start
        state = self._newline.state_at(pages, record - base, offset - base)
        return base + self._newline.find_start(pages, offset - base, pages.length, state)

    def _grow(self, keep: int, open_since: int) -> int:
        """Load more of what is still incomplete from `open_since` on, and return how far it was asked to go."""
        buffer, limit = self.buffer, textcursor.RECORD_LIMIT
        if buffer.stop - open_since > limit:
            raise textcursor.too_long(self.source.name, open_since, self.layout.too_long)
        before, wanted = buffer.stop, open_since + min(4 * max(buffer.stop - open_since, _LEAST_GROWTH), limit + 1)
        buffer.load(keep, wanted)
        if buffer.stop == before and not buffer.at_end:
            self.source.wait()
        return min(wanted, buffer.stop)


class _StartCursor(_MultilineCursor):
    """Finds records by a pattern. Only a record's owner looks past its span, so no match at all costs two reads."""

    def _first_from(self, start: int, line: int, stop: int) -> int:
        return self._search(start, line, stop)

    def _end_from(self, record: int, target: int) -> int:
        buffer, began = self.buffer, target - 1
        while (line := self._line_from(record, target)) == buffer.stop and not buffer.at_end:
            self._grow(record, began := self._last_end(record, began))
        return self._search(record, line, _NO_LIMIT, target)

    def _last_end(self, record: int, limit: int) -> int:
        buffer, matcher, look_back = self.buffer, self.layout.matcher(), 1024
        base, start, last = buffer.start, limit + 1, record
        while last == record and start > record + 1:
            start, look_back = max(record + 1, limit - look_back), 16 * look_back
            line = self._line_from(record, min(start, buffer.stop))
            while line <= limit:
                found, known = matcher.search(buffer.pages, line - base, limit + 1 - base, buffer.at_end)
                if not known or base + found > limit or base + found == buffer.stop:
                    break
                last = base + found
                line = self._line_from(last, last + 1)
        return last

    def _search(self, keep: int, line: int, limit: int, target: int | None = None) -> int:
        """The first line from `line` on that matches. With `target`, it ends the last record that begins before."""
        buffer, matcher, since = self.buffer, self.layout.matcher(), None
        while True:
            found, known = matcher.search(buffer.pages, line - buffer.start, limit - buffer.start, buffer.at_end)
            line = buffer.start + int(found)
            if known:
                return line
            if since is None:
                since = line if target is None else self._last_end(keep, target - 1)
            self._grow(keep, since)


class _GroupCursor(_MultilineCursor):
    def __init__(self, buffer: ReadBuffer, layout: GroupLayout, lines: Boundaries, counts: Boundaries) -> None:
        super().__init__(buffer, layout, lines)
        self._counts = counts
        self._group = layout.lines

    def _first_from(self, start: int, line: int, stop: int) -> int:
        missing = -(self._counts.state_at(start, self._known) + (line > start)) % self._group
        first, skipped = self._skip(line, stop, missing)
        return first if skipped == missing else stop

    def _end_from(self, record: int, target: int) -> int:
        buffer = self.buffer
        last = self._last_end(record, target)
        if last == target:
            return last
        while (found := self._skip(last, buffer.stop, self._group))[1] < self._group and not buffer.at_end:
            self._grow(record, last)
        end, lines = found
        if lines == self._group:
            return end
        if (lines := lines + (end < buffer.stop)) < self._group:
            raise FormatError(
                f"{self.source.name}: the last record, at byte {last}, has {lines} of its {self._group} lines. Check "
                "`group` and `skip`, and that the file is complete and has no blank line too many"
            )
        return buffer.stop

    def _last_end(self, record: int, limit: int) -> int:
        end, lines = self._skip(record, limit, _NO_LIMIT)
        return self._skip(record, limit, lines - lines % self._group)[0] if lines % self._group else end

    def _skip(self, line: int, stop: int, count: int) -> tuple[int, int]:
        base = self.buffer.start
        end, skipped = skip_lines(self._newline, self.buffer.pages, line - base, stop - base, count)
        return base + end, skipped
