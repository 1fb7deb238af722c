"""Source.reduce."""

import contextlib
import functools
import operator
from collections.abc import Callable
from typing import Any

from blockalloc.checkpoint import open_checkpoint
from blockalloc.core.notices import warn_user
from blockalloc.formats.filescan import FileScan
from blockalloc.runtime.coordinator import driver
from blockalloc.runtime.job import Work
from blockalloc.runtime.settings import Settings
from blockalloc.sinks.fold import Fold, combine_checked
from blockalloc.sinks.merge import merge

_REPORT_SECONDS = 0.5  # about what a worker's death costs
_MANY_KEYS = 1_000_000
_ADVICE = (
    f"reduce() has merged over {_MANY_KEYS:,} keys, which only the caller can do and must hold in memory. "
    "aggregate(fn, operator.add) merges on every core, within a budget"
)


def reduce(
    scan: FileScan, fn: Callable[[Any], Any], combine: Callable[[Any, Any], Any], initial: list[Any], settings: Settings
) -> Any:
    """`initial` holds the initial value, if there is one."""
    work = Work(fn, functools.partial(Fold, combine), _REPORT_SECONDS)
    fold, advising = Fold(combine), settings.workers != 0 and settings.client is None
    with open_checkpoint(scan, settings, "reduce", {"fn": fn, "combine": combine}) as checkpoint:
        for partial in checkpoint.state or ():
            fold.add(partial)
        with contextlib.closing(driver.run(scan, work, settings, checkpoint.start)) as reports:
            for report in checkpoint.follow(reports, lambda: fold.partials):
                for partial in report.values():
                    fold.add(partial)
                    if advising and combine is merge and operator.length_hint(fold.partials[0]) > _MANY_KEYS:
                        advising = False
                        warn_user(_ADVICE, RuntimeWarning)
        values = [*initial, *fold.take()]
        if values:
            return combine_checked(combine, *values) if len(values) == 2 else values[0]
        batch = scan.empty_batch()
        if scan.chain:
            from blockalloc.steps.chain import ChainBatch, RecordChain

            batch = ChainBatch(RecordChain(scan.chain.steps, False, False).slice(0, batch, False))
        batch.state = settings.init() if settings.init else None
        return fn(batch)
