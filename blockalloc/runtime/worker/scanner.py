"""Compiled: the worker's half of the engine: the same loop in the caller, a thread, a process or a Dask task."""

import functools
from collections.abc import Callable, Generator, Iterator
from time import perf_counter, sleep
from typing import TYPE_CHECKING, Any

from blockalloc.core.errors import ExitInFunctionError
from blockalloc.core.machine import resident_memory
from blockalloc.core.spans import ANYWHERE, Location, Position, SeekPoints, Span
from blockalloc.runtime.job import Job, Round
from blockalloc.runtime.messages import Failure, Message, QueuedBatch, RoundOver
from blockalloc.runtime.shared.backpressure import Credit
from blockalloc.runtime.shared.control import WorkerControl
from blockalloc.runtime.worker.batches import BatchReader
from blockalloc.runtime.worker.claims import BlockClaims, Claims
from blockalloc.runtime.worker.remainders import Remainders, split
from blockalloc.runtime.worker.reporter import Reporter
from blockalloc.steps.base import Path
from blockalloc.steps.tally import Outcome

if TYPE_CHECKING:
    from blockalloc.runtime.shared.batchqueue import Helper

_LONGEST_PAUSE_SECONDS = 0.02
_SLICE_SECONDS = 0.05  # after this a chain's batch ends, and the rest of it can go to other workers
_WINDOW_BYTES = 32 << 10  # what a full window counts as, so that a worker may be 64 of them ahead, and later 400


