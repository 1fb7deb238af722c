"""The count of bad records, and the rule that the first 1,000 records may not all be bad.

A record's depth is the number of filters and expansions that it has come through. One that a filter drops says
nothing of the steps behind that filter, so the rule holds at each depth by itself.
"""

import contextlib
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Self

from blockalloc.core.errors import FormatError, fault_of, shown
from blockalloc.core.spans import ANYWHERE, Location, Position, Span, traced_location
from blockalloc.io.scan import Scan
from blockalloc.steps.base import Path
from blockalloc.steps.counts import StepCounts

_HOPELESS = 1000


class Rejected(NamedTuple):
    """A bad record on its way to the caller."""

    part: int
    offset: int
    line: int | None  # if its reader numbers lines
    data: bytes
    error: Any  # an Exception, one that is packed for another process, or a checkpoint's words for one
    depth: int = 0
    stop: int = 0
    step: int = -1  # -1 if it did not parse
    origin: Position | None = None  # behind an exchange: the record of the job's input that it came of
    path: str = ""  # of its file or member, as its batch has it

    def location(self) -> Location:
        if self.origin:
            return traced_location(self.origin, self.data)
        span = Span(self.part, self.offset, self.stop or self.offset + len(self.data))
        return Location(span, self.offset, self.data[:1000], self.line, path=self.path)

    def cause(self) -> str:
        """Its error in a few words, for a message that has said where it is."""
        text = self.error if isinstance(self.error, str) else type(self.error).__name__
        if (fault := fault_of(self.error)) and isinstance(self.error, FormatError):
            text = f"it {fault.problem}"
        elif not isinstance(self.error, str):
            with contextlib.suppress(Exception):
                text = f"{text}: {self.error}".removesuffix(": ")
        return shown(text.encode(errors="backslashreplace"), 400)


class Poison(NamedTuple):
    """An item that hung in a step, or kept killing workers there."""

    step: int
    path: Path
    error: Exception | None  # None if it was only one of several suspects, which are now to be tried one at a time


class Outcome(NamedTuple):
    """How far a slice went, and what it met."""

    stop: int
    progress: Path  # how far it came in the record at `stop`, if it began that
    counts: StepCounts
    leading: list[int]  # by depth: how many bad records reached it before any good one
    first_good: list[int]  # by depth, as far as a good record came: its offset
    explained: list[Rejected]
    fatal: Rejected | None  # the record at `stop`, if it is bad and was not to be skipped
    urgent: bool  # it cost a worker's life to learn this


class _Beginning:
    """How the records that reach one depth begin."""

    def __init__(self) -> None:
        self.first_bad: Rejected | None = None
        self.first_good = ANYWHERE
        self.leading: list[tuple[int, int, int]] = []  # slices that begin before `first_good`, and how many bad ones

    def merge(self, other: "_Beginning", explained: Iterable[Rejected]) -> None:
        known = filter(None, [self.first_bad, other.first_bad, *explained])
        self.first_bad = min(known, key=lambda rejected: rejected[:2], default=None)
        self.first_good = min(self.first_good, other.first_good)
        self.leading = sorted(run for run in self.leading + other.leading if run[:2] < self.first_good)[:_HOPELESS]

    def is_hopeless(self, first_gap: Callable[[], Position | None]) -> bool:
        count = 0
        for part, start, leading in self.leading:
            if (count := count + leading) >= _HOPELESS:
                return (part, start) < (first_gap() or ANYWHERE)
        return False

    def dump(self) -> dict[str, Any]:
        first = (bad := self.first_bad) and [*bad[:3], bad.data[:256].hex(), bad.cause(), *(bad.origin or ())]
        return {"first": first, "first_good": self.first_good, "leading": self.leading}

    def load(self, stored: dict[str, Any]) -> None:
        self.first_good, self.leading = tuple(stored["first_good"]), list(map(tuple, stored["leading"]))
        if stored["first"]:
            part, offset, line, data, error, *origin = stored["first"]
            self.first_bad = Rejected(part, offset, line, bytes.fromhex(data), error, origin=tuple(origin) or None)


class BadTally:
    """The bad records of some spans."""

    def __init__(self) -> None:
        self.count = 0
        self.explained: list[Rejected] = []  # only in a report
        self._depths = [_Beginning()]

    @property
    def first(self) -> Rejected | None:
        return self._depths[0].first_bad

    def first_of_hopeless_depth(self) -> Rejected | None:
        """Of the greatest depth that bad records have reached, and no good one."""
        return next((at.first_bad for at in reversed(self._depths) if at.first_bad and at.first_good == ANYWHERE), None)

    def deepest_good(self) -> int:
        """The greatest depth that a good record has reached; -1 if there is none."""
        return max((depth for depth, at in enumerate(self._depths) if at.first_good != ANYWHERE), default=-1)

    def add(self, part: int, start: int, outcome: Outcome) -> None:
        """Count what the slice that begins there met."""
        self.count += outcome.counts.skipped
        self.explained += outcome.explained
        for depth, leading in enumerate(outcome.leading):
            if leading:
                self._at(depth).leading.append((part, start, leading))
        for depth, offset in enumerate(outcome.first_good):
            self.note_good(depth, (part, offset))

    def note_good(self, depth: int, position: Position) -> None:
        beginning = self._at(depth)
        beginning.first_good = min(beginning.first_good, position)

    def merge(self, other: "BadTally") -> None:
        self.count += other.count
        for depth, beginning in enumerate(other._depths):
            self._at(depth).merge(beginning, (rejected for rejected in other.explained if rejected.depth >= depth))

    def check_beginning(self, scan: Scan, expands: bool, first_gap: Callable[[], Position | None]) -> None:
        """Raise the first record's error if too many are bad before any good one. All before `first_gap()` is known."""
        for depth, beginning in enumerate(self._depths):
            if beginning.is_hopeless(first_gap) and (first := beginning.first_bad):
                error = FormatError(first.error) if isinstance(first.error, str) else first.error
                scan.annotate(error, first.location())
                which, suspect = (" that `filter` keeps", "a") if depth else ("", "the format or the")
                which = " that reach this step" if depth and expands else which
                error.add_note(
                    f"The first {_HOPELESS} records{which} are all bad, so {suspect} function is probably wrong. To "
                    "skip them all the same, pass a function as `on_error`"
                )
                raise error

    def dump(self) -> dict[str, Any]:
        """As JSON, for a checkpoint."""
        unfiltered, *filtered = (beginning.dump() for beginning in self._depths)
        return {"count": self.count, **unfiltered, "filtered": filtered}

    @classmethod
    def load(cls, stored: dict[str, Any]) -> Self:
        tally = cls()
        tally.count = stored["count"]
        for depth, beginning in enumerate([stored, *stored.get("filtered", ())]):
            tally._at(depth).load(beginning)
        return tally

    def _at(self, depth: int) -> _Beginning:
        while len(self._depths) <= depth:
            self._depths.append(_Beginning())
        return self._depths[depth]
