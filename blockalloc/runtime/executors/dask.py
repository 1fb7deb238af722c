"""Scanners as tasks on a Dask cluster. Dask schedules and retries them; all else stays with the caller."""

import contextlib
import functools
import heapq
import itertools
import queue
import time
import uuid
from collections.abc import Callable, Iterator
from typing import Any

import distributed

from blockalloc.allocator.schedule import MAX_BLOCKS, Schedule
from blockalloc.core.errors import WorkerLostError
from blockalloc.core.spans import Gap, Location, Position, SeekPoints, Span
from blockalloc.io.scan import Scan
from blockalloc.runtime.executors import dask_tasks as tasks
from blockalloc.runtime.executors.base import Executor
from blockalloc.runtime.executors.cluster import run_everywhere, threads_to_plan_for
from blockalloc.runtime.executors.transport import dump_job, from_wire
from blockalloc.runtime.job import Job, Round
from blockalloc.runtime.messages import Failure, Message, Report
from blockalloc.runtime.settings import Settings
from blockalloc.runtime.shared.blockmap import BlockMap
from blockalloc.runtime.shared.permits import Permits
from blockalloc.steps.base import Path

# In flight. An adaptive cluster grows only while it has about five seconds of work queued for each thread.
_FOLDING_TASKS_PER_THREAD, _MAPPING_TASKS_PER_THREAD = 12, 3
_LEAST_THREADS = 8  # that tasks are cut for, since more may come
_TASK_SECONDS = 1.0  # about what a death or a restart costs
_TASKS_PER_SECOND = 100  # on a larger cluster tasks are longer, or the scheduler and the client would hold it back
_TICK_SECONDS = 0.5  # longer than with our own workers, which the caller must watch
_RECOUNT_SECONDS = 0.5, 5.0  # at first, and at most
_FORGET_SECONDS = 0.5
_MIN_SHARED_BYTES = 16 << 10
_MAX_INLINE_JOB_BYTES = 1 << 20
# Folding, and mapping. A task costs milliseconds, so the shrinking stops here, unless the input is small.
_MIN_TASK_BYTES = 16 << 20, 2 << 20
_MAX_FOLDED_BYTES = 256 << 20  # of input for one task
_MAX_MAPPED_BYTES = 8 << 20  # a mapping task's results arrive together


