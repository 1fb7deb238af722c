"""The caller's half of the engine: rounds over the gaps, until the reported spans tile the input."""

import contextlib
import os
import time
from collections.abc import Generator, Iterator, Sequence
from typing import NamedTuple

from blockalloc.core.errors import SLOW_START_REMEDY, BlockallocError, is_timeout
from blockalloc.core.notices import Warner, warn_user
from blockalloc.core.spans import Position
from blockalloc.runtime.coordinator.progress import Progress
from blockalloc.runtime.coordinator.reorder import ReorderBuffer
from blockalloc.runtime.coordinator.retries import RetryPolicy
from blockalloc.runtime.coordinator.rounds import Rounds
from blockalloc.runtime.coordinator.timeouts import CallTimer, guard_slow_start
from blockalloc.runtime.executors import Executor, count_workers, start_executor
from blockalloc.runtime.gaps import Gaps
from blockalloc.runtime.job import Job
from blockalloc.runtime.messages import Failure, Lost, Message, Report, RoundOver, Suspended
from blockalloc.runtime.settings import Settings
from blockalloc.steps.counts import StepCounts

_DRAIN_SECONDS = 0.25  # after a failure, for finished work that is on its way
# How long an ordered scan's failure waits for the results before it, until they are handed out anew.
_TURN_SECONDS = 1.0


class Start(NamedTuple):
    """Where a job stands: at its beginning, or where a checkpoint left it."""

    gaps: Gaps
    hash_seed: int | None = None  # that its workers have had so far
    deepest_good: int = -1  # the greatest depth that a record has reached
    counts: StepCounts | None = None
    parked: Sequence[Report] = ()  # reports for some of the gaps, which were waiting for their turn
    warner: Warner | None = None  # of the job's earlier stages
    title: str | None = None  # for a progress bar


