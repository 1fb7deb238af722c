"""A window that moves through a stream, for formats that are read from their start."""

import io
from collections import deque
from typing import Any

from blockalloc.core.errors import FormatError
from blockalloc.io.buffer import ByteSource, ReadBuffer
from blockalloc.io.pages import Pages

_CHUNK_BYTES = 256 << 10
_HISTORY_BYTES = 64 << 20  # the most that is kept for a reader that has not said what it needs


class Window(ByteSource):
    """Keeps what it has read until told to forget it, since going back may mean decoding all again.

    Unlike its source, it waits for a pipe.
    """

    def __init__(self, buffer: ReadBuffer, name: str = "") -> None:
        """It reads the buffer's source, whose first bytes it takes from the buffer."""
        self.name, self.notices, self.is_pipe = name or buffer.source.name, buffer.notices, buffer.source.live
        self._source = buffer.source
        self._start, self._latest = 0, buffer.view(0, buffer.stop) if buffer.start == 0 else memoryview(b"")
        self._chunks = deque([(0, self._latest)])  # with their offsets
        self._at_end = buffer.start == 0 and buffer.at_end

    def view(self, offset: int, count: int) -> memoryview:
        """The bytes from `offset`: at least `count` of them unless the stream ends, and as many more as are at hand."""
        if 0 <= (start := offset - self._start) <= len(self._latest) - count:
            return self._latest[start:]
        pieces = [self._piece_at(offset)]
        size = len(pieces[0])
        while size < count and (piece := self._piece_at(offset + size)[: count - size]):
            pieces.append(piece)
            size += len(piece)
        return memoryview(b"".join(pieces)) if len(pieces) > 1 else pieces[0]

    def copy(self, offset: int, count: int) -> bytes:
        """Just `count` bytes, unless the stream ends."""
        if 0 <= (start := offset - self._start) <= len(self._latest) - count:
            return bytes(self._latest[start : start + count])
        copied = io.BytesIO()  # whose value is not copied again
        while (at := offset + copied.tell()) < offset + count and copied.write(
            self._piece_at(at)[: offset + count - at]
        ):
            self.forget_old(at)
        return copied.getvalue()

    def fill(self, pages: Pages, offset: int, count: int) -> bool:
        stop = offset + count
        while offset < stop:
            if not (piece := self._piece_at(offset)[: stop - offset]):
                return True
            pages.append(piece)
            offset += len(piece)
            self.forget_old(offset)
        return False

    def forget(self, offset: int) -> None:
        chunks = self._chunks
        while len(chunks) > 2 and chunks[2][0] <= offset:  # one is kept behind, since a decoder reads a little way back
            chunks.popleft()

    def forget_old(self, offset: int) -> None:
        """Keep as much before `offset` as can be afforded."""
        self.forget(offset - _HISTORY_BYTES)

    def can_reach(self, offset: int) -> bool:
        return not self.is_pipe or offset >= self._chunks[0][0]

    def progress(self) -> int:
        """About how many stored bytes have been read."""
        return self._source.stored_offset(self._start + len(self._latest))

    def use_threads(self, threads: int) -> None:
        self._source.use_threads(threads)

    def _piece_at(self, offset: int) -> memoryview:
        """Up to the end of a chunk; nothing only at the end of the stream."""
        if not self.can_reach(offset):
            raise FormatError(f"{self.name} is a pipe, and a member of it must be read twice; save it to a file first")
        if offset < self._chunks[0][0] or (offset > self._start + len(self._latest) and not self.is_pipe):
            self._start, self._latest, self._at_end = offset, memoryview(b""), False
            self._chunks = deque([(offset, self._latest)])
        while offset >= (end := self._start + len(self._latest)) and not self._at_end:
            self._fetch(end)
            if end < offset:
                self.forget_old(end)
        start, chunk = next(found for found in reversed(self._chunks) if found[0] <= offset)
        return chunk[offset - start :]

    def _fetch(self, offset: int) -> None:
        data, self._at_end = self._source.fetch(offset, _CHUNK_BYTES)
        if data:
            self._start, self._latest = offset, data if len(data) == _CHUNK_BYTES else memoryview(bytes(data))
            self._chunks.append((offset, self._latest))
            self._source.forget(offset)
        elif not self._at_end:
            self._source.wait()


class SourceFile(io.RawIOBase):
    """A source that is not live, as a file for a library. Only one that knows its size can be sought from its end."""

    def __init__(self, source: ByteSource, offset: int = 0) -> None:
        self._source, self._offset = source, offset

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._offset = max(0, offset + (0, self._offset, self._source.size)[whence])
        return self._offset

    def readinto(self, target: Any) -> int:
        data = self._source.read(self._offset, len(target))
        target[: len(data)] = data
        self._offset += len(data)
        return len(data)
