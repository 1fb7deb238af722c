"""Bad records: counted by the workers, committed with their spans, and told to the user once."""

import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, final

from blockalloc.core.errors import SLOW_START_REMEDY, FormatError, FormatWarning, is_timeout, printable, shown
from blockalloc.core.notices import warn_user
from blockalloc.core.spans import Position
from blockalloc.io.scan import LINE_COUNT_SECONDS, Scan
from blockalloc.steps.base import Step

if TYPE_CHECKING:
    from blockalloc.steps.tally import BadTally, Rejected

OnError = str | Callable[["BadRecord"], object]


@final
class BadRecord:
    """A record that did not decode or parse, or on which a step raised, hung or crashed."""

    __slots__ = ("_line", "data", "error", "offset", "path", "step")

    path: str
    """The file that it is in. A member's is its archive's, and then its name."""
    offset: int
    """Of its first byte in the file or member, as decoded if that is compressed or UTF-16; a row; an item's index."""
    data: bytes
    """Its bytes, with their terminator if they have one; as UTF-8 if the file is in a converted encoding. Behind an
    exchange, unless its line was kept, it is the record that went into that: as a line of JSON, or else its repr."""
    error: Exception
    """The exception, with the worker's traceback as its cause."""
    step: str | None
    """The name of the step that failed; None if the record did not parse."""

    def __init__(
        self,
        path: str,
        offset: int,
        line: int | Callable[[], int | None] | None,
        data: bytes,
        error: Exception,
        step: str | None = None,
    ) -> None:
        self.path, self.offset, self._line, self.data, self.error, self.step = path, offset, line, data, error, step

    @property
    def line(self) -> int | None:
        """Its first line, from 1, counted when first asked for. None for binary records, or if the file has changed."""
        if callable(self._line):
            self._line = self._line()
        return self._line

    def __repr__(self) -> str:
        return f"<BadRecord at offset {self.offset} of {self.path!r}: {self.error!r:.200}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return BadRecord, (self.path, self.offset, self.line, self.data, self.error, self.step)


class Skipped(NamedTuple):
    """The bad records of a job's finished stages."""

    records: int = 0
    first: str = ""  # a sentence on it, unless each was given to `on_error`
    timed_out: bool = False  # that one


class BadRecordPolicy:
    """The caller's side of `on_error`."""

    checks_beginning = True  # whether it is an error that the first records are all bad

    def __init__(
        self,
        scan: Scan,
        steps: Sequence[Step],
        on_error: OnError,
        max_bad: int | None,
        tally: "BadTally",
        earlier: Skipped,
    ) -> None:
        """`tally` is added to. It begins with what the job met before it was resumed."""
        self._scan, self._steps, self._on_error, self._max_bad, self._tally = scan, steps, on_error, max_bad, tally
        self._earlier = earlier
        self._check_count()

    def accept(self, tally: "BadTally", first_gap: Callable[[], Position | None]) -> None:
        """Take the bad records of one report. All before `first_gap()` has been accepted."""
        room = None if self._max_bad is None else max(0, self._max_bad + 1 - self._count())
        self._tally.merge(tally)
        if callable(self._on_error):
            for rejected in tally.explained[:room]:
                self._on_error(self._bad_record(rejected))
        elif self.checks_beginning:
            self._tally.check_beginning(self._scan, any(step.expands for step in self._steps), first_gap)
        self._check_count()

    def look_ahead(self, waiting: "list[BadTally]", first_gap: Callable[[], Position | None]) -> None:
        """Raise now if the reports that wait for their turn are sure to pass `max_bad`."""
        if self._max_bad is not None and self._count() + sum(tally.count for tally in waiting) > self._max_bad:
            for tally in waiting:
                self.accept(tally, first_gap)

    def _check_count(self) -> None:
        if self._max_bad is not None and self._count() > self._max_bad:
            raise FormatError(
                f"more than max_bad={self._max_bad} records are bad. {self._earlier.first or self._describe_first()}. "
                "Mend the input or the function, or raise `max_bad`"
            )

    def skipped(self) -> Skipped:
        """With those of the earlier stages."""
        first = self._tally.first
        if self._earlier.first or first is None or callable(self._on_error):
            return self._earlier._replace(records=self._count())
        return Skipped(self._count(), self._describe_first(), is_timeout(first.error))

    def warn(self) -> None:
        """Say what the job has skipped, if anything."""
        count, first, timed_out = self.skipped()
        if first and not callable(self._on_error):
            if (hopeless := self._tally.first_of_hopeless_depth()) and hopeless.cause() not in first:
                first += f". No record got through the last steps, where the first error was {hopeless.cause()}"
            warn_user(
                f"skipped {count} bad record{'s' * (count > 1)}. {first}. Pass a function as `on_error` to get each"
                + f". {SLOW_START_REMEDY}" * timed_out,
                FormatWarning,
            )

    def _count(self) -> int:
        return self._earlier.records + self._tally.count

    def _describe_first(self) -> str:
        assert self._tally.first
        scan, first = self._scan.first, self._traced(self._tally.first)
        line = first.line or scan.line_number(first.part, first.offset, time.monotonic() + LINE_COUNT_SECONDS)
        path, offset = scan.place(first.part, first.offset, first.path)
        where = f"line {line} (byte {offset})" if line else f"{scan.unit} {offset}"
        return f"The first is in {printable(path)}, at {where}: {shown(first.data)} ({first.cause()})"

    def _bad_record(self, rejected: "Rejected") -> BadRecord:
        scan, (part, offset, line, data, error, _, _, step, _, path) = self._scan.first, self._traced(rejected)
        name = self._steps[step].name if 0 <= step < len(self._steps) else None
        return BadRecord(
            *scan.place(part, offset, path), line or (lambda: scan.line_number(part, offset)), data, error, name
        )

    def _traced(self, rejected: "Rejected") -> "Rejected":
        if rejected.origin is None:
            return rejected
        self._scan.reword(rejected.error, rejected.origin)
        return rejected._replace(part=rejected.origin[0], offset=rejected.origin[1], path="")
