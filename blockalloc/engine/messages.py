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
        return tuple(map(load_result, self.results)) if self.pickled else self.results


def load_result(pickled: bytes) -> Any:
    import pickle  # a scan in threads has no need of it

    try:
        return pickle.loads(pickled)
    except Exception as error:
        error.add_note("while unpickling a worker's result; return plain data, or define its class in a module")
        raise


class Place(NamedTuple):
    """Where in the input something went wrong."""

    span: Span
    record: int | None = None  # the offset of the text record in the function's hands
    excerpt: bytes = b""


class Failure(NamedTuple):
    error: BaseException
    place: Place | None
    turn: tuple[int, int] | None = None  # the part and offset up to which a serial loop would have given results


class RoundOver(NamedTuple):
    worker: int
    open_stream: int | None  # a streamed part that it stopped in the middle of


class Lost(NamedTuple):
    """Said for a worker that died."""

    worker: int
    exit_code: int


Message = Report | Failure | RoundOver | Lost
