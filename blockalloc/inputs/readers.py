"""From a span of an open part to its batches, for each kind of part."""

from typing import Any

from blockalloc.inputs.buffer import ByteSource, ReadBuffer

END = 1 << 62  # the end mark of a sequential part, whose length is unknown until it has been read
_AHEAD_SLACK = 4096  # for the end of the last record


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
        """Load the records that begin in [record, target), and return where they end. One begins at `record`."""
        raise NotImplementedError

    def cut(self, record: int, end: int, limit: int) -> int:
        """Where to end a batch of the loaded [record, end): within `limit` bytes, or after one longer record."""
        raise NotImplementedError

    def batch(self, start: int, stop: int) -> Any:
        raise NotImplementedError

    def line_number(self, offset: int) -> int | None:
        return None


class Reader:
    """One worker's open part. After `seek`, it is read until `offset` reaches `stop`."""

    offset: int  # the records that begin before this have been handed out
    stop: int
    stored: int  # `offset` in stored bytes, for progress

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

    def is_worth_keeping(self) -> bool:
        """Whether another reader would have to repeat this one's work to carry on from here."""
        return False

    def recount(self) -> None:
        """The caller has counted its progress again from the gaps."""

    def close(self) -> None:
        pass


class _CursorReader(Reader):
    def __init__(self, cursor: Cursor) -> None:
        self._cursor = cursor
        self._record = self._end = 0  # the records that are loaded and not yet handed out

    def _next_batch(self, batch_bytes: int) -> Any:
        start, stop = self._record, self._end
        if 0 < batch_bytes < stop - start:
            stop = self._cursor.cut(start, stop, batch_bytes)
        self._record = stop
        return self._cursor.batch(start, stop)

    def close(self) -> None:
        self._cursor.source.close()


class SeekableReader(_CursorReader):
    """A span may begin and end anywhere, and is loaded whole."""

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
    """A span begins at 0 or at a record, and ends at a record or at END."""

    def __init__(self, cursor: Cursor, size: int) -> None:
        super().__init__(cursor)
        self._size = size
        self.stored = 0

    def seek(self, start: int, stop: int, claim_stop: int, ahead_bytes: int) -> None:
        self.offset, self.stop = start, stop
        self._record = self._end = max(start, self._cursor.origin)

    def read(self, run_bytes: int, batch_bytes: int) -> Any:
        cursor = self._cursor
        if self._record == self._end:
            self._end = cursor.load_records(self._record, min(self._record + run_bytes, self.stop))
        batch = self._next_batch(batch_bytes) if self._record < self._end else None
        if cursor.buffer.at_end and self._record >= cursor.buffer.stop:
            self.offset, self.stored = self.stop, self._size
        else:
            self.offset, self.stored = self._record, max(self.stored, cursor.source.stored_offset(self._record))
        return batch

    def is_worth_keeping(self) -> bool:
        return True

    def recount(self) -> None:
        self.stored = 0  # a half-read part counts as unread
