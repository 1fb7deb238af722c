"""A chain of steps at work on a batch. Workers, `head` and `share` all drive it through Slice.run."""

import io
import sys
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO, NamedTuple, NoReturn

from blockalloc.formats.batch import Batch, Layout, bytes_between, layout_of, lines_at, narrow_batch
from blockalloc.io.scan import Scan
from blockalloc.steps.base import Step
from blockalloc.steps.loop import RecordLoop
from blockalloc.steps.tally import Outcome, Rejected


class Chain(NamedTuple):
    """A stage's steps, and whether bad records are left out. A stage that needs neither has no chain."""

    steps: tuple[Step, ...] = ()
    skips: bool = False
    explains_all: bool = False  # else only the first bad record's error is wanted

    def slice(self, part: int, batch: Batch[Any], explain: bool = True) -> "Slice":
        """`explain` asks for the error of its first bad record."""
        loop = _loop(batch, self.steps)
        if self.skips:
            loop.skip_bad(sys.maxsize if self.explains_all else explain)
        return Slice(part, batch, self.steps, loop)

    def record_after(self, batch: Batch[Any], length: int) -> int:
        """The first offset, at least `length` into the batch, at which it can be cut; else its stop."""
        loop = _loop(batch, ())
        loop.skip_bad(0)
        return next((loop.following for _ in loop if loop.following - batch.start >= length), batch.stop)


def raise_if_fatal(scan: Scan, outcome: Outcome) -> None:
    """For a slice that ran in the caller."""
    if outcome.fatal:
        scan.annotate(outcome.fatal.error, outcome.fatal.location())
        raise outcome.fatal.error


def _loop(batch: Batch[Any], steps: tuple[Step, ...]) -> RecordLoop:
    return RecordLoop(iter(batch), batch.start, batch.stop, layout_of(batch).record_bytes, steps)


class Slice(Layout):
    """The records of one batch from its start, for as long as its time lasts. Each is computed when asked for.

    It is also the layout of the batch that it makes, since Batch.count asks that.
    """

    def __init__(self, part: int, source: Batch[Any], steps: tuple[Step, ...], loop: RecordLoop) -> None:
        self.source = source
        self.loop = loop
        self._part = part
        self._steps = steps
        self._begun = False
        self._all: list[Any] | None = None  # its records, if they had to be computed before anybody iterated

    def run(self, function: Callable[["ChainBatch"], object], seconds: float | None = None) -> Outcome:
        """Call the function with the batch of what the steps give, unless that is nothing."""
        loop = self.loop
        if seconds:
            loop.limit_time(seconds)
        if loop.peek():
            function(ChainBatch(self))
        self.settle()  # the function may have left some records
        fatal = None if loop.error is None else self._rejected([(*loop.skipped[-1], 0, loop.error)])[0]
        explained, skipped = self._rejected(loop.errors) if loop.errors else [], len(loop.skipped) - bool(fatal)
        return Outcome(loop.stop, skipped, loop.leading, loop.first_good, explained, fatal, loop.met_poison)

    def settle(self) -> int:
        """Compute what is left, and return where the slice stops."""
        rest = self.loop.settle(True)
        if not self._begun:
            self._all = rest
        return self.loop.stop

    def records(self, batch: Batch[Any]) -> Iterator[Any]:
        if self._all is not None:
            return iter(self._all)
        if not self._begun:
            self._begun = True
            return self.loop
        again = _loop(narrow_batch(self.source, self.source.start, self.settle()), self._steps)
        again.repeat({start for start, _ in self.loop.skipped})
        return again

    def count(self, batch: Batch[Any]) -> int:
        self.settle()
        return self.loop.given

    def header(self) -> list[str] | None:
        return self.source.header

    def sep(self) -> str:
        return self.source.sep

    def good_bytes(self, name: str) -> memoryview:
        if self._steps:
            raise AttributeError(
                f"a batch has no .{name} after each() or filter(), since its bytes are no longer its records; iterate "
                "over it instead"
            )
        source, stop = self.source, self.settle()
        edges = [source.start, *(edge for record in self.loop.skipped if record[0] < stop for edge in record), stop]
        pieces = [bytes_between(source, start, stop) for start, stop in zip(edges[::2], edges[1::2], strict=True)]
        return pieces[0] if len(pieces) == 1 else memoryview(b"".join(pieces))

    def _rejected(self, errors: list[tuple[int, int, int, Exception]]) -> list[Rejected]:
        lines = lines_at(self.source, [start for start, *_ in errors])
        return [
            Rejected(
                self._part, start, line, layout_of(self.source).data_of(self.source, start, stop), error, depth, stop
            )
            for (start, stop, depth, error), line in zip(errors, lines, strict=True)
        ]


class ChainBatch(Batch[Any]):  # type: ignore[misc]
    """The records that a slice gives. Whatever depends on where it stops computes them all first."""

    __slots__ = ("slice",)

    def __init__(self, slice: Slice) -> None:
        self._layout = self.slice = slice
        self.path, self.start, self.state = slice.source.path, slice.source.start, None

    def __iter__(self) -> Iterator[Any]:
        return self.slice.records(self)

    @property
    def stop(self) -> int:  # type: ignore[override]
        return self.slice.settle()

    @property
    def buffer(self) -> memoryview:  # type: ignore[override]
        return self.slice.good_bytes("buffer")

    @property
    def data(self) -> bytes:
        return bytes(self.slice.good_bytes("data"))

    @property
    def array(self) -> Any:
        return layout_of(self.slice.source).array(self.slice.good_bytes("array"))

    def open(self) -> BinaryIO:
        return io.BytesIO(layout_of(self.slice.source).preamble() + self.slice.good_bytes("open()"))

    def __repr__(self) -> str:
        return f"<Batch of {self.path!r}, from byte {self.start}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Batch cannot leave its process; send list(batch)")


def count_records(batch: Batch[Any]) -> int:
    """Batch.count, but it keeps no record."""
    if not isinstance(batch, ChainBatch):
        return batch.count()
    batch.slice.loop.settle(False)
    return batch.slice.loop.given
