"""Bad records: counted by the workers, committed with their spans, and told to the user once."""

import contextlib
import re
import time
from collections.abc import Callable
from typing import Any, NoReturn, final

from blockalloc.core.errors import FormatError, FormatWarning, shown
from blockalloc.core.notices import warn_user
from blockalloc.core.spans import Location, Span
from blockalloc.io.scan import LINE_COUNT_SECONDS, Scan
from blockalloc.runtime.messages import BadTally, StageStart
from blockalloc.steps.base import Rejected

OnError = str | Callable[["BadRecord"], object]

_SAID_ALREADY = r"^FormatError: .*?the record at byte \d+ (is not JSON \(.*?\)(?=:)|.*?(?=\. [A-Z]|$)).*"


@final
class BadRecord:
    """A record that did not decode or parse, or on which an `each` or `filter` function raised, hung or crashed."""

    __slots__ = ("_line", "data", "error", "offset", "path")

    path: str
    """The file that it is in."""
    offset: int
    """Of its first byte in the file, or in the decoded stream of a compressed or UTF-16 file."""
    data: bytes
    """Its bytes, with their terminator if they have one; as UTF-8 if the file is in a converted encoding."""
    error: Exception
    """The exception, with the worker's traceback as its cause."""

    def __init__(
        self, path: str, offset: int, line: int | Callable[[], int | None] | None, data: bytes, error: Exception
    ) -> None:
        self.path, self.offset, self._line, self.data, self.error = path, offset, line, data, error

    @property
    def line(self) -> int | None:
        """Its first line, from 1, counted when first asked for. None for binary records, or if the file has changed."""
        if callable(self._line):
            self._line = self._line()
        return self._line

    def __repr__(self) -> str:
        return f"<BadRecord at byte {self.offset} of {self.path!r}: {self.error!r:.200}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return BadRecord, (self.path, self.offset, self.line, self.data, self.error)


class BadRecordPolicy:
    """The caller's side of `on_error`."""

    def __init__(self, scan: Scan, on_error: OnError, earlier: BadTally | None = None) -> None:
        """`earlier` is what the job met before it was resumed."""
        self._scan = scan
        self._on_error = on_error
        self._tally = BadTally()
        if earlier:
            self._tally.merge(earlier)

    def accept(self, tally: BadTally, first_gap: Callable[[], tuple[int, int] | None]) -> None:
        self._tally.merge(tally)
        if callable(self._on_error):
            for rejected in tally.explained:
                self._on_error(self._bad_record(rejected))
            return
        for number, stage in enumerate(self._tally.stages):
            if (last := stage.end_of_bad_start()) is not None and ((gap := first_gap()) is None or last < gap):
                self._give_up(number)

    def warn(self) -> None:
        count, first = self._tally.count, self._tally.stages[0].first_bad
        if first is None or callable(self._on_error):
            return
        line = first.line or self._scan.line_number(first.part, first.offset, time.monotonic() + LINE_COUNT_SECONDS)
        where = f"line {line} (byte {first.offset})" if line else f"byte {first.offset}"
        cause = re.sub(_SAID_ALREADY, r"it \1", describe_error(first.error))
        warn_user(
            f"skipped {count} bad record{'s' * (count > 1)}. The first is in {self._scan.parts[first.part].path}, at "
            f"{where}: {shown(first.data)} ({cause}). Pass a function as `on_error` to get each",
            FormatWarning,
        )

    def _bad_record(self, rejected: Rejected) -> BadRecord:
        scan, (part, offset, line, data, error, _) = self._scan, rejected
        return BadRecord(scan.parts[part].path, offset, line or (lambda: scan.line_number(part, offset)), data, error)

    def _give_up(self, stage: int) -> NoReturn:
        first, self._tally = self._tally.stages[stage].first_bad, BadTally()
        assert first
        error = FormatError(first.error) if isinstance(first.error, str) else first.error
        self._scan.annotate(error, locate(first))
        which, suspect = (" that `filter` keeps", "a function") if stage else ("", "the format or the function")
        error.add_note(
            f"The first {StageStart.HOPELESS} records{which} are all bad, so {suspect} is probably wrong. To skip them "
            "all the same, pass a function as `on_error`"
        )
        raise error


def locate(rejected: Rejected) -> Location:
    part, offset, line, data, *_ = rejected
    return Location(Span(part, offset, offset + len(data)), offset, data[:1000], line)


def describe_error(error: Exception | str) -> str:
    """A checkpoint keeps only these words."""
    if isinstance(error, str):
        return error
    text = ""
    with contextlib.suppress(Exception):
        text = str(error)
    return shown(f"{type(error).__name__}: {text}".removesuffix(": ").encode(errors="backslashreplace"), 400)
