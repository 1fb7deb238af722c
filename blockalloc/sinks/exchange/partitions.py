"""Partitions on tapes: stored by the caller, and read by workers straight from its file."""

import os

from blockalloc.core.sharedfile import SharedFile
from blockalloc.core.spans import Location
from blockalloc.io.buffer import ReadBuffer
from blockalloc.io.parts import SequentialPart
from blockalloc.io.readers import Reader
from blockalloc.io.scan import Scan
from blockalloc.io.spill.tapefile import TapeReader
from blockalloc.io.spill.tapes import StoredTape, Tape, TapeSet, descriptor_of, finish_tape, free_tape, write_through
from blockalloc.sinks.exchange.writers import Frame, Spill

_LENGTH_BYTES = 8  # in front of each frame


class PartitionScan(Scan):
    """A scan in which each partition is a sequential part, whose records are its frames."""

    def __init__(self, descriptor: int, partitions: list[StoredTape]) -> None:
        self._file = SharedFile(os.dup(descriptor))
        self._partitions = partitions
        self.parts = [
            SequentialPart(f"spilled partition {index}", tape.length) for index, tape in enumerate(partitions)
        ]

    def __len__(self) -> int:
        return len(self.parts)

    def open(self, part: int, buffer: ReadBuffer) -> Reader:
        return _PartitionReader(self._file.fd, part, self._partitions[part])

    def close(self) -> None:
        self._file.close()

    def describe(self, location: Location) -> str:
        return "while combining the workers' partial values"


class _PartitionReader(Reader):
    def __init__(self, descriptor: int, partition: int, stored: StoredTape) -> None:
        self._partition = partition
        self._length = stored.length
        self._tape = TapeReader(descriptor, *stored)

    def seek(self, start: int, stop: int, claim_stop: int, ahead_bytes: int) -> None:
        self.offset, self.stored, self.stop = start, start, stop
        self._tape.seek(start)

    def read(self, run_bytes: int, batch_bytes: int) -> Frame:
        tape, start = self._tape, self.offset
        pickled = tape.read(int.from_bytes(tape.read(_LENGTH_BYTES), "little"))
        last = tape.offset == self._length
        self.offset, self.stored = self.stop if last else tape.offset, tape.offset
        return Frame(self._partition, start, tape.offset, last, self.offset >= self.stop, pickled)


class PartitionStore:
    """The partitions that are being read, and those that they or the input are being split into."""

    def __init__(self, tapes: TapeSet) -> None:
        self._tapes = tapes
        self._reading: list[Tape] = []
        self._writing: dict[int, dict[int, Tape]] = {}  # by the partition being split, then by hash

    def add(self, spill: Spill) -> None:
        children = self._writing.setdefault(spill.parent, {})
        for child, pickled in spill.take_frames():
            if child not in children:
                children[child] = self._tapes.create()
            # There may be thousands of tapes, so none keeps a buffer.
            write_through(children[child], len(pickled).to_bytes(_LENGTH_BYTES, "little") + pickled)

    def release(self, partition: int) -> None:
        """Free a partition that nobody will read again. Nobody will add to its children either."""
        free_tape(self._reading[partition])
        for child in self._writing.get(partition, {}).values():
            child.rewind()

    def finish(self) -> PartitionScan:
        """End the writing, and give a scan of what was written."""
        self._reading = [tape for children in self._writing.values() for tape in children.values()]
        self._writing = {}
        return PartitionScan(descriptor_of(self._tapes), list(map(finish_tape, self._reading)))
