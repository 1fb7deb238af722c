"""Scanners as tasks on a Dask cluster. Dask schedules and retries them; all else stays with the caller."""

import contextlib
import functools
import itertools
import threading
import uuid
from collections.abc import Callable, Iterator
from typing import Any

import distributed

from blockalloc.allocator.schedule import Schedule
from blockalloc.engine.crews.base import TICK_SECONDS, Crew
from blockalloc.engine.crews.transport import RemoteFailure, dump_job, dump_result, from_wire, load_job, to_wire
from blockalloc.engine.messages import Failure, Message, Report
from blockalloc.engine.options import Settings
from blockalloc.engine.route import Route, chunk_spans
from blockalloc.engine.scanner import Scanner
from blockalloc.engine.task import Job, Round
from blockalloc.errors import WorkerLostError
from blockalloc.formats.files import FilePlan
from blockalloc.formats.plan import END, Span
from blockalloc.formats.prepass import LocalWords, segment_groups, survey_segments, words_for

_TASKS_PER_THREAD = 2  # in flight, so that no thread waits for the caller
_MIN_TASK_BYTES = 2 << 20  # a task costs milliseconds, so the shrinking stops here, unless the input is small
_MAX_FOLDED_BYTES = 128 << 20  # of input for one task: about what a death or a restart costs
_MAX_MAPPED_BYTES = 8 << 20  # a mapping task's results arrive together

_scanners: dict[str, dict[int, tuple[Scanner, LocalWords]]] = {}  # on a Dask worker: by scan, then by thread


class ClusterCrew(Crew):
    def __init__(self, job: Job, size: int, client: Any) -> None:
        assert isinstance(job.plan, FilePlan)
        self._plan = job.plan.for_other_hosts()
        super().__init__(job._replace(plan=self._plan), size)
        if client.asynchronous:
            raise ValueError("`client` is asynchronous, and a scan blocks; pass a Client with asynchronous=False")
        self._client = client
        self._name = f"blockalloc-{uuid.uuid4().hex}"
        # A task rather than scattered data, so that Dask can make it again when its holder dies.
        self._job = client.submit(bytes, dump_job(self.job), key=f"{self._name}-job")
        self._pending: dict[Any, list[Span]] = {}  # in the order submitted
        self._numbers = itertools.count()
        self._changed = threading.Event()
        self._threads: dict[tuple[str, int], int] = {}  # rows of the statistics

    def lay_route(self, gaps: list[Span], settings: Settings) -> Route:
        largest = max(_MAX_MAPPED_BYTES if self.job.task.windowed else _MAX_FOLDED_BYTES, settings.batch_bytes or 0)
        block = max(part.block for part in self._plan.parts) or largest
        schedule = settings.schedule or Schedule.guided(_TASKS_PER_THREAD * self.size, max(1, largest // block))
        settings = settings._replace(schedule=schedule, steal=False, sync=False)
        return Route(self._plan, gaps, settings, self.size, ordered=False)  # here the order is that of collecting

    def run(self, round: Round) -> Iterator[Message | None]:
        memo = LocalWords()
        try:
            yield from self._survey(round.route.gaps, memo)
            least = min(_MIN_TASK_BYTES, sum(part.size for part in self._plan.parts) // (8 * self.size))
            for spans in chunk_spans(self._plan, round.route, least):
                while len(self._pending) >= _TASKS_PER_THREAD * self.size:
                    yield from self._collect()
                self._submit(functools.partial(_scan, self._name, spans, words_for(self._plan, spans, memo)), spans)
            while self._pending:
                yield from self._collect()
        except WorkerLostError as error:
            yield Failure(error, None)

    def close(self, finished: bool) -> None:
        with contextlib.suppress(Exception):  # the cluster may be what failed
            if self._pending:
                self._client.cancel(list(self._pending))
            self._pending.clear()
            self._job.release()
            self._client.run(_forget, self._name, wait=True, on_error="ignore")

    def _submit(self, task: Callable[[bytes], object], spans: list[Span]) -> None:
        future = self._client.submit(task, self._job, key=(self._name, next(self._numbers)))
        self._pending[future] = spans
        future.add_done_callback(lambda _: self._changed.set())

    def _survey(self, gaps: list[Span], memo: LocalWords) -> Iterator[None]:
        """Hosts share no memory, so the quote states of CSV come from a pass of their own."""
        size = self._plan.segment_bytes
        for part, segments in segment_groups(self._plan, gaps):
            self._submit(
                functools.partial(_survey, part, segments), [Span(part, segments.start * size, segments.stop * size)]
            )
        while self._pending:
            for result in self._finished(in_order=False):
                memo.update(result)
            yield None

    def _collect(self) -> Iterator[Message | None]:
        results = self._finished(self.job.task.ordered)
        if not results:
            yield None
        for thread, messages in results:
            row = self._threads.setdefault(thread, len(self._threads))
            for message in map(from_wire, messages):
                if isinstance(message, Report):
                    message = message._replace(
                        worker=row, effort=message.effort._replace(claims=int(message is messages[0]))
                    )
                yield message

    def _finished(self, in_order: bool) -> list[Any]:
        """The result of one task, or none after waiting for at most a tick."""
        self._changed.clear()
        candidates = itertools.islice(self._pending, 1 if in_order else None)
        future = next((future for future in candidates if future.done()), None)
        if future is None:
            self._changed.wait(TICK_SECONDS)
            return []
        first, *others = self._pending.pop(future)
        try:
            return [future.result()]
        except distributed.KilledWorker as error:
            whole = self._plan.parts[first.part].path
            where = self._plan.describe(first, None, b"") if first.stop < END else f"in {whole}"
            raise WorkerLostError(
                f"Dask workers kept dying {where}{' or the files after it' if others else ''}. Scan that locally with "
                "workers=0 to debug the function, or raise Dask's distributed.scheduler.allowed-failures"
            ) from error


def _survey(part: int, segments: range, pickled_job: bytes) -> LocalWords:
    plan = load_job(pickled_job).plan
    assert isinstance(plan, FilePlan)
    return survey_segments(plan, part, segments)


def _scan(
    name: str, spans: list[Span], words: LocalWords, pickled_job: bytes
) -> tuple[tuple[str, int], list[Message | RemoteFailure]]:
    by_thread, thread = _scanners.setdefault(name, {}), threading.get_ident()
    scanner, memo = by_thread.pop(thread, None) or (None, LocalWords())
    scanner = scanner or Scanner(load_job(pickled_job), 0, dump_result, memo)
    memo.update(words)
    messages = [to_wire(message) for message in scanner.run_spans(spans)]
    if not any(isinstance(message, RemoteFailure) for message in messages):
        by_thread[thread] = scanner, memo  # so that `init` runs once in each thread
    return (distributed.get_worker().address, thread), messages


def _forget(name: str) -> None:
    _scanners.pop(name, None)
