"""Compiled: the kinds of part. They answer whatever differs between a plain file and a stream."""

import itertools
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from typing import Any

from blockalloc.core.spans import END, IN_ARCHIVE
from blockalloc.io.readers import Cursor, PipeReader, Reader, SeekableReader, SequentialReader

_IN_ARCHIVE = IN_ARCHIVE
_TYPICAL_COMPRESSION = 8
_MOST_STRETCHES = 256
_WAITING_BYTES = 256 << 10  # of each part, so that a worker cannot run ahead through thousands of small ones


class Part:
    """One input of a scan. Its spans lie in [origin, end), and `start` and `stop` below are those of a gap in it."""

    path: str
    size: int  # as stored
    origin: int
    end: int
    block_bytes: int  # 0 if its blocks have no fixed size

    def count_blocks(self, start: int, stop: int, padding: int) -> int:
        """How many blocks the gap has: `padding` if it cannot be divided, and none if only the caller can read it."""
        raise NotImplementedError

    def group(self, gaps: list[Any]) -> list[list[Any]]:
        """Its gaps, in the groups that go to one worker together. Only the first of a group has blocks."""
        raise NotImplementedError

    def block_offset(self, start: int, stop: int, index: int) -> int:
        """Where the gap's block `index` begins; `stop` if it holds nothing."""
        raise NotImplementedError

    def run_blocks(self, run_bytes: int) -> int:
        """How many blocks a worker should take at once, to read about `run_bytes` at a time."""
        raise NotImplementedError

    def known_bytes(self, start: int, stop: int) -> int:
        """The gap's length, or 0 if only reading it can tell."""
        return stop - start if stop <= self.size or (stop < self.end and stop < _IN_ARCHIVE) else 0

    def next_read_bytes(self, start: int, stop: int) -> int:
        """How much of a span one read covers; 0 if that is unknown, or if it may have to cover other bytes first."""
        return 0

    def likely_bytes(self, start: int, stop: int) -> int:
        return self.known_bytes(start, stop) or _TYPICAL_COMPRESSION * self.size

    def stored_bytes(self, start: int, stop: int) -> int:
        """How many stored bytes must be read for the gap."""
        raise NotImplementedError

    def may_run_ahead(self, start: int) -> bool:
        """Whether, in an ordered scan, its worker may read on from `start` before the earlier parts are delivered."""
        raise NotImplementedError

    def within(self, start: int, stop: int) -> tuple[int, int]:
        """The offsets that belong to a shard which has these of its stored bytes."""
        raise NotImplementedError

    def reader(self, cursor: Cursor) -> Reader:
        raise NotImplementedError


