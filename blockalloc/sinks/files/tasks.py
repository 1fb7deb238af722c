"""A stage that gives staged output its final form. Its parts are tasks, each for a few files or a stretch of one."""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self, TypeVar

from blockalloc.core.errors import WorkerLostError
from blockalloc.core.spans import Location, Span
from blockalloc.io.buffer import ReadBuffer
from blockalloc.io.parts import SequentialPart
from blockalloc.io.readers import Reader
from blockalloc.io.scan import Scan, Sparse
from blockalloc.runtime.executors.cluster import threads_to_plan_for
from blockalloc.runtime.settings import Settings
from blockalloc.sinks.base import RunStage, Sink, Stage

Item = TypeVar("Item")

_TASK_BYTES = 1 << 20  # smaller items share a task
_TASKS_PER_THREAD = 4
_INLINE_BYTES = 2 << 20  # less than this is not worth waking workers for


def run_tasks(
    run: RunStage,
    sized: Iterable[tuple[Item, int]],
    make_sink: Callable[[], Sink],
    settings: Settings,
    checkpoint: str | None = None,
    most_bytes: int = 0,
) -> list[Any]:
    """What a sink gives for items, which come with their sizes. Its function gets a Task. The `checkpoint` is kept.

    On a cluster, where each task costs the client milliseconds, one may have up to `most_bytes`.
    """
    tasks: list[list[Item]] = []
    client, sized = settings.client, list(sized)
    total, size = sum(nbytes for _, nbytes in sized), 0
    share = min(total // (_TASKS_PER_THREAD * threads_to_plan_for(client)), most_bytes) if client else 0
    for item, nbytes in sized:
        if not tasks or size >= max(share, _TASK_BYTES):
            tasks.append([])
            size = 0
        tasks[-1].append(item)
        size += nbytes
    if not tasks:
        return []
    workers = 0 if len(tasks) == 1 or total < _INLINE_BYTES else settings.workers
    settings = Settings(workers, settings.threads, sync=False, checkpoint=checkpoint, checkpoint_key="tasks")
    settings = settings._replace(keep_checkpoint=bool(checkpoint), client=client)
    try:
        return list(run(Stage(_TaskScan(tasks), None, make_sink(), settings)))
    except WorkerLostError:  # each death costs a whole task, and the job is too near its end to give up
        if client is not None:
            raise
        settings = settings._replace(threads=True)
        return list(run(Stage(_TaskScan(tasks), None, make_sink(), settings)))


class Task:
    """Some items. To the engine it is a batch."""

    start, stop, buffer, state = 0, 1, b"", None

    def __init__(self, items: Sequence[Any]) -> None:
        self.items = items


class _TaskScan(Scan):
    def __init__(self, tasks: Sequence[Sequence[Any]]) -> None:
        self._tasks = tasks
        self.parts = [SequentialPart("unfinished output", 1)] * len(tasks)

    def open(self, part: int, buffer: ReadBuffer) -> Reader:
        return _TaskReader(self._tasks[part])

    def excerpt(self, spans: list[Span], prepassed: Mapping[Any, Any]) -> Self:
        scan, own = copy.copy(self), [span.part for span in spans]
        scan._tasks, scan.parts = Sparse.of(self._tasks, own), Sparse.of(self.parts, own)
        return scan

    def describe(self, location: Location) -> str:
        return "while giving the output its final form"

    def signature(self) -> dict[str, Any]:
        return {"format": f"{len(self._tasks)} tasks", "inputs": []}


class _TaskReader(Reader):
    def __init__(self, items: Sequence[Any]) -> None:
        self._items = items
        self.stored = 0

    def read(self, run_bytes: int, batch_bytes: int) -> Task:
        self.offset = self.stop
        return Task(self._items)
