"""The layout of a spill file: blocks of 8192 bytes, each with 8176 of payload. Adjacent ones move in one call.

The other 16 bytes are PostgreSQL's links between a tape's blocks. They stay zero here: a tape lists its blocks in
memory instead, because a read cannot span blocks whose numbers it has yet to learn.
"""

import errno
import os
from collections.abc import Iterator, Sequence

BLOCK_BYTES = 8192
PAYLOAD_BYTES = 8176
MAX_RUN_BLOCKS = 128

_ZEROS = memoryview(bytes(BLOCK_BYTES))


def runs(blocks: Sequence[int], start: int, stop: int) -> Iterator[tuple[int, int]]:
    """Index ranges that divide blocks[start:stop] into runs of adjacent blocks."""
    while start < stop:
        end = start + 1
        while end < min(stop, start + MAX_RUN_BLOCKS) and blocks[end] == blocks[end - 1] + 1:
            end += 1
        yield start, end
        start = end


def write_run(fd: int, block: int, payload: memoryview) -> None:
    pieces = []
    for at in range(0, len(payload), PAYLOAD_BYTES):
        piece = payload[at : at + PAYLOAD_BYTES]
        pieces += [piece, _ZEROS[len(piece) :]]
    offset, size = block * BLOCK_BYTES, len(pieces) // 2 * BLOCK_BYTES
    done = os.pwritev(fd, pieces, offset)
    while done < size:  # usually a full disk, which the next write will name
        done += os.pwrite(fd, b"".join(pieces)[done:], offset + done)


def read_run(fd: int, block: int, count: int) -> memoryview:
    payload, links = memoryview(bytearray(count * PAYLOAD_BYTES)), bytearray(BLOCK_BYTES - PAYLOAD_BYTES)
    pieces = [
        piece for at in range(0, len(payload), PAYLOAD_BYTES) for piece in (payload[at : at + PAYLOAD_BYTES], links)
    ]
    if os.preadv(fd, pieces, block * BLOCK_BYTES) < count * BLOCK_BYTES:
        raise OSError(errno.EIO, "the spill file is shorter than what was written to it")
    return payload


class TapeReader:
    """Reads `length` bytes from these blocks, a run at a time."""

    def __init__(self, fd: int, blocks: Sequence[int], length: int) -> None:
        self.offset = 0
        self._length = length
        self._fd = fd
        self._blocks = blocks
        self._loaded = memoryview(b"")

    def read(self, size: int) -> bytes:
        size = min(size, self._length - self.offset)
        pieces, loaded, at = [], self._loaded, self.offset
        while at < self.offset + size:
            if not loaded:
                start, stop = next(runs(self._blocks, at // PAYLOAD_BYTES, len(self._blocks)))
                loaded = read_run(self._fd, self._blocks[start], stop - start)[at % PAYLOAD_BYTES :]
            pieces.append(loaded[: self.offset + size - at])
            loaded, at = loaded[len(pieces[-1]) :], at + len(pieces[-1])
        self._loaded, self.offset = loaded if at < self._length else memoryview(b""), at
        return b"".join(pieces)

    def upcoming(self) -> memoryview:
        """Some of the next bytes, if any are loaded."""
        return self._loaded
