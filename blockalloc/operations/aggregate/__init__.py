"""Source.aggregate: hash aggregation under a memory budget, after PostgreSQL's nodeAgg.c.

The first scan reads the input. Each worker aggregates its own share until its table is full, then sends it in
partitions, which the caller stores on tapes unopened. Each later scan reads partitions: one that fits in a worker's
table is final, and one that does not is split again. All of them run on the one engine, and so survive deaths alike.
"""

import contextlib
import functools
from collections.abc import Callable, Generator, Iterator
from typing import Any

from blockalloc.engine import driver
from blockalloc.engine.executors import count_workers
from blockalloc.engine.gaps import Gaps
from blockalloc.engine.job import Work
from blockalloc.engine.machine import available_memory, usable_cpus
from blockalloc.engine.options import Settings
from blockalloc.engine.results import load_result
from blockalloc.engine.tracebacks import BriefTraceback
from blockalloc.inputs.plan import Plan
from blockalloc.operations.aggregate.collectors import Final, Refiner, Spill, Spiller
from blockalloc.operations.aggregate.partitions import PartitionPlan, PartitionStore
from blockalloc.storage.tapes import TapeSet

_REPORT_SECONDS = 30.0  # about what a death costs; each report adds a copy of the table to the tapes
_TABLE_SHARE = 0.2  # of a worker's memory; the rest is for the table's growth, its pickles, and the caller's copy
_MIN_TABLE_BYTES = 64 << 10
_MIN_FANOUT = 128  # for the input, whose number of keys nobody knows
_MIN_SPLIT = 8  # of a partition, whose size is known
_PICKLE_EXPANSION = 32  # about twice what small keys grow by in a table; too low a guess costs one more level


def aggregate(
    plan: Plan, fn: Callable[[Any], Any], combine: Callable[[Any, Any], Any], memory: int | None, settings: Settings
) -> Generator[tuple[Any, Any], None, None]:
    workers = max(1, count_workers(plan, plan.gaps(), settings))
    tables_bytes = int((memory or available_memory() // 4) * _TABLE_SHARE)
    table_bytes = max(_MIN_TABLE_BYTES, tables_bytes // workers)
    fanout = max(_MIN_FANOUT, 4 * min(workers, usable_cpus()))
    later_workers = 0 if settings.workers == 0 else min(workers, fanout // 4)
    later_settings = Settings(later_workers, settings.threads, sync=False, retries=settings.retries)

    with BriefTraceback(), TapeSet() as tapes:
        store = PartitionStore(tapes)
        work = Work(fn, functools.partial(Spiller, combine, table_bytes, fanout), report_seconds=_REPORT_SECONDS)
        with contextlib.closing(driver.run(plan, work, settings)) as reports:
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


def _refine(plan: PartitionPlan, work: Work, settings: Settings, store: PartitionStore) -> Iterator[tuple[Any, Any]]:
    gaps = Gaps(plan, plan.gaps())
    with contextlib.closing(driver.run(plan, work, settings)) as reports:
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
