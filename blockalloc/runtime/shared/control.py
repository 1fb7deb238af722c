"""Compiled: the shared words of a round, which say who must stop, and what each worker is busy with and holds."""

from typing import Any, NamedTuple

from blockalloc.allocator.region import Region
from blockalloc.core.spans import Span, Stretch
from blockalloc.io.scan import Scan

_STOP, _PART, _SPAN_START, _SPAN_STOP, _CALL, _RECORD, _DEPTH, _HELD, _SENT = range(9)  # in a worker's row
_TABLE = 16  # then four words for each stretch that it holds
_MAX_HELD = 124
_WORDS_PER_ROW = 512
_BEYOND = 1 << 62


class Activity(NamedTuple):
    """What a worker is busy with."""

    span: Span
    call: int  # a number of its own for each call of the function; 0 while reading
    progress: int  # these two are the words that a RecordLoop keeps
    depth: int

    @property
    def record(self) -> int | None:
        """The offset of the record that is in an `each` or `filter` function."""
        return self.progress // 2 if self.progress % 2 else None


class Holdings(NamedTuple):
    """All that a stopped worker may yet report lies in its first `sent` reports, or in these stretches."""

    sent: int
    stretches: list[Stretch]


class Control:
    """The caller's side. It pickles."""

    def __init__(self, workers: int) -> None:
        self.region = Region.create("control", _WORDS_PER_ROW * workers)
        self._workers = workers

    def stop(self) -> None:
        words = self.region.mapping()
        for worker in range(self._workers):
            words.compare_and_swap(_WORDS_PER_ROW * worker + _STOP, 0, 1)

    def activity(self, worker: int) -> Activity | None:
        """What a worker is busy with, or was when it died. Of a live one, only two equal readings can be trusted."""
        words, row = self.region.mapping(), _WORDS_PER_ROW * worker
        part, start, stop, *rest = (words.load(row + word) for word in range(_PART, _DEPTH + 1))
        return Activity(Span(part - 1, start, stop), *rest) if part else None

    def holdings(self, worker: int) -> Holdings:
        """What a worker holds. Asked after `stop`, when the worker can change them only a few more times."""
        words, row, before = self.region.mapping(), _WORDS_PER_ROW * worker, None
        while True:
            table = [words.load(row + _TABLE + word) for word in range(4 * words.load(row + _HELD))]
            places = list(zip(table[::2], table[1::2], strict=True))
            found = Holdings(words.load(row + _SENT), list(zip(places[::2], places[1::2], strict=True)))
            if found == before:
                return found
            before = found


class WorkerControl:
    """A worker's side."""

    def __init__(self, control: Control, worker: int, scan: Scan) -> None:
        self.full = False  # it must report before it holds any more
        self._words = control.region.mapping()
        self._row = _WORDS_PER_ROW * worker
        self._scan = scan
        self._calls = self._held = self._sent = 0
        self._part = self._start = self._stop = self._part_end = -1  # of the latest stretch, in its last part

    def stopped(self) -> bool:
        return self._words.load(self._row + _STOP) != 0

    def hold(self, part: int, start: int, stop: int) -> bool:
        """Ask to work on a span. If that is granted, no later round gives it to anybody else until this worker is back.

        Ordering: the swap is acquire-release, as is the caller's on the same word. So either it fails, or the caller
        sees the span.
        """
        words, last = self._words, self._row + _TABLE + 4 * self._held - 4
        joins = self._held > 0 and part == self._part and self._start <= start <= self._stop
        if part != self._part:
            _, origin, end = self._scan.whole(part)
            if self._held > 0 and part == self._part + 1 and start == origin and self._stop == self._part_end:
                words.store(last + 3, _BEYOND)  # so that it never ends inside a record
                words.store(last + 2, part)
                joins, self._start, self._stop = True, start, start
            self._part, self._part_end = part, end
        if joins:
            self._stop = max(self._stop, stop)
            words.store(last + 3, self._stop)
        else:
            words.store(last + 4, part)
            words.store(last + 5, start)
            words.store(last + 6, part)
            words.store(last + 7, stop)
            self._start, self._stop, self._held = start, stop, self._held + 1
            self.full = self._held == _MAX_HELD
            words.store(self._row + _HELD, self._held)
        return words.compare_and_swap(self._row + _STOP, 0, 0)

    def reported(self) -> None:
        """Say that all that it held is on its way to the caller."""
        self._sent, self._held, self.full = self._sent + 1, 0, False
        self._words.store(self._row + _SENT, self._sent)
        self._words.store(self._row + _HELD, 0)

    def announce(self, part: int, start: int, stop: int, calling: bool) -> None:
        """Say what this worker is about to do, in case it kills it. An empty span says nothing is to blame."""
        self._words.store(self._row + _PART, 0)  # so that a death in between blames nothing, not a mixture
        if start < stop:
            self._calls += 1
            self._words.store(self._row + _SPAN_START, start)
            self._words.store(self._row + _SPAN_STOP, stop)
            self._words.store(self._row + _CALL, self._calls if calling else 0)
            self._words.store(self._row + _RECORD, 0)
            self._words.store(self._row + _PART, part + 1)

    def end_call(self) -> None:
        self._words.store(self._row + _CALL, 0)

    def watch(self, loop: Any, poison: dict[int, Any] | None) -> None:
        """Have a RecordLoop say which record is in a step."""
        loop.watch(self._words, self._row + _RECORD, poison)
