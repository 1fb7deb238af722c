"""gzip: read with ISA-L, written with libdeflate. It splits where members state their size, as BGZF's and ours do."""

import functools
import io
import re
import struct
import zlib
from collections.abc import Callable, Iterator
from typing import Any, cast

from blockalloc.io.buffer import ByteSource
from blockalloc.io.codecs.base import Bytes, Codec, Decompressor, Mark, Piece, StreamCompressor

_READ_BYTES = 512 << 10
_PIECE_BYTES = 2 << 20  # decoded
_BGZF_MEMBER_BYTES = 1 << 16  # at most, stored or decoded
_BGZF_HEADER_BYTES, _TRAILER_BYTES = 18, 8
# No time, an unknown system, and one extra field, "BA", whose 4 bytes will give the member's stored size.
_OWN_HEADER = b"\x1f\x8b\x08\x04\0\0\0\0\0\xff\x08\0BA\x04\0"
_OWN_HEADER_BYTES = len(_OWN_HEADER) + 4
_OWN_MEMBER_BYTES = 16 << 20  # a member that claims more is not ours
_RESERVED_FLAGS = 0xE0
_DOUBTFUL = re.compile(rb"\x1f\x8b\x08[\x20-\xff]")  # those, or zeros between members, which ISA-L passes over
_GUESS_BYTES, _GUESSED_OUTPUT_BYTES = 256 << 10, 8 << 20
_LEVEL = 6


@functools.cache
def _library() -> tuple[Callable[[], Any], Callable[[Any], bytes] | None, Any]:
    """What makes a decompressor, what decodes many members in one call, and their error."""
    try:
        from isal import igzip, igzip_lib
    except ImportError:  # it is built for x86-64 and Arm64 only
        return functools.partial(zlib.decompressobj, zlib.MAX_WBITS | 16), None, zlib.error
    return (
        lambda: _WholeHeader(igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_GZIP), igzip_lib.IsalError),
        igzip.decompress,
        igzip_lib.IsalError,
    )


class _WholeHeader:
    """ISA-L's decompressor, given each header in one call: it loses its place in optional fields that come in two.

    ISA-L also ignores the reserved flags, which may announce a field that it does not know (RFC 1952, 2.3.1.2).
    """

    def __init__(self, inner: Any, error: Any) -> None:
        self._inner, self._error = inner, error
        self._head: bytes | None = b""
        self.eof, self.unused_data = False, b""

    def decompress(self, data: Bytes, max_length: int, /) -> bytes:
        if self._head is not None:
            self._head = data = self._head + data
            if int.from_bytes(data[3:4]) & _RESERVED_FLAGS:
                raise self._error("a member's header has reserved flags set")
            if data[:3] == b"\x1f\x8b\x08"[: len(data)] and not _holds_header(data):
                return b""
            self._head = None
        output: bytes = self._inner.decompress(data, max_length)
        if self._inner.eof:
            self.eof, self.unused_data = True, bytes(self._inner.unused_data)
        return output


def _holds_header(data: bytes) -> bool:
    """Whether `data` holds a member's whole header (RFC 1952, 2.3)."""
    flags, end = int.from_bytes(data[3:4]), 10
    if flags & 4:  # extra fields
        end += 2 + int.from_bytes(data[10:12], "little")
    for text in (8, 16):  # a name, a comment
        if flags & text and not (end := data.find(b"\0", end) + 1):
            return False
    return end + (flags & 2) <= len(data)


def _bgzf_size(header: Bytes) -> int:
    """The stored size of the member that begins so; 0 unless it is BGZF."""
    if len(header) < _BGZF_HEADER_BYTES or header[:4] != b"\x1f\x8b\x08\x04" or header[12:16] != b"BC\x02\x00":
        return 0
    return 1 + header[16] + (header[17] << 8)


