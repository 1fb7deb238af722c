"""How far each worker may run ahead of the consumer: a credit in bytes of input, and one in bytes of results."""

from collections import deque

from blockalloc.allocator.region import Region
from blockalloc.core.spans import ANYWHERE, END
from blockalloc.runtime.messages import Report

_DUE_PART, _DUE_START = range(2)  # in the caller's row
_RELEASED_INPUT, _RELEASED_RESULTS = range(2)  # in a worker's
_WORDS_PER_ROW = 16  # so that each row has its own cache lines

_MIN_RESULT_BYTES = 4096  # what it costs to hold any result
_FIRST_CLAIMS = 2  # so that a consumer who wants a few results pays for a few
_MAX_CLAIMS = 16
# In an ordered scan with a queue, some of that is kept for helping with the part that is due.
_HELPED_BATCHES = 4


class Backpressure:
    """The caller's side, for one round. It pickles."""

    def __init__(self, workers: int, claim_bytes: int, helping: bool, batch_scale: int, result_bytes: int) -> None:
        self.region = Region.create("backpressure", _WORDS_PER_ROW * (1 + workers))
        # A long claim whose results did not fit would keep its worker waiting for its turn.
        self.result_allowance = max(result_bytes // workers, 2 * claim_bytes * (batch_scale > 1))
        self.claim_bytes = claim_bytes
        self.helping, self.workers = helping, workers

    def release_input(self, report: Report) -> None:
        self._add(report.worker, _RELEASED_INPUT, report.input_bytes)

    def release_result(self, report: Report) -> None:
        self._add(report.worker, _RELEASED_RESULTS, _result_charge(report))

    def set_due(self, part: int, start: int) -> None:
        """Name the earliest gap, whose worker must never be held up."""
        words = self.region.mapping()
        words.store(_DUE_PART, part + 1)
        words.store(_DUE_START, start)

    def _add(self, worker: int, word: int, amount: int) -> None:
        words, index = self.region.mapping(), _WORDS_PER_ROW * (1 + worker) + word
        words.store(index, words.load(index) + amount)  # only the caller writes it


class Credit:
    """A worker's side."""

    def __init__(self, backpressure: Backpressure, worker: int) -> None:
        self._words = backpressure.region.mapping()
        self._row = _WORDS_PER_ROW * (1 + worker)
        self._helping = backpressure.helping
        self._result_allowance = backpressure.result_allowance // (2 if self._helping else 1)
        self._claim_bytes = backpressure.claim_bytes
        self._max_input = (_MAX_CLAIMS - self._helping * _HELPED_BATCHES) * self._claim_bytes
        self._input = self._results = 0
        self._helped = deque[tuple[tuple[int, int], int]]()  # batches beyond its credit, and their results' bytes
        self._borrowing = False
        self._workers = backpressure.workers
        self._reach = END

    def charge(self, report: Report) -> None:
        self._input += report.input_bytes
        self._results += _result_charge(report)
        if self._borrowing:
            self._helped.append((report.spans[0][:2], _result_charge(report)))

    def due(self) -> tuple[int, int]:
        """The part and start of the earliest gap of an ordered scan. For a moment they may be of different gaps."""
        return self._words.load(_DUE_PART) - 1, self._words.load(_DUE_START)

    def near(self) -> tuple[int, int]:
        """The last position that is nearly due: all the workers together could be there in a few slices."""
        part, start = self.due()
        return part, min(start + self._reach, ANYWHERE[1])

    def set_pace(self, slice_length: int) -> None:
        """Say how much of a part this worker gets through in one slice."""
        self._reach = _HELPED_BATCHES * self._workers * slice_length

    def has_room(self) -> bool:
        released = self._words.load(self._row + _RELEASED_INPUT)
        allowance = min(_FIRST_CLAIMS * self._claim_bytes + released // 2, self._max_input)
        held_results = self._results - self._words.load(self._row + _RELEASED_RESULTS)
        return self._input - released < allowance and held_results < self._result_allowance

    def allows(self, part: int, start: int) -> bool:
        """Whether this worker may now call the function on its own span, which begins there."""
        self._borrowing = False
        return self.has_room() or self.due() == (part, start)

    def helping_limit(self) -> tuple[int, int] | None:
        """The latest part and start of a batch that this worker may now take from another; None for no batch."""
        self._borrowing = self._helping and not self.has_room()
        if not self._borrowing:
            return ANYWHERE if self.has_room() else None
        due, helped = self.due(), self._helped
        while helped and helped[0][0] < due:
            helped.popleft()
        has_room = len(helped) < _HELPED_BATCHES and sum(nbytes for _, nbytes in helped) < self._result_allowance
        return self.near() if has_room else due


def _result_charge(report: Report) -> int:
    return max(report.result_bytes, _MIN_RESULT_BYTES) if report.spans else 0
