"""The caller's half of the engine: rounds over the gaps, until the reported spans tile the input."""

import contextlib
import os
import time
from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING, NamedTuple

from blockalloc.engine.backpressure import Backpressure
from blockalloc.engine.badrecords import BadRecordPolicy
from blockalloc.engine.blockmap import BlockMap, count_blocks
from blockalloc.engine.control import Control
from blockalloc.engine.executors import Executor, count_workers, start_executor
from blockalloc.engine.gaps import Gaps
from blockalloc.engine.job import Job, Round, Work
from blockalloc.engine.messages import BadTally, Failure, Lost, Message, Report, RoundOver
from blockalloc.engine.notices import Warner, warn_user
from blockalloc.engine.options import Settings
from blockalloc.engine.progress import Progress
from blockalloc.engine.reorder import ReorderBuffer
from blockalloc.engine.retries import RetryPolicy
from blockalloc.engine.stats import StatsRecorder
from blockalloc.engine.timeouts import CallTimer
from blockalloc.errors import BlockallocError
from blockalloc.inputs.plan import Entries, Gap, Plan, Span, first_of

if TYPE_CHECKING:
    from blockalloc.engine.feeder import Feeder
    from blockalloc.engine.handover import Handover

_DRAIN_SECONDS = 0.25  # after a failure, for finished work that is on its way


class Start(NamedTuple):
    """Where a job stands."""

    gaps: list[Gap]
    entries: Entries | None = None
    bad: BadTally | None = None


def run(plan: Plan, work: Work, settings: Settings, start: Start | None = None) -> Generator[Report, None, None]:
    """Yield reports that tile the gaps, by default the whole plan: in order, if the work asks for that.

    While nothing arrives, an empty report comes now and then. Closing the generator stops the workers.
    """
    start = start or Start(plan.gaps())
    gaps, bad_records = Gaps(plan, start.gaps, start.entries), BadRecordPolicy(plan, settings.on_error, start.bad)
    stats = StatsRecorder(settings.stats, plan) if settings.stats else None
    with contextlib.closing(plan), contextlib.closing(Progress(plan, settings.progress)) as progress:
        (warner := Warner()).warn(plan.notices())
        if not gaps.done:
            driver = _Driver(plan, work, settings, gaps, progress, stats, warner)
            try:
                with contextlib.closing(driver):
                    for report in driver.rounds():
                        if report.bad:
                            bad_records.accept(report.bad, driver.first_undelivered)
                        yield report
            except GeneratorExit:
                bad_records.warn()  # the consumer has seen enough, but not these
                raise
            driver.raise_failure()
        progress.recount([])
        bad_records.warn()


