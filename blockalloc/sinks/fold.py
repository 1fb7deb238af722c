"""Compiled: combining many results into one."""

from collections.abc import Callable
from typing import Any

from blockalloc.runtime.sinkwriter import SinkWriter
from blockalloc.sinks.merge import merge


class Fold(SinkWriter):
    """Combines results as a balanced tree. From left to right, operator.add on growing lists is quadratic."""

    def __init__(self, combine: Callable[[Any, Any], Any]) -> None:
        super().__init__()
        self.full = False
        self._combine = combine
        self._sizes: list[int] = []  # how many results each partial stands for, largest first
        self.partials: list[Any] = []

    def add(self, result: Any) -> None:
        size, sizes, partials, combine = 1, self._sizes, self.partials, self._combine
        # merge costs only as much as its second argument, so for it one running total is the cheaper shape.
        while sizes and (sizes[-1] <= size or combine is merge):
            result = combine_checked(combine, partials.pop(), result)
            size += sizes.pop()
        partials.append(result)
        sizes.append(size)

    def take(self) -> tuple[Any, ...]:
        partials, self.partials, self._sizes = self.partials, [], []
        while len(partials) > 1:
            last = partials.pop()
            partials[-1] = combine_checked(self._combine, partials[-1], last)
        return tuple(partials)


def combine_checked(combine: Callable[[Any, Any], Any], first: Any, second: Any) -> Any:
    combined = combine(first, second)
    if combined is None and first is not None and second is not None and isinstance(first, dict | list | set):
        raise TypeError(
            "combine returned None; it must return the combined value, even if it updates the first in place"
        )
    return combined
