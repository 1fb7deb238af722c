"""What the readers of items and of archives share: a part that is read onwards, with its progress in stored bytes."""

import contextlib
from typing import Any, Protocol

from blockalloc.io.buffer import ByteSource
from blockalloc.io.parts import Part
from blockalloc.io.readers import Reader


class Stream(Protocol):
    name: str

    def progress(self) -> int: ...
    def use_threads(self, threads: int) -> None: ...
    def close(self) -> None: ...


class StreamReader(Reader):
    def __init__(self, source: ByteSource, stream: Stream, part: Part) -> None:
        """The `stream` is read from the `source`."""
        self.source, self.stream, self.part = source, stream, part
        self.stored = self._least = self._most = 0

    def move_to(self, start: int) -> None:
        raise NotImplementedError

    def next_batch(self, run_bytes: int, batch_bytes: int) -> tuple[Any, int | None]:
        """A batch or None, and the offset to carry on from; None if nothing is left before `stop`."""
        raise NotImplementedError

    def seek(self, start: int, stop: int, claim_stop: int, ahead_bytes: int) -> None:
        self.offset, self.stop = start, stop
        self._least, self._most = self.part.stored_bytes(0, start), self.part.stored_bytes(0, stop)
        if self.part.size and not self._least <= self.stored <= self._most:
            self.recount()
        self.move_to(start)

    def read(self, run_bytes: int, batch_bytes: int) -> Any:
        batch, offset = self.next_batch(run_bytes, batch_bytes)
        self.exclusive, self.offset = offset is not None, self.stop if offset is None else offset
        reached = self.stream.progress()
        if self.part.size:
            reached = self._most if offset is None else min(reached, self._most)
        self.stored = max(self.stored, reached)
        return batch

    def use_threads(self, threads: int) -> None:
        self.stream.use_threads(threads)

    def recount(self) -> None:
        self.stored = self._least  # a stretch that is half read counts as unread

    def close(self) -> None:
        with contextlib.closing(self.source):
            self.stream.close()
