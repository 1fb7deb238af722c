"""xz. It can be split into the blocks that its index lists; `xz -T` writes several."""

import itertools
import weakref
import zlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

from blockalloc.io.buffer import ByteSource
from blockalloc.io.codecs.base import Bytes, Codec, Decompressor, Mark, Piece, StreamCompressor
from blockalloc.io.codecs.members import read_stored

_MAGIC = b"\xfd7zXZ\x00"
_HEADER_BYTES = _FOOTER_BYTES = 12
_MAX_INDEX_BYTES = 64 << 20


class _Stream(NamedTuple):
    header: bytes
    blocks: list[tuple[int, int]]  # each one's unpadded and decoded size
    end: int


_streams: weakref.WeakKeyDictionary[ByteSource, dict[int, _Stream]] = weakref.WeakKeyDictionary()  # of open files


class Xz(Codec):
    name = "xz"
    signatures = (_MAGIC,)
    suffixes = (".xz",)
    smallest_member = 48
    padding_unit = 4  # the .xz format, section 2.2

    def decompressor(self) -> tuple[Decompressor, type[Exception]]:
        import lzma

        return lzma.LZMADecompressor(lzma.FORMAT_XZ), lzma.LZMAError

    def compressor(self) -> Callable[[Bytes], bytes]:
        import lzma

        def compress(data: Bytes) -> bytes:
            window = min(max(len(data), 4096), 8 << 20)  # setting up the preset's own costs more than a short member
            return lzma.compress(data, filters=[{"id": lzma.FILTER_LZMA2, "preset": 6, "dict_size": window}])

        return compress

    def stream_compressor(self) -> StreamCompressor:
        import lzma

        return lzma.LZMACompressor()

    def split(self, stored: ByteSource, start: Mark) -> Iterator[Piece]:
        """Make each block a stream of its own, so that liblzma checks it and its sizes as usual.

        A mark inside a stream is a block's offset, the stream's, and how many of its blocks are done.
        """
        offset, first, done = start if len(start) > 1 else (start[0], start[0], 0)
        if stored not in _streams:
            _streams[stored] = _find_streams(stored)
        streams = _streams[stored]
        if done and first not in streams:
            raise self.corrupt(stored.name, "its index is damaged")
        while (stream := streams.get(first)) and stream.blocks:
            offset = offset if done else first + _HEADER_BYTES
            for number, (unpadded, decoded) in enumerate(stream.blocks[done:], done + 1):
                block = read_stored(stored, offset, offset := offset + _padded(unpadded))
                members = itertools.chain([stream.header], block, [_index_and_footer(stream.header, unpadded, decoded)])
                yield Piece(members, (offset, first, number) if number < len(stream.blocks) else (stream.end,), decoded)
            first, done = stream.end, 0


def _find_streams(stored: ByteSource) -> dict[int, _Stream]:
    """The file's streams by offset, found backwards from the end (the .xz format, sections 2 and 4).

    Any doubt ends the search, and leaves it to liblzma to say what is wrong.
    """
    streams, end = {}, stored.size
    while found := _stream_before(stored, end):
        end, stream = found
        streams[end] = stream
    return streams


def _stream_before(stored: ByteSource, end: int) -> tuple[int, _Stream] | None:
    while end > 0 and not (tail := bytes(stored.read(max(0, end - 4096), min(end, 4096))).rstrip(b"\0")):
        end -= 4096
    if end <= 0:
        return None
    end = max(0, end - 4096) + len(tail)
    footer = bytes(stored.read(max(0, end - _FOOTER_BYTES), _FOOTER_BYTES))
    index_bytes = 4 * (1 + int.from_bytes(footer[4:8], "little"))
    index_start = end - _FOOTER_BYTES - index_bytes
    if footer != _with_crc(footer[4:10], before=True) + b"YZ" or index_start < 0 or index_bytes > _MAX_INDEX_BYTES:
        return None
    index = bytes(stored.read(index_start, index_bytes))
    numbers = list(_numbers(index[1:-4]))
    if index != _with_crc(index[:-4]) or index[0] or not numbers or len(numbers) <= 2 * numbers[0]:
        return None
    blocks = list(zip(numbers[1 : 1 + 2 * numbers[0] : 2], numbers[2 : 1 + 2 * numbers[0] : 2], strict=True))
    start = index_start - sum(_padded(unpadded) for unpadded, _ in blocks) - _HEADER_BYTES
    header = _MAGIC + _with_crc(footer[8:10])
    if start < 0 or stored.read(start, _HEADER_BYTES) != header:
        return None
    return start, _Stream(header, blocks, end)


def _index_and_footer(header: bytes, unpadded: int, decoded: int) -> bytes:
    records = b"\0\1" + _number(unpadded) + _number(decoded)
    index = _with_crc(records.ljust(_padded(len(records)), b"\0"))
    return index + _with_crc((len(index) // 4 - 1).to_bytes(4, "little") + header[6:8], before=True) + b"YZ"


def _padded(size: int) -> int:
    return size + -size % 4


def _with_crc(data: bytes, before: bool = False) -> bytes:
    crc = zlib.crc32(data).to_bytes(4, "little")
    return crc + data if before else data + crc


def _numbers(data: bytes) -> Iterator[int]:
    """Decode integers that have seven bits to a byte, lowest first."""
    value = shift = 0
    for byte in data:
        value, shift = value | (byte & 127) << shift, shift + 7
        if byte < 128:
            yield value
            value = shift = 0


def _number(value: int) -> bytes:
    return bytes([value & 127 | 128]) + _number(value >> 7) if value >> 7 else bytes([value])


CODEC = Xz()
