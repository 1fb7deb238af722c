"""The worker's half of the engine: the same loop in the caller, a thread, a process or a Dask task."""

import itertools
import sys
from collections.abc import Callable, Generator, Iterable, Iterator
from time import perf_counter
from typing import Any

from blockalloc.engine.board import Seat
from blockalloc.engine.effort import EffortMeter
from blockalloc.engine.messages import Failure, Message, Place, Report, RoundOver
from blockalloc.engine.reading import Reading
from blockalloc.engine.route import Walk
from blockalloc.engine.task import Job, Round
from blockalloc.formats.plan import END, Span

_FIRST_PATIENCE = 0.05  # doubles with each report, so that a worker which dies young has still made progress
_REPORTING_SHARE = 0.05  # of a worker's time at most, however large its partial result grows
_HEARTBEAT_SECONDS = 0.1
_EXCERPT_BYTES = 200
_WEIGHED_ITEMS = 4


class Scanner:
    """One worker for one scan. With `dumps`, payloads leave it pickled."""

    def __init__(self, job: Job, worker: int, dumps: Callable[[Any], bytes] | None) -> None:
        self._job = job
        self._worker = worker
        self._dumps = dumps
        self._init = job.init
        self._should_stop: Callable[[], bool] = lambda: False
        self._reading: Reading | None = None
        self._collector = job.task.collector()
        self._meter = EffortMeter(job.timeline)
        self._state: object = None
        self._seat: Seat | None = None
        self._walk: Walk | None = None
        self._unreported: list[Span] = []
        self._open_stream: int | None = None
        self._place: Place | None = None
        self._turn: tuple[int, int] | None = None
        self._patience = _FIRST_PATIENCE
        self._next_report = self._next_heartbeat = 0.0

    def run_round(self, round: Round) -> Iterator[Message]:
        """Scan whatever this worker can claim."""

        def begin() -> tuple[Reading, Iterable[Span]]:
            job = self._job
            memo = job.memo.mapping() if job.memo else None
            reading = self._reading = self._reading or Reading(job.plan, memo, job.batch_bytes, job.task.windowed)
            reading.counted = {}  # the caller counts a half-read stream as unread at each round
            self._seat = Seat(round.board, self._worker)
            self._should_stop = self._seat.stopped
            self._walk = Walk(self._job.plan, round.route, reading.pace)
            resumed = [round.resumed[self._worker]] if self._worker in round.resumed else []
            return reading, itertools.chain(resumed, self._walk)

        self._meter.new_route()
        if round.after_death:
            self._patience = 0
        yield from self._run(begin)
        self._seat = self._walk = None
        yield RoundOver(self._worker, self._open_stream)

    def run_spans(self, spans: list[Span], reading: Reading, should_stop: Callable[[], bool]) -> Iterator[Message]:
        """Scan these in order, for a scheduler that hands out the work itself. The caller closes `reading`."""

        def runs() -> Iterator[Span]:
            for span in spans:
                part, start = self._job.plan.parts[span.part], span.start
                while start < span.stop:
                    blocks = (start - part.origin + reading.pace.run_bytes) // (part.block or 1)
                    stop = max(part.origin + blocks * part.block, start + part.block) if part.block else span.stop
                    yield Span(span.part, start, min(stop, span.stop))
                    start = stop

        self._patience, self._should_stop = float("inf"), should_stop
        yield from self._run(lambda: (reading, runs()))

    def close(self) -> None:
        if self._reading:
            self._reading.reader.close()

    def _run(self, begin: Callable[[], tuple[Reading, Iterable[Span]]]) -> Iterator[Message]:
        try:
            self._initialise()
            reading, spans = begin()
            self._next_report = perf_counter() + self._patience
            for span in spans:
                if not (yield from self._scan(reading, span)):
                    break
            self._place = self._turn = None
            if self._unreported:
                yield self._report()
        except GeneratorExit:
            raise
        except BaseException as error:
            yield Failure(error, self._place, self._turn)

    def _initialise(self) -> None:
        init, self._init = self._init, None
        if init is not None:
            try:
                self._state = init()
            except Exception as error:
                error.add_note("in the scan's `init`")
                raise

    def _scan(self, reading: Reading, span: Span) -> Generator[Report, None, bool]:
        """False if the round was stopped."""
        task, seat = self._job.task, self._seat
        part = self._job.plan.parts[span.part]
        stored = reading.counted.get(span.part, 0) if part.streamed else span.start
        self._place, self._turn = Place(span), (span.part, span.start)
        if seat and not part.streamed:
            seat.note(*span)
        began = perf_counter()
        for piece, batch in reading.pieces(span, self._walk.claim_stop if self._walk else span.stop):
            if seat and task.windowed:
                waiting_since = perf_counter()
                seat.wait_for_room(piece.part, piece.start)
                began += perf_counter() - waiting_since
            self._open_stream = span.part if part.streamed else None
            if self._should_stop():
                return False
            batches = int(batch is not None)
            if batches:
                yield from self._call(reading, piece, batch)
            del batch

            stored_stop = piece.stop
            if part.streamed:
                stored_stop = part.size if piece.stop == END else max(stored, reading.reader.stored_offset())
                reading.counted = {span.part: stored_stop}
            now = perf_counter()
            self._meter.count(span.part, stored, stored_stop, batches, began, now)
            stored = stored_stop
            self._add_unreported(piece)
            if self._collector.full() or (task.patience is not None and now >= self._next_report):
                yield self._report()
                self._postpone_report(now)
            elif self._job.heartbeat and now >= self._next_heartbeat:
                yield Report(self._worker, [], (), False, 0, self._meter.take(*self._tally()))
                self._next_heartbeat = now + _HEARTBEAT_SECONDS
            self._place, self._turn = Place(span._replace(start=piece.stop)), (span.part, piece.stop)
            began = perf_counter()
        self._open_stream = None
        return True

    def _call(self, reading: Reading, piece: Span, batch: Any) -> Iterator[Report]:
        span = Span(piece.part, batch.start, batch.stop)
        self._place = Place(span)
        if self._seat:
            self._seat.note(*span)
        batch.state = self._state
        began, collecting = perf_counter(), False
        try:
            result = self._job.task.fn(batch)
            collecting = True
            self._collector.add(result)
        except Exception:
            self._place = _place_in(batch, span)
            if not collecting and self._unreported:
                yield self._report()  # what came before is sound, and a checkpoint wants it
            raise
        reading.pace.observe(batch.stop - batch.start, perf_counter() - began, self._collector.strain())

    def _add_unreported(self, piece: Span) -> None:
        last = self._unreported[-1] if self._unreported else None
        if last and (last.part, last.stop) == (piece.part, piece.start):
            self._unreported[-1] = Span(piece.part, last.start, piece.stop)
        else:
            self._unreported.append(piece)

    def _postpone_report(self, began: float) -> None:
        now = perf_counter()
        if self._seat:
            self._patience = min(max(2 * self._patience, 1e-3), self._job.task.patience or 0)
        self._next_report = now + max(self._patience, (now - began) / _REPORTING_SHARE)

    def _report(self) -> Report:
        results, pickled = self._collector.take(), False
        if results and self._dumps and type(results[0]) is not bytes:
            results, pickled = (self._dumps(results[0]),), True
        weight = sum(map(_weigh, results))
        spans, self._unreported = self._unreported, []
        report = Report(self._worker, spans, results, pickled, weight, self._meter.take(*self._tally()))
        if self._seat:
            self._seat.charge(report)
        return report

    def _tally(self) -> tuple[int, int]:
        return self._walk.worker._tally() if self._walk else (0, 0)


def _weigh(result: Any, depth: int = 2) -> int:
    """Roughly its bytes. Threads pickle nothing, so a container is judged by its first few items."""
    size, nbytes = sys.getsizeof(result), getattr(result, "nbytes", 0)
    if depth and type(result) in (list, tuple, set, dict) and result:
        sample = list(itertools.islice(result.values() if type(result) is dict else result, _WEIGHED_ITEMS))
        size += sum(_weigh(item, depth - 1) for item in sample) * len(result) // len(sample)
    return max(size, nbytes) if isinstance(nbytes, int) else size


def _place_in(batch: Any, span: Span) -> Place:
    current = getattr(getattr(batch, "_iterator", None), "current", -1)
    if current < 0:
        return Place(span)
    return Place(span, batch.start + current, batch._iterator.excerpt(_EXCERPT_BYTES))
