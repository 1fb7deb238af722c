"""How far each worker may run ahead of the consumer: a credit in bytes of input, and one in bytes of results."""

from blockalloc.allocator.region import Region
from blockalloc.engine.messages import Report

_DUE_PART, _DUE_START = range(2)  # in the caller's row
_RELEASED_INPUT, _RELEASED_RESULTS = range(2)  # in a worker's
_WORDS_PER_ROW = 16  # so that each row has its own cache lines

_RESULT_BYTES = 64 << 20  # for all workers together
_MIN_RESULT_BYTES = 4096  # what it costs to hold any result
_FIRST_CLAIMS = 2  # so that a consumer who wants a few results pays for a few
_MAX_CLAIMS = 16


class Backpressure:
    """The caller's side, for one round. It pickles."""

    def __init__(self, workers: int, claim_bytes: int) -> None:
        self.region = Region.create("backpressure", _WORDS_PER_ROW * (1 + workers))
        self.result_allowance = _RESULT_BYTES // workers
        self.claim_bytes = claim_bytes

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
        self._result_allowance = backpressure.result_allowance
        self._claim_bytes = backpressure.claim_bytes
        self._input = self._results = 0

    def charge(self, report: Report) -> None:
        self._input += report.input_bytes
        self._results += _result_charge(report)

    def allows(self, part: int, start: int) -> bool:
        """Whether this worker may now call the function on the span that begins there."""
        load = self._words.load
        released = load(self._row + _RELEASED_INPUT)
        allowance = min(_FIRST_CLAIMS * self._claim_bytes + released // 2, _MAX_CLAIMS * self._claim_bytes)
        held_results = self._results - load(self._row + _RELEASED_RESULTS)
        if self._input - released < allowance and held_results < self._result_allowance:
            return True
        return load(_DUE_PART) == part + 1 and load(_DUE_START) == start


def _result_charge(report: Report) -> int:
    return max(report.result_bytes, _MIN_RESULT_BYTES) if report.spans else 0
