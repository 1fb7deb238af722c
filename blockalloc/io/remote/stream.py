"""The read-ahead for remote objects, after PostgreSQL's read stream."""

import threading
from collections.abc import Iterable
from concurrent.futures import Future
from dataclasses import dataclass

from blockalloc.io.buffer import ByteSource, ReadBuffer
from blockalloc.io.local import InputFile
from blockalloc.io.pages import Pages
from blockalloc.io.remote.objects import RemoteObject
from blockalloc.io.remote.requests import wait

_LEAST_BYTES = 64 << 10  # of a request that nobody foresaw
_STREAK_BYTES = 1 << 20  # a reader that has gone onwards for this long will probably carry on
_FIRST_DISTANCE = 128 << 10  # at least
_FIRST_SHARE = 1 / 8  # of what the worker can expect to read: little, since what it has asked for cannot be stolen
_REQUEST_BYTES = 16 << 20  # at most
_SHORT_REQUEST_BYTES = 8 << 20  # up to this size, one at a time
_IN_FLIGHT = 4
_MARGIN_BYTES = 4 << 10  # around a span, for finding its first record and finishing its last
_CLAIMED, _GUESSED = 0, 1  # the feeds, in the order in which their ranges are preferred


@dataclass(eq=False)
class _Range:
    remote: RemoteObject
    start: int
    stop: int
    data: Future[bytes]
    feed: int
    part: int  # of the claimed span that it was requested for
    taken: bool = False  # a decoding thread may be waiting for it, so it must not be cancelled

    def holds(self, remote: RemoteObject, offset: int) -> bool:
        return self.start <= offset < self.stop and self.remote.name == remote.name


