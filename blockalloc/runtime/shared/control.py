"""Compiled: the shared words of a round, which say who must stop, and what each worker is busy with and holds."""

from bisect import bisect_left
from typing import Any, NamedTuple

from blockalloc.allocator.region import Region
from blockalloc.core.spans import Position, Span, Stretch
from blockalloc.io.scan import Scan

_STOP, _PART, _SPAN_START, _SPAN_STOP, _CALL, _HELD, _SENT = range(7)  # in a worker's row
_WATCH, _WATCH_CALLS = 16, 40  # the words of two Watches
_TABLE = 64  # then two tables, one of which is in use, with four words for each stretch that the worker holds
_MAX_HELD = 124
_TABLE_WORDS = 512
_WORDS_PER_ROW = 1088
_BEYOND = 1 << 62
_ENDED, _ABORTED = 1, 2


class Mark(NamedTuple):
    """An item that is in a step."""

    part: int
    offset: int
    path: tuple[int, ...]
    step: int
    depth: int
    several: bool  # it only stands for others, in a list or in calls that run at once


class Activity(NamedTuple):
    """What a worker is busy with."""

    span: Span
    call: int  # a number of its own for each call of the function; 0 while reading
    progress: int  # it changes with each record
    item: Mark | None  # in the worker's own thread
    background: Mark | None  # its oldest call in another


class Holdings(NamedTuple):
    """All that a stopped worker may yet report lies in its first `sent` reports, or in these stretches."""

    sent: int
    stretches: list[Stretch]


class Control:
    """The caller's side. It pickles."""

    def __init__(self, workers: int) -> None:
        self.region = Region.create("control", _WORDS_PER_ROW * workers)
        self._workers = workers

    def stop(self, for_good: bool = False) -> None:
        """End the round. Unless that is `for_good`, workers finish the calls that they have begun."""
        words = self.region.mapping()
        for row in range(0, _WORDS_PER_ROW * self._workers, _WORDS_PER_ROW):
            words.compare_and_swap(row + _STOP, 0, _ENDED)
            if for_good:
                words.store(row + _STOP, _ABORTED)

    def activity(self, worker: int) -> Activity | None:
        """What a worker is busy with, or was when it died. Of a live one, only two equal readings can be trusted."""
        words, row = self.region.mapping(), _WORDS_PER_ROW * worker
        part, start, stop, call = (words.load(row + word) for word in range(_PART, _CALL + 1))
        item, background = self._mark(row + _WATCH) if part else None, self._mark(row + _WATCH_CALLS)
        if not (part or background):
            return None
        span = Span(part - 1, start, stop) if part or not background else Span(*background[:2], background.offset + 1)
        return Activity(span, call if part else 0, words.load(row + _WATCH), item, background)

    def _mark(self, index: int) -> Mark | None:
        if not self.region.mapping().load(index) % 2:
            return None
        from blockalloc.steps.runner import Watch

        return Mark(*Watch.read(self.region.mapping(), index)[1:])

    def holdings(self, worker: int) -> Holdings:
        """What a worker holds. Asked after `stop`, when the worker can change them only a few more times."""
        words, row, before = self.region.mapping(), _WORDS_PER_ROW * worker, None
        while True:
            stretches = _read_table(words, row)
            found = Holdings(words.load(row + _SENT), stretches)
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
        self._calls = self._held = self._sent = self._table = 0
        self._part = self._start = self._stop = self._part_end = -1  # of the latest stretch, in its last part

    def stopped(self) -> bool:
        return self._words.load(self._row + _STOP) != 0

    def aborted(self) -> bool:
        return self._words.load(self._row + _STOP) == _ABORTED

    def hold(self, part: int, start: int, stop: int) -> bool:
        """Ask to work on a span. If that is granted, no later round gives it to anybody else until this worker is back.

        Ordering: the swap is acquire-release, as is the caller's on the same word. So either it fails, or the caller
        sees the span.
        """
        words, last = self._words, self._row + _TABLE + self._table * _TABLE_WORDS + 4 * self._held - 4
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
            self.full = self._held >= _MAX_HELD
            words.store(self._row + _HELD, 2 * self._held + self._table)
        return words.compare_and_swap(self._row + _STOP, 0, 0)

    def reported(self, unfinished: list[Position]) -> None:
        """Say that all that it held is on its way to the caller, but for the stretches that have these positions."""
        self._sent += 1
        self._words.store(self._row + _SENT, self._sent)
        kept, unfinished = [], sorted(unfinished)
        held = _read_table(self._words, self._row) if unfinished else []
        for start, stop in held:
            if bisect_left(unfinished, start) < bisect_left(unfinished, stop):
                kept.append((*start, *stop))
        self._table = 1 - self._table  # the caller may be reading the one that is in use
        for index, word in enumerate([word for stretch in kept for word in stretch]):
            self._words.store(self._row + _TABLE + self._table * _TABLE_WORDS + index, word)
        if not kept or kept[-1] != (*held[-1][0], *held[-1][1]):
            self._part = self._part_end = -2  # so that nothing joins it
        self._held = len(kept)
        self.full = self._held >= _MAX_HELD
        self._words.store(self._row + _HELD, 2 * self._held + self._table)

    def announce(self, part: int, start: int, stop: int, calling: bool) -> None:
        """Say what this worker is about to do, in case it kills it. An empty span says nothing is to blame."""
        self._words.store(self._row + _PART, 0)  # so that a death in between blames nothing, not a mixture
        if start < stop:
            self._calls += 1
            self._words.store(self._row + _SPAN_START, start)
            self._words.store(self._row + _SPAN_STOP, stop)
            self._words.store(self._row + _CALL, self._calls if calling else 0)
            self._words.store(self._row + _PART, part + 1)

    def end_call(self) -> None:
        self._words.store(self._row + _CALL, 0)

    def watches(self) -> tuple[Any, Any]:
        """A Watch for the worker's own thread, and one for its calls in the background."""
        from blockalloc.steps.runner import Watch

        return Watch(self._words, self._row + _WATCH), Watch(self._words, self._row + _WATCH_CALLS)


def _read_table(words: Any, row: int) -> list[Stretch]:
    count, table = divmod(words.load(row + _HELD), 2)
    found = [words.load(row + _TABLE + table * _TABLE_WORDS + word) for word in range(4 * count)]
    return [((found[at], found[at + 1]), (found[at + 2], found[at + 3])) for at in range(0, len(found), 4)]
