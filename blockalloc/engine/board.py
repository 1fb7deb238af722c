"""Words that the caller and its workers share during a round: the stop flag, the window, and who is where."""

import time

from blockalloc.allocator.region import Region
from blockalloc.engine.messages import Report
from blockalloc.formats.plan import END, Span

_STOP, _EARLIEST_PART, _EARLIEST_START = range(3)
_RELEASED_INPUT, _RELEASED_RESULTS, _BLAME_PART, _BLAME_START, _BLAME_STOP = range(5)
_WORDS_PER_ROW = 16  # a row for the caller and one for each worker, each on its own cache lines

_RESULT_WINDOW_BYTES = 64 << 20  # for all workers together
_MIN_RESULT_BYTES = 4096  # what it costs to hold any result
_FIRST_WINDOW_CLAIMS = 2  # so that a consumer who wants a few results pays for a few
_MAX_WINDOW_CLAIMS = 16


class Board:
    """The caller's side. It pickles, and each worker takes a Seat."""

    def __init__(self, workers: int, block_bytes: int, claim_bytes: int) -> None:
        self.region = Region.create("board", _WORDS_PER_ROW * (1 + workers))
        self.result_allowance = _RESULT_WINDOW_BYTES // workers
        self.block_bytes = block_bytes
        self.claim_bytes = claim_bytes

    def stop(self) -> None:
        self.region.mapping().store(_STOP, 1)

    def input_charge(self, report: Report) -> int:
        spans = report.spans
        return sum(max(self.block_bytes, span.stop - span.start if span.stop < END else 0) for span in spans)

    def result_charge(self, report: Report) -> int:
        return max(report.weight, _MIN_RESULT_BYTES) if report.spans else 0

    def release_input(self, report: Report) -> None:
        self._add(report.worker, _RELEASED_INPUT, self.input_charge(report))

    def release_result(self, report: Report) -> None:
        self._add(report.worker, _RELEASED_RESULTS, self.result_charge(report))

    def wait_for(self, part: int, start: int) -> None:
        """Name the earliest gap, whose worker the window must never hold up."""
        words = self.region.mapping()
        words.store(_EARLIEST_PART, part + 1)
        words.store(_EARLIEST_START, start)

    def blame(self, worker: int) -> Span | None:
        """What a worker that has died was busy with."""
        words, row = self.region.mapping(), _row(worker)
        part = words.load(row + _BLAME_PART)
        return Span(part - 1, words.load(row + _BLAME_START), words.load(row + _BLAME_STOP)) if part else None

    def _add(self, worker: int, word: int, amount: int) -> None:
        words, index = self.region.mapping(), _row(worker) + word
        words.store(index, words.load(index) + amount)  # only the caller writes it


class Seat:
    """A worker's side."""

    def __init__(self, board: Board, worker: int) -> None:
        self._board = board
        self._words = board.region.mapping()
        self._row = _row(worker)
        self._input = self._results = 0

    def stopped(self) -> bool:
        return bool(self._words.load(_STOP))

    def note(self, part: int, start: int, stop: int) -> None:
        """Say what this worker is about to do, in case it kills it."""
        store, row = self._words.store, self._row
        store(row + _BLAME_PART, 0)  # so that a death in between blames nothing, not a mixture
        store(row + _BLAME_START, start)
        store(row + _BLAME_STOP, stop)
        store(row + _BLAME_PART, part + 1)

    def charge(self, report: Report) -> None:
        self._input += self._board.input_charge(report)
        self._results += self._board.result_charge(report)

    def wait_for_room(self, part: int, start: int) -> None:
        """Return once this worker may run that far ahead of the consumer, or the round is stopped."""
        pause = 50e-6
        while not (self._has_room() or self._is_earliest(part, start) or self.stopped()):
            self._words.store(self._row + _BLAME_PART, 0)
            time.sleep(pause)
            pause = min(1.25 * pause, 0.02)

    def _has_room(self) -> bool:
        board, released = self._board, self._words.load(self._row + _RELEASED_INPUT)
        allowance = min(
            _FIRST_WINDOW_CLAIMS * board.claim_bytes + released // 2, _MAX_WINDOW_CLAIMS * board.claim_bytes
        )
        held_results = self._results - self._words.load(self._row + _RELEASED_RESULTS)
        return self._input - released < allowance and held_results < board.result_allowance

    def _is_earliest(self, part: int, start: int) -> bool:
        return self._words.load(_EARLIEST_PART) == part + 1 and self._words.load(_EARLIEST_START) == start


def _row(worker: int) -> int:
    return _WORDS_PER_ROW * (1 + worker)