def _stated_sizes(header: bytes) -> tuple[int, int]:
    """The stored size of the member that begins so, or 0; and the most that it may hold, stored or decoded."""
    if header.startswith(_OWN_HEADER):
        return int.from_bytes(header[len(_OWN_HEADER) :], "little"), _OWN_MEMBER_BYTES
    return _bgzf_size(header), _BGZF_MEMBER_BYTES


class Gzip(Codec):
    name = "gzip"
    signatures = (b"\x1f\x8b",)
    suffixes = (".gz",)
    smallest_member = 21

    def decompressor(self) -> tuple[Decompressor, type[Exception]]:
        make, _, error = _library()
        return make(), error

    def compressor(self) -> Callable[[Bytes], bytes]:
        import deflate

        def compress(data: Bytes) -> bytes:
            deflated = deflate.deflate_compress(data, _LEVEL)
            size, trailer = _OWN_HEADER_BYTES + len(deflated) + _TRAILER_BYTES, (deflate.crc32(data), len(data))
            return b"".join([_OWN_HEADER, struct.pack("<I", size), deflated, struct.pack("<II", *trailer)])

        return compress

    def stream_compressor(self) -> StreamCompressor:
        try:
            from isal import isal_zlib
        except ImportError:
            return zlib.compressobj(wbits=zlib.MAX_WBITS | 16)
        return isal_zlib.compressobj(isal_zlib.ISAL_BEST_COMPRESSION, wbits=zlib.MAX_WBITS | 16)

    def split(self, stored: ByteSource, start: Mark) -> Iterator[Piece]:
        (offset,) = start
        while 0 < (first := _stated_sizes(bytes(stored.read(offset, _OWN_HEADER_BYTES)))[0]) <= _OWN_MEMBER_BYTES:
            data, end, decoded = stored.read(offset, max(first, _READ_BYTES)), 0, 0
            while decoded < _PIECE_BYTES:
                size, limit = _stated_sizes(bytes(data[end : end + _OWN_HEADER_BYTES]))
                if size < _BGZF_HEADER_BYTES + _TRAILER_BYTES or end + size > len(data):
                    break
                if (stated := int.from_bytes(data[end + size - 4 : end + size], "little")) > limit:
                    break
                end, decoded = end + size, decoded + stated
            if not end:
                return
            offset += end
            yield Piece([data[:end]], (offset,), decoded, several=True)

    def guess(self, stored: ByteSource, start: int) -> Iterator[Piece]:
        # A member's last byte is 0 unless it holds 16 MiB, which tells it from a gzip file that another holds as it is.
        while _library()[1] and (end := (data := bytes(stored.read(start, _GUESS_BYTES))).rfind(b"\0\x1f\x8b\x08") + 1):
            start += end
            yield Piece([data[:end]], (start,), several=True, is_guess=True)

    def decode_guess(self, piece: Piece) -> bytes | None:
        from isal import igzip

        (data,), reader = piece.members, cast(Any, igzip.GzipFile)
        if not isinstance(data, bytes) or _DOUBTFUL.search(data) or bytes(self.smallest_member) in data:
            return None
        try:
            output: bytes = reader(fileobj=io.BytesIO(data)).read(_GUESSED_OUTPUT_BYTES)
        except (_library()[2], EOFError, OSError):
            return None
        return output if len(output) < _GUESSED_OUTPUT_BYTES else None

    def decode_at_once(self, piece: Piece, path: str) -> bytes | None:
        """Decode all its members in one call, since those of 64 KiB are too short to release the GIL for each."""
        _, decompress, error = _library()
        try:
            return decompress(*piece.members) if decompress else None
        except (error, EOFError, OSError) as cause:
            raise self.corrupt(path, cause) from None

    def lacks_end_mark(self, head: bytes, tail: bytes) -> bool:
        return bool(_bgzf_size(head)) and not tail.endswith(bytes(_TRAILER_BYTES))  # BGZF's is an empty member


CODEC = Gzip()
