"""What workers tell the caller."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from blockalloc.engine.results import load_result
from blockalloc.inputs.plan import Location, Span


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

    def values(self) -> tuple[Any, ...]:
        return tuple(map(load_result, self.results)) if self.pickled else self.results


class Failure(NamedTuple):
    error: BaseException
    location: Location | None = None
    turn: tuple[int, int] | None = None  # the part and offset up to which a serial loop would have given results


class RoundOver(NamedTuple):
    worker: int
    kept_part: int | None = None  # one that it stopped in, and can finish more cheaply than anybody else


class Lost(NamedTuple):
    """Said for a worker that died."""

    worker: int
    exit_code: int


Message = Report | Failure | RoundOver | Lost
