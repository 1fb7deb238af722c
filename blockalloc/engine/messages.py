"""What workers tell the caller."""

from typing import Any, NamedTuple

from blockalloc.formats.plan import Span


class Stint(NamedTuple):
    """Consecutive stored bytes of one part, and the wall-clock times between which a worker scanned them."""

    part: int
    start: int
    stop: int
    began: float
    ended: float


class Effort(NamedTuple):
    """What a worker did since its last report."""

    bytes: int  # as stored, so compressed for a compressed file
    batches: int
    claims: int
    steals: int
    busy: float
    stints: list[Stint]


class Report(NamedTuple):
    """`results` is everything that the records of `spans` gave. The two travel together or are lost together."""

    worker: int
    spans: list[Span]
    results: tuple[Any, ...]  # one payload, or none
    pickled: bool
    weight: int  # bytes that the payload takes up
    effort: Effort

    def payloads(self) -> tuple[Any, ...]:
        if not self.pickled:
            return self.results
        import pickle

        try:
            return tuple(map(pickle.loads, self.results))
        except Exception as error:
            error.add_note("while unpickling a worker's result; return plain data, or pass threads=True")
            raise


class Place(NamedTuple):
    """Where in the input something went wrong."""

    span: Span
    record: int | None = None  # the offset of the text record in the function's hands
    excerpt: bytes = b""


class Failure(NamedTuple):
    error: BaseException
    place: Place | None


class RoundOver(NamedTuple):
    worker: int
    open_stream: int | None  # a streamed part that it stopped in the middle of


class Lost(NamedTuple):
    """Said for a worker that died."""

    worker: int
    exit_code: int


Message = Report | Failure | RoundOver | Lost