class SeekablePart(Part):
    """A part that can be read from any offset, so its blocks go to any worker."""

    def __init__(self, path: str, size: int, origin: int, block_bytes: int) -> None:
        self.path, self.size, self.origin, self.end, self.block_bytes = path, size, origin, size, block_bytes

    def __reduce__(self) -> tuple[Any, ...]:
        return SeekablePart, (self.path, self.size, self.origin, self.block_bytes)

    def count_blocks(self, start: int, stop: int, padding: int) -> int:
        return (stop - 1 - self.origin) // self.block_bytes - (start - self.origin) // self.block_bytes + 1

    def group(self, gaps: list[Any]) -> list[list[Any]]:
        return [[gap] for gap in gaps]

    def block_offset(self, start: int, stop: int, index: int) -> int:
        if index == 0:
            return start
        return min(start - (start - self.origin) % self.block_bytes + index * self.block_bytes, stop)

    def run_blocks(self, run_bytes: int) -> int:
        return max(1, run_bytes // self.block_bytes)

    def next_read_bytes(self, start: int, stop: int) -> int:
        return stop - start

    def stored_bytes(self, start: int, stop: int) -> int:
        return stop - start

    def may_run_ahead(self, start: int) -> bool:
        return False  # its worker could be reading what is due instead

    def within(self, start: int, stop: int) -> tuple[int, int]:
        return max(self.origin, start), min(self.end, stop)

    def reader(self, cursor: Cursor) -> Reader:
        return SeekableReader(cursor)


class SequentialPart(Part):
    """A part that can only be read from its start, so a whole gap goes to the worker that gets its first block.

    Offsets are those of the decoded stream.
    """

    def __init__(self, path: str, size: int) -> None:
        self.path, self.size, self.origin, self.end, self.block_bytes = path, size, 0, END, 0

    def __reduce__(self) -> tuple[Any, ...]:
        return SequentialPart, (self.path, self.size)

    def count_blocks(self, start: int, stop: int, padding: int) -> int:
        return padding

    def group(self, gaps: list[Any]) -> list[list[Any]]:
        return [gaps]  # so that it is decoded once

    def block_offset(self, start: int, stop: int, index: int) -> int:
        return stop if index else start

    def run_blocks(self, run_bytes: int) -> int:
        return self.end

    def stored_bytes(self, start: int, stop: int) -> int:
        return self.size if stop == self.end else 0  # it is decoded again up to the gap

    def may_run_ahead(self, start: int) -> bool:
        return start >= _WAITING_BYTES

    def within(self, start: int, stop: int) -> tuple[int, int]:
        is_ours = start <= self.size // 2 < stop or start == stop == self.size == 0
        return 0, self.end * is_ours  # it cannot be divided, although its name did not say so

    def reader(self, cursor: Cursor) -> Reader:
        return SequentialReader(cursor, self.size)


class DividedPart(SequentialPart):
    """A sequential part that can also be begun at some `edges`. Each stretch between two goes to one worker."""

    def __init__(self, path: str, size: int, edges: list[int], stored_edges: list[int]) -> None:
        super().__init__(path, size)
        self.edges, self._stored_edges = edges, stored_edges

    def __reduce__(self) -> tuple[Any, ...]:
        return DividedPart, (self.path, self.size, self.edges, self._stored_edges)

    def group(self, gaps: list[Any]) -> list[list[Any]]:
        groups: dict[int, list[Any]] = {}
        for gap in gaps:
            first, last = bisect_right(self.edges, gap.start), bisect_left(self.edges, gap.stop)
            stretches = itertools.pairwise([gap.start, *self.edges[first:last], gap.stop])
            for number, (start, stop) in enumerate(stretches, first):
                groups.setdefault(number, []).append(gap._replace(start=start, stop=stop))
        return list(groups.values())

    def known_bytes(self, start: int, stop: int) -> int:
        return 0

    def stored_bytes(self, start: int, stop: int) -> int:
        return self._stored_before(stop) - self._stored_before(start)

    def likely_bytes(self, start: int, stop: int) -> int:
        return _TYPICAL_COMPRESSION * self.stored_bytes(start, stop)

    def _stored_before(self, offset: int) -> int:
        """Where the stretch that holds it begins."""
        passed = bisect_right(self.edges, offset)
        return self.size if offset == self.end else self._stored_edges[passed - 1] if passed else 0


def choose_edges(offsets: Iterable[int], sizes: Sequence[int], least_bytes: int) -> list[int]:
    """A few hundred at most of these offsets, each of which follows so many bytes."""
    least_bytes, size, edges = max(least_bytes, sum(sizes) // _MOST_STRETCHES), 0, []
    for offset, nbytes in zip(offsets, sizes, strict=True):
        size += nbytes
        if size >= least_bytes:
            edges.append(offset)
            size = 0
    return edges


class PipePart(SequentialPart):
    """A part that can be read only once, and only by the caller."""

    def __init__(self, path: str) -> None:
        super().__init__(path, 0)

    def __reduce__(self) -> tuple[Any, ...]:
        return PipePart, (self.path,)

    def count_blocks(self, start: int, stop: int, padding: int) -> int:
        return 0

    def likely_bytes(self, start: int, stop: int) -> int:
        return self.end

    def reader(self, cursor: Cursor) -> Reader:
        return PipeReader(cursor)
