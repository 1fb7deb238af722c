"""What workers tell the caller, and each other."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from blockalloc.core.notices import Notices
from blockalloc.core.results import load_result
from blockalloc.core.spans import ANYWHERE, Location, SeekPoint, SeekPoints, Span
from blockalloc.steps.base import Outcome, Rejected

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


class StageStart:
    """How the records that reach one stage begin. Places are a part and an offset."""

    HOPELESS = 1000  # this many bad ones at the very start are not skipped

    def __init__(self) -> None:
        self.first_bad: Rejected | None = None
        self.first_good = ANYWHERE
        self.leading: list[tuple[int, int, int]] = []  # slices that begin before `first_good`, and how many bad ones

    def merge(self, other: "StageStart", explained: Iterable[Rejected]) -> None:
        known = filter(None, [self.first_bad, other.first_bad, *explained])
        self.first_bad = min(known, key=lambda rejected: rejected[:2], default=None)
        self.first_good = min(self.first_good, other.first_good)
        leading = (run for run in self.leading + other.leading if run[:2] < self.first_good)
        self.leading = sorted(leading)[: self.HOPELESS]

    def end_of_bad_start(self) -> tuple[int, int] | None:
        """The slice that holds the last of HOPELESS bad records before which no good one is known."""
        count = 0
        for part, start, leading in self.leading:
            if (count := count + leading) >= self.HOPELESS:
                return part, start
        return None


class BadTally:
    """The bad records of some spans.

    A record that a filter drops says nothing of the steps behind that filter, so each stage has a start of its own.
    """

    def __init__(self) -> None:
        self.count = 0
        self.explained: list[Rejected] = []  # only in a report
        self.stages = [StageStart()]

    def stage(self, number: int) -> StageStart:
        while len(self.stages) <= number:
            self.stages.append(StageStart())
        return self.stages[number]

    def add(self, part: int, start: int, outcome: Outcome) -> None:
        self.count += outcome.skipped
        self.explained += outcome.explained
        for number, leading in enumerate(outcome.leading):
            if leading:
                self.stage(number).leading.append((part, start, leading))
        for number, offset in enumerate(outcome.first_good):
            self.note_good(number, (part, offset))

    def note_good(self, number: int, place: tuple[int, int]) -> None:
        stage = self.stage(number)
        stage.first_good = min(stage.first_good, place)

    def merge(self, other: "BadTally") -> None:
        self.count += other.count
        for number, stage in enumerate(other.stages):
            self.stage(number).merge(stage, (rejected for rejected in other.explained if rejected.stage >= number))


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
    turn: tuple[int, int] | None = None  # the part and offset up to which a serial loop would have given results


class RoundOver(NamedTuple):
    worker: int
    kept: tuple[int, int] | None = None  # a part and an offset from which it can carry on more cheaply than others
    outgrown: bool = False  # it left early, and must be replaced


class Lost(NamedTuple):
    """Said for a worker that died."""

    worker: int
    exit_code: int


class Suspended(NamedTuple):
    """Said for a worker that a signal has stopped."""

    worker: int


Message = Report | Failure | RoundOver | Lost | Suspended
