"""Looking ahead, after PostgreSQL's read stream: the distance doubles when the reader has had to wait."""

from collections import deque
from collections.abc import Iterable
from concurrent.futures import Future
from typing import NamedTuple

from blockalloc.io.buffer import ByteSource, ReadBuffer
from blockalloc.io.local import InputFile
from blockalloc.io.pages import Pages
from blockalloc.io.remote.objects import RemoteObject
from blockalloc.io.remote.requests import wait

_LEAST_BYTES = 64 << 10  # of a request that nobody foresaw
_FIRST_DISTANCE = 128 << 10  # at least
_FIRST_SHARE = 1 / 8  # of what the worker can expect to read: little, since what it has asked for cannot be stolen
_REQUEST_BYTES = 16 << 20  # at most
_SHORT_REQUEST_BYTES = 8 << 20  # up to this size, one at a time
_IN_FLIGHT = 4
_MARGIN_BYTES = 4 << 10  # around a span, for finding its first record and finishing its last


class _Range(NamedTuple):
    remote: RemoteObject
    start: int
    stop: int
    data: Future[bytes]
    part: int = -1  # of the span that it was requested for

    def holds(self, remote: RemoteObject, offset: int) -> bool:
        return self.start <= offset < self.stop and self.remote.name == remote.name


class ReadStream:
    """One worker's requests."""

    def __init__(self, expected_bytes: int = 0) -> None:
        self.distance = max(_FIRST_DISTANCE, min(int(expected_bytes * _FIRST_SHARE), _REQUEST_BYTES))
        self.ranges: deque[_Range] = deque()

    @property
    def request_bytes(self) -> int:
        """A power of two."""
        return 1 << max(min(self.distance, _SHORT_REQUEST_BYTES), self.distance // _IN_FLIGHT).bit_length() - 1

    def bytes_after(self, offset: int) -> int:
        """How long a span should be, so that its request ends where a store's own chunks probably do."""
        size = self.request_bytes
        return size - (offset + 2 * _MARGIN_BYTES + size // 4) % size + size // 4

    def request(self, remote: RemoteObject, part: int, start: int, stop: int) -> None:
        first, last = max(0, start - _MARGIN_BYTES), min(stop + 2 * _MARGIN_BYTES, remote.size)
        if self.ranges and self.ranges[-1].part == part and self.ranges[-1].holds(remote, first):
            first = self.ranges[-1].stop
        if first < last:
            self.ranges.append(_Range(remote, first, last, remote.fetch(first, last), part))

    def keep_only(self, spans: Iterable[tuple[int, int, int]]) -> None:
        """Drop the ranges that none of these is near."""
        wanted = [(part, start - _MARGIN_BYTES, stop) for part, start, stop in spans]
        for found in list(self.ranges):
            if not any(
                part == found.part and start < found.stop and found.start < stop for part, start, stop in wanted
            ):
                self.ranges.remove(found)
                found.data.cancel()

    def take(self, found: _Range) -> bytes:
        if not found.data.done():
            self.distance = min(2 * self.distance, _IN_FLIGHT * _REQUEST_BYTES)
        return wait(found.data)

    def close(self) -> None:
        while self.ranges:
            self.ranges.pop().data.cancel()


class RemoteSource(ByteSource):
    """It reads what its buffer's stream has requested. If it is read on and on beyond that, it looks ahead itself."""

    def __init__(self, file: InputFile, buffer: ReadBuffer | None) -> None:
        self.file, self.name, self.size = file, file.path, file.size
        self._remote: RemoteObject = file.remote
        self._buffer = buffer
        self._own = ReadStream()
        self._streak = 0  # bytes that have been read in one direction, with nobody foreseeing them
        self._looks_ahead = False

    def fill(self, pages: Pages, offset: int, count: int) -> bool:
        stop = min(offset + count, self.size)
        while offset < stop:
            shared: ReadStream | None = self._buffer.stream if self._buffer else None
            if shared and (found := self._find(shared.ranges, offset)):
                data = shared.take(found)
            else:
                found = self._find(self._own.ranges, offset) or self._miss(offset, stop)
                self._look_ahead(found)
                data = self._own.take(found) if self._looks_ahead else wait(found.data)
            pages.append(memoryview(data)[offset - found.start : stop - found.start])
            offset = min(stop, found.stop)
        return stop >= self.size

    def advise(self, start: int, stop: int) -> None:
        if start == 0 and self.size and not (self._own.ranges or self._buffer):
            self._miss(0, 1)

    def close(self) -> None:
        self._own.close()

    def _find(self, ranges: Iterable[_Range], offset: int) -> _Range | None:
        return next((found for found in ranges if found.holds(self._remote, offset)), None)

    def _miss(self, start: int, stop: int) -> _Range:
        ranges = self._own.ranges
        onwards = bool(ranges) and start == ranges[-1].stop
        backwards = bool(ranges) and start < ranges[-1].start <= stop
        self._streak = self._streak + ranges[-1].stop - ranges[-1].start if onwards or backwards else 0
        whole = self._buffer is not None and start == 0  # a worker is about to read it from its start
        size = min(max(_LEAST_BYTES, self._streak, whole << 20), _REQUEST_BYTES)
        if backwards:
            start, stop = max(0, min(start, ranges[-1].start - size)), ranges[-1].start
        else:
            stop = min(max(stop, start + size), self.size)
        self._looks_ahead = onwards and self._streak >= 1 << 20
        self._own.distance = max(self._own.distance, self._streak * self._looks_ahead)
        while len(ranges) > 2:
            ranges.popleft().data.cancel()
        ranges.append(_Range(self._remote, start, stop, self._remote.fetch(start, stop)))
        return ranges[-1]

    def _look_ahead(self, current: _Range) -> None:
        stream, ranges = self._own, self._own.ranges
        if not self._looks_ahead:
            return
        while len(ranges) > 2 and ranges[2].stop <= current.start:  # a decoder reads a little way back
            ranges.popleft().data.cancel()
        while (
            start := ranges[-1].stop
        ) < self.size and 0 <= start - current.stop <= stream.distance - stream.request_bytes:
            stop = min(start + stream.request_bytes, self.size)
            ranges.append(_Range(self._remote, start, stop, self._remote.fetch(start, stop)))
