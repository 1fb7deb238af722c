"""Compiled: what a worker has done and not yet reported, and when it should."""

import math
from time import perf_counter
from typing import Any

from blockalloc.core.results import PLAIN_TYPES, dump_result
from blockalloc.core.spans import ANYWHERE, Position, SeekPoint, SeekPoints, Span
from blockalloc.core.weights import Scale
from blockalloc.runtime.job import Job
from blockalloc.runtime.messages import RETAINED_BYTES, QueuedBatch, Report
from blockalloc.runtime.shared.backpressure import Credit
from blockalloc.runtime.worker.batches import BatchReader
from blockalloc.runtime.worker.meter import Meter
from blockalloc.steps.base import Path
from blockalloc.steps.counts import StepCounts
from blockalloc.steps.tally import BadTally, Outcome

_FIRST_SECONDS = 0.05  # doubles with each report, so that a worker which dies young has still made progress
_LOST_SHARE = 0.05  # of its work so far, which a worker may keep to itself beyond the flow's `early_seconds`
_REPORTING_SHARE = 0.05  # of a worker's time at most, however large its partial result grows
_HEARTBEAT_SECONDS = 0.1
_ERROR_BYTES = 4096  # about what an exception and its traceback hold


class Reporter:
    def __init__(self, job: Job, worker: int, pickles: bool) -> None:
        self.writer = job.writer()
        self.meter = Meter(job.timeline)
        self._job = job
        self._worker = worker
        self._pickles = pickles
        self._heartbeat = job.heartbeat
        self._scale = Scale()
        self._most_bytes = job.flow.result_bytes * job.flow.backpressure  # a heavier result holds its worker back alike
        self._block_bytes = job.scan.block_bytes

        self._spans: list[Span] = []
        self._seek_points: SeekPoints = {}
        self._index = self._start = self._stop = 0  # one more span, which is still growing
        self._seek_point: SeekPoint | None = None
        self._input_bytes = self._retained_bytes = 0
        self._has_work = False
        self._counts: StepCounts | None = None
        self._begun: dict[Position, Path] = {}
        self._bad: BadTally | None = None
        self._bad_bytes = 0
        self._first_explained = ANYWHERE
        self._unsound = False  # the writer may hold half a result

        self._gradual = job.flow.report_seconds is not None
        self._longest_seconds = job.flow.report_seconds or math.inf
        self._seconds = _FIRST_SECONDS if self._gradual else math.inf
        self._born = perf_counter()
        self._next_report = self._next_heartbeat = self._packing_seconds = 0.0

    def renewed(self) -> "Reporter":
        """A new reporter for after a failure, when this one may hold half a result."""
        return Reporter(self._job, self._worker, self._pickles)

    def start_round(self, after_death: bool) -> None:
        self.meter.new_round()
        self._packing_seconds = 0
        if after_death and self._gradual:
            self._seconds = 0

    def report_only_at_end(self) -> None:
        """From now on, report only at the end, and whenever the writer is full."""
        self._gradual, self._seconds = False, math.inf

    def postpone(self, sending_seconds: float) -> None:
        """Set the time of the next report."""
        spent = self._packing_seconds + sending_seconds
        self._next_report = perf_counter() + max(self._seconds, spent / _REPORTING_SHARE)
        if self._gradual:
            bearable = max(self._job.flow.early_seconds, (perf_counter() - self._born) * _LOST_SHARE)
            self._seconds = min(max(2 * self._seconds, 1e-3), self._longest_seconds, bearable)

    def collect(self, result: Any) -> None:
        self._unsound = True
        self.writer.add(result)
        self._unsound = False

    def add(self, index: int, start: int, stop: int, input_bytes: int, seek_point: SeekPoint | None) -> None:
        """Add a span whose result has been collected."""
        self._input_bytes += max(self._block_bytes, input_bytes)
        self._add_span(index, start, stop, seek_point)

    def _add_span(self, index: int, start: int, stop: int, seek_point: SeekPoint | None) -> None:
        self._has_work = True
        if index != self._index or start != self._stop or self._start == self._stop:
            self._close_span()
            self._index, self._start = index, start
        self._stop, self._seek_point = stop, seek_point

    def add_queued(self, queued: QueuedBatch, batch: Any, began: float, ended: float) -> None:
        nbytes = 0 if batch is None else self._job.scan.size_of(batch)
        self.meter.count(queued.part, queued.stored_start, queued.stored_stop, batch is not None, began, ended)
        self.add(queued.part, queued.start, queued.stop, nbytes, queued.seek_point)
        self._retained_bytes += queued.retention_charge(nbytes)

    def add_finished(self, finished: Any, most_bytes: int, began: float, ended: float) -> None:
        """Add a run that has left a window. Its receipts are each a QueuedBatch, and its size.

        Its input is charged only up to `most_bytes` for each of its records, so that a slow call does not stop others.
        """
        part, stop, seek_point = finished.part, finished.outcome.stop, None
        self.meter.count(part, 0, 0, len(finished.outputs) > 0, began, ended)
        for queued, nbytes in finished.receipts:
            self.meter.count(part, queued.stored_start, queued.stored_stop, 0, ended, ended)
            self._retained_bytes += queued.retention_charge(nbytes)
            seek_point = queued.seek_point or seek_point
        self._input_bytes += min(sum([nbytes for _, nbytes in finished.receipts]), most_bytes * finished.records_fed)
        self._add_span(part, finished.start, stop, seek_point)
        self.add_outcome(part, finished.start, finished.outcome)

    def wants_explained(self, part: int, start: int) -> bool:
        """Whether a bad record of the batch that begins there would be the earliest that this worker has met."""
        return (part, start) < self._first_explained

    def add_outcome(self, part: int, start: int, outcome: Outcome) -> None:
        """Add what the slice that begins there met."""
        self._counts = outcome.counts.plus(self._counts)
        if outcome.progress:
            self._begun[part, outcome.stop] = outcome.progress
        if not self._job.chain.skips:  # type: ignore[union-attr]
            return
        self._bad = self._bad or BadTally()
        self._bad.add(part, start, outcome)
        for rejected in outcome.explained:
            self._first_explained = min(self._first_explained, rejected[:2])
            self._bad_bytes += len(rejected.data) + _ERROR_BYTES
        if outcome.urgent or self._bad_bytes >= RETAINED_BYTES:
            self.hurry()

    def hurry(self) -> None:
        """Report after this batch."""
        self._next_report = 0

    def can_report(self) -> bool:
        return self._has_work and not self._unsound

    def report_if_due(self, now: float, batches: BatchReader, credit: Credit | None) -> Report | None:
        if self._has_work and (self.writer.full or now >= self._next_report or self._retained_bytes >= RETAINED_BYTES):
            return self.report(batches, credit)
        if self._heartbeat and now >= self._next_heartbeat and self.meter.has_bytes():
            self._next_heartbeat = now + _HEARTBEAT_SECONDS
            return Report(self._worker, metrics=self.meter.take(*batches.claims.tally()))
        return None

    def report(self, batches: BatchReader, credit: Credit | None) -> Report:
        began, self._unsound = perf_counter(), True
        results, pickled = self.writer.take(), False
        held_bytes = self.writer.held_bytes
        if results and self._pickles and not self.writer.portable and type(results[0]) not in PLAIN_TYPES:
            results, pickled = (dump_result(results[0]),), True
        self._close_span()
        metrics = self.meter.take(*batches.claims.tally())
        result_bytes = self._scale.weigh(results[0], self._most_bytes) if results and self._most_bytes else 0
        seek_points, notices = self._seek_points or None, batches.take_notices()
        sizes = self._input_bytes, result_bytes + held_bytes + self._bad_bytes
        spans = self._spans or [Span(self._index, self._stop, self._stop)]
        met: tuple[Any, ...] = seek_points, notices, self._bad, self._counts, self._begun or None
        report = Report(self._worker, spans, results, pickled, *sizes, metrics, *met)
        if credit is not None:
            credit.charge(report)
        self._spans, self._seek_points, self._input_bytes, self._retained_bytes = [], {}, 0, 0
        self._bad, self._bad_bytes, self._unsound = None, 0, False
        self._counts, self._begun, self._has_work = None, {}, False
        self._packing_seconds = perf_counter() - began
        return report

    def _close_span(self) -> None:
        if self._start < self._stop:
            self._spans.append(Span(self._index, self._start, self._stop))
            if self._seek_point is not None:
                self._seek_points[self._index, self._stop] = self._seek_point
            self._start = self._stop
