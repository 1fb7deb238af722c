"""Words that the caller and its workers share during a round: the stop flag, and what each worker is busy with."""

from typing import NamedTuple

from blockalloc.allocator.region import Region
from blockalloc.inputs.chain import Slice
from blockalloc.inputs.plan import Span

_STOP = 0  # in the caller's row
_PART, _SPAN_START, _SPAN_STOP, _CALL, _RECORD = 0, 1, 2, 3, 4  # in a worker's
_WORDS_PER_ROW = 16  # so that each row has its own cache lines


class Activity(NamedTuple):
    span: Span
    call: int  # a number of its own for each call of the function; 0 while reading
    progress: int  # the word that a Slice keeps

    @property
    def record(self) -> int | None:
        """The offset of the record that is in an `each` or `filter` function."""
        return self.progress // 2 if self.progress % 2 else None


class Control:
    """The caller's side. It pickles."""

    def __init__(self, workers: int) -> None:
        self.region = Region.create("control", _WORDS_PER_ROW * (1 + workers))

    def stop(self) -> None:
        self.region.mapping().store(_STOP, 1)

    def activity(self, worker: int) -> Activity | None:
        """What a worker is busy with, or was when it died. Of a live one, only two equal readings can be trusted."""
        words, row = self.region.mapping(), _WORDS_PER_ROW * (1 + worker)
        part, start, stop, call, progress = (words.load(row + word) for word in range(_RECORD + 1))
        return Activity(Span(part - 1, start, stop), call, progress) if part else None


class WorkerControl:
    """A worker's side."""

    def __init__(self, control: Control, worker: int) -> None:
        self._words = control.region.mapping()
        self._row = _WORDS_PER_ROW * (1 + worker)
        self._calls = 0

    def stopped(self) -> bool:
        return self._words.load(_STOP) != 0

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

    def watch(self, slice: Slice, convicted: dict[int, Exception] | None) -> None:
        slice.watch(self._words, self._row + _RECORD, convicted)
