"""A movable view of an input's bytes, in memory that is reused whenever nobody kept a piece of it."""

from typing import Protocol

from blockalloc.formats.pages import Pages

_OVERSIZED = 16 << 20  # a buffer that one long record blew up is not kept for ordinary reads


class ByteSource(Protocol):
    def fill(self, pages: Pages, offset: int, count: int) -> bool:
        """Append up to `count` bytes from `offset`; True if the input ends there."""


class Window:
    """Holds bytes [start, stop) of a source in `pages`. Page faults on fresh memory cost more than most functions."""

    _source: ByteSource

    def __init__(self) -> None:
        self.pages = Pages(0)
        self._spare = Pages(0)  # a loop variable holds one batch while the next is read
        self.start = self.stop = 0
        self.at_end = False

    def attach(self, source: ByteSource) -> None:
        self._source = source
        self.start = self.stop = -1
        self.at_end = False

    def load(self, start: int, stop: int) -> None:
        """Hold at least [start, stop), or as much of it as exists."""
        overlaps = self.start <= start <= self.stop
        if overlaps and (stop <= self.stop or self.at_end):
            return
        keep = self.stop - start if overlaps else 0
        previous = self.pages
        if not _can_hold(previous, stop - start):
            self.pages = self._spare if _can_hold(self._spare, stop - start) else Pages(stop - start + 8192)
            self._spare = previous if previous.loans and previous.capacity < _OVERSIZED else Pages(0)
        self.pages.restart(previous, keep)
        del previous
        self.start, self.stop, self.at_end = start, start + keep, False
        self.at_end = self._source.fill(self.pages, self.stop, stop - self.stop)
        self.stop = start + self.pages.length

    def view(self, start: int, stop: int) -> memoryview:
        return self.pages.lend(start - self.start, stop - self.start)

    def peek(self, start: int, count: int) -> bytes:
        self.load(start, start + count)
        return bytes(self.view(start, start + count))


def _can_hold(pages: Pages, size: int) -> bool:
    return not pages.loans and size <= pages.capacity <= max(_OVERSIZED, 4 * size)
