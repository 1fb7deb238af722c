"""Compiled: from a worker's spans to its batches."""

from typing import Any

from blockalloc.core.notices import Notices
from blockalloc.core.spans import SeekPoint, SeekPoints, Span
from blockalloc.io.buffer import ReadBuffer
from blockalloc.io.readers import Reader
from blockalloc.io.scan import Scan
from blockalloc.runtime.messages import QueuedBatch
from blockalloc.runtime.settings import Flow
from blockalloc.runtime.worker.claims import Claims, ClaimsAhead
from blockalloc.runtime.worker.sizer import BatchSizer


class BatchReader:
    """One worker's access to the input, with one part open at a time: `while advance(): batch = read()`.

    After a read, `index`, `start` and `stop` are the span that the batch completes. Those spans tile the claims.
    """

    claims: Claims
    _reader: Reader

    def __init__(self, scan: Scan, batch_bytes: int | None, flow: Flow) -> None:
        self.scan = scan
        self.sizer = BatchSizer(scan, batch_bytes, flow)
        self.index = self.start = self.stop = self.span_stop = self.stored_start = self.stored_stop = 0
        self.input_bytes = 0
        self.seek_point: SeekPoint | None = None  # these two are as for a Reader
        self.exclusive = False
        self._seek_points: SeekPoints = {}
        self.notices: Notices = {}  # that have not been reported
        self._buffer = ReadBuffer(self.notices)
        self.counted = -1, 0  # a part, and how many of its stored bytes an earlier reader has counted as progress
        self._open_index = -1
        self._at_span_start = False

    def follow(self, claims: Claims, seek_points: SeekPoints, expected_bytes: int = 0) -> None:
        """Read these from now on. The open part stays open. `expected_bytes` says how far to look ahead at first."""
        if self.scan.is_remote:
            claims = ClaimsAhead(self.scan, claims, self._buffer, expected_bytes)
        self.claims, self._seek_points = claims, seek_points
        self.start = self.stop = self.span_stop = 0
        self.exclusive = False

    def advance(self) -> bool:
        """Make `index`, `start` and `span_stop` say what is to be read next; False if nothing is left."""
        if self.stop < self.span_stop:
            self.start = self.stop
            return True
        if not self.claims.advance(self.sizer.run_bytes):
            return False
        self.index, self.start, self.span_stop = self.claims.index, self.claims.start, self.claims.stop
        self.stop, self._at_span_start = self.start, True
        return True

    def read(self) -> Any:
        """The next batch, or None if its span holds no record."""
        if self._at_span_start:
            if self._open_index != self.index:
                self._close_part()
                self._reader, self._open_index = self.scan.open(self.index, self._buffer), self.index
                if self.counted[0] == self.index:
                    self._reader.stored = self.counted[1]
            self._reader.seek(self.start, self.span_stop, self.claims.claim_stop, self.sizer.ahead_bytes)
            if self._seek_points and (seek_point := self._seek_points.get((self.index, self.start))):
                self._reader.suggest_seek_point(seek_point)
            self._at_span_start = False
        self.stored_start = self._reader.stored
        batch = self._reader.read(self.sizer.run_bytes, self.sizer.batch_bytes)
        self.stop, self.stored_stop = self._reader.offset, self._reader.stored
        self.seek_point, self.exclusive = self._reader.seek_point, self._reader.exclusive
        self.input_bytes = self.claims.part.known_bytes(self.start, self.stop)
        if batch is None:
            self.sizer.observe_nothing()
        elif not (self.input_bytes and self.claims.part.block_bytes):  # its offsets need not count bytes
            self.input_bytes = self.scan.size_of(batch)
        return batch

    def queued(self, batch: Any, retained: bool) -> QueuedBatch:
        """The latest batch, for another worker. Given None, it is only the span."""
        description, data = (b"", b"") if batch is None else self.scan.pack(batch)
        offsets = self.index, self.start, self.stop, self.stored_start, self.stored_stop
        return QueuedBatch(*offsets, self.seek_point, retained, description, data)

    def use_threads(self, threads: int) -> None:
        self._reader.use_threads(threads)

    def take_notices(self) -> Notices | None:
        notices = dict(self.notices) if self.notices else None
        self.notices.clear()
        return notices

    def unread(self) -> Span:
        """The rest of the latest span."""
        return Span(self.index, self.stop, self.span_stop)

    def taken_ahead(self) -> list[Span]:
        """What has been taken from the claims that it follows, and not begun."""
        return self.claims.pending() if isinstance(self.claims, ClaimsAhead) else []

    def put_back(self, unused: QueuedBatch) -> None:
        """Undo the latest read, if that batch is the end of it."""
        if (unused.part, unused.stop) == (self._open_index, self.stop):
            self.stop = unused.start
            self._reader.stored = unused.stored_start

    def kept(self) -> tuple[int, int] | None:
        """The part and offset at which this reader has stopped, if it can carry on more cheaply than any other."""
        return (self.index, self.stop) if self._open_index == self.index and self.exclusive else None

    def stored_bytes_read(self, part: int) -> int:
        """Of that part, without what was put back."""
        return self._reader.stored if self._open_index == part else 0

    def recount(self) -> None:
        if self._open_index >= 0:
            self._reader.recount()

    def close(self) -> None:
        if self._buffer.stream is not None:
            self._buffer.stream.close()
        self._close_part()

    def _close_part(self) -> None:
        if self._open_index >= 0:
            self._open_index = -1
            self._reader.close()