class Scanner:
    """One worker for one scan. If it `pickles`, results leave it pickled."""

    def __init__(self, job: Job, worker: int, pickles: bool) -> None:
        self._job = job
        self._worker = worker
        self._fn, self._size_of = job.function, job.scan.size_of
        self._init = job.init
        self._state: object = None
        self._batches = BatchReader(job.scan, job.batch_bytes, job.flow)
        self._reporter = Reporter(job, worker, pickles)
        self._control: WorkerControl | None = None
        self._credit: Credit | None = None
        self._helper: Helper | None = None
        self._should_stop: Callable[[], bool] | None = None
        self._chain = job.chain
        self._steps: Any = None  # a StepWork, if there is a chain
        self._window: Any = None
        if job.chain is not None:
            from blockalloc.runtime.worker.stepwork import StepWork

            self._steps = StepWork(job, worker)
            self._window = self._steps.window
        self._pickles = pickles
        self._interruption: Failure | None = None  # of reading, which waits until the window has been emptied
        self._slice_seconds = _SLICE_SECONDS * job.flow.batch_scale
        self._is_timed = job.has_steps and not job.batch_bytes
        self._slice_length = 0  # in an ordered scan: how much of a part one slice gets through, lately
        self._remainders = Remainders()
        self._held = self._remainders.held
        self._worker_memory = job.worker_memory or 0
        self._claiming = self._holding = self._outgrown = self._stuck = False
        self._batch: Any = None  # while holding: the latest read's batch, which has not been dealt with
        self._location: Location | None = None  # these two are for a failure
        self._turn: tuple[int, int] | None = None
        self._limit: tuple[int, int] | None = None  # after a failure: the last place that is still wanted

    def run_round(self, round: Round) -> Iterator[Message]:
        """Scan whatever this worker can claim or is handed."""
        self._reporter.start_round(round.after_death)
        yield from self._run(functools.partial(self._join, round))
        self._control = self._credit = self._helper = None
        yield RoundOver(self._worker, self._batches.kept(), self._outgrown or self._stuck, self._stuck)

    def run_spans(
        self,
        spans: list[Span],
        seek_points: SeekPoints,
        begun: dict[Position, Path],
        batches: BatchReader,
        should_stop: Callable[[], bool],
    ) -> Iterator[Message]:
        """Scan these in order, for a scheduler that hands out the work itself. The caller closes `batches`."""
        self._batches, self._should_stop = batches, should_stop
        self._reporter.report_only_at_end()
        nbytes = sum([span.stop - span.start for span in spans])
        if self._steps is not None:
            self._steps.begin({}, begun, None)
        try:
            yield from self._run(lambda: batches.follow(Claims(batches.scan, spans), seek_points, nbytes))
        finally:
            if self._steps is not None:
                self._steps.close()

    def writer(self) -> Any:
        return self._reporter.writer

    def close(self) -> None:
        if self._steps is not None:
            self._steps.close()
        self._batches.close()

    def _join(self, round: Round) -> None:
        scan, flow = self._job.scan, self._job.flow
        self._control = WorkerControl(round.control, self._worker, scan)
        if self._steps is not None:
            self._steps.begin(round.poison, round.begun, self._control.watches())
        if self._window is not None:
            self._window.dispatcher.is_replaceable = self._pickles
        self._credit = Credit(round.backpressure, self._worker) if round.backpressure else None
        if round.queue:
            credit = self._credit if flow.ordered else None
            self._helper = round.queue.helper(self._worker, credit, scan, flow.backpressure)
        claims = BlockClaims(scan, round.blocks, round.kept.get(self._worker, ()))
        self._batches.follow(claims, round.seek_points, round.blocks.bytes_per_worker)
        self._batches.recount()

    def _run(self, begin: Callable[[], None]) -> Iterator[Message]:
        try:
            while (failure := (yield from self._run_until_failure(begin))) is not None:
                yield failure
                if not self._retreat(failure):
                    break
                begin = _nothing
        finally:
            self._holding, self._batch, self._limit = False, None, None
            self._held.clear()
            if self._window is not None:
                self._window.reset()
            if self._helper is not None:
                self._helper.retire()

    def _run_until_failure(self, begin: Callable[[], None]) -> Generator[Message, None, Failure | None]:
        reporter, failure = self._reporter, None
        try:
            self._initialise()
            begin()
            self._claiming = self._claiming or self._limit is None
            reporter.postpone(0)
            while (report := self._scan_or_locate()) is not None:
                began = perf_counter()
                yield report
                if report.spans:
                    if self._control is not None:
                        self._control.reported([] if self._window is None else self._window.contents.positions())
                    reporter.postpone(perf_counter() - began)
                del report
        except GeneratorExit:
            raise
        except BaseException as error:
            failure = Failure(error, self._location, self._turn)
        # What came before a failure is sound, and a checkpoint wants it.
        if reporter.can_report() and (failure is None or isinstance(failure.error, Exception)):
            try:
                yield reporter.report(self._batches, self._credit)
            except Exception as error:
                failure = failure or Failure(error)
        return failure

    def _retreat(self, failure: Failure) -> bool:
        """Whether to go on with what comes before a failure: an ordered scan's pipe may have no other worker left."""
        self._reporter, self._location, self._turn = self._reporter.renewed(), None, None
        if self._window is not None:
            self._window.reset()
        if not (self._job.flow.ordered and failure.turn and isinstance(failure.error, Exception)):
            return False
        self._limit = limit = min(self._limit or ANYWHERE, (failure.turn[0], failure.turn[1] - 1))
        if limit[1] < 0:
            self._limit = limit = limit[0] - 1, ANYWHERE[1]
        self._held[:] = [held for held in self._held if held[0][:2] <= limit]
        self._holding = self._holding and (self._batches.index, self._batches.start) <= limit
        may_be_fed = not self._job.scan.size_is_known or self._worker_memory > 0
        return may_be_fed and limit[0] >= 0 and self._control is not None

    def _initialise(self) -> None:
        init, self._init = self._init, None
        if init is not None:
            try:
                self._state = init()
            except Exception as error:
                error.add_note("in the scan's `init`")
                raise

    def _scan_or_locate(self) -> Any:
        try:
            return self._scan_until_report() if self._window is None else self._tend_window_until_report()
        except BaseException as error:
            batches = self._batches
            self._turn = self._turn or (batches.index, batches.start)
            self._location = self._location or Location(Span(*self._turn, batches.span_stop))
            if isinstance(error, StopIteration):
                raise RuntimeError("the function raised StopIteration") from error  # as a generator would
            if isinstance(error, SystemExit) and not error.code:  # the program would end as if it had succeeded
                raise ExitInFunctionError.replacing(error) from None
            raise

    def _scan_until_report(self) -> Any:
        """Scan until a report is due, and return it; None once nothing is left, or the round is stopped.

        This loop is the whole fixed cost of a batch.
        """
        batches, reporter, began, idle = self._batches, self._reporter, perf_counter(), 0.0
        while True:
            busy = self._holding or len(self._held) > 0
            if self._claiming and not (self._holding or self._outgrown) and not (busy and self._has_own_remainder()):
                self._read()
                busy = busy or self._holding
            if not busy and self._helper is None:
                return None
            if self._is_stopped():
                self._put_back()
                return None

            if (
                (len(self._held) > 0 and self._carry_on(began))
                or (self._holding and self._deal_with_batch(began))
                or (self._helper is not None and self._help(self._helper, busy, began))
            ):
                now, idle = perf_counter(), 0.0
            elif not busy and self._helper is not None and self._helper.slots.is_over():
                return None
            else:
                self._wait(busy, idle)
                now = perf_counter()
                idle += now - began

            if (report := reporter.report_if_due(now, batches, self._credit)) is not None:
                return report
            self._turn, began = None, now

    def _tend_window_until_report(self) -> Any:
        """The same, for a chain that reads ahead. What is in its window is finished even once the round has ended."""
        steps = self._steps
        while True:
            began = perf_counter()
            self._stuck = steps.is_stuck() or self._stuck
            if stopped := self._stuck or self._interruption is not None or self._is_stopped():
                self._put_back()
                self._holding = self._claiming = False
                self._held.clear()
            fed = not stopped and self._feed_window(began)
            turn = steps.turn(self._control, self._credit, fed, stopped, fed or (not stopped and self._has_input()))
            if turn.finished is not None:
                self._scan_finished(turn.finished, began)
            elif turn.is_last:
                return self._leave_window()
            elif turn.has_worked:
                self._reporter.meter.count_time(perf_counter() - began)
            self._turn = None
            if (report := self._reporter.report_if_due(perf_counter(), self._batches, self._credit)) is not None:
                return report

    def _feed_window(self, began: float) -> bool:
        """Give the window some input, if it has room and this worker may."""
        window, batches = self._window, self._batches
        if self._control is not None and self._control.full:
            return False
        try:
            busy = self._holding or len(self._held) > 0
            if (
                self._claiming
                and not self._holding
                and not (busy and self._has_own_remainder())
                and window.intake.wants()
            ):
                self._read()
            return (
                (len(self._held) > 0 and window.intake.wants(self._held[0][0][:2]) and self._carry_on(began))
                or (
                    self._holding
                    and window.intake.wants((batches.index, batches.start))
                    and self._deal_with_batch(began)
                )
                or (
                    self._helper is not None
                    and window.intake.wants()
                    and self._help(self._helper, busy or self._holding, began)
                )
            )
        except Exception as error:
            turn = self._turn or (batches.index, batches.start)
            self._interruption = Failure(error, self._location or Location(Span(*turn, batches.span_stop)), turn)
            return True

    def _has_input(self) -> bool:
        """Whether more may come for the window. After a fatal record, only what is held from before it counts."""
        intake, batches = self._window.intake, self._batches
        if self._window.contents.fatal:
            has_earlier = len(self._held) > 0 and intake.precedes_failure(self._held[0][0][:2])
            return has_earlier or (self._holding and intake.precedes_failure((batches.index, batches.start)))
        may_be_handed = self._helper is not None and not self._helper.slots.is_over()
        return self._holding or len(self._held) > 0 or self._claiming or may_be_handed

    def _scan_finished(self, finished: Any, began: float) -> None:
        self._turn = finished.part, finished.start
        if finished.outputs:
            stop = max(finished.outcome.stop, finished.start + 1)
            if self._control is not None:
                self._control.announce(finished.part, finished.start, stop, True)
            self._location = Location(Span(finished.part, finished.start, stop))
            self._collect(finished.batch())
            self._location = None
            self._observe(0, began, False)
        self._reporter.add_finished(finished, _WINDOW_BYTES // self._window.intake.appetite, began, perf_counter())

    def _leave_window(self) -> None:
        """Raise the earliest error that has waited for the window to empty, if any has."""
        failure, self._interruption = self._interruption, None
        self._stuck = self._steps.is_stuck() or self._stuck
        if self._window.contents.fatal:
            fatal, turn = self._window.contents.failure()
            failure = (
                failure
                if failure and failure.turn and failure.turn < turn
                else Failure(fatal.error, fatal.location(), turn)
            )
        if failure is not None:
            _, self._location, self._turn = failure
            raise failure.error

    def _has_own_remainder(self) -> bool:
        """False if all that it holds is later work that it took from others, while its own claim may be due."""
        return self._held[0][0][:2] < (self._batches.index, self._batches.stop)

    def _read(self) -> None:
        batches = self._batches
        self._turn = None
        if not batches.advance() or (self._limit is not None and (batches.index, batches.start) > self._limit):
            self._claiming = False
            if self._helper is not None:
                self._helper.start_helping()
            return
        if self._control is not None:
            length = batches.claims.part.next_read_bytes(batches.start, batches.span_stop)
            self._control.announce(batches.index, batches.start, batches.start + length, False)
        self._batch, self._holding = batches.read(), True

    def _put_back(self) -> None:
        if self._holding:
            self._batches.put_back(self._batches.queued(None, retained=False))
        for queued, _, _ in reversed(self._held):
            self._batches.put_back(queued)

    def _deal_with_batch(self, began: float) -> bool:
        """Hand over or scan the batch that was read, if this worker may."""
        batches, reporter, batch = self._batches, self._reporter, self._batch
        if self._helper is not None and batches.exclusive and self._hand_over():
            reporter.meter.count_time(perf_counter() - began)
            return True
        if self._slice_length > 0 and batch is not None and self._is_worth_sharing(batch):
            self._remainders.keep(batches.queued(None, retained=False), batch, self._slice_length)
            self._holding, self._batch = False, None
            return True
        if self._credit is not None and not self._credit.allows(batches.index, batches.start):
            return False
        if not self._hold(batches.index, batches.start, batches.stop):
            return False
        if self._helper is not None:
            self._helper.set_blocked(False)
        self._holding, self._batch = False, None  # so that its memory can be reused
        if self._chain is not None:
            self._scan_queued(batches.queued(None, retained=False), batch, batches.exclusive, began)
            return True
        now = self._call(batch, batches.index, batches.exclusive)
        reporter.meter.count(batches.index, batches.stored_start, batches.stored_stop, batch is not None, began, now)
        reporter.add(batches.index, batches.start, batches.stop, batches.input_bytes, batches.seek_point)
        return True

    def _is_worth_sharing(self, batch: Any) -> bool:
        """Whether others are waiting for slices of the batch that was read, which would take several."""
        is_slow = self._slice_length < batch.stop - batch.start
        return is_slow and self._helper is not None and self._helper.is_wanted(self._batches.index, self._batches.start)

    def _carry_on(self, began: float) -> bool:
        """Share the earliest remainder, and scan a slice of it if this worker may."""
        helper, has_more = self._helper, self._claiming and self._window is None
        may_share = (
            helper is not None and self._chain is not None and not self._steps.is_paused_at(*self._held[0][0][:2])
        )
        if may_share and not self._remainders.share(helper, self._job.scan, self._chain, has_more):  # type: ignore[arg-type]
            return True
        queued, batch, _ = self._held[0]
        if self._credit is not None and not self._credit.allows(queued.part, queued.start):
            return False
        if not self._hold(queued.part, queued.start, queued.stop):
            return False
        if self._helper is not None:
            self._helper.set_blocked(False)
        del self._held[0]
        self._scan_queued(queued, batch, False, began)
        return True

    def _hand_over(self) -> bool:
        helper, batches = self._helper, self._batches
        assert helper is not None
        wanted, threads = helper.demand(batches.index, batches.start)
        batches.use_threads(threads)
        try:
            if not (wanted and helper.put(batches.queued(self._batch, retained=False))):
                return False
        except OSError:  # no room for a very long one
            return False
        self._holding, self._batch = False, None
        batches.sizer.follow(helper.wanted_bytes())
        return True

    def _help(self, helper: "Helper", busy: bool, began: float) -> bool:
        """Scan one batch from the queue, if this worker may."""
        if busy:
            helper.set_blocked(True)
        if self._chain is not None:
            helper.set_holding(busy or helper.slots.count_ready(*ANYWHERE) > 0)
        limit = ANYWHERE if self._credit is None else self._credit.helping_limit()
        if limit is None or (taken := helper.take(*min(limit, self._limit or limit), self._batches.notices)) is None:
            helper.set_holding(busy)
            return False
        queued, batch = taken
        if not self._hold(queued.part, queued.start, queued.stop):
            return False
        helper.set_holding(self._chain is not None)
        if batch is not None:
            self._batches.sizer.resume_from(self._size_of(batch))
        self._scan_queued(queued, batch, True, began)
        return True

    def _wait(self, busy: bool, idle: float) -> None:
        if self._control is not None:
            self._control.announce(0, 0, 0, False)
        if self._helper is not None and not busy and (self._credit is None or self._credit.has_room()):
            self._helper.slots.wait(_LONGEST_PAUSE_SECONDS)
        else:  # for the consumer, who tells nobody
            sleep(min(50e-6 + idle / 4, _LONGEST_PAUSE_SECONDS))

    def _hold(self, part: int, start: int, stop: int) -> bool:
        """Ask to work on a span. False if the round has ended, so that it is another round's."""
        if self._control is None:
            return True
        if not self._control.hold(part, start, stop):
            return False
        if self._control.full:
            self._reporter.hurry()
        return True

    def _is_stopped(self) -> bool:
        if self._control is not None:
            return self._outgrown or self._control.stopped()
        return self._should_stop is not None and self._should_stop()

    def _scan_queued(self, queued: QueuedBatch, batch: Any, shared: bool, began: float) -> None:
        self._turn = queued.part, queued.start
        if self._window is not None:
            return self._feed_queued(queued, batch, shared)
        if self._chain is None or batch is None:
            self._reporter.add_queued(queued, batch, began, self._call(batch, queued.part, shared))
            return
        called = perf_counter()
        outcome, rest = self._call_on_slice(batch, queued.part), None
        if outcome.stop < batch.stop:
            (queued, batch), rest = split(queued, batch, outcome.stop)
        now = self._observe(self._size_of(batch), called, shared)
        length = batch.stop - batch.start
        slice_length = int(length * self._slice_seconds / max(now - called, 1e-6))
        if rest is not None:
            self._remainders.keep(*rest, slice_length)
        if length and self._is_timed and self._job.flow.ordered and self._credit is not None:
            self._slice_length = max(1, slice_length)
            self._credit.set_pace(max(length, slice_length))
        if queued.start < queued.stop or outcome.progress:
            self._reporter.add_queued(queued, batch, began, now)
            self._reporter.add_outcome(queued.part, queued.start, outcome)
        if outcome.fatal:
            self._turn, self._location = outcome.fatal[:2], outcome.fatal.location()
            raise outcome.fatal.error

    def _feed_queued(self, queued: QueuedBatch, batch: Any, shared: bool) -> None:
        nbytes = 0
        if batch is not None:
            called, slice = perf_counter(), self._begin_slice(batch, queued.part)
            count = self._window.intake.feed(slice, queued.start, self._slice_seconds)
            if slice.loop.stop < batch.stop:
                (queued, batch), rest = split(queued, batch, slice.loop.stop)
                self._remainders.keep(*rest, (batch.stop - batch.start) * self._window.intake.appetite // max(1, count))
            self._observe(nbytes := self._size_of(batch), called, shared)
        self._window.intake.end_span(queued.part, queued.start, queued.stop, (queued, nbytes))

    def _begin_slice(self, batch: Any, index: int) -> Any:
        if self._control is not None:
            self._control.announce(index, batch.start, batch.stop, True)
        return self._steps.slice(index, batch, self._reporter.wants_explained(index, batch.start))

    def _call_on_slice(self, batch: Any, index: int) -> Outcome:
        slice = self._begin_slice(batch, index)
        try:
            outcome: Outcome = slice.run(self._collect, self._slice_seconds if self._is_timed else None)
            return outcome
        except BaseException as error:
            location = self._batches.scan.locate(index, batch, error)
            self._location = location if slice.loop.in_hand else Location(location.span)
            raise

    def _call(self, batch: Any, index: int, shared: bool) -> float:
        """Call the function, if there is a batch, and return the time. Others may be given more of a `shared` part."""
        began: float = perf_counter()
        if batch is None:
            return began
        nbytes = self._size_of(batch)
        if self._control is not None:
            self._control.announce(index, batch.start, batch.stop, True)
        try:
            self._collect(batch)
        except BaseException as error:
            self._location = self._batches.scan.locate(index, batch, error)
            raise
        return self._observe(nbytes, began, shared)

    def _collect(self, batch: Any) -> None:
        batch.state = self._state
        self._reporter.collect(self._fn(batch))

    def _observe(self, nbytes: int, began: float, shared: bool) -> float:
        """Learn from a call that has just ended, and return the time."""
        now: float = perf_counter()
        sizer = self._batches.sizer
        if self._control is not None:
            self._control.end_call()
        if nbytes or self._window is None:
            sizer.observe(nbytes, now - began, self._reporter.writer.load)
        if shared and self._helper is not None and nbytes:
            self._helper.advertise(sizer.run_bytes, nbytes, now - began)
        if self._worker_memory:
            self._outgrown = resident_memory() > self._worker_memory
        return now


def _nothing() -> None:
    pass
