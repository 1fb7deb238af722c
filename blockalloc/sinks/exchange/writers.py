"""The workers' half of an exchange: they sort and write runs, and report only where those lie."""

import functools
from typing import Any, NamedTuple

from blockalloc.core.pickling import CopiedClass
from blockalloc.formats.batch import Batch, layout_of
from blockalloc.io.spill.runs import KEY_BYTES, Run, RunFile, RunTarget
from blockalloc.runtime.sinkwriter import SinkWriter
from blockalloc.sinks.exchange.buffer import RunBuffer
from blockalloc.sinks.exchange.collector import Collector
from blockalloc.sinks.exchange.ranges import Heading, MergedBatch
from blockalloc.steps.chain import Slice
from blockalloc.steps.chainbatch import ChainBatch

_LEAST_BATCH_BYTES = 256 << 10


class EntryPlan(NamedTuple):
    """What a stage's records become."""

    seed: str | None = None  # of a shuffle
    deduplicates: bool = False
    notes_tags: bool = False  # keys of different types are an error
    keeps_records: bool = True  # else the input is read again
    as_read: bool = False  # nothing can have changed them, so their lines may stand for them
    is_traced: bool = False  # they come from entries, which have their origins
    by_origin: bool = False  # and are in the order of those
    expands: bool = False
    most: int = 0  # only so many of the first are wanted; 0 is all


class Receipt(NamedTuple):
    runs: list[tuple[tuple[int, int], Run]]  # each with where it began in a scan of ranges, if it was copied from one
    digests: list[Run]
    classes: dict[str, CopiedClass]
    headings: dict[tuple[Heading, int], int]  # with an input that has it: where; an archive may have several
    first_of_tag: dict[int, bytes]


def unchanged(batch: Any) -> Any:
    """The function of a sink whose writer does all the work."""
    return batch


class RunWriter(SinkWriter):
    """Spills when it reports, so that `timeout` goes by the user's functions."""

    def __init__(self, plan: EntryPlan, target: RunTarget, run_bytes: int) -> None:
        super().__init__()
        self.full, self.portable = False, True
        self._plan, self._run_bytes, self._file, self._collector = plan, run_bytes, RunFile(target), Collector(plan)
        self._runs: list[tuple[tuple[int, int], Run]] = []
        self._headings: dict[tuple[Heading, int], int] = {}

    def add(self, result: ChainBatch) -> None:
        plan, made, entries, before = self._plan, result.slice, self._collector.entries, self._weight()
        if not plan.is_traced:
            key = heading_of(made.source), made.part
            self._headings[key] = min(made.start, self._headings.get(key, made.start))
        finder = layout_of(made.source).line_finder() if plan.as_read and plan.keeps_records else None
        cursor, buffer, start = made.lines()
        has_paths = plan.expands or not isinstance(made, Slice)
        self._collector.add_records(result, cursor, buffer, start, made.part, finder, has_paths)
        self.load = (self._weight() - before) / max(self._run_bytes / 4, _LEAST_BATCH_BYTES)
        if entries.count > 2 * plan.most:
            entries.keep_least(plan.most)
        self.full = self._weight() >= self._run_bytes

    def take(self) -> tuple[Any, ...]:
        collector = self._collector
        collector.entries.keep_least(self._plan.most)
        self._spill((0, 0))
        digests = [] if collector.digests is None else self._write(collector.digests, False)
        found = dict(collector.values.classes), self._headings, dict(collector.first_of_tag)
        receipt, self._runs, self._headings, self.full = Receipt(self._runs, digests, *found), [], {}, False
        return (receipt,)

    def _weight(self) -> int:
        digests = self._collector.digests
        return self._collector.entries.weight + (0 if digests is None else digests.weight)

    def _spill(self, place: tuple[int, int], is_sorted: bool = False) -> None:
        self._runs += [(place, run) for run in self._write(self._collector.entries, is_sorted)]

    def _write(self, buffer: RunBuffer, is_sorted: bool) -> list[Run]:
        if not buffer.count:
            return []
        last = buffer.sort(is_sorted, KEY_BYTES)
        blocks = functools.partial(buffer.next_block, self._file.block_bytes(buffer.size), KEY_BYTES)
        return [self._file.append(iter(blocks, None), last, buffer.size)]


class MarkerWriter(RunWriter):
    """Is given the digests that are repeats, and writes a marker for the position of each."""

    def add(self, result: MergedBatch) -> None:  # type: ignore[override]
        self._collector.entries.add_markers(result.buffer)
        self.full = self._weight() >= self._run_bytes


class CopyWriter(RunWriter):
    """Writes merged entries as they are. A run has only consecutive ones, so all workers' runs make a lane."""

    _began = _reached = (0, 0)

    def add(self, result: MergedBatch) -> None:  # type: ignore[override]
        entries = self._collector.entries
        if (result.part, result.start) != self._reached:
            self._spill(self._began, is_sorted=True)
        if not entries.count:
            self._began = result.part, result.start
        entries.add_entries(result.buffer)
        self._reached = result.part, result.stop
        self.full = entries.weight >= self._run_bytes

    def take(self) -> tuple[Any, ...]:
        self._spill(self._began, is_sorted=True)
        return super().take()


def heading_of(batch: Batch[Any]) -> Heading:
    terminator = layout_of(batch).terminator()
    try:
        return None if batch.header is None else tuple(batch.header), batch.sep, terminator
    except AttributeError:  # it is not CSV
        return None, None, terminator
