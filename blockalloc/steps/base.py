"""Work that is done record by record, as the engine sees it."""

from collections.abc import Callable
from typing import Any, NamedTuple

from blockalloc.allocator.mapping import Mapping

PoisonRecords = dict[
    int, tuple[Exception, int]
]  # by offset: a record's error, and the stage at which it hung or crashed


class Step(NamedTuple):
    function: Callable[[Any], Any]
    filters: bool


class Rejected(NamedTuple):
    """A bad record on its way to the caller."""

    part: int
    offset: int
    line: int | None  # if its reader numbers lines
    data: bytes
    error: Any  # an Exception, or one that is packed for another process
    stage: int = 0  # how many filters had kept it


class Outcome(NamedTuple):
    """How far a slice went, and what it met."""

    stop: int
    skipped: int
    leading: list[int]  # by stage: how many of those reached it before any good one
    first_good: list[int]  # by stage, as far as a good record came: its offset
    explained: list[Rejected]
    fatal: Rejected | None  # the record at `stop`, if it is bad and was not to be skipped
    urgent: bool  # it cost a worker's life to learn this


class Slice:
    """The records of one batch from its start, for as long as its time lasts. Each is computed when asked for."""

    def watch(self, words: Mapping, index: int, poison: PoisonRecords | None) -> None:
        """Say in that word which record is in a step. The `poison` records, by offset, are bad with that error."""
        raise NotImplementedError

    def begin(self, seconds: float | None) -> Any:
        """The batch for the function; None if it would be empty."""
        raise NotImplementedError

    def has_record_in_hand(self) -> bool:
        raise NotImplementedError

    def finish(self) -> Outcome:
        """Called after the function, which may have left some records."""
        raise NotImplementedError


class Chain:
    """What a Source's `each` and `filter` asked for, and whether bad records are left out."""

    def __init__(self, steps: tuple[Step, ...], skips: bool, explains_all: bool) -> None:
        self.steps = steps
        self.skips = skips
        self.explains_all = explains_all  # else only the first bad record's error is wanted

    def slice(self, part: int, batch: Any, explain: bool) -> Slice:
        """`explain` asks for the error of its first bad record."""
        raise NotImplementedError

    def record_after(self, batch: Any, nbytes: int) -> int:
        """The first offset, at least `nbytes` into the batch, at which it can be cut; else its stop."""
        raise NotImplementedError

    def narrow(self, batch: Any, start: int, stop: int) -> Any:
        """The batch of some of its records."""
        raise NotImplementedError
