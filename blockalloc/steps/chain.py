"""Batches whose records have been through `each` and `filter`, or have lost their bad ones."""

import io
import sys
from collections.abc import Iterator
from typing import Any, BinaryIO, NoReturn

from blockalloc.allocator.mapping import Mapping
from blockalloc.formats.batch import Batch, Layout, layout_of, lines_at, narrow_batch
from blockalloc.steps.base import Chain, Outcome, PoisonRecords, Rejected, Slice, Step
from blockalloc.steps.loop import RecordLoop


class RecordChain(Chain):
    def slice(self, part: int, batch: Batch[Any], explain: bool) -> "RecordSlice":
        loop = _loop(batch, self.steps)
        if self.skips:
            loop.skip_bad(sys.maxsize if self.explains_all else explain)
        return RecordSlice(part, batch, self.steps, loop)

    def record_after(self, batch: Batch[Any], nbytes: int) -> int:
        loop = _loop(batch, ())
        loop.skip_bad(0)
        return next((loop.following for _ in loop if loop.following - batch.start >= nbytes), batch.stop)

    def narrow(self, batch: Batch[Any], start: int, stop: int) -> Batch[Any]:
        return narrow_batch(batch, start, stop)


def _loop(batch: Batch[Any], steps: tuple[Step, ...]) -> RecordLoop:
    return RecordLoop(iter(batch), batch.start, batch.stop, layout_of(batch).record_bytes, steps)


class RecordSlice(Slice, Layout):
    """It is also the layout of the batch that it makes, since Batch.count asks that."""

    def __init__(self, part: int, source: Batch[Any], steps: tuple[Step, ...], loop: RecordLoop) -> None:
        self.source = source
        self.loop = loop
        self._part = part
        self._steps = steps
        self._begun = False
        self._all: list[Any] | None = None  # its records, if they had to be computed before anybody iterated

    def watch(self, words: Mapping, index: int, poison: PoisonRecords | None) -> None:
        self.loop.watch(words, index, poison)

    def begin(self, seconds: float | None) -> "ChainBatch | None":
        if seconds:
            self.loop.limit_time(seconds)
        return ChainBatch(self) if self.loop.peek() else None

    def has_record_in_hand(self) -> bool:
        return self.loop.in_hand

    def finish(self) -> Outcome:
        self.settle()
        loop = self.loop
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
        base, stop, buffer = self.source.start, self.settle(), self.source.buffer
        edges = [base, *(edge for record in self.loop.skipped if record[0] < stop for edge in record), stop]
        pieces = [buffer[start - base : stop - base] for start, stop in zip(edges[::2], edges[1::2], strict=True)]
        return pieces[0] if len(pieces) == 1 else memoryview(b"".join(pieces))

    def _rejected(self, errors: list[tuple[int, int, int, Exception]]) -> list[Rejected]:
        base, buffer = self.source.start, self.source.buffer
        lines = lines_at(self.source, [start for start, *_ in errors])
        return [
            Rejected(self._part, start, line, bytes(buffer[start - base : stop - base]), error, stage)
            for (start, stop, stage, error), line in zip(errors, lines, strict=True)
        ]


class ChainBatch(Batch[Any]):  # type: ignore[misc]
    """Whatever depends on where it stops computes all its records first."""

    __slots__ = ("slice",)

    def __init__(self, slice: RecordSlice) -> None:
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
    """Batch.count, but it keeps no record. Checkpoints know this by its name."""
    if not isinstance(batch, ChainBatch):
        return batch.count()
    batch.slice.loop.settle(False)
    return batch.slice.loop.given
