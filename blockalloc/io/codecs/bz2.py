"""bzip2. It can be split into its blocks, which begin with a 48-bit mark at any bit."""

from collections.abc import Callable, Generator, Iterator

from blockalloc.io.buffer import ByteSource
from blockalloc.io.codecs.base import Bytes, Codec, Decompressor, Mark, Piece, StreamCompressor

_BLOCK_MARK, _END_MARK = 0x314159265359, 0x177245385090
_MARK_BITS, _CRC_BITS = 48, 32
_SEARCH_BYTES = 128 << 10
_MAX_BLOCK_BYTES = 4 << 20  # stored; 900,000 symbols of at most 20 bits are less
_TRIAL_BYTES = 4096


class Bz2(Codec):
    name = "bz2"
    # With the mark of a block or of the end, since text may begin with BZh9.
    signatures = tuple(b"BZh%d%s" % (n, mark.to_bytes(6)) for n in range(1, 10) for mark in (_BLOCK_MARK, _END_MARK))
    suffixes = (".bz2",)
    smallest_member = 37

    def decompressor(self) -> tuple[Decompressor, type[Exception]]:
        import bz2

        return bz2.BZ2Decompressor(), OSError

    def compressor(self) -> Callable[[Bytes], bytes]:
        import bz2

        return bz2.compress

    def stream_compressor(self) -> StreamCompressor:
        import bz2

        return bz2.BZ2Compressor()

    def split(self, stored: ByteSource, start: Mark) -> Iterator[Piece | None]:
        """Make each block a stream of its own, so that libbz2 checks it as usual.

        A mark inside a stream is a block's byte and bit, the stream's level, and the CRC of its blocks so far.
        """
        while True:
            if len(start) == 1:
                head = bytes(stored.read(start[0], 10))
                if head not in self.signatures[::2]:
                    return
                start = (start[0] + 4, 0, head[3], 0)
            piece = yield from self._block(stored, *start)
            yield piece
            start = piece.end

    def _block(self, stored: ByteSource, offset: int, bit: int, level: int, crc: int) -> Generator[None, None, Piece]:
        header, data, searched, at_end = b"BZh%c" % level, b"", 1, False
        while len(data) < _MAX_BLOCK_BYTES and not at_end:
            more, at_end = stored.fetch(offset + len(data), _SEARCH_BYTES)
            data += more
            block_crc = _bits(data, bit + _MARK_BITS, _CRC_BITS) if len(data) > 10 else 0
            stream_crc = ((crc << 1 | crc >> 31) & 0xFFFFFFFF) ^ block_crc
            for end, mark in _marks(data, searched):
                # A mark turns up by chance about once in 17 TB, so each must be borne out by what follows it.
                if mark == _END_MARK and _bits(data, end + _MARK_BITS, _CRC_BITS) == stream_crc:
                    following: Mark = (offset + (end + _MARK_BITS + _CRC_BITS + 7) // 8,)
                elif mark == _BLOCK_MARK and self._can_begin_block(header, data, end):
                    following = (offset + end // 8, end % 8, level, stream_crc)
                else:
                    continue
                return Piece([_stream(header, data, bit, end, block_crc)], following)
            searched = max(1, len(data) - 11)
            if len(more) < _SEARCH_BYTES and not at_end:
                yield None
        if at_end and not any(mark == _END_MARK for _, mark in _marks(data, 1)):
            raise self.truncated(stored.name)
        raise self.corrupt(stored.name, f"the block at byte {offset} has no sound end")

    def _can_begin_block(self, header: bytes, data: bytes, bit: int) -> bool:
        trial, bad_data = self.decompressor()
        try:
            trial.decompress(_stream(header, data, bit, min(bit + 8 * _TRIAL_BYTES, 8 * len(data)), None), 1)
        except bad_data:
            return False
        return True


def _marks(data: bytes, start: int) -> list[tuple[int, int]]:
    """The bit offsets, in order, of the marks from byte `start` on that have a CRC after them."""
    from blockalloc.io.codecs.bits import find_marks

    last = 8 * len(data) - _MARK_BITS - _CRC_BITS
    return [(offset, mark) for offset, mark in find_marks(data, start, (_BLOCK_MARK, _END_MARK)) if offset <= last]


def _stream(header: bytes, data: bytes, start: int, stop: int, crc: int | None) -> bytes:
    """A stream of bits [start, stop), which is complete if it is given a CRC."""
    from blockalloc.io.codecs.bits import realign

    nbytes, odd_bits = divmod(stop - start, 8)
    if crc is None:
        return header + realign(data, start, nbytes)
    trailer = (_bits(data, stop - odd_bits, odd_bits) << _MARK_BITS | _END_MARK) << _CRC_BITS | crc
    count = odd_bits + _MARK_BITS + _CRC_BITS
    return header + realign(data, start, nbytes) + (trailer << -count % 8).to_bytes((count + 7) // 8)


def _bits(data: bytes, offset: int, count: int) -> int:
    stop = offset + count
    return int.from_bytes(data[offset // 8 : (stop + 7) // 8]) >> -stop % 8 & (1 << count) - 1


CODEC = Bz2()
