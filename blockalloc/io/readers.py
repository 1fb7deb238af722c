"""Compiled: from a span of an open part to its batches, for each kind of part."""

from typing import Any

from blockalloc.core.spans import END, SeekPoint
from blockalloc.io.buffer import ByteSource, ReadBuffer

_MAX_RUN_BYTES = 1 << 30  # memory is set aside for a run before its length is known
_AHEAD_SLACK = 4096  # for the end of the last record


def buffer_length(batch: Any) -> int:
    return len(batch.buffer)


class Cursor:
    """Finds the records of the source that `buffer` is attached to. Each format has its own."""

    def __init__(self, buffer: ReadBuffer, layout: Any) -> None:
        self.buffer = buffer
        self.source: ByteSource = buffer.source
        self.layout = layout
        self.origin: int = layout.start  # the first record's offset

    def first_record(self, start: int, stop: int) -> int:
        """The offset of the first record that begins in [start, stop); at least `stop` if none does."""
        raise NotImplementedError

    def load_records(self, record: int, target: int) -> int:
        """Load the records that begin in [record, target), and return where they end. One begins at `record`.

        A live source gives those that have arrived, and is waited for only until there is one.
        """
        raise NotImplementedError

    def cut(self, record: int, end: int, limit: int) -> int:
        """Where to end a batch of the loaded [record, end): within `limit` bytes, or after one longer record."""
        raise NotImplementedError

    def batch(self, start: int, stop: int) -> Any:
        """The batch of those bytes; None if they are only blank lines or comments."""
        raise NotImplementedError

    def number_lines(self) -> None:
        """Tell each batch its first line, because they cannot be counted later. Called before any is read."""

    def move_to(self, record: int) -> None:
        """The next batch of a sequential part will begin there."""


class Reader:
    """One worker's open part. After `seek`, it is read until `offset` reaches `stop`."""

    layout: Any  # of its batches, if it reads a file
    source: ByteSource
    offset: int  # the records that begin before this have been handed out
    stop: int
    stored: int  # `offset` in stored bytes, for progress
    seek_point: SeekPoint | None  # from where another reader could decode its way to `offset`
    exclusive: bool  # no other reader could carry on from `offset` without repeating this one's work

    def seek(self, start: int, stop: int, claim_stop: int, ahead_bytes: int) -> None:
        """Begin a span. The bytes up to `claim_stop` will probably be wanted next.

        A span shorter than `ahead_bytes` may be read together with those, up to that size.
        """
        self.offset, self.stop = start, stop

    def read(self, run_bytes: int, batch_bytes: int) -> Any:
        """Move `offset` on, and return the batch of the records passed, or None if there were none.

        `run_bytes` is about how much to read at a time, and `batch_bytes` the most for a batch; 0 is no limit.
        """
        raise NotImplementedError

    def first_layout(self) -> Any:
        """That of its first batch."""
        return self.layout

    def suggest_seek_point(self, seek_point: SeekPoint) -> None:
        """Take note of a seek point that an earlier reader had at the start of this span."""

    def use_threads(self, threads: int) -> None:
        """Let this many threads decode from now on."""

    def number_lines(self) -> None:
        """Many records' lines will be asked for. If counting them later would be slow, tell each batch its first."""

    def recount(self) -> None:
        """The caller has counted its progress again from the gaps."""

    def close(self) -> None:
        pass


class _CursorReader(Reader):
    def __init__(self, cursor: Cursor) -> None:
        self._cursor, self.layout, self.source = cursor, cursor.layout, cursor.source
        self._record = self._end = 0  # the records that are loaded and not yet handed out

    def _next_batch(self, batch_bytes: int) -> Any:
        start, stop = self._record, self._end
        if 0 < batch_bytes < stop - start:
            stop = self._cursor.cut(start, stop, batch_bytes)
        self._record = stop
        return self._cursor.batch(start, stop)

    def close(self) -> None:
        self.source.close()


class SeekableReader(_CursorReader):
    """Reads a plain file. A span may begin and end anywhere, and is loaded whole."""

    def seek(self, start: int, stop: int, claim_stop: int, ahead_bytes: int) -> None:
        self.offset = self.stored = start
        self.stop, self._claim_stop, self._ahead_stop = stop, claim_stop, min(start + ahead_bytes, claim_stop)
        self._record = self._end = 0

    def read(self, run_bytes: int, batch_bytes: int) -> Any:
        if self._record == self._end:
            buffer = self._cursor.buffer
            buffer.look_ahead(self.offset, self.stop, self._claim_stop)
            if (
                self._ahead_stop > self.stop
                and not buffer.start <= self.offset < self.stop <= buffer.stop - _AHEAD_SLACK
            ):
                runs = (self._ahead_stop - self.offset) // (self.stop - self.offset)  # whole ones, so none is moved
                buffer.load(self.offset, self.offset + runs * (self.stop - self.offset) + _AHEAD_SLACK)
            first = self._cursor.first_record(self.offset, self.stop)
            if first >= self.stop:
                self.offset = self.stored = self.stop
                return None
            self._record, self._end = first, self._cursor.load_records(first, self.stop)
        batch = self._next_batch(batch_bytes)
        self.offset = self.stored = self.stop if self._record == self._end else self._record
        return batch


class SequentialReader(_CursorReader):
    """Reads a stream. A span begins at 0 or a record, and ends at a record or END; only that last is progress."""

    def __init__(self, cursor: Cursor, size: int) -> None:
        super().__init__(cursor)
        self._size = size
        self.stored = 0

    def seek(self, start: int, stop: int, claim_stop: int, ahead_bytes: int) -> None:
        self.offset, self.stop = start, stop
        self._record = self._end = max(start, self._cursor.origin)
        self._cursor.move_to(self._record)

    def read(self, run_bytes: int, batch_bytes: int) -> Any:
        buffer, source = self._cursor.buffer, self.source
        if self._record == self._end:
            target = min(self._record + min(run_bytes, _MAX_RUN_BYTES), self.stop)
            self._end = self._cursor.load_records(self._record, target)
        loaded = self._record < self._end
        batch = self._next_batch(batch_bytes) if loaded else None
        self.exclusive = loaded and not (buffer.at_end and self._record >= buffer.stop)
        self.offset = self._record if self.exclusive else self.stop
        if self.stop == END:
            self.stored = max(self.stored, source.stored_offset(self._record), 0 if self.exclusive else self._size)
        if self.exclusive:
            self.seek_point = source.seek_point_before(self._record)
        return batch

    def suggest_seek_point(self, seek_point: SeekPoint) -> None:
        self.source.suggest_seek_point(seek_point)

    def use_threads(self, threads: int) -> None:
        self.source.use_threads(threads)

    def number_lines(self) -> None:
        self._cursor.number_lines()

    def recount(self) -> None:
        self.stored = 0  # a half-read part counts as unread


class PipeReader(SequentialReader):
    """Reads a pipe. It cannot go back, so it numbers lines as it goes."""

    def __init__(self, cursor: Cursor) -> None:
        super().__init__(cursor, 0)
        cursor.number_lines()

    def read(self, run_bytes: int, batch_bytes: int) -> Any:
        batch = SequentialReader.read(self, run_bytes, batch_bytes)
        self.source.forget(self._record)
        self.seek_point = None
        return batch
