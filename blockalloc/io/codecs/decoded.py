"""Sources that can only be read from their start: decompressed bytes, and text converted to UTF-8."""

import codecs
from collections import deque
from collections.abc import Generator

from blockalloc.core.errors import FormatError
from blockalloc.core.notices import Notices
from blockalloc.core.spans import SeekPoint
from blockalloc.io.buffer import ByteSource
from blockalloc.io.codecs.base import Codec
from blockalloc.io.codecs.decoder import Decoder, Output
from blockalloc.io.codecs.members import read_stored
from blockalloc.io.pages import Pages


class StreamFilter(ByteSource):
    """A source whose bytes are worked out from another's, in order. Going back means starting again."""

    def __init__(self, stored: ByteSource) -> None:
        self.name, self.live = stored.name, stored.live
        self._stored = stored
        self._outputs: Generator[Output, None, None] | None = None
        self._offset = 0
        self._pending = memoryview(b"")  # the bytes from _offset on

    def fill(self, pages: Pages, offset: int, count: int) -> bool:
        if self._outputs is None or offset < self._offset or self._has_shortcut(offset):
            self._stop()
            self._outputs, self._offset, self._pending = self._start(offset), 0, memoryview(b"")
        stop = offset + count
        while self._offset < stop:
            if not self._pending:
                try:
                    output = next(self._outputs, False)
                except BaseException:
                    self._outputs = None  # or its silence from now on would pass for the end
                    raise
                if not isinstance(output, tuple):
                    return output is False
                self._offset, self._pending = output[0], memoryview(output[1])
            taken, self._pending = self._pending[: stop - self._offset], self._pending[stop - self._offset :]
            pages.append(taken[max(0, offset - self._offset) :])
            self._offset += len(taken)
        return False

    def wait(self) -> None:
        self._stored.wait()

    def close(self) -> None:
        self._stop()
        self._stored.close()

    def _start(self, wanted: int) -> Generator[Output, None, None]:
        """Begin to give output, from offset `wanted` or before."""
        raise NotImplementedError

    def _has_shortcut(self, wanted: int) -> bool:
        return False

    def _stop(self) -> None:
        if self._outputs:
            self._outputs.close()


class DecompressedSource(StreamFilter):
    """A source's decompressed bytes. With `whole` it will be read far, so it looks for pieces to decode in threads."""

    def __init__(self, stored: ByteSource, codec: Codec, whole: bool, notices: Notices) -> None:
        super().__init__(stored)
        self._decoder = Decoder(stored, codec, whole, notices)
        self._seek_points: deque[SeekPoint] = deque()  # the latest one that is behind the reader, and those ahead of it
        self._suggested: SeekPoint | None = None

    def stored_offset(self, offset: int) -> int:
        return self._decoder.stored_offset

    def forget(self, offset: int) -> None:
        self._stored.forget(self._decoder.stored_offset)

    def use_threads(self, threads: int) -> None:
        self._decoder.threads = threads

    def seek_point_before(self, offset: int) -> SeekPoint | None:
        seek_points = self._seek_points
        while len(seek_points) > 1 and seek_points[1][0] <= offset:
            seek_points.popleft()
        return seek_points[0] if seek_points and seek_points[0][0] <= offset else None

    def suggest_seek_point(self, seek_point: SeekPoint) -> None:
        self._suggested = seek_point

    def fill(self, pages: Pages, offset: int, count: int) -> bool:
        self._decoder.wanted = offset
        return super().fill(pages, offset, count)

    def _has_shortcut(self, wanted: int) -> bool:
        return self._suggested is not None and self._offset < self._suggested[0] <= wanted

    def _start(self, wanted: int) -> Generator[Output, None, None]:
        known = [point for point in (self._suggested, *self._seek_points) if point and point[0] <= wanted]
        seek_point, self._suggested = max(known, default=None), None
        self._seek_points = deque([seek_point] if seek_point else [])
        return self._decoder.outputs(seek_point, self._seek_points)


class TranscodedSource(StreamFilter):
    """A source's text, converted to UTF-8."""

    def __init__(self, stored: ByteSource, encoding: str, errors: str) -> None:
        super().__init__(stored)
        self._encoding, self._errors = encoding, errors
        self._consumed = 0

    def stored_offset(self, offset: int) -> int:
        return self._stored.stored_offset(self._consumed)

    def forget(self, offset: int) -> None:
        self._stored.forget(self._consumed)

    def use_threads(self, threads: int) -> None:
        self._stored.use_threads(threads)

    def _start(self, wanted: int) -> Generator[Output, None, None]:
        decoder, offset, self._consumed = codecs.getincrementaldecoder(self._encoding)(self._errors), 0, 0
        surrogates = "strict" if self._errors == "strict" else "surrogatepass"  # some handlers make lone ones
        try:
            for data in read_stored(self._stored, 0):
                if data is None:
                    yield None
                    continue
                self._consumed += len(data)
                yield offset, (text := decoder.decode(bytes(data)).encode("utf-8", surrogates))
                offset += len(text)
            yield offset, decoder.decode(b"", final=True).encode("utf-8", surrogates)
        except UnicodeError as error:
            where = f"({error})"
            if isinstance(error, UnicodeDecodeError):
                where = f"at byte {self._consumed - len(error.object) + error.start}"
            raise FormatError(
                f"{self.name} is not valid {self._encoding} {where}; pass the right `encoding`, or `errors`='replace' "
                "if it is only damaged here and there"
            ) from None
