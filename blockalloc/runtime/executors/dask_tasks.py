"""What runs on a Dask worker."""

import threading
import time
from collections import deque
from typing import NamedTuple

import distributed

from blockalloc.core.spans import Position, SeekPoints, Span
from blockalloc.io.scan import Scan
from blockalloc.runtime.executors.transport import load_job, to_wire
from blockalloc.runtime.gaps import Gaps
from blockalloc.runtime.job import Job
from blockalloc.runtime.messages import Failure, Message, Report
from blockalloc.runtime.worker.batches import BatchReader
from blockalloc.runtime.worker.scanner import Scanner
from blockalloc.steps.base import Path

# A task says nothing until it returns, so it returns early, and the rest becomes another task.
_MAX_RESULT_BYTES = 16 << 20


class Outcome(NamedTuple):
    address: str
    thread: int
    messages: list[Message]
    rest: list[Span]
    seek_points: SeekPoints | None = None
    kept: bool = False  # the first of `rest` is open on this worker
    counted: int = 0  # the stored bytes of its part that have been reported as progress
    begun: dict[Position, Path] | None = None


class _JobState:
    """What one scan keeps on this worker between its tasks."""

    def __init__(self) -> None:
        self.forgotten = False
        self.scanners: dict[int, tuple[Job, Scanner]] = {}  # by thread, so that `init` runs once in each
        self.readers: dict[Span, BatchReader] = {}  # left open at the start of these spans

    def close_readers(self) -> None:
        while self.readers:
            self.readers.popitem()[1].close()


_states: dict[str, _JobState] = {}
_forgotten: deque[str] = deque(maxlen=1000)  # a cancelled task can still start just after its scan has ended


def run_task(
    name: str,
    scan: Scan,
    spans: list[Span],
    seek_points: SeekPoints,
    begun: dict[Position, Path],
    counted: int,
    seconds: float,
    pickled_job: bytes,
) -> Outcome:
    state, thread = _states.setdefault(name, _JobState()), threading.get_ident()
    if name in _forgotten:
        forget(name)
        return Outcome("", thread, [], [])
    job, scanner = state.scanners.pop(thread) if thread in state.scanners else _start(pickled_job)
    batches = state.readers.pop(spans[0], None) or BatchReader(scan, job.batch_bytes, job.flow)
    batches.counted = spans[0].part, counted
    gaps, messages = Gaps(scan, spans, seek_points, begun), list[Message]()
    result_bytes, deadline = 0, None

    def should_stop() -> bool:
        nonlocal deadline
        deadline = deadline or time.monotonic() + seconds  # from the first batch, which so is always scanned
        return state.forgotten or (
            result_bytes > _MAX_RESULT_BYTES if job.flow.backpressure else time.monotonic() > deadline
        )

    writer = scanner.writer()  # a failure would give the scanner another
    for message in scanner.run_spans(spans, seek_points, begun, batches, should_stop):
        messages.append(message)
        if isinstance(message, Report):
            gaps.fill(message)
            result_bytes += message.result_bytes
    try:
        if not state.forgotten:
            writer.flush()
    except Exception as error:
        messages = [Failure(error)]

    failed = any(isinstance(message, Failure) for message in messages)
    rest = [] if failed else list(scan.spans_of(gaps.remaining()))
    if not failed:
        state.scanners[thread] = job, scanner
    counted = batches.stored_bytes_read(rest[0].part) if rest else 0
    kept = bool(rest) and batches.kept() is not None and not state.forgotten
    if kept:
        state.readers[rest[0]] = batches
    else:
        batches.close()
    address = distributed.get_worker().address
    return Outcome(address, thread, list(map(to_wire, messages)), rest, gaps.seek_points, kept, counted, gaps.begun)


def _start(pickled_job: bytes) -> tuple[Job, Scanner]:
    job = load_job(pickled_job)
    return job, Scanner(job, 0, pickles=True)


def forget(name: str) -> None:
    """Stop a job's tasks at their next batch, since Dask cannot cancel one that is running."""
    _forgotten.append(name)
    if state := _states.pop(name, None):
        state.forgotten = True
        state.close_readers()
