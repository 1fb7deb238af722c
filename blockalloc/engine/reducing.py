"""Source.reduce."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

from blockalloc.engine import driver
from blockalloc.engine.fold import Fold, combine_checked
from blockalloc.engine.journal import open_journal
from blockalloc.engine.options import Settings
from blockalloc.engine.task import Task
from blockalloc.formats.files import FilePlan

_REPORT_SECONDS = 0.5  # about what a worker's death costs


def reduce(
    plan: FilePlan, fn: Callable[[Any], Any], combine: Callable[[Any, Any], Any], initial: list[Any], settings: Settings
) -> Any:
    """`initial` holds the initial value, if there is one."""
    task = Task(fn, functools.partial(Fold, combine), patience=_REPORT_SECONDS)
    fold = Fold(combine)
    with open_journal(plan, settings, "reduce", {"fn": fn, "combine": combine}) as journal:
        for partial in journal.state or ():
            fold.add(partial)
        with contextlib.closing(driver.run(plan, task, settings, journal.gaps)) as deliveries:
            for payloads in journal.follow(deliveries, lambda: fold.partials):
                for partial in payloads:
                    fold.add(partial)
        values = [*initial, *fold.take()]
        if values:
            return combine_checked(combine, *values) if len(values) == 2 else values[0]
        batch = plan.empty_batch()
        batch.state = settings.init() if settings.init else None
        return fn(batch)