class _Driver:
    def __init__(
        self,
        plan: Plan,
        work: Work,
        settings: Settings,
        gaps: Gaps,
        progress: Progress,
        stats: StatsRecorder | None,
        warner: Warner,
    ) -> None:
        self._plan = plan
        self._work = work
        self._settings = settings
        self._progress = progress
        self._stats = stats
        self._warner = warner
        self._gaps = gaps
        self._reorder = ReorderBuffer(plan, gaps.remaining()) if work.ordered else None
        self._retries = RetryPolicy(plan, settings.retries)
        self._workers = count_workers(plan, gaps.remaining(), settings)
        self._pid = os.getpid()
        self._executor: Executor | None = None
        self._round: Round | None = None
        self._keepers: dict[int, list[tuple[int, int]]] = {}  # by part: where workers stopped in it, and who
        self._feeder: Feeder | None = None
        self._timer: CallTimer | None = None
        self._deaths = 0
        self._failure: Failure | None = None
        self._deadline = float("inf")

    def rounds(self) -> Iterator[Report]:
        settings = self._settings
        if self._stats:
            self._stats.ensure_rows(self._workers)
        heartbeat, timeline = bool(settings.progress), self._stats is not None
        plan, memory = self._plan, settings.worker_memory
        job = Job(plan, self._work, settings.init, settings.batch_bytes, heartbeat, timeline, plan.chain, memory)
        self._executor = start_executor(job, self._workers, settings)
        unclaimable = [gap for gap in self._gaps.remaining() if not count_blocks(self._plan, gap, 1)]
        if unclaimable:
            from blockalloc.engine.feeder import Feeder

            spans = list(self._plan.spans_of(unclaimable))
            self._feeder = Feeder(self._plan, spans, self._workers, settings.batch_bytes, self._work.ordered)

        while True:
            deaths = self._deaths
            round = self._start_round(self._executor)
            for message in self._executor.run(round):
                yield from self._handle(message, round)
                self._pump(round)
                for worker in self._timer.poll() if self._timer else ():
                    self._executor.kill(worker)
                if self._gaps.done or self._may_fail():
                    return
            self._pump(round)
            if self._failure and (self._deaths == deaths or self._deadline < float("inf") or self._may_fail()):
                return
            if self._deaths == deaths:
                raise BlockallocError(
                    f"internal error: {self._gaps.remaining()[0]} was skipped. Please report this bug."
                )

    def first_undelivered(self) -> tuple[int, int] | None:
        return self._reorder.due() if self._reorder else self._gaps.first()

    def raise_failure(self) -> None:
        """Called once the workers have stopped, because numbering a line means reading up to it."""
        if self._failure is None:
            return
        (error, location, _), self._failure = self._failure, None
        if location is not None and isinstance(error, Exception):
            self._plan.annotate(error, location)
        try:
            raise error
        finally:
            del error  # or this frame and the traceback would keep each other alive

    def close(self) -> None:
        if os.getpid() != self._pid:
            return  # a forked copy of a running scan must leave the real one alone
        with contextlib.ExitStack() as stack:
            stack.callback(self._end_round)
            if self._feeder:
                stack.callback(self._feeder.close)
            if self._round and not self._gaps.done:
                self._round.control.stop()
            if self._executor:
                self._executor.close(finished=self._gaps.done)

    def _start_round(self, executor: Executor) -> Round:
        self._end_round()
        gaps = self._gaps.remaining()
        self._progress.recount(gaps)
        if self._failure and self._failure.turn:  # it is waiting for what a dead worker had
            gaps = self._gaps.before(*self._failure.turn)
        kept, shared = self._share_out(gaps)
        blocks = executor.map_blocks(shared, self._settings)
        handover, backpressure = self._new_handover(blocks, len(kept)), None
        if self._work.backpressure:
            helping = self._work.ordered and bool(handover)
            backpressure = Backpressure(self._workers, blocks.claim_bytes, helping, self._plan.batch_scale)
        control, entries = Control(self._workers), dict(self._gaps.entries)
        convicted = self._retries.convicted(self._gaps.holds)
        self._round = Round(blocks, control, backpressure, handover, kept, entries, self._deaths > 0, convicted)
        if self._settings.timeout:
            self._timer = CallTimer(control, self._workers, self._settings.timeout)
        if self._reorder and backpressure:
            self._reorder.start_round(backpressure)
        if self._feeder:
            self._feeder.start_round(self._round)
        return self._round

    def _share_out(self, gaps: list[Gap]) -> tuple[dict[int, list[Span]], list[Gap]]:
        """A gap goes to the worker that stopped nearest before it, if one kept its place there; else to anybody."""
        keepers, self._keepers = self._keepers, {}
        kept: dict[int, list[Span]] = {}
        shared = []
        for gap in gaps:
            part, start = first_of(gap)
            behind = [keeper for keeper in keepers.get(part, ()) if keeper[0] <= start]
            if behind and isinstance(gap, Span):
                kept.setdefault(max(behind)[1], []).append(gap)
            else:
                shared.append(gap)
        return kept, shared

    def _new_handover(self, blocks: BlockMap, keepers: int) -> "Handover | None":
        settings = self._settings
        shares = self._plan.hands_over or self._plan.has_steps
        among_workers = shares and self._workers > 1 and settings.steal and settings.client is None
        if not (among_workers or self._feeder):
            return None
        from blockalloc.engine.handover import Handover

        try:
            idle = max(0, self._workers - blocks.most_claims - keepers)
            return Handover(self._workers, idle, settings.batch_bytes, self._plan.batch_scale)
        except OSError as error:
            if not self._feeder:
                return None  # each part's reader can scan it alone
            error.add_note("while setting aside memory for a pipe's batches, which `ulimit -f` limits too")
            raise

    def _pump(self, round: Round) -> None:
        if self._feeder:
            self._warner.warn(self._feeder.notices())
            if failure := self._feeder.pump():
                self._fail(failure, round)

    def _end_round(self) -> None:
        if self._round:
            self._round.close()
            self._round = None

    def _handle(self, message: Message | None, round: Round) -> Iterator[Report]:
        match message:
            case Report():
                yield from self._commit(message, round)
            case RoundOver(worker, outgrown=True):
                self._deaths += 1
                round.control.stop()
                if self._retries.record_outgrowing(worker):
                    warn_user(
                        "workers outgrow `worker_memory` with their first batch, so the scan is slow; raise it",
                        RuntimeWarning,
                    )
            case RoundOver(worker, (part, offset)):
                self._keepers.setdefault(part, []).append((offset, worker))
            case Failure():
                self._fail(message, round)
            case Lost():
                self._deaths += 1
                round.control.stop()
                self._judge(message, round)
            case None:
                yield Report()

    def _judge(self, lost: Lost, round: Round) -> None:
        error: Exception | None
        if self._timer and (activity := self._timer.overdue.get(lost.worker)):
            error = self._retries.record_timeout(activity, self._settings.timeout or 0)
        else:
            activity = round.control.activity(lost.worker)
            was_reading = round.handover is not None and round.handover.is_producing(lost.worker)
            error = self._retries.record_death(lost, activity, was_reading)
        if error:
            turn = activity.span[:2] if activity and isinstance(error, TimeoutError) else None
            self._fail(Failure(error, None, turn), round)

    def _commit(self, report: Report, round: Round) -> Iterator[Report]:
        """The one place where work comes to count."""
        if self._stats:
            self._stats.add(report.worker, report.metrics)
        self._progress.advance(report.metrics.bytes)
        if not report.spans:
            return
        if report.notices:
            self._warner.warn(report.notices)
        self._gaps.fill(report)
        if self._feeder:
            self._feeder.release(report)
        self._retries.record_progress(report.worker, report.metrics.batches)
        if self._reorder:
            yield from self._reorder.accept(report)
        else:
            if round.backpressure:
                round.backpressure.release_input(report)
                round.backpressure.release_result(report)
            yield report

    def _fail(self, failure: Failure, round: Round) -> None:
        known = self._failure
        if known is None or (known.turn and failure.turn and failure.turn < known.turn):
            self._failure = failure
        # In an ordered scan a failure waits its turn, so that the results and the error are a serial loop's.
        if self._reorder is None or failure.turn is None:
            self._deadline = min(self._deadline, time.monotonic() + _DRAIN_SECONDS)
            round.control.stop()

    def _may_fail(self) -> bool:
        if self._failure is None:
            return False
        turn = self._failure.turn
        return time.monotonic() > self._deadline or bool(self._reorder and turn and self._reorder.has_reached(turn))
