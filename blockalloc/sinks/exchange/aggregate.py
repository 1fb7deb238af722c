"""`aggregate`: each worker combines what it can in a table, as PostgreSQL's nodeAgg.c does, and spills that as a run.

The runs are sorted by a hash of the key, so the next stage meets all of a key's partial values together.
"""

import functools
from collections.abc import Callable, Iterable
from typing import Any

from blockalloc.core.notices import Notices
from blockalloc.core.pickling import Portable
from blockalloc.core.results import dump_result, load_result
from blockalloc.core.spans import Location
from blockalloc.io.scan import Scan
from blockalloc.io.spill.runs import RunTarget
from blockalloc.runtime.messages import Report
from blockalloc.runtime.settings import Flow
from blockalloc.sinks.base import Sink
from blockalloc.sinks.exchange.entries import combine_entries
from blockalloc.sinks.exchange.lanes import Rule
from blockalloc.sinks.exchange.merger import Merger
from blockalloc.sinks.exchange.operations import Exchange
from blockalloc.sinks.exchange.ranges import Merge, MergedBatch, RangeScan
from blockalloc.sinks.exchange.room import Room
from blockalloc.sinks.exchange.sink import RunSink
from blockalloc.sinks.exchange.table import Table
from blockalloc.sinks.exchange.writers import EntryPlan, RunWriter

Combine = Callable[[Any, Any], Any]

_REPORT_SECONDS = 30.0  # about what a death costs; each report adds a copy of the table to the runs
_TABLE_SHARE = 0.3  # of a worker's memory; the rest is for the table's growth, and for its run
_LEAST_TABLE_BYTES, _LEAST_BATCH_BYTES = 64 << 10, 1 << 20
_HASH_BYTES = 8


class Aggregate(Exchange):
    """The last exchange of its job. Its stage gives batches to `function`, and a PairSink follows it."""

    method, rule = "aggregate", Rule(_HASH_BYTES)

    def __init__(self, function: Callable[[Any], Any], combine: Combine) -> None:
        super().__init__(None)
        self.function, self._combine = function, combine

    def sink(self, room: Room) -> RunSink:
        table_bytes = max(_LEAST_TABLE_BYTES, int(room.share * _TABLE_SHARE))
        sink = RunSink(room, functools.partial(_TableWriter, self._combine, table_bytes))
        sink.function, sink.flow = self.function, Flow(report_seconds=_REPORT_SECONDS)
        return sink

    def scan(self, first: Scan, merge: Merge) -> RangeScan:
        return _CombiningScan(first, merge, self._combine)


class _TableWriter(RunWriter):
    def __init__(self, combine: Combine, table_bytes: int, target: RunTarget, run_bytes: int) -> None:
        super().__init__(EntryPlan(), target, run_bytes)
        self._table, self._batch_bytes = Table(combine, table_bytes), max(table_bytes / 4, _LEAST_BATCH_BYTES)
        self._drained_bytes = 0  # as they were in the table

    def add(self, result: Any) -> None:
        before = self._table.estimate + self._drained_bytes
        self._table.add(result, self._drain)
        self.load = (self._table.estimate + self._drained_bytes - before) / self._batch_bytes
        self.full = bool(self._runs) or self._table.is_full()

    def take(self) -> tuple[Any, ...]:
        self._drain()
        return super().take()

    def _drain(self) -> None:
        self._drained_bytes += self._table.estimate
        self._collector.add_pairs(self._table.drain())
        self._spill((0, 0))


class _CombiningScan(RangeScan):
    """It combines as it merges, since all of a key's partial values might not fit in a batch."""

    def __init__(self, first: Scan, merge: Merge, combine: Combine) -> None:
        super().__init__(first, merge)
        self._combine = Portable(combine)

    def take_batch(self, part: int, start: int, merger: Merger, size: int, notices: Notices) -> MergedBatch:
        values: dict[Any, Any] = {}
        stop = start
        while stop == start or merger.is_inside_group:
            combine_entries(data := merger.take(size, rest_of_group=stop > start), values, self._combine.value)
            stop += len(data)
        return MergedBatch(part, start, stop, dump_result((list(values), list(values.values()))))

    def size_of(self, batch: MergedBatch) -> int:
        return batch.stop - batch.start

    def describe(self, location: Location) -> str:
        return "while combining the workers' partial values"


class PairSink(Sink):
    """Gives each key with its value."""

    def __init__(self) -> None:
        super().__init__(_pickled_pairs, Flow(backpressure=True, result_bytes=8 << 20))

    def commit(self, report: Report) -> Iterable[Any]:
        for pickled in report.values():
            return zip(*load_result(pickled), strict=True)
        return ()


def _pickled_pairs(batch: MergedBatch) -> object:
    return batch.buffer.obj
