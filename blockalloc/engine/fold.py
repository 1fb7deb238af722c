"""Combining many results into one."""

from collections.abc import Callable, Mapping, MutableMapping
from typing import Any, TypeVar

from blockalloc.engine.task import Collector

Totals = TypeVar("Totals", bound=MutableMapping[Any, Any])


def merge(a: Totals, b: Mapping[Any, Any], /) -> Totals:
    """Add `b`'s values to `a`'s, key by key, and return `a`.

    Unlike `+` on Counters, it does not copy `a`, and it keeps totals that are zero or negative.
    """
    if not (hasattr(a, "__setitem__") and hasattr(a, "items") and hasattr(b, "items")):
        raise TypeError(
            f"merge sums two mappings, not {type(a).__name__} and {type(b).__name__}; for numbers use operator.add"
        )
    for key, value in b.items():
        a[key] = a[key] + value if key in a else value
    return a


class Fold(Collector):
    """Combines as a balanced tree. From left to right, operator.add on growing Counters or lists is quadratic."""

    def __init__(self, combine: Callable[[Any, Any], Any]) -> None:
        self._combine = combine
        self._sizes: list[int] = []  # how many results each partial stands for, largest first
        self.partials: list[Any] = []

    def add(self, result: Any) -> None:
        size = 1
        # merge costs only as much as its second argument, so for it one running total is the cheaper shape.
        while self._sizes and (self._sizes[-1] <= size or self._combine is merge):
            result = self._combined(self.partials.pop(), result)
            size += self._sizes.pop()
        self.partials.append(result)
        self._sizes.append(size)

    def take(self) -> tuple[Any, ...]:
        partials, self.partials, self._sizes = self.partials, [], []
        while len(partials) > 1:
            last = partials.pop()
            partials[-1] = self._combined(partials[-1], last)
        return tuple(partials)

    def _combined(self, first: Any, second: Any) -> Any:
        return combine_checked(self._combine, first, second)


def combine_checked(combine: Callable[[Any, Any], Any], first: Any, second: Any) -> Any:
    combined = combine(first, second)
    if combined is None and first is not None and second is not None and isinstance(first, dict | list | set):
        raise TypeError(
            "combine returned None; it must return the combined value, even if it updates the first in place"
        )
    return combined
