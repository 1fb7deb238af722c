"""What runs on a Dask worker."""

import threading
import time
from collections import deque
from typing import NamedTuple

import distributed

from blockalloc.engine.crews.transport import RemoteFailure, dump_result, load_job, to_wire
from blockalloc.engine.ledger import Ledger
from blockalloc.engine.messages import Failure, Message, Report
from blockalloc.engine.reading import Reading
from blockalloc.engine.scanner import Scanner
from blockalloc.engine.task import Job
from blockalloc.formats.files import FilePlan
from blockalloc.formats.plan import Span
from blockalloc.formats.prepass import LocalWords, survey_segments

# A task says nothing until it returns, so it returns early, and the rest becomes another task.
_FOLDING_SECONDS = 1.0  # about what a death or a restart costs
_MAX_RESULT_BYTES = 16 << 20


class Outcome(NamedTuple):
    address: str
    thread: int
    messages: list[Message | RemoteFailure]
    rest: list[Span]


class _Scan:
    """What one scan keeps on this worker between its tasks."""

    def __init__(self) -> None:
        self.forgotten = False
        self.scanners: dict[int, tuple[Job, Scanner]] = {}  # by thread, so that `init` runs once in each
        self.streams: dict[Span, Reading] = {}  # left open at the start of these spans

    def close_streams(self) -> None:
        while self.streams:
            self.streams.popitem()[1].reader.close()


_scans: dict[str, _Scan] = {}
_forgotten: deque[str] = deque(maxlen=1000)  # a cancelled task can still start just after its scan has ended


def survey(part: int, segments: range, pickled_job: bytes) -> LocalWords:
    plan = load_job(pickled_job).plan
    assert isinstance(plan, FilePlan)
    return survey_segments(plan, part, segments)


def scan(name: str, spans: list[Span], words: LocalWords, pickled_job: bytes) -> Outcome:
    kept, thread = _scans.setdefault(name, _Scan()), threading.get_ident()
    if name in _forgotten:
        forget(name)
        return Outcome("", thread, [], [])
    job, scanner = kept.scanners.pop(thread) if thread in kept.scanners else _start(pickled_job)
    reading = kept.streams.pop(spans[0], None) or Reading(job.plan, words, job.batch_bytes, job.task.windowed)
    ledger, messages = Ledger(spans), list[Message]()
    result_bytes, deadline = 0, None

    def should_stop() -> bool:
        nonlocal deadline
        deadline = deadline or time.monotonic() + _FOLDING_SECONDS  # from the first batch, which so is always scanned
        return kept.forgotten or (
            result_bytes > _MAX_RESULT_BYTES if job.task.windowed else time.monotonic() > deadline
        )

    for message in scanner.run_spans(spans, reading, should_stop):
        messages.append(message)
        if isinstance(message, Report):
            ledger.mark(message.spans)
            result_bytes += message.weight

    failed = any(isinstance(message, Failure) for message in messages)
    rest = [] if failed else ledger.gaps()
    if not failed:
        kept.scanners[thread] = job, scanner
    if rest and job.plan.parts[rest[0].part].streamed and not kept.forgotten:
        kept.streams[rest[0]] = reading
    else:
        reading.reader.close()
    return Outcome(distributed.get_worker().address, thread, list(map(to_wire, messages)), rest)


def _start(pickled_job: bytes) -> tuple[Job, Scanner]:
    job = load_job(pickled_job)
    return job, Scanner(job, 0, dump_result)


def forget(name: str) -> None:
    """Dask cannot cancel a task that is running, so this stops those at their next batch."""
    _forgotten.append(name)
    if kept := _scans.pop(name, None):
        kept.forgotten = True
        kept.close_streams()