class Coordinator:
    """Runs one job's workers over some gaps."""

    def __init__(self, job: Job, settings: Settings, start: Start) -> None:
        gaps = start.gaps
        self._job = job
        self._scan = job.scan
        self._settings = settings
        self._gaps = gaps
        self._start = start
        self._steps, self._deepest_good = job.chain.steps if job.chain else (), start.deepest_good
        self._warner = start.warner or Warner()
        self._reorder = ReorderBuffer(job.scan, gaps.remaining()) if job.flow.ordered else None
        for report in start.parked:
            gaps.fill(report)
        self._retries = RetryPolicy(job.scan, settings.retries)
        self._workers = 0 if gaps.done else count_workers(job.scan, gaps.remaining(), settings, job.has_steps)
        self._pid = os.getpid()
        self._progress: Progress
        self._executor: Executor | None = None
        self._rounds: Rounds
        self._timer: CallTimer | None = None
        self._failure: Failure | None = None
        self._deadline = self._reminder = float("inf")

    def reports(self) -> Generator[Report, None, None]:
        """Reports that tile the gaps: in order, if the flow asks for that.

        While nothing arrives, an empty report comes now and then. Closing the generator stops the workers.
        """
        settings = self._settings
        if settings.stats:
            settings.stats.begin(self._scan.sizes(), self._scan.stored_unit, self._workers)
        with contextlib.closing(Progress(self._scan, settings.progress, self._start.title)) as self._progress:
            self._warner.warn(self._scan.notices())
            self._progress.count(self._start.counts)
            for report in self._start.parked:
                assert self._reorder
                self._progress.count(report.counts)
                yield from self._reorder.accept(report, None)
            if not self._gaps.done:
                try:
                    reports, timeout = self._run(), settings.timeout
                    yield from (
                        guard_slow_start(reports, timeout, self._steps, lambda: self._deepest_good)
                        if timeout
                        else reports
                    )
                finally:
                    self._stop_workers()
                self._raise_failure()
            self._progress.recount([])

    def first_undelivered(self) -> Position | None:
        return self._reorder.due() if self._reorder else self._gaps.first()

    def held(self) -> list[Report]:
        """The reports that wait for their turn, in order."""
        return self._reorder.held() if self._reorder else []

    def _run(self) -> Iterator[Report]:
        settings, steps = self._settings, self._steps
        if settings.client is None and any(step.concurrency for step in steps):
            from blockalloc.runtime.shared.permits import SharedPermits

            self._job = self._job._replace(permits=SharedPermits(steps, self._workers))
        executor = start_executor(self._job, self._workers, settings, self._start.hash_seed)
        rounds = Rounds(self._job, settings, executor, self._gaps, self._retries, self._progress, self._reorder)
        self._executor, self._rounds = executor, rounds
        if settings.timeout and executor.has_rounds:
            self._timer = CallTimer(rounds.activity, self._workers, settings.timeout)

        for message in executor.run(rounds.begin()):
            yield from self._handle(message)
            self._pump()
            for worker in self._timer.poll(executor.is_backlogged) if self._timer else ():
                executor.kill(worker)
            if self._gaps.done or self._may_fail():
                return
            rounds.advance()
        self._pump()
        if not self._failure:
            raise BlockallocError(f"internal error: {self._gaps.remaining()[0]} was skipped. Please report this bug.")

    def _raise_failure(self) -> None:
        """Raise the failure, if any. The workers have stopped by now, because numbering a line means reading to it."""
        if self._failure is None:
            return
        (error, location, _), self._failure = self._failure, None
        if location is not None and isinstance(error, Exception):
            self._scan.annotate(error, location)
        if is_timeout(error):
            error.add_note(SLOW_START_REMEDY)
        try:
            raise error
        finally:
            del error  # or this frame and the traceback would keep each other alive

    def _stop_workers(self) -> None:
        if os.getpid() != self._pid:
            return  # a forked copy of a running scan must leave the real one alone
        if self._executor is None:
            return
        with contextlib.ExitStack() as stack:
            if self._job.permits:
                stack.callback(self._job.permits.close)
            stack.callback(self._rounds.close)
            stack.callback(self._executor.close, finished=self._gaps.done)
            self._rounds.stop(finished=self._gaps.done)

    def _pump(self) -> None:
        if feeder := self._rounds.feeder:
            self._warner.warn(feeder.notices())
            if failure := feeder.pump():
                self._fail(failure)

    def _handle(self, message: Message | None) -> Iterator[Report]:
        rounds = self._rounds
        match message:
            case Report():
                yield from self._commit(message)
            case RoundOver(worker, kept, outgrown=True):
                rounds.end()
                if kept:
                    rounds.relieve(kept)
                rounds.leave(worker, None)
                self._release_permits(worker)
                if not message.stuck and self._retries.record_outgrowing(worker):
                    warn_user(
                        "workers outgrow `worker_memory` with their first batch, so the scan is slow; raise it",
                        RuntimeWarning,
                    )
            case RoundOver(worker, kept):
                rounds.leave(worker, kept)
            case Failure():
                self._fail(message)
            case Lost(worker):
                rounds.end()
                self._judge(message)
                self._release_permits(worker)
                rounds.leave(worker, None)
            case Suspended(worker) if rounds.of(worker) is rounds.latest:
                rounds.end()  # so that the others get whatever it has claimed and not begun
            case None:
                if time.monotonic() > self._reminder:
                    self._reminder = float("inf")
                    rounds.end()  # a worker that failed may have dropped an earlier batch
                yield Report()

    def _release_permits(self, worker: int) -> None:
        if self._job.permits:
            self._job.permits.release(worker)

    def _judge(self, lost: Lost) -> None:
        error: Exception | None
        if self._timer and (activity := self._timer.take_overdue(lost.worker)):
            error = self._retries.record_timeout(activity, self._settings.timeout or 0)
        else:
            activity, queue = self._rounds.activity(lost.worker), self._rounds.of(lost.worker).queue
            was_reading = queue is not None and queue.is_producing(lost.worker)
            error = self._retries.record_death(lost, activity, was_reading)
        if error:
            turn = activity.span[:2] if activity and isinstance(error, TimeoutError) else None
            self._fail(Failure(error, None, turn))

    def _commit(self, report: Report) -> Iterator[Report]:
        """The one place where work comes to count."""
        if self._settings.stats:
            self._settings.stats.add(report.worker, report.metrics)
        self._progress.count(report.counts)
        self._progress.advance(report.metrics.bytes)
        if not report.spans:
            return
        if report.bad:
            self._deepest_good = max(self._deepest_good, report.bad.deepest_good())
        if report.notices:
            self._warner.warn(report.notices)
        self._gaps.fill(report)
        self._rounds.count_report(report.worker)
        if self._rounds.feeder:
            self._rounds.feeder.release(report)
        self._retries.record_progress(report.worker, report.metrics.batches)
        backpressure = self._rounds.of(report.worker).backpressure
        if self._reorder:
            due = self._reorder.due()
            yield from self._reorder.accept(report, backpressure)
            if self._settings.checkpoint and due == self._reorder.due():
                yield Report()  # so that it gets the chance to store those that are held
        else:
            if backpressure:
                backpressure.release_input(report)
                backpressure.release_result(report)
            yield report

    def _fail(self, failure: Failure) -> None:
        known = self._failure
        if known is None or (known.turn and failure.turn and failure.turn < known.turn):
            self._failure, self._rounds.limit = failure, failure.turn
        # In an ordered scan a failure waits its turn, so that the results and the error are a serial loop's.
        if self._reorder is None or failure.turn is None:
            self._deadline = min(self._deadline, time.monotonic() + _DRAIN_SECONDS)
            self._rounds.stop()
        elif self._executor and self._executor.has_rounds:
            self._reminder = time.monotonic() + _TURN_SECONDS

    def _may_fail(self) -> bool:
        if self._failure is None:
            return False
        turn = self._failure.turn
        return time.monotonic() > self._deadline or bool(self._reorder and turn and self._reorder.has_reached(turn))
