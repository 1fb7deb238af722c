"""Compiled: byte sources, and the buffer through which a worker reads them."""

from time import perf_counter
from typing import Any

from blockalloc.core.notices import Notices
from blockalloc.core.spans import SeekPoint
from blockalloc.io.pages import Pages

_OVERSIZED = 16 << 20  # memory that one long record blew up is not kept for ordinary reads
_LOOK_AHEAD_BYTES = 8 << 20
# A worker above this speed is served by the cache or by the kernel's readahead, and advice would only slow it down:
# it costs a lookup for each cached page, and brings the others in as small pages.
_UNADVISED_BYTES_PER_SECOND = 400e6
_SPEED_SAMPLE_SECONDS = 0.05


class ByteSource:
    """An open input. A codec wraps one in another, and a format reads either without knowing which."""

    name: str  # for messages
    size: int  # 0 if only reading it can tell
    live: bool  # its bytes arrive over time, so that a read may give only those that are here

    def fill(self, pages: Pages, offset: int, count: int) -> bool:
        """Append up to `count` bytes from `offset`; True if the input ends there."""
        raise NotImplementedError

    def fetch(self, offset: int, count: int) -> tuple[memoryview, bool]:
        """Like `fill`, but into memory of its own: returns the bytes, and whether the input ends there."""
        pages = Pages(count)
        at_end = self.fill(pages, offset, count)
        return pages.lend(0, count), at_end

    def read(self, offset: int, count: int) -> memoryview:
        return self.fetch(offset, count)[0]

    def advise(self, start: int, stop: int) -> None:
        """Hint that these bytes will probably be read next."""

    def close(self) -> None:
        pass

    # For a live source.

    def wait(self) -> None:
        """Return when more may have arrived."""

    def forget(self, offset: int) -> None:
        """Let go of what lies before `offset`, which will not be read again."""

    # For a decoded source.

    def stored_offset(self, offset: int) -> int:
        """About how many stored bytes give the bytes up to `offset`, which have just been read."""
        return offset

    def use_threads(self, threads: int) -> None:
        """Decode with this many threads from now on."""

    def seek_point_before(self, offset: int) -> SeekPoint | None:
        """The latest seek point that has been passed, up to `offset`. Later calls must not ask for less."""
        return None

    def suggest_seek_point(self, seek_point: SeekPoint) -> None:
        """Start from this, which `seek_point_before` once gave, if that is the shorter way to the next read."""


class ReadBuffer:
    """Holds bytes [start, stop) of a source in `pages`, which are reused whenever nobody kept a view of them.

    Page faults on fresh memory cost more than most functions.
    """

    source: ByteSource

    def __init__(self, notices: Notices | None = None) -> None:
        self.notices = {} if notices is None else notices  # about anything that is read through this buffer
        self.stream: Any = None  # a ReadStream, once a remote object is to be read
        self.pages = Pages(0)
        self._spare = Pages(0)  # a loop variable holds one batch while the next is read
        self.start = self.stop = 0
        self.at_end = False
        self._advising = False
        self._sample_began, self._sample_bytes = perf_counter(), 0

    def attach(self, source: ByteSource) -> None:
        self.source = source
        self.start = self.stop = -1
        self.at_end = False

    def load(self, start: int, stop: int) -> None:
        """Hold at least [start, stop), or as much of it as exists or has arrived."""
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
        self.at_end = self.source.fill(self.pages, self.stop, stop - self.stop)
        self.stop = start + self.pages.length

    def view(self, start: int, stop: int) -> memoryview:
        return self.pages.lend(start - self.start, stop - self.start)

    def wait_for(self, start: int, stop: int) -> None:
        """Like `load`, but it waits for a live source."""
        self.load(start, stop)
        while self.stop < stop and not self.at_end:
            self.source.wait()
            self.load(start, stop)

    def peek(self, start: int, count: int) -> bytes:
        """Copy up to `count` bytes from `start`; none only at the end."""
        self.load(start, start + count)
        while self.stop <= start and not self.at_end:
            self.source.wait()
            self.load(start, start + count)
        return bytes(self.view(start, start + count))

    def look_ahead(self, start: int, stop: int, claim_stop: int) -> None:
        """Advise the source that [start, stop) is about to be loaded, and probably the rest up to `claim_stop`."""
        now = perf_counter()
        if now - self._sample_began > _SPEED_SAMPLE_SECONDS:
            self._advising = self._sample_bytes < (now - self._sample_began) * _UNADVISED_BYTES_PER_SECOND
            self._sample_began, self._sample_bytes = now, 0
        self._sample_bytes += stop - start
        if self._advising:
            self.source.advise(start, min(stop + _LOOK_AHEAD_BYTES, claim_stop))


def _can_hold(pages: Pages, size: int) -> bool:
    return not pages.loans and size <= pages.capacity <= max(_OVERSIZED, 4 * size)