class ReadStream:
    """A window of requests that runs ahead of one reader, twice as far whenever the reader has had to wait.

    It is fed with the spans that a worker claims, and with guesses around any other read: onwards, after a streak.
    Each feed has its distance, or a long compressed object would set how much is claimed next, and the reverse.
    """

    def __init__(self) -> None:
        self._window: list[_Range] = []
        self._lock = threading.RLock()  # a decoder's threads read too
        self._distances = {_CLAIMED: _FIRST_DISTANCE, _GUESSED: 0}
        self._streak = 0  # bytes of guesses that have been read in one direction
        self._onwards = False  # whether guesses run ahead of the reader

    @classmethod
    def of(cls, buffer: ReadBuffer) -> "ReadStream":
        """The buffer's stream, which serves whichever object is attached to it."""
        stream: ReadStream = buffer.stream or cls()
        buffer.stream = stream
        return stream

    def expect(self, nbytes: int) -> None:
        """Begin on other claims, of about that many bytes in all."""
        self._distances[_CLAIMED] = max(_FIRST_DISTANCE, min(int(nbytes * _FIRST_SHARE), _REQUEST_BYTES))
        self.keep_only([])

    def has_room(self, ahead: int, feed: int = _CLAIMED) -> bool:
        """Whether to make another request, with `ahead` bytes already requested beyond the reader."""
        return 0 <= ahead <= self._distances[feed] - self._request_bytes(feed)

    def bytes_after(self, offset: int) -> int:
        """How long a span should be, so that its request ends where a store's own chunks probably do."""
        size = self._request_bytes(_CLAIMED)
        return size - (offset + 2 * _MARGIN_BYTES + size // 4) % size + size // 4

    def request(self, remote: RemoteObject, part: int, start: int, stop: int) -> None:
        """Start fetching a claimed span."""
        first, last = max(0, start - _MARGIN_BYTES), min(stop + 2 * _MARGIN_BYTES, remote.size)
        if (claimed := self._ranges(_CLAIMED)) and claimed[-1].part == part and claimed[-1].holds(remote, first):
            first = claimed[-1].stop
        if first < last:
            self._fetch(remote, first, last, _CLAIMED, part)

    def keep_only(self, spans: Iterable[tuple[int, int, int]]) -> None:
        """Drop what was fetched for claimed spans, unless it is near one of these."""
        near = [(part, start - _MARGIN_BYTES, stop) for part, start, stop in spans]
        for old in self._ranges(_CLAIMED):
            if not any(part == old.part and start < old.stop and old.start < stop for part, start, stop in near):
                self._evict([old])

    def read(self, remote: RemoteObject, start: int, stop: int, least: int) -> memoryview:
        """As much of [start, stop) as one range holds. If none does, at least `least` bytes are requested."""
        with self._lock:
            held = [found for found in self._window if found.holds(remote, start)]
            found = min(held, key=lambda found: found.feed) if held else self.guess(remote, start, stop, least)
            found.taken = True
            if found.feed == _GUESSED and self._onwards:
                self._guess_onwards(found)
            if (found.feed == _CLAIMED or self._onwards) and not found.data.done():
                self._distances[found.feed] = min(2 * self._distances[found.feed], _IN_FLIGHT * _REQUEST_BYTES)
        return memoryview(wait(found.data))[start - found.start : stop - found.start]

    def guess(self, remote: RemoteObject, start: int, stop: int, least: int) -> _Range:
        """Start fetching bytes that nobody foresaw, and more of them the longer reads have gone in that direction."""
        self._evict(self._ranges(_GUESSED)[:-2])
        guesses = self._ranges(_GUESSED)
        onwards = bool(guesses) and start == guesses[-1].stop
        backwards = bool(guesses) and start < guesses[-1].start <= stop
        self._streak = self._streak + guesses[-1].stop - guesses[-1].start if onwards or backwards else 0
        size = min(max(least, self._streak), _REQUEST_BYTES)
        if backwards:
            start, stop = max(0, min(start, guesses[-1].start - size)), guesses[-1].start
        else:
            stop = max(stop, start + size)
        self._onwards = onwards and self._streak >= _STREAK_BYTES
        self._distances[_GUESSED] = max(self._distances[_GUESSED], self._streak * self._onwards)
        return self._fetch(remote, start, stop, _GUESSED)

    def forget_guesses(self) -> None:
        self._evict(self._ranges(_GUESSED))
        self._distances[_GUESSED] = 0

    def close(self) -> None:
        self._evict(self._window)

    def _guess_onwards(self, current: _Range) -> None:
        # Two are kept behind the reader, since a decoder reads a little way back.
        self._evict([old for old in self._ranges(_GUESSED) if old.stop <= current.start][:-2])
        remote, start = current.remote, self._ranges(_GUESSED)[-1].stop
        while start < remote.size and self.has_room(start - current.stop, _GUESSED):
            start = self._fetch(remote, start, start + self._request_bytes(_GUESSED), _GUESSED).stop

    def _request_bytes(self, feed: int) -> int:
        """The size of the feed's next request: a power of two."""
        distance = self._distances[feed]
        return 1 << max(min(distance, _SHORT_REQUEST_BYTES), distance // _IN_FLIGHT).bit_length() - 1

    def _ranges(self, feed: int) -> list[_Range]:
        return [found for found in self._window if found.feed == feed]

    def _fetch(self, remote: RemoteObject, start: int, stop: int, feed: int, part: int = -1) -> _Range:
        stop = min(stop, remote.size)
        with self._lock:
            self._window.append(_Range(remote, start, stop, remote.fetch(start, stop), feed, part))
            return self._window[-1]

    def _evict(self, ranges: list[_Range]) -> None:
        with self._lock:
            self._window = [found for found in self._window if found not in ranges]
            for old in ranges:
                if not old.taken:
                    old.data.cancel()


class RemoteSource(ByteSource):
    """An open remote object. It is read through the stream of a worker's `buffer`, or else through one of its own."""

    def __init__(self, file: InputFile, buffer: ReadBuffer | None) -> None:
        self.file, self.name, self.size = file, file.path, file.size
        self._stream = ReadStream.of(buffer) if buffer else ReadStream()
        self._head_bytes = _STREAK_BYTES if buffer else _LEAST_BYTES  # a worker that reads the head will read on
        self._wants_head = buffer is None and self.size > 0

    def fill(self, pages: Pages, offset: int, count: int) -> bool:
        stop, self._wants_head = min(offset + count, self.size), False
        while offset < stop:
            data = self._stream.read(self.file.remote, offset, stop, _LEAST_BYTES if offset else self._head_bytes)
            pages.append(data)
            offset += len(data)
        return stop >= self.size

    def advise(self, start: int, stop: int) -> None:
        if start == 0 and self._wants_head:
            self._wants_head = False
            self._stream.guess(self.file.remote, 0, 1, self._head_bytes)

    def close(self) -> None:
        self._stream.forget_guesses()
