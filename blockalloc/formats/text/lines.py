"""Text whose lines end with a delimiter."""

import os
import re
from collections.abc import Iterator
from typing import Any

from blockalloc.core.errors import check_int
from blockalloc.formats.batch import Batch
from blockalloc.formats.text.base import TextFormat, TextLayout, VerbatimLayout, delimiter_of
from blockalloc.formats.text.cursor import detect_newline, skip_records
from blockalloc.formats.text.delimited import Lines
from blockalloc.formats.text.encodings import Text, charmap, check_encoding
from blockalloc.io.buffer import ReadBuffer

Pattern = str | bytes | re.Pattern[str] | re.Pattern[bytes]

_SAMPLE_BYTES = 1 << 20
_NEXT_LINE = "\x85".encode()  # what EBCDIC's line end becomes


class LinesLayout(VerbatimLayout):
    def records(self, batch: Batch[Any]) -> Iterator[bytes | str]:
        characters = charmap(self.encoding) if self.encoding else None
        return Lines(self.splitter, batch.buffer, self.encoding, characters, self.errors, batch.path, batch.start)


class LinesFormat(TextFormat):
    verbatim = True
    start: re.Pattern[Any] | None = None
    group: int | None = None

    def __init__(
        self,
        delimiter: bytes | str | None,
        encoding: str | None,
        skip: int,
        errors: str,
        start: Pattern | None,
        group: int | None,
    ) -> None:
        if not isinstance(delimiter, bytes | str | None):
            raise TypeError(f"delimiter must be bytes or str, not {delimiter!r}")
        if delimiter is not None and not delimiter:
            raise ValueError("delimiter must not be empty; leave it out for ordinary lines")
        if start is not None and group is not None:
            raise ValueError("start and group are two ways to say where a record begins; pass one of them")
        self.delimiter = delimiter
        self.nuls_expected = delimiter is not None and 0 in os.fsencode(delimiter)
        self.encoding = check_encoding(encoding)
        self.skip = check_int("skip", skip, 0)
        self.options = f"lines(delimiter={delimiter!r}, encoding={self.encoding!r}, skip={self.skip})"
        self.set_errors(errors)
        if start is not None:
            self.start = pattern = _compile(start)
            self.options = f"{self.options[:-1]}, start=({pattern.pattern!r}, {pattern.flags}))"
        if group is not None and check_int("group", group, 1, 1 << 40) > 1:
            self.set_option("group", int(group))
            self.looks_back = True

    @property
    def fallible(self) -> bool:  # type: ignore[override]
        return self.encoding is not None

    @property
    def counts_in_python(self) -> bool:  # type: ignore[override]
        return self.start is not None

    def expects_control_bytes(self) -> bool:
        return self.delimiter is not None

    def find_layout(self, buffer: ReadBuffer, text: Text) -> TextLayout:
        newline = delimiter_of(self._delimiter_in(buffer, text))
        start = skip_records(buffer, newline, text.start, self.skip)
        arguments = start, newline, newline, text.encoding if self.encoding else None, text.errors
        if self.start is None and self.group is None:
            return LinesLayout(*arguments)
        from blockalloc.formats.text.multiline import GroupLayout, StartLayout

        if self.start is not None:
            starting = StartLayout(*arguments)
            starting.pattern, starting.text_encoding = self.start, text.encoding
            return starting
        grouping = GroupLayout(*arguments)
        grouping.lines = self.group or 1
        return grouping

    def _delimiter_in(self, buffer: ReadBuffer, text: Text) -> bytes:
        given = self.delimiter
        if isinstance(given, str):
            return given.encode(text.encoding)
        if given is None:
            return detect_newline(buffer, text.start, _NEXT_LINE if text.converted else None)
        if not text.converted or (converted := given.decode(text.converted, "ignore").encode()) in (given, b""):
            return given
        # Bytes may be meant for the converted text, or be the file's own. The text says which.
        while given not in (sample := buffer.peek(text.start, _SAMPLE_BYTES)):
            if converted in sample:
                return converted
            if buffer.at_end or len(sample) == _SAMPLE_BYTES:
                break
            buffer.source.wait()
        return given


def _compile(start: object) -> re.Pattern[Any]:
    if not isinstance(start, str | bytes | re.Pattern):
        raise TypeError(f"start must be a regular expression, as str or bytes, not {start!r}")
    try:
        return re.compile(start)
    except re.error as error:
        raise ValueError(f"start is not a regular expression ({error}); re.escape() makes one of plain text") from None