class DaskExecutor(Executor):
    def __init__(self, job: Job, size: int, client: Any) -> None:
        self._scan = job.scan
        limits = [step.concurrency for step in job.chain.steps if step.concurrency] if job.chain else []
        self._most_tasks = min(size, *limits) if limits else MAX_BLOCKS  # each has an equal share of every limit
        if job.chain and limits:
            job = job._replace(permits=Permits(job.chain.steps, self._most_tasks))
        super().__init__(job._replace(scan=job.scan.excerpt([], {})), size)  # each task brings its own excerpt
        self._client = client
        self._name = f"blockalloc-{uuid.uuid4().hex}"
        # A small job rides in each task, because Dask piles tasks onto the worker that holds their dependency. A large
        # one is a task rather than scattered data, so that Dask can make it again when its holder dies.
        self._job: Any = dump_job(self.job)
        if len(self._job) > _MAX_INLINE_JOB_BYTES:
            self._job = client.submit(bytes, self._job, key=f"{self._name}-job")
        self._pending: dict[Any, list[Span]] = {}
        self._prepassed: dict[Any, Any] = {}
        self._gaps: list[Gap] = []
        self._seek_points: SeekPoints = {}
        self._begun: dict[Position, Path] = {}
        self._numbers = itertools.count()
        self._streams = job.flow.ordered and job.flow.backpressure  # then results wait on the cluster for their turn
        self._queued: list[tuple[list[Span], int, Any]] = []  # a heap of what is pending, if so
        self._done: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._cluster_threads, self._began, self._counted = size, time.monotonic(), time.monotonic()
        self._expected_threads = max(threads_to_plan_for(client), _LEAST_THREADS)
        self._threads: dict[tuple[str, int], int] = {}  # rows of the statistics

    def map_blocks(self, gaps: list[Gap], settings: Settings) -> BlockMap:
        self._gaps = gaps
        largest = _MAX_MAPPED_BYTES if self.job.flow.backpressure else int(_MAX_FOLDED_BYTES * self._task_seconds())
        largest = max(largest, settings.batch_bytes or 0)
        max_size = min(max(1, largest // self._scan.block_bytes), MAX_BLOCKS)
        # A folding task that is too long is divided after a second, so those can begin larger.
        shares = 4 * self._expected_threads if self.job.flow.backpressure else 2 * threads_to_plan_for(self._client)
        schedule = settings.schedule or Schedule.guided(shares, max_size)
        settings = settings._replace(schedule=schedule, steal=False, sync=False)
        flow = self.job.flow._replace(ordered=False)  # here the order is that of collecting
        return BlockMap(self._scan, gaps, settings, self.size, flow)

    def run(self, round: Round) -> Iterator[Message | None]:
        self._seek_points, self._begun = round.seek_points, round.begun
        least = self._scan.total_bytes() // (4 * self._expected_threads)
        if self.job.chain and self.job.chain.reads_ahead:  # a task's end drains its calls, and cuts its lists short
            left = self._scan.spans_of(self._gaps)
            least = sum(self._scan.parts[part].likely_bytes(start, stop) for part, start, stop in left) // self.size
        try:
            yield from self._run_prepasses(self._gaps)
            for spans in _task_spans(self._scan, round.blocks, min(least, _MIN_TASK_BYTES[self.job.flow.backpressure])):
                while self._room() <= 0:
                    yield from self._collect()
                self._submit_scan(spans)
            while self._pending:
                yield from self._collect()
        except WorkerLostError as error:
            yield Failure(error)

    def close(self, finished: bool) -> None:
        with contextlib.suppress(Exception):  # the cluster may be what failed
            if self._pending:
                self._client.cancel(list(self._pending))
            self._pending, self._queued, self._done = {}, [], queue.SimpleQueue()
            self._job = None
            run_everywhere(self._client, _FORGET_SECONDS, tasks.forget, self._name)

    def _task_seconds(self) -> float:
        return max(_TASK_SECONDS, self._cluster_threads / _TASKS_PER_SECOND)

    def _room(self) -> int:
        """For more tasks, by the threads that the cluster has now."""
        least, most = _RECOUNT_SECONDS
        if time.monotonic() - self._counted > min(max(least, (self._counted - self._began) / 4), most):
            self._cluster_threads, self._counted = sum(self._client.nthreads().values()), time.monotonic()
        each = _MAPPING_TASKS_PER_THREAD if self.job.flow.backpressure else _FOLDING_TASKS_PER_THREAD
        return min(each * max(self._cluster_threads, 3), self._most_tasks) - len(self._pending)

    def _submit(self, task: Callable[..., object], *arguments: Any, spans: list[Span], **placement: Any) -> None:
        number = next(self._numbers)
        future = self._client.submit(task, *arguments, key=(self._name, number), **placement)
        self._pending[future] = spans
        if self._streams:
            heapq.heappush(self._queued, (spans, number, future))
        future.add_done_callback(self._note_done)

    def _note_done(self, future: Any) -> None:
        self._done.put(None if self._streams else future)

    def _submit_scan(self, spans: list[Span], counted: int = 0, **placement: Any) -> None:
        seek_points = {span[:2]: seek_point for span in spans if (seek_point := self._seek_points.pop(span[:2], None))}
        begun = {at: path for at, path in self._begun.items() if any(s[:2] <= at < (s.part, s.stop) for s in spans)}
        excerpt, seconds = self._scan.excerpt(spans, self._prepassed), self._task_seconds()
        task = functools.partial(tasks.run_task, self._name, excerpt, spans, seek_points, begun, counted, seconds)
        self._submit(task, self._job, spans=spans, **placement)

    def _run_prepasses(self, gaps: list[Gap]) -> Iterator[None]:
        for span, prepass in self._scan.prepasses(gaps):
            self._submit(prepass, spans=[span])
        while self._pending:
            self._prepassed.update(self._finished() or {})
            yield None

    def _collect(self) -> Iterator[Message | None]:
        outcome: tasks.Outcome | None = self._finished()
        if outcome is None:
            yield None
            return
        if outcome.rest:
            self._seek_points.update(outcome.seek_points or {})
            self._begun.update(outcome.begun or {})
            placement: dict[str, Any] = {"counted": outcome.counted}
            if outcome.kept:
                placement |= {"workers": [outcome.address], "allow_other_workers": True}
            for spans in _divided(
                self._scan, outcome.rest, min(self._room(), 2 * self._cluster_threads - len(self._pending))
            ):
                self._submit_scan(spans, priority=1, **placement)
                placement = {}
        row = self._threads.setdefault((outcome.address, outcome.thread), len(self._threads))
        for index, message in enumerate(map(from_wire, outcome.messages)):
            if isinstance(message, Report):
                message = message._replace(worker=row, metrics=message.metrics._replace(claims=int(index == 0)))
            yield message

    def _next_done(self) -> Any:
        with contextlib.suppress(queue.Empty):
            while not (self._streams and self._queued[0][2].done()):
                if future := self._done.get(timeout=_TICK_SECONDS):
                    return future
            return heapq.heappop(self._queued)[2]
        return None

    def _finished(self) -> Any:
        """One task's result, or None after a tick in which no task ended."""
        if (future := self._next_done()) is None:
            return None
        spans = self._pending.pop(future)
        try:
            return future.result()
        except distributed.KilledWorker as error:
            where, others = self._scan.describe(Location(spans[0])), " or the files after it" if len(spans) > 1 else ""
            raise WorkerLostError(
                f"Dask workers kept dying {where}{others}. Scan that locally "
                "with workers=0 to debug the function, or raise Dask's distributed.scheduler.allowed-failures"
            ) from error


def _task_spans(scan: Scan, blocks: BlockMap, least_bytes: int) -> Iterator[list[Span]]:
    """All the gaps in order, a claim at a time but `least_bytes` at least. A span of unknown length ends its task."""
    spans: list[Span] = []
    size = 0
    for chunk in iter(blocks.allocator.worker().next_chunk, None):
        block = chunk.start
        while block < chunk.stop:
            gap, first_block, stop_block = blocks.locate(scan, block)
            part, taken = scan.parts[gap.part], range(block, min(stop_block, chunk.stop))
            start, stop = (part.block_offset(*gap[1:], edge - first_block) for edge in (taken.start, taken.stop))
            block, size = taken.stop, size + part.likely_bytes(start, stop)
            if spans and (spans[-1].part, spans[-1].stop) == (gap.part, start):
                start = spans.pop().start
            spans += [Span(gap.part, start, stop), *blocks.followers(gap.part, start)]
            if size >= least_bytes and (block == chunk.stop or not part.known_bytes(*spans[-1][1:])):
                index, start, stop = spans[-1]
                edge = stop - stop % scan.look_back_bytes if stop < gap.stop and part.block_bytes else stop
                if edge > start:
                    yield [*spans[:-1], Span(index, start, edge)]
                    spans, size = [Span(index, edge, stop)] * (edge < stop), stop - edge
    if spans:
        yield spans


def _divided(scan: Scan, spans: list[Span], most: int) -> list[list[Span]]:
    """What a task left, as up to `most` tasks, for threads that would otherwise be idle."""
    if most < 2 or not all(scan.parts[span.part].block_bytes for span in spans):
        by_part = [list(group) for _, group in itertools.groupby(spans, lambda span: span.part)]
        step = -(-len(by_part) // max(1, most))
        return [list(itertools.chain(*by_part[at : at + step])) for at in range(0, len(by_part), step)]
    length = sum(stop - start for _, start, stop in spans)  # offsets need not count bytes
    nbytes = sum(scan.parts[part].known_bytes(start, stop) for part, start, stop in spans)
    step = max(_MIN_SHARED_BYTES * length // max(1, nbytes), -(-length // most))
    return [[Span(part, at, min(at + step, stop))] for part, start, stop in spans for at in range(start, stop, step)]
