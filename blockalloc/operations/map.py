"""Source.map."""

import contextlib
from collections.abc import Callable, Generator
from typing import Any

from blockalloc.engine import driver
from blockalloc.engine.collector import Collector
from blockalloc.engine.job import Work
from blockalloc.engine.options import Settings
from blockalloc.engine.tracebacks import BriefTraceback
from blockalloc.inputs.plan import Plan


class Latest(Collector):
    """Keeps nothing back: each result is reported by itself."""

    def __init__(self) -> None:
        super().__init__()
        self.full = True
        self._results: tuple[Any, ...] = ()

    def add(self, result: Any) -> None:
        self._results = (result,)

    def take(self) -> tuple[Any, ...]:
        results, self._results = self._results, ()
        return results


def each_batch(fn: Callable[[Any], Any], ordered: bool) -> Work:
    return Work(fn, Latest, backpressure=True, ordered=ordered)


def map_batches(plan: Plan, fn: Callable[[Any], Any], ordered: bool, settings: Settings) -> Generator[Any, None, None]:
    with BriefTraceback(), contextlib.closing(driver.run(plan, each_batch(fn, ordered), settings)) as reports:
        for report in reports:
            yield from report.values()
