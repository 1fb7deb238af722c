"""Source.aggregate: hash aggregation under a memory budget, after PostgreSQL's nodeAgg.c.

The first scan reads the input. Each worker aggregates its own share until its table is full, then sends it in
partitions, which the caller stores on tapes unopened. Each later scan reads partitions: one that fits in a worker's
table is final, and one that does not is split again. All of them run on the one engine, and so survive deaths alike.
"""

import contextlib
import functools
from collections.abc import Callable, Generator, Iterator
from typing import Any

from blockalloc.core.machine import available_memory, usable_cpus
from blockalloc.core.results import load_result
from blockalloc.core.tracebacks import BriefTraceback
from blockalloc.io.scan import Scan
from blockalloc.io.spill.tapes import TapeSet
from blockalloc.runtime.coordinator import driver
from blockalloc.runtime.executors import count_workers
from blockalloc.runtime.gaps import Gaps
from blockalloc.runtime.job import Work
from blockalloc.runtime.settings import Settings
from blockalloc.sinks.exchange.partitions import PartitionScan, PartitionStore
from blockalloc.sinks.exchange.writers import Final, Refiner, Spill, Spiller

_REPORT_SECONDS = 30.0  # about what a death costs; each report adds a copy of the table to the tapes
_TABLE_SHARE = 0.2  # of a worker's memory; the rest is for the table's growth, its pickles, and the caller's copy
_MIN_TABLE_BYTES = 64 << 10
_MIN_FANOUT = 128  # for the input, whose number of keys nobody knows
_MIN_SPLIT = 8  # of a partition, whose size is known
_PICKLE_EXPANSION = 32  # about twice what small keys grow by in a table; too low a guess costs one more level


def aggregate(
    scan: Scan, fn: Callable[[Any], Any], combine: Callable[[Any, Any], Any], memory: int | None, settings: Settings
) -> Generator[tuple[Any, Any], None, None]:
    workers = max(1, count_workers(scan, scan.gaps(), settings))
    tables_bytes = int((memory or available_memory() // 4) * _TABLE_SHARE)
    table_bytes = max(_MIN_TABLE_BYTES, tables_bytes // workers)
    fanout = max(_MIN_FANOUT, 4 * min(workers, usable_cpus()))
    later_workers = 0 if settings.workers == 0 else min(workers, fanout // 4)
    later_settings = Settings(later_workers, settings.threads, sync=False, retries=settings.retries)

    with BriefTraceback(), TapeSet() as tapes:
        store = PartitionStore(tapes)
        work = Work(fn, functools.partial(Spiller, combine, table_bytes, fanout), report_seconds=_REPORT_SECONDS)
        with contextlib.closing(driver.run(scan, work, settings)) as reports:
            for report in reports:
                for spill in report.values():
                    store.add(spill)
        level = 1
        while partitions := store.finish():
            needed = _PICKLE_EXPANSION * max(part.size for part in partitions.parts) // table_bytes
            refiner = functools.partial(Refiner, combine, table_bytes, min(max(_MIN_SPLIT, needed), fanout), level)
            work = Work(_unchanged, refiner, backpressure=True, result_bytes=max(tables_bytes // 2, 1 << 20))
            yield from _refine(partitions, work, later_settings, store)
            level += 1


def _unchanged(frame: Any) -> Any:
    return frame


def _refine(scan: PartitionScan, work: Work, settings: Settings, store: PartitionStore) -> Iterator[tuple[Any, Any]]:
    gaps = Gaps(scan, scan.gaps())
    with contextlib.closing(driver.run(scan, work, settings)) as reports:
        for report in reports:
            for value in report.values():
                if isinstance(value, Spill):
                    store.add(value)
                elif isinstance(value, Final):
                    while value.frames:
                        yield from zip(*load_result(value.frames.pop()), strict=True)
            gaps.fill(report)
            for span in report.spans:
                if gaps.is_done(span.part):
                    store.release(span.part)
