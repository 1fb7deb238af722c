"""What workers tell the caller, and each other."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from blockalloc.core.notices import Notices
from blockalloc.core.results import load_result
from blockalloc.core.spans import Location, Position, SeekPoint, SeekPoints, Span
from blockalloc.steps.base import Path
from blockalloc.steps.counts import StepCounts
from blockalloc.steps.tally import BadTally

RETAINED_BYTES = 4 << 20  # a worker reports once the caller is keeping this much for it


class Interval(NamedTuple):
    """Consecutive stored bytes of one part, and the wall-clock times between which a worker scanned them."""

    part: int
    start: int
    stop: int
    began: float
    ended: float


class Metrics(NamedTuple):
    """What a worker did since its last report."""

    bytes: int = 0  # as stored, so compressed for a compressed file
    batches: int = 0
    claims: int = 0
    steals: int = 0
    busy: float = 0.0
    intervals: Sequence[Interval] = ()


class Report(NamedTuple):
    """Spans, with everything that their records gave.

    They travel together or are lost together, and the caller commits them together, so all of it counts exactly once.
    Whatever else must count once belongs here. A report with no spans is only a sign of life.
    """

    worker: int = 0
    spans: Sequence[Span] = ()
    results: tuple[Any, ...] = ()  # one, or none
    pickled: bool = False
    input_bytes: int = 0  # these two are what backpressure charges for it
    result_bytes: int = 0
    metrics: Metrics = Metrics()
    seek_points: SeekPoints | None = None  # for the gaps that may begin where its spans stop
    notices: Notices | None = None
    bad: BadTally | None = None
    counts: StepCounts | None = None
    begun: dict[Position, Path] | None = None  # as in Gaps. If that is all it has, its one span is empty

    def values(self) -> tuple[Any, ...]:
        return tuple(map(load_result, self.results)) if self.pickled else self.results


class QueuedBatch(NamedTuple):
    """A batch on its way from its reader to another worker, with what its report must say."""

    part: int
    start: int
    stop: int
    stored_start: int
    stored_stop: int
    seek_point: SeekPoint | None
    retained: bool  # the caller keeps its bytes until it is reported
    description: bytes  # empty if the span holds no record
    data: bytes | memoryview

    def retention_charge(self, nbytes: int) -> int:
        return max(nbytes + len(self.description), 4096) if self.retained else 0


class Failure(NamedTuple):
    error: BaseException
    location: Location | None = None
    turn: Position | None = None  # up to which a serial loop would have given results


class RoundOver(NamedTuple):
    worker: int
    kept: Position | None = None  # from which it can carry on more cheaply than others
    outgrown: bool = False  # it left early, and must be replaced
    stuck: bool = False  # not for its memory, but for calls that cannot be stopped


class Lost(NamedTuple):
    """A worker has died. Its executor says so."""

    worker: int
    exit_code: int


class Suspended(NamedTuple):
    """A signal has stopped a worker. Its executor says so."""

    worker: int


Message = Report | Failure | RoundOver | Lost | Suspended
