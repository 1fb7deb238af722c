"""Zstandard. It can be split wherever it has several frames."""

import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

from blockalloc.core.errors import FormatError
from blockalloc.io.buffer import ByteSource
from blockalloc.io.codecs.base import Bytes, Codec, Decompressor, Mark, Piece, StreamCompressor
from blockalloc.io.codecs.members import read_stored

_MAGIC = b"\x28\xb5\x2f\xfd"
_READ_BYTES = 512 << 10
_PIECE_BYTES = 2 << 20  # decoded
# The end of a longer frame is not looked for, since most files are one frame. A pipe's must be held in memory.
_MAX_FRAME_BYTES, _MAX_PIPED_FRAME_BYTES = 32 << 20, 8 << 20
_MAX_HEADER_BYTES = 18


def library() -> Any:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    return zstd


class Zstd(Codec):
    name = "zstd"
    signatures = (_MAGIC, *(b"%c\x2a\x4d\x18" % first for first in range(0x50, 0x60)))  # or a skippable frame's
    suffixes = (".zst", ".zstd")

    def decompressor(self) -> tuple[Decompressor, type[Exception]]:
        zstd = library()
        return zstd.ZstdDecompressor(options={zstd.DecompressionParameter.window_log_max: 31}), zstd.ZstdError

    def compressor(self) -> Callable[[Bytes], bytes]:
        zstd = library()
        context = zstd.ZstdCompressor(options={zstd.CompressionParameter.checksum_flag: 1})
        return functools.partial(context.compress, mode=context.FLUSH_FRAME)

    def stream_compressor(self) -> StreamCompressor:
        zstd = library()
        compressor: StreamCompressor = zstd.ZstdCompressor(options={zstd.CompressionParameter.checksum_flag: 1})
        return compressor

    def corrupt(self, path: str, cause: object) -> FormatError:
        if "dictionary" not in str(cause).lower():
            return super().corrupt(path, cause)
        return FormatError(
            f"{path} was compressed with a zstd dictionary; unpack it first, with `zstd -d -D DICTIONARY`"
        )

    def split(self, stored: ByteSource, start: Mark) -> Iterator[Piece]:
        (offset,) = start
        short = True
        while piece := (short and _short_frames(stored, offset)) or _long_frame(stored, offset):
            short, (offset,) = piece.end[0] - offset <= _READ_BYTES, piece.end
            yield piece


def _short_frames(stored: ByteSource, offset: int) -> Piece | None:
    """A piece of as many whole frames as one read holds."""
    zstd, data, end = library(), stored.read(offset, _READ_BYTES), 0
    decoded, known, frames = 0, True, 0
    while decoded < _PIECE_BYTES:
        try:
            size = zstd.get_frame_size(frame := data[end:])
            stated = zstd.get_frame_info(frame).decompressed_size if frame[:4] == _MAGIC else 0
        except zstd.ZstdError:
            break
        frames += frame[:4] == _MAGIC
        end, decoded, known = end + size, decoded + (stated or 0), known and stated is not None
    return Piece([data[:end]], (offset + end,), decoded if known else None, frames > 1) if frames else None


def _long_frame(stored: ByteSource, offset: int) -> Piece | None:
    """A piece of one frame, whose end is found by hopping from each block's header to the next (RFC 8878, 3.1.1)."""
    zstd, header = library(), stored.read(start := offset, _MAX_HEADER_BYTES)
    if bytes(header[:4]) in Zstd.signatures[1:]:  # pzstd puts a skippable frame before each
        header = stored.read(start := offset + 8 + int.from_bytes(header[4:8], "little"), _MAX_HEADER_BYTES)
    if len(header) < _MAX_HEADER_BYTES or header[:4] != _MAGIC:
        return None
    try:
        stated = zstd.get_frame_info(header).decompressed_size
    except zstd.ZstdError:
        return None
    flags, single_segment = header[4], header[4] >> 5 & 1
    end = start + 5 + (not single_segment) + (0, 1, 2, 4)[flags & 3] + (single_segment, 2, 4, 8)[flags >> 6]
    limit, last = offset + (_MAX_PIPED_FRAME_BYTES if stored.live else _MAX_FRAME_BYTES), False
    while not last:
        if end > limit or len(block := stored.read(end, 3)) < 3 or not (fields := int.from_bytes(block, "little")):
            return None
        last, is_one_byte_repeated = bool(fields & 1), fields >> 1 & 3 == 1
        end += 3 + (1 if is_one_byte_repeated else fields >> 3)
    end += 4 if flags & 4 else 0  # the checksum
    if not stored.read(end - 1, 1):
        return None
    return Piece(
        [stored.read(offset, end - offset)] if stored.live else read_stored(stored, offset, end), (end,), stated
    )


CODEC = Zstd()
