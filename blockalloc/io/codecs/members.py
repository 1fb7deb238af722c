"""Decoding one member after another, in one thread. None always means that a pipe is silent for now."""

from collections.abc import Iterable, Iterator

from blockalloc.io.buffer import ByteSource
from blockalloc.io.codecs.base import Bytes, Codec

_READ_BYTES = 256 << 10
_FIRST_FEED_BYTES = 8 << 10  # a decompressor copies what follows its member, and members may be tiny


def read_stored(source: ByteSource, offset: int, stop: int = 1 << 62) -> Iterator[memoryview | None]:
    at_end = False
    while offset < stop and not at_end:
        data, at_end = source.fetch(offset, wanted := min(_READ_BYTES, stop - offset))
        offset += len(data)
        if data:
            yield data
        if len(data) < wanted and not at_end:
            yield None


class Feed:
    """Stored bytes in order, some of which may be put back."""

    def __init__(self, pieces: Iterable[Bytes | None], offset: int = 0) -> None:
        self.offset = offset
        self._pieces = iter(pieces)
        self._pending = memoryview(b"")

    def peek(self, limit: int) -> memoryview | None:
        """Up to `limit` of the next bytes; empty at the end."""
        if not self._pending:
            if (piece := next(self._pieces, b"")) is None:
                return None
            self._pending = memoryview(piece)
        return self._pending[:limit]

    def skip(self, count: int) -> None:
        self._pending, self.offset = self._pending[count:], self.offset + count

    def put_back(self, data: bytes) -> None:
        self._pending, self.offset = memoryview(data + self._pending), self.offset - len(data)


def decode_member(codec: Codec, feed: Feed, path: str, step: int) -> Iterator[bytes | None]:
    """Decode one member, at most `step` bytes at a time, however well they were compressed.

    Not bz2.open or lzma.open, which take a damaged later member for the end.
    """
    member, bad_data = codec.decompressor()
    limit, hungry = _FIRST_FEED_BYTES, True
    while not member.eof:
        data: Bytes | None = getattr(member, "unconsumed_tail", b"")  # zlib hands back what the others keep
        if hungry and not data:
            while (data := feed.peek(limit)) is None:
                yield None
            if not data:
                raise codec.truncated(path)
            fed, limit = len(data), min(4 * limit, step)
        else:
            fed = 0
        try:
            output = member.decompress(data or b"", step)
        except bad_data as error:
            raise codec.corrupt(path, error) from None
        unused = member.unused_data if member.eof else b""
        if len(unused) <= fed:
            feed.skip(fed - len(unused))
        else:
            feed.put_back(unused[: len(unused) - fed])
        hungry = not output
        if output:
            yield output


def decode_members(codec: Codec, members: Iterable[Bytes | None], path: str, step: int) -> Iterator[bytes]:
    feed = Feed(members)
    while feed.peek(1):
        yield from filter(None, decode_member(codec, feed, path, step))
