"""The worker's half of the engine: the same loop in the caller, a thread, a process or a Dask task."""

import math
from collections.abc import Callable, Iterator
from time import perf_counter, sleep
from typing import Any

from blockalloc.engine.backpressure import Credit
from blockalloc.engine.batches import BatchReader
from blockalloc.engine.claims import BlockClaims, Claims
from blockalloc.engine.control import WorkerControl
from blockalloc.engine.job import Job, Round
from blockalloc.engine.messages import Failure, Message, Report, RoundOver
from blockalloc.engine.meter import Meter
from blockalloc.engine.results import PLAIN_TYPES, dump_result, weigh
from blockalloc.inputs.plan import Location, Span

_FIRST_REPORT_SECONDS = 0.05  # doubles with each report, so that a worker which dies young has still made progress
_REPORTING_SHARE = 0.05  # of a worker's time at most, however large its partial result grows
_HEARTBEAT_SECONDS = 0.1


class Scanner:
    """One worker for one scan. If it `pickles`, results leave it pickled."""

    _batches: BatchReader

    def __init__(self, job: Job, worker: int, pickles: bool) -> None:
        self._job = job
        self._worker = worker
        self._pickles = pickles
        self._fn = job.work.fn
        self._init = job.init
        self._heartbeat = job.heartbeat
        self._state: object = None
        self._collector = job.work.collector()
        self._batches = BatchReader(job.plan, job.batch_bytes, job.work.backpressure)
        self._block_bytes = job.plan.block_bytes
        self._meter = Meter(job.timeline)
        self._control: WorkerControl | None = None
        self._credit: Credit | None = None
        self._should_stop: Callable[[], bool] | None = None

        self._unreported: list[Span] = []
        self._index = self._start = self._stop = 0  # one more unreported span, which is still growing
        self._input_bytes = 0
        self._unsound = False  # the collector may hold half a result
        self._location: Location | None = None
        self._turn: tuple[int, int] | None = None

        self._longest_report_seconds = job.work.report_seconds or math.inf
        self._gradual = job.work.report_seconds is not None
        self._report_seconds = _FIRST_REPORT_SECONDS if self._gradual else math.inf
        self._next_report = self._next_heartbeat = self._packing_seconds = 0.0

    def run_round(self, round: Round) -> Iterator[Message]:
        """Scan whatever this worker can claim."""

        def begin() -> None:
            self._control = WorkerControl(round.control, self._worker)
            self._credit = Credit(round.backpressure, self._worker) if round.backpressure else None
            kept = [round.kept[self._worker]] if self._worker in round.kept else []
            self._batches.follow(BlockClaims(self._job.plan, round.blocks, kept))
            self._batches.recount()

        self._meter.new_round()
        if round.after_death and self._gradual:
            self._report_seconds = 0
        yield from self._run(begin)
        self._control = self._credit = None
        yield RoundOver(self._worker, self._batches.kept_part())

    def run_spans(self, spans: list[Span], batches: BatchReader, should_stop: Callable[[], bool]) -> Iterator[Message]:
        """Scan these in order, for a scheduler that hands out the work itself. The caller closes `batches`."""
        self._batches, self._should_stop = batches, should_stop
        self._gradual, self._report_seconds = False, math.inf
        return self._run(lambda: batches.follow(Claims(batches.plan, spans)))

    def close(self) -> None:
        self._batches.close()

    def _run(self, begin: Callable[[], None]) -> Iterator[Message]:
        try:
            self._initialise()
            begin()
            self._next_report = perf_counter() + self._report_seconds
            while (report := self._next_message()) is not None:
                began = perf_counter()
                yield report
                if report.spans:
                    self._postpone_report(perf_counter() - began + self._packing_seconds)
                del report
            if self._start < self._stop:
                yield self._report()
        except GeneratorExit:
            raise
        except BaseException as error:
            if isinstance(error, Exception) and not self._unsound and self._start < self._stop:
                try:
                    yield self._report()  # what came before is sound, and a checkpoint wants it
                except Exception as worse:
                    error = worse
            yield Failure(error, self._location, self._turn)

    def _initialise(self) -> None:
        init, self._init = self._init, None
        if init is not None:
            try:
                self._state = init()
            except Exception as error:
                error.add_note("in the scan's `init`")
                raise

    def _next_message(self) -> Report | None:
        try:
            report: Report | None = self._scan()
        except BaseException as error:
            batches = self._batches
            self._turn = batches.index, batches.start
            self._location = self._location or Location(Span(batches.index, batches.start, batches.span_stop))
            if isinstance(error, StopIteration):
                raise RuntimeError("the function raised StopIteration") from error  # as a generator would
            raise
        return report

    def _scan(self) -> Any:
        """Scan until a report is due, and return it; None once nothing is left, or the round is stopped.

        This loop is the whole fixed cost of a batch.
        """
        batches, began = self._batches, perf_counter()
        while batches.advance():
            if self._control is not None:
                known = batches.claims.part.known_bytes(batches.start, batches.span_stop)
                self._control.announce(batches.index, batches.start, batches.start + known)
            batch = batches.read()
            if self._credit is not None and not self._credit.allows(batches.index, batches.start):
                began += self._wait_for_credit(self._credit)
            if self._is_stopped():
                batches.put_back()
                return None
            now = called = perf_counter()
            if batch is not None:
                now = self._call(batch, called)
            self._meter.count(batches.index, batches.stored_start, batches.stored_stop, batch is not None, began, now)
            batch = None  # so that its memory can be reused
            self._add_unreported(batches.index, batches.start, batches.stop)
            if self._collector.full or now >= self._next_report:
                return self._report()
            if self._heartbeat and now >= self._next_heartbeat:
                self._next_heartbeat = now + _HEARTBEAT_SECONDS
                return Report(self._worker, metrics=self._meter.take(*batches.claims.tally()))
            began = now
        return None

    def _is_stopped(self) -> bool:
        if self._control is not None:
            return self._control.stopped()
        return self._should_stop is not None and self._should_stop()

    def _wait_for_credit(self, credit: Credit) -> float:
        """Returns the seconds spent."""
        began, pause = perf_counter(), 50e-6
        if self._control is not None:
            self._control.announce(0, 0, 0)
        while not (credit.allows(self._batches.index, self._batches.start) or self._is_stopped()):
            sleep(pause)
            pause = min(1.25 * pause, 0.02)
        return perf_counter() - began

    def _call(self, batch: Any, began: float) -> float:
        """Returns the time at its end."""
        start, stop = batch.start, batch.stop
        if self._control is not None:
            self._control.announce(self._batches.index, start, stop)
        batch.state = self._state
        try:
            result = self._fn(batch)
            self._unsound = True
            self._collector.add(result)
            self._unsound = False
        except BaseException:
            self._location = self._batches.plan.locate(self._batches.index, batch)
            raise
        now: float = perf_counter()
        self._batches.sizer.observe(stop - start, now - began, self._collector.load)
        return now

    def _add_unreported(self, index: int, start: int, stop: int) -> None:
        self._input_bytes += max(self._block_bytes, self._batches.claims.part.known_bytes(start, stop))
        if index != self._index or start != self._stop or self._start == self._stop:
            if self._start < self._stop:
                self._unreported.append(Span(self._index, self._start, self._stop))
            self._index, self._start = index, start
        self._stop = stop

    def _postpone_report(self, reporting_seconds: float) -> None:
        if self._gradual:
            self._report_seconds = min(max(2 * self._report_seconds, 1e-3), self._longest_report_seconds)
        self._next_report = perf_counter() + max(self._report_seconds, reporting_seconds / _REPORTING_SHARE)

    def _report(self) -> Report:
        began, self._unsound = perf_counter(), True
        results, pickled = self._collector.take(), False
        if results and self._pickles and type(results[0]) not in PLAIN_TYPES:
            results, pickled = (dump_result(results[0]),), True
        spans = [*self._unreported, Span(self._index, self._start, self._stop)]
        metrics = self._meter.take(*self._batches.claims.tally())
        report = Report(self._worker, spans, results, pickled, self._input_bytes, sum(map(weigh, results)), metrics)
        self._unreported, self._start, self._input_bytes, self._unsound = [], self._stop, 0, False
        if self._credit is not None:
            self._credit.charge(report)
        self._packing_seconds = perf_counter() - began
        return report
