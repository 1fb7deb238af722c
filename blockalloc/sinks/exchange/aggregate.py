"""The sink of `aggregate`: hash aggregation under a memory budget, after PostgreSQL's nodeAgg.c.

The first stage reads the input. Each worker aggregates its own share until its table is full, then sends it in
partitions, which the caller stores on tapes unopened. Each later stage reads partitions: one that fits in a worker's
table is final, and one that does not is split again. All of them run on the one engine, and so survive deaths alike.
"""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from blockalloc.core.machine import available_memory, usable_cpus
from blockalloc.core.results import load_result
from blockalloc.io.spill.tapes import TapeSet
from blockalloc.runtime.executors import count_workers
from blockalloc.runtime.gaps import Gaps
from blockalloc.runtime.messages import Report
from blockalloc.runtime.settings import Flow, Settings
from blockalloc.sinks.base import RunStage, Sink, Stage
from blockalloc.sinks.exchange.partitions import PartitionScan, PartitionStore
from blockalloc.sinks.exchange.writers import Refiner, Spill, Spiller

_REPORT_SECONDS = 30.0  # about what a death costs; each report adds a copy of the table to the tapes
_TABLE_SHARE = 0.2  # of a worker's memory; the rest is for the table's growth, its pickles, and the caller's copy
_MIN_TABLE_BYTES = 64 << 10
_MIN_FANOUT = 128  # for the input, whose number of keys nobody knows
_MIN_SPLIT = 8  # of a partition, whose size is known
_PICKLE_EXPANSION = 32  # about twice what small keys grow by in a table; too low a guess costs one more level


class AggregateSink(Sink):
    """Stores the first stage's partitions, and runs the later stages, which give the keys and their values."""

    def __init__(self, fn: Callable[[Any], Any], combine: Callable[[Any, Any], Any], memory: int | None) -> None:
        super().__init__(fn, Flow(report_seconds=_REPORT_SECONDS))
        self._combine, self._memory = combine, memory

    def open(self, stage: Stage, cleanup: contextlib.ExitStack) -> None:
        scan, chain, _, settings = stage
        workers = max(1, count_workers(scan, scan.gaps(), settings, bool(chain and chain.steps)))
        tables_bytes = int((self._memory or available_memory() // 4) * _TABLE_SHARE)
        self._table_bytes = max(_MIN_TABLE_BYTES, tables_bytes // workers)
        self._fanout = max(_MIN_FANOUT, 4 * min(workers, usable_cpus()))
        self.writer = functools.partial(Spiller, self._combine, self._table_bytes, self._fanout)
        later_workers = 0 if settings.workers == 0 else min(workers, self._fanout // 4)
        self._later_settings = Settings(later_workers, settings.threads, sync=False, retries=settings.retries)
        self._later_flow = Flow(backpressure=True, result_bytes=max(tables_bytes // 2, 1 << 20))
        self._store = PartitionStore(cleanup.enter_context(TapeSet()))

    def commit(self, report: Report) -> Iterable[Any]:
        for spill in report.values():
            self._store.add(spill)
        return ()

    def finish(self, run: RunStage) -> Iterator[tuple[Any, Any]]:
        for level in itertools.count(1):
            if not (partitions := self._store.finish()):
                return
            needed = _PICKLE_EXPANSION * max(part.size for part in partitions.parts) // self._table_bytes
            fanout = min(max(_MIN_SPLIT, needed), self._fanout)
            sink = _RefineSink(partitions, self._store, self._later_flow)
            sink.writer = functools.partial(Refiner, self._combine, self._table_bytes, fanout, level)
            with contextlib.closing(run(Stage(partitions, None, sink, self._later_settings))) as frames:
                for frame in frames:
                    yield from zip(*load_result(frame), strict=True)


class _RefineSink(Sink):
    """Gives the frames of the partitions that fitted in a table, and stores what the others were split into."""

    def __init__(self, scan: PartitionScan, store: PartitionStore, flow: Flow) -> None:
        super().__init__(_unchanged, flow)
        self._store, self._gaps = store, Gaps(scan, scan.gaps())

    def commit(self, report: Report) -> Iterator[bytes]:
        for value in report.values():
            if isinstance(value, Spill):
                self._store.add(value)
            else:
                while value.frames:
                    yield value.frames.pop()
        self._gaps.fill(report)
        for span in report.spans:
            if self._gaps.is_done(span.part):
                self._store.release(span.part)


def _unchanged(frame: Any) -> Any:
    return frame
