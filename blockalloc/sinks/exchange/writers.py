"""What an aggregating worker keeps, and what it sends."""

import os
import tempfile
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from blockalloc.core.results import dump_result, load_result
from blockalloc.core.sharedfile import SharedFile
from blockalloc.runtime.sinkwriter import SinkWriter
from blockalloc.sinks.exchange.table import Table

_FRAME_BYTES = 1 << 20  # in memory, about: a frame is unpickled at once
_MAX_LEVEL = 6  # keys that are still together then have equal hashes, and no split will part them


class Frame:
    """Pickled keys and values from one partition. To the engine it is a batch."""

    state: object = None

    def __init__(self, partition: int, start: int, stop: int, last: bool, ends_span: bool, buffer: bytes) -> None:
        self.partition = partition
        self.start = start
        self.stop = stop
        self.last = last
        self.ends_span = ends_span  # after deaths, a worker may be given only the front or the middle of a partition
        self.buffer = buffer


class Spill(NamedTuple):
    parent: int  # the partition that was split; 0 for the input
    frames: list[tuple[int, bytes]]  # each with its partition
    file: SharedFile | None  # with more frames, if one batch gave more than a table holds
    filed: list[tuple[int, int]]  # the partition and length of each of those

    def take_frames(self) -> Iterator[tuple[int, bytes]]:
        while self.frames:
            yield self.frames.pop()
        if self.file:
            with open(self.file.fd, "rb", closefd=False) as file:
                file.seek(0)
                yield from ((partition, file.read(length)) for partition, length in self.filed)
            self.file.close()


class Final(NamedTuple):
    frames: list[bytes]


class Spiller(SinkWriter):
    """Aggregates what the user's function returns."""

    def __init__(self, combine: Callable[[Any, Any], Any], table_bytes: int, fanout: int, level: int = 0) -> None:
        super().__init__()
        self.full, self.portable = False, True
        self._table = Table(combine, table_bytes)
        self._fanout = fanout
        self._level = level
        self._parent = 0
        self._batch_allowance = max(table_bytes / 4, _FRAME_BYTES)
        self._file: SharedFile | None = None
        self._filed: list[tuple[int, int]] = []
        self._filed_bytes = 0  # as they were in the table

    def add(self, result: Any) -> None:
        before = self._table.estimate + self._filed_bytes
        self._table.add(result, self._overflow)
        self.load = (self._table.estimate + self._filed_bytes - before) / self._batch_allowance
        self.full = bool(self._file) or self._table.is_full()

    def take(self) -> tuple[Any, ...]:
        spill = Spill(self._parent, list(self._frames(self._fanout)), self._file, self._filed)
        self.full, self._file, self._filed, self._filed_bytes = False, None, [], 0
        return (spill,)

    def _overflow(self) -> None:
        """Move the table to a file, since nothing can be reported in the middle of a batch."""
        if self._file is None:
            with tempfile.TemporaryFile() as new:
                self._file = SharedFile(os.dup(new.fileno()))
        self._filed_bytes += self._table.estimate
        with open(self._file.fd, "wb", closefd=False) as file:
            self._filed += [(partition, file.write(pickled)) for partition, pickled in self._frames(self._fanout)]

    def _frames(self, fanout: int) -> Iterator[tuple[int, bytes]]:
        step = max(1, len(self._table) * _FRAME_BYTES // max(1, self._table.estimate))
        partitions = self._table.drain(fanout, self._level)
        while partitions:
            partition, keys, values = partitions.pop()
            while keys:
                yield partition, dump_result((keys[-step:], values[-step:]))
                del keys[-step:], values[-step:]


class Refiner(Spiller):
    """Aggregates the frames of one partition at a time."""

    _whole = False  # the table holds all of the partition so far
    _complete = False

    def add(self, result: Frame) -> None:
        self._whole = self._whole or result.start == 0
        self._parent, self._complete = result.partition, result.last
        self._table.add(zip(*load_result(result.buffer), strict=True))
        can_split = self._level < _MAX_LEVEL and len(self._table) > 1
        self.full = result.ends_span or (can_split and self._table.is_full())

    def take(self) -> tuple[Any, ...]:
        final = self._whole and self._complete
        self._whole = self._complete = self.full = False
        return (Final([pickled for _, pickled in self._frames(1)]),) if final else super().take()
