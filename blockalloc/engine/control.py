"""Words that the caller and its workers share during a round: the stop flag, and what each worker is busy with."""

from blockalloc.allocator.region import Region
from blockalloc.inputs.plan import Span

_STOP = 0  # in the caller's row
_PART, _SPAN_START, _SPAN_STOP = 0, 1, 2  # in a worker's
_WORDS_PER_ROW = 16  # so that each row has its own cache lines


class Control:
    """The caller's side. It pickles."""

    def __init__(self, workers: int) -> None:
        self.region = Region.create("control", _WORDS_PER_ROW * (1 + workers))

    def stop(self) -> None:
        self.region.mapping().store(_STOP, 1)

    def announced(self, worker: int) -> Span | None:
        """What a worker that has died was busy with."""
        words, row = self.region.mapping(), _WORDS_PER_ROW * (1 + worker)
        part = words.load(row + _PART)
        return Span(part - 1, words.load(row + _SPAN_START), words.load(row + _SPAN_STOP)) if part else None


class WorkerControl:
    """A worker's side."""

    def __init__(self, control: Control, worker: int) -> None:
        self._words = control.region.mapping()
        self._row = _WORDS_PER_ROW * (1 + worker)

    def stopped(self) -> bool:
        return self._words.load(_STOP) != 0

    def announce(self, part: int, start: int, stop: int) -> None:
        """Say what this worker is about to do, in case it kills it. An empty span says nothing is to blame."""
        self._words.store(self._row + _PART, 0)  # so that a death in between blames nothing, not a mixture
        if start < stop:
            self._words.store(self._row + _SPAN_START, start)
            self._words.store(self._row + _SPAN_STOP, stop)
            self._words.store(self._row + _PART, part + 1)
