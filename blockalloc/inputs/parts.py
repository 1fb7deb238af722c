"""The kinds of part. Whatever differs between a plain file and a stream is answered here, so the engine never asks."""

from typing import Any

from blockalloc.inputs.readers import END, Cursor, Reader, SeekableReader, SequentialReader

_TYPICAL_COMPRESSION = 8


class Part:
    """One input of a scan. Its spans lie in [origin, end), and `start` and `stop` below are those of a gap in it."""

    path: str
    size: int  # as stored
    origin: int
    end: int
    block_bytes: int  # 0 if its blocks have no fixed size

    def count_blocks(self, start: int, stop: int, padding: int) -> int:
        """How many blocks the gap has. One that cannot be divided takes up `padding` of them."""
        raise NotImplementedError

    def block_offset(self, start: int, stop: int, index: int) -> int:
        """Where the gap's block `index` begins; `stop` if it holds nothing."""
        raise NotImplementedError

    def run_blocks(self, run_bytes: int) -> int:
        """How many blocks a worker should take at once, to read about `run_bytes` at a time."""
        raise NotImplementedError

    def known_bytes(self, start: int, stop: int) -> int:
        """The gap's length, or 0 if only reading it can tell."""
        return stop - start if stop <= self.size or stop < self.end else 0

    def likely_bytes(self, start: int, stop: int) -> int:
        return self.known_bytes(start, stop) or _TYPICAL_COMPRESSION * self.size

    def stored_bytes(self, start: int, stop: int) -> int:
        """How many stored bytes must be read for the gap."""
        raise NotImplementedError

    def may_run_ahead(self) -> bool:
        """Whether, in an ordered scan, its worker may read on while an earlier part is still being delivered."""
        raise NotImplementedError

    def reader(self, cursor: Cursor) -> Reader:
        raise NotImplementedError


class SeekablePart(Part):
    """It can be read from any offset, so its blocks go to any worker."""

    def __init__(self, path: str, size: int, origin: int, block_bytes: int) -> None:
        self.path, self.size, self.origin, self.end, self.block_bytes = path, size, origin, size, block_bytes

    def __reduce__(self) -> tuple[Any, ...]:
        return SeekablePart, (self.path, self.size, self.origin, self.block_bytes)

    def count_blocks(self, start: int, stop: int, padding: int) -> int:
        return (stop - 1 - self.origin) // self.block_bytes - (start - self.origin) // self.block_bytes + 1

    def block_offset(self, start: int, stop: int, index: int) -> int:
        if index == 0:
            return start
        return min(start - (start - self.origin) % self.block_bytes + index * self.block_bytes, stop)

    def run_blocks(self, run_bytes: int) -> int:
        return max(1, run_bytes // self.block_bytes)

    def stored_bytes(self, start: int, stop: int) -> int:
        return stop - start

    def may_run_ahead(self) -> bool:
        return False  # its worker could be reading what is due instead

    def reader(self, cursor: Cursor) -> Reader:
        return SeekableReader(cursor)


class SequentialPart(Part):
    """It can only be read from its start, so a whole gap goes to the worker that gets its first block.

    Offsets are those of the decoded stream.
    """

    def __init__(self, path: str, size: int) -> None:
        self.path, self.size, self.origin, self.end, self.block_bytes = path, size, 0, END, 0

    def __reduce__(self) -> tuple[Any, ...]:
        return SequentialPart, (self.path, self.size)

    def count_blocks(self, start: int, stop: int, padding: int) -> int:
        return padding

    def block_offset(self, start: int, stop: int, index: int) -> int:
        return stop if index else start

    def run_blocks(self, run_bytes: int) -> int:
        return self.end

    def stored_bytes(self, start: int, stop: int) -> int:
        return self.size  # it is decoded again up to the gap

    def may_run_ahead(self) -> bool:
        return True

    def reader(self, cursor: Cursor) -> Reader:
        return SequentialReader(cursor, self.size)
