"""What an aggregating worker keeps, and what it sends."""

from collections.abc import Callable
from typing import Any, NamedTuple

from blockalloc.engine.collector import Collector
from blockalloc.engine.results import dump_result, load_result
from blockalloc.operations.aggregate.table import Table

_FRAME_BYTES = 1 << 20  # in memory, about: a frame is unpickled at once
_MAX_LEVEL = 6  # keys that are still together then have equal hashes, and no split will part them


class Frame:
    """Pickled keys and values from one partition. To the engine it is a batch."""

    state: object = None

    def __init__(self, partition: int, start: int, stop: int, last: bool, pickled: bytes) -> None:
        self.partition = partition
        self.start = start
        self.stop = stop
        self.last = last
        self.pickled = pickled


class Spill(NamedTuple):
    parent: int  # the partition that was split; 0 for the input
    frames: list[tuple[int, bytes]]  # each with its partition

    @property
    def nbytes(self) -> int:
        return sum(len(pickled) for _, pickled in self.frames)


class Final(NamedTuple):
    frames: list[bytes]

    @property
    def nbytes(self) -> int:
        return sum(map(len, self.frames))


class Spiller(Collector):
    """Aggregates what the user's function returns."""

    def __init__(self, combine: Callable[[Any, Any], Any], table_bytes: int, fanout: int, level: int = 0) -> None:
        super().__init__()
        self._table = Table(combine, table_bytes)
        self._fanout = fanout
        self._level = level
        self._parent = 0
        self._batch_allowance = max(table_bytes / 4, _FRAME_BYTES)

    def add(self, result: Any) -> None:
        before = self._table.estimate
        self._table.add(result)
        self.load = (self._table.estimate - before) / self._batch_allowance
        self.full = self._table.is_full()

    def take(self) -> tuple[Any, ...]:
        self.full = False
        return (Spill(self._parent, self._frames(self._fanout)),)

    def _frames(self, fanout: int) -> list[tuple[int, bytes]]:
        step = max(1, len(self._table) * _FRAME_BYTES // max(1, self._table.estimate))
        partitions, frames = self._table.drain(fanout, self._level), []
        while partitions:
            keys, values = partitions.pop()
            for at in range(0, len(keys), step):
                frames.append((len(partitions), dump_result((keys[at : at + step], values[at : at + step]))))
        return frames


class Refiner(Spiller):
    """Aggregates the frames of one partition at a time."""

    _whole = False  # the table holds all of the partition so far
    _complete = False

    def add(self, result: Frame) -> None:
        self._whole = self._whole or result.start == 0
        self._parent, self._complete = result.partition, result.last
        self._table.add(zip(*load_result(result.pickled), strict=True))
        can_split = self._level < _MAX_LEVEL and len(self._table) > 1
        self.full = self._complete or (can_split and self._table.is_full())

    def take(self) -> tuple[Any, ...]:
        final = self._whole and self._complete
        self._whole = self._complete = self.full = False
        return (Final([pickled for _, pickled in self._frames(1)]),) if final else super().take()
