"""On a cluster, a task writes its pieces as one segment in the staging folder, and reports where each lies."""

import os
from collections.abc import Iterator
from typing import Any, NamedTuple

from blockalloc.io.storage.folder import Extent, Folder
from blockalloc.io.storage.sharing import check_seen
from blockalloc.sinks.files.packer import Packer

SEGMENT_BYTES = 64 << 20


class Stored(NamedTuple):
    """A checkpoint stores its fields, in order."""

    segment: str
    starts: list[int]  # of each piece. They are filled in when the segment is written, before the report leaves

    def extents(self, lengths: Any) -> Iterator[Extent]:
        for start, length in zip(self.starts, lengths, strict=True):
            yield Extent(self.segment, start, start + length)


def segment_name() -> str:
    return f"s{os.urandom(8).hex()}"


class SegmentPacker(Packer):
    def __init__(self, codec: str | None, folder: Folder, batch_allowance: int) -> None:
        super().__init__(codec, None, batch_allowance)
        self.portable, self._folder = True, folder
        self._segment, self._size = segment_name(), 0
        self._unwritten: list[tuple[str, Any, list[int], int]] = []  # keys and pieces, with where to note their starts

    def flush(self) -> None:
        if not self._unwritten:
            return
        self._unwritten.sort(key=lambda piece: piece[0])  # so that each file's share of a segment is one extent
        check_seen(self._folder, "output")
        self._folder.write(self._segment, (piece[1] for piece in self._unwritten))
        start = 0
        for _, data, starts, index in self._unwritten:
            starts[index], start = start, start + len(data)
        self._segment, self._size, self._unwritten = segment_name(), 0, []

    def _store(self, keys: list[str], pieces: list[Any], nbytes: int) -> Any:
        if self._size + nbytes > SEGMENT_BYTES:
            self.flush()
        starts = [0] * len(keys)
        for index, (key, data) in enumerate(zip(keys, pieces, strict=True)):
            self._unwritten.append((key, bytes(data) if isinstance(data, memoryview) else data, starts, index))
        self._size += nbytes
        return Stored(self._segment, starts)
