"""Partitions on tapes: stored by the caller, and read by workers straight from its file."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from blockalloc.engine.aggregating.collectors import Frame, Spill
from blockalloc.formats.plan import END, Part, Plan, Reader, Span, Words
from blockalloc.storage.tapefile import TapeReader
from blockalloc.storage.tapes import Tape, TapeSet

_LENGTH_BYTES = 8  # in front of each frame


class _Stored(NamedTuple):
    blocks: Sequence[int]
    length: int


class PartitionPlan(Plan):
    """Each partition is a streamed part, whose records are its frames."""

    def __init__(self, descriptor: int, partitions: list[_Stored]) -> None:
        self.descriptor = descriptor
        self.partitions = partitions
        self.parts = [Part(f"spilled partition {index}", stored.length) for index, stored in enumerate(partitions)]

    def __len__(self) -> int:
        return len(self.parts)

    def reader(self, memo: Words | None) -> Reader:
        return _PartitionReader(self)

    def describe(self, span: Span, record: int | None, excerpt: bytes) -> str:
        return "while combining the workers' partial values"


class _PartitionReader(Reader):
    def __init__(self, plan: PartitionPlan) -> None:
        self._plan = plan
        self._open: tuple[int, TapeReader] | None = None

    def read(self, span: Span, batch_bytes: int | None) -> Iterator[tuple[int, Frame]]:
        stored = self._plan.partitions[span.part]
        if self._open is None or self._open[0] != span.part or self._open[1].position != span.start:
            assert self._plan.descriptor is not None
            self._open = span.part, TapeReader(self._plan.descriptor, *stored)
            self._open[1].seek(span.start)
        tape = self._open[1]
        pickled = tape.read(int.from_bytes(tape.read(_LENGTH_BYTES), "little"))
        last = tape.position == stored.length
        yield END if last else tape.position, Frame(span.part, span.start, tape.position, last, pickled)

    def stored_offset(self) -> int:
        return self._open[1].position if self._open else 0


class PartitionStore:
    """The partitions that are being read, and those that they or the input are being split into."""

    def __init__(self, tapes: TapeSet) -> None:
        self._tapes = tapes
        self._reading: list[Tape] = []
        self._writing: dict[int, dict[int, Tape]] = {}  # by the partition being split, then by hash

    def add(self, spill: Spill) -> None:
        children = self._writing.setdefault(spill.parent, {})
        while spill.frames:
            child, pickled = spill.frames.pop()
            if child not in children:
                children[child] = self._tapes.create()
            children[child].write(len(pickled).to_bytes(_LENGTH_BYTES, "little") + pickled)
            children[child]._store_complete_blocks()  # there may be thousands of tapes, so none keeps a buffer

    def release(self, partition: int) -> None:
        """Nobody will read this partition again, or add to its children."""
        tape = self._reading[partition]
        tape._free(len(tape._blocks))
        for child in self._writing.get(partition, {}).values():
            child.rewind()

    def finish(self) -> PartitionPlan:
        """End the writing, and plan a scan of what was written."""
        self._reading = [tape for children in self._writing.values() for tape in children.values()]
        self._writing = {}
        for tape in self._reading:
            tape.rewind()
        return PartitionPlan(self._tapes._descriptor(), [_Stored(tape._blocks, tape._length) for tape in self._reading])
