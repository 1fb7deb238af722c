"""The caller's half of the engine: rounds over the gaps, until the reported spans tile the input."""

import contextlib
import os
import time
from collections.abc import Generator, Iterator
from typing import Any

from blockalloc.allocator.region import Region
from blockalloc.engine.board import Board
from blockalloc.engine.crews import Crew, crew_size, hire
from blockalloc.engine.ledger import Ledger
from blockalloc.engine.messages import Failure, Lost, Message, Report, RoundOver
from blockalloc.engine.options import Settings
from blockalloc.engine.progress import Progress
from blockalloc.engine.sequence import Sequence
from blockalloc.engine.strikes import Strikes
from blockalloc.engine.task import Job, Round, Task
from blockalloc.errors import BlockallocError
from blockalloc.formats.plan import END, Plan, Span

Delivery = tuple[list[Span], tuple[Any, ...]]

_DRAIN_SECONDS = 0.25  # after a failure, for finished work that is on its way


def run(plan: Plan, task: Task, settings: Settings, gaps: list[Span] | None = None) -> Generator[Delivery, None, None]:
    """Yield spans with the payload, if any, that their records gave: each span once, and in order if the task asks.

    While nothing arrives, an empty delivery comes now and then. Closing the generator stops the workers.
    """
    gaps = plan.spans() if gaps is None else gaps
    if settings.stats:
        settings.stats._begin(plan)
    with contextlib.closing(Progress(plan, settings.progress)) as progress:
        if gaps:
            driver = _Driver(plan, task, settings, gaps, progress)
            with contextlib.closing(driver):
                yield from driver.rounds()
            driver.raise_failure()
        progress.recount([])


class _Driver:
    def __init__(self, plan: Plan, task: Task, settings: Settings, gaps: list[Span], progress: Progress) -> None:
        self._plan = plan
        self._task = task
        self._settings = settings
        self._progress = progress
        self._ledger = Ledger(gaps)
        self._sequence = Sequence(plan, gaps) if task.ordered else None
        self._strikes = Strikes(plan, settings.retries)
        self._workers = crew_size(plan, gaps, settings)
        self._pid = os.getpid()
        self._memo: Region | None = None
        self._crew: Crew | None = None
        self._round: Round | None = None
        self._open_streams: dict[int, int] = {}  # by worker
        self._deaths = 0
        self._failure: Failure | None = None
        self._deadline = float("inf")

    def rounds(self) -> Iterator[Delivery]:
        plan, settings = self._plan, self._settings
        if settings.stats:
            settings.stats._ensure_rows(self._workers)
        if plan.memo_words and settings.client is None:
            self._memo = Region.create("memo", plan.memo_words)
        heartbeat, timeline = bool(settings.progress), settings.stats is not None
        job = Job(plan, self._task, settings.init, settings.batch_bytes, self._memo, heartbeat, timeline)
        self._crew = hire(job, self._workers, settings)

        while True:
            deaths = self._deaths
            round = self._start_round()
            for message in self._crew.run(round):
                yield from self._handle(message, round.board)
                if self._ledger.done or self._may_fail():
                    return
            if self._failure:
                return
            if self._deaths == deaths:
                raise BlockallocError(f"internal error: {self._ledger.gaps()[0]} was skipped. Please report this bug.")

    def raise_failure(self) -> None:
        """Called once the workers have stopped, because numbering a line means reading up to it."""
        if self._failure is None:
            return
        (error, place, _), self._failure = self._failure, None
        if place is not None and isinstance(error, Exception):
            known = place.span.stop < END  # else it failed while reading a stream
            error.add_note(self._plan.describe(*place) if known else f"in {self._plan.parts[place.span.part].path}")
        try:
            raise error
        finally:
            del error  # or this frame and the traceback would keep each other alive

    def close(self) -> None:
        if os.getpid() != self._pid:
            return  # a forked copy of a running scan must leave the real one alone
        with contextlib.ExitStack() as stack:
            stack.callback(self._end_round)
            if self._memo:
                stack.callback(self._memo.close)
            if self._round and not self._ledger.done:
                self._round.board.stop()
            if self._crew:
                self._crew.close(finished=self._ledger.done)

    def _start_round(self) -> Round:
        self._end_round()
        gaps = self._ledger.gaps()
        self._progress.recount(gaps)
        keepers = {part: worker for worker, part in self._open_streams.items()}
        self._open_streams.clear()
        resumed = {keepers[gap.part]: gap for gap in gaps if gap.part in keepers}
        shared = [gap for gap in gaps if gap.part not in keepers]
        assert self._crew is not None
        route = self._crew.lay_route(shared, self._settings)
        board = Board(self._workers, route.block_bytes, route.run_blocks * route.block_bytes)
        self._round = Round(route, board, resumed, after_death=self._deaths > 0)
        if self._sequence:
            self._sequence.start_round(board)
        return self._round

    def _end_round(self) -> None:
        if self._round:
            self._round.route.scan.close()
            self._round.board.region.close()
            self._round = None

    def _handle(self, message: Message | None, board: Board) -> Iterator[Delivery]:
        match message:
            case Report():
                yield from self._deliver(message, board)
            case RoundOver(worker, open_stream) if open_stream is not None:
                self._open_streams[worker] = open_stream
            case Failure():
                self._fail(message, board)
            case Lost(worker):
                self._deaths += 1
                board.stop()
                if error := self._strikes.record(message, board.blame(worker)):
                    self._fail(Failure(error, None), board)
            case None:
                yield [], ()

    def _deliver(self, report: Report, board: Board) -> Iterator[Delivery]:
        if self._settings.stats:
            self._settings.stats._add(report.worker, report.effort)
        self._progress.advance(report.effort.bytes)
        if not report.spans:
            return
        self._ledger.mark(report.spans)
        self._strikes.acquit(report.worker)
        if self._sequence:
            for due in self._sequence.accept(report, board):
                yield due.spans, due.payloads()
        else:
            if self._task.windowed:
                board.release_input(report)
                board.release_result(report)
            yield report.spans, report.payloads()

    def _fail(self, failure: Failure, board: Board) -> None:
        known = self._failure
        if known is None or (known.turn and failure.turn and failure.turn < known.turn):
            self._failure = failure
        # In an ordered scan a failure waits its turn, so that the results and the error are a serial loop's.
        if self._sequence is None or failure.turn is None:
            self._deadline = min(self._deadline, time.monotonic() + _DRAIN_SECONDS)
            board.stop()

    def _may_fail(self) -> bool:
        if self._failure is None:
            return False
        turn = self._failure.turn
        return time.monotonic() > self._deadline or bool(self._sequence and turn and self._sequence.has_reached(turn))
