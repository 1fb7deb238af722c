"""Which records `unique` keeps, for a stage that reads the input again."""

import threading
from bisect import bisect_left
from collections.abc import Sequence
from typing import Any

from blockalloc.io.storage.folder import Folder
from blockalloc.sinks.exchange.lanes import Lane, Rule, open_merger, without_samples
from blockalloc.sinks.exchange.merger import Merger, position_key

_NEARBY_ENTRIES = 20_000  # passing over so many costs about as much as opening the lanes again


class _Place(threading.local):
    """What a worker asked for last. It usually asks next for what follows, or for the rest of that."""

    merger: Merger | None = None
    span = (0, 0, 0)
    offsets = memoryview(b"").cast("q")


class Selection:
    def __init__(self, folders: Sequence[Folder], lanes: list[Lane]) -> None:
        self._folders, self._lanes, self._place = folders, without_samples(lanes), _Place()

    def __reduce__(self) -> tuple[Any, ...]:
        return Selection, (self._folders, self._lanes)

    def __call__(self, part: int, start: int, stop: int) -> memoryview:
        """The offsets of the records that are kept, from `start` on and at least up to `stop`."""
        place = self._place
        if part == place.span[0] and place.span[1] <= start and stop <= place.span[2]:
            return place.offsets[bisect_left(place.offsets, start) :]
        merger, place.merger, lower = place.merger, None, position_key(part, start)
        is_onward = merger is not None and (part, start) >= (place.span[0], place.span[2])
        if not (merger and is_onward and merger.skip_to(lower, _NEARBY_ENTRIES)):
            merger = open_merger(self._folders, self._lanes, lower, None, Rule(cancels=True))
        place.offsets = memoryview(merger.take_offsets(position_key(part, stop))).cast("q")
        place.merger, place.span = merger, (part, start, stop)
        return place.offsets
