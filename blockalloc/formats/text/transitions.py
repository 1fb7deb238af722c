"""Where a scan's workers keep the transition functions of whole segments, so that each is worked out once."""

import itertools
import struct
from collections.abc import Mapping

from blockalloc.allocator.region import Region

Transition = tuple[int, ...]  # a transition function: what a stretch of bytes does to a format's state

SEGMENT_BYTES = 1 << 20

_ITEMS_PER_WORD = 8


class TransitionCache:
    """Transition functions by part and segment, private to one process."""

    def __init__(self, segment_bytes: int) -> None:
        self.segment_bytes = segment_bytes
        self._known: dict[tuple[int, int], Transition] = {}

    def load(self, part: int, segment: int) -> Transition | None:
        return self._known.get((part, segment))

    def store(self, part: int, segment: int, transition: Transition) -> None:
        self._known[part, segment] = transition

    def close(self) -> None:
        pass


class SharedTransitionCache(TransitionCache):
    """A cache that the processes of one host share. It pickles.

    Each item of a function is stored plus 1, in a byte; a single item has the whole word. A reader may see one word of
    a function and one of the settled one that is replacing it, but the state that occurs has one outcome in both.
    """

    def __init__(self, segment_bytes: int, shapes: Mapping[int, tuple[int, int]]) -> None:
        """Make room for `shapes`: each part's number of segments, and of items in a transition function."""
        super().__init__(segment_bytes)
        sizes = [-(-items // _ITEMS_PER_WORD) * segments for segments, items in shapes.values()]
        firsts = itertools.accumulate(sizes, initial=0)
        self._places = {part: (first, shapes[part][1]) for part, first in zip(shapes, firsts, strict=False)}
        self._region = Region.create("transitions", sum(sizes))

    def load(self, part: int, segment: int) -> Transition | None:
        indexes, items = self._words(part, segment)
        words = list(map(self._region.mapping().load, indexes))
        if not all(words):
            return None
        return tuple(item - 1 for item in (words if items == 1 else struct.pack(f"<{len(words)}Q", *words)[:items]))

    def store(self, part: int, segment: int, transition: Transition) -> None:
        indexes, items = self._words(part, segment)
        for index, first in zip(indexes, range(0, items, _ITEMS_PER_WORD), strict=True):
            word = sum(item + 1 << 8 * place for place, item in enumerate(transition[first : first + _ITEMS_PER_WORD]))
            self._region.mapping().store(index, word)

    def _words(self, part: int, segment: int) -> tuple[range, int]:
        first, items = self._places[part]
        count = -(-items // _ITEMS_PER_WORD)
        return range(first + segment * count, first + (segment + 1) * count), items

    def close(self) -> None:
        self._region.close()


class NoTransitionCache(TransitionCache):
    """A cache that keeps nothing, for automata that settle within a few bytes."""

    def store(self, part: int, segment: int, transition: Transition) -> None:
        pass


def cache_for(files: Mapping[int, tuple[int, int]]) -> TransitionCache:
    """A scan's cache. `files` gives each part that needs one its size, and the items in a transition function."""
    shapes = {part: (size // SEGMENT_BYTES, items) for part, (size, items) in files.items() if size >= SEGMENT_BYTES}
    return SharedTransitionCache(SEGMENT_BYTES, shapes) if shapes else NoTransitionCache(SEGMENT_BYTES)
