"""Reads what no worker can: a pipe, or the rest of a compressed file whose readers keep being replaced.

Each batch is kept until it is reported, since it cannot be read twice.
"""

import contextlib
import itertools
import threading
from collections import deque
from collections.abc import Callable

from blockalloc.core.machine import usable_cpus
from blockalloc.core.notices import Notices
from blockalloc.core.spans import Location, Span, Stretch
from blockalloc.runtime.gaps import divide
from blockalloc.runtime.job import Job, Round
from blockalloc.runtime.messages import RETAINED_BYTES, Failure, QueuedBatch, Report
from blockalloc.runtime.shared.backpressure import Credit
from blockalloc.runtime.shared.batchqueue import Producer
from blockalloc.runtime.worker.batches import BatchReader
from blockalloc.runtime.worker.claims import Claims
from blockalloc.runtime.worker.remainders import packed, split

_JOIN_SECONDS = 1.0


class Feeder:
    """A thread in the caller. The coordinator calls `pump` too, because that thread may be waiting for a producer."""

    def __init__(self, job: Job, spans: list[Span], workers: int) -> None:
        scan = job.scan
        self.stretches = [((part, start), (part, stop)) for part, start, stop in spans]
        self._scan = scan
        self._ordered = job.flow.ordered
        self._workers = workers
        self._batches = BatchReader(scan, job.batch_bytes, job.flow._replace(backpressure=True))
        self._batches.follow(Claims(scan, spans), {})
        # A worker reports once it holds RETAINED_BYTES, so at this limit something is always on its way back.
        self._limit = 2 * RETAINED_BYTES * workers * min(job.flow.batch_scale, 2)
        self._changed = threading.Condition()  # guards all that follows
        self._retained: dict[tuple[int, int], QueuedBatch] = {}
        self._retained_bytes = 0
        self._unsent: deque[QueuedBatch] = deque()
        self._withheld: list[tuple[int, int, int]] = []  # spans that a straggler may be working on
        self._producer: Producer | None = None
        self._finished = self._closed = False
        self._failure: Failure | None = None
        self._thread = threading.Thread(target=self._feed, name="blockalloc-feeder", daemon=True)

    def start_round(self, round: Round, held: list[Stretch]) -> None:
        assert round.queue
        credit = Credit(round.backpressure, 0) if self._ordered and round.backpressure else None
        with self._changed:
            self._producer = Producer(round.queue, self._workers, credit)
            self._unsent, self._withheld = deque(), [queued[:3] for queued in self._retained.values()]
            self.withhold(held)
        if self._thread.ident is None:
            self._thread.start()

    def withhold(self, held: list[Stretch]) -> None:
        """Of what was kept from earlier rounds, queue all that lies outside these stretches."""
        with self._changed:
            waiting, self._withheld = self._withheld, []
            for place in sorted(self._retained, reverse=True):
                part, start, stop = (queued := self._retained[place])[:3]
                if any(part == span[0] and span[1] <= start < span[2] for span in waiting):
                    if any(first < (part, stop) and (part, start) < last for first, last in held):
                        self._withheld.append(queued[:3])
                    else:
                        self._unsent.appendleft(queued)
            self._send()

    def release(self, report: Report) -> None:
        with self._changed:
            for part, start, stop in self._scan.spans_of(
                divide(self._scan, [*sorted(report.spans)], self.stretches)[0]
            ):
                while start < stop and (queued := self._drop(part, start)):
                    if queued.start < start:
                        front, queued = self._split(queued, start)
                        self._retain(front)
                    if stop < queued.stop:
                        self._retain(self._split(queued, stop)[1])
                    start = queued.stop
            self._changed.notify()

    def pump(self) -> Failure | None:
        """Queue what there is room for, and hand over the reason why reading failed, once."""
        with self._changed:
            self._send()
            failure, self._failure = self._failure, None
        return failure

    def is_drained(self) -> bool:
        with self._changed:
            return self._finished and not self._retained

    def notices(self) -> Notices:
        return self._batches.notices

    def close(self) -> None:
        self._closed = True
        self._scan.cancel()
        if self._thread.ident not in (
            None,
            threading.get_ident(),
        ):  # the garbage collector may close a scan from any thread
            self._thread.join(_JOIN_SECONDS)

    def _retain(self, queued: QueuedBatch) -> QueuedBatch:
        self._retained[queued.part, queued.start] = queued = queued._replace(data=bytes(queued.data))
        self._retained_bytes += queued.retention_charge(len(queued.data))
        return queued

    def _drop(self, part: int, offset: int) -> QueuedBatch | None:
        """Forget the batch that holds the offset, and return it. A chain's slices may be reported in any order."""
        holding = (held for held in self._retained.values() if held.part == part and held.start < offset < held.stop)
        if queued := self._retained.get((part, offset)) or next(holding, None):
            del self._retained[part, queued.start]
            self._retained_bytes -= queued.retention_charge(len(queued.data))
        return queued

    def _split(self, queued: QueuedBatch, offset: int) -> list[QueuedBatch]:
        batch = self._scan.unpack(queued.description, memoryview(queued.data), {})
        return [packed(self._scan, *half) for half in split(queued, batch, offset)]

    def _feed(self) -> None:
        batches, threads = self._batches, min(usable_cpus(), self._workers)
        try:
            with contextlib.closing(batches):
                while self._wait(lambda: not self._unsent and self._retained_bytes < self._limit) and batches.advance():
                    assert self._producer
                    batches.sizer.follow(self._producer.wanted_bytes())
                    queued = batches.queued(batches.read(), retained=True)
                    batches.use_threads(threads)
                    with self._changed:
                        self._unsent.append(self._retain(queued))
        except BaseException as error:
            self._failure = Failure(error, Location(batches.unread()), (batches.index, batches.start))
        self._finished = True
        with contextlib.suppress(OSError):  # the coordinator's pump meets it too
            self._wait(lambda: not self._unsent)

    def _wait(self, condition: Callable[[], bool]) -> bool:
        """Send while waiting. False if the scan has ended."""
        with self._changed:
            for attempt in itertools.count():
                if self._closed:
                    break
                self._send()
                if condition():
                    return True
                self._changed.wait(50e-6 * 1.25 ** min(attempt, 27))  # workers free slots without telling anybody
        return False

    def _send(self) -> None:
        assert self._producer
        try:
            while self._unsent and self._producer.put(self._unsent[0]):
                self._unsent.popleft()
        except OSError as error:
            error.add_note("while handing a long batch of a pipe to the workers, which `ulimit -f` forbids")
            raise
        if self._finished and not (self._unsent or self._withheld):
            self._producer.retire()
