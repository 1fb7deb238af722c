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
from blockalloc.engine.crews import cluster_tasks as tasks
from blockalloc.engine.crews.base import TICK_SECONDS, Crew
from blockalloc.engine.crews.transport import dump_job, from_wire
from blockalloc.engine.messages import Failure, Message, Report
from blockalloc.engine.options import Settings
from blockalloc.engine.route import Route, chunk_spans
from blockalloc.engine.task import Job, Round
from blockalloc.errors import WorkerLostError
from blockalloc.formats.files import FilePlan
from blockalloc.formats.plan import END, Span
from blockalloc.formats.prepass import LocalWords, segment_groups, words_for

_TASKS_PER_THREAD = 2  # in flight, so that no thread waits for the caller
_MAX_INLINE_JOB_BYTES = 1 << 20
_MIN_TASK_BYTES = 2 << 20  # a task costs milliseconds, so the shrinking stops here, unless the input is small
_MAX_FOLDED_BYTES = 128 << 20  # of input for one task
_MAX_MAPPED_BYTES = 8 << 20  # a mapping task's results arrive together


class ClusterCrew(Crew):
    def __init__(self, job: Job, size: int, client: Any) -> None:
        assert isinstance(job.plan, FilePlan)
        self._plan = job.plan.for_other_hosts()
        super().__init__(job._replace(plan=self._plan), size)
        self._client = client
        self._name = f"blockalloc-{uuid.uuid4().hex}"
        # A small job rides in each task, because Dask piles tasks onto the worker that holds their dependency. A large
        # one is a task rather than scattered data, so that Dask can make it again when its holder dies.
        self._job: Any = dump_job(self.job)
        if len(self._job) > _MAX_INLINE_JOB_BYTES:
            self._job = client.submit(bytes, self._job, key=f"{self._name}-job")
        self._pending: dict[Any, list[Span]] = {}
        self._surveyed = LocalWords()
        self._numbers = itertools.count()
        self._changed = threading.Event()
        self._threads: dict[tuple[str, int], int] = {}  # rows of the statistics

    def lay_route(self, gaps: list[Span], settings: Settings) -> Route:
        largest = max(_MAX_MAPPED_BYTES if self.job.task.windowed else _MAX_FOLDED_BYTES, settings.batch_bytes or 0)
        block = max(part.block for part in self._plan.parts) or largest
        schedule = settings.schedule or Schedule.guided(2 * _TASKS_PER_THREAD * self.size, max(1, largest // block))
        settings = settings._replace(schedule=schedule, steal=False, sync=False)
        return Route(self._plan, gaps, settings, self.size, ordered=False)  # here the order is that of collecting

    def run(self, round: Round) -> Iterator[Message | None]:
        least = min(_MIN_TASK_BYTES, sum(part.size for part in self._plan.parts) // (8 * self.size))
        try:
            yield from self._survey(round.route.gaps)
            for spans in chunk_spans(self._plan, round.route, least):
                while len(self._pending) >= _TASKS_PER_THREAD * self.size:
                    yield from self._collect()
                self._submit_scan(spans)
            while self._pending:
                yield from self._collect()
        except WorkerLostError as error:
            yield Failure(error, None)

    def close(self, finished: bool) -> None:
        with contextlib.suppress(Exception):  # the cluster may be what failed
            if self._pending:
                self._client.cancel(list(self._pending))
            self._pending.clear()
            self._job = None
            self._client.run(tasks.forget, self._name, wait=True, on_error="ignore")

    def _submit(self, task: Callable[[bytes], object], spans: list[Span], **placement: Any) -> None:
        future = self._client.submit(task, self._job, key=(self._name, next(self._numbers)), **placement)
        self._pending[future] = spans
        future.add_done_callback(lambda _: self._changed.set())

    def _submit_scan(self, spans: list[Span], **placement: Any) -> None:
        words = words_for(self._plan, spans, self._surveyed)
        self._submit(functools.partial(tasks.scan, self._name, spans, words), spans, **placement)

    def _survey(self, gaps: list[Span]) -> Iterator[None]:
        """Hosts share no memory, so the quote states of CSV come from a pass of their own."""
        size = self._plan.segment_bytes
        for part, segments in segment_groups(self._plan, gaps):
            span = Span(part, segments.start * size, segments.stop * size)
            self._submit(functools.partial(tasks.survey, part, segments), [span])
        while self._pending:
            self._surveyed.update(self._finished(in_order=False) or {})
            yield None

    def _collect(self) -> Iterator[Message | None]:
        outcome: tasks.Outcome | None = self._finished(self.job.task.ordered)
        if outcome is None:
            yield None
            return
        if outcome.rest:  # preferably where a stream is still open
            stream = self._plan.parts[outcome.rest[0].part].streamed
            self._submit_scan(
                outcome.rest, **({"workers": [outcome.address], "allow_other_workers": True} if stream else {})
            )
        row = self._threads.setdefault((outcome.address, outcome.thread), len(self._threads))
        for index, message in enumerate(map(from_wire, outcome.messages)):
            if isinstance(message, Report):
                message = message._replace(worker=row, effort=message.effort._replace(claims=int(index == 0)))
            yield message

    def _finished(self, in_order: bool) -> Any:
        """One task's result, or None after waiting for at most a tick."""
        self._changed.clear()
        candidates = [min(self._pending, key=self._pending.__getitem__)] if in_order else self._pending
        future = next((future for future in candidates if future.done()), None)
        if future is None:
            self._changed.wait(TICK_SECONDS)
            return None
        spans = self._pending.pop(future)
        try:
            return future.result()
        except distributed.KilledWorker as error:
            first, others = spans[0], " or the files after it" if len(spans) > 1 else ""
            where = (
                self._plan.describe(first, None, b"") if first.stop < END else f"in {self._plan.parts[first.part].path}"
            )
            raise WorkerLostError(
                f"Dask workers kept dying {where}{others}. Scan that locally "
                "with workers=0 to debug the function, or raise Dask's distributed.scheduler.allowed-failures"
            ) from error
