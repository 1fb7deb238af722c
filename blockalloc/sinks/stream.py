"""Source.map."""

import contextlib
from collections.abc import Callable, Generator
from typing import Any

from blockalloc.core.tracebacks import BriefTraceback
from blockalloc.io.scan import Scan
from blockalloc.runtime.coordinator import driver
from blockalloc.runtime.job import Work
from blockalloc.runtime.settings import Settings
from blockalloc.runtime.sinkwriter import SinkWriter


class Latest(SinkWriter):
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


def map_batches(scan: Scan, fn: Callable[[Any], Any], ordered: bool, settings: Settings) -> Generator[Any, None, None]:
    with BriefTraceback(), contextlib.closing(driver.run(scan, each_batch(fn, ordered), settings)) as reports:
        for report in reports:
            yield from report.values()
