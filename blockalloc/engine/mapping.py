"""Source.map."""

import contextlib
from collections.abc import Callable, Generator
from typing import Any

from blockalloc.engine import driver
from blockalloc.engine.options import Settings
from blockalloc.engine.task import Collector, Task
from blockalloc.formats.plan import Plan


class Latest(Collector):
    """Keeps nothing back: each result is reported by itself."""

    def __init__(self) -> None:
        self._results: tuple[Any, ...] = ()

    def add(self, result: Any) -> None:
        self._results = (result,)

    def full(self) -> bool:
        return True

    def take(self) -> tuple[Any, ...]:
        results, self._results = self._results, ()
        return results


def each_batch(fn: Callable[[Any], Any], ordered: bool) -> Task:
    return Task(fn, Latest, windowed=True, ordered=ordered)


def map_batches(plan: Plan, fn: Callable[[Any], Any], ordered: bool, settings: Settings) -> Generator[Any, None, None]:
    with contextlib.closing(driver.run(plan, each_batch(fn, ordered), settings)) as deliveries:
        for _, payloads in deliveries:
            yield from payloads
