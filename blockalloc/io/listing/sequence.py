"""A sequence in memory as a scan's input. Other processes get it through `pickled.py`."""

import sys
from typing import TYPE_CHECKING, Any

from blockalloc.io.listing.inputs import Inputs

if TYPE_CHECKING:
    from blockalloc.io.listing.pickled import PickledItems

NAME = "<items>"  # where a file has its path


def is_array(value: object) -> bool:
    return "numpy" in sys.modules and isinstance(value, sys.modules["numpy"].ndarray)


class SequenceInputs(Inputs):
    """One input, which is no file."""

    def __init__(self, sequence: Any) -> None:
        super().__init__(NAME)
        self.sequence = sequence

    def _add(self, given: Any) -> None:
        self.paths.append(given)


class HeldItems:
    """The items of one scan, as its caller holds them. It pickles as PickledItems, unless they are a range."""

    def __init__(self, sequence: Any, shards: tuple[tuple[int, int], ...]) -> None:
        """A list is copied, though its items are not, so that what happens to it from now on has no effect."""
        whole = sequence if isinstance(sequence, range) or is_array(sequence) else tuple(sequence)
        start, stop = 0, len(whole)
        for index, count in shards:
            start, stop = (start + (stop - start) * edge // count for edge in (index, index + 1))
        self.start, self.stop, self.items = start, stop, whole[start:stop]
        self._pickled: PickledItems | None = None

    def take(self, start: int, stop: int, whole: bool) -> Any:
        """Those items. Unless the `whole` is asked for, it may be only the first of them."""
        return self.items[start - self.start : stop - self.start]

    def excerpt(self, spans: list[tuple[int, int]]) -> "HeldItems | PickledItems":
        """Just the items at these indexes, for another host."""
        return self if isinstance(self.items, range) else self._pickle(spans, shared=False)

    def close(self) -> None:
        if self._pickled:
            self._pickled.close()
        self._pickled = None

    def __reduce_ex__(self, protocol: Any) -> Any:
        from blockalloc.core.sharedfile import is_collecting

        if isinstance(self.items, range):
            return super().__reduce_ex__(protocol)
        if self._pickled is None:  # if it is not collecting, it is going to a process that we did not start
            self._pickled = self._pickle([(self.start, self.stop)], shared=is_collecting())
        return self._pickled.__reduce__()

    def _pickle(self, spans: list[tuple[int, int]], shared: bool) -> "PickledItems":
        from blockalloc.io.listing.pickled import pickle_items

        return pickle_items(NAME, [(start, self.take(start, stop, True)) for start, stop in sorted(spans)], shared)
