"""From a worker's spans to its batches."""

from typing import Any

from blockalloc.engine.claims import Claims, ClaimsAhead
from blockalloc.engine.messages import Parcel
from blockalloc.engine.sizer import BatchSizer
from blockalloc.inputs.buffer import Entry, Notices, ReadBuffer
from blockalloc.inputs.plan import Entries, Plan, Span
from blockalloc.inputs.readers import Reader


class BatchReader:
    """One worker's access to the input, with one part open at a time: `while advance(): batch = read()`.

    After a read, `index`, `start` and `stop` are the span that the batch completes. Those spans tile the claims.
    """

    claims: Claims
    _reader: Reader

    def __init__(self, plan: Plan, batch_bytes: int | None, backpressure: bool) -> None:
        self.plan = plan
        self.sizer = BatchSizer(plan, batch_bytes, backpressure)
        self.index = self.start = self.stop = self.span_stop = self.stored_start = self.stored_stop = 0
        self.input_bytes = 0
        self.entry: Entry | None = None  # these two are as for a Reader
        self.exclusive = False
        self._entries: Entries = {}
        self.notices: Notices = {}  # that have not been reported
        self._buffer = ReadBuffer(self.notices)
        self.counted = -1, 0  # a part, and how many of its stored bytes an earlier reader has counted as progress
        self._open_index = -1
        self._at_span_start = False

    def follow(self, claims: Claims, entries: Entries, expected_bytes: int = 0) -> None:
        """Read these from now on. The open part stays open. `expected_bytes` says how far to look ahead at first."""
        if self.plan.is_remote:
            self._drop_stream()
            self._buffer.stream = self.plan.new_stream(expected_bytes)
            claims = ClaimsAhead(self.plan, claims, self._buffer)
        self.claims, self._entries = claims, entries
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
                self._reader, self._open_index = self.plan.open(self.index, self._buffer), self.index
                if self.counted[0] == self.index:
                    self._reader.stored = self.counted[1]
            self._reader.seek(self.start, self.span_stop, self.claims.claim_stop, self.sizer.ahead_bytes)
            if self._entries and (entry := self._entries.get((self.index, self.start))):
                self._reader.suggest_entry(entry)
            self._at_span_start = False
        self.stored_start = self._reader.stored
        batch = self._reader.read(self.sizer.run_bytes, self.sizer.batch_bytes)
        self.stop, self.stored_stop = self._reader.offset, self._reader.stored
        self.entry, self.exclusive = self._reader.entry, self._reader.exclusive
        self.input_bytes = self.claims.part.known_bytes(self.start, self.stop)
        if batch is not None and not self.input_bytes:
            self.input_bytes = batch.stop - batch.start
        if batch is None:
            self.sizer.observe_nothing()
        return batch

    def parcel(self, batch: Any, retained: bool) -> Parcel:
        """The latest batch, for another worker. Given None, it is only the span."""
        description, data = (b"", b"") if batch is None else self.plan.pack(batch)
        return Parcel(
            self.index,
            self.start,
            self.stop,
            self.stored_start,
            self.stored_stop,
            self.entry,
            retained,
            description,
            data,
        )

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

    def put_back(self, unused: Parcel) -> None:
        """If that is the end of the latest batch, it is still to be read."""
        if (unused.part, unused.stop) == (self._open_index, self.stop):
            self.stop = unused.start
            self._reader.stored = unused.stored_start

    def kept(self) -> tuple[int, int] | None:
        """The part and offset at which this reader has stopped, if it can carry on more cheaply than any other."""
        return (self.index, self.stop) if self._open_index == self.index and self.exclusive else None

    def recount(self) -> None:
        if self._open_index >= 0:
            self._reader.recount()

    def close(self) -> None:
        self._drop_stream()
        self._close_part()

    def _drop_stream(self) -> None:
        if self._buffer.stream is not None:
            self._buffer.stream.close()

    def _close_part(self) -> None:
        if self._open_index >= 0:
            self._open_index = -1
            self._reader.close()
